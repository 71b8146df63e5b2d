# The blog team's route, on the Gateway of shared-gateway.yaml, sends to a Service of the media team,
# which consents with a ReferenceGrant. Delete the grant, and these requests answer 500 at once.
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: images
  namespace: blog
spec:
  parentRefs:
  - name: shared
    namespace: infra
  hostnames:
  - images.example.com
  rules:
  - backendRefs:
    - name: images
      namespace: media
      port: 80
---
apiVersion: v1
kind: Namespace
metadata:
  name: media
---
apiVersion: gateway.networking.k8s.io/v1
kind: ReferenceGrant
metadata:
  name: blog-to-images
  namespace: media
spec:
  from:
  - group: gateway.networking.k8s.io
    kind: HTTPRoute
    namespace: blog
  to:
  - group: ""
    kind: Service
    name: images
---
apiVersion: v1
kind: Service
metadata:
  name: images
  namespace: media
spec:
  selector:
    app: images
  ports:
  - name: http
    port: 80
    targetPort: 8080
