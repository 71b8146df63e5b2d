{{- /* An upgrade with --reuse-values may have no monitoring, hence the parentheses. */}}
{{- define "propylon.monitored" -}}
{{ include "propylon.metadata" . }}
  {{- with (.Values.monitoring).labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- if (.Values.monitoring).podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "propylon.monitored" . | nindent 2 }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
    - {key: app.kubernetes.io/name, operator: In, values: [propylon, propylon-proxy]}
  podMetricsEndpoints:
  - {port: admin, path: /metrics}
{{- end }}
{{- if (.Values.monitoring).alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "propylon.monitored" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if (.Values.monitoring).dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "propylon.monitored" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  propylon.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
