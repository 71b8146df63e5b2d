//! One port of a Service, with its policies and its endpoints.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;

use propylon_crds::core::{self, Service};
use propylon_crds::{Body, Key, Kind};
use propylon_ir::{self as ir, Name, Resource};

use crate::engine::reader::Reader;
use crate::engine::task::{Output, Topic};
use crate::hostname;
use crate::policy::{self, Setting};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ServicePort {
    pub service: Key,
    pub number: u16,
    pub udp: bool,
}

impl ServicePort {
    /// Its name in the config.
    pub fn name(&self) -> Name {
        format!("{}:{}{}", self.service.path(), self.number, if self.udp { "/udp" } else { "" }).into()
    }

    pub fn protocol(&self) -> &'static str {
        if self.udp { "UDP" } else { "TCP" }
    }

    pub fn within<'a>(&self, service: &'a Service) -> Option<&'a core::ServicePort> {
        service.ports.iter().find(|port| port.port == self.number && port.protocol == self.protocol())
    }
}

pub(crate) fn service<'a>(reader: &Reader<'a>, key: &Key) -> Option<&'a Service> {
    match &reader.object(key)?.body {
        Body::Service(service) => Some(service),
        _ => None,
    }
}

pub(crate) fn is_allowed_outside(reader: &Reader<'_>, host: &str) -> bool {
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    reader.environment().external_hosts.iter().any(|pattern| hostname::covers(pattern, &host))
}

/// What its policies say. A route reads this too, so that it waits for whatever its backend waits for.
pub(crate) fn settings(
    reader: &Reader<'_>,
    port: &ServicePort,
    declared: Option<&core::ServicePort>,
) -> ir::Backend {
    let protocol =
        declared.and_then(|port| port.app_protocol.as_deref()).unwrap_or_default().to_ascii_lowercase();
    let http2 = ["kubernetes.io/h2c", "h2c", "h2", "http2", "grpc"].contains(&protocol.as_str());
    let mut backend = ir::Backend { http2, ..ir::Backend::default() };
    for kind in [Kind::BackendTlsPolicy, Kind::HealthCheckPolicy] {
        match policy::effective(reader, kind, &port.service, declared.map(|port| port.name.as_str())) {
            Some(Ok(Setting::Tls(tls))) if !port.udp => backend.tls = Some(tls.clone().into()),
            // Probes go over TCP, so a UDP port can be judged only by another port.
            Some(Ok(Setting::HealthCheck(check))) if !port.udp || check.port.is_some() => {
                backend.health_check = Some(check.clone().into())
            }
            Some(Err(_)) if kind == Kind::BackendTlsPolicy => backend.closed = true,
            _ => {}
        }
    }
    backend
}

pub(crate) fn translate(reader: &Reader<'_>, port: &ServicePort) -> Output {
    let service = service(reader, &port.service);
    let declared = service.and_then(|service| port.within(service));
    let endpoints = match service.and_then(|service| service.external_name.clone()) {
        Some(host) => {
            let external =
                ir::External { host, port: port.number, allow_local: reader.environment().local_backends };
            ir::Endpoints {
                addresses: Vec::new(),
                external: Some(external).filter(|each| is_allowed_outside(reader, &each.host)),
            }
        }
        None => ir::Endpoints {
            addresses: declared.map(|declared| addresses(reader, port, declared)).unwrap_or_default(),
            external: None,
        },
    };
    let name = port.name();
    let both = [
        Resource::Backend(Arc::new(settings(reader, port, declared))),
        Resource::Endpoints(Arc::new(endpoints)),
    ];
    let gateways = reader.members(Topic::GatewaysOfPort(port.clone()));
    let resources =
        gateways.flat_map(|gateway| both.clone().map(|resource| (gateway.clone(), name.clone(), resource)));
    Output { resources: resources.collect(), ..Output::default() }
}

/// The ready endpoints or, if there are none, the terminating ones that still serve.
fn addresses(reader: &Reader<'_>, port: &ServicePort, declared: &core::ServicePort) -> Vec<SocketAddr> {
    let mut all = Vec::new();
    for object in reader.objects(Topic::SlicesOfService(port.service.clone())) {
        // Joined by name, slice by slice: the numbers differ while a rollout changes the target port.
        if let Body::EndpointSlice(slice) = &object.body
            && let Some((_, number)) = slice.ports.iter().find(|(name, _)| *name == declared.name)
        {
            all.extend(slice.endpoints.iter().map(|endpoint| (endpoint, *number)));
        }
    }
    all.retain(|(endpoint, _)| reader.environment().local_backends || !ir::is_local(endpoint.address));
    if all.iter().any(|(endpoint, _)| endpoint.ready) {
        all.retain(|(endpoint, _)| endpoint.ready);
    }
    // A dual-stack pod is in a slice of each family, and counts once.
    let v4_pods: HashSet<_> = all
        .iter()
        .filter(|(each, _)| each.address.is_ipv4())
        .filter_map(|(each, _)| each.pod.as_ref())
        .collect();
    all.retain(|(each, _)| {
        each.address.is_ipv4() || each.pod.as_ref().is_none_or(|pod| !v4_pods.contains(pod))
    });
    let mut addresses: Vec<_> =
        all.iter().map(|(endpoint, number)| SocketAddr::new(endpoint.address, *number)).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}
