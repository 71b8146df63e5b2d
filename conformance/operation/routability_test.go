package operation

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"propylon.dev/conformance/kube"
)

func TestAnAddressIsNeverMoreReachableThanWasAsked(t *testing.T) {
	const cluster, unknown = `{routability: Cluster}`, `{routability: example.com/private}`
	for _, each := range []struct {
		name, addresses, assigned string
		served                    bool
	}{
		{"Cluster", cluster, "AddressesAssigned=True", true},
		{"unknown", unknown, "AddressesAssigned=False/NotAssigned", false},
		{"partial", unknown + ", " + cluster, "AddressesAssigned=False/PartiallyAssigned", true},
	} {
		t.Run(each.name, func(t *testing.T) {
			s := newSite(t)
			s.applyGateway(t, "edge", listeners(httpListener)+", addresses: ["+each.addresses+"]")
			s.AwaitCondition(t, "Gateway", "edge", each.assigned)
			if each.served {
				shopAt(s.Address(t, "edge")).Await(t, http.StatusNotFound)
			} else {
				s.AwaitCondition(t, "Gateway", "edge", "Programmed=False/AddressNotAssigned", "example.com/private")
				s.AwaitRest(t, 0)
			}

			services, err := s.List("Service")
			kube.Must(t, err)
			addresses, _, _ := unstructured.NestedSlice(s.Await(t, "Gateway", "edge").Object, "status", "addresses")
			if !each.served {
				if len(services)+len(addresses) > 0 {
					t.Errorf("it has the Services %v and the addresses %v", services, addresses)
				}
				return
			}
			if len(services) != 1 || len(addresses) != 1 {
				t.Fatalf("it has the Services %v and the addresses %v", services, addresses)
			}
			var service corev1.Service
			kube.Must(t, s.Read(services[0].GetName(), &service))
			address := addresses[0].(map[string]any)
			if service.Spec.Type != corev1.ServiceTypeClusterIP || address["value"] != service.Spec.ClusterIP || address["routability"] != "Cluster" {
				t.Errorf("its address is %v, and its Service is of type %s at %s", address, service.Spec.Type, service.Spec.ClusterIP)
			}
		})
	}
}
