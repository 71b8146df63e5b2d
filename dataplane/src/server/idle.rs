//! How long an HTTP/2 or HTTP/3 connection may go without a stream.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::sync::futures::Notified;
use tokio::time::Instant;

use crate::net::Timer;
use crate::server::close_reason::CloseReason;
use crate::{limits, overload};

pub(super) struct IdleWait {
    pub timeout: Duration,
    since: Instant,
    /// This is set once it has been idle for long enough to be evicted.
    eviction: Option<Pin<Box<Notified<'static>>>>,
    timer: Timer,
}

impl IdleWait {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            since: Instant::now(),
            eviction: None,
            timer: Timer::default(),
        }
    }

    pub fn restart(&mut self) {
        self.since = Instant::now();
    }

    pub fn stop(&mut self) {
        self.eviction = None;
    }

    /// Is ready at its timeout, or sooner if the proxy needs the room.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<CloseReason> {
        if self.eviction.is_none() {
            let evictable = self.since + self.timeout.min(limits::EVICTABLE_AFTER);
            ready!(self.timer.poll_until(cx, evictable));
        }
        let eviction = self
            .eviction
            .get_or_insert_with(|| Box::pin(overload::process().evict_idle_clients.notified()));
        if eviction.as_mut().poll(cx).is_ready() {
            return Poll::Ready(CloseReason::Evicted);
        }
        ready!(self.timer.poll_until(cx, self.since + self.timeout));
        Poll::Ready(CloseReason::TimedOut)
    }
}
