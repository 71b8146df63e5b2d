kind: Gateway
metadata: {name: default}
spec:
  gatewayClassName: ours
  listeners:
  - {name: http, port: 80, protocol: HTTP}
---
kind: Gateway
metadata: {name: own}
spec:
  gatewayClassName: ours
  addresses: [{value: 127.0.0.2}, {value: "::1"}]
  listeners:
  - {name: http, port: 80, protocol: HTTP}
---
# No other address may stand in for the one asked for.
kind: Gateway
metadata: {name: internal}
spec:
  gatewayClassName: ours
  addresses: [{routability: Cluster}]
  listeners:
  - {name: http, port: 80, protocol: HTTP}
