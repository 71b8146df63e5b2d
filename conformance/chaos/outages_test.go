package chaos

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"propylon.dev/conformance/kube"
)

// keepProxies returns a check that the proxies are the very processes that they are now.
func (r *rig) keepProxies(t *testing.T) (check func()) {
	before := kube.Incarnations(r.AwaitRollout(t, kube.Proxies(gateway)))
	return func() {
		t.Helper()
		if after := kube.Incarnations(r.AwaitRollout(t, kube.Proxies(gateway))); !slices.Equal(before, after) {
			t.Errorf("the proxies were %v, and are now %v", before, after)
		}
	}
}

// servesStale checks, throughout an outage, that the latest edit has not landed. If it had, the
// outage would not be one.
func (r *rig) servesStale(t *testing.T, outage time.Duration) {
	t.Helper()
	kube.Consistently(t, "the last config to be served", outage, func() error {
		answer, err := kube.Request{Address: r.address + ":80", Host: editedHost}.Expect(http.StatusOK)
		if served := answer.Header.Get("X-Edit"); err == nil && served != fmt.Sprint(r.edits.latest-1) {
			return fmt.Errorf("version %s is served, not %d", served, r.edits.latest-1)
		}
		return err
	})
}

func (r *rig) killLeader(t *testing.T) {
	check := r.keepProxies(t)
	leader := r.Leader(t)
	r.Kill(t, leader)
	killed := time.Now()
	r.applyEdit(t)
	r.awaitEdit(t)
	t.Logf("%s took over from %s, and wrote status after %v", r.Leader(t).Name, leader.Name, time.Since(killed).Round(time.Second))
	check()
}

// stopControllers shows too that controllers which return publish nothing before they have the
// Secrets: half of the load is HTTPS, and a third of that makes a new handshake for each request.
func (r *rig) stopControllers(t *testing.T) {
	check := r.keepProxies(t)
	resume := r.StopControllers(t)
	r.applyEdit(t)
	r.servesStale(t, scaled(time.Minute, 3*time.Second))
	resume()
	r.awaitEdit(t)
	check()
}

func (r *rig) stopAPIServer(t *testing.T) {
	check := r.keepProxies(t)
	outage := scaled(30*time.Second, 3*time.Second)
	r.StopAPIServer(t, outage)
	r.storeEdit(t)
	r.servesStale(t, outage-time.Second)
	kube.Eventually(t, "the API server", r.APIServerReady)
	returned := time.Now()
	r.awaitEdit(t)
	t.Logf("the edit and its status landed %v after the API server returned", time.Since(returned).Round(time.Second))
	// Secrets have a watch of their own, which must have come back too.
	r.replaceCertificate(t)
	check()
}
