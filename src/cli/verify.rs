//! `mpiweave verify`.

use std::path::PathBuf;

use super::CommandStatus;
use super::input::{InputKind, InputOptions, NetworkOption};
use super::output::{self, Progress};
use crate::diagnostic::{Diagnostic, Result};
use crate::phase;
use crate::trace::{self, Recording, verify};
use crate::traffic::{Expansion, SiteId};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: InputOptions,

    /// The real run: a trace of ours, an OTF2 archive or Open MPI's monitoring files. It gives the rank count
    #[arg(long, value_name = "TRACE")]
    trace: PathBuf,

    #[command(flatten)]
    network: NetworkOption,

    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(arguments: Arguments) -> Result<CommandStatus> {
    let Arguments { input, trace, network, format } = arguments;
    let (strategy, network) = (network.strategy, network.network()?);
    let progress = Progress::start("reading the trace");
    let recording = trace::open(&trace)?;
    // Totals hold the messages of the library's own algorithms, which no expansion of ours need match.
    let has_totals = matches!(recording, Recording::Totals(..)) || matches!(input.kind(), InputKind::Matrix(_));
    let expansion = input.expansion(if has_totals { Expansion::None } else { Expansion::Tree });
    let (coverage, actual) = (recording.coverage(), recording.into_traffic());
    drop(progress);
    output::report_all(&actual.findings);

    let require_size = |ranks: u32| match ranks == actual.size {
        true => Ok(()),
        false => Err(Diagnostic::error(format!("{} is of {} ranks, not {ranks}", trace.display(), actual.size))),
    };
    input.run.count()?.map_or(Ok(()), require_size)?;
    let (predicted, loaded) = match input.kind() {
        InputKind::Source => {
            let (loaded, vendor) = input.program()?;
            (input.evaluate(&loaded, vendor, actual.size)?, Some(loaded))
        }
        InputKind::Matrix(_) | InputKind::Trace(_) => input.traffic()?,
    };
    require_size(predicted.size)?;
    predicted.check_expansion(expansion).and_then(|()| actual.check_expansion(expansion))?;
    let program = loaded.as_ref().map(|loaded| &loaded.program);
    network.nodes_for(predicted.size)?;
    let options = phase::PlanOptions { network: &network, expansion, strategy };
    let plan = network.cluster.is_none().then(|| phase::plan(&predicted, program, options)).transpose()?;
    let phases: Vec<Vec<SiteId>> = plan.into_iter().flat_map(|plan| plan.phases).map(|phase| phase.sites).collect();
    let found = verify::verify(&predicted, &actual, &coverage, expansion, &phases, &network);
    match format {
        Format::Text => output::print(|out| found.write_text(out))?,
        Format::Json => output::print_json(&found)?,
    }
    Ok(if found.matches == Some(false) || !found.unfinished.is_empty() {
        CommandStatus::Differs
    } else {
        CommandStatus::Done
    })
}
