//! The data plane as its process drives it: updates in, ports bound, and a drain at the end.

mod drain;
pub(crate) mod metrics;
pub(crate) mod scraped;
mod served;
pub(crate) mod traffic;

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use propylon_admin::{Chunks, Lines};
use propylon_ir::{Name, Report, TrafficEvent, Update};
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

pub use self::drain::DrainTimes;
use self::drain::DrainingPorts;
use self::scraped::Scraped;
use self::served::ServedGateway;
use crate::config::{Builder, Gateway};
use crate::net::PortSharing;
use crate::server::Workers;
use crate::upstream::Registry;
use crate::{filter, limits, telemetry};

/// Serves any number of Gateways on one set of workers.
#[derive(Clone)]
pub struct Proxy(Arc<Shared>);

struct Shared {
    workers: Arc<Workers>,
    registry: Arc<Registry>,
    /// Updates hold this lock. Anything else holds it only while it copies a list.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    gateways: BTreeMap<Name, ServedGateway>,
    is_draining: bool,
}

impl Proxy {
    /// Health checks and DNS run on the calling runtime, and traffic on `threads` new ones. The
    /// limit of the process's memory is in bytes, and by default its container's.
    pub fn start(
        threads: NonZeroUsize,
        memory_limit: Option<usize>,
        port_sharing: PortSharing,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            workers: Arc::new(Workers::start(threads, memory_limit, port_sharing)?),
            registry: Arc::new(Registry::new()),
            state: Mutex::default(),
        });
        tokio::spawn(maintain(Arc::downgrade(&shared)));
        Ok(Self(shared))
    }

    /// Applies an update atomically. A Gateway whose own resource is gone is no longer served.
    pub async fn apply(&self, gateway: Name, update: Update) -> Report {
        let shared = self.0.clone();
        spawn_blocking(move || shared.apply(&gateway, update))
            .await
            .expect("applying an update does not panic")
    }

    /// Returns a Gateway's ports that cannot be bound, each with the cause.
    pub fn faults(&self, gateway: &str) -> Vec<String> {
        let state = self.0.state.lock();
        state
            .gateways
            .get(gateway)
            .map(ServedGateway::faults)
            .unwrap_or_default()
    }

    /// Returns the lasting faults in each Gateway's traffic that are yet to be reported.
    pub fn take_events(&self) -> Vec<(Name, TrafficEvent)> {
        let mut events = Vec::new();
        for gateway in self.0.gateways() {
            for event in gateway.events.take() {
                events.push((gateway.name.clone(), event));
            }
        }
        events
    }

    /// Returns every Gateway's config, with its secrets redacted.
    pub fn dump(&self) -> Value {
        let state = self.0.state.lock();
        state
            .gateways
            .iter()
            .map(|(name, served)| (name.to_string(), served.config.dump()))
            .collect()
    }

    /// Returns every Gateway's metrics, as pieces of a page in Prometheus's text format.
    pub fn metrics(&self) -> Chunks {
        metrics::export(self.0.scrape())
    }

    /// Returns the lines of `/traffic`.
    pub fn traffic(&self) -> Lines {
        let shared = self.0.clone();
        traffic::watch(move || shared.scrape())
    }

    pub fn has_quic_connections(&self) -> bool {
        !self.0.workers.quic_connections.is_empty()
    }

    /// Stops accepting, and returns when every connection has ended or the time is up.
    pub async fn drain(&self, times: DrainTimes) {
        let shared = self.0.clone();
        if let Ok(ports) = spawn_blocking(move || shared.close_ports()).await {
            ports.drain(&self.0.workers, times).await;
        }
        _ = timeout(limits::LINGER, filter::batches_sent()).await;
        _ = spawn_blocking(telemetry::access_log::finish).await;
    }
}

impl Shared {
    fn apply(&self, name: &Name, update: Update) -> Report {
        let state = &mut *self.state.lock();
        let served = state
            .gateways
            .entry(name.clone())
            .or_insert_with(|| ServedGateway::new(name, &self.registry));
        let version = update.version;
        let refused = served.config.apply(update);
        if !state.is_draining {
            served.bind_ports(&self.workers);
        }
        let faults = served.faults();
        if served.config.is_empty() {
            state.gateways.remove(name);
        }
        Report {
            version,
            refused,
            faults,
            events: Vec::new(),
        }
    }

    fn scrape(&self) -> Vec<Scraped> {
        let state = self.state.lock();
        state
            .gateways
            .values()
            .map(|served| Scraped::of(&served.config))
            .collect()
    }

    fn close_ports(&self) -> DrainingPorts {
        let mut state = self.state.lock();
        state.is_draining = true;
        let mut draining = DrainingPorts::default();
        for served in state.gateways.values_mut() {
            served.close_ports(&mut draining);
        }
        draining
    }

    fn retry_ports(&self) {
        for served in self.state.lock().gateways.values_mut() {
            if !served.faults().is_empty() {
                served.bind_ports(&self.workers);
            }
        }
    }

    fn gateways(&self) -> Vec<Arc<Gateway>> {
        let state = self.state.lock();
        state
            .gateways
            .values()
            .map(|served| served.config.gateway().clone())
            .collect()
    }

    fn scan_for_events(&self) {
        for gateway in self.gateways() {
            gateway.events.scan(
                || self.read(&gateway, Builder::backends),
                |is_wanted| self.read(&gateway, |config| config.routes_to(is_wanted)),
            );
        }
    }

    fn read<T: Default>(&self, gateway: &Gateway, read: impl FnOnce(&Builder) -> T) -> T {
        match self.state.lock().gateways.get(&gateway.name) {
            Some(served) => read(&served.config),
            None => T::default(),
        }
    }
}

/// Does what no update and no request causes, once a second.
async fn maintain(shared: Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        _ = spawn_blocking(move || {
            shared.registry.prune();
            shared.scan_for_events();
            shared.retry_ports();
        })
        .await;
        sleep(Duration::from_secs(1)).await;
    }
}
