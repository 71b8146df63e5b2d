//! Applies `auth-tls-*` to a whole host. nginx asks for a certificate before it knows the path, so
//! the annotations of one Ingress also protect the paths of the host's other Ingresses.

use propylon_crds::policy::{
    AccessPolicySpec, ClientCertificate, HeaderPolicy, PolicyHeader, RoutePolicySpec,
};
use propylon_crds::{Key, Kind};
use serde_json::Value;

use super::admitted::AdmittedIngress;
use super::annotation_parser::annotation_field;
use super::client_auth::{ClientAuth, SECRET};
use super::host_status::HostStatuses;
use super::paths::Path;
use crate::db::reader::Reader;
use crate::output::generated::{Manifests, to_fields};
use crate::refs::{certificates, grants};
use crate::syntax::fault::Fault;
use crate::syntax::path::is_plain_path;

const ACME_PREFIX: &str = "/.well-known/acme-challenge/";
/// The most that an AccessPolicy takes.
const MAX_EXCEPTED: usize = 64;

/// Some `auth-tls` annotations, and the Ingress that has them.
pub(crate) type Settings<'a> = (&'a Key, &'a ClientAuth);

/// A host has the settings of its oldest Ingress that asks for a certificate.
pub(crate) fn of_host<'a>(all: &[AdmittedIngress<'a>], host: &str) -> Option<Settings<'a>> {
    all.iter()
        .filter_map(|each| settings_of(each, host))
        .min_by_key(|(_, auth)| **auth == ClientAuth::Off)
}

/// The settings that hold for one Ingress's paths on a host.
pub(crate) struct HostClientAuth<'a> {
    ingress: &'a Key,
    /// The host's settings, and then the Ingress's own if they differ.
    settings: Vec<Settings<'a>>,
}

impl<'a> HostClientAuth<'a> {
    pub fn of(of_host: Option<Settings<'a>>, ingress: &AdmittedIngress<'a>) -> Self {
        let mut settings = Vec::from_iter(of_host);
        if let Some(own) = ingress.annotations.client_auth.as_deref()
            && of_host.is_none_or(|(_, shared)| shared != own)
        {
            settings.push((ingress.key, own));
        }
        Self {
            ingress: ingress.key,
            settings,
        }
    }

    /// Returns whether the paths may be served.
    pub fn check(
        &self,
        reader: &Reader<'_>,
        paths: &[Path<'_>],
        statuses: &mut HostStatuses,
    ) -> bool {
        if paths.is_empty() || self.settings.is_empty() {
            return true;
        }
        let status = statuses.of(self.ingress);
        let field = annotation_field(SECRET);
        for (owner, auth) in &self.settings {
            let fault = match auth {
                // Its own fault has been reported.
                ClientAuth::Invalid if *owner == self.ingress => return false,
                ClientAuth::Invalid => Fault::new(
                    "InvalidAnnotation",
                    &field,
                    format!(
                        "the auth-tls annotations of {owner} guard this host, and are invalid."
                    ),
                ),
                ClientAuth::On(spec) if self.has_revocation_list(reader, spec) => Fault::new(
                    "UnsupportedAnnotation",
                    &field,
                    format!(
                        "the Secret that {owner} names has a ca.crl, and Propylon would admit the \
                         certificates that it revokes."
                    ),
                ),
                ClientAuth::On(_) | ClientAuth::Off => continue,
            };
            status.refuse(&fault.with_effect("Until that is mended, the paths answer 500."));
            return false;
        }
        if let [(owner, _), _] = self.settings[..] {
            let text = format!(
                "{owner} has other auth-tls annotations, which hold for the whole host. A client \
                 must pass both. Make them equal."
            );
            status.warn(&Fault::new("Conflicted", field, text));
        }
        true
    }

    fn has_revocation_list(&self, reader: &Reader<'_>, spec: &ClientCertificate) -> bool {
        spec.ca_certificate_refs.iter().any(|reference| {
            let namespace = reference.namespace.as_deref().unwrap_or_default();
            let key = Key::new(Kind::Secret, namespace, &reference.name);
            // Without a grant, the policy itself is invalid.
            grants::check(reader, self.ingress, &key, &annotation_field(SECRET)).is_ok()
                && certificates::data(reader, &key).is_some_and(|data| data.get("ca.crl").is_some())
        })
    }

    /// These are policies of their own, because `satisfy: any` does not excuse a certificate.
    pub fn add_policies(&self, paths: &[Path<'_>], targets: &[Value], manifests: &mut Manifests) {
        for (index, (_, auth)) in self.settings.iter().enumerate() {
            let (kind, fields) = match auth {
                ClientAuth::On(spec) => (Kind::AccessPolicy, to_fields(&self.policy(spec, paths))),
                ClientAuth::Off if index == 0 => (Kind::RoutePolicy, to_fields(&no_certificate())),
                ClientAuth::Off | ClientAuth::Invalid => continue,
            };
            let suffix = if index == 0 { "-mtls" } else { "-own-mtls" };
            manifests.add_policy(kind, suffix, targets, &fields, annotation_field(SECRET));
        }
    }

    fn policy(&self, spec: &ClientCertificate, paths: &[Path<'_>]) -> AccessPolicySpec {
        let mut spec = spec.clone();
        for reference in &mut spec.ca_certificate_refs {
            reference
                .namespace
                .take_if(|namespace| **namespace == *self.ingress.namespace);
        }
        // A CA has no client certificate, and the host's own certificate must still be renewed.
        let challenges = paths
            .iter()
            .map(|path| path.text)
            .filter(|text| text.starts_with(ACME_PREFIX) && is_plain_path(text));
        AccessPolicySpec {
            client_certificate: Some(spec),
            except_paths: Some(challenges.take(MAX_EXCEPTED).map(Into::into).collect()),
            ..AccessPolicySpec::default()
        }
    }
}

/// As in ingress-nginx, a canary has no say over its host.
fn settings_of<'a>(ingress: &AdmittedIngress<'a>, host: &str) -> Option<Settings<'a>> {
    let auth = ingress.annotations.client_auth.as_deref()?;
    let has_say = ingress.annotations.canary.is_none() && ingress.has_rule_for(host);
    has_say.then_some((ingress.key, auth))
}

fn no_certificate() -> RoutePolicySpec {
    let remove = [
        "ssl-client-subject-dn",
        "ssl-client-issuer-dn",
        "ssl-client-cert",
    ];
    let verify = PolicyHeader {
        name: "ssl-client-verify".into(),
        value: "NONE".into(),
    };
    RoutePolicySpec {
        request_headers: Some(HeaderPolicy {
            set: Some(vec![verify]),
            add: None,
            remove: Some(remove.map(Into::into).into()),
        }),
        ..RoutePolicySpec::default()
    }
}
