---
apiVersion: propylon.dev/v1alpha1
kind: RoutePolicy
metadata: {name: production}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: shop}]
  rateLimits: [{requests: 1000000, key: {clientIP: true}}]
  requestHeaders:
    set: [{name: x-tenant, value: shop}]
  responseHeaders:
    set:
    - {name: strict-transport-security, value: max-age=31536000}
    - {name: x-content-type-options, value: nosniff}
    remove: [x-powered-by]
