package operation

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"propylon.dev/conformance/backend/reply"
	"propylon.dev/conformance/kube"
)

// awaitOnly waits until many requests in a row are answered by pods of one backend.
func awaitOnly(t *testing.T, request kube.Request, backend string) {
	t.Helper()
	kube.Eventually(t, "answers from "+backend+" alone", func() error {
		for range 30 {
			answer, err := request.Expect(http.StatusOK)
			if err != nil {
				return err
			}
			var from reply.Reply
			if json.Unmarshal([]byte(answer.Body), &from) != nil || from.Service != backend {
				return fmt.Errorf("the answer is %s", answer.Body)
			}
		}
		return nil
	})
}

func TestAnXBackendFollowsThePodsThatItSelects(t *testing.T) {
	s := newSite(t)
	address := s.serveShop(t)
	s.ApplyBackend(t, kube.Backend{Name: "other"})
	selects := func(app string) {
		s.Apply(t, "XBackend", "pods", `spec: {type: EndpointSelector, endpointSelector: {matchLabels: {app: %s}}, port: {number: 8080}}`, app)
	}
	selects("shop")
	s.Apply(t, "HTTPRoute", "pods", `spec: {parentRefs: [{name: edge}], hostnames: [pods.test],
		rules: [{backendRefs: [{group: gateway.networking.x-k8s.io, kind: XBackend, name: pods}]}]}`)
	s.Apply(t, "XBackendTrafficPolicy", "pods", `spec: {targetRefs: [{group: gateway.networking.x-k8s.io, kind: XBackend, name: pods}],
		sessionPersistence: {type: Cookie, cookie: {name: visit}}}`)
	s.AwaitCondition(t, "XBackend", "pods", "Accepted=True")
	s.AwaitCondition(t, "XBackendTrafficPolicy", "pods", "Accepted=True")
	request := kube.Request{Address: address + ":80", Host: "pods.test"}
	awaitOnly(t, request, "shop")
	selects("other")
	awaitOnly(t, request, "other")
	if cookie := request.Await(t, http.StatusOK).Header.Get("Set-Cookie"); !strings.HasPrefix(cookie, "visit=") {
		t.Errorf("the cookie is %q", cookie)
	}
	s.AwaitRest(t, 2*time.Second)

	s.Apply(t, "XBackend", "pods", `spec: {type: ExternalHostname, externalHostname: {hostname: api.example.com}, port: {number: 80}}`)
	s.AwaitCondition(t, "XBackend", "pods", "Accepted=False", "allowedExternalHosts")
	request.Await(t, http.StatusInternalServerError)
	kube.Eventually(t, "its Service to go", func() error {
		services, err := s.List("Service")
		for _, service := range services {
			if service.GetLabels()["propylon.dev/xbackend"] != "" {
				return fmt.Errorf("%s exists", service.GetName())
			}
		}
		return err
	})
}

// The test cluster's node is in zone-a, and conformance/setup names the cluster "home".
func TestAProxyPrefersItsNodesZoneAndClusterAmongImportedEndpoints(t *testing.T) {
	s := newSite(t)
	address := s.serveShop(t)
	s.Apply(t, "HTTPRoute", "global", `spec: {parentRefs: [{name: edge}], hostnames: [global.test],
		rules: [{backendRefs: [{group: multicluster.x-k8s.io, kind: ServiceImport, name: global, port: 80}]}]}`)
	s.AwaitCondition(t, "HTTPRoute", "global", "ResolvedRefs=False", "ServiceImport")

	t.Cleanup(func() { s.Delete(t, "CustomResourceDefinition", "serviceimports.multicluster.x-k8s.io") })
	s.Apply(t, "CustomResourceDefinition", "serviceimports.multicluster.x-k8s.io", `spec: {group: multicluster.x-k8s.io,
		scope: Namespaced, names: {kind: ServiceImport, plural: serviceimports},
		versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}`)
	kube.Run(t, "kubectl", "wait", "--for=condition=Established", "crd/serviceimports.multicluster.x-k8s.io")
	places := []struct{ name, cluster, zone string }{{"zone", "home", "zone-a"}, {"cluster", "home", "zone-b"}, {"away", "away", "zone-a"}}
	for _, place := range places {
		s.ApplyBackend(t, kube.Backend{Name: place.name})
	}
	for _, place := range places {
		s.Apply(t, "EndpointSlice", "global-"+place.name, `{addressType: IPv4, ports: [{name: http, port: 8080}],
			metadata: {labels: {multicluster.kubernetes.io/service-name: global, multicluster.kubernetes.io/source-cluster: %s}},
			endpoints: [{addresses: [%s], zone: %s}]}`, place.cluster, s.AwaitRollout(t, place.name)[0].Status.PodIP, place.zone)
	}
	s.Apply(t, "ServiceImport", "global", `spec: {type: ClusterSetIP, ports: [{name: http, port: 80}]}`)
	s.Apply(t, "BackendPolicy", "global", `spec: {targetRefs: [{group: multicluster.x-k8s.io, kind: ServiceImport, name: global}],
		locality: {mode: PreferClosest}, loadBalancer: {algorithm: ConsistentHash, hashOn: {header: x-user}}}`)
	s.AwaitCondition(t, "BackendPolicy", "global", "Accepted=True")
	for _, place := range places {
		awaitOnly(t, kube.Request{Address: address + ":80", Host: "global.test"}, place.name)
		s.Delete(t, "EndpointSlice", "global-"+place.name)
	}

	s.Patch(t, "BackendPolicy", "global", `spec: {loadBalancer: {slowStart: 10s}}`)
	s.AwaitCondition(t, "BackendPolicy", "global", "Accepted=False/Invalid", "loadBalancer.slowStart")
}
