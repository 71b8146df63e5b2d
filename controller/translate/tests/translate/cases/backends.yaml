kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: ours
  listeners:
  - {name: http, port: 80, protocol: HTTP}
---
kind: HTTPRoute
metadata: {name: refs}
spec:
  parentRefs: [{name: main}]
  rules:
  - matches: [{path: {value: /granted}}]
    backendRefs: [{name: cart, namespace: shop, port: 80}]
  - matches: [{path: {value: /refused}}]
    backendRefs: [{name: absent, namespace: shop, port: 80}]
  - matches: [{path: {value: /share}}]
    backendRefs: [{name: web, port: 80, weight: 3}, {name: absent, port: 80}]
  - matches: [{path: {value: /canary}}]
    backendRefs: [{name: web, port: 80}, {name: deleted, port: 80, weight: 0}]
---
kind: HTTPRoute
metadata: {name: kind}
spec:
  parentRefs: [{name: main}]
  rules:
  - matches: [{path: {value: /kind}}]
    backendRefs: [{group: example.com, kind: Bucket, name: a}]
---
kind: HTTPRoute
metadata: {name: port}
spec:
  parentRefs: [{name: main}]
  rules:
  - matches: [{path: {value: /port}}]
    backendRefs: [{name: web, port: 81}]
---
kind: HTTPRoute
metadata: {name: protocol}
spec:
  parentRefs: [{name: main}]
  rules:
  - matches: [{path: {value: /udp}}]
    backendRefs: [{name: web, port: 53}]
---
kind: HTTPRoute
metadata: {name: outside}
spec:
  parentRefs: [{name: main}]
  rules:
  - matches: [{path: {value: /outside}}]
    backendRefs: [{name: allowed, port: 443}, {name: forbidden, port: 443}]
---
kind: ReferenceGrant
metadata: {name: cart, namespace: shop}
spec:
  from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: infra}]
  to: [{group: "", kind: Service, name: cart}]
---
kind: ReferenceGrant
metadata: {name: wrong-kind, namespace: shop}
spec:
  from: [{group: gateway.networking.k8s.io, kind: GRPCRoute, namespace: infra}]
  to: [{group: "", kind: Service}]
---
kind: Service
metadata: {name: cart, namespace: shop}
spec:
  ports: [{name: http, port: 80}]
---
# With none ready, a terminating endpoint that still serves is used.
kind: EndpointSlice
metadata: {name: cart-1, namespace: shop, labels: {kubernetes.io/service-name: cart}}
ports: [{name: http, port: 8080}]
endpoints:
- {addresses: [192.0.2.9], conditions: {ready: false, serving: true, terminating: true}}
- {addresses: [192.0.2.8], conditions: {ready: false}}
---
kind: Service
metadata: {name: web}
spec:
  ports: [{name: http, port: 80, appProtocol: kubernetes.io/h2c}, {name: dns, port: 53, protocol: UDP}]
---
# Ports are joined by name, slice by slice.
kind: EndpointSlice
metadata: {name: web-old, labels: {kubernetes.io/service-name: web}}
ports: [{name: http, port: 8080}]
endpoints:
- {addresses: [192.0.2.1], targetRef: {name: pod-1}}
- {addresses: [192.0.2.2], conditions: {ready: false, serving: true, terminating: true}}
---
kind: EndpointSlice
metadata: {name: web-new, labels: {kubernetes.io/service-name: web}}
ports: [{name: other, port: 1}, {name: http, port: 9090}]
endpoints:
- {addresses: [192.0.2.3]}
---
# A dual-stack pod counts once.
kind: EndpointSlice
metadata: {name: web-v6, labels: {kubernetes.io/service-name: web}}
ports: [{name: http, port: 8080}]
endpoints:
- {addresses: ["2001:db8::1"], targetRef: {name: pod-1}}
- {addresses: ["2001:db8::2"], targetRef: {name: pod-2}}
---
# A tenant cannot aim a proxy at its own pod or link.
kind: EndpointSlice
metadata: {name: web-local, labels: {kubernetes.io/service-name: web}}
ports: [{name: http, port: 9901}]
endpoints:
- {addresses: [127.0.0.1]}
- {addresses: [169.254.0.9]}
- {addresses: ["::ffff:127.0.0.1"]}
- {addresses: [0.0.0.0]}
---
kind: Service
metadata: {name: allowed}
spec:
  type: ExternalName
  externalName: api.allowed.example
---
kind: Service
metadata: {name: forbidden}
spec:
  type: ExternalName
  externalName: example.com
