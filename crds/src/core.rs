//! The little that we keep of Kubernetes' own kinds.

use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::{ServiceSpec, ServiceStatus};
use k8s_openapi::api::discovery::v1 as discovery;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;

use crate::Kind;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub ports: Vec<ServicePort>,
    pub external_name: Option<String>,
    /// Set if a Gateway owns it.
    pub provisioned: Option<Box<Provisioned>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServicePort {
    pub name: String,
    pub port: u16,
    pub protocol: String,
    pub app_protocol: Option<String>,
}

/// Where a Gateway's own Service is reached.
#[derive(Clone, Debug, PartialEq)]
pub struct Provisioned {
    pub owner_uid: String,
    pub cluster_ips: Vec<String>,
    /// Addresses and hostnames.
    pub load_balancer: Vec<String>,
}

impl Service {
    pub(crate) fn decode(metadata: &ObjectMeta, fields: &Value) -> Option<Self> {
        let spec: ServiceSpec = field(fields, "spec")?;
        let owner =
            metadata.owner_references.iter().flatten().find(|owner| owner.kind == Kind::Gateway.name());
        let provisioned = owner.map(|owner| {
            let status: ServiceStatus = field(fields, "status").unwrap_or_default();
            let ingress = status.load_balancer.and_then(|balancer| balancer.ingress).unwrap_or_default();
            Box::new(Provisioned {
                owner_uid: owner.uid.clone(),
                cluster_ips: spec.cluster_ips.unwrap_or_default(),
                load_balancer: ingress
                    .into_iter()
                    .filter_map(|ingress| ingress.ip.or(ingress.hostname))
                    .collect(),
            })
        });
        let ports = spec.ports.into_iter().flatten().filter_map(|port| {
            Some(ServicePort {
                name: port.name.unwrap_or_default(),
                port: port.port.try_into().ok()?,
                protocol: port.protocol.unwrap_or_else(|| "TCP".into()),
                app_protocol: port.app_protocol,
            })
        });
        let external_name = spec.external_name.filter(|_| spec.type_.as_deref() == Some("ExternalName"));
        Some(Self { ports: ports.collect(), external_name, provisioned })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct EndpointSlice {
    pub service: Option<String>,
    /// Each port's name and number.
    pub ports: Vec<(String, u16)>,
    /// Only those that can take traffic.
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub address: IpAddr,
    /// If not, it is terminating and still serves.
    pub ready: bool,
    pub pod: Option<String>,
}

impl EndpointSlice {
    pub(crate) fn decode(metadata: &ObjectMeta, fields: &Value) -> Option<Self> {
        let ports: Vec<discovery::EndpointPort> = field(fields, "ports")?;
        let endpoints: Vec<discovery::Endpoint> = field(fields, "endpoints")?;
        let ports = ports
            .into_iter()
            .filter_map(|port| Some((port.name.unwrap_or_default(), port.port?.try_into().ok()?)));
        let endpoints = endpoints.into_iter().filter_map(|endpoint| {
            let conditions = endpoint.conditions.unwrap_or_default();
            let ready = conditions.ready != Some(false);
            let draining = conditions.serving == Some(true) && conditions.terminating == Some(true);
            // Kubernetes defines no meaning for any address but the first.
            let address = endpoint.addresses.first()?.parse().ok()?;
            (ready || draining).then(|| Endpoint {
                address,
                ready,
                pod: endpoint.target_ref.and_then(|pod| pod.name),
            })
        });
        let service = metadata.labels.as_ref().and_then(|labels| labels.get("kubernetes.io/service-name"));
        Some(Self { service: service.cloned(), ports: ports.collect(), endpoints: endpoints.collect() })
    }
}

/// `tls.crt`, `tls.key` and `ca.crt`. No other entry of a Secret or ConfigMap is kept.
#[derive(Clone, Debug)]
pub struct Pems {
    pub chain: Option<String>,
    pub key: Option<SecretString>,
    pub authorities: Option<String>,
}

impl Pems {
    pub(crate) fn decode(kind: Kind, fields: &Value) -> Self {
        let text = |section: &str, name: &str| fields.get(section)?.get(name)?.as_str();
        let entry = |name: &str| {
            let (plain, encoded) =
                if kind == Kind::Secret { ("stringData", "data") } else { ("data", "binaryData") };
            text(plain, name)
                .map(str::to_owned)
                .or_else(|| String::from_utf8(base64(text(encoded, name)?)?).ok())
        };
        Self {
            chain: entry("tls.crt"),
            key: entry("tls.key").map(SecretString::from),
            authorities: entry("ca.crt").or_else(|| text("spec", "trustBundle").map(str::to_owned)),
        }
    }
}

impl PartialEq for Pems {
    fn eq(&self, other: &Self) -> bool {
        self.chain == other.chain
            && self.authorities == other.authorities
            && self.key.as_ref().map(ExposeSecret::expose_secret)
                == other.key.as_ref().map(ExposeSecret::expose_secret)
    }
}

/// As the API server reads it: line breaks do not count.
pub(crate) fn base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok()
}

fn field<'a, T: Deserialize<'a> + Default>(fields: &'a Value, name: &str) -> Option<T> {
    Option::<T>::deserialize(fields.get(name).unwrap_or(&Value::Null)).ok().map(Option::unwrap_or_default)
}
