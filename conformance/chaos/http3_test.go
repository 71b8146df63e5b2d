package chaos

import (
	"testing"

	"propylon.dev/conformance/kube"
	"propylon.dev/conformance/load"
)

// enableHTTP3 adds HTTP/3 to every later load. The proxies that are running must take it up.
func (r *rig) enableHTTP3(t *testing.T) {
	r.Apply(t, "GatewayPolicy", "http3", `spec: {%s, http3: {enabled: true}}`, onGateway)
	r.AwaitCondition(t, "GatewayPolicy", "http3", accepted)
	for _, address := range append(r.proxies(t), r.address) {
		gateway := load.Gateway{Secure: address + ":443", Roots: r.frontCA.Pool()}
		kube.Eventually(t, "HTTP/3 at "+address, func() error { return gateway.TryHTTP3(webHost) })
	}
	r.hasHTTP3 = true
}
