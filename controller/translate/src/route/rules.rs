//! Lowers a route's rules. One bad rule spoils no other.
//!
//! A rule whose *matches* are invalid is dropped, since nobody can say which requests it meant. One that
//! is invalid in any other way keeps its matches and answers 500: were it dropped, its requests would
//! fall to a wider rule, without whatever its filters were to enforce.

use std::collections::BTreeSet;

use propylon_crds::Object;
use propylon_crds::spec::{self, Route, Rule, Rules, milliseconds};
use propylon_ir::{self as ir, Filter};

use super::matches::{Lower, Regexes};
use crate::engine::reader::Reader;
use crate::engine::task::Topic;
use crate::fault::Fault;
use crate::hostname;
use crate::session::Session;

pub(crate) const DEFAULT_RETRY_ATTEMPTS: u32 = 2;
pub(crate) const DEFAULT_BACKOFF_MS: u64 = 25;

pub(super) struct Lowered {
    /// One for each of the spec's.
    pub rules: Vec<ir::Rule>,
    /// Set if the whole route is invalid, or every rule is.
    pub refusal: Option<Fault>,
    /// Set if only some rules are.
    pub dropped: Option<Fault>,
    pub unresolved: Option<Fault>,
    /// The Services and ports that it names.
    pub uses: BTreeSet<Topic>,
}

pub(super) struct Lowering<'a> {
    pub reader: &'a Reader<'a>,
    pub object: &'a Object,
    pub unresolved: Vec<Fault>,
    pub uses: BTreeSet<Topic>,
}

impl<'a> Lowering<'a> {
    pub fn run(reader: &'a Reader<'a>, object: &'a Object, route: &Route) -> Lowered {
        let lowering = Self { reader, object, unresolved: Vec::new(), uses: BTreeSet::new() };
        let whole = check_route(object, route);
        let mut lowered = match &route.rules {
            Rules::Http(rules) => lowering.rules(whole, rules),
            Rules::Grpc(rules) => lowering.rules(whole, rules),
            Rules::Stream(rules) if rules.len() > 1 => lowering.rules(
                Err(Fault::unsupported("rules", "this kind of route takes one rule. Merge them.")),
                rules,
            ),
            Rules::Stream(rules) => lowering.rules(whole, rules),
        };
        let wildcard = route.hostnames.iter().find(|name| route.one_label && name.starts_with('*'));
        let labels = wildcard.and_then(|name| name.split('.').count().try_into().ok());
        lowered.rules.iter_mut().flat_map(|rule| &mut rule.matches).for_each(|each| each.labels = labels);
        lowered
    }

    fn rules<M: Lower>(mut self, whole: Result<(), Fault>, specs: &[Rule<M>]) -> Lowered {
        let (mut rules, mut faults) = (Vec::new(), Vec::new());
        let mut regexes = Regexes::default();
        for (index, spec) in specs.iter().enumerate() {
            let field = format!("rules[{index}]");
            match self.matches(spec, &field, &mut regexes) {
                Err(fault) => {
                    faults.push(fault);
                    rules.push(ir::Rule::default());
                }
                Ok(matches) => {
                    let repeated = spec.name.is_some()
                        && specs.iter().take(index).any(|earlier| earlier.name == spec.name);
                    let action = match self.action(spec, &matches, &field) {
                        Ok(_) if repeated => {
                            Err(Fault::unsupported(format!("{field}.name"), "an earlier rule has this name."))
                        }
                        action => action,
                    };
                    let action =
                        action.map_err(|fault| faults.push(fault)).ok().flatten().filter(|_| whole.is_ok());
                    rules.push(ir::Rule { name: spec.name.clone(), matches, ..action.unwrap_or_default() });
                }
            }
        }
        let invalid = Fault::join(&faults);
        let dropped = invalid.clone().map(|fault| Fault {
            parts: fault.clone().into_parts(),
            ..Fault::unsupported("Dropped Rule(s)", fault.message)
        });
        let refusal = whole.err().or(invalid.filter(|_| faults.len() == specs.len()));
        Lowered { rules, refusal, dropped, unresolved: Fault::join(&self.unresolved), uses: self.uses }
    }

    fn matches<M: Lower>(
        &self,
        spec: &Rule<M>,
        field: &str,
        regexes: &mut Regexes,
    ) -> Result<Vec<ir::Match>, Fault> {
        let field = format!("{field}.matches");
        Fault::check_fields(self.object, |path| path.starts_with(&field))?;
        if spec.matches.is_empty() {
            return Ok(vec![ir::Match::default()]);
        }
        spec.matches
            .iter()
            .enumerate()
            .map(|(index, each)| each.lower(&format!("{field}[{index}]"), regexes))
            .collect()
    }

