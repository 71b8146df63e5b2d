//! Everything around the translator: where objects come from, and where its results go.
//!
//! ```text
//! files ───────────┐                        ┌─▶ Feeds ─▶ proxies, in process or through cluster::server
//!                  ├─▶ Engine (translator) ─┼─▶ cluster::status
//! cluster::source ─┘                        └─▶ cluster::provision
//! ```

pub mod cluster;
mod engine;
mod feed;
pub mod files;

pub use engine::Engine;
pub use feed::Subscription;
pub use propylon_crds::{Key, Kind};
pub use propylon_translate::{Environment, Proxies};
