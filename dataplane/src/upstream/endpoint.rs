//! One address that a backend can be reached at: its identity, its load and its ejection.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use propylon_ir::fleet::Remote;
use propylon_ir::{self as ir, Name};
use tokio::time::sleep;

use super::dialer::Dialer;
use super::health_epoch;
use super::readmission::{self, Handshake, Probed, probe};
use super::silence::SilenceProbe;
use crate::telemetry;

/// An ejected endpoint is probed this often. The pause doubles, up to the longest, each time that
/// it hangs in a handshake.
pub(super) const RETRY_EVERY: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The first pause of one that takes connections and drops requests. Only a request can show that
/// it has recovered, and it must be back in use within 2 s of that, so this does not grow.
const AFTER_FAILURES: Duration = Duration::from_secs(1);
/// Without `outlierDetection`, it is ejected after so many requests in a row that it has not
/// answered.
const FAILURES: u32 = 5;

pub(crate) struct Endpoint {
    /// No other endpoint of this process has had it, and pools go by it. So a connection never
    /// serves another identity, nor an address that has left the config and come back as another
    /// pod's.
    pub(super) id: u64,
    pub address: SocketAddr,
    /// The SPIFFE ID that it must prove, if it is a meshed pod or an east-west gateway.
    pub identity: Option<Name>,
    /// This is set if it is in another member of the fleet.
    pub remote: Option<Box<RemoteEndpoint>>,
    location: Mutex<Option<Box<EndpointLocation>>>,
    in_flight: AtomicU32,
    /// The requests since the last one that it answered.
    failures: AtomicU32,
    ejected: AtomicBool,
    ejection_cause: Mutex<ErrorKind>,
}

pub(crate) struct RemoteEndpoint {
    pub(super) path: Arc<Remote>,
    pub(super) silence: SilenceProbe,
    pub(super) neighbours: Arc<Neighbours>,
}

/// The endpoints of all backends that are in one other cluster.
pub(super) type Neighbours = Mutex<Vec<Weak<Endpoint>>>;

/// Where an endpoint runs, for the log.
#[derive(Clone, Default)]
pub(super) struct EndpointLocation {
    pub cluster: Option<Name>,
    pub zone: Option<Name>,
}

impl Endpoint {
    /// A remote endpoint needs its `neighbours`.
    pub(super) fn new(spec: &ir::Endpoint, neighbours: Option<Arc<Neighbours>>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let remote = spec
            .remote
            .clone()
            .zip(neighbours)
            .map(|(path, neighbours)| RemoteEndpoint {
                path,
                neighbours,
                silence: SilenceProbe::default(),
            });
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            address: spec.address,
            identity: spec.identity.clone(),
            remote: remote.map(Box::new),
            location: Mutex::default(),
            in_flight: AtomicU32::new(0),
            failures: AtomicU32::new(0),
            ejected: AtomicBool::new(false),
            ejection_cause: Mutex::new(ErrorKind::Other),
        }
    }

    /// Several backends may list one endpoint, and one that does not know where it is leaves what
    /// another has said.
    pub(super) fn update_location(&self, spec: &ir::Endpoint) {
        if spec.cluster.is_some() || spec.zone.is_some() {
            *self.location.lock() = Some(Box::new(EndpointLocation {
                cluster: spec.cluster.clone(),
                zone: spec.zone.clone(),
            }));
        }
    }

    pub(super) fn path(&self) -> Option<Arc<Remote>> {
        Some(self.remote.as_ref()?.path.clone())
    }

    pub(super) fn is_east_west(&self) -> bool {
        let remote = self.remote.as_deref();
        remote.is_some_and(|remote| matches!(*remote.path, Remote::EastWest(_)))
    }

    pub(super) fn location(&self) -> EndpointLocation {
        self.location.lock().as_deref().cloned().unwrap_or_default()
    }

    pub(super) fn begin_request(&self) {
        self.in_flight.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn end_request(&self) {
        self.in_flight.fetch_sub(1, Ordering::Relaxed);
    }

    pub(super) fn in_flight(&self) -> u32 {
        self.in_flight.load(Ordering::Relaxed)
    }

    pub(super) fn is_ejected(&self) -> bool {
        self.ejected.load(Ordering::Relaxed)
    }

    pub(super) fn answered(&self) {
        if self.failures.load(Ordering::Relaxed) > 0 {
            self.failures.store(0, Ordering::Relaxed);
        }
    }

    /// Counts a request that it has not answered. That may have been the request's doing, so only a
    /// run of them ejects it, and only if `may_eject` agrees.
    pub(super) fn failed(self: &Arc<Self>, may_eject: impl FnOnce() -> bool) {
        if self.is_ejected() {
            return;
        }
        let failures = self.failures.fetch_add(1, Ordering::Relaxed) + 1;
        if failures >= FAILURES && may_eject() {
            self.eject(ErrorKind::UnexpectedEof, AFTER_FAILURES, None);
        }
    }

    /// Ejects it, unless the error is ours (no descriptors) or a TLS policy's, which other routes
    /// may not share.
    pub fn failed_to_connect(self: &Arc<Self>, error: &io::Error, handshake: Handshake) {
        if matches!(
            error.kind(),
            ErrorKind::ConnectionRefused
                | ErrorKind::ConnectionReset
                | ErrorKind::BrokenPipe
                | ErrorKind::UnexpectedEof
                | ErrorKind::TimedOut
                | ErrorKind::HostUnreachable
                | ErrorKind::NetworkUnreachable
        ) {
            self.eject(error.kind(), RETRY_EVERY, Some(handshake));
        }
    }

    pub(super) fn went_silent(self: &Arc<Self>) {
        self.eject(ErrorKind::TimedOut, RETRY_EVERY, None);
    }

    /// Ejects it until [`Self::resume`], unless it is ejected already. The caller advances the
    /// health epoch after either.
    pub(super) fn suspend(&self) -> bool {
        let is_new = !self.ejected.swap(true, Ordering::Relaxed);
        if is_new {
            *self.ejection_cause.lock() = ErrorKind::TimedOut;
        }
        is_new
    }

    pub(super) fn resume(&self) {
        self.ejected.store(false, Ordering::Relaxed);
    }

    /// Returns why it was last ejected, in words that a count of endpoints can follow.
    pub(super) fn ejection_cause(&self) -> &'static str {
        match *self.ejection_cause.lock() {
            ErrorKind::ConnectionRefused => "connection refused by",
            ErrorKind::TimedOut => "connection timed out to",
            ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => "no route to",
            _ => "connection closed without an answer by",
        }
    }

    fn eject(self: &Arc<Self>, cause: ErrorKind, pause: Duration, handshake: Option<Handshake>) {
        if self.ejected.swap(true, Ordering::Relaxed) {
            return;
        }
        *self.ejection_cause.lock() = cause;
        health_epoch::advance();
        let endpoint = self.address;
        let location = self.location();
        telemetry::warn_or_debug!(
            %endpoint,
            cluster = location.cluster.as_deref(),
            zone = location.zone.as_deref(),
            %cause,
            "ejected an endpoint until it takes connections again",
        );
        let handshake = handshake.map(Arc::new);
        let dialer = Dialer {
            remote: self.path(),
            ..Dialer::plain(self.identity.clone(), readmission::CONNECT_TIMEOUT)
        };
        tokio::spawn(readmit(Arc::downgrade(self), pause, move || {
            probe(endpoint, dialer.clone(), handshake.clone())
        }));
    }
}

