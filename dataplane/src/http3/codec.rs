//! A connection's control streams, and its requests' field sections.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use h3::error::Code;
use h3::server::RequestStream;
use http::{HeaderMap, Request, Response};
use parking_lot::Mutex;
use quinn::{RecvStream, SendStream};

use super::error::{ReadError, error_code};
use super::frames::{GOAWAY, Item, write_varint};
use super::reader::FrameReader;
use super::transport::{MemoryConnection, MemoryStream};
use crate::error::StreamError;

// The types of unidirectional streams.
const CONTROL: u64 = 0x0;
const PUSH: u64 = 0x1;
const QPACK_ENCODER: u64 = 0x2;
const QPACK_DECODER: u64 = 0x3;

/// The largest frame on a control stream.
const CONTROL_FRAME_SIZE: usize = 4096;
/// The last ID that a request's stream can have.
const LAST_STREAM: u64 = (1 << 62) - 4;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum HeadError {
    #[error("its head is too large")]
    TooLarge,
    #[error("its head is malformed")]
    Malformed,
}

/// Dropping it closes the connection.
pub(crate) struct Codec {
    /// Only its connection's task uses it, so its lock is never contended.
    server: Mutex<h3::server::Connection<MemoryConnection, Bytes>>,
    transport: MemoryConnection,
    control: tokio::sync::Mutex<SendStream>,
}

impl Codec {
    /// Opens our control stream. QPACK has no dynamic table here, so its streams are not needed.
    pub async fn open(quic: &quinn::Connection, head_size: usize) -> Result<Self, StreamError> {
        let transport = MemoryConnection {
            quic: quic.clone(),
            streams: Arc::default(),
        };
        let mut options = h3::server::builder();
        options
            .max_field_section_size(head_size as u64)
            .send_grease(false);
        let server = options.build(transport.clone()).await;
        let server = server.map_err(|_| StreamError::WrongState)?;
        let opened = transport.streams.lock().opened.pop_front();
        let settings = opened
            .ok_or(StreamError::WrongState)?
            .queues
            .lock()
            .outbound
            .split();
        let mut control = quic.open_uni().await.map_err(|_| StreamError::Closed)?;
        _ = control.set_priority(i32::MAX);
        let written = control.write_chunk(settings.freeze()).await;
        written.map_err(|_| StreamError::Closed)?;
        Ok(Self {
            server: Mutex::new(server),
            transport,
            control: control.into(),
        })
    }

    pub fn close(&self, code: Code) {
        self.transport.quic.close(error_code(code), b"");
    }

    /// Tells the client to start no more requests. Those that are on their way are still served.
    pub async fn go_away(&self) {
        let mut frame = BytesMut::new();
        for field in [GOAWAY, 8, LAST_STREAM] {
            write_varint(&mut frame, field);
        }
        _ = self.control.lock().await.write_chunk(frame.freeze()).await;
    }

    /// Reads one of the client's unidirectional streams for as long as it lasts.
    pub async fn read_unidirectional(&self, stream: RecvStream) {
        let mut reader = FrameReader::new(stream, CONTROL_FRAME_SIZE);
        match poll_fn(|cx| reader.poll_type(cx)).await {
            Ok(CONTROL) => self.close(self.read_control(reader).await),
            Ok(PUSH) => self.close(Code::H3_STREAM_CREATION_ERROR),
            Ok(QPACK_ENCODER | QPACK_DECODER) => {
                poll_fn(|cx| reader.poll_discard(cx)).await;
                self.close(Code::H3_CLOSED_CRITICAL_STREAM);
            }
            Ok(_) | Err(_) => reader.stop(Code::H3_STREAM_CREATION_ERROR),
        }
    }

    /// Returns why the connection must end. `h3` closes it by itself for what it finds wrong.
    async fn read_control(&self, mut reader: FrameReader) -> Code {
        let stream = MemoryStream::unidirectional(Some(Bytes::from_static(&[0])));
        self.transport.streams.lock().unidirectional = Some(stream.clone());
        loop {
            _ = self.server.lock().accept().now_or_never();
            match poll_fn(|cx| reader.poll_item(cx)).await {
                // A client's GOAWAY concerns only pushes, but `h3` would take no more requests.
                Ok(Some(Item::Frame(GOAWAY, _))) => {}
                Ok(Some(Item::Frame(_, frame))) => stream.queues.lock().inbound = Some(frame),
                Ok(Some(Item::Data(_))) => return Code::H3_FRAME_UNEXPECTED,
                Err(ReadError::TooLarge) => return Code::H3_EXCESSIVE_LOAD,
                Ok(None) | Err(_) => return Code::H3_CLOSED_CRITICAL_STREAM,
            }
        }
    }

    /// Decodes the HEADERS frame with which a stream starts.
    pub fn decode_head(
        &self,
        id: quinn::StreamId,
        frame: Bytes,
    ) -> Result<(Request<()>, StreamCodec), HeadError> {
        let stream = MemoryStream::of_request(id, frame);
        self.transport.streams.lock().request = Some(stream.clone());
        let Some(Ok(Some(resolver))) = self.server.lock().accept().now_or_never() else {
            return Err(HeadError::Malformed);
        };
        match resolver.resolve_request().now_or_never() {
            Some(Ok((request, h3))) => Ok((request, StreamCodec { h3, stream })),
            Some(Err(h3::error::StreamError::HeaderTooBig { .. })) => Err(HeadError::TooLarge),
            _ => {
                self.close_if_failed();
                Err(HeadError::Malformed)
            }
        }
    }

    /// `h3` acts on a stream's error that concerns the whole connection only when it is polled.
    pub fn close_if_failed(&self) {
        _ = self.server.lock().accept().now_or_never();
    }
}

/// Encodes and decodes the field sections that follow a request's head.
pub(crate) struct StreamCodec {
    h3: RequestStream<MemoryStream, Bytes>,
    stream: MemoryStream,
}

impl StreamCodec {
    pub fn decode_trailers(&mut self, frame: Bytes) -> Option<HeaderMap> {
        self.stream.queues.lock().inbound = Some(frame);
        let cx = &mut Context::from_waker(Waker::noop());
        match self.h3.poll_recv_trailers(cx) {
            Poll::Ready(Ok(trailers)) => trailers,
            _ => None,
        }
    }

    /// Fails if the client has said that it takes no head of this size.
    pub fn encode_head(
        &mut self,
        head: Response<()>,
        output: &mut BytesMut,
    ) -> Result<(), StreamError> {
        let encoded = self.h3.send_response(head).now_or_never();
        self.take_output(encoded.is_some_and(|result| result.is_ok()), output)
    }

    pub fn encode_trailers(
        &mut self,
        trailers: HeaderMap,
        output: &mut BytesMut,
    ) -> Result<(), StreamError> {
        let encoded = self.h3.send_trailers(trailers).now_or_never();
        self.take_output(encoded.is_some_and(|result| result.is_ok()), output)
    }

    fn take_output(&self, is_encoded: bool, output: &mut BytesMut) -> Result<(), StreamError> {
        if !is_encoded {
            return Err(StreamError::TooLarge);
        }
        output.unsplit(std::mem::take(&mut self.stream.queues.lock().outbound));
        Ok(())
    }
}
