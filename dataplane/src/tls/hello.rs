//! A client's first message, which chooses its listener.

use std::io;

use bytes::{Buf, BytesMut};
use rustls::server::{Accepted, AcceptedAlert, Acceptor};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::limits;
use crate::overload::Charge;

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: u16 = 0;

pub(crate) struct ReceivedHello {
    /// It is empty without SNI.
    pub server_name: String,
    /// These are kept for a backend that terminates TLS itself.
    pub bytes: BytesMut,
    /// A version that we cannot terminate can still be passed through.
    pub(super) accepted: Result<Accepted, Box<(rustls::Error, AcceptedAlert)>>,
}

pub(super) fn refusal(error: rustls::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

/// Reads a whole ClientHello, however it is split.
pub(crate) async fn read_hello(
    socket: &mut TcpStream,
    mut bytes: BytesMut,
) -> io::Result<ReceivedHello> {
    let mut acceptor = Acceptor::default();
    let mut known = 0;
    let mut memory = Charge::default();
    while known < limits::HEAD_SIZE {
        if known == bytes.len() {
            // The acceptor has a copy.
            memory.set(2 * bytes.capacity());
            bytes.reserve(2048);
            if socket.read_buf(&mut bytes).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let (_, mut fresh) = bytes.split_at(known);
        known = bytes.len();
        while !fresh.is_empty() {
            let taken = acceptor.read_tls(&mut fresh)?;
            if taken == 0 {
                break;
            }
        }
        match acceptor.accept() {
            Ok(None) => {}
            Ok(Some(accepted)) => {
                let server_name = accepted
                    .client_hello()
                    .server_name()
                    .unwrap_or_default()
                    .into();
                return Ok(ReceivedHello {
                    server_name,
                    bytes,
                    accepted: Ok(accepted),
                });
            }
            Err((error, alert)) => {
                let Some(server_name) = server_name(&bytes) else {
                    return Err(refusal(error));
                };
                return Ok(ReceivedHello {
                    server_name,
                    bytes,
                    accepted: Err(Box::new((error, alert))),
                });
            }
        }
    }
    Err(refusal(rustls::Error::PeerSentOversizedRecord))
}

/// Takes a field that has its length before it, in so many bytes.
fn field<'a>(bytes: &mut &'a [u8], length_size: usize) -> Option<&'a [u8]> {
    let length = bytes.try_get_uint(length_size).ok()?;
    bytes.split_off(..length.try_into().ok()?)
}

/// Returns the cipher suite that a ServerHello names.
pub(super) fn suite_in(mut message: &[u8]) -> Option<u16> {
    // This skips the message's type and length, the version, the random bytes and the session.
    message.split_off(..1 + 3 + 2 + 32)?;
    field(&mut message, 1)?;
    message.try_get_u16().ok()
}

/// Returns the SNI of a ClientHello of any version, or `None` if the bytes are not one, or name two
/// servers.
fn server_name(mut records: &[u8]) -> Option<String> {
    let mut message = Vec::new();
    while let Some([HANDSHAKE, _, _]) = records.split_off(..3)
        && let Some(fragment) = field(&mut records, 2)
    {
        message.extend_from_slice(fragment);
    }
    server_name_in(&message)
}

/// Returns whether the bytes have all of the handshake message that they start with.
pub(super) fn is_whole(message: &[u8]) -> bool {
    field(&mut message.get(1..).unwrap_or_default(), 3).is_some()
}

/// Is like [`server_name`], for a message that is not in records.
pub(super) fn server_name_in(message: &[u8]) -> Option<String> {
    let mut hello = field(&mut message.strip_prefix(&[CLIENT_HELLO])?, 3)?;
    // This skips the version and the random bytes, and then the session, the cipher suites and the
    // compression methods.
    hello.split_off(..2 + 32)?;
    for length_size in [1, 2, 1] {
        field(&mut hello, length_size)?;
    }
    let mut extensions = field(&mut hello, 2).unwrap_or_default();
    let mut name = None;
    while let Ok(kind) = extensions.try_get_u16() {
        let mut content = field(&mut extensions, 2)?;
        if kind == SERVER_NAME {
            let mut list = field(&mut content, 2)?.strip_prefix(&[0])?;
            let first = field(&mut list, 2)?;
            if name.is_some() || !list.is_empty() {
                return None;
            }
            name = Some(first);
        }
    }
    let name = name.unwrap_or_default();
    let is_plain = name
        .iter()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(byte));
    is_plain.then(|| String::from_utf8_lossy(name).into())
}
