//! The end of a proxy: its ports close, and what is in flight finishes.

use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use crate::limits;
use crate::server::{BoundPort, DrainingQuicPort, Workers, drain_quic};

pub struct DrainTimes {
    /// How long the proxy has gone on accepting after it was told to stop.
    pub delay: Duration,
    pub timeout: Duration,
}

/// The ports that are still needed once the TCP ports have closed.
#[derive(Default)]
pub(super) struct DrainingPorts {
    pub quic: Vec<DrainingQuicPort>,
    /// kube-proxy moves their flows to other pods only after this one has failed its probe.
    pub udp: Vec<BoundPort>,
}

impl DrainingPorts {
    /// Returns when every connection has ended, or the time is up.
    pub async fn drain(self, workers: &Workers, times: DrainTimes) {
        let deadline = Instant::now() + times.timeout;
        drain_quic(self.quic, &workers.quic_connections, deadline).await;
        if !self.udp.is_empty() {
            // Without a delay, nothing is in front of the proxy that could move a flow.
            let linger = times.delay.min(limits::UDP_DRAIN_LINGER);
            sleep_until(deadline.min(Instant::now() + linger)).await;
            _ = spawn_blocking(move || drop(self.udp)).await;
        }
        workers.until_idle(deadline - Instant::now()).await;
    }
}
