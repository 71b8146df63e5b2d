//! GatewayPolicy.

use propylon_crds::Key;
use propylon_crds::policy::{
    self as spec, CertificateRef, ClientAddress, ClientTls, EscapedSlashes, ForwardedPath,
    GatewayPolicySpec, Paths,
};
use propylon_crds::spec::ObjectRef;
use propylon_ir::{self as ir, GatewayPolicy};
use serde_json::json;

use super::telemetry::{self, Collector};
use crate::attach::lowered::{GatewayPolicySettings, Policy, Setting};
use crate::db::reader::Reader;
use crate::refs::certificates;
use crate::syntax::fault::Fault;
use crate::syntax::json::nested_setting_names;
use crate::syntax::value::{FieldFaults, duration, networks, number, size};

const HEAD_SIZES: std::ops::RangeInclusive<u64> = 1 << 10..=512 << 10;

pub(crate) fn lower(
    reader: &Reader<'_>,
    key: &Key,
    spec: &GatewayPolicySpec,
    decoded: Result<(), Fault>,
) -> Policy {
    let mut config = paths(&spec.paths.clone().unwrap_or_default());
    config.accept_request_id = spec
        .request_id
        .as_ref()
        .and_then(|id| id.accept_from_client);
    let tls_spec = spec.tls.clone().unwrap_or_default();
    let tls = tls(&tls_spec, &mut config);
    let address = decoded.and_then(|()| {
        address(
            &spec.client_address.clone().unwrap_or_default(),
            &mut config,
        )
    });
    let bad_tls = tls.is_err();
    let bad_address = address.is_err();
    let mut invalid_fields = FieldFaults::default();
    invalid_fields.keep(address);
    invalid_fields.keep(tls);
    let mut certificate_fault = None;
    if let Some(reference) = &tls_spec.default_certificate {
        certificate_fault = default_certificate(reader, key, reference, &mut config).err();
    }
    let mut collector = Collector::default();
    if let Some(spec) = &spec.access_log {
        config.access_log = telemetry::access_log(spec, &mut invalid_fields);
    }
    let log_service = spec
        .access_log
        .as_ref()
        .and_then(|log| log.service.as_ref());
    if let Some((log, spec)) = config.access_log.as_mut().zip(log_service) {
        log.service = collector.log_service(reader, key, spec);
    }
    config.tracing = invalid_fields
        .optional(spec.tracing.as_ref(), |spec| {
            collector.tracing(reader, key, spec)
        })
        .flatten();
    timeouts_and_limits(spec, &mut config, &mut invalid_fields);
    if let Some(http3) = &spec.http3 {
        config.http3 = http3.enabled;
        config.advertised_port = invalid_fields.keep(number(
            "http3.advertisedPort",
            http3.advertised_port,
            1..=u16::MAX,
        ));
    }
    let setting = Setting::GatewayPolicy(Box::new(GatewayPolicySettings {
        config,
        bad_tls,
        bad_address,
    }));
    let policy = Policy {
        fields: nested_setting_names(&json!(spec)),
        ..Policy::partial(setting, &invalid_fields)
    };
    if spec.tracing.is_some() || log_service.is_some() || tls_spec.default_certificate.is_some() {
        collector.report_on(policy, certificate_fault)
    } else {
        policy
    }
}

fn paths(spec: &Paths) -> GatewayPolicy {
    GatewayPolicy {
        merge_slashes: spec.merge_slashes,
        reject_escaped_slashes: spec
            .escaped_slashes
            .map(|choice| choice == EscapedSlashes::Reject),
        forward_original_path: spec.forward.map(|choice| choice == ForwardedPath::Original),
        ..GatewayPolicy::default()
    }
}

