//! A value or a gradient must be the model's, to within what rounding can do.

use leakgate_core::finding::{Cause, Culprit, Finding, Kind, Resource};

use crate::model::Approx;
use crate::program::{Family, Op, Program, Value};

fn wrong(action: &str, message: String, line: u32) -> Finding {
    Finding::new(Kind::WrongValue, Resource::Subject, Cause::Step(action.into()), message)
        .at_line(line)
}

/// `what` names the tensor in a sentence, and `action` is the step that is blamed.
pub fn compare(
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

/// Whether values of `f64` are as near as those of `f32` would have to be.
pub fn would_do_for_f32(expected: &[Approx], given: &[f64]) -> bool {
    let coarser = f64::from(f32::EPSILON) / f64::EPSILON;
    let admits = |(right, &given): (&Approx, &f64)| {
        Approx { error: right.error * coarser, ..*right }.admits(given)
    };
    expected.len() == given.len() && expected.iter().zip(given).all(admits)
}

/// It gets a fingerprint of its own, so that it hides no gross error in the same operation.
pub fn as_loss_of_precision(finding: Finding, action: &str) -> Finding {
    let Finding { kind, resource, message, line, .. } = finding;
    let notes = vec!["it is an `f64` with the precision of an `f32`".into()];
    Finding {
        line,
        notes,
        ..Finding::new(kind, resource, Cause::LostPrecision(action.into()), message)
    }
}

/// Any operation may be behind a wrong gradient, so it is told by those that its program is left with
/// once it is shrunk.
pub fn attributed_to_operations(mut finding: Finding, program: &Program) -> Finding {
    let is_used = |op: &&Op| program.ops.contains(**op);
    // A gradient that is used again is wrong for a reason of its own, whatever is done with it.
    let suspects = if is_used(&&Op::Grad) { &[Op::Grad] } else { Op::ALL };
    let is_suspect =
        |op: &&Op| op.family() != Family::Create && ![Op::Sum, Op::Backward].contains(op);
    let names: Vec<_> =
        suspects.iter().filter(is_used).filter(is_suspect).map(|op| op.name()).collect();
    finding.attribute_to(Culprit::Operations(&names));
    finding
}

/// `grad` gave a tensor where there is no gradient, or none where there is one.
pub fn presence_of_gradient(expected: &Value, line: u32) -> Finding {
    let message = match expected {
        Value::None => "a tensor has a gradient that no backward gave it",
        _ => "a leaf has no gradient, though a backward reached it",
    };
    wrong("backward", message.into(), line)
}
