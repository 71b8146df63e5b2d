//! A policy's status.

use std::collections::{BTreeMap, BTreeSet};

use propylon_crds::policy::ProxyHeader;
use propylon_crds::spec::{ParentRef, TargetRef};
use propylon_crds::{Body, FieldPath, GROUP, Key, Kind, Object};

use super::{client_address, ingress_target};
use crate::attach::lookup::{self, is_enforced, targeting};
use crate::attach::lowered::Policy;
use crate::attach::merge;
use crate::backend::reference;
use crate::db::index::{Dependency, Index, target_with_wrong_group};
use crate::db::reader::Reader;
use crate::db::task_output::Output;
use crate::gateway::http3;
use crate::gateway::parent::Parent;
use crate::gateway::settings::GatewaySettings;
use crate::ingress::parsed::IngressQuery;
use crate::output::scope::Scope;
use crate::output::status::{Condition, Detail, Entry};
use crate::refs::members;
use crate::route::parents::{our_parents, service_parents};
use crate::syntax::fault::Fault;

/// A condition names at most this many of the policies that override its own.
const MAX_OVERRIDERS: usize = 8;

/// The faults of a policy's targets under each ancestor, in the order in which they are reported.
#[derive(Default)]
struct Ancestors(BTreeMap<(String, String), (ParentRef, Vec<Fault>)>);

impl Ancestors {
    fn add(&mut self, reference: ParentRef, fault: Option<Fault>) {
        let group = format!("{:?} {:?}", reference.kind, reference.namespace);
        let order = (group, reference.name.clone());
        let (_, faults) = self.0.entry(order).or_insert((reference, Vec::new()));
        faults.extend(fault);
    }
}

pub(crate) fn status(reader: &Reader<'_>, object: &Object) -> Option<Output> {
    let policy = Policy::read(reader, &object.key)?;
    let Ancestors(ancestors) = ancestors(reader, object);
    if ancestors.is_empty() {
        return None;
    }
    let overridden = overridden(reader, &object.key, policy);
    let mut entries = Vec::with_capacity(ancestors.len());
    for (reference, faults) in ancestors.into_values() {
        let refusal = Fault::join(policy.setting.as_ref().err().into_iter().chain(&faults));
        let mut conditions = vec![Condition::unless("Accepted", refusal.as_ref())];
        conditions.extend(resolved_refs(reader, policy, &reference));
        conditions.extend(overridden.clone());
        conditions.extend(client_address::condition(reader, policy, &reference));
        entries.push(Entry {
            reference,
            conditions,
        });
    }
    Some(Output::status(object, Detail::Entries(entries)))
}

fn ancestors(reader: &Reader<'_>, policy: &Object) -> Ancestors {
    let key = &policy.key;
    let mut ancestors = Ancestors::default();
    for (index, target) in policy.body.target_refs().iter().enumerate() {
        let gateways = match target.key(&key.namespace) {
            Ok(target) => gateways(reader, &target),
            Err(_) => Vec::new(),
        };
        let field = FieldPath::of_item("targetRefs", index);
        let fault = check_target(reader, policy, target, !gateways.is_empty(), &field).err();
        for gateway in &gateways {
            ancestors.add(ParentRef::to(gateway), fault.clone());
        }
        // A policy of one of our own kinds always gets a status. One of Gateway API's kinds may be
        // meant for another controller.
        if gateways.is_empty() && key.kind.group() == GROUP {
            let reference = ParentRef {
                group: Some(target.group.clone()),
                kind: Some(target.kind.clone()),
                name: target.name.clone(),
                ..ParentRef::to(key)
            };
            ancestors.add(reference, fault);
        }
    }
    // A rule can also name an AccessPolicy, in a filter.
    if key.kind == Kind::AccessPolicy {
        let scopes = reader.scopes(Dependency::Policy(key.clone()));
        for parent in scopes.filter_map(Scope::parent) {
            ancestors.add(ParentRef::to(parent), None);
        }
        if ancestors.0.is_empty() {
            let message = "it has none, and no rule that Propylon serves names this policy, so \
                it protects nothing.";
            let fault = Fault::new("TargetNotFound", "targetRefs", message);
            ancestors.add(ParentRef::to(key), Some(fault));
        }
    }
    ancestors
}

