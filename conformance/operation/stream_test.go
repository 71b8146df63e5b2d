package operation

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"propylon.dev/conformance/kube"
)

const audience = "propylon.dev"

// subscribe greets the controller as a proxy does, and returns its first message and any refusal in it.
func subscribe(t *testing.T, cluster *kube.Cluster, hello map[string]string) (message, refusal string) {
	t.Helper()
	stream := dialController(t, cluster)
	defer stream.Close()
	text, err := exchange(stream, hello)
	kube.Must(t, err)
	var fields struct{ Refusal string }
	kube.Must(t, json.Unmarshal(text, &fields))
	return string(text), fields.Refusal
}

func dialController(t *testing.T, cluster *kube.Cluster) net.Conn {
	t.Helper()
	var authority corev1.Secret
	var service corev1.Service
	kube.Must(t, cluster.System().Read("propylon-ca", &authority))
	kube.Must(t, cluster.System().Read(kube.Release, &service))
	config := &tls.Config{ServerName: "controller.propylon.internal", RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(authority.Data["ca.crt"])
	stream, err := tls.DialWithDialer(&net.Dialer{Timeout: 10 * time.Second}, "tcp", service.Spec.ClusterIP+":9900", config)
	kube.Must(t, err)
	return stream
}

// exchange sends a message, and returns the controller's next.
func exchange(stream net.Conn, message any) ([]byte, error) {
	text, err := json.Marshal(message)
	if err != nil {
		return nil, err
	}
	_ = stream.SetDeadline(time.Now().Add(20 * time.Second))
	if _, err := stream.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...)); err != nil {
		return nil, err
	}
	var length uint32
	if err := binary.Read(stream, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	text = make([]byte, length)
	_, err = io.ReadFull(stream, text)
	return text, err
}

// token returns what the kubelet would project into a pod that runs under an account.
func token(t *testing.T, s site, account string, audiences ...string) string {
	t.Helper()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: audiences}}
	request, err := s.Clientset.CoreV1().ServiceAccounts(s.Name).CreateToken(context.Background(), account, request, metav1.CreateOptions{})
	kube.Must(t, err)
	return request.Status.Token
}

func TestATokenGetsOnlyItsOwnGatewaysConfig(t *testing.T) {
	s, elsewhere := newSite(t), newSite(t)
	authority := kube.NewAuthority(t)
	// Each Gateway's config is known by its route's host, and by a line of its private key.
	marks := map[string][]string{}
	for _, name := range []string{"left", "right"} {
		pair := authority.Issue(t, name+".test")
		marks[name] = []string{name + ".test", strings.Split(pair.SecretPEM, "\n")[2]}
		s.ApplySecret(t, name, pair)
		s.applyGateway(t, name, listeners(`{name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: `+name+`}]}}`))
		s.ApplyRoute(t, name, name, name+".test", "shop", 80)
	}
	for name := range marks {
		s.Address(t, name)
		s.AwaitCondition(t, "HTTPRoute", name, "Accepted=True")
	}

	for own, other := range map[string]string{"left": "right", "right": "left"} {
		t.Run(own+" asks for "+other, func(t *testing.T) {
			hello := map[string]string{"token": token(t, s, kube.Proxies(own), audience), "gateway": s.Name + "/" + other}
			snapshot, refusal := subscribe(t, s.Cluster, hello)
			for index := range marks[own] {
				if !strings.Contains(snapshot, marks[own][index]) || strings.Contains(snapshot, marks[other][index]) {
					t.Errorf("the snapshot must have %q and not %q; the refusal is %q", marks[own][index], marks[other][index], refusal)
				}
			}
		})
	}

	// The finalizer holds off the garbage collector, so that a refusal is the controller's own doing.
	forge := func(where site, account, uid string) string {
		where.Apply(t, "ServiceAccount", account, `
metadata:
  finalizers: [example.com/hold]
  labels: {gateway.networking.k8s.io/gateway-name: left}
  ownerReferences: [{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, name: left, uid: %q, controller: true}]
`, uid)
		t.Cleanup(func() { where.Patch(t, "ServiceAccount", account, `metadata: {finalizers: null}`) })
		return token(t, where, account, audience)
	}
	left := string(s.Await(t, "Gateway", "left").GetUID())
	s.Apply(t, "ServiceAccount", "unrelated", `metadata: {}`)
	for _, each := range []struct{ name, token string }{
		{"not a token", "nonsense"},
		{"the API server's audience", token(t, s, kube.Proxies("left"))},
		{"another audience", token(t, s, kube.Proxies("left"), "example.com")},
		{"an unrelated account", token(t, s, "unrelated", audience)},
		{"a forged owner", forge(s, "forged", left)},
		{"a forged owner and name in another namespace", forge(elsewhere, kube.Proxies("left"), left)},
	} {
		t.Run(each.name, func(t *testing.T) {
			message, refusal := subscribe(t, s.Cluster, map[string]string{"token": each.token})
			if refusal == "" || strings.Contains(message, marks["left"][0]) {
				t.Errorf("it was not refused: %.200s", message)
			}
			t.Log(refusal)
		})
	}
}
