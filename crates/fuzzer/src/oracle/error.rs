//! A valid step must succeed, and an invalid one must be refused.

use leakgate_core::finding::{Cause, Finding, Kind, Resource};

use crate::program::Value;

fn error(action: &str, message: String, line: u32) -> Finding {
    Finding::new(Kind::Error, Resource::Subject, Cause::Step(action.into()), message).at_line(line)
}

pub fn failed(action: &str, reason: &str, line: u32) -> Finding {
    error(action, format!("a valid `{action}` failed: {reason}"), line)
}

/// One check in a library may fail under many operations, so the finding is told by its words.
pub fn failed_in_library(action: &str, reason: &str, line: u32) -> Finding {
    let message = format!("a valid `{action}` failed: {reason}");
    Finding::new(Kind::Error, Resource::Subject, gist(reason), message).at_line(line)
}

/// A library's message with no amount, shape or dtype.
pub(super) fn gist(message: &str) -> Cause {
    let words = message.split(|c: char| !c.is_alphanumeric() && c != '_');
    let plain = words.filter(|word| !word.is_empty() && !word.contains(char::is_numeric));
    Cause::LibraryMessage(Vec::from_iter(plain.take(16)).join(" "))
}

pub fn accepted(action: &str, reason: &str, line: u32) -> Finding {
    error(action, format!("an invalid `{action}` was accepted: {reason}"), line)
}

/// A finding if the subject's result is not nested like the model's.
pub fn compare(action: &str, expected: &Value, given: &Value, line: u32) -> Option<Finding> {
    if expected.has_form_of(given) {
        let mut children = expected.children().zip(given.children());
        return children.find_map(|(expected, given)| compare(action, expected, given, line));
    }
    let describe = |value: &Value| match value {
        Value::List(_) | Value::Map(_) => {
            format!("{} of {}", value.description(), value.children().count())
        }
        _ => value.description().to_owned(),
    };
    let (expected, given) = (describe(expected), describe(given));
    Some(error(action, format!("`{action}` gave {given} in place of {expected}"), line))
}
