kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: ours
  tls:
    backend: {clientCertificateRef: {name: absent}}
    frontend:
      default: {validation: {caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}}
      perPort:
      - {port: 444, tls: {validation: {mode: AllowInsecureFallback, caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}}}
      - {port: 445, tls: {validation: {caCertificateRefs: [{group: certificates.k8s.io, kind: ClusterTrustBundle, name: roots}]}}}
      - {port: 446, tls: {validation: {caCertificateRefs: [{group: "", kind: ConfigMap, name: garbage}]}}}
  listeners:
  - {name: default, port: 443, protocol: HTTPS, hostname: "a.example.com", tls: {certificateRefs: [{name: cert}]}}
  - {name: fallback, port: 444, protocol: HTTPS, hostname: "a.example.com", tls: {certificateRefs: [{name: cert}]}}
  - {name: bundle, port: 445, protocol: HTTPS, hostname: "a.example.com", tls: {certificateRefs: [{name: cert}]}}
  - {name: broken, port: 446, protocol: HTTPS, hostname: "a.example.com", tls: {certificateRefs: [{name: cert}]}}
---
kind: Secret
metadata: {name: cert}
stringData: {tls.crt: $CERT, tls.key: $KEY}
---
kind: ConfigMap
metadata: {name: ca}
data: {ca.crt: $CERT}
---
kind: ConfigMap
metadata: {name: garbage}
data: {ca.crt: garbage}
---
kind: ClusterTrustBundle
metadata: {name: roots}
spec: {trustBundle: $CERT}
