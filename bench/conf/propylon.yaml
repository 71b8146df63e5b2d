apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: bench}
spec:
  gatewayClassName: propylon
  listeners:
  - {name: plain, port: $plain, protocol: HTTP}
  - {name: tls, port: $tls, protocol: HTTPS, tls: {certificateRefs: [{name: bench}]}}
  - {name: tcp, port: $tcp, protocol: TCP}
---
apiVersion: v1
kind: Secret
metadata: {name: bench}
type: kubernetes.io/tls
stringData: {tls.crt: $certificate, tls.key: $key}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: bench}]
  hostnames: [shop.example.com]
  rules: [{matches: [{path: {value: /shop}}], backendRefs: [{name: shop, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: TCPRoute
metadata: {name: raw}
spec:
  parentRefs: [{name: bench, sectionName: tcp}]
  rules: [{backendRefs: [{name: shop, port: 81}]}]
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {ports: [{name: http, port: 80}, {name: raw, port: 81}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: shop, labels: {kubernetes.io/service-name: shop}}
addressType: IPv4
ports: [{name: http, port: $backend}, {name: raw, port: $raw_backend}]
endpoints: [{addresses: [127.0.0.1]}]
$features
