//! A socket whose reader takes turns with other work, and pays for each frame.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;

use super::frame_scanner::FrameScanner;
use crate::net::BufferedSocket;
use crate::overload::{Charge, Credit};

/// `h2` has a budget of its own for small frames, and closes the connection when that is spent.
/// It never gets back what a cancelled stream's frames took, so any finite budget would end a busy
/// connection sooner or later.
pub(crate) const SMALL_FRAME_BUDGET: usize = usize::MAX;

/// A frame takes about as long as moving this many bytes.
const FRAME_COST: usize = 1024;
/// The size of `h2`'s record of a frame. Its table of them never shrinks.
const FRAME_RECORD: usize = 512;

/// It is told of each stream or connection that we end with an error code.
type OnError<'a> = &'a (dyn Fn(h2::Reason) + Sync);

pub(crate) struct PacedSocket<'a> {
    socket: BufferedSocket,
    incoming: FrameScanner,
    /// `h2` refuses some requests by itself, and only its frames tell of that.
    outgoing: Option<(FrameScanner, OnError<'a>)>,
    credit: Credit,
    /// The frames that it has read without a pause, and the most that there have been.
    burst: usize,
    longest_burst: usize,
    records: Charge,
}

impl<'a> PacedSocket<'a> {
    pub fn of_client(socket: BufferedSocket, on_error: OnError<'a>) -> Self {
        Self {
            incoming: FrameScanner::after_preface(),
            outgoing: Some((FrameScanner::default(), on_error)),
            ..Self::of_backend(socket)
        }
    }

    pub fn of_backend(socket: BufferedSocket) -> Self {
        Self {
            socket,
            incoming: FrameScanner::default(),
            outgoing: None,
            credit: Credit::for_reading(),
            burst: 0,
            longest_burst: 0,
            records: Charge::default(),
        }
    }

    fn note_written(&mut self, slices: &[IoSlice<'_>], mut written: usize) {
        let Some((frames, on_error)) = &mut self.outgoing else {
            return;
        };
        for slice in slices {
            let (part, _) = slice.split_at(written.min(slice.len()));
            written -= part.len();
            frames.scan(part, *on_error);
        }
    }
}

impl AsyncRead for PacedSocket<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.credit.is_spent() {
            self.burst = 0;
            ready!(self.credit.poll(cx));
        }
        let before = buffer.filled().len();
        if Pin::new(&mut self.socket)
            .poll_read(cx, buffer)?
            .is_pending()
        {
            self.burst = 0;
            // A peer that pauses by itself is no flood, so its credit starts afresh. A connection
            // that many share then waits for no turn, unless its client is heavy in a shortage.
            if coop::has_budget_remaining() {
                self.credit = Credit::for_reading();
            }
            return Poll::Pending;
        }
        let read = buffer.filled().get(before..).unwrap_or_default();
        let frames = self.incoming.scan(read, drop);
        self.credit.spend(read.len() + frames * FRAME_COST);
        self.burst += frames;
        if self.burst > self.longest_burst {
            self.longest_burst = self.burst;
            let bytes = self.burst * FRAME_RECORD;
            self.records.set(bytes);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for PacedSocket<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.socket).poll_write(cx, bytes))?;
        self.note_written(&[IoSlice::new(bytes)], written);
        Poll::Ready(Ok(written))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.socket).poll_write_vectored(cx, slices))?;
        self.note_written(slices, written);
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
