//! The number and size of the simulated devices.

use crate::program::Program;
use crate::ran::Ran;

fn numbers(ran: &Ran) -> Vec<u64> {
    // Filling a device cannot be told from a leak.
    assert!(ran.findings().iter().all(|finding| finding["kind"] == "growth"), "{ran:?}");
    let line = ran.out.lines().next().unwrap();
    line.split_whitespace().map(|number| number.parse().unwrap()).collect()
}

#[test]
fn the_options_set_the_devices() {
    let program = Program::linked("devices");
    assert_eq!(numbers(&program.run("sizes")), [16 << 10; 2]);
    let program = program.under(&["--devices", "3", "--memory", "512MiB"]);
    assert_eq!(numbers(&program.run("sizes")), [512; 3]);
}

#[test]
fn cuda_visible_devices_chooses_among_them() {
    let program = Program::linked("devices").under(&["--devices", "3"]);
    let run = |list: &str| {
        let mut command = program.command("sizes");
        command.env("CUDA_VISIBLE_DEVICES", list);
        Ran::of(command)
    };
    for (list, count) in [("2", 1), ("2,0", 2), ("1,7,0", 1), ("0,1,2", 3)] {
        assert_eq!(numbers(&run(list)).len(), count, "{list}");
    }
    for list in ["", "-1", "3"] {
        assert!(run(list).errors.contains("cuInit(0) gave 100"), "{list}");
    }
}

#[test]
fn a_program_that_only_asks_about_them_is_not_judged() {
    let ran = Program::linked("devices").run("sizes");
    assert_eq!((ran.code, ran.findings().len()), (3, 0), "{ran:?}");
}

fn assert_fills_cheaply(block_mib: u64) {
    let program = Program::linked("devices").under(&["--memory", "80GiB"]);
    for option in ["", "zeroed"] {
        let ran = program.run(&format!("fill block-mib={block_mib} {option}"));
        let [filled_mib, resident_mib] = numbers(&ran)[..] else { panic!("{ran:?}") };
        // A driver may keep a little for itself.
        assert!((79 << 10..=80 << 10).contains(&filled_mib), "{option}: {filled_mib} MiB fitted");
        assert!(resident_mib < 200, "{option}: {resident_mib} MiB resident");
    }
}

#[test]
fn large_blocks_fill_80_gib_in_little_host_memory() {
    assert_fills_cheaply(1024);
}

/// There are more of them than Linux allows mappings by default.
#[test]
fn small_blocks_fill_80_gib_in_little_host_memory() {
    assert_fills_cheaply(1);
}
