//! `mpiweave report`: gathers what the other commands would say, for one page.
//!
//! Only the traffic is essential. If another part cannot be had, the page says why in its place.

mod rewrites;
mod timing;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::CommandStatus;
use super::analyze::write_connections;
use super::guesses;
use super::input::InputKind;
use super::output::{self, Progress};
use super::place::PlacementReport;
use super::producer::{Produced, Producer};
use super::rewrite::Passes;
use crate::check::{self, Checkup};
use crate::decompose::Decomposition;
use crate::diagnostic::{Diagnostic, Result};
use crate::files::real_path;
use crate::flow::Flow;
use crate::front::Loaded;
use crate::ir::Span;
use crate::mpi::Vendor;
use crate::network::{Allocation, Placement};
use crate::phase::{self, Plan};
use crate::report::{self, Measure, MeasuredRun, PlannedCircuits, ReportContents};
use crate::symbolic;
use crate::trace::{self, Recording, TraceCoverage, verify};
use crate::traffic::{Expansion, Site, SiteId, Traffic};

/// `check` keeps each call of each rank, so a larger run is left to that command.
const MOST_CHECKED_RANKS: u32 = 4096;

#[derive(clap::Args)]
#[command(mut_arg("trace", |trace| trace.help("A real run to show beside the prediction. It gives the rank count, and guides the diff")))]
pub struct Arguments {
    #[command(flatten)]
    input: Producer,

    #[command(flatten)]
    passes: Passes,

    /// Where the report goes, or - for standard output
    #[arg(long, short, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,

    /// The report's heading [default: the name of the program or file]
    #[arg(long)]
    title: Option<String>,

