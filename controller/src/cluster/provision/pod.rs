//! The template of a Gateway's pods.
//!
//! Routes, listeners and certificates stay out of it, so that no edit to them restarts a pod.

use std::collections::BTreeMap;

use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::{PodAffinityTerm, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use propylon_crds::policy::{Resources, WorkloadKind};
use propylon_ir::wire;
use propylon_translate::workload::{self, Workload};
use serde_json::{Value, json};

use super::labels;
use super::template::Template;

const TOKEN_FOLDER: &str = "/var/run/secrets/propylon";
const DEFAULT_REQUESTS: [(&str, &str); 2] = [("cpu", "100m"), ("memory", "64Mi")];
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// A pod on its node's network has this label, with its Gateway's UID as the value.
const HOST_NETWORK_LABEL: &str = "propylon.dev/host-network";
const PROBE_FOLDER: &str = "/var/run/propylon";

pub(super) fn render(
    workload: &Workload,
    template: &Template,
    ca_pem: &str,
) -> serde_json::Result<PodTemplateSpec> {
    let parameters = &workload.parameters;
    let drain_seconds = (workload.drain_delay_ms + workload.drain_timeout_ms).div_ceil(1000);
    let token = json!({
        "serviceAccountToken": {
            "audience": wire::AUDIENCE,
            "expirationSeconds": 3600,
            "path": "token",
        },
    });
    // The user is the image's, or the one that the platform assigns.
    let mut pod: PodTemplateSpec = serde_json::from_value(json!({
        "metadata": {"labels": labels::of_pods(workload), "annotations": workload.annotations},
        "spec": {
            "serviceAccountName": workload::name(&workload.gateway.name),
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": drain_seconds + 5,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "topologySpreadConstraints": spread(workload),
            "containers": [container(workload, template, ca_pem)],
            "volumes": [{"name": "token", "projected": {"sources": [token]}}],
        },
    }))?;
    let network = if parameters.has_host_network() {
        host_network()
    } else {
        pod_network(template)
    };
    pod.merge_from(serde_json::from_value(json!({"spec": network}))?);
    if let Some(overlay) = parameters.pod_template.clone() {
        pod.merge_from(overlay);
    }

    // The overlay must not undo what follows.
    let metadata = pod.metadata.get_or_insert_default();
    let pod_labels = metadata.labels.get_or_insert_default();
    pod_labels.extend(labels::pod_selector(workload));
    if parameters.has_host_network() {
        pod_labels.insert(HOST_NETWORK_LABEL.into(), workload.gateway_uid.to_string());
        let affinity = pod
            .spec
            .get_or_insert_default()
            .affinity
            .get_or_insert_default();
        let anti_affinity = affinity.pod_anti_affinity.get_or_insert_default();
        let required = &mut anti_affinity.required_during_scheduling_ignored_during_execution;
        required
            .get_or_insert_default()
            .extend(kept_apart(workload)?);
    }
    Ok(pod)
}

fn is_deployment(workload: &Workload) -> bool {
    workload.parameters.workload.unwrap_or_default() == WorkloadKind::Deployment
}

fn spread(workload: &Workload) -> Vec<Value> {
    let mut constraints = Vec::new();
    if is_deployment(workload) {
        for topology_key in [HOSTNAME_LABEL, "topology.kubernetes.io/zone"] {
            constraints.push(json!({
                "topologyKey": topology_key,
                "maxSkew": 1,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": labels::pod_selector(workload)},
                "matchLabelKeys": ["pod-template-hash"],
            }));
        }
    }
    constraints
}

fn container(workload: &Workload, template: &Template, ca_pem: &str) -> Value {
    let parameters = &workload.parameters;
    let mut args = vec![
        "proxy".into(),
        format!("--gateway={}", workload.gateway.path()),
        format!("--controller={}", template.controller),
        format!("--controller-ca={ca_pem}"),
        format!("--token-file={TOKEN_FOLDER}/token"),
        format!("--admin=[::]:{}", template.admin_port),
        format!("--drain-delay={}", duration(workload.drain_delay_ms)),
        format!("--drain-timeout={}", duration(workload.drain_timeout_ms)),
    ];
    if let Some(threads) = parameters.threads {
        args.push(format!("--threads={threads}"));
    }
    if parameters.has_host_network() {
        args.extend(["--share-ports".into(), probe_file_flag()]);
    }
    let resources = resources(&parameters.resources.clone().unwrap_or_default());
    // Some runtimes show a container no cgroup from which it could read its own limit.
    let mut env = Vec::new();
    if resources.pointer("/limits/memory").is_some() {
        env.push(json!({
            "name": "PROPYLON_MEMORY_LIMIT",
            "valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}},
        }));
    }
    json!({
        "name": "proxy",
        "env": env,
        "image": template.image,
        "imagePullPolicy": template.image_pull_policy,
        "args": args,
        "readinessProbe": {"timeoutSeconds": 5},
        "livenessProbe": {"timeoutSeconds": 5, "periodSeconds": 10, "failureThreshold": 6},
        "resources": resources,
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "token", "mountPath": TOKEN_FOLDER, "readOnly": true}],
    })
}

