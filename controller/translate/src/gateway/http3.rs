//! Decides which ports serve HTTP/3.

use propylon_crds::Key;

use super::conflict::Conflicts;
use super::parent::Parent;
use crate::attach::merge;
use crate::db::reader::Reader;
use crate::output::workload::Port;
use crate::syntax::fault::Fault;

/// Returns whether a TCP port is served over QUIC too. It fails if a policy asks for that, and the
/// port cannot have it.
fn check_port(reader: &Reader<'_>, conflicts: &Conflicts, number: u16) -> Result<bool, Fault> {
    let Some(first) = conflicts.ports.get(&Port { number, udp: false }) else {
        return Ok(false);
    };
    if !conflicts.https_ports.contains(&number) {
        return Ok(false);
    }
    // A listener whose policies cannot be merged has a fault of its own.
    let Ok(Some(policy)) = merge::of_listener(reader, &first.policies, &first.inherited, None)
    else {
        return Ok(false);
    };
    if policy.http3 != Some(true) {
        return Ok(false);
    }
    let obstacle = if policy.reads_proxy_header() {
        "uses the PROXY protocol, and QUIC has no place for its header. Turn one of the two off."
    } else if conflicts.ports.contains_key(&Port { number, udp: true }) {
        "has a UDP listener too. Move that listener to another port."
    } else {
        return Ok(true);
    };
    let message = format!(
        "port {number} {obstacle} Until then, the port serves only TCP. \
         The policy's other fields apply."
    );
    Err(Fault::invalid("http3.enabled", message))
}

pub(super) fn is_served(reader: &Reader<'_>, conflicts: &Conflicts, number: u16) -> bool {
    check_port(reader, conflicts, number) == Ok(true)
}

/// Returns the UDP ports that HTTP/3 adds to a Gateway.
pub(super) fn udp_ports(reader: &Reader<'_>, conflicts: &Conflicts) -> Vec<Port> {
    let numbers = conflicts.https_ports.iter().copied();
    numbers
        .filter(|number| is_served(reader, conflicts, *number))
        .map(|number| Port { number, udp: true })
        .collect()
}

/// Checks each port for which a policy that turns HTTP/3 on decides, under one of its targets.
pub(crate) fn check_policy(reader: &Reader<'_>, policy: &Key, target: &Key) -> Result<(), Fault> {
    let parent = Parent::read(reader, target);
    let Some(conflicts) = parent.and_then(|parent| Conflicts::read(reader, &parent.gateway)) else {
        return Ok(());
    };
    for (port, first) in &conflicts.ports {
        if !port.udp && first.policies.contains(policy) {
            check_port(reader, conflicts, port.number)?;
        }
    }
    Ok(())
}
