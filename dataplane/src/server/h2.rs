//! A client's HTTP/2 connection. Its streams run in its own task, so their frames leave together.

mod stream;

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use h2::Reason;
use pingora_core::protocols::http::v2::server::default_h2_options;
use tokio::time::timeout;

use super::cancel_rate::CancelRate;
use super::close_reason::CloseReason;
use super::idle::IdleWait;
use super::{Connection, report};
use crate::error::{Failure, StreamError};
use crate::http2::{self, ClientWindow, PacedSocket};
use crate::limits::{self, ConnectionLimits};
use crate::net::BufferedSocket;
use crate::overload::{self, Charge};

pub(super) async fn serve(socket: BufferedSocket, connection: &Connection) -> CloseReason {
    let limits = &connection.limits;
    let mut memory = Charge::of(limits::HTTP2_MEMORY);
    let on_error = |reason| report_refusal(connection, reason);
    let paced = PacedSocket::of_client(socket.clone(), &on_error);
    let handshake = options(limits).handshake::<_, Bytes>(paced);
    let mut server = match timeout(limits.head_timeout, handshake).await {
        Ok(Ok(server)) => server,
        Ok(Err(error)) => return StreamError::from(error).into(),
        Err(_) => return CloseReason::TimedOut,
    };

    let mut streams = FuturesUnordered::new();
    let mut window = ClientWindow::new(server.ping_pong());
    let mut cancels = CancelRate::new(limits.http2_streams);
    let mut idle = IdleWait::new(limits.idle_timeout);
    let mut port_closing = pin!(connection.port.closing.cancelled());
    // This is set once the client has been sent GOAWAY.
    let mut going_away = None;
    let mut read_before_head = 0;
    let reason = poll_fn(|cx| {
        loop {
            while let Poll::Ready(Some(failure)) = streams.poll_next_unpin(cx) {
                idle.restart();
                if failure == Some(Failure::ClientGone) && cancels.count_exceeds_limit() {
                    going_away = Some(CloseReason::CancelFlood);
                    server.abrupt_shutdown(Reason::ENHANCE_YOUR_CALM);
                }
                if failure == Some(Failure::CertificateNotRequested) && going_away.is_none() {
                    going_away = Some(CloseReason::Failed(Failure::CertificateNotRequested));
                    server.graceful_shutdown();
                }
            }
            match server.poll_accept(cx) {
                Poll::Ready(Some(Ok((request, respond)))) => {
                    if streams.is_empty() {
                        overload::set_waiting_for_client(false);
                    }
                    idle.stop();
                    read_before_head = socket.counts().read;
                    streams.push(stream::serve(request, respond, connection));
                    continue;
                }
                Poll::Ready(Some(Err(error))) => {
                    return Poll::Ready(going_away.unwrap_or(StreamError::from(error).into()));
                }
                Poll::Ready(None) => {
                    return Poll::Ready(going_away.unwrap_or(CloseReason::ByClient));
                }
                Poll::Pending => {}
            }

            let read = socket.counts().read;
            if let Some(size) = window.poll_change(cx, read)
                && server.set_initial_window_size(size).is_ok()
            {
                server.set_target_window_size(ClientWindow::of_connection(size));
                window.size = size;
                continue;
            }
            // What has come since the last request could be an unfinished head.
            let head = (read - read_before_head).min(limits.head_size);
            memory.set(limits::HTTP2_MEMORY + head + socket.buffered(false));

            let reason = if going_away.is_none() && port_closing.as_mut().poll(cx).is_ready() {
                CloseReason::PortClosing
            } else if streams.is_empty() {
                ready!(idle.poll(cx))
            } else {
                return Poll::Pending;
            };
            if matches!(reason, CloseReason::Evicted) {
                server.abrupt_shutdown(Reason::NO_ERROR);
                _ = server.poll_closed(cx);
                return Poll::Ready(reason);
            }
            if let Some(first_reason) = going_away {
                return Poll::Ready(first_reason);
            }
            // Two GOAWAYs go a round trip apart, so that a request already on its way is still
            // served.
            server.graceful_shutdown();
            going_away = Some(reason);
            idle.timeout = limits::HEAD_TIMEOUT;
            idle.restart();
        }
    })
    .await;
    // Each stream that is left sees that its client has gone, and is counted.
    drop(server);
    drop(socket);
    _ = timeout(limits::LINGER, streams.count()).await;
    reason
}

/// Counts what `h2` has refused by itself, which the pipeline has not seen.
fn report_refusal(connection: &Connection, reason: Reason) {
    let failure = match reason {
        // These are a request's own end, or the answer to a frame for a stream that is over.
        Reason::NO_ERROR | Reason::CANCEL | Reason::INTERNAL_ERROR | Reason::STREAM_CLOSED => {
            return;
        }
        Reason::REFUSED_STREAM | Reason::ENHANCE_YOUR_CALM => Failure::TooManyStreams,
        _ => Failure::BadRequest,
    };
    let cause = format!("HTTP/2 {reason:?}: {}", reason.description());
    report::report_unreadable(connection, failure, &cause);
}

fn options(limits: &ConnectionLimits) -> h2::server::Builder {
    let mut options = default_h2_options();
    options
        .enable_connect_protocol()
        .max_concurrent_streams(limits.http2_streams)
        .max_send_buffer_size(limits::HEAD_SIZE)
        .max_header_list_size(limits.head_size.try_into().unwrap_or(u32::MAX))
        .initial_window_size(limits::HTTP2_STREAM_WINDOW)
        .initial_connection_window_size(ClientWindow::of_connection(limits::HTTP2_STREAM_WINDOW))
        .data_frame_budget(http2::SMALL_FRAME_BUDGET)
        // A page that is left at once cancels all its streams before we have taken any.
        .max_pending_accept_reset_streams(limits.http2_streams as usize);
    options
}
