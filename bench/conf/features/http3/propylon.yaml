---
apiVersion: propylon.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: http3}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: bench}]
  http3: {enabled: true}
