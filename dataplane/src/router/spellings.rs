//! Finds the protected paths of a host that differ from a request's only in case or in a trailing
//! slash.

use std::borrow::Cow;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::candidates::{CandidateIndex, Requirement};
use super::entry::{Entry, Mismatch, PathMatch};
use super::lookup::Lookup;

pub(super) struct Spellings<T> {
    /// The exact paths and the prefixes, each by its folded form without a trailing slash.
    literals: foldhash::HashMap<Box<str>, Vec<Literal>>,
    longest: usize,
    regexes: Vec<Arc<Entry<T>>>,
    regex_index: CandidateIndex,
}

#[derive(PartialEq)]
struct Literal {
    path: Arc<str>,
    is_prefix: bool,
}

impl<T> Spellings<T> {
    /// Returns `None` if no entry is protected.
    pub fn new(entries: &[Arc<Entry<T>>]) -> Option<Box<Self>> {
        let mut spellings = Self {
            literals: foldhash::HashMap::default(),
            longest: 0,
            regexes: Vec::new(),
            regex_index: CandidateIndex::default(),
        };
        for entry in entries.iter().filter(|entry| entry.is_protected) {
            match &entry.path {
                // The empty prefix matches every spelling already.
                PathMatch::Prefix(path) if path.is_empty() => {}
                PathMatch::Prefix(path) => spellings.add(Literal {
                    path: path.clone(),
                    is_prefix: true,
                }),
                PathMatch::Exact(path) => spellings.add(Literal {
                    path: path.clone(),
                    is_prefix: false,
                }),
                PathMatch::Regex(_) => spellings.regexes.push(entry.clone()),
            }
        }
        spellings.regex_index = CandidateIndex::new(spellings.regexes.iter().map(|entry| {
            let literals = entry.any_case.iter().flat_map(|path| &path.literals);
            literals.map(|text| Requirement::PathText(text))
        }));
        let is_empty = spellings.literals.is_empty() && spellings.regexes.is_empty();
        (!is_empty).then(|| Box::new(spellings))
    }

    fn add(&mut self, literal: Literal) {
        let key: Box<str> = fold(literal.path.trim_end_matches('/')).into();
        self.longest = self.longest.max(key.len());
        let known = self.literals.entry(key).or_default();
        if !known.contains(&literal) {
            known.push(literal);
        }
    }

    /// Returns a path as each protected literal spells it, where that differs.
    pub fn of(&self, path: &str) -> Vec<String> {
        let folded = fold(path);
        let mut others = Vec::new();
        for (folded_end, end) in segment_ends(&folded).zip(segment_ends(path)) {
            if folded_end > self.longest {
                break;
            }
            let (start, rest) = path.split_at(end);
            let Some(literals) = folded
                .get(..folded_end)
                .and_then(|key| self.literals.get(key))
            else {
                continue;
            };
            for literal in literals {
                if literal.is_prefix && *literal.path != *start {
                    others.push(format!("{}{rest}", literal.path));
                } else if !literal.is_prefix && matches!(rest, "" | "/") && *literal.path != *path {
                    others.push(literal.path.to_string());
                }
            }
        }
        others
    }

    /// Returns the protected regexes that do not match a request, and would match another spelling
    /// of its path.
    pub fn regexes_that_would_match<'a>(
        &'a self,
        lookup: &Lookup<'_, '_>,
    ) -> Vec<&'a Arc<Entry<T>>> {
        if self.regexes.is_empty() {
            return Vec::new();
        }
        let path = lookup.request.path;
        let other_slash = path
            .strip_suffix('/')
            .map_or_else(|| format!("{path}/"), String::from);
        let mut found = Vec::new();
        // The spelling with the slash has every text that the other has.
        let longer = std::cmp::max_by_key(path, &other_slash, |path| path.len());
        let candidates = self.regex_index.candidates(longer, lookup);
        for entry in candidates.filter_map(|position| self.regexes.get(position)) {
            let Some(any_case) = &entry.any_case else {
                continue;
            };
            let would_match = [path, &other_slash]
                .iter()
                .any(|path| lookup.budget.is_match(&any_case.regex, path.as_bytes()));
            if would_match && entry.misses_in(lookup) == [Mismatch::Path] {
                found.push(entry);
            }
        }
        found
    }
}

fn segment_ends(path: &str) -> impl Iterator<Item = usize> {
    path.match_indices('/')
        .map(|(slash, _)| slash)
        .chain([path.len()])
}

/// Returns one form for all the paths that differ only in case, in any alphabet. It has as many
/// segments.
fn fold(path: &str) -> Cow<'_, str> {
    if !path
        .bytes()
        .any(|byte| byte.is_ascii_uppercase() || byte == b'%' || !byte.is_ascii())
    {
        return path.into();
    }
    let segments = path.split('/').map(|segment| {
        // It goes through upper case, in which the long s and the dotless i are S and I.
        percent_decode_str(segment)
            .decode_utf8_lossy()
            .to_uppercase()
            .to_lowercase()
            .replace('/', "%2f")
    });
    segments.collect::<Vec<_>>().join("/").into()
}
