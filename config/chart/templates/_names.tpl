{{- define "propylon.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "propylon.selector" -}}
app.kubernetes.io/name: propylon
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{/* One controller name means one installation in a cluster, so its objects have a fixed name. */}}
{{- define "propylon.metadata" -}}
name: propylon
labels:
  {{- include "propylon.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}
