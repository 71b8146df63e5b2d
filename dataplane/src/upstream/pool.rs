//! A worker's open connections to endpoints.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use h2::client::SendRequest;
use tokio::time::{Instant, sleep, timeout};

use super::Endpoint;
use crate::limits;
use crate::tls::Originator;
use crate::wire::Wire;

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// The streams that we put on one connection, unless the backend allows fewer.
const STREAMS: u32 = 100;

thread_local! {
    static POOLS: RefCell<foldhash::HashMap<Key, Pool>> = RefCell::default();
}

/// The endpoint, and the whole TLS policy: a connection verified under one must not serve another.
pub(super) type Key = (SocketAddr, Option<u64>);

#[derive(Default)]
struct Pool {
    endpoint: Weak<Endpoint>,
    /// The most recently used is last.
    http1: Vec<(Wire, Instant)>,
    http2: Vec<Multiplexed>,
}

type Connecting = Shared<BoxFuture<'static, Result<Http2, Arc<io::Error>>>>;

struct Multiplexed {
    /// Requests that arrive during the handshake wait for it, rather than each open a connection.
    connection: Connecting,
    streams: Arc<AtomicUsize>,
    used: Instant,
}

#[derive(Clone)]
pub(super) struct Http2 {
    pub sender: SendRequest<Bytes>,
    /// It takes no new streams.
    pub retired: Arc<AtomicBool>,
}

/// Counts one stream against its connection.
pub(super) struct StreamSeat(Arc<AtomicUsize>);

impl Drop for StreamSeat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

fn with_pool<T>(key: Key, endpoint: &Arc<Endpoint>, action: impl FnOnce(&mut Pool) -> T) -> T {
    POOLS.with_borrow_mut(|pools| {
        let pool = pools.entry(key).or_default();
        if pool.endpoint.strong_count() == 0 {
            // The address has left the config and come back, so it may be another pod's now.
            *pool = Pool { endpoint: Arc::downgrade(endpoint), ..Pool::default() };
        }
        action(pool)
    })
}

pub(super) fn take_http1(key: Key, endpoint: &Arc<Endpoint>, ask_kernel: bool) -> Option<Wire> {
    with_pool(key, endpoint, |pool| {
        std::iter::from_fn(|| pool.http1.pop()).map(|(wire, _)| wire).find(|wire| wire.is_quiet(ask_kernel))
    })
}

pub(super) fn put_http1(key: Key, endpoint: &Arc<Endpoint>, wire: Wire) {
    with_pool(key, endpoint, |pool| {
        if pool.http1.len() < limits::POOL_IDLE_CONNECTIONS {
            pool.http1.push((wire, Instant::now()));
        }
    });
}

/// A connection with room for one more stream, and whether it was open already.
pub(super) async fn take_http2(
    key: Key,
    endpoint: &Arc<Endpoint>,
    tls: Option<&Arc<Originator>>,
) -> io::Result<(Http2, StreamSeat, bool)> {
    let (connection, seat) = with_pool(key, endpoint, |pool| {
        pool.http2.retain(Multiplexed::is_usable);
        if let Some(found) = pool.http2.iter_mut().find(|each| each.has_room()) {
            return found.seat();
        }
        let (address, tls) = (endpoint.address, tls.cloned());
        // A task of its own, so that it ends even if every request that waits for it goes away.
        let task = tokio::spawn(async move { connect_http2(address, tls.as_deref()).await });
        let connection = task
            .map(|joined| joined.unwrap_or_else(|error| Err(error.into())).map_err(Arc::new))
            .boxed()
            .shared();
        pool.http2.push_mut(Multiplexed { connection, streams: Arc::default(), used: Instant::now() }).seat()
    });
    let reused = connection.peek().is_some();
    let connection = connection.await.map_err(|error| io::Error::new(error.kind(), error))?;
    Ok((connection, seat, reused))
}

pub(super) async fn connect_http2(address: SocketAddr, tls: Option<&Originator>) -> io::Result<Http2> {
    let wire = super::connect(address, tls, Some(b"h2")).await?;
    let mut options = h2::client::Builder::new();
    // The connection's window covers all its streams', so that one slow client stalls no other.
    options
        .initial_window_size(limits::HTTP2_STREAM_WINDOW)
        .initial_connection_window_size(limits::HTTP2_STREAM_WINDOW * STREAMS);
    options
        .max_header_list_size(limits::HEAD_SIZE.try_into().unwrap_or(u32::MAX))
        .max_send_buffer_size(limits::HEAD_SIZE)
        .enable_push(false);
    let (sender, mut connection) = options.handshake(wire).await.map_err(io::Error::other)?;
    let ping_pong = connection.ping_pong();
    let retired = Arc::new(AtomicBool::new(false));
    let ended = retired.clone();
    let driver = tokio::spawn(connection.map(move |_| ended.store(true, Ordering::Relaxed)));
    // One round trip before the first request: the backend's limits are then known, and one that is
    // going away or does not speak HTTP/2 fails here, where nothing has been sent.
    if let Some(mut ping_pong) = ping_pong {
        let pong = timeout(limits::CONNECT_TIMEOUT, ping_pong.ping(h2::Ping::opaque()))
            .await
            .inspect_err(|_| driver.abort())?;
        pong.map_err(|_| {
            io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection, or does not speak HTTP/2")
        })?;
    }
    Ok(Http2 { sender, retired })
}

impl Multiplexed {
    fn is_usable(&self) -> bool {
        // With no request waiting, nothing else would notice that the handshake has ended.
        let outcome = self.connection.peek().cloned().or_else(|| self.connection.clone().now_or_never());
        outcome.is_none_or(|outcome| outcome.is_ok_and(|open| !open.retired.load(Ordering::Relaxed)))
    }

    fn has_room(&self) -> bool {
        let allowed = self
            .connection
            .peek()
            .and_then(|open| open.as_ref().ok())
            .map(|open| open.sender.current_max_send_streams());
        self.streams.load(Ordering::Relaxed) < allowed.unwrap_or(usize::MAX).min(STREAMS as usize)
    }

    fn seat(&mut self) -> (Connecting, StreamSeat) {
        self.used = Instant::now();
        self.streams.fetch_add(1, Ordering::Relaxed);
        (self.connection.clone(), StreamSeat(self.streams.clone()))
    }
}

/// Closes this worker's connections that are stale, or whose endpoint has left the config.
pub(crate) async fn sweep_pools() {
    loop {
        sleep(SWEEP_EVERY).await;
        POOLS.with_borrow_mut(|pools| {
            pools.retain(|_, pool| {
                let fresh = |used: &Instant| used.elapsed() < limits::POOL_IDLE_TIMEOUT;
                pool.http1.retain(|(wire, used)| fresh(used) && wire.is_quiet(false));
                pool.http2.retain(|each| {
                    each.is_usable() && (fresh(&each.used) || each.streams.load(Ordering::Relaxed) > 0)
                });
                pool.endpoint.strong_count() > 0 && !(pool.http1.is_empty() && pool.http2.is_empty())
            });
        });
    }
}
