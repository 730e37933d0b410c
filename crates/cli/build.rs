//! Lists the regression programs that the command carries, and says whether it has `exec`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn main() {
    list_regressions();
    if env::var_os("DEP_LEAKGATE_LIBCUDA_BUILT").is_some() {
        println!("cargo::rustc-cfg=leakgate_exec");
    }
}

/// Writes `regressions.rs`: the name and the bytes of each program.
fn list_regressions() {
    println!("cargo::rerun-if-changed=regressions");
    let paths = fs::read_dir("regressions").expect("it is in the package").flatten();
    let mut table = String::new();
    for path in BTreeSet::from_iter(paths.map(|entry| entry.path())) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.ends_with(".leak") && !name.starts_with('.') {
            // Not an absolute path: cargo keeps this output when the package is moved.
            let file = format!("/regressions/{name}");
            let file = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), {file:?})");
            let _ = writeln!(table, "({name:?}, include_bytes!({file})),");
        }
    }
    let out = Path::new(&variable("OUT_DIR")).join("regressions.rs");
    fs::write(out, format!("&[{table}]")).expect("OUT_DIR is writable");
}
