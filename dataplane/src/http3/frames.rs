//! Splits a stream's bytes into frames (RFC 9114, section 7).

use bytes::{Buf, Bytes, BytesMut};
use quinn::VarInt;
use quinn_proto::coding::Codec;

use super::error::ReadError;

pub(super) const DATA: u64 = 0x0;
pub(crate) const HEADERS: u64 = 0x1;
pub(super) const GOAWAY: u64 = 0x7;
const MAX_PUSH_ID: u64 = 0xd;

#[derive(Debug, PartialEq)]
pub(crate) enum Item {
    /// A piece of a DATA frame's payload. It is never empty.
    Data(Bytes),
    /// Any other frame that the RFC defines or reserves, with its type. The bytes are all of it.
    Frame(u64, Bytes),
}

pub(super) struct FrameParser {
    pub input: BytesMut,
    /// The largest payload of a frame that is kept whole.
    max_size: usize,
    /// What is left of a payload that is passed on in pieces, or passed over.
    remaining: u64,
    is_data: bool,
}

impl FrameParser {
    pub fn new(max_size: usize) -> Self {
        Self {
            input: BytesMut::new(),
            max_size,
            remaining: 0,
            is_data: false,
        }
    }

    /// Returns `None` if it needs more input. Frames of unknown types are passed over.
    pub fn next(&mut self) -> Result<Option<Item>, ReadError> {
        while !self.input.is_empty() {
            if self.remaining > 0 {
                let wanted = usize::try_from(self.remaining).unwrap_or(usize::MAX);
                let piece = self.input.split_to(wanted.min(self.input.len()));
                self.remaining -= piece.len() as u64;
                if self.is_data {
                    return Ok(Some(Item::Data(piece.freeze())));
                }
                continue;
            }
            let mut payload = &self.input[..];
            let (Some(kind), Some(length)) = (read_varint(&mut payload), read_varint(&mut payload))
            else {
                break;
            };
            let header_size = self.input.len() - payload.len();
            if !matches!(kind, HEADERS..=0x9 | MAX_PUSH_ID) {
                self.input.advance(header_size);
                self.remaining = length;
                self.is_data = kind == DATA;
                continue;
            }
            let length = usize::try_from(length).unwrap_or(usize::MAX);
            if length > self.max_size {
                return Err(ReadError::TooLarge);
            }
            if payload.len() < length {
                break;
            }
            let frame = self.input.split_to(header_size + length);
            return Ok(Some(Item::Frame(kind, frame.freeze())));
        }
        Ok(None)
    }

    /// Checks that the stream may end here.
    pub fn check_end(&self) -> Result<(), ReadError> {
        if self.remaining > 0 || !self.input.is_empty() {
            return Err(ReadError::Truncated);
        }
        Ok(())
    }
}

pub(super) fn read_varint(bytes: &mut impl Buf) -> Option<u64> {
    VarInt::decode(bytes).ok().map(VarInt::into_inner)
}

pub(super) fn write_varint(output: &mut BytesMut, value: u64) {
    VarInt::from_u64(value)
        .unwrap_or(VarInt::MAX)
        .encode(output);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the other frames, and all the data.
    fn parse(pieces: &[&[u8]]) -> Result<(Vec<Bytes>, Vec<u8>), ReadError> {
        let mut parser = FrameParser::new(8);
        let mut frames = Vec::new();
        let mut body = Vec::new();
        for piece in pieces {
            parser.input.extend_from_slice(piece);
            while let Some(item) = parser.next()? {
                match item {
                    Item::Data(data) => body.extend_from_slice(&data),
                    Item::Frame(_, frame) => frames.push(frame),
                }
            }
        }
        parser.check_end()?;
        Ok((frames, body))
    }

    #[test]
    fn frames_are_the_same_however_their_bytes_are_split() {
        let stream = b"\x21\x02zz\x01\x40\x02hh\x00\x03abc\x00\x00\x40\x41\x01z\x00\x01d";
        let expected = (vec![Bytes::from("\x01\x40\x02hh")], b"abcd".to_vec());
        for size in 1..=stream.len() {
            let pieces: Vec<_> = stream.chunks(size).collect();
            assert_eq!(parse(&pieces).as_ref(), Ok(&expected), "{size}");
        }
    }

    #[test]
    fn a_frame_that_is_too_large_is_refused_before_its_payload_comes() {
        assert_eq!(parse(&[b"\x01\x09"]), Err(ReadError::TooLarge));
    }

    #[test]
    fn a_stream_may_not_end_within_a_frame() {
        for stream in [&b"\x00"[..], b"\x00\x02a", b"\x01\x02h", b"\x21\x02z"] {
            assert_eq!(parse(&[stream]), Err(ReadError::Truncated));
        }
    }
}
