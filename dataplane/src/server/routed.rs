//! A request that has its rule, on its way through that rule's filters.

use std::ops::ControlFlow::Continue;

use http::header;
use pingora_http::RequestHeader;
use tokio::time::{Instant, timeout_at};

use super::affinity::Affinity;
use super::stream_info::RouteChoice;
use super::{HookedClient, RequestContext};
use crate::config::{Rule, RuleBackend};
use crate::error::{Failure, StreamError};
use crate::filter::{
    ExternalAuth, FilterChain, MatchedRequest, RouteNames, RuleFilter, answer_grpc_preflight,
};
use crate::forward::MirrorCopy;
use crate::limits;
use crate::message::{Downstream, Flow, OrReply, headers};

pub(crate) struct RoutedRequest<'a> {
    pub(super) rule: &'a Rule,
    /// This is `None` if the rule has no backends.
    pub backend: Option<&'a RuleBackend>,
    pub(super) affinity: Option<Box<Affinity>>,
    filters: Option<Box<PendingFilters<'a>>>,
}

struct PendingFilters<'a> {
    /// The rule's filters and then its backend's, as far as they are yet to be applied.
    remaining: std::vec::IntoIter<&'a RuleFilter>,
    matched: MatchedRequest<'a>,
    mirrors: Vec<MirrorCopy>,
}

impl<'a> RoutedRequest<'a> {
    #[inline]
    pub(super) fn new<'r: 'a>(
        route: &'a RouteChoice,
        prefix_len: usize,
        client: &mut HookedClient<'_, impl Downstream>,
        request: &mut RequestContext<'r>,
    ) -> Result<Self, StreamError> {
        let rule = &*route.rule;
        let mut routed = Self {
            rule,
            backend: rule.backends.get(route.backend),
            affinity: None,
            filters: None,
        };
        if let Some(session) = routed.backend.and_then(|backend| backend.session.as_ref()) {
            let head = headers::router_request(client.head(), request.host, request.added);
            routed.affinity = Some(Box::new(Affinity::Session(session.read(&head))));
            client.edit_by_route(route, None);
        }
        if rule.filters_with(route.backend).next().is_some() {
            request.move_added_into(client.head_mut())?;
            let head = client.head();
            let matched = MatchedRequest {
                peer: *request.peer,
                host: request.host,
                uri: head.uri.clone(),
                prefix_len,
                cors_origin: head.headers.get(header::ORIGIN).cloned(),
                upgrade: request.upgrade,
                grpc: rule.grpc,
            };
            client.edit_by_route(route, matched.cors_origin.clone());
            let filters: Vec<_> = rule.filters_with(route.backend).collect();
            routed.filters = Some(Box::new(PendingFilters {
                remaining: filters.into_iter(),
                matched,
                mirrors: Vec::new(),
            }));
        }
        Ok(routed)
    }

