//! Backends, their endpoints, and connections to them. All of it outlives any one snapshot.
//!
//! Only idle sockets belong to a worker. Counts of requests in flight, health and ejection are shared by
//! the whole process, through the [`Registry`].

mod backend;
mod budget;
mod call;
mod endpoint;
mod health;
mod pool;
mod registry;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

pub(crate) use backend::{Backend, Inputs, Members};
use bytes::BytesMut;
pub(crate) use call::{Call, CallError, Outbound, Reuse};
pub(crate) use endpoint::{Endpoint, InFlight};
pub(crate) use pool::sweep_pools;
pub(crate) use registry::Registry;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::limits;
use crate::tls::Originator;
use crate::wire::Wire;

pub(crate) async fn connect(
    address: SocketAddr,
    tls: Option<&Originator>,
    alpn: Option<&[u8]>,
) -> io::Result<Wire> {
    let connect = async {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(30)))?;
        Ok(match tls {
            Some(tls) => Wire::new(tls.connect(socket, alpn).await?, BytesMut::new()),
            None => Wire::new(socket, BytesMut::new()),
        })
    };
    // Boxed, since a handshake's state is large and most requests find a connection waiting.
    Box::pin(timeout(limits::CONNECT_TIMEOUT, connect)).await?
}
