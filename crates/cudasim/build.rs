//! Compiles the kernels for the host.

fn main() {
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
