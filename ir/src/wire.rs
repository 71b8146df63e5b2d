//! The stream between a controller and a proxy: JSON messages over TLS, each behind a 32-bit
//! length.
//!
//! The proxy sends [`Hello`]. The controller sends a refusal, or a snapshot and then
//! deltas. The proxy answers each with a [`Report`](crate::Report), and only then gets the next.
//!
//! During an upgrade a proxy is older than its controller. It gives its [`VERSION`] in its
//! greeting, and the controller rewrites each resource for that version (`downgrade`). Should a
//! proxy still meet something that it does not know, it serves a substitute that fails closed
//! (`fail_closed`).

mod downgrade;
mod fail_closed;

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{
    Backend, Id, Kind, Location, Name, Refusal, Resource, Route, Update, is_default,
    with_secrets_exposed,
};

/// The version of the resources. Each release that adds to them adds one, and a step to
/// `downgrade`.
pub const VERSION: u32 = 1;
/// The name in the controller's certificate. It is fixed, since only our own CA vouches for it.
pub const SERVER_NAME: &str = "controller.propylon.internal";
/// The audience of a proxy's ServiceAccount token.
pub const AUDIENCE: &str = "propylon.dev";
/// The controller sends an empty update after this much silence.
pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// Either side gives the other up after this much silence.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
/// The longest message that a proxy takes.
pub const MAX_UPDATE: usize = 1 << 30;
/// The longest message that a controller takes.
pub const MAX_REPORT: usize = 1 << 16;

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub token: String,
    /// The proxy's [`VERSION`]. The first release sends none, and is version 0.
    #[serde(default)]
    pub version: u32,
    /// With this, the stream is the mesh's, which [`mesh_wire`](crate::mesh_wire) describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mesh: Option<MeshHello>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MeshHello {
    /// A certificate signing request, as PEM. Only its key is used.
    pub signing_request: String,
    /// Otherwise it is a Gateway's proxy, which gets only credentials.
    pub is_sidecar: bool,
    /// A Gateway's proxy asks for its identity in the fleet, and not for that in the mesh.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_for_fleet: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Message<B: Default> {
    /// Why the controller will not serve this proxy.
    #[serde(skip_serializing_if = "Option::is_none")]
    refusal: Option<String>,
    version: u64,
    #[serde(skip_serializing_if = "is_default")]
    snapshot: bool,
    #[serde(skip_serializing_if = "is_default")]
    location: Location,
    /// Kind, name and body. The kind is text, so that one which a proxy does not know is refused
    /// alone.
    changes: Vec<(Value, Name, B)>,
}

/// Encodes an update for a proxy of this version.
pub fn encode(update: &Update, version: u32) -> serde_json::Result<Vec<u8>> {
    let message = to_message(update, version);
    with_secrets_exposed(|| serde_json::to_vec(&message))
}

/// The same, as a part of another message.
pub fn encode_nested(update: &Update, version: u32) -> serde_json::Result<Box<RawValue>> {
    let message = to_message(update, version);
    with_secrets_exposed(|| serde_json::value::to_raw_value(&message))
}

fn to_message(update: &Update, version: u32) -> impl Serialize {
    let mut changes = Vec::with_capacity(update.changes.len());
    for (id, body) in &update.changes {
        let body = body
            .as_ref()
            .map(|resource| downgrade::to_version(resource, version));
        changes.push((json!(id.kind), id.name.clone(), body));
    }
    Message {
        refusal: None,
        version: update.version,
        snapshot: update.snapshot,
        location: update.location.clone(),
        changes,
    }
}

pub fn encode_refusal(cause: String) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&Message::<()> {
        refusal: Some(cause),
        ..Message::default()
    })
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DecodeError {
    /// It has only a summary of the parser's error, which could quote a key.
    #[error("a message does not decode: {0}")]
    Malformed(String),
    #[error("the controller refused this proxy: {0}")]
    Refused(String),
}

