//! Classic BPF programs that choose among the sockets of one port.
//!
//! A socket's index is its place in the order of binding. If there is no such socket, the kernel
//! chooses by the packet's addresses. For UDP, a program sees the datagram's payload.

use std::io;

use nix::libc::{sock_filter, sock_fprog};
use nix::sys::socket::{setsockopt, sockopt};
use socket2::Socket;

/// A program has one register. A jump passes over so many instructions.
#[derive(Clone, Copy)]
pub(super) enum Instruction {
    LoadByte { offset: u32 },
    LoadWord { offset: u32 },
    And(u32),
    Modulo(u32),
    Jump(u32),
    JumpIfEqual(u32, u8),
    JumpIfAnyBit(u32, u8),
    Choose(u32),
    ChooseByRegister,
}

impl Instruction {
    /// The operation codes are those of `linux/bpf_common.h`.
    fn encode(self) -> sock_filter {
        let (code, k, jt) = match self {
            Self::LoadByte { offset } => (0x30, offset, 0),
            Self::LoadWord { offset } => (0x20, offset, 0),
            Self::And(mask) => (0x54, mask, 0),
            Self::Modulo(divisor) => (0x94, divisor, 0),
            Self::Jump(distance) => (0x05, distance, 0),
            Self::JumpIfEqual(value, distance) => (0x15, value, distance),
            Self::JumpIfAnyBit(mask, distance) => (0x45, mask, distance),
            Self::Choose(index) => (0x06, index, 0),
            Self::ChooseByRegister => (0x16, 0, 0),
        };
        sock_filter { code, jt, jf: 0, k }
    }
}

/// Replaces the program of the port to which a socket is bound.
pub(super) fn attach(socket: &Socket, program: &[Instruction]) -> io::Result<()> {
    let mut filters: Vec<_> = program.iter().map(|each| each.encode()).collect();
    let program = sock_fprog {
        len: filters.len().try_into().map_err(io::Error::other)?,
        filter: filters.as_mut_ptr(),
    };
    Ok(setsockopt(socket, sockopt::AttachReusePortCbpf, &program)?)
}
