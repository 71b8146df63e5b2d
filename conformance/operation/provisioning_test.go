package operation

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"propylon.dev/conformance/kube"
)

func TestNoEditOfRoutesListenersOrCertificatesRestartsAPod(t *testing.T) {
	s := newSite(t)
	address := s.serveShop(t)
	name := kube.Proxies("edge")
	pods, generation := kube.Incarnations(s.AwaitRollout(t, name)), s.Await(t, "Deployment", name).GetGeneration()

	s.ApplyRoute(t, "shop", "edge", "moved.test", "shop", 81)
	kube.Request{Address: address + ":80", Host: "moved.test"}.Await(t, http.StatusOK)
	s.applyGateway(t, "edge", listeners(httpsListener, `{name: dns, port: 53, protocol: UDP}`))
	authority := kube.NewAuthority(t)
	for range 2 {
		certificate := authority.Issue(t, "moved.test")
		s.ApplySecret(t, "front", certificate)
		kube.Request{Address: address + ":443", Host: "moved.test", Trust: authority}.AwaitCertificate(t, certificate)
	}

	s.AwaitRest(t, 0)
	if after := kube.Incarnations(s.AwaitRollout(t, name)); !slices.Equal(pods, after) {
		t.Errorf("the pods were %v, and are now %v", pods, after)
	}
	if s.Await(t, "Deployment", name).GetGeneration() != generation {
		t.Error("the Deployment's spec has changed")
	}
}

func TestAnObjectThatWeDoNotOwnIsNeverAdopted(t *testing.T) {
	for _, theirs := range []struct{ kind, fields string }{
		{"Service", `spec: {selector: {app: theirs}, ports: [{port: 5432}]}`},
		{"ServiceAccount", `metadata: {labels: {app: theirs}}`},
		{"Deployment", `spec: {replicas: 0, selector: {matchLabels: {app: theirs}},
			template: {metadata: {labels: {app: theirs}}, spec: {containers: [{name: theirs, image: propylon.test/backend:dev}]}}}`},
	} {
		t.Run(theirs.kind, func(t *testing.T) {
			s := newSite(t)
			name := kube.Proxies("edge")
			s.Apply(t, theirs.kind, name, "%s", theirs.fields)
			s.AwaitRest(t, 0)
			before := s.Await(t, theirs.kind, name)

			s.applyGateway(t, "edge", listeners(httpListener))
			s.AwaitCondition(t, "Gateway", "edge", "Programmed=False", theirs.kind, name)
			s.AwaitRest(t, 0)
			kube.Must(t, s.Condition("Gateway", "edge", "Programmed=False/NoResources", theirs.kind, name))
			if after := s.Await(t, theirs.kind, name); after.GetResourceVersion() != before.GetResourceVersion() {
				t.Errorf("it was %v, and is now %v", before, after)
			}

			s.Delete(t, theirs.kind, name)
			s.AwaitCondition(t, "Gateway", "edge", "Programmed=True")
		})
	}
}

func TestWhatIsDeletedIsRestoredUntilTheGatewayGoes(t *testing.T) {
	s := newSite(t)
	s.serveShop(t)
	name := kube.Proxies("edge")
	kinds := []string{"Service", "PodDisruptionBudget", "ServiceAccount", "Deployment"}
	for _, kind := range kinds {
		old := s.Await(t, kind, name).GetUID()
		s.Delete(t, kind, name)
		kube.Eventually(t, "a new "+kind, func() error {
			object, err := s.Get(kind, name)
			if err == nil && object.GetUID() == old {
				return fmt.Errorf("the old one is still there")
			}
			return err
		})
	}
	s.AwaitRollout(t, name)
	// The new Service has another address, which the status must follow.
	kube.Eventually(t, "traffic at the Gateway's address", func() error {
		_, err := shopAt(s.Address(t, "edge")).Expect(http.StatusOK)
		return err
	})

	s.Delete(t, "Gateway", "edge")
	for _, kind := range kinds {
		kube.Eventually(t, "the "+kind+" to go", func() error { return s.Absent(kind, name) })
	}
}

func TestAControllerRestartWritesNothing(t *testing.T) {
	s := newSite(t)
	s.ApplySecret(t, "front", kube.NewAuthority(t).Issue(t, host))
	s.Apply(t, "HealthCheckPolicy", "shop", `spec: {targetRefs: [{group: "", kind: Service, name: shop}], tcp: {}}`)
	s.ApplyRoute(t, "broken", "edge", "broken.test", "missing", 80)
	s.serveShop(t, httpsListener)
	s.AwaitCleanUp(t)
	s.AwaitRest(t, 0)
	before, err := s.Versions()
	kube.Must(t, err)

	s.System().Restart(t, kube.Release)
	s.System().AwaitRollout(t, kube.Release)
	s.Leader(t)
	kube.Consistently(t, "no writes", 5*time.Second, func() error {
		writes, err := s.Writes()
		for pod, count := range writes {
			if count != 0 {
				return fmt.Errorf("%s has made %v", pod, count)
			}
		}
		return err
	})
	after, err := s.Versions()
	kube.Must(t, err)
	kube.Must(t, kube.Same(before, after))

	// The silence means something only if the new leader does write, and counts it.
	s.ApplyRoute(t, "broken", "edge", "broken.test", "shop", 80)
	s.AwaitCondition(t, "HTTPRoute", "broken", "ResolvedRefs=True")
	if writes, err := s.Writes(); err != nil || writes[s.Leader(t).Name] == 0 {
		t.Errorf("the leader's write was not counted: %v, %v", writes, err)
	}
}
