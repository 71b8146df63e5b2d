package operation

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"propylon.dev/conformance/kube"
)

func TestUnrelatedSecretsTakeNoMemory(t *testing.T) {
	const secrets, dataSize, annotationSize = 100, 512 << 10, 200 << 10
	s := newSite(t)
	authority := kube.NewAuthority(t)
	address := s.serveShop(t, httpsListener)
	controllers := s.System().AwaitRollout(t, kube.Release)
	resident := func() (all []float64) {
		// Events come in order, so whoever has this Secret has seen the earlier ones.
		certificate := authority.Issue(t, host)
		s.ApplySecret(t, "front", certificate)
		kube.Request{Address: address + ":443", Host: host, Trust: authority}.AwaitCertificate(t, certificate)
		s.AwaitRest(t, 0)
		for _, pod := range controllers {
			bytes, err := kube.Metric(pod, "process_resident_memory_bytes")
			kube.Must(t, err)
			all = append(all, bytes)
		}
		return all
	}

	before := resident()
	for index := range secrets {
		// kubectl apply copies a Secret into this annotation, so a watch of metadata alone still carries it.
		annotations := map[string]string{corev1.LastAppliedConfigAnnotation: strings.Repeat("a", annotationSize)}
		kube.Must(t, s.Client.Create(context.Background(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: fmt.Sprint("unrelated-", index), Annotations: annotations},
			StringData: map[string]string{"tls.crt": strings.Repeat("d", dataSize)},
		}))
	}
	for index, after := range resident() {
		const allowed = secrets * annotationSize / 2
		report := t.Logf
		if after-before[index] > allowed {
			report = t.Errorf
		}
		report("%d MiB of Secrets grew %s by %.1f MiB; %d MiB is allowed",
			secrets*(dataSize+annotationSize)>>20, controllers[index].Name, (after-before[index])/(1<<20), allowed>>20)
	}
}
