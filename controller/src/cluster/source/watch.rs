//! A watch that never ends, and that tells of the deletions that it missed while it was broken.

use std::collections::{HashSet, VecDeque};
use std::fmt::Debug;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::runtime::watcher::{self, Config, Event};
use kube::{Api, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use crate::cluster::pause;

/// The server ends each watch after this many seconds, so a dead connection is noticed soon after.
const WATCH_SECONDS: u32 = 60;

/// A namespace and a name.
pub(crate) type Name = (Box<str>, Box<str>);

/// The objects that exist. It is handed on when a kind moves to another version.
#[derive(Clone, Default)]
pub(crate) struct Known(Arc<Mutex<HashSet<Name>>>);

impl Known {
    pub fn take(&self) -> HashSet<Name> {
        std::mem::take(&mut self.0.lock())
    }
}

pub(crate) enum Change<K> {
    Put(K),
    Delete(Name),
    Listed,
}

pub(crate) struct Watch<K> {
    url: String,
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    known: Known,
    /// During a list, the known objects that it has not yet had.
    unseen: HashSet<Name>,
    pending: VecDeque<Change<K>>,
    failures: u32,
}

pub(crate) fn name(object: &impl Resource) -> Name {
    let metadata = object.meta();
    (
        metadata.namespace.as_deref().unwrap_or_default().into(),
        metadata.name.as_deref().unwrap_or_default().into(),
    )
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watch<K> {
    pub fn new(api: Api<K>, config: Config, known: Known) -> Self {
        let url = api.resource_url().to_owned();
        let events = watcher::watcher(api, config.timeout(WATCH_SECONDS)).boxed();
        Self { url, events, known, unseen: HashSet::new(), pending: VecDeque::new(), failures: 0 }
    }

    pub async fn next(&mut self) -> Change<K> {
        loop {
            if let Some(change) = self.pending.pop_front() {
                return change;
            }
            match self.events.next().await.expect("a watcher never ends") {
                Ok(event) => self.take(event),
                Err(error) => {
                    self.failures += 1;
                    if self.failures.is_power_of_two() {
                        tracing::warn!(watch = self.url, %error, "a watch failed; trying again");
                    }
                    sleep(pause(self.failures)).await;
                }
            }
        }
    }

    fn take(&mut self, event: Event<K>) {
        let mut known = self.known.0.lock();
        match event {
            // It comes before the request, so it is no sign of health.
            Event::Init => return self.unseen.clone_from(&known),
            Event::InitApply(object) | Event::Apply(object) => {
                let name = name(&object);
                self.unseen.remove(&name);
                known.insert(name);
                self.pending.push_back(Change::Put(object));
            }
            Event::Delete(object) => {
                known.remove(&name(&object));
                self.pending.push_back(Change::Delete(name(&object)));
            }
            Event::InitDone => {
                known.retain(|name| !self.unseen.contains(name));
                self.pending.extend(
                    std::mem::take(&mut self.unseen).into_iter().map(Change::Delete).chain([Change::Listed]),
                );
            }
        }
        self.failures = 0;
    }
}
