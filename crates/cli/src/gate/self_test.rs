//! Programs that show whether a subject's memory is seen at all, and whether its adapter leaks.

use leakgate_core::finding::{Kind, Resource};
use leakgate_fuzzer::model::dry_run;
use leakgate_fuzzer::program::{DType, Device, Dialect, Op, Source, parse};

use super::suite::{CanarySize, Case};

/// A canary is known to be no cache, and a library may be very slow to free a long graph.
pub(super) const CANARY_PASSES: usize = 512;

/// Past the threshold of the coarse counters.
const ELEMENTS: u64 = 1 << 17;

/// Each must leave nothing behind, and have the right gradient. `x` and `y` are new matrices.
const FUNCTIONS: [(&str, &str); 15] = [
    ("add", "add(add(x, y), 2)"),
    ("sub", "sub(2, sub(x, y))"),
    ("mul", "mul(mul(x, y), 2)"),
    ("div", "div(2, div(div(x, 2), y))"),
    ("matmul", "matmul(x, y)"),
    ("exp", "exp(x)"),
    ("tanh", "tanh(x)"),
    ("relu", "relu(x)"),
    ("sum", "sum(x)"),
    ("mean", "mean(x)"),
    ("narrow", "narrow(x, 1, 1, 2)"),
    ("reshape", "reshape(x, [2, 8])"),
    ("transpose", "transpose(x)"),
    ("cat", "cat([x, y], 1)"),
    ("clone", "clone(x)"),
];

/// These have no gradient to check.
const OTHER_STEPS: [(&str, &str); 11] = [
    ("zeros", "zeros([4, 4]PLACE)"),
    ("ones", "ones([4, 4]PLACE)"),
    ("randn", "settle()"),
    ("add_", "add_(x, 2)"),
    ("mul_", "mul_(x, y)"),
    ("exp_", "exp_(x)"),
    ("relu_", "relu_(x)"),
    ("split", "split(x, 3)"),
    ("detach", "detach(x)"),
    ("to", "to(x, cpu)"),
    ("backward", "w = randn([]PLACE, requires_grad=true)\n    backward(add(w, w))"),
];

const KEPT_TENSORS: &str = "kept = none\nloop {\n    kept = [kept, randn([ELEMENTS]PLACE)]\n}\n";

const KEPT_GRAPH: &str = "\
w = randn([]PLACE, requires_grad=true)
total = zeros([]PLACE)
loop {
    total = add(total, w)
}
";

/// Those that `dialect` has the operations for.
pub(crate) fn self_test(dialect: Dialect) -> Vec<Case> {
    let mut devices = vec![Device::Cpu, dialect.nearest_device(Device::Cuda(0))];
    devices.dedup();
    let (dtype, mut cases) = (dialect.nearest_dtype(DType::F32), Vec::new());
    for device in devices {
        let mut add = |name: &str, text: &str, expects: &[Kind], canary_size| {
            let text = text.replace("PLACE", &format!(", device={device}, dtype={dtype}"));
            let text = text.replace("ELEMENTS", &ELEMENTS.to_string());
            let program = parse(&text).expect("it is our own");
            if dialect.lacks_part_of(&program).is_none() && dry_run(&program, dialect).is_ok() {
                let source = Source { name: format!("{name} on {device}"), text };
                cases.push(Case {
                    source,
                    catches: Vec::new(),
                    expects: expects.into(),
                    canary_size,
                });
            }
        };
        let on_gpu = (device != Device::Cpu).then_some(Resource::Device);
        let canary_size = CanarySize { bytes_per_pass: ELEMENTS * dtype.bytes(), resource: on_gpu };
        add("a canary that keeps tensors", KEPT_TENSORS, &[Kind::Growth], Some(canary_size));
        if dialect.has(Op::Backward) {
            add("a canary that keeps a graph", KEPT_GRAPH, &[Kind::Growth], None);
        }
        for (name, step) in FUNCTIONS.iter().chain(&OTHER_STEPS) {
            let matrices = "x = randn([4, 4]PLACE)\n    y = randn([4, 4]PLACE)";
            add(
                &format!("`{name}`"),
                &format!("loop {{\n    {matrices}\n    {step}\n}}\n"),
                &[],
                None,
            );
        }
        for (name, function) in FUNCTIONS {
            let leaf = "randn([4, 4]PLACE, requires_grad=true)";
            let text = format!("x = {leaf}\ny = {leaf}\nbackward(sum({function}))\n");
            add(&format!("the gradient of `{name}`"), &text, &[], None);
        }
    }
    cases
}
