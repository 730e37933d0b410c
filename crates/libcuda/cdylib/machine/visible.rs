//! `CUDA_VISIBLE_DEVICES`.

use leakgate_cudasim::DriverError;

use crate::entry::Result;

pub fn uuid_of(device: usize) -> u128 {
    device as u128 + 1
}

/// The devices that `list` names, of `count`, in its order. It ends at the first entry that names none.
pub(super) fn visible_devices(list: Option<&str>, count: usize) -> Result<Vec<usize>> {
    let Some(list) = list else { return Ok((0..count).collect()) };
    let named = |entry: &str| match entry.strip_prefix("GPU-") {
        Some(start) => {
            let start = start.replace('-', "");
            let mut fitting =
                (0..count).filter(|&it| format!("{:032x}", uuid_of(it)).starts_with(&start));
            fitting.next().filter(|_| fitting.next().is_none())
        }
        None => entry.parse().ok().filter(|&device| device < count),
    };
    let devices = Vec::from_iter(list.split(',').map(str::trim).map_while(named));
    if (1..devices.len()).any(|place| devices[..place].contains(&devices[place])) {
        return Err(DriverError::INVALID_DEVICE);
    }
    if devices.is_empty() { Err(DriverError::NO_DEVICE) } else { Ok(devices) }
}
