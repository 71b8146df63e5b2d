//! One line of the access log, in Envoy's terms.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use envoy_types::pb::envoy::config::core::v3::socket_address::PortSpecifier;
use envoy_types::pb::envoy::config::core::v3::{Address, RequestMethod, SocketAddress, address};
use envoy_types::pb::envoy::data::accesslog::v3::http_access_log_entry::HttpVersion;
use envoy_types::pb::envoy::data::accesslog::v3::{
    AccessLogCommon, AccessLogType, ConnectionProperties, HttpAccessLogEntry,
    HttpRequestProperties, HttpResponseProperties, ResponseFlags, TcpAccessLogEntry,
};
use envoy_types::pb::google::protobuf::{self, Timestamp, UInt32Value};

use crate::error::Failure;
use crate::telemetry::access_log::CustomFields;
use crate::telemetry::access_record::AccessRecord;

pub(super) enum Entry {
    Http(Box<HttpAccessLogEntry>),
    Tcp(Box<TcpAccessLogEntry>),
}

impl Entry {
    pub fn new(record: &AccessRecord<'_>, custom: &CustomFields<'_>) -> Self {
        let mut common = common(record, custom);
        let received = record.request_bytes.unwrap_or_default() as u64;
        let sent = record.bytes.unwrap_or_default() as u64;
        if record.method.is_none() && record.status.is_none() {
            common.access_log_type = AccessLogType::TcpConnectionEnd.into();
            common.connection_termination_details = text(record.reason);
            return Self::Tcp(Box::new(TcpAccessLogEntry {
                common_properties: Some(common),
                connection_properties: Some(ConnectionProperties {
                    received_bytes: received,
                    sent_bytes: sent,
                }),
            }));
        }
        common.access_log_type = AccessLogType::DownstreamEnd.into();
        let version = match record.protocol {
            Some("HTTP/1.0") => HttpVersion::Http10,
            Some("HTTP/1.1") => HttpVersion::Http11,
            Some("HTTP/2.0") => HttpVersion::Http2,
            Some("HTTP/3.0") => HttpVersion::Http3,
            _ => HttpVersion::ProtocolUnspecified,
        };
        let method = record.method.and_then(RequestMethod::from_str_name);
        Self::Http(Box::new(HttpAccessLogEntry {
            common_properties: Some(common),
            protocol_version: version.into(),
            request: Some(HttpRequestProperties {
                request_method: method.unwrap_or_default().into(),
                scheme: record.scheme.into(),
                authority: text(record.host),
                path: text(record.path),
                user_agent: text(record.user_agent),
                request_id: text(record.request_id),
                request_body_bytes: received,
                ..HttpRequestProperties::default()
            }),
            response: Some(HttpResponseProperties {
                response_code: record.status.map(|status| UInt32Value {
                    value: status.into(),
                }),
                response_body_bytes: sent,
                response_code_details: record.reason.unwrap_or("via_upstream").into(),
                ..HttpResponseProperties::default()
            }),
        }))
    }
}

fn common(record: &AccessRecord<'_>, custom: &CustomFields<'_>) -> AccessLogCommon {
    let began = record.began();
    let client = record.client.map(|ip| SocketAddr::new(ip, 0));
    let attempts = record.endpoint.map(|_| 1 + record.retries.unwrap_or(0));
    AccessLogCommon {
        downstream_remote_address: client.map(socket_address),
        downstream_local_address: Some(socket_address(([0, 0, 0, 0], record.port).into())),
        start_time: Some(Timestamp {
            seconds: began.as_second(),
            nanos: began.subsec_nanosecond(),
        }),
        duration: Some(duration(record.duration)),
        time_to_last_downstream_tx_byte: Some(duration(record.duration)),
        upstream_remote_address: record.endpoint.map(socket_address),
        upstream_cluster: text(record.backend),
        upstream_request_attempt_count: attempts.unwrap_or_default(),
        route_name: text(record.route),
        stream_id: text(record.request_id),
        response_flags: record.reason.map(flags),
        custom_tags: tags(record, custom),
        ..AccessLogCommon::default()
    }
}

/// These are the policy's fields, and those of ours that Envoy's entry has no place for.
fn tags(record: &AccessRecord<'_>, custom: &CustomFields<'_>) -> HashMap<String, String> {
    let own = [
        ("rule", record.rule),
        ("user", record.user),
        ("client_identity", record.client_identity),
        ("grpc_status", record.grpc_status),
        ("trace_id", record.trace_id),
    ];
    let own = own
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)));
    let custom = custom.iter().map(|(name, value)| (*name, value.as_str()));
    own.chain(custom)
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

fn flags(reason: &str) -> ResponseFlags {
    let is = |failure: Failure| failure.reason() == reason;
    ResponseFlags {
        no_healthy_upstream: is(Failure::NoEndpoints),
        upstream_request_timeout: is(Failure::RequestTimeout) || is(Failure::BackendTimeout),
        upstream_connection_failure: is(Failure::Unreachable),
        upstream_connection_termination: is(Failure::Reset),
        upstream_overflow: is(Failure::Overloaded),
        upstream_protocol_error: is(Failure::BadResponse),
        no_route_found: is(Failure::NoRoute),
        no_cluster_found: is(Failure::InvalidBackend),
        fault_injected: is(Failure::Injected),
        rate_limited: is(Failure::RateLimited),
        rate_limit_service_error: is(Failure::RateLimitUnavailable),
        downstream_connection_termination: is(Failure::ClientGone),
        downstream_protocol_error: is(Failure::BadRequest),
        stream_idle_timeout: is(Failure::Idle),
        overload_manager: is(Failure::ProxyOverloaded),
        ..ResponseFlags::default()
    }
}

fn text(value: Option<&str>) -> String {
    value.unwrap_or_default().into()
}

fn duration(duration: Duration) -> protobuf::Duration {
    protobuf::Duration {
        seconds: duration.as_secs().cast_signed(),
        nanos: duration.subsec_nanos().cast_signed(),
    }
}

fn socket_address(address: SocketAddr) -> Address {
    let socket = SocketAddress {
        address: address.ip().to_string(),
        port_specifier: Some(PortSpecifier::PortValue(address.port().into())),
        ..SocketAddress::default()
    };
    Address {
        address: Some(address::Address::SocketAddress(socket)),
    }
}
