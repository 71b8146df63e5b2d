//! The phases of an HTTP request, in order. There is no other way from a client to a backend.
//!
//! Any phase may end the request with a local reply. One with nothing configured costs a branch,
//! and its future is boxed so that other requests do not carry its state.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use pingora_http::RequestHeader;
use propylon_ir::GatewayPolicy;

use super::request_context::RequestContext;
use super::stream_info::RouteChoice;
use super::{
    Connection, Environment, HookedClient, RoutedRequest, StreamInfo, policy_phases, routing,
};
use crate::config::{Listener, Rule, Snapshot};
use crate::error::{Failure, StreamError};
use crate::filter::{hide_shared_cookies, translate_grpc_web};
use crate::message::grpc_web::WebCall;
use crate::message::{
    DisconnectWatch, Downstream, Flow, ForwardedHeaders, OrReply, RequestId, request_head,
};
use crate::router;

pub(crate) async fn run(
    client: &mut HookedClient<'_, impl Downstream>,
    disconnect: &dyn DisconnectWatch,
    connection: &Connection,
    environment: &mut impl Environment,
    info: &mut StreamInfo,
) -> Flow {
    // 1. Choose the one listener whose routes are searched.
    let snapshot = connection.port.gateway.snapshot.load();
    if snapshot.has_shared_logins {
        hide_shared_cookies(client.head_mut()).or_reply()?;
    }
    let authority = request_head::authority(client.head_mut())
        .inspect_err(|_| info.note_listener(None, &snapshot, connection, client.head()))
        .or_reply()?;
    let host = router::host(connection.routing_name(authority.to_str().unwrap_or_default()));
    let listener = select_listener(&snapshot, connection, &host);
    info.note_listener(listener.ok(), &snapshot, connection, client.head());
    if let Ok(Some(port)) = listener.map(|it| connection.http3_port(it, &snapshot, &authority)) {
        client.advertise_http3(port);
    }

    // 2. Learn who sent the request, and make its head safe to match and to forward.
    let policy = listener.ok().and_then(gateway_policy_of);
    if let Some(policy) = policy {
        info.note_sender(connection, client.head(), policy);
    }
    let has_body = client.has_body();
    let id = snapshot.accepts_request_ids.then_some(&mut info.id);
    let prepared = request_head::prepare(client.head_mut(), &authority, has_body, policy, id)?;
    let listener = listener.or_reply()?;
    info.add_headers(connection, client.head_mut()).or_reply()?;
    let hop = info.trusted_hop.as_deref();
    let forwarded = ForwardedHeaders::new(&connection.peer, hop, &authority, info.id.as_bytes());
    let mut request = RequestContext {
        connection,
        disconnect,
        host: &host,
        peer: hop.map_or(&connection.peer.info, |hop| &hop.peer),
        added: connection.added_headers(&forwarded),
        expects_continue: prepared.expects_continue,
        upgrade: prepared.upgrade,
    };

    // 3. Run the listener's checks, and the extensions that may change the route.
    if listener.has_policies() {
        info.policies.check_none_closed().or_reply()?;
        let chain = client.filter_chain(&mut request).or_reply()?;
        let memory = chain.client.buffered(false);
        let phase = policy_phases::before_routing(chain, listener, &info.policies, environment);
        Box::pin(request.wait_for(memory, phase)).await?;
    }

    // 4. Match a rule, and draw one of its backends.
    let budget = environment.match_budget();
    let head = client.head();
    let found = if let Some(found) =
        routing::route(&snapshot, listener, head, &host, request.added, budget)
    {
        found.or_reply()?
    } else {
        let routing = routing::route_off_worker(&snapshot, listener, client, &mut request);
        Box::pin(routing).await?
    };
    // Only a path that routing has checked may be restored.
    let mut restores_path =
        prepared.restores_path && request_head::path_to_restore(client.head()).is_some();
    let inherited_policies = info.policies.len();
    let mut prefix_len = 0;
    if let Some(found) = found {
        snapshot.add_policies(&found.rule.policies, &mut info.policies);
        prefix_len = found.prefix_len;
        if found.rule.forwarding.keeps_what_was_sent() {
            let head = client.head_mut();
            restores_path |= keep_as_sent(&found.rule, policy, &info.id, head, &mut request)?;
        }
        let route = info.route.insert(draw_backend(found.rule, environment));
        info.counted = environment.count(route);
    }
    // It holds every route, which a long request must not keep alive.
    drop(snapshot);
    let mut routed = None;
    if let Some(route) = &info.route {
        routed = Some(RoutedRequest::new(route, prefix_len, client, &mut request).or_reply()?);
    }

    // A gRPC-Web call that matches no rule is translated too, so that it is refused as gRPC is.
    if routed.as_ref().is_none_or(|routed| routed.rule.grpc) {
        translate_if_grpc_web(client, &mut request).or_reply()?;
    }

    // 5. Run the policies. Without a route the listener's still answer first, so that a stranger cannot tell which routes exist.
    let policies = &info.policies;
    policies.check_none_closed().or_reply()?;
    if !policies.is_empty() || calls_service(routed.as_ref()) || info.logs_variables() {
        let chain = client.filter_chain(&mut request).or_reply()?;
        chain.state.policy_headers = info.policy_headers(connection);
        let memory = chain.client.buffered(false);
        let phase = policy_phases::after_routing(
            chain,
            routed.as_mut(),
            policies,
            inherited_policies,
            &request,
            environment,
        );
        Box::pin(request.wait_for(memory, phase)).await?;
    }
    let routed = routed.as_mut().ok_or(Failure::NoRoute).or_reply()?;

    // 6. Run the rest of the rule's filters.
    routed.apply_remaining_filters(client, environment.sends_mirrors())?;
    policies.rewrite_path(client.head_mut()).or_reply()?;
    client.enforce_request_headers().or_reply()?;
    if restores_path {
        request_head::restore_path(client.head_mut()).or_reply()?;
    }

    // 7. Get a response from a backend, and relay it.
    environment
        .forward(client, &mut request, routed, policies, &mut info.upstream)
        .await
}

