//! Lowers a route's rules. One bad rule affects no other.
//!
//! An invalid rule keeps its matches and answers 500. If it were dropped, its requests would fall
//! to a wider rule, without whatever its filters were to enforce. An invalid *match* leaves the
//! rule's other matches as they are. It is dropped, unless the rule is protected, in which case a
//! [closed match](super::fail_closed) takes its place.

use std::collections::BTreeSet;

use propylon_crds::spec::{self, Route, Rule, Rules, milliseconds};
use propylon_crds::{FieldPath, Object};
use propylon_ir::{self as ir, Filter};

use super::backend_ref::{self, RuleSession};
use super::context::{Context, Grants};
use super::fail_closed::FailClosed;
use super::filters::{self, Level};
use super::forwarding;
use super::matches::{Lower, Regexes};
use super::policies::Policies;
use crate::db::index::Dependency;
use crate::db::reader::Reader;
use crate::output::status::Condition;
use crate::syntax::fault::Fault;
use crate::syntax::hostname;
use crate::syntax::retry::RetrySettings;
use crate::syntax::session::Session;

/// A year, which stands for no timeout.
const LONGEST_TIMEOUT_MS: u64 = 365 * 24 * 3600 * 1000;

pub(crate) struct LoweredRules {
    /// There is one for each rule of the spec.
    pub rules: Vec<ir::Rule>,
    /// Set if the whole route is invalid, or every rule is.
    pub refusal: Option<Fault>,
    /// The faults of the rules and matches that are invalid.
    pub dropped: Option<Fault>,
    pub unresolved: Option<Fault>,
    pub uses: BTreeSet<Dependency>,
    pub policies: Policies,
}

impl LoweredRules {
    pub fn partially_invalid(&self) -> Option<Condition> {
        let fault = self.dropped.as_ref()?;
        // Gateway API requires this message to start with "Dropped Rule".
        let heading = Fault::about("UnsupportedValue", "Dropped Rule(s)", fault);
        Some(Condition {
            problems: fault.problems.clone().into(),
            ..Condition::warning("PartiallyInvalid", &heading)
        })
    }
}

pub(crate) fn lower<'a>(
    reader: &'a Reader<'a>,
    object: &'a Object,
    route: &Route,
    grants: Grants,
) -> LoweredRules {
    let lowering = Lowering {
        context: Context::new(reader, object, grants),
        policies: Policies::of_route(reader, &object.key, route),
        regexes: Regexes::default(),
        faults: Vec::new(),
    };
    let refusal = check_route(object, route).err();
    let mut lowered = match &route.rules {
        Rules::Http(rules) => lowering.rules(refusal, rules),
        Rules::Grpc(rules) => lowering.rules(refusal, rules),
        Rules::Stream(rules) => lowering.rules(refusal, rules),
    };
    if route.one_label
        && let Some(wildcard) = route.hostnames.iter().find(|name| name.starts_with('*'))
    {
        let labels = wildcard.split('.').count().try_into().ok();
        for each in lowered.rules.iter_mut().flat_map(|rule| &mut rule.matches) {
            each.labels = labels;
        }
    }
    lowered
}

struct Lowering<'a> {
    context: Context<'a>,
    policies: Policies,
    regexes: Regexes,
    /// The faults of the rules and their matches.
    faults: Vec<Fault>,
}

