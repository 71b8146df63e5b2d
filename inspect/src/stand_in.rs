//! Objects that take the place of those that cannot be seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use propylon_crds::spec::BackendRef;
use propylon_crds::{Body, Key, Kind, Object};
use serde_json::json;

/// A Service for each that is named, and is neither there nor `known` elsewhere.
pub(crate) fn services<'a>(
    objects: impl Iterator<Item = &'a Arc<Object>>,
    known: &BTreeSet<Key>,
) -> Vec<Arc<Object>> {
    let (mut wanted, mut present) = (BTreeMap::<Key, BTreeSet<_>>::new(), BTreeSet::new());
    for object in objects {
        present.insert(&object.key);
        let protocol = if object.key.kind == Kind::UdpRoute { "UDP" } else { "TCP" };
        for backend in backends(object) {
            if let (Ok(key @ Key { kind: Kind::Service, .. }), Some(port)) =
                (backend.key(&object.key.namespace), backend.port)
            {
                wanted.entry(key).or_default().insert((port, protocol));
            }
        }
    }
    wanted.retain(|key, _| !present.contains(key) && !known.contains(key));
    let service = |(key, ports): (Key, BTreeSet<(u16, &str)>)| {
        let ports: Vec<_> =
            ports.iter().map(|(port, protocol)| json!({"port": port, "protocol": protocol})).collect();
        Arc::new(Object::made(key, &json!({"spec": {"ports": ports, "selector": {"app": "any"}}})))
    };
    wanted.into_iter().map(service).collect()
}

fn backends(object: &Object) -> Vec<BackendRef> {
    match &object.body {
        Body::Route(route) => {
            route.rules.backends().into_iter().map(|(_, backend)| backend.clone()).collect()
        }
        Body::AccessPolicy(policy) => policy.external.iter().map(|each| (&each.backend_ref).into()).collect(),
        Body::ExtensionPolicy(policy) => {
            policy.extensions.iter().map(|each| (&each.backend_ref).into()).collect()
        }
        Body::GatewayPolicy(policy) => policy.tracing.iter().map(|each| (&each.backend_ref).into()).collect(),
        _ => Vec::new(),
    }
}

/// A Secret or a ConfigMap that will do as a certificate, a CA, a file of passwords or a key.
pub(crate) fn data(key: Key) -> Result<Arc<Object>> {
    let made = rcgen::generate_simple_self_signed(["stand-in.invalid".into()])?;
    let (certificate, private) = (made.cert.pem(), made.signing_key.serialize_pem());
    let entries = json!({"tls.crt": certificate, "tls.key": private, "ca.crt": certificate, "auth": "nobody:.............", "password": "none"});
    let field = if key.kind == Kind::Secret { "stringData" } else { "data" };
    Ok(Arc::new(Object::made(key, &json!({field: entries}))))
}
