package scale

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"propylon.dev/conformance/kube"
)

const (
	gatewayAPI   = "gateway.networking.k8s.io/v1"
	writers      = 16
	routesPerSet = 16
)

// site is one Gateway, named "bench", and the apps behind it.
type site struct {
	kube.Namespace
	address string
	// apps is how many there are. From the number firstInSet on, their parents are ListenerSets.
	apps, firstInSet int
	probes           int
	// moves counts the changes to each live app's endpoint.
	moves [liveApps]int
}

func (s *site) path(apiVersion, plural string) string {
	root := "/apis/"
	if apiVersion == "v1" {
		root = "/api/"
	}
	return root + apiVersion + "/namespaces/" + s.Name + "/" + plural
}

// create takes the fields besides kind and metadata as JSON, which costs the two cores least.
func (s *site) create(apiVersion, kind, plural, name, labels, fields string) error {
	body := fmt.Sprintf(`{"apiVersion": %q, "kind": %q, "metadata": {"name": %q, "labels": {%s}}, %s}`, apiVersion, kind, name, labels, fields)
	request := s.Clientset.RESTClient().Post().AbsPath(s.path(apiVersion, plural)).SetHeader("Content-Type", "application/json")
	return request.Body([]byte(body)).Do(context.Background()).Error()
}

// createService makes a headless Service, since kube-proxy would spend the machine on cluster IPs that no gateway uses.
func (s *site) createService(name, endpoint string) error {
	err := s.create("v1", "Service", "services", name, "", `"spec": {"clusterIP": "None", "ports": [{"name": "http", "port": 80}]}`)
	if err != nil {
		return err
	}
	labels := fmt.Sprintf(`"kubernetes.io/service-name": %q, "service.kubernetes.io/headless": ""`, name)
	return s.create("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", name, labels, fmt.Sprintf(
		`"addressType": "IPv4", "ports": [{"name": "http", "port": %d}], "endpoints": [{"addresses": [%q], "conditions": {"ready": true}}]`, backendPort, endpoint))
}

func (s *site) createRoute(name, host, parent string) error {
	return s.create(gatewayAPI, "HTTPRoute", "httproutes", name, "", fmt.Sprintf(
		`"spec": {"parentRefs": [%s], "hostnames": [%q], "rules": [{"backendRefs": [{"name": %q, "port": 80}]}]}`, parent, host, name))
}

// place gives an app's host and its parent.
func (s *site) place(name string, index int) (host, parent string) {
	if s.firstInSet == 0 || index < s.firstInSet {
		return name + ".bench.test", `{"name": "bench"}`
	}
	set := index / routesPerSet
	return fmt.Sprintf("%s.set-%d.test", name, set), fmt.Sprintf(`{"kind": "ListenerSet", "name": "set-%d"}`, set)
}

func (s *site) createSet(index int) error {
	return s.create(gatewayAPI, "ListenerSet", "listenersets", fmt.Sprint("set-", index), "", fmt.Sprintf(
		`"spec": {"parentRef": {"name": "bench"}, "listeners": [{"name": "http", "port": 80, "protocol": "HTTP", "hostname": "*.set-%d.test"}]}`, index))
}

func app(index int) string {
	return fmt.Sprint("app-", index)
}

// grow makes apps up to a number, and returns how long after the last reply every route was counted as attached.
func (s *site) grow(t *testing.T, apps int) time.Duration {
	began := time.Now()
	each(t, s.apps, apps, func(index int) error {
		// Only the first few apps get requests. The others each have an address of their own.
		if index < liveApps {
			return s.createService(app(index), kube.NodeAddress)
		}
		return s.createService(app(index), fmt.Sprintf("10.245.%d.%d", index>>8, index&255))
	})
	each(t, s.apps, apps, func(index int) error {
		host, parent := s.place(app(index), index)
		return s.createRoute(app(index), host, parent)
	})
	created := time.Now()
	s.apps = apps
	for s.attached(t) != apps {
		if time.Since(created) > patience {
			t.Fatalf("%d of %d routes are attached", s.attached(t), apps)
		}
		time.Sleep(max(10*time.Millisecond, time.Since(created)/20))
	}
	t.Logf("made apps up to %d in %v", apps, created.Sub(began).Round(time.Second))
	return time.Since(created)
}

func (s *site) attached(t *testing.T) (routes int) {
	var gateway gatewayv1.Gateway
	kube.Must(t, s.Read("bench", &gateway))
	for _, listener := range gateway.Status.Listeners {
		routes += int(listener.AttachedRoutes)
	}
	if s.firstInSet > 0 {
		var sets gatewayv1.ListenerSetList
		kube.Must(t, s.Client.List(context.Background(), &sets))
		for _, set := range sets.Items {
			for _, listener := range set.Status.Listeners {
				routes += int(listener.AttachedRoutes)
			}
		}
	}
	return routes
}

// each does some work for a range of numbers, several at a time.
func each(t *testing.T, from, to int, work func(int) error) {
	var next atomic.Int64
	var group sync.WaitGroup
	for range writers {
		group.Go(func() {
			for index := from + int(next.Add(1)) - 1; index < to && !t.Failed(); index = from + int(next.Add(1)) - 1 {
				if err := work(index); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	if t.Failed() {
		t.FailNow()
	}
}
