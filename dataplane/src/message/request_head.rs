//! Validates a client's head, and removes from it what must not cross the proxy.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use http::uri::Authority;
use http::{HeaderName, HeaderValue, Method, Uri, Version, header, request};
use pingora_core::protocols::http::authority::validate_request_authority;
use pingora_http::RequestHeader;
use propylon_ir::GatewayPolicy;

use super::headers::{self, has_one_plain_length, tokens};
use super::x_forwarded::is_forwarding;
use super::{Flow, LocalReply, OrReply, RequestId};
use crate::error::{Failure, StreamError};
use crate::{limits, router};

/// The longest DNS name, with a dot and a port.
const MAX_AUTHORITY: usize = 260;

/// The memory that a header takes besides its value.
const FIELD_MEMORY: usize = 128;

/// The path as it came. It is kept in the extensions of a head whose path has been normalised.
#[derive(Clone)]
struct OriginalPath(Arc<str>);

/// The normalised path of a head whose backend is to get the original one.
#[derive(Clone)]
struct NormalizedPath(Arc<str>);

/// Returns the path as it came, if the backend is to get that in place of the head's. It does not
/// once a filter has changed the path.
pub(crate) fn path_to_restore(head: &RequestHeader) -> Option<&str> {
    let NormalizedPath(normalized) = head.extensions.get()?;
    (**normalized == *head.uri.path()).then(|| original_path(head))
}

/// The same as [`path_to_restore`], for a request whose rule asks for the path as it came. A
/// listener that has a setting of its own decides.
pub(crate) fn path_to_restore_for_rule<'a>(
    head: &'a RequestHeader,
    policy: Option<&GatewayPolicy>,
) -> Option<&'a str> {
    let OriginalPath(original) = head.extensions.get()?;
    if policy.is_some_and(|policy| policy.forward_original_path == Some(false)) {
        return None;
    }
    (router::forwarded_path(original, policy)? == head.uri.path()).then_some(original)
}

/// Makes [`path_to_restore`] agree with [`path_to_restore_for_rule`]. Returns whether there is one.
#[inline(never)]
pub(crate) fn keep_original_path(head: &mut RequestHeader, policy: Option<&GatewayPolicy>) -> bool {
    if path_to_restore_for_rule(head, policy).is_none() {
        return false;
    }
    let normalized = NormalizedPath(head.uri.path().into());
    head.extensions_mut().insert(normalized);
    true
}

#[cold]
pub(crate) fn restore_path(head: &mut RequestHeader) -> Result<(), StreamError> {
    match path_to_restore(head).map(String::from) {
        Some(original) => headers::set_path(head, &original),
        None => Ok(()),
    }
}

pub(crate) fn original_path(head: &RequestHeader) -> &str {
    match head.extensions.get() {
        Some(OriginalPath(path)) => path,
        None => head.uri.path(),
    }
}

/// Returns the memory of a head that came over HTTP/2 or HTTP/3.
pub(crate) fn memory_of(head: &request::Parts) -> usize {
    let mut memory = head
        .uri
        .path_and_query()
        .map_or(0, |target| target.as_str().len());
    for value in head.headers.values() {
        memory += FIELD_MEMORY + value.len();
    }
    memory
}

/// What [`prepare`] learnt of a request.
pub(crate) struct Prepared {
    pub expects_continue: bool,
    pub upgrade: bool,
    /// The backend is to get the path as it came, and that is not its normal form.
    pub restores_path: bool,
}

