//! Compiles `kernels/*.cu` for the host, for the simulated GPU.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "full")]
    {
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
            // A debug build would otherwise take minutes over a large tensor.
            .opt_level(3)
            .debug(false)
            .file("kernels/host.cpp")
            .compile("leakgate_kernels");
    }
}
