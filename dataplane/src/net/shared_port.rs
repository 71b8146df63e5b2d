//! Lets a proxy listen on a port that the proxy it replaces still has, as on a node's own network.

use std::io;

use socket2::Socket;

use super::steering::{self, Instruction};

/// Whether other processes of this user may listen on the same ports.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PortSharing {
    #[default]
    Exclusive,
    Shared,
}

impl PortSharing {
    pub(crate) fn before_bind(self, socket: &Socket) -> io::Result<()> {
        match self {
            Self::Exclusive => Ok(()),
            Self::Shared => socket.set_reuse_port(true),
        }
    }

    /// Sends all new clients to the second socket on the port, for as long as there is one. The
    /// kernel would otherwise divide them, and reset those that are in their handshake with the
    /// older proxy at the moment that it closes its socket.
    pub(crate) fn after_listen(self, socket: &Socket) -> io::Result<()> {
        if self == Self::Exclusive {
            return Ok(());
        }
        steering::attach(socket, &[Instruction::Choose(1)])
    }
}
