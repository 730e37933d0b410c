//! Imports from a producer that counts its deleter's calls, and can describe anything.

use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use leakgate::dlpack_abi::{
    self as abi, DLDataType, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLTensor,
};
use leakgate::engine::{Capsule, DType, Device, Engine, Managed};

/// It owns everything that its tensor points to, so a second call of the deleter is counted and
/// frees nothing.
struct Producer {
    values: [f32; 6],
    shape: [i64; 2],
    strides: [i64; 2],
    deletions: AtomicUsize,
}

unsafe extern "C" fn count_versioned(managed: *mut DLManagedTensorVersioned) {
    // SAFETY: the context is the producer's counter, which outlives every use of the tensor.
    unsafe { &*(*managed).manager_ctx.cast::<AtomicUsize>() }.fetch_add(1, SeqCst);
}

unsafe extern "C" fn count_legacy(managed: *mut DLManagedTensor) {
    // SAFETY: as above.
    unsafe { &*(*managed).manager_ctx.cast::<AtomicUsize>() }.fetch_add(1, SeqCst);
}

impl Producer {
    fn new(shape: [i64; 2], strides: [i64; 2]) -> Self {
        Self { values: [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], shape, strides, deletions: 0.into() }
    }

    fn matrix() -> Self {
        Self::new([2, 3], [3, 1])
    }

    fn deletions(&self) -> usize {
        self.deletions.load(SeqCst)
    }

    /// Lends `work` a capsule, which must be gone with all its imports when `work` returns, and
    /// checks that the deleter has then run once. Nothing may write to the values.
    fn lend(&self, edit: impl FnOnce(&mut DLManagedTensorVersioned), work: impl FnOnce(Capsule)) {
        let mut managed = DLManagedTensorVersioned {
            version: abi::VERSION,
            manager_ctx: ptr::from_ref(&self.deletions).cast_mut().cast(),
            deleter: Some(count_versioned),
            flags: 0,
            dl_tensor: self.describe(),
        };
        edit(&mut managed);
        let expected = usize::from(managed.deleter.is_some());
        // SAFETY: it outlives `work`. Where the description is false, it is refused unread.
        work(unsafe { Capsule::from_raw(Managed::Versioned(NonNull::from(&mut managed))) });
        assert_eq!(self.deletions.swap(0, SeqCst), expected, "calls of the deleter");
    }

    fn lend_legacy(&self, work: impl FnOnce(Capsule)) {
        let mut managed = DLManagedTensor {
            dl_tensor: self.describe(),
            manager_ctx: ptr::from_ref(&self.deletions).cast_mut().cast(),
            deleter: Some(count_legacy),
        };
        // SAFETY: it outlives `work`.
        work(unsafe { Capsule::from_raw(Managed::Legacy(NonNull::from(&mut managed))) });
        assert_eq!(self.deletions.swap(0, SeqCst), 1, "calls of the deleter");
    }

    fn lend_both(&self, work: impl Fn(Capsule)) {
        self.lend(|_| {}, &work);
        self.lend_legacy(&work);
    }

    fn describe(&self) -> DLTensor {
        DLTensor {
            data: self.values.as_ptr().cast_mut().cast(),
            device: DLDevice { device_type: abi::DEVICE_CPU, device_id: 0 },
            ndim: 2,
            dtype: DLDataType { code: abi::TYPE_FLOAT, bits: 32, lanes: 1 },
            shape: self.shape.as_ptr().cast_mut(),
            strides: self.strides.as_ptr().cast_mut(),
            byte_offset: 0,
        }
    }

    #[track_caller]
    fn assert_reads(&self, edit: impl FnOnce(&mut DLManagedTensorVersioned), expected: &[f32]) {
        self.lend(edit, |capsule| {
            let tensor = Engine::new().from_dlpack(&capsule).unwrap();
            assert_eq!(tensor.to_vec::<f32>().unwrap(), expected);
        });
    }

    /// A refused capsule is not consumed, so it is the one to call the deleter.
    fn assert_refused(&self, edit: impl FnOnce(&mut DLManagedTensorVersioned), reason: &str) {
        self.lend(edit, |capsule| {
            let message = Engine::new().from_dlpack(&capsule).expect_err(reason).to_string();
            assert!(message.contains(reason), "`{message}` should say `{reason}`");
            assert_eq!((capsule.name(), self.deletions()), ("dltensor_versioned", 0));
        });
    }
}

#[test]
fn a_capsule_that_nobody_consumes_calls_the_deleter() {
    let producer = Producer::matrix();
    producer.lend_both(|_capsule| assert_eq!(producer.deletions(), 0));
}

#[test]
fn the_deleter_waits_for_views_exports_and_saved_tensors() {
    let (engine, producer) = (Engine::new(), Producer::matrix());
    producer.lend_both(|capsule| {
        let tensor = engine.from_dlpack(&capsule).unwrap();
        let view = tensor.narrow(0, 1, 1).unwrap();
        drop((capsule, tensor));
        assert_eq!(producer.deletions(), 0);

        let exported = view.to_dlpack();
        drop(view);
        assert_eq!(producer.deletions(), 0);

        let x = engine.ones(&[3], Device::Cpu).unwrap().requiring_grad().unwrap();
        let y = x.mul(&engine.from_dlpack(&exported).unwrap()).unwrap().sum().unwrap();
        assert_eq!(producer.deletions(), 0);
        y.backward().unwrap();
        assert_eq!(producer.deletions(), 1);
        assert_eq!(x.grad().unwrap().to_vec::<f32>().unwrap(), [4.0, 5.0, 6.0]);
    });
}

