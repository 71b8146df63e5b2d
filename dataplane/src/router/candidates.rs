//! Narrows a long list of entries to those that a request could match.
//!
//! Each entry is filed under the one of its requirements that the fewest others share. Only the
//! entries whose requirement a request meets, and those that have none, are then tried in full.

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use foldhash::HashMap;
use http::HeaderName;

use super::lookup::Lookup;

/// With more names than this, it is quicker to look for each of the request's headers among them.
const FEW_NAMES: usize = 16;

/// Something that a request must have if it is to match an entry.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Requirement<'a> {
    /// Its path has this text, in any case.
    PathText(&'a [u8]),
    Header(&'a HeaderName, &'a [u8]),
    Parameter(&'a str, &'a [u8]),
}

impl Requirement<'_> {
    /// Fewer requests have a longer text.
    fn length(self) -> usize {
        match self {
            Self::PathText(text) | Self::Header(_, text) | Self::Parameter(_, text) => text.len(),
        }
    }
}

/// The positions of entries in their list, by a value that they require.
type ByValue = HashMap<Box<[u8]>, Vec<usize>>;

#[derive(Default)]
pub(super) struct CandidateIndex {
    /// A search for all the texts at once, and the entries of each text.
    path_texts: Option<(AhoCorasick, Vec<Vec<usize>>)>,
    headers: HashMap<Box<str>, ByValue>,
    parameters: HashMap<Box<str>, ByValue>,
    /// These require nothing that can be looked up.
    others: Vec<usize>,
}

impl CandidateIndex {
    /// Takes the requirements of each entry of a list.
    pub fn new<'a, R: Iterator<Item = Requirement<'a>>>(
        entries: impl Iterator<Item = R> + Clone,
    ) -> Self {
        let mut sharers: HashMap<Requirement<'_>, usize> = HashMap::default();
        for requirement in entries.clone().flatten() {
            *sharers.entry(requirement).or_default() += 1;
        }
        let mut index = Self::default();
        let mut path_texts: HashMap<&[u8], Vec<usize>> = HashMap::default();
        for (position, requirements) in entries.enumerate() {
            let rarest = requirements
                .min_by_key(|each| (sharers.get(each), std::cmp::Reverse(each.length())));
            let positions = match rarest {
                Some(Requirement::PathText(text)) => path_texts.entry(text).or_default(),
                Some(Requirement::Header(name, value)) => {
                    let values = index.headers.entry(name.as_str().into()).or_default();
                    values.entry(value.into()).or_default()
                }
                Some(Requirement::Parameter(name, value)) => {
                    let values = index.parameters.entry(name.into()).or_default();
                    values.entry(value.into()).or_default()
                }
                None => &mut index.others,
            };
            positions.push(position);
        }
        index.add_path_texts(path_texts);
        index
    }

    fn add_path_texts(&mut self, texts: HashMap<&[u8], Vec<usize>>) {
        if texts.is_empty() {
            return;
        }
        let (texts, positions): (Vec<_>, Vec<_>) = texts.into_iter().unzip();
        // This kind is the quickest to build, which every change to a host's routes does.
        let search = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .ascii_case_insensitive(true)
            .prefilter(false)
            .build(texts);
        if let Ok(search) = search {
            self.path_texts = Some((search, positions));
        } else {
            self.others.extend(positions.into_iter().flatten());
            self.others.sort_unstable();
        }
    }

    /// Returns the positions of the entries that could match, in order. The `path` stands for the
    /// request's own.
    pub fn candidates(&self, path: &str, lookup: &Lookup<'_, '_>) -> impl Iterator<Item = usize> {
        let mut found = Vec::new();
        self.add_by_path(path, lookup, &mut found);
        self.add_by_headers(lookup, &mut found);
        for (name, values) in &self.parameters {
            add_by_value(values, lookup.parameter(name).as_deref(), &mut found);
        }
        found.sort_unstable();
        found.dedup();
        let mut found = found.into_iter().peekable();
        let mut others = self.others.iter().copied().peekable();
        std::iter::from_fn(move || match (found.peek(), others.peek()) {
            (Some(first), Some(other)) if first < other => found.next(),
            (_, Some(_)) => others.next(),
            (_, None) => found.next(),
        })
    }

    fn add_by_path(&self, path: &str, lookup: &Lookup<'_, '_>, found: &mut Vec<usize>) {
        let Some((search, positions)) = &self.path_texts else {
            return;
        };
        // This search takes many times as long as a regex's reading.
        if !lookup.budget.try_spend_on(path.as_bytes(), 16) {
            return;
        }
        let mut texts = Vec::new();
        for each in search.find_overlapping_iter(path) {
            texts.push(each.pattern().as_usize());
            if texts.len() > positions.len() {
                // A path that repeats its texts could otherwise make this list far longer than itself.
                found.extend(positions.iter().flatten());
                return;
            }
        }
        texts.sort_unstable();
        texts.dedup();
        for text in texts {
            found.extend(positions.get(text).into_iter().flatten());
        }
    }

    fn add_by_headers(&self, lookup: &Lookup<'_, '_>, found: &mut Vec<usize>) {
        let mut add =
            |name: &str, values| add_by_value(values, lookup.header(name).as_deref(), found);
        if self.headers.len() <= FEW_NAMES {
            for (name, values) in &self.headers {
                add(name, values);
            }
            return;
        }
        for name in lookup.request.headers.keys() {
            if let Some(values) = self.headers.get(name.as_str()) {
                add(name.as_str(), values);
            }
        }
        for (name, _) in lookup.request.added {
            if let Some(values) = self.headers.get(&*name.to_ascii_lowercase()) {
                add(name, values);
            }
        }
    }
}

fn add_by_value(values: &ByValue, value: Option<&[u8]>, found: &mut Vec<usize>) {
    if let Some(positions) = value.and_then(|value| values.get(value)) {
        found.extend(positions);
    }
}
