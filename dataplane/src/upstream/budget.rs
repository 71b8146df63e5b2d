//! Keeps default retries from multiplying the load on a backend that is failing.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::limits;

#[derive(Default)]
pub(crate) struct Budget {
    /// Since the window opened.
    requests: AtomicU32,
    /// When it opened, and the retries in it. Only a retry takes this lock.
    window: Mutex<Option<(Instant, u32)>>,
}

impl Budget {
    pub fn count_request(&self) {
        self.requests.fetch_add(1, Ordering::Relaxed);
    }

    pub fn try_retry(&self, now: Instant) -> bool {
        let mut window = self.window.lock();
        window.take_if(|(opened, _)| now - *opened >= Duration::from_secs(1));
        let (_, retries) = window.get_or_insert_with(|| {
            self.requests.store(0, Ordering::Relaxed);
            (now, 0)
        });
        let earned = self.requests.load(Ordering::Relaxed).saturating_mul(limits::RETRY_PERCENT) / 100;
        let allowed = *retries < limits::RETRY_FLOOR + earned;
        *retries += u32::from(allowed);
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_get_a_floor_and_a_share_of_each_seconds_requests() {
        let (budget, start) = (Budget::default(), Instant::now());
        let allowed = |now| (0..1000).take_while(|_| budget.try_retry(now)).count();
        assert_eq!(allowed(start), 100);
        (0..1000).for_each(|_| budget.count_request());
        assert_eq!(allowed(start), 200);
        assert_eq!(allowed(start + Duration::from_secs(1)), 100);
    }
}
