//! A client's TCP connection, from its first bytes to the protocol that serves it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use propylon_ir::{GatewayPolicy, Protocol};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::close_reason::CloseReason;
use super::{Connection, Port, h1, h2, postgres, tcp};
use crate::config::Listener;
use crate::error::{Failure, StreamError};
use crate::message::DirectPeer;
use crate::net::{Addrs, BufferedSocket, proxy_protocol};
use crate::overload::{self, Account, Charge};
use crate::telemetry::Metrics;
use crate::tls::ClientVerifier;
use crate::{limits, router, tls};

/// No HTTP/1 request starts like this, so a short one never waits for the rest of the preface.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";

enum Opened {
    Http1(BufferedSocket),
    Http2(BufferedSocket),
    /// It comes with its listener, and with the SNI that chooses among that one's routes.
    Stream(BufferedSocket, Arc<Listener>, String),
}

pub(super) fn serve(
    socket: std::net::TcpStream,
    client: SocketAddr,
    port: Arc<Port>,
) -> impl Future<Output = ()> {
    serve_as(socket, client, None, port)
}

/// `original` is the address that the client has connected to, if that is not the socket's own.
pub(super) async fn serve_as(
    socket: std::net::TcpStream,
    client: SocketAddr,
    original: Option<SocketAddr>,
    port: Arc<Port>,
) {
    let Ok(local) = original.map_or_else(|| socket.local_addr(), Ok) else {
        return;
    };
    let Ok(socket) = TcpStream::from_std(socket) else {
        return;
    };
    let policy = port.gateway.snapshot.load().port_policy(port.number);
    let mut connection = Connection::new(port, Addrs::new(client, local), &policy);
    let metrics = &connection.port.gateway.metrics;
    let Some(_permit) = connection.port.admit(policy.connections) else {
        metrics.count_failure(Failure::TooManyConnections);
        return connection.log_close(CloseReason::PortLimit);
    };
    let _open = metrics.count_connection();
    let mut memory = Charge::of(limits::CONNECTION_MEMORY);
    // Each phase is boxed, so that an idle connection holds the state of one alone.
    let opened = Box::pin(open_in_time(socket, &mut connection, policy)).await;
    if connection.tls.is_some() {
        memory.set(limits::CONNECTION_MEMORY + limits::TLS_MEMORY);
    }
    let reason = match opened {
        Ok(Opened::Http1(socket)) => Box::pin(h1::serve(socket, &connection)).await,
        Ok(Opened::Http2(socket)) => Box::pin(h2::serve(socket, &connection)).await,
        Ok(Opened::Stream(socket, listener, name)) => {
            Box::pin(tcp::serve(socket, listener, &name, &connection)).await
        }
        Err(reason) => reason,
    };
    connection.log_close(reason);
}

async fn open_in_time(
    socket: TcpStream,
    connection: &mut Connection,
    policy: Arc<GatewayPolicy>,
) -> Result<Opened, CloseReason> {
    let time_limit = connection.limits.head_timeout;
    in_time(time_limit, open(socket, connection, &policy)).await
}

/// Gives up on a client that is yet to say what it wants, at the time limit or when others need the
/// room.
pub(super) async fn in_time<T>(
    time_limit: Duration,
    opening: impl Future<Output = Result<T, CloseReason>>,
) -> Result<T, CloseReason> {
    let eviction = timeout(time_limit, async {
        sleep(limits::EVICTABLE_AFTER).await;
        overload::process().evict_idle_clients.notified().await;
    });
    tokio::select! {
        biased;
        opened = opening => opened,
        evicted = eviction => match evicted {
            Ok(()) => Err(CloseReason::Evicted),
            Err(_) => Err(CloseReason::TimedOut),
        },
    }
}

async fn open(
    mut socket: TcpStream,
    connection: &mut Connection,
    policy: &GatewayPolicy,
) -> Result<Opened, CloseReason> {
    let port = connection.port.clone();
    let gateway = &port.gateway;
    let (addrs, first_bytes) = proxy_protocol::read(&mut socket, connection.addrs(), policy)
        .await
        .inspect_err(|_| gateway.metrics.count_failure(Failure::BadProxyHeader))?;
    if addrs.client != connection.addrs().client {
        Account::current().reassign(addrs.client.ip());
        connection.peer = DirectPeer::new(addrs, port.number);
    }
    connection.limit_client(policy)?;

    let protocol = gateway.snapshot.load().protocol(port.number);
    match protocol.ok_or(CloseReason::NoListener)? {
        Protocol::Tcp => {
            let listener = gateway
                .snapshot
                .load()
                .listener(port.number, false, "")
                .cloned();
            let listener = listener.ok_or(CloseReason::NoListener)?;
            let socket = BufferedSocket::new(socket, first_bytes);
            Ok(Opened::Stream(socket, listener, String::new()))
        }
        Protocol::Http => open_cleartext(socket, first_bytes).await,
        _ => open_tls(socket, first_bytes, &port, connection).await,
    }
}