/// Makes a request fit to be matched and forwarded. It then has one Host, a normalised path in
/// origin form, nothing that belongs to the client's connection, and no forwarding header
/// unless the listener is transparent.
///
/// If there is an `id`, it is offered the client's own.
pub(crate) fn prepare(
    head: &mut RequestHeader,
    authority: &HeaderValue,
    has_body: bool,
    policy: Option<&GatewayPolicy>,
    mut id: Option<&mut RequestId>,
) -> Flow<Prepared> {
    let is_for_server = head.method == Method::OPTIONS && head.raw_path() == b"*";
    if is_for_server {
        return Break(LocalReply::intended("options", 200));
    }
    let Ok(restores_path) = normalize_target(head, policy) else {
        return Break(bad_request("its target is invalid"));
    };
    if head.headers.contains_key(header::CONTENT_LENGTH) && !has_one_plain_length(&head.headers) {
        return Break(bad_request("its Content-Length is not one number"));
    }
    let keeps_forwarding = policy.is_some_and(|policy| policy.is_transparent);
    let unwanted = headers::unwanted(&head.headers, |name| {
        name == header::EXPECT || (is_forwarding(name.as_str()) && !keeps_forwarding)
    });
    let expects_continue = has_body
        && head.version != Version::HTTP_10
        && has_token(head, &unwanted, header::EXPECT, b"100-continue");
    let takes_trailers = has_token(head, &unwanted, header::TE, b"trailers");
    let may_upgrade = head.version != Version::HTTP_10
        && has_token(head, &unwanted, header::CONNECTION, b"upgrade")
        && (!has_body || head.headers.contains_key(header::CONTENT_LENGTH))
        && !tokens(&head.headers, header::UPGRADE).any(carries_http);
    let upgrade = if may_upgrade {
        head.headers.get(header::UPGRADE).cloned()
    } else {
        None
    };

    for name in unwanted {
        let value = head.remove_header(&name);
        if let Some(id) = &mut id
            && name == "x-request-id"
            && let Some(value) = &value
        {
            id.offer(value);
        }
    }
    let prepared = Prepared {
        expects_continue,
        upgrade: upgrade.is_some(),
        restores_path,
    };
    add_ours(head, authority, upgrade, takes_trailers, has_body).or_reply()?;
    Continue(prepared)
}

fn bad_request(cause: &str) -> LocalReply {
    LocalReply::because(Failure::BadRequest, cause)
}

/// Each header that is asked for here is `unwanted`, and that short list is quicker to search than
/// the head.
#[inline]
fn has_token(
    head: &RequestHeader,
    unwanted: &[HeaderName],
    name: HeaderName,
    wanted: &[u8],
) -> bool {
    unwanted.contains(&name)
        && tokens(&head.headers, name).any(|token| token.eq_ignore_ascii_case(wanted))
}

/// After an upgrade to such a protocol, a client could send the backend requests that no route has
/// matched.
fn carries_http(protocol: &[u8]) -> bool {
    is_named(protocol, &["h2c", "h2", "http", "tls"])
}

/// Returns whether a request is useless without its upgrade. Any other upgrade is an offer, which a
/// backend that is called over HTTP/2 does not get.
pub(crate) fn needs_upgrade(head: &RequestHeader) -> bool {
    tokens(&head.headers, header::UPGRADE)
        .any(|protocol| is_named(protocol, &["websocket", "spdy"]))
}

/// A protocol may have a version after a slash.
fn is_named(protocol: &[u8], names: &[&str]) -> bool {
    let name = protocol
        .split(|byte| *byte == b'/')
        .next()
        .unwrap_or_default();
    names
        .iter()
        .any(|each| name.eq_ignore_ascii_case(each.as_bytes()))
}

fn add_ours(
    head: &mut RequestHeader,
    authority: &HeaderValue,
    upgrade: Option<HeaderValue>,
    takes_trailers: bool,
    has_body: bool,
) -> Result<(), StreamError> {
    if let Some(protocol) = upgrade {
        head.insert_header(header::CONNECTION, "upgrade")?;
        head.insert_header(header::UPGRADE, protocol)?;
    }
    if takes_trailers {
        head.insert_header(header::TE, "trailers")?;
    }
    if !has_body
        && matches!(head.method, Method::POST | Method::PUT | Method::PATCH)
        && !head.headers.contains_key(header::CONTENT_LENGTH)
    {
        head.insert_header(header::CONTENT_LENGTH, "0")?;
    }
    if head.version >= Version::HTTP_2
        && head.headers.get_all(header::COOKIE).iter().nth(1).is_some()
    {
        let cookies: Vec<_> = head
            .headers
            .get_all(header::COOKIE)
            .iter()
            .map(HeaderValue::as_bytes)
            .collect();
        head.insert_header(header::COOKIE, cookies.join(&b"; "[..]))?;
    }
    if authority.is_empty() {
        head.insert_header(header::HOST, "localhost")?;
    }
    Ok(())
}

