//! Serves one real request, from its head to the end of its response.

use std::ops::ControlFlow::{Break, Continue};

use futures::future::Either;
use http::Version;
use propylon_ir::{ErrorSource, Scheme};
use tokio::time::Instant;

use super::affinity::Affinity;
use super::stream_info::RouteChoice;
use super::{
    Connection, Environment, HookedClient, InboundClient, RequestContext, RoutedRequest,
    StreamInfo, UpstreamInfo, error_page, pipeline, report,
};
use crate::config::{RevocationWatch, Rule};
use crate::error::Failure;
use crate::filter::PolicyChain;
use crate::forward::{Cause, Deadlines, ForwardPlan, Forwarder};
use crate::limits;
use crate::message::{
    DisconnectWatch, Downstream, Flow, LocalReply, OrReply, RequestId, request_head,
};
use crate::net::Timer;
use crate::router::MatchBudget;
use crate::telemetry::ActiveRequest;

/// Returns the failure, if the proxy had to refuse or to abort.
pub(super) async fn serve_request(
    client: &mut impl Downstream,
    disconnect: &dyn DisconnectWatch,
    connection: &Connection,
    timer: &mut Timer,
) -> Option<Failure> {
    let mut live = Live {
        timer,
        started: Instant::now(),
    };
    let mut client = HookedClient::new(client);
    let mut info = StreamInfo::new(RequestId::random());
    let end = match pipeline::run(&mut client, disconnect, connection, &mut live, &mut info).await {
        Continue(()) => None,
        Break(mut reply) => {
            if let Some(inbound) = &connection.inbound {
                reply = inbound.adapt(reply);
            }
            Some(Box::pin(client.end_with(reply, connection, &info, &live)).await)
        }
    };
    report::report_request(
        &client,
        connection,
        &info,
        live.started.elapsed(),
        end.as_ref(),
    );
    let end = end?;
    // This counts against the limit on cancelled streams, because a service was called.
    if end.is_abandoned {
        return Some(Failure::ClientGone);
    }
    end.failure()
}

struct Live<'a> {
    timer: &'a mut Timer,
    started: Instant,
}

impl Environment for Live<'_> {
    fn draw(&self, rule: &Rule) -> usize {
        rule.draw()
    }

    #[inline]
    fn count(&self, route: &RouteChoice) -> Option<ActiveRequest> {
        Some(route.rule.stats(route.backend).begin_request(self.started))
    }

    fn started(&self) -> Instant {
        self.started
    }

    fn knows_client(&self) -> bool {
        true
    }

    fn match_budget(&self) -> MatchBudget {
        MatchBudget::default()
    }

    fn sends_mirrors(&self) -> bool {
        true
    }

    fn call_out(
        &self,
        step: impl Future<Output = Flow> + Send,
    ) -> impl Future<Output = Flow> + Send {
        step
    }

    async fn forward(
        &mut self,
        client: &mut HookedClient<'_, impl Downstream>,
        request: &mut RequestContext<'_>,
        routed: &mut RoutedRequest<'_>,
        policies: &PolicyChain,
        info: &mut UpstreamInfo,
    ) -> Flow {
        let rule = routed.rule;
        let affinity = routed.affinity.take();
        let connection = request.connection;
        let target = routed.backend.ok_or(Failure::InvalidBackend).or_reply()?;
        // Behind a trusted proxy, one connection carries many clients.
        let is_direct = request.peer.addrs.client == connection.addrs().client;
        let plan = ForwardPlan {
            backend: target
                .backend
                .as_ref()
                .ok_or(Failure::InvalidBackend)
                .or_reply()?,
            fallback: &target.fallback,
            preferred: affinity.as_deref().and_then(Affinity::preferred),
            addrs: request.peer.addrs,
            client_pools: is_direct.then_some(&connection.client_pools),
            connection_auths: Some(&connection.backend_logins),
            disconnect: Some(request.disconnect),
            added: request.added,
            grpc: rule.forwarding.http2
                || (connection.keeps_http2 && client.head().version == Version::HTTP_2),
            upgrade: request.upgrade,
            needs_upgrade: request.upgrade && request_head::needs_upgrade(client.head()),
            expects_continue: client.expects_continue(request),
            retry: rule.retry.as_deref().or_else(|| policies.retry()),
            sends_once: connection.inbound.is_some(),
            attempt_timeout: rule.backend_timeout,
        };
        let revocation = RevocationWatch {
            gateway: &connection.port.gateway,
            port: connection.port.number,
            host: request.host,
            grant: target.required_grant.as_deref(),
        };
        let mut deadlines = Deadlines::new(
            self.timer,
            self.started,
            rule.request_timeout,
            Some(&revocation),
        );
        if let Some(timeout) = policies.idle_timeout() {
            deadlines.set_idle_timeout(timeout);
        } else if connection.is_transparent {
            deadlines.set_idle_timeout(limits::FOREVER);
        }

        let mut forwarder = Forwarder::new(client, plan, routed.take_mirrors(), deadlines);
        let response = forwarder.response().await;
        info.endpoint = forwarder.endpoint;
        info.retries = forwarder.retries();
        info.duration = forwarder.attempt_began.map(|began| began.elapsed());
        let response = match response {
            Ok(response) => response,
            Err(failure) => return Break(reply_for(failure, forwarder.cause.take())),
        };
        info.status = Some(response.status().as_u16());
        if connection.inbound.is_some() {
            InboundClient::check_response(response.head_for_client().or_reply()?).or_reply()?;
        }
        if let Some(affinity) = &affinity {
            let is_secure = request.peer.scheme == Scheme::Https;
            affinity
                .note_served(response.endpoint(), target, is_secure, forwarder.client)
                .or_reply()?;
        }
        // With one await for both cases, the future of other requests gets no larger.
        let relay = match policies.error_page(response.status(), ErrorSource::Backend) {
            Some(rule) => Either::Left(Box::pin(error_page::relay(&mut forwarder, response, rule))),
            None => Either::Right(forwarder.relay(response)),
        };
        match relay.await {
            Ok(()) => Continue(()),
            Err(failure) => Break(reply_for(failure, forwarder.cause.take())),
        }
    }
}

#[cold]
fn reply_for(failure: Failure, cause: Option<Cause>) -> LocalReply {
    match cause {
        Some(cause) => LocalReply::because(failure, cause),
        None => failure.into(),
    }
}
