package operation

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"propylon.dev/conformance/kube"
)

const prometheus = "127.0.0.1:19090"

// monitoring is what the chart offers, each part from the object that has it.
type monitoring struct {
	Spec struct {
		Selector            metav1.LabelSelector
		PodMetricsEndpoints []struct{ Port string }
		Groups              []struct {
			Name  string           `json:"name"`
			Rules []map[string]any `json:"rules"`
		}
	}
	Data map[string]string
}

func renderMonitoring(t *testing.T) (all monitoring) {
	text, err := exec.Command("helm", "template", kube.Release, kube.Path(t, "PROPYLON_CHART"), "--show-only", "templates/monitoring.yaml",
		"--set", "monitoring.podMonitor=true,monitoring.alerts=true,monitoring.dashboard=true,monitoring.labels.team=edge").Output()
	kube.Must(t, err)
	for _, object := range decode(t, text) {
		text, _ := object.MarshalJSON()
		kube.Must(t, json.Unmarshal(text, &all))
		if object.GetLabels()["team"] != "edge" {
			t.Errorf("the %s lacks the labels that were asked for", object.GetKind())
		}
	}
	return all
}

// scrape starts Prometheus on the pods and ports that the PodMonitor selects, as the operator would.
func scrape(t *testing.T, cluster *kube.Cluster, chart monitoring) {
	var pods corev1.PodList
	selector, err := metav1.LabelSelectorAsSelector(&chart.Spec.Selector)
	kube.Must(t, err)
	kube.Must(t, cluster.Client.List(context.Background(), &pods, client.MatchingLabelsSelector{Selector: selector}))
	var targets []string
	for _, pod := range pods.Items {
		for _, port := range pod.Spec.Containers[0].Ports {
			if port.Name == chart.Spec.PodMetricsEndpoints[0].Port && pod.Status.PodIP != "" {
				targets = append(targets, fmt.Sprintf("%s:%d", pod.Status.PodIP, port.ContainerPort))
			}
		}
	}
	folder := t.TempDir()
	rules, _ := json.Marshal(map[string]any{"groups": chart.Spec.Groups})
	config := kube.JSON(t, `{global: {scrape_interval: 1s}, rule_files: [rules.json],
		scrape_configs: [{job_name: propylon, static_configs: [{targets: ["%s"]}]}]}`, strings.Join(targets, `", "`))
	kube.Must(t, os.WriteFile(filepath.Join(folder, "rules.json"), rules, 0o600))
	kube.Must(t, os.WriteFile(filepath.Join(folder, "config.json"), config, 0o600))
	kube.Start(t, kube.Path(t, "PROMETHEUS"), "--config.file", filepath.Join(folder, "config.json"), "--storage.tsdb.path", folder, "--web.listen-address", prometheus)
}

// hasSeries complains unless a query gives a number.
func hasSeries(query string) error {
	answer, err := kube.Request{Address: prometheus, Path: "/api/v1/query?query=" + url.QueryEscape(query)}.Expect(http.StatusOK)
	if err == nil && !regexp.MustCompile(`"value":\[[\d.]+,"-?\d`).MatchString(answer.Body) {
		err = fmt.Errorf("it gives %s", answer.Body)
	}
	return err
}

func TestEveryQueryOfTheChartFindsItsSeriesInPrometheus(t *testing.T) {
	s, chart := newSite(t), renderMonitoring(t)
	s.ApplySecret(t, "front", kube.NewAuthority(t).Issue(t, host))
	cart := kube.Request{Address: s.serveShop(t, httpsListener) + ":80", Host: "cart.test"}
	s.applyRefusing(t)
	scrape(t, s.Cluster, chart)
	edits := 0
	await := func(query string) {
		kube.Eventually(t, query, func() error {
			edits++
			s.ApplyRoute(t, "edited", "edge", fmt.Sprintf("h%d.test", edits), "shop", 80)
			_, _ = cart.Send()
			return hasSeries(query)
		})
	}

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	kube.Must(t, json.Unmarshal([]byte(chart.Data["propylon.json"]), &dashboard))
	if len(dashboard.Panels) == 0 || len(chart.Spec.Groups) == 0 {
		t.Fatal("the chart has no panel, or no alert")
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			await(strings.NewReplacer("$gateway", s.Name+"/edge", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	// These have their cause here. The others must have something to compare, and be quiet.
	firing := map[any]bool{"PropylonRouteFailing": true, "PropylonBackendDown": true}
	for _, rule := range chart.Spec.Groups[0].Rules {
		query := rule["expr"].(string)
		if firing[rule["alert"]] {
			await(query)
			continue
		}
		await(regexp.MustCompile(`[<>] [\d.]+$`).ReplaceAllString(query, ""))
		if hasSeries(query) == nil {
			t.Errorf("%s would fire", rule["alert"])
		}
	}
}
