//! `LEAKGATE_SEED` and `LEAKGATE_CASES` widen these searches.

mod drivers;
mod generated;
mod pytorch;

fn setting(name: &str) -> Option<u32> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}
