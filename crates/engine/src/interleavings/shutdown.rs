//! The loader's shutdown, from each point of an epoch.

use super::{explore, other_handles};
use crate::sync::thread;
use crate::{Batches, Device, Engine, Loader, LoaderOptions, Result, Tensor};

const BATCHES: usize = 3;
const WORKERS: usize = 2;
const SCHEDULES: usize = 100;
const DEVICES: [Device; 3] = [Device::Cpu, Device::Pinned, Device::Cuda(0)];

#[derive(Clone, Copy, Debug)]
struct Case {
    device: Device,
    /// How often `next` is called. The most is once past the end.
    calls: usize,
}

fn cases(devices: &[Device]) -> impl Iterator<Item = Case> {
    devices.iter().flat_map(|&device| (0..=BATCHES + 1).map(move |calls| Case { device, calls }))
}

impl Case {
    /// Two batches are ordered at the start, and the third by the first `next`.
    fn options(self) -> LoaderOptions {
        let options = LoaderOptions::default().workers(WORKERS).prefetch(1);
        match self.device {
            Device::Pinned => options.pin_memory(true),
            device => options.device(device),
        }
    }

    /// Makes the calls, and gives a copy of each batch. On a GPU the copy is still queued when
    /// the batch is freed, so it goes wrong if a worker reuses the block too soon.
    fn consume(self, batches: &mut Batches) -> Result<Vec<Tensor>> {
        let mut copies = Vec::new();
        for _ in 0..self.calls {
            for tensor in batches.next().transpose()?.unwrap_or_default() {
                assert_eq!(tensor.device(), self.device);
                copies.push(tensor.duplicate()?);
            }
        }
        assert_eq!(copies.len(), self.calls.min(BATCHES));
        Ok(copies)
    }
}

fn loader(engine: &Engine, options: LoaderOptions) -> Loader {
    let maker = engine.clone();
    let make = move |index| Ok(vec![maker.tensor(&[index as f32], &[1], Device::Cpu)?]);
    Loader::new(engine, BATCHES, options, make)
}

/// The loader's own handle to the engine, and the one in `make`.
const LOADER_HANDLES: usize = 2;

fn assert_in_order(copies: Vec<Tensor>) -> Result<()> {
    for (index, copy) in copies.into_iter().enumerate() {
        assert_eq!(copy.to_vec::<f32>()?, [index as f32], "batch {index} is wrong");
    }
    Ok(())
}

fn drop_the_iterator(engine: &Engine, case: Case) -> Result<()> {
    let loader = loader(engine, case.options());
    let mut batches = loader.iter()?;
    let copies = case.consume(&mut batches)?;
    drop(batches);
    assert_eq!(other_handles(engine), LOADER_HANDLES + copies.len(), "the drop left something");
    assert_in_order(copies)
}

#[test]
fn dropping_the_iterator_stops_the_workers() {
    explore(SCHEDULES, cases(&[Device::Cpu]), drop_the_iterator);
}

#[test]
fn dropping_the_iterator_stops_the_pinning_thread() {
    explore(SCHEDULES, cases(&[Device::Pinned]), drop_the_iterator);
}

#[test]
fn dropping_the_iterator_stops_workers_on_a_device() {
    explore(SCHEDULES, cases(&[Device::Cuda(0)]), drop_the_iterator);
}

#[test]
fn persistent_workers_keep_nothing_of_an_abandoned_epoch() {
    explore(SCHEDULES, cases(&DEVICES), |engine, case| {
        let loader = loader(engine, case.options().persistent(true));
        // The second epoch starts while the workers may still be busy with the first.
        assert_in_order(case.consume(&mut loader.iter()?)?)?;
        let copies = case.consume(&mut loader.iter()?)?;
        engine.wait_for_threads();
        let streams = if case.device == Device::Cuda(0) { WORKERS } else { 0 };
        let expected = LOADER_HANDLES + streams + copies.len();
        assert_eq!(other_handles(engine), expected, "idle workers hold a batch");
        assert_in_order(copies)
    });
}

#[test]
fn the_iterator_outlives_the_loader() {
    let cases = cases(&DEVICES).flat_map(|case| [(case, false), (case, true)]);
    explore(SCHEDULES / 2, cases, |engine, (case, persistent)| {
        let loader = loader(engine, case.options().persistent(persistent));
        let mut batches = loader.iter()?;
        drop(loader);
        let copies = case.consume(&mut batches)?;
        drop(batches);
        assert_eq!(other_handles(engine), copies.len(), "the drop left something");
        assert_in_order(copies)
    });
}

/// Whichever of the two lets go last has to stop the workers.
#[test]
fn the_loader_and_the_iterator_are_dropped_on_different_threads() {
    explore(SCHEDULES, cases(&DEVICES), |engine, case| {
        let loader = loader(engine, case.options().persistent(true));
        let mut batches = loader.iter()?;
        let settler = engine.clone();
        let dropper = thread::spawn(move || {
            // Without a wait this drop would nearly always be the first.
            settler.wait_for_threads();
            drop(loader);
        });
        let copies = case.consume(&mut batches)?;
        drop(batches);
        engine.wait_for_threads();
        dropper.join().unwrap();
        assert_eq!(other_handles(engine), copies.len(), "the drops left something");
        assert_in_order(copies)
    });
}
