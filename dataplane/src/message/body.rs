//! A body as a sequence of frames, whatever protocol carries it.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use h2::SendStream;
use http::HeaderMap;
use tokio::time::timeout;

use crate::error::StreamError;
use crate::limits;
use crate::net::BufferedSocket;
use crate::overload::{Credit, FRAME_COST};

#[derive(Clone, Debug)]
pub(crate) enum Frame {
    Data(Bytes),
    /// The end of the body, which may be empty.
    Last(Bytes),
    Trailers(Box<HeaderMap>),
}

impl Frame {
    pub const END: Self = Self::Last(Bytes::new());

    /// Takes what a Pingora session read, and whether its body is then done.
    pub fn of(data: Option<Bytes>, done: bool) -> Self {
        match data {
            Some(data) if !done => Self::Data(data),
            data => Self::Last(data.unwrap_or_default()),
        }
    }

    pub fn data(&self) -> &[u8] {
        match self {
            Self::Data(data) | Self::Last(data) => data,
            Self::Trailers(_) => &[],
        }
    }

    pub fn is_last(&self) -> bool {
        !matches!(self, Self::Data(_))
    }
}

/// Which side of a moving body failed, and why.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PumpError {
    Source(StreamError),
    Sink(StreamError),
}

pub(crate) trait Source {
    /// It must not be called again after the last frame.
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, StreamError>>;

    /// Is like [`Self::poll_frame`], but may write the frame's data to the sink straight from its
    /// own buffer. It then returns the frame without that data.
    fn poll_direct(
        &mut self,
        cx: &mut Context<'_>,
        _sink: &mut dyn DirectSink,
    ) -> Poll<Result<Frame, PumpError>> {
        self.poll_frame(cx).map_err(PumpError::Source)
    }
}

pub(crate) trait Sink {
    /// Is ready while it has room for more data.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>>;
    fn send(&mut self, frame: Frame) -> Result<(), StreamError>;
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>>;

    /// Returns a way to write without a copy, if it has room and need not own what it sends.
    fn direct(&mut self) -> Option<&mut dyn DirectSink> {
        None
    }
}

pub(crate) trait DirectSink {
    fn write(&mut self, data: &[u8]) -> Result<(), StreamError>;
}

/// Reads a body to its end or to a pause, so that its sender gets to read a response that came
/// early.
pub(crate) async fn discard_body(source: &mut impl Source) {
    let mut credit = Credit::default();
    loop {
        poll_fn(|cx| credit.poll(cx)).await;
        match timeout(limits::LINGER_PAUSE, poll_fn(|cx| source.poll_frame(cx))).await {
            Ok(Ok(Frame::Data(data))) => credit.spend(data.len().max(FRAME_COST)),
            _ => return,
        }
    }
}

impl Sink for SendStream<Bytes> {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        // When `h2` grants capacity it wakes whoever watches the stream, which is this very task.
        // Its connection would take that for a yield, and write each stream's frame by itself.
        _ = self.poll_reset(&mut Context::from_waker(Waker::noop()));
        self.reserve_capacity(1);
        _ = self.poll_reset(cx);
        while self.capacity() == 0 {
            ready!(self.poll_capacity(cx)).ok_or(StreamError::Closed)??;
        }
        Poll::Ready(Ok(()))
    }

    fn send(&mut self, frame: Frame) -> Result<(), StreamError> {
        match frame {
            Frame::Data(data) => self.send_data(data, false)?,
            Frame::Last(data) => self.send_data(data, true)?,
            Frame::Trailers(trailers) => self.send_trailers(*trailers)?,
        }
        Ok(())
    }

    /// The connection's own task does the writing.
    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        Poll::Ready(Ok(()))
    }
}

/// These bytes have no framing, so the end of the body is the end of the connection.
impl Source for BufferedSocket {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, StreamError>> {
        let chunk = ready!(self.poll_chunk(cx))?;
        if chunk.is_empty() {
            return Poll::Ready(Ok(Frame::END));
        }
        Poll::Ready(Ok(Frame::Data(chunk.freeze())))
    }
}

impl Sink for BufferedSocket {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        self.poll_room(cx).map_err(StreamError::from)
    }

    fn send(&mut self, frame: Frame) -> Result<(), StreamError> {
        self.enqueue(frame.data())?;
        if frame.is_last() {
            self.enqueue_shutdown();
        }
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        self.poll_send(cx).map_err(StreamError::from)
    }
}
