//! Resolves a reference to a backend.

use propylon_crds::Kind;
use propylon_crds::spec::BackendRef;
use propylon_ir::{Name, Reference};

use super::rules::Lowering;
use crate::backend::{self, ServicePort};
use crate::engine::task::Topic;
use crate::fault::Fault;
use crate::grant;

impl Lowering<'_> {
    /// The backend's name, and the grant that it rests on. A fault is noted for `ResolvedRefs`.
    pub(super) fn backend(
        &mut self,
        reference: &BackendRef,
        field: &str,
    ) -> Option<(Name, Option<Reference>)> {
        let port = self.resolve(reference, field).map_err(|fault| self.unresolved.push(fault)).ok()?;
        let (route, service) = (&self.object.key, &port.service);
        let needs = (route.namespace != service.namespace).then(|| Reference {
            from: route.namespace.clone(),
            to: grant::lower(route.kind, &service.namespace, Some(&service.name)),
        });
        let name = port.name();
        self.uses.insert(Topic::GatewaysOfPort(port));
        Some((name, needs))
    }

    fn resolve(&mut self, reference: &BackendRef, field: &str) -> Result<ServicePort, Fault> {
        let route = &self.object.key;
        let key = match reference.key(&route.namespace) {
            Ok(key) if key.kind == Kind::Service => key,
            other => {
                let kind = other.map_or_else(|kind| kind, |key| key.kind.to_string());
                return Err(Fault::new(
                    "InvalidKind",
                    field,
                    format!("{kind} is not supported as a backend. Use a Service."),
                ));
            }
        };
        grant::check(self.reader, route, &key, field)?;
        self.uses.insert(Topic::GatewaysOfService(key.clone()));
        let number =
            reference.port.ok_or_else(|| Fault::unsupported(field, format!("give the port of {key}.")))?;
        let service = backend::service(self.reader, &key)
            .ok_or_else(|| Fault::new("BackendNotFound", field, format!("{key} does not exist.")))?;
        let port = ServicePort { service: key.clone(), number, udp: route.kind == Kind::UdpRoute };
        let declared = port.within(service);
        match &service.external_name {
            Some(host) if !backend::is_allowed_outside(self.reader, host) => {
                let message = format!(
                    "{key} names the outside host {host:?}. An administrator can add it to the chart's allowedExternalHosts."
                );
                return Err(Fault::new("RefNotPermitted", field, message));
            }
            None if declared.is_none() => {
                let reason = if service.ports.iter().any(|each| each.port == number) {
                    "UnsupportedProtocol"
                } else {
                    "BackendNotFound"
                };
                let ports: Vec<_> =
                    service.ports.iter().map(|each| format!("{}/{}", each.port, each.protocol)).collect();
                let message = format!(
                    "{key} has no port {number}/{}. Its ports are [{}].",
                    port.protocol(),
                    ports.join(", ")
                );
                return Err(Fault::new(reason, field, message));
            }
            _ => {}
        }
        let settings = backend::settings(self.reader, &port, declared);
        let needs_tls =
            declared.is_some_and(|port| port.app_protocol.as_deref() == Some("kubernetes.io/wss"));
        if needs_tls && route.kind == Kind::HttpRoute && settings.tls.is_none() && !settings.closed {
            return Err(Fault::new(
                "UnsupportedProtocol",
                field,
                format!("{key} speaks kubernetes.io/wss. Attach a BackendTLSPolicy to it."),
            ));
        }
        Ok(port)
    }
}
