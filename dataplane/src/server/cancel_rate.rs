//! How many streams a client may cancel.

use std::time::Duration;

use tokio::time::Instant;

use crate::limits;

/// A cancelled stream costs its client nothing and its backend a request (CVE-2023-44487).
pub(super) struct CancelRate {
    per_second: u32,
    since: Instant,
    count: u32,
}

impl CancelRate {
    pub fn new(max_streams: u32) -> Self {
        Self {
            per_second: limits::HTTP2_CANCELS_PER_SECOND.max(2 * max_streams),
            since: Instant::now(),
            count: 0,
        }
    }

    /// Counts one cancelled stream, and returns whether there are now too many.
    pub fn count_exceeds_limit(&mut self) -> bool {
        if self.since.elapsed() > Duration::from_secs(1) {
            self.since = Instant::now();
            self.count = 0;
        }
        self.count += 1;
        self.count > self.per_second
    }
}
