//! Compiles the kernels for the host, and gathers the libraries and programs that the command carries.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("CARGO_CFG_SANITIZE").is_some() {
        println!("cargo::rustc-cfg=leakgate_sanitized");
    }
    #[cfg(feature = "full")]
    {
        full::compile_kernels();
        full::list_regressions();
        if full::target_has_exec() {
            println!("cargo::rustc-cfg=leakgate_exec");
            full::compile_libraries();
        }
    }
}

#[cfg(feature = "full")]
mod full {
    use std::collections::BTreeSet;
    use std::fmt::Write;
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::{env, fs};

    const DRIVER: &str = "libcuda.so.1";
    const KERNELS: &str = "leakgate_kernels";
    const STAND_INS: &str = "src/sim/stand_ins";

    fn variable(name: &str) -> String {
        env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
    }

    pub fn compile_kernels() {
        println!("cargo::rerun-if-changed=kernels");
        kernels().compile(KERNELS);
    }

    fn kernels() -> cc::Build {
        let mut build = cc::Build::new();
        build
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
            .file("kernels/host.cpp");
        build
    }

    /// Writes `regressions.rs`: the name and the bytes of each program.
    pub fn list_regressions() {
        println!("cargo::rerun-if-changed=regressions");
        let folder = Path::new(&variable("CARGO_MANIFEST_DIR")).join("regressions");
        let paths = fs::read_dir(folder).expect("it is in the package").flatten();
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

    pub fn target_has_exec() -> bool {
        let [system, libc, processor] =
            ["OS", "ENV", "ARCH"].map(|part| variable(&format!("CARGO_CFG_TARGET_{part}")));
        system == "linux" && libc == "gnu" && ["x86_64", "aarch64"].contains(&processor.as_str())
    }

    /// Writes `libraries.rs`: the name of each, whether it is hollow, and its bytes.
    pub fn compile_libraries() {
        println!("cargo::rerun-if-changed=src/sim");
        println!("cargo::rerun-if-changed=src/probe");
        let out = PathBuf::from(variable("OUT_DIR"));
        compile_driver(&out);
        let list = fs::read_to_string(format!("{STAND_INS}/libraries.txt"));
        let list = list.expect("the list is in the package").replace("\r\n", "\n");
        let mut libraries = vec![(DRIVER.to_owned(), false)];
        for paragraph in list.split("\n\n").filter(|paragraph| !paragraph.starts_with('#')) {
            let (names, lacking) = paragraph.split_once(':').expect("a colon follows the names");
            let lacking: Vec<_> = lacking.split_whitespace().flat_map(multiplied_out).collect();
            for name in multiplied_out(names) {
                let is_hollow = compile_stand_in(&name, &lacking, &out);
                libraries.push((name, is_hollow));
            }
        }
        let mut table = String::new();
        for (name, is_hollow) in libraries {
            let path = out.join(&name);
            let _ = writeln!(table, "({name:?}, {is_hollow}, include_bytes!({path:?})),");
        }
        fs::write(out.join("libraries.rs"), format!("&[{table}]")).expect("OUT_DIR is writable");
    }

    /// `RUSTFLAGS` are left out: a sanitizer or a fuzzer's hooks would need symbols from the program.
    fn compile_driver(out: &Path) {
        let mut with_kernels = out.to_owned();
        if env::var_os("CARGO_CFG_SANITIZE").is_some() {
            with_kernels.push("plain");
            fs::create_dir_all(&with_kernels).expect("OUT_DIR is writable");
            let mut plain = kernels();
            plain.flag("-fno-sanitize=all").out_dir(&with_kernels).cargo_metadata(false);
            plain.compile(KERNELS);
        }
        let mut rustc = Command::new(variable("RUSTC"));
        rustc
            .args([
                "src/sim/libcuda/root.rs",
                "--crate-name=leakgate_libcuda",
                "--crate-type=cdylib",
            ])
            .args(["--edition=2024", "--cap-lints=allow", "--cfg=leakgate_exec"])
            .args(["-Copt-level=2", "-Cpanic=abort", "-Cforce-unwind-tables", "-Cstrip=symbols"])
            .args(["--target", &variable("TARGET"), &format!("-lstatic={KERNELS}"), "-lm", "-L"])
            .arg(with_kernels)
            // cudarc opens the driver and closes it again, to see whether it is there.
            .arg(format!("-Clink-arg=-Wl,-soname,{DRIVER},-z,nodelete"))
            .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
            .arg("-o")
            .arg(out.join(DRIVER));
        run(rustc);
    }

    /// The words that a shell makes of `a{b,c{d,e}}`, sorted.
    fn multiplied_out(word: &str) -> BTreeSet<String> {
        let Some((before, rest)) = word.rsplit_once('{') else { return [word.to_owned()].into() };
        let (choices, after) = rest.split_once('}').expect("each brace is closed");
        let words = choices.split(',').map(|choice| format!("{before}{choice}{after}"));
        words.flat_map(|word| multiplied_out(&word)).collect()
    }

    /// Says whether it is hollow: with no file of its own, it only lets a program load.
    fn compile_stand_in(name: &str, lacking: &[String], out: &Path) -> bool {
        let (stem, major) = name.split_once(".so.").expect("each name has a version");
        let is_hollow = !Path::new(&format!("{STAND_INS}/{stem}.c")).exists();
        let mut text = format!("#include \"{}.c\"\n", if is_hollow { "hollow" } else { stem });
        text.extend(lacking.iter().map(|name| format!("LACKS({name})\n")));
        // Programs ask for each symbol with the version that NVIDIA's library gives it.
        let version = if stem == "libnvshmem_host" { "NVSHMEM" } else { name };
        let [source, script] = ["c", "map"].map(|ending| out.join(format!("{name}.{ending}")));
        fs::write(&source, text)
            .and_then(|()| fs::write(&script, format!("{version} {{ global: *; }};")))
            .expect("OUT_DIR is writable");

        let mut cc = Command::new(cc::Build::new().get_compiler().path());
        cc.args(["-shared", "-fPIC", "-O1", "-s", "-I", STAND_INS])
            .args([format!("-D{stem}"), format!("-DMAJOR={major}"), format!("-Wl,-soname,{name}")])
            .args(["-Xlinker", "--version-script", "-Xlinker"])
            .args([script, source, out.join(DRIVER)])
            .arg("-o")
            .arg(out.join(name));
        run(cc);
        is_hollow
    }

    fn run(mut command: Command) {
        let status = command.status();
        assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
    }
}
