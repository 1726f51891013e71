//! `mpiweave capture`: runs a build, and writes its compile database.

use std::ffi::OsString;
use std::path::PathBuf;

use super::{CommandStatus, output};
use crate::build::{capture, database};
use crate::diagnostic::{Diagnostic, Result};

#[derive(clap::Args)]
pub struct Arguments {
    /// The command that builds the program
    #[arg(value_name = "BUILD COMMAND", required = true, trailing_var_arg = true)]
    build: Vec<OsString>,

    /// The database; its entries for files that this build does not compile are kept
    #[arg(short, long, value_name = "FILE", default_value = database::FILE_NAME)]
    output: PathBuf,
}

pub fn run(arguments: Arguments) -> Result<CommandStatus> {
    let path = &arguments.output;
    // Read first, so that a file which is no database is refused before the build, and not overwritten.
    let is_filled = path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
    let earlier = if is_filled { database::read_entries(path)? } else { Vec::new() };
    let (status, entries, other_language) = capture::capture(&arguments.build)?;
    let fresh = capture::merge(entries);
    let count = fresh.len();
    let entries = capture::merge(earlier.into_iter().chain(fresh));
    if entries.is_empty() {
        let note = match other_language {
            Some(language) => {
                format!("it compiles {language}, which is not analysed; `mpiweave trace` records a run in any language")
            }
            None if !status.success() => "it failed before its first compile".into(),
            None => "a build that is up to date compiles nothing: clean it first".into(),
        };
        output::report(&Diagnostic::warning("the build compiled no C file").with_note(note));
    }
    output::write_to(Some(path), |out| {
        serde_json::to_writer_pretty(&mut *out, &entries).map_err(Into::into).and_then(|()| writeln!(out))
    })?;
    output::say(format!("{}: {}, {count} from this build", path.display(), output::counted(entries.len(), "compile")));
    Ok(CommandStatus::Child(status))
}
