package scale

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"propylon.dev/conformance/kube"
)

const (
	// The backend listens on this port and the next.
	backendPort = 18081
	liveApps    = 10
	samples     = 61
)

// startBackend answers each request with its Host.
func startBackend(t *testing.T) {
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host) })}
	t.Cleanup(func() { server.Close() })
	for offset := range 2 {
		listener, err := net.Listen("tcp", fmt.Sprintf("%s:%d", kube.NodeAddress, backendPort+offset))
		kube.Must(t, err)
		go server.Serve(listener)
	}
}

// status is 0 for an error, or for a 200 that is not the backend's answer to this request.
func (s *site) status(host string) int {
	request, _ := http.NewRequest(http.MethodGet, "http://"+s.address, nil)
	request.Host = host
	response, err := (&http.Client{Timeout: 10 * time.Second}).Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); err != nil || response.StatusCode == http.StatusOK && string(body) != host {
		return 0
	}
	return response.StatusCode
}

type propagation struct {
	// times is sorted.
	times  []time.Duration
	errors int
}

func (p propagation) median() time.Duration {
	return p.times[len(p.times)/2]
}

func (p propagation) String() string {
	ms := func(each time.Duration) float64 { return each.Seconds() * 1000 }
	return fmt.Sprintf("%.1f ms (%.1f–%.1f), %d errors", ms(p.median()), ms(p.times[0]), ms(p.times[len(p.times)-1]), p.errors)
}

// propagate times new routes from the API server's reply to their first 200, under churn if there are apps.
func (s *site) propagate(t *testing.T) (result propagation) {
	stop := s.churn(t)
	for range samples {
		s.probes++
		name := fmt.Sprint("probe-", s.probes)
		host, parent := s.place(name, max(s.apps-1, 0))
		kube.Must(t, s.createService(name, kube.NodeAddress))
		// No multiple of the churn's period, so that probes meet it in every phase.
		time.Sleep(330 * time.Millisecond)
		if status := s.status(host); status != http.StatusNotFound {
			t.Fatalf("%s answered %d before it had a route", host, status)
		}
		kube.Must(t, s.createRoute(name, host, parent))
		replied := time.Now()
		for status := s.status(host); status != http.StatusOK; status = s.status(host) {
			if status != http.StatusNotFound {
				result.errors++
			}
			if time.Since(replied) > patience {
				t.Fatalf("%s still answers %d", host, status)
			}
			time.Sleep(max(100*time.Microsecond, time.Since(replied)/50))
		}
		result.times = append(result.times, time.Since(replied))
		s.Delete(t, "HTTPRoute", name)
	}
	result.errors += stop()
	slices.Sort(result.times)
	return result
}

// churn changes a route every second and an endpoint every two, with requests to both. Stopping it returns how many failed.
func (s *site) churn(t *testing.T) (stop func() int) {
	running, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	every := func(period time.Duration, work func(round int)) {
		group.Go(func() {
			for round := 0; s.apps > 0 && running.Err() == nil; round++ {
				next := time.After(period)
				work(round)
				<-next
			}
		})
	}
	patch := func(apiVersion, plural string, round int, body string) {
		request := s.Clientset.RESTClient().Patch(types.JSONPatchType).AbsPath(s.path(apiVersion, plural), app(round%liveApps))
		if err := request.Body([]byte(body)).Do(context.Background()).Error(); err != nil {
			t.Error(err)
		}
	}
	every(time.Second, func(round int) {
		patch(gatewayAPI, "httproutes", round, fmt.Sprintf(`[{"op": "add", "path": "/spec/rules/0/filters", "value":
			[{"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": [{"name": "x-edit", "value": "%d"}]}}]}]`, time.Now().UnixNano()))
	})
	every(2*time.Second, func(round int) {
		s.moves[round%liveApps]++
		patch("discovery.k8s.io/v1", "endpointslices", round, fmt.Sprintf(`[{"op": "replace", "path": "/ports/0/port", "value": %d}]`, backendPort+s.moves[round%liveApps]%2))
	})
	failed := 0
	every(20*time.Millisecond, func(round int) {
		if s.status(app(round%liveApps)+".bench.test") != http.StatusOK {
			failed++
		}
	})
	return func() int {
		cancel()
		group.Wait()
		return failed
	}
}
