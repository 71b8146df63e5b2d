//! A route's rule, ready to serve.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use propylon_ir::{self as ir, Name, Reference};

use super::Route;
use crate::error::BuildError;
use crate::filter::{EndpointPicker, ExternalAuth, RuleFilter, SessionPersistence};
use crate::telemetry::RouteStats;
use crate::upstream::{Backend, Backends};
use crate::weighted::WeightedSequence;

pub(crate) struct Rule {
    pub route: Arc<Route>,
    /// Its place in its route.
    pub index: usize,
    pub name: Option<String>,
    pub grpc: bool,
    pub forwarding: Forwarding,
    pub policies: Box<[Name]>,
    /// It has an ExternalAuth filter, or a backend with an endpoint picker.
    pub calls_service: bool,
    /// It fails some of its requests, or all, because of a fault in the config.
    pub is_invalid: bool,
    pub request_timeout: Option<Duration>,
    pub backend_timeout: Option<Duration>,
    pub retry: Option<Box<ir::Retry>>,
    pub backends: Box<[RuleBackend]>,
    /// The Gateways that may use it, if it is an east-west gateway's.
    pub callers: Box<[Name]>,
    filters: Box<[RuleFilter]>,
    sequence: WeightedSequence,
    /// It counts the rule's traffic if it has no backends.
    stats: OnceLock<Arc<RouteStats>>,
}

/// How a rule's requests reach their backend.
#[derive(Default)]
pub(crate) struct Forwarding {
    /// With the path as the client sent it.
    pub original_path: bool,
    /// With the client's `X-Request-ID`.
    pub request_id: bool,
    /// Over HTTP/2, whatever the backend says. That holds for every rule of a GRPCRoute.
    pub http2: bool,
}

impl Forwarding {
    #[inline]
    pub fn keeps_what_was_sent(&self) -> bool {
        self.original_path || self.request_id
    }
}

/// One of a rule's `backendRefs`.
pub(crate) struct RuleBackend {
    /// Its weight, plus the weights of those before it.
    cumulative_weight: u64,
    /// This is `None` if the reference is invalid.
    pub backend: Option<Arc<Backend>>,
    pub fallback: Box<[Arc<Backend>]>,
    pub session: Option<Box<SessionPersistence>>,
    pub picker: Option<Box<EndpointPicker>>,
    pub required_grant: Option<Box<Reference>>,
    filters: Box<[RuleFilter]>,
    stats: OnceLock<Arc<RouteStats>>,
    /// How often it has been drawn, if its rule has several backends.
    draws: AtomicU64,
}

impl Rule {
    pub(super) fn new(
        route: &Arc<Route>,
        index: usize,
        grpc: bool,
        spec: &ir::Rule,
        backends: &Backends,
    ) -> Result<Self, BuildError> {
        let mut compiled = Vec::with_capacity(spec.backends.len());
        let mut cumulative_weight = 0;
        for backend in &spec.backends {
            cumulative_weight += u64::from(backend.weight);
            compiled.push(RuleBackend::new(
                route,
                backend,
                cumulative_weight,
                backends,
            )?);
        }
        Ok(Self {
            name: spec.name.clone(),
            forwarding: Forwarding {
                original_path: spec.forward_original_path,
                request_id: spec.accept_request_id,
                http2: grpc || spec.http2,
            },
            policies: spec.policies.clone().into(),
            calls_service: has_external_auth(spec)
                || spec.backends.iter().any(|each| each.picker.is_some()),
            is_invalid: is_invalid(spec),
            request_timeout: spec.request_timeout_ms.map(Duration::from_millis),
            backend_timeout: spec.backend_timeout_ms.map(Duration::from_millis),
            retry: spec.retry.clone(),
            backends: compiled.into(),
            callers: spec.callers.clone(),
            filters: compile_filters(&spec.filters, backends)?,
            stats: if spec.backends.is_empty() {
                carried_over(route, None)
            } else {
                OnceLock::new()
            },
            ..Self::invalid(route, index, grpc)
        })
    }

    /// Makes a rule that fails every request.
    pub(super) fn invalid(route: &Arc<Route>, index: usize, grpc: bool) -> Self {
        Self {
            route: route.clone(),
            index,
            name: None,
            grpc,
            forwarding: Forwarding::default(),
            policies: Box::default(),
            calls_service: false,
            is_invalid: true,
            request_timeout: None,
            backend_timeout: None,
            retry: None,
            backends: Box::default(),
            callers: Box::default(),
            filters: Box::default(),
            sequence: WeightedSequence::default(),
            stats: carried_over(route, None),
        }
    }

