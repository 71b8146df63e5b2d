//! RoutePolicy's `requestHeaders` and `responseHeaders`.
//!
//! A change is made before a rule's filters see the message, so that they can override it. One that
//! is enforced is made last.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use pingora_http::{RequestHeader, ResponseHeader};
use propylon_ir as ir;

use super::auth::Claims;
use super::header_template::HeaderTemplate;
use super::variables::{RequestFacts, Variables};
use crate::error::{BuildError, StreamError};
use crate::message::headers::remove_alike;

/// What one policy does to one header.
pub(super) struct HeaderChange {
    name: HeaderName,
    remove: bool,
    add: Vec<HeaderTemplate>,
    enforced: bool,
}

pub(super) fn compile(
    spec: &ir::HeaderPolicy,
    enforced: bool,
) -> Result<Vec<Arc<HeaderChange>>, BuildError> {
    let mut changes = Vec::new();
    for (name, change) in spec {
        let add = change.add.iter().map(|text| HeaderTemplate::new(text));
        changes.push(Arc::new(HeaderChange {
            name: name.parse()?,
            remove: change.remove,
            add: add.collect::<Result<_, _>>()?,
            enforced,
        }));
    }
    Ok(changes)
}

/// Takes changes from the least specific policy's to the most, and keeps the one that decides each
/// header.
pub(super) fn merge<'a>(
    changes: impl Iterator<Item = &'a Arc<HeaderChange>>,
) -> Vec<Arc<HeaderChange>> {
    let mut merged: Vec<Arc<HeaderChange>> = Vec::new();
    let mut positions = foldhash::HashMap::default();
    for change in changes {
        let position = *positions.entry(&change.name).or_insert(merged.len());
        match merged.get_mut(position) {
            Some(earlier) if earlier.enforced => {}
            Some(earlier) => *earlier = change.clone(),
            None => merged.push(change.clone()),
        }
    }
    merged
}

/// When a change is made.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    BeforeFilters,
    Last,
}

/// The changes that one request's policies make, and the variables that those changes share with
/// its error pages, its rate limit descriptors and its line in the access log.
pub(crate) struct PolicyHeaders {
    request_changes: Vec<Arc<HeaderChange>>,
    response_changes: Vec<Arc<HeaderChange>>,
    /// There are error pages, or a rate limit service.
    shares_variables: bool,
    pub(super) is_for_log: bool,
    /// The head that the client has been sent, which is kept only for the log.
    sent_response: Option<Box<ResponseHeader>>,
    pub facts: RequestFacts,
    /// The request as variables show it. Until this is set, the head itself has not been edited.
    authenticated_request: Option<Box<RequestHeader>>,
}

impl PolicyHeaders {
    pub(super) fn new(
        request_changes: Vec<Arc<HeaderChange>>,
        response_changes: Vec<Arc<HeaderChange>>,
        shares_variables: bool,
        facts: RequestFacts,
    ) -> Self {
        Self {
            request_changes,
            response_changes,
            shares_variables,
            is_for_log: false,
            sent_response: None,
            facts,
            authenticated_request: None,
        }
    }

    /// Must be called once credentials have been removed from the head, so that no variable can
    /// show them.
    pub fn fix_variables(&mut self, head: &RequestHeader, claims: &[Claims]) {
        if self.needs_variables() {
            self.authenticated_request = Some(Box::new(head.clone()));
            self.facts.claims = claims.to_vec();
        }
    }

    /// Returns whether variables are needed, and have not been fixed yet. An error page needs the
    /// client's own `Accept` in any case.
    pub fn needs_variables(&self) -> bool {
        let changes = self.request_changes.iter().chain(&self.response_changes);
        let mut values = changes.flat_map(|change| &change.add);
        self.authenticated_request.is_none()
            && (self.shares_variables
                || self.is_for_log
                || values.any(HeaderTemplate::has_variables))
    }

    pub fn edit_request(&self, stage: Stage, head: &mut RequestHeader) -> Result<(), StreamError> {
        for change in &self.request_changes {
            // An enforced removal is made early too, so that no mirror or service gets what the
            // client sent.
            let is_due = change.stage() == stage || (change.enforced && change.remove);
            if !is_due {
                continue;
            }
            let values = change.values(self.variables(head, None));
            if change.remove {
                remove_alike(head, std::slice::from_ref(&change.name));
            }
            for value in values {
                head.append_header(&change.name, value)?;
            }
        }
        Ok(())
    }

    pub fn edits_response(&self, stage: Stage) -> bool {
        self.response_changes
            .iter()
            .any(|change| change.stage() == stage)
    }

    /// Every value is worked out first, so that no change depends on another.
    pub fn edit_response(
        &self,
        stage: Stage,
        request: &RequestHeader,
        head: &mut ResponseHeader,
    ) -> Result<(), StreamError> {
        let variables = self.variables(request, Some(head));
        let due = self
            .response_changes
            .iter()
            .filter(|change| change.stage() == stage);
        let edits: Vec<_> = due
            .map(|change| (change, change.values(variables)))
            .collect();
        for (change, values) in edits {
            if change.remove {
                head.remove_header(&change.name);
            }
            for value in values {
                head.append_header(&change.name, value)?;
            }
        }
        Ok(())
    }

    pub(super) fn note_sent(&mut self, response: &ResponseHeader) {
        if self.is_for_log {
            self.sent_response = Some(Box::new(response.clone()));
        }
    }

    /// Returns the variables of a request that is over.
    pub fn final_variables<'a>(&'a self, request: &'a RequestHeader) -> Variables<'a> {
        self.variables(request, self.sent_response.as_deref())
    }

    pub fn variables<'a>(
        &'a self,
        request: &'a RequestHeader,
        response: Option<&'a ResponseHeader>,
    ) -> Variables<'a> {
        Variables {
            facts: &self.facts,
            request: self.authenticated_request.as_deref().unwrap_or(request),
            response,
        }
    }
}

impl HeaderChange {
    fn stage(&self) -> Stage {
        if self.enforced {
            Stage::Last
        } else {
            Stage::BeforeFilters
        }
    }

    fn values(&self, variables: Variables<'_>) -> Vec<HeaderValue> {
        self.add
            .iter()
            .filter_map(|template| template.render(variables))
            .collect()
    }
}
