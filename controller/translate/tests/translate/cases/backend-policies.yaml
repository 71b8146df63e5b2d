kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: ours
  listeners: [{name: http, port: 80, protocol: HTTP}]
---
kind: Service
metadata: {name: web}
spec:
  ports: [{name: a, port: 1}, {name: b, port: 2}]
---
kind: EndpointSlice
metadata: {name: web, labels: {kubernetes.io/service-name: web}}
ports: [{name: a, port: 8080}]
endpoints:
- {addresses: [192.0.2.1], zone: east}
- {addresses: [192.0.2.2], zone: east, conditions: {ready: false}}
- {addresses: [192.0.2.3], zone: west}
---
kind: ServiceImport
metadata: {name: web}
spec: {type: ClusterSetIP, ports: [{name: a, port: 1}]}
---
kind: EndpointSlice
metadata:
  name: imported
  labels: {multicluster.kubernetes.io/service-name: web, multicluster.kubernetes.io/source-cluster: there}
ports: [{name: a, port: 8080}]
endpoints: [{addresses: [198.51.100.1], zone: east}, {addresses: [169.254.0.9]}]
---
kind: HTTPRoute
metadata: {name: web}
spec:
  parentRefs: [{name: main}]
  rules:
  - backendRefs: [{name: web, port: 1}, {name: web, port: 2}]
---
kind: BackendPolicy
metadata: {name: everything, creationTimestamp: "2020-01-01T00:00:00Z"}
spec:
  targetRefs: [{kind: Service, name: web, sectionName: a}]
  loadBalancer: {algorithm: ReportedLoad, slowStart: 30s, reportedLoad: {metrics: [{name: named_metrics.queue, maxUtilization: 80}]}}
  sessionAffinity: {cookie: {name: store, ttl: 1h}}
  locality: {mode: PreferClosest, failoverBelowPercent: 50, maxRatePerEndpoint: 100}
  fallback: [{name: absent, port: 1}, {group: multicluster.x-k8s.io, kind: ServiceImport, name: web, port: 1}]
  outlierDetection: {}
  circuitBreaker: {maxRequests: 10, maxPending: 5}
  timeouts: {connect: 1s, idleConnection: 10s, drain: 30s}
  proxyProtocol: V2
---
kind: BackendPolicy
metadata: {name: younger, creationTimestamp: "2021-01-01T00:00:00Z"}
spec:
  targetRefs: [{kind: Service, name: web, sectionName: a}]
  loadBalancer: {algorithm: Random}
---
kind: BackendPolicy
metadata: {name: import}
spec:
  targetRefs: [{group: multicluster.x-k8s.io, kind: ServiceImport, name: web}]
  locality: {mode: PreferClosest}
  fallback: [{name: web, port: 1}]
---
kind: XBackendTrafficPolicy
metadata: {name: budget}
spec:
  targetRefs: [{group: "", kind: Service, name: web}]
  retryConstraint: {budget: {percent: 10}}
---
kind: BackendPolicy
metadata: {name: no-key}
spec:
  targetRefs: [{kind: Service, name: web, sectionName: b}]
  loadBalancer: {algorithm: ConsistentHash}
---
kind: BackendPolicy
metadata: {name: unknown-metric}
spec:
  targetRefs: [{kind: Service, name: web, sectionName: b}]
  loadBalancer: {algorithm: ReportedLoad, reportedLoad: {metrics: [{name: queue}]}}
---
kind: BackendPolicy
metadata: {name: injected-cookie}
spec:
  targetRefs: [{kind: Service, name: web, sectionName: b}]
  sessionAffinity: {cookie: {name: "a; Domain=example.com"}}
---
kind: BackendPolicy
metadata: {name: endless-queue}
spec:
  targetRefs: [{kind: Service, name: web, sectionName: b}]
  circuitBreaker: {maxRequests: 1, maxPending: 1000000}
