//! ExtensionPolicy.

use std::collections::BTreeSet;

use propylon_crds::policy::{self as spec, ExtensionPolicySpec, Phase};
use propylon_crds::{FieldPath, Key, Kind};
use propylon_ir::{self as ir, Event};

use crate::backend::reference;
use crate::db::index::Dependency;
use crate::db::reader::Reader;
use crate::syntax::fault::Fault;
use crate::syntax::header::policy_header;
use crate::syntax::value::{duration, size};

pub(crate) const LONGEST_BUFFERED_BODY: usize = 64 * 1024 * 1024;

pub(crate) fn lower(
    reader: &Reader<'_>,
    key: &Key,
    spec: &ExtensionPolicySpec,
    uses: &mut BTreeSet<Dependency>,
) -> Result<ir::Policy, Fault> {
    if spec.extensions.is_empty() {
        return Err(Fault::invalid("extensions", "it is empty. Add one."));
    }
    let on_route = spec.target_refs.iter().any(|target| {
        target
            .key("")
            .is_ok_and(|key| key.kind.is_route() || key.kind == Kind::Ingress)
    });
    let extensions = spec.extensions.iter().enumerate().map(|(index, spec)| {
        let field = FieldPath::of_item("extensions", index);
        let routing = spec.phase == Some(Phase::Routing);
        if routing && on_route {
            return Err(Fault::invalid(
                field.field("phase"),
                "Routing runs before a route is chosen. Target a Gateway, or use Traffic.",
            ));
        }
        let allowed_headers = spec
            .forward_headers
            .as_ref()
            .filter(|names| !names.is_empty());
        let allowed_headers = allowed_headers.map(|names| {
            names
                .iter()
                .map(|name| policy_header(field.field("forwardHeaders"), name))
                .collect()
        });
        Ok(ir::Extension {
            routing,
            events: events(spec),
            request_body: spec.request_body.map(body_mode).unwrap_or_default(),
            response_body: spec.response_body.map(body_mode).unwrap_or_default(),
            max_buffered_body: max_buffered_body(spec, &field)?,
            allow_mode_override: spec.allow_mode_override.unwrap_or_default(),
            attributes: attributes(spec, &field)?,
            metadata_namespaces: spec.metadata_namespaces.clone().unwrap_or_default(),
            allowed_headers: allowed_headers.transpose()?,
            timeout_ms: duration(field.field("timeout"), spec.timeout.as_deref(), 1)?
                .unwrap_or(1000),
            fail_open: spec.fail_open.unwrap_or_default(),
            backend: reference::call_from_policy(
                reader,
                key,
                &spec.backend_ref,
                &field.field("backendRef"),
                uses,
            )?,
        })
    });
    extensions
        .collect::<Result<_, _>>()
        .map(ir::Policy::Extensions)
}

fn events(spec: &spec::Extension) -> Vec<Event> {
    let mut events = match &spec.events {
        Some(events) => events.iter().copied().map(event).collect(),
        None => vec![Event::RequestHeaders, Event::ResponseHeaders],
    };
    for (mode, event) in [
        (spec.request_body, Event::RequestBody),
        (spec.response_body, Event::ResponseBody),
    ] {
        if mode.is_some() && !events.contains(&event) {
            events.push(event);
        }
    }
    events
}

fn body_mode(mode: spec::BodyMode) -> ir::BodyMode {
    match mode {
        spec::BodyMode::Streamed => ir::BodyMode::Streamed,
        spec::BodyMode::Buffered => ir::BodyMode::Buffered,
        spec::BodyMode::FullDuplex => ir::BodyMode::FullDuplex,
    }
}

fn max_buffered_body(spec: &spec::Extension, parent: &FieldPath) -> Result<Option<usize>, Fault> {
    let field = parent.field("maxBufferedBody");
    let Some(bytes) = size(&field, spec.max_buffered_body.as_ref())? else {
        return Ok(None);
    };
    match usize::try_from(bytes) {
        Ok(bytes @ 1..=LONGEST_BUFFERED_BODY) => Ok(Some(bytes)),
        _ => Err(Fault::invalid(field, "it must be from 1 to 64Mi.")),
    }
}

fn attributes(
    spec: &spec::Extension,
    parent: &FieldPath,
) -> Result<Vec<ir::ExtensionAttribute>, Fault> {
    let mut all = Vec::new();
    for (index, name) in spec.attributes.iter().flatten().enumerate() {
        // The error lists the names that are known.
        let attribute = serde_json::from_value(name.as_str().into())
            .map_err(|error| Fault::invalid(parent.item("attributes", index), format!("{error}.")));
        all.push(attribute?);
    }
    Ok(all)
}

fn event(event: spec::Event) -> Event {
    match event {
        spec::Event::RequestHeaders => Event::RequestHeaders,
        spec::Event::RequestBody => Event::RequestBody,
        spec::Event::RequestTrailers => Event::RequestTrailers,
        spec::Event::ResponseHeaders => Event::ResponseHeaders,
        spec::Event::ResponseBody => Event::ResponseBody,
        spec::Event::ResponseTrailers => Event::ResponseTrailers,
    }
}
