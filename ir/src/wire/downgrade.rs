//! Rewrites a resource for a proxy that is older than its controller.
//!
//! A field that only improves service is left out, so that the old proxy goes on serving. One that
//! protects traffic is put in terms that the old proxy knows, and if there are none, the resource
//! is sent closed.

use std::sync::Arc;

use crate::{
    AuthRequest, BodyMode, Extension, ExternalAuth, Match, Policy, Resource, Route, Rule, SameSite,
    Satisfy,
};

/// An Ingress with `auth-url` sets these. They only describe the request, and version 0 has served
/// such Ingresses without them.
const DESCRIPTIVE_HEADERS: [&str; 4] = [
    "x-auth-request-redirect",
    "x-forwarded-scheme",
    "x-scheme",
    "x-sent-from",
];

pub(super) fn to_version(resource: &Resource, version: u32) -> Resource {
    let mut resource = resource.clone();
    if version == 0 {
        to_version_0(&mut resource);
    }
    resource
}

fn to_version_0(resource: &mut Resource) {
    match resource {
        Resource::Policy(policy) => match Arc::make_mut(policy) {
            Policy::Access(access) if access.client_certificate.is_some() => {
                *policy = Arc::new(Policy::Closed);
            }
            Policy::Access(access) if access.external.as_ref().is_some_and(asks_differently) => {
                *policy = Arc::new(Policy::Closed);
            }
            Policy::Access(access) => {
                if let Some(external) = &mut access.external {
                    external_auth_to_version_0(external);
                }
                // Version 0 always forwards credentials.
                access.forward_credentials = false;
                // Without these two, it only refuses more.
                access.satisfy = Satisfy::All;
                access.methods.clear();
                if let Some(oidc) = &mut access.oidc {
                    oidc.parameters.clear();
                    oidc.cookie_domain = None;
                }
            }
            // A backend may trust a header that the gateway replaces or removes.
            Policy::RoutePolicy(route)
                if route
                    .request_headers
                    .iter()
                    .any(|(name, each)| each.remove && !is_descriptive(name)) =>
            {
                *policy = Arc::new(Policy::Closed);
            }
            // Version 0 would take the query for a part of the path.
            Policy::RoutePolicy(route)
                if (route.rewrite.as_ref()).is_some_and(|each| each.replacement.contains('?')) =>
            {
                *policy = Arc::new(Policy::Closed);
            }
            Policy::RoutePolicy(route)
                if (route.rate_limit_service.as_ref()).is_some_and(|each| !each.fail_open) =>
            {
                *policy = Arc::new(Policy::Closed);
            }
            Policy::RoutePolicy(route) => {
                route.rate_limit_service = None;
                route.redirect = None;
                route.max_requests_per_client = None;
                route.request_headers.clear();
                route.response_headers.clear();
                route.error_pages = None;
            }
            Policy::Extensions(all) if all.iter().any(|each| is_new(each) && !each.fail_open) => {
                *policy = Arc::new(Policy::Closed);
            }
            Policy::Extensions(all) => all.retain(|each| !is_new(each)),
            Policy::Closed => {}
        },
        Resource::Route(route) => {
            let route = Arc::make_mut(route);
            move_closed_matches(route);
            clear_forwarding(route);
            remove_pickers(route);
        }
        Resource::Listener(listener) => {
            let listener = Arc::make_mut(listener);
            if let Some(frontend) = &mut listener.frontend {
                frontend.connections_per_client = None;
                frontend.http3 = None;
                frontend.advertised_port = None;
                frontend.accept_request_id = None;
                frontend.default_certificate = None;
                frontend.forward_original_path = None;
                if let Some(log) = &mut frontend.access_log {
                    log.fields.clear();
                    log.service = None;
                }
                // Version 0 speaks only gRPC to a collector.
                frontend
                    .tracing
                    .take_if(|tracing| tracing.over_http.take() == Some(true));
            }
            listener.closed |= std::mem::take(&mut listener.keeps_certificates)
                && listener.certificates.is_empty();
        }
        Resource::Endpoints(endpoints) => {
            let serving = &mut Arc::make_mut(endpoints).serving;
            // Version 0 cannot check an identity.
            serving.retain(|endpoint| endpoint.identity.is_none());
            for endpoint in serving {
                *endpoint = endpoint.address.into();
            }
        }
        Resource::Gateway(gateway) => {
            let gateway = Arc::make_mut(gateway);
            // Version 0 knows only a single server. It counts alone, as it does while that is down.
            gateway.store.take_if(|store| store.discovery.is_some());
            gateway.joins_mesh = false;
        }
        Resource::Grants(grants) => Arc::make_mut(grants).0.retain(|grant| !grant.pool),
        Resource::Backend(_)
        | Resource::Certificate(_)
        | Resource::Mesh(_)
        | Resource::Fleet(_) => {}
    }
}

/// Version 0 has HTTP/2 only for a whole route.
fn clear_forwarding(route: &mut Route) {
    let mut forwarding = route.rules.iter().filter(|rule| !rule.backends.is_empty());
    route.grpc |= route.rules.iter().any(|rule| rule.http2) && forwarding.all(|rule| rule.http2);
    for rule in &mut route.rules {
        rule.forward_original_path = false;
        rule.accept_request_id = false;
        rule.http2 = false;
        let sessions = rule
            .backends
            .iter_mut()
            .filter_map(|each| each.session.as_mut());
        for cookie in sessions.filter_map(|session| session.cookie.as_mut()) {
            cookie.domain = None;
            cookie.same_site = SameSite::Lax;
        }
    }
}

