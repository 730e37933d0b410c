//! What PyTorch's CUDA wheel needs of the stubs. `ci/torch-cuda` runs the wheel itself.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::program::Program;
use crate::ran::{Ran, exec};

fn on_runtime(runtime: &str) -> Program {
    Program::linked_with("stubs", &[runtime, "libnccl.so.2"])
}

#[test]
fn both_runtimes_know_their_kernels_and_pointers_and_name_what_they_lack() {
    for runtime in ["libcudart.so.12", "libcudart.so.13"] {
        let program = on_runtime(runtime);
        for (scenario, lists) in [
            ("kernels", json!([["odd"], []])),
            ("pointers", json!([[], []])),
            ("lacking", json!([[], ["cudaStreamBeginCapture", "ncclCommWindowDeregister"]])),
        ] {
            let ran = program.run(scenario);
            ran.assert_clean(if scenario == "lacking" { 3 } else { 0 });
            let report = ran.report();
            assert_eq!(json!([report["skipped_kernels"], report["lacking_entry_points"]]), lists);
        }
    }
}

#[test]
fn a_collective_orders_the_streams_of_its_members() {
    on_runtime("libcudart.so.13").catch("broadcast", "race", "device");
}

#[test]
fn a_pool_of_streams_is_not_growth() {
    on_runtime("libcudart.so.13").catch("stream_pool", "growth", "streams");
}

#[test]
fn python_loads_our_runtime_before_torch_and_still_runs_its_own_sitecustomize() {
    if Command::new("python3").arg("--version").output().is_err() {
        return println!("skipped: there is no python3");
    }
    let site = tempfile::tempdir().unwrap();
    let wheel = site.path().join("nvidia/cu13/lib");
    fs::create_dir_all(&wheel).unwrap();
    fs::write(wheel.join("libcudart.so.13"), "").unwrap();
    fs::write(site.path().join("sitecustomize.py"), "print('theirs')").unwrap();
    let says_if_loaded = "print('libcudart.so.13' in open('/proc/self/maps').read())";
    fs::write(site.path().join("torch.py"), says_if_loaded).unwrap();

    let mut command =
        exec(&["--no-check", "--", "python3", "-c", &format!("{says_if_loaded}; import torch")]);
    command.env("PYTHONPATH", site.path());
    let ran = Ran::of(command);
    assert_eq!((ran.code, ran.out.as_str()), (0, "theirs\nFalse\nTrue\n"), "{ran:?}");
}
