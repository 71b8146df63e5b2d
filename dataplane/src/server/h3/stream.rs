//! One request on an HTTP/3 connection.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::{BoxFuture, MaybeDone};
use h3::error::Code;
use parking_lot::Mutex;
use pingora_http::{RequestHeader, ResponseHeader};
use tokio::time::timeout;

use super::body::{BodyError, BodyItem, RequestBody};
use super::head::{self, HeadError};
use super::session::Session;
use super::windows::StreamShare;
use crate::error::{Failure, StreamError};
use crate::http3::{FrameReader, FrameSender, ReadError, StreamCodec};
use crate::message::{DisconnectWatch, Downstream, Frame, Sink, Source, response_head};
use crate::net::Timer;
use crate::server::{live, report};
use crate::{limits, overload};

/// A HEADERS frame with nothing but the status 431, whose name is entry 25 of QPACK's static table.
const HEAD_TOO_LARGE: &[u8] = b"\x01\x08\0\0\x5f\x0a\x03431";

/// Returns the failure, if the proxy had to refuse or to abort.
pub(super) async fn serve(
    (response, request): (quinn::SendStream, quinn::RecvStream),
    session: &Session<'_>,
) -> Option<Failure> {
    let limits = &session.connection.limits;
    let id = response.id();
    let outcome = ResponseOutcome::of(&response);
    let mut halves = Halves {
        body: RequestBody::new(FrameReader::new(request, limits.head_size)),
        sender: FrameSender::new(response),
        share: StreamShare::default(),
        session,
    };
    let read = head::read(id, &mut halves.body, session);
    let read = timeout(limits.head_timeout, read).await;
    let failure = match read.unwrap_or(Err(HeadError::TimedOut)) {
        Ok(head) => halves.serve(head, &outcome).await,
        Err(error) => Some(halves.refuse(error)),
    };
    halves.finish(&outcome).await;
    failure
}

/// Tells whether the client has acknowledged all of the response, or has stopped it or left.
struct ResponseOutcome(Mutex<MaybeDone<BoxFuture<'static, bool>>>);

impl ResponseOutcome {
    fn of(stream: &quinn::SendStream) -> Self {
        let is_delivered = stream.stopped().map(|stopped| stopped == Ok(None));
        Self(Mutex::new(MaybeDone::Future(is_delivered.boxed())))
    }

    fn poll_is_delivered(&self, cx: &mut Context<'_>) -> Poll<bool> {
        let outcome = &mut *self.0.lock();
        ready!(Pin::new(&mut *outcome).poll(cx));
        Poll::Ready(matches!(outcome, MaybeDone::Done(true)))
    }
}

impl DisconnectWatch for ResponseOutcome {
    fn poll_gone(&self, cx: &mut Context<'_>) -> Poll<()> {
        match self.poll_is_delivered(cx) {
            Poll::Ready(false) => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }
}

struct Halves<'a> {
    body: RequestBody,
    sender: FrameSender,
    share: StreamShare,
    session: &'a Session<'a>,
}

impl Halves<'_> {
    async fn serve(
        &mut self,
        head: head::ReceivedHead,
        outcome: &ResponseOutcome,
    ) -> Option<Failure> {
        if poll_fn(|cx| Poll::Ready(outcome.poll_gone(cx).is_ready())).await {
            return Some(Failure::ClientGone);
        }
        overload::set_waiting_for_client(false);
        if head.has_body && self.body.remaining != Some(0) {
            let mut windows = self.session.windows.lock();
            windows.reserve(&mut self.share, self.body.remaining);
        }
        let connection = self.session.connection;
        let mut client = Http3Stream {
            head: head.parts.into(),
            has_body: head.has_body,
            memory: head.memory,
            codec: head.codec,
            halves: self,
            outcome,
            is_reset: false,
            http3_port: None,
            sent: 0,
        };
        live::serve_request(&mut client, outcome, connection, &mut Timer::default()).await
    }

    /// Ends a request that the pipeline has not seen.
    fn refuse(&mut self, error: HeadError) -> Failure {
        let failure = error.failure();
        if failure != Failure::ClientGone {
            report::report_unreadable(self.session.connection, failure, &error);
        }
        if let HeadError::Body(BodyError::Read(error)) = error {
            self.session.note_error(error);
        }
        let code = match failure {
            Failure::HeadTooLarge => {
                self.sender.tail.extend_from_slice(HEAD_TOO_LARGE);
                self.sender.push_end();
                return failure;
            }
            Failure::BadRequest => Code::H3_MESSAGE_ERROR,
            _ => Code::H3_REQUEST_INCOMPLETE,
        };
        self.body.reader.stop(code);
        self.sender.reset(code);
        failure
    }

    fn note_written(&mut self) {
        let written = self.sender.written as u64;
        let mut windows = self.session.windows.lock();
        windows.note_written(&mut self.share, written);
    }

    /// Waits until the client has the response, because closing a QUIC connection discards whatever
    /// is yet to be acknowledged.
    async fn finish(mut self, outcome: &ResponseOutcome) {
        self.body.reader.stop(Code::H3_NO_ERROR);
        let delivery = poll_fn(|cx| {
            if !self.sender.has_end() {
                return Poll::Ready(false);
            }
            if ready!(self.sender.poll_flush(cx)).is_err() {
                return Poll::Ready(false);
            }
            outcome.poll_is_delivered(cx)
        });
        let is_delivered = timeout(limits::LINGER_AFTER_RESPONSE, delivery).await == Ok(true);
        if !is_delivered {
            self.sender.reset(Code::H3_INTERNAL_ERROR);
        }
        let mut windows = self.session.windows.lock();
        windows.release(&self.share, !is_delivered);
    }
}

