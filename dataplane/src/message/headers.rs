//! Reads and edits the parts of a head.

use bytes::Bytes;
use http::header::InvalidHeaderName;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, header};
use pingora_http::RequestHeader;
use propylon_ir::{HOP_BY_HOP, Scheme};

use crate::error::StreamError;
use crate::router::{self, Field};

/// The headers in which an endpoint reports its load. They are for the proxy alone.
pub(crate) const LOAD_REPORT: [&str; 2] = ["endpoint-load-metrics", "endpoint-load-metrics-bin"];

#[inline]
fn is_hop_by_hop(name: &HeaderName) -> bool {
    HOP_BY_HOP.contains(&name.as_str())
}

/// Returns the hop-by-hop headers that are present, those that `Connection` names, and those that
/// are `also` unwanted.
pub(super) fn unwanted(headers: &HeaderMap, also: impl Fn(&HeaderName) -> bool) -> Vec<HeaderName> {
    let mut names: Vec<_> = headers
        .keys()
        .filter(|name| is_hop_by_hop(name) || also(name))
        .cloned()
        .collect();
    if names.is_empty() {
        return names;
    }
    for token in tokens(headers, header::CONNECTION) {
        // A message keeps its length and its Host, whatever it says of them.
        if !token.eq_ignore_ascii_case(b"keep-alive")
            && let Ok(name) = HeaderName::from_bytes(token)
            && name != header::CONTENT_LENGTH
            && name != header::HOST
        {
            names.push(name);
        }
    }
    names
}

/// Returns the items of a header whose value is a list with commas.
pub(crate) fn tokens(
    headers: &HeaderMap,
    name: HeaderName,
) -> impl DoubleEndedIterator<Item = &[u8]> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
}

pub(super) fn has_one_plain_length(headers: &HeaderMap) -> bool {
    let mut lengths = headers.get_all(header::CONTENT_LENGTH).iter();
    let Some(length) = lengths.next() else {
        return false;
    };
    !length.is_empty()
        && length.as_bytes().iter().all(u8::is_ascii_digit)
        && lengths.next().is_none()
}

/// A sidecar's reply has this if its app took no connection, and so never got the request. The
/// proxy that has sent the request can then send it to another pod, whatever its method.
pub(crate) const UNSENT: HeaderName = HeaderName::from_static("x-propylon-unsent");

/// Returns a header's first value, if it is text.
pub(crate) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    text(headers, "content-length")?.parse().ok()
}

/// Returns whether two names in lower case are one to a backend that turns headers into variables.
pub(crate) fn looks_like(a: &str, b: &str) -> bool {
    a.len() == b.len() && a.bytes().map(as_hyphen).eq(b.bytes().map(as_hyphen))
}

fn as_hyphen(byte: u8) -> u8 {
    if matches!(byte, b'_' | b'.') {
        b'-'
    } else {
        byte
    }
}

/// Removes these headers, under every spelling that a backend could take for them.
pub(crate) fn remove_alike(head: &mut RequestHeader, names: &[HeaderName]) {
    let alike: Vec<_> = head
        .headers
        .keys()
        .filter(|present| {
            names
                .iter()
                .any(|name| looks_like(present.as_str(), name.as_str()))
        })
        .cloned()
        .collect();
    for name in alike {
        head.remove_header(&name);
    }
}

/// Returns whether any `Authorization` has one of these schemes.
pub(crate) fn has_auth_scheme(headers: &HeaderMap, schemes: &[&str]) -> bool {
    for value in headers.get_all(header::AUTHORIZATION) {
        let mut words = value
            .as_bytes()
            .trim_ascii_start()
            .split(u8::is_ascii_whitespace);
        let first = words.next().unwrap_or_default();
        if schemes
            .iter()
            .any(|scheme| first.eq_ignore_ascii_case(scheme.as_bytes()))
        {
            return true;
        }
    }
    false
}

pub(crate) fn router_request<'a>(
    head: &'a RequestHeader,
    host: &'a str,
    added: &'a [Field<'a>],
) -> router::Request<'a> {
    router::Request {
        host,
        path: head.uri.path(),
        query: head.uri.query().unwrap_or_default(),
        method: &head.method,
        headers: &head.headers,
        added,
    }
}

/// Compiles the names of headers in a config.
pub(crate) fn parse_names<'a>(
    names: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<HeaderName>, InvalidHeaderName> {
    names.into_iter().map(|name| name.parse()).collect()
}

/// Returns the start of the request's URL, such as `https://shop.example.com`.
pub(crate) fn site(head: &RequestHeader, scheme: Scheme) -> String {
    let host = text(&head.headers, "host").unwrap_or_default();
    format!("{}://{}", scheme.as_str(), host.to_ascii_lowercase())
}

/// Returns the path and the query.
pub(crate) fn target(head: &RequestHeader) -> &str {
    head.uri.path_and_query().map_or("/", PathAndQuery::as_str)
}

/// Replaces the path, and keeps the query as it came.
pub(crate) fn set_path(head: &mut RequestHeader, path: &str) -> Result<(), StreamError> {
    let target = match head.uri.query() {
        Some(query) => format!("{path}?{query}"),
        None => path.to_owned(),
    };
    set_target(head, target)
}

/// Replaces the path and the query.
pub(crate) fn set_target(head: &mut RequestHeader, target: String) -> Result<(), StreamError> {
    head.set_uri(PathAndQuery::from_maybe_shared(Bytes::from(target))?.into());
    Ok(())
}