/// The part of the spec for a pod that has a network of its own.
fn pod_network(template: &Template) -> Value {
    json!({
        "securityContext": {
            "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
        },
        "containers": [{
            "name": "proxy",
            "ports": [{"name": "admin", "containerPort": template.admin_port, "protocol": "TCP"}],
            "readinessProbe": {
                "httpGet": {"path": "/readyz?serving", "port": "admin"},
                "periodSeconds": 1,
                // A QUIC client that returns to a stopping pod waits until this probe has failed.
                "failureThreshold": 2,
            },
            "livenessProbe": {"httpGet": {"path": "/healthz", "port": "admin"}},
        }],
    })
}

/// The same for a pod on its node's network. A new pod starts beside the one that it replaces, and
/// shares its ports. It declares none, or else the scheduler would keep it off that node.
fn host_network() -> Value {
    json!({
        "hostNetwork": true,
        "dnsPolicy": "ClusterFirstWithHostNet",
        "volumes": [{"name": "probe", "emptyDir": {"medium": "Memory"}}],
        "containers": [{
            "name": "proxy",
            "securityContext": {"capabilities": {"add": ["NET_BIND_SERVICE"]}},
            "readinessProbe": {"exec": probe("/readyz"), "periodSeconds": 3, "failureThreshold": 2},
            "livenessProbe": {"exec": probe("/healthz")},
            "volumeMounts": [{"name": "probe", "mountPath": PROBE_FOLDER}],
        }],
    })
}

fn probe(page: &str) -> Value {
    json!({"command": ["/propylon", "probe", probe_file_flag(), page]})
}

fn probe_file_flag() -> String {
    format!("--probe-file={PROBE_FOLDER}/address")
}

/// The pods that must not be on the node of a pod with shared ports. Another Gateway's proxy would
/// take this one's clients, and a second replica would get all or none of them.
fn kept_apart(workload: &Workload) -> serde_json::Result<Vec<PodAffinityTerm>> {
    let mut terms = vec![json!({
        "topologyKey": HOSTNAME_LABEL,
        "namespaceSelector": {},
        "labelSelector": {"matchExpressions": [
            {"key": HOST_NETWORK_LABEL, "operator": "Exists"},
            {"key": HOST_NETWORK_LABEL, "operator": "NotIn", "values": [workload.gateway_uid]},
        ]},
    })];
    if is_deployment(workload) {
        terms.push(json!({
            "topologyKey": HOSTNAME_LABEL,
            "labelSelector": {"matchLabels": labels::pod_selector(workload)},
            "matchLabelKeys": ["pod-template-hash"],
        }));
    }
    serde_json::from_value(terms.into())
}

/// It has two parts, because each part of a Gateway API duration has five digits at most.
fn duration(milliseconds: u64) -> String {
    format!("{}m{}ms", milliseconds / 60_000, milliseconds % 60_000)
}

fn resources(resources: &Resources) -> Value {
    let mut requests = quantities(resources.requests.as_ref());
    let limits = quantities(resources.limits.as_ref());
    for (name, default) in DEFAULT_REQUESTS {
        // Given only a limit, Kubernetes requests that limit. Our default could exceed it.
        if !limits.contains_key(name) && !requests.contains_key(name) {
            requests.insert(name.into(), default.into());
        }
    }
    json!({"requests": requests, "limits": limits})
}

fn quantities(written: Option<&BTreeMap<String, IntOrString>>) -> BTreeMap<String, String> {
    let mut quantities = BTreeMap::new();
    for (name, quantity) in written.into_iter().flatten() {
        let text = match quantity {
            IntOrString::Int(number) => number.to_string(),
            IntOrString::String(text) => text.clone(),
        };
        quantities.insert(name.clone(), text);
    }
    quantities
}
