apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: fuzz}
spec:
  gatewayClassName: propylon
  listeners:
  - {name: http, port: PLAIN_PORT, protocol: HTTP}
  - {name: https, port: TLS_PORT, protocol: HTTPS, hostname: "*.example.com", tls: {certificateRefs: [{name: cert}]}}
---
apiVersion: v1
kind: Secret
metadata: {name: cert}
type: kubernetes.io/tls
stringData: {tls.crt: CHAIN_PEM, tls.key: KEY_PEM}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: fuzz}
spec:
  parentRefs: [{name: fuzz}]
  rules:
  - backendRefs: &backend [{name: backend, port: 80}]
  - matches: [{path: {value: /private}}]
    filters:
    - {type: RequestRedirect, requestRedirect: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /login}}}
  - matches: [{path: {value: /api}}]
    filters:
    - {type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /v2/}}}
    - {type: CORS, cors: {allowOrigins: ["https://*.example.com"], allowMethods: ["*"], allowHeaders: ["*"]}}
    backendRefs: *backend
  - matches:
    - path: {value: /search}
      queryParams: [{name: q, type: RegularExpression, value: "a.*z"}]
      headers: [{name: x-version, value: "1,2"}]
    backendRefs: *backend
---
apiVersion: v1
kind: Service
metadata: {name: backend}
spec: {ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: backend, labels: {kubernetes.io/service-name: backend}}
addressType: IPv4
ports: [{port: BACKEND_PORT}]
endpoints: [{addresses: [127.0.0.1]}]
