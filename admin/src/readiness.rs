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

    /// Makes `/readyz?serving` succeed while the condition holds, whatever guards exist.
    pub fn keep_serving_while(&self, condition: impl Fn() -> bool + Send + Sync + 'static) {
        _ = self.still_serves.set(Box::new(condition));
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
