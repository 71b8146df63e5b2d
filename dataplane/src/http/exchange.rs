//! One request, from its head to the end of its response.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use http::{Method, header};
use pingora_http::{RequestHeader, ResponseHeader};
use propylon_ir::{Protocol, Scheme};
use tokio::time::Instant;

use super::filter::Matched;
use super::forward::{Forward, Plan};
use super::forwarding::{Forwarding, RequestId};
use super::headers::{self, Prepared};
use super::upload::Upload;
use super::watchdog::Watchdog;
use super::{Client, Failure};
use crate::body::{Broken, Frame};
use crate::config::Rule;
use crate::connection::Connection;
use crate::fields::Field;
use crate::gateway::Lease;
use crate::router::{self, Entry};
use crate::timer::Timer;
use crate::{limits, telemetry};

/// What happened, for the metrics and the log.
#[derive(Default)]
struct Record {
    rule: Option<Arc<Rule>>,
    /// Set once a response has begun.
    status: Option<u16>,
    endpoint: Option<SocketAddr>,
    cause: Option<std::io::Error>,
    id: RequestId,
}

/// Returns the failure, if the proxy had to answer or to abort.
pub(super) async fn serve(
    client: &mut impl Client,
    connection: &Connection,
    timer: &mut Timer,
) -> Option<Failure> {
    let started = Instant::now();
    let mut record = Record { id: RequestId::new(), ..Record::default() };
    let failure = handle(client, connection, timer, started, &mut record).await.err();
    if let (Some(failure), None) = (failure, record.status) {
        record.status = Some(failure.status());
        fail(client, failure, timer, |_| Ok(())).await;
    }
    let gateway = &connection.port.gateway;
    gateway.metrics.request(started.elapsed());
    let status = record.status.unwrap_or_default();
    record.rule.as_ref().map_or(&gateway.metrics.unrouted, |rule| &rule.route.responses).count(status);
    if let Some(failure) = failure {
        gateway.metrics.failure(failure.reason());
        log(connection, client.head(), &record, failure);
    }
    failure
}

async fn handle(
    client: &mut impl Client,
    connection: &Connection,
    timer: &mut Timer,
    started: Instant,
    record: &mut Record,
) -> Result<(), Failure> {
    let has_body = client.has_body();
    let Prepared { authority, expects_continue, upgrade } = headers::prepare(client.head_mut(), has_body)?;
    let host = router::host(authority.to_str().unwrap_or_default());
    let id = record.id;
    let forwarding = Forwarding::new(connection, &authority, &id);
    let mut added = forwarding.fields();
    let entry = route(connection, &host, client.head(), added)?;
    let rule = &**record.rule.insert(entry.target.clone());
    let choice = rule.choose();
    let filters = || rule.filters.iter().chain(choice.iter().flat_map(|choice| &choice.filters));

    let session = choice.and_then(|choice| choice.session.as_deref());
    let session =
        session.map(|session| (session, session.read(&headers::request(client.head(), &host, added))));

    let port = &connection.port;
    let filtered = filters().next().is_some();
    if filtered {
        for (name, value) in std::mem::take(&mut added) {
            client
                .head_mut()
                .append_header(Bytes::copy_from_slice(name.as_bytes()), *value)
                .map_err(Broken::from)?;
        }
    }
    let uri = filtered.then(|| client.head().uri.clone());
    let matched = Matched {
        scheme: if connection.tls.is_some() { Scheme::Https } else { Scheme::Http },
        host: &host,
        port: port.number,
        path: uri.as_ref().map_or("", http::Uri::path),
        prefix_len: entry.prefix_len(),
        origin: uri.as_ref().and_then(|_| client.head().headers.get(header::ORIGIN).cloned()),
        has_body,
        upgrade,
        grpc: rule.grpc,
        ends: connection.ends,
    };
    let on_response =
        |head: &mut ResponseHeader| filters().try_for_each(|filter| filter.on_response(head, &matched));
    let mut copies = Vec::new();
    for filter in filters() {
        if let Some(mut head) = filter.on_request(client.head_mut(), &matched, &mut copies)? {
            on_response(&mut head)?;
            record.status = Some(head.status.as_u16());
            return reply(client, &head, Bytes::new(), timer).await.map_err(|_| Failure::ClientGone);
        }
    }

    let failure = match choice.and_then(|choice| Some((choice.backend.as_ref()?, choice))) {
        None => Failure::InvalidBackend,
        Some((backend, choice)) => {
            let grant = choice.needs.as_deref();
            let lease = Lease { gateway: &port.gateway, port: port.number, udp: false, host: &host, grant };
            let watchdog = Watchdog::new(timer, started, rule.request_timeout, Some(lease));
            let plan = Plan {
                backend,
                fallback: &choice.fallback,
                pinned: session.as_ref().and_then(|(_, tokens)| tokens.endpoint),
                ends: connection.ends,
                own_pools: Some(&connection.pools),
                added,
                grpc: rule.grpc,
                upgrade,
                expects_continue,
                retry: rule.retry.as_ref(),
                attempt_timeout: rule.backend_timeout,
            };
            let mut forward = Forward::new(client, plan, Upload::new(has_body, copies), watchdog);
            let answer = forward.answer().await;
            (record.endpoint, record.cause) = (forward.endpoint, forward.cause.take());
            if let retries @ 1.. = forward.retries.made() {
                port.gateway.metrics.retries.inc_by(retries.into());
            }
            match answer {
                Ok(mut answer) => {
                    let endpoint = answer.endpoint();
                    if let Some((session, tokens)) =
                        session.filter(|(session, tokens)| session.must_answer(tokens, endpoint))
                    {
                        let pin = |head| session.answer(head, tokens, endpoint, connection.tls.is_some());
                        answer.head_mut().and_then(pin).map_err(|_| Failure::BadResponse)?;
                    }
                    if filtered {
                        answer.head_mut().and_then(on_response).map_err(|_| Failure::BadResponse)?;
                    }
                    record.status = Some(answer.status());
                    return forward.relay(answer).await;
                }
                Err(failure) => failure,
            }
        }
    };
    // The rule's filters apply to our own answers too: without CORS headers, a page could not see a 503.
    record.status = Some(failure.status());
    fail(client, failure, timer, on_response).await;
    Err(failure)
}

