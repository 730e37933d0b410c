//! A value or a gradient must be the model's, to within what rounding can do.

use crate::finding::{Finding, Kind, Resource};
use crate::model::Approx;
use crate::program::Value;

fn wrong(action: &str, message: String, line: u32) -> Finding {
    Finding::new(Kind::WrongValue, Resource::Subject, action, message).at_line(line)
}

/// `what` names the tensor in a sentence, and `action` is the step that is blamed.
pub(crate) fn compare(
    what: &dyn Fn() -> String,
    action: &str,
    expected: &[Approx],
    given: &[f64],
    line: u32,
) -> Option<Finding> {
    if expected.len() != given.len() {
        let message =
            format!("{} has {} elements in place of {}", what(), given.len(), expected.len());
        return Some(wrong(action, message, line));
    }
    let index =
        expected.iter().zip(given).position(|(expected, &given)| !expected.admits(given))?;
    let (Approx { value, error }, given) = (expected[index], given[index]);
    let message =
        format!("element {index} of {} is {given} in place of {value} ± {error:.1e}", what());
    Some(wrong(action, message, line))
}

/// `grad` gave a tensor where there is no gradient, or none where there is one.
pub(crate) fn presence_of_gradient(expected: &Value, line: u32) -> Finding {
    let message = match expected {
        Value::None => "a tensor has a gradient that no backward gave it",
        _ => "a leaf has no gradient, though a backward reached it",
    };
    wrong("backward", message.into(), line)
}
