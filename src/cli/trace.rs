//! `mpiweave trace`.

use std::ffi::OsString;
use std::path::PathBuf;

use super::CommandStatus;
use super::output::{self, Progress};
use crate::build::cache::ObjectCache;
use crate::diagnostic::Result;
use crate::trace::record::{self, Recorded, Recorder};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder for the trace. An earlier trace there is replaced
    #[arg(short, long, value_name = "TRACE", default_value = "run.trace")]
    output: PathBuf,

    /// The compiler wrapper of the program's MPI [default: $MPICC, else the launcher's own, else mpicc]
    #[arg(long, value_name = "CC")]
    mpicc: Option<String>,

    /// The form of the summary. Standard output is the program's, so it goes to standard error
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    /// The command that starts the job, such as `mpirun -n 8 ./solver`
    #[arg(required = true, trailing_var_arg = true, value_name = "LAUNCH COMMAND")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(arguments: Arguments) -> Result<CommandStatus> {
    let compiler = arguments.mpicc.unwrap_or_else(|| record::compiler_for(&arguments.command));
    let progress = Progress::start(&format!("building the recorder with {compiler}"));
    let recorder = Recorder::get(&compiler, ObjectCache::open().ok().map(|cache| cache.recorders()))?;
    drop(progress);
    let Recorded { status, ranks, events, bytes, warnings } =
        record::record(&recorder, &arguments.command, &arguments.output)?;
    output::report_all(&warnings);
    let trace = arguments.output.display().to_string();
    output::say(match arguments.format {
        Format::Text => format!("recorded {events} events of {ranks} ranks in {trace} ({bytes} bytes)"),
        Format::Json => {
            serde_json::json!({"trace": trace, "ranks": ranks, "events": events, "bytes": bytes}).to_string()
        }
    });
    Ok(CommandStatus::Child(status))
}
