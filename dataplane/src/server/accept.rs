//! Binds a port, and accepts its clients until it is closed.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use socket2::Socket;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

use super::quic::{Endpoints, QuicPort};
use super::quic_drain::DrainingQuicPort;
use super::{Port, Workers, east_west, handshake, udp};
use crate::config::Gateway;
use crate::error::Failure;
use crate::net::{self, ListenAddress, PortSharing};
use crate::overload::{self, Registration};
use crate::telemetry;

/// How long to wait after a failure to accept, and how long heavy clients are turned away once no
/// room was found.
const BACK_OFF: Duration = Duration::from_millis(25);

/// Dropping it closes the port, and returns once the address is free again.
pub(crate) struct BoundPort {
    port: Arc<Port>,
    ended: mpsc::Receiver<()>,
    /// This is set while HTTP/3 is turned on.
    pub quic: Option<io::Result<QuicPort>>,
    /// After it has been turned off, they last as long as their connections.
    quic_endpoints: Weak<Endpoints>,
}

impl BoundPort {
    /// Serves the same address over QUIC too.
    pub fn listen_for_quic(&mut self, address: SocketAddr) -> &io::Result<QuicPort> {
        let endpoints = match self.quic_endpoints.upgrade() {
            Some(endpoints) => Ok(endpoints),
            None => Endpoints::bind(address, &self.port.workers),
        };
        if let Ok(endpoints) = &endpoints {
            self.quic_endpoints = Arc::downgrade(endpoints);
        }
        let opened = endpoints.map(|endpoints| QuicPort::open(endpoints, &self.port));
        self.quic.insert(opened)
    }

    /// On a shared port, the kernel gives every new client to the proxy that replaces this one.
    pub fn is_shared(&self) -> bool {
        self.port.workers.port_sharing == PortSharing::Shared
    }

    /// Closes the port for a drain, and returns its QUIC side if it has one.
    pub fn close(self) -> Option<DrainingQuicPort> {
        Some(DrainingQuicPort {
            tcp_port: self.port.clone(),
            endpoints: self.quic_endpoints.upgrade()?,
            may_reopen: self.quic.is_some() && !self.is_shared(),
        })
    }
}

impl Drop for BoundPort {
    fn drop(&mut self) {
        self.port.close();
        _ = self.ended.recv();
    }
}

/// Serves a port of a Gateway's listeners.
pub(crate) fn listen(
    address: ListenAddress,
    gateway: &Arc<Gateway>,
    workers: &Arc<Workers>,
) -> io::Result<BoundPort> {
    let policy = gateway.snapshot.load().port_policy(address.socket.port());
    if policy.is_east_west {
        listen_with(address, gateway, workers, east_west::serve)
    } else {
        listen_with(address, gateway, workers, handshake::serve)
    }
}

/// `handler` gets each TCP client's socket and address, and its future runs on a worker.
pub(crate) fn listen_with<F: Future<Output = ()> + Send + 'static>(
    address: ListenAddress,
    gateway: &Arc<Gateway>,
    workers: &Arc<Workers>,
    handler: impl Fn(std::net::TcpStream, SocketAddr, Arc<Port>) -> F + Send + Sync + 'static,
) -> io::Result<BoundPort> {
    let socket = net::bind(address.socket, address.udp, workers.port_sharing)?;
    let port = Port::new(address.socket.port(), gateway, workers);
    let (running, ended) = mpsc::channel();
    let bound = BoundPort {
        port: port.clone(),
        ended,
        quic: None,
        quic_endpoints: Weak::new(),
    };
    workers.spawn(address, async move {
        let result = if address.udp {
            udp::serve(socket.into(), &port).await
        } else {
            let serve = |socket, client: SocketAddr| {
                let registration = Registration::new(overload::process(), client.ip());
                let connection = handler(socket, client, port.clone());
                port.workers.serve(registration, connection);
            };
            accept(socket, &port, serve).await
        };
        if let Err(error) = result {
            tracing::error!(address = %address.socket, %error, "cannot serve the port");
        }
        drop(running);
    });
    Ok(bound)
}

async fn accept(
    socket: Socket,
    port: &Arc<Port>,
    serve: impl Fn(std::net::TcpStream, SocketAddr),
) -> io::Result<()> {
    let listener = TcpListener::from_std(socket.into())?;
    let resources = overload::process();
    let mut full_until = None;
    while let Some(accepted) = port.closing.run_until_cancelled(listener.accept()).await {
        // The socket leaves this runtime, since another may serve it.
        match accepted.and_then(|(socket, client)| Ok((socket.into_std()?, client))) {
            Ok((socket, client)) => {
                if resources.has_room_for_connection()
                    || find_room(port, client, &mut full_until).await
                {
                    serve(socket, client);
                } else {
                    turn_away(client, port);
                }
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn_of_shortage(port, &error);
                resources.evict_idle_clients.notify_waiters();
                resources.trim_pools.notify_waiters();
                sleep(BACK_OFF).await;
            }
        }
    }
    // The kernel has already told these clients that they are connected.
    let listener = listener.into_std()?;
    while let Ok((socket, client)) = listener.accept() {
        socket.set_nonblocking(true)?;
        serve(socket, client);
    }
    Ok(())
}

fn turn_away(client: SocketAddr, port: &Port) {
    port.gateway
        .metrics
        .count_failure(Failure::TooManyConnections);
    tracing::debug!(
        gateway = &*port.gateway.name,
        port = port.number,
        %client,
        cause = "the proxy is short of descriptors, and this client has many",
        "closed a client's connection",
    );
}

/// Returns whether the client is to be served. A heavy one for which there is no room is turned
/// away at once, so that it does not keep the others waiting behind it.
async fn find_room(port: &Port, client: SocketAddr, full_until: &mut Option<Instant>) -> bool {
    let resources = overload::process();
    if full_until.is_some_and(|until| Instant::now() < until) && resources.is_heavy(client.ip()) {
        return false;
    }
    warn_of_shortage(port, &"too many connections");
    let room = overload::make_room_for(resources, client.ip());
    let is_served = port.closing.run_until_cancelled(room).await.unwrap_or(true);
    *full_until = (!is_served).then(|| Instant::now() + BACK_OFF);
    is_served
}

fn warn_of_shortage(port: &Port, cause: &dyn Display) {
    telemetry::warn_or_debug!(
        port = port.number,
        %cause,
        "cannot take a client for now; closing idle connections"
    );
}
