//! Asks a service by Envoy's ext_authz.

use std::collections::HashMap;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::time::UNIX_EPOCH;

use envoy_types::pb::envoy::config::core::v3::socket_address::PortSpecifier;
use envoy_types::pb::envoy::config::core::v3::{Address, SocketAddress, address};
use envoy_types::pb::envoy::service::auth::v3::attribute_context::{HttpRequest, Peer, Request};
use envoy_types::pb::envoy::service::auth::v3::check_response::HttpResponse;
use envoy_types::pb::envoy::service::auth::v3::{
    AttributeContext, CheckRequest, CheckResponse, DeniedHttpResponse, OkHttpResponse,
};
use envoy_types::pb::google::protobuf::Timestamp;
use http::Version;
use pingora_http::RequestHeader;
use tokio::time::timeout;

use super::approval::{Approval, RequestEdits};
use super::service::{AuthService, denial, unavailable};
use crate::filter::envoy::{self, header_options};
use crate::forward::{Subrequest, SubrequestError, service_host};
use crate::message::{LocalReply, PeerInfo, headers};

const METHOD: &str = "/envoy.service.auth.v3.Authorization/Check";

pub(super) async fn ask(
    service: &AuthService,
    head: &RequestHeader,
    body: &[u8],
    peer: PeerInfo,
    principal: Option<&str>,
) -> Result<Approval, LocalReply> {
    let attributes = AttributeContext {
        source: Some(describe_peer(peer.addrs.client, principal)),
        destination: Some(describe_peer(peer.addrs.local, None)),
        request: Some(Request {
            time: Some(now()),
            http: Some(describe_request(service, head, body, peer)),
        }),
        ..AttributeContext::default()
    };
    let answer = call(service, head, peer, attributes)
        .await
        .map_err(unavailable)?;
    // As for Envoy, the status alone decides, and one that is left out is OK. A denial that forgets
    // it still holds.
    let is_ok = answer.status.is_none_or(|status| status.code == 0);
    match answer.http_response {
        Some(HttpResponse::ErrorResponse(_)) => Err(unavailable("it reported an error")),
        Some(HttpResponse::DeniedResponse(denied)) => Err(reply_for(denied)),
        _ if !is_ok => Err(reply_for(DeniedHttpResponse::default())),
        Some(HttpResponse::OkResponse(ok)) => Ok(approval_for(ok)),
        None => Ok(approval_for(OkHttpResponse::default())),
    }
}

async fn call(
    service: &AuthService,
    head: &RequestHeader,
    peer: PeerInfo,
    attributes: AttributeContext,
) -> Result<CheckResponse, SubrequestError> {
    let host = service_host(&service.backend, head)?;
    let mut call = Subrequest::grpc(service.backend.clone(), host, METHOD, &[], peer.addrs)?;
    let attributes = Some(attributes);
    call.send_message(&CheckRequest { attributes }, true);
    let answer = timeout(service.timeout, poll_fn(|cx| call.poll_message(cx))).await??;
    call.close();
    answer.ok_or(SubrequestError::NoAnswer)
}

fn approval_for(answer: OkHttpResponse) -> Approval {
    Approval {
        response_edits: header_options(&answer.response_headers_to_add)
            .filter_map(|option| option.response_edit())
            .collect(),
        request_edits: RequestEdits::Grpc(Box::new(answer)),
    }
}

fn reply_for(answer: DeniedHttpResponse) -> LocalReply {
    let status = envoy::final_status(answer.status).unwrap_or(403);
    let reply = envoy::with_headers(denial(status), &answer.headers).with_service_status(None);
    if answer.body.is_empty() {
        return reply;
    }
    reply.with_body(answer.body.into())
}

fn now() -> Timestamp {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    Timestamp {
        seconds: now.as_secs().cast_signed(),
        nanos: now.subsec_nanos().cast_signed(),
    }
}

fn describe_peer(socket: SocketAddr, principal: Option<&str>) -> Peer {
    let socket = SocketAddress {
        address: socket.ip().to_string(),
        port_specifier: Some(PortSpecifier::PortValue(socket.port().into())),
        ..SocketAddress::default()
    };
    Peer {
        address: Some(Address {
            address: Some(address::Address::SocketAddress(socket)),
        }),
        principal: principal.unwrap_or_default().into(),
        ..Peer::default()
    }
}

fn describe_request(
    service: &AuthService,
    head: &RequestHeader,
    body: &[u8],
    peer: PeerInfo,
) -> HttpRequest {
    let mut request = HttpRequest {
        id: headers::text(&head.headers, "x-request-id")
            .unwrap_or_default()
            .into(),
        method: head.method.to_string(),
        path: headers::target(head).into(),
        host: headers::text(&head.headers, "host")
            .unwrap_or_default()
            .into(),
        scheme: peer.scheme.as_str().into(),
        size: headers::content_length(&head.headers)
            .and_then(|length| length.try_into().ok())
            .unwrap_or(-1),
        protocol: match head.version {
            Version::HTTP_3 => "HTTP/3".into(),
            Version::HTTP_2 => "HTTP/2".into(),
            version => format!("{version:?}"),
        },
        body: str::from_utf8(body).unwrap_or_default().into(),
        raw_body: body.to_vec(),
        ..HttpRequest::default()
    };
    request.headers = HashMap::from([
        (":authority".into(), request.host.clone()),
        (":method".into(), request.method.clone()),
        (":path".into(), request.path.clone()),
        (":scheme".into(), request.scheme.clone()),
    ]);
    for (name, value) in service.shown_headers(head) {
        let value = String::from_utf8_lossy(value.as_bytes());
        request
            .headers
            .entry(name.to_string())
            .and_modify(|earlier| earlier.extend([",", &value]))
            .or_insert_with(|| value.to_string());
    }
    request
}
