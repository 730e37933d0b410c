//! Tells leakgate's own frames and statics from those of the code under test.

use std::path::Path;

/// The crates of the workspace, by what their code is to a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnCrate {
    /// It is under test, like any library.
    Engine,
    /// It counts and records allocations.
    Tracker,
    Harness,
}

impl OwnCrate {
    const CRATES: [(&str, Self); 10] = [
        ("check", Self::Harness),
        ("cli", Self::Harness),
        ("core", Self::Harness),
        ("cudasim", Self::Harness),
        ("embedded", Self::Harness),
        ("engine", Self::Engine),
        ("fuzzer", Self::Harness),
        ("probe", Self::Tracker),
        ("report", Self::Harness),
        ("track", Self::Tracker),
    ];

    /// The crate that has this source file.
    pub fn of_file(file: &str) -> Option<Self> {
        crate_of_file(Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(file))
    }

    /// The crate that has this function or static. The root package only re-exports, so a symbol
    /// of `leakgate` is from a user's `tests/leakgate.rs`.
    pub fn of_symbol(symbol: &str) -> Option<Self> {
        match symbol.trim_start_matches(['<', '&']).split_once("::")? {
            ("leakgate", rest) if rest.starts_with("engine::") => Some(Self::Engine),
            (name, _) => {
                let name = name.strip_prefix("leakgate_")?;
                Self::CRATES.iter().find(|own| own.0 == name).map(|own| own.1)
            }
        }
    }
}

/// The crates lie side by side: `crates/core` in a checkout, `leakgate-core-0.1.0` in a registry's cache.
fn crate_of_file(core: &Path, file: &Path) -> Option<OwnCrate> {
    let folder = core.file_name()?.to_str()?;
    let is_in = |package: &Path| file.starts_with(package.join("src"));
    let root = match folder {
        "core" => core.parent()?.parent()?.to_owned(),
        _ => core.with_file_name(folder.replace("-core", "")),
    };
    let mut crates = OwnCrate::CRATES.into_iter();
    let found = crates.find(|(name, _)| is_in(&core.with_file_name(folder.replace("core", name))));
    found.map(|own| own.1).or(is_in(&root).then_some(OwnCrate::Harness))
}

/// A symbol under the path by which users import it.
pub fn public_path(symbol: &str) -> String {
    symbol.replace("leakgate_engine::", "leakgate::engine::")
}

#[cfg(test)]
mod tests {
    use super::OwnCrate::*;
    use super::*;

    #[test]
    fn own_files_are_known_wherever_cargo_puts_the_crates() {
        for (core, file, expected) in [
            ("/a/crates/core", "/a/crates/engine/src/lib.rs", Some(Engine)),
            ("/a/crates/core", "/a/crates/track/src/heap.rs", Some(Tracker)),
            ("/a/crates/core", "/a/src/main.rs", Some(Harness)),
            ("/a/crates/core", "/a/tests/check/main.rs", None),
            ("/a/crates/core", "/a/crates/fuzzer/tests/oracles/main.rs", None),
            ("/a/crates/core", "/b/crates/engine/src/lib.rs", None),
            ("/r/leakgate-core-0.1.0", "/r/leakgate-check-0.1.0/src/lib.rs", Some(Harness)),
            ("/r/leakgate-core-0.1.0", "/r/leakgate-0.1.0/src/main.rs", Some(Harness)),
            ("/r/leakgate-core-0.1.0", "/r/candle-core-0.1.0/src/lib.rs", None),
            ("/vendor/leakgate-core", "/vendor/leakgate-engine/src/lib.rs", Some(Engine)),
        ] {
            assert_eq!(crate_of_file(core.as_ref(), file.as_ref()), expected, "{file}");
        }
    }

    #[test]
    fn a_users_crate_with_a_like_name_is_not_ours() {
        assert_eq!(OwnCrate::of_symbol("<leakgate_track::heap::Heap as A>::alloc"), Some(Tracker));
        assert_eq!(OwnCrate::of_symbol(&public_path("leakgate_engine::flat::Q")), Some(Engine));
        assert_eq!(OwnCrate::of_symbol("leakgate_burn::main"), None);
        assert_eq!(OwnCrate::of_symbol("leakgate::a_step_is_steady"), None);
    }
}
