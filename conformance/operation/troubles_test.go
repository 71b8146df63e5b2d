package operation

import (
	"context"
	"net/http"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"propylon.dev/conformance/kube"
)

const proxiesCurrent = "propylon.dev/ProxiesCurrent"

// applyRefusing makes the route "cart", whose one endpoint refuses connections.
func (s site) applyRefusing(t *testing.T) {
	t.Helper()
	s.Apply(t, "Service", "cart", `spec: {selector: {app: shop}, ports: [{port: 8080, targetPort: 9}]}`)
	s.ApplyRoute(t, "cart", "edge", "cart.test", "cart", 8080)
}

func TestALastingFaultIsAnEventOnItsRoute(t *testing.T) {
	s := newSite(t)
	cart := kube.Request{Address: s.serveShop(t) + ":80", Host: "cart.test"}
	s.applyRefusing(t)
	for range 30 {
		cart.Await(t, http.StatusBadGateway)
	}
	event := s.AwaitEvent(t, "HTTPRoute", "cart", "BackendUnreachable", "connection refused by 1 of 1 endpoints of "+s.Name+"/cart:8080")
	if event.Count != 1 {
		t.Errorf("it was written %d times", event.Count)
	}
}

func TestAGatewayShowsWhichProxiesAreCurrentAndWhatTheyRefuse(t *testing.T) {
	s := newSite(t)
	s.serveShop(t)
	proxy := s.AwaitRollout(t, kube.Proxies("edge"))[0].Name
	s.AwaitCondition(t, "Gateway", "edge", proxiesCurrent+"=True", "1 of 1 proxies serve the current config: "+proxy)

	// Two more pods are in its Service. This test speaks for one, as an older proxy would, and the other is silent.
	shop := s.AwaitRollout(t, "shop")[0]
	s.Apply(t, "EndpointSlice", "more", `{metadata: {labels: {kubernetes.io/service-name: %s}}, addressType: IPv4, endpoints: [
		{addresses: [%s], conditions: {ready: false}, targetRef: {kind: Pod, name: %s}},
		{addresses: [10.245.0.1], conditions: {ready: false}, targetRef: {kind: Pod, name: silent}}]}`, kube.Proxies("edge"), shop.Status.PodIP, "older")
	s.Apply(t, "Pod", "older", `spec: {serviceAccountName: %s, schedulingGates: [{name: example.com/never}],
		securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}},
		containers: [{name: proxy, image: none, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]}`, kube.Proxies("edge"))
	request, err := s.Clientset.CoreV1().ServiceAccounts(s.Name).CreateToken(context.Background(), kube.Proxies("edge"), &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{Audiences: []string{audience}, BoundObjectRef: &authenticationv1.BoundObjectReference{Kind: "Pod", APIVersion: "v1", Name: "older"}},
	}, metav1.CreateOptions{})
	kube.Must(t, err)
	stream := dialController(t, s.Cluster)
	defer stream.Close()
	route := "HTTPRoute/" + s.Name + "/shop"
	go func() {
		_, err := exchange(stream, map[string]string{"token": request.Status.Token})
		for report := (map[string]any{"refused": []string{"Route " + route + ": unknown field `novelty`"}}); err == nil; report = map[string]any{} {
			_, err = exchange(stream, report)
		}
	}()
	s.AwaitCondition(t, "Gateway", "edge", proxiesCurrent+"=False/NotCurrent",
		"1 of 3 proxies serve the current config: "+proxy, "older refuses Route "+route+": unknown field", "silent follows no controller")

	s.Delete(t, "HTTPRoute", "shop")
	s.AwaitCondition(t, "Gateway", "edge", proxiesCurrent+"=False/NotCurrent", "1 of 2 proxies")
	s.Delete(t, "EndpointSlice", "more")
	s.AwaitCondition(t, "Gateway", "edge", proxiesCurrent+"=True", "1 of 1 proxies")
}

func TestTheSpecsTelemetryPolicyHasAStatus(t *testing.T) {
	s := newSite(t)
	s.applyGateway(t, "edge", listeners(httpListener))
	s.Apply(t, "XTelemetryPolicy", "traces", `spec: {targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: edge}],
		tracing: {mode: Enabled, provider: {backendRef: {name: collector, port: 4317}}}}`)
	s.AwaitCondition(t, "XTelemetryPolicy", "traces", "ResolvedRefs=False/BackendNotFound")
	s.Apply(t, "Service", "collector", `spec: {ports: [{port: 4317}]}`)
	s.AwaitCondition(t, "XTelemetryPolicy", "traces", "ResolvedRefs=True")
	s.AwaitCondition(t, "XTelemetryPolicy", "traces", "Accepted=True")
}
