//! What the streams of an HTTP/3 connection share.

use parking_lot::Mutex;

use super::windows::Windows;
use crate::http3::{Codec, ReadError};
use crate::server::Connection;

pub(super) struct Session<'a> {
    pub connection: &'a Connection,
    pub codec: Codec,
    /// Only the connection's own task uses them, so their lock is never contended.
    pub windows: Mutex<Windows>,
}

impl Session<'_> {
    /// Closes the connection, if RFC 9114 asks for that.
    pub fn note_error(&self, error: ReadError) {
        if let Some(code) = error.connection_code() {
            self.codec.close(code);
        }
    }
}
