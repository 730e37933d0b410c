//! How numbers, resources and the words of a command are spelt in a report.

use leakgate_core::finding::Resource;

/// `1234567` as `1,234,567`.
pub fn grouped(number: impl Into<i128>) -> String {
    let number = number.into();
    let digits = number.unsigned_abs().to_string();
    let mut text = String::from(if number < 0 { "-" } else { "" });
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// `1 byte`, `2 passes`, `0.005 blocks`. An empty `noun` gives the number alone.
pub fn counted(amount: f64, noun: &str) -> String {
    let number = if amount.abs() >= 100.0 || amount == amount.round() {
        grouped(amount.round() as i64)
    } else {
        // Three significant digits.
        let decimals = (2.0 - amount.abs().log10().floor()) as usize;
        format!("{amount:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    match noun {
        "" => number,
        _ if number == "1" => format!("1 {noun}"),
        "pass" | "process" | "crash" => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

/// `343 MiB`, or `1.25 MiB`.
pub fn mebibytes(bytes: f64) -> String {
    format!("{} MiB", counted(bytes / f64::from(1 << 20), ""))
}

/// `900 bytes`, `1.25 KiB` or `343 MiB`.
pub fn size(bytes: f64) -> String {
    let units =
        [("GiB", 30), ("MiB", 20), ("KiB", 10)].map(|(unit, bits)| (unit, 2_f64.powi(bits)));
    match units.into_iter().find(|&(_, scale)| bytes.abs() >= scale) {
        Some((unit, scale)) => format!("{} {unit}", counted(bytes / scale, "")),
        None => counted(bytes, "byte"),
    }
}

/// `4.2 s`, `12 minutes` or `3 days`.
pub fn time(seconds: f64) -> String {
    let units = [("day", 86_400.0), ("hour", 3600.0), ("minute", 60.0)];
    match units.into_iter().find(|&(_, length)| seconds >= 2.0 * length) {
        Some((unit, length)) => counted((seconds / length).round(), unit),
        None => format!("{seconds:.1} s"),
    }
}

/// Bytes, a count, or both, of `resource`: `48 bytes in 1 block`.
pub fn quantity(resource: &Resource, bytes: Option<f64>, count: Option<f64>) -> String {
    let noun = match resource {
        Resource::Threads => "thread",
        Resource::Descriptors => "descriptor",
        Resource::Streams => "stream",
        Resource::Events => "event",
        Resource::PythonObjects => "object",
        Resource::Storages => "storage",
        Resource::Processes => "process",
        Resource::Counter(_) => "",
        _ => "block",
    };
    let parts =
        [bytes.map(|bytes| counted(bytes, "byte")), count.map(|count| counted(count, noun))];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" in ")
}

/// `resource` as the subject of a sentence.
pub fn subject(resource: &Resource) -> String {
    use Resource::*;
    match resource {
        Counter(name) => format!("the counter `{name}`"),
        Mapped | Device | DeviceReserved | Pinned | PinnedReserved | Storages | ChildMemory
        | Resident | SharedMemory => resource.to_string(),
        _ => format!("the {resource}"),
    }
}

/// `word` as a shell must be given it.
pub fn quoted_for_shell(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:=+,@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_naturally() {
        assert_eq!(grouped(-1_234_567), "-1,234,567");
        assert_eq!(counted(1.0, "byte"), "1 byte");
        assert_eq!(counted(0.005_02, "block"), "0.00502 blocks");
        assert_eq!(counted(10.001, "pass"), "10 passes");
        assert_eq!(counted(4e6, "byte"), "4,000,000 bytes");
        assert_eq!(quantity(&Resource::Device, Some(48.0), Some(1.0)), "48 bytes in 1 block");
    }
}
