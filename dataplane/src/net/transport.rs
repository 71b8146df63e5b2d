//! What lies under a buffered socket: TCP, or TLS over it.

use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use rustls::ConnectionCommon;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use super::{ReadAhead, read_buffer};
use crate::limits;

/// The end of each piece of a TLS burst is sealed with the next piece. Otherwise every record would
/// be copied from the start of a page to five bytes past the start of another, and AMD's Zen
/// processors take many times as long when the two are less than 32 bytes apart.
const CARRIED: usize = 64;

pub(crate) trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    fn tcp(&self) -> &TcpStream;
    fn is_plain(&self) -> bool;
    /// Returns the memory that it holds itself.
    fn buffered(&self) -> usize;
    /// Adds what has arrived, and takes no memory before then. It adds nothing at the connection's
    /// end.
    fn poll_arrival(&mut self, cx: &mut Context<'_>, bytes: &mut BytesMut) -> Poll<io::Result<()>>;
    /// Puts a piece of a burst behind what is queued, and sends nothing. Returns how many bytes it
    /// now holds itself, which leave with its next write or flush.
    fn gather(&mut self, queue: &mut BytesMut, piece: &[u8]) -> io::Result<usize>;
}

impl Transport for TcpStream {
    fn tcp(&self) -> &TcpStream {
        self
    }

    fn is_plain(&self) -> bool {
        true
    }

    fn buffered(&self) -> usize {
        0
    }

    fn poll_arrival(&mut self, cx: &mut Context<'_>, bytes: &mut BytesMut) -> Poll<io::Result<()>> {
        read_buffer::poll_read(self, cx, &mut ReadBuf::new(&mut []), bytes).map_ok(drop)
    }

    fn gather(&mut self, queue: &mut BytesMut, piece: &[u8]) -> io::Result<usize> {
        queue.reserve(limits::BURST_SIZE.saturating_sub(queue.len()));
        queue.extend_from_slice(piece);
        Ok(0)
    }
}

/// What TLS runs over: a socket or, toward a meshed backend that has TLS of its own, mutual TLS.
pub(crate) trait UnderTls: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    fn socket(&self) -> &ReadAhead;
}

impl UnderTls for ReadAhead {
    fn socket(&self) -> &ReadAhead {
        self
    }
}

impl UnderTls for TlsStream<ReadAhead> {
    fn socket(&self) -> &ReadAhead {
        self.get_ref().0
    }
}

impl<T: UnderTls> Transport for TlsStream<T> {
    fn tcp(&self) -> &TcpStream {
        &self.get_ref().0.socket().socket
    }

    fn is_plain(&self) -> bool {
        false
    }

    fn buffered(&self) -> usize {
        let (socket, tls) = self.get_ref();
        socket.socket().buffered()
            + if tls.wants_write() {
                read_buffer::SIZE
            } else {
                0
            }
    }

    fn poll_arrival(&mut self, cx: &mut Context<'_>, bytes: &mut BytesMut) -> Poll<io::Result<()>> {
        let record = ready!(Pin::new(&mut *self).poll_fill_buf(cx))?;
        let length = record.len();
        bytes.extend_from_slice(record);
        Pin::new(self).consume(length);
        Poll::Ready(Ok(()))
    }

    /// TLS records are copies anyway, so the burst waits in the form of records.
    fn gather(&mut self, queue: &mut BytesMut, piece: &[u8]) -> io::Result<usize> {
        fn seal<Side>(tls: &mut ConnectionCommon<Side>, both: &[IoSlice<'_>]) -> io::Result<usize> {
            tls.set_buffer_limit(None);
            let sealed = tls.writer().write_vectored(both);
            tls.set_buffer_limit(Some(read_buffer::SIZE));
            sealed
        }
        let (piece, carried) = piece.split_at(piece.len().saturating_sub(CARRIED));
        let queued = std::mem::replace(queue, carried.into());
        let both = [IoSlice::new(&queued), IoSlice::new(piece)];
        match self {
            Self::Client(stream) => seal(stream.get_mut().1, &both),
            Self::Server(stream) => seal(stream.get_mut().1, &both),
        }
    }
}
