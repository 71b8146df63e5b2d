//! The one way by which a response reaches a client, whether a backend gave it or the proxy did.
//!
//! An error page has replaced the body by then. A final head gets, in this order:
//!
//! 1. the changes of RoutePolicies that are not enforced;
//! 2. the session's token, if a backend gave the response;
//! 3. the edits of the rule's filters, so that even a 503 of ours has its CORS headers;
//! 4. the extensions and compression, if a backend gave the response;
//! 5. the headers that an AccessPolicy has asked for;
//! 6. the changes of RoutePolicies that are enforced.

mod local_end;

use std::net::SocketAddr;
use std::task::{Context, Poll};

use http::HeaderValue;
use pingora_http::{RequestHeader, ResponseHeader};

pub(super) use self::local_end::LocalEnd;
use super::RequestContext;
use super::stream_info::RouteChoice;
use crate::error::StreamError;
use crate::filter::{EndpointPicker, FilterChain, FilterState, SessionHeader, Stage, Variables};
use crate::message::{DirectSink, Downstream, Frame, Sink, Source, grpc, response_head};
use crate::telemetry::GrpcStatus;

/// A client, with whatever the pipeline has arranged to do to its messages. With nothing arranged,
/// each call costs a branch.
pub(crate) struct HookedClient<'a, C> {
    client: &'a mut C,
    route_edits: Option<Box<RouteEdits>>,
    filters: Option<Box<FilterState>>,
    /// The status that was sent, unless there are `filters`, which know better.
    status: Option<u16>,
    /// The status that was sent, if it is a gRPC call's.
    pub(super) grpc_status: Option<GrpcStatus>,
    /// The bytes of the request's body that have been read.
    pub(super) received: usize,
}

struct RouteEdits {
    route: RouteChoice,
    /// The request's `Origin`.
    cors_origin: Option<HeaderValue>,
    session: Option<SessionHeader>,
}

impl<'a, C: Downstream> HookedClient<'a, C> {
    pub fn new(client: &'a mut C) -> Self {
        Self {
            client,
            route_edits: None,
            filters: None,
            status: None,
            grpc_status: None,
            received: 0,
        }
    }

    /// Has a rule's filters edit the response.
    pub(super) fn edit_by_route(&mut self, route: &RouteChoice, cors_origin: Option<HeaderValue>) {
        self.route_edits = Some(Box::new(RouteEdits {
            route: route.clone(),
            cors_origin,
            session: None,
        }));
    }

    /// Adds a session's token to the response. [`Self::edit_by_route`] must have been called.
    pub(super) fn set_session(&mut self, session: Option<SessionHeader>) {
        if let Some(edits) = &mut self.route_edits {
            edits.session = session;
        }
    }

    pub(super) fn report_served(&mut self, endpoint: SocketAddr) {
        if let Some(filters) = &mut self.filters {
            EndpointPicker::report_served(filters, endpoint);
        }
    }

