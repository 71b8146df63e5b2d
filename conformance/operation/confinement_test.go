package operation

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"propylon.dev/conformance/kube"
)

// rights lists what the API server lets an account do in a namespace.
func rights(t *testing.T, s site, account, namespace string) (all []string) {
	t.Helper()
	config := rest.AnonymousClientConfig(s.Config)
	config.BearerToken = token(t, s, account)
	clientset, err := kubernetes.NewForConfig(config)
	kube.Must(t, err)
	review := &authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: namespace}}
	review, err = clientset.AuthorizationV1().SelfSubjectRulesReviews().Create(context.Background(), review, metav1.CreateOptions{})
	kube.Must(t, err)
	for _, rule := range review.Status.ResourceRules {
		all = append(all, fmt.Sprint(rule))
	}
	slices.Sort(all)
	return all
}

func TestAProxyIsConfined(t *testing.T) {
	s := newSite(t)
	certificate := kube.NewAuthority(t).Issue(t, host)
	s.ApplySecret(t, "front", certificate)
	address := s.serveShop(t, httpsListener)
	pod := s.AwaitRollout(t, kube.Proxies("edge"))[0]

	t.Run("it binds port 80 in a restricted namespace", func(t *testing.T) {
		shopAt(pod.Status.PodIP).Await(t, http.StatusOK)
		if readOnly := pod.Spec.Containers[0].SecurityContext.ReadOnlyRootFilesystem; readOnly == nil || !*readOnly {
			t.Error("its root is writable")
		}
	})

	t.Run("it has no RBAC", func(t *testing.T) {
		s.Apply(t, "ServiceAccount", "unrelated", `metadata: {}`)
		for _, namespace := range []string{s.Name, s.System().Name} {
			if its, anyones := rights(t, s, pod.Spec.ServiceAccountName, namespace), rights(t, s, "unrelated", namespace); !slices.Equal(its, anyones) {
				t.Errorf("in %s it may %v, while any account may %v", namespace, its, anyones)
			}
		}
		for _, mount := range pod.Spec.Containers[0].VolumeMounts {
			if strings.Contains(mount.MountPath, "kubernetes.io/serviceaccount") {
				t.Error("it has a token for the API server")
			}
		}
	})

	t.Run("its admin port is not in the Service", func(t *testing.T) {
		if answer, err := (kube.Request{Address: address + ":9901", Path: "/healthz"}).Send(); err == nil {
			t.Errorf("the Gateway's address answered %d", answer.Status)
		}
	})

	t.Run("config answers only on loopback", func(t *testing.T) {
		for _, each := range append(s.System().AwaitRollout(t, kube.Release), pod) {
			_, err := kube.Request{Address: kube.Admin(each), Path: "/config"}.Expect(http.StatusForbidden)
			kube.Must(t, err)
		}
		kube.Start(t, "kubectl", "port-forward", "--namespace", s.Name, pod.Name, "19902:9901")
		config := kube.Request{Address: "127.0.0.1:19902", Path: "/config"}.Await(t, http.StatusOK).Body
		if !strings.Contains(config, host) || strings.Contains(config, strings.Split(certificate.SecretPEM, "\n")[2]) {
			t.Errorf("the config must show the route and hide the key: %s", config)
		}
	})
}
