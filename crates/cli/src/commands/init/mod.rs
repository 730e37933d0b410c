//! `init`: a crate's first files. It changes no file that is there, `Cargo.toml` included.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use leakgate_core::finding::printable;
use leakgate_report::files::{cannot_write, file_stem};
use leakgate_report::json::FORMAT;
use leakgate_report::run_summary::Exit;
use leakgate_report::words::quoted_for_shell;
use serde_json::json;

use super::arguments::Format;
use super::console::{print, print_error};

struct Package {
    name: String,
    has_leakgate: bool,
    finds_tests: bool,
}

impl Package {
    fn in_folder(folder: &Path) -> Result<Self, String> {
        let path = folder.join("Cargo.toml");
        let shown = printable(&path.display().to_string());
        let text = fs::read_to_string(&path).map_err(|error| {
            format!("cannot read `{shown}`: {error}; `init` takes the folder of a crate")
        })?;
        let manifest = toml_span::parse(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("`{shown}` is not valid TOML: {error}"))?;
        let name = manifest.pointer("/package/name").and_then(|name| name.as_str());
        let name = name.ok_or_else(|| {
            format!("`{shown}` has no package; in a workspace, give `init` a member's folder")
        })?;
        let lists = ["/dependencies/leakgate", "/dev-dependencies/leakgate"];
        let finds_tests = manifest.pointer("/package/autotests").and_then(|flag| flag.as_bool());
        Ok(Self {
            name: name.into(),
            has_leakgate: lists.iter().any(|list| manifest.pointer(list).is_some()),
            finds_tests: finds_tests != Some(false),
        })
    }

    fn next_steps(&self) -> Vec<String> {
        // A checkout of cargo's own is no place to depend on.
        let source = env!("CARGO_MANIFEST_DIR").trim_end_matches("/crates/cli");
        let is_checkout = Path::new(source).join(".git").exists()
            && !Path::new(source).join(".cargo-ok").exists();
        let from = match is_checkout {
            true => {
                format!("--path {}  # for the workflow, use --git URL", quoted_for_shell(source))
            }
            false => "--git URL_OF_LEAKGATE".into(),
        };
        let add = format!("cargo add --dev leakgate --no-default-features {from}");
        let list = "# add `[[test]]` with `name = \"leakgate\"` to Cargo.toml".to_owned();
        let steps = [(!self.has_leakgate).then_some(add), (!self.finds_tests).then_some(list)];
        let runs = ["cargo test --test leakgate", "leakgate gate"].map(String::from);
        steps.into_iter().flatten().chain(runs).collect()
    }
}

/// GitHub reads workflows only at the top of a repository, which may lie above the crate.
fn workflow(folder: &Path, package: &Package) -> (PathBuf, String) {
    let whole = folder.canonicalize().unwrap_or(folder.into());
    let top = whole.ancestors().find(|above| above.join(".git").exists()).unwrap_or(&whole);
    let inner = whole.strip_prefix(top).expect("it is an ancestor");
    let (top, name) = match inner.as_os_str().is_empty() {
        true => (folder, "leakgate".into()),
        false => (top, format!("leakgate-{}", file_stem(&package.name))),
    };
    // A JSON string is a YAML one, but GitHub would still evaluate `${{ }}` in it.
    let inner = Path::new(".").join(inner).to_string_lossy().replace("${{", "${{ '${{' }}");
    let text = include_str!("workflow.yml").replace("NAME_OF_WORKFLOW", &name);
    let text = text.replace("FOLDER_OF_CRATE", &json!(inner).to_string());
    (top.join(format!(".github/workflows/{name}.yml")), text)
}

/// Says whether it was written.
fn write_unless_there(path: &Path, text: &str) -> io::Result<bool> {
    fs::create_dir_all(path.parent().expect("it is in a folder"))?;
    match File::create_new(path) {
        // A later `init` would keep half a file.
        Ok(mut file) => file
            .write_all(text.as_bytes())
            .map(|()| true)
            .inspect_err(|_| _ = fs::remove_file(path)),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}

pub(super) fn init(folder: &Path, format: Format) -> Exit {
    let Ok(package) = Package::in_folder(folder).map_err(print_error) else {
        return Exit::BadInput;
    };
    let files = [
        ("tests/leakgate.rs", include_str!("first_test.rs")),
        ("regressions/training-step.leak", include_str!("training-step.leak")),
        ("leakgate.toml", include_str!("known.toml")),
    ];
    let files = files.map(|(name, text)| (folder.join(name), text.to_owned()));
    let (mut written, mut kept, mut exit) = (Vec::new(), Vec::new(), Exit::Clean);
    for (path, text) in files.into_iter().chain([workflow(folder, &package)]) {
        let shown = path.strip_prefix(".").unwrap_or(&path).display().to_string();
        match write_unless_there(&path, &text) {
            Ok(true) => written.push(shown),
            Ok(false) => kept.push(shown),
            Err(error) => {
                print_error(cannot_write(&path, error));
                exit = Exit::BadInput;
            }
        }
    }
    let next = package.next_steps();
    if format == Format::Json {
        let object = json!({"format": FORMAT, "written": written, "kept": kept, "next": next});
        print(&format!("{object:#}"));
        return exit;
    }
    written.iter().for_each(|path| print(&format!("wrote {}", printable(path))));
    kept.iter().for_each(|path| print(&format!("kept  {} as it is", printable(path))));
    if exit == Exit::Clean {
        print(&format!("\nNext, in the crate's folder:\n    {}", next.join("\n    ")));
    }
    exit
}
