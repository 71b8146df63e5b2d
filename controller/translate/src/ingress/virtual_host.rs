//! Lowers all the Ingresses of one host, at one Gateway, to derived objects.

use std::sync::Arc;

use propylon_crds::spec::ObjectRef;
use propylon_crds::{Body, Key, Kind, Object};
use propylon_ir::{self as ir, Resource};
use serde_json::Value;

use super::admitted::AdmittedIngress;
use super::host_status::{HostStatus, HostStatuses};
use super::listeners::HostListeners;
use super::rules::{self, Host};
use super::snippet;
use super::tls::{HostTls, IngressCertificate};
use super::{aliases, host_client_auth, nginx_order, not_found, paths};
use crate::db::reader::Reader;
use crate::db::task_output::Output;
use crate::output::generated::{self, Manifests};
use crate::output::ids::VirtualHostId;
use crate::output::scope::Scope;
use crate::refs::certificates;

/// This is added to the creation time of a low-priority object. That puts it after every real
/// object, and keeps the order among such objects.
const LOW_PRIORITY_OFFSET: i64 = 1 << 40;

pub struct VirtualHost {
    pub gateway: Key,
    pub host: String,
    /// The same Ingresses, lowered for each other name that the host has.
    pub aliases: Vec<VirtualHost>,
    /// Each Ingress with its parents and its manifests, the oldest first.
    pub ingresses: Vec<(Key, Vec<Key>, Manifests)>,
    pub certificate: Option<IngressCertificate>,
    pub uses_default_certificate: bool,
    statuses: HostStatuses,
}

impl VirtualHost {
    pub(crate) fn lower(reader: &Reader<'_>, id: &Arc<VirtualHostId>) -> Self {
        let mut statuses = HostStatuses::default();
        let listeners = HostListeners::new(reader, &id.gateway, &id.host);
        let admitted = AdmittedIngress::all(reader, id, &listeners, &mut statuses);
        let tls = HostTls::decide(reader, id, &listeners, &admitted, &mut statuses);
        let mut assigned = paths::assign(&id.host, &admitted, &mut statuses);
        nginx_order::break_regex_ties(&mut assigned);
        nginx_order::add_string_prefixes(&mut assigned);
        nginx_order::rank_above_locations(&admitted, &mut assigned);
        let answers_not_found = not_found::owner(reader, id, &admitted, &assigned);
        let mut names = aliases::of_host(reader, id, &admitted, &tls, &mut statuses);
        names.insert(0, id.host.clone());

        let mut lowered = Vec::new();
        for name in names {
            let host = Host {
                id,
                name: &name,
                ingresses: &admitted,
                assigned: &assigned,
                listeners: &listeners,
                tls: &tls,
                client_auth: host_client_auth::of_host(&admitted, &id.host),
                snippets: snippet::host::plan(&id.host, &name, &admitted, &assigned, &mut statuses),
                paths: assigned.iter().flatten().map(|path| path.text).collect(),
            };
            let ingresses = lower_ingresses(reader, &host, answers_not_found, &mut statuses);
            lowered.push(Self {
                gateway: id.gateway.clone(),
                host: name,
                aliases: Vec::new(),
                ingresses,
                certificate: None,
                uses_default_certificate: false,
                statuses: HostStatuses::default(),
            });
        }
        let own = lowered.remove(0);
        Self {
            aliases: lowered,
            certificate: tls.certificate,
            uses_default_certificate: tls.uses_default_certificate,
            statuses,
            ..own
        }
    }
}

fn lower_ingresses(
    reader: &Reader<'_>,
    host: &Host<'_>,
    answers_not_found: Option<&Key>,
    statuses: &mut HostStatuses,
) -> Vec<(Key, Vec<Key>, Manifests)> {
    let mut ingresses = Vec::new();
    for (ingress, paths) in host.ingresses.iter().zip(host.assigned) {
        let mut manifests = rules::lower(reader, host, ingress, paths, statuses);
        if answers_not_found == Some(ingress.key) {
            not_found::add_route(&mut manifests);
        }
        let parents = ingress.admission.parents.clone();
        ingresses.push((ingress.key.clone(), parents, manifests));
    }
    ingresses
}

