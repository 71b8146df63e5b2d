//! What a proxy says back.

use serde::{Deserialize, Serialize};

use crate::{Id, Name};

/// A proxy's answer to each [`Update`](crate::Update).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The version that it now serves.
    pub version: u64,
    /// The resources of that update that it refused, each as its [`Id`], a colon and the cause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<String>,
    /// Lasting faults, such as a port that cannot be bound.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub troubles: Vec<Trouble>,
}

/// A lasting fault in a route's traffic, for its owners to hear of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub route: Name,
    /// An Event's, such as `BackendUnreachable`.
    pub reason: String,
    pub message: String,
}

/// Brings a list of refusals up to date: one stands until its resource changes.
pub fn renew_refusals<'a>(standing: &mut Vec<String>, changed: impl Iterator<Item = &'a Id>, new: &[String]) {
    if !standing.is_empty() {
        for start in changed.map(|id| format!("{id}: ")) {
            standing.retain(|refusal| !refusal.starts_with(&start));
        }
    }
    standing.extend_from_slice(new);
    standing.sort_unstable();
    standing.dedup();
}
