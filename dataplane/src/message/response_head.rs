//! Makes a backend's head fit for a client.

use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use pingora_core::protocols::http::date::get_cached_date;
use pingora_http::ResponseHeader;
use propylon_ir::HOP_BY_HOP;

use super::header_lines::is_among;
use super::headers::{LOAD_REPORT, has_one_plain_length, tokens, unwanted};
use crate::error::StreamError;

/// Returns whether another head follows one with this status.
#[inline]
pub(crate) fn is_interim(status: StatusCode) -> bool {
    status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS
}

/// Returns whether a head is fit for a client once its hop-by-hop headers are left out, as nearly
/// all are.
pub(crate) fn is_plain(head: &ResponseHeader) -> Result<bool, StreamError> {
    // Any other coding would reach the client unannounced.
    if !tokens(&head.headers, header::TRANSFER_ENCODING)
        .all(|coding| coding.eq_ignore_ascii_case(b"chunked"))
    {
        return Err(StreamError::TransferCoding);
    }
    Ok(head.status != 101
        && (has_one_plain_length(&head.headers)
            || !head.headers.contains_key(header::CONTENT_LENGTH))
        && tokens(&head.headers, header::CONNECTION)
            .all(|token| is_among(token, ["keep-alive", "close"])))
}

/// Returns a copy without what belongs to the backend's connection. The client's side frames the
/// body afresh.
pub(crate) fn sanitized(original: &ResponseHeader) -> Result<ResponseHeader, StreamError> {
    let mut head = original.clone();
    // Pingora has checked that repeated lengths agree.
    if !has_one_plain_length(&original.headers)
        && let Some(length) = tokens(&original.headers, header::CONTENT_LENGTH).next()
    {
        head.insert_header(header::CONTENT_LENGTH, length.to_vec())?;
    }
    for name in unwanted(&original.headers, |_| false) {
        head.remove_header(&name);
    }
    if head.status == 101
        && let Some(protocol) = original.headers.get(header::UPGRADE)
    {
        head.insert_header(header::CONNECTION, "upgrade")?;
        head.insert_header(header::UPGRADE, protocol)?;
    }
    Ok(head)
}

/// Returns the `Alt-Svc` to add to a final head, if HTTP/3 is served at a port. Clients may
/// remember it for a day.
#[inline]
pub(crate) fn alt_svc(head: &ResponseHeader, http3_port: Option<u16>) -> Option<HeaderValue> {
    let port = http3_port?;
    if head.headers.contains_key(header::ALT_SVC) {
        return None;
    }
    format!(r#"h3=":{port}"; ma=86400"#).try_into().ok()
}

/// Returns a head for a client of HTTP/2 or HTTP/3.
pub(crate) fn multiplexed(head: &ResponseHeader, http3_port: Option<u16>) -> Response<()> {
    let is_final = !is_interim(head.status);
    let may_have_length = head.status != 204 && !head.status.is_informational();
    let mut headers = HeaderMap::with_capacity(head.headers.len() + 2);
    for (name, value) in &head.headers {
        let is_left_out = HOP_BY_HOP.contains(&name.as_str())
            || LOAD_REPORT.contains(&name.as_str())
            || (!may_have_length && name == header::CONTENT_LENGTH);
        if !is_left_out {
            headers.append(name, value.clone());
        }
    }
    if is_final {
        headers.entry(header::DATE).or_insert_with(get_cached_date);
        if let Some(value) = alt_svc(head, http3_port) {
            headers.insert(header::ALT_SVC, value);
        }
    }
    let mut response = Response::new(());
    *response.status_mut() = head.status;
    *response.headers_mut() = headers;
    response
}
