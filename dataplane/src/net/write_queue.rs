//! What waits to be sent. A send costs far more than a copy, so pieces that are ready together
//! leave together.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BytesMut};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::transport::Transport;
use crate::{limits, overload};

/// The most that a TLS record or a usual HTTP/2 frame holds. A queue that the socket has refused
/// takes no more from this size on.
const PIECE: usize = 16 * 1024;
/// Pieces are gathered up to this size, which is also the most that a session reads at once.
const BATCH: usize = 64 * 1024;

static BURSTS: Semaphore = Semaphore::const_new(limits::BURSTS);

#[derive(Default)]
pub(super) struct WriteQueue {
    pub bytes: BytesMut,
    /// The socket has not taken all that it was offered.
    refused: bool,
    /// The bytes of whole batches since the last send.
    gathered: usize,
    /// This is held from when it first gathers whole batches until it is flushed.
    burst: Option<SemaphorePermit<'static>>,
}

impl WriteQueue {
    pub fn has_room(&self) -> bool {
        !self.refused || self.bytes.len() < PIECE
    }

    pub fn is_refused(&self) -> bool {
        self.refused
    }

    /// A burst stays in memory until the last of it has left.
    pub fn buffered(&self) -> usize {
        if self.burst.is_some() {
            limits::BURST_SIZE
        } else {
            self.bytes.capacity()
        }
    }

    /// Returns how many bytes the socket has taken.
    pub fn push(&mut self, socket: &mut dyn Transport, mut piece: &[u8]) -> io::Result<usize> {
        if self.try_join_burst(piece) {
            self.gathered += piece.len();
            return socket.gather(&mut self.bytes, piece);
        }
        let size = self.bytes.len() + piece.len();
        let mut sent = 0;
        if piece.len() >= PIECE || size >= BATCH {
            // If the socket is full, the next flush registers the real waker.
            let cx = &mut Context::from_waker(Waker::noop());
            let both = [IoSlice::new(&self.bytes), IoSlice::new(piece)];
            if let Poll::Ready(taken) = Pin::new(socket).poll_write_vectored(cx, &both)? {
                sent = taken;
            }
            let of_queue = sent.min(self.bytes.len());
            self.bytes.advance(of_queue);
            piece.advance(sent - of_queue);
            self.refused = sent < size;
            self.gathered = 0;
        }
        self.bytes.extend_from_slice(piece);
        Ok(sent)
    }

    /// Tries to make a piece part of a burst. A read that filled its buffer has more behind it.
    fn try_join_burst(&mut self, piece: &[u8]) -> bool {
        if piece.len() != BATCH || self.gathered + 2 * BATCH > limits::BURST_SIZE || self.refused {
            return false;
        }
        if self.burst.is_none() && !overload::process().is_under_pressure() {
            self.burst = BURSTS.try_acquire().ok();
        }
        self.burst.is_some()
    }

    /// Sends it all, counting that in `sent`, and gives its memory back.
    pub fn poll_send(
        &mut self,
        socket: &mut dyn Transport,
        cx: &mut Context<'_>,
        sent: &mut usize,
    ) -> Poll<io::Result<()>> {
        self.refused = true;
        while !self.bytes.is_empty() {
            let taken = ready!(Pin::new(&mut *socket).poll_write(cx, &self.bytes))?;
            if taken == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.bytes.advance(taken);
            *sent += taken;
        }
        self.bytes = BytesMut::new();
        ready!(Pin::new(socket).poll_flush(cx))?;
        *self = Self::default();
        Poll::Ready(Ok(()))
    }
}