#[inline]
fn draw_backend(rule: Arc<Rule>, environment: &impl Environment) -> RouteChoice {
    RouteChoice {
        backend: environment.draw(&rule),
        rule,
    }
}

#[inline]
fn gateway_policy_of(listener: &Arc<Listener>) -> Option<&GatewayPolicy> {
    listener.gateway_policy.as_deref()
}

#[inline]
fn calls_service(routed: Option<&RoutedRequest<'_>>) -> bool {
    routed.is_some_and(|routed| routed.rule.calls_service)
}

/// Keeps the client's ID and path, where the rule asks for that and the listener's policy does not
/// forbid it. Returns whether the path is to be restored.
#[inline(never)]
fn keep_as_sent(
    rule: &Rule,
    policy: Option<&GatewayPolicy>,
    id: &RequestId,
    head: &mut RequestHeader,
    request: &mut RequestContext<'_>,
) -> Flow<bool> {
    let is_forbidden = policy.is_some_and(|policy| policy.accept_request_id == Some(false));
    if rule.forwarding.request_id && !is_forbidden && id.accept_offer() {
        request.move_added_into(head).or_reply()?;
        let inserted = head.insert_header("X-Request-ID", id.as_bytes());
        inserted.map_err(StreamError::from).or_reply()?;
    }
    Continue(rule.forwarding.original_path && request_head::keep_original_path(head, policy))
}

#[inline(never)]
fn translate_if_grpc_web(
    client: &mut HookedClient<'_, impl Downstream>,
    request: &mut RequestContext<'_>,
) -> Result<(), StreamError> {
    match WebCall::read(client.head()) {
        Some(call) => translate_grpc_web(call, &mut client.filter_chain(request)?),
        None => Ok(()),
    }
}

fn select_listener<'a>(
    snapshot: &'a Snapshot,
    connection: &Connection,
    host: &str,
) -> Result<&'a Arc<Listener>, Failure> {
    let port = connection.port.number;
    let listener = snapshot
        .listener(port, false, host)
        .ok_or(Failure::NoRoute)?;
    if !connection.may_use(listener, host, snapshot) {
        return Err(Failure::Misdirected);
    }
    if listener.closed {
        return Err(Failure::InvalidListener);
    }
    Ok(listener)
}
