//! The headers that tell a backend where a request came from.

use http::HeaderValue;

use crate::connection::Connection;
use crate::fields::Field;

#[derive(Clone, Copy, Default)]
pub(super) struct RequestId([u8; 32]);

impl RequestId {
    pub fn new() -> Self {
        let digit = |nibble| if nibble < 10 { b'0' + nibble } else { b'a' + nibble - 10 };
        let mut id = Self::default();
        for (pair, byte) in id.0.as_chunks_mut().0.iter_mut().zip(fastrand::u128(..).to_le_bytes()) {
            *pair = [digit(byte >> 4), digit(byte & 15)];
        }
        id
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

/// They stay beside the request's head, unless a filter must see them in it.
pub(super) struct Forwarding<'a>([Field<'a>; 6]);

impl<'a> Forwarding<'a> {
    pub fn new(connection: &'a Connection, authority: &'a HeaderValue, id: &'a RequestId) -> Self {
        Self([
            ("X-Forwarded-For", connection.client_text.as_bytes()),
            ("X-Forwarded-Proto", if connection.tls.is_some() { b"https" } else { b"http" }),
            ("X-Forwarded-Port", connection.port_text.as_bytes()),
            ("X-Real-IP", connection.client_text.as_bytes()),
            ("X-Request-ID", &id.0),
            ("X-Forwarded-Host", authority.as_bytes()),
        ])
    }

    pub fn fields(&self) -> &[Field<'a>] {
        match &self.0 {
            [rest @ .., (_, [])] => rest,
            all => all,
        }
    }
}

/// Some backends read `_` as `-`, so those spellings count too.
pub(super) fn is_forwarding(name: &str) -> bool {
    let starts_like = |known: &str| {
        name.len() >= known.len()
            && name.bytes().zip(known.bytes()).all(|(a, b)| a == b || (a, b) == (b'_', b'-'))
    };
    name == "forwarded"
        || name.starts_with('x')
            && (starts_like("x-forwarded-")
                || ["x-real-ip", "x-request-id"]
                    .iter()
                    .any(|known| name.len() == known.len() && starts_like(known)))
}
