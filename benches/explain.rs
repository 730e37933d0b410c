//! How long it takes to explain a leak of many blocks, and how much memory.

use std::collections::HashMap;
use std::process::Command;
use std::time::Instant;
use std::{env, fs, mem};

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

const PASSES: usize = 100;

struct Link {
    _next: Option<Box<Link>>,
}

fn main() {
    if let [_, shape, blocks] = &Vec::from_iter(env::args())[..] {
        return measure(shape, blocks.parse().unwrap());
    }
    for shape in ["map", "chain"] {
        for blocks in ["1000000", "10000000"] {
            let mut child = Command::new(env::current_exe().unwrap());
            assert!(
                child.args([shape, blocks]).env("LEAKGATE_RECORD", "1").status().unwrap().success()
            );
        }
    }
}

fn measure(shape: &str, blocks: usize) {
    let (mut map, mut chain, mut last_pass) = (HashMap::new(), None, Instant::now());
    let report =
        leakgate::Check::new().passes(PASSES).max_time(std::time::Duration::MAX).run(|_| {
            for _ in 0..blocks / PASSES {
                match shape {
                    "map" => drop(map.insert(map.len(), Box::new(0_u64))),
                    _ => chain = Some(Box::new(Link { _next: chain.take() })),
                }
            }
            last_pass = Instant::now();
        });
    let took = last_pass.elapsed();
    // It is too long to drop by recursion.
    mem::forget(chain);
    assert!(report.findings()[0].holder.is_some(), "{report}");
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim();
    println!("a {shape} of {blocks} blocks: explained in {took:.2?}, with a peak of {peak}");
}
