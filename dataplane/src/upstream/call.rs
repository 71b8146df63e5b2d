//! One request to one endpoint, over HTTP/1.1 or HTTP/2.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::client::ResponseFuture;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderName, HeaderValue, Method, Uri, Version, header};
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_http::{RequestHeader, ResponseHeader};

use super::Endpoint;
use super::pool::{self, Http2, StreamSeat};
use crate::body::{Broken, Frame, Sink, Source, at_once, poll_once};
use crate::fields::{self, Field, is_among};
use crate::limits;
use crate::tls::Originator;
use crate::wire::Wire;

#[derive(Clone, Copy)]
pub(crate) struct Outbound<'a> {
    pub head: &'a RequestHeader,
    /// Headers that are not in the head.
    pub added: &'a [Field<'a>],
    pub has_body: bool,
}

pub(crate) struct Call {
    /// Whether its connection was open already, and so may have been closed for idleness.
    pub reused: bool,
    protocol: Protocol,
}

enum Protocol {
    Http1(Box<Http1Call>),
    Http2(Box<Http2Call>),
}

struct Http1Call {
    session: HttpSession,
    wire: Wire,
    pool: Option<pool::Key>,
}

struct Http2Call {
    connection: Http2,
    request: SendStream<Bytes>,
    head: ResponseFuture,
    response: Option<(ResponseHeader, RecvStream)>,
    /// The response to a HEAD ends with its head, though some servers go on to send a body.
    head_only: bool,
    _seat: Option<StreamSeat>,
}

/// Why there is no response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallError {
    /// The connection failed before the request left.
    Unsent,
    /// An HTTP/2 backend has said that it will not act on the request, which is no sign of ill health.
    Declined,
    /// The connection failed before any answer.
    Unanswered,
    Malformed,
}

/// Whether an idle HTTP/1 connection will do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reuse {
    Any,
    /// The request could not be sent again if the backend has just closed it, so look first.
    Checked,
    Never,
}

impl Call {
    /// Queues the head. If this fails, nothing was sent.
    pub async fn start(
        endpoint: &Arc<Endpoint>,
        tls: Option<&Arc<Originator>>,
        http2: bool,
        reuse: Reuse,
        request: Outbound<'_>,
    ) -> io::Result<Self> {
        let key = (endpoint.address, tls.map(|tls| tls.id));
        if http2 {
            // A connection learns that it is going away only when it is asked for a stream.
            loop {
                let (connection, seat, reused) = pool::take_http2(key, endpoint, tls).await?;
                match Http2Call::start(connection, Some(seat), tls.is_some(), request) {
                    Err(error) if reused && error.kind() == io::ErrorKind::ConnectionAborted => {}
                    call => return Ok(Self { reused, protocol: call? }),
                }
            }
        }
        let idle = if reuse == Reuse::Never {
            None
        } else {
            pool::take_http1(key, endpoint, reuse == Reuse::Checked)
        };
        let reused = idle.is_some();
        let wire = match idle {
            Some(wire) => wire,
            None => super::connect(endpoint.address, tls.map(Arc::as_ref), Some(b"http/1.1")).await?,
        };
        Ok(Self { reused, protocol: Http1Call::start(wire, Some(key), request)? })
    }

    /// On a connection of its own.
    pub(super) async fn unpooled(
        address: SocketAddr,
        tls: Option<&Originator>,
        http2: bool,
        request: Outbound<'_>,
    ) -> io::Result<Self> {
        let protocol = if http2 {
            Http2Call::start(pool::connect_http2(address, tls).await?, None, tls.is_some(), request)
        } else {
            Http1Call::start(super::connect(address, tls, Some(b"http/1.1")).await?, None, request)
        };
        Ok(Self { reused: false, protocol: protocol? })
    }

    /// The head that was read last.
    pub fn head(&self) -> Result<&ResponseHeader, Broken> {
        match &self.protocol {
            Protocol::Http1(call) => call.session.resp_header(),
            Protocol::Http2(call) => call.response.as_ref().map(|(head, _)| head),
        }
        .ok_or(Broken)
    }

    /// Reads the next head, which may be an interim one, and tells whether a body follows it.
    pub fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, CallError>> {
        match &mut self.protocol {
            Protocol::Http1(call) => call.poll_head(cx),
            Protocol::Http2(call) => call.poll_head(cx),
        }
    }

    /// Returns its connection to the pool. Only for a call whose request was wholly written.
    pub fn finish(self, endpoint: &Arc<Endpoint>) {
        if let Protocol::Http1(mut call) = self.protocol {
            call.session.respect_keepalive();
            // Pingora refuses a connection whose response was not wholly read, or has bytes after it.
            if let (Some(key), Some(Some(_))) =
                (call.pool, futures::FutureExt::now_or_never(call.session.reuse()))
            {
                pool::put_http1(key, endpoint, call.wire);
            }
        }
    }
}

