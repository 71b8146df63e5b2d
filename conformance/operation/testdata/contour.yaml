# One of each thing that convert carries over from an HTTPProxy.
apiVersion: projectcontour.io/v1
kind: HTTPProxy
metadata: {name: shop}
spec:
  virtualhost:
    fqdn: shop.test
    tls: {secretName: shop}
    rateLimitPolicy: {local: {requests: 5, unit: second}}
  includes:
  - {name: blog, conditions: [{prefix: /blog}]}
  routes:
  - conditions: [{prefix: /}]
    services:
    - {name: web, port: 80, weight: 75}
    - {name: next, port: 80, weight: 25}
    - {name: copy, port: 80, mirror: true}
    permitInsecure: true
    loadBalancerPolicy: {strategy: Random}
  - conditions: [{prefix: /api/}, {header: {name: x-team, contains: red}}, {queryParameter: {name: v, exact: "2"}}]
    services: [{name: api, port: 80, protocol: h2c}]
    permitInsecure: true
    timeoutPolicy: {response: 1.5s, idle: 2m}
    retryPolicy: {count: 3, retryOn: [gateway-error], perTryTimeout: 500ms}
    healthCheckPolicy: {path: /healthz, intervalSeconds: 1, unhealthyThresholdCount: 1}
    loadBalancerPolicy: {strategy: RequestHash, requestHashPolicies: [{headerHashOptions: {headerName: x-user}}]}
    requestHeadersPolicy: {set: [{name: x-from, value: edge}], remove: [x-secret]}
  - conditions: [{exact: /old}]
    requestRedirectPolicy: {path: /new, statusCode: 301}
    permitInsecure: true
  - conditions: [{regex: "/tea/[0-9]+"}]
    directResponsePolicy: {statusCode: 418, body: short}
    permitInsecure: true
  - conditions: [{prefix: /admin}]
    services: [{name: web, port: 80}]
    jwtVerificationPolicy: {require: staff}
    permitInsecure: true
  - conditions: [{header: {name: x-team, notexact: red}}]
    services: [{name: next, port: 80}]
---
apiVersion: projectcontour.io/v1
kind: HTTPProxy
metadata: {name: blog}
spec:
  routes:
  - conditions: [{prefix: /posts}]
    services: [{name: blog, port: 80}]
    pathRewritePolicy: {replacePrefix: [{replacement: /p}]}
    loadBalancerPolicy: {strategy: Cookie}
---
apiVersion: projectcontour.io/v1
kind: HTTPProxy
metadata: {name: vault}
spec:
  virtualhost:
    fqdn: vault.test
    tls: {passthrough: true}
  tcpproxy:
    services: [{name: vault, port: 80}]
    healthCheckPolicy: {intervalSeconds: 1}
