//! Virtual memory management and pools, on the simulator and through the forwarder.

use crate::forwarder::FORWARDED;
use crate::program::Program;

#[test]
fn memory_is_held_while_a_handle_a_mapping_or_a_pool_has_it() {
    let mut program = Program::linked("virtual");
    for options in [&[][..], &FORWARDED] {
        program = program.under(options);
        for scenario in ["still_mapped", "never_released", "from_a_pool"] {
            let finding = program.catch(scenario, "growth", "device");
            assert_eq!(finding["bytes_per_pass"].as_f64(), Some(2_097_152.0), "{finding:#}");
        }
    }
}

#[test]
fn pools_and_reservations_that_pile_up_are_growth() {
    let mut program = Program::linked("virtual");
    for options in [&[][..], &FORWARDED] {
        program = program.under(options);
        for (scenario, resource) in [
            ("pool_for_each_pass", "memory pools"),
            ("reservation_for_each_pass", "address reservations"),
        ] {
            let finding = program.catch(scenario, "growth", resource);
            assert_eq!(finding["count_per_pass"].as_f64(), Some(1.0), "{finding:#}");
        }
    }
}

#[test]
fn a_second_release_of_a_handle_is_a_double_free() {
    let program = Program::linked("virtual");
    let finding = program.catch("released_twice", "early-release", "device");
    program.assert_starts_at(&finding["stacks"][1], "released_twice", "first");
    program.assert_starts_at(&finding["stacks"][2], "released_twice", "made");
}
