//! A rule's filters, applied in order to the request and then to its response.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, header};
use pingora_http::{RequestHeader, ResponseHeader};
use propylon_ir::{self as ir, Name, PathEdit, Scheme};

use super::cors::Cors;
use super::headers::set_path;
use super::mirror::{Copy, Mirror};
use crate::body::Broken;
use crate::upstream::{Backend, Ends};

pub(crate) enum Filter {
    RequestHeaders(HeaderEdits),
    ResponseHeaders(HeaderEdits),
    Redirect(ir::Redirect),
    Rewrite(ir::Rewrite),
    Mirror(Mirror),
    Cors(Box<Cors>),
}

pub(crate) struct HeaderEdits {
    remove: Vec<HeaderName>,
    /// Names keep the case that the route gave them.
    set: Vec<(Bytes, HeaderValue)>,
    add: Vec<(Bytes, HeaderValue)>,
}

/// What filters know of the request as it was matched, whatever earlier ones have done to it.
pub(super) struct Matched<'a> {
    pub scheme: Scheme,
    pub host: &'a str,
    pub port: u16,
    pub path: &'a str,
    pub prefix_len: usize,
    pub origin: Option<HeaderValue>,
    pub has_body: bool,
    pub upgrade: bool,
    pub grpc: bool,
    pub ends: Ends,
}

/// Pingora's two heads have these methods, and no trait for them.
macro_rules! edit_headers {
    ($head:expr, $edits:expr) => {{
        $edits.remove.iter().for_each(|name| drop($head.remove_header(name)));
        for (name, value) in &$edits.set {
            $head.insert_header(name.clone(), value.clone())?;
        }
        for (name, value) in &$edits.add {
            $head.append_header(name.clone(), value.clone())?;
        }
    }};
}

impl Filter {
    pub fn new(spec: &ir::Filter, backends: &HashMap<Name, Arc<Backend>>) -> Result<Self, String> {
        let compile = || {
            Ok(match spec {
                ir::Filter::RequestHeaders(edits) => Self::RequestHeaders(HeaderEdits::new(edits)?),
                ir::Filter::ResponseHeaders(edits) => Self::ResponseHeaders(HeaderEdits::new(edits)?),
                ir::Filter::Redirect(redirect) => Self::Redirect(redirect.clone()),
                ir::Filter::Rewrite(rewrite) => Self::Rewrite(rewrite.clone()),
                ir::Filter::Mirror(mirror) => {
                    Self::Mirror(Mirror::new(mirror, backends.get(&mirror.backend).cloned()))
                }
                ir::Filter::Cors(cors) => Self::Cors(Box::new(Cors::new(cors)?)),
            })
        };
        compile().map_err(|Broken| "a filter has a header that is invalid".into())
    }

    /// Returns a response if the filter answers the request itself.
    pub(super) fn on_request(
        &self,
        head: &mut RequestHeader,
        matched: &Matched<'_>,
        copies: &mut Vec<Copy>,
    ) -> Result<Option<ResponseHeader>, Broken> {
        match self {
            Self::RequestHeaders(edits) => edit_headers!(head, edits),
            Self::ResponseHeaders(_) => {}
            Self::Redirect(redirect) => return matched.redirect(redirect, head.uri.query()).map(Some),
            Self::Rewrite(rewrite) => {
                if let Some(hostname) = &rewrite.hostname {
                    head.insert_header(header::HOST, hostname)?;
                }
                if let Some(edit) = &rewrite.path {
                    set_path(head, &matched.edit_path(edit))?;
                }
            }
            Self::Mirror(mirror) => copies.extend(mirror.start(head, matched)),
            Self::Cors(cors) => return cors.preflight(head, matched.origin.as_ref()),
        }
        Ok(None)
    }

    pub(super) fn on_response(&self, head: &mut ResponseHeader, matched: &Matched<'_>) -> Result<(), Broken> {
        match self {
            Self::ResponseHeaders(edits) => edit_headers!(head, edits),
            Self::Cors(cors) => cors.annotate(head, matched.origin.as_ref())?,
            Self::RequestHeaders(_) | Self::Redirect(_) | Self::Rewrite(_) | Self::Mirror(_) => {}
        }
        Ok(())
    }
}

impl HeaderEdits {
    fn new(spec: &ir::HeaderEdits) -> Result<Self, Broken> {
        let pair = |(name, value): &(String, String)| {
            name.parse::<HeaderName>()?;
            Ok((Bytes::from(name.clone()), HeaderValue::from_str(value)?))
        };
        Ok(Self {
            remove: spec.remove.iter().map(|name| name.parse()).collect::<Result<_, _>>()?,
            set: spec.set.iter().map(pair).collect::<Result<_, Broken>>()?,
            add: spec.add.iter().map(pair).collect::<Result<_, Broken>>()?,
        })
    }
}

impl Matched<'_> {
    fn edit_path(&self, edit: &PathEdit) -> String {
        let path = match edit {
            PathEdit::Full(path) => path.clone(),
            PathEdit::Prefix(prefix) => {
                format!("{prefix}{}", self.path.get(self.prefix_len..).unwrap_or_default())
            }
        };
        if path.is_empty() { "/".into() } else { path }
    }

    fn redirect(&self, spec: &ir::Redirect, query: Option<&str>) -> Result<ResponseHeader, Broken> {
        let scheme = spec.scheme.unwrap_or(self.scheme);
        let host = Some(spec.hostname.as_deref().unwrap_or(self.host))
            .filter(|host| !host.is_empty())
            .ok_or(Broken)?;
        let port = spec.port.or(spec.scheme.map(Scheme::default_port)).unwrap_or(self.port);
        let port = if port == scheme.default_port() { String::new() } else { format!(":{port}") };
        let path = spec.path.as_ref().map_or_else(|| self.path.to_owned(), |edit| self.edit_path(edit));
        let query = query.map(|query| format!("?{query}")).unwrap_or_default();
        let mut head = ResponseHeader::build_no_case(spec.status, None)?;
        head.insert_header(header::LOCATION, format!("{}://{host}{port}{path}{query}", scheme.as_str()))?;
        head.set_content_length(0)?;
        Ok(head)
    }
}
