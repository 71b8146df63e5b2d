//! A client's HTTP/3 connection. Its streams run in its own task, and so go on its account.

mod body;
mod head;
mod session;
mod stream;
mod windows;

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use h3::error::Code;
use parking_lot::Mutex;
use quinn::ConnectionError;
use tokio::time::{Instant, timeout};

use self::session::Session;
use self::windows::Windows;
use super::Connection;
use super::cancel_rate::CancelRate;
use super::close_reason::CloseReason;
use super::idle::IdleWait;
use crate::error::Failure;
use crate::http3::{Codec, error_code};
use crate::limits;
use crate::net::Timer;
use crate::overload::{Credit, FRAME_COST};

/// After a GOAWAY, requests are still taken for this long and three round trips, since it may be
/// lost or may cross them on the way.
const GRACE: Duration = Duration::from_secs(1);

pub(super) async fn serve(quic: &quinn::Connection, connection: &Connection) -> CloseReason {
    let limits = &connection.limits;
    let windows = Mutex::new(Windows::new());
    let codec = match timeout(limits.head_timeout, Codec::open(quic, limits.head_size)).await {
        Ok(Ok(codec)) => codec,
        Ok(Err(error)) => return error.into(),
        Err(_) => return CloseReason::TimedOut,
    };
    let session = &Session {
        connection,
        codec,
        windows,
    };

    let mut streams = FuturesUnordered::new();
    let mut control = FuturesUnordered::new();
    let mut next_request = pin!(quic.accept_bi());
    let mut next_control = pin!(quic.accept_uni());
    let mut credit = Credit::for_reading();
    let mut cancels = CancelRate::new(limits.http2_streams);
    let mut idle = IdleWait::new(limits.idle_timeout);
    let mut port_closing = pin!(connection.port.closing.cancelled());
    // A client that got GOAWAY before its first request could send none at all.
    let mut first_request_by = Some(Instant::now() + GRACE);
    let mut must_go_away = None;
    // Once the client has been sent GOAWAY, this is why, and when its grace ends.
    let mut going_away: Option<(CloseReason, Instant)> = None;
    let mut grace = Timer::default();
    let reason = poll_fn(|cx| {
        loop {
            while let Poll::Ready(accepted) = next_control.as_mut().poll(cx) {
                next_control.set(quic.accept_uni());
                match accepted {
                    Ok(stream) => control.push(session.codec.read_unidirectional(stream).boxed()),
                    Err(error) => return Poll::Ready(reason_for(&error)),
                }
            }
            while credit.poll(cx).is_ready() {
                let Poll::Ready(accepted) = next_request.as_mut().poll(cx) else {
                    credit = Credit::for_reading();
                    break;
                };
                next_request.set(quic.accept_bi());
                credit.spend(FRAME_COST);
                match accepted {
                    Ok(halves) if going_away.is_some_and(|(_, end)| end <= Instant::now()) => {
                        reject(halves);
                    }
                    Ok(halves) => {
                        idle.stop();
                        first_request_by = None;
                        streams.push(stream::serve(halves, session));
                    }
                    Err(error) => return Poll::Ready(reason_for(&error)),
                }
            }
            while let Poll::Ready(Some(())) = control.poll_next_unpin(cx) {}
            while let Poll::Ready(Some(failure)) = streams.poll_next_unpin(cx) {
                idle.restart();
                match failure {
                    Some(Failure::ClientGone) if cancels.count_exceeds_limit() => {
                        session.codec.close(Code::H3_EXCESSIVE_LOAD);
                        return Poll::Ready(CloseReason::CancelFlood);
                    }
                    Some(failure @ (Failure::CertificateNotRequested | Failure::HeadTimeout)) => {
                        must_go_away = Some(CloseReason::Failed(failure));
                    }
                    _ => {}
                }
            }
            session.windows.lock().adjust(quic);

            if let Some((reason, end)) = going_away {
                if !streams.is_empty() {
                    return Poll::Pending;
                }
                return grace.poll_until(cx, end).map(|()| reason);
            }
            let reason = if let Some(reason) = must_go_away {
                reason
            } else if port_closing.as_mut().poll(cx).is_ready() {
                if let Some(end) = first_request_by {
                    ready!(grace.poll_until(cx, end));
                }
                CloseReason::PortClosing
            } else if streams.is_empty() {
                ready!(idle.poll(cx))
            } else {
                return Poll::Pending;
            };
            if matches!(reason, CloseReason::Evicted) {
                return Poll::Ready(reason);
            }
            control.push(session.codec.go_away().boxed());
            let round_trips = (3 * quic.rtt()).min(limits::HEAD_TIMEOUT);
            going_away = Some((reason, Instant::now() + GRACE + round_trips));
        }
    })
    .await;
    // Each stream that is left sees that its client has gone, and is counted.
    session.codec.close(Code::H3_NO_ERROR);
    _ = timeout(limits::LINGER, streams.count()).await;
    reason
}

/// Closes a connection for which a limit leaves no room.
pub(super) fn turn_away(quic: &quinn::Connection) {
    quic.close(error_code(Code::H3_EXCESSIVE_LOAD), b"");
}

/// The code tells the client that it may send the request again.
fn reject((mut response, mut request): (quinn::SendStream, quinn::RecvStream)) {
    let code = error_code(Code::H3_REQUEST_REJECTED);
    _ = request.stop(code);
    _ = response.reset(code);
}

fn reason_for(error: &ConnectionError) -> CloseReason {
    match error {
        ConnectionError::TimedOut => CloseReason::TimedOut,
        ConnectionError::LocallyClosed | ConnectionError::TransportError(_) => {
            CloseReason::Protocol
        }
        _ => CloseReason::ByClient,
    }
}
