//! GatewayPolicy.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, KubeSchema};
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reference::{CertificateRef, ServiceRef};
use super::status::PolicyStatus;
use super::validation::{positive_duration, size};
use crate::spec::TargetRef;

/// The side of a Gateway that faces clients. Field by field, the most specific policy wins.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "propylon.dev",
    version = "v1alpha1",
    kind = "GatewayPolicy",
    namespaced,
    status = "PolicyStatus",
    category = "gateway-api",
    doc = "GatewayPolicy sets how listeners treat their clients: TLS, HTTP/3, addresses, \
        timeouts, limits, paths, logs and traces.",
    label("gateway.networking.k8s.io/policy", "Inherited"),
    printcolumn = r#"{"name": "Target", "type": "string", "jsonPath": ".spec.targetRefs[0].name"}"#,
    printcolumn = r#"{"name": "Status", "type": "string",
        "jsonPath": ".status.ancestors[0].conditions[0].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct GatewayPolicySpec {
    /// The Gateways or ListenerSets, or with sectionName one listener of each.
    #[schemars(length(min = 1, max = 16))]
    pub target_refs: Vec<TargetRef>,
    /// For listeners that terminate TLS. If it is invalid, they serve nothing.
    pub tls: Option<ClientTls>,
    /// Where a client's address comes from. If it is invalid, the listeners serve nothing.
    pub client_address: Option<ClientAddress>,
    /// Serves HTTPS listeners over QUIC too. A port has the setting of its first listener.
    pub http3: Option<Http3>,
    /// How long a client may take. A port has those of its first listener.
    pub timeouts: Option<ClientTimeouts>,
    /// How much a client may ask for. A port has those of its first listener.
    pub limits: Option<ClientLimits>,
    /// How a request's path is read.
    pub paths: Option<Paths>,
    /// Where a request's X-Request-ID comes from.
    #[serde(rename = "requestID")]
    pub request_id: Option<RequestId>,
    /// Writes a line to standard output for each request, each TCP or TLS connection, and each UDP session.
    pub access_log: Option<AccessLog>,
    /// Sends a span for each request to a collector. An XTelemetryPolicy wins over this.
    pub tracing: Option<Tracing>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessLog {
    /// The default is JSON.
    pub format: Option<LogFormat>,
    /// The share of requests to log. The default is 100. Any but 0 also logs every 5xx of the proxy's own.
    #[schemars(range(min = 0, max = 100))]
    pub sample_percent: Option<f64>,
    /// Fields to add to the standard ones, by name. A value can have variables, such as ${request.header.x-tenant}.
    #[schemars(extend("maxProperties" = 32))]
    pub fields: Option<BTreeMap<String, String>>,
    /// A service that speaks Envoy's AccessLogService. It takes the place of standard output, unless format is set too.
    pub service: Option<LogService>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogService {
    /// The service's gRPC port.
    pub backend_ref: ServiceRef,
    /// The name by which the service knows this log. The default is propylon.
    #[schemars(length(min = 1, max = 253))]
    pub log_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum LogFormat {
    #[serde(rename = "JSON")]
    Json,
    Text,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tracing {
    /// A collector's port for OTLP, which is usually 4317 for gRPC and 4318 for HTTP.
    pub backend_ref: ServiceRef,
    /// How spans reach the collector. The default is GRPC. HTTP posts protobuf to /v1/traces.
    pub protocol: Option<OtlpProtocol>,
    /// The share of requests to trace, of those that bring no traceparent. The default is 100.
    #[schemars(range(min = 0, max = 100))]
    pub sample_percent: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum OtlpProtocol {
    Grpc,
    Http,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientTls {
    /// The oldest version to accept. The default is 1.2.
    pub min_version: Option<TlsVersion>,
    /// The newest version to accept. The default is 1.3.
    pub max_version: Option<TlsVersion>,
    /// Cipher suites, by their IANA or OpenSSL names. A version of which none is named keeps all of its own.
    #[schemars(length(max = 16))]
    pub ciphers: Option<Vec<String>>,
    /// The protocols to offer, in order. An HTTPS listener takes h2 and http/1.1, and by default offers both. A TLS
    /// listener takes any other name, and those two only from a policy with its sectionName.
    #[schemars(length(max = 16), inner(length(min = 1, max = 255)))]
    pub alpn: Option<Vec<String>>,
    /// It is served to a client that sends no server name, or one that no other certificate covers. If it cannot be
    /// used, the listeners go on without it.
    pub default_certificate: Option<CertificateRef>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TlsVersion {
    #[serde(rename = "1.2")]
    V1_2,
    #[serde(rename = "1.3")]
    V1_3,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientAddress {
    /// Addresses and CIDR ranges whose forwarding headers are believed. Only they may send a PROXY header.
    #[schemars(length(max = 1024))]
    pub trusted_proxies: Option<Vec<String>>,
    /// Whether TCP connections open with a PROXY header, of version 1 or 2. The default is Disabled.
    /// Any other value needs trustedProxies. A port has the setting of its first listener.
    pub proxy_protocol: Option<ProxyHeader>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ProxyHeader {
    Disabled,
    Optional,
    Required,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Http3 {
    /// Opens the same port for UDP, in the Gateway's Service too. It cannot be combined with the PROXY protocol. The
    /// default is false.
    pub enabled: Option<bool>,
    /// The UDP port that Alt-Svc tells clients to use. The default is the port in the request's Host, or else 443.
    #[schemars(range(min = 1, max = 65535))]
    pub advertised_port: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientTimeouts {
    /// For a TLS handshake, and for a request's head from its first byte. The default is 10s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "positive_duration")]
    pub request_headers: Option<String>,
    /// For a connection between requests. The default is 75s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "positive_duration")]
    pub idle_connection: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientLimits {
    /// The size of a request's head, from 1Ki to 512Ki. The default is 64Ki.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "size")]
    pub header_size: Option<IntOrString>,
    /// Open connections to the port, in each proxy. One more is closed at once.
    #[schemars(range(min = 1))]
    pub connections: Option<i32>,
    /// The same for one client address, or for IPv6 one /64. It does not apply to a trusted proxy.
    #[schemars(range(min = 1))]
    pub connections_per_client: Option<i32>,
    /// Streams at once on an HTTP/2 or HTTP/3 connection. The default is 128.
    #[schemars(range(min = 1, max = 10000))]
    pub http2_streams: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Paths {
    /// Whether a backend gets repeated slashes as one. Rules always see them as one. The default is true.
    pub merge_slashes: Option<bool>,
    /// What happens to a path with %2F or %5C. Reject answers 400. The default is Keep.
    pub escaped_slashes: Option<EscapedSlashes>,
    /// With Original, a backend gets the path as the client sent it, unless a filter changes it. Rules always see it
    /// normalised. The default is Normalized.
    pub forward: Option<ForwardedPath>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ForwardedPath {
    Normalized,
    Original,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequestId {
    /// Whether any client's own ID is kept, if it is at most 128 bytes of printable ASCII. By default only a
    /// trusted proxy's is.
    pub accept_from_client: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum EscapedSlashes {
    Keep,
    Reject,
}
