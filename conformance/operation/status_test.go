package operation

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"propylon.dev/conformance/kube"
)

func TestAMovedRouteLosesItsStaleParent(t *testing.T) {
	s := newSite(t)
	s.applyGateway(t, "other", listeners(httpListener))
	edge := s.serveShop(t)
	moveTo := func(gateway string, want ...string) {
		s.ApplyRoute(t, "shop", gateway, host, "shop", 80)
		kube.Eventually(t, fmt.Sprint("the parents ", want), func() error {
			var route gatewayv1.HTTPRoute
			err := s.Read("shop", &route)
			var parents []string
			for _, parent := range route.Status.Parents {
				parents = append(parents, string(parent.ParentRef.Name))
			}
			if err == nil && !slices.Equal(parents, want) {
				return fmt.Errorf("they are %v", parents)
			}
			return err
		})
	}
	moveTo("edge", "edge")
	moveTo("other", "other")
	shopAt(s.Address(t, "other")).Await(t, http.StatusOK)
	shopAt(edge).Await(t, http.StatusNotFound)
	moveTo("not-ours")
}

func TestAGatewayServesWhileItsSecretIsMissing(t *testing.T) {
	s := newSite(t)
	address := s.serveShop(t, httpsListener)
	s.AwaitCondition(t, "Gateway", "edge/https", "ResolvedRefs=False/InvalidCertificateRef", "front", "does not exist")

	authority := kube.NewAuthority(t)
	certificate := authority.Issue(t, host)
	s.ApplySecret(t, "front", certificate)
	kube.Request{Address: address + ":443", Host: host, Trust: authority}.AwaitCertificate(t, certificate)
	s.AwaitCondition(t, "Gateway", "edge/https", "Programmed=True")
}

func TestWhatDoesNotResolveOrIsNotAllowedIsRefusedWithAReason(t *testing.T) {
	s := newSite(t)
	address := s.serveShop(t, `{name: filtered, port: 80, protocol: HTTP, hostname: filtered.test,
		filters: {requests: [{type: ExtensionRef, extensionRef: {group: example.com, kind: Guard, name: guard}}]}}`)
	at := func(host string) kube.Request { return kube.Request{Address: address + ":80", Host: host} }

	t.Run("listener filters", func(t *testing.T) {
		s.ApplyRoute(t, "filtered", "edge", "filtered.test", "shop", 80)
		s.AwaitCondition(t, "Gateway", "edge/filtered", "ResolvedRefs=False/InvalidKind", "listeners[1].filters")
		s.AwaitCondition(t, "HTTPRoute", "filtered", "Accepted=True")
		// The route is on the unfiltered listener too, to which its requests must not fall.
		s.AwaitRest(t, 0)
		_, err := at("filtered.test").Expect(http.StatusInternalServerError)
		kube.Must(t, err)
	})

	t.Run("ExternalAuth", func(t *testing.T) {
		s.Apply(t, "HTTPRoute", "guarded", `
spec:
  parentRefs: [{name: edge}]
  hostnames: [guarded.test]
  rules:
  - filters: [{type: ExternalAuth, externalAuth: {protocol: HTTP, http: {}, backendRef: {name: missing, port: 80}}}]
    backendRefs: [{name: shop, port: 80}]`)
		s.AwaitCondition(t, "HTTPRoute", "guarded", "ResolvedRefs=False/BackendNotFound", "rules[0].filters[0]")
		at("guarded.test").Await(t, http.StatusInternalServerError)
	})

	t.Run("ExternalName", func(t *testing.T) {
		s.Apply(t, "Service", "outside", `spec: {type: ExternalName, externalName: shop.%s.svc.cluster.local}`, s.Name)
		s.ApplyRoute(t, "outside", "edge", "outside.test", "outside", 80)
		s.AwaitCondition(t, "HTTPRoute", "outside", "ResolvedRefs=False/RefNotPermitted", "allowedExternalHosts")
		at("outside.test").Await(t, http.StatusInternalServerError)
	})
}
