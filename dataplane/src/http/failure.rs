//! Why the proxy answered, or ended a stream, itself.

use bytes::Bytes;
use http::{HeaderValue, StatusCode, Version, header};
use pingora_http::{RequestHeader, ResponseHeader};

use crate::body::Broken;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Failure {
    BadRequest,
    HeadTimeout,
    HeadTooLarge,
    Connect,
    Misdirected,
    NoRoute,
    InvalidListener,
    InvalidBackend,
    InvalidBackendTls,
    NoEndpoints,
    Overloaded,
    RetryBudget,
    Unreachable,
    Reset,
    BadResponse,
    RequestTimeout,
    BackendTimeout,
    Idle,
    Revoked,
    Drained,
    ClientGone,
}

impl Failure {
    /// Its status, and its code in logs, metrics and the response.
    fn describe(self) -> (u16, &'static str) {
        match self {
            Self::BadRequest => (400, "bad_request"),
            Self::HeadTimeout => (408, "head_timeout"),
            Self::HeadTooLarge => (431, "head_too_large"),
            Self::Connect => (405, "connect_not_allowed"),
            Self::Misdirected => (421, "misdirected"),
            Self::NoRoute => (404, "no_route"),
            Self::InvalidListener => (500, "invalid_listener"),
            Self::InvalidBackend => (500, "invalid_backend"),
            Self::InvalidBackendTls => (500, "invalid_backend_tls"),
            Self::NoEndpoints => (503, "no_endpoints"),
            Self::Overloaded => (503, "backend_overloaded"),
            Self::RetryBudget => (503, "retry_budget"),
            Self::Drained => (502, "endpoint_drained"),
            Self::Unreachable => (502, "backend_unreachable"),
            Self::Reset => (502, "backend_reset"),
            Self::BadResponse => (502, "bad_response"),
            Self::RequestTimeout => (504, "request_timeout"),
            Self::BackendTimeout => (504, "backend_timeout"),
            Self::Idle => (504, "idle_timeout"),
            Self::Revoked => (500, "revoked"),
            // Never sent. nginx's logs have made the number known.
            Self::ClientGone => (499, "client_gone"),
        }
    }

    pub fn status(self) -> u16 {
        self.describe().0
    }

    pub fn reason(self) -> &'static str {
        self.describe().1
    }

    /// The answer, in gRPC's terms if the request is a gRPC call.
    pub(super) fn response(self, request: Option<&RequestHeader>) -> Result<(ResponseHeader, Bytes), Broken> {
        if request.is_some_and(is_grpc) {
            const UNAVAILABLE: u16 = 14;
            let code = match self.status() {
                404 => 12,
                504 => 4,
                400 => 13,
                _ => UNAVAILABLE,
            };
            let mut head = ResponseHeader::build_no_case(StatusCode::OK, None)?;
            head.insert_header(header::CONTENT_TYPE, "application/grpc")?;
            head.insert_header("grpc-status", code)?;
            head.insert_header("grpc-message", self.reason())?;
            return Ok((head, Bytes::new()));
        }
        let body = Bytes::from(format!("{}\n", self.reason()));
        let mut head = ResponseHeader::build_no_case(self.status(), None)?;
        head.insert_header(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"))?;
        head.set_content_length(body.len())?;
        Ok((head, body))
    }
}

fn is_grpc(request: &RequestHeader) -> bool {
    let subtype = request
        .headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"));
    request.version == Version::HTTP_2 && matches!(subtype, Some([] | [b'+' | b';', ..]))
}