/// Chooses one listener first, and searches only its routes.
fn route(
    connection: &Connection,
    host: &str,
    head: &RequestHeader,
    added: &[Field<'_>],
) -> Result<Arc<Entry<Arc<Rule>>>, Failure> {
    let snapshot = connection.port.gateway.snapshot.load();
    let select = |name| snapshot.listener(connection.port.number, false, name);
    let listener = select(host).ok_or(Failure::NoRoute)?;
    let is_its_own = match &connection.tls {
        None => listener.protocol == Protocol::Http,
        Some(peer) => {
            listener.protocol == Protocol::Https
                && (peer.server_name == host
                    || select(&peer.server_name).is_some_and(|other| Arc::ptr_eq(other, listener)))
                && listener.tls.as_ref().is_none_or(|tls| tls.admits(peer))
        }
    };
    if !is_its_own {
        return Err(Failure::Misdirected);
    }
    if listener.closed {
        return Err(Failure::InvalidListener);
    }
    listener.router.route(&headers::request(head, host, added)).cloned().ok_or(Failure::NoRoute)
}

async fn fail(
    client: &mut impl Client,
    failure: Failure,
    timer: &mut Timer,
    filter: impl Fn(&mut ResponseHeader) -> Result<(), Broken>,
) {
    if matches!(failure, Failure::BadRequest | Failure::Connect) {
        client.distrust();
    }
    let response = failure
        .response(Some(client.head()))
        .and_then(|(mut head, body)| filter(&mut head).map(|()| (head, body)));
    match response {
        Ok((head, body)) if failure != Failure::ClientGone => _ = reply(client, &head, body, timer).await,
        _ => client.abort(),
    }
}

async fn reply(
    client: &mut impl Client,
    head: &ResponseHeader,
    body: Bytes,
    timer: &mut Timer,
) -> Result<(), Broken> {
    let has_body = !body.is_empty() && client.head().method != Method::HEAD;
    client.discard_arrived_body();
    client.send_head(head, has_body)?;
    if has_body {
        client.send(Frame::Last(body))?;
    }
    let deadline = Instant::now() + limits::HEAD_TIMEOUT;
    let flushed = poll_fn(|cx| match client.poll_flush(cx) {
        Poll::Pending => timer.poll_until(cx, deadline).map(|()| Err(Broken)),
        flushed @ Poll::Ready(_) => flushed,
    });
    flushed.await.inspect_err(|_| client.abort())
}

/// The query is left out, since it may hold a credential.
fn log(connection: &Connection, head: &RequestHeader, record: &Record, failure: Failure) {
    if failure.status() < 500 && !tracing::enabled!(tracing::Level::DEBUG) || !telemetry::may_log() {
        return;
    }
    let text = |name| head.headers.get(name).and_then(|value: &http::HeaderValue| value.to_str().ok());
    tracing::warn!(
        gateway = &*connection.port.gateway.name,
        route = record.rule.as_ref().map(|rule| &*rule.route.name),
        rule = record.rule.as_ref().and_then(|rule| rule.name.as_deref()),
        client = %connection.ends.client.ip(),
        method = head.method.as_str(),
        host = text("host"),
        path = head.uri.path(),
        request_id = text("x-request-id").unwrap_or(record.id.as_str()),
        endpoint = record.endpoint.map(tracing::field::display),
        status = record.status,
        reason = failure.reason(),
        cause = record.cause.as_ref().map(ToString::to_string),
        "a request failed",
    );
}
