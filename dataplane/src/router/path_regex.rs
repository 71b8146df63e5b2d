//! A regex for a whole path, and the texts without which it cannot match.

use propylon_ir as ir;
use regex::bytes::Regex;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

pub(super) struct PathRegex {
    pub regex: Regex,
    /// Every path that it matches has each of these, if the case of ASCII letters is ignored. They
    /// are in lower case.
    pub literals: Box<[Box<[u8]>]>,
}

impl PathRegex {
    pub fn new(pattern: &str) -> Result<Box<Self>, regex::Error> {
        Ok(Box::new(Self {
            regex: ir::regex(pattern)?,
            literals: required_literals(pattern, false),
        }))
    }

    pub fn ignoring_case(pattern: &str) -> Result<Box<Self>, regex::Error> {
        Ok(Box::new(Self {
            regex: ir::regex_ignoring_case(pattern)?,
            literals: required_literals(pattern, true),
        }))
    }
}

fn required_literals(pattern: &str, ignores_case: bool) -> Box<[Box<[u8]>]> {
    let mut parser = ParserBuilder::new()
        .unicode(false)
        .utf8(false)
        .case_insensitive(ignores_case)
        .build();
    let mut literals = Literals::default();
    if let Ok(hir) = parser.parse(pattern) {
        literals.add(&hir);
    }
    literals.end_current();
    literals.ended.into()
}

#[derive(Default)]
struct Literals {
    ended: Vec<Box<[u8]>>,
    current: Vec<u8>,
}

impl Literals {
    /// The parser limits how deeply a pattern nests.
    fn add(&mut self, hir: &Hir) {
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => self.current.extend(literal.0.to_ascii_lowercase()),
            HirKind::Capture(capture) => self.add(&capture.sub),
            HirKind::Concat(parts) => parts.iter().for_each(|part| self.add(part)),
            HirKind::Class(class) => match letter_of(class) {
                Some(letter) => self.current.push(letter),
                None => self.end_current(),
            },
            HirKind::Repetition(_) | HirKind::Alternation(_) => self.end_current(),
        }
    }

    fn end_current(&mut self) {
        if !self.current.is_empty() {
            self.ended.push(std::mem::take(&mut self.current).into());
        }
    }
}

/// Returns the letter of which a class has the two cases, if it has nothing else.
fn letter_of(class: &Class) -> Option<u8> {
    let Class::Bytes(class) = class else {
        return None;
    };
    let [upper, lower] = class.ranges() else {
        return None;
    };
    let is_pair =
        upper.len() == 1 && lower.len() == 1 && upper.start().to_ascii_lowercase() == lower.start();
    is_pair.then_some(lower.start())
}

#[cfg(test)]
mod tests {
    use super::required_literals;

    #[test]
    fn a_literal_is_required_only_outside_whatever_may_be_left_out() {
        for (pattern, expected) in [
            ("(?i)(?:/Shop(/|$)(.*)).*", &["/shop"][..]),
            (
                r"/api/v\d+/(cart)/[^/]+\.json",
                &["/api/v", "/cart/", ".json"],
            ),
            ("/items?/x{0,2}y", &["/item", "/", "y"]),
            ("/a|b", &[]),
            ("/[aB]c", &["/", "c"]),
            // The Kelvin sign is a capital k too.
            ("(?iu)/k/", &["/", "/"]),
        ] {
            let literals = required_literals(pattern, false);
            let literals: Vec<_> = literals.iter().map(|each| &each[..]).collect();
            let expected: Vec<_> = expected.iter().map(|each| each.as_bytes()).collect();
            assert_eq!(literals, expected, "{pattern}");
        }
    }
}
