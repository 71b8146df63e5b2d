package chaos

import (
	"context"
	"reflect"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"propylon.dev/conformance/kube"
)

const neighbourGateway = "neighbour"

// neighbour is what a second controller has written in the statuses that it shares with Propylon.
type neighbour []statusEntry

type statusEntry struct {
	kind, name, list string
	value            any
}

func moveIn(t *testing.T, n kube.Namespace) neighbour {
	const rest = `status: "True", reason: Accepted, message: Not Propylon's., observedGeneration: 1, lastTransitionTime: "2020-01-01T00:00:00Z"}`
	const entry = `: {group: gateway.networking.k8s.io, kind: Gateway, name: ` + neighbourGateway + `},
		controllerName: example.com/neighbour, conditions: [{type: Accepted, ` + rest + `]}`
	parse := func(text string) (value any) {
		kube.Must(t, json.Unmarshal(kube.JSON(t, "%s", text), &value))
		return value
	}
	entries := neighbour{
		{"HTTPRoute", "web", "parents", parse(`{parentRef` + entry)},
		{"HTTPRoute", "edited", "parents", parse(`{parentRef` + entry)},
		{"BackendTLSPolicy", "secure", "ancestors", parse(`{ancestorRef` + entry)},
		{"Gateway", gateway, "conditions", parse(`{type: example.com/Audited, ` + rest)},
	}
	for _, each := range entries {
		kube.Eventually(t, "the neighbour's write", func() error {
			object, err := n.Get(each.kind, each.name)
			if err != nil {
				return err
			}
			list, _, _ := unstructured.NestedSlice(object.Object, "status", each.list)
			kube.Must(t, unstructured.SetNestedSlice(object.Object, append(list, each.value), "status", each.list))
			return n.Client.Status().Update(context.Background(), object)
		})
	}
	return entries
}

func (entries neighbour) check(t *testing.T, n kube.Namespace) {
	t.Helper()
	for _, each := range entries {
		list, _, _ := unstructured.NestedSlice(n.Await(t, each.kind, each.name).Object, "status", each.list)
		if !slices.ContainsFunc(list, func(found any) bool { return reflect.DeepEqual(found, each.value) }) {
			t.Errorf("%s %s has lost the second controller's entry %v: %v", each.kind, each.name, each.value, list)
		}
	}
}
