//! Reads one file as an API server would read its objects.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use propylon_crds::schema::{Schema, Step, Violation};
use propylon_crds::{EXPERIMENTAL_GROUP, GATEWAY_GROUP, GROUP, Key, Kind, Object};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_saphyr::budget::BudgetBreach;

use super::locate;

pub(super) const MAX_FILE_SIZE: usize = 64 * 1024 * 1024;
const MAX_DEPTH: usize = 64;
/// The nodes that a document's aliases may expand to.
const MAX_ALIASED: usize = 1_000_000;

const UNSUPPORTED_KINDS: [&str; 2] = ["XMesh", "XTelemetryPolicy"];

/// A place, such as `routes.yaml:12`, and a cause.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    place: String,
    cause: String,
}

impl Error {
    pub(super) fn new(place: impl Display, cause: impl Display) -> Self {
        Self { place: place.to_string(), cause: cause.to_string() }
    }
}

/// Hands each document to `visit`, in order.
pub(super) fn documents<T: DeserializeOwned, E>(
    mut bytes: &[u8],
    mut visit: impl FnMut(usize, Result<T, serde_saphyr::Error>) -> Result<(), E>,
) -> Result<(), E> {
    let options = serde_saphyr::options! {
        // A snippet could show a Secret.
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED },
        // The size of the file bounds the rest.
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            max_recorded_anchor_events: MAX_ALIASED,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::read_with_options(&mut bytes, options)
        .enumerate()
        .try_for_each(|(index, document)| visit(index, document))
}

/// The objects that we read, or `None` if the file has no document at all.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Option<Vec<Arc<Object>>>, Error> {
    if bytes.len() > MAX_FILE_SIZE {
        return Err(Error::new(name, format!("it is larger than {} MiB. Split it.", MAX_FILE_SIZE >> 20)));
    }
    let mut file: Option<File> = None;
    documents(bytes, |index, document: Result<Value, _>| {
        let at = |line: Option<u64>| line.map_or_else(|| name.to_owned(), |line| format!("{name}:{line}"));
        let document = document
            .map_err(|error| Error::new(at(error.location().map(|place| place.line())), cause(&error)))?;
        file.get_or_insert_default().add(document).map_err(|(object, violation)| {
            let object = object.map(|object| format!("{object}: ")).unwrap_or_default();
            Error::new(at(locate::line(bytes, index, &violation.path)), format!("{object}{violation}"))
        })
    })?;
    Ok(file.map(|file| file.objects))
}

fn cause(error: &serde_saphyr::Error) -> String {
    use serde_saphyr::Error::{AliasError, AliasReplayLimitExceeded, Budget};
    match error {
        AliasError { error, .. } => cause(error),
        Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("it nests deeper than {MAX_DEPTH} levels.")
        }
        Budget { .. } | AliasReplayLimitExceeded { .. } => {
            format!("its anchors and aliases expand too far. The limit is {MAX_ALIASED} nodes.")
        }
        _ => error.to_string(),
    }
}

#[derive(Default)]
struct File {
    objects: Vec<Arc<Object>>,
    positions: HashMap<Key, usize>,
}

/// With the object that it is in, where that is known.
type Fault = (Option<Key>, Violation);

