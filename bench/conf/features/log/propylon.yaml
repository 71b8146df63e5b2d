---
apiVersion: propylon.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: log}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: bench}]
  accessLog: {format: JSON}
