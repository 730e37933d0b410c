//! `leakgate.toml`: the findings that a team knows of, and that fail nothing.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use toml_span::Value;

use crate::finding::{Finding, Suppression, printable};

const FILE_NAME: &str = "leakgate.toml";
/// Names another file, or none if it is empty.
const VARIABLE: &str = "LEAKGATE_CONFIG";
const FORMAT: i64 = 1;
const SUBJECTS: [&str; 3] = ["engine", "torch", "numpy"];
const FILE_BYTES_MAX: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Entry {
    pub fingerprint: String,
    pub suppression: Suppression,
    /// The test that gives it, if it is no finding of the command.
    pub test: Option<String>,
    /// The `--subject` that gives it.
    pub subject: Option<String>,
    pub line: usize,
}

#[derive(Debug, Default)]
pub struct Known {
    path: PathBuf,
    entries: Vec<Entry>,
}

/// Where in the text, and what is wrong there.
type ConfigError = (usize, String);

impl Known {
    /// From the working directory, or the nearest folder above it that has one. The error is a message.
    pub fn find() -> Result<Self, String> {
        Self::find_near(&[])
    }

    /// The same, but it looks from each of `folders` first.
    pub fn find_near(folders: &[PathBuf]) -> Result<Self, String> {
        let nearest = || {
            let here = env::current_dir().ok()?;
            let above = folders.iter().chain([&here]).flat_map(|folder| folder.ancestors());
            let path = above.map(|folder| folder.join(FILE_NAME)).find(|path| path.exists())?;
            Some(path.strip_prefix(&here).map_or(path.clone(), Path::to_owned))
        };
        match env::var_os(VARIABLE).map(PathBuf::from).or_else(nearest) {
            Some(path) if !path.as_os_str().is_empty() => Self::read(path),
            _ => Ok(Self::default()),
        }
    }

    /// Appends an entry with these keys to the file that [`Self::find_near`] reads, or else to a new
    /// one in `root`. Gives its path.
    pub fn add(
        folders: &[PathBuf],
        root: &Path,
        keys: &[(&str, String)],
    ) -> Result<PathBuf, String> {
        let named = env::var_os(VARIABLE).map(PathBuf::from);
        let path = match named {
            Some(path) if path.as_os_str().is_empty() => {
                return Err(format!("`{VARIABLE}` is empty, so no file would be read"));
            }
            Some(path) => path,
            None => Some(Self::find_near(folders)?.path)
                .filter(|it| it.exists())
                .unwrap_or(root.join(FILE_NAME)),
        };
        let mut text = if path.exists() { "\n".into() } else { format!("format = {FORMAT}\n") };
        text += "\n[[known]]\n";
        for (key, value) in keys {
            let escaped = value.chars().map(|it| match it {
                '"' | '\\' => format!("\\{it}"),
                _ if it.is_control() => format!("\\u{:04x}", it as u32),
                _ => it.into(),
            });
            text += &format!("{key} = \"{}\"\n", String::from_iter(escaped));
        }
        let earlier = fs::read(&path).unwrap_or_default();
        let text = &text[usize::from(earlier.ends_with(b"\n"))..];
        let cannot =
            |why: String| format!("cannot add to `{}`: {why}", printable(&path.to_string_lossy()));
        entries_in(&(normalised(&earlier) + text)).map_err(|(_, why)| cannot(why))?;
        let file = fs::File::options().create(true).append(true).open(&path);
        file.and_then(|mut it| it.write_all(text.as_bytes()))
            .map_err(|it| cannot(it.to_string()))?;
        Ok(path)
    }

    fn read(path: PathBuf) -> Result<Self, String> {
        let name = printable(&path.display().to_string());
        if fs::metadata(&path).is_ok_and(|file| file.len() > FILE_BYTES_MAX) {
            return Err(format!("`{name}` is over the limit of {} MiB", FILE_BYTES_MAX >> 20));
        }
        let bytes = fs::read(&path).map_err(|error| format!("cannot read `{name}`: {error}"))?;
        if bytes.starts_with(&[0xff, 0xfe]) || bytes.starts_with(&[0xfe, 0xff]) {
            return Err(format!("`{name}` is in UTF-16; save it as UTF-8"));
        }
        let text = normalised(&bytes);
        let entries = entries_in(&text).map_err(|(offset, message)| {
            let line = line_at(&text, offset);
            let (shown, gutter) = (
                printable(text.lines().nth(line - 1).unwrap_or("")),
                " ".repeat(line.to_string().len()),
            );
            format!(
                "{}\n{gutter}--> {name}:{line}\n{gutter} |\n{line} | {shown}",
                printable(&message)
            )
        })?;
        Ok(Self { path, entries })
    }

    pub fn mark(&self, findings: &mut [Finding]) {
        for finding in findings {
            let entry = self.entries.iter().find(|entry| entry.fingerprint == finding.fingerprint);
            finding.suppression = entry.map(|entry| entry.suppression.clone());
        }
    }

    /// The entries of `test`, or else of the command, that have none of the `seen` fingerprints.
    pub fn unmatched(&self, test: Option<&str>, seen: &[&str]) -> Vec<Unmatched> {
        let unmatched = self
            .entries
            .iter()
            .filter(|entry| entry.test.as_deref() == test && !seen.contains(&&*entry.fingerprint));
        let file = self.path.display().to_string();
        unmatched
            .map(|entry| Unmatched { file: file.clone(), entry: entry.clone(), is_sampled: false })
            .collect()
    }