pub(crate) fn translate(reader: &Reader<'_>, id: &Arc<VirtualHostId>) -> (HostStatuses, Output) {
    let VirtualHost {
        gateway,
        host,
        aliases,
        ingresses,
        certificate,
        mut statuses,
        ..
    } = VirtualHost::lower(reader, id);
    // The Gateway's name keeps apart the objects of an Ingress that moves from one to another.
    let stem = format!("{host}@{}.{}", gateway.name, gateway.namespace);
    let mut derived = derive(reader, &host, &stem, ingresses, &mut statuses);
    for alias in aliases {
        let stem = format!("{}@{stem}", alias.host);
        derived.extend(derive(
            reader,
            &alias.host,
            &stem,
            alias.ingresses,
            &mut statuses,
        ));
    }
    let mut output = Output {
        derived: derived.into(),
        ..Output::default()
    };
    if let Some(certificate) = certificate
        && let Some(certificate) = resolve(reader, &certificate, statuses.of(&certificate.ingress))
    {
        let name = if host.is_empty() { "*" } else { &host };
        let resource = Resource::Certificate(Arc::new(certificate));
        output
            .resources
            .push((Scope::Gateway(gateway), name.into(), resource));
    }
    (statuses, output)
}

/// The objects for one name of a host. Their names start with `stem`.
fn derive(
    reader: &Reader<'_>,
    host: &str,
    stem: &str,
    ingresses: Vec<(Key, Vec<Key>, Manifests)>,
    statuses: &mut HostStatuses,
) -> Vec<Arc<Object>> {
    let mut derived = Vec::new();
    for (ingress, parents, manifests) in ingresses {
        let created = reader
            .object(&ingress)
            .map_or(0, |object| object.meta.created);
        let parents: Vec<_> = parents
            .iter()
            .map(|parent| generated::parent(parent, &ingress.namespace))
            .collect();
        for (manifest, origins) in manifests.all.iter().zip(manifests.origins) {
            let full_stem = ingress.derive(manifest.kind, stem);
            let spec = manifest.spec(&full_stem.name, &[host], &parents);
            let key = ingress.derive(manifest.kind, &format!("{stem}{}", manifest.suffix));
            let mut object = Object::from_fields(key.clone(), &Value::from_iter([("spec", spec)]));
            object.meta.created = created;
            if manifest.is_low_priority {
                object.meta.created += LOW_PRIORITY_OFFSET;
            }
            if let Body::Route(route) = &mut object.body {
                let target = generated::target(manifest.kind, &manifest.suffix, None);
                route.one_label = true;
                route.has_ingress_policies = manifests.policy_targets.contains(&target);
            }
            mark_permitted(&mut object, &manifests.permitted_services);
            statuses.of(&ingress).derived.push((key, origins));
            derived.push(Arc::new(object));
        }
    }
    derived
}

fn mark_permitted(policy: &mut Object, permitted: &[(Kind, Key)]) {
    let mut references = Vec::new();
    match &mut policy.body {
        Body::AccessPolicy(spec) => {
            references.extend(spec.external.as_mut().map(|each| &mut each.backend_ref));
        }
        Body::RoutePolicy(spec) => {
            let rules = spec.error_pages.iter_mut().flatten();
            references.extend(rules.filter_map(|rule| rule.backend_ref.as_mut()));
        }
        Body::ExtensionPolicy(spec) => {
            references.extend(spec.extensions.iter_mut().map(|each| &mut each.backend_ref));
        }
        _ => {}
    }
    for reference in references {
        if let Some(namespace) = &reference.namespace {
            let service = Key::new(Kind::Service, namespace, &reference.name);
            reference.is_permitted = permitted.contains(&(policy.key.kind, service));
        }
    }
}

fn resolve(
    reader: &Reader<'_>,
    certificate: &IngressCertificate,
    status: &mut HostStatus,
) -> Option<ir::Certificate> {
    let ingress = &certificate.ingress;
    let reference = ObjectRef {
        name: certificate.secret.clone(),
        ..ObjectRef::default()
    };
    let field = certificate.field.field("secretName");
    match certificates::certificate(reader, ingress, &reference, &field, "InvalidCertificateRef") {
        Ok(certificate) => Some(certificate),
        Err(fault) if certificates::is_broken(reader, ingress, &reference) => {
            status.add_unresolved(&certificates::with_last_good(fault));
            Some(ir::Certificate::last_good())
        }
        Err(fault) => {
            status.add_unresolved(&fault);
            None
        }
    }
}
