//! Finds the line of a fault. It parses the file again, so that a good file never pays for positions.

use std::fmt;

use propylon_crds::schema::Step;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::manifest::documents;

/// The line of as much of `path` as the document has. A default, or a missing field, has none of its own.
pub(super) fn line(bytes: &[u8], document: usize, path: &[Step]) -> Option<u64> {
    let found = documents(
        bytes,
        |index, root: Result<Spanned<Node>, _>| if index == document { Err(root) } else { Ok(()) },
    );
    let root = found.err()?.ok()?;
    let (mut line, mut node) = (root.referenced.line(), &root.value);
    for step in path {
        let Some((_, its_line, child)) = node.0.iter().find(|(its_step, ..)| its_step == step) else { break };
        (line, node) = (*its_line, child);
    }
    Some(line)
}

/// Its children, each with its line.
#[derive(Default)]
struct Node(Vec<(Step, u64, Node)>);

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($method:ident($($type:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Node {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML")
    }

    leaves!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((Step::Index(self.0.len()), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = fields.next_entry::<Spanned<String>, Self>()? {
            self.0.push((Step::Field(name.value), name.referenced.line(), value));
        }
        Ok(self)
    }
}
