//! gRPC's framing, headers and status codes.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::{HeaderMap, HeaderValue, Version, header};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use pingora_http::{RequestHeader, ResponseHeader};
use prost::Message;

use super::grpc_web::WebCall;
use crate::error::StreamError;
use crate::telemetry::GrpcStatus;

const CONTENT_TYPE: &str = "application/grpc";
const STATUS: &str = "grpc-status";
/// Each message starts with a flag and its length.
const PREFIX: usize = 5;
/// Even when each byte is escaped, this fits the 8 KiB of trailers that gRPC clients take.
const LONGEST_STATUS_MESSAGE: usize = 2048;
const ESCAPES: &AsciiSet = &CONTROLS.add(b'%');

const UNKNOWN: u32 = 2;
const DEADLINE_EXCEEDED: u32 = 4;
const PERMISSION_DENIED: u32 = 7;
const RESOURCE_EXHAUSTED: u32 = 8;
const UNIMPLEMENTED: u32 = 12;
const INTERNAL: u32 = 13;
const UNAVAILABLE: u32 = 14;
const UNAUTHENTICATED: u32 = 16;

/// The status of a call that did not end well.
#[derive(Clone, Debug, thiserror::Error)]
#[error("its gRPC status is {}", .0.as_bytes().escape_ascii())]
pub(crate) struct StatusError(HeaderValue);

pub(crate) fn encode(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(PREFIX + length);
    bytes.put_u8(0);
    bytes.put_u32(length.try_into().unwrap_or(u32::MAX));
    // Encoding fails only for lack of room, and a vector grows.
    _ = message.encode(&mut bytes);
    bytes.into()
}

/// Takes the first message off a body, if all of it has arrived.
pub(crate) fn take_message(body: &mut BytesMut) -> Option<Bytes> {
    let length = whole_message_length(body)?;
    body.advance(PREFIX);
    Some(body.split_to(length).freeze())
}

pub(crate) fn has_message(body: &[u8]) -> bool {
    whole_message_length(body).is_some()
}

fn whole_message_length(body: &[u8]) -> Option<usize> {
    let length = body.get(1..PREFIX)?.get_u32() as usize;
    (body.len() - PREFIX >= length).then_some(length)
}

pub(crate) fn add_request_headers(head: &mut RequestHeader) -> Result<(), StreamError> {
    head.insert_header(header::CONTENT_TYPE, CONTENT_TYPE)?;
    head.insert_header(header::TE, "trailers")?;
    Ok(())
}

/// A gRPC-Web call that has been translated is one, whatever its version of HTTP.
pub(crate) fn is_request(head: &RequestHeader) -> bool {
    (head.version >= Version::HTTP_2 && has_content_type(&head.headers))
        || WebCall::of(head).is_some()
}

pub(crate) fn is_response(head: &ResponseHeader) -> bool {
    has_content_type(&head.headers) || head.headers.contains_key(STATUS)
}

fn has_content_type(headers: &HeaderMap) -> bool {
    let subtype = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.as_bytes().strip_prefix(CONTENT_TYPE.as_bytes()));
    matches!(subtype, Some([] | [b'+' | b';', ..]))
}

/// A call's status is in its trailers or, if it has no body, in its head.
pub(crate) fn check_status(
    head: &HeaderMap,
    trailers: Option<&HeaderMap>,
) -> Result<(), StatusError> {
    let status = trailers
        .and_then(|trailers| trailers.get(STATUS))
        .or(head.get(STATUS));
    match status {
        Some(status) if status == "0" => Ok(()),
        Some(status) => Err(StatusError(status.clone())),
        None => Err(StatusError(HeaderValue::from_static("missing"))),
    }
}

/// Returns the status in a call's trailers, or in the head of a response that has no body.
pub(crate) fn status_in(headers: &HeaderMap) -> Option<GrpcStatus> {
    let code = headers
        .get(STATUS)?
        .to_str()
        .ok()
        .and_then(|text| text.parse().ok());
    Some(code.map_or(GrpcStatus::UNKNOWN, GrpcStatus::of_code))
}

pub(crate) fn is_server_error(headers: &HeaderMap) -> bool {
    status_in(headers).is_some_and(GrpcStatus::is_server_error)
}

/// Makes a head into a whole response that ends a call. A status that it already has is kept.
pub(super) fn set_error(
    head: &mut ResponseHeader,
    code: u32,
    message: &[u8],
    request: Option<&RequestHeader>,
) -> Result<(), StreamError> {
    head.insert_header(header::CONTENT_TYPE, CONTENT_TYPE)?;
    if !head.headers.contains_key(STATUS) {
        head.insert_header(STATUS, code)?;
    }
    let message = message.get(..LONGEST_STATUS_MESSAGE).unwrap_or(message);
    head.insert_header("grpc-message", percent_encode(message, ESCAPES).to_string())?;
    if let Some(call) = request.and_then(WebCall::of) {
        call.translate_response(head)?;
    }
    Ok(())
}

/// Returns the code for an HTTP status of the proxy's own.
pub(super) fn code_for(status: u16) -> u32 {
    match status {
        400 => INTERNAL,
        401 => UNAUTHENTICATED,
        403 => PERMISSION_DENIED,
        404 => UNIMPLEMENTED,
        413 | 429 => RESOURCE_EXHAUSTED,
        504 => DEADLINE_EXCEEDED,
        _ => UNAVAILABLE,
    }
}

/// Returns the code that gRPC's clients, and Envoy, give a response that has only an HTTP status.
pub(crate) fn code_implied_by(status: u16) -> u32 {
    match status {
        400 | 401 | 403 | 404 => code_for(status),
        429 | 502..=504 => UNAVAILABLE,
        _ => UNKNOWN,
    }
}
