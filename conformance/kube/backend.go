package kube

import "testing"

// Backend is a Deployment of the program in conformance/backend, and its Service. The Service has HTTP
// on ports 80 and 81, gRPC on 9000 and, given a Secret, HTTPS on 443.
type Backend struct {
	Name     string
	Replicas int
	Secret   string
	// Ledger is where its pods report each POST that arrives.
	Ledger string
}

// ApplyBackend does not wait for the pods.
func (n Namespace) ApplyBackend(t testing.TB, backend Backend) {
	t.Helper()
	volume := "emptyDir: {}"
	if backend.Secret != "" {
		volume = "secret: {secretName: " + backend.Secret + "}"
	}
	n.Apply(t, "Deployment", backend.Name, `
spec:
  replicas: %[2]d
  selector: {matchLabels: {app: %[1]s}}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 50%%}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      volumes: [{name: tls, %[3]s}]
      containers:
      - name: backend
        image: propylon.test/backend:dev
        args: [-service, %[1]s, -ledger, %[4]q]
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        volumeMounts: [{name: tls, mountPath: /tls}]
        readinessProbe: {httpGet: {port: 8090, path: /ready}, periodSeconds: 1, timeoutSeconds: 5}
`, backend.Name, max(backend.Replicas, 1), volume, backend.Ledger)
	n.Apply(t, "Service", backend.Name, `
spec:
  selector: {app: %s}
  ports:
  - {name: http, port: 80, targetPort: 8080}
  - {name: other, port: 81, targetPort: 8081}
  - {name: https, port: 443, targetPort: 8443}
  - {name: grpc, port: 9000, appProtocol: kubernetes.io/h2c}
`, backend.Name)
}

// ApplyRoute sends one host of a Gateway to one port of a Service.
func (n Namespace) ApplyRoute(t testing.TB, name, gateway, host, service string, port int) {
	t.Helper()
	n.Apply(t, "HTTPRoute", name, `
spec:
  parentRefs: [{name: %s}]
  hostnames: [%s]
  rules: [{backendRefs: [{name: %s, port: %d}]}]
`, gateway, host, service, port)
}
