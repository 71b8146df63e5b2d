kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: ours
  listeners: [{name: http, port: 80, protocol: HTTP}]
---
kind: HTTPRoute
metadata: {name: web}
spec:
  parentRefs: [{name: main}]
  rules:
  - backendRefs:
    - {group: gateway.networking.x-k8s.io, kind: XBackend, name: allowed}
    - {group: gateway.networking.x-k8s.io, kind: XBackend, name: forbidden}
    - {group: gateway.networking.x-k8s.io, kind: XBackend, name: pods}
    - {group: gateway.networking.x-k8s.io, kind: XBackend, name: raw}
    - {group: gateway.networking.x-k8s.io, kind: XBackend, name: pods, namespace: other}
---
kind: XBackend
metadata: {name: allowed}
spec:
  type: ExternalHostname
  externalHostname: {hostname: api.allowed.example}
  port: {number: 443}
  protocol: HTTP2
  tls: {mode: ServerOnly, validation: {hostname: api.allowed.example, wellKnownCACertificates: System}}
---
kind: XBackend
metadata: {name: forbidden}
spec: {type: ExternalHostname, externalHostname: {hostname: api.example.com}, port: {number: 80}}
---
kind: XBackend
metadata: {name: pods}
spec:
  type: EndpointSelector
  endpointSelector: {matchLabels: {app: web}}
  port: {number: 8080}
  sessionPersistence: {type: Header, header: {name: x-session}}
---
kind: EndpointSlice
metadata: {name: pods, labels: {propylon.dev/xbackend: pods}}
endpoints: [{addresses: [192.0.2.1]}]
---
kind: XBackend
metadata: {name: raw}
spec: {type: ExternalHostname, externalHostname: {hostname: db.allowed.example}, port: {number: 5432}, protocol: TCP}
