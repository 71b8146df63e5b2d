kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: ours
  listeners:
  - {name: good, port: 443, protocol: HTTPS, hostname: "good.example.com", tls: {certificateRefs: [{name: cert}]}}
  - {name: wildcard, port: 443, protocol: HTTPS, hostname: "*.example.com", tls: {certificateRefs: [{name: cert}]}}
  - {name: mismatched, port: 443, protocol: HTTPS, hostname: "a.example.org", tls: {certificateRefs: [{name: mismatched}]}}
  - {name: refused, port: 443, protocol: HTTPS, hostname: "b.example.org", tls: {certificateRefs: [{name: cert, namespace: vault}]}}
  - {name: granted, port: 443, protocol: HTTPS, hostname: "c.example.org", tls: {certificateRefs: [{name: shared, namespace: vault}]}}
  - {name: twin-1, port: 80, protocol: HTTP}
  - {name: twin-2, port: 80, protocol: HTTP}
  - {name: plain, port: 81, protocol: HTTP}
  - {name: raw, port: 81, protocol: TCP}
  - {name: admin, port: 9901, protocol: HTTP}
  - {name: quic, port: 82, protocol: QUIC}
  - {name: guarded, port: 83, protocol: HTTP, filters: {responses: []}}
  - {name: options, port: 84, protocol: TLS, tls: {mode: Passthrough, options: {example.com/a: b}}}
---
kind: Secret
metadata: {name: cert}
stringData: {tls.crt: $CERT, tls.key: $KEY}
---
kind: Secret
metadata: {name: mismatched}
stringData: {tls.crt: $CERT, tls.key: $OTHER_KEY}
---
kind: Secret
metadata: {name: shared, namespace: vault}
stringData: {tls.crt: $CERT, tls.key: $KEY}
---
kind: ReferenceGrant
metadata: {name: shared, namespace: vault}
spec:
  from: [{group: gateway.networking.k8s.io, kind: Gateway, namespace: infra}]
  to: [{group: "", kind: Secret, name: shared}]
---
# A field that we do not know could guard access.
kind: Gateway
metadata: {name: newer}
spec:
  gatewayClassName: ours
  firewall: {deny: all}
  listeners:
  - {name: http, port: 80, protocol: HTTP}
