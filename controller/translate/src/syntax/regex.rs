//! Checks a regular expression, explains an invalid one, and widens it to a valid one.

use std::collections::HashSet;
use std::sync::{LazyLock, Mutex, PoisonError};

use propylon_ir as ir;

use super::path::is_path_character;

/// Matches only the empty text, so it makes a regex longer without changing what that matches.
pub(crate) const PADDING: &str = "(?:)";

/// A longer path is not repeated in its closed match, which must itself be a valid regex.
const LONGEST: usize = 1024;

/// The most valid patterns that are remembered. All are forgotten when one more comes.
const REMEMBERED: usize = 32_768;

/// Checks a user's `text`, and the regex for a `whole` path that has been made of it.
///
/// Every change to an Ingress checks all the paths of its host again. Compiling them would take
/// most of that time, so the valid ones are remembered.
pub(crate) fn check_within(text: &str, whole: &str) -> Result<(), impl ToString + use<>> {
    static VALID: LazyLock<Mutex<HashSet<[Box<str>; 2]>>> = LazyLock::new(Mutex::default);
    let valid = || VALID.lock().unwrap_or_else(PoisonError::into_inner);
    let key = [text.into(), whole.into()];
    if valid().contains(&key) {
        return Ok(());
    }
    let checked = ir::unanchored(text).and(ir::regex(whole)).map(drop);
    if checked.is_ok() && whole.len() <= LONGEST {
        let mut valid = valid();
        if valid.len() >= REMEMBERED {
            valid.clear();
        }
        valid.insert(key);
    }
    checked
}

pub(crate) fn regex_fault(pattern: &str, error: &impl ToString) -> String {
    let error = error.to_string();
    let cause = error
        .lines()
        .last()
        .unwrap_or_default()
        .trim_start_matches("error: ")
        .trim_end_matches('.');
    format!("{pattern:?} is not a valid regular expression (RE2 syntax): {cause}.")
}

/// Takes an invalid path or regex. Returns the text with which all of its matches start, and a
/// regex for every path that starts with that text. The longer of two regexes wins in the proxy, so
/// this one is made no shorter than the original.
pub(crate) fn covering_regex(text: &str) -> (String, String) {
    let mut pattern = text
        .trim_start_matches("(?i)")
        .trim_start_matches('^')
        .to_owned();
    while pattern.contains("//") {
        pattern = pattern.replace("//", "/");
    }
    if pattern.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        pattern.insert(0, '/');
    }
    let stem = stem(&pattern);
    let rest = pattern
        .get(stem.len()..)
        .filter(|_| text.len() <= LONGEST)
        .unwrap_or_default();
    let regex = format!(
        "(?i)(?:{}(?:{})?).*",
        regex_syntax::escape(stem),
        regex_syntax::escape(rest)
    );
    (stem.into(), regex)
}

/// Whether a character marks a path as a regex. A dot, a hyphen and a tilde do not, because plain
/// paths have them.
pub(crate) fn is_operator(each: char) -> bool {
    !matches!(each, '.' | '-' | '~') && regex_syntax::is_meta_character(each)
}

/// The text with which every match of a pattern starts. No parser can tell, since it is invalid.
fn stem(pattern: &str) -> &str {
    if has_alternatives(pattern) {
        return "";
    }
    let end = pattern.find(|each| each == '.' || is_operator(each) || !is_path_character(each));
    let (stem, rest) = pattern.split_at(end.unwrap_or(pattern.len()).min(LONGEST));
    if rest.starts_with(['?', '*', '{']) {
        // The last character is optional.
        return stem.get(..stem.len().saturating_sub(1)).unwrap_or_default();
    }
    stem
}

/// Whether it has a `|` outside all groups.
fn has_alternatives(pattern: &str) -> bool {
    let mut depth = 0;
    let mut in_class = false;
    let mut characters = pattern.chars();
    while let Some(each) = characters.next() {
        match each {
            '\\' => _ = characters.next(),
            '[' | ']' => in_class = each == '[',
            _ if in_class => {}
            '(' => depth += 1,
            ')' => depth -= 1,
            '|' if depth <= 0 => return true,
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_stem_is_no_longer_than_what_every_match_starts_with() {
        for (pattern, stem) in [
            ("/admin(?!/help)(/|$)", "/admin"),
            ("/admins?(?=/)", "/admin"),
            ("(?i)^/admin/(?!help)", "/admin/"),
            ("admin//users/a b", "/admin/users/a"),
            ("/admin%2Fusers", "/admin"),
            ("/é*(?=/)", "/"),
            ("/v1.0/(?!a)", "/v1"),
            ("/a(?=/)|/b", ""),
            ("/a[(]\\((?=/)|/b", ""),
            ("/a[|]\\|(?=/)", "/a"),
        ] {
            assert_eq!(super::covering_regex(pattern).0, stem, "{pattern}");
            assert!(
                propylon_ir::regex(&super::covering_regex(pattern).1).is_ok(),
                "{pattern}"
            );
        }
    }
}
