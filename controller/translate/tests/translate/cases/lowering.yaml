kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: ours
  listeners:
  - {name: http, port: 80, protocol: HTTP}
  - {name: tls, port: 443, protocol: TLS, tls: {mode: Passthrough}}
  - {name: tcp, port: 53, protocol: TCP}
  - {name: udp, port: 53, protocol: UDP}
---
kind: Service
metadata: {name: web}
spec:
  ports: [{name: tcp, port: 80}, {name: udp, port: 80, protocol: UDP}]
---
kind: HTTPRoute
metadata: {name: http}
spec:
  parentRefs: [{name: main}]
  rules:
  - name: all
    matches: [{path: {value: /a/}, method: GET, headers: [{name: X-A, value: first}, {name: x-a, value: second}], queryParams: [{type: RegularExpression, name: q, value: "a+"}]}]
    filters:
    - {type: URLRewrite, urlRewrite: {hostname: b.example, path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}
    - {type: RequestMirror, requestMirror: {backendRef: {name: web, port: 80}, fraction: {numerator: 1, denominator: 3}}}
    - {type: CORS, cors: {allowOrigins: ["https://*.example.com"]}}
    timeouts: {request: 0s, backendRequest: 1m30s}
    retry: {codes: [503]}
    backendRefs: [{name: web, port: 80}]
  - matches: [{path: {value: /moved}}]
    filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]
---
kind: GRPCRoute
metadata: {name: grpc}
spec:
  parentRefs: [{name: main}]
  rules:
  - matches:
    - method: {service: shop.Cart, method: Add}
    - method: {service: .shop.Cart}
    - method: {method: Add}
    - method: {type: RegularExpression, service: "^shop[.].*$"}
    backendRefs: [{name: web, port: 80}]
---
kind: TLSRoute
metadata: {name: tls}
spec:
  parentRefs: [{name: main}]
  hostnames: ["*.example.com"]
  rules:
  - backendRefs: [{name: web, port: 80}]
---
kind: TCPRoute
metadata: {name: tcp}
spec:
  parentRefs: [{name: main}]
  rules:
  - backendRefs: [{name: web, port: 80}]
---
kind: UDPRoute
metadata: {name: udp}
spec:
  parentRefs: [{name: main}]
  rules:
  - backendRefs: [{name: web, port: 80}]
