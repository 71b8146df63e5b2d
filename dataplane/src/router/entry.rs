//! One match of one rule.

use std::cmp::{Ordering, Reverse};
use std::ops::ControlFlow;
use std::sync::Arc;

use http::{HeaderName, Method};
use propylon_ir::{self as ir, Name};
use regex::bytes::Regex;

use super::candidates::Requirement;
use super::lookup::{Lookup, MatchBudget};
use super::path_regex::PathRegex;
use super::precedence::{Criterion, PathType, Precedence, RuleRank};
use super::{Request, normalize};
use crate::error::BuildError;

/// A condition that is not met. Headers and parameters go by their index in the match.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mismatch {
    Labels,
    Path,
    Method,
    Header(usize),
    Parameter(usize),
}

pub struct Entry<T> {
    pub target: T,
    rank: RuleRank,
    labels: Option<u8>,
    pub(super) path: PathMatch,
    /// Most matches have only a path.
    conditions: Option<Box<Conditions>>,
    closed: bool,
    pub(super) is_protected: bool,
    /// If it is protected and matches by a regex, this is that regex without regard to case.
    pub(super) any_case: Option<Box<PathRegex>>,
}

/// What a match asks for besides its host and its path.
struct Conditions {
    grpc_method: Option<Box<str>>,
    method: Option<Method>,
    headers: Vec<(HeaderName, TextMatch)>,
    query: Vec<(String, TextMatch)>,
}

impl Conditions {
    fn new(spec: &ir::Match) -> Result<Option<Box<Self>>, BuildError> {
        if spec.grpc_method.is_none()
            && spec.method.is_none()
            && spec.headers.is_empty()
            && spec.query.is_empty()
        {
            return Ok(None);
        }
        let mut headers = Vec::with_capacity(spec.headers.len());
        for (name, value) in &spec.headers {
            headers.push((name.parse()?, TextMatch::new(value)?));
        }
        let mut query = Vec::with_capacity(spec.query.len());
        for (name, value) in &spec.query {
            query.push((name.clone(), TextMatch::new(value)?));
        }
        Ok(Some(Box::new(Self {
            grpc_method: spec.grpc_method.clone(),
            method: spec.method.as_deref().map(str::parse).transpose()?,
            headers,
            query,
        })))
    }
}

impl<T> Entry<T> {
    pub fn new(spec: &ir::Match, rank: RuleRank, target: T) -> Result<Self, BuildError> {
        Ok(Self {
            target,
            rank,
            labels: spec.labels,
            path: PathMatch::new(&spec.path)?,
            conditions: Conditions::new(spec)?,
            closed: spec.closed,
            is_protected: false,
            any_case: None,
        })
    }

    /// Makes an entry whose path is also looked for under its [other
    /// spellings](super::Router::other_spellings).
    pub fn protected(spec: &ir::Match, rank: RuleRank, target: T) -> Result<Self, BuildError> {
        let mut entry = Self::new(spec, rank, target)?;
        entry.is_protected = true;
        if let ir::Path::Regex(pattern) = &spec.path {
            entry.any_case = Some(PathRegex::ignoring_case(pattern)?);
        }
        Ok(entry)
    }

    fn conditions(&self) -> &Conditions {
        static NONE: Conditions = Conditions {
            grpc_method: None,
            method: None,
            headers: Vec::new(),
            query: Vec::new(),
        };
        self.conditions.as_deref().unwrap_or(&NONE)
    }

    pub(super) fn route(&self) -> &Name {
        &self.rank.route
    }

    /// Returns the length of the prefix that it matches, if it matches by prefix.
    pub fn prefix_len(&self) -> usize {
        match &self.path {
            PathMatch::Prefix(prefix) => prefix.len(),
            PathMatch::Exact(_) | PathMatch::Regex(_) => 0,
        }
    }

