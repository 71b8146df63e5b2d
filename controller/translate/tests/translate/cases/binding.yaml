kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: ours
  defaultScope: All
  listeners:
  - {name: same, port: 80, protocol: HTTP, hostname: "*.example.com"}
  - {name: teams, port: 81, protocol: HTTP, allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {team: "yes"}}}}}
  - {name: grpc, port: 82, protocol: HTTP, allowedRoutes: {kinds: [{kind: GRPCRoute}, {kind: TCPRoute}]}}
  - {name: broken, port: 443, protocol: HTTPS, hostname: "secure.example.org", tls: {certificateRefs: [{name: absent}]}}
---
kind: Namespace
metadata: {name: team, labels: {team: "yes"}}
---
kind: GatewayClass
metadata: {name: theirs}
spec:
  controllerName: example.com/other
---
kind: Gateway
metadata: {name: foreign}
spec:
  gatewayClassName: theirs
  listeners:
  - {name: http, port: 80, protocol: HTTP}
---
# It attaches wherever it may, and counts on a listener whose certificate is missing.
kind: HTTPRoute
metadata: {name: everywhere}
spec:
  parentRefs: [{name: main}, {name: foreign}, {name: absent}]
  rules: [{}]
---
kind: HTTPRoute
metadata: {name: selected, namespace: team}
spec:
  parentRefs: [{name: main, namespace: infra}]
  hostnames: [team.example.com]
  rules: [{}]
---
kind: HTTPRoute
metadata: {name: stranger, namespace: elsewhere}
spec:
  parentRefs: [{name: main, namespace: infra}]
  rules: [{}]
---
kind: HTTPRoute
metadata: {name: wrong-section}
spec:
  parentRefs: [{name: main, sectionName: nope}]
  rules: [{}]
---
kind: HTTPRoute
metadata: {name: wrong-port}
spec:
  parentRefs: [{name: main, sectionName: same, port: 81}]
  rules: [{}]
---
kind: HTTPRoute
metadata: {name: wrong-kind}
spec:
  parentRefs: [{name: main, sectionName: grpc}]
  rules: [{}]
---
kind: HTTPRoute
metadata: {name: bare-domain}
spec:
  parentRefs: [{name: main, sectionName: same}]
  hostnames: [example.com]
  rules: [{}]
---
kind: HTTPRoute
metadata: {name: not-ours}
spec:
  parentRefs: [{name: foreign}]
  rules: [{}]
---
kind: GRPCRoute
metadata: {name: by-default}
spec:
  useDefaultGateways: All
  hostnames: [grpc.example.com]
  rules: [{}]
