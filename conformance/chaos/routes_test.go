package chaos

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"propylon.dev/conformance/backend/reply"
	"propylon.dev/conformance/kube"
)

// edit is one numbered version of the route "edited". Everything in it follows from the number, so an
// answer shows whether it came wholly from one version.
type edit int

func (e edit) port() int {
	return 80 + int(e)/3%2
}

func (e edit) weights() map[string]int {
	return []map[string]int{
		{"blue": 1}, {"green": 1}, {"blue": 90, "green": 10}, {"blue": 0, "green": 5}, {"blue": 1, "green": 1},
	}[e%5]
}

func (e edit) rules() string {
	var references string
	for _, service := range []string{"blue", "green"} {
		if weight, listed := e.weights()[service]; listed {
			references += fmt.Sprintf("{name: %s, port: %d, weight: %d}, ", service, e.port(), weight)
		}
	}
	var rewrite string
	if e%2 == 1 {
		rewrite = `{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /odd}}}`
	}
	return fmt.Sprintf(`[{matches: [{path: {type: PathPrefix, value: /}}], backendRefs: [%s], filters: [
		{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: x-edit, value: "%[2]d"}]}},
		{type: ResponseHeaderModifier, responseHeaderModifier: {set: [{name: x-edit, value: "%[2]d"}]}}, %s]}]`, references, e, rewrite)
}

// edits follows which versions the load has met.
type edits struct {
	latest edit
	mutex  sync.Mutex
	served edit
	// advanced is signalled when served grows.
	advanced chan struct{}
}

func newEdits() *edits {
	return &edits{advanced: make(chan struct{}, 1)}
}

func (e *edits) check(header http.Header, answer reply.Reply) error {
	number, err := strconv.Atoi(header.Get("X-Edit"))
	version := edit(number)
	if err != nil || answer.Edit != header.Get("X-Edit") || answer.Port != 8000+version.port() || version.weights()[answer.Service] == 0 {
		return fmt.Errorf("a response of version %q has a mix of versions: %+v", header.Get("X-Edit"), answer)
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if version > e.served {
		e.served = version
		select {
		case e.advanced <- struct{}{}:
		default:
		}
	}
	return nil
}

// awaitServed waits until the load has met the latest version.
func (e *edits) awaitServed(t *testing.T) {
	t.Helper()
	for deadline := time.After(30 * time.Second); ; {
		e.mutex.Lock()
		served := e.served
		e.mutex.Unlock()
		if served == e.latest {
			return
		}
		select {
		case <-e.advanced:
		case <-deadline:
			t.Fatalf("version %d of the route is still served, not %d", served, e.latest)
		}
	}
}

// applyEdit applies the next version.
func (r *rig) applyEdit(t *testing.T) {
	t.Helper()
	r.edits.latest++
	r.Apply(t, "HTTPRoute", "edited", `spec: {parentRefs: [{name: %s}, {name: %s}], hostnames: [%s], rules: %s}`,
		gateway, neighbourGateway, editedHost, r.edits.latest.rules())
}

// storeEdit writes the next version without the API server.
func (r *rig) storeEdit(t *testing.T) {
	t.Helper()
	r.edits.latest++
	text := kube.JSON(t, "%s", r.edits.latest.rules())
	r.EditStoredRoute(t, "edited", func(spec map[string]any) { spec["rules"] = json.RawMessage(text) })
}

// awaitEdit waits until every proxy serves the latest version, and the route's status speaks of it.
func (r *rig) awaitEdit(t *testing.T) {
	t.Helper()
	for _, proxy := range r.proxies(t) {
		kube.Eventually(t, "the edit to land", func() error {
			answer, err := kube.Request{Address: proxy + ":80", Host: editedHost}.Expect(http.StatusOK)
			if served := answer.Header.Get("X-Edit"); err == nil && served != fmt.Sprint(r.edits.latest) {
				return fmt.Errorf("%s serves version %s, not %d", proxy, served, r.edits.latest)
			}
			return err
		})
	}
	r.AwaitCondition(t, "HTTPRoute", "edited", "Accepted=True")
}

// editRoute lets each version carry traffic, so that none is skipped.
func (r *rig) editRoute(t *testing.T) {
	for range scaled(200, 30) {
		r.applyEdit(t)
		r.edits.awaitServed(t)
	}
	r.awaitEdit(t)
}
