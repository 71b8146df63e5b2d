//! The entries of one hostname, indexed by path.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use propylon_ir::Name;

use super::candidates::CandidateIndex;
use super::entry::{Entry, PathMatch};
use super::lookup::Lookup;
use super::spellings::Spellings;

/// Up to this many entries, a scan beats an index.
const SCAN: usize = 8;

pub(super) struct VirtualHost<T> {
    /// They are sorted by precedence, which keeps the entries of one path together.
    pub entries: Box<[Arc<Entry<T>>]>,
    index: Option<Box<PathIndex>>,
    /// This is set if any entry is protected.
    pub spellings: Option<Box<Spellings<T>>>,
    /// The policies of its entries, each once. Only a Gateway with client certificates needs them.
    policies: OnceLock<Box<[Name]>>,
}

#[derive(Default)]
struct PathIndex {
    exact: foldhash::HashMap<Arc<str>, Range<usize>>,
    regex: Option<Range<usize>>,
    prefix: foldhash::HashMap<Arc<str>, Range<usize>>,
    longest_prefix: usize,
    /// The key is the start of one of the ranges above, if that range is too long to scan.
    long_ranges: foldhash::HashMap<usize, CandidateIndex>,
}

impl PathIndex {
    fn new<T>(entries: &[Arc<Entry<T>>]) -> Self {
        let mut index = Self::default();
        for (at, entry) in entries.iter().enumerate() {
            let range = match &entry.path {
                PathMatch::Exact(path) => index.exact.entry(path.clone()).or_insert(at..at),
                PathMatch::Regex(_) => index.regex.get_or_insert(at..at),
                PathMatch::Prefix(path) => {
                    index.longest_prefix = index.longest_prefix.max(path.len());
                    index.prefix.entry(path.clone()).or_insert(at..at)
                }
            };
            range.end = at + 1;
        }
        let literal = index.exact.values().chain(index.prefix.values());
        for range in literal
            .chain(&index.regex)
            .filter(|range| range.len() > SCAN)
        {
            let entries = entries.get(range.clone()).unwrap_or_default().iter();
            let candidates = CandidateIndex::new(entries.map(|entry| entry.requirements()));
            index.long_ranges.insert(range.start, candidates);
        }
        index
    }
}

impl<T> VirtualHost<T> {
    pub fn new(mut entries: Vec<Arc<Entry<T>>>) -> Self {
        entries.sort_by(|a, b| a.precedence().cmp(&b.precedence()));
        Self {
            index: (entries.len() > SCAN).then(|| Box::new(PathIndex::new(&entries))),
            spellings: Spellings::new(&entries),
            entries: entries.into(),
            policies: OnceLock::new(),
        }
    }

    pub fn policies(&self, of_target: fn(&T) -> &[Name]) -> &[Name] {
        self.policies.get_or_init(|| {
            let entries = self.entries.iter();
            let names: BTreeSet<_> = entries.flat_map(|entry| of_target(&entry.target)).collect();
            names.into_iter().cloned().collect()
        })
    }

    /// Tries the exact path, then the regexes, and then each prefix from the longest.
    pub fn route(&self, lookup: &Lookup<'_, '_>) -> Option<&Arc<Entry<T>>> {
        let Some(index) = &self.index else {
            return self.entries.iter().find(|entry| entry.matches(lookup));
        };
        let path = lookup.request.path;
        if let Some(entry) = self.first_match(index.exact.get(path), lookup) {
            return Some(entry);
        }
        if let Some(entry) = self.first_match(index.regex.as_ref(), lookup) {
            return Some(entry);
        }
        let mut prefix = path;
        loop {
            if prefix.len() <= index.longest_prefix
                && let Some(entry) = self.first_match(index.prefix.get(prefix), lookup)
            {
                return Some(entry);
            }
            let slash = prefix.bytes().rposition(|byte| byte == b'/')?;
            prefix = prefix.get(..slash)?;
        }
    }

    fn first_match(
        &self,
        range: Option<&Range<usize>>,
        lookup: &Lookup<'_, '_>,
    ) -> Option<&Arc<Entry<T>>> {
        let range = range?;
        let entries = self.entries.get(range.clone())?;
        if entries.len() <= SCAN {
            return entries.iter().find(|entry| entry.matches(lookup));
        }
        let index = self.index.as_ref()?.long_ranges.get(&range.start)?;
        index
            .candidates(lookup.request.path, lookup)
            .filter_map(|position| entries.get(position))
            .find(|entry| entry.matches(lookup))
    }
}
