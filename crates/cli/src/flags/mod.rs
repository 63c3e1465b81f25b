//! The settings that every command takes, from a file and from flags.

mod foreign;

use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use willfit_train::{Settings, Task};

use crate::terminal::{Failure, Terminal, inert};

/// For each command, the headings whose settings it has no use for. It accepts them all the same, so that one
/// command line or file serves from `plan` to `chat`.
pub const HEADINGS: [(&str, &[&str]); 3] = [
    ("eval", &["Training", VALIDATION]),
    ("chat", &["Training", VALIDATION, "Data"]),
    ("data", &["Training", VALIDATION, "Device and memory"]),
];
const VALIDATION: &str = "Validation and checkpoints";

#[derive(clap::Args)]
pub struct Common {
    /// A TOML file of settings (the flags, with underscores), or a torchtune or mistral-finetune YAML; flags override it
    file: Option<PathBuf>,
    /// Changes to the YAML file, as `tune run` takes them: `optimizer.lr=1e-4`, or `~key` to remove one
    #[arg(value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    #[command(flatten)]
    flags: Settings,
}

/// What a file and the flags ask for.
pub struct Job {
    pub settings: Settings,
    /// The output folder that another trainer's file names.
    pub out: Option<PathBuf>,
    notes: Vec<String>,
}

impl Common {
    /// Says what becomes of the keys of another trainer's file.
    pub fn job(self, task: Task, terminal: &Terminal) -> Result<Job, Failure> {
        let job = self.read(task)?;
        job.notes.iter().for_each(|note| terminal.remark(inert(note)));
        Ok(job)
    }

    /// Without a word, for a rank that does not lead.
    pub fn read(self, task: Task) -> Result<Job, Failure> {
        let own = |settings| Job { settings, out: None, notes: Vec::new() };
        let Some(path) = self.file else { return Ok(own(self.flags)) };
        let name = path.display().to_string();
        if name.contains('=') && !path.exists() {
            return Err(Failure::bad_input(format!(
                "{name}: KEY=VALUE must follow a YAML file. Without one, use flags, such as --batch 2."
            )));
        }
        let text = std::fs::read_to_string(&path).map_err(|error| {
            Failure::bad_input(format!("{name}: it cannot be read: {error}. Give a settings file saved as UTF-8."))
        })?;
        if path.extension().is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml")) {
            return foreign::job(&name, &text, &self.overrides, &self.flags, task);
        }
        if let Some(word) = self.overrides.first() {
            return Err(Failure::bad_input(format!(
                "{word}: only a YAML file can be followed by KEY=VALUE. Change {name} with flags, such as --batch 2."
            )));
        }
        Ok(own(Settings::from_toml(&name, &text)?.overridden_by(&self.flags)))
    }
}

fn is_under(arg: &Arg, headings: &[&str]) -> bool {
    arg.get_help_heading().is_some_and(|heading| headings.contains(&heading))
}

pub fn hide(command: Command, headings: &[&str]) -> Command {
    command.mut_args(|arg| if is_under(&arg, headings) { arg.hide(true) } else { arg })
}

/// So that `--lr -1` is called out of range, and not an unknown flag; and so that a suggestion can be appended.
pub fn allow_negative_numbers(command: Command) -> Command {
    command.allow_negative_numbers(true).args_override_self(true)
}

pub fn warn_of_unused(parser: &Command, matches: &ArgMatches, terminal: &Terminal) {
    let Some((name, matches)) = matches.subcommand() else { return };
    let Some((_, headings)) = HEADINGS.iter().find(|(command, _)| *command == name) else { return };
    // A policy's `eval` and `data` obey --eval-split, so that warning waits until the model is known.
    let arguments = parser.find_subcommand(name).into_iter().flat_map(Command::get_arguments);
    for arg in arguments.filter(|arg| name == "chat" || arg.get_id() != "eval_split") {
        if is_under(arg, headings) && matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine) {
            terminal.warn(&format!("--{} has no effect on `willfit {name}`.", arg.get_long().unwrap_or_default()));
        }
    }
}