async fn open_cleartext(mut socket: TcpStream, mut bytes: BytesMut) -> Result<Opened, CloseReason> {
    if read_is_http2(&mut socket, &mut bytes).await? {
        Ok(Opened::Http2(BufferedSocket::new(socket, bytes)))
    } else {
        Ok(Opened::Http1(BufferedSocket::new(socket, bytes)))
    }
}

/// Reads into `bytes` until they show the client's version of HTTP.
pub(super) async fn read_is_http2(
    socket: &mut (impl AsyncRead + Unpin),
    bytes: &mut BytesMut,
) -> Result<bool, CloseReason> {
    bytes.reserve(4096);
    while HTTP2_PREFACE.starts_with(bytes) {
        if socket.read_buf(bytes).await.map_err(StreamError::from)? == 0 {
            return Err(CloseReason::ByClient);
        }
    }
    Ok(bytes.starts_with(HTTP2_PREFACE))
}

/// A ClientHello that no listener takes ends in a close, and not in an alert.
async fn open_tls(
    mut socket: TcpStream,
    mut first_bytes: BytesMut,
    port: &Port,
    connection: &mut Connection,
) -> Result<Opened, CloseReason> {
    let metrics = &port.gateway.metrics;
    let mut handshake = HandshakeGuard {
        metrics,
        failure: Some("timeout"),
    };
    connection.is_postgres = open_postgres(&mut socket, &mut first_bytes, port)
        .await
        .map_err(|error| handshake.fail(&error))?;
    let hello = tls::read_hello(&mut socket, first_bytes)
        .await
        .map_err(|error| handshake.fail(&error))?;
    let name = router::host(&hello.server_name).into_owned();
    let selected = select_listener(port, &name, connection);
    let (listener, policy_verifiers) = selected.map_err(|failure| handshake.refuse(failure))?;
    if listener.protocol == Protocol::TlsPassthrough {
        handshake.failure = None;
        let socket = BufferedSocket::new(socket, hello.bytes);
        return Ok(Opened::Stream(socket, listener, name));
    }

    let _memory = Charge::of(2 * limits::TLS_MEMORY + 2 * hello.bytes.capacity());
    let server = listener.tls.as_ref().ok_or(CloseReason::NoListener)?;
    let (socket, peer) = server
        .accept(hello, socket, name.clone(), &policy_verifiers)
        .await
        .map_err(|error| handshake.fail(&error))?;
    handshake.failure = None;
    connection.set_tls(peer);
    let is_http2 = socket.get_ref().1.alpn_protocol() == Some(b"h2");
    let socket = BufferedSocket::new(socket, BytesMut::new());
    Ok(match listener.protocol {
        Protocol::TlsTerminate => Opened::Stream(socket, listener, name),
        _ if is_http2 => Opened::Http2(socket),
        _ => Opened::Http1(socket),
    })
}

/// Returns whether the client is PostgreSQL's. A TLS record never starts with a zero.
async fn open_postgres(
    socket: &mut TcpStream,
    bytes: &mut BytesMut,
    port: &Port,
) -> io::Result<bool> {
    if bytes.is_empty() {
        bytes.reserve(2048);
        socket.read_buf(bytes).await?;
    }
    if bytes.first() != Some(&0) {
        return Ok(false);
    }
    let snapshot = port.gateway.snapshot.load();
    if !snapshot.has_listener_of(port.number, |protocol| protocol != Protocol::Https) {
        return Ok(false);
    }
    drop(snapshot);
    postgres::accept_tls(socket, bytes).await
}

/// Returns the listener for a server name, and what may verify a client's certificate there.
fn select_listener(
    port: &Port,
    name: &str,
    connection: &Connection,
) -> Result<(Arc<Listener>, Vec<Arc<ClientVerifier>>), Failure> {
    let snapshot = port.gateway.snapshot.load();
    let listener = snapshot.select_by_sni(port.number, name)?;
    if connection.is_postgres && listener.protocol == Protocol::Https {
        return Err(Failure::NoRoute);
    }
    let policy_verifiers = snapshot.policy_verifiers(&listener, name);
    Ok((listener, policy_verifiers))
}

/// Counts a TLS handshake that is dropped before its end.
pub(super) struct HandshakeGuard<'a> {
    pub metrics: &'a Metrics,
    /// The cause, were it dropped now.
    pub failure: Option<&'static str>,
}

impl HandshakeGuard<'_> {
    fn fail(&mut self, error: &io::Error) -> CloseReason {
        self.fail_with(tls::handshake_failure_cause(error))
    }

    /// No listener takes the ClientHello.
    pub fn refuse(&mut self, failure: Failure) -> CloseReason {
        self.metrics.count_failure(failure);
        self.fail_with(failure.reason())
    }

    pub fn fail_with(&mut self, cause: &'static str) -> CloseReason {
        self.failure = Some(cause);
        CloseReason::Tls(cause)
    }
}

impl Drop for HandshakeGuard<'_> {
    fn drop(&mut self) {
        if let Some(cause) = self.failure {
            self.metrics.count_handshake_failure(cause);
        }
    }
}
