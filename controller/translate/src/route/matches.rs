//! Lowers every kind's matches to HTTP's.

use http::{HeaderName, Method};
use propylon_crds::FieldPath;
use propylon_crds::spec::{GrpcMatch, GrpcMethod, HttpMatch, NamedMatch, NoMatch, PathMatch};
use propylon_ir::{self as ir, Match, Path, TextMatch};

use crate::syntax::fault::Fault;
use crate::syntax::path::is_plain_path;
use crate::syntax::regex::regex_fault;

/// Together with the limit on the size of a regex, this bounds what one route can cost.
const MAX_REGEXES: usize = 128;

pub(crate) trait Lower: Default {
    fn lower(&self, field: &FieldPath, regexes: &mut Regexes) -> Result<Match, Fault>;
}

/// Counts one route's regexes.
#[derive(Default)]
pub(crate) struct Regexes(usize);

impl Regexes {
    fn check(&mut self, pattern: &str, field: &FieldPath) -> Result<String, Fault> {
        self.0 += 1;
        if self.0 > MAX_REGEXES {
            return Err(Fault::unsupported(
                field,
                format!("a route may have {MAX_REGEXES} regular expressions. Split it."),
            ));
        }
        ir::regex(pattern)
            .map(|_| pattern.to_owned())
            .map_err(|error| Fault::unsupported(field, regex_fault(pattern, &error)))
    }
}

impl Lower for NoMatch {
    fn lower(&self, _: &FieldPath, _: &mut Regexes) -> Result<Match, Fault> {
        Ok(Match::default())
    }
}

impl Lower for HttpMatch {
    fn lower(&self, field: &FieldPath, regexes: &mut Regexes) -> Result<Match, Fault> {
        if let Some(method) = self
            .method
            .as_ref()
            .filter(|method| method.parse::<Method>().is_err())
        {
            return Err(Fault::unknown_value(
                field.field("method"),
                method,
                "an HTTP method",
            ));
        }
        Ok(Match {
            path: path(&self.path, &field.field("path"), regexes)?,
            method: self.method.clone(),
            headers: headers(&self.headers, field, regexes)?,
            query: named(
                &self.query_params,
                &field.field("queryParams"),
                regexes,
                |name| Some(name.to_owned()),
            )?,
            ..Match::default()
        })
    }
}

impl Lower for GrpcMatch {
    fn lower(&self, field: &FieldPath, regexes: &mut Regexes) -> Result<Match, Fault> {
        let (path, grpc_method) = match &self.method {
            Some(method) => grpc_path(method, &field.field("method"), regexes)?,
            None => (Path::default(), None),
        };
        Ok(Match {
            path,
            grpc_method,
            headers: headers(&self.headers, field, regexes)?,
            ..Match::default()
        })
    }
}

pub(crate) fn path(
    spec: &PathMatch,
    field: &FieldPath,
    regexes: &mut Regexes,
) -> Result<Path, Fault> {
    let value = spec.value.as_deref().unwrap_or("/");
    match spec.r#type.as_deref().unwrap_or("PathPrefix") {
        "Exact" | "PathPrefix" if !is_plain_path(value) => {
            let rule = "it must start with /, be percent-encoded, and hold no //, dot segment, \
                %2F, ? or #.";
            Err(Fault::unsupported(
                field.field("value"),
                format!("{value:?} cannot match: {rule}"),
            ))
        }
        "Exact" => Ok(Path::Exact(value.into())),
        "PathPrefix" => Ok(Path::Prefix(value.trim_end_matches('/').into())),
        "RegularExpression" => regexes.check(value, &field.field("value")).map(Path::Regex),
        other => Err(Fault::unknown_value(
            field.field("type"),
            other,
            "Exact, PathPrefix or RegularExpression",
        )),
    }
}

/// Returns the path, and the method if it is to match in any service.
pub(crate) fn grpc_path(
    spec: &GrpcMethod,
    field: &FieldPath,
    regexes: &mut Regexes,
) -> Result<(Path, Option<Box<str>>), Fault> {
    let service = spec.service.as_deref();
    let method = spec.method.as_deref();
    if service.is_none() && method.is_none() {
        return Err(Fault::unsupported(
            field,
            "give a service, a method or both.",
        ));
    }
    match spec.r#type.as_deref().unwrap_or("Exact") {
        "Exact" => {
            let service = service.map(|service| service.strip_prefix('.').unwrap_or(service));
            if !service.is_none_or(|service| service.split('.').all(is_identifier))
                || !method.is_none_or(is_identifier)
            {
                return Err(Fault::unsupported(
                    field,
                    "write the service like shop.v1.Cart, and the method like AddItem.",
                ));
            }
            Ok(match (service, method) {
                (Some(service), Some(method)) => {
                    (Path::Exact(format!("/{service}/{method}")), None)
                }
                (Some(service), None) => (Path::Prefix(format!("/{service}")), None),
                (None, method) => (Path::default(), method.map(Into::into)),
            })
        }
        "RegularExpression" => {
            let service = regexes.check(segment_pattern(service), field)?;
            let method = regexes.check(segment_pattern(method), field)?;
            let whole = regexes.check(&format!("/(?:{service})/(?:{method})"), field)?;
            Ok((Path::Regex(whole), None))
        }
        other => Err(Fault::unknown_value(
            field.field("type"),
            other,
            "Exact or RegularExpression",
        )),
    }
}

fn is_identifier(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Removes the anchors. A segment must match whole anyway, and an anchor in the middle of the path
/// would never match.
fn segment_pattern(pattern: Option<&str>) -> &str {
    match pattern {
        Some(pattern) => pattern.trim_start_matches('^').trim_end_matches('$'),
        None => "[^/]+",
    }
}

fn headers(
    specs: &[NamedMatch],
    field: &FieldPath,
    regexes: &mut Regexes,
) -> Result<Vec<(String, TextMatch)>, Fault> {
    named(specs, &field.field("headers"), regexes, |name| {
        Some(name.parse::<HeaderName>().ok()?.to_string())
    })
}

/// Of entries with the same name, only the first counts. The result is sorted by name.
fn named(
    specs: &[NamedMatch],
    field: &FieldPath,
    regexes: &mut Regexes,
    canonical: fn(&str) -> Option<String>,
) -> Result<Vec<(String, TextMatch)>, Fault> {
    let mut all = std::collections::BTreeMap::new();
    for (index, spec) in specs.iter().enumerate() {
        let field = field.clone().at(index);
        let name = canonical(&spec.name)
            .ok_or_else(|| Fault::unknown_value(field.field("name"), &spec.name, "a valid name"))?;
        let text = match spec.r#type.as_deref().unwrap_or("Exact") {
            "Exact" => TextMatch::Exact(spec.value.clone()),
            "RegularExpression" => {
                TextMatch::Regex(regexes.check(&spec.value, &field.field("value"))?)
            }
            other => {
                return Err(Fault::unknown_value(
                    field.field("type"),
                    other,
                    "Exact or RegularExpression",
                ));
            }
        };
        all.entry(name).or_insert(text);
    }
    Ok(all.into_iter().collect())
}