    pub fn has_backend(&self) -> bool {
        self.backends.iter().any(|each| each.backend.is_some())
    }

    /// Returns the index of one of its backends, by their weights.
    pub fn draw(&self) -> usize {
        let [_, .., last] = &*self.backends else {
            return 0;
        };
        let point = self.sequence.next(last.cumulative_weight);
        let drawn = self
            .backends
            .partition_point(|each| each.cumulative_weight <= point);
        if let Some(backend) = self.backends.get(drawn) {
            backend.draws.fetch_add(1, Ordering::Relaxed);
        }
        drawn
    }

    /// Returns how often each of its backends has been drawn.
    pub fn draws(&self) -> Vec<u64> {
        self.backends
            .iter()
            .map(|each| each.draws.load(Ordering::Relaxed))
            .collect()
    }

    /// Returns the counts of its route's traffic to one of its backends.
    #[inline]
    pub fn stats(&self, drawn: usize) -> &Arc<RouteStats> {
        let stats = self
            .backends
            .get(drawn)
            .map_or(&self.stats, |each| &each.stats);
        stats.get_or_init(|| {
            self.route
                .stats(self.backend(drawn).map(|backend| &backend.name))
        })
    }

    pub fn backend(&self, drawn: usize) -> Option<&Arc<Backend>> {
        self.backends.get(drawn)?.backend.as_ref()
    }

    /// Returns its own filters, and then those of one backend.
    pub fn filters_with(&self, drawn: usize) -> impl Iterator<Item = &RuleFilter> {
        let of_backend = self.backends.get(drawn).map(|backend| &*backend.filters);
        self.filters.iter().chain(of_backend.unwrap_or_default())
    }

    /// Returns its ExternalAuth filters, and those of all its backends.
    pub fn external_auths(&self) -> impl Iterator<Item = &ExternalAuth> {
        let of_backends = self.backends.iter().flat_map(|backend| &backend.filters);
        self.filters
            .iter()
            .chain(of_backends)
            .filter_map(RuleFilter::external_auth)
    }
}

impl RuleBackend {
    fn new(
        route: &Route,
        spec: &ir::WeightedBackend,
        cumulative_weight: u64,
        backends: &Backends,
    ) -> Result<Self, BuildError> {
        let fallback = spec.fallback.iter().filter_map(|name| backends.get(name));
        let session = spec.session.as_deref().map(SessionPersistence::new);
        let backend = spec.backend.as_ref().and_then(|name| backends.get(name));
        let picker = spec.picker.as_deref();
        Ok(Self {
            cumulative_weight,
            backend: backend.cloned(),
            stats: carried_over(route, backend.map(|backend| &backend.name)),
            draws: AtomicU64::new(0),
            fallback: fallback.cloned().collect(),
            session: session.transpose()?.map(Box::new),
            picker: picker.map(|spec| Box::new(EndpointPicker::new(spec, backends))),
            required_grant: spec.required_grant.clone(),
            filters: compile_filters(&spec.filters, backends)?,
        })
    }
}

/// Takes over the counts of the rules that this one replaces.
fn carried_over(route: &Route, backend: Option<&Name>) -> OnceLock<Arc<RouteStats>> {
    route
        .existing_stats(backend)
        .map(OnceLock::from)
        .unwrap_or_default()
}

fn compile_filters(
    specs: &[ir::Filter],
    backends: &Backends,
) -> Result<Box<[RuleFilter]>, BuildError> {
    specs
        .iter()
        .map(|spec| RuleFilter::new(spec, backends))
        .collect()
}

/// Returns whether a rule has a policy or an external check, or is invalid and may have been meant
/// to.
pub(super) fn is_protected(rule: &ir::Rule) -> bool {
    !rule.policies.is_empty()
        || has_external_auth(rule)
        || is_invalid(rule)
        || rule.matches.iter().any(|each| each.closed)
}

fn has_external_auth(rule: &ir::Rule) -> bool {
    let of_backends = rule.backends.iter().flat_map(|backend| &backend.filters);
    let mut filters = rule.filters.iter().chain(of_backends);
    filters.any(|filter| matches!(filter, ir::Filter::ExternalAuth(_)))
}

fn is_invalid(rule: &ir::Rule) -> bool {
    if rule.backends.is_empty() {
        let mut filters = rule.filters.iter();
        return !filters.any(|filter| matches!(filter, ir::Filter::Redirect(_)));
    }
    rule.backends.iter().any(|each| each.backend.is_none())
}
