//! One spelling for each host and each path, so that no other spelling slips past a rule.

use std::borrow::Cow;

/// The host of an authority, in lower case, without its port or a trailing dot.
pub fn host(authority: &str) -> Cow<'_, str> {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => host,
        _ => authority,
    };
    let host = host.strip_suffix('.').unwrap_or(host);
    if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
        host.to_ascii_lowercase().into()
    } else {
        host.into()
    }
}

/// Decodes the escapes of unreserved characters (RFC 3986, 6.2.2.2), merges slashes and resolves dot
/// segments. Every other escape, `%2F` included, stays as it came.
///
/// `None` for a path that is not absolute or has a malformed escape: decoding around a stray `%` could
/// make a new escape, which the backend would decode again.
pub fn path(raw: &str) -> Option<Cow<'_, str>> {
    if !raw.starts_with('/') {
        return None;
    }
    let mut previous = 0;
    let plain = raw.bytes().all(|byte| {
        byte != b'%' && !(std::mem::replace(&mut previous, byte) == b'/' && matches!(byte, b'/' | b'.'))
    });
    if plain {
        return Some(raw.into());
    }
    let decoded = decode_unreserved(raw)?;
    let mut path = String::with_capacity(decoded.len());
    let mut is_folder = false;
    for segment in decoded.split('/') {
        is_folder = matches!(segment, "" | "." | "..");
        match segment {
            "" | "." => {}
            ".." => path.truncate(path.rfind('/').unwrap_or(0)),
            _ => path.extend(["/", segment]),
        }
    }
    if is_folder {
        path.push('/');
    }
    Some(path.into())
}

fn decode_unreserved(raw: &str) -> Option<String> {
    let mut parts = raw.split('%');
    let mut decoded = parts.next()?.to_owned();
    for part in parts {
        let (digits, rest) = part
            .split_at_checked(2)
            .filter(|(digits, _)| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
        match u8::from_str_radix(digits, 16).ok()? {
            byte if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => decoded.push(byte.into()),
            _ => decoded.extend(["%", digits]),
        }
        decoded.push_str(rest);
    }
    Some(decoded)
}
