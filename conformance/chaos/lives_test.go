package chaos

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"propylon.dev/conformance/kube"
	"propylon.dev/conformance/load"
)

// lives remembers what became of a namespace's pods, even after they are gone.
type lives struct {
	mutex sync.Mutex
	// deleted is when each pod, by IP address, was told to stop. It is rounded down to a second.
	deleted map[string]time.Time
	crashed map[string]error
}

func watchLives(t *testing.T, n kube.Namespace) *lives {
	l := &lives{deleted: map[string]time.Time{}, crashed: map[string]error{}}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(n.Clientset.CoreV1().RESTClient(), "pods", n.Name, fields.Everything()),
		ObjectType:    &corev1.Pod{},
		Handler:       cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, pod any) { l.note(pod.(*corev1.Pod)) }},
	})
	go informer.RunWithContext(t.Context())
	return l
}

func (l *lives) note(pod *corev1.Pod) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if _, known := l.deleted[pod.Status.PodIP]; !known && pod.DeletionTimestamp != nil {
		l.deleted[pod.Status.PodIP] = pod.DeletionTimestamp.Add(-time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second)
	}
	for _, container := range pod.Status.ContainerStatuses {
		if end := container.State.Terminated; container.RestartCount > 0 || end != nil && end.ExitCode != 0 && !end.StartedAt.IsZero() {
			l.crashed[pod.Name] = fmt.Errorf("pod %s restarted %d times, and ended with %v", pod.Name, container.RestartCount, end)
		}
	}
}

// proxyEnded excuses a stream only if its proxy had been told to stop, and had used up its whole drain.
func (l *lives) proxyEnded(end load.StreamEnd) bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	deleted, known := l.deleted[end.Proxy]
	return known && !end.At.Before(deleted.Add(drainDelay+drainTimeout))
}

// crashes complains of the pods that have restarted or ended badly since it was last called.
func (l *lives) crashes() error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	defer clear(l.crashed)
	return errors.Join(slices.Collect(maps.Values(l.crashed))...)
}
