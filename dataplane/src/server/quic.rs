//! A QUIC port, from a client's first packet to the end of its handshake.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};

use futures::FutureExt;
use propylon_admin::tasks;
use propylon_ir::{GatewayPolicy, Protocol};
use quinn::{Endpoint, Incoming, ServerConfig, TransportConfig};

use super::close_reason::CloseReason;
use super::handshake::{HandshakeGuard, in_time};
use super::workers::Worker;
use super::{Connection, Port, Workers, h3};
use crate::error::Failure;
use crate::http3::error_code;
use crate::limits::{self, ConnectionLimits};
use crate::net::{Addrs, QuicSocket};
use crate::overload::{self, Charge, Registration};
use crate::tls::{self, QuicTls};

/// Clients' first packets that may wait to be looked at, on each worker.
const BACKLOG: usize = 1024;
/// A client needs three, and may open some of types that mean nothing.
const UNIDIRECTIONAL_STREAMS: u32 = 16;

/// A port's endpoints, each with the worker that runs it.
pub(super) struct Endpoints(Vec<(Endpoint, Arc<Worker>)>);

impl Endpoints {
    pub fn bind(address: SocketAddr, workers: &Workers) -> io::Result<Arc<Self>> {
        let count = workers.all().len().try_into().map_err(io::Error::other)?;
        let sockets = QuicSocket::bind(address, count, workers.port_sharing)?;
        let mut endpoints = Vec::new();
        for (socket, worker) in sockets.into_iter().zip(workers.all()) {
            let _runtime = worker.runtime.enter();
            endpoints.push((socket.into_endpoint()?, worker.clone()));
        }
        Ok(Arc::new(Self(endpoints)))
    }

    pub fn close_connections(&self) {
        for (endpoint, _) in &self.0 {
            endpoint.close(error_code(::h3::error::Code::H3_NO_ERROR), b"");
        }
    }
}

/// Dropping it takes no more clients, and asks those that are connected to leave.
pub(crate) struct QuicPort {
    port: Arc<Port>,
    endpoints: Arc<Endpoints>,
    ended: mpsc::Receiver<()>,
}

impl QuicPort {
    pub(super) fn open(endpoints: Arc<Endpoints>, tcp_port: &Port) -> Self {
        let port = tcp_port.for_quic();
        let mut config = ServerConfig::with_crypto(tls_for(&port));
        config
            .max_incoming(BACKLOG)
            .incoming_buffer_size(limits::QUIC_HELLO_SIZE as u64)
            .incoming_buffer_size_total((4096 * BACKLOG) as u64);
        let (running, ended) = mpsc::channel();
        for (endpoint, worker) in &endpoints.0 {
            endpoint.set_server_config(Some(config.clone()));
            let acceptor = Acceptor {
                endpoint: endpoint.clone(),
                worker: worker.clone(),
                port: port.clone(),
                config: config.clone(),
                handshakes: Arc::default(),
                endpoints: endpoints.clone(),
            };
            let running = running.clone();
            let task = acceptor.run().map(move |()| drop(running));
            worker.runtime.spawn(tasks::essential("a listener", task));
        }
        port.set_serves_quic(true);
        Self {
            port,
            endpoints,
            ended,
        }
    }
}

impl Drop for QuicPort {
    fn drop(&mut self) {
        self.port.set_serves_quic(false);
        for (endpoint, _) in &self.endpoints.0 {
            endpoint.set_server_config(None);
        }
        self.port.close();
        _ = self.ended.recv();
    }
}

/// Takes the clients of one worker.
struct Acceptor {
    endpoint: Endpoint,
    worker: Arc<Worker>,
    port: Arc<Port>,
    config: ServerConfig,
    /// Each handshake that is under way holds a clone.
    handshakes: Arc<()>,
    endpoints: Arc<Endpoints>,
}

impl Acceptor {
    async fn run(self) {
        let closing = &self.port.closing;
        while let Some(accepted) = closing.run_until_cancelled(self.endpoint.accept()).await {
            let Some(incoming) = accepted else {
                tracing::error!(port = self.port.number, "cannot serve HTTP/3 on the port");
                return self.port.set_serves_quic(false);
            };
            self.admit(incoming);
            // Connections that are open get their turn between two new ones.
            tokio::task::yield_now().await;
        }
        while let Some(Some(incoming)) = self.endpoint.accept().now_or_never() {
            self.admit(incoming);
        }
    }