fn tls(spec: &ClientTls, into: &mut GatewayPolicy) -> Result<(), Fault> {
    if let Some(name) = spec
        .ciphers
        .iter()
        .flatten()
        .find(|name| ir::tls::cipher(name).is_none())
    {
        let known = ir::tls::CIPHERS.map(|(_, name, _)| name).join(", ");
        return Err(Fault::invalid(
            "tls.ciphers",
            format!("{name:?} is not supported. Use any of {known}."),
        ));
    }
    into.min_tls = spec.min_version.map(tls_version);
    into.max_tls = spec.max_version.map(tls_version);
    into.ciphers.clone_from(&spec.ciphers);
    let mut protocols = spec.alpn.iter().flatten();
    if protocols.any(|name| !(1..=255).contains(&name.len())) {
        return Err(Fault::invalid(
            "tls.alpn",
            "each name must have from 1 to 255 bytes.",
        ));
    }
    into.alpn.clone_from(&spec.alpn);
    ir::tls::server_for(into)
        .map(drop)
        .map_err(|cause| Fault::invalid("tls", format!("{cause}.")))
}

fn tls_version(version: spec::TlsVersion) -> ir::TlsVersion {
    match version {
        spec::TlsVersion::V1_2 => ir::TlsVersion::V1_2,
        spec::TlsVersion::V1_3 => ir::TlsVersion::V1_3,
    }
}

fn default_certificate(
    reader: &Reader<'_>,
    policy: &Key,
    reference: &CertificateRef,
    into: &mut GatewayPolicy,
) -> Result<(), Fault> {
    let reference = ObjectRef::from(reference);
    let field = "tls.defaultCertificate".into();
    match certificates::certificate(reader, policy, &reference, &field, "InvalidCertificateRef") {
        Ok(certificate) => {
            into.default_certificate = Some(certificate);
            Ok(())
        }
        Err(fault) if certificates::is_broken(reader, policy, &reference) => {
            into.default_certificate = Some(ir::Certificate::last_good());
            Err(certificates::with_last_good(fault))
        }
        Err(fault) => Err(fault),
    }
}

fn address(spec: &ClientAddress, into: &mut GatewayPolicy) -> Result<(), Fault> {
    into.trusted_proxies = networks(
        "clientAddress.trustedProxies",
        spec.trusted_proxies.as_deref(),
    )?;
    into.proxy_header = spec.proxy_protocol.map(|mode| match mode {
        spec::ProxyHeader::Disabled => ir::ProxyHeader::Disabled,
        spec::ProxyHeader::Optional => ir::ProxyHeader::Optional,
        spec::ProxyHeader::Required => ir::ProxyHeader::Required,
    });
    Ok(())
}

fn timeouts_and_limits(
    spec: &GatewayPolicySpec,
    into: &mut GatewayPolicy,
    invalid_fields: &mut FieldFaults,
) {
    let timeouts = spec.timeouts.clone().unwrap_or_default();
    let limits = spec.limits.clone().unwrap_or_default();
    into.head_timeout_ms = invalid_fields.keep(duration(
        "timeouts.requestHeaders",
        timeouts.request_headers.as_deref(),
        1,
    ));
    into.idle_timeout_ms = invalid_fields.keep(duration(
        "timeouts.idleConnection",
        timeouts.idle_connection.as_deref(),
        1,
    ));
    into.head_size = invalid_fields.keep(head_size(&limits));
    into.connections = invalid_fields.keep(number(
        "limits.connections",
        limits.connections,
        1..=usize::MAX,
    ));
    into.connections_per_client = invalid_fields.keep(number(
        "limits.connectionsPerClient",
        limits.connections_per_client,
        1..=usize::MAX,
    ));
    into.http2_streams = invalid_fields.keep(number(
        "limits.http2Streams",
        limits.http2_streams,
        1..=10_000,
    ));
}

fn head_size(limits: &spec::ClientLimits) -> Result<Option<usize>, Fault> {
    const FIELD: &str = "limits.headerSize";
    match size(FIELD, limits.header_size.as_ref())? {
        Some(size) if !HEAD_SIZES.contains(&size) => {
            Err(Fault::invalid(FIELD, "it must be from 1Ki to 512Ki."))
        }
        size => Ok(size.and_then(|size| size.try_into().ok())),
    }
}
