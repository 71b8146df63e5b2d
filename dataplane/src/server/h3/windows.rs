//! A QUIC connection's flow control, and the memory that it stands for.
//!
//! quinn does not tell what it has buffered, and buffers what arrives out of order without waking
//! us. So a connection is charged for all that its windows allow. They start small, and grow only
//! while the process has memory to spare.

use crate::limits::{
    self, QUIC_CONNECTION_WINDOW, QUIC_LARGEST_WINDOW, QUIC_SEND_WINDOW, QUIC_STREAM_WINDOW,
};
use crate::overload::{self, Charge};

/// What quinn keeps of each stream that we have reset, until the connection ends.
const RESET_MEMORY: usize = 128;

pub(super) struct Windows {
    /// It never shrinks, since a client keeps the credit that it has been given.
    receive: u64,
    send: u64,
    /// The room that the open streams' bodies ask for.
    reserved: u64,
    /// What has been written to the streams whose clients are yet to acknowledge their end.
    written: u64,
    resets: usize,
    memory: Charge,
}

/// One stream's part in those sums.
#[derive(Default)]
pub(super) struct StreamShare {
    reserved: u64,
    written: u64,
}

impl Windows {
    pub fn new() -> Self {
        let mut windows = Self {
            receive: QUIC_CONNECTION_WINDOW.into(),
            send: QUIC_SEND_WINDOW.into(),
            reserved: 0,
            written: 0,
            resets: 0,
            memory: Charge::default(),
        };
        windows.charge();
        windows
    }

    /// Makes room for a request's body, so that it holds up no other request if its backend is slow.
    pub fn reserve(&mut self, share: &mut StreamShare, length: Option<u64>) {
        share.reserved = length.unwrap_or(u64::MAX).min(QUIC_STREAM_WINDOW.into());
        self.reserved += share.reserved;
    }

    /// Takes all that has been written to a stream so far.
    pub fn note_written(&mut self, share: &mut StreamShare, written: u64) {
        self.written += written - share.written;
        share.written = written;
    }

    pub fn release(&mut self, share: &StreamShare, was_reset: bool) {
        self.reserved -= share.reserved;
        self.written -= share.written;
        self.resets += usize::from(was_reset);
    }

    pub fn adjust(&mut self, quic: &quinn::Connection) {
        let largest = u64::from(QUIC_LARGEST_WINDOW);
        let receive = (u64::from(QUIC_CONNECTION_WINDOW) + self.reserved).min(largest);
        if receive > self.receive && overload::process().has_spare() {
            self.receive = receive;
            quic.set_receive_window(receive.try_into().unwrap_or_default());
        }
        if self.written >= self.send && self.send < largest && overload::process().has_spare() {
            // The congestion window grows only as the client acknowledges what it is sent.
            let send = (2 * quic.stats().path.cwnd).min(largest);
            if send > self.send {
                self.send = send;
                quic.set_send_window(send);
            }
        }
        self.charge();
    }

    fn charge(&mut self) {
        let windows = self.receive + self.written.min(self.send);
        let windows = usize::try_from(windows).unwrap_or_default();
        self.memory
            .set(limits::QUIC_MEMORY + windows + self.resets * RESET_MEMORY);
    }
}
