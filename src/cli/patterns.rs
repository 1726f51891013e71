//! `mpiweave patterns`.

use std::path::PathBuf;

use super::CommandStatus;
use super::output::{self, Progress};
use crate::diagnostic::Result;
use crate::network::units::parse_seconds;
use crate::trace::{self, patterns, perfetto};

/// Shorter waits are the noise of any exchange.
const DEFAULT_LEAST_WAIT: f64 = 10e-6;

#[derive(clap::Args)]
pub struct Arguments {
    /// A trace that `mpiweave trace` recorded, or an OTF2 archive
    #[arg(value_name = "TRACE")]
    trace: PathBuf,

    /// Show the repeats that hold a wait of this length; 0 for all [default: 10us, unless --call is given]
    #[arg(long, value_name = "TIME", value_parser = parse_seconds)]
    min_wait: Option<f64>,

    /// Show the repeats that hold this call, such as MPI_Send
    #[arg(long, value_name = "NAME", value_parser = parse_call)]
    call: Vec<String>,

    /// Treat this function as a wrapper, and show the lines that call it
    #[arg(long, value_name = "FUNCTION")]
    wrapper: Vec<String>,

    /// How many waits, hand-written collectives and repeats to show, of each
    #[arg(long, value_name = "N", default_value = "10")]
    top: usize,

    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// The whole timeline, with its waits and messages, for ui.perfetto.dev
    Perfetto,
}

fn parse_call(text: &str) -> std::result::Result<String, &'static str> {
    trace::mpi_name(text).or_else(|| trace::mpi_name(&format!("MPI_{text}"))).ok_or("no MPI function has this name")
}

pub fn run(arguments: Arguments) -> Result<CommandStatus> {
    let Arguments { min_wait, call, wrapper, top, format, output, .. } = arguments;
    let progress = Progress::start("reading the trace");
    let trace = trace::open_events(&arguments.trace)?;
    drop(progress);
    output::report_all(&trace.warnings);
    if format == Format::Perfetto {
        return output::write_to(output.as_deref(), |out| perfetto::write(&trace, &wrapper, out))
            .map(|()| CommandStatus::Done);
    }
    let least_wait = min_wait.or(call.is_empty().then_some(DEFAULT_LEAST_WAIT));
    let progress = Progress::start("looking for patterns");
    let found = patterns::find(&trace, &patterns::PatternOptions { least_wait, calls: call, wrappers: wrapper, top });
    drop(progress);
    output::write_to(output.as_deref(), |out| match format {
        Format::Json => serde_json::to_writer_pretty(&mut *out, &found).map(|()| writeln!(out))?,
        _ => found.write_text(out),
    })?;
    Ok(CommandStatus::Done)
}
