//! The numbers and durations of a policy, which no schema may have checked.

use std::fmt::Display;
use std::ops::RangeInclusive;

use propylon_crds::spec::milliseconds;

use super::invalid;
use crate::fault::Fault;

pub(super) fn duration(field: &str, value: Option<&str>, least_ms: u64) -> Result<Option<u64>, Fault> {
    match value.map(milliseconds).transpose().map_err(|cause| invalid(field, cause))? {
        Some(ms) if ms < least_ms => Err(invalid(field, format!("it must be at least {least_ms}ms."))),
        parsed => Ok(parsed),
    }
}

pub(super) fn number<T: TryFrom<i32> + PartialOrd + Display>(
    field: &str,
    value: Option<i32>,
    range: RangeInclusive<T>,
) -> Result<Option<T>, Fault> {
    let check = |value| {
        T::try_from(value).ok().filter(|value| range.contains(value)).ok_or_else(|| {
            invalid(field, format!("{value} is not from {} to {}.", range.start(), range.end()))
        })
    };
    value.map(check).transpose()
}
