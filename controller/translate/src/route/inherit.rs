//! The policies of a route and of its rules, and those that it inherits.

use std::collections::BTreeSet;

use propylon_crds::Key;

use super::rules::Lowered;
use crate::engine::reader::Reader;
use crate::engine::task::Claim;
use crate::fault::Fault;
use crate::gateway::Listener;
use crate::policy;
use crate::status::Condition;

/// Each different list that one of its rules has.
pub(super) struct Policies(BTreeSet<Vec<Key>>);

impl Policies {
    pub fn attach(reader: &Reader<'_>, route: &Key, lowered: &mut Lowered) -> Self {
        let whole = policy::attached(reader, &[], route, None);
        let mut all = BTreeSet::new();
        for rule in &mut lowered.rules {
            let own = rule
                .name
                .as_deref()
                .map_or_else(|| whole.clone(), |name| policy::attached(reader, &whole, route, Some(name)));
            rule.policies = policy::employ(reader, &own, &mut lowered.uses);
            all.insert(own);
        }
        Self(all)
    }

    /// Notes which policies give way on these listeners, and names all that reach the route there.
    pub fn under(
        &self,
        reader: &Reader<'_>,
        listeners: &[&Listener],
        claims: &mut Vec<Claim>,
    ) -> Option<Condition> {
        let above: BTreeSet<_> = listeners.iter().map(|listener| &listener.policies).collect();
        for above in &above {
            self.0.iter().for_each(|own| policy::note_overrides(reader, above, own, claims));
        }
        let all: BTreeSet<_> = above.into_iter().chain(&self.0).flatten().map(Key::to_string).collect();
        let message = Vec::from_iter(all).join(", ");
        (!message.is_empty())
            .then(|| Condition::note("propylon.dev/PolicyAffected", &Fault::plain("PolicyAffected", message)))
    }
}
