//! The sending half of a request's stream.

use std::collections::VecDeque;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use h3::error::Code;
use quinn::SendStream;

use super::error::error_code;
use super::frames::{DATA, write_varint};
use crate::error::StreamError;

/// Smaller data is copied, and leaves as one piece with the frames around it.
const SMALL: usize = 4096;

/// Frames are queued until it is flushed. If it is dropped before its end, the stream is reset.
pub(crate) struct FrameSender {
    stream: SendStream,
    queue: VecDeque<Bytes>,
    /// What follows the queue.
    pub tail: BytesMut,
    state: State,
    /// The bytes that QUIC has taken.
    pub written: usize,
}

#[derive(PartialEq)]
enum State {
    Open,
    /// The stream ends after what is queued.
    Ending,
    Finished,
    Reset,
}

impl FrameSender {
    pub fn new(stream: SendStream) -> Self {
        Self {
            stream,
            queue: VecDeque::new(),
            tail: BytesMut::new(),
            state: State::Open,
            written: 0,
        }
    }

    pub fn push_data(&mut self, data: Bytes) {
        if data.is_empty() {
            return;
        }
        write_varint(&mut self.tail, DATA);
        write_varint(&mut self.tail, data.len() as u64);
        if data.len() < SMALL {
            self.tail.extend_from_slice(&data);
        } else {
            self.close_tail();
            self.queue.push_back(data);
        }
    }

    pub fn push_end(&mut self) {
        if self.state == State::Open {
            self.state = State::Ending;
        }
    }

    fn close_tail(&mut self) {
        if !self.tail.is_empty() {
            self.queue
                .push_back(std::mem::take(&mut self.tail).freeze());
        }
    }

    pub fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        if self.queue.is_empty() && self.tail.len() < SMALL {
            return Poll::Ready(Ok(()));
        }
        self.poll_flush(cx)
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        self.close_tail();
        while !self.queue.is_empty() {
            let write = self.stream.write_chunks(self.queue.make_contiguous());
            let written = ready!(pin!(write).poll(cx)).map_err(|_| StreamError::Closed)?;
            self.written += written.bytes;
            self.queue.drain(..written.chunks);
        }
        if self.state == State::Ending {
            self.stream.finish().map_err(|_| StreamError::Closed)?;
            self.state = State::Finished;
        }
        Poll::Ready(Ok(()))
    }

    /// Returns whether it has been given the stream's end, and has not been reset.
    pub fn has_end(&self) -> bool {
        matches!(self.state, State::Ending | State::Finished)
    }

    /// Returns the memory of what QUIC has yet to take.
    pub fn buffered(&self) -> usize {
        self.tail.capacity() + self.queue.iter().map(Bytes::len).sum::<usize>()
    }

    pub fn reset(&mut self, code: Code) {
        if self.state != State::Reset {
            self.state = State::Reset;
            _ = self.stream.reset(error_code(code));
        }
    }
}

impl Drop for FrameSender {
    /// quinn would finish the stream, and a response that was cut short would look whole.
    fn drop(&mut self) {
        if self.state != State::Finished {
            self.reset(Code::H3_INTERNAL_ERROR);
        }
    }
}
