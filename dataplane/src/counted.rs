//! An HTTP/1 body of known length, read from the wire itself.
//!
//! Pingora would pass it through a buffer of its own, which costs copies and rules out splicing.

use std::task::{Context, Poll, ready};

use http::{HeaderMap, header};

use crate::body::{Broken, Frame};
use crate::wire::Wire;

/// The bytes that are still to come.
pub(crate) struct Counted(pub usize);

impl Counted {
    /// `None` unless one plain Content-Length is all that frames the message.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let mut lengths = headers.get_all(header::CONTENT_LENGTH).iter();
        let length = lengths.next().filter(|length| length.as_bytes().iter().all(u8::is_ascii_digit))?;
        let is_alone = lengths.next().is_none() && !headers.contains_key(header::TRANSFER_ENCODING);
        length.to_str().ok()?.parse().ok().filter(|_| is_alone).map(Self)
    }

    pub fn is_done(&self) -> bool {
        self.0 == 0
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>, wire: &Wire) -> Poll<Result<Frame, Broken>> {
        let data = ready!(wire.poll_take(cx, self.0))?;
        self.0 -= data.len();
        Poll::Ready(if data.is_empty() { Err(Broken) } else { Ok(Frame::of(Some(data), self.is_done())) })
    }
}
