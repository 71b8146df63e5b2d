//! One request's way through the entries: what has been parsed of it, and how much work it may
//! still take.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};

use regex::bytes::Regex;

use super::Request;

/// A text that is no longer than this is not worth counting, or indexing.
const SHORT: usize = 256;
/// The bytes that one request's routing may read on a worker.
const ON_A_WORKER: usize = 256 * 1024;

/// The bytes that a lookup may still read. Once the budget is exceeded, long texts match nothing,
/// and the result of the lookup must not be used.
pub struct MatchBudget(Cell<Option<usize>>);

impl Default for MatchBudget {
    fn default() -> Self {
        Self(Cell::new(Some(ON_A_WORKER)))
    }
}

impl MatchBudget {
    pub fn unlimited() -> Self {
        Self(Cell::new(Some(usize::MAX)))
    }

    pub fn is_exceeded(&self) -> bool {
        self.0.get().is_none()
    }

    /// Counts the reading of so many bytes, and returns whether the budget still holds.
    fn try_spend(&self, bytes: usize) -> bool {
        if bytes > SHORT
            && let Some(left) = self.0.get()
        {
            self.0.set(left.checked_sub(bytes));
        }
        !self.is_exceeded()
    }

    /// The same for work that takes `cost` times as long as reading a text.
    pub(super) fn try_spend_on(&self, text: &[u8], cost: usize) -> bool {
        self.try_spend(if text.len() > SHORT {
            cost * text.len()
        } else {
            0
        })
    }

    pub(super) fn is_match(&self, regex: &Regex, text: &[u8]) -> bool {
        self.try_spend(text.len()) && regex.is_match(text)
    }
}

/// The first value of each parameter.
type Parameters<'a> = foldhash::HashMap<Cow<'a, [u8]>, Cow<'a, [u8]>>;

pub(super) struct Lookup<'r, 'a> {
    pub request: &'r Request<'a>,
    pub budget: &'r MatchBudget,
    parameters: OnceCell<Box<Parameters<'a>>>,
}

impl<'r, 'a> Lookup<'r, 'a> {
    pub fn new(request: &'r Request<'a>, budget: &'r MatchBudget) -> Self {
        Self {
            request,
            budget,
            parameters: OnceCell::new(),
        }
    }

    pub fn header(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        if self.budget.is_exceeded() {
            return None;
        }
        let value = self.request.header(name)?;
        // Joining the values of a repeated header has copied them all.
        if matches!(value, Cow::Owned(_)) && !self.budget.try_spend(value.len()) {
            return None;
        }
        Some(value)
    }

    pub fn parameter(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        let query = self.request.query;
        if query.len() <= SHORT {
            return self.request.parameter(name);
        }
        let parameters = self.parameters.get_or_init(|| {
            let mut parameters = Box::<Parameters<'a>>::default();
            // Parsing takes many times as long as a regex's reading.
            if self.budget.try_spend_on(query.as_bytes(), 16) {
                for (name, value) in self.request.parameters() {
                    parameters.entry(name).or_insert(value);
                }
            }
            parameters
        });
        parameters
            .get(name.as_bytes())
            .map(|value| Cow::Borrowed(&**value))
    }
}
