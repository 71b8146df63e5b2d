kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: ours
  listeners:
  - {name: http, port: 80, protocol: HTTP}
  - {name: tcp, port: 81, protocol: TCP}
---
kind: HTTPRoute
metadata: {name: z-older, creationTimestamp: "2020-01-01T00:00:00Z"}
spec:
  parentRefs: [{name: main}]
  hostnames: [shop.example.com]
  rules:
  - matches: [{path: {value: /cart}}]
---
kind: HTTPRoute
metadata: {name: a-newer, creationTimestamp: "2021-01-01T00:00:00Z"}
spec:
  parentRefs: [{name: main}]
  hostnames: [other.example.com, shop.example.com]
  rules:
  - matches: [{path: {value: /own}}]
  - matches: [{path: {value: /cart/}}]
---
kind: HTTPRoute
metadata: {name: narrower, creationTimestamp: "2022-01-01T00:00:00Z"}
spec:
  parentRefs: [{name: main}]
  hostnames: [shop.example.com]
  rules:
  - matches: [{path: {value: /cart}, method: GET}]
---
kind: TCPRoute
metadata: {name: first}
spec:
  parentRefs: [{name: main}]
  rules: [{}]
---
kind: TCPRoute
metadata: {name: second}
spec:
  parentRefs: [{name: main}]
  rules: [{}]
