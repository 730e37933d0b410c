//! `init`. `ci/install` also builds and runs the test that it writes.

use std::fs;
use std::path::Path;

use crate::{Ran, command, folder, leakgate_among};

const MANIFEST: &str = "[package]\nname = \"mine\"\n";
const WORKFLOW: &str = ".github/workflows/leakgate.yml";

fn leakgate_in(folder: &Path, arguments: &[&str]) -> Ran {
    command(arguments).current_dir(folder).output().unwrap().into()
}

#[test]
fn a_new_crate_gets_a_gate_that_passes_and_can_fail() {
    let own = folder(&[("Cargo.toml", MANIFEST)]);
    let ran = leakgate_in(own.path(), &["init"]);
    assert!(ran.code == 0 && ran.out.contains("cargo add --dev leakgate"), "{ran:?}");
    for file in ["tests/leakgate.rs", "leakgate.toml", WORKFLOW] {
        assert!(ran.out.contains(&format!("wrote {file}")) && own.path().join(file).is_file());
    }
    let ran = leakgate_in(own.path(), &["gate", "--passes=64"]);
    assert!(ran.code == 0 && ran.out.contains("1 of 1 planted bug caught"), "{ran:?}");
}

#[test]
fn nothing_is_overwritten() {
    let manifest = format!("{MANIFEST}[dev-dependencies]\nleakgate = \"1\"\n");
    let files =
        [("Cargo.toml", &*manifest), ("tests/leakgate.rs", "// mine"), ("leakgate.toml", "[[")];
    let own = folder(&files);
    let json = leakgate_in(own.path(), &["init", "--format=json"]).json();
    assert_eq!(json["kept"], serde_json::json!(["tests/leakgate.rs", "leakgate.toml"]));
    assert!(!json["next"].to_string().contains("cargo add"));
    for (name, text) in files {
        assert_eq!(fs::read_to_string(own.path().join(name)).unwrap(), text);
    }
    let again = leakgate_in(own.path(), &["init"]);
    assert!(again.code == 0 && !again.out.contains("wrote"), "{again:?}");
}

#[test]
#[cfg(unix)]
fn a_member_gets_its_workflow_at_the_top_and_its_folder_stays_text() {
    let member = "a: \"b\" ${{ c }}";
    let own = folder(&[(".git/HEAD", ""), (&format!("{member}/Cargo.toml"), MANIFEST)]);
    assert_eq!(leakgate_in(own.path(), &["init", member]).code, 0);
    let text = fs::read_to_string(own.path().join(".github/workflows/leakgate-mine.yml")).unwrap();
    assert!(text.contains(r#"working-directory: "./a: \"b\" ${{ '${{' }} c }}""#), "{text}");
}

#[test]
fn what_is_no_crate_is_refused() {
    for (files, words) in [
        (&[][..], "the folder of a crate"),
        (&[("Cargo.toml", "[workspace]")], "a member's folder"),
        (&[("Cargo.toml", "[package")], "not valid TOML"),
    ] {
        let ran = leakgate_among(files, &["init"]);
        assert!(ran.code == 2 && ran.errors.contains(words), "{ran:?}");
    }
}
