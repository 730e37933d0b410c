//! leakgate's own commands and checks, inside `exec`.

use std::env;
use std::ffi::CString;
use std::process::Command;

use cudarc::driver::CudaContext;
use leakgate::{Check, Kind, Resource};
use serde_json::Value;

use crate::ran::{LEAKGATE, Ran, exec};

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

const DEAD_STREAM: &str = "regressions/cupy-8068-dead-stream.leak";
const TWO_GPUS: &str = "regressions/pytorch-4988-scatter-cycle.leak";

#[leakgate::test]
#[ignore = "needs a driver; `check_counts_device_memory_on_both_drivers` runs it"]
fn a_check_of_cudarc_buffers() {
    let stream = CudaContext::new(0).unwrap().default_stream();
    let _weights = stream.alloc_zeros::<f32>(1000).unwrap();
    let buffer = || stream.alloc_zeros::<u8>(4096).unwrap();
    let twin = Check::new().passes(256).run(|_| drop(buffer()));
    assert!(twin.is_clean() && !twin.to_string().contains("not counted"), "{twin}");

    let mut kept = Vec::with_capacity(256);
    let report = Check::new().passes(256).run(|_| kept.push(buffer()));
    let first = &report.findings()[0];
    let found = (first.kind, &first.resource, first.bytes_per_pass);
    assert_eq!(found, (Kind::Growth, &Resource::Device, Some(4096.0)), "{report}");
}

#[test]
fn check_counts_device_memory_on_both_drivers() {
    for forwarder in [&[][..], &[LEAKGATE, "exec", "--driver=cuda", "--"]] {
        let mut command = exec(&["--"]);
        command.args(forwarder).arg(env::current_exe().unwrap());
        command.args(["--ignored", "--exact", "inside::a_check_of_cudarc_buffers"]);
        let ran = Ran::of(command);
        assert!(ran.out.contains("1 passed"), "{ran:?}");
        assert!(ran.code == 0 && ran.errors.contains("left growth to `check`"), "{ran:?}");
    }
}

#[leakgate::test]
#[ignore = "needs a process of its own; `the_drivers_own_host_memory_is_not_the_users` runs it"]
fn a_check_of_a_library_that_keeps_host_memory() {
    let path = CString::new(env::var("LIBRARY").unwrap()).unwrap();
    // SAFETY: the library is `programs/keeper.c`, which has this function.
    let keep: extern "C" fn() = unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        std::mem::transmute(libc::dlsym(library, c"keep".as_ptr()))
    };
    let report = Check::new().passes(256).run(|_| keep());
    let kinds = Vec::from_iter(report.findings().iter().map(|it| (it.kind, it.bytes_per_pass)));
    println!("findings: {kinds:?}\n{report}");
}

#[test]
#[cfg_attr(leakgate_sanitized, ignore = "the sanitizer has its own `malloc`")]
fn the_drivers_own_host_memory_is_not_the_users() {
    let folder = tempfile::tempdir().unwrap();
    let output_as = |name: &str| {
        let (path, mut cc) = (folder.path().join(name), Command::new("cc"));
        cc.args(["-g", "-shared", "-fPIC", "tests/exec/programs/keeper.c", "-o"]).arg(&path);
        assert!(cc.status().unwrap().success());
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--ignored", "--nocapture", "inside::a_check_of_a_library"]);
        command.env("LIBRARY", path);
        Ran::of(command).out
    };
    let (driver, other) = (output_as("libcuda.so.1"), output_as("libother.so"));
    assert!(driver.contains("findings: []"), "{driver}");
    assert!(other.contains("findings: [(Growth, Some(") && other.contains("keeper.c"), "{other}");
}

/// The reports of the inner command and of `exec`.
fn reports(options: &[&str], inner: &[&str]) -> (i32, Value, Value) {
    let mut command = exec(options);
    command
        .args(["--format=json", "--", LEAKGATE])
        .args(inner)
        .args(["--driver=cuda", "--format=json"]);
    let ran = Ran::of(command);
    let inner = serde_json::Deserializer::from_str(&ran.out).into_iter().next().unwrap().unwrap();
    (ran.code, inner, ran.report())
}

#[test]
fn a_workers_finding_is_reported_once() {
    let run = ["run", DEAD_STREAM, "--passes=64"];
    assert_eq!(reports(&["--leak-check"], &run).0, 0);
    let (code, inner, outer) =
        reports(&["--leak-check"], &[&run[..], &["--plant=dead-stream-pool"]].concat());
    let finding = &inner["findings"][0];
    assert_eq!(
        (code, finding["kind"].as_str(), finding["resource"].as_str()),
        (1, Some("growth"), Some("device-reserved"))
    );
    assert_eq!(outer["findings"], Value::Array(vec![]));
}

#[test]
fn with_one_gpu_programs_that_need_two_are_skipped_and_counted() {
    let (code, inner, _) =
        reports(&["--devices=1"], &["run", DEAD_STREAM, TWO_GPUS, "--passes=16"]);
    let statuses = [0, 1].map(|run| inner["runs"][run]["status"].as_str().unwrap());
    assert_eq!((code, statuses), (0, ["clean", "skipped"]));

    let (code, inner, _) = reports(&["--devices=1"], &["fuzz", "--seed=1", "--programs=300"]);
    let (judged, skipped) =
        (inner["programs"].as_u64().unwrap(), inner["search"]["skipped"].as_u64().unwrap());
    assert!(code == 0 && judged > 0 && skipped > 0 && judged + skipped == 300, "{inner:#}");
}

#[test]
fn with_no_usable_driver_the_gate_says_what_to_do() {
    let mut command = Command::new(LEAKGATE);
    // On a machine that has a driver, this leaves it no GPU.
    command
        .args(["gate", "--driver=cuda"])
        .env("CUDA_VISIBLE_DEVICES", "")
        .env_remove("LD_LIBRARY_PATH");
    let ran = Ran::of(command);
    assert!(ran.code == 3 && ran.errors.contains("leave out `--driver cuda`"), "{ran:?}");
}
