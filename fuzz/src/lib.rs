//! Each target takes any bytes, and panics if something that must hold does not.
//!
//! `make fuzz` drives them with libFuzzer, and `make test` with seeded mutations. Both start from
//! `seeds/TARGET/`, where an input that once failed belongs too.

#![allow(clippy::unwrap_used, reason = "a panic is how a target fails")]
#![recursion_limit = "256"]

mod config;
mod normalize;
mod quic;
mod report;
mod traffic;

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 9] = [
    ("path", normalize::path),
    ("host", normalize::host),
    ("manifest", config::manifest),
    ("update", config::update),
    ("relayed", traffic::relayed),
    ("report", report::report),
    ("request", traffic::request),
    ("http3", traffic::http3),
    ("hello", traffic::hello),
];
