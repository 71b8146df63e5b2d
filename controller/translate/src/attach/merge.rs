//! Merges the GatewayPolicies and the XTelemetryPolicy of a listener.

use propylon_crds::{Key, Kind};
use propylon_ir::{self as ir, GatewayPolicy, Protocol};
use serde_json::json;

use super::lowered::{GatewayPolicySettings, Policy, Setting};
use crate::db::reader::Reader;
use crate::syntax::fault::Fault;
use crate::syntax::json::overlay;

fn settings<'a>(
    reader: &Reader<'a>,
    policies: &'a [Key],
) -> Vec<(&'a Key, &'a GatewayPolicySettings)> {
    let mut all = Vec::new();
    for key in policies
        .iter()
        .filter(|key| key.kind == Kind::GatewayPolicy)
    {
        if let Some(Setting::GatewayPolicy(settings)) =
            Policy::read(reader, key).and_then(Policy::effective)
        {
            all.push((key, &**settings));
        }
    }
    all
}

/// The XTelemetryPolicy among these policies, if it turns tracing on or off.
fn telemetry<'a>(
    reader: &Reader<'a>,
    policies: &'a [Key],
) -> Option<(&'a Key, Option<Box<ir::Tracing>>)> {
    let key = policies
        .iter()
        .find(|key| key.kind == Kind::XTelemetryPolicy)?;
    match Policy::read(reader, key)?.effective()? {
        Setting::Tracing(tracing) => Some((key, tracing.clone())),
        _ => None,
    }
}

/// What each of a listener's policies says by itself.
pub(crate) fn gateway_policies<'a>(
    reader: &Reader<'a>,
    policies: &'a [Key],
) -> Vec<(Key, GatewayPolicy)> {
    let own = settings(reader, policies)
        .into_iter()
        .map(|(key, setting)| (key.clone(), setting.config.clone()));
    own.chain(telemetry(reader, policies).map(|(key, tracing)| {
        (
            key.clone(),
            GatewayPolicy {
                tracing,
                ..GatewayPolicy::default()
            },
        )
    }))
    .collect()
}

/// Merges a listener's policies. Those that a ListenerSet has `inherited` from its Gateway still
/// decide where a client's address comes from. Otherwise the ListenerSet could forge addresses, and
/// bypass that Gateway's address lists.
pub(crate) fn of_listener<'a>(
    reader: &Reader<'a>,
    policies: &'a [Key],
    inherited: &'a [Key],
    protocol: Option<Protocol>,
) -> Result<Option<Box<GatewayPolicy>>, Fault> {
    let terminates = matches!(protocol, Some(Protocol::Https | Protocol::TlsTerminate));
    let mut merged = json!({});
    let mut default_certificate = None;
    for (key, setting) in settings(reader, policies) {
        if setting.bad_address || (setting.bad_tls && terminates) {
            return Err(Fault::about(
                "Invalid",
                key,
                "it is invalid, and guards this listener. See its status.",
            ));
        }
        overlay(&mut merged, json!(setting.config));
        default_certificate = setting
            .config
            .default_certificate
            .as_ref()
            .or(default_certificate);
    }
    for (_, GatewayPolicySettings { config, .. }) in settings(reader, inherited) {
        let GatewayPolicy {
            trusted_proxies,
            proxy_header,
            ..
        } = config.clone();
        if trusted_proxies.is_some() || proxy_header.is_some() {
            let trusted_proxies = Some(trusted_proxies.unwrap_or_default());
            let proxy_header = Some(proxy_header.unwrap_or(ir::ProxyHeader::Disabled));
            overlay(
                &mut merged,
                json!(GatewayPolicy {
                    trusted_proxies,
                    proxy_header,
                    ..GatewayPolicy::default()
                }),
            );
        }
    }
    let mut merged: GatewayPolicy = serde_json::from_value(merged)
        .map_err(|error| Fault::about("Invalid", "GatewayPolicy", error))?;
    // JSON has redacted its key.
    merged.default_certificate = default_certificate
        .filter(|_| protocol.is_some_and(Protocol::is_tls))
        .cloned();
    if let Some((_, tracing)) = telemetry(reader, policies) {
        merged.tracing = tracing;
    }
    if terminates
        && merged
            .min_tls
            .zip(merged.max_tls)
            .is_some_and(|(min, max)| min > max)
    {
        return Err(Fault::about(
            "Invalid",
            "GatewayPolicy",
            "one's tls.minVersion is above another's tls.maxVersion.",
        ));
    }
    if merged.reads_proxy_header() && merged.trusted_proxies.as_ref().is_none_or(Vec::is_empty) {
        return Err(untrusted_proxy_header());
    }
    Ok((merged != GatewayPolicy::default()).then(|| Box::new(merged)))
}

/// The two fields may come from different policies, so only a listener can have this fault.
pub(crate) fn untrusted_proxy_header() -> Fault {
    Fault::invalid(
        "clientAddress.proxyProtocol",
        "anybody could forge an address with it. Add the load balancer's addresses to the \
         GatewayPolicy's \
         clientAddress.trustedProxies. Until then, its listeners serve nothing.",
    )
}

/// The policies of a listener that set something which only the `first` listener of its port can.
pub(crate) fn outranked_on_port<'a>(
    reader: &Reader<'a>,
    policies: &'a [Key],
    first: &[Key],
) -> Vec<&'a Key> {
    settings(reader, policies)
        .into_iter()
        .filter(|(key, setting)| !first.contains(key) && has_port_settings(&setting.config))
        .map(|(key, _)| key)
        .collect()
}

fn has_port_settings(policy: &GatewayPolicy) -> bool {
    policy.proxy_header.is_some()
        || policy.http3.is_some()
        || policy.advertised_port.is_some()
        || policy.head_timeout_ms.is_some()
        || policy.idle_timeout_ms.is_some()
        || policy.head_size.is_some()
        || policy.connections.is_some()
        || policy.connections_per_client.is_some()
        || policy.http2_streams.is_some()
}
