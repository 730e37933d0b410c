//! Users store fingerprints, so each case must keep those that `released.txt` has for it.

/// Fails unless the file has the line `CASE = FINGERPRINT`.
#[track_caller]
pub fn assert_as_released(case: &str, fingerprint: &str) {
    let lines = include_str!("released.txt").lines();
    let released =
        Vec::from_iter(lines.filter_map(|line| line.strip_prefix(case)?.strip_prefix(" = ")));
    assert!(released.contains(&fingerprint), "`{case}` has {fingerprint}, and had {released:?}");
}
