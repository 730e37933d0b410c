//! `cfg(sanitize)` is unstable, but a build script can see it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("CARGO_CFG_SANITIZE").is_some() {
        println!("cargo::rustc-cfg=leakgate_sanitized");
    }
}
