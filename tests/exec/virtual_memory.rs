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
