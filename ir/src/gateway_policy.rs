//! A listener's GatewayPolicies, merged.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{AccessLog, Certificate, Tracing, is_default};

/// Whatever is absent has its default.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct GatewayPolicy {
    pub min_tls: Option<TlsVersion>,
    pub max_tls: Option<TlsVersion>,
    pub ciphers: Option<Vec<String>>,
    pub alpn: Option<Vec<String>>,
    /// It may be [`Certificate::last_good`].
    pub default_certificate: Option<Certificate>,
    pub trusted_proxies: Option<Vec<IpNet>>,
    pub proxy_header: Option<ProxyHeader>,
    /// Only a port's first listener has this, and only if the port can serve HTTP/3.
    pub http3: Option<bool>,
    pub advertised_port: Option<u16>,
    pub head_timeout_ms: Option<u64>,
    pub idle_timeout_ms: Option<u64>,
    pub head_size: Option<usize>,
    pub connections: Option<usize>,
    pub connections_per_client: Option<usize>,
    pub http2_streams: Option<u32>,
    pub merge_slashes: Option<bool>,
    pub reject_escaped_slashes: Option<bool>,
    pub forward_original_path: Option<bool>,
    #[serde(rename = "acceptRequestID")]
    pub accept_request_id: Option<bool>,
    pub access_log: Option<AccessLog>,
    pub tracing: Option<Box<Tracing>>,
    /// The listener is a sidecar's. It leaves forwarding headers as they are, keeps the client's
    /// version of HTTP, and does not end what is merely idle. No policy can set this.
    pub is_transparent: bool,
    /// The listener is an east-west gateway's. No policy can set this either.
    pub is_east_west: bool,
}

impl GatewayPolicy {
    /// What every listener of a sidecar has.
    pub fn of_sidecar() -> Self {
        const YEAR_MS: u64 = 365 * 24 * 3600 * 1000;
        Self {
            head_timeout_ms: Some(YEAR_MS),
            idle_timeout_ms: Some(YEAR_MS),
            http2_streams: Some(1024),
            forward_original_path: Some(true),
            is_transparent: true,
            ..Self::default()
        }
    }

    pub fn reads_proxy_header(&self) -> bool {
        self.proxy_header
            .is_some_and(|mode| mode != ProxyHeader::Disabled)
    }

    /// An east-west gateway passes on what another Gateway has accepted and added to.
    pub fn of_east_west() -> Self {
        Self {
            is_east_west: true,
            head_size: Some(576 * 1024),
            ..Self::of_sidecar()
        }
    }
}

#[derive(Clone, Copy, Eq, PartialOrd, Ord, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TlsVersion {
    V1_2,
    V1_3,
}

#[derive(Clone, Copy, Eq, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ProxyHeader {
    Disabled,
    Optional,
    Required,
}
