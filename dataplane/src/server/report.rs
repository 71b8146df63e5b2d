//! Tells the metrics, the logs, the tap and the collector of each request once it is over.

use std::fmt::Display;
use std::time::Duration;

use http::{HeaderValue, Version, header};
use pingora_http::RequestHeader;

use super::response_hook::LocalEnd;
use super::{Connection, HookedClient, InboundClient, StreamInfo};
use crate::config::{Gateway, Observers};
use crate::error::Failure;
use crate::filter::{Span, SpanOrigin, Variables};
use crate::message::{Downstream, ReplyKind, RequestId, grpc};
use crate::telemetry::access_record::{AccessRecord, milliseconds, truncate};
use crate::telemetry::{GrpcStatus, RequestOutcome, tap};
use crate::{router, telemetry};

/// Reports a request that was refused before it had a head, and returns the ID that it is given.
pub(super) fn report_unreadable(
    connection: &Connection,
    failure: Failure,
    cause: &dyn Display,
) -> RequestId {
    let id = RequestId::random();
    let gateway = &connection.port.gateway;
    gateway.metrics.count_failure(failure);
    gateway.metrics.unrouted.count(failure.status());
    let cause = cause.to_string();
    let record = AccessRecord {
        status: Some(failure.status()),
        reason: Some(failure.reason()),
        cause: Some(&cause),
        request_id: Some(id.as_str()),
        ..connection.access_record()
    };
    log_failure(gateway, &record, failure);
    publish(gateway, connection.port.observers().as_deref(), &record);
    id
}

/// Tells the access log and the tap of a stream, or of something else that has no variables.
pub(super) fn publish(gateway: &Gateway, observers: Option<&Observers>, record: &AccessRecord<'_>) {
    if let Some(log) = observers.and_then(|observers| observers.access_log.as_ref()) {
        log.write(record, &|_| None, &gateway.name, &gateway.metrics);
    }
    tap::publish(&gateway.name, record);
}

#[inline]
pub(super) fn report_request(
    client: &HookedClient<'_, impl Downstream>,
    connection: &Connection,
    info: &StreamInfo,
    duration: Duration,
    end: Option<&LocalEnd>,
) {
    let metrics = &connection.port.gateway.metrics;
    let status = end.map(|end| end.status).or(client.sent_status());
    metrics.count_request(duration);
    let responses = match &info.route {
        Some(route) => &route.rule.route.responses,
        None => &metrics.unrouted,
    };
    responses.count(status.unwrap_or_default());
    if let Some(InboundClient::OfSidecar { metrics, .. }) = connection.inbound.as_deref() {
        metrics.count_response(status.unwrap_or_default());
    }
    if info.upstream.retries > 0 {
        metrics.retries.inc_by(info.upstream.retries.into());
    }
    let failure = end.and_then(LocalEnd::failure);
    let grpc_status = grpc_status(client, status, failure);
    if let Some(counted) = &info.counted {
        counted.record(&RequestOutcome {
            status: status.unwrap_or(Failure::ClientGone.status()),
            grpc_status,
            failure,
            duration,
            backend_duration: info.upstream.duration,
            received: client.received,
            sent: client.sent(),
        });
    }
    if end.is_some() || info.original.is_some() {
        let record = AccessRecord {
            user: client.user().map(truncate),
            status,
            grpc_status: grpc_status.map(GrpcStatus::name),
            reason: end.map(|end| end.kind.reason()),
            cause: end.and_then(|end| end.cause.as_deref()),
            request_bytes: Some(client.received),
            bytes: Some(client.sent()),
            duration,
            ..connection.access_record()
        };
        report_in_full(
            record,
            client.head(),
            client.final_variables(),
            connection,
            info,
            end,
        );
    }
}

/// A call that ended without a status has the one that its client makes of that.
#[inline]
fn grpc_status(
    client: &HookedClient<'_, impl Downstream>,
    status: Option<u16>,
    failure: Option<Failure>,
) -> Option<GrpcStatus> {
    if !grpc::is_request(client.head()) {
        return None;
    }
    Some(client.grpc_status.unwrap_or_else(|| match failure {
        Some(Failure::ClientGone) => GrpcStatus::CANCELLED,
        Some(_) => GrpcStatus::INTERNAL,
        None => GrpcStatus::of_code(grpc::code_implied_by(status.unwrap_or_default())),
    }))
}

