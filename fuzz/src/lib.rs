//! Each target takes any bytes, and panics if something that must hold does not.
//!
//! `make fuzz` drives them with libFuzzer, and `make test` with seeded mutations. Both start from
//! `seeds/TARGET/`, where an input that once failed belongs too.

#![allow(clippy::unwrap_used, reason = "a panic is how a target fails")]

mod config;
mod normalize;
mod traffic;

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 6] = [
    ("path", normalize::path),
    ("host", normalize::host),
    ("manifest", config::manifest),
    ("update", config::update),
    ("request", traffic::request),
    ("hello", traffic::hello),
];
