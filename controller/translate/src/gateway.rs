//! Gateways and ListenerSets. Both are *parents*: they own listeners, and routes attach to them.

mod addresses;
mod conflict;
mod listener;
pub(crate) mod parameters;
mod parent;
mod report;
mod serve;

use std::sync::Arc;

use propylon_crds::spec::GatewaySpec;
use propylon_crds::{Body, Key, Object};
use propylon_ir::{self as ir, Resource};

pub(crate) use self::conflict::{Conflicts, conflicts, overlaps};
pub(crate) use self::listener::{Listener, ListenerId};
pub(crate) use self::parent::{Parent, parent};
pub(crate) use self::report::status;
pub(crate) use self::serve::{Listeners, listeners};
use crate::class::{self, Owner};
use crate::engine::reader::Reader;
use crate::engine::task::{Fact, Output};
use crate::workload::{Provision, Workload};
use crate::{Proxies, pem};

fn spec(object: &Object) -> Option<&GatewaySpec> {
    match &object.body {
        Body::Gateway(spec) => Some(spec),
        _ => None,
    }
}

fn spec_of<'a>(reader: &Reader<'a>, gateway: &Key) -> Option<&'a GatewaySpec> {
    spec(reader.object(gateway)?)
}

/// The settings that hold for all of a Gateway's listeners.
pub(crate) fn settings(reader: &Reader<'_>, object: &Object) -> Option<Output> {
    let spec = spec(object)?;
    Parent::read(reader, &object.key)?;
    let certificate = spec.tls.backend.client_certificate_ref.as_ref().map(|reference| {
        pem::certificate(
            reader,
            &object.key,
            reference,
            "tls.backend.clientCertificateRef",
            "InvalidClientCertificateRef",
        )
    });
    let fault = certificate.clone().and_then(Result::err);
    let settings = addresses::bind(reader, spec).map(|bind| ir::Gateway {
        bind,
        backend_tls_closed: fault.is_some(),
        client_certificate: certificate.and_then(Result::ok),
    });
    let resource = settings.map(|settings| {
        (object.key.clone(), object.key.path().into(), Resource::Gateway(Arc::new(settings)))
    });
    Some(Output { resources: resource.into_iter().collect(), ..Output::fact(Fact::Settings(fault)) })
}

/// A Gateway that is refused gets no workload, so that whatever runs for it is left running.
pub(crate) fn workload(reader: &Reader<'_>, object: &Object) -> Option<Output> {
    let (spec, Proxies::Provisioned) = (spec(object)?, &reader.environment().proxies) else { return None };
    let gateway_uid = object.meta.uid.clone();
    if let Owner::Another = class::owner(reader, &spec.gateway_class_name) {
        return Some(Output {
            provision: Some(Provision::Remove { gateway_uid }.into()),
            ..Output::default()
        });
    }
    Parent::read(reader, &object.key).filter(|parent| parent.refusal.is_none())?;
    let parameters = parameters::of_gateway(reader, object, spec).ok()?;
    let (drain_delay_ms, drain_timeout_ms) = parameters::drain(&parameters).ok()?;
    let workload = Workload {
        gateway: object.key.clone(),
        gateway_uid,
        class: spec.gateway_class_name.clone(),
        labels: spec.infrastructure.labels.clone(),
        annotations: spec.infrastructure.annotations.clone(),
        ports: Some(Conflicts::read(reader, &object.key)?.ports.clone()).filter(|ports| !ports.is_empty())?,
        services: addresses::services(reader, object, spec, &parameters).into_iter().flatten().collect(),
        parameters,
        drain_delay_ms,
        drain_timeout_ms,
    };
    Some(Output { provision: Some(Provision::Run(Box::new(workload)).into()), ..Output::default() })
}
