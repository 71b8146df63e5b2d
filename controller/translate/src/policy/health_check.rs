//! HealthCheckPolicy.

use http::uri::{Authority, PathAndQuery};
use propylon_crds::policy::{HealthCheckPolicySpec, HttpCheck};
use propylon_crds::spec::milliseconds;
use propylon_ir::{HealthCheck, Probe};

use super::invalid;
use crate::fault::Fault;

const MIN_INTERVAL_MS: u64 = 50;

pub(super) fn lower(spec: &HealthCheckPolicySpec) -> Result<HealthCheck, Fault> {
    let duration = |field, value: &Option<String>, default, least| match milliseconds(
        value.as_deref().unwrap_or(default),
    ) {
        Ok(value) if value >= least => Ok(value),
        Ok(_) => Err(invalid(field, format!("it must be at least {least}ms."))),
        Err(cause) => Err(invalid(field, cause)),
    };
    let threshold = |field, value: Option<i32>| positive(field, value.unwrap_or(2));
    let probe = match (&spec.http, &spec.grpc, &spec.tcp) {
        (Some(http), None, None) => http_probe(http)?,
        (None, Some(grpc), None) => Probe::Grpc { service: grpc.service.clone().unwrap_or_default() },
        (None, None, tcp) => {
            let tcp = tcp.clone().unwrap_or_default();
            Probe::Tcp { send: tcp.send.unwrap_or_default(), expect: tcp.expect.unwrap_or_default() }
        }
        _ => return Err(invalid("spec", "set at most one of http, grpc and tcp.")),
    };
    Ok(HealthCheck {
        interval_ms: duration("interval", &spec.interval, "5s", MIN_INTERVAL_MS)?,
        timeout_ms: duration("timeout", &spec.timeout, "2s", 1)?,
        healthy_threshold: threshold("healthyThreshold", spec.healthy_threshold)?,
        unhealthy_threshold: threshold("unhealthyThreshold", spec.unhealthy_threshold)?,
        port: spec.port.map(|port| positive("port", port)).transpose()?,
        probe,
    })
}

fn http_probe(http: &HttpCheck) -> Result<Probe, Fault> {
    let path = http.path.clone().unwrap_or_else(|| "/".into());
    if !path.starts_with('/') || path.parse::<PathAndQuery>().is_err() {
        return Err(invalid("http.path", "it must start with /, and be percent-encoded."));
    }
    if http.host.as_ref().is_some_and(|host| host.parse::<Authority>().is_err()) {
        return Err(invalid("http.host", "it must be a hostname, with or without a port."));
    }
    let statuses =
        http.expected_statuses.iter().flatten().map(|status| positive("http.expectedStatuses", *status));
    let statuses = statuses.collect::<Result<_, _>>()?;
    Ok(Probe::Http {
        path,
        host: http.host.clone(),
        statuses,
        body: http.expected_body.clone().unwrap_or_default(),
    })
}

fn positive<T: TryFrom<i32>>(field: &str, value: i32) -> Result<T, Fault> {
    T::try_from(value)
        .ok()
        .filter(|_| value > 0)
        .ok_or_else(|| invalid(field, format!("{value} is out of range.")))
}
