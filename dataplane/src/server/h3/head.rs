//! Reads the head of a request over HTTP/3, and finds out whether a body follows.

use std::future::poll_fn;
use std::task::Poll;

use http::{HeaderMap, Method, header, request};

use super::body::{BodyError, BodyItem, RequestBody};
use super::session::Session;
use crate::error::Failure;
use crate::http3::{self, HEADERS, Item, ReadError, StreamCodec};
use crate::limits;
use crate::message::{headers, request_head};
use crate::overload::Charge;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum HeadError {
    #[error("its stream ended without a head")]
    Missing,
    #[error("its head did not arrive in time")]
    TimedOut,
    #[error("it has a header that belongs to an HTTP/1 connection")]
    ConnectionHeader,
    #[error("its Content-Length is not one number")]
    Length,
    #[error(transparent)]
    Codec(#[from] http3::HeadError),
    #[error(transparent)]
    Body(#[from] BodyError),
}

impl From<ReadError> for HeadError {
    fn from(error: ReadError) -> Self {
        Self::Body(error.into())
    }
}

impl HeadError {
    pub fn failure(self) -> Failure {
        match self {
            Self::TimedOut => Failure::HeadTimeout,
            Self::Codec(http3::HeadError::TooLarge)
            | Self::Body(BodyError::Read(ReadError::TooLarge)) => Failure::HeadTooLarge,
            Self::Missing | Self::Body(BodyError::Read(ReadError::Io(_))) => Failure::ClientGone,
            _ => Failure::BadRequest,
        }
    }
}

pub(super) struct ReceivedHead {
    pub parts: request::Parts,
    pub codec: StreamCodec,
    pub has_body: bool,
    pub memory: usize,
}

pub(super) async fn read(
    id: quinn::StreamId,
    body: &mut RequestBody,
    session: &Session<'_>,
) -> Result<ReceivedHead, HeadError> {
    let mut waiting = Charge::default();
    let first = poll_fn(|cx| {
        let polled = body.reader.poll_item(cx);
        if polled.is_pending() {
            waiting.set(limits::REQUEST_MEMORY + body.buffered());
        }
        polled
    });
    let frame = match first.await? {
        Some(Item::Frame(HEADERS, frame)) => frame,
        Some(_) => return Err(ReadError::Unexpected.into()),
        None => return Err(HeadError::Missing),
    };
    let (request, codec) = session.codec.decode_head(id, frame)?;
    let (parts, ()) = request.into_parts();
    if has_connection_header(&parts.headers) {
        return Err(HeadError::ConnectionHeader);
    }
    if parts.headers.contains_key(header::CONTENT_LENGTH) {
        let length = headers::content_length(&parts.headers);
        body.remaining = Some(length.ok_or(HeadError::Length)?);
    }
    let memory = request_head::memory_of(&parts);
    let is_end_expected = is_end_expected(&parts, body.remaining);
    let has_body = poll_fn(|cx| match body.poll_peek(cx) {
        Poll::Ready(next) => Poll::Ready(next.map(|next| !matches!(next, BodyItem::End(None)))),
        Poll::Pending if is_end_expected => {
            waiting.set(limits::REQUEST_MEMORY + memory + body.buffered());
            Poll::Pending
        }
        Poll::Pending => Poll::Ready(Ok(true)),
    })
    .await?;
    Ok(ReceivedHead {
        parts,
        codec,
        has_body,
        memory,
    })
}

/// A head does not say whether its stream ends with it, and the end may come in a later packet. A
/// backend would otherwise get such a GET with an empty chunked body, which some refuse.
fn is_end_expected(head: &request::Parts, length: Option<u64>) -> bool {
    let seldom_has_body = matches!(
        head.method,
        Method::GET | Method::HEAD | Method::DELETE | Method::OPTIONS
    );
    length.map_or(seldom_has_body, |length| length == 0)
        && !head.headers.contains_key(header::EXPECT)
}

/// These make a request malformed (RFC 9114, section 4.2).
pub(super) fn has_connection_header(headers: &HeaderMap) -> bool {
    headers.iter().any(|(name, value)| match name.as_str() {
        "connection" | "keep-alive" | "proxy-connection" | "transfer-encoding" | "upgrade" => true,
        "te" => value != "trailers",
        _ => false,
    })
}
