//! Moves bulk data between two plain sockets through a pipe, inside the kernel.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::body::Side;
use crate::wire::Wire;

const PIPE_SIZE: usize = 512 * 1024;

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
}

/// The pipes that nobody has borrowed, with `None` for each that is yet to be made. Whoever finds none
/// copies instead.
#[derive(Clone)]
pub(crate) struct Pipes(Arc<Mutex<Vec<Option<Pipe>>>>);

impl Pipes {
    pub fn new(count: usize) -> Self {
        Self(Arc::new(Mutex::new((0..count).map(|_| None).collect())))
    }

    fn lend(&self) -> Option<Loan> {
        let make = || {
            let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            _ = fcntl_setpipe_size(&writer, PIPE_SIZE);
            Some(Pipe { reader, writer })
        };
        let slot = self.0.lock().pop()?;
        let loan = Loan { pipes: self.clone(), pipe: slot.or_else(make), taken: 0, held: 0 };
        loan.pipe.is_some().then_some(loan)
    }
}

struct Loan {
    pipes: Pipes,
    pipe: Option<Pipe>,
    taken: usize,
    held: usize,
}

impl Drop for Loan {
    /// A pipe that still holds one client's bytes must never carry another's.
    fn drop(&mut self) {
        self.pipes.0.lock().push(self.pipe.take().filter(|_| self.held == 0));
    }
}

impl Loan {
    fn pipe(&self) -> io::Result<&Pipe> {
        self.pipe.as_ref().ok_or_else(|| io::ErrorKind::BrokenPipe.into())
    }

    fn fill(&mut self, from: &TcpStream, most: usize) -> io::Result<()> {
        let taken =
            splice(from, None, &self.pipe()?.writer, None, most.min(PIPE_SIZE), SpliceFlags::NONBLOCK);
        self.taken = or_none(taken.map_err(Into::into))?;
        self.held = self.taken;
        Ok(())
    }

    fn poll_empty(&mut self, cx: &mut Context<'_>, to: &TcpStream) -> Poll<io::Result<()>> {
        while self.held > 0 {
            ready!(to.poll_write_ready(cx))?;
            let reader = &self.pipe()?.reader;
            let give = || Ok(splice(reader, None, to, None, self.held, SpliceFlags::NONBLOCK)?);
            self.held -= or_none(to.try_io(Interest::WRITABLE, give))?;
        }
        Poll::Ready(Ok(()))
    }
}

fn or_none(moved: io::Result<usize>) -> io::Result<usize> {
    moved.or_else(|error| if error.kind() == io::ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}

/// It has a pipe only while that holds bytes. Until they are out, nothing else may be written.
#[derive(Default)]
pub(crate) struct Splice(Option<Loan>);

impl Splice {
    /// Delivers what has arrived, up to `most`, and gives its size. After a zero, the next step is an
    /// ordinary read: only that can tell a dry socket from one at its end, or at urgent data.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        (from, to): (&Wire, &Wire),
        most: usize,
        pipes: &Pipes,
    ) -> Poll<Result<usize, Side>> {
        ready!(to.poll_send(cx)).map_err(|_| Side::Sink)?;
        if self.0.is_none() && to.is_plain() && !from.has_unread() {
            let fill = |from: &TcpStream| {
                ready!(from.poll_read_ready(cx))?;
                self.0 = pipes.lend();
                Poll::Ready(self.0.as_mut().map_or(Ok(()), |loan| loan.fill(from, most)))
            };
            ready!(from.bare(fill).unwrap_or(Poll::Ready(Ok(())))).map_err(|_| Side::Source)?;
        }
        if let Some(emptied) = self.0.as_mut().and_then(|loan| to.bare(|to| loan.poll_empty(cx, to))) {
            ready!(emptied).map_err(|_| Side::Sink)?;
        }
        Poll::Ready(Ok(self.0.take().map_or(0, |loan| loan.taken)))
    }
}
