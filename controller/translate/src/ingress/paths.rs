//! The paths of a host's Ingresses, and which Ingress gets each.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use k8s_openapi::api::networking::v1::IngressBackend;
use propylon_crds::FieldPath;
use propylon_crds::spec::{self, HttpMatch};

use super::admitted::AdmittedIngress;
use super::host_status::{HostStatus, HostStatuses};
use super::parsed::is_default_for;
use crate::syntax::fault::Fault;
use crate::syntax::path::is_plain_path;
use crate::syntax::regex::{self, covering_regex, regex_fault};

#[derive(Clone)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(crate) struct Path<'a> {
    pub ingress: &'a AdmittedIngress<'a>,
    pub field: FieldPath,
    pub text: &'a str,
    pub is_exact: bool,
    pub is_implementation_specific: bool,
    /// Whether it stands for the `defaultBackend`.
    pub is_default: bool,
    /// Set if the text is taken for a regex.
    pub regex: Option<String>,
    /// Its text is invalid, so `regex` is a wider one that answers 500. That keeps its requests
    /// from paths that are less protected.
    pub is_closed: bool,
    pub backend: &'a IngressBackend,
    /// The same path of a canary Ingress.
    pub canary: Option<Box<Path<'a>>>,
}

impl<'a> Path<'a> {
    fn new(
        ingress: &'a AdmittedIngress<'a>,
        field: FieldPath,
        text: &'a str,
        backend: &'a IngressBackend,
    ) -> Self {
        Self {
            ingress,
            field,
            text,
            is_exact: false,
            is_implementation_specific: false,
            is_default: false,
            regex: None,
            is_closed: false,
            backend,
            canary: None,
        }
    }

    fn all(ingress: &'a AdmittedIngress<'a>, host: &str) -> Vec<Self> {
        let spec = &ingress.ingress.spec;
        let mut all = Vec::new();
        for (number, rule) in spec.rules.iter().flatten().enumerate() {
            if rule.host.as_deref().unwrap_or_default() != host {
                continue;
            }
            for (index, path) in rule.http.iter().flat_map(|http| &http.paths).enumerate() {
                let field = FieldPath::of_item("rules", number).item("http.paths", index);
                let text = path
                    .path
                    .as_deref()
                    .filter(|text| !text.is_empty())
                    .unwrap_or("/");
                all.push(Self {
                    is_exact: path.path_type == "Exact",
                    is_implementation_specific: path.path_type == "ImplementationSpecific",
                    ..Self::new(ingress, field, text, &path.backend)
                });
            }
        }
        if let Some(backend) = &spec.default_backend
            && is_default_for(ingress.ingress, host, ingress.like_nginx)
        {
            all.push(Self {
                is_default: true,
                ..Self::new(ingress, "defaultBackend".into(), "/", backend)
            });
        }
        all
    }

    /// A `rewrite-target` that equals its path does not, because it is no rewrite.
    fn asks_for_regexes(&self) -> bool {
        let annotations = self.ingress.annotations;
        let target = annotations.rewrite_target.as_deref();
        !self.is_default
            && (annotations.use_regex || target.is_some_and(|target| target != self.text))
    }

    /// Decides whether the text is a regex, and checks it. Returns `None` if the path is dropped.
    fn parse(mut self, host_has_regexes: bool, status: &mut HostStatus) -> Option<Self> {
        if self.is_default {
            return Some(self);
        }
        let text = self.text;
        if self.ingress.like_nginx && host_has_regexes {
            // One Ingress with regexes makes ingress-nginx read all of the host's paths as regexes.
            self.regex = Some(format!("(?i)(?:{text}).*"));
        } else if self.ingress.has_regexes() && !self.is_exact && text.contains(regex::is_operator)
        {
            self.regex = Some(text.into());
        }
        let Err(fault) = self.check() else {
            return Some(self);
        };
        if !self.ingress.is_protected() {
            status.refuse(&fault);
            return None;
        }
        let (stem, wider) = covering_regex(text);
        let effect = format!(
            "It is guarded, so paths that start with {stem:?} answer 500 until \
            it is mended."
        );
        status.refuse(&fault.with_effect(&effect));
        self.regex = Some(wider);
        self.is_closed = true;
        Some(self)
    }

    fn check(&self) -> Result<(), Fault> {
        let text = self.text;
        let message = match &self.regex {
            Some(whole) => match regex::check_within(text, whole) {
                Ok(()) => return Ok(()),
                Err(error) => regex_fault(text, &error),
            },
            None if is_plain_path(text) => return Ok(()),
            None => format!(
                "{text:?} cannot match. If it is a regex, add the annotation \
                use-regex."
            ),
        };
        Err(Fault::new("InvalidPath", self.field.field("path"), message))
    }

