//! What the simulated device and its kernels say of themselves. The limits are those of sm_80.

/// `attribute` is a `CUdevice_attribute`. What is not listed is a feature that the device lacks.
pub fn device_attribute(attribute: i32, device: usize) -> i32 {
    match attribute {
        1..=3 => 1024,        // threads in a block, and along its x and y
        4 => 64,              // threads along a block's z
        5 | 11 => i32::MAX,   // blocks along a grid's x; the largest pitch
        6 | 7 => 65_535,      // blocks along a grid's y and z
        8 => 48 << 10,        // shared memory of a block
        9 => 64 << 10,        // constant memory
        10 => 32,             // threads in a warp
        12 | 82 => 64 << 10,  // registers of a block, and of a multiprocessor
        13 | 36 => 1_000_000, // clock and memory clock, in kHz
        14 => 512,            // texture alignment
        16 => 108,            // multiprocessors
        33 => device as i32,  // PCI bus
        37 => 5120,           // memory bus width
        38 => 40 << 20,       // L2 cache
        39 => 2048,           // threads on a multiprocessor
        40 => 2,              // copy engines
        75 => 8,              // major compute capability
        81 => 164 << 10,      // shared memory of a multiprocessor
        97 => 163 << 10,      // shared memory that a block can ask for
        106 => 32,            // blocks on a multiprocessor
        15 | 31 | 78 => 1,    // copies and kernels overlap; stream priorities
        19 | 41 | 99 => 1,    // mapped host memory, unified addresses, registered memory
        83 | 89 => 1,         // managed memory, which the host can use at any time
        95 | 115 => 1,        // cooperative launches, stream-ordered memory
        102 => 1,             // virtual memory management
        _ => 0,
    }
}

/// `attribute` is a `CUfunction_attribute`.
pub fn function_attribute(attribute: i32) -> i32 {
    match attribute {
        0 => 1024,     // threads in a block
        4 => 32,       // registers
        5 | 6 => 80,   // PTX and binary versions
        8 => 48 << 10, // dynamic shared memory
        _ => 0,
    }
}
