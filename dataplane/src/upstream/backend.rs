//! One port of a Service: its endpoints as they change, and the state that outlasts them.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::HeaderValue;
use parking_lot::Mutex;
use propylon_ir::{self as ir, Name};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::backend_state::{BackendState, LazyState};
use super::circuit_breaker::Permit;
use super::retry_budget::RetryBudget;
use super::tunnel::Tunnel;
use super::{BackendInputs, EndpointSet, Registry, dns};
use crate::error::{BuildError, Failure};
use crate::limits;
use crate::net::BufferedSocket;
use crate::overload::{BackendDescriptors, DescriptorGuard};

pub(crate) type Backends = HashMap<Name, Arc<Backend>>;

/// Finds the service that a policy or a filter calls.
pub(crate) fn required_backend(
    backends: &Backends,
    name: &Name,
) -> Result<Arc<Backend>, BuildError> {
    backends
        .get(name)
        .cloned()
        .ok_or_else(|| BuildError::MissingBackend(name.clone()))
}

pub(crate) struct Backend {
    pub name: Name,
    pub retry_budget: RetryBudget,
    pub(super) descriptors: BackendDescriptors,
    pub(super) lazy_state: LazyState,
    endpoints: ArcSwap<EndpointSet>,
    published: Notify,
    /// Updates and DNS lookups take this lock. Requests never do.
    config: Mutex<Config>,
}

#[derive(Default)]
struct Config {
    inputs: BackendInputs,
    dns: Option<Box<DnsWatch>>,
}

/// Follows an outside host in DNS, until it is dropped.
struct DnsWatch {
    /// The last good answer. It is `None` until the first lookup ends.
    resolved: Option<Vec<ir::Endpoint>>,
    _task: AbortOnDropHandle<()>,
}

/// Room under a backend's circuit breaker, and a descriptor, as far as a request needs them.
pub(crate) struct Admission {
    _permit: Option<Permit>,
    _descriptor: Option<DescriptorGuard>,
}

impl Backend {
    pub fn new(name: Name) -> Self {
        Self {
            name,
            retry_budget: RetryBudget::default(),
            descriptors: BackendDescriptors::default(),
            lazy_state: LazyState::default(),
            endpoints: ArcSwap::default(),
            published: Notify::new(),
            config: Mutex::default(),
        }
    }

    /// Makes a backend for an outside host that no route names, such as the rate limit store.
    pub fn external(host: ir::External, tls: bool, registry: &Arc<Registry>) -> Arc<Self> {
        Self::reached(host, tls, None, registry)
    }

    /// Does the same, but goes through `HTTPS_PROXY` where that applies.
    pub fn external_via_proxy(
        host: ir::External,
        tls: bool,
        registry: &Arc<Registry>,
    ) -> Arc<Self> {
        let proxy = if tls && registry.may_call(&host) {
            Tunnel::to(&host.host, host.port)
        } else {
            None
        };
        Self::reached(host, tls, proxy, registry)
    }

    fn reached(
        host: ir::External,
        tls: bool,
        proxy: Option<(ir::External, Tunnel)>,
        registry: &Arc<Registry>,
    ) -> Arc<Self> {
        let backend = Arc::new(Self::new(format!("{}:{}", host.host, host.port).into()));
        let mut spec = ir::Backend::default();
        if tls {
            spec.tls = Some(Box::new(ir::BackendTls {
                hostname: host.host.clone(),
                ..ir::BackendTls::default()
            }));
        }
        let (next_hop, tunnel) = match proxy {
            Some((proxy, tunnel)) => (proxy, Some(Arc::new(tunnel))),
            None => (host, None),
        };
        let endpoints = ir::Endpoints {
            external: Some(next_hop.into()),
            ..ir::Endpoints::default()
        };
        let inputs = BackendInputs {
            tunnel,
            spec: spec.into(),
            endpoints: endpoints.into(),
            ..BackendInputs::default()
        };
        backend.configure(inputs, registry);
        backend
    }

    pub(super) fn state(&self) -> &BackendState {
        self.lazy_state.get()
    }

    pub fn configure(self: &Arc<Self>, inputs: BackendInputs, registry: &Arc<Registry>) {
        let mut config = self.config.lock();
        if config.inputs.endpoints.external != inputs.endpoints.external {
            let external = inputs.endpoints.external.as_deref();
            config.dns = None;
            // The far end of a tunnel has been checked already.
            match external {
                Some(external) if inputs.tunnel.is_some() || registry.may_call(external) => {
                    config.dns = Some(Box::new(self.follow_dns(external.clone(), registry)));
                }
                Some(external) => tracing::error!(
                    host = external.host,
                    "the hub's config names a host that this member's allowedExternalHosts lacks",
                ),
                None => {}
            }
        }
        let limits = breaker_limits(&inputs);
        if limits != breaker_limits(&config.inputs) {
            self.state().breaker.resize(limits.unwrap_or_default());
        }
        config.inputs = inputs;
        self.publish(&config, registry);
    }

    fn follow_dns(self: &Arc<Self>, external: ir::External, registry: &Arc<Registry>) -> DnsWatch {
        let backend = Arc::downgrade(self);
        let shared = registry.clone();
        let task = dns::follow(external, move |external, found| {
            if let Some(backend) = backend.upgrade() {
                backend.set_resolved(external, found, &shared);
            }
        });
        DnsWatch {
            resolved: None,
            _task: AbortOnDropHandle::new(registry.runtime.spawn(task)),
        }
    }

