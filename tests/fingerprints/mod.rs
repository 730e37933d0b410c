//! Users store fingerprints, so each case must keep the one that `released.txt` has for it.

/// Fails unless the file has the line `CASE = FINGERPRINT`.
#[track_caller]
pub fn assert_as_released(case: &str, fingerprint: &str) {
    let released = include_str!("released.txt")
        .lines()
        .find_map(|line| line.strip_prefix(case)?.strip_prefix(" = "));
    assert_eq!(Some(fingerprint), released, "the fingerprint of `{case}`");
}
