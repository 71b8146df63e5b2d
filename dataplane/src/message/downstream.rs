//! The client's side of one request, whatever its version of HTTP.

use std::task::{Context, Poll};

use pingora_http::{RequestHeader, ResponseHeader};

use super::{Sink, Source};
use crate::error::StreamError;
use crate::net::BufferedSocket;

/// The source of a request's body, and the sink of its response's.
pub(crate) trait Downstream: Source + Sink + Send {
    fn head(&self) -> &RequestHeader;
    fn head_mut(&mut self) -> &mut RequestHeader;
    fn has_body(&self) -> bool;

    /// Is ready once the client has gone away.
    fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<()>;

    /// Returns the memory that it holds. If its body `is_blocked` by the backend, that includes
    /// what the kernel takes meanwhile.
    fn buffered(&self, is_blocked: bool) -> usize;

    /// Passes over what has arrived of the request's body, which may spare the connection a close.
    fn discard_arrived_body(&mut self) {}

    /// Takes no further request from a connection on which this one's end is in doubt.
    fn forbid_reuse(&mut self) {}

    /// Has the final head say that HTTP/3 is served at this port, unless it has an `Alt-Svc` already.
    fn advertise_http3(&mut self, _port: u16) {}

    /// Queues an interim or the final head, without the headers that belong to the backend's
    /// connection.
    fn send_head(&mut self, head: &ResponseHeader, has_body: bool) -> Result<(), StreamError>;

    /// Returns the bytes of the response's body so far.
    fn sent(&self) -> usize {
        0
    }

    /// Ends a response that has begun, in a way that cannot be taken for its end.
    fn abort(&mut self);
}

/// Tells when a request's client has left. It stands apart from the [`Downstream`], which other
/// work may have borrowed.
pub(crate) trait DisconnectWatch: Sync {
    fn poll_gone(&self, cx: &mut Context<'_>) -> Poll<()>;
}

impl DisconnectWatch for BufferedSocket {
    fn poll_gone(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_closed(cx)
    }
}
