package operation

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/tools/clientcmd"

	"propylon.dev/conformance/kube"
)

func decode(t *testing.T, text []byte) (objects []*unstructured.Unstructured) {
	t.Helper()
	for decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096); ; {
		var fields map[string]any
		if err := decoder.Decode(&fields); errors.Is(err, io.EOF) {
			return objects
		} else if err != nil {
			t.Fatal(err)
		}
		if fields != nil {
			objects = append(objects, &unstructured.Unstructured{Object: fields})
		}
	}
}

// propylon runs a command on some manifests, and returns its exit code and its output.
func propylon(t *testing.T, kubeconfig string, manifests []byte, arguments ...string) (int, string) {
	t.Helper()
	command := exec.Command(kube.Path(t, "PROPYLON"), arguments...)
	command.Stdin = bytes.NewReader(manifests)
	if kubeconfig != "" {
		command.Env = []string{"KUBECONFIG=" + kubeconfig}
	}
	output, err := command.Output()
	var exit *exec.ExitError
	if errors.As(err, &exit) && exit.ExitCode() != 1 {
		output = append(output, exit.Stderr...)
	}
	return command.ProcessState.ExitCode(), string(output)
}

// saying returns a check of what propylon returns.
func saying(t *testing.T, want int, words ...string) func(int, string) {
	return func(code int, output string) {
		t.Helper()
		for _, word := range append(words, "") {
			if code != want || !strings.Contains(output, word) {
				t.Fatalf("it must exit with %d and say %q, and exited with %d:\n%s", want, word, code, output)
			}
		}
	}
}

func asList(objects []*unstructured.Unstructured) []byte {
	text, _ := json.Marshal(map[string]any{"apiVersion": "v1", "kind": "List", "items": objects})
	return text
}

// developer returns a kubeconfig that reads the routes, Gateways and Services of one namespace, and no Secret.
func (s site) developer(t *testing.T) string {
	s.Apply(t, "ServiceAccount", "developer", `metadata: {}`)
	s.Apply(t, "Role", "developer", `rules: [{apiGroups: [gateway.networking.k8s.io, discovery.k8s.io, propylon.dev], resources: ["*"], verbs: [list]},
		{apiGroups: [""], resources: [services], verbs: [list]}]`)
	s.Apply(t, "RoleBinding", "developer", `{roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: developer}, subjects: [{kind: ServiceAccount, name: developer}]}`)
	return s.kubeconfigOf(t, "developer")
}

func (s site) kubeconfigOf(t *testing.T, account string) string {
	config, err := clientcmd.LoadFromFile(os.Getenv("KUBECONFIG"))
	kube.Must(t, err)
	context := config.Contexts[config.CurrentContext]
	context.Namespace = s.Name
	config.AuthInfos[context.AuthInfo].Impersonate = "system:serviceaccount:" + s.Name + ":" + account
	path := filepath.Join(t.TempDir(), "kubeconfig")
	kube.Must(t, clientcmd.WriteToFile(*config, path))
	return path
}

func TestATeamsFilesAreLaidOverTheCluster(t *testing.T) {
	s := newSite(t)
	s.ApplySecret(t, "front", kube.NewAuthority(t).Issue(t, host))
	s.serveShop(t, httpsListener)
	route := func(name, path string, port int) []byte {
		return fmt.Appendf(nil, `{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: %s}, spec: {parentRefs: [{name: edge}],
			hostnames: [%s], rules: [{matches: [{path: {value: %s}}], backendRefs: [{name: shop, port: %d}]}]}}`, name, host, path, port)
	}
	for _, kubeconfig := range []string{"", s.developer(t)} {
		run := func(manifests []byte, arguments ...string) (int, string) {
			return propylon(t, kubeconfig, bytes.ReplaceAll(manifests, []byte("\t"), []byte(" ")), append(arguments, "--kubernetes", "-n", s.Name)...)
		}
		saying(t, 0, "1 object: 0 errors, 0 warnings")(run(route("cart", "/cart", 81), "check", "-f", "-"))
		saying(t, 1, "-:2: error", "has no port 82/TCP")(run(route("cart", "/cart", 82), "check", "-f", "-"))
		// A new route is the younger one, whatever its name.
		saying(t, 0, "HTTPRoute "+s.Name+"/shop matches the same traffic")(run(route("a", "/", 81), "check", "-f", "-"))
		saying(t, 0, "HTTPRoute "+s.Name+"/cart", "/shop:81: 1 endpoint")(run(route("cart", "/cart", 81), "explain", "-f", "-", "--gateway", s.Name+"/edge", "https://"+host+"/cart"))
		saying(t, 1, "/shop:80 -> Service "+s.Name+"/shop:81")(run(route("cart", "/cart", 81), "diff", "--new", "-"))
		saying(t, 0, "Gateway\\n"+s.Name+"/edge")(run(nil, "graph"))
	}
}
