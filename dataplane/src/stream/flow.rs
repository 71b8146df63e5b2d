//! One direction of a stream.

use std::io;
use std::task::{Context, Poll, ready};

use crate::splice::{Pipes, Splice};
use crate::wire::Wire;

/// Splicing takes more system calls than reading. From this size it pays.
const BULK: usize = 16 * 1024;

pub(super) struct Flow<'a> {
    from: &'a Wire,
    to: &'a Wire,
    pipes: &'a Pipes,
    splice: Splice,
    bulk: bool,
    ended: bool,
    moved: bool,
}

impl<'a> Flow<'a> {
    pub fn new(from: &'a Wire, to: &'a Wire, pipes: &'a Pipes) -> Self {
        Self { from, to, pipes, splice: Splice::default(), bulk: false, ended: false, moved: false }
    }

    /// Whether a byte has moved since the last call.
    pub fn take_moved(&mut self) -> bool {
        std::mem::take(&mut self.moved)
    }

    /// Ready once the end of the stream has been passed on.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut burst = 0;
        loop {
            ready!(self.to.poll_send(cx))?;
            if self.ended {
                return Poll::Ready(Ok(()));
            }
            if self.bulk {
                let spliced = ready!(self.splice.poll(cx, (self.from, self.to), usize::MAX, self.pipes));
                if let size @ 1.. = spliced.map_err(|_| io::ErrorKind::BrokenPipe)? {
                    (burst, self.moved) = (burst + size, true);
                    continue;
                }
                self.bulk = burst == 0 || burst >= BULK;
            }
            let chunk = ready!(self.from.poll_chunk(cx))?;
            (self.bulk, self.ended, self.moved) = (chunk.len() >= BULK, chunk.is_empty(), true);
            self.to.enqueue(&chunk)?;
            if self.ended {
                self.to.enqueue_shutdown();
            }
        }
    }
}
