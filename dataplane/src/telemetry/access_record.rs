//! What the access log, the tap and a span tell of one request or stream. It never has the query,
//! which may hold a credential.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;

use crate::limits;

#[derive(Default)]
pub(crate) struct AccessRecord<'a> {
    pub client: Option<IpAddr>,
    /// Who the client's verified certificate says that it is.
    pub client_identity: Option<&'a str>,
    /// Who its password or its token says that it is.
    pub user: Option<&'a str>,
    pub scheme: &'a str,
    pub port: u16,
    pub method: Option<&'a str>,
    pub host: Option<&'a str>,
    pub path: Option<&'a str>,
    pub protocol: Option<&'a str>,
    pub status: Option<u16>,
    pub grpc_status: Option<&'a str>,
    /// This is set if the proxy answered the request, or ended it, itself.
    pub reason: Option<&'a str>,
    pub cause: Option<&'a str>,
    pub request_bytes: Option<usize>,
    pub bytes: Option<usize>,
    pub duration: Duration,
    pub route: Option<&'a str>,
    pub rule_index: Option<usize>,
    pub rule: Option<&'a str>,
    pub backend: Option<&'a str>,
    pub endpoint: Option<SocketAddr>,
    pub backend_status: Option<u16>,
    pub backend_duration_ms: Option<f64>,
    pub retries: Option<u32>,
    pub request_id: Option<&'a str>,
    pub trace_id: Option<&'a str>,
    pub user_agent: Option<&'a str>,
}

impl AccessRecord<'_> {
    pub fn began(&self) -> Timestamp {
        Timestamp::try_from(SystemTime::now() - self.duration).unwrap_or_default()
    }
}

/// Rounds to a microsecond.
pub(crate) fn milliseconds(duration: Duration) -> f64 {
    (duration.as_secs_f64() * 1e6).round() / 1e3
}

/// Returns as much of a client's text as is logged.
pub(crate) fn truncate(text: &str) -> &str {
    text.get(..text.floor_char_boundary(limits::LOGGED_TEXT))
        .unwrap_or_default()
}
