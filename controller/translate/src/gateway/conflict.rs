//! Finds conflicts and overlaps between the listeners of a Gateway and its ListenerSets.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use propylon_crds::{Key, Object};
use propylon_ir::Protocol;

use super::listener::Listener;
use super::parent::Parent;
use crate::db::index::Index;
use crate::db::query::Query;
use crate::db::reader::Reader;
use crate::output::ids::ListenerId;
use crate::output::workload::Port;
use crate::syntax::fault::Fault;
use crate::syntax::hostname;

/// It names only the losers and the first listener of each port, so that a new ListenerSet rarely
/// changes it.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Conflicts {
    pub lost: BTreeMap<ListenerId, Fault>,
    /// The ports of the listeners that remain.
    pub ports: BTreeMap<Port, FirstListener>,
    /// The ports that have an HTTPS listener.
    pub https_ports: BTreeSet<u16>,
}

/// The listener whose policies decide for a whole port.
#[derive(Debug, PartialEq)]
pub(crate) struct FirstListener {
    pub id: ListenerId,
    pub policies: Vec<Key>,
    /// Those of its policies that it has from its Gateway, if it is a ListenerSet's.
    pub inherited: Vec<Key>,
}

/// The conflicts between the listeners of a Gateway and its ListenerSets.
pub(crate) struct ConflictsQuery;

impl Query for ConflictsQuery {
    type Key = Key;
    type Value = Conflicts;
}

/// A Gateway's listeners whose TLS hostnames overlap.
pub(crate) struct OverlapsQuery;

impl Query for OverlapsQuery {
    type Key = Key;
    type Value = BTreeSet<ListenerId>;
}

impl Conflicts {
    pub fn read<'a>(reader: &Reader<'a>, gateway: &Key) -> Option<&'a Self> {
        reader.query::<ConflictsQuery>(gateway)
    }
}

/// The Gateway, and then its ListenerSets in order of precedence.
fn parents<'a>(reader: &Reader<'a>, gateway: &Key) -> Option<Vec<&'a Parent>> {
    let own = Parent::read(reader, gateway)?;
    let mut sets = reader.objects(Index::SetsOfGateway(gateway.clone()));
    sets.sort_by_cached_key(|set| set.precedence());
    Some(
        [own]
            .into_iter()
            .chain(sets.iter().filter_map(|set| Parent::read(reader, &set.key)))
            .collect(),
    )
}

fn binding<'a>(parent: &'a Parent, listener: &'a Listener) -> Option<Binding<'a>> {
    let protocol = listener.protocol?;
    let port = Port {
        number: listener.port,
        udp: protocol == Protocol::Udp,
    };
    Some(Binding {
        id: &listener.id,
        port,
        protocol,
        hostname: listener.hostname.as_deref(),
        policies: &listener.policies,
        inherited: &parent.gateway_policies,
    })
}

#[derive(Clone, Copy)]
struct Binding<'a> {
    id: &'a ListenerId,
    port: Port,
    protocol: Protocol,
    hostname: Option<&'a str>,
    policies: &'a [Key],
    inherited: &'a [Key],
}

impl Binding<'_> {
    fn as_first(&self) -> FirstListener {
        FirstListener {
            id: self.id.clone(),
            policies: self.policies.to_vec(),
            inherited: self.inherited.to_vec(),
        }
    }

    /// The message does not name the other listener, which may be another team's.
    fn clash(&self, other: &Self) -> Option<Fault> {
        let port = format!("port {}", self.port.number);
        let shareable =
            self.protocol == other.protocol || (self.protocol.is_tls() && other.protocol.is_tls());
        if self.id == other.id
            || self.port != other.port
            || (shareable && self.hostname != other.hostname)
        {
            None
        } else if self.protocol == other.protocol {
            Some(Fault::about(
                "HostnameConflict",
                port,
                "another listener has the same hostname. Change the port or the hostname.",
            ))
        } else {
            Some(Fault::about(
                "ProtocolConflict",
                port,
                "another listener uses it for another protocol. Change the port.",
            ))
        }
    }
}

/// Between parents the older one wins. Within one parent, neither listener does. Implicit listeners
/// come after all others.
pub(crate) fn conflicts(reader: &Reader<'_>, gateway: &Object) -> Option<Conflicts> {
    let parents = parents(reader, &gateway.key)?;
    let mut groups = Vec::new();
    for parent in &parents {
        groups.push(bindings(parent, false));
    }
    groups.push(bindings(parents.first()?, true));

    let mut lost = BTreeMap::new();
    let mut by_port: HashMap<Port, Binding<'_>> = HashMap::new();
    let mut by_hostname: HashMap<(Port, Option<&str>), Binding<'_>> = HashMap::new();
    for group in groups {
        let mut remaining = Vec::new();
        for binding in group {
            let earlier = [
                by_port.get(&binding.port),
                by_hostname.get(&(binding.port, binding.hostname)),
            ];
            if let Some(fault) = earlier
                .into_iter()
                .flatten()
                .find_map(|other| binding.clash(other))
            {
                lost.insert(binding.id.clone(), fault);
            } else {
                remaining.push(binding);
            }
        }
        for binding in &remaining {
            if let Some(fault) = remaining.iter().find_map(|sibling| binding.clash(sibling)) {
                lost.insert(binding.id.clone(), fault);
            } else {
                by_port.entry(binding.port).or_insert(*binding);
                by_hostname.insert((binding.port, binding.hostname), *binding);
            }
        }
    }
    let ports = by_port
        .into_iter()
        .map(|(port, first)| (port, first.as_first()))
        .collect();
    let https_ports = by_hostname
        .values()
        .filter(|binding| binding.protocol == Protocol::Https)
        .map(|binding| binding.port.number)
        .collect();
    Some(Conflicts {
        lost,
        ports,
        https_ports,
    })
}

fn bindings(parent: &Parent, are_implicit: bool) -> Vec<Binding<'_>> {
    parent
        .listeners
        .iter()
        .filter(|each| each.is_implicit() == are_implicit)
        .filter_map(|listener| binding(parent, listener))
        .collect()
}

/// The listeners that terminate TLS for hostnames that overlap another's on their port.
pub(crate) fn overlaps(reader: &Reader<'_>, gateway: &Object) -> Option<BTreeSet<ListenerId>> {
    let lost = &Conflicts::read(reader, &gateway.key)?.lost;
    let all = parents(reader, &gateway.key)?
        .into_iter()
        .flat_map(|parent| [bindings(parent, false), bindings(parent, true)])
        .flatten();
    let terminating = all.filter(|binding| {
        matches!(binding.protocol, Protocol::Https | Protocol::TlsTerminate)
            && !lost.contains_key(binding.id)
    });
    let all: HashMap<_, _> = terminating
        .map(|binding| {
            (
                (binding.port, binding.hostname.map(str::to_owned)),
                binding.id,
            )
        })
        .collect();
    let mut overlapping = BTreeSet::new();
    for ((port, name), id) in &all {
        let wider = name
            .iter()
            .flat_map(|name| hostname::wildcards_over(name).map(Some).chain([None]));
        for other in wider.filter_map(|wider| all.get(&(*port, wider))) {
            overlapping.extend([(*id).clone(), (*other).clone()]);
        }
    }
    Some(overlapping)
}
