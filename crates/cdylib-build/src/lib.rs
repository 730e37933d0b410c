//! For build scripts. Stable cargo cannot depend on a `cdylib`, so a second cargo builds it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// A library whose source is `cdylib/lib.rs` in the crate that is being built. That crate must depend
/// on all that the library does, so that everything has been downloaded.
pub struct Cdylib<'a> {
    /// The folder of the crate that is being built, in `crates/`.
    pub package: &'a str,
    /// The crates of the workspace that it uses, directly or not.
    pub siblings: &'a [&'a str],
    /// Further lines of its `[dependencies]`, and the keys of its `[profile.release]`.
    pub dependencies: &'a str,
    pub profile: &'a str,
    pub rustc_arguments: &'a [&'a str],
}

pub fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

pub fn target_is_supported() -> bool {
    let [system, libc, processor] =
        ["OS", "ENV", "ARCH"].map(|part| variable(&format!("CARGO_CFG_TARGET_{part}")));
    system == "linux" && libc == "gnu" && ["x86_64", "aarch64"].contains(&processor.as_str())
}

pub fn run(mut command: Command) {
    let status = command.status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
}

impl Cdylib<'_> {
    /// The folder of another crate of the workspace. It is beside this one in a checkout (`probe`), in a
    /// registry's cache (`leakgate-probe-0.1.0`) and in a vendor folder (`leakgate-probe`).
    ///
    /// A manifest that was vendored from git still names `../probe`, so such folders get links with
    /// their plain names.
    fn sibling(&self, name: &str, out: &Path) -> PathBuf {
        let own = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
        let folder = own.file_name().unwrap_or_default().to_string_lossy();
        let (real, link) = (own.with_file_name(folder.replace(self.package, name)), out.join(name));
        println!("cargo::rerun-if-changed={}", real.display());
        if real.ends_with(name) {
            return real;
        }
        let _ = fs::remove_file(&link);
        #[cfg(unix)]
        std::os::unix::fs::symlink(real, &link).expect("OUT_DIR is writable");
        link
    }

    /// Gives the path of the result.
    pub fn build(&self, out: &Path) -> PathBuf {
        println!("cargo::rerun-if-changed=cdylib");
        let Self { package, siblings, dependencies, profile, .. } = self;
        let source = Path::new(&variable("CARGO_MANIFEST_DIR")).join("cdylib/lib.rs");
        let paths = siblings.iter().map(|name| (name, self.sibling(name, out)));
        let paths: String =
            paths.map(|(name, path)| format!("leakgate-{name}.path = {path:?}\n")).collect();
        let manifest = format!(
            r#"
            package = {{ name = "inner_{package}", edition = "2024" }}
            lib = {{ path = {source:?}, crate-type = ["cdylib"] }}
            workspace.exclude = {siblings:?}
            [profile.release]
            opt-level = 2
            {profile}
            [patch.crates-io]
            {paths}
            [dependencies]
            {paths}
            {dependencies}
            "#
        );
        fs::write(out.join("Cargo.toml"), manifest).expect("OUT_DIR is writable");
        // It may name versions that have since left the cache.
        let _ = fs::remove_file(out.join("Cargo.lock"));

        let target = variable("TARGET");
        // Clippy, rustdoc and the tests each have an `OUT_DIR` of their own, so `ci/check` sets this.
        let folder =
            env::var_os("LEAKGATE_CDYLIB_TARGET").map_or(out.join("target"), PathBuf::from);
        let folder = folder.join(package);
        let mut cargo = Command::new(variable("CARGO"));
        cargo
            .args(["rustc", "--quiet", "--offline", "--release", "--target", &target])
            .arg("--manifest-path")
            .arg(out.join("Cargo.toml"))
            .arg("--")
            .args(self.rustc_arguments)
            .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
            .envs(["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"].map(|it| (it, &folder)))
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
        folder.join(target).join(format!("release/libinner_{package}.so"))
    }
}