/// To version 0, it is as if every picker had failed.
fn remove_pickers(route: &mut Route) {
    for backend in route.rules.iter_mut().flat_map(|rule| &mut rule.backends) {
        if let Some(picker) = backend.picker.take() {
            backend.required_grant = None;
            backend.backend.take_if(|_| !picker.fail_open);
        }
    }
}

/// Whether it needs more of the protocol than version 0 speaks.
fn is_new(extension: &Extension) -> bool {
    extension.request_body != BodyMode::Streamed
        || extension.response_body != BodyMode::Streamed
        || extension.max_buffered_body.is_some()
        || extension.allow_mode_override
        || !extension.attributes.is_empty()
        || !extension.metadata_namespaces.is_empty()
}

fn is_descriptive(header: &str) -> bool {
    DESCRIPTIVE_HEADERS.contains(&header)
}

/// Whether the service could decide otherwise if it were asked as version 0 asks.
fn asks_differently(auth: &ExternalAuth) -> bool {
    auth.method.is_some()
        || matches!(&auth.request, AuthRequest::Get(target) if target.contains("${"))
        || !auth.request_headers.keys().all(|name| is_descriptive(name))
}

/// Version 0 takes only a whole URL without variables to sign in at, and always adds `rd`. Without
/// one, the client gets the 401.
fn external_auth_to_version_0(auth: &mut ExternalAuth) {
    auth.host = None;
    auth.request_headers.clear();
    auth.sign_in_parameter = None;
    let Some(url) = auth.sign_in.take() else {
        return;
    };
    let (start, query) = url.split_once('?').unwrap_or((&url, ""));
    if start.starts_with('/') || start.contains("${") {
        return;
    }
    let kept: Vec<_> = query
        .split('&')
        .filter(|pair| !pair.is_empty() && !pair.starts_with("rd=") && !pair.contains("${"))
        .collect();
    let separator = if kept.is_empty() { "" } else { "?" };
    auth.sign_in = Some(format!("{start}{separator}{}", kept.join("&")));
}

/// Moves them to a last rule, which has no backend and so answers 500.
fn move_closed_matches(route: &mut Route) {
    let mut matches = Vec::new();
    for rule in &mut route.rules {
        let closed = rule.matches.extract_if(.., |each| each.closed);
        matches.extend(closed.map(|each| Match {
            closed: false,
            ..each
        }));
    }
    if !matches.is_empty() {
        route.rules.push(Rule {
            matches,
            ..Rule::default()
        });
    }
}

#[cfg(test)]
mod external_auth_tests {
    use serde_json::{Value, json};

    use super::*;

    /// Returns `None` if the policy is sent closed.
    fn downgraded(mut external: Value) -> Option<Value> {
        external["backend"] = json!("login");
        external["question"] = json!({"get": "/"});
        external["timeoutMs"] = json!(1);
        let access = serde_json::from_value(json!({"external": external})).unwrap();
        let resource = Resource::Policy(Arc::new(Policy::Access(access)));
        let Resource::Policy(policy) = to_version(&resource, 0) else {
            return None;
        };
        match &*policy {
            Policy::Access(access) => Some(json!(access.external)),
            _ => None,
        }
    }

    #[test]
    fn an_old_proxy_goes_on_asking_unless_the_answer_could_differ() {
        let usual = json!({
            "host": "login.test",
            "requestHeaders": {"x-scheme": "${request.scheme}"},
            "signIn": "https://id.test/start?realm=a&rd=${request.uri}",
        });
        let expected = json!({"signIn": "https://id.test/start?realm=a"});
        assert_eq!(downgraded(usual), Some(downgraded(expected).unwrap()));
        assert_eq!(
            downgraded(json!({"requestHeaders": {"x-group": "staff"}})),
            None
        );
        assert_eq!(downgraded(json!({"method": "POST"})), None);
    }
}

#[cfg(test)]
mod service_tests {
    use serde_json::{Value, json};

    use super::*;

    fn downgraded(policy: Value) -> Value {
        let policy = Arc::new(serde_json::from_value(policy).unwrap());
        json!(to_version(&Resource::Policy(policy), 0))
    }

    #[test]
    fn a_service_that_an_old_proxy_cannot_call_counts_as_one_that_is_down() {
        let limits = |open| json!({"shaping": {"rateLimitService": {"failOpen": open}}});
        assert_eq!(downgraded(limits(true)), json!({"shaping": {}}));
        assert_eq!(downgraded(limits(false)), json!("closed"));

        let old = json!({"backend": "old", "events": [], "timeoutMs": 1});
        let extensions = |open| {
            let new = json!({"backend": "new", "events": [], "timeoutMs": 1, "requestBody": "buffered", "failOpen": open});
            json!({"extensions": [old, new]})
        };
        assert_eq!(downgraded(extensions(true)), json!({"extensions": [old]}));
        assert_eq!(downgraded(extensions(false)), json!("closed"));

        let pool = |open| json!({"weight": 1, "backend": "pool", "picker": {"failOpen": open}});
        let mut route = Route::default();
        route.rules.push(Rule {
            backends: serde_json::from_value(json!([pool(true), pool(false)])).unwrap(),
            ..Rule::default()
        });
        remove_pickers(&mut route);
        assert_eq!(
            json!(route.rules[0].backends),
            json!([{"weight": 1, "backend": "pool"}, {"weight": 1}])
        );
    }
}
