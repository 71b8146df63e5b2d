// Package chaos disrupts a Gateway under load, and shows that nothing is dropped. docs/reference/resilience.md
// has the method.
package chaos

import (
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"propylon.dev/conformance/backend/reply"
	"propylon.dev/conformance/kube"
	"propylon.dev/conformance/load"
)

const (
	gateway = "edge"
	// The delay is the default. The timeout is short, since the held streams use all of it.
	drainDelay   = 5 * time.Second
	drainTimeout = 3 * time.Second

	webHost    = "web.chaos.test"
	editedHost = "edited.chaos.test"
	secureHost = "secure.chaos.test"
	grpcHost   = "grpc.chaos.test"
)

// backends are the Deployments behind the routes that carry the load.
var backends = []string{"web", "blue", "green", "secure"}

// rig is one Gateway with two proxies, its routes and its backends.
type rig struct {
	kube.Namespace
	address   string
	hasHTTP3  bool
	frontCA   *kube.Authority
	backendCA *kube.Authority
	ledger    *load.Ledger
	ledgerURL string
	edits     *edits
	lives     *lives
	neighbour neighbour
	// load is what is running now.
	load *load.Load
}

func newRig(t *testing.T) *rig {
	r := &rig{
		Namespace: kube.Connect(t).NewNamespace(t),
		frontCA:   kube.NewAuthority(t),
		backendCA: kube.NewAuthority(t),
		ledger:    &load.Ledger{},
		edits:     newEdits(),
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(kube.NodeAddress, "0"))
	kube.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go http.Serve(listener, r.ledger)
	r.ledgerURL = "http://" + listener.Addr().String()
	r.lives = watchLives(t, r.Namespace)

	r.Apply(t, "GatewayParameters", gateway, `spec: {replicas: 2, drain: {delay: %v, timeout: %v}}`, drainDelay, drainTimeout)
	r.ApplySecret(t, "front", r.frontCA.Issue(t, "*.chaos.test"))
	r.applyGateway(t, "")
	r.applyBackends(t)
	r.applyRoutes(t)

	r.address = r.Address(t, gateway)
	for _, name := range backends {
		r.AwaitRollout(t, name)
	}
	for _, host := range []string{webHost, editedHost, secureHost} {
		r.awaitEverywhere(t, host, http.StatusOK)
		kube.Request{Address: r.address + ":443", Host: host, Trust: r.frontCA}.Await(t, http.StatusOK)
	}
	r.neighbour = moveIn(t, r.Namespace)
	r.awaitSettled(t)
	return r
}

// applyGateway gives the Gateway its two lasting listeners, and any more.
func (r *rig) applyGateway(t *testing.T, more string) {
	t.Helper()
	r.Apply(t, "Gateway", gateway, `
spec:
  gatewayClassName: propylon
  infrastructure: {parametersRef: {group: propylon.dev, kind: GatewayParameters, name: %s}}
  listeners:
  - {name: http, port: 80, protocol: HTTP}
  - {name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: front}]}}
%s`, gateway, more)
}

func (r *rig) applyBackends(t *testing.T) {
	r.ApplySecret(t, "secure", r.backendCA.Issue(t, "backend.chaos.test"))
	r.Apply(t, "ConfigMap", "backend-ca", `data: {ca.crt: %q}`, r.backendCA.PEM)
	r.ApplyBackend(t, kube.Backend{Name: "web", Replicas: 4, Ledger: r.ledgerURL})
	r.ApplyBackend(t, kube.Backend{Name: "blue", Ledger: r.ledgerURL})
	r.ApplyBackend(t, kube.Backend{Name: "green", Ledger: r.ledgerURL})
	r.applySecureBackend(t, "secure", "secure")
}

