//! One request, from its head to the end of its response.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderValue;
use pingora_http::{RequestHeader, ResponseHeader};
use propylon_ir::Protocol;
use tokio::time::Instant;

use super::forwarding::{Forwarding, Origin, Relayed, RequestId};
use super::headers::{self, Prepared};
use super::reply::{Reply, Why};
use super::routed::{Routed, Shape};
use super::{Client, Failure, guard};
use crate::body::Broken;
use crate::config::{Listener, Rule, Snapshot};
use crate::connection::Connection;
use crate::fields::Field;
use crate::router::{self, Entry};
use crate::telemetry;
use crate::timer::Timer;

/// What happened, for the metrics and the log.
#[derive(Default)]
pub(super) struct Record {
    pub rule: Option<Arc<Rule>>,
    /// Which of the rule's backends it drew.
    pub choice: usize,
    /// The request's `Origin`, for the rule's filters.
    pub page: Option<HeaderValue>,
    /// Set once a response has begun.
    pub status: Option<u16>,
    pub endpoint: Option<SocketAddr>,
    pub cause: Option<String>,
    relayed: Option<Box<Relayed>>,
    id: RequestId,
}

/// A request that is fit to be matched, and what is known of it beside its head.
pub(super) struct Exchange<'a> {
    pub connection: &'a Connection,
    pub timer: &'a mut Timer,
    pub record: &'a mut Record,
    pub started: Instant,
    pub host: &'a str,
    pub origin: Origin,
    /// The forwarding headers, until something needs them in the head.
    pub added: &'a [Field<'a>],
    pub expects_continue: bool,
    pub upgrade: bool,
}

impl Exchange<'_> {
    pub fn move_added_into(&mut self, head: &mut RequestHeader) -> Result<(), Broken> {
        for (name, value) in std::mem::take(&mut self.added) {
            head.append_header(Bytes::copy_from_slice(name.as_bytes()), *value)?;
        }
        Ok(())
    }
}

impl Record {
    /// The rule's filters apply to our own answers too: without CORS headers, a page could not see a 503.
    pub fn filter(&self, head: &mut ResponseHeader) -> Result<(), Broken> {
        let mut filters = self.rule.iter().flat_map(|rule| rule.filters_with(self.choice));
        filters.try_for_each(|filter| filter.on_response(head, self.page.as_ref()))
    }
}

/// Returns the failure, if the proxy had to refuse or to abort.
pub(super) async fn serve(
    client: &mut impl Client,
    connection: &Connection,
    timer: &mut Timer,
) -> Option<Failure> {
    let started = Instant::now();
    let mut record = Record { id: RequestId::new(), ..Record::default() };
    let mut why = None;
    if let Err(mut reply) = handle(client, connection, timer, started, &mut record).await {
        why = Some(reply.why);
        record.cause = reply.cause.take().map(String::from).or(record.cause.take());
        if record.status.is_none() {
            record.status = Some(reply.status);
            Box::pin(reply.send(client, timer, |head| record.filter(head))).await;
        }
    }
    let gateway = &connection.port.gateway;
    gateway.metrics.request(started.elapsed());
    let status = record.status.unwrap_or_default();
    record.rule.as_ref().map_or(&gateway.metrics.unrouted, |rule| &rule.route.responses).count(status);
    match why? {
        Why::Meant(reason) => {
            gateway.metrics.answer(reason);
            None
        }
        Why::Failed(failure) => {
            gateway.metrics.failure(failure.reason());
            log(connection, client.head(), &record, failure);
            Some(failure)
        }
    }
}

async fn handle(
    client: &mut impl Client,
    connection: &Connection,
    timer: &mut Timer,
    started: Instant,
    record: &mut Record,
) -> Result<(), Reply> {
    let has_body = client.has_body();
    let authority = headers::authority(client.head_mut())?;
    let host = router::host(authority.to_str().unwrap_or_default());
    let snapshot = connection.port.gateway.snapshot.load();
    let listener = listener(&snapshot, connection, &host);
    let frontend = listener.ok().and_then(|listener| listener.frontend.as_deref());
    let trusted = frontend.and_then(|frontend| frontend.trusted_proxies.as_deref());
    let relayed = trusted.and_then(|trusted| Relayed::read(connection, client.head(), trusted));
    let prepared = headers::prepare(client.head_mut(), &authority, has_body, frontend);
    record.relayed.clone_from(&relayed);
    let (Prepared { expects_continue, upgrade }, listener) = (prepared?, listener?);
    let id = record.id;
    let forwarding = Forwarding::new(connection, &authority, &id, relayed.as_deref());
    let (added, origin) = (forwarding.fields(), forwarding.origin);
    if let Some(relayed) = &relayed {
        relayed.restore(client.head_mut())?;
    }
    let mut exchange = Exchange {
        connection,
        timer,
        record,
        started,
        host: &host,
        origin,
        added,
        expects_continue,
        upgrade,
    };
    let Some(entry) = unguarded(&snapshot, listener, &headers::request(client.head(), &host, added))? else {
        let scene = (Arc::clone(&snapshot), listener.clone());
        drop(snapshot);
        return Box::pin(guard::serve(client, &mut exchange, scene)).await;
    };
    drop(snapshot);
    let mut routed = Routed::new(&mut exchange, client, &entry)?;
    for filter in routed.filters() {
        routed.apply(filter, client)?;
    }
    routed.forward(&mut exchange, client, Shape::default()).await
}

/// Chooses one listener first, so that only its routes are searched.
fn listener<'a>(
    snapshot: &'a Snapshot,
    connection: &Connection,
    host: &str,
) -> Result<&'a Arc<Listener>, Failure> {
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
    match (is_its_own, listener.closed) {
        (false, _) => Err(Failure::Misdirected),
        (_, true) => Err(Failure::InvalidListener),
        _ => Ok(listener),
    }
}

/// The match of a request that no policy or guarding filter has a say in.
fn unguarded(
    snapshot: &Snapshot,
    listener: &Listener,
    request: &router::Request<'_>,
) -> Result<Option<Arc<Entry<Arc<Rule>>>>, Failure> {
    if listener.guards.is_some()
        || (listener.frontend.is_some() && request.path.contains("//"))
        || (snapshot.has_guarded_rules && router::is_ambiguous(request.path))
    {
        return Ok(None);
    }
    let entry = listener.router.route(request).ok_or(Failure::NoRoute)?;
    Ok((!entry.target.is_guarded).then(|| entry.clone()))
}

/// The query is left out, since it may hold a credential.
fn log(connection: &Connection, head: &RequestHeader, record: &Record, failure: Failure) {
    if failure.status() < 500 && !tracing::enabled!(tracing::Level::DEBUG) || !telemetry::may_log() {
        return;
    }
    let text = |name| head.headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
    let relayed = record.relayed.as_deref();
    tracing::warn!(
        gateway = &*connection.port.gateway.name,
        route = record.rule.as_ref().map(|rule| &*rule.route.name),
        rule = record.rule.as_ref().and_then(|rule| rule.name.as_deref()),
        client = %relayed.map_or(connection.ends, |relayed| relayed.origin.ends).client.ip(),
        method = head.method.as_str(),
        host = text("host"),
        path = head.uri.path(),
        request_id = text("x-request-id").or(relayed.and_then(Relayed::id)).unwrap_or(record.id.as_str()),
        endpoint = record.endpoint.map(tracing::field::display),
        status = record.status,
        reason = failure.reason(),
        cause = record.cause.as_deref(),
        "a request failed",
    );
}
