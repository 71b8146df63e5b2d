//! Readiness as a set of named guards.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

/// The process is ready while no guard exists. Until then, `/readyz` names the guards.
#[derive(Clone, Default)]
pub struct Readiness {
    guards: Arc<Mutex<Vec<Weak<str>>>>,
    still_serves: Arc<OnceLock<Box<dyn Fn() -> bool + Send + Sync>>>,
}

/// Keeps the process unready until it is dropped.
#[must_use]
pub struct Awaited {
    _what: Arc<str>,
}

impl Readiness {
    /// `what` completes the sentence "waiting for ...".
    pub fn awaiting(&self, what: &str) -> Awaited {
        let what = Arc::from(what);
        self.guards.lock().push(Arc::downgrade(&what));
        Awaited { _what: what }
    }

    /// Makes the process unready for its drain. If it was ready until now, `/readyz?serving` goes
    /// on succeeding while `still_serves` holds.
    pub fn draining(&self, still_serves: impl Fn() -> bool + Send + Sync + 'static) -> Awaited {
        let was_ready = self.pending().is_empty();
        let unready = self.awaiting("the end of the drain");
        if was_ready {
            _ = self.still_serves.set(Box::new(still_serves));
        }
        unready
    }

    pub(crate) fn still_serves(&self) -> bool {
        self.still_serves.get().is_some_and(|condition| condition())
    }

    /// What the process still waits for.
    pub(crate) fn pending(&self) -> Vec<Arc<str>> {
        let mut guards = self.guards.lock();
        guards.retain(|guard| guard.strong_count() > 0);
        guards.iter().filter_map(Weak::upgrade).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drain_serves_only_if_the_process_was_ready() {
        let ready = Readiness::default();
        let _draining = ready.draining(|| true);
        assert!(ready.still_serves());

        let starting = Readiness::default();
        let _unready = starting.awaiting("a config");
        let _draining = starting.draining(|| true);
        assert!(!starting.still_serves());
    }
}
