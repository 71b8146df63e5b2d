//! The count of a process's QUIC connections, on which its drain depends.

use std::mem;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct QuicConnections {
    all: Arc<()>,
    since_last_mark: Mutex<Arc<()>>,
}

impl QuicConnections {
    /// Counts a connection until the result is dropped.
    pub(super) fn count(&self) -> [Arc<()>; 2] {
        [self.all.clone(), self.since_last_mark.lock().clone()]
    }

    pub fn is_empty(&self) -> bool {
        Arc::strong_count(&self.all) == 1
    }

    /// Returns what lives as long as any connection that has opened since the last call.
    pub(super) fn mark(&self) -> Weak<()> {
        Arc::downgrade(&mem::take(&mut *self.since_last_mark.lock()))
    }
}
