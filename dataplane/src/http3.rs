//! HTTP/3's frames, on QUIC streams.
//!
//! The `h3` crate decodes and encodes field sections, and checks the control stream. It never reads
//! from the network: it would buffer any frame but DATA without a limit, take an empty DATA frame
//! for the end of a body, and panic at a stream that ends within a frame. So [`FrameReader`] splits
//! each stream, [`Codec`] is handed only whole frames of a bounded size, and bodies bypass it.

mod codec;
mod error;
mod frames;
mod reader;
mod sender;
mod transport;

pub(crate) use codec::{Codec, HeadError, StreamCodec};
pub(crate) use error::{ReadError, error_code};
pub(crate) use frames::{HEADERS, Item};
pub(crate) use reader::FrameReader;
pub(crate) use sender::FrameSender;
