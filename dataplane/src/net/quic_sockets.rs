//! The UDP sockets of a QUIC port.
//!
//! Every connection ID starts with four bytes that stand for its socket, and the kernel steers
//! packets by those. A connection therefore stays with its worker when its client's address changes.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use quinn::{ConnectionId, ConnectionIdGenerator, Endpoint, EndpointConfig, TokioRuntime};
use socket2::{Socket, Type};

use super::bind::open;
use super::shared_port::PortSharing;
use super::steering::{self, Instruction};

/// What each socket asks the kernel for. Linux grants no more than `net.core.rmem_max`.
const SOCKET_BUFFER: usize = 4 * 1024 * 1024;
const ID_LENGTH: usize = 12;

// The parts of a packet's first byte. Version 1 has the type 0 for an Initial packet.
const LONG_HEADER: u32 = 0x80;
const LONG_TYPE: u32 = 0x30;

/// Loads the first four bytes of the packet's destination connection ID.
const LOAD_PREFIX: [Instruction; 5] = [
    Instruction::LoadByte { offset: 0 },
    Instruction::JumpIfAnyBit(LONG_HEADER, 2),
    Instruction::LoadWord { offset: 1 },
    Instruction::Jump(1),
    Instruction::LoadWord { offset: 6 },
];

pub(crate) struct QuicSocket {
    socket: UdpSocket,
    prefix: u32,
}

impl QuicSocket {
    /// Binds a socket for each worker. A port that is shared with another process gets only one,
    /// since the kernel renumbers the sockets of a port when some of them close.
    pub fn bind(address: SocketAddr, workers: u32, sharing: PortSharing) -> io::Result<Vec<Self>> {
        match sharing {
            PortSharing::Exclusive => Self::bind_each(address, workers),
            PortSharing::Shared => Ok(vec![Self::bind_beside_older(address)?]),
        }
    }

    fn bind_each(address: SocketAddr, count: u32) -> io::Result<Vec<Self>> {
        // Sockets that may share a port would join another process's without an error.
        drop(bind(address, false)?);
        let mut program = LOAD_PREFIX.to_vec();
        program.extend([Instruction::Modulo(count), Instruction::ChooseByRegister]);
        let first_prefix = fastrand::u32(..u32::MAX / count) * count;
        let mut sockets = Vec::new();
        for index in 0..count {
            let socket = bind(address, true)?;
            steering::attach(&socket, &program)?;
            sockets.push(Self {
                socket: socket.into(),
                prefix: first_prefix + index,
            });
        }
        Ok(sockets)
    }

    /// The socket gets new clients and its own connections. An older one keeps the rest.
    fn bind_beside_older(address: SocketAddr) -> io::Result<Self> {
        let prefix = fastrand::u32(..);
        let mut program = LOAD_PREFIX.to_vec();
        program.extend([
            Instruction::JumpIfEqual(prefix, 4),
            Instruction::LoadByte { offset: 0 },
            Instruction::And(LONG_HEADER | LONG_TYPE),
            Instruction::JumpIfEqual(LONG_HEADER, 1),
            Instruction::Choose(0),
            Instruction::Choose(1),
        ]);
        let socket = bind(address, true)?;
        steering::attach(&socket, &program)?;
        Ok(Self {
            socket: socket.into(),
            prefix,
        })
    }

    /// The endpoint runs on the calling runtime. It takes no clients until it has a server config.
    pub fn into_endpoint(self) -> io::Result<Endpoint> {
        let ids = PrefixedIds(self.prefix);
        let mut config = EndpointConfig::default();
        config
            .cid_generator(move || Box::new(ids))
            .supported_versions(vec![1]);
        Endpoint::new(config, None, self.socket, Arc::new(TokioRuntime))
    }
}

fn bind(address: SocketAddr, may_share: bool) -> io::Result<Socket> {
    let (socket, address) = open(address, Type::DGRAM)?;
    socket.set_reuse_port(may_share)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER)?;
    socket.set_send_buffer_size(SOCKET_BUFFER)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

#[derive(Clone, Copy)]
struct PrefixedIds(u32);

impl ConnectionIdGenerator for PrefixedIds {
    fn generate_cid(&mut self) -> ConnectionId {
        let mut id = [0; ID_LENGTH];
        let (prefix, rest) = id.split_at_mut(size_of::<u32>());
        prefix.copy_from_slice(&self.0.to_be_bytes());
        aws_lc_rs::rand::fill(rest).expect("the system has random numbers");
        ConnectionId::new(&id)
    }

    fn validate(&self, id: &ConnectionId) -> Result<(), quinn_proto::InvalidCid> {
        if id.starts_with(&self.0.to_be_bytes()) {
            Ok(())
        } else {
            Err(quinn_proto::InvalidCid)
        }
    }

    fn cid_len(&self) -> usize {
        ID_LENGTH
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INITIAL: &[u8] = b"\xc3\0\0\0\x01\x0c";
    const HANDSHAKE: &[u8] = b"\xe3\0\0\0\x01\x0c";
    const SHORT: &[u8] = b"\x43";

    fn free_address() -> SocketAddr {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.local_addr().unwrap()
    }

    /// Sends from a new port each time, so that no choice by address can pass.
    async fn assert_reaches(socket: &QuicSocket, header: &[u8], prefix: u32) {
        let packet = [header, &PrefixedIds(prefix).generate_cid()].concat();
        let receiver = socket.socket.try_clone().unwrap();
        let receiver = tokio::net::UdpSocket::from_std(receiver).unwrap();
        for _ in 0..16 {
            let client = UdpSocket::bind("127.0.0.1:0").unwrap();
            client
                .send_to(&packet, receiver.local_addr().unwrap())
                .unwrap();
            let mut buffer = [0; 64];
            let read = tokio::time::timeout(Duration::from_secs(30), receiver.recv(&mut buffer));
            assert_eq!(read.await.unwrap().unwrap(), packet.len());
        }
    }

    #[tokio::test]
    async fn a_packet_reaches_the_worker_that_made_its_id_from_any_address() {
        let address = free_address();
        let sockets = QuicSocket::bind(address, 3, PortSharing::Exclusive).unwrap();
        assert!(QuicSocket::bind(address, 3, PortSharing::Exclusive).is_err());
        for socket in &sockets {
            for header in [INITIAL, HANDSHAKE, SHORT] {
                assert_reaches(socket, header, socket.prefix).await;
            }
        }
    }

    #[tokio::test]
    async fn on_a_shared_port_the_older_socket_keeps_its_connections_and_gets_no_new_ones() {
        let address = free_address();
        let bind = || {
            let mut sockets = QuicSocket::bind(address, 3, PortSharing::Shared).unwrap();
            sockets.pop().unwrap()
        };
        let mut older = bind();
        for _rollout in 0..3 {
            assert_reaches(&older, SHORT, older.prefix).await;
            let newer = bind();
            assert_reaches(&newer, INITIAL, 7).await;
            for socket in [&older, &newer] {
                assert_reaches(socket, HANDSHAKE, socket.prefix).await;
                assert_reaches(socket, SHORT, socket.prefix).await;
            }
            older = newer;
        }
    }
}
