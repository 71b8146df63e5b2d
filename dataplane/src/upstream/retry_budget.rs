//! Keeps retries from multiplying the load on a backend that is failing.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use propylon_ir as ir;
use tokio::time::Instant;

use crate::limits;
use crate::token_bucket::uptime;

/// One backend's budget. It follows one of two rules.
///
/// By default, retries get a floor plus a share of the present second's requests, which costs a
/// request one addition. An XBackendTrafficPolicy's `constraint` has the spec's rule instead: the
/// greater of a floor and a share of the attempts in a sliding interval.
#[derive(Default)]
pub(crate) struct RetryBudget {
    /// The requests since the present second began.
    requests: AtomicU32,
    /// Most backends never have a retry or a constraint, so this is made on first use.
    counts: OnceLock<Box<Mutex<Counts>>>,
}

#[derive(Default)]
struct Counts {
    /// For the default rule: when the present second began, and the retries in it.
    second: Option<(Instant, u32)>,
    /// The three windows are for a constraint.
    attempts: SlidingWindow,
    retries: SlidingWindow,
    /// The retries again, over the floor's interval.
    recent_retries: SlidingWindow,
}

impl RetryBudget {
    #[inline]
    pub fn count_attempt(&self, constraint: Option<&ir::RetryBudget>, is_first: bool) {
        if let Some(constraint) = constraint {
            self.count_constrained(constraint, Instant::now());
        } else if is_first {
            self.requests.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Spends one retry, if there is one. A RoutePolicy may give its own `percent` for the default
    /// rule.
    pub fn try_retry(
        &self,
        constraint: Option<&ir::RetryBudget>,
        percent: Option<u32>,
        now: Instant,
    ) -> bool {
        match (constraint, percent) {
            (Some(constraint), _) => self.try_constrained(constraint, now),
            (None, Some(percent)) => self.try_default(limits::POLICY_RETRY_FLOOR, percent, now),
            (None, None) => self.try_default(limits::RETRY_FLOOR, limits::RETRY_PERCENT, now),
        }
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.get_or_init(Box::default).lock()
    }

    fn try_default(&self, floor: u32, percent: u32, now: Instant) -> bool {
        let mut counts = self.counts();
        let (began, retries) = match counts.second {
            Some((began, retries)) if now - began < Duration::from_secs(1) => (began, retries),
            _ => {
                self.requests.store(0, Ordering::Relaxed);
                (now, 0)
            }
        };
        let earned = self
            .requests
            .load(Ordering::Relaxed)
            .saturating_mul(percent)
            / 100;
        let is_allowed = retries < floor + earned;
        counts.second = Some((began, retries + u32::from(is_allowed)));
        is_allowed
    }

    fn count_constrained(&self, constraint: &ir::RetryBudget, now: Instant) {
        self.counts().attempts.add(constraint.interval_ms, now);
    }

    fn try_constrained(&self, constraint: &ir::RetryBudget, now: Instant) -> bool {
        let mut counts = self.counts();
        let recent = counts.recent_retries.sum(constraint.floor_interval_ms, now);
        // Both include the retry that is asked for.
        let retries = counts.retries.sum(constraint.interval_ms, now) + 1;
        let attempts = counts.attempts.sum(constraint.interval_ms, now) + 1;
        let is_allowed = recent < u64::from(constraint.floor)
            || retries * 100 <= attempts * u64::from(constraint.percent);
        if is_allowed {
            counts.retries.add(constraint.interval_ms, now);
            counts.recent_retries.add(constraint.floor_interval_ms, now);
        }
        is_allowed
    }
}

/// Counts over the last interval, in tenths of it. Each count has the number of its tenth.
#[derive(Default)]
struct SlidingWindow([(u128, u64); 10]);

impl SlidingWindow {
    fn tenth(interval_ms: u64, now: Instant) -> u128 {
        uptime(now).as_micros() / u128::from(interval_ms.max(1) * 100)
    }

    fn add(&mut self, interval_ms: u64, now: Instant) {
        let present = Self::tenth(interval_ms, now);
        if let Some((tenth, count)) = self.0.get_mut((present % 10) as usize) {
            if *tenth != present {
                *tenth = present;
                *count = 0;
            }
            *count += 1;
        }
    }

    fn sum(&self, interval_ms: u64, now: Instant) -> u64 {
        let present = Self::tenth(interval_ms, now);
        self.0
            .iter()
            .filter(|(tenth, _)| present.abs_diff(*tenth) < 10)
            .map(|(_, count)| count)
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Retries until the budget is spent, and returns how often that was.
    fn spend(budget: &RetryBudget, constraint: Option<&ir::RetryBudget>, now: Instant) -> usize {
        let mut retries = 0;
        while retries < 1000 && budget.try_retry(constraint, None, now) {
            retries += 1;
            if let Some(constraint) = constraint {
                budget.count_constrained(constraint, now);
            }
        }
        retries
    }

    #[test]
    fn under_a_constraint_retries_are_a_share_of_the_last_intervals_attempts() {
        let constraint = ir::RetryBudget {
            percent: 20,
            interval_ms: 10_000,
            floor: 3,
            floor_interval_ms: 1000,
        };
        let budget = RetryBudget::default();
        let start = Instant::now() + Duration::from_mins(1);
        for _ in 0..800 {
            budget.count_constrained(&constraint, start);
        }
        let allowed = [5, 5, 7, 30].map(|seconds| {
            spend(
                &budget,
                Some(&constraint),
                start + Duration::from_secs(seconds),
            )
        });
        assert_eq!(allowed, [200, 0, 3, 3]);
    }

    #[test]
    fn retries_get_a_floor_and_a_share_of_each_seconds_requests() {
        let budget = RetryBudget::default();
        let start = Instant::now();
        assert_eq!(spend(&budget, None, start), 100);
        for _ in 0..1000 {
            budget.count_attempt(None, true);
        }
        assert_eq!(spend(&budget, None, start), 200);
        assert_eq!(spend(&budget, None, start + Duration::from_secs(1)), 100);
    }
}