/// Our Gateways that a target is, is attached to, or is used by. In the mesh, a Service that has
/// routes counts as one.
fn gateways(reader: &Reader<'_>, target: &Key) -> Vec<Key> {
    if target.kind.is_backend() {
        return reader
            .scopes(Dependency::Backend(target.clone()))
            .filter_map(Scope::parent)
            .cloned()
            .collect();
    }
    if target.kind == Kind::Ingress {
        let parsed = reader.query::<IngressQuery>(target);
        return Vec::from_iter(parsed.and_then(|parsed| parsed.gateway.clone().ok()));
    }
    let mut gateways = BTreeSet::new();
    if let Some(object) = reader.object(target)
        && let Body::Route(route) = &object.body
    {
        for (.., parent) in our_parents(reader, target, route) {
            gateways.insert(parent.gateway.clone());
        }
        for (_, service) in service_parents(reader, target, route) {
            gateways.insert(service);
        }
    } else if let Some(parent) = Parent::read(reader, target) {
        gateways.insert(parent.gateway.clone());
    }
    gateways.into_iter().collect()
}

fn check_group(policy: &Key, target: &TargetRef, field: &FieldPath) -> Result<(), Fault> {
    let Some(meant) = target_with_wrong_group(target, policy) else {
        return Ok(());
    };
    let message = format!(
        "the group of {} is {}. Write that.",
        meant.kind,
        meant.kind.group()
    );
    let fault = Fault::invalid(field.field("group"), message);
    if lookup::FAILING_CLOSED.contains(&policy.kind) {
        return Err(fault.with_effect("Until then, all of the target's traffic is refused."));
    }
    Err(fault)
}

fn check_target(
    reader: &Reader<'_>,
    policy: &Object,
    target: &TargetRef,
    is_ours: bool,
    field: &FieldPath,
) -> Result<(), Fault> {
    let kind = policy.key.kind;
    let Some(targets) = kind.policy_targets() else {
        return Ok(());
    };
    check_group(&policy.key, target, field)?;
    let key = target.key(&policy.key.namespace).ok();
    let Some(key) = key.filter(|key| targets.contains(key.kind)) else {
        return Err(Fault::invalid(
            field,
            format!("{kind} targets {targets}, with its group."),
        ));
    };
    if key.kind == Kind::Ingress {
        ingress_target::check_no_section(kind, target, field)?;
    }
    let Some(object) = reader.object(&key) else {
        let message = format!("{key} does not exist. Create it, or mend its name.");
        return Err(Fault::new("TargetNotFound", field, message));
    };
    if kind.is_inherited() && !is_ours {
        let message = format!("{key} is not served by Propylon, so this policy does nothing.");
        return Err(Fault::new("TargetNotFound", field, message));
    }
    let section = target.section_name.as_deref();
    let (part, names) = lookup::sections(object);
    if let Some(name) = section
        && !names.contains(&name)
    {
        let mut fault = Fault::new(
            "TargetNotFound",
            field,
            format!("{key} has no {part} named {name:?}."),
        );
        if lookup::FAILING_CLOSED.contains(&kind) {
            fault = fault.with_effect("Until it has, all of its traffic is refused.");
        } else if kind == Kind::BackendTlsPolicy {
            fault = fault
                .with_effect("Until it has, its ports that have no such policy are not called.");
        }
        return Err(fault);
    }
    let winner = if kind == Kind::AccessPolicy {
        // Every AccessPolicy of a target applies.
        None
    } else if kind == Kind::RoutePolicy {
        winner_of_every_field(reader, &policy.key, &key, section)
    } else {
        lookup::winner(reader, kind, &key, section).filter(|winner| **winner != policy.key)
    };
    if let Some(winner) = winner {
        let message = format!("{winner} has the same target and takes precedence. Merge the two.");
        return Err(Fault::new("Conflicted", field, message));
    }
    if key.kind == Kind::Ingress {
        return ingress_target::check_canary(reader, &policy.key, &key, field);
    }
    check_proxy_header(reader, policy, &key)?;
    check_http3(reader, policy, &key)
}

/// RoutePolicies on one target merge, so one is in conflict only if none of its fields holds there.
fn winner_of_every_field<'a>(
    reader: &Reader<'a>,
    policy: &Key,
    target: &Key,
    section: Option<&str>,
) -> Option<&'a Key> {
    let mut all = targeting(reader, target, section, |kind| kind == Kind::RoutePolicy);
    all.sort_by_key(|key| !is_enforced(reader, key));
    let mut winner = None;
    for field in &Policy::read(reader, policy)?.fields {
        let mut ahead = all.iter().take_while(|key| **key != policy);
        winner =
            Some(*ahead.find(|key| {
                Policy::read(reader, key).is_some_and(|its| its.fields.contains(field))
            })?);
    }
    winner
}

