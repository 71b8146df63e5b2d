package chaos

import (
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"testing"

	"propylon.dev/conformance/kube"
)

// passingListeners has two on new ports, and two on the ports that carry the load.
const passingListeners = `
  - {name: http-new, port: 8080, protocol: HTTP}
  - {name: https-new, port: 8443, protocol: HTTPS, tls: {certificateRefs: [{name: front}]}}
  - {name: http-shared, port: 80, protocol: HTTP, hostname: passing.test}
  - {name: https-shared, port: 443, protocol: HTTPS, hostname: passing.test, tls: {certificateRefs: [{name: passing}]}}
`

func (r *rig) addAndRemoveListeners(t *testing.T) {
	for range scaled(3, 1) {
		r.cycleListeners(t)
	}
}

func (r *rig) cycleListeners(t *testing.T) {
	certificate := r.frontCA.Issue(t, "passing.test")
	r.ApplySecret(t, "passing", certificate)
	r.Apply(t, "HTTPRoute", "passing", `
spec:
  parentRefs: [{name: %[1]s, sectionName: http-shared}, {name: %[1]s, sectionName: https-shared}]
  rules: [{backendRefs: [{name: web, port: 81}]}]
`, gateway)
	defer r.Delete(t, "HTTPRoute", "passing")

	r.applyGateway(t, passingListeners)
	for _, address := range append(r.proxies(t), r.address) {
		kube.Request{Address: address + ":8080", Host: webHost}.Await(t, http.StatusOK)
		kube.Request{Address: address + ":8443", Host: webHost, Trust: r.frontCA}.Await(t, http.StatusOK)
		kube.Request{Address: address + ":443", Host: "passing.test", Trust: r.frontCA}.AwaitCertificate(t, certificate)
	}
	r.awaitEverywhere(t, "passing.test", http.StatusOK)
	r.carry(t, 24)

	r.applyGateway(t, "")
	r.awaitEverywhere(t, "passing.test", http.StatusNotFound)
	for _, proxy := range r.proxies(t) {
		kube.Eventually(t, "the port to close", func() error {
			if _, err := (kube.Request{Address: proxy + ":8080"}).Send(); !errors.Is(err, syscall.ECONNREFUSED) {
				return fmt.Errorf("a request to %s:8080 ended with the error %v", proxy, err)
			}
			return nil
		})
	}
	r.carry(t, 24)
}

func (r *rig) rotateCertificate(t *testing.T) {
	for range scaled(3, 1) {
		r.replaceCertificate(t)
		r.carry(t, 24)
	}
}

func (r *rig) replaceCertificate(t *testing.T) {
	certificate := r.frontCA.Issue(t, "*.chaos.test")
	r.ApplySecret(t, "front", certificate)
	for _, proxy := range r.proxies(t) {
		kube.Request{Address: proxy + ":443", Host: webHost, Trust: r.frontCA}.AwaitCertificate(t, certificate)
	}
}

// rotateBackendCA trusts both CAs, moves the backend to the new one, and drops the old. Two witnesses,
// one signed by each CA, show when each step has reached the proxies.
func (r *rig) rotateBackendCA(t *testing.T) {
	old, next := r.backendCA, kube.NewAuthority(t)
	for name, authority := range map[string]*kube.Authority{"signed-old": old, "signed-new": next} {
		r.ApplySecret(t, name, authority.Issue(t, "backend.chaos.test"))
		r.applySecureBackend(t, name, name)
		r.ApplyRoute(t, name, gateway, name+".chaos.test", name, 443)
		t.Cleanup(func() {
			for _, kind := range []string{"HTTPRoute", "BackendTLSPolicy", "Service", "Deployment"} {
				r.Delete(t, kind, name)
			}
		})
	}
	r.awaitEverywhere(t, "signed-old.chaos.test", http.StatusOK)
	r.awaitEverywhere(t, "signed-new.chaos.test", http.StatusBadGateway)

	r.Apply(t, "ConfigMap", "backend-ca", `data: {ca.crt: %q}`, old.PEM+next.PEM)
	r.awaitEverywhere(t, "signed-new.chaos.test", http.StatusOK)

	r.applySecureBackend(t, "secure", "signed-new")
	r.AwaitRollout(t, "secure")

	r.Apply(t, "ConfigMap", "backend-ca", `data: {ca.crt: %q}`, next.PEM)
	r.backendCA = next
	r.awaitEverywhere(t, "signed-old.chaos.test", http.StatusBadGateway)
}
