//! Lowers the paths that one Ingress has on one host to manifests.

use std::collections::HashSet;
use std::mem;

use propylon_crds::policy::BackendPolicySpec;
use propylon_crds::spec::{
    self, BackendRef, Filter, HttpMatch, ListenerSetSpec, NoMatch, ParentRef, Redirect, RouteSpec,
    Rule,
};
use propylon_crds::{FieldPath, GATEWAY_GROUP, Kind};
use serde_json::Value;

use super::admitted::AdmittedIngress;
use super::annotation_parser::annotation_field;
use super::auth_lowering;
use super::auth_route::OwnHost;
use super::canary::Canary;
use super::host_client_auth::{self, HostClientAuth};
use super::host_status::HostStatuses;
use super::listeners::HostListeners;
use super::paths::{Path, path_match};
use super::referring_policies;
use super::snippet::host::Plans;
use super::tls::HostTls;
use super::waf::Firewall;
use super::{acme, backends, forwarding, redirects, rewrites};
use crate::db::reader::Reader;
use crate::output::generated::{self, Manifest, Manifests, RuleGroup, to_fields, to_json};
use crate::output::ids::VirtualHostId;
use crate::syntax::hostname;

const HSTS_NAME: &str = "Strict-Transport-Security";
const HSTS: &str = "max-age=31536000; includeSubDomains";

/// What all the Ingresses of a host share.
pub(crate) struct Host<'a> {
    pub id: &'a VirtualHostId,
    /// The host as its requests name it, which may be by an alias.
    pub name: &'a str,
    pub ingresses: &'a [AdmittedIngress<'a>],
    /// The paths that each of the `ingresses` gets.
    pub assigned: &'a [Vec<Path<'a>>],
    pub listeners: &'a HostListeners<'a>,
    pub tls: &'a HostTls,
    pub client_auth: Option<host_client_auth::Settings<'a>>,
    pub snippets: Plans,
    /// The text of every path.
    pub paths: HashSet<&'a str>,
}

pub(crate) fn lower(
    reader: &Reader<'_>,
    host: &Host<'_>,
    ingress: &AdmittedIngress<'_>,
    paths: &[Path<'_>],
    statuses: &mut HostStatuses,
) -> Manifests {
    let mut lowering = Lowering {
        reader,
        host,
        ingress,
        statuses,
        manifests: Manifests::default(),
        snippet_rules: Vec::new(),
    };
    lowering.lower(paths);
    lowering.manifests
}

struct Lowering<'a> {
    reader: &'a Reader<'a>,
    host: &'a Host<'a>,
    ingress: &'a AdmittedIngress<'a>,
    statuses: &'a mut HostStatuses,
    manifests: Manifests,
    snippet_rules: Vec<RuleGroup>,
}

