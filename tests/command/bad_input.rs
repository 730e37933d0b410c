//! Bad input is exit 2, with the place and the way out.

use crate::leakgate_among;

fn refusal(text: &str) -> String {
    let files = [("good.leak", "settle()"), ("bad.leak", text)];
    let ran = leakgate_among(&files, &["run", "good.leak", "bad.leak", "--format=json"]);
    assert_eq!((ran.code, ran.out.as_str()), (2, ""), "{ran:?}");
    ran.errors
}

#[test]
fn a_mistake_is_shown_in_place_before_anything_runs() {
    let expected = "error: unknown operation `to_dlpak`
 --> bad.leak:3:9
  |
3 |     c = to_dlpak(a)
  |         ^^^^^^^^
  = help: did you mean `to_dlpack`?
";
    assert_eq!(refusal("a = ones([2])\r\nloop {\r\n    c = to_dlpak(a)\r\n}"), expected);
}

#[test]
fn mistakes_of_meaning_have_a_place_too() {
    for (text, place, words) in [
        ("catches scater-cycle growth\nsettle()", "1:9", "did you mean `scatter-cycle`?"),
        ("x = add(ones([2]), ones([3]))", "1:5", "do not broadcast"),
        ("x = ones([2])\nloop { drop(x) }", "2:13", "`x` has been dropped"),
        ("x = next(loader([2]))", "1:10", "is an iterator"),
        ("x = zeros([1,000])", "1:12", "thousands"),
        ("x = zeros([-1])", "1:11", "a negative number"),
        ("x = zeros([100000, 100000])", "1:5", "limit of 1 GiB"),
    ] {
        let errors = refusal(text);
        assert!(
            errors.contains(&format!("bad.leak:{place}\n")) && errors.contains(words),
            "{errors}"
        );
    }
}

#[test]
fn a_mistake_that_only_a_late_pass_meets_is_no_finding() {
    let text = "it = iter(loader([2], batches=100))\nloop { exp(next(it)) }";
    let ran = leakgate_among(&[("a.leak", text)], &["run", "a.leak"]);
    assert!(ran.code == 2 && ran.errors.contains("a.leak:2:12"), "{ran:?}");
    let text =
        "it = iter(loader([2], batches=100)); x = ones([2])\nloop { x = cat([x, next(it)]) }";
    let ran = leakgate_among(&[("a.leak", text)], &["run", "a.leak"]);
    assert!(ran.code == 2 && ran.errors.contains("holds none"), "{ran:?}");
}

#[test]
fn the_size_of_a_file_has_a_limit() {
    let padded = |bytes: usize| format!("settle() #{}", "-".repeat(bytes - 10));
    assert_eq!(leakgate_among(&[("a.leak", &padded(1 << 20))], &["run", "a.leak"]).code, 0);
    assert!(refusal(&padded((1 << 20) + 1)).contains("limit of 1 MiB"));
}

#[test]
fn bad_arguments_are_named() {
    for (arguments, words) in [
        (&["run", "missing.leak"][..], "cannot read `missing.leak`"),
        (&["run", "."], "it is a folder"),
        (&["run", "a.leak", "--plant", "recursive-dorp"], "did you mean `recursive-drop`?"),
        (&["run", "a.leak", "--passes", "0"], "--passes"),
        (&["run", "a.leak", "--max-time", "soon"], "such as 90s"),
    ] {
        let ran = leakgate_among(&[("a.leak", "settle()")], arguments);
        assert!(ran.code == 2 && ran.errors.contains(words), "{ran:?}");
    }
}
