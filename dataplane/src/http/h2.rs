//! A client's HTTP/2 connection. Its streams run in its own task, so their frames leave together.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, Request, Response, Version, header};
use pingora_core::protocols::http::date::get_cached_date;
use pingora_core::protocols::http::v2::server::default_h2_options;
use pingora_http::{RequestHeader, ResponseHeader};
use tokio::time::{Instant, timeout};

use super::headers::HOP_BY_HOP;
use super::{Client, Failure, exchange};
use crate::body::{Broken, Frame, Sink, Source};
use crate::connection::Connection;
use crate::limits;
use crate::timer::Timer;
use crate::upstream::orca;
use crate::wire::Wire;

pub(crate) async fn serve(wire: Wire, connection: &Connection) {
    let mut options = default_h2_options();
    let bounds = &connection.bounds;
    options.max_concurrent_streams(bounds.http2_streams).max_send_buffer_size(limits::HEAD_SIZE);
    options.max_header_list_size(bounds.head_size.try_into().unwrap_or(u32::MAX));
    options
        .initial_window_size(limits::HTTP2_STREAM_WINDOW)
        .initial_connection_window_size(8 * limits::HTTP2_STREAM_WINDOW);
    // A page that is left at once cancels all its streams before we have taken any.
    options.max_pending_accept_reset_streams(bounds.http2_streams as usize);
    let Ok(Ok(mut server)) = timeout(bounds.head_timeout, options.handshake::<_, Bytes>(wire)).await else {
        return;
    };

    let mut streams = FuturesUnordered::new();
    let mut closing = pin!(connection.port.closing());
    let mut crowded = None;
    let mut cancels = Cancels { since: Instant::now(), count: 0 };
    let (mut timer, mut idle_since, mut leaving) = (Timer::default(), Instant::now(), false);
    poll_fn(|cx| {
        loop {
            while let Poll::Ready(Some(failure)) = streams.poll_next_unpin(cx) {
                idle_since = Instant::now();
                if failure == Some(Failure::ClientGone) && cancels.is_flood(idle_since, bounds.http2_streams)
                {
                    server.abrupt_shutdown(Reason::ENHANCE_YOUR_CALM);
                }
            }
            match server.poll_accept(cx) {
                Poll::Ready(Some(Ok((request, respond)))) => {
                    crowded = None;
                    streams.push(stream(request, respond, connection));
                    continue;
                }
                Poll::Ready(_) => return Poll::Ready(()),
                Poll::Pending => {}
            }
            let mut leave = !leaving && closing.as_mut().poll(cx).is_ready();
            if streams.is_empty() && !leave {
                if crowded.is_none() {
                    ready!(
                        timer.poll_until(cx, idle_since + bounds.idle_timeout.min(limits::GIVE_WAY_AFTER))
                    );
                }
                if crowded
                    .get_or_insert_with(|| Box::pin(connection.port.workers.crowded.notified()))
                    .as_mut()
                    .poll(cx)
                    .is_ready()
                {
                    server.abrupt_shutdown(Reason::NO_ERROR);
                    _ = server.poll_closed(cx);
                    return Poll::Ready(());
                }
                ready!(timer.poll_until(
                    cx,
                    idle_since + if leaving { limits::HEAD_TIMEOUT } else { bounds.idle_timeout }
                ));
                if leaving {
                    return Poll::Ready(());
                }
                leave = true;
            }
            if !leave {
                return Poll::Pending;
            }
            // Two GOAWAYs, a round trip apart, so that a request already on its way is still served.
            server.graceful_shutdown();
            (leaving, idle_since) = (true, Instant::now());
        }
    })
    .await;
    // Each stream that is left sees that its client has gone, and is counted.
    drop(server);
    _ = timeout(limits::LINGER, streams.count()).await;
}

/// A cancelled stream costs its client nothing and its backend a request (CVE-2023-44487).
struct Cancels {
    since: Instant,
    count: u32,
}

impl Cancels {
    fn is_flood(&mut self, now: Instant, streams: u32) -> bool {
        if now - self.since > Duration::from_secs(1) {
            (self.since, self.count) = (now, 0);
        }
        self.count += 1;
        self.count > limits::HTTP2_CANCELS_PER_SECOND.max(2 * streams)
    }
}

async fn stream(
    request: Request<RecvStream>,
    respond: SendResponse<Bytes>,
    connection: &Connection,
) -> Option<Failure> {
    let (parts, body) = request.into_parts();
    let mut client = Http2 {
        head: parts.into(),
        has_body: !body.is_end_stream(),
        body,
        backlog: BytesMut::new(),
        respond,
        response: None,
        sent: 0,
    };
    if poll_fn(|cx| Poll::Ready(client.respond.poll_reset(cx).is_ready())).await {
        return Some(Failure::ClientGone);
    }
    exchange::serve(&mut client, connection, &mut Timer::default()).await
}

struct Http2 {
    head: RequestHeader,
    has_body: bool,
    body: RecvStream,
    /// What arrived while the exchange was waiting. The stream's window bounds it, whereas frames left
    /// with `h2` could each keep a whole read buffer.
    backlog: BytesMut,
    respond: SendResponse<Bytes>,
    response: Option<SendStream<Bytes>>,
    sent: usize,
}

impl Source for Http2 {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, Broken>> {
        if self.backlog.is_empty() {
            return self.body.poll_frame(cx);
        }
        self.body.flow_control().release_capacity(self.backlog.len())?;
        Poll::Ready(Ok(Frame::Data(std::mem::take(&mut self.backlog).freeze())))
    }
}

impl Sink for Http2 {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        self.response.as_mut().ok_or(Broken)?.poll_ready(cx)
    }

    fn send(&mut self, frame: Frame) -> Result<(), Broken> {
        self.sent += frame.data().len();
        self.response.as_mut().ok_or(Broken)?.send(frame)
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        Poll::Ready(Ok(()))
    }
}

impl Client for Http2 {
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
        while self.has_body
            && let Poll::Ready(Some(Ok(data))) = self.body.poll_data(cx)
        {
            self.backlog.extend_from_slice(&data);
        }
        match &mut self.response {
            Some(response) => response.poll_reset(cx).map(drop),
            None => self.respond.poll_reset(cx).map(drop),
        }
    }

    fn send_head(&mut self, head: &ResponseHeader, has_body: bool) -> Result<(), Broken> {
        let mut response = Response::new(());
        (*response.version_mut(), *response.status_mut()) = (Version::HTTP_2, head.status);
        *response.headers_mut() = HeaderMap::with_capacity(head.headers.len() + 1);
        let is_kept = |name: &str| !HOP_BY_HOP.contains(&name) && !orca::HEADERS.contains(&name);
        for (name, value) in head.headers.iter().filter(|(name, _)| is_kept(name.as_str())) {
            response.headers_mut().append(name, value.clone());
        }
        if response.status().is_informational() {
            return Ok(self.respond.send_informational(response)?);
        }
        response.headers_mut().entry(header::DATE).or_insert_with(get_cached_date);
        self.response = Some(self.respond.send_response(response, !has_body)?);
        Ok(())
    }

    fn sent(&self) -> usize {
        self.sent
    }

    fn abort(&mut self) {
        self.respond.send_reset(Reason::INTERNAL_ERROR);
    }
}
