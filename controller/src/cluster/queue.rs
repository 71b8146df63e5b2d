//! The leader's work: a set of keys, each worked on by one task at a time, with the newest state.

use std::collections::{HashMap, HashSet, VecDeque};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use propylon_crds::Key;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::{Error, pause};

const IN_FLIGHT: usize = 16;

pub(super) struct Queue {
    leading: watch::Receiver<bool>,
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    order: VecDeque<Key>,
    /// Those in `order`, and those that are to go there when their present run ends.
    due: HashSet<Key>,
    running: HashSet<Key>,
}

impl Queue {
    pub fn new(leading: watch::Receiver<bool>) -> Self {
        Self { leading, state: Mutex::default(), wake: Notify::new() }
    }

    /// A follower keeps nothing: it goes over every key when it becomes the leader.
    pub fn push(&self, key: Key) {
        let mut state = self.state.lock();
        if *self.leading.borrow() && state.due.insert(key.clone()) && !state.running.contains(&key) {
            state.order.push_back(key);
            self.wake.notify_one();
        }
    }

    /// A key whose work fails is tried again after a pause.
    pub async fn run<F: Future<Output = Result<(), Error>>>(
        &self,
        what: &str,
        all: impl Fn() -> Vec<Key>,
        work: impl Fn(Key) -> F,
    ) {
        let mut leading = self.leading.clone();
        while leading.wait_for(|leading| *leading).await.is_ok() {
            *self.state.lock() = State::default();
            all().into_iter().for_each(|key| self.push(key));
            tokio::select! {
                _ = leading.wait_for(|leading| !leading) => {}
                () = self.work(what, &work) => {}
            }
        }
    }

    async fn work<F: Future<Output = Result<(), Error>>>(&self, what: &str, work: &impl Fn(Key) -> F) {
        let (mut running, mut resting) = (FuturesUnordered::new(), FuturesUnordered::new());
        let mut failures: HashMap<Key, u32> = HashMap::new();
        loop {
            while running.len() < IN_FLIGHT
                && let Some(key) = self.take()
            {
                running.push(async move { (work(key.clone()).await, key) });
            }
            tokio::select! {
                Some((result, key)) = running.next() => match result {
                    Ok(()) => {
                        failures.remove(&key);
                        self.finish(key, false);
                    }
                    Err(error) => {
                        let count = *failures.entry(key.clone()).and_modify(|count| *count += 1).or_insert(1);
                        if count.is_power_of_two() {
                            tracing::warn!(object = %key, %error, attempts = count, "cannot {what}; trying again");
                        }
                        resting.push(async move {
                            sleep(pause(count)).await;
                            key
                        });
                    }
                },
                Some(key) = resting.next() => self.finish(key, true),
                () = self.wake.notified() => {}
            }
        }
    }

    fn take(&self) -> Option<Key> {
        let mut state = self.state.lock();
        let key = state.order.pop_front()?;
        state.due.remove(&key);
        state.running.insert(key.clone());
        Some(key)
    }

    fn finish(&self, key: Key, again: bool) {
        let mut state = self.state.lock();
        state.running.remove(&key);
        if again || state.due.contains(&key) {
            state.due.insert(key.clone());
            state.order.push_back(key);
        }
    }
}
