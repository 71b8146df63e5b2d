package chaos

import (
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"propylon.dev/conformance/kube"
)

// readmission is how soon an endpoint that has recovered must be back in use.
const readmission = 2 * time.Second

func (r *rig) restartBackends(t *testing.T) {
	for _, name := range backends {
		r.Restart(t, name)
	}
	for _, name := range backends {
		r.AwaitRollout(t, name)
	}
}

// resetConnections makes one of four pods reset, first after each request and then on each connection.
func (r *rig) resetConnections(t *testing.T) {
	pod := r.AwaitRollout(t, "web")[0]
	reset := func(when string) (resetsSoFar string) {
		answer, err := kube.Request{Address: pod.Status.PodIP + ":8090", Method: http.MethodPut, Path: "/reset/" + when}.Expect(http.StatusOK)
		kube.Must(t, err)
		return answer.Body
	}
	defer reset("never")
	proxies := r.proxies(t)
	for _, when := range []string{"request", "accept"} {
		reset(when)
		kube.Consistently(t, "the resetting pod to stay Ready", scaled(6*time.Second, 2*time.Second), func() error {
			_, err := r.RolledOut("web")
			return err
		})
		resets := reset("never")
		if resets == "0" {
			t.Errorf("pod %s reset nothing on %s, so nothing was tested", pod.Name, when)
		}
		t.Logf("on %s: %s resets; back in use after %v", when, resets, awaitUse(t, proxies, pod))
	}
}

// awaitUse sends requests until every proxy has chosen a pod, and returns how long that took.
func awaitUse(t *testing.T, proxies []string, pod corev1.Pod) time.Duration {
	recovered := time.Now()
	answers := make(chan string, 1024)
	unused := map[string]bool{}
	for _, proxy := range proxies {
		unused[proxy] = true
	}
	for ticks := time.Tick(25 * time.Millisecond); len(unused) > 0; {
		select {
		case proxy := <-answers:
			delete(unused, proxy)
		case <-ticks:
			if time.Since(recovered) > readmission {
				t.Fatalf("%v after pod %s recovered, these proxies do not use it: %v", readmission, pod.Name, unused)
			}
			for proxy := range unused {
				go func() {
					if answer, _ := (kube.Request{Address: proxy + ":80", Host: webHost}).Send(); strings.Contains(answer.Body, pod.Name) {
						answers <- proxy
					}
				}()
			}
		}
	}
	return time.Since(recovered).Round(time.Millisecond)
}
