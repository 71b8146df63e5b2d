//! The values of Envoy's attributes, as far as an extension asks for them.

use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{Struct, Value};
use http::{StatusCode, Version};
use propylon_ir::{CertificateField, ExtensionAttribute as Attribute};

use crate::filter::chain::FilterChain;
use crate::message::headers;

/// The names that a request's route and backend have in the config, once it has been routed.
#[derive(Clone, Copy, Default)]
pub(crate) struct RouteNames<'a> {
    pub route: Option<&'a str>,
    pub backend: Option<&'a str>,
}

/// An attribute that has no value in this request is left out.
pub(super) fn of_request(
    wanted: &[Attribute],
    chain: &FilterChain<'_>,
    names: RouteNames<'_>,
) -> Struct {
    collect(wanted, |attribute| value(attribute, chain, names))
}

pub(super) fn of_response(wanted: &[Attribute], status: StatusCode) -> Struct {
    collect(wanted, |attribute| {
        (attribute == Attribute::ResponseCode).then(|| number(status.as_u16()))
    })
}

fn collect(wanted: &[Attribute], value: impl Fn(Attribute) -> Option<Kind>) -> Struct {
    let mut all = Struct::default();
    for &attribute in wanted {
        if let kind @ Some(_) = value(attribute) {
            all.fields.insert(attribute.to_string(), Value { kind });
        }
    }
    all
}

fn value(attribute: Attribute, chain: &FilterChain<'_>, names: RouteNames<'_>) -> Option<Kind> {
    let head = chain.head();
    let peer = &chain.state.peer;
    let tls = chain.state.tls.as_deref();
    let subject = || tls?.certificate(CertificateField::Subject, head);
    Some(match attribute {
        Attribute::RequestPath => text(headers::target(head)),
        Attribute::RequestUrlPath => text(head.uri.path()),
        Attribute::RequestQuery => text(head.uri.query().unwrap_or_default()),
        Attribute::RequestHost => text(headers::text(&head.headers, "host")?),
        Attribute::RequestScheme => text(peer.scheme.as_str()),
        Attribute::RequestMethod => text(head.method.as_str()),
        Attribute::RequestId => text(headers::text(&head.headers, "x-request-id")?),
        Attribute::RequestProtocol => text(match head.version {
            Version::HTTP_3 => "HTTP/3",
            Version::HTTP_2 => "HTTP/2",
            Version::HTTP_10 => "HTTP/1.0",
            _ => "HTTP/1.1",
        }),
        Attribute::SourceAddress => text(&peer.addrs.client.to_string()),
        Attribute::SourcePort => number(peer.addrs.client.port()),
        Attribute::DestinationAddress => text(&peer.addrs.local.to_string()),
        Attribute::DestinationPort => number(peer.addrs.local.port()),
        Attribute::ConnectionMtls => Kind::BoolValue(subject().is_some()),
        Attribute::ConnectionServerName => text(&tls?.server_name),
        Attribute::ConnectionTlsVersion => text(&format!("TLSv{}", tls?.version()?)),
        Attribute::ConnectionSubject => text(subject()?),
        Attribute::RouteName => text(names.route?),
        Attribute::ClusterName => text(names.backend?),
        Attribute::ResponseCode => return None,
    })
}

fn text(value: &str) -> Kind {
    Kind::StringValue(value.into())
}

fn number(value: u16) -> Kind {
    Kind::NumberValue(value.into())
}