    /// `None` if a filter does not resolve.
    fn action<M: Lower>(
        &mut self,
        spec: &Rule<M>,
        matches: &[ir::Match],
        field: &str,
    ) -> Result<Option<ir::Rule>, Fault> {
        Fault::check_fields(self.object, |path| path.starts_with(field))?;
        let filters = self.filters(&spec.filters, matches, field)?;
        if !spec.backend_refs.is_empty()
            && filters.iter().flatten().any(|filter| matches!(filter, Filter::Redirect(_)))
        {
            return Err(Fault::unsupported(
                field,
                "a rule that redirects cannot have backendRefs. Remove one or the other.",
            ));
        }
        let session = spec.session_persistence.as_deref();
        let session =
            session.map(|spec| Session::lower(spec, &format!("{field}.sessionPersistence"))).transpose()?;
        let sticky = session.map(|session| {
            (session, format!("{} {}", self.object.key, spec.name.as_deref().unwrap_or(field)))
        });
        let sticky = sticky.as_ref().map(|(session, scope)| (session, scope.as_str()));
        let mut backends = Vec::new();
        for (index, reference) in spec.backend_refs.iter().enumerate() {
            let field = format!("{field}.backendRefs[{index}]");
            let filters = self.filters(&reference.filters, matches, &field)?;
            let resolved = self.backend(reference, &field, sticky).zip(filters);
            let weight = reference.weight.unwrap_or(1);
            backends.extend((weight > 0).then(|| match resolved {
                Some((backend, filters)) => ir::WeightedBackend { weight, filters, ..backend },
                None => ir::WeightedBackend { weight, ..ir::WeightedBackend::default() },
            }));
        }
        let (request_timeout_ms, backend_timeout_ms) =
            timeouts(&spec.timeouts.clone().unwrap_or_default(), field)?;
        let retry = spec.retry.as_deref().map(|spec| retry(spec, field)).transpose()?;
        Ok(filters.map(|filters| ir::Rule {
            filters,
            backends,
            request_timeout_ms,
            backend_timeout_ms,
            retry,
            ..ir::Rule::default()
        }))
    }
}

fn check_route(object: &Object, route: &Route) -> Result<(), Fault> {
    Fault::check_object(object, Some("rules"))?;
    if let Some(other) =
        route.use_default_gateways.as_deref().filter(|scope| !["All", "None"].contains(scope))
    {
        return Err(Fault::unknown_value("useDefaultGateways", other, "All or None"));
    }
    match route.hostnames.iter().position(|name| !hostname::is_valid(name)) {
        Some(index) => {
            Err(Fault::unsupported(format!("hostnames[{index}]"), "it must be a DNS name in lower case."))
        }
        None => Ok(()),
    }
}

/// Zero turns a timeout off.
fn timeouts(spec: &spec::Timeouts, rule: &str) -> Result<(Option<u64>, Option<u64>), Fault> {
    let parse = |name, value: &Option<String>| {
        let parsed = value.as_deref().map(milliseconds).transpose();
        Ok(parsed
            .map_err(|cause| Fault::unsupported(format!("{rule}.timeouts.{name}"), cause))?
            .filter(|value| *value > 0))
    };
    match (parse("request", &spec.request)?, parse("backendRequest", &spec.backend_request)?) {
        (Some(request), Some(backend)) if backend > request => Err(Fault::unsupported(
            format!("{rule}.timeouts.backendRequest"),
            "it cannot be longer than timeouts.request.",
        )),
        both => Ok(both),
    }
}

fn retry(spec: &spec::Retry, rule: &str) -> Result<ir::Retry, Fault> {
    let fault = |name, message: String| Fault::unsupported(format!("{rule}.retry.{name}"), message);
    let attempts = spec.attempts.map_or(Ok(DEFAULT_RETRY_ATTEMPTS), |attempts| {
        u32::try_from(attempts).map_err(|_| fault("attempts", format!("{attempts} is out of range.")))
    })?;
    let backoff_ms = spec
        .backoff
        .as_deref()
        .map_or(Ok(DEFAULT_BACKOFF_MS), milliseconds)
        .map_err(|cause| fault("backoff", cause))?;
    Ok(ir::Retry { attempts, codes: spec.codes.clone(), backoff_ms, budget_percent: None })
}
