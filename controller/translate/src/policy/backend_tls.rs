//! BackendTLSPolicy.

use propylon_crds::Key;
use propylon_crds::spec::BackendTlsPolicySpec;
use propylon_ir::{Authorities, BackendTls};

use super::{Policy, Setting, invalid};
use crate::engine::reader::Reader;
use crate::fault::Fault;
use crate::status::Condition;
use crate::{hostname, pem};

const REFERENCES: &str = "validation.caCertificateRefs";

pub(super) fn lower(reader: &Reader<'_>, key: &Key, spec: &BackendTlsPolicySpec) -> Policy {
    let (authorities, faults) =
        pem::authorities(reader, key, &spec.validation.ca_certificate_refs, REFERENCES, "InvalidKind");
    let resolved = Condition::unless("ResolvedRefs", Fault::join(&faults).as_ref());
    Policy { setting: setting(spec, authorities).map(Setting::Tls), resolved: Some(resolved) }
}

fn setting(spec: &BackendTlsPolicySpec, authorities: Option<Authorities>) -> Result<BackendTls, Fault> {
    let validation = &spec.validation;
    let well_known = validation.well_known_ca_certificates.as_deref().filter(|name| !name.is_empty());
    match (validation.ca_certificate_refs.is_empty(), well_known) {
        (false, None) if authorities.is_none() => {
            return Err(Fault::new(
                "NoValidCACertificate",
                REFERENCES,
                "none of them resolves. See ResolvedRefs.",
            ));
        }
        (false, None) | (true, Some("System")) => {}
        (true, Some(other)) => {
            return Err(Fault::unknown_value("validation.wellKnownCACertificates", other, "System")
                .because("Invalid"));
        }
        _ => {
            return Err(invalid(
                "validation",
                "set exactly one of caCertificateRefs and wellKnownCACertificates.",
            ));
        }
    }
    if !spec.options.is_empty() {
        return Err(invalid("options", "Propylon has no TLS options. Remove them."));
    }
    if rustls::pki_types::DnsName::try_from(validation.hostname.as_str()).is_err() {
        return Err(invalid("validation.hostname", "it must be a DNS name."));
    }
    let mut tls = BackendTls {
        hostname: validation.hostname.clone(),
        authorities,
        dns_names: Vec::new(),
        uris: Vec::new(),
    };
    for (index, name) in validation.subject_alt_names.iter().enumerate() {
        match (name.r#type.as_str(), &name.hostname, &name.uri) {
            ("Hostname", Some(name), None) if hostname::is_valid(name) => tls.dns_names.push(name.clone()),
            ("URI", None, Some(uri)) => tls.uris.push(uri.clone()),
            _ => {
                let field = format!("validation.subjectAltNames[{index}]");
                return Err(invalid(
                    field,
                    "give the type Hostname and a hostname, or the type URI and a uri.",
                ));
            }
        }
    }
    Ok(tls)
}