fn report_in_full(
    record: AccessRecord<'_>,
    head: &RequestHeader,
    variables: Option<Variables<'_>>,
    connection: &Connection,
    info: &StreamInfo,
    end: Option<&LocalEnd>,
) {
    let gateway = &connection.port.gateway;
    let original = info.original.as_deref();
    let host = original.map_or(head.headers.get(header::HOST), |original| {
        original.host.as_ref()
    });
    // A Host that has a user and a password is refused, and they must not be shown.
    let host = host.and_then(|host| str::from_utf8(host.as_bytes()).ok()?.rsplit('@').next());
    let host = host.map(truncate).map(router::host);
    let identity = connection.tls.as_ref().and_then(|tls| tls.principal(head));
    let mut record = AccessRecord {
        host: host.as_deref(),
        client_identity: identity.map(truncate),
        ..describe(record, head, info)
    };
    if let Some(end) = end {
        // This is the ID in the reply. The head of a request that was refused early still has
        // whatever its client sent.
        record.request_id = Some(info.id.as_str());
        report_local_end(gateway, &record, info, end);
    }
    let Some(original) = original else {
        return;
    };
    if let Some(log) = &original.observers.access_log {
        log.write(
            &record,
            &|variable| variables?.get(variable),
            &gateway.name,
            &gateway.metrics,
        );
    }
    tap::publish(&gateway.name, &record);
    if let Some(tracer) = &original.observers.tracer
        && let Some(span) = &original.span
    {
        let origin = SpanOrigin {
            gateway: &gateway.name,
            counts: &gateway.metrics.spans,
            local: connection.addrs().local,
        };
        tracer.end(span, &record, origin);
    }
}

/// Adds what the head and the pipeline tell.
fn describe<'a>(
    mut record: AccessRecord<'a>,
    head: &'a RequestHeader,
    info: &'a StreamInfo,
) -> AccessRecord<'a> {
    let hop = info.trusted_hop.as_deref();
    if let Some(hop) = hop {
        record.client = Some(hop.peer.addrs.client.ip());
    }
    record.method = Some(truncate(head.method.as_str()));
    record.path = Some(truncate(head.uri.path()));
    record.protocol = Some(match head.version {
        Version::HTTP_3 => "HTTP/3.0",
        Version::HTTP_2 => "HTTP/2.0",
        Version::HTTP_10 => "HTTP/1.0",
        _ => "HTTP/1.1",
    });
    record.request_id = text(head.headers.get("x-request-id")).or(Some(info.id.as_str()));
    if let Some(original) = &info.original {
        record.path = Some(truncate(original.uri.path()));
        record.user_agent = text(original.user_agent.as_ref());
        record.trace_id = original.span.as_ref().map(Span::trace_id);
    }
    if let Some(route) = &info.route {
        record.route = Some(&route.rule.route.name);
        record.rule_index = Some(route.rule.index);
        record.rule = route.rule.name.as_deref();
        record.backend = route
            .rule
            .backend(route.backend)
            .map(|backend| &*backend.name);
    }
    record.endpoint = info.upstream.endpoint;
    record.backend_status = info.upstream.status;
    record.backend_duration_ms = info.upstream.duration.map(milliseconds);
    record.retries = Some(info.upstream.retries).filter(|retries| *retries > 0);
    record
}

fn report_local_end(
    gateway: &Gateway,
    record: &AccessRecord<'_>,
    info: &StreamInfo,
    end: &LocalEnd,
) {
    let failure = match end.kind {
        ReplyKind::Intended(reason) => return gateway.metrics.count_answer(reason),
        ReplyKind::Failed(failure) => failure,
    };
    gateway.metrics.count_failure(failure);
    if let Some(route) = &info.route {
        let backend = route.rule.backend(route.backend);
        gateway
            .events
            .note(&route.rule.route.name, backend, failure, record.cause);
    }
    log_failure(gateway, record, failure);
}

fn text(value: Option<&HeaderValue>) -> Option<&str> {
    str::from_utf8(value?.as_bytes()).ok().map(truncate)
}

/// A failure that is not the client's doing is a warning, as far as the log's rate limit allows.
fn log_failure(gateway: &Gateway, record: &AccessRecord<'_>, failure: Failure) {
    // An event's level must be a constant.
    macro_rules! log_at {
        ($level:ident) => {
            tracing::$level!(
                gateway = &*gateway.name,
                route = record.route,
                rule = record.rule,
                client = record.client.map(tracing::field::display),
                method = record.method,
                host = record.host,
                path = record.path,
                request_id = record.request_id,
                endpoint = record.endpoint.map(tracing::field::display),
                status = record.status,
                reason = record.reason,
                cause = record.cause,
                "a request failed",
            )
        };
    }
    if failure.status() >= 500 && telemetry::may_log() {
        log_at!(warn);
    } else {
        log_at!(debug);
    }
}
