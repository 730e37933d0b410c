//! The command as a library has it, with nothing that only the embedded engine can do.

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches};
use leakgate_fuzzer::subject::Library;

use super::arguments::Arguments;

const ENGINE_COMMANDS: [&str; 6] = ["init", "bugs", "score", "exec", "watch", "sweep"];
const ENGINE_OPTIONS: [&str; 6] = ["plant", "driver", "subject", "python", "scripts", "family"];

pub(super) fn arguments_for(library: Library) -> Result<Arguments, clap::Error> {
    let about = format!("Proves that {} runs in constant memory, with leakgate", library.name);
    let mut command = Arguments::command().about(about).mut_subcommands(|command| {
        let is_hidden = ENGINE_COMMANDS.contains(&command.get_name());
        let command = match command.get_name() {
            "gate" => command.about("Replay a folder of programs"),
            _ => command,
        };
        command.hide(is_hidden).mut_args(|option| {
            let is_hidden = ENGINE_OPTIONS.contains(&option.get_id().as_str());
            option.hide(is_hidden)
        })
    });
    let matches = command.try_get_matches_from_mut(std::env::args_os())?;
    let (name, given) = matches.subcommand().expect("one is required");
    let is_typed = |id: &&str| given.value_source(id) == Some(ValueSource::CommandLine);
    let option =
        given.ids().map(|id| id.as_str()).filter(|id| ENGINE_OPTIONS.contains(id)).find(is_typed);
    let misplaced = ENGINE_COMMANDS.contains(&name).then(|| name.to_owned());
    if let Some(what) = misplaced.or(option.map(|id| format!("--{}", id.replace("scripts", "out"))))
    {
        let message =
            format!("`{what}` is for the `leakgate` command, and this one tests {}", library.name);
        return Err(command.error(ErrorKind::UnknownArgument, message));
    }
    Arguments::from_arg_matches(&matches)
}
