package kube

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Admin is the address of a pod's admin port.
func Admin(pod corev1.Pod) string {
	return net.JoinHostPort(pod.Status.PodIP, "9901")
}

// Metric sums the series of one of a pod's metrics. One that is missing is an error, never zero.
func Metric(pod corev1.Pod, name string) (float64, error) {
	answer, err := Request{Address: Admin(pod), Path: "/metrics"}.Send()
	if err != nil {
		return 0, err
	}
	sum, found := 0.0, false
	for line := range strings.Lines(answer.Body) {
		if strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"{") {
			fields := strings.Fields(line)
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			if err != nil {
				return 0, err
			}
			sum, found = sum+value, true
		}
	}
	if !found {
		return 0, fmt.Errorf("pod %s has no metric %s", pod.Name, name)
	}
	return sum, nil
}