impl Lowering<'_> {
    fn lower(&mut self, paths: &[Path<'_>]) {
        let annotations = self.ingress.annotations;
        let mut access = annotations.access_policy.clone();
        let mut is_refused = !annotations.refusals.is_empty();
        let plan = self.host.snippets.get(self.ingress.key);
        is_refused |= plan.is_some_and(|plan| plan.is_closed);
        if let Some(auth) = &annotations.auth
            && !paths.is_empty()
        {
            let key = self.ingress.key;
            let own = OwnHost {
                id: self.host.id,
                name: self.host.name,
                ingress: self.ingress,
                assigned: self.host.assigned,
            };
            match auth_lowering::lower(self.reader, auth, &own, &mut self.manifests) {
                Ok(external) => access.get_or_insert_default().external = Some(external),
                Err(fault) => {
                    self.statuses.of(key).refuse(&fault);
                    is_refused = true;
                }
            }
        }
        let firewall = Firewall::of(self.reader, self.ingress).unwrap_or_else(|fault| {
            self.statuses.of(self.ingress.key).refuse(&fault);
            is_refused = true;
            None
        });
        let client_auth = HostClientAuth::of(self.host.client_auth, self.ingress);
        is_refused |= !client_auth.check(self.reader, paths, self.statuses);
        if is_refused {
            self.manifests = Manifests::default();
        }
        let mut targets = self.add_routes(paths, false, is_refused);
        targets.extend(self.add_routes(paths, true, is_refused));
        if let Some(port) = self.host.tls.port
            && self.host.tls.passthrough.as_ref() == Some(self.ingress.key)
        {
            // Without a route, this listener closes the host's connections.
            self.add_passthrough_listener(port);
            if let Err(fault) = self.ingress.policies.check_passthrough(firewall.is_some()) {
                self.statuses.of(self.ingress.key).refuse(&fault);
            } else if !is_refused {
                targets.extend(self.add_passthrough_route(paths));
            }
        }
        self.manifests.policy_targets.clone_from(&targets);
        if let Some(plan) = plan {
            plan.add_manifests(mem::take(&mut self.snippet_rules), &mut self.manifests);
        }
        if is_refused {
            return;
        }
        // nginx asks for a certificate even before a snippet's `return`.
        let with_snippets = self.manifests.policy_targets.clone();
        client_auth.add_policies(paths, &with_snippets, &mut self.manifests);
        if let Some(firewall) = firewall {
            firewall.add_policy(self.ingress.key, &targets, &mut self.manifests);
        }
        let status = self.statuses.of(self.ingress.key);
        referring_policies::add(self.reader, paths, &targets, &mut self.manifests, status);
        let mut fields = to_fields(&annotations.route_policy);
        fields.extend(forwarding::route_fields(self.ingress, self.host.listeners));
        self.manifests
            .add_policy(Kind::RoutePolicy, "", &targets, &fields, "annotations");
        acme::add_access_policy(&mut self.manifests, access.as_deref(), &targets);
        auth_lowering::add_scheme_headers(self.ingress, &targets, &mut self.manifests);
        if annotations.www_redirect && !paths.is_empty() {
            self.add_www_redirect();
        }
    }

    /// Adds the routes for the default backend, or else those for the other paths. Returns them as
    /// a policy's targets.
    fn add_routes(&mut self, paths: &[Path<'_>], is_default: bool, is_refused: bool) -> Vec<Value> {
        let suffix = if is_default { "-default" } else { "" };
        let paths: Vec<_> = paths
            .iter()
            .filter(|path| path.is_default == is_default)
            .collect();
        let mut groups = Vec::new();
        let mut challenges = Vec::new();
        let mut to_https = Vec::new();
        for path in &paths {
            if is_refused || path.is_closed {
                // A rule without backends keeps its requests from every wider rule.
                groups.push(single_rule(path.field.clone(), path.to_match(), Vec::new()));
            } else if acme::is_exempt(path) {
                challenges.extend(self.rules_after_snippets(path));
            } else {
                groups.extend(self.rules_after_snippets(path));
            }
            if !is_refused && self.redirects_to_https(path) {
                to_https.push(to_json(&path.to_match()));
            }
        }
        if !is_refused && !is_default {
            groups.extend(self.app_root_redirect(&paths));
            groups.extend(self.trailing_slash_redirects(&paths));
        }
        let mut targets = self.manifests.add_routes(suffix, groups, is_default);
        targets.extend(self.manifests.add_routes(acme::SUFFIX, challenges, false));
        let port = self.host.tls.port.unwrap_or(443);
        self.manifests
            .add_redirect(suffix, &to_https, (308, port), is_default);
        targets
    }

    fn redirects_to_https(&self, path: &Path<'_>) -> bool {
        let annotations = self.ingress.annotations;
        let is_wanted = annotations.ssl_redirect.unwrap_or(self.ingress.like_nginx);
        let has_tls = self.host.tls.port.is_some();
        // A certificate must be obtainable before there is one to redirect to.
        (annotations.force_ssl_redirect || (is_wanted && has_tls))
            && !path.text.starts_with(acme::PATH)
    }

    /// Returns `None` if a snippet answers all the path's requests itself.
    fn rules_after_snippets(&mut self, path: &Path<'_>) -> Option<RuleGroup> {
        let group = self.rules_of(path);
        let Some(plan) = self.host.snippets.get(self.ingress.key) else {
            return Some(group);
        };
        let needs_https = self.redirects_to_https(path);
        plan.apply(path, group, needs_https, &mut self.snippet_rules)
    }

    fn rules_of(&mut self, path: &Path<'_>) -> RuleGroup {
        let annotations = self.ingress.annotations;
        let mut filters = Vec::new();
        filters.extend(annotations.cors.as_deref().cloned());
        filters.extend(annotations.redirect.as_deref().cloned());
        if self.ingress.like_nginx && self.host.tls.port.is_some() && !self.sets_own_hsts() {
            filters.push(Filter {
                r#type: "ResponseHeaderModifier".into(),
                response_header_modifier: Some(generated::set_header(HSTS_NAME, HSTS)),
                ..Filter::default()
            });
        }
        if let Some(redirect) = &annotations.redirect {
            let written = &self.ingress.ingress.annotations;
            let mut group = single_rule(path.field.clone(), path.to_match(), filters);
            group.policies.extend(redirects::policy(
                redirect,
                written,
                self.ingress.like_nginx,
            ));
            return group;
        }
        if let Some((filter, policy)) = rewrites::redirect(path) {
            filters.push(filter);
            let mut group = single_rule(path.field.clone(), path.to_match(), filters);
            group.policies.push(policy);
            return group;
        }
        let mut group = RuleGroup {
            origin: path.field.clone(),
            ..RuleGroup::default()
        };
        rewrites::add(path, &mut filters, &mut group);
        for (each, backend_refs) in self.backends_by_match(path, &mut group) {
            let rule = Rule {
                matches: vec![each],
                filters: filters.clone(),
                backend_refs,
                ..Rule::default()
            };
            group.rules.push(to_json(&rule));
        }
        group
    }

    /// A snippet or `custom-headers` sets it with a policy, which a rule's filter would override.
    fn sets_own_hsts(&self) -> bool {
        let plan = self.host.snippets.get(self.ingress.key);
        plan.is_some_and(|plan| plan.sets_hsts)
            || referring_policies::has_custom_header(self.reader, self.ingress, HSTS_NAME)
    }

    /// The matches that choose between the main backend and its canary, and last the path's own.
    fn backends_by_match(
        &mut self,
        path: &Path<'_>,
        group: &mut RuleGroup,
    ) -> Vec<(HttpMatch, Vec<BackendRef>)> {
        let annotations = self.ingress.annotations;
        let main = self.backend(path, annotations.backend_policy.as_deref());
        let mut backends = Vec::from_iter(main.clone());
        let mut rules = Vec::new();
        if let Some((canary, other)) = self.canary_of(path) {
            if self.ingress.like_nginx {
                group
                    .policies
                    .extend(main.as_ref().map(forwarding::canary_fallback));
            }
            let mut base = path.to_match();
            if self.redirects_to_https(path) {
                // With as many headers as the redirect to HTTPS has, these rules would tie with it.
                base.headers.push(generated::scheme_match("https"));
            }
            for (header, is_canary) in &canary.choices {
                let mut each = base.clone();
                each.headers.push(header.clone());
                let chosen = if *is_canary {
                    vec![other.clone()]
                } else {
                    backends.clone()
                };
                rules.push((each, chosen));
            }
            if let Some(main) = main
                && canary.weight > 0
            {
                let (main_weight, weight) = canary.weights(self.ingress.like_nginx);
                backends = vec![
                    BackendRef {
                        weight: Some(main_weight),
                        ..main
                    },
                    BackendRef {
                        weight: Some(weight),
                        ..other
                    },
                ];
            }
        }
        rules.push((path.to_match(), backends));
        rules
    }

    fn canary_of<'p>(&mut self, path: &Path<'p>) -> Option<(&'p Canary, BackendRef)> {
        let path = path.canary.as_ref()?;
        let annotations = path.ingress.annotations;
        let policy = backends::canary_policy(self.ingress.annotations, annotations);
        let backend = self.backend(path, policy.as_ref())?;
        if !annotations.refusals.is_empty() {
            return None;
        }
        Some((annotations.canary.as_ref()?, backend))
    }

    /// A fault goes to the path's own Ingress, which may be a canary.
    fn backend(
        &mut self,
        path: &Path<'_>,
        policy: Option<&BackendPolicySpec>,
    ) -> Option<BackendRef> {
        match backends::lower(self.reader, path, policy, &mut self.manifests) {
            Ok(backend) => {
                if let Err(fault) =
                    forwarding::check_plain_text(self.reader, path, policy, &backend)
                {
                    self.statuses.of(path.ingress.key).warn(&fault);
                }
                Some(backend)
            }
            Err(fault) => {
                self.statuses.of(path.ingress.key).add_unresolved(&fault);
                None
            }
        }
    }

    /// Redirects `/` to the app's root. Only the host's first Ingress with that annotation does.
    fn app_root_redirect(&self, paths: &[&Path<'_>]) -> Option<RuleGroup> {
        let root = self.ingress.annotations.app_root.as_ref()?;
        let first = self
            .host
            .ingresses
            .iter()
            .find(|each| each.annotations.app_root.is_some())?;
        let has_exact_root = paths
            .iter()
            .any(|path| path.is_exact && path.regex.is_none() && path.text == "/");
        if paths.is_empty() || has_exact_root || first.key != self.ingress.key {
            return None;
        }
        Some(path_redirect(annotation_field("app-root"), "/", root, 302))
    }

    /// Like nginx, redirects `/docs` to `/docs/` if the host has only the latter.
    fn trailing_slash_redirects(&self, paths: &[&Path<'_>]) -> Vec<RuleGroup> {
        if !self.ingress.like_nginx {
            return Vec::new();
        }
        let mut literal: Vec<_> = paths.iter().filter(|path| path.regex.is_none()).collect();
        literal.sort_by_key(|path| path.text);
        literal.dedup_by_key(|path| path.text);
        let mut groups = Vec::new();
        for path in literal {
            if let Some(bare) = path.text.strip_suffix('/')
                && !bare.is_empty()
                && !self.host.paths.contains(bare)
            {
                groups.push(path_redirect(path.field.clone(), bare, path.text, 301));
            }
        }
        groups
    }

    fn add_www_redirect(&mut self) {
        let host = &self.host.id.host;
        if !hostname::is_precise(host) || self.host.name != host {
            return;
        }
        let other = match host.strip_prefix("www.") {
            Some(bare) => bare.into(),
            None => format!("www.{host}"),
        };
        let filter = generated::redirect_filter(Redirect {
            hostname: Some(host.clone()),
            status_code: Some(308),
            ..Redirect::default()
        });
        let rule = Rule::<HttpMatch> {
            filters: vec![filter],
            ..Rule::default()
        };
        let route = RouteSpec {
            hostnames: vec![other],
            rules: vec![rule],
            ..RouteSpec::default()
        };
        let manifest = Manifest {
            kind: Kind::HttpRoute,
            suffix: "-www".into(),
            spec: to_json(&route),
            is_low_priority: true,
        };
        self.manifests
            .push(manifest, vec![annotation_field("from-to-www-redirect")]);
    }

    fn add_passthrough_listener(&mut self, port: u16) {
        let listener = spec::Listener {
            name: "tls".into(),
            port,
            protocol: "TLS".into(),
            hostname: Some(self.host.id.host.clone()),
            tls: Some(spec::ListenerTls {
                mode: Some("Passthrough".into()),
                ..spec::ListenerTls::default()
            }),
            ..spec::Listener::default()
        };
        let set = ListenerSetSpec {
            parent_ref: generated::parent_ref(&self.host.id.gateway, &self.ingress.key.namespace),
            listeners: vec![listener],
        };
        self.manifests.add(
            Kind::ListenerSet,
            PASSTHROUGH,
            to_json(&set),
            annotation_field("ssl-passthrough"),
        );
    }

    /// Connections go to the backend of `/`, or else of the first path. Returns the route as a
    /// policy's target.
    fn add_passthrough_route(&mut self, paths: &[Path<'_>]) -> Option<Value> {
        let path = paths
            .iter()
            .find(|path| path.text == "/")
            .or(paths.first())?;
        let backend = backends::lower(self.reader, path, None, &mut self.manifests).ok()?;
        let parent = ParentRef {
            group: Some(GATEWAY_GROUP.into()),
            kind: Some(Kind::ListenerSet.name().into()),
            name: generated::name_of(PASSTHROUGH),
            ..ParentRef::default()
        };
        let rule = Rule::<NoMatch> {
            backend_refs: vec![backend],
            ..Rule::default()
        };
        let route = RouteSpec {
            parent_refs: vec![parent],
            rules: vec![rule],
            ..RouteSpec::default()
        };
        self.manifests
            .add(Kind::TlsRoute, PASSTHROUGH, to_json(&route), &path.field);
        Some(generated::target(Kind::TlsRoute, PASSTHROUGH, None))
    }
}

/// The suffix of the ListenerSet and the TLSRoute for TLS passthrough.
const PASSTHROUGH: &str = "-passthrough";

fn single_rule(origin: FieldPath, each: HttpMatch, filters: Vec<Filter>) -> RuleGroup {
    let rule = Rule {
        matches: vec![each],
        filters,
        ..Rule::default()
    };
    RuleGroup {
        origin,
        rules: vec![to_json(&rule)],
        policies: Vec::new(),
    }
}

fn path_redirect(origin: FieldPath, from: &str, to: &str, status: u16) -> RuleGroup {
    let filter = generated::redirect_filter(Redirect {
        path: Some(generated::replace_full_path(to)),
        status_code: Some(status),
        ..Redirect::default()
    });
    single_rule(origin, path_match("Exact", from), vec![filter])
}