    /// Takes the result of a lookup. One that failed leaves the last addresses.
    fn set_resolved(
        &self,
        external: &ir::External,
        found: Option<Vec<SocketAddr>>,
        registry: &Registry,
    ) {
        let mut config = self.config.lock();
        if config.inputs.endpoints.external.as_deref() != Some(external) {
            return;
        }
        let Some(dns) = &mut config.dns else {
            return;
        };
        let endpoints = match found {
            Some(addresses) => addresses.into_iter().map(ir::Endpoint::from).collect(),
            None => dns.resolved.clone().unwrap_or_default(),
        };
        if dns.resolved.as_ref() != Some(&endpoints) {
            dns.resolved = Some(endpoints);
            self.publish(&config, registry);
        }
    }

    fn publish(&self, config: &Config, registry: &Registry) {
        let resolved = config.dns.as_ref().and_then(|dns| dns.resolved.as_ref());
        let endpoints = resolved.unwrap_or(&config.inputs.endpoints.serving);
        let mut set = EndpointSet::new(
            &self.name,
            &config.inputs,
            endpoints,
            &self.endpoints.load(),
            registry,
        );
        set.resolving = config.dns.is_some() && resolved.is_none();
        self.endpoints.store(Arc::new(set));
        self.published.notify_waiters();
    }

    /// Returns the present endpoints, which may be none while a name is first looked up.
    pub fn endpoints(&self) -> Arc<EndpointSet> {
        self.endpoints.load_full()
    }

    /// The first requests to an outside host wait for DNS rather than fail.
    async fn resolved_endpoints(&self) -> Arc<EndpointSet> {
        _ = timeout(limits::CONNECT_TIMEOUT, self.until(|set| !set.resolving)).await;
        self.endpoints()
    }

    /// Returns the Host under which it is called, if it is an outside host.
    pub fn external_host(&self) -> Option<HeaderValue> {
        self.endpoints().external_host.as_deref()?.parse().ok()
    }

    /// Waits for room under its circuit breaker, if it has one, and returns its endpoints as they
    /// are by then. Over HTTP/2 a request shares its connection, and so needs none.
    pub async fn admit(
        &self,
        needs_connection: impl Fn(&EndpointSet) -> bool,
    ) -> Result<(Arc<EndpointSet>, Admission), Failure> {
        // Both waits are rare, and are boxed so that other requests do not carry their state.
        let mut endpoints = self.endpoints();
        if endpoints.resolving {
            endpoints = Box::pin(self.resolved_endpoints()).await;
        }
        let mut permit = None;
        if endpoints.policy().breaker.is_some() {
            let entering = self.state().breaker.enter(needs_connection(&endpoints));
            let entered = Box::pin(timeout(endpoints.connect_timeout(), entering)).await;
            permit = Some(entered.ok().flatten().ok_or(Failure::Overloaded)?);
            endpoints = self.endpoints();
        }
        let admission = self.admission(permit, needs_connection(&endpoints))?;
        Ok((endpoints, admission))
    }

    /// Does the same for a datagram, which cannot wait.
    pub fn admit_now(&self) -> Result<(Arc<EndpointSet>, Admission), Failure> {
        let endpoints = self.endpoints();
        let mut permit = None;
        if endpoints.policy().breaker.is_some() {
            permit = Some(
                self.state()
                    .breaker
                    .try_enter(true)
                    .ok_or(Failure::Overloaded)?,
            );
        }
        Ok((endpoints, self.admission(permit, true)?))
    }

    fn admission(
        &self,
        permit: Option<Permit>,
        needs_connection: bool,
    ) -> Result<Admission, Failure> {
        let mut descriptor = None;
        if needs_connection {
            descriptor = Some(self.descriptors.reserve().ok_or(Failure::ProxyOverloaded)?);
        }
        Ok(Admission {
            _permit: permit,
            _descriptor: descriptor,
        })
    }

    /// Opens a connection of the proxy's own, to any endpoint that takes it.
    pub async fn connect(&self) -> io::Result<BufferedSocket> {
        let set = self.resolved_endpoints().await;
        let mut last_error = io::Error::other("it has no address that may be called");
        if set.closed {
            return Err(last_error);
        }
        for member in &set.members {
            let dialer = set.dialer(&member.endpoint, None);
            match dialer.connect(member.endpoint.address, None).await {
                Ok(socket) => return Ok(socket),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    /// Returns those of the addresses that are its endpoints. If none is, it waits a moment for one.
    pub async fn own_endpoints(&self, addresses: &[SocketAddr]) -> Vec<SocketAddr> {
        let any_known = self.until(|set| addresses.iter().any(|address| set.has(*address)));
        if !addresses.is_empty() {
            _ = timeout(limits::NEW_ENDPOINT_TIMEOUT, any_known).await;
        }
        let set = self.endpoints();
        let known = addresses.iter().filter(|address| set.has(**address));
        known.copied().collect()
    }

    /// Returns once an endpoint has been out of the config for `grace` on end.
    pub async fn drained(&self, address: SocketAddr, grace: Duration) {
        loop {
            self.until(move |set| !set.has(address)).await;
            let returned = timeout(grace, self.until(move |set| set.has(address))).await;
            if returned.is_err() {
                return;
            }
        }
    }

    async fn until(&self, condition: impl Fn(&EndpointSet) -> bool) {
        loop {
            let published = self.published.notified();
            if condition(&self.endpoints.load()) {
                return;
            }
            published.await;
        }
    }
}

fn breaker_limits(inputs: &BackendInputs) -> Option<ir::CircuitBreaker> {
    inputs.spec.policy.as_ref()?.breaker
}
