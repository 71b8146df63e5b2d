//! Every limit and timeout of the proxy. The manual's page on limits lists them for users.

use std::time::Duration;

use propylon_ir::GatewayPolicy;

/// The time for a TLS handshake, and for a request's head from its first byte.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client's connection may be idle between requests.
pub const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(75);
/// A connection that has waited this long for a request may be closed early, for a drain or to make
/// room for other clients.
pub const EVICTABLE_AFTER: Duration = Duration::from_secs(1);
/// How long an HTTP request or a WebSocket may go without a byte in either direction.
pub const IDLE_TIMEOUT: Duration = Duration::from_mins(5);
pub const TCP_IDLE_TIMEOUT: Duration = Duration::from_hours(1);
/// How long a client may go on sending after an early response. Closing sooner would send a reset,
/// which can destroy that response.
pub const LINGER_AFTER_RESPONSE: Duration = Duration::from_secs(30);
/// How long such a client may pause.
pub const LINGER_PAUSE: Duration = Duration::from_secs(5);
/// The time for whatever is left to do at a close.
pub const LINGER: Duration = Duration::from_secs(2);
/// A client that expects 100 Continue gets ours if its backend has said nothing for this long.
pub const CONTINUE_AFTER: Duration = Duration::from_millis(500);
/// A backend that sends more interim responses than this in a second has failed.
pub const INTERIM_PER_SECOND: u32 = 16;
/// What is in flight on a listener that is removed has this long to finish.
pub const LISTENER_GRACE: Duration = Duration::from_secs(5);

/// The largest head of a request or a response, and the largest ClientHello.
pub const HEAD_SIZE: usize = 64 * 1024;
/// A header whose variables make it longer than this is left out.
pub const RENDERED_HEADER_SIZE: usize = 16 * 1024;
/// An error page that is longer, with its variables or from its service, is not used.
pub const ERROR_PAGE_SIZE: usize = 1024 * 1024;
/// A backend's connection is used again if the body that an error page replaces ends within this
/// size and this time.
pub const REPLACED_BODY_SIZE: usize = 64 * 1024;
pub const REPLACED_BODY_TIMEOUT: Duration = Duration::from_millis(250);
/// The most headers in a request or an HTTP/1 response. The pieces of an HTTP/2 cookie count as
/// one.
pub const HEADERS: usize = 256;
pub const HTTP2_STREAMS: u32 = 128;
/// The window that an HTTP/2 stream starts with.
pub const HTTP2_STREAM_WINDOW: u32 = 256 * 1024;
/// A stream's window on a backend's connection that has many streams.
pub const HTTP2_BUSY_WINDOW: u32 = 64 * 1024;
/// A stream's window under memory pressure.
pub const HTTP2_SMALLEST_WINDOW: u32 = 16 * 1024;
/// The window of a client's stream can grow to this size.
pub const HTTP2_LARGEST_WINDOW: u32 = 4 * 1024 * 1024;
/// A backend's HTTP/2 connection is closed if nothing at all follows a request for this long.
pub const HTTP2_SILENCE: Duration = Duration::from_secs(10);
/// A connection whose client cancels more streams than this in a second is closed.
pub const HTTP2_CANCELS_PER_SECOND: u32 = 2 * HTTP2_STREAMS;
/// The largest ClientHello over QUIC.
pub const QUIC_HELLO_SIZE: usize = 16 * 1024;
/// With this many handshakes under way on a worker, a new QUIC client must first prove its address.
pub const QUIC_HANDSHAKES: usize = 64;
/// A QUIC connection ends when its client has sent no packet for this long, though it was pinged.
pub const QUIC_SILENCE: Duration = Duration::from_secs(30);
/// A stopping proxy takes no QUIC clients for this long after it has asked those that it has to
/// leave. It asks for the last time this long before its drain times out.
pub const QUIC_DRAIN_PAUSE: Duration = Duration::from_secs(2);
/// What a QUIC connection may be sent ahead of our reading, while none of its requests has a body.
pub const QUIC_CONNECTION_WINDOW: u32 = 64 * 1024;
/// Each body that is under way adds this much to that window.
pub const QUIC_STREAM_WINDOW: u32 = 512 * 1024;
/// A QUIC connection's windows, in either direction, can grow to this size.
pub const QUIC_LARGEST_WINDOW: u32 = 4 * 1024 * 1024;
/// What a QUIC connection may have sent without an acknowledgement, at first.
pub const QUIC_SEND_WINDOW: u32 = 128 * 1024;
pub const CONNECTIONS: usize = 100_000;
/// The pipes that the whole process has for splicing TCP streams.
pub const PIPES: usize = 64;
/// How much of a fast body one send may take.
pub const BURST_SIZE: usize = 512 * 1024;
/// How many connections of the process may hold a burst at once.
pub const BURSTS: usize = 32;

pub const MIN_MEMORY_BUDGET: usize = 8 * 1024 * 1024;
/// A connection that holds this much gets its next responses uncompressed.
pub const OPTIONAL_MEMORY: usize = 8 * 1024 * 1024;
/// A connection is charged this much, besides the bytes that it has buffered. The next four are
/// such fixed charges too.
pub const CONNECTION_MEMORY: usize = 4 * 1024;
pub const TLS_MEMORY: usize = 16 * 1024;
pub const HTTP2_MEMORY: usize = 48 * 1024;
pub const QUIC_MEMORY: usize = 48 * 1024;
pub const REQUEST_MEMORY: usize = 16 * 1024;
/// Pingora keeps a buffer of this size from the start of an HTTP/1 body to its end.
pub const BODY_BUFFER: usize = 64 * 1024;
/// How many passwords of one policy are hashed at once. The same number holds for all the requests
/// that are costly to route.
pub const OFFLOAD_THREADS: usize = 2;
/// How long such work may wait for a thread.
pub const OFFLOAD_WAIT: Duration = Duration::from_secs(10);

