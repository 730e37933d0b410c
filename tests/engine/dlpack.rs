//! Capsules to and from dlpark, an independent implementation of DLPack.

use std::ptr::NonNull;

use dlpark::allocation::dynamic::Initialized;
use dlpark::ffi::{DLDeviceType, DLManagedTensor, DLManagedTensorVersioned};
use dlpark::{DlpackElement, DlpackFlags, ManagedTensorBase, TryFromDlpack};
use leakgate::Check;
use leakgate::engine::{Capsule, Device, Element, Engine, Managed, Result};
use ndarray::{ArrayD, ArrayViewD, ArrayViewMutD, arr0, array, s};

type Versioned = dlpark::Managed<DLManagedTensorVersioned>;
type Legacy = dlpark::Managed<DLManagedTensor>;

fn take_versioned(capsule: &Capsule) -> Versioned {
    let Ok(Managed::Versioned(raw)) = capsule.consume() else { panic!("{}", capsule.name()) };
    // SAFETY: consuming the capsule made it ours.
    unsafe { Versioned::from_raw(raw.as_ptr().cast()) }.unwrap()
}

fn take_legacy(capsule: &Capsule) -> Legacy {
    let Ok(Managed::Legacy(raw)) = capsule.consume() else { panic!("{}", capsule.name()) };
    // SAFETY: consuming the capsule made it ours.
    unsafe { Legacy::from_raw(raw.as_ptr().cast()) }.unwrap()
}

fn give_versioned(managed: Versioned) -> Capsule {
    // SAFETY: `into_raw` gives it up.
    unsafe {
        Capsule::from_raw(Managed::Versioned(NonNull::new(managed.into_raw().cast()).unwrap()))
    }
}

fn give_legacy(managed: Legacy) -> Capsule {
    // SAFETY: `into_raw` gives it up.
    unsafe { Capsule::from_raw(Managed::Legacy(NonNull::new(managed.into_raw().cast()).unwrap())) }
}

fn produce<T: DlpackElement + Send, M: ManagedTensorBase>(array: ArrayD<T>) -> dlpark::Managed<M> {
    let initialized: Initialized<M> = Box::new(array).try_into().unwrap();
    // SAFETY: dlpark has described the array itself.
    unsafe { initialized.finish() }
}

fn read<T: DlpackElement + Clone, M: ManagedTensorBase>(managed: &dlpark::Managed<M>) -> ArrayD<T> {
    // SAFETY: nothing writes to the memory during the copy.
    unsafe { ArrayViewD::try_from_dlpack(managed, ()) }.unwrap().to_owned()
}

#[test]
fn dlpark_reads_a_strided_view_through_both_structs() -> Result<()> {
    let x = Engine::new().tensor(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3], Device::Cpu)?;
    let view = x.narrow(1, 1, 2)?.transpose(0, 1)?;
    let (versioned, legacy) = (view.to_dlpack(), view.to_dlpack_legacy()?);
    assert_eq!([versioned.name(), legacy.name()], ["dltensor_versioned", "dltensor"]);
    let taken = (take_versioned(&versioned), take_legacy(&legacy));
    assert_eq!([versioned.name(), legacy.name()], ["used_dltensor_versioned", "used_dltensor"]);
    drop((x, view, versioned, legacy));

    assert_eq!(taken.0.validate_export().unwrap().strides(), Some(&[1, 3][..]));
    let expected = array![[2.0_f32, 5.0], [3.0, 6.0]].into_dyn();
    assert_eq!(read::<f32, _>(&taken.0), expected);
    assert_eq!(read::<f32, _>(&taken.1), expected);
    Ok(())
}

#[test]
fn dlparks_arrays_are_imported_through_both_structs() -> Result<()> {
    let engine = Engine::new();
    let matrix = array![[1.0_f64, 2.0, 3.0], [4.0, 5.0, 6.0]];
    for array in [
        matrix.clone().into_dyn(),
        matrix.clone().reversed_axes().into_dyn(),
        matrix.slice_move(s![1.., ..;2]).into_dyn(),
        arr0(7.0).into_dyn(),
        ArrayD::zeros(vec![0, 3]),
    ] {
        for capsule in [give_versioned(produce(array.clone())), give_legacy(produce(array.clone()))]
        {
            let tensor = engine.from_dlpack(&capsule)?;
            drop(capsule);
            assert_eq!((tensor.shape(), tensor.device()), (array.shape(), Device::Cpu));
            let doubled = tensor.to(Device::Cuda(0))?.mul(2.0)?.to_vec::<f64>()?;
            assert_eq!(doubled, array.iter().map(|x| x * 2.0).collect::<Vec<_>>());
        }
    }
    assert_eq!(engine.device_fault(), None);
    Ok(())
}

#[test]
fn each_type_has_the_same_name_on_both_sides() -> Result<()> {
    fn check<T>(values: [T; 2]) -> Result<()>
    where
        T: Element + DlpackElement + Send + PartialEq + std::fmt::Debug,
    {
        let array = ndarray::arr1(&values).into_dyn();
        let tensor = Engine::new().from_dlpack(&give_versioned(produce(array.clone())))?;
        assert_eq!(tensor.to_vec::<T>()?, values);
        assert_eq!(read::<T, _>(&take_versioned(&tensor.duplicate()?.to_dlpack())), array);
        Ok(())
    }
    check([1.5_f32, -2.0])?;
    check([1.5_f64, -2.0])?;
    check([i64::MIN, 3])?;
    check([u8::MAX, 3])
}