fn check_http3(reader: &Reader<'_>, policy: &Object, target: &Key) -> Result<(), Fault> {
    if let Body::GatewayPolicy(spec) = &policy.body
        && let Some(spec) = &spec.http3
        && spec.enabled == Some(true)
    {
        http3::check_policy(reader, &policy.key, target)?;
    }
    Ok(())
}

/// Whether each listener on which a GatewayPolicy turns the PROXY protocol on has proxies to trust.
fn check_proxy_header(reader: &Reader<'_>, policy: &Object, target: &Key) -> Result<(), Fault> {
    let Body::GatewayPolicy(spec) = &policy.body else {
        return Ok(());
    };
    let mode = spec
        .client_address
        .as_ref()
        .and_then(|address| address.proxy_protocol);
    let (Some(ProxyHeader::Optional | ProxyHeader::Required), Some(parent)) =
        (mode, Parent::read(reader, target))
    else {
        return Ok(());
    };
    for listener in parent
        .listeners
        .iter()
        .filter(|listener| listener.policies.contains(&policy.key))
    {
        let merged = merge::of_listener(
            reader,
            &listener.policies,
            &parent.gateway_policies,
            listener.protocol,
        );
        if merged.err() == Some(merge::untrusted_proxy_header()) {
            return Err(merge::untrusted_proxy_header());
        }
    }
    Ok(())
}

fn overridden(reader: &Reader<'_>, key: &Key, policy: &Policy) -> Option<Condition> {
    if policy.fields.is_empty() {
        return None;
    }
    let notes: Vec<_> = reader
        .members(Index::Overriders(key.clone()))
        .take(MAX_OVERRIDERS)
        .map(|other| describe_override(reader, policy, other))
        .collect();
    Some(Condition::note(
        "propylon.dev/Overridden",
        &Fault::join(&notes)?,
    ))
}

/// `other` is a policy, or a Gateway on whose port this policy does not decide.
fn describe_override(reader: &Reader<'_>, policy: &Policy, other: &Key) -> Fault {
    let Some(winner) = Policy::read(reader, other) else {
        let message = format!(
            "a port of {other} has those of its first listener, which this policy does not target."
        );
        return Fault::about(
            "Overridden",
            "timeouts, limits, http3 and proxyProtocol",
            message,
        );
    };
    let shared: Vec<_> = policy
        .fields
        .iter()
        .filter(|field| winner.fields.contains(field))
        .map(String::as_str)
        .collect();
    let message = format!("{other} decides wherever both apply.");
    Fault::about("Overridden", shared.join(", "), message)
}

/// A RoutePolicy can have references of its own, and also need the Gateway's store.
fn resolved_refs(reader: &Reader<'_>, policy: &Policy, ancestor: &ParentRef) -> Option<Condition> {
    match &policy.resolved {
        Some(own) if own.is_fault => Some(own.clone()),
        own => imports(reader, policy, ancestor)
            .or_else(|| store(reader, policy, ancestor))
            .or_else(|| own.clone()),
    }
}

/// The services that a policy calls on a fleet's Gateway must be imports.
fn imports(reader: &Reader<'_>, policy: &Policy, ancestor: &ParentRef) -> Option<Condition> {
    if !members::is_fleet_gateway(reader, &ancestor.key("")?) {
        return None;
    }
    let port = *reference::unknown_to_members(reader, &policy.uses).first()?;
    let fault = reference::not_imported(&port.service, None);
    Some(Condition::unless("ResolvedRefs", Some(&fault)))
}

/// For a policy with a global rate limit, whether the Gateway has somewhere to count it.
fn store(reader: &Reader<'_>, policy: &Policy, ancestor: &ParentRef) -> Option<Condition> {
    let index = policy
        .route_policy()?
        .rate_limits
        .as_ref()?
        .iter()
        .position(|limit| limit.global)?;
    let gateway = ancestor.key("")?;
    let fault = (!GatewaySettings::read(reader, &gateway)?.has_store).then(|| {
        let message = format!(
            "each proxy counts alone until the GatewayParameters of {gateway} have a usable \
             rateLimitStore."
        );
        Fault::new(
            "NoRateLimitStore",
            FieldPath::of_item("rateLimits", index).field("scope"),
            message,
        )
    });
    Some(Condition::unless("ResolvedRefs", fault.as_ref()))
}