/// Decodes an update, and lists the resources in it that this version does not understand. Each of
/// those is replaced by one that fails closed.
pub fn decode(bytes: &[u8]) -> Result<(Update, Vec<Refusal>), DecodeError> {
    let message: Message<Option<&RawValue>> = serde_json::from_slice(bytes).map_err(malformed)?;
    if let Some(cause) = message.refusal {
        return Err(DecodeError::Refused(cause));
    }
    let Message {
        version,
        snapshot,
        location,
        ..
    } = message;
    let mut update = Update {
        version,
        snapshot,
        location,
        changes: Vec::new(),
    };
    let mut refused = Vec::new();
    let mut names = Names::default();
    for (kind, name, body) in message.changes {
        let Ok(kind) = Kind::deserialize(&kind) else {
            refused.push(Refusal {
                id: None,
                cause: format!("{kind} {name}: unknown kind"),
            });
            continue;
        };
        let id = Id {
            kind,
            name: names.share(name),
        };
        let Some(body) = body else {
            update.changes.push((id, None));
            continue;
        };
        let mut resource = match strictly(kind, body.get()) {
            Ok(resource) => Some(resource),
            Err(error) => {
                refused.push(Refusal::new(&id, brief(&error)));
                fail_closed::of(kind, body.get())
            }
        };
        if let Some(Resource::Route(route)) = &mut resource {
            names.share_in(Arc::make_mut(route));
        }
        update.changes.push((id, resource));
    }
    Ok((update, refused))
}

/// A message spells each backend's name three times or more, and the proxy need keep only one.
#[derive(Default)]
struct Names(HashSet<Name>);

impl Names {
    fn share_in(&mut self, route: &mut Route) {
        let backends = route.rules.iter_mut().flat_map(|rule| &mut rule.backends);
        for name in route
            .listeners
            .iter_mut()
            .chain(backends.flat_map(|each| &mut each.backend))
        {
            *name = self.share(name.clone());
        }
    }

    fn share(&mut self, name: Name) -> Name {
        if let Some(known) = self.0.get(&name) {
            return known.clone();
        }
        self.0.insert(name.clone());
        name
    }
}

#[allow(clippy::needless_pass_by_value, reason = "it is for `map_err`")]
pub(crate) fn malformed(error: serde_json::Error) -> DecodeError {
    DecodeError::Malformed(brief(&error))
}

/// serde quotes a value of the wrong type, and that could be a key.
fn brief(error: &serde_json::Error) -> String {
    let text = error.to_string();
    match text.split_once(',') {
        Some((unknown, _)) if text.starts_with("unknown ") => unknown.to_owned(),
        _ => format!("unexpected content at column {}", error.column()),
    }
}

fn strictly(kind: Kind, body: &str) -> serde_json::Result<Resource> {
    use serde_json::from_str;
    Ok(match kind {
        Kind::Gateway => Resource::Gateway(from_str(body)?),
        Kind::Listener => Resource::Listener(from_str(body)?),
        // A copy has none of the spare room that parsing leaves in each list.
        Kind::Route => Resource::Route(Arc::new(from_str::<Route>(body)?.clone())),
        Kind::Endpoints => Resource::Endpoints(from_str(body)?),
        Kind::Backend => Resource::Backend(shared_if_plain(from_str(body)?)),
        Kind::Grants => Resource::Grants(from_str(body)?),
        Kind::Policy => Resource::Policy(from_str(body)?),
        Kind::Certificate => Resource::Certificate(from_str(body)?),
        Kind::Mesh => Resource::Mesh(from_str(body)?),
        Kind::Fleet => Resource::Fleet(from_str(body)?),
    })
}