#[test]
fn both_sides_see_each_others_writes() -> Result<()> {
    let x = Engine::new().tensor(&[1.0_f32, 2.0], &[2], Device::Cpu)?;
    let mut theirs = take_versioned(&x.to_dlpack());
    x.mul_(10.0)?;
    // SAFETY: the engine does not touch the memory while the view lives.
    unsafe { ArrayViewMutD::<f32>::try_from_dlpack(&mut theirs, ()) }.unwrap()[[1]] += 1.0;
    assert_eq!(x.to_vec::<f32>()?, [10.0, 21.0]);
    Ok(())
}

#[test]
fn device_memory_lives_until_the_consumer_lets_go() -> Result<()> {
    let engine = Engine::new();
    let blocks = || engine.memory_stats(1).unwrap().all.allocation.current;
    let capsule = engine.ones(&[3], Device::Cuda(1))?.to_dlpack();
    let theirs = take_versioned(&capsule);
    let device = theirs.validate().unwrap().device();
    assert_eq!((device.device_type, device.device_id), (DLDeviceType::CUDA, 1));
    drop(capsule);
    assert_eq!(blocks(), 1);

    let back = engine.from_dlpack(&give_versioned(theirs))?;
    assert_eq!((back.device(), back.to_vec::<f32>()?), (Device::Cuda(1), vec![1.0; 3]));
    drop(back);
    assert_eq!(blocks(), 0);
    assert_eq!(engine.device_fault(), None);
    Ok(())
}

#[test]
fn a_capsule_keeps_its_memory_and_no_graph() -> Result<()> {
    let engine = Engine::new();
    let blocks = || engine.memory_stats(0).unwrap().all.allocation.current;
    let capsule = engine.ones(&[3], Device::Cuda(0))?.requiring_grad()?.exp()?.exp()?.to_dlpack();
    assert_eq!(blocks(), 1);
    drop(capsule);
    assert_eq!(blocks(), 0);
    Ok(())
}

#[test]
fn an_empty_tensor_is_exported_with_null_data() -> Result<()> {
    let empty = Engine::new().ones(&[2, 3], Device::Cpu)?.narrow(0, 2, 0)?;
    let theirs = take_versioned(&empty.to_dlpack());
    let described = theirs.validate_export().unwrap();
    assert_eq!(described.shape(), [0, 3]);
    assert!(described.data_ptr().is_null());
    Ok(())
}

#[test]
fn read_only_memory_stays_read_only_on_its_way_through() -> Result<()> {
    let mut theirs: Versioned = produce(array![1.0_f32].into_dyn());
    // SAFETY: this flag promises nothing about the memory.
    *unsafe { theirs.flags_mut() } = DlpackFlags::READ_ONLY;
    let view = Engine::new().from_dlpack(&give_versioned(theirs))?.reshape(&[1, 1])?;
    assert_eq!(
        view.add_(1.0).unwrap_err().to_string(),
        "`add_`: the tensor was imported as read-only"
    );
    assert_eq!(
        view.to_dlpack_legacy().unwrap_err().to_string(),
        "`to_dlpack`: a read-only tensor needs the versioned struct"
    );
    assert_eq!(take_versioned(&view.to_dlpack()).flags(), DlpackFlags::READ_ONLY);
    Ok(())
}

#[test]
fn an_export_that_its_consumer_has_made_read_only_comes_back_so() -> Result<()> {
    let engine = Engine::new();
    let x = engine.tensor(&[1.0_f32, 2.0], &[2], Device::Cpu)?;
    let mut theirs = take_versioned(&x.to_dlpack());
    // SAFETY: this flag promises nothing about the memory.
    *unsafe { theirs.flags_mut() } = DlpackFlags::READ_ONLY;
    let back = engine.from_dlpack(&give_versioned(theirs))?;
    assert_eq!(
        back.add_(1.0).unwrap_err().to_string(),
        "`add_`: the tensor was imported as read-only"
    );
    Ok(())
}

#[test]
fn an_export_that_its_consumer_has_narrowed_comes_back_narrowed() -> Result<()> {
    let engine = Engine::new();
    for (byte_offset, expected) in [(0, 1.0), (4, 2.0)] {
        let theirs = take_legacy(
            &engine.tensor(&[1.0_f32, 2.0], &[2], Device::Cuda(0))?.to_dlpack_legacy()?,
        );
        // SAFETY: we own the struct, and it goes on describing its own memory.
        unsafe {
            let tensor = &mut (*theirs.as_ptr()).dl_tensor;
            (*tensor.shape, tensor.byte_offset) = (1, byte_offset);
        }
        assert_eq!(engine.from_dlpack(&give_legacy(theirs))?.to_vec::<f32>()?, [expected]);
        assert_eq!(engine.memory_stats(0)?.all.allocation.current, 0);
    }
    assert_eq!(engine.device_fault(), None);
    Ok(())
}

#[test]
fn a_change_through_a_round_trip_is_seen_by_backward() -> Result<()> {
    let engine = Engine::new();
    let y = engine.ones(&[], Device::Cpu)?.requiring_grad()?.exp()?;
    engine.from_dlpack(&y.to_dlpack())?.add_(1.0)?;
    assert!(y.backward().unwrap_err().to_string().ends_with("changed in place"));
    Ok(())
}

#[leakgate::test]
fn trips_in_both_directions_leave_nothing_behind() {
    let engine = Engine::new();
    Check::new().passes(256).assert_steady(|_| {
        let ours = engine.from_dlpack(&give_legacy(produce(array![1.0_f32].into_dyn()))).unwrap();
        drop(take_versioned(&ours.to_dlpack()));
        drop(give_versioned(produce(array![1.0_f32].into_dyn())));
    });
}
