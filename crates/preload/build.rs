//! Builds the library from `cdylib/`.

use std::fs;
use std::path::PathBuf;

use leakgate_cdylib_build::{Cdylib, target_is_supported, variable};

const LIBRARY: Cdylib = Cdylib {
    package: "preload",
    siblings: &["core", "journal", "probe", "track"],
    dependencies: "libc = '0.2'\n memmap2 = '0.9'\n rustc-hash = '2'",
    // Its symbols show in a debugger or a profile of the program. It calls nothing of these packages.
    profile: "strip = 'debuginfo'
        package.addr2line.opt-level = 0
        package.leakgate-core.opt-level = 0
        package.object.opt-level = 0
        package.toml-span.opt-level = 0",
    rustc_arguments: &["-Clink-arg=-Wl,-z,nodelete"],
};

fn main() {
    println!("cargo::rerun-if-changed=python");
    let out = PathBuf::from(variable("OUT_DIR"));
    let bytes = if target_is_supported() { fs::read(LIBRARY.build(&out)) } else { Ok(Vec::new()) };
    fs::write(out.join("preload.so"), bytes.expect("cargo built it")).expect("OUT_DIR is writable");
}