    fn type_and_value(&self) -> (&'static str, &str) {
        match (&self.regex, self.text.trim_end_matches('/')) {
            (Some(pattern), _) => ("RegularExpression", pattern),
            _ if self.is_exact => ("Exact", self.text),
            (None, "") => ("PathPrefix", "/"),
            (None, prefix) => ("PathPrefix", prefix),
        }
    }

    pub fn to_match(&self) -> HttpMatch {
        let (r#type, value) = self.type_and_value();
        path_match(r#type, value)
    }
}

pub(crate) fn path_match(r#type: &str, value: &str) -> HttpMatch {
    HttpMatch {
        path: spec::PathMatch {
            r#type: Some(r#type.into()),
            value: Some(value.into()),
        },
        ..HttpMatch::default()
    }
}

/// The paths that each of the `ingresses` gets, in the same order. Of equal paths the oldest
/// Ingress's is kept, and default backends come after all other paths.
pub(crate) fn assign<'a>(
    host: &str,
    ingresses: &'a [AdmittedIngress<'a>],
    statuses: &mut HostStatuses,
) -> Vec<Vec<Path<'a>>> {
    let mut candidates = Vec::new();
    for (index, ingress) in ingresses.iter().enumerate() {
        if ingress.annotations.canary.is_none() {
            candidates.extend(
                Path::all(ingress, host)
                    .into_iter()
                    .map(|path| (index, path)),
            );
        }
    }
    candidates.sort_by_key(|(_, path)| path.is_default);
    let has_regexes = candidates.iter().any(|(_, path)| path.asks_for_regexes());

    let mut assigned: Vec<Vec<Path<'a>>> = ingresses.iter().map(|_| Vec::new()).collect();
    let mut winners = HashMap::new();
    for (index, path) in candidates {
        let status = statuses.of(path.ingress.key);
        let Some(path) = path.parse(has_regexes, status) else {
            continue;
        };
        let (r#type, value) = path.type_and_value();
        match winners.entry((r#type, value.to_owned())) {
            Entry::Vacant(entry) => {
                entry.insert((path.ingress, path.field.clone()));
                if let Some(paths) = assigned.get_mut(index) {
                    paths.push(path);
                }
            }
            Entry::Occupied(entry) => {
                let (winner, field) = entry.get();
                report_duplicate(&path, winner, field, status);
            }
        }
    }
    for canary in ingresses
        .iter()
        .filter(|each| each.annotations.canary.is_some())
    {
        for path in Path::all(canary, host) {
            attach_canary(path, &mut assigned, statuses.of(canary.key));
        }
    }
    assigned
}

fn report_duplicate(
    path: &Path<'_>,
    winner: &AdmittedIngress<'_>,
    field: &FieldPath,
    status: &mut HostStatus,
) {
    let key = winner.key;
    if path.ingress.is_protected() && !winner.is_protected() {
        let message = format!(
            "{field} of {key} has the same host and path, comes first, and is \
            not protected. Remove one."
        );
        status.refuse(&Fault::new("ProtectionBypassed", &path.field, message));
    } else if !path.is_default {
        let message = format!(
            "{field} of {key} has the same host and path, and comes first. \
            Remove one."
        );
        status.warn(&Fault::new("Shadowed", &path.field, message));
    }
}

fn attach_canary<'a>(canary: Path<'a>, assigned: &mut [Vec<Path<'a>>], status: &mut HostStatus) {
    let main = assigned.iter_mut().flatten().find(|main| {
        // Another namespace must not be able to draw off an Ingress's traffic.
        main.ingress.key.namespace == canary.ingress.key.namespace
            && main.text == canary.text
            && main.is_default == canary.is_default
            && main.canary.is_none()
    });
    if let Some(main) = main {
        let key = main.ingress.key;
        status.main_ingresses.insert(key.clone());
        let policies = &canary.ingress.policies;
        match policies.check_canary_of(key, &main.ingress.policies) {
            Ok(()) => main.canary = Some(Box::new(canary)),
            Err(fault) => status.refuse(&fault),
        }
    } else if !canary.is_default {
        let message = "a canary needs an Ingress in its namespace with the same host and path, \
            and with no other canary.";
        status.refuse(&Fault::new("NoMainIngress", canary.field, message));
    }
}
