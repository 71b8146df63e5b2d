package operation

import (
	"net/http"
	"testing"

	"propylon.dev/conformance/kube"
)

func TestABackendIsVerifiedByAClusterTrustBundle(t *testing.T) {
	s := newSite(t)
	authority := kube.NewAuthority(t)
	s.ApplySecret(t, "shop", authority.Issue(t, "backend.test"))
	s.ApplyBackend(t, kube.Backend{Name: "shop", Secret: "shop"})
	s.applyGateway(t, "edge", listeners(httpListener))
	s.ApplyRoute(t, "shop", "edge", host, "shop", 443)
	s.Apply(t, "BackendTLSPolicy", "shop", `
spec:
  targetRefs: [{group: "", kind: Service, name: shop}]
  validation: {hostname: backend.test, caCertificateRefs: [{group: certificates.k8s.io, kind: ClusterTrustBundle, name: %s}]}
`, s.Name)
	request := shopAt(s.Address(t, "edge"))
	awaitUnresolved := func() {
		s.AwaitCondition(t, "BackendTLSPolicy", "shop", "ResolvedRefs=False/InvalidCACertificateRef", s.Name)
		s.AwaitCondition(t, "BackendTLSPolicy", "shop", "Accepted=False/NoValidCACertificate")
		request.Await(t, http.StatusInternalServerError)
	}
	awaitUnresolved()

	t.Cleanup(func() { s.Delete(t, "ClusterTrustBundle", s.Name) })
	s.Apply(t, "ClusterTrustBundle", s.Name, `spec: {trustBundle: %q}`, authority.PEM)
	s.AwaitCondition(t, "BackendTLSPolicy", "shop", "ResolvedRefs=True")
	request.Await(t, http.StatusOK)

	s.Apply(t, "ClusterTrustBundle", s.Name, `spec: {trustBundle: %q}`, kube.NewAuthority(t).PEM)
	request.Await(t, http.StatusBadGateway)

	s.Delete(t, "ClusterTrustBundle", s.Name)
	awaitUnresolved()
}

func TestAHealthCheckPolicyReportsWhetherItApplies(t *testing.T) {
	s := newSite(t)
	request := shopAt(s.serveShop(t))
	apply := func(name, service, check string) {
		s.Apply(t, "HealthCheckPolicy", name, `spec: {targetRefs: [{group: "", kind: Service, name: %s}], %s}`, service, check)
	}
	const passing, failing = `interval: 200ms, port: 8090, http: {path: /ready}`, `interval: 200ms, port: 8090, http: {path: /missing}`
	apply("first", "shop", failing)
	s.AwaitCondition(t, "HealthCheckPolicy", "first", "Accepted=True")
	request.Await(t, http.StatusServiceUnavailable)

	apply("second", "shop", passing)
	apply("astray", "missing", passing)
	apply("hasty", "shop, sectionName: other", `interval: 1ms, tcp: {}`)
	s.AwaitCondition(t, "HealthCheckPolicy", "second", "Accepted=False/Conflicted", "first")
	s.AwaitCondition(t, "HealthCheckPolicy", "astray", "Accepted=False/TargetNotFound", "missing")
	s.AwaitCondition(t, "HealthCheckPolicy", "hasty", "Accepted=False/Invalid", "interval")

	s.Delete(t, "HealthCheckPolicy", "first")
	s.AwaitCondition(t, "HealthCheckPolicy", "second", "Accepted=True")
	request.Await(t, http.StatusOK)
}

func TestPoliciesOnAGatewayReachItsRoutesAndTellBothSides(t *testing.T) {
	s := newSite(t)
	request := shopAt(s.serveShop(t))
	apply := func(kind, name, target, fields string) {
		s.Apply(t, kind, name, `spec: {targetRefs: [{group: gateway.networking.k8s.io, %s}], %s}`, target, fields)
	}
	const gateway, route = "kind: Gateway, name: edge", "kind: HTTPRoute, name: shop"

	apply("AccessPolicy", "door", gateway, `apiKey: {secretRef: {name: keys}}`)
	s.AwaitCondition(t, "AccessPolicy", "door", "Accepted=False/Invalid", "keys")
	s.AwaitCondition(t, "HTTPRoute", "shop", "propylon.dev/PolicyAffected=True", "AccessPolicy", "door")
	request.Await(t, http.StatusInternalServerError)
	s.Apply(t, "Secret", "keys", `stringData: {ann: open-sesame}`)
	s.AwaitCondition(t, "AccessPolicy", "door", "Accepted=True")
	request.Await(t, http.StatusUnauthorized)
	apply("AccessPolicy", "door", gateway, `external: {backendRef: {name: shop, port: 80}}`)
	request.Await(t, http.StatusOK)

	apply("RoutePolicy", "wide", gateway, `respond: {status: 503}`)
	apply("RoutePolicy", "own", route, `respond: {status: 418}`)
	s.AwaitCondition(t, "RoutePolicy", "wide", "propylon.dev/Overridden=True", "respond", "own")
	request.Await(t, http.StatusTeapot)
	apply("RoutePolicy", "wide", gateway, `enforced: true, respond: {status: 503}`)
	s.AwaitCondition(t, "RoutePolicy", "own", "propylon.dev/Overridden=True", "respond", "wide")
	request.Await(t, http.StatusServiceUnavailable)

	apply("GatewayPolicy", "edge", gateway, `limits: {headerSize: 16Ki}`)
	s.AwaitCondition(t, "GatewayPolicy", "edge", "Accepted=True")
	apply("ExtensionPolicy", "scrub", route, `extensions: [{backendRef: {name: missing, port: 80}}]`)
	s.AwaitCondition(t, "ExtensionPolicy", "scrub", "ResolvedRefs=False/BackendNotFound")
	request.Await(t, http.StatusInternalServerError)
}
