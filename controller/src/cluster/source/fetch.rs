//! Secrets and ConfigMaps: we watch their metadata, and fetch one only while something refers to it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kube::api::{DynamicObject, PartialObjectMeta};
use propylon_crds::{Key, Kind, Object};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::sleep;

use super::watch::{Change, Watch};
use super::{Catalog, Unlisted};
use crate::Engine;
use crate::cluster::{pause, request};
use crate::engine::{Event, Live};

const IN_FLIGHT: usize = 16;

pub(super) enum Sighting {
    Exists(Key),
    Gone(Key),
    Listed(Unlisted),
}

pub(super) async fn forward(
    kind: Kind,
    mut watch: Watch<PartialObjectMeta<DynamicObject>>,
    sightings: mpsc::Sender<Sighting>,
    mut unlisted: Unlisted,
) {
    loop {
        let sighting = match watch.next().await {
            Change::Put(object) => Sighting::Exists(Object::key_of(kind, &object.metadata)),
            Change::Delete((namespace, name)) => Sighting::Gone(Key::new(kind, &namespace, &name)),
            Change::Listed => Sighting::Listed(unlisted.take()),
        };
        _ = sightings.send(sighting).await;
    }
}

/// The only sender of these kinds' events, so that a slow fetch never lands after newer news.
pub(super) async fn run(
    catalog: Arc<Catalog>,
    engine: Engine,
    mut sightings: mpsc::Receiver<Sighting>,
    mut wants: mpsc::UnboundedReceiver<(Key, bool)>,
) {
    let unfetched = |key| Event::Put(Arc::new(Object::unfetched(key)), Live::default());
    let room = Semaphore::new(IN_FLIGHT);
    let (mut existing, mut wanted) = (HashSet::new(), HashSet::new());
    // Each object that is being fetched, and whether it has changed since that began.
    let mut outdated: HashMap<Key, bool> = HashMap::new();
    let mut fetches = FuturesUnordered::new();
    loop {
        let key = tokio::select! {
            Some(sighting) = sightings.recv() => match sighting {
                Sighting::Exists(key) => {
                    if existing.insert(key.clone()) && !wanted.contains(&key) {
                        engine.send(unfetched(key.clone())).await;
                    }
                    key
                }
                Sighting::Gone(key) => {
                    existing.remove(&key);
                    engine.send(Event::Delete(key.clone())).await;
                    key
                }
                Sighting::Listed(unlisted) => {
                    drop(unlisted);
                    continue;
                }
            },
            Some((key, is_wanted)) = wants.recv() => {
                if is_wanted && !wanted.insert(key.clone()) {
                    continue;
                }
                if !is_wanted && wanted.remove(&key) && existing.contains(&key) {
                    engine.send(unfetched(key.clone())).await;
                }
                key
            },
            Some((key, event)) = fetches.next() => {
                if outdated.remove(&key) == Some(false) {
                    engine.send(event).await;
                    continue;
                }
                key
            },
            else => return,
        };
        match outdated.get_mut(&key) {
            Some(outdated) => *outdated = true,
            None if existing.contains(&key) && wanted.contains(&key) => {
                outdated.insert(key.clone(), false);
                fetches.push(fetch(&catalog, &room, key));
            }
            None => {}
        }
    }
}

async fn fetch(catalog: &Catalog, room: &Semaphore, key: Key) -> (Key, Event) {
    let mut failures: u32 = 0;
    while let Some(api) = catalog.api(&key) {
        let permit = room.acquire().await;
        let result = request(api.get_opt(&key.name)).await;
        drop(permit);
        failures += 1;
        match result {
            Ok(Some(object)) => return (key.clone(), super::put(key.kind, &object)),
            Ok(None) => break,
            Err(error) if failures.is_power_of_two() => {
                tracing::warn!(object = %key, %error, "cannot fetch an object; trying again")
            }
            Err(_) => {}
        }
        sleep(pause(failures)).await;
    }
    (key.clone(), Event::Delete(key))
}
