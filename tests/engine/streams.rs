//! Streams. These also show that `device_fault` can be something other than `None`.

use leakgate::engine::{Device, Engine, Result};

const GPU: Device = Device::Cuda(0);
const RACE: &str = "two streams use the same memory, and nothing orders them";

#[test]
fn a_read_on_another_stream_races_unless_it_waits() -> Result<()> {
    for (waits, fault) in [(true, None), (false, Some(RACE))] {
        let engine = Engine::new();
        let (x, side) = (engine.ones(&[4], GPU)?, engine.stream(0)?);
        if waits {
            side.wait_for_current()?;
        }
        side.run(|| x.add(1.0))?;
        assert_eq!(engine.device_fault().as_deref(), fault);
    }
    Ok(())
}

#[test]
fn a_freed_block_is_reused_too_early_unless_the_stream_is_recorded() -> Result<()> {
    for (records, fault) in [(true, None), (false, Some(RACE))] {
        let engine = Engine::new();
        let (view, side) = (engine.ones(&[4], GPU)?.narrow(0, 2, 2)?, engine.stream(0)?);
        side.wait_for_current()?;
        let y = side.run(|| view.add(1.0))?;
        if records {
            view.record_stream(&side)?;
        }
        drop(view);
        let _next = engine.zeros(&[4], GPU)?;
        assert_eq!(engine.device_fault().as_deref(), fault);
        if records {
            side.make_current_wait()?;
            assert_eq!(y.to_vec::<f32>()?, [2.0; 2]);
        }
    }
    Ok(())
}

#[test]
fn a_pinned_source_is_not_reused_before_its_copy_has_run() -> Result<()> {
    let engine = Engine::new();
    // SAFETY: the source is dropped at once.
    let copy = unsafe { engine.ones(&[4], Device::Pinned)?.to_non_blocking(GPU) }?;
    let _next = engine.zeros(&[4], Device::Pinned)?;
    assert_eq!(copy.to_vec::<f32>()?, [1.0; 4]);
    assert_eq!(engine.device_fault(), None);
    Ok(())
}
