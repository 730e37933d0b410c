//! Picks from our own Python files the top-level definitions that a script needs.

use std::collections::BTreeSet;

struct Definition {
    name: &'static str,
    text: &'static str,
    is_import: bool,
}

pub(super) struct Definitions(Vec<Definition>);

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The names that `code` reads, less attributes and what is in strings.
fn names_in(code: &str) -> impl Iterator<Item = &str> {
    let outside_strings = code.split("\"\"\"").step_by(2).flat_map(|part| {
        part.lines()
            .filter(|line| !line.trim_start().starts_with('#'))
            .flat_map(|line| line.split('"').step_by(2))
    });
    let paths = outside_strings.flat_map(|part| part.split(|c| !is_in_name(c) && c != '.'));
    paths.filter_map(|path| path.split('.').next())
}

impl Definitions {
    /// The files are formatted, so two empty lines part the definitions, and the imports come first.
    pub fn of(sources: [&'static str; 2]) -> Self {
        let mut all = Vec::new();
        for source in sources {
            let mut parts = source.split("\n\n\n");
            let imports = parts
                .next()
                .unwrap_or("")
                .lines()
                .filter(|line| line.starts_with("import ") || line.starts_with("from "));
            for text in imports.filter(|line| !line.contains("__future__")) {
                let names =
                    text.rsplit([' ', ',']).take_while(|word| !["import", "as"].contains(word));
                let names =
                    names.filter_map(|path| path.split('.').next()).filter(|name| !name.is_empty());
                all.extend(names.map(|name| Definition { name, text, is_import: true }));
            }
            all.extend(parts.map(str::trim).filter_map(|text| {
                let head = text.lines().find(|line| !line.starts_with('@'))?;
                let name = names_in(head).find(|word| !["def", "class"].contains(word))?;
                Some(Definition { name, text, is_import: false })
            }));
        }
        Self(all)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|definition| definition.name == name)
    }

    /// The imports and then the rest, in the order of the files.
    pub fn needed_by(&self, code: &str) -> String {
        let (mut needed, mut pending) = (BTreeSet::new(), Vec::from_iter(names_in(code)));
        while let Some(name) = pending.pop() {
            for (place, definition) in self.0.iter().enumerate().filter(|(_, it)| it.name == name) {
                if needed.insert(place) && !definition.is_import {
                    // A parameter hides a definition of the same name.
                    let is_hidden = |name: &&str| {
                        definition.text.contains(&format!("({name}: "))
                            || definition.text.contains(&format!(" {name}: "))
                    };
                    pending.extend(names_in(definition.text).filter(|name| !is_hidden(name)));
                }
            }
        }
        let (imports, rest): (Vec<_>, Vec<_>) =
            needed.into_iter().map(|place| &self.0[place]).partition(|it| it.is_import);
        let mut imports = Vec::from_iter(BTreeSet::from_iter(imports.iter().map(|it| it.text)));
        let is_used = |module: &str| rest.iter().any(|it| it.text.contains(module));
        imports.retain(|line| {
            line.strip_prefix("import ").is_none_or(|it| !it.contains('.') || is_used(it))
        });
        imports.sort_by_key(|line| line.starts_with("from "));
        let head = format!("from __future__ import annotations\n\n{}", imports.join("\n"));
        Vec::from_iter([&*head].into_iter().chain(rest.iter().map(|it| it.text))).join("\n\n\n")
    }
}
