//! Shards, sizes and times, as they are typed.

use std::time::Duration;

use crate::gate::Shard;

pub(super) fn shard(text: &str) -> Result<Shard, String> {
    let number = |text: &str| text.trim().parse::<u16>().ok().map(u64::from);
    match text.split_once('/').and_then(|(part, count)| number(part).zip(number(count))) {
        Some((part, count)) if (1..=count).contains(&part) => Ok(Shard { index: part - 1, count }),
        _ => Err("expected K/N with K from 1 to N, such as 2/4".into()),
    }
}

pub(super) fn size(text: &str) -> Result<usize, String> {
    const BYTES_MAX: f64 = (16_u64 << 40) as f64;
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    // A card that is sold as 80 GB has 80 GiB, so all units are binary.
    let prefix = unit
        .strip_suffix("ib")
        .filter(|prefix| !prefix.is_empty())
        .unwrap_or(unit.strip_suffix('b').unwrap_or(unit));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| number * 1024_f64.powi(power as i32));
    let bytes = bytes.filter(|bytes| (1.0..=BYTES_MAX).contains(bytes));
    bytes
        .map(|bytes| bytes as usize)
        .ok_or("expected a size up to 16TiB, such as 512MiB or 80GiB".into())
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let seconds = units.iter().find_map(|(unit, seconds)| {
        Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * seconds)
    });
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a time above zero, such as 90s or 5m".into())
}
