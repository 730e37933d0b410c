//! Builds `libcuda.so` from `cdylib/`, and the stubs of NVIDIA's other libraries from `stubs/`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use leakgate_cdylib_build::{Cdylib, run, target_is_supported, variable};

const DRIVER: &str = "libcuda.so.1";

const LIBRARY: Cdylib = Cdylib {
    package: "libcuda",
    siblings: &["cudasim", "journal", "probe"],
    dependencies: "libc = '0.2'",
    profile: "panic = 'abort'\n strip = true",
    // cudarc opens the driver and closes it again, to see whether it is there.
    rustc_arguments: &["-Clink-arg=-Wl,-soname,libcuda.so.1,-z,nodelete", "-lm"],
};

fn main() {
    println!("cargo::rerun-if-changed=stubs");
    let out = PathBuf::from(variable("OUT_DIR"));
    let mut table = String::new();
    if target_is_supported() {
        println!("cargo::metadata=built=1");
        fs::copy(LIBRARY.build(&out), out.join(DRIVER)).expect("cargo built it");
        for (name, only_loads) in [(DRIVER.into(), false)].into_iter().chain(build_stubs(&out)) {
            let bytes = format!("include_bytes!({:?})", out.join(&name));
            let fields = format!("name: {name:?}, only_loads: {only_loads}, bytes: {bytes}");
            let _ = writeln!(table, "SharedLibrary {{ {fields} }},");
        }
    }
    fs::write(out.join("libraries.rs"), format!("&[{table}]")).expect("OUT_DIR is writable");
}

/// Gives the name of each, and whether it only lets a program load.
fn build_stubs(out: &Path) -> Vec<(String, bool)> {
    let list = fs::read_to_string("stubs/libraries.txt").expect("the list is in the package");
    let list = list.replace("\r\n", "\n");
    let mut stubs = Vec::new();
    for paragraph in list.split("\n\n").filter(|paragraph| !paragraph.starts_with('#')) {
        let (names, lacking) = paragraph.split_once(':').expect("a colon follows the names");
        let lacking: Vec<_> = lacking.split_whitespace().flat_map(expand_braces).collect();
        for name in expand_braces(names) {
            let only_loads = build_stub(&name, &lacking, out);
            stubs.push((name, only_loads));
        }
    }
    stubs
}

/// The words that a shell makes of `a{b,c{d,e}}`, sorted.
fn expand_braces(word: &str) -> BTreeSet<String> {
    let Some((before, rest)) = word.rsplit_once('{') else { return [word.to_owned()].into() };
    let (choices, after) = rest.split_once('}').expect("each brace is closed");
    let words = choices.split(',').map(|choice| format!("{before}{choice}{after}"));
    words.flat_map(|word| expand_braces(&word)).collect()
}

/// Says whether it only lets a program load, having no source file of its own.
fn build_stub(name: &str, lacking: &[String], out: &Path) -> bool {
    let (stem, major) = name.split_once(".so.").expect("each name has a version");
    let only_loads = !Path::new(&format!("stubs/{stem}.c")).exists();
    let mut text = format!("#include \"{}.c\"\n", if only_loads { "load_only" } else { stem });
    text.extend(lacking.iter().map(|name| format!("LACKS({name})\n")));
    // Programs ask for each symbol with the version that NVIDIA's library gives it.
    let version = if stem == "libnvshmem_host" { "NVSHMEM" } else { name }.replace('-', "_");
    let [source, script] = ["c", "map"].map(|ending| out.join(format!("{name}.{ending}")));
    fs::write(&source, text)
        .and_then(|()| fs::write(&script, format!("{version} {{ global: *; }};")))
        .expect("OUT_DIR is writable");

    let mut cc = Command::new(cc::Build::new().get_compiler().path());
    cc.args(["-shared", "-fPIC", "-O1", "-s", "-I", "stubs"])
        .arg(format!("-D{}", stem.replace('-', "_")))
        .args([format!("-DMAJOR={major}"), format!("-Wl,-soname,{name}")])
        .args(["-Xlinker", "--version-script", "-Xlinker"])
        .args([script, source, out.join(DRIVER)])
        .arg("-o")
        .arg(out.join(name));
    run(cc);
    only_loads
}
