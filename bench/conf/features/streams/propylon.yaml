---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: streams}
spec:
  parentRefs: [{name: bench}]
  hostnames: [shop.example.com]
  rules:
  - {matches: [{path: {value: /bench.Echo}}], backendRefs: [{name: echo, port: 80}]}
  - {matches: [{path: {value: /socket}}], backendRefs: [{name: echo, port: 81}]}
---
apiVersion: v1
kind: Service
metadata: {name: echo}
spec: {ports: [{name: grpc, port: 80, appProtocol: kubernetes.io/h2c}, {name: socket, port: 81}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: echo, labels: {kubernetes.io/service-name: echo}}
addressType: IPv4
ports: [{name: grpc, port: $grpc_backend}, {name: socket, port: $socket_backend}]
endpoints: [{addresses: [127.0.0.1]}]