impl Http1Call {
    fn start(wire: Wire, pool: Option<pool::Key>, request: Outbound<'_>) -> io::Result<Protocol> {
        let Outbound { head, added, has_body } = request;
        let (mut framing, ()) = http::Request::new(()).into_parts();
        (framing.method, framing.uri) = (head.method.clone(), head.uri.clone());
        for name in [header::CONTENT_LENGTH, header::UPGRADE] {
            if let Some(value) = head.headers.get(&name) {
                framing.headers.insert(name, value.clone());
            }
        }
        if has_body && !framing.headers.contains_key(header::CONTENT_LENGTH) {
            framing.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        wire.reset_counts();
        let mut session = HttpSession::new(wire.for_session());
        wire.enqueue_head(
            || at_once(session.write_request_header(Box::new(framing.into()))).map(drop),
            |queue| {
                head.map(fields::copy(queue, |name| is_among(name, ["content-length", "upgrade", "te"])))?;
                added.iter().for_each(|(name, value)| fields::write(queue, name.as_bytes(), value));
                Ok(())
            },
        )
        .map_err(|Broken| io::ErrorKind::InvalidInput)?;
        Ok(Protocol::Http1(Box::new(Self { session, wire, pool })))
    }

    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, CallError>> {
        let polled = poll_once(cx, self.session.read_response());
        let counts = self.wire.counts();
        Poll::Ready(match polled {
            Poll::Pending if counts.read <= limits::HEAD_SIZE => return Poll::Pending,
            Poll::Ready(Ok(size)) if size <= limits::HEAD_SIZE => Ok(!self.session.is_body_done()),
            _ if counts.sent == 0 => Err(CallError::Unsent),
            _ if counts.read == 0 => Err(CallError::Unanswered),
            _ => Err(CallError::Malformed),
        })
    }
}

impl Http2Call {
    fn start(
        mut connection: Http2,
        seat: Option<StreamSeat>,
        tls: bool,
        request: Outbound<'_>,
    ) -> io::Result<Protocol> {
        let Outbound { head, added, has_body } = request;
        let mut parts = head.as_owned_parts();
        for (name, value) in added {
            let name = HeaderName::try_from(*name).map_err(io::Error::other)?;
            parts.headers.append(name, HeaderValue::from_bytes(value).map_err(io::Error::other)?);
        }
        let host = parts.headers.remove(header::HOST);
        let uri = Uri::builder()
            .scheme(if tls { "https" } else { "http" })
            .authority(host.as_ref().map_or(&[][..], |host| host.as_bytes()));
        parts.uri = uri.path_and_query(head.raw_path()).build().map_err(io::Error::other)?;
        parts.version = Version::HTTP_2;
        let head_only = parts.method == Method::HEAD;
        match connection.sender.send_request(http::Request::from_parts(parts, ()), !has_body) {
            Ok((head, request)) => Ok(Protocol::Http2(Box::new(Self {
                connection,
                request,
                head,
                response: None,
                head_only,
                _seat: seat,
            }))),
            Err(error) => {
                connection.retired.store(true, Ordering::Relaxed);
                Err(io::Error::new(io::ErrorKind::ConnectionAborted, error))
            }
        }
    }

    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, CallError>> {
        Poll::Ready(match ready!(Pin::new(&mut self.head).poll(cx)) {
            Ok(response) => {
                let (parts, mut body) = response.into_parts();
                let ended = body.is_end_stream() && matches!(body.poll_data(cx), Poll::Ready(None));
                self.response = Some((parts.into(), body));
                Ok(!ended && !self.head_only)
            }
            // A GOAWAY fails only the streams that come after its last one.
            Err(error)
                if error.is_remote()
                    && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM)) =>
            {
                self.connection.retired.store(true, Ordering::Relaxed);
                Err(CallError::Declined)
            }
            Err(error) if error.is_library() => Err(CallError::Malformed),
            Err(_) => Err(CallError::Unanswered),
        })
    }
}

impl Source for Call {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, Broken>> {
        match &mut self.protocol {
            Protocol::Http1(call) => poll_once(cx, call.session.read_body_bytes())
                .map_ok(|data| Frame::of(data, call.session.is_body_done())),
            Protocol::Http2(call) => call.response.as_mut().ok_or(Broken)?.1.poll_frame(cx),
        }
    }
}

impl Sink for Call {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        match &mut self.protocol {
            Protocol::Http1(call) => Sink::poll_ready(&mut call.wire, cx),
            Protocol::Http2(call) => call.request.poll_ready(cx),
        }
    }

    fn send(&mut self, frame: Frame) -> Result<(), Broken> {
        let Http1Call { session, wire, .. } = match &mut self.protocol {
            Protocol::Http1(call) => &mut **call,
            Protocol::Http2(call) => return call.request.send(frame),
        };
        if session.was_upgraded() {
            return wire.send(frame);
        }
        if !frame.data().is_empty() {
            at_once(session.write_body(frame.data()))?;
        }
        if frame.is_last() {
            at_once(session.finish_body())?;
        }
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        match &mut self.protocol {
            Protocol::Http1(call) => Sink::poll_flush(&mut call.wire, cx),
            Protocol::Http2(call) => call.request.poll_flush(cx),
        }
    }
}