#[test]
fn a_second_import_is_refused_also_after_the_deleter_has_run() {
    let (engine, producer) = (Engine::new(), Producer::matrix());
    producer.lend_both(|capsule| {
        let refusal = "`from_dlpack`: the capsule has already been consumed";
        let first = engine.from_dlpack(&capsule).unwrap();
        assert_eq!(engine.from_dlpack(&capsule).unwrap_err().to_string(), refusal);
        drop(first);
        assert_eq!(producer.deletions(), 1);
        assert_eq!(engine.from_dlpack(&capsule).unwrap_err().to_string(), refusal);
        assert_eq!(capsule.consume().unwrap_err().to_string(), refusal);
    });
}

#[test]
fn one_of_several_threads_gets_the_tensor() {
    let engine = Engine::new();
    Producer::matrix().lend_both(|capsule| {
        let imported = std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(|| engine.from_dlpack(&capsule).is_ok()));
            threads.map(|thread| thread.join().unwrap())
        });
        assert_eq!(imported.iter().filter(|&&imported| imported).count(), 1);
    });
}

#[test]
fn what_the_standard_allows_is_accepted() {
    let all = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    Producer::matrix().assert_reads(|managed| managed.dl_tensor.strides = ptr::null_mut(), &all);
    Producer::matrix().assert_reads(|managed| managed.deleter = None, &all);
    Producer::matrix().assert_reads(|managed| managed.version.minor += 1, &all);
    Producer::new([1, 2], [0, 2]).assert_reads(|it| it.dl_tensor.byte_offset = 4, &[2.0, 4.0]);
    Producer::new([0, 3], [3, 1]).assert_reads(|it| it.dl_tensor.data = ptr::null_mut(), &[]);
    let scalar = |managed: &mut DLManagedTensorVersioned| {
        let tensor = &mut managed.dl_tensor;
        (tensor.ndim, tensor.shape, tensor.strides) = (0, ptr::null_mut(), ptr::null_mut());
    };
    Producer::matrix().assert_reads(scalar, &[1.0]);
}

#[test]
fn the_types_that_dlpark_lacks_have_the_codes_of_the_standard() {
    for (dtype, code, bits) in [(DType::F16, 2, 16), (DType::BF16, 4, 16), (DType::Bool, 6, 8)] {
        let retype = |managed: &mut DLManagedTensorVersioned| {
            managed.dl_tensor.dtype = DLDataType { code, bits, lanes: 1 };
        };
        Producer::matrix().lend(retype, |capsule| {
            assert_eq!(Engine::new().from_dlpack(&capsule).unwrap().dtype(), dtype);
        });
    }
}

#[test]
fn elements_that_overlap_can_only_be_read() {
    Producer::new([2, 3], [0, 1]).lend_both(|capsule| {
        let rows = Engine::new().from_dlpack(&capsule).unwrap();
        assert_eq!(rows.to_vec::<f32>().unwrap(), [1.0, 2.0, 3.0, 1.0, 2.0, 3.0]);
        let refusals = [rows.exp_().unwrap_err(), rows.requiring_grad().unwrap_err()];
        assert!(refusals.iter().all(|error| error.to_string().ends_with("elements overlap")));
    });
}

#[test]
fn a_malformed_header_is_refused() {
    let producer = Producer::matrix();
    producer.assert_refused(|it| it.version.major = 2, "DLPack 2 is not supported");
    producer.assert_refused(|it| it.dl_tensor.device.device_type = 8, "device_type: 8");
    let on_gpu = |device_id| DLDevice { device_type: abi::DEVICE_CUDA, device_id };
    producer.assert_refused(|it| it.dl_tensor.device = on_gpu(2), "there is no device cuda:2");
    producer.assert_refused(|it| it.dl_tensor.device = on_gpu(0), "GPU memory from another");
    producer.assert_refused(|it| it.dl_tensor.device = on_gpu(-1), "device_id: -1");
    producer.assert_refused(|it| it.dl_tensor.dtype.code = 5, "code: 5");
    producer.assert_refused(|it| it.dl_tensor.dtype.bits = 24, "bits: 24");
    producer.assert_refused(|it| it.dl_tensor.dtype.lanes = 4, "lanes: 4");
}

#[test]
fn a_malformed_layout_is_refused() {
    let producer = Producer::matrix();
    producer.assert_refused(|it| it.dl_tensor.ndim = -1, "-1 dimensions");
    producer.assert_refused(|it| it.dl_tensor.ndim = 9, "9 dimensions");
    producer.assert_refused(|it| it.dl_tensor.shape = ptr::null_mut(), "the shape is null");
    Producer::new([-2, 3], [3, 1]).assert_refused(|_| {}, "negative sizes and strides");
    Producer::new([2, 3], [3, -1]).assert_refused(|_| {}, "negative sizes and strides");
    Producer::new([i64::MAX, 3], [0, 1]).assert_refused(|_| {}, "is too large");
    Producer::new([2, 3], [i64::MAX, 1]).assert_refused(|_| {}, "the strides");
    Producer::new([2, 3], [1, i64::MAX]).assert_refused(|_| {}, "the strides");
}

#[test]
fn a_malformed_pointer_is_refused() {
    let producer = Producer::matrix();
    producer.assert_refused(|it| it.dl_tensor.data = ptr::null_mut(), "null or misaligned");
    producer.assert_refused(|it| it.dl_tensor.byte_offset = 2, "null or misaligned");
    let past_the_end = "past the end of the address space";
    producer.assert_refused(|it| it.dl_tensor.byte_offset = u64::MAX - 3, past_the_end);
    let starts_at_the_end = |it: &mut DLManagedTensorVersioned| {
        it.dl_tensor.byte_offset = u64::MAX - 3 - it.dl_tensor.data as u64;
    };
    producer.assert_refused(starts_at_the_end, past_the_end);
}
