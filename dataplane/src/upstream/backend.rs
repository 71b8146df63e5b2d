//! One port of a Service: its endpoints, and the choice among them.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use propylon_ir::{self as ir, Name};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::budget::Budget;
use super::health::{Health, Probe};
use super::{Endpoint, InFlight, Registry};
use crate::limits;
use crate::tls::Originator;

const DNS_REFRESH: Duration = Duration::from_secs(5);
const DNS_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Backend {
    pub name: Name,
    pub budget: Budget,
    members: ArcSwap<Members>,
    published: Notify,
    /// Updates and DNS meet here. Requests never do.
    config: Mutex<Config>,
}

#[derive(Default)]
pub(crate) struct Inputs {
    pub gateway: Arc<ir::Gateway>,
    pub spec: Arc<ir::Backend>,
    pub endpoints: Arc<ir::Endpoints>,
}

#[derive(Default)]
struct Config {
    inputs: Inputs,
    /// The last good answer for an ExternalName. `None` until the first lookup ends.
    resolved: Option<Vec<SocketAddr>>,
    dns: Option<AbortOnDropHandle<()>>,
}

/// A backend's endpoints and how to call them, which change together.
#[derive(Default)]
pub(crate) struct Members {
    pub http2: bool,
    pub tls: Option<Arc<Originator>>,
    /// It must be called over TLS, and cannot be.
    pub closed: bool,
    resolving: bool,
    all: Box<[Member]>,
}

struct Member {
    endpoint: Arc<Endpoint>,
    health: Option<Arc<Health>>,
}

impl Backend {
    pub fn new(name: Name) -> Self {
        Self {
            name,
            budget: Budget::default(),
            members: ArcSwap::default(),
            published: Notify::new(),
            config: Mutex::default(),
        }
    }

    pub fn configure(self: &Arc<Self>, inputs: Inputs, registry: &Arc<Registry>) {
        let mut config = self.config.lock();
        if config.inputs.endpoints.external != inputs.endpoints.external {
            let follow = |external| {
                registry.runtime.spawn(follow_dns(Arc::downgrade(self), external, registry.clone()))
            };
            config.dns = inputs.endpoints.external.clone().map(follow).map(AbortOnDropHandle::new);
            config.resolved = None;
        }
        config.inputs = inputs;
        self.publish(&config, registry);
    }

    fn publish(&self, config: &Config, registry: &Registry) {
        let Inputs { gateway, spec, endpoints } = &config.inputs;
        let tls = spec
            .tls
            .as_ref()
            .map(|tls| registry.originator(tls, gateway.client_certificate.as_ref()))
            .transpose();
        let tls = tls.inspect_err(|cause| {
            tracing::error!(backend = &*self.name, cause, "its TLS policy cannot be used")
        });
        let closed = spec.closed || tls.is_err() || (spec.tls.is_some() && gateway.backend_tls_closed);
        let tls = tls.ok().flatten();
        let member = |address: &SocketAddr| Member {
            endpoint: registry.endpoint(*address),
            health: spec
                .health_check
                .as_ref()
                .filter(|_| !closed)
                .map(|check| registry.health(Probe::new(*address, check, tls.as_ref(), spec.http2))),
        };
        let all = endpoints.addresses.iter().chain(config.resolved.iter().flatten()).map(member).collect();
        let resolving = config.dns.is_some() && config.resolved.is_none();
        self.members.store(Arc::new(Members { http2: spec.http2, tls, closed, resolving, all }));
        self.published.notify_waiters();
    }

    /// The present members, which may be none while a name is first looked up.
    pub fn members_now(&self) -> Arc<Members> {
        self.members.load_full()
    }

    /// The first requests to an ExternalName wait for DNS rather than fail.
    pub async fn members(&self) -> Arc<Members> {
        let members = self.members_now();
        if !members.resolving {
            return members;
        }
        let resolved = async {
            loop {
                let published = self.published.notified();
                if !self.members.load().resolving {
                    return;
                }
                published.await;
            }
        };
        _ = Box::pin(timeout(limits::CONNECT_TIMEOUT, resolved)).await;
        self.members_now()
    }

