apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "propylon.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "propylon.metadata" . | nindent 2 }}
rules:
# What is translated.
- apiGroups: [gateway.networking.k8s.io]
  resources: [gatewayclasses, gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes,
              referencegrants, backendtlspolicies]
  verbs: [list, watch]
- apiGroups: [propylon.dev]
  resources: [accesspolicies, backendpolicies, extensionpolicies, gatewayparameters, gatewaypolicies, healthcheckpolicies, routepolicies]
  verbs: [list, watch]
- apiGroups: [gateway.networking.x-k8s.io]
  resources: [xbackends, xbackendtrafficpolicies, xtelemetrypolicies]
  verbs: [list, watch]
- apiGroups: [networking.k8s.io]
  resources: [ingressclasses, ingresses]
  verbs: [list, watch]
- apiGroups: [networking.k8s.io]
  resources: [ingresses/status]
  verbs: [patch]
- apiGroups: [multicluster.x-k8s.io]
  resources: [serviceimports]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
- apiGroups: [certificates.k8s.io]
  resources: [clustertrustbundles]
  verbs: [list, watch]
# Only their metadata is watched, which RBAC cannot express.
- apiGroups: [""]
  resources: [secrets, configmaps]
  verbs: [get, list, watch]
# To take up a kind that is installed later.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list, watch]
- apiGroups: [gateway.networking.k8s.io]
  resources: [gatewayclasses/status, gateways/status, listenersets/status, httproutes/status, grpcroutes/status,
              tlsroutes/status, tcproutes/status, udproutes/status, backendtlspolicies/status]
  verbs: [patch]
- apiGroups: [propylon.dev]
  resources:
  - accesspolicies/status
  - backendpolicies/status
  - extensionpolicies/status
  - gatewaypolicies/status
  - healthcheckpolicies/status
  - routepolicies/status
  verbs: [patch]
- apiGroups: [gateway.networking.x-k8s.io]
  resources: [xbackends/status, xbackendtrafficpolicies/status, xtelemetrypolicies/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
# Each Gateway's proxies, in its own namespace, and each XBackend's Service.
- apiGroups: [""]
  resources: [serviceaccounts, services]
  verbs: &provision [get, list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [deployments]
  verbs: *provision
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: *provision
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: *provision
# To tell a proxy its zone.
- apiGroups: [""]
  resources: [nodes]
  verbs: [get]
# To learn whose proxy a token is.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "propylon.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
rules:
# The leader's Lease, and one for each replica with the state of its proxies.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create, get, list, patch, delete]
# The CA's Secret. RBAC cannot hold a create to one name.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  {{- include "propylon.metadata" $ | nindent 2 }}
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: propylon}
subjects:
- {kind: ServiceAccount, name: propylon, namespace: {{ $.Release.Namespace }}}
{{- end }}