impl Lowering<'_> {
    /// If there is a `refusal` of the whole route, every rule answers 500.
    fn rules<M: Lower + FailClosed>(
        mut self,
        refusal: Option<Fault>,
        specs: &[Rule<M>],
    ) -> LoweredRules {
        let mut rules = Vec::new();
        let mut has_valid_rule = false;
        for (index, spec) in specs.iter().enumerate() {
            let field = FieldPath::of_item("rules", index);
            let policies = self.policies.of_rule(
                &mut self.context,
                spec.name.as_deref(),
                &spec.filters,
                &field,
            );
            let (mut matches, closed) =
                self.matches(spec, &field, policies.protect || calls_out(spec));
            let mut action = None;
            if !matches.is_empty() {
                let lowered = self.action(spec, &matches, &field);
                match lowered.and_then(|rule| check_name(specs, index, &field).map(|()| rule)) {
                    Ok(rule) => {
                        has_valid_rule = true;
                        action = rule.filter(|_| refusal.is_none());
                    }
                    Err(fault) => self.faults.push(fault),
                }
            }
            if let Some(rule) = &mut action {
                forwarding::apply(&mut self.context, &policies.keys, &field, rule);
            }
            matches.extend(closed);
            rules.push(ir::Rule {
                name: spec.name.clone(),
                matches,
                policies: policies.names,
                ..action.unwrap_or_default()
            });
        }
        // Nothing is known about the rules of a route that does not decode.
        if self.context.object.undecodable.is_some() {
            let policies = self
                .policies
                .of_rule(&mut self.context, None, &[], &"rules".into());
            if policies.protect {
                rules.push(ir::Rule {
                    matches: vec![ir::Match::closing_everything()],
                    ..ir::Rule::default()
                });
            }
        }
        let dropped = Fault::join(&self.faults);
        LoweredRules {
            rules,
            refusal: if has_valid_rule {
                refusal
            } else {
                refusal.or_else(|| dropped.clone())
            },
            dropped,
            unresolved: Fault::join(&self.context.unresolved),
            uses: self.context.uses,
            policies: self.policies,
        }
    }

    /// Returns the valid matches and, if the rule is protected, a closed match for each other one.
    fn matches<M: Lower + FailClosed>(
        &mut self,
        spec: &Rule<M>,
        rule: &FieldPath,
        is_protected: bool,
    ) -> (Vec<ir::Match>, Vec<ir::Match>) {
        let mut valid = Vec::new();
        let mut closed = Vec::new();
        if spec.matches.is_empty() {
            valid.push(ir::Match::default());
        }
        for (index, each) in spec.matches.iter().enumerate() {
            let field = rule.item("matches", index);
            let supported =
                Fault::check_fields(self.context.object, |path| path.starts_with(&field));
            match supported.and_then(|()| each.lower(&field, &mut self.regexes)) {
                Ok(lowered) => valid.push(lowered),
                Err(fault) if is_protected => {
                    closed.push(each.closed_match());
                    let effect = "The rule is protected, so whatever this could have matched \
                        gets 500.";
                    self.faults.push(fault.with_effect(effect));
                }
                Err(fault) => self.faults.push(fault),
            }
        }
        (valid, closed)
    }

    /// Lowers all of a rule but its matches and policies. Returns `None` if a filter does not
    /// resolve.
    fn action<M: Lower>(
        &mut self,
        spec: &Rule<M>,
        matches: &[ir::Match],
        field: &FieldPath,
    ) -> Result<Option<ir::Rule>, Fault> {
        Fault::check_fields(self.context.object, |path| {
            path.starts_with(field) && !path.starts_with(&field.field("matches"))
        })?;
        let filters = filters::lower(
            &mut self.context,
            &spec.filters,
            matches,
            field,
            Level::Rule,
        )?;
        let redirects = filters
            .iter()
            .flatten()
            .any(|filter| matches!(filter, Filter::Redirect(_)));
        if redirects && !spec.backend_refs.is_empty() {
            return Err(Fault::unsupported(
                field,
                "a rule that redirects cannot have backendRefs. \
                Remove one or the other.",
            ));
        }
        let backends = self.backends(spec, matches, field)?;
        let (request_timeout_ms, backend_timeout_ms) = match &spec.timeouts {
            Some(spec) => timeouts(spec, &field.field("timeouts"))?,
            None => (None, None),
        };
        let retry = spec
            .retry
            .as_deref()
            .map(|spec| retry(spec, field))
            .transpose()?;
        Ok(filters.map(|filters| ir::Rule {
            filters,
            backends,
            request_timeout_ms,
            backend_timeout_ms,
            retry: retry.map(Box::new),
            ..ir::Rule::default()
        }))
    }

    fn backends<M: Lower>(
        &mut self,
        spec: &Rule<M>,
        matches: &[ir::Match],
        rule: &FieldPath,
    ) -> Result<Vec<ir::WeightedBackend>, Fault> {
        let mut session = None;
        if let Some(persistence) = &spec.session_persistence {
            let name = spec.name.clone().unwrap_or_else(|| rule.to_string());
            session = Some(RuleSession {
                session: Session::lower(persistence, &rule.field("sessionPersistence"))?,
                owner: format!("{} {name}", self.context.object.key),
            });
        }
        let mut backends = Vec::new();
        for (index, reference) in spec.backend_refs.iter().enumerate() {
            let field = rule.item("backendRefs", index);
            let filters = filters::lower(
                &mut self.context,
                &reference.filters,
                matches,
                &field,
                Level::Backend,
            )?;
            let backend =
                backend_ref::lower(&mut self.context, reference, &field, session.as_ref());
            let weight = reference.weight.unwrap_or(1);
            if weight > 0 {
                // A backend that does not resolve keeps its share of requests, and answers them
                // with 500.
                let (backend, filters) = backend.zip(filters).unwrap_or_default();
                backends.push(ir::WeightedBackend {
                    weight,
                    filters,
                    ..backend
                });
            }
        }
        Ok(backends)
    }
}

