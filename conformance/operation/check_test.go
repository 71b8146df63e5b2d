package operation

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"propylon.dev/conformance/kube"
)

// report is what propylon check prints as JSON.
type report struct {
	Objects []struct {
		Kind, Namespace, Name string
		Conditions            []struct{ Part, Type, Status, Reason, Message string }
	}
	Findings []struct {
		Severity, Reason, Message string
	}
}

func check(t *testing.T, manifests []byte, flags ...string) (result report) {
	t.Helper()
	_, output := propylon(t, "", manifests, append([]string{"check", "-f", "-", "-o", "json"}, flags...)...)
	if json.Unmarshal([]byte(output), &result) != nil {
		t.Fatal(output)
	}
	return result
}

func manifestsUnder(t *testing.T, root string) (paths []string) {
	kube.Must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".yaml") {
			paths = append(paths, path)
		}
		return err
	}))
	if len(paths) == 0 {
		t.Fatalf("%s has no manifests", root)
	}
	return paths
}

func TestCheckRaisesNoFalseAlarmOnUpstreamsExamples(t *testing.T) {
	class := regexp.MustCompile(`gatewayClassName: \S+`)
	root := filepath.Join(kube.Path(t, "GATEWAY_API"), "examples")
	var alarms []string
	for _, path := range manifestsUnder(t, root) {
		text, err := os.ReadFile(path)
		kube.Must(t, err)
		for _, finding := range check(t, class.ReplaceAll(text, []byte("gatewayClassName: propylon")), "--assume-present").Findings {
			if finding.Severity == "error" {
				alarms = append(alarms, strings.TrimPrefix(path, root+"/")+" "+finding.Reason)
				t.Log(alarms[len(alarms)-1], finding.Message)
			}
		}
	}
	// The controller gives these too: one names a vendor's own kind of backend, and one an address by hostname.
	real := []string{"standard/default-match-http.yaml InvalidKind", "standard/gateway-addresses.yaml UnsupportedAddress"}
	if alarms = slices.Compact(alarms); !slices.Equal(alarms, real) {
		t.Errorf("the errors are\n%s", strings.Join(alarms, "\n"))
	}
}

// Only a cluster can know these of a Gateway.
var ofItsPods = []string{"Programmed", "AddressesAssigned", proxiesCurrent}

// conditions lists ours on a live object, as check names their parts.
func conditions(object *unstructured.Unstructured) (all []string) {
	add := func(part string, holder map[string]any) {
		list, _, _ := unstructured.NestedSlice(holder, "conditions")
		for _, each := range list {
			fields := each.(map[string]any)
			if part != "" || object.GetKind() != "Gateway" || !slices.Contains(ofItsPods, fields["type"].(string)) {
				all = append(all, fmt.Sprintln(part, fields["type"], fields["status"], fields["reason"], fields["message"]))
			}
		}
	}
	status, _, _ := unstructured.NestedMap(object.Object, "status")
	add("", status)
	for list, reference := range map[string]string{"listeners": "", "parents": "parentRef", "ancestors": "ancestorRef"} {
		entries, _, _ := unstructured.NestedSlice(status, list)
		for _, each := range entries {
			entry := each.(map[string]any)
			part := fmt.Sprint("listener ", entry["name"])
			if to, ok := entry[reference].(map[string]any); ok {
				part = fmt.Sprint(to["kind"], " ", to["name"])
				if section, ok := to["sectionName"]; ok {
					part += fmt.Sprint(" section ", section)
				}
			}
			add(part, entry)
		}
	}
	slices.Sort(all)
	return all
}

func TestCheckGivesTheControllersConditionsOnTheConformanceManifests(t *testing.T) {
	s, suite, ctx := newSite(t), kube.Path(t, "GATEWAY_API_SUITE"), context.Background()
	s.Apply(t, "GatewayParameters", "none", `spec: {replicas: 0, service: {type: ClusterIP}}`)
	s.Apply(t, "GatewayClass", "podless", `spec: {controllerName: %s,
		parametersRef: {group: propylon.dev, kind: GatewayParameters, namespace: %s, name: none}}`, kube.ControllerName, s.Name)
	defer s.Delete(t, "GatewayClass", "podless")
	placeholders := strings.NewReplacer("{GATEWAY_CLASS_NAME}", "podless", "{GATEWAY_CONTROLLER_NAME}", kube.ControllerName)
	// apply returns the objects as they are written, with the ages that they have got.
	apply := func(path string) (objects []*unstructured.Unstructured) {
		text, err := os.ReadFile(path)
		kube.Must(t, err)
		for _, object := range decode(t, []byte(placeholders.Replace(string(text)))) {
			live := object.DeepCopy()
			if object.GetKind() == "Deployment" {
				continue
			} else if err := s.Client.Create(ctx, live); err != nil {
				t.Logf("%s: the API server refuses %s as it stands: %.80v", filepath.Base(path), object.GetName(), err)
				continue
			}
			object.SetCreationTimestamp(live.GetCreationTimestamp())
			objects = append(objects, object)
		}
		return objects
	}
	remove := func(objects []*unstructured.Unstructured) {
		for _, object := range slices.Backward(objects) {
			kube.Must(t, client.IgnoreNotFound(s.Client.Delete(ctx, object)))
		}
	}
	base := apply(filepath.Join(suite, "base", "manifests.yaml"))
	defer remove(base)
	given := append(slices.Clone(base), s.Await(t, "GatewayClass", "podless"), s.Await(t, "GatewayParameters", "none"))

	compared := 0
	for _, path := range manifestsUnder(t, filepath.Join(suite, "tests")) {
		if strings.Contains(path, "/mesh/") {
			continue
		}
		own := apply(path)
		all := append(slices.Clone(given), own...)
		foretold := map[string][]string{}
		for _, object := range check(t, asList(all)).Objects {
			key := fmt.Sprintln(object.Kind, object.Namespace, object.Name)
			for _, each := range object.Conditions {
				if each.Part != "" || object.Kind != "Gateway" || !slices.Contains(ofItsPods, each.Type) {
					foretold[key] = append(foretold[key], fmt.Sprintln(each.Part, each.Type, each.Status, each.Reason, each.Message))
				}
			}
			slices.Sort(foretold[key])
		}
		for _, object := range all {
			if !strings.HasPrefix(object.GetAPIVersion(), "gateway.networking") {
				continue
			}
			want := foretold[fmt.Sprintln(object.GetKind(), object.GetNamespace(), object.GetName())]
			kube.Eventually(t, filepath.Base(path)+" to agree on "+object.GetName(), func() error {
				live := object.DeepCopy()
				if err := s.Client.Get(ctx, client.ObjectKeyFromObject(object), live); err != nil {
					return err
				}
				if got := conditions(live); !slices.Equal(got, want) {
					return fmt.Errorf("the controller has %q, and check %q", got, want)
				}
				return nil
			})
			compared += len(want)
		}
		remove(own)
	}
	t.Logf("%d conditions agree", compared)
	if compared == 0 {
		t.Error("nothing was compared")
	}
}
