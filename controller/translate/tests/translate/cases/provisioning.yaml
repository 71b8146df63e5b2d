kind: GatewayClass
metadata: {name: internal}
spec:
  controllerName: propylon.dev/gateway-controller
  parametersRef: {group: propylon.dev, kind: GatewayParameters, namespace: infra, name: internal}
---
kind: GatewayParameters
metadata: {name: internal}
spec:
  replicas: 3
  service: {type: ClusterIP, annotations: {a: class, b: class}}
---
kind: GatewayParameters
metadata: {name: own}
spec:
  threads: 2
  service: {annotations: {b: gateway}}
---
kind: GatewayParameters
metadata: {name: pods}
spec:
  podTemplate: {spec: {hostNetwork: true}}
---
kind: GatewayClass
metadata: {name: dangling}
spec:
  controllerName: propylon.dev/gateway-controller
  parametersRef: {group: propylon.dev, kind: GatewayParameters, namespace: infra, name: absent}
---
kind: Gateway
metadata: {name: overlaid, uid: u1}
spec:
  gatewayClassName: internal
  infrastructure: {parametersRef: {group: propylon.dev, kind: GatewayParameters, name: own}}
  listeners:
  - {name: http, port: 80, protocol: HTTP}
---
kind: Service
metadata: {name: overlaid-propylon, ownerReferences: [{apiVersion: v1, kind: Gateway, name: any, uid: u1}]}
spec:
  clusterIPs: [192.0.2.1]
---
kind: EndpointSlice
metadata: {name: overlaid-1, labels: {kubernetes.io/service-name: overlaid-propylon}}
ports: [{name: tcp-80, port: 80}]
endpoints:
- {addresses: [192.0.2.50]}
---
kind: Gateway
metadata: {name: greedy}
spec:
  gatewayClassName: ours
  infrastructure: {parametersRef: {group: propylon.dev, kind: GatewayParameters, name: pods}}
  listeners:
  - {name: http, port: 80, protocol: HTTP}
---
kind: Gateway
metadata: {name: orphan}
spec:
  gatewayClassName: dangling
  listeners:
  - {name: http, port: 80, protocol: HTTP}
---
kind: Gateway
metadata: {name: squatted, uid: u2}
spec:
  gatewayClassName: ours
  listeners:
  - {name: http, port: 80, protocol: HTTP}
---
kind: Service
metadata: {name: squatted-propylon, ownerReferences: [{apiVersion: v1, kind: Gateway, name: any, uid: another}]}
spec:
  clusterIPs: [192.0.2.2]
status: {loadBalancer: {ingress: [{ip: 198.51.100.2}]}}
---
# Pinning the address that it has keeps its Service.
kind: Gateway
metadata: {name: pinned, uid: u3}
spec:
  gatewayClassName: ours
  addresses: [{value: 198.51.100.3}]
  listeners:
  - {name: http, port: 80, protocol: HTTP}
---
kind: Service
metadata: {name: pinned-propylon, ownerReferences: [{apiVersion: v1, kind: Gateway, name: any, uid: u3}]}
spec:
  clusterIPs: [192.0.2.3]
status: {loadBalancer: {ingress: [{ip: 198.51.100.3}]}}
---
kind: Gateway
metadata: {name: scopes, uid: u4}
spec:
  gatewayClassName: ours
  addresses: [{routability: testing.x-k8s.io/sentinel}, {routability: Cluster}, {routability: example.com/Wan}]
  listeners:
  - {name: http, port: 80, protocol: HTTP}
---
kind: Service
metadata: {name: scopes-propylon, ownerReferences: [{apiVersion: v1, kind: Gateway, name: any, uid: u4}]}
spec:
  clusterIPs: [192.0.2.4]
status: {loadBalancer: {ingress: [{ip: 198.51.100.4}]}}
---
kind: Gateway
metadata: {name: named}
spec:
  gatewayClassName: ours
  addresses: [{type: Hostname, value: a.example.com}]
  listeners:
  - {name: http, port: 80, protocol: HTTP}
