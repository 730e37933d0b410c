//! One launch, from host values to host values, and its comparison with a reference.

use leakgate_cudasim::kernel::{Launch, Plan};

use crate::float::Float;
use crate::gpu::Gpu;

/// One block that takes every turn, a few that share them unevenly, and many with no work.
pub const GRIDS: [u32; 3] = [1, 3, 40];

/// Elements past the end of each operand. No kernel may write them, and no allocation is empty.
const MARGIN: usize = 4;

/// What an output holds before the launch. Every float type has it exactly.
const UNWRITTEN: f64 = -1024.0;

/// The offsets into the three operands, at every index of `plan`.
pub fn offsets(plan: &Plan) -> Vec<[usize; 3]> {
    (0..plan.rank as usize).fold(vec![[0; 3]], |outer, dim| {
        let steps_from = |start: [usize; 3]| {
            (0..plan.shape[dim]).map(move |step| {
                [0, 1, 2].map(|of| start[of] + (step * plan.strides[of][dim]) as usize)
            })
        };
        outer.into_iter().flat_map(steps_from).collect()
    })
}

/// Enough elements for `operand`, and a margin.
pub fn length_of(plan: &Plan, operand: usize) -> usize {
    let reach = |dim: usize| (plan.shape[dim] - 1).max(0) * plan.strides[operand][dim];
    (0..plan.rank as usize).map(reach).sum::<i64>() as usize + 1 + MARGIN
}

/// Runs a kernel on copies of `out` and `inputs`, and returns the output.
///
/// # Safety
/// The plan keeps within each operand.
pub unsafe fn run_on_bytes(
    gpu: &Gpu,
    kernel: &str,
    blocks: u32,
    launch: Launch,
    out: &[u8],
    inputs: [Option<&[u8]>; 2],
) -> Vec<u8> {
    let upload = |bytes: &[u8]| gpu.stream.clone_htod(bytes).unwrap();
    let (mut out, [a, b]) = (upload(out), inputs.map(|input| input.map(upload)));
    // SAFETY: the caller's promise.
    unsafe { gpu.launch(&gpu.kernel(kernel), blocks, launch, &mut out, [a.as_ref(), b.as_ref()]) };
    let result = gpu.stream.clone_dtoh(&out).unwrap();
    gpu.stream.synchronize().unwrap();
    result
}

/// An element of a reference, and how far the kernel's may be from it before it is stored.
#[derive(Clone, Copy, Default)]
pub struct Expected {
    pub value: f64,
    pub error_max: f64,
}

pub struct Trial {
    pub float: Float,
    pub launch: Launch,
    /// Empty for an input that is absent.
    pub inputs: [Vec<f64>; 2],
}

impl Trial {
    pub fn with_random_inputs(float: Float, launch: Launch, input_count: usize) -> Self {
        let inputs = [1, 2].map(|operand| match operand <= input_count {
            true => float.random(length_of(&launch.plan, operand), operand as u64),
            false => Vec::new(),
        });
        Self { float, launch: Launch { element: float as u32, ..launch }, inputs }
    }

    /// A reference in which nothing is written yet.
    pub fn unwritten(&self) -> Vec<Option<Expected>> {
        vec![None; length_of(&self.launch.plan, 0)]
    }

    pub fn run(&self, gpu: &Gpu, kernel: &str, blocks: u32) -> Vec<f64> {
        let plan = &self.launch.plan;
        let out = self.float.encode(&vec![UNWRITTEN; length_of(plan, 0)]);
        let inputs = [1, 2].map(|operand| {
            let values = Some(&self.inputs[operand - 1]).filter(|values| !values.is_empty())?;
            assert!(values.len() + MARGIN >= length_of(plan, operand));
            Some(self.float.encode(values))
        });
        let inputs = inputs.each_ref().map(Option::as_deref);
        // SAFETY: each operand's length is made or checked above.
        self.float.decode(&unsafe { run_on_bytes(gpu, kernel, blocks, self.launch, &out, inputs) })
    }

    /// Runs `kernel` on each grid. Where `reference` has nothing, it must write nothing.
    pub fn check(&self, gpu: &Gpu, kernel: &str, reference: &[Option<Expected>]) {
        for blocks in GRIDS {
            let result = self.run(gpu, kernel, blocks);
            assert_eq!(result.len(), reference.len());
            for (index, (actual, expected)) in result.into_iter().zip(reference).enumerate() {
                let (value, tolerance) = expected.map_or((UNWRITTEN, 0.0), |expected| {
                    (expected.value, expected.error_max + self.float.storing_error(expected.value))
                });
                assert!(
                    (actual - value).abs() <= tolerance,
                    "`{kernel}` in {:?} on {blocks} blocks: element {index} is {actual}, \
                     not {value} within {tolerance:e}\n{:?}",
                    self.float,
                    self.launch,
                );
            }
        }
    }
}