/// Whether it has a filter that asks another service about a request, or that was meant to.
fn calls_out<M: Default>(spec: &Rule<M>) -> bool {
    let of_backends = spec
        .backend_refs
        .iter()
        .flat_map(|backend| &backend.filters);
    spec.filters
        .iter()
        .chain(of_backends)
        .any(|each| each.external_auth.is_some() || each.extension_ref.is_some())
}

fn check_name<M: Default>(specs: &[Rule<M>], index: usize, field: &FieldPath) -> Result<(), Fault> {
    let name = specs.get(index).and_then(|spec| spec.name.as_ref());
    if name.is_some()
        && specs
            .iter()
            .take(index)
            .any(|earlier| earlier.name.as_ref() == name)
    {
        return Err(Fault::unsupported(
            field.field("name"),
            "an earlier rule has this name.",
        ));
    }
    Ok(())
}

fn check_route(object: &Object, route: &Route) -> Result<(), Fault> {
    if let Rules::Stream(rules) = &route.rules
        && rules.len() > 1
    {
        return Err(Fault::unsupported(
            "rules",
            "this kind of route takes one rule. Merge them.",
        ));
    }
    Fault::check_object(object, Some("rules"))?;
    match route.use_default_gateways.as_deref() {
        None | Some("All" | "None") => {}
        Some(other) => {
            return Err(Fault::unknown_value(
                "useDefaultGateways",
                other,
                "All or None",
            ));
        }
    }
    for (index, name) in route.hostnames.iter().enumerate() {
        if !hostname::is_valid(name) {
            return Err(Fault::unsupported(
                FieldPath::of_item("hostnames", index),
                "it must be a \
                DNS name in lower case.",
            ));
        }
    }
    Ok(())
}

/// Returns the timeout of the whole request, and that of each attempt.
fn timeouts(spec: &spec::Timeouts, field: &FieldPath) -> Result<(Option<u64>, Option<u64>), Fault> {
    let request = parse_duration(spec.request.as_deref(), field.field("request"))?;
    let backend = parse_duration(
        spec.backend_request.as_deref(),
        field.field("backendRequest"),
    )?;
    // Zero turns a timeout off, and with it the idle timeout that a rule without any would have.
    match (request, backend) {
        (Some(0), backend) => Ok((Some(LONGEST_TIMEOUT_MS), backend.filter(|ms| *ms > 0))),
        (request, Some(0)) => Ok((request.or(Some(LONGEST_TIMEOUT_MS)), None)),
        (Some(request), Some(backend)) if backend > request => Err(Fault::unsupported(
            field.field("backendRequest"),
            "it cannot be longer than timeouts.request.",
        )),
        both => Ok(both),
    }
}

fn parse_duration(text: Option<&str>, field: FieldPath) -> Result<Option<u64>, Fault> {
    text.map(milliseconds)
        .transpose()
        .map_err(|error| Fault::unsupported(field, error))
}

fn retry(spec: &spec::Retry, rule: &FieldPath) -> Result<ir::Retry, Fault> {
    let attempts = spec.attempts.map(|attempts| {
        u32::try_from(attempts).map_err(|_| {
            Fault::unsupported(
                rule.field("retry.attempts"),
                format!("{attempts} is out of range."),
            )
        })
    });
    let settings = RetrySettings {
        attempts: attempts.transpose()?,
        codes: spec.codes.clone(),
        backoff_ms: parse_duration(spec.backoff.as_deref(), rule.field("retry.backoff"))?,
        budget_percent: None,
    };
    Ok(settings.lower())
}
