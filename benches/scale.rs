//! How time and memory grow at ten times the size. It prints a line for each: name, then the ratio.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, mem};

use leakgate::engine::{Device, Engine, Tensor};

const GPU: Device = Device::Cuda(0);
const TRIES: usize = 3;

/// Its name, its smaller size, and what does it at a size.
type Work = (&'static str, usize, fn(usize));

const WORK: [Work; 7] = [
    ("graph-nodes", 200_000, graph_nodes),
    ("live-blocks", 20_000, live_blocks),
    ("cached-blocks", 10_000, cached_blocks),
    ("streams", 400, streams),
    ("program-length", 2000, program_length),
    ("leaves", 300, leaves_and_backwards),
    ("gate-files", 50, gate_files),
];

fn graph_nodes(count: usize) {
    let leaf = Engine::new().ones(&[], Device::Cpu).unwrap().requiring_grad().unwrap();
    (0..count).fold(leaf.clone(), |y, _| y.add(1.0).unwrap()).backward().unwrap();
}

fn blocks(engine: &Engine, count: usize) -> Vec<Tensor> {
    (0..count).map(|at| engine.ones(&[1 + at % 200], GPU).unwrap()).collect()
}

fn live_blocks(count: usize) {
    let engine = Engine::new();
    let _live = blocks(&engine, count);
    engine.synchronize().unwrap();
}

/// Every other block stays, so that the free ones cannot merge.
fn cached_blocks(count: usize) {
    let engine = Engine::new();
    let _live = Vec::from_iter(blocks(&engine, 2 * count).into_iter().step_by(2));
    let _reused = blocks(&engine, count);
    engine.synchronize().unwrap();
}

fn streams(count: usize) {
    let engine = Engine::new();
    let streams = Vec::from_iter((0..count).map(|_| engine.stream(0).unwrap()));
    for stream in &streams {
        stream.run(|| engine.ones(&[1], GPU)).unwrap();
    }
    engine.synchronize().unwrap();
}

fn gate(folder: &Path) {
    let mut gate = Command::new(env!("CARGO_BIN_EXE_leakgate"));
    assert!(gate.arg("gate").arg(folder).stdout(Stdio::null()).status().unwrap().success());
}

fn program_length(count: usize) {
    let statement = |at| format!("x{} = tanh(x{at})\n", at + 1);
    let chain = String::from_iter((0..count).map(statement));
    let text = format!("x0 = ones([4], requires_grad=true)\n{chain}backward(sum(x{count}))\n");
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("long.leak"), text).unwrap();
    gate(folder.path());
}

fn leaves_and_backwards(count: usize) {
    let statement = |at| format!("w{at} = ones([4], requires_grad=true); backward(sum(w{at}))\n");
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("leaves.leak"), String::from_iter((0..count).map(statement)))
        .unwrap();
    gate(folder.path());
}

fn gate_files(count: usize) {
    let folder = tempfile::tempdir().unwrap();
    for number in 0..count {
        fs::write(folder.path().join(format!("{number}.leak")), "loop { x = ones([4]) }").unwrap();
    }
    gate(folder.path());
}

/// The processor's seconds and the peak of resident KiB, in a new process and its children.
fn cost(name: &str, size: usize) -> [f64; 2] {
    let mut child = Command::new(env::current_exe().unwrap());
    let id = child.args([name, &size.to_string()]).spawn().map(|child| child.id()).unwrap();
    // SAFETY: the struct is all numbers, and the call writes to it and to `status` alone.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (1, mem::zeroed::<libc::rusage>());
        libc::wait4(id as i32, &mut status, 0, &mut usage);
        (status, usage)
    };
    assert_eq!(status, 0, "{name} at {size}");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    [seconds(usage.ru_utime) + seconds(usage.ru_stime), usage.ru_maxrss as f64]
}

fn least_cost(name: &str, size: usize) -> [f64; 2] {
    let costs = (0..TRIES).map(|_| cost(name, size));
    costs.reduce(|a, b| [a[0].min(b[0]), a[1].min(b[1])]).unwrap()
}

fn main() {
    if let [_, name, size] = &Vec::from_iter(env::args())[..] {
        let (.., work) = WORK.iter().find(|(known, ..)| known == name).unwrap();
        return work(size.parse().unwrap());
    }
    for (name, size, _) in WORK {
        let [base, small, large] = [1, size, 10 * size].map(|size| least_cost(name, size));
        // A rise under 10 ms or 1 MiB is noise.
        for (at, what, least) in [(0, "time", 0.01), (1, "memory", 1024.0)] {
            let rise = |cost: [f64; 2]| (cost[at] - base[at]).max(least);
            println!("{name}-{what} {:.1}", rise(large) / rise(small));
        }
    }
}
