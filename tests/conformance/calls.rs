//! Driver calls by their C names.

use cudarc::driver::sys;

/// The result of a call. Its pointers must be as the manual asks.
macro_rules! code {
    ($function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: the tests pass live host memory of the stated size, and wait for work that uses
        // it. The driver checks device addresses.
        unsafe { cudarc::driver::sys::$function($($argument),*) }
    };
}

/// A call that must succeed.
macro_rules! call {
    ($function:ident $arguments:tt) => {{
        let code = code!($function $arguments);
        assert_eq!(code, cudarc::driver::sys::CUresult::CUDA_SUCCESS, stringify!($function));
    }};
}

/// What a successful call writes through its first argument, which is given as `_`.
macro_rules! output {
    ($function:ident(_ $(, $argument:expr)*)) => {{
        let mut output = Default::default();
        call!($function(&raw mut output $(, $argument)*));
        output
    }};
}

pub fn require_driver() {
    // SAFETY: it only loads the driver's library.
    let is_present = unsafe { sys::is_culib_present() };
    assert!(is_present, "there is no CUDA driver: run this suite under `leakgate exec`");
}

pub fn initialise() {
    require_driver();
    let code = code!(cuInit(0));
    let advice = "with no usable GPU, run this suite under `leakgate exec`";
    assert_eq!(code, sys::CUresult::CUDA_SUCCESS, "{advice}");
}
