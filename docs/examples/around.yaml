# What the manual's manifests take for granted.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: shared}
spec:
  gatewayClassName: propylon
  infrastructure: {parametersRef: {group: propylon.dev, kind: GatewayParameters, name: shared}}
  listeners: [{name: http, port: 80, protocol: HTTP}]
---
apiVersion: propylon.dev/v1alpha1
kind: GatewayParameters
metadata: {name: shared}
spec: {rateLimitStore: {address: "redis.infra:6379"}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: shared, namespace: infra}
spec:
  gatewayClassName: propylon
  allowedListeners: {namespaces: {from: All}}
  listeners: [{name: http, port: 80, protocol: HTTP, allowedRoutes: {namespaces: {from: All}}}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: shared}]
  hostnames: [shop.example.com]
  rules: [{backendRefs: [{name: store, port: 80}]}]
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceImport
metadata: {name: store}
spec: {type: ClusterSetIP, ports: [{port: 80}]}
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceImport
metadata: {name: store-west}
spec: {type: ClusterSetIP, ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: store-standby}
spec: {selector: {app: standby}, ports: [{port: 80}]}
