package kube

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// AwaitEvent waits until an object has a warning with this reason and these words, as kubectl describe finds it.
func (n Namespace) AwaitEvent(t testing.TB, kind, name, reason, words string) (found corev1.Event) {
	t.Helper()
	about := client.MatchingFields{"involvedObject.kind": kind, "involvedObject.uid": string(n.Await(t, kind, name).GetUID())}
	Eventually(t, "the Event "+reason+" on "+name, func() error {
		var all corev1.EventList
		if err := n.Client.List(context.Background(), &all, client.InNamespace(n.Name), about); err != nil {
			return err
		}
		var others []string
		for _, found = range all.Items {
			if found.Type == corev1.EventTypeWarning && found.Reason == reason && strings.Contains(found.Message, words) {
				return nil
			}
			others = append(others, found.Reason+": "+found.Message)
		}
		return fmt.Errorf("its Events are %q", others)
	})
	return found
}
