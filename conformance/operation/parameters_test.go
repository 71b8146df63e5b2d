package operation

import (
	"fmt"
	"net/http"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"

	"propylon.dev/conformance/kube"
)

// applyClass makes a GatewayClass with parameters of its own, and returns its name.
func (s site) applyClass(t *testing.T, name, parameters string) string {
	t.Helper()
	class := s.Name + "-" + name
	s.Apply(t, "GatewayParameters", class, `spec: {replicas: 1, drain: {delay: 0s, timeout: 1s}, %s}`, parameters)
	s.Apply(t, "GatewayClass", class, `
spec:
  controllerName: %s
  parametersRef: {group: propylon.dev, kind: GatewayParameters, namespace: %s, name: %s}
`, kube.ControllerName, s.Name, class)
	t.Cleanup(func() { s.Delete(t, "GatewayClass", class) })
	s.AwaitCondition(t, "GatewayClass", class, "Accepted=True")
	return class
}

func TestAnInternalAndAnExternalClassStandSideBySide(t *testing.T) {
	s := newSite(t)
	s.ApplyBackend(t, kube.Backend{Name: "shop"})
	types := map[string]corev1.ServiceType{"internal": corev1.ServiceTypeClusterIP, "external": corev1.ServiceTypeLoadBalancer}
	for name, kind := range types {
		class := s.applyClass(t, name, fmt.Sprintf(`resources: {requests: {cpu: 10m}}, service: {type: %s}`, kind))
		s.Apply(t, "Gateway", name, `spec: {gatewayClassName: %s, %s}`, class, listeners(httpListener))
		s.ApplyRoute(t, name, name, name+".test", "shop", 80)
	}
	for name, other := range map[string]string{"internal": "external", "external": "internal"} {
		address := s.Address(t, name)
		var service corev1.Service
		kube.Must(t, s.Read(kube.Proxies(name), &service))
		if service.Spec.Type != types[name] || (address == service.Spec.ClusterIP) != (name == "internal") {
			t.Errorf("Gateway %s is at %s, with a Service of type %s at %s", name, address, service.Spec.Type, service.Spec.ClusterIP)
		}
		kube.Request{Address: address + ":80", Host: name + ".test"}.Await(t, http.StatusOK)
		_, err := kube.Request{Address: address + ":80", Host: other + ".test"}.Expect(http.StatusNotFound)
		kube.Must(t, err)
	}
}

func TestGatewayParametersAreLaidOverTheClass(t *testing.T) {
	s := newSite(t)
	class := s.applyClass(t, "shaped", `resources: {requests: {cpu: 10m, memory: 20Mi}},
		service: {annotations: {example.com/kept: class, example.com/replaced: class}},
		podTemplate: {spec: {containers: [{name: proxy, env: [{name: FROM_CLASS, value: "yes"}]}]}}`)
	s.Apply(t, "GatewayParameters", "own", `
spec: {replicas: 2, resources: {requests: {memory: 30Mi}}, service: {annotations: {example.com/replaced: gateway}}}`)
	s.Apply(t, "Gateway", "edge", `spec: {gatewayClassName: %s, %s,
		infrastructure: {parametersRef: {group: propylon.dev, kind: GatewayParameters, name: own}}}`, class, listeners(httpListener))

	pods := s.AwaitRollout(t, kube.Proxies("edge"))
	var service corev1.Service
	kube.Must(t, s.Read(kube.Proxies("edge"), &service))
	proxy := pods[0].Spec.Containers[0]
	got := map[string]string{
		"replicas": fmt.Sprint(len(pods)),
		"cpu":      proxy.Resources.Requests.Cpu().String(),
		"memory":   proxy.Resources.Requests.Memory().String(),
		"kept":     service.Annotations["example.com/kept"],
		"replaced": service.Annotations["example.com/replaced"],
	}
	for _, variable := range proxy.Env {
		if variable.Name == "FROM_CLASS" {
			got["template"] = variable.Value
		}
	}
	want := map[string]string{"replicas": "2", "cpu": "10m", "memory": "30Mi", "kept": "class", "replaced": "gateway", "template": "yes"}
	kube.Must(t, kube.Same(want, got))
}

func TestAGatewayMayNotSetAPodTemplate(t *testing.T) {
	s := newSite(t)
	s.Apply(t, "GatewayParameters", "small", `spec: {podTemplate: {spec: {serviceAccountName: default}}}`)
	s.applyGateway(t, "edge", listeners(httpListener))
	s.AwaitCondition(t, "Gateway", "edge", "Accepted=False/InvalidParameters", "podTemplate")
	s.AwaitRest(t, 0)
	kube.Must(t, s.Absent("Deployment", kube.Proxies("edge")))
}

func TestAutoscalingOwnsTheReplicas(t *testing.T) {
	s := newSite(t)
	name := kube.Proxies("edge")
	s.Patch(t, "GatewayParameters", "small", `spec: {autoscaling: {minReplicas: 1, maxReplicas: 3, targetCPUUtilization: 55}}`)
	s.applyGateway(t, "edge", listeners(httpListener))
	s.Await(t, "HorizontalPodAutoscaler", name)
	var scaler autoscalingv2.HorizontalPodAutoscaler
	kube.Must(t, s.Read(name, &scaler))
	if spec := scaler.Spec; spec.ScaleTargetRef.Name != name || *spec.MinReplicas != 1 || spec.MaxReplicas != 3 ||
		*spec.Metrics[0].Resource.Target.AverageUtilization != 55 {
		t.Errorf("the autoscaler is %v", &spec)
	}

	// The cluster has no metrics, so the test scales as the autoscaler would. An edit then makes the controller apply again.
	s.AwaitRollout(t, name)
	kube.Run(t, "kubectl", "scale", "deployment", name, "--namespace", s.Name, "--replicas=2")
	s.Patch(t, "GatewayParameters", "small", `spec: {threads: 1}`)
	s.AwaitRest(t, 0)
	if pods := s.AwaitRollout(t, name); len(pods) != 2 {
		t.Errorf("the controller has scaled to %d", len(pods))
	}

	s.Patch(t, "GatewayParameters", "small", `spec: {autoscaling: null}`)
	kube.Eventually(t, "replicas to apply again", func() error {
		var deployment appsv1.Deployment
		if err := s.Read(name, &deployment); err != nil {
			return err
		}
		if *deployment.Spec.Replicas != 1 {
			return fmt.Errorf("there are %d", *deployment.Spec.Replicas)
		}
		return s.Absent("HorizontalPodAutoscaler", name)
	})
}
