//! Lowers `enable-modsecurity` and `enable-owasp-core-rules` to an ExtensionPolicy that calls the
//! class's web application firewall.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use propylon_crds::ingress::WAF;
use propylon_crds::policy::{BodyMode, Event, Extension, ExtensionPolicySpec, ServiceRef};
use propylon_crds::{Key, Kind};
use serde_json::Value;

use super::admitted::AdmittedIngress;
use super::annotation_parser::annotation_field;
use super::class::Class;
use crate::db::reader::Reader;
use crate::output::generated::{Manifests, to_fields};
use crate::policy::extension_policy::LONGEST_BUFFERED_BODY;
use crate::syntax::fault::Fault;
use crate::syntax::value::size;

/// The firewall that an Ingress asks for.
pub(crate) struct Firewall {
    annotation: &'static str,
    service: Key,
    port: u16,
    /// The Ingress's own limit on a body, if it has one.
    max_body_size: Option<u64>,
}

impl Firewall {
    /// An Ingress whose firewall cannot be found must not be served.
    pub fn of(reader: &Reader<'_>, ingress: &AdmittedIngress<'_>) -> Result<Option<Self>, Fault> {
        let Some(annotation) = ingress.annotations.waf else {
            return Ok(None);
        };
        let field = annotation_field(annotation);
        let class = Class::of(reader, ingress.ingress);
        let Some(service) = class.and_then(|class| class.waf.clone()) else {
            let text = format!(
                "the class has no web application firewall, so every request is refused. Set the \
                 chart's waf.enabled, or name a Service in the class's annotation {WAF}."
            );
            return Err(Fault::new("UnsupportedAnnotation", field, text));
        };
        let service = service?;
        let Some(port) = reader.service(&service).and_then(|each| each.ports.first()) else {
            let text = format!("the class's firewall, {service}, does not exist or has no port.");
            return Err(Fault::new("BackendNotFound", field, text));
        };
        let route_policy = ingress.annotations.route_policy.as_ref();
        let max_body_size = route_policy.and_then(|policy| policy.max_body_size.as_ref());
        Ok(Some(Self {
            max_body_size: size(field, max_body_size)?,
            annotation,
            port: port.port,
            service,
        }))
    }

    pub fn add_policy(self, ingress: &Key, targets: &[Value], manifests: &mut Manifests) {
        let service = self.service;
        let is_elsewhere = service.namespace != ingress.namespace;
        let attributes = ["source.address", "request.protocol"];
        let extension = Extension {
            backend_ref: ServiceRef {
                namespace: is_elsewhere.then(|| service.namespace.to_string()),
                name: service.name.to_string(),
                port: Some(self.port.into()),
                ..ServiceRef::default()
            },
            events: Some(vec![Event::RequestHeaders]),
            request_body: Some(BodyMode::Buffered),
            max_buffered_body: self.max_body_size.map(buffer_for),
            attributes: Some(attributes.map(String::from).into()),
            timeout: Some("10s".into()),
            ..Extension::default()
        };
        let fields = to_fields(&ExtensionPolicySpec {
            extensions: vec![extension],
            ..ExtensionPolicySpec::default()
        });
        let origin = annotation_field(self.annotation);
        manifests.add_policy(Kind::ExtensionPolicy, "-waf", targets, &fields, origin);
        manifests
            .permitted_services
            .push((Kind::ExtensionPolicy, service));
    }
}

/// The firewall sees the whole of any body that the Ingress allows, as far as one can be buffered. A
/// limit of 0 allows any.
fn buffer_for(max_body_size: u64) -> IntOrString {
    let longest = LONGEST_BUFFERED_BODY as u64;
    let bytes = match max_body_size {
        0 => longest,
        limit => limit.min(longest),
    };
    IntOrString::String(bytes.to_string())
}
