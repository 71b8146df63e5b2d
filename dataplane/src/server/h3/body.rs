//! The body of a request over HTTP/3. `h3` does not compare it with its Content-Length, so that is
//! done here.

use std::task::{Context, Poll, ready};

use bytes::Bytes;

use crate::http3::{FrameReader, HEADERS, Item, ReadError};

#[derive(Debug)]
pub(super) enum BodyItem {
    Data(Bytes),
    /// The stream has ended, perhaps after a frame of trailers.
    End(Option<Bytes>),
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum BodyError {
    #[error("its body is not as long as its Content-Length says")]
    Length,
    #[error(transparent)]
    Read(#[from] ReadError),
}

pub(super) struct RequestBody {
    pub reader: FrameReader,
    /// What is left of its Content-Length, if it has one.
    pub remaining: Option<u64>,
    /// This has been read ahead.
    next: Option<BodyItem>,
    trailers: Option<Bytes>,
}

impl RequestBody {
    pub fn new(reader: FrameReader) -> Self {
        Self {
            reader,
            remaining: None,
            next: None,
            trailers: None,
        }
    }

    /// Returns what comes next, and leaves it to be read.
    pub fn poll_peek(&mut self, cx: &mut Context<'_>) -> Poll<Result<&BodyItem, BodyError>> {
        let next = ready!(self.poll_next(cx))?;
        Poll::Ready(Ok(self.next.insert(next)))
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<BodyItem, BodyError>> {
        if let Some(next) = self.next.take() {
            return Poll::Ready(Ok(next));
        }
        loop {
            match ready!(self.reader.poll_item(cx))? {
                Some(Item::Data(data)) if self.trailers.is_none() => {
                    if let Some(remaining) = &mut self.remaining {
                        let rest = remaining.checked_sub(data.len() as u64);
                        *remaining = rest.ok_or(BodyError::Length)?;
                    }
                    return Poll::Ready(Ok(BodyItem::Data(data)));
                }
                Some(Item::Frame(HEADERS, frame)) if self.trailers.is_none() => {
                    self.trailers = Some(frame);
                }
                Some(_) => return Poll::Ready(Err(ReadError::Unexpected.into())),
                None if self.remaining.is_some_and(|remaining| remaining > 0) => {
                    return Poll::Ready(Err(BodyError::Length));
                }
                None => return Poll::Ready(Ok(BodyItem::End(self.trailers.take()))),
            }
        }
    }

    pub fn buffered(&self) -> usize {
        let next = match &self.next {
            Some(BodyItem::Data(bytes) | BodyItem::End(Some(bytes))) => bytes.len(),
            _ => 0,
        };
        self.reader.buffered() + next + self.trailers.as_ref().map_or(0, Bytes::len)
    }
}
