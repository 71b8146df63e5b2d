//! One request on an HTTP/1 connection.

use std::task::{Context, Poll, Waker};

use bytes::BytesMut;
use futures::FutureExt;
use http::{HeaderMap, HeaderValue, Method, Response, Version, header};
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::date::get_cached_date;
use pingora_core::protocols::http::v1::server::HttpSession;
use pingora_http::{RequestHeader, ResponseHeader};
use propylon_ir::HOP_BY_HOP;

use super::chunks::ChunkChecker;
use super::head::CheckedHead;
use crate::error::StreamError;
use crate::limits;
use crate::message::header_lines::{self, is_among};
use crate::message::headers::LOAD_REPORT;
use crate::message::{
    DirectSink, Downstream, Frame, Sink, Source, poll_read, response_head, write_now,
};
use crate::net::BufferedSocket;
use crate::server::Port;
use crate::server::close_reason::CloseReason;

#[allow(
    clippy::struct_excessive_bools,
    reason = "they are independent facts, not states"
)]
pub(super) struct Http1Stream<'a> {
    session: HttpSession,
    socket: &'a BufferedSocket,
    port: &'a Port,
    has_body: bool,
    /// This is set for a chunked body.
    chunks: Option<ChunkChecker>,
    http3_port: Option<u16>,
    sent: usize,
    /// The memory of its session.
    memory: usize,
    /// The session read bytes beyond the head, which it must pass on even after an upgrade.
    has_read_ahead: bool,
    /// The request's framing broke, so nothing after it can be trusted.
    is_malformed: bool,
    /// Only the close will end the response's body.
    ends_by_close: bool,
    is_aborted: bool,
}

impl<'a> Http1Stream<'a> {
    #[inline]
    pub fn new(
        mut session: HttpSession,
        head: CheckedHead,
        socket: &'a BufferedSocket,
        port: &'a Port,
    ) -> Self {
        let has_body = !session.is_body_done();
        let read = socket.counts().read;
        Self {
            session,
            socket,
            port,
            has_body,
            chunks: head.chunks,
            http3_port: None,
            sent: 0,
            // It keeps the bytes that were read, and the head that was made of them.
            memory: 2 * read + if has_body { limits::BODY_BUFFER } else { 0 },
            has_read_ahead: read > head.size,
            is_malformed: false,
            ends_by_close: false,
            is_aborted: false,
        }
    }

    /// Returns the stream for the next request, if there may be one.
    pub fn reuse(mut self) -> Result<Stream, CloseReason> {
        if self.is_aborted {
            return Err(CloseReason::Aborted);
        }
        if self.is_malformed {
            return Err(StreamError::Framing.into());
        }
        if !self.session.will_keepalive() || !self.session.is_body_done() {
            return Err(if self.port.is_closing() {
                CloseReason::PortClosing
            } else {
                CloseReason::NoKeepAlive
            });
        }
        let Some(Ok(Some(reused))) = self.session.reuse().now_or_never() else {
            return Err(CloseReason::NoKeepAlive);
        };
        let (stream, pipelined) = reused.into_parts();
        if let Some(bytes) = pipelined {
            self.socket.unread(bytes);
        }
        Ok(stream)
    }

    /// Says how a final response's body ends, and whether the connection outlives it.
    #[inline]
    fn frame_response(&mut self, head: &ResponseHeader, has_body: bool, framing: &mut HeaderMap) {
        if self.is_malformed || self.port.is_closing() || !self.session.is_body_done() {
            self.session.set_server_keepalive(None);
        }
        let never_has_body = head.status == 304 || self.head().method == Method::HEAD;
        match head.headers.get(header::CONTENT_LENGTH) {
            _ if head.status == 204 => {}
            Some(length) => _ = framing.insert(header::CONTENT_LENGTH, length.clone()),
            None if never_has_body => {}
            None if !has_body => _ = framing.insert(header::CONTENT_LENGTH, 0.into()),
            None if self.head().version == Version::HTTP_10 => {
                self.ends_by_close = true;
                self.session.set_server_keepalive(None);
            }
            None => {
                let chunked = HeaderValue::from_static("chunked");
                framing.insert(header::TRANSFER_ENCODING, chunked);
            }
        }
    }
}

impl Source for Http1Stream<'_> {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, StreamError>> {
        // Past the session, an upgraded connection holds no buffer while it is idle.
        if self.session.was_upgraded()
            && !self.has_body
            && !std::mem::take(&mut self.has_read_ahead)
        {
            return self.socket.clone().poll_frame(cx);
        }
        if self.chunks.is_some() {
            self.socket.start_recording();
        }
        let mut polled = poll_read(cx, self.session.read_body_bytes());
        if let Some(chunks) = &mut self.chunks
            && let Err(error) = chunks.check(&self.socket.take_recording())
        {
            polled = Poll::Ready(Err(error));
        }
        self.is_malformed |= matches!(polled, Poll::Ready(Err(_)));
        polled.map_ok(|data| Frame::of(data, self.session.is_body_done()))
    }
}

