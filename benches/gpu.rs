//! The speed of each tuned kernel against its plain form, and of our copy against the driver's.

#[path = "../tests/kernels/gpu.rs"]
mod gpu;

use std::time::{Duration, Instant};

use cudarc::driver::CudaSlice;
use gpu::{BLOCK_THREADS, Gpu, plan, product_plan};
use leakgate_cudasim::kernel::{Launch, Plan};

/// The side of an output tile in `kernels/matmul_tiled.cu`.
const TILE: i64 = 64;
/// Enough to fill a large card several times. The kernels loop over the rest.
const BLOCKS_MAX: i64 = 8192;
/// Long enough to hide the wait at the end of a batch.
const BATCH_TIME: Duration = Duration::from_millis(40);
const BATCH_LAUNCHES_MAX: u32 = 200;
const BATCHES: usize = 5;
/// `F32` in `kernels/launch.cuh`.
const ELEMENT_F32: u32 = 0;

struct Sizes {
    matrix_side: i64,
    /// The rows and the terms in each: few long sums, and many short ones.
    sums: [(i64, i64); 2],
    copied_elements: i64,
}

const ON_HARDWARE: Sizes =
    Sizes { matrix_side: 2048, sums: [(64, 1 << 18), (1 << 14, 1024)], copied_elements: 1 << 26 };
const ON_SIMULATOR: Sizes =
    Sizes { matrix_side: 128, sums: [(4, 1 << 14), (64, 1024)], copied_elements: 1 << 18 };

/// The time of one call of `queue`, from the fastest of a few batches.
fn time_of(gpu: &Gpu, mut queue: impl FnMut()) -> Duration {
    let mut batch = |launches: u32| {
        gpu.stream.synchronize().unwrap();
        let start = Instant::now();
        (0..launches).for_each(|_| queue());
        gpu.stream.synchronize().unwrap();
        start.elapsed() / launches
    };
    // The first launch may load the kernel.
    batch(1);
    let launches = (BATCH_TIME.div_duration_f64(batch(1)) as u32).clamp(1, BATCH_LAUNCHES_MAX);
    (0..BATCHES).map(|_| batch(launches)).min().unwrap()
}

fn blocks_for(items: i64, items_per_block: u32) -> u32 {
    (items.min(BLOCKS_MAX * i64::from(items_per_block)) as u32).div_ceil(items_per_block)
}

fn launch_of(plan: Plan) -> Launch {
    Launch { number: 1.0, element: ELEMENT_F32, plan, ..Launch::default() }
}

fn random_floats(gpu: &Gpu, count: i64) -> CudaSlice<u8> {
    let mut floats = gpu.stream.alloc_zeros(count as usize * size_of::<f32>()).unwrap();
    let (launch, blocks) =
        (launch_of(plan(&[count], [&[1], &[], &[]])), blocks_for(count, BLOCK_THREADS));
    // SAFETY: the plan covers the `count` elements just allocated.
    unsafe { gpu.launch(&gpu.kernel("random"), blocks, launch, &mut floats, [None, None]) };
    floats
}

fn report(subject: &str, (name, time): (&str, Duration), (base_name, base): (&str, Duration)) {
    let ratio = base.div_duration_f64(time);
    println!("{subject}: {name} has {ratio:.2}x the speed of {base_name} ({time:.1?}, {base:.1?})");
}

fn compare_products(gpu: &Gpu, side: i64) {
    let [mut out, a, b] = [(); 3].map(|()| random_floats(gpu, side * side));
    let launch = launch_of(product_plan([side; 3], [side, 1], [side, 1]));
    let mut time = |name, blocks| {
        let (kernel, inputs) = (gpu.kernel(name), [Some(&a), Some(&b)]);
        // SAFETY: each operand is a square of this side.
        time_of(gpu, || unsafe { gpu.launch(&kernel, blocks, launch, &mut out, inputs) })
    };
    let tiled = time("matmul_tiled", blocks_for((side / TILE).pow(2), 1));
    let plain = time("matmul", blocks_for(side * side, BLOCK_THREADS));
    report(&format!("f32 matmul, {side} square"), ("tiled", tiled), ("plain", plain));
}

fn compare_sums(gpu: &Gpu, rows: i64, terms: i64) {
    let (mut out, a) = (random_floats(gpu, rows), random_floats(gpu, rows * terms));
    let launch = launch_of(plan(&[rows, terms], [&[1, 0], &[terms, 1], &[]]));
    let mut time = |name, blocks| {
        let kernel = gpu.kernel(name);
        // SAFETY: `a` has all the terms, and `out` has an element for each row.
        time_of(gpu, || unsafe { gpu.launch(&kernel, blocks, launch, &mut out, [Some(&a), None]) })
    };
    let wide = time("reduce_wide", blocks_for(rows, 1));
    let plain = time("reduce", blocks_for(rows, BLOCK_THREADS));
    report(&format!("f32 reduce, {rows} rows of {terms}"), ("wide", wide), ("plain", plain));
}

fn compare_copies(gpu: &Gpu, count: i64) {
    let [mut out, a] = [(); 2].map(|()| random_floats(gpu, count));
    let launch = launch_of(plan(&[count], [&[1], &[1], &[]]));
    let (kernel, blocks) = (gpu.kernel("copy"), blocks_for(count, BLOCK_THREADS));
    // SAFETY: both have `count` elements.
    let copy = || unsafe { gpu.launch(&kernel, blocks, launch, &mut out, [Some(&a), None]) };
    let ours = time_of(gpu, copy);
    let drivers = time_of(gpu, || gpu.stream.memcpy_dtod(&a, &mut out).unwrap());
    let subject = format!("f32 copy, {} MiB", a.len() >> 20);
    report(&subject, ("our kernel", ours), ("cuMemcpyDtoDAsync", drivers));
}

fn main() {
    let gpu = Gpu::open();
    let card = gpu.stream.context().name().unwrap();
    println!("card: {card}");
    let sizes = if card.starts_with("leakgate") {
        println!("This is the simulator, so the figures mean nothing.");
        ON_SIMULATOR
    } else {
        ON_HARDWARE
    };
    compare_products(&gpu, sizes.matrix_side);
    for (rows, terms) in sizes.sums {
        compare_sums(&gpu, rows, terms);
    }
    compare_copies(&gpu, sizes.copied_elements);
}
