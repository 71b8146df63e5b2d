package chaos

import (
	"net/http"
	"testing"

	"propylon.dev/conformance/kube"
)

// applyMistakes makes four mistakes at once. Each must show on its own object, and later changes must land.
func (r *rig) applyMistakes(t *testing.T) {
	// On a host that carries load: were the rule widened instead of dropped, it would take that traffic.
	r.Apply(t, "HTTPRoute", "bad-regex", `
spec:
  parentRefs: [{name: %s}]
  hostnames: [%s]
  rules:
  - matches: [{headers: [{type: RegularExpression, name: x-id, value: "(unclosed"}]}]
    backendRefs: [{name: blue, port: 80}]
`, gateway, webHost)

	mismatched := r.frontCA.Issue(t, "mismatched.test")
	mismatched.SecretPEM = r.frontCA.Issue(t, "mismatched.test").SecretPEM
	r.ApplySecret(t, "mismatched", mismatched)
	r.applyGateway(t, `  - {name: mismatched, port: 443, protocol: HTTPS, hostname: mismatched.test, tls: {certificateRefs: [{name: mismatched}]}}`)

	// The pinned CRD would refuse this weight. One with another schema may have stored it.
	r.ApplyRoute(t, "undecodable", gateway, "undecodable.chaos.test", "web", 81)
	r.AwaitCondition(t, "HTTPRoute", "undecodable", "Accepted=True")
	r.EditStoredRoute(t, "undecodable", func(spec map[string]any) {
		spec["rules"] = []any{map[string]any{"backendRefs": []any{map[string]any{"name": "web", "port": 81, "weight": -1}}}}
	})

	r.ApplyRoute(t, "missing-service", gateway, "missing.chaos.test", "missing", 80)

	r.AwaitCondition(t, "HTTPRoute", "bad-regex", "Accepted=False/UnsupportedValue", "rules[0].matches[0].headers[0]")
	r.AwaitCondition(t, "Gateway", gateway+"/mismatched", "ResolvedRefs=False/InvalidCertificateRef", "mismatched")
	r.AwaitCondition(t, "HTTPRoute", "undecodable", "Accepted=False/UnsupportedValue", "does not decode")
	r.AwaitCondition(t, "HTTPRoute", "missing-service", "ResolvedRefs=False/BackendNotFound", "missing")
	r.awaitEverywhere(t, "missing.chaos.test", http.StatusInternalServerError)

	r.applyEdit(t)
	r.awaitEdit(t)
	r.replaceCertificate(t)
	if address := r.Address(t, gateway); address != r.address {
		t.Errorf("the Gateway's address went from %s to %s", r.address, address)
	}
	kube.Must(t, r.Condition("Gateway", gateway+"/https", "Programmed=True"))
	r.AwaitRest(t, quiet())

	for _, route := range []string{"bad-regex", "undecodable", "missing-service"} {
		r.Delete(t, "HTTPRoute", route)
	}
	r.applyGateway(t, "")
}