impl Sink for Http1Stream<'_> {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        self.socket.poll_room(cx).map_err(StreamError::from)
    }

    fn send(&mut self, frame: Frame) -> Result<(), StreamError> {
        self.write(frame.data())?;
        if frame.is_last() {
            write_now(self.session.finish_body())?;
        }
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        self.socket.poll_send(cx).map_err(StreamError::from)
    }

    fn direct(&mut self) -> Option<&mut dyn DirectSink> {
        self.socket.has_room().then_some(self as _)
    }
}

impl DirectSink for Http1Stream<'_> {
    fn write(&mut self, data: &[u8]) -> Result<(), StreamError> {
        self.sent += data.len();
        if data.is_empty() {
            Ok(())
        } else {
            write_now(self.session.write_body(data))
        }
    }
}

impl Downstream for Http1Stream<'_> {
    fn head(&self) -> &RequestHeader {
        self.session.req_header()
    }

    fn head_mut(&mut self) -> &mut RequestHeader {
        self.session.req_header_mut()
    }

    fn has_body(&self) -> bool {
        self.has_body
    }

    /// While the body is still to be read, its reads tell instead.
    fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_malformed || self.session.is_body_done() {
            self.socket.poll_closed(cx)
        } else {
            Poll::Pending
        }
    }

    fn buffered(&self, is_blocked: bool) -> usize {
        self.memory + self.socket.buffered(is_blocked)
    }

    fn discard_arrived_body(&mut self) {
        let cx = &mut Context::from_waker(Waker::noop());
        let mut budget = limits::REPLAY_SIZE;
        while budget > 0
            && !self.is_malformed
            && !self.session.is_body_done()
            && let Poll::Ready(Ok(frame)) = self.poll_frame(cx)
        {
            budget = budget.saturating_sub(frame.data().len() + 1);
        }
    }

    fn forbid_reuse(&mut self) {
        self.is_malformed = true;
    }

    fn advertise_http3(&mut self, port: u16) {
        self.http3_port = Some(port);
    }

    fn send_head(&mut self, head: &ResponseHeader, has_body: bool) -> Result<(), StreamError> {
        let is_final = !head.status.is_informational();
        if !is_final && self.head().version == Version::HTTP_10 {
            return Ok(());
        }
        let (mut framing, ()) = Response::new(()).into_parts();
        framing.status = head.status;
        if is_final {
            self.frame_response(head, has_body, &mut framing.headers);
        }
        let mut framing = Box::new(ResponseHeader::from(framing));
        framing.set_reason_phrase(head.get_reason_phrase())?;
        self.socket.enqueue_head(
            || write_now(self.session.write_response_header(framing)),
            |queue| {
                if is_final {
                    keep_date(queue, head);
                    if let Some(value) = response_head::alt_svc(head, self.http3_port) {
                        header_lines::write(queue, b"Alt-Svc", value.as_bytes());
                    }
                }
                // Pingora adds the date. A 101 has been sanitized, and its connection's headers are
                // ours.
                let copy = header_lines::copy(queue, |name| {
                    is_among(name, ["content-length", "date"])
                        || is_among(name, LOAD_REPORT)
                        || (head.status != 101 && is_among(name, HOP_BY_HOP))
                });
                Ok(head.map(copy)?)
            },
        )
    }

    fn sent(&self) -> usize {
        self.sent
    }

    fn abort(&mut self) {
        self.is_aborted = true;
        _ = self
            .socket
            .poll_send(&mut Context::from_waker(Waker::noop()));
        if self.ends_by_close {
            self.socket.abort();
        }
    }
}

/// Pingora has just written the present time, and a cache needs the origin's.
fn keep_date(queue: &mut BytesMut, head: &ResponseHeader) {
    let Some(date) = head
        .headers
        .get(header::DATE)
        .filter(|date| **date != get_cached_date())
    else {
        return;
    };
    let ours = queue
        .rsplit_mut(|byte| *byte == b'\n')
        .find(|line| line.starts_with(b"Date: "));
    // Every date of the one valid form has the same length.
    if let Some([_, _, _, _, _, _, ours @ .., b'\r']) = ours
        && ours.len() == date.len()
    {
        ours.copy_from_slice(date.as_bytes());
    }
}
