//! The order of the layers, and the walls between them. `docs/architecture.md` gives the reasons.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Each imports only from those before it.
const LAYERS: [&str; 20] = [
    "finding",
    "known",
    "probe",
    "dlpack_abi",
    "steady",
    "ledger",
    "terms",
    "program",
    "sim",
    "engine",
    "model",
    "explain",
    "report",
    "check",
    "subject",
    "generate",
    "oracle",
    "run",
    "gate",
    "cli",
];

/// Layers, with the earlier ones that they must not import either.
const WALLS: [(&[&str], &[&str]); 4] = [
    (&["engine", "sim"], &["program"]),
    (&["model", "explain", "report", "check", "generate", "oracle", "run"], &["engine", "sim"]),
    (&["generate"], &["subject"]),
    // Memory is counted outside the subject, which can announce through `probe` and read nothing.
    (&["engine", "sim", "subject"], &["ledger", "steady"]),
];

/// The layers that `code` names, in a file that is `depth` modules below the crate's root.
fn imports(code: &str, depth: usize) -> BTreeSet<String> {
    let code: String = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    // A module of tests inside the file is one level deeper.
    let code = code.replace("use super::*;", "");
    let roots = ["crate::".to_owned(), "super::".repeat(depth)];
    let paths = roots.iter().flat_map(|root| code.split(root.as_str()).skip(1));
    let first_word = |path: &str| {
        let is_in_name = |c: &char| c.is_alphanumeric() || *c == '_';
        path.chars().take_while(is_in_name).collect()
    };
    paths.map(first_word).collect()
}

fn violations(layer: &str, code: &str, depth: usize) -> Vec<String> {
    let place = |name: &str| LAYERS.iter().position(|known| *known == name);
    let is_walled = |other: &str| {
        WALLS.iter().any(|(inside, outside)| inside.contains(&layer) && outside.contains(&other))
    };
    // A name that is no layer, as in `crate::{..}` or `crate::Report`, could hide one.
    let is_allowed =
        |other: &str| place(other).is_some() && place(other) <= place(layer) && !is_walled(other);
    let mut found: Vec<_> =
        imports(code, depth).into_iter().filter(|other| !is_allowed(other)).collect();
    if code.contains("Bug::") && !["engine", "gate"].contains(&layer) {
        found.push("Bug".into());
    }
    found
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

#[test]
fn each_layer_keeps_to_the_order_and_the_walls() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut seen = BTreeSet::new();
    for file in files_in(&source) {
        let module = file.strip_prefix(&source).unwrap().with_extension("");
        let parts: Vec<_> = module.iter().map(|part| part.to_str().unwrap()).collect();
        // `libcuda/` is a crate of its own, which has only `probe` and `sim`.
        let is_apart =
            ["tests", "libcuda", "stand_ins", "page"].iter().any(|part| parts.contains(part));
        if matches!(parts[0], "lib" | "main") || is_apart {
            continue;
        }
        let depth = parts.iter().filter(|&&part| part != "mod").count();
        let found = violations(parts[0], &fs::read_to_string(&file).unwrap(), depth);
        assert!(found.is_empty(), "{} must not name {found:?}", file.display());
        seen.insert(parts[0].to_owned());
    }
    assert_eq!(seen, LAYERS.map(String::from).into());
}

#[test]
fn each_way_through_a_wall_is_noticed() {
    for (layer, code, depth, expected) in [
        ("model", "use crate::program::Op;", 1, &[][..]),
        ("ledger", "use crate::report::Report;", 1, &["report"]),
        ("engine", "use crate::program::Op;", 1, &["program"]),
        ("oracle", "let engine = crate::engine::Engine::new();", 2, &["engine"]),
        ("oracle", "use super::super::engine::Engine;", 2, &["engine"]),
        ("model", "use crate::{engine, program};", 1, &[""]),
        ("generate", "if planted == Bug::ScatterCycle {}", 1, &["Bug"]),
    ] {
        assert_eq!(violations(layer, code, depth), expected, "{code}");
    }
}
