//! Every limit and timeout of the proxy. docs/limits.md lists them for users.

use std::time::Duration;

/// For a TLS handshake, and for a request's head from its first byte.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// For a client's connection between requests.
pub const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(75);
/// A connection that has waited this long for a request gives way to a drain, or to a crowd.
pub const GIVE_WAY_AFTER: Duration = Duration::from_secs(1);
/// For an HTTP exchange, WebSockets included, in which no byte moves.
pub const IDLE_TIMEOUT: Duration = Duration::from_mins(5);
pub const TCP_IDLE_TIMEOUT: Duration = Duration::from_hours(1);
/// How long a client may go on sending after an early answer, so that a reset does not destroy it.
pub const LINGER: Duration = Duration::from_secs(2);
/// What is in flight on a listener that is removed has this long to finish.
pub const LISTENER_GRACE: Duration = Duration::from_secs(5);

/// For the head of a request or a response, and for a ClientHello.
pub const HEAD_SIZE: usize = 64 * 1024;
/// For a request, and for an HTTP/1 response. The pieces of an HTTP/2 cookie count as one.
pub const HEADERS: usize = 256;
pub const HTTP2_STREAMS: u32 = 128;
pub const HTTP2_STREAM_WINDOW: u32 = 256 * 1024;
/// A connection whose client cancels more streams than this in a second is closed.
pub const HTTP2_CANCELS_PER_SECOND: u32 = 2 * HTTP2_STREAMS;
pub const CONNECTIONS: usize = 100_000;
/// For streams to splice through, in the whole process.
pub const PIPES: usize = 64;

/// For TCP and TLS together.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const POOL_IDLE_TIMEOUT: Duration = Duration::from_mins(1);
/// For each endpoint, in each worker.
pub const POOL_IDLE_CONNECTIONS: usize = 256;
/// The endpoints that one request tries before it gives up on being sent.
pub const ENDPOINTS_TRIED: usize = 8;
/// A longer body is not kept, so its request is not sent again.
pub const REPLAY_SIZE: usize = 64 * 1024;
/// A backend's default retries in a second: this many, plus a share of its requests.
pub const RETRY_FLOOR: u32 = 100;
pub const RETRY_PERCENT: u32 = 20;

/// A longer load report is ignored, and so is one that is older.
pub const REPORT_SIZE: usize = 8 * 1024;
pub const REPORT_LIFETIME: Duration = Duration::from_secs(10);

/// What one mirror filter may hold for its backend. Past it, copies are dropped.
pub const MIRROR_BACKLOG: usize = 16 * 1024 * 1024;
pub const MIRROR_TIMEOUT: Duration = Duration::from_secs(30);

/// For each UDP port. The least recently used session makes room for a new one.
pub const UDP_SESSIONS: usize = 16_384;
pub const UDP_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
