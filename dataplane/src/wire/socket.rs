//! What lies under a wire: TCP, or TLS over it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::BytesMut;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use crate::spill;
use crate::tls::ReadAhead;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    fn tcp(&self) -> &TcpStream;
    fn is_plain(&self) -> bool;
    /// Adds what has arrived, and takes no memory before then. It adds nothing at the connection's end.
    fn poll_arrival(&mut self, cx: &mut Context<'_>, bytes: &mut BytesMut) -> Poll<io::Result<()>>;
}

impl Socket for TcpStream {
    fn tcp(&self) -> &TcpStream {
        self
    }

    fn is_plain(&self) -> bool {
        true
    }

    fn poll_arrival(&mut self, cx: &mut Context<'_>, bytes: &mut BytesMut) -> Poll<io::Result<()>> {
        spill::poll_read(self, cx, &mut ReadBuf::new(&mut []), bytes).map_ok(drop)
    }
}

impl Socket for TlsStream<ReadAhead> {
    fn tcp(&self) -> &TcpStream {
        &self.get_ref().0.socket
    }

    fn is_plain(&self) -> bool {
        false
    }

    fn poll_arrival(&mut self, cx: &mut Context<'_>, bytes: &mut BytesMut) -> Poll<io::Result<()>> {
        let before = bytes.len();
        let polled = Pin::new(&mut *self).poll_fill_buf(cx).map_ok(|record| bytes.extend_from_slice(record));
        Pin::new(self).consume(bytes.len() - before);
        polled
    }
}
