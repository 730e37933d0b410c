//! Builds `libcuda.so` from `cdylib/`, and the stubs of NVIDIA's other libraries from `stubs/`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const DRIVER: &str = "libcuda.so.1";

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn main() {
    println!("cargo::rerun-if-changed=stubs");
    let out = PathBuf::from(variable("OUT_DIR"));
    let mut table = String::new();
    if target_is_supported() {
        println!("cargo::metadata=built=1");
        build_driver(&out);
        for (name, only_loads) in [(DRIVER.into(), false)].into_iter().chain(build_stubs(&out)) {
            let bytes = format!("include_bytes!({:?})", out.join(&name));
            let fields = format!("name: {name:?}, only_loads: {only_loads}, bytes: {bytes}");
            let _ = writeln!(table, "SharedLibrary {{ {fields} }},");
        }
    }
    fs::write(out.join("libraries.rs"), format!("&[{table}]")).expect("OUT_DIR is writable");
}

fn target_is_supported() -> bool {
    let [system, libc, processor] =
        ["OS", "ENV", "ARCH"].map(|part| variable(&format!("CARGO_CFG_TARGET_{part}")));
    system == "linux" && libc == "gnu" && ["x86_64", "aarch64"].contains(&processor.as_str())
}

/// The folder of another crate of the workspace. It is beside this one in a checkout (`probe`), in a
/// registry's cache (`leakgate-probe-0.1.0`) and in a vendor folder (`leakgate-probe`).
///
/// A manifest that was vendored from git still names `../probe`, so such folders get links with
/// their plain names.
fn sibling(name: &str, out: &Path) -> PathBuf {
    let own = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
    let folder = own.file_name().unwrap_or_default().to_string_lossy().replace("libcuda", name);
    let (real, link) = (own.with_file_name(folder), out.join(name));
    println!("cargo::rerun-if-changed={}", real.display());
    if real.ends_with(name) {
        return real;
    }
    let _ = fs::remove_file(&link);
    #[cfg(unix)]
    std::os::unix::fs::symlink(real, &link).expect("OUT_DIR is writable");
    link
}

/// Stable cargo cannot depend on a `cdylib`, so a second cargo builds it. This crate depends on all
/// that the `cdylib` does, so everything has been downloaded.
fn build_driver(out: &Path) {
    println!("cargo::rerun-if-changed=cdylib");
    let [probe, cudasim] = ["probe", "cudasim"].map(|name| sibling(name, out));
    let source = Path::new(&variable("CARGO_MANIFEST_DIR")).join("cdylib/lib.rs");
    let manifest = format!(
        r#"
        package = {{ name = "cuda", edition = "2024" }}
        lib = {{ path = {source:?}, crate-type = ["cdylib"] }}
        profile.release = {{ opt-level = 2, panic = "abort", strip = true }}
        patch.crates-io.leakgate-probe.path = {probe:?}
        workspace.exclude = ["probe", "cudasim"]
        [dependencies]
        leakgate-cudasim.path = {cudasim:?}
        leakgate-probe.path = {probe:?}
        libc = "0.2"
        "#
    );
    fs::write(out.join("Cargo.toml"), manifest).expect("OUT_DIR is writable");
    // It may name versions that have since left the cache.
    let _ = fs::remove_file(out.join("Cargo.lock"));

    let target = variable("TARGET");
    let mut cargo = Command::new(variable("CARGO"));
    cargo
        .args(["rustc", "--quiet", "--offline", "--release", "--target", &target])
        .arg("--manifest-path")
        .arg(out.join("Cargo.toml"))
        // cudarc opens the driver and closes it again, to see whether it is there.
        .args(["--", &format!("-Clink-arg=-Wl,-soname,{DRIVER},-z,nodelete"), "-lm"])
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .envs(["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"].map(|name| (name, out.join("target"))))
        // In place of the outer flags: a sanitizer or a fuzzer's hooks would need the program's symbols.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Cforce-unwind-tables\x1f--cap-lints=allow")
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    if env::var_os("CARGO_CFG_SANITIZE").is_some() {
        let flags = env::var("CXXFLAGS").unwrap_or_default();
        cargo.env("CXXFLAGS", format!("{flags} -fno-sanitize=all"));
    }
    for (name, _) in env::vars_os() {
        let outer = ["CARGO_CFG_", "CARGO_PROFILE_"];
        if outer.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    run(cargo);
    let built = out.join("target").join(target).join("release/libcuda.so");
    fs::copy(built, out.join(DRIVER)).expect("cargo built it");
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
    let version = if stem == "libnvshmem_host" { "NVSHMEM" } else { name };
    let [source, script] = ["c", "map"].map(|ending| out.join(format!("{name}.{ending}")));
    fs::write(&source, text)
        .and_then(|()| fs::write(&script, format!("{version} {{ global: *; }};")))
        .expect("OUT_DIR is writable");

    let mut cc = Command::new(cc::Build::new().get_compiler().path());
    cc.args(["-shared", "-fPIC", "-O1", "-s", "-I", "stubs"])
        .args([format!("-D{stem}"), format!("-DMAJOR={major}"), format!("-Wl,-soname,{name}")])
        .args(["-Xlinker", "--version-script", "-Xlinker"])
        .args([script, source, out.join(DRIVER)])
        .arg("-o")
        .arg(out.join(name));
    run(cc);
    only_loads
}

fn run(mut command: Command) {
    let status = command.status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
}