    pub fn endpoint_states(&self) -> Vec<&'static str> {
        let state = |member: &Member| match (member.is_healthy(), member.endpoint.is_ejected()) {
            (false, _) => "unhealthy",
            (true, true) => "ejected",
            (true, false) => "healthy",
        };
        self.members.load().all.iter().map(state).collect()
    }
}

impl Member {
    fn is_healthy(&self) -> bool {
        self.health.as_ref().is_none_or(|health| health.passes())
    }
}

impl Members {
    pub fn serves(&self, address: SocketAddr) -> bool {
        self.all.iter().any(|member| member.endpoint.address == address && member.is_healthy())
    }

    /// The less loaded of two endpoints, drawn at random from those that pass their check and are not
    /// in `tried`. Ejected ones are drawn only if there are no others.
    pub fn pick(&self, tried: &[SocketAddr]) -> Option<InFlight> {
        let allowed = |member: &&Member| member.is_healthy() && !tried.contains(&member.endpoint.address);
        let good = |member: &&Member| allowed(member) && !member.endpoint.is_ejected();
        // While most endpoints are good, a draw costs the same however many there are.
        let drawn = draw_two(&self.all).filter(|(first, second)| good(first) && good(second));
        let among = |wanted: &dyn Fn(&&Member) -> bool| {
            draw_two(&self.all.iter().filter(wanted).collect::<Vec<_>>()).map(|(a, b)| (*a, *b))
        };
        let (first, second) = drawn.or_else(|| among(&good)).or_else(|| among(&allowed))?;
        Some(if second.endpoint.load() < first.endpoint.load() { second } else { first }.endpoint.begin())
    }
}

/// Two that differ, unless there is only one.
fn draw_two<T>(all: &[T]) -> Option<(&T, &T)> {
    if let [] | [_] = all {
        return all.first().map(|only| (only, only));
    }
    let first = fastrand::usize(..all.len());
    all.get(first).zip(all.get((first + fastrand::usize(1..all.len())) % all.len()))
}

async fn follow_dns(backend: Weak<Backend>, external: ir::External, registry: Arc<Registry>) {
    let mut failing = false;
    loop {
        let found = tokio::net::lookup_host((external.host.as_str(), external.port)).await;
        if let (Err(error), false) = (&found, failing) {
            tracing::warn!(host = external.host, %error, "cannot resolve an ExternalName; keeping its last addresses");
        }
        failing = found.is_err();
        if let Some(backend) = backend.upgrade() {
            let mut config = backend.config.lock();
            let addresses = found
                .map(|found| callable(found, &external))
                .ok()
                .or_else(|| config.resolved.clone())
                .unwrap_or_default();
            if config.inputs.endpoints.external.as_ref() == Some(&external)
                && config.resolved.as_ref() != Some(&addresses)
            {
                config.resolved = Some(addresses);
                backend.publish(&config, &registry);
            }
        }
        sleep(if failing { DNS_RETRY } else { DNS_REFRESH }).await;
    }
}

fn callable(found: impl Iterator<Item = SocketAddr>, external: &ir::External) -> Vec<SocketAddr> {
    let mut addresses: Vec<_> =
        found.filter(|address| external.allow_local || !ir::is_local(address.ip())).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenants_name_that_resolves_to_a_local_address_is_not_called() {
        let found = || {
            ["127.0.0.1:80", "169.254.0.9:80", "[::ffff:127.0.0.1]:80", "192.0.2.1:80"]
                .map(|each| each.parse().unwrap())
                .into_iter()
        };
        let mut external = ir::External { host: "example.com".into(), port: 80, allow_local: false };
        assert_eq!(callable(found(), &external), ["192.0.2.1:80".parse().unwrap()]);
        external.allow_local = true;
        assert_eq!(callable(found(), &external).len(), 4);
    }
}
