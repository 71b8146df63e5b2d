//! Kubernetes types, and no I/O.
//!
//! ```text
//! JSON ──▶ schema::check (files only) ──▶ Object::decode ──▶ Object { key, meta, body }
//! ```
//!
//! An [`Object`] keeps only what translation reads, so two versions of it that differ in status alone
//! are equal.

pub mod core;
pub mod ingress;
mod key;
mod object;
pub mod policy;
pub mod schema;
pub mod spec;

pub use key::{Key, KeyParts, Kind};
pub use object::{Body, Meta, Object};

pub const CONTROLLER_NAME: &str = "propylon.dev/gateway-controller";
/// Our own API group.
pub const GROUP: &str = "propylon.dev";
pub const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";
/// Gateway API's kinds whose names start with X.
pub const EXPERIMENTAL_GROUP: &str = "gateway.networking.x-k8s.io";
pub const MULTICLUSTER_GROUP: &str = "multicluster.x-k8s.io";
/// The release of Gateway API that we implement.
pub const GATEWAY_API_VERSION: &str = "v1.7.0";
