// Package dist tests what `make dist` builds, and installs it from a registry as a user would.
package dist

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"propylon.dev/conformance/kube"
)

const (
	root   = ".."
	folder = root + "/target/dist"
	tools  = root + "/target/dist-tools/bin"
)

// emulators run the binaries of another architecture than this machine's.
var emulators = map[string]string{"amd64": "qemu-x86_64-static", "arm64": "qemu-aarch64-static"}

// built returns the files of target/dist that match a pattern. There must be one at least.
func built(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(folder, pattern))
	if err != nil || len(paths) == 0 {
		t.Fatalf("make dist has built no %s: %v", pattern, err)
	}
	return paths
}

func architectureOf(tarball string) string {
	return strings.TrimSuffix(tarball[strings.LastIndex(tarball, "-")+1:], ".tar.gz")
}

func output(t *testing.T, program string, arguments ...string) string {
	t.Helper()
	command := exec.Command(program, arguments...)
	command.Stderr = os.Stderr
	text, err := command.Output()
	kube.Must(t, err)
	return string(text)
}

func TestTheChecksumsCoverEveryFile(t *testing.T) {
	checked := output(t, "env", "--chdir", folder, "sha256sum", "--check", "--strict", "SHA256SUMS")
	for _, path := range built(t, "*") {
		if name := filepath.Base(path); !strings.HasPrefix(name, "SHA256SUMS") && !strings.Contains(checked, name+": OK") {
			t.Errorf("%s has no checksum", name)
		}
	}
}

func TestEachSBOMListsWhatShipsAndNoToolOfTheTests(t *testing.T) {
	for _, path := range built(t, "*.spdx.json") {
		text, err := os.ReadFile(path)
		kube.Must(t, err)
		var sbom struct{ Packages []struct{ Name string } }
		kube.Must(t, json.Unmarshal(text, &sbom))
		for name, want := range map[string]bool{
			"rustls": true, "aws-lc-sys": true, "pingora-core": true, "libc6": true, "ca-certificates": true,
			"proptest": false, "insta": false, "tempfile": false, "libfuzzer-sys": false,
		} {
			// The glibc of another architecture is the package libc6-ARCHITECTURE-cross.
			has := slices.ContainsFunc(sbom.Packages, func(each struct{ Name string }) bool {
				return each.Name == name || strings.HasPrefix(each.Name, name+"-a")
			})
			if has != want {
				t.Errorf("%s: it is %v that it lists %s", path, has, name)
			}
		}
	}
}

// unpack returns an otherwise empty folder with a tarball's files, and the command that runs its binary with that
// folder as the root.
func unpack(t *testing.T, tarball string) (string, []string) {
	t.Helper()
	chroot := t.TempDir()
	kube.Run(t, "tar", "--extract", "--file", tarball, "--directory", chroot, "--strip-components=1")
	architecture := architectureOf(tarball)
	if architecture == runtime.GOARCH {
		return chroot, []string{chroot, "/propylon"}
	}
	emulator, err := exec.LookPath(emulators[architecture])
	kube.Must(t, err)
	kube.Run(t, "cp", emulator, filepath.Join(chroot, "qemu"))
	return chroot, []string{chroot, "/qemu", "/propylon"}
}

func TestEachTarballsBinaryServesTheExampleInAnEmptyChroot(t *testing.T) {
	kube.Connect(t)
	// The example's Service "store" is at this address.
	listener, err := net.Listen("tcp", "127.0.0.1:18081")
	kube.Must(t, err)
	defer listener.Close()
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { io.WriteString(w, "store "+r.URL.Path) }))

	for _, tarball := range built(t, "*-linux-*.tar.gz") {
		t.Run(filepath.Base(tarball), func(t *testing.T) {
			chroot, propylon := unpack(t, tarball)
			authority := kube.NewAuthority(t)
			pair := authority.Issue(t, "secure.test")
			kube.Must(t, os.WriteFile(filepath.Join(chroot, "secure.json"), kube.JSON(t, `{apiVersion: v1, kind: List, items: [
				{apiVersion: v1, kind: Secret, metadata: {name: secure}, type: kubernetes.io/tls, stringData: {tls.crt: %q, tls.key: %q}},
				{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: secure}, spec: {gatewayClassName: propylon,
					listeners: [{name: https, port: 8443, protocol: HTTPS, tls: {certificateRefs: [{name: secure}]}}]}}]}`,
				pair.PEM, pair.SecretPEM), 0o600))
			kube.Start(t, "chroot", append(propylon, "run", "-f", "/examples", "/secure.json", "--bind", "127.0.0.1")...)

			answer := kube.Request{Address: "127.0.0.1:8080", Host: "store.example.com", Path: "/cart"}.Await(t, http.StatusOK)
			if answer.Body != "store /cart" {
				t.Errorf("the answer is %q", answer.Body)
			}
			kube.Request{Address: "127.0.0.1:8443", Host: "secure.test", Trust: authority}.Await(t, http.StatusNotFound)
			metrics := kube.Request{Address: "127.0.0.1:9901", Path: "/metrics"}.Await(t, http.StatusOK)
			if strings.Contains(metrics.Body, fmt.Sprintln("propylon_memory_budget_bytes", 8<<20)) {
				t.Error("it has not found the machine's memory, and has the smallest budget")
			}
			for file, text := range map[string]string{
				"completions/propylon.bash": "explain", "LICENSE": "Apache License", "THIRD-PARTY-LICENSES.txt": "GNU LESSER GENERAL PUBLIC LICENSE",
			} {
				if content, err := os.ReadFile(filepath.Join(chroot, file)); !strings.Contains(string(content), text) {
					t.Errorf("%s lacks %q: %v", file, text, err)
				}
			}
		})
	}
}

// The host has only a module for names, which is not built in. A binary that tried it would find no API server.
func TestTheBinaryUsesNoneOfTheHostsNameServiceModules(t *testing.T) {
	kube.Connect(t)
	kubeconfig, err := os.ReadFile(os.Getenv("KUBECONFIG"))
	kube.Must(t, err)
	for _, tarball := range built(t, "*-linux-*.tar.gz") {
		chroot, propylon := unpack(t, tarball)
		kube.Must(t, os.Mkdir(filepath.Join(chroot, "etc"), 0o700))
		kube.Must(t, os.Mkdir(filepath.Join(chroot, "dev"), 0o700))
		for _, device := range []string{"/dev/random", "/dev/urandom"} {
			kube.Run(t, "cp", "--archive", device, filepath.Join(chroot, "dev"))
		}
		for file, text := range map[string]string{
			"etc/nsswitch.conf": "hosts: resolve\n",
			"etc/hosts":         fmt.Sprintln(kube.NodeAddress, "kubernetes.default.svc"),
			"kubeconfig":        strings.Replace(string(kubeconfig), kube.NodeAddress, "kubernetes.default.svc", 1),
		} {
			kube.Must(t, os.WriteFile(filepath.Join(chroot, file), []byte(text), 0o600))
		}
		kube.Run(t, "env", append(append([]string{"KUBECONFIG=/kubeconfig", "chroot"}, propylon...), "graph", "--kubernetes")...)
	}
}
