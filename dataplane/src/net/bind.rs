//! Opens a listening socket.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::TcpListener;

use super::shared_port::PortSharing;
use super::udp_listener::UdpListener;

/// Listens on the calling runtime.
pub fn bind_tcp(address: SocketAddr, sharing: PortSharing) -> io::Result<TcpListener> {
    TcpListener::from_std(bind(address, false, sharing)?.into())
}

/// Returns a socket that is yet to be bound, and the address to bind it to.
pub(super) fn open(address: SocketAddr, kind: Type) -> io::Result<(Socket, SocketAddr)> {
    let socket = match Socket::new(Domain::for_address(address), kind, None) {
        // On a host without IPv6, every interface means those of IPv4.
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            return open((Ipv4Addr::UNSPECIFIED, address.port()).into(), kind);
        }
        socket => socket?,
    };
    socket.set_nonblocking(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    Ok((socket, address))
}

pub(crate) fn bind(address: SocketAddr, udp: bool, sharing: PortSharing) -> io::Result<Socket> {
    let (socket, address) = open(address, if udp { Type::DGRAM } else { Type::STREAM })?;
    if udp {
        UdpListener::record_destinations(&socket, address)?;
    } else {
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit both.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_mins(2)))?;
    }
    sharing.before_bind(&socket)?;
    socket.bind(&address.into())?;
    if !udp {
        socket.listen(i32::from(u16::MAX))?;
    }
    sharing.after_listen(&socket)?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpStream, UdpSocket};

    use super::*;

    #[tokio::test]
    async fn a_reply_leaves_from_the_address_that_was_asked_even_just_after_the_bind() {
        let socket = bind(
            (Ipv4Addr::UNSPECIFIED, 0).into(),
            true,
            PortSharing::Exclusive,
        )
        .unwrap();
        let socket = std::net::UdpSocket::from(socket);
        let asked = SocketAddr::from(([127, 0, 0, 2], socket.local_addr().unwrap().port()));
        let client = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        client.send_to(b"ping", asked).await.unwrap();

        let listener = UdpListener::new(socket).unwrap();
        let (_, flow) = listener.receive(&mut [0; 4]).await.unwrap();
        listener.reply(b"pong", flow);
        assert_eq!(client.recv_from(&mut [0; 4]).await.unwrap(), (4, asked));
    }

    #[tokio::test]
    async fn on_a_shared_port_the_newer_listener_gets_every_client() {
        let mut older = bind_tcp((Ipv4Addr::LOCALHOST, 0).into(), PortSharing::Shared).unwrap();
        let address = older.local_addr().unwrap();
        assert!(bind_tcp(address, PortSharing::Exclusive).is_err());
        for _rollout in 0..3 {
            let newer = bind_tcp(address, PortSharing::Shared).unwrap();
            for _client in 0..20 {
                let _client = TcpStream::connect(address).await.unwrap();
                tokio::select! {
                    accepted = newer.accept() => drop(accepted.unwrap()),
                    _ = older.accept() => panic!("the older listener got a client"),
                }
            }
            older = newer;
        }
    }
}