/// Most backends have no settings, and all of those share one value.
fn shared_if_plain(backend: Backend) -> Arc<Backend> {
    static PLAIN: LazyLock<Arc<Backend>> = LazyLock::new(Arc::default);
    if is_default(&backend) {
        return PLAIN.clone();
    }
    Arc::new(backend)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Access, Endpoints, GatewayPolicy, Listener, Match, Path, Policy, Protocol, ProxyHeader,
        Rule,
    };

    fn id(kind: Kind) -> Id {
        Id {
            kind,
            name: "a".into(),
        }
    }

    fn route() -> Resource {
        let matches = vec![Match {
            path: Path::Prefix("/admin".into()),
            ..Match::default()
        }];
        let rules = vec![Rule {
            matches,
            ..Rule::default()
        }];
        Resource::Route(Arc::new(Route {
            listeners: vec!["l".into()],
            rules,
            ..Route::default()
        }))
    }

    #[test]
    fn an_update_survives_the_wire_with_its_defaults_left_off() {
        let changes = vec![(id(Kind::Route), Some(route())), (id(Kind::Backend), None)];
        let update = Update {
            version: 7,
            changes,
            ..Update::default()
        };
        let bytes = encode(&update, VERSION).unwrap();
        assert_eq!(
            str::from_utf8(&bytes).unwrap(),
            r#"{"version":7,"changes":[["Route","a",{"listeners":["l"],"rules":[{"matches":[{"path":{"prefix":"/admin"}}]}]}],["Backend","a",null]]}"#
        );
        assert_eq!(decode(&bytes).unwrap(), (update, vec![]));
    }

    #[test]
    fn what_a_newer_controller_sends_is_refused_alone_and_fails_closed() {
        let rule = json!({"matches": [{"path": {"prefix": "/admin"}}], "login": true,
                          "backends": [{"weight": 1, "backend": "b"}]});
        let message = json!({"version": 2, "changes": [
            ["Route", "a", {"listeners": ["l"], "rules": [rule]}],
            ["Listener", "a", {"port": 80, "protocol": "Http", "login": true}],
            ["Novelty", "a", {}],
            ["Endpoints", "a", {}],
        ]});
        let (update, refused) = decode(message.to_string().as_bytes()).unwrap();
        let listener = Listener {
            closed: true,
            ..Listener::new(80, Protocol::Http, None)
        };
        assert_eq!(
            update.changes,
            [
                (id(Kind::Route), Some(route())),
                (
                    id(Kind::Listener),
                    Some(Resource::Listener(Arc::new(listener)))
                ),
                (
                    id(Kind::Endpoints),
                    Some(Resource::Endpoints(Arc::new(Endpoints::default())))
                ),
            ]
        );
        assert_eq!(
            json!(refused),
            json!([
                "Route a: unknown field `login`",
                "Listener a: unknown field `login`",
                "\"Novelty\" a: unknown kind"
            ])
        );
    }

    fn decoded(kind: &str, body: &Value) -> Option<Resource> {
        let message = json!({"changes": [[kind, "a", body]]});
        decode(message.to_string().as_bytes())
            .unwrap()
            .0
            .changes
            .remove(0)
            .1
    }

    #[test]
    fn an_unknown_field_closes_a_backend_for_streams_too_and_leaves_its_endpoints() {
        let backend = decoded(
            "Backend",
            &json!({"identity": "anonymous", "tls": {"hostname": "a", "pin": "x"}}),
        );
        assert_eq!(
            backend,
            Some(Resource::Backend(Arc::new(Backend::refusing())))
        );
        let endpoints =
            json!({"addresses": ["192.0.2.1:80"], "novelty": 1, "places": [{"novelty": 1}]});
        let Some(Resource::Endpoints(endpoints)) = decoded("Endpoints", &endpoints) else {
            panic!()
        };
        assert_eq!(json!(endpoints)["addresses"], json!(["192.0.2.1:80"]));
    }

    #[test]
    fn a_match_that_is_not_understood_closes_all_that_it_could_mean() {
        let matches =
            json!([{"path": {"glob": "/admin/**"}}, {"path": {"prefix": "/staff"}, "cookie": "a"}]);
        let route = decoded(
            "Route",
            &json!({"listeners": ["l"], "rules": [{"matches": matches}]}),
        );
        let Some(Resource::Route(route)) = route else {
            panic!()
        };
        let staff = Match {
            path: Path::Prefix("/staff".into()),
            closed: true,
            ..Match::default()
        };
        assert_eq!(route.rules[0].matches, [Match::closing_everything(), staff]);
    }

    #[test]
    fn a_listener_that_is_not_understood_still_decides_for_its_port() {
        let frontend = json!({"proxyHeader": "required", "novelty": 1});
        let listener = json!({"port": 80, "protocol": "Http", "leads": true, "frontend": frontend});
        let frontend = GatewayPolicy {
            proxy_header: Some(ProxyHeader::Required),
            ..GatewayPolicy::default()
        };
        let expected = Listener {
            closed: true,
            decides_for_port: true,
            frontend: Some(frontend.into()),
            ..Listener::new(80, Protocol::Http, None)
        };
        assert_eq!(
            decoded("Listener", &listener),
            Some(Resource::Listener(expected.into()))
        );
    }

    #[test]
    fn the_first_release_is_sent_only_fields_that_it_knows() {
        let access = Access {
            allow: Some(Vec::new()),
            forward_credentials: true,
            satisfy: crate::Satisfy::Any,
            methods: vec!["POST".into()],
            ..Access::default()
        };
        let matches = vec![Match::default(), Match::closing_everything()];
        let rule = Rule {
            matches,
            policies: vec!["p".into()],
            ..Rule::default()
        };
        let changes = vec![
            (
                id(Kind::Policy),
                Some(Resource::Policy(Policy::Access(access.into()).into())),
            ),
            (
                id(Kind::Route),
                Some(Resource::Route(
                    Route {
                        rules: vec![rule],
                        ..Route::default()
                    }
                    .into(),
                )),
            ),
        ];
        let bytes = encode(
            &Update {
                changes,
                ..Update::default()
            },
            0,
        )
        .unwrap();
        let rules = json!([{"matches": [{}], "policies": ["p"]}, {"matches": [{"path": {"regex": "(?s).*"}}]}]);
        assert_eq!(
            serde_json::from_slice::<Value>(&bytes).unwrap()["changes"],
            json!([["Policy", "a", {"access": {"allow": []}}], ["Route", "a", {"listeners": [], "rules": rules}]])
        );
    }

    #[test]
    fn the_first_release_refuses_requests_whose_headers_it_cannot_remove() {
        for (headers, expected) in [
            (
                json!({"requestHeaders": {"a": {"remove": true}}}),
                json!("closed"),
            ),
            (
                json!({"requestHeaders": {"a": {"add": ["b"]}}}),
                json!({"shaping": {}}),
            ),
            (
                json!({"responseHeaders": {"a": {"remove": true}}}),
                json!({"shaping": {}}),
            ),
        ] {
            let policy = decoded("Policy", &json!({"shaping": headers})).unwrap();
            let update = Update {
                changes: vec![(id(Kind::Policy), Some(policy))],
                ..Update::default()
            };
            let sent: Value = serde_json::from_slice(&encode(&update, 0).unwrap()).unwrap();
            assert_eq!(sent["changes"], json!([["Policy", "a", expected]]));
        }
    }

    #[test]
    fn the_first_release_loses_what_only_improves_service_and_refuses_what_it_cannot_check() {
        let certificate = json!({"chain": "a", "key": "b"});
        let frontend = json!({"defaultCertificate": certificate, "forwardOriginalPath": true});
        for (kind, resource, expected) in [
            (
                Kind::Policy,
                json!({"access": {"clientCertificate": {"authorities": "a"}}}),
                json!("closed"),
            ),
            (
                Kind::Policy,
                json!({"shaping": {"errorPages": []}}),
                json!({"shaping": {}}),
            ),
            (
                Kind::Listener,
                json!({"port": 443, "protocol": "Https", "frontend": frontend}),
                json!({"port": 443, "protocol": "Https", "frontend": {}}),
            ),
        ] {
            let resource = decoded(&format!("{kind:?}"), &resource).unwrap();
            let update = Update {
                changes: vec![(id(kind), Some(resource))],
                ..Update::default()
            };
            let sent: Value = serde_json::from_slice(&encode(&update, 0).unwrap()).unwrap();
            assert_eq!(sent["changes"][0][2], expected);
        }
    }

    #[test]
    fn a_decoding_error_never_quotes_a_key() {
        let message = json!({"changes": [["Gateway", "a", {"clientCertificate": "PRIVATE, KEY"}]]});
        let (_, refused) = decode(message.to_string().as_bytes()).unwrap();
        assert!(
            matches!(&refused[..], [only] if !only.cause.contains("PRIVATE")),
            "{refused:?}"
        );
    }
}
