---
apiVersion: propylon.dev/v1alpha1
kind: RoutePolicy
metadata: {name: gzip}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: shop}]
  compression: [gzip]