/// Returns the authority as the client sent it, which is empty for HTTP/1.0 without one. What is no
/// request to serve is refused here.
pub(crate) fn authority(head: &mut RequestHeader) -> Result<HeaderValue, LocalReply> {
    if head.method == Method::CONNECT {
        return Err(Failure::Connect.into());
    }
    // Pingora has the same limit for HTTP/1. The pieces of a cookie count as one header.
    if head.headers.len() > limits::HEADERS {
        let extra_pieces = head.headers.get_all(header::COOKIE).iter().skip(1).count();
        if head.headers.len() - extra_pieces > limits::HEADERS {
            return Err(Failure::HeadTooLarge.into());
        }
    }
    if head.version >= Version::HTTP_2 {
        // Pingora has already done this for HTTP/1: one Host at most, which agrees with the target.
        validate_request_authority(head)
            .map_err(|_| bad_request("its Host and :authority differ"))?;
        if let Some(authority) = head.uri.authority().cloned() {
            head.insert_header(header::HOST, authority.as_str())
                .map_err(StreamError::from)?;
        }
    }
    match head.headers.get(header::HOST) {
        Some(host) if is_authority(host.as_bytes()) => Ok(host.clone()),
        None if head.version == Version::HTTP_10 && head.raw_path().starts_with(b"/") => {
            Ok(HeaderValue::from_static(""))
        }
        _ => Err(bad_request("its Host is missing or invalid")),
    }
}

/// Returns whether it is a host that is a name or an IP address, and perhaps a port. A redirect
/// quotes it, so nothing else will do.
fn is_authority(text: &[u8]) -> bool {
    let name_length = match text {
        [b'[', ..] if Authority::try_from(text).is_ok() => text
            .iter()
            .position(|byte| *byte == b']')
            .map_or(0, |bracket| bracket + 1),
        _ => text
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(byte))
            .count(),
    };
    let port_is_valid = match text.get(name_length..) {
        Some([b':', digits @ ..]) => digits.iter().all(u8::is_ascii_digit),
        rest => rest == Some(&[]),
    };
    name_length > 0 && text.len() <= MAX_AUTHORITY && port_is_valid
}

/// Returns whether the path is to be restored for the backend.
fn normalize_target(
    head: &mut RequestHeader,
    policy: Option<&GatewayPolicy>,
) -> Result<bool, StreamError> {
    let raw = head.raw_path();
    let is_origin_form = raw.starts_with(b"/");
    let is_absolute = head.uri.scheme().is_some() || (!is_origin_form && has_http_scheme(raw));
    if !head.raw_path_is_utf8() || !(is_absolute || is_origin_form) {
        return Err(StreamError::InvalidTarget);
    }
    let path = router::forwarded_path(head.uri.path(), policy).ok_or(StreamError::InvalidTarget)?;
    if path != head.uri.path() {
        let path = path.into_owned();
        let original = OriginalPath(head.uri.path().into());
        head.extensions_mut().insert(original);
        headers::set_path(head, &path)?;
        if policy.is_some_and(|policy| policy.forward_original_path == Some(true)) {
            head.extensions_mut().insert(NormalizedPath(path.into()));
            return Ok(true);
        }
    } else if is_absolute {
        let uri = match head.uri.path_and_query() {
            Some(target) if target.as_str().starts_with('/') => Uri::from(target.clone()),
            _ => Uri::default(),
        };
        head.set_uri(uri);
    }
    Ok(false)
}

fn has_http_scheme(target: &[u8]) -> bool {
    [&b"http://"[..], b"https://"].iter().any(|scheme| {
        target
            .get(..scheme.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(scheme))
    })
}
