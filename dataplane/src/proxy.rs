//! The data plane as its process drives it: updates in, ports bound, and a drain at the end.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use propylon_ir::{Name, Report, Update};
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::config::Builder;
use crate::gateway::Gateway;
use crate::listen::{self, Address, Bound};
use crate::telemetry;
use crate::upstream::Registry;
use crate::workers::Workers;

/// Serves any number of Gateways on one set of workers.
#[derive(Clone)]
pub struct Proxy(Arc<Shared>);

pub(crate) struct Shared {
    workers: Arc<Workers>,
    pub registry: Arc<Registry>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub gateways: BTreeMap<Name, Served>,
    draining: bool,
}

pub(crate) struct Served {
    pub config: Builder,
    ports: BTreeMap<Address, Result<Bound, String>>,
}

impl Proxy {
    /// Health checks and DNS run on the calling runtime, and traffic on `threads` new ones.
    pub fn start(threads: NonZeroUsize) -> io::Result<Self> {
        let workers = Arc::new(Workers::start(threads)?);
        let shared =
            Arc::new(Shared { workers, registry: Arc::new(Registry::new()), state: Mutex::default() });
        telemetry::register(Arc::downgrade(&shared));
        tokio::spawn(tend(Arc::downgrade(&shared)));
        Ok(Self(shared))
    }

    /// Applies an update atomically. A Gateway whose own resource is gone is no longer served.
    pub async fn apply(&self, gateway: Name, update: Update) -> Report {
        let shared = self.0.clone();
        let apply = move || {
            let mut state = shared.state.lock();
            let served = state.gateways.entry(gateway.clone()).or_insert_with(|| Served {
                config: Builder::new(Arc::new(Gateway::new(gateway.clone())), shared.registry.clone()),
                ports: BTreeMap::new(),
            });
            let version = update.version;
            let refused = served.config.apply(update);
            state.bind(&gateway, &shared.workers);
            let faults = state.gateways.get(&gateway).map(Served::faults).unwrap_or_default();
            state.gateways.retain(|_, served| !served.config.is_empty());
            Report { version, refused, faults }
        };
        spawn_blocking(apply).await.expect("applying an update does not panic")
    }

    /// A Gateway's ports that cannot be bound, each with the cause.
    pub fn faults(&self, gateway: &str) -> Vec<String> {
        self.0.state.lock().gateways.get(gateway).map(Served::faults).unwrap_or_default()
    }

    /// Every Gateway's config, with its secrets redacted.
    pub fn dump(&self) -> Value {
        self.0
            .state
            .lock()
            .gateways
            .iter()
            .map(|(name, served)| (name.to_string(), served.config.dump()))
            .collect()
    }

    /// Stops accepting, and returns when every connection has ended or `patience` has run out.
    pub async fn drain(&self, patience: Duration) {
        let shared = self.0.clone();
        _ = spawn_blocking(move || {
            let mut state = shared.state.lock();
            state.draining = true;
            state.gateways.values_mut().for_each(|served| served.ports.clear());
        })
        .await;
        let idle = async {
            while self.0.workers.connections() > 0 {
                sleep(Duration::from_millis(10)).await;
            }
        };
        if timeout(patience, idle).await.is_err() {
            tracing::warn!(
                connections = self.0.workers.connections(),
                "the drain timed out; closing what is left"
            );
        }
    }
}

impl State {
    /// Closes the ports that a Gateway no longer wants, and binds those that it lacks.
    fn bind(&mut self, gateway: &Name, workers: &Arc<Workers>) {
        let Some(served) = self.gateways.get_mut(gateway).filter(|_| !self.draining) else { return };
        let wanted = served.config.addresses();
        served.ports.retain(|address, _| wanted.contains(address));
        for address in wanted {
            let known = served.ports.get(&address).map(Result::is_ok);
            if known == Some(true) {
                continue;
            }
            let place = format!("{}/{}", address.socket, if address.udp { "udp" } else { "tcp" });
            let bound = listen::listen(address, served.config.gateway(), workers)
                .map_err(|error| format!("cannot listen on {place}: {error}"));
            match &bound {
                Ok(_) => tracing::info!(%gateway, address = place, "listening"),
                Err(fault) if known.is_none() => {
                    tracing::error!(%gateway, "{fault}; trying again until it works")
                }
                Err(_) => {}
            }
            served.ports.insert(address, bound);
        }
    }
}

impl Served {
    fn faults(&self) -> Vec<String> {
        self.ports.values().filter_map(|port| port.as_ref().err().cloned()).collect()
    }
}

/// Binds again the ports that were taken, and forgets the endpoints that nothing uses.
async fn tend(shared: Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        _ = spawn_blocking(move || {
            shared.registry.prune();
            let mut state = shared.state.lock();
            let faulty = state.gateways.iter().filter(|(_, served)| !served.faults().is_empty());
            for gateway in faulty.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                state.bind(&gateway, &shared.workers);
            }
        })
        .await;
        sleep(Duration::from_secs(1)).await;
    }
}
