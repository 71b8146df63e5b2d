//! One request on an HTTP/2 connection.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{Method, Request};
use parking_lot::Mutex;
use pingora_http::{RequestHeader, ResponseHeader};
use tokio::time::timeout;

use crate::error::{Failure, StreamError};
use crate::http2::RecvBody;
use crate::limits;
use crate::message::{
    DisconnectWatch, Downstream, Frame, Sink, Source, discard_body, request_head, response_head,
    websocket,
};
use crate::net::Timer;
use crate::overload::Charge;
use crate::server::{Connection, live};

/// Returns the failure, if the proxy had to refuse or to abort.
pub(super) async fn serve(
    request: Request<RecvStream>,
    respond: SendResponse<Bytes>,
    connection: &Connection,
) -> Option<Failure> {
    let (parts, body) = request.into_parts();
    let has_body = !body.is_end_stream();
    let halves = Mutex::new(Halves {
        request: RecvBody::new(body),
        respond,
        response: None,
    });
    if poll_fn(|cx| Poll::Ready(halves.poll_gone(cx).is_ready())).await {
        return Some(Failure::ClientGone);
    }
    let mut client = Http2Stream {
        memory: request_head::memory_of(&parts),
        head: parts.into(),
        has_body,
        is_websocket: false,
        halves: &halves,
        http3_port: None,
        sent: 0,
    };
    if client.head.method == Method::CONNECT && websocket::replace_connect(&mut client.head) {
        client.is_websocket = true;
        // What the client sends is left unread until the backend has agreed to the upgrade.
        client.has_body = false;
    }
    let mut timer = Timer::default();
    let mut backlog = Charge::default();
    let failure = {
        let mut served = pin!(live::serve_request(
            &mut client,
            &halves,
            connection,
            &mut timer
        ));
        poll_fn(|cx| {
            let polled = served.as_mut().poll(cx);
            if has_body && polled.is_pending() {
                backlog.set(halves.lock().request.gather(cx));
            }
            polled
        })
        .await
    };
    // To drop the stream now would reset it, and some clients then drop the response.
    if has_body && !halves.lock().request.has_ended() {
        backlog.set(limits::REQUEST_MEMORY + client.memory);
        let discarded = discard_body(&mut client);
        _ = Box::pin(timeout(limits::LINGER_AFTER_RESPONSE, discarded)).await;
    }
    failure
}

/// Only the connection's own task uses them, so their lock is never contended.
struct Halves {
    request: RecvBody,
    respond: SendResponse<Bytes>,
    response: Option<SendStream<Bytes>>,
}

impl Halves {
    fn response(&mut self) -> Result<&mut SendStream<Bytes>, StreamError> {
        self.response.as_mut().ok_or(StreamError::WrongState)
    }
}

impl DisconnectWatch for Mutex<Halves> {
    fn poll_gone(&self, cx: &mut Context<'_>) -> Poll<()> {
        let halves = &mut *self.lock();
        match &mut halves.response {
            Some(response) => response.poll_reset(cx).map(drop),
            None => halves.respond.poll_reset(cx).map(drop),
        }
    }
}

struct Http2Stream<'a> {
    head: RequestHeader,
    has_body: bool,
    /// It came as a CONNECT, and its head is the upgrade that this stands for.
    is_websocket: bool,
    halves: &'a Mutex<Halves>,
    /// The memory of its head.
    memory: usize,
    http3_port: Option<u16>,
    sent: usize,
}

impl Source for Http2Stream<'_> {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, StreamError>> {
        self.halves.lock().request.poll_frame(cx)
    }
}

impl Sink for Http2Stream<'_> {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        self.halves.lock().response()?.poll_ready(cx)
    }

    fn send(&mut self, frame: Frame) -> Result<(), StreamError> {
        self.sent += frame.data().len();
        self.halves.lock().response()?.send(frame)
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        Poll::Ready(Ok(()))
    }
}

impl Downstream for Http2Stream<'_> {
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
        self.halves.poll_gone(cx)
    }

    fn buffered(&self, _: bool) -> usize {
        self.memory
    }

    fn advertise_http3(&mut self, port: u16) {
        self.http3_port = Some(port);
    }

    fn send_head(&mut self, head: &ResponseHeader, has_body: bool) -> Result<(), StreamError> {
        let mut response = response_head::multiplexed(head, self.http3_port);
        if self.is_websocket {
            websocket::answer_connect(&mut response);
        }
        let halves = &mut *self.halves.lock();
        if response.status().is_informational() {
            return Ok(halves.respond.send_informational(response)?);
        }
        halves.response = Some(halves.respond.send_response(response, !has_body)?);
        Ok(())
    }

    fn sent(&self) -> usize {
        self.sent
    }

    fn abort(&mut self) {
        self.halves
            .lock()
            .respond
            .send_reset(Reason::INTERNAL_ERROR);
    }
}