    fn admit(&self, incoming: Incoming) {
        let resources = overload::process();
        // Anybody can forge the address of a first packet. A Retry keeps no state, and only the
        // real owner of the address can answer it.
        let is_busy =
            Arc::strong_count(&self.handshakes) > limits::QUIC_HANDSHAKES || !resources.has_spare();
        if is_busy && !incoming.remote_address_validated() {
            _ = incoming.retry();
            return;
        }
        if !resources.has_room_for_connection() {
            // The client then tries TCP, where slower and heavier clients make room for it.
            resources.evict_idle_clients.notify_waiters();
            let metrics = &self.port.gateway.metrics;
            metrics.count_failure(Failure::TooManyConnections);
            return incoming.refuse();
        }
        let Ok(mut local) = self.endpoint.local_addr() else {
            return incoming.refuse();
        };
        local.set_ip(incoming.local_ip().unwrap_or(local.ip()));
        let client = Client {
            addrs: Addrs::new(incoming.remote_address(), local),
            incoming,
            config: self.config.clone(),
            handshake: self.handshakes.clone(),
        };
        let registration = Registration::new(resources, client.addrs.client.ip());
        let endpoints = self.endpoints.clone();
        let served = serve(client, self.port.clone()).map(move |()| drop(endpoints));
        self.worker.serve(registration, served);
    }
}

struct Client {
    incoming: Incoming,
    /// Policies, limits and logs go by this address, even after the client has moved to another.
    addrs: Addrs,
    config: ServerConfig,
    handshake: Arc<()>,
}

async fn serve(client: Client, port: Arc<Port>) {
    let _counted = port.workers.quic_connections.count();
    let policy = port.gateway.snapshot.load().port_policy(port.number);
    let mut connection = Connection::new(port.clone(), client.addrs, &policy);
    let time_limit = connection.limits.head_timeout;
    let opened = Box::pin(in_time(time_limit, open(client, &mut connection))).await;
    let reason = match opened {
        Ok(quic) => serve_opened(quic, &mut connection, &policy).await,
        Err(reason) => reason,
    };
    connection.log_close(reason);
}

async fn open(
    client: Client,
    connection: &mut Connection,
) -> Result<quinn::Connection, CloseReason> {
    let _under_way = client.handshake;
    let _memory = Charge::of(limits::QUIC_MEMORY + 2 * limits::TLS_MEMORY);
    let port = connection.port.clone();
    let mut handshake = HandshakeGuard {
        metrics: &port.gateway.metrics,
        failure: Some("timeout"),
    };
    let tls = tls_for(&port);
    let mut config = client.config;
    config.crypto = tls.clone();
    config.transport_config(Arc::new(transport(&connection.limits)));
    let opened = async { client.incoming.accept_with(Arc::new(config))?.await };
    let quic = opened.await.map_err(|error| match tls.refusal() {
        Some(failure) => handshake.refuse(failure),
        None => handshake.fail_with(tls::quic_failure_cause(&error)),
    })?;
    let peer = tls.peer(&quic);
    connection.set_tls(peer.ok_or_else(|| handshake.fail_with("malformed"))?);
    handshake.failure = None;
    Ok(quic)
}

/// Limits count only now, so that a forged address cannot use up what another client may have.
async fn serve_opened(
    quic: quinn::Connection,
    connection: &mut Connection,
    policy: &GatewayPolicy,
) -> CloseReason {
    let port = connection.port.clone();
    let metrics = &port.gateway.metrics;
    let Some(_permit) = port.admit(policy.connections) else {
        metrics.count_failure(Failure::TooManyConnections);
        h3::turn_away(&quic);
        return CloseReason::PortLimit;
    };
    if let Err(reason) = connection.limit_client(policy) {
        h3::turn_away(&quic);
        return reason;
    }
    let _open = metrics.count_connection();
    Box::pin(h3::serve(&quic, connection)).await
}

fn tls_for(port: &Port) -> Arc<QuicTls> {
    let gateway = port.gateway.clone();
    let number = port.number;
    QuicTls::new(move |name| {
        let snapshot = gateway.snapshot.load();
        let listener = snapshot.select_by_sni(number, name)?;
        match &listener.tls {
            Some(server) if listener.protocol == Protocol::Https => {
                Ok((server.clone(), snapshot.policy_verifiers(&listener, name)))
            }
            _ => Err(Failure::NoRoute),
        }
    })
}

fn transport(limits: &ConnectionLimits) -> TransportConfig {
    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(limits.http2_streams.into())
        .max_concurrent_uni_streams(UNIDIRECTIONAL_STREAMS.into())
        .receive_window(limits::QUIC_CONNECTION_WINDOW.into())
        .stream_receive_window(limits::QUIC_STREAM_WINDOW.into())
        .send_window(limits::QUIC_SEND_WINDOW.into())
        .crypto_buffer_size(limits::HEAD_SIZE)
        .datagram_receive_buffer_size(None)
        .max_idle_timeout(limits::QUIC_SILENCE.try_into().ok())
        // A client that waits for a slow response need not send anything by itself.
        .keep_alive_interval(Some(limits::QUIC_SILENCE / 3));
    config
}