    /// Returns the client as policies see it. They see the forwarding headers in its head.
    pub(super) fn filter_chain(
        &mut self,
        request: &mut RequestContext<'_>,
    ) -> Result<FilterChain<'_>, StreamError> {
        request.move_added_into(self.client.head_mut())?;
        let state = self.filters.get_or_insert_with(|| {
            Box::new(FilterState::new(
                *request.peer,
                request.connection.tls.clone(),
                self.client.has_body(),
                request.expects_continue,
            ))
        });
        Ok(FilterChain {
            client: self.client,
            state,
        })
    }

    #[inline]
    fn chain(&mut self) -> Option<FilterChain<'_>> {
        Some(FilterChain {
            state: self.filters.as_deref_mut()?,
            client: self.client,
        })
    }

    /// A policy that has read the body has sent 100 Continue already.
    pub(super) fn expects_continue(&self, request: &RequestContext<'_>) -> bool {
        self.filters
            .as_ref()
            .map_or(request.expects_continue, |filters| filters.expects_continue)
    }

    pub(super) fn sent_status(&self) -> Option<u16> {
        self.filters
            .as_ref()
            .map_or(self.status, |filters| filters.sent_status)
    }

    /// Returns `None` if no policy has a use for variables.
    pub(super) fn variables<'b>(&'b self, response: &'b ResponseHeader) -> Option<Variables<'b>> {
        let headers = self.filters.as_ref()?.policy_headers.as_ref()?;
        Some(headers.variables(self.client.head(), Some(response)))
    }

    /// The same, for a request that is over.
    pub(super) fn final_variables(&self) -> Option<Variables<'_>> {
        let headers = self.filters.as_ref()?.policy_headers.as_ref()?;
        Some(headers.final_variables(self.client.head()))
    }

    pub(super) fn user(&self) -> Option<&str> {
        self.filters.as_ref()?.user.as_deref()
    }

    /// Makes the enforced changes to the request's headers, once no filter can undo them.
    #[inline]
    pub(super) fn enforce_request_headers(&mut self) -> Result<(), StreamError> {
        match self
            .filters
            .as_ref()
            .and_then(|filters| filters.policy_headers.as_ref())
        {
            Some(headers) => headers.edit_request(Stage::Last, self.client.head_mut()),
            None => Ok(()),
        }
    }

    /// Returns `None` if nothing edits a head before the filter chain.
    fn edited(
        &mut self,
        head: &ResponseHeader,
    ) -> Result<Option<Box<ResponseHeader>>, StreamError> {
        let policies = self
            .filters
            .as_ref()
            .and_then(|filters| filters.policy_headers.as_ref())
            .filter(|headers| headers.edits_response(Stage::BeforeFilters));
        if policies.is_none() && self.route_edits.is_none() {
            return Ok(None);
        }
        let mut head = Box::new(response_head::sanitized(head)?);
        if let Some(policies) = policies {
            policies.edit_response(Stage::BeforeFilters, self.client.head(), &mut head)?;
        }
        if let Some(edits) = &mut self.route_edits {
            edits.apply(&mut head)?;
        }
        Ok(Some(head))
    }

    fn send_edited_head(
        &mut self,
        head: &ResponseHeader,
        has_body: bool,
    ) -> Result<(), StreamError> {
        if !has_body && grpc::is_request(self.client.head()) {
            self.grpc_status = grpc::status_in(&head.headers);
        }
        if let Some(mut chain) = self.chain() {
            return chain.send_head(head, has_body);
        }
        self.status = Some(head.status.as_u16());
        self.client.send_head(head, has_body)
    }
}

impl RouteEdits {
    fn apply(&mut self, head: &mut ResponseHeader) -> Result<(), StreamError> {
        if let Some(session) = self.session.take() {
            session.add_to(head)?;
        }
        for filter in self.route.rule.filters_with(self.route.backend) {
            filter.on_response(head, self.cors_origin.as_ref())?;
        }
        Ok(())
    }
}

impl<C: Downstream> Source for HookedClient<'_, C> {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, StreamError>> {
        let polled = match self.chain() {
            Some(mut chain) => chain.poll_frame(cx),
            None => self.client.poll_frame(cx),
        };
        if let Poll::Ready(Ok(frame)) = &polled {
            self.received += frame.data().len();
        }
        polled
    }
}

impl<C: Downstream> Sink for HookedClient<'_, C> {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        match self.chain() {
            Some(mut chain) => chain.poll_ready(cx),
            None => self.client.poll_ready(cx),
        }
    }

    fn send(&mut self, frame: Frame) -> Result<(), StreamError> {
        if let Frame::Trailers(trailers) = &frame {
            self.grpc_status = grpc::status_in(trailers);
        }
        match self.chain() {
            Some(mut chain) => chain.send(frame),
            None => self.client.send(frame),
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        match self.chain() {
            Some(mut chain) => chain.poll_flush(cx),
            None => self.client.poll_flush(cx),
        }
    }

    fn direct(&mut self) -> Option<&mut dyn DirectSink> {
        match &self.filters {
            Some(filters) if filters.has_stream_filters() => None,
            _ => self.client.direct(),
        }
    }
}

impl<C: Downstream> Downstream for HookedClient<'_, C> {
    fn head(&self) -> &RequestHeader {
        self.client.head()
    }

    fn head_mut(&mut self) -> &mut RequestHeader {
        self.client.head_mut()
    }

    fn has_body(&self) -> bool {
        match &self.filters {
            Some(filters) => filters.has_body,
            None => self.client.has_body(),
        }
    }

    fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.client.poll_gone(cx)
    }

    fn buffered(&self, is_blocked: bool) -> usize {
        self.client.buffered(is_blocked)
    }

    fn advertise_http3(&mut self, port: u16) {
        self.client.advertise_http3(port);
    }

    fn send_head(&mut self, head: &ResponseHeader, has_body: bool) -> Result<(), StreamError> {
        if response_head::is_interim(head.status) {
            return self.client.send_head(head, has_body);
        }
        let edited = self.edited(head)?;
        self.send_edited_head(edited.as_deref().unwrap_or(head), has_body)
    }

    fn sent(&self) -> usize {
        self.client.sent()
    }

    /// Until a head has left, the client can still be told why.
    fn abort(&mut self) {
        if self.sent_status().is_some() {
            self.client.abort();
        }
    }
}