impl File {
    fn add(&mut self, document: Value) -> Result<(), Fault> {
        let Value::Object(mut fields) = document else {
            return Err((
                None,
                Violation::new("a manifest is a map with apiVersion and kind, and this is not."),
            ));
        };
        let mut text = |name| match fields.remove(name) {
            Some(Value::String(text)) => Ok(text),
            _ => Err((None, Violation::new(format!("a manifest needs the field {name}.")))),
        };
        let (api_version, kind) = (text("apiVersion")?, text("kind")?);
        if kind.ends_with("List")
            && let Some(Value::Array(items)) = fields.remove("items")
        {
            let within = |index, (key, violation): Fault| {
                (key, violation.within(Step::Index(index)).in_field("items"))
            };
            return items
                .into_iter()
                .enumerate()
                .try_for_each(|(index, item)| self.add(item).map_err(|fault| within(index, fault)));
        }
        let Some((kind, schema)) = identify(&api_version, &kind).map_err(|violation| (None, violation))?
        else {
            return Ok(());
        };
        let metadata =
            metadata(kind, &mut fields).map_err(|violation| (None, violation.in_field("metadata")))?;
        let key = Object::key_of(kind, &metadata);
        fields.remove("status");
        let mut fields = Value::Object(fields);
        schema.check(&mut fields).map_err(|violation| (Some(key.clone()), violation))?;
        let object = Object::decode(kind, &metadata, &fields);
        match self.positions.get(&key).and_then(|position| self.objects.get(*position)) {
            Some(earlier) if **earlier == object => {}
            Some(_) => {
                return Err((
                    Some(key),
                    Violation::new("this file already defines it, differently. Keep one."),
                ));
            }
            None => {
                self.positions.insert(key, self.objects.len());
                self.objects.push(Arc::new(object));
            }
        }
        Ok(())
    }
}

/// `None` for a kind that is somebody else's.
fn identify(api_version: &str, name: &str) -> Result<Option<(Kind, &'static Schema)>, Violation> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    if let Some(kind) = Kind::find(group, name) {
        let unknown = |known: Vec<&str>| {
            Violation::new(format!("{kind} has no version {version:?}. Use {}.", known.join(" or ")))
        };
        return Schema::find(kind, version)
            .map(|schema| Some((kind, schema)))
            .map_err(|known| unknown(known).in_field("apiVersion"));
    }
    if group == EXPERIMENTAL_GROUP && UNSUPPORTED_KINDS.contains(&name) {
        tracing::warn!(
            kind = name,
            "this version of Propylon does not support this kind, so it has no effect"
        );
        return Ok(None);
    }
    let is_strict = [GATEWAY_GROUP, EXPERIMENTAL_GROUP, GROUP].contains(&group);
    match Kind::ALL.into_iter().find(|kind| kind.name() == name) {
        Some(kind) if is_strict || group.is_empty() => {
            Err(Violation::new(format!("{kind} is in the group {:?}.", kind.group())).in_field("apiVersion"))
        }
        None if is_strict => {
            let known: Vec<_> =
                Kind::ALL.into_iter().filter(|kind| kind.group() == group).map(Kind::name).collect();
            Err(Violation::new(format!(
                "{name:?} is not a kind that we read in {group}: [{}].",
                known.join(", ")
            ))
            .in_field("kind"))
        }
        _ => Ok(None),
    }
}

fn metadata(kind: Kind, fields: &mut Map<String, Value>) -> Result<ObjectMeta, Violation> {
    let mut value = fields.remove("metadata").unwrap_or_else(|| Map::new().into());
    Schema::metadata().check(&mut value)?;
    let mut metadata: ObjectMeta =
        serde_json::from_value(value).map_err(|error| Violation::new(error.to_string()))?;
    let namespace = metadata
        .namespace
        .take()
        .filter(|namespace| !namespace.is_empty())
        .unwrap_or_else(|| "default".into());
    // The name of a signer's ClusterTrustBundle has colons.
    let is_allowed = |c: char| {
        c.is_ascii_lowercase()
            || c.is_ascii_digit()
            || "-.".contains(c)
            || (c == ':' && kind == Kind::ClusterTrustBundle)
    };
    for (field, name) in [("name", metadata.name.as_deref().unwrap_or_default()), ("namespace", &namespace)] {
        if !(1..=253).contains(&name.len()) || !name.chars().all(is_allowed) {
            return Err(Violation::new("must be 1 to 253 lower-case letters, digits, dashes and dots.")
                .in_field(field));
        }
    }
    metadata.namespace = Some(namespace);
    Ok(metadata)
}
