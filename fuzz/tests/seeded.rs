//! Every target, on its seeds and on the same mutations of them in every run.

#![allow(
    clippy::unwrap_used,
    clippy::indexing_slicing,
    reason = "a panic is how a test fails"
)]

use std::fs;
use std::path::Path;

use fastrand::Rng;

const TOKENS: [&str; 16] = [
    "/",
    "..",
    "%2e",
    "%2F",
    "%",
    "\r\n",
    "\n",
    " ",
    ":",
    "\0",
    "0",
    "-",
    "\"",
    "[",
    "é",
    "99999999999",
];

fn mutate(seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut input = random.choice(seeds).unwrap().clone();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=input.len());
        let end = input.len().min(start + random.usize(..4));
        let other = random.choice(seeds).unwrap();
        let piece = match random.u8(..3) {
            0 => vec![random.u8(..); end - start],
            1 => random.choice(TOKENS).unwrap().into(),
            _ => other
                .iter()
                .copied()
                .skip(random.usize(..other.len()))
                .take(random.usize(..24))
                .collect(),
        };
        input.splice(start..end, piece);
    }
    input
}

fn holds(name: &str, mutations: usize) {
    let (_, target) = propylon_fuzz::TARGETS
        .into_iter()
        .find(|(each, _)| *each == name)
        .unwrap();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("seeds")
        .join(name);
    let mut seeds: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|file| fs::read(file.unwrap().path()).unwrap())
        .collect();
    seeds.sort();
    for seed in &seeds {
        target(seed);
    }
    let mut random = Rng::with_seed(1);
    (0..mutations).for_each(|_| target(&mutate(&seeds, &mut random)));
}

#[test]
fn a_path_keeps_its_meaning_and_has_one_spelling() {
    holds("path", 20_000);
}

#[test]
fn a_host_has_one_spelling() {
    holds("host", 5000);
}

#[test]
fn a_manifest_is_refused_with_its_place_or_becomes_config() {
    holds("manifest", 500);
}

#[test]
fn what_a_proxy_decodes_it_would_decode_again() {
    holds("update", 5000);
}

#[test]
fn a_backend_gets_only_well_formed_requests_that_were_routed() {
    holds("request", 1000);
}

#[test]
fn an_http3_stream_always_ends_and_a_backend_gets_only_what_was_routed() {
    holds("http3", 300);
}

#[test]
fn a_client_hello_is_answered_in_tls_or_not_at_all() {
    holds("hello", 300);
}

#[test]
fn a_load_report_is_ignored_or_safe_to_weigh_by() {
    holds("report", 10_000);
}
