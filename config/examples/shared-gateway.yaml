# One Gateway, run by a platform team, and two app teams that attach their own routes to it.
# Only namespaces with the label that its listener selects may attach.
---
apiVersion: v1
kind: Namespace
metadata:
  name: infra
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: shared
  namespace: infra
spec:
  gatewayClassName: propylon
  listeners:
  - name: http
    protocol: HTTP
    port: 8080
    hostname: "*.example.com"
    allowedRoutes:
      namespaces:
        from: Selector
        selector:
          matchLabels:
            shared-gateway: allowed
---
apiVersion: v1
kind: Namespace
metadata:
  name: store
  labels:
    shared-gateway: allowed
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: store
  namespace: store
spec:
  parentRefs:
  - name: shared
    namespace: infra
  hostnames:
  - store.example.com
  rules:
  - backendRefs:
    - name: store
      port: 80
---
apiVersion: v1
kind: Service
metadata:
  name: store
  namespace: store
spec:
  selector:
    app: store
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Namespace
metadata:
  name: blog
  labels:
    shared-gateway: allowed
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: blog
  namespace: blog
spec:
  parentRefs:
  - name: shared
    namespace: infra
  hostnames:
  - blog.example.com
  rules:
  - backendRefs:
    - name: blog
      port: 80
---
apiVersion: v1
kind: Service
metadata:
  name: blog
  namespace: blog
spec:
  selector:
    app: blog
  ports:
  - name: http
    port: 80
    targetPort: 8080
