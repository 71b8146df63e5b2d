//! What `h3` takes for a QUIC connection. Its streams are queues in memory, which never wait.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{BufMut, Bytes, BytesMut};
use h3::error::Code;
use h3::quic::{self, ConnectionErrorIncoming, StreamErrorIncoming, StreamId, WriteBuf};
use parking_lot::Mutex;

use super::error::error_code;

#[derive(Default)]
pub(super) struct Queues {
    /// What `h3` reads next.
    pub inbound: Option<Bytes>,
    /// What it has written.
    pub outbound: BytesMut,
}

/// Only its connection's task uses it, so its lock is never contended.
#[derive(Clone)]
pub(super) struct MemoryStream {
    id: StreamId,
    pub queues: Arc<Mutex<Queues>>,
    /// A request's stream ends after what has been put in it. A control stream never ends.
    is_request: bool,
}

impl MemoryStream {
    pub fn of_request(id: quinn::StreamId, head: Bytes) -> Self {
        Self::new(id.into(), true, Some(head))
    }

    pub fn unidirectional(inbound: Option<Bytes>) -> Self {
        Self::new(0, false, inbound)
    }

    fn new(id: u64, is_request: bool, inbound: Option<Bytes>) -> Self {
        let queues = Queues {
            inbound,
            ..Queues::default()
        };
        Self {
            id: id.try_into().expect("QUIC has checked the ID"),
            queues: Arc::new(Mutex::new(queues)),
            is_request,
        }
    }
}

impl quic::RecvStream for MemoryStream {
    type Buf = Bytes;

    /// `h3` is polled again whenever it is given more, so no waker is needed.
    fn poll_data(
        &mut self,
        _: &mut Context<'_>,
    ) -> Poll<Result<Option<Bytes>, StreamErrorIncoming>> {
        match self.queues.lock().inbound.take() {
            None if !self.is_request => Poll::Pending,
            inbound => Poll::Ready(Ok(inbound)),
        }
    }

    /// The caller of `h3` gets an error too, and stops the real stream.
    fn stop_sending(&mut self, _: u64) {}

    fn recv_id(&self) -> StreamId {
        self.id
    }
}

impl quic::SendStream<Bytes> for MemoryStream {
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StreamErrorIncoming>> {
        Poll::Ready(Ok(()))
    }

    fn send_data<T: Into<WriteBuf<Bytes>>>(&mut self, data: T) -> Result<(), StreamErrorIncoming> {
        self.queues.lock().outbound.put(data.into());
        Ok(())
    }

    fn poll_finish(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StreamErrorIncoming>> {
        Poll::Ready(Ok(()))
    }

    fn reset(&mut self, _: u64) {}

    fn send_id(&self) -> StreamId {
        self.id
    }
}

/// The streams that `h3` is to accept next, and those that it has opened.
#[derive(Default)]
pub(super) struct Streams {
    pub request: Option<MemoryStream>,
    pub unidirectional: Option<MemoryStream>,
    pub opened: VecDeque<MemoryStream>,
}

#[derive(Clone)]
pub(super) struct MemoryConnection {
    /// This is here so that `h3` can close it.
    pub quic: quinn::Connection,
    pub streams: Arc<Mutex<Streams>>,
}

impl quic::Connection<Bytes> for MemoryConnection {
    type RecvStream = MemoryStream;
    type OpenStreams = Self;

    fn poll_accept_recv(
        &mut self,
        _: &mut Context<'_>,
    ) -> Poll<Result<MemoryStream, ConnectionErrorIncoming>> {
        offer(self.streams.lock().unidirectional.take())
    }

    fn poll_accept_bidi(
        &mut self,
        _: &mut Context<'_>,
    ) -> Poll<Result<MemoryStream, ConnectionErrorIncoming>> {
        offer(self.streams.lock().request.take())
    }

    fn opener(&self) -> Self {
        self.clone()
    }
}

fn offer(stream: Option<MemoryStream>) -> Poll<Result<MemoryStream, ConnectionErrorIncoming>> {
    stream.map_or(Poll::Pending, |stream| Poll::Ready(Ok(stream)))
}

impl quic::OpenStreams<Bytes> for MemoryConnection {
    type BidiStream = MemoryStream;
    type SendStream = MemoryStream;

    /// A server opens none.
    fn poll_open_bidi(
        &mut self,
        _: &mut Context<'_>,
    ) -> Poll<Result<MemoryStream, StreamErrorIncoming>> {
        Poll::Pending
    }

    fn poll_open_send(
        &mut self,
        _: &mut Context<'_>,
    ) -> Poll<Result<MemoryStream, StreamErrorIncoming>> {
        let stream = MemoryStream::unidirectional(None);
        self.streams.lock().opened.push_back(stream.clone());
        Poll::Ready(Ok(stream))
    }

    /// The reason may quote the traffic, and is of no use to a client.
    fn close(&mut self, code: Code, _: &[u8]) {
        self.quic.close(error_code(code), b"");
    }
}
