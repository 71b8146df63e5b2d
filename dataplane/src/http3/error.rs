//! Why a stream's frames could not be read.

use std::io;

use h3::error::Code;
use quinn::VarInt;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("a frame is too large")]
    TooLarge,
    #[error("a stream ended within a frame")]
    Truncated,
    #[error("a frame is not allowed where it came")]
    Unexpected,
    #[error("the stream failed: {0}")]
    Io(io::ErrorKind),
}

impl ReadError {
    /// Returns the code with which the whole connection must be closed, if it must.
    pub fn connection_code(self) -> Option<Code> {
        match self {
            Self::Truncated => Some(Code::H3_FRAME_ERROR),
            Self::Unexpected => Some(Code::H3_FRAME_UNEXPECTED),
            Self::TooLarge | Self::Io(_) => None,
        }
    }
}

pub(crate) fn error_code(code: Code) -> VarInt {
    VarInt::from_u64(code.value()).unwrap_or_default()
}
