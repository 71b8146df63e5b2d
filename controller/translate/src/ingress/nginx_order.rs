//! Makes a host's paths win and lose as they do in nginx.
//!
//! The proxy tries exact paths, then regexes from the longest, and then prefixes. Everything here
//! is said in those terms, so that it still holds once the routes have been printed.

use std::collections::{BTreeMap, HashSet};

use super::admitted::AdmittedIngress;
use super::paths::Path;
use super::snippet::block::Block;
use crate::syntax::regex::{PADDING, covering_regex};

/// After a path, it matches what the path would as a prefix.
const WHOLE_SEGMENTS: &str = "(/.*)?";
/// With what a rewrite puts around it, a regex must fit in 1024 characters.
const LONGEST_PADDED: usize = 1000;

/// An `ImplementationSpecific` path `/a` also matches `/ab`. It keeps its prefix, and gets a second
/// rule for the rest of its last segment.
///
/// That rule is a regex, which would take requests from the prefix `/ab`. Such a prefix therefore
/// gets a second rule too, with a longer regex.
pub(crate) fn add_string_prefixes(assigned: &mut [Vec<Path<'_>>]) {
    let all = assigned.iter().flatten();
    let stems: HashSet<_> = all
        .filter(|path| is_string_prefix(path))
        .map(|path| path.text)
        .collect();
    for paths in assigned {
        let mut added = Vec::new();
        for path in paths.iter().filter(|path| is_prefix(path)) {
            let text = path.text.trim_end_matches('/');
            // The two endings are equally long, so the longer path has the longer regex.
            if is_string_prefix(path) {
                added.push(with_regex(path, text, "[^/].*"));
            }
            if starts_within_segment(text).any(|start| stems.contains(start)) {
                added.push(with_regex(path, text, WHOLE_SEGMENTS));
            }
        }
        paths.extend(added);
    }
}

/// A snippet's prefix location is a regex too, so a path below it gets a second rule to beat it.
pub(crate) fn rank_above_locations(
    ingresses: &[AdmittedIngress<'_>],
    assigned: &mut [Vec<Path<'_>>],
) {
    let servers = ingresses
        .iter()
        .filter_map(|each| each.annotations.snippets.server.as_deref());
    let locations: Vec<_> = servers.flat_map(Block::prefixes).collect();
    for paths in assigned {
        let mut added = Vec::new();
        // A rewrite would take the second rule's group for its own.
        for path in paths
            .iter()
            .filter(|path| is_prefix(path) && !path.ingress.has_regexes())
        {
            let text = path.text.trim_end_matches('/');
            let is_below = locations
                .iter()
                .any(|start| text.len() > start.len() && text.starts_with(start));
            let twin = with_regex(path, text, WHOLE_SEGMENTS);
            if is_below && !paths.iter().any(|other| other.regex == twin.regex) {
                added.push(twin);
            }
        }
        paths.extend(added);
    }
}

fn is_prefix(path: &Path<'_>) -> bool {
    !path.is_exact && !path.is_default && path.regex.is_none()
}

fn is_string_prefix(path: &Path<'_>) -> bool {
    path.ingress.like_nginx
        && path.is_implementation_specific
        && is_prefix(path)
        && !path.text.ends_with('/')
}

/// Returns each start of a text after which its segment goes on.
fn starts_within_segment(text: &str) -> impl Iterator<Item = &str> {
    let within = text.char_indices().filter(|(_, next)| *next != '/');
    within.filter_map(|(end, _)| text.get(..end))
}

fn with_regex<'a>(path: &Path<'a>, text: &str, ending: &str) -> Path<'a> {
    Path {
        regex: Some(regex_syntax::escape(text) + ending),
        ..path.clone()
    }
}

/// Of two regexes of one length, ingress-nginx tries the one first whose text sorts last. If they
/// could match the same request, that one is made longer.
pub(crate) fn break_regex_ties(assigned: &mut [Vec<Path<'_>>]) {
    let all = assigned.iter_mut().flatten();
    let mut paths: Vec<_> = all.filter(|path| path.ingress.like_nginx).collect();
    paths.sort_by_key(|path| (path.text.len(), path.text));
    let mut losers = Losers::default();
    for path in paths {
        let Some(regex) = &mut path.regex else {
            continue;
        };
        let (stem, _) = covering_regex(path.text);
        let stem = stem.to_ascii_lowercase();
        let length = losers.longest_overlapping(&stem);
        while regex.len() <= length && regex.len() < LONGEST_PADDED {
            regex.push_str(PADDING);
        }
        // A closed path must go on winning all that it does.
        if !path.is_closed {
            losers.add(stem, regex.len());
        }
    }
}

/// The length of the longest losing regex, by the text with which it starts.
#[derive(Default)]
struct Losers(BTreeMap<String, usize>);

impl Losers {
    fn add(&mut self, stem: String, length: usize) {
        let longest = self.0.entry(stem).or_default();
        *longest = length.max(*longest);
    }

    /// Two regexes can match one request only if the stem of one starts with that of the other.
    fn longest_overlapping(&self, stem: &str) -> usize {
        let shorter = (0..stem.len()).filter_map(|end| self.0.get(stem.get(..end)?));
        let longer = self.0.range(stem.to_owned()..);
        let longer = longer.map_while(|(other, length)| other.starts_with(stem).then_some(length));
        shorter.chain(longer).copied().max().unwrap_or_default()
    }
}
