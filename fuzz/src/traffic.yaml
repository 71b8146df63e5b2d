apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: fuzz}
spec:
  gatewayClassName: propylon
  listeners:
  - {name: http, port: PLAIN_PORT, protocol: HTTP}
  - {name: guarded, port: GUARDED_PORT, protocol: HTTP}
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
---
apiVersion: propylon.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: fuzz}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: fuzz, sectionName: guarded}]
  clientAddress: {trustedProxies: [127.0.0.0/8, 10.0.0.0/8], proxyProtocol: Optional}
  paths: {mergeSlashes: false}
---
apiVersion: propylon.dev/v1alpha1
kind: AccessPolicy
metadata: {name: fuzz}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: fuzz, sectionName: guarded}]
  exceptPaths: [/public]
  jwt: {issuer: fuzz, audiences: ['*'], jwks: {configMapRef: {name: keys}}}
---
apiVersion: propylon.dev/v1alpha1
kind: RoutePolicy
metadata: {name: fuzz}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: fuzz, sectionName: guarded}]
  rateLimits: [{requests: 1000000, key: {header: x-team}}]
  compression: [gzip, br]
  respond: {status: 200}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: keys}
data: {jwks: '{"keys": [{"kty": "OKP", "crv": "Ed25519", "x": "k1oPH797UUSpnDfsvDGfZLnRiXGrcflmh6bJH8Irzk4"}]}'}
---
apiVersion: propylon.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: http3}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: fuzz, sectionName: https}]
  http3: {enabled: true}
