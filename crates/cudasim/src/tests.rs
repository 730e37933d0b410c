use super::*;

const DEVICE: Place = Place::Device(0);

struct Rig {
    gpu: Gpu,
    streams: [StreamId; 2],
    block: u64,
}

fn rig(seed: u64) -> Rig {
    let gpu = Gpu::new(&Setup::new(2, 1 << 20, seed));
    let streams = [0, 1].map(|device| gpu.create_stream(device).unwrap());
    let block = gpu.allocate(DEVICE, 64).unwrap();
    Rig { gpu, streams, block }
}

impl Rig {
    fn read(&self, stream: usize) -> u8 {
        let mut byte = [0];
        self.gpu.download(self.streams[stream], &mut byte, self.block).unwrap();
        byte[0]
    }

    fn write(&self, stream: usize, byte: u8) {
        self.gpu.upload(self.streams[stream], self.block, &[byte]).unwrap();
    }

    fn event(&self, stream: usize) -> EventId {
        self.gpu.record_event(self.streams[stream]).unwrap()
    }
}

#[test]
fn a_missing_wait_reads_stale_data_and_is_a_race() {
    let rig = rig(0);
    rig.write(0, 7);
    assert_ne!(rig.read(1), 7);
    assert_eq!(rig.gpu.first_fault(), Some(Fault::Race));
}

#[test]
fn a_wait_a_synchronisation_or_a_finished_query_orders_streams() {
    let orderings: [fn(&Rig); 3] = [
        |rig| rig.gpu.wait_for_event(rig.streams[1], rig.event(0)).unwrap(),
        |rig| rig.gpu.synchronize_stream(rig.streams[0]).unwrap(),
        |rig| {
            let event = rig.event(0);
            assert!(!rig.gpu.query_event(event).unwrap());
            while !rig.gpu.query_event(event).unwrap() {}
        },
    ];
    for order in orderings {
        let rig = rig(0);
        rig.write(0, 7);
        order(&rig);
        assert_eq!((rig.read(1), rig.gpu.first_fault()), (7, None));
    }
}

#[test]
fn order_is_carried_through_a_third_stream() {
    let rig = rig(0);
    let middle = rig.gpu.create_stream(0).unwrap();
    rig.write(0, 7);
    rig.gpu.wait_for_event(middle, rig.event(0)).unwrap();
    rig.gpu.wait_for_event(rig.streams[1], rig.gpu.record_event(middle).unwrap()).unwrap();
    rig.gpu.destroy_stream(middle).unwrap();
    assert_eq!((rig.read(1), rig.gpu.first_fault()), (7, None));
}

#[test]
fn work_that_merely_ran_orders_nothing() {
    let rig = rig(0);
    rig.write(0, 7);
    rig.gpu.run_all();
    assert_eq!((rig.read(1), rig.gpu.first_fault()), (7, Some(Fault::Race)));
}

#[test]
fn the_seed_decides_between_unordered_streams() {
    let winner = |seed| {
        let rig = rig(seed);
        rig.write(0, 1);
        rig.write(1, 2);
        rig.gpu.synchronize_all().unwrap();
        rig.read(0)
    };
    let winners: Vec<_> = (0..32).map(winner).collect();
    assert!(winners.contains(&1) && winners.contains(&2));
    assert_eq!(winners, (0..32).map(winner).collect::<Vec<_>>());
}

#[test]
fn each_misuse_of_memory_is_refused_and_named() {
    let fault = |misuse: fn(&Rig) -> Result<(), DriverError>| {
        let rig = rig(0);
        (misuse(&rig).err(), rig.gpu.first_fault())
    };
    let invalid = Some(DriverError::INVALID_VALUE);
    assert_eq!(fault(|rig| rig.gpu.upload(rig.streams[0], rig.block + 60, &[0; 4])), (None, None));
    assert_eq!(
        fault(|rig| rig.gpu.upload(rig.streams[0], rig.block + 60, &[0; 5])),
        (invalid, Some(Fault::OutOfBounds))
    );
    assert_eq!(
        fault(|rig| rig.gpu.free(rig.block).and(rig.gpu.upload(rig.streams[0], rig.block, &[0]))),
        (invalid, Some(Fault::UseAfterFree))
    );
    assert_eq!(
        fault(|rig| rig.gpu.free(rig.block).and(rig.gpu.free(rig.block))),
        (invalid, Some(Fault::DoubleFree))
    );
    assert_eq!(fault(|rig| rig.gpu.free(rig.block + 8)), (invalid, Some(Fault::StrayFree)));
}

#[test]
fn allocation_fails_past_the_capacity_and_where_a_fault_is_injected() {
    let Rig { gpu, .. } = rig(0);
    assert_eq!(gpu.allocate(DEVICE, 0), Err(DriverError::INVALID_VALUE));
    assert_eq!(gpu.allocate(Place::Device(2), 1), Err(DriverError::INVALID_DEVICE));
    assert_eq!(gpu.allocate(DEVICE, 1 << 20), Err(DriverError::OUT_OF_MEMORY));
    assert!(gpu.allocate(Place::Device(1), 1 << 20).is_ok());
    gpu.fail_allocation_after(1);
    assert_eq!([(); 3].map(|()| gpu.allocate(DEVICE, 1).is_ok()), [true, false, true]);
}

#[test]
fn reused_mappings_are_as_clean_as_new_ones() {
    for place in [DEVICE, Place::Pinned] {
        let Rig { gpu, streams: [stream, _], .. } = rig(0);
        // More than the quarantine holds, so that the later ones have been used before.
        for _ in 0..64 {
            let (block, mut byte) = (gpu.allocate(place, 1 << 16).unwrap(), [1]);
            gpu.download(stream, &mut byte, block + 9999).unwrap();
            assert_eq!(byte, [0]);
            gpu.upload(stream, block + 9999, &[7]).unwrap();
            gpu.free(block).unwrap();
        }
    }
}
