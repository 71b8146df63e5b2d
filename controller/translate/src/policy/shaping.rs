//! RoutePolicy.

use std::sync::Arc;

use http::HeaderValue;
use propylon_crds::policy::{self as spec, RateScope, RoutePolicySpec, RouteRetry};
use propylon_ir::{self as ir, Coding, RateKey};
use serde_json::json;

use super::value::{duration, fields, header, millionths, number, size};
use super::{Policy, Setting, invalid};
use crate::fault::Fault;
use crate::route::{DEFAULT_BACKOFF_MS, DEFAULT_RETRY_ATTEMPTS, is_path, regex_fault};

pub(super) fn lower(spec: &RoutePolicySpec) -> Policy {
    let setting =
        shaping(spec).map(|shaping| Setting::Resource(Arc::new(ir::Policy::Shaping(shaping.into()))));
    Policy { fields: fields(&json!(spec), false), ..Policy::new(setting) }
}

fn shaping(spec: &RoutePolicySpec) -> Result<ir::Shaping, Fault> {
    let coding = |coding: &spec::Coding| match coding {
        spec::Coding::Zstd => Coding::Zstd,
        spec::Coding::Br => Coding::Br,
        spec::Coding::Gzip => Coding::Gzip,
    };
    let limits = spec.rate_limits.as_ref().map(|all| all.iter().enumerate().map(rate_limit).collect());
    Ok(ir::Shaping {
        enforced: spec.enforced.unwrap_or_default(),
        retry: spec.retry.as_ref().map(retry).transpose()?,
        rate_limits: limits.transpose()?,
        max_body_size: size("maxBodySize", spec.max_body_size.as_ref())?,
        idle_timeout_ms: duration("idleTimeout", spec.idle_timeout.as_deref(), 1)?,
        compression: spec.compression.as_ref().map(|all| all.iter().map(coding).collect()),
        rewrite: spec.rewrite.as_ref().map(rewrite).transpose()?,
        respond: spec.respond.as_ref().map(respond).transpose()?,
        faults: spec.faults.as_ref().map(faults).transpose()?,
    })
}

fn status(field: &str, status: i32, least: u16) -> Result<u16, Fault> {
    Ok(number(field, Some(status), least..=599)?.unwrap_or(least))
}

fn retry(spec: &RouteRetry) -> Result<ir::Retry, Fault> {
    let codes = spec.codes.iter().flatten().map(|code| status("retry.codes", *code, 400));
    Ok(ir::Retry {
        attempts: number("retry.attempts", spec.attempts, 0..=100)?.unwrap_or(DEFAULT_RETRY_ATTEMPTS),
        codes: codes.collect::<Result<_, _>>()?,
        backoff_ms: duration("retry.backoff", spec.backoff.as_deref(), 0)?.unwrap_or(DEFAULT_BACKOFF_MS),
        budget_percent: number("retry.budgetPercent", spec.budget_percent, 0..=100)?,
    })
}

fn rate_limit((index, spec): (usize, &spec::RateLimit)) -> Result<ir::RateLimit, Fault> {
    let at = |field: &str| format!("rateLimits[{index}].{field}");
    let key = spec.key.as_ref().map(|key| match (key.client_ip, &key.header, &key.jwt_claim) {
        (Some(true), None, None) => Ok(RateKey::Client),
        (None, Some(name), None) => header(&at("key.header"), name).map(RateKey::Header),
        (None, None, Some(claim)) => Ok(RateKey::Claim(claim.clone())),
        _ => Err(invalid(at("key"), "set exactly one of clientIP: true, header and jwtClaim.")),
    });
    let requests = number(&at("requests"), Some(spec.requests), 1..=u32::MAX)?.unwrap_or(1);
    Ok(ir::RateLimit {
        requests,
        per_ms: duration(&at("per"), spec.per.as_deref(), 1)?.unwrap_or(1000),
        burst: number(&at("burst"), spec.burst, 1..=u32::MAX)?.unwrap_or(requests),
        key: key.transpose()?,
        global: spec.scope == Some(RateScope::Global),
    })
}

/// GEP-4359 writes a group as `\1`, and gives `$` no meaning.
fn rewrite(spec: &spec::PathRewrite) -> Result<ir::PathRewrite, Fault> {
    const FIELD: &str = "rewrite.replacement";
    ir::unanchored(&spec.pattern)
        .map_err(|error| invalid("rewrite.pattern", regex_fault(&spec.pattern, &error)))?;
    let mut replacement = String::new();
    for (index, part) in spec.replacement.split('\\').enumerate() {
        let mut text = part.chars();
        if index > 0 {
            let group = text.next().filter(char::is_ascii_digit);
            let group = group
                .ok_or_else(|| invalid(FIELD, "a backslash must be followed by the number of a group."))?;
            replacement.extend(['$', '{', group, '}']);
        }
        if !is_path(&format!("/{}", text.as_str())) {
            return Err(invalid(FIELD, "it must be percent-encoded, and have no query."));
        }
        replacement += &text.as_str().replace('$', "$$");
    }
    Ok(ir::PathRewrite { pattern: spec.pattern.clone(), replacement })
}

fn respond(spec: &spec::Respond) -> Result<ir::Respond, Fault> {
    let content_type = spec.content_type.clone().unwrap_or_else(|| "text/plain; charset=utf-8".into());
    if HeaderValue::from_str(&content_type).is_err() {
        return Err(invalid("respond.contentType", "it has characters that a header cannot carry."));
    }
    let (status, body) = (status("respond.status", spec.status, 200)?, spec.body.clone().unwrap_or_default());
    if matches!(status, 204 | 205 | 304) && !body.is_empty() {
        return Err(invalid("respond.body", format!("a {status} has no body. Remove it.")));
    }
    Ok(ir::Respond { status, content_type, body })
}

fn faults(spec: &spec::Faults) -> Result<ir::Faults, Fault> {
    let delay = spec.delay.as_ref().map(|delay| {
        let duration = duration("faults.delay.duration", Some(&delay.duration), 0)?.unwrap_or_default();
        Ok((duration, millionths("faults.delay.percent", delay.percent)?))
    });
    let abort = spec.abort.as_ref().map(|abort| {
        Ok((
            status("faults.abort.status", abort.status, 400)?,
            millionths("faults.abort.percent", abort.percent)?,
        ))
    });
    Ok(ir::Faults { delay_ms: delay.transpose()?, abort: abort.transpose()? })
}
