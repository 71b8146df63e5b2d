//! Decodes an object's JSON, and records whatever in it this version does not understand.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::body::Body;
use crate::core::{Data, EndpointSlice, Node, Pod, Service};
use crate::field_path::FieldPath;
use crate::fleet::Member;
use crate::ingress::{Ingress, IngressClass};
use crate::kind::Kind;
use crate::policy::AccessPolicySpec;
use crate::spec::{RouteSpec, Rules};

pub(crate) struct Decoder<'a> {
    metadata: &'a ObjectMeta,
    /// The object's other top-level fields.
    fields: &'a Value,
    spec: &'a Value,
    pub unsupported: Vec<FieldPath>,
    pub undecodable: Option<String>,
}

impl<'a> Decoder<'a> {
    pub fn new(metadata: &'a ObjectMeta, fields: &'a Value) -> Self {
        Self {
            metadata,
            fields,
            spec: fields.get("spec").unwrap_or(&Value::Null),
            unsupported: Vec::new(),
            undecodable: None,
        }
    }

    /// Returns `None` if not even the essential fields decode.
    pub fn body(&mut self, kind: Kind) -> Option<Body> {
        let metadata = self.metadata;
        let fields = self.fields;
        Some(match kind {
            Kind::GatewayClass => Body::GatewayClass(self.spec(&["controllerName"])?),
            Kind::Gateway => Body::Gateway(self.spec(&["gatewayClassName"])?),
            Kind::ListenerSet => Body::ListenerSet(self.spec(&["parentRef"])?),
            Kind::HttpRoute => self.route(Rules::Http)?,
            Kind::GrpcRoute => self.route(Rules::Grpc)?,
            Kind::TlsRoute | Kind::TcpRoute | Kind::UdpRoute => self.route(Rules::Stream)?,
            Kind::IngressClass => {
                Body::IngressClass(IngressClass::new(metadata, self.spec(&["controller"])?).into())
            }
            Kind::Ingress => {
                Body::Ingress(Ingress::new(metadata, self.spec(&["ingressClassName"])?).into())
            }
            Kind::ReferenceGrant => Body::ReferenceGrant(self.spec(&[])?),
            Kind::BackendTlsPolicy => Body::BackendTlsPolicy(self.spec(&["targetRefs"])?),
            Kind::HealthCheckPolicy => Body::HealthCheckPolicy(self.spec(&["targetRefs"])?),
            Kind::BackendPolicy => Body::BackendPolicy(self.valid_fields()?),
            Kind::XBackendTrafficPolicy => Body::XBackendTrafficPolicy(self.spec(&["targetRefs"])?),
            Kind::XTelemetryPolicy => Body::XTelemetryPolicy(self.spec(&["targetRefs"])?),
            Kind::GatewayPolicy => Body::GatewayPolicy(self.spec(&["targetRefs"])?),
            Kind::RoutePolicy => Body::RoutePolicy(self.valid_fields()?),
            Kind::AccessPolicy => {
                if let Some(field) = AccessPolicySpec::find_null_check(self.spec) {
                    self.undecodable = Some(format!(
                        "{field}: it is null, so give it a value or remove it"
                    ));
                }
                Body::AccessPolicy(self.spec(&["targetRefs"])?)
            }
            Kind::ExtensionPolicy => Body::ExtensionPolicy(self.spec(&["targetRefs"])?),
            Kind::XBackend => Body::XBackend(self.spec(&[])?),
            Kind::InferencePool => Body::InferencePool(self.spec(&[])?),
            Kind::GatewayParameters => Body::GatewayParameters(self.spec(&[])?),
            Kind::MeshAccessPolicy => Body::MeshAccessPolicy(self.spec(&["podSelector"])?),
            Kind::XMesh => Body::XMesh(self.spec(&["controllerName"])?),
            Kind::FleetMember => Body::FleetMember(Box::new(Member {
                labels: metadata.labels.clone().unwrap_or_default(),
                spec: self.spec(&[])?,
            })),
            Kind::MemberReport => Body::MemberReport(self.spec(&[])?),
            Kind::ServiceExport => Body::ServiceExport(self.spec(&[])?),
            Kind::FleetGateway => return None,
            Kind::Pod => Body::Pod(Box::new(Pod::decode(metadata, fields)?)),
            Kind::Namespace => Body::Namespace(metadata.labels.clone().unwrap_or_default()),
            Kind::Node => Body::Node(Box::new(Node::decode(fields)?)),
            Kind::Service | Kind::ServiceImport => {
                Body::Service(Box::new(Service::decode(metadata, fields)?))
            }
            Kind::EndpointSlice => {
                Body::EndpointSlice(Box::new(EndpointSlice::decode(metadata, fields)?))
            }
            Kind::Secret | Kind::ConfigMap | Kind::ClusterTrustBundle => {
                Body::Data(Box::new(Data::decode(kind, fields)))
            }
        })
    }

    fn route<R: DeserializeOwned>(&mut self, rules: fn(Vec<R>) -> Rules) -> Option<Body> {
        let spec: RouteSpec<R> = self.spec(&["parentRefs", "useDefaultGateways", "hostnames"])?;
        Some(Body::Route(Box::new(spec.into_route(rules))))
    }

    /// Decodes a policy's spec or, failing that, those of its fields that decode.
    fn valid_fields<T: DeserializeOwned>(&mut self) -> Option<T> {
        let fields = self.spec.as_object()?;
        let targets = fields.get("targetRefs")?;
        if let Some(whole) = self.whole_spec() {
            return Some(whole);
        }
        let mut valid = Vec::new();
        for (name, value) in fields {
            if serde_json::from_value::<T>(json!({"targetRefs": targets, name: value})).is_ok() {
                valid.push(name.as_str());
            }
        }
        self.only(&valid)
    }

    /// Decodes the spec. If that fails, it decodes only the `essential` fields, which are enough
    /// to know where to report the fault.
    fn spec<T: DeserializeOwned>(&mut self, essential: &[&str]) -> Option<T> {
        self.whole_spec().or_else(|| self.only(essential))
    }

    fn only<T: DeserializeOwned>(&self, fields: &[&str]) -> Option<T> {
        let kept = fields
            .iter()
            .filter_map(|field| Some((*field, self.spec.get(field)?.clone())));
        serde_json::from_value(kept.collect()).ok()
    }

    fn whole_spec<T: DeserializeOwned>(&mut self) -> Option<T> {
        let empty = json!({});
        let spec = if self.spec.is_null() {
            &empty
        } else {
            self.spec
        };
        let mut unsupported = Vec::new();
        let decoded = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(
            spec,
            &mut |path: serde_ignored::Path<'_>| unsupported.push(field_path(&path)),
        ));
        match decoded {
            Ok(spec) => {
                self.unsupported = unsupported;
                Some(spec)
            }
            Err(error) => {
                self.undecodable = Some(error.to_string());
                None
            }
        }
    }
}

fn field_path(path: &serde_ignored::Path<'_>) -> FieldPath {
    use serde_ignored::Path;
    match path {
        Path::Root => FieldPath::default(),
        Path::Seq { parent, index } => field_path(parent).at(*index),
        Path::Map { parent, key } => field_path(parent).entry(key.clone()),
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => field_path(parent),
    }
}
