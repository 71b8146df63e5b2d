//! What a listener does before a route is chosen: its filters and its policies.

use std::collections::BTreeSet;

use propylon_crds::{FieldPath, Key, spec};
use propylon_ir::{self as ir, Name, Protocol};

use super::conflict::Conflicts;
use super::listener::Listener;
use super::parent::Parent;
use super::{alpn, http3};
use crate::attach::{lookup, merge, overrides};
use crate::db::index::{Dependency, Index, IndexEntry};
use crate::db::reader::Reader;
use crate::db::task_output::Output;
use crate::external_auth;
use crate::output::scope::Scope;
use crate::output::workload::Port;
use crate::syntax::fault::Fault;

/// With a refusal or an unresolved reference, the listener serves nothing.
#[derive(Default)]
pub(crate) struct ListenerFilters {
    pub refusal: Option<Fault>,
    pub unresolved: Vec<Fault>,
    gateway_policy: Option<Box<ir::GatewayPolicy>>,
    filters: Vec<ir::ExternalAuth>,
    /// The names that close the listener, for policies that target a listener which does not exist.
    closing: Vec<Name>,
    uses: BTreeSet<Dependency>,
}

impl ListenerFilters {
    pub fn of<'a>(
        reader: &Reader<'a>,
        key: &Key,
        parent: &'a Parent,
        listener: &'a Listener,
        spec: &spec::Listener,
        field: &FieldPath,
    ) -> Self {
        let mut lowered = Self {
            closing: lookup::closing(reader, &parent.gateway),
            ..Self::default()
        };
        if *key != parent.gateway {
            lowered.closing.extend(lookup::closing(reader, key));
        }
        for (index, filter) in spec.filters.requests.iter().enumerate() {
            let field = field.item("filters.requests", index);
            if let Err(fault) = lowered.add_filter(reader, key, filter, &field) {
                lowered.refusal = Some(fault);
                break;
            }
        }
        match merge::of_listener(
            reader,
            &listener.policies,
            &parent.gateway_policies,
            listener.protocol,
        ) {
            Ok(policy) => lowered.gateway_policy = policy,
            Err(fault) => lowered.refusal = lowered.refusal.or(Some(fault)),
        }
        if let Some(policy) = &mut lowered.gateway_policy
            && let Err(fault) = alpn::keep_offered(reader, key, listener, policy)
        {
            lowered.refusal = lowered.refusal.or(Some(fault));
        }
        lowered
    }

    fn add_filter(
        &mut self,
        reader: &Reader<'_>,
        owner: &Key,
        filter: &spec::Filter,
        field: &FieldPath,
    ) -> Result<(), Fault> {
        let lowered = match (
            filter.r#type.as_str(),
            &filter.external_auth,
            &filter.extension_ref,
        ) {
            ("ExternalAuth", Some(spec), None) => external_auth::lower(
                reader,
                owner,
                spec,
                &field.field("externalAuth"),
                &mut self.uses,
            )?,
            ("ExtensionRef", None, Some(_)) => Err(Fault::no_extensions(field)),
            _ => {
                return Err(Fault::unsupported(
                    field,
                    "give the type ExternalAuth, with \
                externalAuth alone.",
                ));
            }
        };
        match lowered {
            Ok(filter) => self.filters.push(filter),
            Err(fault) => self.unresolved.push(fault),
        }
        Ok(())
    }

    /// Adds the filters and policies to the listener's config, and indexes what they use.
    pub fn apply<'a>(
        mut self,
        reader: &Reader<'a>,
        parent: &Parent,
        conflicts: &Conflicts,
        listener: &'a Listener,
        config: &mut ir::Listener,
        output: &mut Output,
    ) {
        config.policies = lookup::config_names(reader, &listener.policies, &mut self.uses);
        config.policies.extend(self.closing);
        for dependency in self.uses {
            let scope = Scope::Gateway(parent.gateway.clone());
            output
                .index_entries
                .push(IndexEntry::Use(dependency, scope));
        }
        let port = Port {
            number: config.port,
            udp: config.protocol == Protocol::Udp,
        };
        if let Some(first) = conflicts.ports.get(&port) {
            config.decides_for_port = first.id == listener.id && self.gateway_policy.is_some();
            for loser in merge::outranked_on_port(reader, &listener.policies, &first.policies) {
                output.add_member(Index::Overriders(loser.clone()), &parent.gateway);
            }
        }
        if let Some(policy) = &mut self.gateway_policy
            && policy.http3.is_some()
            && (port.udp
                || !config.decides_for_port
                || !http3::is_served(reader, conflicts, port.number))
        {
            policy.http3 = None;
        }
        overrides::record(
            reader,
            &parent.gateway_policies,
            &listener.policies,
            &mut output.index_entries,
        );
        config.frontend = self.gateway_policy;
        config.filters = self.filters;
    }
}
