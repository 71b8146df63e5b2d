# A canary on the Gateway of shared-gateway.yaml. Requests with "x-canary: yes" go to the new version,
# and so does a tenth of the rest. An endpoint that fails its health check takes no traffic.
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: checkout
  namespace: store
spec:
  parentRefs:
  - name: shared
    namespace: infra
  hostnames:
  - checkout.example.com
  rules:
  - matches:
    - headers:
      - name: x-canary
        value: "yes"
    backendRefs:
    - name: checkout-v2
      port: 80
  - backendRefs:
    - name: checkout-v1
      port: 80
      weight: 90
    - name: checkout-v2
      port: 80
      weight: 10
---
apiVersion: propylon.dev/v1alpha1
kind: HealthCheckPolicy
metadata:
  name: checkout
  namespace: store
spec:
  targetRefs:
  - group: ""
    kind: Service
    name: checkout-v1
  - group: ""
    kind: Service
    name: checkout-v2
  interval: 2s
  http:
    path: /healthz
---
apiVersion: v1
kind: Service
metadata:
  name: checkout-v1
  namespace: store
spec:
  selector:
    app: checkout-v1
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: checkout-v2
  namespace: store
spec:
  selector:
    app: checkout-v2
  ports:
  - name: http
    port: 80
    targetPort: 8080