    /// Parts to leave out, to save time or to keep code private
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    without: Vec<ReportPart>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum ReportPart {
    /// The search for MPI errors
    Check,
    /// The phases, and with them the simulation
    Plan,
    /// The simulated delays and time line
    Simulation,
    Placement,
    Diff,
    /// The text of the files, the symbolic connections and the diff
    Source,
}

pub fn run(mut arguments: Arguments) -> Result<CommandStatus> {
    arguments.input.input.place_on(&arguments.passes.network)?;
    let (input, network) = (&arguments.input, arguments.passes.network.network()?);
    let recording = arguments.passes.trace.as_deref().map(trace::open).transpose()?;
    let has_totals = matches!(recording, Some(Recording::Totals(..)));
    let expansion = input.expansion(if has_totals { Expansion::None } else { Expansion::Tree });
    let coverage = recording.as_ref().map(Recording::coverage).unwrap_or_default();
    let actual = recording.map(Recording::into_traffic);
    let produced = input.produce(actual.as_ref().map(|actual| actual.size))?;
    let (shown, sent, source) = match &produced {
        Produced::Messages(traffic, loaded) => (&**traffic, &**traffic, loaded.as_ref()),
        Produced::Decomposed(found, loaded) => (&found.accesses, &found.transfers, Some(loaded)),
    };
    let mpi_source = source.filter(|_| matches!(produced, Produced::Messages(..)));
    if let Some(actual) = actual.as_ref().filter(|actual| actual.size != shown.size) {
        return Err(Diagnostic::error(format!("the trace is of {} ranks, not {}", actual.size, shown.size)));
    }
    sent.check_expansion(expansion)?;

    let progress = Progress::start("making the report");
    let mut omissions = Vec::new();
    let wants = |part| !arguments.without.contains(&part);
    let checkup = mpi_source.filter(|_| wants(ReportPart::Check)).map(|loaded| checkup(input, loaded, shown.size));
    let checkup = optional(checkup, "the search for errors", &mut omissions);
    let options = phase::PlanOptions { network: &network, expansion, strategy: arguments.passes.network.strategy };
    let program = mpi_source.map(|loaded| &loaded.program);
    let plan = (wants(ReportPart::Plan) && network.cluster.is_none()).then(|| phase::plan(sent, program, options));
    let mut plan = optional(plan, "the phases", &mut omissions);
    let simulated = wants(ReportPart::Simulation).then(|| timing::simulated(sent, plan.as_ref(), &network, expansion));
    let (delays, timeline) = optional(simulated, "the delays and the time line", &mut omissions).flatten().unzip();
    // A matrix and a decomposition have no computation between their messages, and a trace has times of its own.
    let timeline = timeline.filter(|_| program.is_some()).or_else(|| timing::measured(sent));
    let (planning, no_hosts) = (&arguments.passes.network, Allocation::default());
    let per_node = planning.node_size(&network).filter(|&ranks| ranks > 1);
    let placement = per_node.filter(|&ranks| ranks < sent.size && wants(ReportPart::Placement)).map(|per_node| {
        let allocation = network.cluster.as_ref().map_or(&no_hosts, |cluster| &*cluster.allocation);
        PlacementReport::new(sent, program, expansion, planning, &network, allocation, per_node)
    });
    let placement = optional(placement, "the placement", &mut omissions).map(PlacementReport::into_gain);
    let rewrites = mpi_source
        .filter(|_| wants(ReportPart::Diff) && wants(ReportPart::Source))
        .map(|_| rewrites::proposed(&arguments, shown.size));
    let rewrites = optional(rewrites, "the rewrite", &mut omissions);
    if let (Some(plan), Produced::Decomposed(found, _)) = (&mut plan, &produced) {
        add_merged_sites(plan, found);
    }
    let (connections, references) = match &produced {
        _ if !wants(ReportPart::Source) => Default::default(),
        Produced::Messages(traffic, Some(loaded)) => (symbolic_connections(traffic, loaded), BTreeMap::new()),
        Produced::Messages(_, None) => Default::default(),
        Produced::Decomposed(found, loaded) => (sections_sent(found), references(found, loaded)),
    };
    let of_runs = std::iter::once(shown).chain(&actual).flat_map(|traffic| &traffic.findings);
    let of_source = source.iter().flat_map(|loaded| &loaded.warnings);
    let findings = of_runs.chain(of_source).cloned().collect();
    let page = report::html(&ReportContents {
        title: arguments.title.clone().unwrap_or_else(|| default_title(input, source)),
        subtitle: subtitle(input, &produced, expansion)?,
        traffic: shown,
        expansion,
        program: source.map(|loaded| &loaded.program),
        with_source: wants(ReportPart::Source),
        connections,
        references,
        plan: plan.as_ref().map(|plan| PlannedCircuits {
            plan,
            network: network.to_string(),
            guesses: guesses::lines(sent, &plan.guesses),
        }),
        delays,
        timeline,
        placement,
        lacks_node_size: per_node.is_none() && sent.size > 2 && matches!(network.placement, Placement::Blocks(_)),
        rewrites,
        measured: actual.as_ref().map(|actual| compare(sent, actual, &coverage, options, plan.as_ref())),
        checkup,
        findings,
        omissions: omissions.iter().map(Diagnostic::to_string).collect(),
    })?;
    drop(progress);
    output::report_all(&omissions);
    output::write_to(Some(&arguments.output), |out| out.write_all(page.as_bytes()))?;
    if arguments.output != Path::new("-") {
        output::say(format!("wrote {} ({})", arguments.output.display(), Measure::Bytes.short(page.len() as u64)));
    }
    Ok(CommandStatus::Done)
}

fn optional<T>(part: Option<Result<T>>, name: &str, omissions: &mut Vec<Diagnostic>) -> Option<T> {
    part?.map_err(|why| omissions.push(Diagnostic::note(format!("the report leaves out {name}: {why}")))).ok()
}

fn checkup(input: &Producer, loaded: &Loaded, ranks: u32) -> Result<Checkup> {
    if ranks > MOST_CHECKED_RANKS {
        return Err(Diagnostic::error(format!("beyond {MOST_CHECKED_RANKS} ranks, that is left to `mpiweave check`")));
    }
    check::program(loaded, &[input.options(ranks, input.source.front_input()?.vendor)?])
}

fn default_title(input: &Producer, source: Option<&Loaded>) -> String {
    let main =
        source.and_then(|loaded| Some(loaded.program.sources.position(loaded.program[loaded.program.main?].span).file));
    let path =
        real_path(main.as_deref().or(input.source.files.first().map(PathBuf::as_path)).unwrap_or(Path::new(".")));
    // Many programs start in a main.c, which only its folder tells apart.
    let shown = if path.ends_with("main.c") { 2 } else { 1 };
    path.iter().skip(path.iter().count().saturating_sub(shown)).collect::<PathBuf>().display().to_string()
}

fn subtitle(input: &Producer, produced: &Produced, expansion: Expansion) -> Result<String> {
    let origin = match (produced, input.kind()) {
        (Produced::Decomposed(found, _), _) => return Ok(found.layout.join("; ")),
        (_, InputKind::Matrix(_)) => return Ok("Read from a matrix".to_owned()),
        (_, InputKind::Trace(_)) => "Measured in a run".to_owned(),
        (_, InputKind::Source) => match input.options(1, Vendor::OpenMpi)?.arguments.join(" ") {
            arguments if arguments.is_empty() => "Predicted from the source".to_owned(),
            arguments => format!("Predicted from the source, with the arguments {arguments}"),
        },
    };
    Ok(match expansion {
        Expansion::None => origin + "; collectives are left out",
        Expansion::Direct => origin + "; collectives as direct messages",
        Expansion::Tree => origin + "; collectives by the usual algorithms",
    })
}

fn text_of(write: impl FnOnce(&mut dyn std::io::Write) -> std::io::Result<()>) -> String {
    let mut bytes = Vec::new();
    // Writing to memory does not fail.
    _ = write(&mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

fn compare<'a>(
    predicted: &Traffic,
    actual: &'a Traffic,
    coverage: &TraceCoverage,
    options: phase::PlanOptions,
    plan: Option<&Plan>,
) -> MeasuredRun<'a> {
    let phases: Vec<Vec<SiteId>> = plan.iter().flat_map(|plan| &plan.phases).map(|phase| phase.sites.clone()).collect();
    let found = verify::verify(predicted, actual, coverage, options.expansion, &phases, options.network);
    MeasuredRun { traffic: actual, outcome: found.outcome, comparison: text_of(|out| found.write_text(out)) }
}

fn symbolic_connections(traffic: &Traffic, loaded: &Loaded) -> BTreeMap<SiteId, Vec<String>> {
    let connections = symbolic::connections(&Flow::new(&loaded.program));
    let of_site = |(id, site): (SiteId, &Site)| {
        let path: Vec<_> = site.path.iter().filter_map(|frame| frame.instruction).collect();
        let own: Vec<_> = connections.iter().filter(|connection| *connection.path == *path).collect();
        let text = text_of(|out| write_connections(out, &own));
        let lines: Vec<String> =
            text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        (!own.is_empty()).then_some((id, lines))
    };
    traffic.sites.iter().filter_map(of_site).collect()
}

/// A transfer is planned under its first site alone, but the others that it serves belong to that phase too.
fn add_merged_sites(plan: &mut Plan, found: &Decomposition) {
    for phase in &mut plan.phases {
        let carried = found.descriptors.iter().filter(|descriptor| phase.sites.contains(&descriptor.sites[0]));
        let merged: Vec<SiteId> = carried.flat_map(|descriptor| &descriptor.sites[1..]).copied().collect();
        phase.sites.extend(merged);
    }
}

fn sections_sent(found: &Decomposition) -> BTreeMap<SiteId, Vec<String>> {
    let mut sections: BTreeMap<SiteId, Vec<String>> = BTreeMap::new();
    for descriptor in &found.descriptors {
        let place = descriptor.outside.as_ref().map(|position| format!(" ({position})")).unwrap_or_default();
        let sentence = format!("{} is sent {}{place}", descriptor.section, descriptor.placement());
        descriptor.sites.iter().for_each(|&site| sections.entry(site).or_default().push(sentence.clone()));
    }
    sections.values_mut().for_each(Vec::dedup);
    sections
}

/// As they are written, or inside a macro as it expands.
fn references(found: &Decomposition, loaded: &Loaded) -> BTreeMap<SiteId, String> {
    let text = |span: Span| match loaded.locate(span) {
        Some(location) => String::from_utf8_lossy(location.text()).into_owned(),
        None => loaded.tokens(span).concat(),
    };
    found.spans.iter().map(|&(site, span)| (site, text(span))).collect()
}
