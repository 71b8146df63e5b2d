package operation

import (
	"net/http"
	"testing"

	"propylon.dev/conformance/kube"
)

func TestRunServesFromTheAPIServer(t *testing.T) {
	s := newSite(t)
	s.AwaitCleanUp(t)
	s.StopControllers(t)
	kube.Start(t, kube.Path(t, "PROPYLON"), "run", "--kubernetes",
		"--bind", "127.0.0.1", "--admin", "127.0.0.1:19901", "--advertise", kube.NodeAddress)
	s.applyGateway(t, "edge", listeners(`{name: http, port: 18080, protocol: HTTP}`))
	s.applyShop(t)

	request := kube.Request{Address: "127.0.0.1:18080", Host: host}
	request.Await(t, http.StatusOK)
	s.AwaitCondition(t, "HTTPRoute", "shop", "Accepted=True")
	if address := s.Address(t, "edge"); address != kube.NodeAddress {
		t.Errorf("the Gateway's address is %s, not the advertised one", address)
	}
	kube.Must(t, s.Absent("Deployment", kube.Proxies("edge")))

	s.Delete(t, "HTTPRoute", "shop")
	request.Await(t, http.StatusNotFound)
	s.Delete(t, "Gateway", "edge")
}