    pub(super) fn precedence(&self) -> Precedence<'_> {
        let (path_type, length, path) = match &self.path {
            PathMatch::Exact(path) => (PathType::Exact, path.len(), &**path),
            PathMatch::Regex(path) => (PathType::Regex, path.regex.as_str().len(), ""),
            PathMatch::Prefix(path) => (PathType::Prefix, path.len(), &**path),
        };
        let conditions = self.conditions();
        Precedence {
            path_type,
            path_length: Reverse(length),
            path,
            is_closed: Reverse(self.closed),
            has_grpc_method: Reverse(conditions.grpc_method.is_some()),
            has_method: Reverse(conditions.method.is_some()),
            headers: Reverse(conditions.headers.len()),
            parameters: Reverse(conditions.query.len()),
            rank: &self.rank,
        }
    }

    /// Of two entries that match one request under one hostname, returns which comes first and what
    /// decides that.
    pub fn compare<U>(&self, other: &Entry<U>) -> (Ordering, Criterion) {
        let own = self.precedence();
        let other = other.precedence();
        (own.cmp(&other), own.first_difference(&other))
    }

    /// Returns what a request must have to match it, as far as that can be looked up.
    pub(super) fn requirements(&self) -> impl Iterator<Item = Requirement<'_>> {
        let literals = match &self.path {
            PathMatch::Regex(path) => &path.literals[..],
            PathMatch::Exact(_) | PathMatch::Prefix(_) => &[],
        };
        let path_texts = literals.iter().map(|text| Requirement::PathText(text));
        let headers = self.conditions().headers.iter();
        let headers =
            headers.filter_map(|(name, value)| Some(Requirement::Header(name, value.exact()?)));
        let query = self.conditions().query.iter();
        let query =
            query.filter_map(|(name, value)| Some(Requirement::Parameter(name, value.exact()?)));
        path_texts.chain(headers).chain(query)
    }

    pub(super) fn matches(&self, lookup: &Lookup<'_, '_>) -> bool {
        self.check(lookup, |_| ControlFlow::Break(())).is_continue()
    }

    /// Returns every condition that the request does not meet.
    pub fn misses(&self, request: &Request<'_>) -> Vec<Mismatch> {
        self.misses_in(&Lookup::new(request, &MatchBudget::unlimited()))
    }

    pub(super) fn misses_in(&self, lookup: &Lookup<'_, '_>) -> Vec<Mismatch> {
        let mut mismatches = Vec::new();
        _ = self.check(lookup, |mismatch| {
            mismatches.push(mismatch);
            ControlFlow::Continue(())
        });
        mismatches
    }

    /// Reports each condition that is not met, until `report` breaks. Routing and `explain` share
    /// this, so that they cannot disagree.
    fn check(
        &self,
        lookup: &Lookup<'_, '_>,
        mut report: impl FnMut(Mismatch) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let request = lookup.request;
        let budget = lookup.budget;
        let conditions = self.conditions();
        if let Some(labels) = self.labels
            && request.host.split('.').count() != usize::from(labels)
        {
            report(Mismatch::Labels)?;
        }
        if !self.path.matches(request.path, budget) || !self.matches_grpc_method(request.path) {
            report(Mismatch::Path)?;
        }
        if let Some(method) = &conditions.method
            && method != request.method
        {
            report(Mismatch::Method)?;
        }
        for (index, (name, wanted)) in conditions.headers.iter().enumerate() {
            let value = lookup.header(name.as_str());
            if !value.is_some_and(|value| wanted.matches(&value, budget)) {
                report(Mismatch::Header(index))?;
            }
        }
        for (index, (name, wanted)) in conditions.query.iter().enumerate() {
            let value = lookup.parameter(name);
            if !value.is_some_and(|value| wanted.matches(&value, budget)) {
                report(Mismatch::Parameter(index))?;
            }
        }
        ControlFlow::Continue(())
    }

    /// A gRPC call's path is `/service/method`.
    fn matches_grpc_method(&self, path: &str) -> bool {
        self.conditions()
            .grpc_method
            .as_deref()
            .is_none_or(|method| path.split('/').skip(2).eq([method]))
    }
}

pub(super) enum PathMatch {
    Exact(Arc<str>),
    Regex(Box<PathRegex>),
    Prefix(Arc<str>),
}

impl PathMatch {
    fn new(spec: &ir::Path) -> Result<Self, regex::Error> {
        Ok(match spec {
            ir::Path::Exact(path) => Self::Exact(normalized(path)),
            ir::Path::Prefix(path) => Self::Prefix(normalized(path)),
            ir::Path::Regex(pattern) => Self::Regex(PathRegex::new(pattern)?),
        })
    }

    #[inline]
    fn matches(&self, path: &str, budget: &MatchBudget) -> bool {
        match self {
            Self::Exact(exact) => path == &**exact,
            Self::Regex(wanted) => budget.is_match(&wanted.regex, path.as_bytes()),
            Self::Prefix(prefix) => normalize::has_prefix(path, prefix),
        }
    }
}

/// Spells a route's path as requests will be spelt.
fn normalized(path: &str) -> Arc<str> {
    normalize::path(path).as_deref().unwrap_or(path).into()
}

enum TextMatch {
    Exact(String),
    Regex(Regex),
}

impl TextMatch {
    fn new(spec: &ir::TextMatch) -> Result<Self, regex::Error> {
        Ok(match spec {
            ir::TextMatch::Exact(value) => Self::Exact(value.clone()),
            ir::TextMatch::Regex(pattern) => Self::Regex(ir::regex(pattern)?),
        })
    }

    fn exact(&self) -> Option<&[u8]> {
        match self {
            Self::Exact(exact) => Some(exact.as_bytes()),
            Self::Regex(_) => None,
        }
    }

    fn matches(&self, value: &[u8], budget: &MatchBudget) -> bool {
        match self {
            Self::Exact(exact) => exact.as_bytes() == value,
            Self::Regex(regex) => budget.is_match(regex, value),
        }
    }
}
