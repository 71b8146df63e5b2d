//! QUIC ports while their proxy stops.
//!
//! UDP has no packet that opens a connection. So kube-proxy and load balancers send a new QUIC
//! connection wherever the last one from the same address and port went, even to a pod that is
//! stopping. They forget that only once the pod fails its probe, which it must not do while it has
//! QUIC connections. If those take long to end, the ports therefore take new clients again, since
//! no other proxy can.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Port;
use super::quic::{Endpoints, QuicPort};
use super::quic_connections::QuicConnections;
use crate::limits;

/// A QUIC port that has been closed, and may still have connections.
pub(crate) struct DrainingQuicPort {
    pub(super) tcp_port: Arc<Port>,
    pub(super) endpoints: Arc<Endpoints>,
    pub(super) may_reopen: bool,
}

/// Returns when every QUIC connection has ended. Those that are left at the deadline are closed,
/// since no kernel would tell their clients that the process has gone.
pub(crate) async fn drain_quic(
    ports: Vec<DrainingQuicPort>,
    connections: &QuicConnections,
    deadline: Instant,
) {
    let all_ended = || until(|| connections.is_empty());
    let last_close = deadline - limits::QUIC_DRAIN_PAUSE;
    loop {
        let reopen_at = Instant::now() + limits::QUIC_DRAIN_PAUSE;
        if reopen_at >= last_close {
            break;
        }
        if timeout_at(reopen_at, all_ended()).await.is_ok() {
            return;
        }
        // The new clients do not keep the ports open, or else the drain would never end early.
        let earlier = connections.mark();
        let reopened = reopen(&ports);
        _ = timeout_at(last_close, until(|| earlier.strong_count() == 0)).await;
        _ = spawn_blocking(move || drop(reopened)).await;
    }
    if timeout_at(deadline, all_ended()).await.is_err() {
        tracing::warn!("the drain timed out; closing the QUIC connections that are left");
        for port in &ports {
            port.endpoints.close_connections();
        }
        _ = timeout(limits::LINGER, all_ended()).await;
    }
}

fn reopen(ports: &[DrainingQuicPort]) -> Vec<QuicPort> {
    ports
        .iter()
        .filter(|port| port.may_reopen)
        .map(|port| QuicPort::open(port.endpoints.clone(), &port.tcp_port))
        .collect()
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(Duration::from_millis(10)).await;
    }
}