func (r *rig) applySecureBackend(t *testing.T, name, secret string) {
	t.Helper()
	r.ApplyBackend(t, kube.Backend{Name: name, Secret: secret, Ledger: r.ledgerURL})
	r.Apply(t, "BackendTLSPolicy", name, `
spec:
  targetRefs: [{group: "", kind: Service, name: %s, sectionName: https}]
  validation: {hostname: backend.chaos.test, caCertificateRefs: [{group: "", kind: ConfigMap, name: backend-ca}]}
`, name)
}

func (r *rig) applyRoutes(t *testing.T) {
	// Sockets have a port of their own. On port 80 they would count as load, and the least-request
	// balancer could spare the very pod that a scenario makes faulty.
	r.Apply(t, "HTTPRoute", "web", `
spec:
  parentRefs: [{name: %s}, {name: %s}]
  hostnames: [%s]
  rules:
  - backendRefs: [{name: web, port: 80}]
  - {matches: [{path: {value: /socket}}], backendRefs: [{name: web, port: 81}]}
`, gateway, neighbourGateway, webHost)
	r.Apply(t, "GRPCRoute", "grpc", `
spec:
  parentRefs: [{name: %s}]
  hostnames: [%s]
  rules: [{backendRefs: [{name: web, port: 9000}]}]
`, gateway, grpcHost)
	r.ApplyRoute(t, "secure", gateway, secureHost, "secure", 443)
	r.applyEdit(t)
}

func (r *rig) plan() load.Plan {
	from := func(service string) func(http.Header, reply.Reply) error {
		return func(_ http.Header, answer reply.Reply) error {
			if answer.Service != service {
				return fmt.Errorf("the answer is from %s", answer.Pod)
			}
			return nil
		}
	}
	plan := load.Plan{
		Gateway: load.Gateway{Plain: r.address + ":80", Secure: r.address + ":443", Roots: r.frontCA.Pool(), HTTP3: r.hasHTTP3},
		Ledger:  r.ledger,
		Targets: []load.Target{
			{Host: webHost, Check: from("web")},
			{Host: editedHost, Check: r.edits.check},
			{Host: secureHost, Check: from("secure")},
		},
	}
	for _, secure := range []bool{false, true} {
		for _, host := range []string{webHost, editedHost, secureHost, grpcHost, grpcHost} {
			plan.Streams = append(plan.Streams, load.Stream{Host: host, GRPC: host == grpcHost, Secure: secure})
		}
	}
	return plan
}

// proxies returns the IP address of each proxy.
func (r *rig) proxies(t *testing.T) (addresses []string) {
	t.Helper()
	for _, pod := range r.AwaitRollout(t, kube.Proxies(gateway)) {
		addresses = append(addresses, pod.Status.PodIP)
	}
	return addresses
}

// awaitEverywhere waits until every proxy gives a status for a host.
func (r *rig) awaitEverywhere(t *testing.T, host string, status int) {
	t.Helper()
	for _, proxy := range r.proxies(t) {
		kube.Request{Address: proxy + ":80", Host: host}.Await(t, status)
	}
}

// awaitSettled waits until every lasting object is healthy at its present generation, and then for rest.
func (r *rig) awaitSettled(t *testing.T) {
	t.Helper()
	for _, name := range []string{gateway, gateway + "/http", gateway + "/https"} {
		r.AwaitCondition(t, "Gateway", name, "Programmed=True")
		r.AwaitCondition(t, "Gateway", name, "ResolvedRefs=True")
	}
	for _, each := range [][2]string{
		{"HTTPRoute", "web"}, {"HTTPRoute", "edited"}, {"HTTPRoute", "secure"}, {"GRPCRoute", "grpc"}, {"BackendTLSPolicy", "secure"},
	} {
		r.AwaitCondition(t, each[0], each[1], "Accepted=True")
		r.AwaitCondition(t, each[0], each[1], "ResolvedRefs=True")
	}
	r.AwaitRest(t, quiet())
	r.neighbour.check(t, r.Namespace)
}

// scaled chooses between the full run and the short one.
func scaled[T any](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}

// quiet is how long nothing may be written, once writes have stopped.
func quiet() time.Duration {
	return scaled(3*time.Second, time.Second/2)
}
