//! An address and a port: its load, and its ejection.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::view;
use crate::telemetry;

/// An ejected endpoint is tried this often, with a connection of no request's.
const RETRY_EVERY: Duration = Duration::from_millis(500);
const RETRY_TIMEOUT: Duration = Duration::from_secs(1);
/// It is back once such a connection has stayed open this long.
const PROBATION: Duration = Duration::from_millis(100);

pub(crate) struct Endpoint {
    pub address: SocketAddr,
    in_flight: AtomicU32,
    ejected: AtomicBool,
    /// Of its last ejection.
    cause: Mutex<ErrorKind>,
}

impl Endpoint {
    pub(super) fn new(address: SocketAddr) -> Self {
        Self {
            address,
            in_flight: AtomicU32::new(0),
            ejected: AtomicBool::new(false),
            cause: Mutex::new(ErrorKind::Other),
        }
    }

    pub(super) fn begin(&self) {
        self.in_flight.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn end(&self) {
        self.in_flight.fetch_sub(1, Ordering::Relaxed);
    }

    pub(super) fn load(&self) -> u32 {
        self.in_flight.load(Ordering::Relaxed)
    }

    pub(super) fn is_ejected(&self) -> bool {
        self.ejected.load(Ordering::Relaxed)
    }

    /// Ejects it, unless the error is ours (no descriptors) or a TLS policy's, which other routes may not share.
    pub fn failed_to_connect(self: &Arc<Self>, error: &io::Error) {
        use ErrorKind::{
            BrokenPipe, ConnectionRefused, ConnectionReset, HostUnreachable, NetworkUnreachable, TimedOut,
            UnexpectedEof,
        };
        if matches!(
            error.kind(),
            ConnectionRefused
                | ConnectionReset
                | BrokenPipe
                | UnexpectedEof
                | TimedOut
                | HostUnreachable
                | NetworkUnreachable
        ) {
            self.eject(error.kind());
        }
    }

    /// What its ejection was for, in words that endpoints can follow.
    pub(super) fn cause(&self) -> &'static str {
        match *self.cause.lock() {
            ErrorKind::ConnectionRefused => "connection refused by",
            ErrorKind::TimedOut => "connection timed out to",
            ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => "no route to",
            _ => "connection closed without an answer by",
        }
    }

    pub fn eject(self: &Arc<Self>, cause: ErrorKind) {
        if !self.ejected.swap(true, Ordering::Relaxed) {
            *self.cause.lock() = cause;
            view::outdate();
            if telemetry::may_log() {
                tracing::warn!(endpoint = %self.address, %cause, "ejected an endpoint until it takes connections again");
            }
            tokio::spawn(readmit(Arc::downgrade(self), self.address));
        }
    }
}

async fn readmit(endpoint: Weak<Endpoint>, address: SocketAddr) {
    while endpoint.strong_count() > 0 {
        sleep(RETRY_EVERY).await;
        let Ok(Ok(socket)) = timeout(RETRY_TIMEOUT, TcpStream::connect(address)).await else { continue };
        // Silence passes, and so does a greeting.
        if matches!(timeout(PROBATION, socket.peek(&mut [0])).await, Err(_) | Ok(Ok(1..))) {
            endpoint.upgrade().inspect(|endpoint| endpoint.ejected.store(false, Ordering::Relaxed));
            return view::outdate();
        }
    }
}
