//! Compiles the kernels for the host, and the libraries that `leakgate exec` carries.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "full")]
    {
        full::compile_kernels();
        if full::target_has_exec() {
            println!("cargo::rustc-cfg=leakgate_exec");
            full::compile_libraries();
        }
    }
}

#[cfg(feature = "full")]
mod full {
    use std::fmt::Write;
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::{env, fs};

    const DRIVER: &str = "libcuda.so.1";
    const STAND_INS: &str = "src/sim/stand_ins";

    fn variable(name: &str) -> String {
        env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
    }

    pub fn compile_kernels() {
        println!("cargo::rerun-if-changed=kernels");
        cc::Build::new()
            .cpp(true)
            .std("c++17")
            // The kernels use nothing from the C++ library.
            .cpp_link_stdlib(None)
            .flag_if_supported("-fno-exceptions")
            // These two let the loops be vectorised, and change no result.
            .flag_if_supported("-fno-math-errno")
            .flag_if_supported("-fno-trapping-math")
            // A GPU is told not to fuse either, so that a seed gives the same numbers on both.
            .flag_if_supported("-ffp-contract=off")
            // A debug build would otherwise take minutes over a large tensor.
            .opt_level(3)
            .debug(false)
            .file("kernels/host.cpp")
            .compile("leakgate_kernels");
    }

    pub fn target_has_exec() -> bool {
        let [system, libc, processor] =
            ["OS", "ENV", "ARCH"].map(|part| variable(&format!("CARGO_CFG_TARGET_{part}")));
        system == "linux" && libc == "gnu" && ["x86_64", "aarch64"].contains(&processor.as_str())
    }

    /// Writes `libraries.rs`: the name and the bytes of each, the driver first.
    pub fn compile_libraries() {
        println!("cargo::rerun-if-changed=src/sim");
        println!("cargo::rerun-if-changed=src/probe");
        let out = PathBuf::from(variable("OUT_DIR"));
        compile_driver(&out);
        let files = fs::read_dir(STAND_INS).expect("the folder is in the package").flatten();
        let mut names: Vec<_> = files
            .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".c")?.to_owned()))
            .collect();
        names.sort();
        names.iter().for_each(|name| compile_stand_in(name, &out));
        let mut table = String::new();
        for name in [DRIVER.to_owned()].iter().chain(&names) {
            let _ = writeln!(table, "({name:?}, include_bytes!({:?})),", out.join(name));
        }
        fs::write(out.join("libraries.rs"), format!("&[{table}]")).expect("OUT_DIR is writable");
    }

    /// `RUSTFLAGS` are left out: a sanitizer or a fuzzer's hooks would need symbols from the program.
    fn compile_driver(out: &Path) {
        let mut rustc = Command::new(variable("RUSTC"));
        rustc
            .args([
                "src/sim/libcuda/root.rs",
                "--crate-name=leakgate_libcuda",
                "--crate-type=cdylib",
            ])
            .args(["--edition=2024", "--cap-lints=allow", "--cfg=leakgate_exec"])
            .args(["-Copt-level=2", "-Cpanic=abort", "-Cforce-unwind-tables", "-Cstrip=symbols"])
            .args(["--target", &variable("TARGET"), "-lstatic=leakgate_kernels", "-lm", "-L"])
            .arg(out)
            // cudarc opens the driver and closes it again, to see whether it is there.
            .arg(format!("-Clink-arg=-Wl,-soname,{DRIVER},-z,nodelete"))
            .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
            .arg("-o")
            .arg(out.join(DRIVER));
        run(rustc);
    }

    /// As in NVIDIA's libraries, each symbol has the library's name as its version.
    fn compile_stand_in(name: &str, out: &Path) {
        let mut cc = Command::new(cc::Build::new().get_compiler().path());
        cc.args(["-shared", "-fPIC", "-O1", "-s", &format!("{STAND_INS}/{name}.c")])
            .arg(format!("-Wl,-soname,{name},--default-symver"))
            .arg(out.join(DRIVER))
            .arg("-o")
            .arg(out.join(name));
        run(cc);
    }

    fn run(mut command: Command) {
        let status = command.status();
        assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
    }
}