async fn readmit<F: Future<Output = Probed>>(
    endpoint: Weak<Endpoint>,
    mut pause: Duration,
    probe: impl Fn() -> F,
) {
    loop {
        sleep(pause).await;
        if endpoint.strong_count() == 0 {
            return;
        }
        pause = match probe().await {
            Probed::Unreachable => RETRY_EVERY,
            Probed::Hung => (2 * pause).min(LONGEST_PAUSE),
            Probed::Alive => break,
        };
    }
    if let Some(endpoint) = endpoint.upgrade() {
        endpoint.resume();
        health_epoch::advance();
        tracing::debug!(endpoint = %endpoint.address, "an ejected endpoint is back");
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use tokio::time::Instant;

    use super::*;

    fn endpoint() -> Arc<Endpoint> {
        Arc::new(Endpoint::new(
            &SocketAddr::from(([127, 0, 0, 1], 1)).into(),
            None,
        ))
    }

    #[tokio::test(start_paused = true)]
    async fn one_that_hangs_is_tried_ever_less_often_and_stays_out_meanwhile() {
        let endpoint = endpoint();
        endpoint.ejected.store(true, Ordering::Relaxed);
        let began = Instant::now();
        let times = Mutex::new(Vec::new());
        readmit(Arc::downgrade(&endpoint), RETRY_EVERY, || {
            assert!(endpoint.is_ejected());
            let mut times = times.lock();
            times.push(began.elapsed().as_secs());
            ready(if times.len() < 8 {
                Probed::Hung
            } else {
                Probed::Alive
            })
        })
        .await;
        assert_eq!(*times.lock(), [0, 1, 3, 7, 15, 31, 61, 91]);
        assert!(!endpoint.is_ejected());
    }

    #[tokio::test]
    async fn one_that_has_dropped_many_requests_is_still_readmitted() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = Arc::new(Endpoint::new(&listener.local_addr().unwrap().into(), None));
        endpoint.failures.store(100, Ordering::Relaxed);
        endpoint.failed(|| true);
        assert!(endpoint.is_ejected());
        let readmitted = async {
            while endpoint.is_ejected() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(LONGEST_PAUSE / 2, readmitted)
            .await
            .unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_run_of_failures_ejects_it_and_only_with_leave() {
        let endpoint = endpoint();
        for _ in 0..3 {
            for _ in 1..FAILURES {
                endpoint.failed(|| true);
            }
            endpoint.answered();
        }
        for _ in 0..FAILURES {
            endpoint.failed(|| false);
        }
        assert!(!endpoint.is_ejected());
        endpoint.failed(|| true);
        assert!(endpoint.is_ejected());
    }
}
