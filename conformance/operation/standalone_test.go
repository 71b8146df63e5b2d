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
	// Its role has no right to Ingresses.
	s.Apply(t, "ServiceAccount", "runner", `metadata: {}`)
	s.Apply(t, "ClusterRole", s.Name, `rules: [{resources: ["*"], verbs: ["*"], apiGroups: ["", apiextensions.k8s.io, certificates.k8s.io, discovery.k8s.io,
		gateway.networking.k8s.io, gateway.networking.x-k8s.io, multicluster.x-k8s.io, propylon.dev]}]`)
	s.Apply(t, "ClusterRoleBinding", s.Name, `{roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %s},
		subjects: [{kind: ServiceAccount, namespace: %[1]s, name: runner}]}`, s.Name)
	kube.Start(t, "env", "KUBECONFIG="+s.kubeconfigOf(t, "runner"), kube.Path(t, "PROPYLON"), "run", "--kubernetes",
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
