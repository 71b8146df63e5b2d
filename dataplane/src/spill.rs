//! Takes what has arrived in one system call, however small the reader's buffer.
//!
//! A read that fills its buffer costs two more: one for the rest, and one to learn that nothing follows.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use tokio::io::{AsyncRead, ReadBuf};

pub(crate) const SIZE: usize = 64 * 1024;

/// What does not fit in `buffer` is added to `spill`. Returns whether more is likely waiting.
pub(crate) fn poll_read(
    socket: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    buffer: &mut ReadBuf<'_>,
    spill: &mut BytesMut,
) -> Poll<io::Result<bool>> {
    thread_local!(static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; SIZE]));
    SCRATCH.with_borrow_mut(|scratch| {
        let mut scratch = ReadBuf::new(scratch);
        ready!(Pin::new(socket).poll_read(cx, &mut scratch))?;
        let (given, rest) = scratch.filled().split_at(scratch.filled().len().min(buffer.remaining()));
        buffer.put_slice(given);
        spill.extend_from_slice(rest);
        Poll::Ready(Ok(scratch.remaining() == 0))
    })
}