    pub(super) fn names(&self) -> RouteNames<'a> {
        let backend = self.backend.and_then(|each| each.backend.as_ref());
        RouteNames {
            route: Some(&self.rule.route.name),
            backend: backend.map(|backend| &*backend.name),
        }
    }

    /// If the backend is an InferencePool, applies the remaining filters, so that its picker sees
    /// the request as the endpoint will. Returns whether it is one.
    pub(super) fn prepare_for_picker(
        &mut self,
        chain: &mut FilterChain<'_>,
        sends_mirrors: bool,
    ) -> Flow<bool> {
        if self.backend.is_none_or(|backend| backend.picker.is_none()) {
            return Continue(false);
        }
        if let Some(filters) = &mut self.filters {
            let has_body = chain.state.has_body;
            while let Some(filter) = filters.remaining.next() {
                filters.apply(filter, chain.head_mut(), has_body, sends_mirrors)?;
            }
        }
        Continue(true)
    }

    /// The wait in the picker's queue counts against the rule's timeout for the whole request,
    /// which runs from when that `started`.
    pub(super) async fn pick_endpoints(
        &mut self,
        chain: &mut FilterChain<'_>,
        started: Instant,
    ) -> Flow {
        let Some(RuleBackend {
            backend: Some(pool),
            picker: Some(picker),
            ..
        }) = self.backend
        else {
            return Continue(());
        };
        let limit = self.rule.request_timeout.unwrap_or(limits::FOREVER);
        let answer = timeout_at(started + limit, picker.pick(pool, chain, self.names())).await;
        let endpoints = answer.map_err(|_| Failure::RequestTimeout).or_reply()??;
        if !endpoints.is_empty() {
            self.affinity = Some(Box::new(Affinity::Picked(endpoints)));
        }
        Continue(())
    }

    /// Removes what a client has sent in the headers that an ExternalAuth filter would set.
    pub(super) fn remove_identities(&self, head: &mut RequestHeader) {
        let Some(filters) = &self.filters else {
            return;
        };
        for auth in filters.external_auths() {
            auth.remove_identities(head);
        }
    }

    /// Answers a preflight ahead of its turn, if the rule is set up for CORS.
    pub(super) fn answer_preflight(&self, chain: &mut FilterChain<'_>) -> Flow {
        if self.rule.grpc {
            let filters = self.filters.as_ref();
            let filters = filters.map_or(&[][..], |filters| filters.remaining.as_slice());
            let policies = chain.state.policy_headers.as_deref();
            answer_grpc_preflight(chain.head(), filters, policies)?;
        }
        let Some(filters) = &self.filters else {
            return Continue(());
        };
        for filter in filters.remaining.as_slice() {
            if matches!(filter, RuleFilter::Cors(_)) {
                filter.on_request(chain.head_mut(), &filters.matched)?;
            }
        }
        Continue(())
    }

    /// If an ExternalAuth filter remains, applies the filters before it and returns it for the
    /// caller to run.
    pub(super) fn apply_filters_until_auth(
        &mut self,
        chain: &mut FilterChain<'_>,
        sends_mirrors: bool,
    ) -> Flow<Option<&'a ExternalAuth>> {
        let Some(filters) = &mut self.filters else {
            return Continue(None);
        };
        if filters.external_auths().next().is_none() {
            return Continue(None);
        }
        while let Some(filter) = filters.remaining.next() {
            if let Some(auth) = filter.external_auth() {
                return Continue(Some(auth));
            }
            let has_body = chain.state.has_body;
            filters.apply(filter, chain.head_mut(), has_body, sends_mirrors)?;
        }
        Continue(None)
    }

    #[inline]
    pub(super) fn apply_remaining_filters(
        &mut self,
        client: &mut impl Downstream,
        sends_mirrors: bool,
    ) -> Flow {
        let Some(filters) = &mut self.filters else {
            return Continue(());
        };
        // If policies have run, they have given it its chance already.
        if self.rule.grpc {
            answer_grpc_preflight(client.head(), filters.remaining.as_slice(), None)?;
        }
        let has_body = client.has_body();
        while let Some(filter) = filters.remaining.next() {
            filters.apply(filter, client.head_mut(), has_body, sends_mirrors)?;
        }
        Continue(())
    }

    /// Returns the copies that its filters have started, which are yet to get its body.
    pub(super) fn take_mirrors(&mut self) -> Vec<MirrorCopy> {
        self.filters
            .take()
            .map(|filters| filters.mirrors)
            .unwrap_or_default()
    }
}

impl<'a> PendingFilters<'a> {
    fn external_auths(&self) -> impl Iterator<Item = &'a ExternalAuth> {
        self.remaining
            .as_slice()
            .iter()
            .filter_map(|filter| filter.external_auth())
    }

    fn apply(
        &mut self,
        filter: &RuleFilter,
        head: &mut RequestHeader,
        has_body: bool,
        sends_mirrors: bool,
    ) -> Flow {
        if sends_mirrors && let RuleFilter::Mirror(mirror) = filter {
            self.mirrors
                .extend(mirror.start(head, has_body, &self.matched));
        }
        filter.on_request(head, &self.matched)
    }
}