struct Http3Stream<'a, 'b> {
    head: RequestHeader,
    has_body: bool,
    /// The memory of its head.
    memory: usize,
    codec: StreamCodec,
    halves: &'a mut Halves<'b>,
    outcome: &'a ResponseOutcome,
    /// The client has given up on its request's body.
    is_reset: bool,
    http3_port: Option<u16>,
    sent: usize,
}

impl Http3Stream<'_, '_> {
    fn note_error(&mut self, error: BodyError) -> StreamError {
        match error {
            BodyError::Length => StreamError::Framing,
            BodyError::Read(ReadError::Io(kind)) => {
                self.is_reset = true;
                StreamError::Io(kind)
            }
            BodyError::Read(error) => {
                self.halves.session.note_error(error);
                StreamError::Framing
            }
        }
    }
}

impl Source for Http3Stream<'_, '_> {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, StreamError>> {
        let next = ready!(self.halves.body.poll_next(cx));
        let frame = match next.map_err(|error| self.note_error(error))? {
            BodyItem::Data(data) => {
                // A backend takes the last byte of a body for the end of its request, so whatever
                // has already arrived after that byte is checked first.
                let is_last = match self.halves.body.poll_peek(cx) {
                    Poll::Ready(Ok(next)) => matches!(next, BodyItem::End(None)),
                    Poll::Ready(Err(error)) => return Poll::Ready(Err(self.note_error(error))),
                    Poll::Pending => false,
                };
                Frame::of(Some(data), is_last)
            }
            BodyItem::End(None) => Frame::END,
            BodyItem::End(Some(frame)) => match self.codec.decode_trailers(frame) {
                Some(trailers) if !head::has_connection_header(&trailers) => {
                    Frame::Trailers(Box::new(trailers))
                }
                _ => {
                    self.halves.session.codec.close_if_failed();
                    return Poll::Ready(Err(StreamError::Framing));
                }
            },
        };
        Poll::Ready(Ok(frame))
    }
}

impl Sink for Http3Stream<'_, '_> {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        let polled = self.halves.sender.poll_room(cx);
        self.halves.note_written();
        polled
    }

    fn send(&mut self, frame: Frame) -> Result<(), StreamError> {
        self.sent += frame.data().len();
        let sender = &mut self.halves.sender;
        let is_last = frame.is_last();
        match frame {
            Frame::Data(data) | Frame::Last(data) => sender.push_data(data),
            Frame::Trailers(trailers) => self.codec.encode_trailers(*trailers, &mut sender.tail)?,
        }
        if is_last {
            sender.push_end();
        }
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        let polled = self.halves.sender.poll_flush(cx);
        self.halves.note_written();
        polled
    }
}

impl Downstream for Http3Stream<'_, '_> {
    fn head(&self) -> &RequestHeader {
        &self.head
    }

    fn head_mut(&mut self) -> &mut RequestHeader {
        &mut self.head
    }

    fn has_body(&self) -> bool {
        self.has_body
    }

    fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_reset {
            return Poll::Ready(());
        }
        self.outcome.poll_gone(cx)
    }

    fn buffered(&self, _: bool) -> usize {
        self.memory + self.halves.body.buffered() + self.halves.sender.buffered()
    }

    fn advertise_http3(&mut self, port: u16) {
        self.http3_port = Some(port);
    }

    fn send_head(&mut self, head: &ResponseHeader, has_body: bool) -> Result<(), StreamError> {
        let sender = &mut self.halves.sender;
        let response = response_head::multiplexed(head, self.http3_port);
        self.codec.encode_head(response, &mut sender.tail)?;
        if !has_body && !head.status.is_informational() {
            sender.push_end();
        }
        Ok(())
    }

    fn sent(&self) -> usize {
        self.sent
    }

    fn abort(&mut self) {
        self.halves.sender.reset(Code::H3_INTERNAL_ERROR);
    }
}
