kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: ours
  allowedListeners: {namespaces: {from: Same}}
  listeners:
  - {name: http, port: 80, protocol: HTTP}
---
kind: ListenerSet
metadata: {name: z-older, creationTimestamp: "2020-01-01T00:00:00Z"}
spec:
  parentRef: {name: main}
  listeners:
  - {name: a, port: 80, protocol: HTTP, hostname: a.example.com}
  - {name: raw, port: 80, protocol: TCP}
---
kind: ListenerSet
metadata: {name: a-newer, creationTimestamp: "2021-01-01T00:00:00Z"}
spec:
  parentRef: {name: main}
  listeners:
  - {name: a, port: 80, protocol: HTTP, hostname: a.example.com}
---
kind: ListenerSet
metadata: {name: stranger, namespace: elsewhere}
spec:
  parentRef: {name: main, namespace: infra}
  listeners:
  - {name: a, port: 81, protocol: HTTP}
---
kind: HTTPRoute
metadata: {name: to-set}
spec:
  parentRefs: [{kind: ListenerSet, name: z-older}]
  rules: [{}]
---
kind: HTTPRoute
metadata: {name: to-stranger, namespace: elsewhere}
spec:
  parentRefs: [{kind: ListenerSet, name: stranger}]
  rules: [{}]
