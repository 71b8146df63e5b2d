// Package operation tests, on the test cluster, what upstream's suite leaves out: provisioning, the
// stream to the proxies, and the statuses that tell users how to mend a fault.
package operation

import (
	"net/http"
	"testing"

	"propylon.dev/conformance/kube"
)

const (
	host          = "shop.test"
	httpListener  = `{name: http, port: 80, protocol: HTTP}`
	httpsListener = `{name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: front}]}}`
)

// site is a namespace whose Gateways have one proxy each, which stops at once.
type site struct{ kube.Namespace }

func newSite(t *testing.T) site {
	t.Helper()
	s := site{kube.Connect(t).NewNamespace(t)}
	s.Apply(t, "GatewayParameters", "small", `spec: {replicas: 1, drain: {delay: 0s, timeout: 1s}}`)
	return s
}

// applyGateway takes the rest of the spec as the inside of a YAML mapping.
func (s site) applyGateway(t *testing.T, name, spec string) {
	t.Helper()
	s.Apply(t, "Gateway", name, `spec: {gatewayClassName: propylon,
		infrastructure: {parametersRef: {group: propylon.dev, kind: GatewayParameters, name: small}}, %s}`, spec)
}

func listeners(first string, more ...string) string {
	for _, each := range more {
		first += ", " + each
	}
	return "listeners: [" + first + "]"
}

// applyShop makes the backend and the route "shop", on the Gateway "edge".
func (s site) applyShop(t *testing.T) {
	t.Helper()
	s.ApplyBackend(t, kube.Backend{Name: "shop"})
	s.ApplyRoute(t, "shop", "edge", host, "shop", 80)
}

// serveShop waits until the Gateway "edge" serves the shop on port 80, and returns its address.
func (s site) serveShop(t *testing.T, more ...string) string {
	t.Helper()
	s.applyGateway(t, "edge", listeners(httpListener, more...))
	s.applyShop(t)
	address := s.Address(t, "edge")
	shopAt(address).Await(t, http.StatusOK)
	return address
}

func shopAt(address string) kube.Request {
	return kube.Request{Address: address + ":80", Host: host}
}