/// The time for a backend's TCP and TLS handshakes together.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const POOL_IDLE_TIMEOUT: Duration = Duration::from_mins(1);
/// The idle connections that each worker keeps to each endpoint.
pub const POOL_IDLE_CONNECTIONS: usize = 256;
/// The endpoints that one request tries before it gives up on being sent.
pub const ENDPOINTS_TRIED: usize = 8;
/// A longer body is not kept, so its request is not sent again.
pub const REPLAY_SIZE: usize = 64 * 1024;
/// A backend may have this many default retries in a second, plus a share of its requests.
pub const RETRY_FLOOR: u32 = 100;
pub const RETRY_PERCENT: u32 = 20;
pub const POLICY_RETRY_FLOOR: u32 = 10;

/// A longer load report is ignored.
pub const REPORT_SIZE: usize = 8 * 1024;
/// An older load report is ignored.
pub const REPORT_LIFETIME: Duration = Duration::from_secs(10);

/// What one mirror filter may hold for its backend. Past it, copies are dropped.
pub const MIRROR_BACKLOG: usize = 16 * 1024 * 1024;
pub const MIRROR_TIMEOUT: Duration = Duration::from_secs(30);

/// The sessions of each UDP port. The least recently used one makes room for a new one.
pub const UDP_SESSIONS: usize = 16_384;
/// A stopping proxy's UDP listeners stay open this long after its probe has begun to fail.
pub const UDP_DRAIN_LINGER: Duration = Duration::from_secs(4);
pub const UDP_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// The time in which a client must send a body that a service is to see before the backend is called.
pub const BUFFERED_BODY_TIMEOUT: Duration = Duration::from_mins(1);
/// The dynamic metadata that extensions may set in each namespace, for one request.
pub const METADATA_SIZE: usize = 64 * 1024;
/// How long an endpoint picker may keep a request in its queue.
pub const PICKER_TIMEOUT: Duration = Duration::from_mins(15);
/// The most of a body that is kept so that its request can go on if the endpoint picker fails.
pub const PICKER_BODY_SIZE: usize = 16 * 1024 * 1024;
/// A picker watches pods itself, so it may name an endpoint this long before the config has it.
pub const NEW_ENDPOINT_TIMEOUT: Duration = Duration::from_secs(1);
/// What a service that a policy calls may send us at once.
pub const SUBREQUEST_RESPONSE_SIZE: usize = 4 * 1024 * 1024;
/// The time in which an identity provider must answer.
pub const PROVIDER_TIMEOUT: Duration = Duration::from_secs(5);
/// A provider's keys and settings are fetched again once they are this old.
pub const PROVIDER_REFRESH: Duration = Duration::from_mins(5);
/// They are never fetched twice within this time.
pub const PROVIDER_PAUSE: Duration = Duration::from_secs(1);
/// The buckets of one rate limit. The least recently used one makes room, and starts full if it
/// returns.
pub const RATE_KEYS: usize = 65_536;
/// The tokens, passwords or authorisations that one policy caches.
pub const AUTH_CACHE_ENTRIES: usize = 4096;
/// A rate limit store that takes longer than this counts as down.
pub const STORE_TIMEOUT: Duration = Duration::from_millis(500);
/// The lines that may wait for a log's reader.
pub const LOG_QUEUE: usize = 8192;
/// How much of a client's path or header is logged.
pub const LOGGED_TEXT: usize = 1024;
/// The spans that may wait for a listener's collector, or the entries for its access log service.
pub const EXPORT_QUEUE: usize = 4096;
/// How long either may take over a batch.
pub const COLLECTOR_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a sidecar holds a connection while it waits for the controller to tell of its
/// destination, or of the pod's own policy.
pub const MESH_CONFIG_TIMEOUT: Duration = Duration::from_secs(5);
/// The time in which a sidecar must connect to an address that is not a Service's. There is no other
/// endpoint to try, so it waits longer than for a backend.
pub const DIRECT_CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A sidecar forgets a destination that has had no connection for this long.
pub const DESTINATION_IDLE_TIMEOUT: Duration = Duration::from_hours(1);
/// The workloads that a sidecar's metrics name. Further ones are counted together.
pub const MESH_PEERS: usize = 1024;
pub(crate) const FOREVER: Duration = Duration::from_hours(365 * 24);

/// The limits of a client's connection that a GatewayPolicy can change.
pub(crate) struct ConnectionLimits {
    pub head_timeout: Duration,
    pub idle_timeout: Duration,
    pub head_size: usize,
    pub http2_streams: u32,
}

impl ConnectionLimits {
    pub fn new(policy: &GatewayPolicy) -> Self {
        Self {
            head_timeout: policy
                .head_timeout_ms
                .map_or(HEAD_TIMEOUT, Duration::from_millis),
            idle_timeout: policy
                .idle_timeout_ms
                .map_or(KEEPALIVE_TIMEOUT, Duration::from_millis),
            head_size: policy.head_size.unwrap_or(HEAD_SIZE),
            http2_streams: policy.http2_streams.unwrap_or(HTTP2_STREAMS),
        }
    }
}

/// The different statuses that a route counts for one backend. Others are counted by their class.
pub const STATUSES_COUNTED: usize = 16;
/// The requests that may wait for one watcher of the tap.
pub const TAP_QUEUE: usize = 256;
/// How often `/traffic` reports.
pub const TRAFFIC_REPORT_INTERVAL: Duration = Duration::from_secs(2);
