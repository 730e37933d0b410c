//! Names and users' text, as they are shown.

use std::path::Path;

use super::{Frame, Root, RootKind};

/// A file's text must not drive the terminal, nor fill it.
pub fn printable(text: &str) -> String {
    const LENGTH_MAX: usize = 600;
    let shown = |c: char| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c };
    let mut out: String = text.replace('\t', "    ").chars().take(LENGTH_MAX).map(shown).collect();
    if text.chars().nth(LENGTH_MAX).is_some() {
        out.push_str("...");
    }
    out
}

/// The path of a dependency's file, from its package on.
pub fn in_package(file: &str) -> Option<&str> {
    let in_crate = || Some(file.split_once("/registry/src/")?.1.split_once('/')?.1);
    in_crate().or(file.rsplit_once("/site-packages/").map(|(_, rest)| rest))
}

/// Each character with its place, and with how many `<` are open after it.
fn with_depths(path: &str) -> impl Iterator<Item = (usize, char, i32)> {
    path.char_indices().scan(0, |depth, (at, c)| {
        *depth += i32::from(c == '<') - i32::from(c == '>' && !path[..at].ends_with('-'));
        Some((at, c, *depth))
    })
}

/// The start of `path`, up to and with the `>` that closes its first `<`.
pub fn bracketed(path: &str) -> &str {
    let end = with_depths(path).find(|&(_, c, depth)| c == '>' && depth == 0);
    end.map_or(path, |(at, ..)| &path[..=at])
}

/// The parts of a path between `::`, without type arguments: `<a::B as C>::f<T>` has `B` and `f`.
fn segments(path: &str) -> Vec<&str> {
    let (mut segments, mut start) = (Vec::new(), 0);
    for (at, _, depth) in with_depths(path) {
        if depth == 0 && at >= start && path[at..].starts_with("::") {
            segments.push(&path[start..at]);
            start = at + 2;
        }
    }
    segments.push(&path[start..]);
    segments.into_iter().map(bare).collect()
}

fn bare(segment: &str) -> &str {
    let implementor = match segment.strip_prefix('<') {
        Some(inner) => inner
            .rsplit_once(" for ")
            .map_or(inner, |(_, of)| of)
            .split(" as ")
            .next()
            .unwrap_or(inner),
        None => segment,
    };
    let name = implementor.split(['<', '>']).next().unwrap_or(implementor);
    name.rsplit("::").next().unwrap_or(name)
}

/// A C++ function's name alone.
fn without_parameters(function: &str) -> String {
    let name = function.replace("(anonymous namespace)::", "");
    let end = with_depths(&name).find(|&(at, c, depth)| c == '(' && depth == 0 && at > 0);
    name[..end.map_or(name.len(), |(at, ..)| at)].into()
}

impl Frame {
    pub fn is_closure(&self) -> bool {
        self.short_function().starts_with('{')
    }

    pub fn short_function(&self) -> &str {
        self.function.as_deref().and_then(|path| segments(path).pop()).unwrap_or("")
    }

    /// An inlined function may have only its last name, and its file then stands for its module.
    pub fn path(&self) -> Option<String> {
        let function = self.function.as_deref()?;
        let file = self
            .file
            .as_deref()
            .and_then(|file| file.strip_suffix(".rs"))
            .filter(|_| segments(function).len() == 1);
        let module = file.and_then(|file| {
            file.rsplit('/').find(|part| !["mod", "lib", "main", "src"].contains(part))
        });
        Some(module.map_or(function.into(), |module| format!("{module}::{function}")))
    }

    /// `Trainer::step`, or `main::{closure}`.
    pub fn label(&self) -> String {
        let path = self.path();
        if let Some(name) = path.as_ref().filter(|_| self.binary.is_empty()) {
            return name.clone();
        }
        let path = path.map(|path| without_parameters(&path));
        let mut segments = path.as_deref().map_or(vec!["?"], segments);
        segments
            .iter_mut()
            .filter(|name| name.starts_with('{'))
            .for_each(|name| *name = "{closure}");
        segments.dedup();
        segments[segments.len().saturating_sub(2)..].join("::")
    }

    /// The package of a dependency's frame, with its version.
    pub fn package(&self) -> Option<&str> {
        in_package(self.file.as_deref()?)?.split('/').next()
    }

    /// From the working directory, or from a dependency's package.
    pub fn short_file(&self) -> Option<String> {
        let file = self.file.as_deref()?;
        let in_engine =
            super::OwnCrate::of_file(file).and(file.rfind("crates/")).map(|at| &file[at..]);
        let here = std::env::current_dir().ok().filter(|here| here.parent().is_some());
        let below = here.and_then(|here| Path::new(file).strip_prefix(here).ok()?.to_str());
        Some(in_package(file).or(below).or(in_engine).unwrap_or(file).into())
    }

    /// Its file and line, or else its address.
    pub fn location(&self) -> String {
        match (self.short_file(), self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            (Some(file), None) => file,
            _ => format!("{}+{:#x}", self.binary.rsplit('/').next().unwrap_or(""), self.address),
        }
    }
}

impl Root {
    pub fn description(&self) -> String {
        let named = |what: &str, unnamed: &str| {
            self.name.as_ref().map_or(unnamed.into(), |name| format!("{what} `{name}`"))
        };
        let root = match self.kind {
            RootKind::Static => named("the static", "a static"),
            RootKind::ThreadLocal => named("the thread-local", "a thread-local"),
            RootKind::Variable => named("the variable", "a value of the program"),
            RootKind::Global => named("the global", "a module"),
            RootKind::Subject => self.name.clone().unwrap_or_default(),
            RootKind::Stack => named("a local of", "a local"),
            RootKind::Cycle => "a cycle that nothing else reaches".into(),
            RootKind::Lost => self.name.clone().unwrap_or("a block that nothing points to".into()),
        };
        let root = self.function.as_ref().map_or(root.clone(), |it| format!("{root} of `{it}`"));
        // A test's thread has the name of its function.
        let thread = self
            .thread
            .as_ref()
            .filter(|thread| !self.name.as_ref().is_some_and(|name| name.ends_with(*thread)));
        thread.map_or(root.clone(), |thread| format!("{root}, on the thread `{thread}`"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_has_the_same_last_name_in_every_spelling() {
        for (path, names) in [
            ("step<f32, a::B<fn() -> u8>>", &["step"][..]),
            ("app::Trainer<T>::step", &["app", "Trainer", "step"]),
            ("<app::Trainer<T> as core::ops::Drop>::drop", &["Trainer", "drop"]),
            ("app::<impl app::Train for app::Net>::step", &["app", "Net", "step"]),
        ] {
            assert_eq!(segments(path), names);
        }
    }
}
