//! Chooses the rule for a request, among the routes of one listener. It knows nothing of Pingora.
//!
//! The routes of the best hostname are searched first, and a request that none of them matches
//! falls to the next. A lookup's cost does not grow with the number of hosts, of paths on one
//! host, or of the regexes and exact header matches on one path.

mod as_sent;
mod candidates;
mod entry;
mod hosts;
mod lookup;
mod normalize;
mod path_regex;
mod precedence;
mod request;
mod spellings;
mod table;
mod virtual_host;

pub use as_sent::{has_dot_segment, is_within_as_sent, readings_as_sent};
pub use entry::{Entry, Mismatch};
pub use hosts::Hosts;
pub use lookup::MatchBudget;
pub use normalize::{
    forwarded_path, host, is_ambiguous, is_within, path, readings, rewritten, server_name,
};
pub use precedence::{Criterion, RuleRank};
pub(crate) use request::cookie_pairs;
pub use request::{Field, Request};
pub use table::{Edits, Router};
