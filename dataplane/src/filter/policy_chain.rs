//! The policies on one request's way, and what they say together.
//!
//! Every AccessPolicy and every extension acts. Each field of RoutePolicy comes from the one policy
//! that decides it.

use std::net::IpAddr;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use pingora_http::RequestHeader;
use propylon_ir as ir;

use super::auth::AccessPolicy;
use super::compression::Compressor;
use super::rate_limit_service::RateLimitService;
use super::route_policy::RoutePolicy;
use super::{
    Claims, ErrorPageRule, FilterChain, GlobalLimits, Phase, Policy, PolicyHeaders, RequestFacts,
    RouteNames, body_limit, ext_proc, faults, header_policy,
};
use crate::error::{Failure, StreamError};
use crate::message::{Flow, OrReply, headers};
use crate::tls::TlsPeer;

#[derive(Default)]
pub(crate) struct PolicyChain {
    /// They are in order, from the least specific to the most.
    policies: Vec<Arc<Policy>>,
    has_closed: bool,
}

impl PolicyChain {
    /// `None` stands for a policy that is closed.
    pub fn push(&mut self, policy: Option<&Arc<Policy>>) {
        match policy {
            Some(policy) => self.policies.push(policy.clone()),
            None => self.has_closed = true,
        }
    }

    /// A policy that is closed fails every request. The others may still have headers for that
    /// reply.
    #[inline]
    pub fn check_none_closed(&self) -> Result<(), Failure> {
        if self.has_closed {
            return Err(Failure::InvalidPolicy);
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.policies.len()
    }

    pub fn is_empty(&self) -> bool {
        self.policies.is_empty()
    }

    /// Returns the policies of one kind. One with two targets on the way acts once.
    fn distinct(&self, is_wanted: fn(&Policy) -> bool) -> impl Iterator<Item = &Arc<Policy>> {
        let mut seen = foldhash::HashSet::default();
        self.policies
            .iter()
            .filter(move |policy| is_wanted(policy) && seen.insert(Arc::as_ptr(policy).addr()))
    }

    fn access_policies(&self) -> impl Iterator<Item = &AccessPolicy> {
        self.policies.iter().filter_map(|policy| policy.access())
    }

    fn route_policies(&self) -> impl Iterator<Item = &RoutePolicy> {
        self.policies.iter().filter_map(|policy| policy.route())
    }

    /// Returns a field of RoutePolicy, from the policy that decides it.
    fn field<'a, T>(&'a self, field: impl Fn(&'a RoutePolicy) -> Option<T>) -> Option<T> {
        let setters = self
            .route_policies()
            .filter_map(|policy| Some((policy.spec.enforced, field(policy)?)));
        let (_, value) = ir::decisive(setters, |(enforced, _)| *enforced)?;
        Some(value)
    }

    /// Decides on a TCP, TLS or UDP stream.
    pub fn admit_stream(
        &self,
        client: Option<IpAddr>,
        tls: Option<&TlsPeer>,
    ) -> Result<(), Failure> {
        self.check_none_closed()?;
        for policy in self.access_policies() {
            if let Some(client) = client {
                policy.check_address(client)?;
            }
            policy.authenticate_stream(client, tls)?;
        }
        Ok(())
    }

    /// Removes what a client has sent in the headers that the policies would set. The first few
    /// policies have done that already.
    pub fn remove_identities(&self, already_done: usize, head: &mut RequestHeader) {
        for policy in self.policies.iter().skip(already_done) {
            if let Some(policy) = policy.access() {
                headers::remove_alike(head, &policy.identity_headers);
            }
        }
    }

    pub fn check_address(&self, head: &RequestHeader, client: IpAddr) -> Result<(), Failure> {
        for policy in self.access_policies() {
            if policy.applies_to(head) {
                policy.check_address(client)?;
            }
        }
        Ok(())
    }

    pub fn check_connection(&self, chain: &FilterChain<'_>, host: &str) -> Result<(), Failure> {
        for policy in self.access_policies() {
            policy.check_connection(chain.head(), chain.state.tls.as_deref(), host)?;
        }
        Ok(())
    }

    /// Adds the claims of each token that it verifies.
    pub async fn authenticate(
        &self,
        chain: &mut FilterChain<'_>,
        claims: &mut Vec<Claims>,
    ) -> Flow {
        for policy in self.distinct(|policy| policy.access().is_some()) {
            if let Some(policy) = policy.access()
                && policy.applies_to(chain.head())
            {
                policy.authenticate(chain, claims).await?;
            }
        }
        Continue(())
    }

    /// With a password, a key or a session's cookie, a backend could pass for the user wherever
    /// else the policy holds. Clients send them to excepted paths too.
    pub fn remove_credentials(&self, head: &mut RequestHeader) -> Result<(), StreamError> {
        for policy in self.access_policies() {
            policy.remove_credentials(head)?;
        }
        Ok(())
    }

    /// With the `claims`, counts the limits that need them. Without, it counts the others.
    pub async fn limit_rate(
        &self,
        global: &GlobalLimits,
        head: &RequestHeader,
        client: IpAddr,
        claims: Option<&[Claims]>,
    ) -> Flow {
        let limits = self.field(|policy| policy.rate_limits.as_deref());
        for limit in limits.unwrap_or_default() {
            if limit.needs_claims() == claims.is_some() {
                let claims = claims.unwrap_or_default();
                limit.take(global, head, client, claims).await.or_reply()?;
            }
        }
        Continue(())
    }

    pub async fn ask_rate_limit_service(&self, chain: &mut FilterChain<'_>) -> Flow {
        match self.rate_limit_service() {
            Some(service) => Box::pin(service.check(chain)).await,
            None => Continue(()),
        }
    }

    fn rate_limit_service(&self) -> Option<&RateLimitService> {
        self.field(|policy| policy.rate_limit_service.as_ref())
    }

    pub fn limit_concurrency(&self, chain: &mut FilterChain<'_>, client: IpAddr) -> Flow {
        let decided = self.field(|policy| Some((policy, policy.spec.max_requests_per_client?)));
        if let Some((policy, limit)) = decided {
            chain.state.counted = Some(policy.request_counts.admit(client, limit).or_reply()?);
        }
        Continue(())
    }

    /// Returns `None`, without asking for the `facts`, if no policy changes a header, and nothing
    /// else has a use for variables either.
    pub fn headers(
        &self,
        is_for_log: bool,
        facts: impl FnOnce() -> RequestFacts,
    ) -> Option<Box<PolicyHeaders>> {
        let request = header_policy::merge(
            self.route_policies()
                .flat_map(|policy| &policy.request_headers),
        );
        let response = header_policy::merge(
            self.route_policies()
                .flat_map(|policy| &policy.response_headers),
        );
        let shares_variables =
            !self.error_pages().is_empty() || self.rate_limit_service().is_some();
        if request.is_empty() && response.is_empty() && !shares_variables && !is_for_log {
            return None;
        }
        let mut headers = PolicyHeaders::new(request, response, shares_variables, facts());
        headers.is_for_log = is_for_log;
        Some(Box::new(headers))
    }

    fn error_pages(&self) -> &[ErrorPageRule] {
        self.field(|policy| policy.error_pages.as_deref())
            .unwrap_or_default()
    }

    /// Returns the first rule that covers a response.
    #[inline]
    pub fn error_page(
        &self,
        status: StatusCode,
        source: ir::ErrorSource,
    ) -> Option<&ErrorPageRule> {
        if status < StatusCode::BAD_REQUEST {
            return None;
        }
        let mut rules = self.error_pages().iter();
        rules.find(|rule| rule.covers(status, source))
    }

    pub fn limit_body(&self, chain: &mut FilterChain<'_>) -> Result<(), Failure> {
        match self.field(|policy| policy.spec.max_body_size) {
            None | Some(0) => Ok(()),
            Some(max_size) => body_limit::limit_body(chain, max_size),
        }
    }

    pub async fn inject_faults(&self) -> Flow {
        match self.field(|policy| policy.spec.faults.as_ref()) {
            Some(spec) => faults::inject(spec).await,
            None => Continue(()),
        }
    }

    /// The compressor goes next to the client, so that extensions see a body as the backend sent
    /// it.
    pub fn compress(&self, chain: &mut FilterChain<'_>) {
        if let Some(codings) = self.field(|policy| policy.spec.compression.as_deref())
            && !codings.is_empty()
        {
            let compressor = Compressor::new(codings, chain.head());
            chain.state.filters.insert(0, Box::new(compressor));
        }
    }

    pub async fn start_extensions(
        &self,
        phase: Phase,
        chain: &mut FilterChain<'_>,
        names: RouteNames<'_>,
    ) -> Flow {
        for policy in self.distinct(|policy| !policy.extensions().is_empty()) {
            for extension in policy.extensions() {
                if extension.phase == phase {
                    Box::pin(ext_proc::start(extension.clone(), chain, names))
                        .await
                        .or_reply()?;
                }
            }
        }
        Continue(())
    }

    pub fn respond(&self) -> Flow {
        match self.field(|policy| policy.direct_response.as_ref()) {
            Some(reply) => Break(reply.clone()),
            None => Continue(()),
        }
    }

    pub fn redirect(&self, head: &RequestHeader) -> Flow {
        match self.field(|policy| policy.redirect.as_ref()) {
            Some(redirect) => redirect.apply(head),
            None => Continue(()),
        }
    }

    #[inline]
    pub fn rewrite_path(&self, head: &mut RequestHeader) -> Result<(), StreamError> {
        match self.field(|policy| policy.rewrite.as_ref()) {
            Some(rewrite) => rewrite.apply(head),
            None => Ok(()),
        }
    }

    #[inline]
    pub fn retry(&self) -> Option<&ir::Retry> {
        self.field(|policy| policy.spec.retry.as_ref())
    }

    #[inline]
    pub fn idle_timeout(&self) -> Option<Duration> {
        self.field(|policy| policy.spec.idle_timeout_ms)
            .map(Duration::from_millis)
    }
}