    /// The same for the command. A Rust library is no `--subject`.
    pub fn unmatched_on(&self, subject: Option<&str>, seen: &[&str]) -> Vec<Unmatched> {
        let mut unmatched = self.unmatched(None, seen);
        unmatched.retain(|it| it.entry.subject.as_deref().is_none_or(|own| Some(own) == subject));
        unmatched
    }
}

#[derive(Clone, Debug)]
pub struct Unmatched {
    pub file: String,
    pub entry: Entry,
    /// A search or a few files may simply not have come to it.
    pub is_sampled: bool,
}

impl Unmatched {
    pub fn warning(&self) -> String {
        let Entry { fingerprint, suppression, line, test, subject } = &self.entry;
        let advice = match (test, subject) {
            _ if self.is_sampled => " in this run",
            (None, None) => "; give it its `test` or `subject`, or remove it if it is fixed",
            _ => "; remove it if it is fixed",
        };
        printable(&format!(
            "{}:{line}: {fingerprint} matched no finding{advice} ({})",
            self.file, suppression.reason
        ))
    }
}

fn normalised(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

fn entries_in(text: &str) -> Result<Vec<Entry>, ConfigError> {
    let root = toml_span::parse(text)
        .map_err(|error| (error.span.start, format!("this is not valid TOML: {error}")))?;
    if let Some(format) =
        root.pointer("/format").filter(|format| format.as_integer() != Some(FORMAT))
    {
        let why = match format.as_integer() {
            Some(_) => "a later format needs a later leakgate",
            None => "the number has no quotes and no point",
        };
        return Err((format.span.start, format!("this leakgate reads `format = {FORMAT}`; {why}")));
    }
    check_keys(&root, &["format", "known"])?;
    let Some(known) = root.pointer("/known") else { return Ok(Vec::new()) };
    let tables = known.as_array().ok_or((
        known.span.start,
        "each entry starts with `[[known]]`, in double brackets".into(),
    ))?;
    let mut entries: Vec<Entry> = Vec::new();
    for table in tables {
        let (entry, offset) = entry_of(table, text)?;
        if let Some(earlier) = entries.iter().find(|earlier| {
            (&earlier.fingerprint, &earlier.test, &earlier.subject)
                == (&entry.fingerprint, &entry.test, &entry.subject)
        }) {
            return Err((offset, format!("this fingerprint is also on line {}", earlier.line)));
        }
        entries.push(entry);
    }
    Ok(entries)
}

fn check_keys(table: &Value, allowed: &[&str]) -> Result<(), ConfigError> {
    let mut keys = table.as_table().ok_or((table.span.start, "an entry is a table".into()))?.keys();
    match keys.find(|key| !allowed.contains(&&*key.name)) {
        Some(key) => Err((
            key.span.start,
            format!("unknown key `{}`; the keys here are {}", key.name, allowed.join(", ")),
        )),
        None => Ok(()),
    }
}

/// With the place of its fingerprint.
fn entry_of(table: &Value, text: &str) -> Result<(Entry, usize), ConfigError> {
    check_keys(table, &["fingerprint", "reason", "link", "test", "subject"])?;
    let optional = |key: &str| {
        let value = table.pointer(&format!("/{key}"))?;
        let string = value.as_str().map(str::trim).filter(|string| !string.is_empty());
        Some(
            string
                .map(|string| (string.to_owned(), value.span.start))
                .ok_or((value.span.start, format!("`{key}` must be some text, in quotes"))),
        )
    };
    let required = |key: &str| {
        optional(key).unwrap_or(Err((
            table.span.start,
            format!("this entry has no `{key}`; each needs `fingerprint`, `reason` and `link`"),
        )))
    };
    let (fingerprint, offset) = required("fingerprint")?;
    if fingerprint.len() != 16 || !fingerprint.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Err((
            offset,
            "a fingerprint is the 16 hexadecimal digits that a finding shows".into(),
        ));
    }
    let subject = optional("subject").transpose()?;
    if let Some((_, offset)) = subject.as_ref().filter(|(name, _)| !SUBJECTS.contains(&&**name)) {
        return Err((*offset, format!("`subject` is one of {}", SUBJECTS.join(", "))));
    }
    let entry = Entry {
        subject: subject.map(|(name, _)| name),
        fingerprint: fingerprint.to_lowercase(),
        suppression: Suppression { reason: required("reason")?.0, link: required("link")?.0 },
        test: optional("test").transpose()?.map(|(test, _)| test),
        line: line_at(text, offset),
    };
    Ok((entry, offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "format = 1\n\n[[known]]\nfingerprint = \"0123456789ABCDEF\"\nreason = \"r\"\nlink = \"l\"\n";

    #[test]
    fn each_error_names_its_line() {
        assert_eq!(entries_in(GOOD).unwrap()[0].fingerprint, "0123456789abcdef");
        for (from, to, line, words) in [
            ("format = 1", "format = 2", 1, "later leakgate"),
            ("[[known]]", "[known]", 3, "double brackets"),
            ("[[known]]", "[[know]]", 3, "unknown key `know`"),
            ("CDEF", "", 4, "16 hexadecimal"),
            ("\"r\"", "\"r", 5, "not valid TOML"),
            ("\"r\"", "\" \"", 5, "some text"),
            ("link = \"l\"", "", 3, "no `link`"),
            ("link", "subject = \"jax\"\nlink", 6, "one of engine, torch"),
            ("link", "url", 6, "unknown key `url`"),
            ("\"l\"\n", &format!("\"l\"{}", &GOOD[10..]), 9, "also on line 4"),
        ] {
            let text = GOOD.replace(from, to);
            let (offset, message) = entries_in(&text).unwrap_err();
            assert!(
                line_at(&text, offset) == line && message.contains(words),
                "{offset} {message}\n{text}"
            );
        }
    }
}
