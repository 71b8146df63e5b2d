//! Policy attachment (GEP-713), written once. A kind of policy adds only the lowering of its settings.

mod backend_tls;
mod balancing;
mod health_check;
mod traffic;
mod value;

use std::collections::BTreeMap;

use propylon_crds::spec::{ParentRef, TargetRef};
use propylon_crds::{Body, GROUP, Key, Kind, Object};
use propylon_ir as ir;

pub(crate) use self::backend_tls::validation;
pub(crate) use self::balancing::Balancing;
use crate::backend;
use crate::engine::reader::Reader;
use crate::engine::task::{Fact, Output, Task, Topic};
use crate::fault::Fault;
use crate::session::Session;
use crate::status::{Condition, Detail, Entry};

#[derive(Debug, PartialEq)]
pub(crate) struct Policy {
    setting: Result<Setting, Fault>,
    /// For a kind that refers to other objects, its condition `ResolvedRefs`.
    resolved: Option<Condition>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Setting {
    Tls(ir::BackendTls),
    HealthCheck(ir::HealthCheck),
    Balancing(Box<Balancing>),
    Traffic(Option<ir::RetryBudget>, Option<Session>),
}

impl Policy {
    fn read<'a>(reader: &Reader<'a>, key: &Key) -> Option<&'a Self> {
        match reader.fact(Task::Policy(key.clone()))? {
            Fact::Policy(policy) => Some(policy),
            _ => None,
        }
    }
}

/// Empty for an object that is not a policy.
pub(crate) fn targets(object: &Object) -> &[TargetRef] {
    match &object.body {
        Body::BackendTlsPolicy(spec) => &spec.target_refs,
        Body::HealthCheckPolicy(spec) => &spec.target_refs,
        Body::BackendPolicy(spec) => &spec.target_refs,
        Body::XBackendTrafficPolicy(spec) => &spec.target_refs,
        _ => &[],
    }
}

fn invalid(field: impl std::fmt::Display, message: impl std::fmt::Display) -> Fault {
    Fault::new("Invalid", field, message)
}

pub(crate) fn translate(reader: &Reader<'_>, object: &Object) -> Option<Output> {
    let mut policy = match &object.body {
        Body::BackendTlsPolicy(spec) => backend_tls::lower(reader, &object.key, spec),
        Body::HealthCheckPolicy(spec) => {
            Policy { setting: health_check::lower(spec).map(Setting::HealthCheck), resolved: None }
        }
        Body::BackendPolicy(spec) => balancing::lower(reader, &object.key, spec),
        Body::XBackendTrafficPolicy(spec) => Policy { setting: traffic::lower(spec), resolved: None },
        _ => return None,
    };
    policy.setting =
        Fault::check_object(object, None).map_err(|fault| fault.because("Invalid")).and(policy.setting);
    Some(Output::fact(Fact::Policy(policy)))
}

/// The oldest policy of a kind that names exactly this target and section, valid or not.
fn winner<'a>(reader: &Reader<'a>, kind: Kind, target: &Key, section: Option<&str>) -> Option<&'a Key> {
    let names_it = |reference: &TargetRef| {
        reference.section_name.as_deref() == section
            && reference.key(&target.namespace).as_ref() == Ok(target)
    };
    let policies = reader.members(Topic::PoliciesOfTarget(target.clone())).filter(|key| key.kind == kind);
    let rivals =
        policies.filter_map(|key| reader.object(key)).filter(|policy| targets(policy).iter().any(names_it));
    rivals.min_by_key(|policy| policy.seniority()).map(|policy| &policy.key)
}

/// What holds for a section of a target: its own policy, or else the whole target's.
pub(crate) fn effective<'a>(
    reader: &Reader<'a>,
    kind: Kind,
    target: &Key,
    section: Option<&str>,
) -> Option<&'a Result<Setting, Fault>> {
    let key = winner(reader, kind, target, section).or_else(|| winner(reader, kind, target, None))?;
    Some(&Policy::read(reader, key)?.setting)
}

pub(crate) fn status(reader: &Reader<'_>, object: &Object) -> Option<Output> {
    let policy = Policy::read(reader, &object.key)?;
    let mut ancestors: BTreeMap<(String, String), (ParentRef, Vec<Fault>)> = BTreeMap::new();
    for (index, target) in targets(object).iter().enumerate() {
        let fault = check_target(reader, object, target, &format!("targetRefs[{index}]")).err();
        let gateways = target
            .key(&object.key.namespace)
            .into_iter()
            .flat_map(|key| reader.members(Topic::GatewaysOfService(key)));
        let mut references: Vec<_> = gateways.map(ParentRef::to).collect();
        // A kind of our own always gets an answer. Upstream's may be meant for another controller.
        if references.is_empty() && object.key.kind.group() == GROUP {
            references.push(ParentRef {
                group: Some(target.group.clone()),
                kind: Some(target.kind.clone()),
                name: target.name.clone(),
                ..ParentRef::to(&object.key)
            });
        }
        for reference in references {
            let order = (format!("{:?} {:?}", reference.kind, reference.namespace), reference.name.clone());
            ancestors.entry(order).or_insert((reference, Vec::new())).1.extend(fault.clone());
        }
    }
    let entries = ancestors.into_values().map(|(reference, faults)| {
        let refusal = Fault::join(policy.setting.as_ref().err().into_iter().chain(&faults));
        let conditions =
            [Condition::unless("Accepted", refusal.as_ref())].into_iter().chain(policy.resolved.clone());
        Entry { reference, conditions: conditions.collect() }
    });
    let entries: Vec<_> = entries.collect();
    (!entries.is_empty()).then(|| Output::status(object, Detail::Entries(entries)))
}

fn check_target(reader: &Reader<'_>, policy: &Object, target: &TargetRef, field: &str) -> Result<(), Fault> {
    let key = target.key(&policy.key.namespace).ok().filter(|key| key.kind.is_backend());
    let key = key.ok_or_else(|| {
        invalid(
            field,
            format!(
                "a {} targets a Service, a ServiceImport or an XBackend, with its group.",
                policy.key.kind
            ),
        )
    })?;
    let missing = |message| Fault::new("TargetNotFound", field, message);
    reader.object(&key).ok_or_else(|| missing(format!("{key} does not exist.")))?;
    let ports = backend::service(reader, &key).map_or(&[][..], |service| &service.ports);
    let section = target.section_name.as_deref();
    if let Some(name) = section.filter(|name| !ports.iter().any(|port| port.name == *name)) {
        return Err(missing(format!("{key} has no port named {name:?}.")));
    }
    match winner(reader, policy.key.kind, &key, section) {
        Some(winner) if *winner != policy.key => Err(Fault::new(
            "Conflicted",
            field,
            format!("{winner} has the same target and takes precedence. Merge the two."),
        )),
        _ => Ok(()),
    }
}
