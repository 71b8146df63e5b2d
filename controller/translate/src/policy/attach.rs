//! Which policies hold for a target.

use std::collections::BTreeSet;

use propylon_crds::spec::TargetRef;
use propylon_crds::{Key, Kind, Object};
use propylon_ir::{self as ir, Name};

use super::{Policy, Setting, targets};
use crate::engine::reader::Reader;
use crate::engine::task::{Claim, Topic};
use crate::fault::Fault;

/// Whether a policy of one kind can target an object of another, or else the kinds that it can.
pub(super) fn check_kind(policy: Kind, target: Option<Kind>) -> Result<(), &'static str> {
    let (fits, kinds): (fn(Kind) -> bool, _) = match policy {
        Kind::GatewayPolicy => (Kind::is_parent, "a Gateway or a ListenerSet"),
        Kind::XTelemetryPolicy => (|kind| kind == Kind::Gateway, "a Gateway"),
        Kind::RoutePolicy | Kind::AccessPolicy => {
            (|kind| kind.is_parent() || kind.is_route(), "a Gateway, a ListenerSet or a route")
        }
        Kind::ExtensionPolicy => (
            |kind| kind.is_parent() || matches!(kind, Kind::HttpRoute | Kind::GrpcRoute),
            "a Gateway, a ListenerSet, an HTTPRoute or a GRPCRoute",
        ),
        _ => (Kind::is_backend, "a Service, a ServiceImport or an XBackend"),
    };
    if target.is_some_and(fits) { Ok(()) } else { Err(kinds) }
}

/// The policies of the wanted kinds that name exactly this target and section, the oldest first.
fn naming<'a>(
    reader: &Reader<'a>,
    target: &Key,
    section: Option<&str>,
    wanted: impl Fn(Kind) -> bool,
) -> Vec<&'a Key> {
    let names_it = |reference: &TargetRef| {
        reference.section_name.as_deref() == section
            && reference.key(&target.namespace).as_ref() == Ok(target)
    };
    let policies = reader.members(Topic::PoliciesOfTarget(target.clone())).filter(|key| wanted(key.kind));
    let mut policies: Vec<&Object> = policies
        .filter_map(|key| reader.object(key))
        .filter(|policy| targets(policy).iter().any(names_it))
        .collect();
    policies.sort_by_cached_key(|policy| policy.seniority());
    policies.into_iter().map(|policy| &policy.key).collect()
}

/// The oldest policy of a kind that names exactly this target and section, valid or not.
pub(super) fn winner<'a>(
    reader: &Reader<'a>,
    kind: Kind,
    target: &Key,
    section: Option<&str>,
) -> Option<&'a Key> {
    naming(reader, target, section, |each| each == kind).first().copied()
}

/// The one that holds for a section of a backend: its own policy, or else the whole backend's.
pub(crate) fn holder<'a>(
    reader: &Reader<'a>,
    kind: Kind,
    target: &Key,
    section: Option<&str>,
) -> Option<&'a Key> {
    winner(reader, kind, target, section).or_else(|| winner(reader, kind, target, None))
}

pub(crate) fn effective<'a>(
    reader: &Reader<'a>,
    kind: Kind,
    target: &Key,
    section: Option<&str>,
) -> Option<&'a Result<Setting, Fault>> {
    Some(&Policy::read(reader, holder(reader, kind, target, section)?)?.setting)
}

/// Whether any BackendPolicy of a section or its backend does, even one that gives way to another.
pub(crate) fn asks_for_tls(reader: &Reader<'_>, target: &Key, section: Option<&str>) -> bool {
    let all = [section, None]
        .into_iter()
        .flat_map(|section| naming(reader, target, section, |kind| kind == Kind::BackendPolicy));
    all.filter_map(|key| Policy::read(reader, key)).any(|policy| policy.asks_for_tls)
}

/// Adds the inherited policies of exactly this target and section to those `above` it: every
/// AccessPolicy, and the oldest of each other kind.
pub(crate) fn attached(reader: &Reader<'_>, above: &[Key], target: &Key, section: Option<&str>) -> Vec<Key> {
    let (mut chain, mut kinds) = (above.to_vec(), BTreeSet::new());
    let fits = |kind: Kind| kind.is_inherited() && check_kind(kind, Some(target.kind)).is_ok();
    for key in naming(reader, target, section, fits) {
        if kinds.insert(key.kind) || key.kind == Kind::AccessPolicy {
            chain.push(key.clone());
        }
    }
    chain
}

/// Returns the names by which a listener or a rule has these policies, which it then `uses`.
pub(crate) fn employ(reader: &Reader<'_>, policies: &[Key], uses: &mut BTreeSet<Topic>) -> Vec<Name> {
    let mut names = Vec::new();
    // Each is read so as to wait for what it waits for.
    for (key, policy) in policies.iter().filter_map(|key| Some((key, Policy::read(reader, key)?))) {
        if key.kind.is_frontend() {
            uses.extend(policy.uses.iter().cloned());
        } else {
            uses.insert(Topic::GatewaysOfPolicy(key.clone()));
            names.push(key.config_name());
        }
    }
    names
}

/// Notes which of a listener's or a rule's `own` policies, and of those `above`, give way to another.
pub(crate) fn note_overrides(reader: &Reader<'_>, above: &[Key], own: &[Key], claims: &mut Vec<Claim>) {
    let read = |key| Some((key, Policy::read(reader, key)?));
    for kind in [Kind::GatewayPolicy, Kind::RoutePolicy] {
        if !own.iter().any(|key| key.kind == kind) {
            continue;
        }
        let chain = above.iter().chain(own).filter(|key| key.kind == kind).filter_map(read);
        let chain: Vec<_> = chain.filter(|(_, policy)| policy.setting.is_ok()).collect();
        for field in chain.iter().flat_map(|(_, policy)| &policy.fields) {
            let setters = chain.iter().filter(|(_, policy)| policy.fields.contains(field));
            let is_enforced =
                |(_, policy): &&(&Key, &Policy)| policy.shaping().is_some_and(|shaping| shaping.enforced);
            let Some((winner, _)) = ir::decisive(setters.clone(), is_enforced) else { continue };
            for (loser, _) in setters.filter(|(key, _)| key != winner) {
                let claim = Claim::Member(Topic::Overriders((*loser).clone()), (*winner).clone());
                claims.extend((!claims.contains(&claim)).then_some(claim));
            }
        }
    }
}
