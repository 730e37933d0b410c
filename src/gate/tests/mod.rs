//! `LEAKGATE_SEED` and `LEAKGATE_CASES` widen these searches.

mod drivers;
mod generated;

fn setting(name: &str) -> Option<u32> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}
