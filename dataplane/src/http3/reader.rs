//! The receiving half of a QUIC stream.

use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use h3::error::Code;
use quinn::RecvStream;
use tokio::io::ReadBuf;

use super::error::{ReadError, error_code};
use super::frames::{FrameParser, Item, read_varint};
use crate::net::read_buffer;

pub(crate) struct FrameReader {
    stream: RecvStream,
    parser: FrameParser,
    has_ended: bool,
}

impl FrameReader {
    /// A frame other than DATA may have a payload of `max_size` bytes.
    pub fn new(stream: RecvStream, max_size: usize) -> Self {
        Self {
            stream,
            parser: FrameParser::new(max_size),
            has_ended: false,
        }
    }

    /// Returns `None` at the stream's end.
    pub fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Item>, ReadError>> {
        loop {
            if let Some(item) = self.parser.next()? {
                return Poll::Ready(Ok(Some(item)));
            }
            if !ready!(self.poll_more(cx))? {
                return Poll::Ready(self.parser.check_end().map(|()| None));
            }
        }
    }

    /// Reads the type with which a unidirectional stream starts.
    pub(super) fn poll_type(&mut self, cx: &mut Context<'_>) -> Poll<Result<u64, ReadError>> {
        loop {
            let input = &mut self.parser.input;
            let mut rest = &input[..];
            if let Some(kind) = read_varint(&mut rest) {
                input.advance(input.len() - rest.len());
                return Poll::Ready(Ok(kind));
            }
            if !ready!(self.poll_more(cx))? {
                return Poll::Ready(Err(ReadError::Truncated));
            }
        }
    }

    /// Passes over all that comes, and is ready once nothing more can.
    pub(super) fn poll_discard(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            self.parser.input.clear();
            if ready!(self.poll_more(cx)) != Ok(true) {
                return Poll::Ready(());
            }
        }
    }

    /// Returns `false` at the stream's end.
    fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, ReadError>> {
        if self.has_ended {
            return Poll::Ready(Ok(false));
        }
        let input = &mut self.parser.input;
        let before = input.len();
        if before == 0 {
            // A stream that waits holds no buffer.
            *input = BytesMut::new();
        }
        let nothing = &mut ReadBuf::new(&mut []);
        ready!(read_buffer::poll_read(&mut self.stream, cx, nothing, input))
            .map_err(|error| ReadError::Io(error.kind()))?;
        self.has_ended = input.len() == before;
        Poll::Ready(Ok(!self.has_ended))
    }

    pub fn buffered(&self) -> usize {
        self.parser.input.capacity()
    }

    /// Asks the peer to send no more.
    pub fn stop(&mut self, code: Code) {
        if !self.has_ended {
            _ = self.stream.stop(error_code(code));
        }
    }
}
