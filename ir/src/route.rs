//! Routes of every kind. gRPC is lowered to HTTP matches, and a TLS, TCP or UDP route has one rule
//! with backends alone.
//!
//! A proxy keeps each of its routes in this form too, so what few routes have is boxed.

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::{EndpointPicker, Filter, Name, Session, is_default};

/// The most attempts after the first, whatever a rule or a policy asks for.
pub const MAX_RETRIES: u32 = 10;

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    /// Seconds since the epoch. Between equal matches the older route wins, and then the first by
    /// name.
    pub created: i64,
    #[serde_with(skip_apply)]
    pub listeners: Vec<Name>,
    /// The route's own hostnames, which decide precedence. None means any.
    pub hostnames: Vec<String>,
    /// Backends are called over HTTP/2.
    pub grpc: bool,
    #[serde_with(skip_apply)]
    pub rules: Vec<Rule>,
}

impl Route {
    /// A route that sends all of a listener's traffic to one backend.
    pub fn to_backend(listener: Name, backend: WeightedBackend) -> Self {
        let rule = Rule {
            matches: vec![Match::default()],
            backends: vec![backend],
            ..Rule::default()
        };
        Self {
            listeners: vec![listener],
            rules: vec![rule],
            ..Self::default()
        }
    }
}

/// A rule that neither redirects nor has a backend answers 500. So does an invalid one, which is
/// sent with its matches alone. One that has no matches keeps the others' numbers right.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Rule {
    pub name: Option<String>,
    #[serde_with(skip_apply)]
    pub matches: Vec<Match>,
    pub filters: Vec<Filter>,
    pub backends: Vec<WeightedBackend>,
    pub request_timeout_ms: Option<u64>,
    pub backend_timeout_ms: Option<u64>,
    pub retry: Option<Box<Retry>>,
    /// The route's, and then its own. They come after the listener's.
    pub policies: Vec<Name>,
    /// For these two, a listener that has a setting of its own decides.
    pub forward_original_path: bool,
    pub accept_request_id: bool,
    /// Backends are called over HTTP/2.
    pub http2: bool,
    /// On an east-west gateway, the ServiceAccounts of the only Gateways that may use it, as
    /// `namespace/name`.
    pub callers: Box<[Name]>,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Match {
    /// How many labels the host must have, for a wildcard that covers only one.
    pub labels: Option<u8>,
    pub path: Path,
    /// The last segment of a gRPC path, whatever the service.
    pub grpc_method: Option<Box<str>>,
    pub method: Option<String>,
    /// Names are lower case, and none repeats.
    pub headers: Vec<(String, TextMatch)>,
    pub query: Vec<(String, TextMatch)>,
    /// It stands for an invalid match of a protected rule, and covers all that the invalid one
    /// could have meant. It answers 500, and comes before every other match with its path.
    pub closed: bool,
}

impl Match {
    /// For a match of which nothing is known.
    pub fn closing_everything() -> Self {
        Self {
            path: Path::Regex(ANYTHING.into()),
            closed: true,
            ..Self::default()
        }
    }
}

/// The regex that matches every path and every value.
pub const ANYTHING: &str = "(?s).*";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Path {
    Exact(String),
    /// Whole segments. It has no trailing slash, so the empty prefix matches every path.
    Prefix(String),
    Regex(String),
}

impl Default for Path {
    fn default() -> Self {
        Self::Prefix(String::new())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TextMatch {
    Exact(String),
    Regex(String),
}

/// The most memory that one compiled regex may take.
const REGEX_SIZE: usize = 256 * 1024;

/// Compiles a user's regex to match anywhere in a value. The translator validates with the same
/// call.
///
/// Classes such as `\w` are ASCII, as in RE2, which also keeps them small.
pub fn unanchored(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(pattern)
        .unicode(false)
        .size_limit(REGEX_SIZE)
        .dfa_size_limit(REGEX_SIZE)
        .build()
}

/// The same, to match a whole value.
pub fn regex(pattern: &str) -> Result<Regex, regex::Error> {
    // Alone first: `a)|(b` would be valid once wrapped, and would escape the anchors.
    unanchored(pattern)?;
    unanchored(&format!("^(?:{pattern})$"))
}

/// The same, without regard to case. That makes a regex larger, so whatever [`regex`] takes is
/// given more room.
pub fn regex_ignoring_case(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(&format!("^(?:{pattern})$"))
        .unicode(false)
        .case_insensitive(true)
        .size_limit(8 * REGEX_SIZE)
        .dfa_size_limit(REGEX_SIZE)
        .build()
}

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WeightedBackend {
    /// Never zero.
    #[serde_with(skip_apply)]
    pub weight: u32,
    /// An invalid backend has none: it keeps its share, and answers 500.
    pub backend: Option<Name>,
    /// The reference crosses namespaces, and open streams end when this is no longer granted.
    #[serde(rename = "needs")]
    pub required_grant: Option<Box<Reference>>,
    pub filters: Vec<Filter>,
    /// The backends that take over, in order, while this one has no healthy endpoint.
    pub fallback: Vec<Name>,
    pub session: Option<Box<Session>>,
    pub picker: Option<Box<EndpointPicker>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Retry {
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub codes: Vec<u16>,
    pub backoff_ms: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget_percent: Option<u32>,
}

/// A reference from a kind of route to a backend in another namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    /// The route's namespace, which names the [`Grants`] to look in.
    pub from: Name,
    pub to: Grant,
}

/// What ReferenceGrants allow the routes of one namespace. It stands apart from those routes so
/// that a stream outlives an edit to its route, and still ends with its grant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Grants(pub Vec<Grant>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Grant {
    pub route_kind: String,
    pub namespace: String,
    /// It is for ServiceImports, and not for Services.
    #[serde(default, skip_serializing_if = "is_default")]
    pub import: bool,
    /// It is for InferencePools.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pool: bool,
    /// Every one of the namespace, if there is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: Option<String>,
}

impl Grants {
    pub fn allow(&self, wanted: &Grant) -> bool {
        self.0.iter().any(|grant| {
            grant.route_kind == wanted.route_kind
                && grant.namespace == wanted.namespace
                && grant.import == wanted.import
                && grant.pool == wanted.pool
                && (grant.service.is_none() || grant.service == wanted.service)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::regex;

    #[test]
    fn a_regex_matches_the_whole_value() {
        let regex = regex("/a|/b").unwrap();
        assert!(regex.is_match(b"/b"));
        assert!(!regex.is_match(b"/a/c") && !regex.is_match(b"/c/b"));
    }

    #[test]
    fn a_regex_cannot_escape_its_anchors_or_its_size() {
        assert!(regex("/a)|(.*").is_err());
        assert!(matches!(
            regex("((a{100}){100}){100}"),
            Err(regex::Error::CompiledTooBig(_))
        ));
    }
}
