//! Sockets, and what is done with their bytes below any protocol.

mod address;
mod bind;
mod buffered_socket;
mod pingora_stream;
mod pipe;
pub(crate) mod proxy_protocol;
mod quic_sockets;
mod read_ahead;
pub(crate) mod read_buffer;
mod shared_port;
mod splice;
mod steering;
mod timer;
mod transport;
mod udp_listener;
mod write_queue;

pub(crate) use address::{Addrs, ListenAddress, ipv6_octets, is_in_ranges};
pub(crate) use bind::bind;
pub use bind::bind_tcp;
pub(crate) use buffered_socket::BufferedSocket;
pub(crate) use pingora_stream::pingora_stream;
pub(crate) use pipe::PipePool;
pub(crate) use quic_sockets::QuicSocket;
pub(crate) use read_ahead::ReadAhead;
pub use shared_port::PortSharing;
pub(crate) use splice::OneWayRelay;
pub(crate) use timer::Timer;
pub(crate) use transport::UnderTls;
pub(crate) use udp_listener::{UdpFlow, UdpListener};
