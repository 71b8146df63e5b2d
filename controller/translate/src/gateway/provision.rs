//! Decides what must run for a Gateway: its proxies, Services and ports.

use std::collections::BTreeSet;

use propylon_crds::spec::GatewaySpec;
use propylon_crds::{Body, Object};

use super::conflict::Conflicts;
use super::parent::Parent;
use super::{addresses, http3};
use crate::db::reader::Reader;
use crate::db::task_output::Output;
use crate::environment::Proxies;
use crate::output::workload::{Provision, Workload};
use crate::refs::class_owner::{self, Owner};
use crate::refs::{members, parameters};

/// A Gateway that is refused gets no workload, so that whatever runs for it is left running.
pub(crate) fn workload(reader: &Reader<'_>, object: &Object) -> Option<Output> {
    let Body::Gateway(spec) = &object.body else {
        return None;
    };
    let Proxies::Provisioned = reader.environment().proxies else {
        return None;
    };
    if members::is_fleet_gateway(reader, &object.key) {
        return None;
    }
    let provision = match class_owner::owner(reader, &spec.gateway_class_name) {
        Owner::Us(..) => Provision::Run(Box::new(lower(reader, object, spec)?)),
        Owner::Another => Provision::Remove {
            gateway_uid: object.meta.uid.clone(),
        },
        // Another installation takes the objects over, so that the Gateway keeps its address.
        Owner::AnotherInstallation | Owner::Nobody => return None,
    };
    Some(Output {
        provision: Some(Box::new(provision)),
        ..Output::default()
    })
}

pub(crate) fn lower(reader: &Reader<'_>, object: &Object, spec: &GatewaySpec) -> Option<Workload> {
    if Parent::read(reader, &object.key)?.refusal.is_some() {
        return None;
    }
    let parameters = parameters::of_gateway(reader, object, spec).ok()?;
    let (drain_delay_ms, drain_timeout_ms) = parameters::drain(&parameters).ok()?;
    let conflicts = Conflicts::read(reader, &object.key)?;
    let mut ports: BTreeSet<_> = conflicts.ports.keys().copied().collect();
    if ports.is_empty() {
        return None;
    }
    ports.extend(http3::udp_ports(reader, conflicts));
    let services = addresses::services(reader, object, spec, &parameters);
    Some(Workload {
        gateway: object.key.clone(),
        gateway_uid: object.meta.uid.clone(),
        class: spec.gateway_class_name.clone(),
        labels: spec.infrastructure.labels.clone(),
        annotations: spec.infrastructure.annotations.clone(),
        ports,
        services: services.into_iter().flatten().collect(),
        parameters,
        drain_delay_ms,
        drain_timeout_ms,
    })
}
