//! What users have stored must open in every later release. The samples are in `tests/formats`.

use serde_json::Value;

use crate::leakgate_among;

const PROGRAM: &str = include_str!("../formats/program-1.leak");
const GROWING: &str = include_str!("../formats/growing-1.leak");
const KNOWN: &str = include_str!("../formats/known-1.toml");
const REPORT: &str = include_str!("../formats/report-1.json");

#[test]
fn a_stored_program_opens_and_a_newer_one_is_refused() {
    let gate = |text: &str| leakgate_among(&[("a.leak", text)], &["gate", ".", "--passes=64"]);
    let ran = gate(PROGRAM);
    assert!(ran.code == 0 && ran.out.contains("1 of 1 planted bug caught"), "{ran:?}");

    let ran = gate(&(PROGRAM.replace("format 1", "format 2") + "@ syntax -> to come\n"));
    assert!(ran.code == 2 && ran.errors.contains("a newer leakgate may read it"), "{ran:?}");
}

#[test]
fn stored_known_findings_still_match_and_newer_ones_are_refused() {
    let run = |known: &str| {
        let files = [("a.leak", GROWING), ("leakgate.toml", known)];
        leakgate_among(&files, &["run", "a.leak", "--passes=64"])
    };
    assert_eq!((run(KNOWN).code, run("").code), (0, 1));

    let ran = run(&KNOWN.replace("format = 1", "format = 2\nnew_key = 1"));
    assert!(ran.code == 2 && ran.errors.contains("needs a later leakgate"), "{ran:?}");
}

/// The places at which `new` lacks a key of `old`, or has another type there.
fn losses(old: &Value, new: &Value, place: &str) -> Vec<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            Vec::from_iter(old.iter().flat_map(|(key, old)| {
                let place = format!("{place}/{key}");
                new.get(key).map_or(vec![place.clone()], |new| losses(old, new, &place))
            }))
        }
        (Value::Array(old), Value::Array(new)) => match (old.first(), new.first()) {
            (Some(old), Some(new)) => losses(old, new, place),
            (Some(_), None) => vec![place.into()],
            _ => Vec::new(),
        },
        (Value::Null, _) | (_, Value::Null) => Vec::new(),
        _ if std::mem::discriminant(old) == std::mem::discriminant(new) => Vec::new(),
        _ => vec![place.into()],
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_reader_of_a_stored_report_can_read_a_new_one() {
    let arguments = ["run", "a.leak", "--passes=64", "--format=json"];
    let mut new = leakgate_among(&[("a.leak", GROWING)], &arguments).json();
    let old: Value = serde_json::from_str(REPORT).unwrap();
    assert_eq!(losses(&old, &new, ""), [""; 0]);
    for place in ["/format", "/findings/0/kind", "/findings/0/fingerprint", "/runs/0/status"] {
        assert_eq!(old.pointer(place).unwrap(), new.pointer(place).unwrap());
    }

    new["findings"][0].as_object_mut().unwrap().remove("kind");
    new["programs"] = "one".into();
    assert_eq!(losses(&old, &new, ""), ["/programs", "/findings/kind"]);
}
