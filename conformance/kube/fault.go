package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Kill ends a pod with SIGKILL, so that it hands nothing over, and then removes it.
func (c *Cluster) Kill(t testing.TB, pod corev1.Pod) {
	t.Helper()
	for _, container := range pod.Status.ContainerStatuses {
		Run(t, "ctr", "tasks", "kill", "--signal", "SIGKILL", strings.TrimPrefix(container.ContainerID, "containerd://"))
	}
	Must(t, c.Client.Delete(context.Background(), &pod, client.GracePeriodSeconds(0)))
}

// StopAPIServer does from inside the cluster what `cluster restart` does from outside.
func (c *Cluster) StopAPIServer(t testing.TB, outage time.Duration) {
	t.Helper()
	files := filepath.Join(c.state, "run", "kube-apiserver")
	text, err := os.ReadFile(files + ".pid")
	Must(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	Must(t, err)
	Must(t, os.WriteFile(files+".pause", fmt.Append(nil, outage.Seconds()), 0o644))
	Must(t, syscall.Kill(pid, syscall.SIGKILL))
	Eventually(t, "the API server to stop", func() error {
		if c.APIServerReady() == nil {
			return fmt.Errorf("it still answers")
		}
		return nil
	})
}

// APIServerReady complains while the API server is away or starting.
func (c *Cluster) APIServerReady() error {
	return c.Clientset.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(context.Background()).Error()
}

// EditStoredRoute changes an HTTPRoute in etcd, as another API server would: one that is still up,
// or that has another schema.
func (n Namespace) EditStoredRoute(t testing.TB, name string, edit func(spec map[string]any)) {
	t.Helper()
	type pair struct {
		Key   []byte `json:"key"`
		Value []byte `json:"value,omitempty"`
	}
	call := func(method string, request pair) []pair {
		body, err := json.Marshal(request)
		Must(t, err)
		response, err := http.Post("http://127.0.0.1:2379/v3/kv/"+method, "application/json", bytes.NewReader(body))
		Must(t, err)
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			t.Fatalf("etcd answered %s to %s", response.Status, method)
		}
		var answer struct{ Kvs []pair }
		Must(t, json.NewDecoder(response.Body).Decode(&answer))
		return answer.Kvs
	}
	key := []byte("/registry/gateway.networking.k8s.io/httproutes/" + n.Name + "/" + name)
	stored := call("range", pair{Key: key})
	if len(stored) != 1 {
		t.Fatalf("etcd has no %s", key)
	}
	var route unstructured.Unstructured
	Must(t, route.UnmarshalJSON(stored[0].Value))
	edit(route.Object["spec"].(map[string]any))
	route.SetGeneration(route.GetGeneration() + 1)
	value, err := route.MarshalJSON()
	Must(t, err)
	call("put", pair{Key: key, Value: value})
}
