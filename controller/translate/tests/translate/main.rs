//! The translator from outside: manifests in, status and config out.

mod golden;
mod incremental;
mod world;
