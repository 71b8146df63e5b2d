kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: ours
  listeners:
  - {name: http, port: 80, protocol: HTTP}
---
kind: Service
metadata: {name: web}
spec:
  ports: [{name: a, port: 1}, {name: b, port: 2}, {name: c, port: 3}]
---
kind: ConfigMap
metadata: {name: ca}
data: {ca.crt: $CERT}
---
kind: HTTPRoute
metadata: {name: web}
spec:
  parentRefs: [{name: main}]
  rules:
  - backendRefs: [{name: web, port: 1}, {name: web, port: 2}, {name: web, port: 3}]
---
kind: HealthCheckPolicy
metadata: {name: z-older, creationTimestamp: "2020-01-01T00:00:00Z"}
spec:
  targetRefs: [{kind: Service, name: web}]
  http: {path: /healthz}
---
kind: HealthCheckPolicy
metadata: {name: a-newer, creationTimestamp: "2021-01-01T00:00:00Z"}
spec:
  targetRefs: [{kind: Service, name: web}]
  grpc: {}
---
kind: HealthCheckPolicy
metadata: {name: port}
spec:
  targetRefs: [{kind: Service, name: web, sectionName: b}]
  interval: 1s
  tcp: {send: PING, expect: PONG}
---
# Its port falls back to the default: no check.
kind: HealthCheckPolicy
metadata: {name: invalid}
spec:
  targetRefs: [{kind: Service, name: web, sectionName: c}]
  interval: 1ms
---
kind: HealthCheckPolicy
metadata: {name: no-service}
spec:
  targetRefs: [{kind: Service, name: absent}]
---
kind: HealthCheckPolicy
metadata: {name: no-port}
spec:
  targetRefs: [{kind: Service, name: web, sectionName: d}]
---
kind: BackendTLSPolicy
metadata: {name: whole}
spec:
  targetRefs: [{group: "", kind: Service, name: web}]
  validation: {hostname: web.example.com, caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}], subjectAltNames: [{type: URI, uri: "spiffe://a/b"}]}
---
kind: BackendTLSPolicy
metadata: {name: system}
spec:
  targetRefs: [{group: "", kind: Service, name: web, sectionName: b}]
  validation: {hostname: web.example.com, wellKnownCACertificates: System}
---
# Its port is closed, and never called in plain text.
kind: BackendTLSPolicy
metadata: {name: no-ca}
spec:
  targetRefs: [{group: "", kind: Service, name: web, sectionName: c}]
  validation: {hostname: web.example.com, caCertificateRefs: [{group: "", kind: ConfigMap, name: absent}]}
---
# It may be meant for another controller, so it gets no status.
kind: BackendTLSPolicy
metadata: {name: unused}
spec:
  targetRefs: [{group: "", kind: Service, name: absent}]
  validation: {hostname: web.example.com, caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}
