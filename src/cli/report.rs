//! `mpiweave report`: gathers what the other commands would say, for one page.
//!
//! Only the traffic is essential. If another part cannot be had, the page says why in its place.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::CommandStatus;
use super::analyze::write_connections;
use super::guesses::{self, mark};
use super::input::InputKind;
use super::output::{self, Progress};
use super::producer::{Produced, Producer};
use super::rewrite::{Passes, show};
use crate::decompose::Decomposition;
use crate::diagnostic::{Diagnostic, Result};
use crate::files::real_path;
use crate::flow::Flow;
use crate::front::Loaded;
use crate::mpi::Vendor;
use crate::network::Network;
use crate::network::units::duration;
use crate::phase::{self, Plan};
use crate::report::{self, Delay, Measure, MeasuredRun, ReportContents};
use crate::trace::{self, Recording, TraceCoverage, verify};
use crate::traffic::{Expansion, Site, SiteId, Traffic};
use crate::{rewrite, simulate, symbolic};

/// The simulation runs some twenty times over; a longer run is left to `mpiweave simulate`.
const MOST_SIMULATED_MESSAGES: u64 = 2_000_000;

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
    /// The phases, and with them the simulation
    Plan,
    Simulation,
    Diff,
    /// The text of the files, the symbolic connections and the diff
    Source,
}

pub fn run(arguments: Arguments) -> Result<CommandStatus> {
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
    let options = phase::PlanOptions { network: &network, expansion, strategy: arguments.passes.network.strategy };
    let plan = (wants(ReportPart::Plan) && network.cluster.is_none())
        .then(|| phase::plan(sent, mpi_source.map(|loaded| &loaded.program), options));
    let mut plan = optional(plan, "the phases", &mut omissions);
    plan.iter_mut().for_each(|plan| plan.reasons.extend(guesses::lines(sent, &plan.guesses)));
    let delays =
        wants(ReportPart::Simulation).then(|| delays(sent, plan.as_ref(), &network, expansion).transpose()).flatten();
    let (delays, delay_notes) = optional(delays, "the simulation", &mut omissions).unwrap_or_default();
    let diff = mpi_source
        .filter(|_| wants(ReportPart::Diff) && wants(ReportPart::Source))
        .map(|_| diff(&arguments, shown.size));
    let diff = optional(diff, "the rewrite", &mut omissions);
    if let (Some(plan), Produced::Decomposed(found, _)) = (&mut plan, &produced) {
        add_merged_sites(plan, found);
    }
    let connections = match &produced {
        Produced::Messages(traffic, Some(loaded)) if wants(ReportPart::Source) => symbolic_connections(traffic, loaded),
        Produced::Decomposed(found, _) => sections_sent(found),
        Produced::Messages(..) => BTreeMap::new(),
    };
    let warnings = plan.iter().flat_map(|plan| &plan.warnings).chain(&omissions);
    let page = report::html(&ReportContents {
        title: arguments.title.clone().unwrap_or_else(|| default_title(input, source)),
        subtitle: subtitle(input, &produced, expansion)?,
        traffic: shown,
        expansion,
        program: source.map(|loaded| &loaded.program),
        with_source: wants(ReportPart::Source),
        connections,
        plan: plan.as_ref().map(|plan| (plan, network.to_string())),
        delays,
        delay_notes,
        diff,
        measured: actual.as_ref().map(|actual| compare(sent, actual, &coverage, options, plan.as_ref())),
        findings: warnings.map(Diagnostic::to_string).collect(),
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

fn delays(
    traffic: &Traffic,
    plan: Option<&Plan>,
    network: &Network,
    expansion: Expansion,
) -> Result<Option<(Vec<Delay>, Vec<String>)>> {
    let options = simulate::SimulationOptions {
        most_messages: MOST_SIMULATED_MESSAGES,
        ..simulate::SimulationOptions::new(network, expansion)
    };
    let simulation = match (&network.cluster, plan) {
        (Some(cluster), _) => simulate::run_on_cluster(traffic, cluster, &options, false)?.0,
        (None, Some(plan)) => simulate::run(traffic, plan, &options)?,
        (None, None) => return Ok(None),
    };
    let guesses = traffic.guesses_with_work(expansion);
    let mark = mark(!guesses.is_empty());
    let duration = |seconds| format!("{mark}{}", duration(seconds));
    let delay = |(policy, outcome): &(simulate::Policy, Option<simulate::PolicyOutcome>)| {
        outcome.map(|outcome| Delay {
            policy: policy.name().to_owned(),
            seconds: outcome.mean_delay_seconds,
            mean: duration(outcome.mean_delay_seconds),
            slowest: duration(outcome.p99_delay_seconds),
            finish: duration(outcome.finish_seconds),
        })
    };
    let gain = simulation.gain().map(|gain| {
        format!("Opening circuits at the best threshold gives {mark}{gain:.2} times the plan's mean delay.")
    });
    let warning = simulation.warning().map(|warning| format!("Warning: {warning}; {}.", warning.notes.join("; ")));
    let cluster = network.cluster.as_ref().map(|_| format!("On {network}."));
    let notes = [cluster, gain, warning].into_iter().flatten().chain(guesses::lines(traffic, &guesses));
    Ok(Some((simulation.policies.iter().filter_map(delay).collect(), notes.collect())))
}

fn diff(Arguments { input, passes, .. }: &Arguments, ranks: u32) -> Result<String> {
    let source = input.source.front_input()?;
    let planned = input.options(ranks, source.vendor)?;
    let mut job = passes.job(source, &input.run, planned)?;
    job.options.ranks = Some(ranks);
    let draft = rewrite::run(&job, None)?.draft;
    let base = show::base(&draft, &real_path(Path::new(".")));
    Ok(text_of(|out| show::diff(out, &draft, &base, false)))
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
    MeasuredRun { traffic: actual, outcome: found.outcome.sentence(), comparison: text_of(|out| found.write_text(out)) }
}

fn symbolic_connections(traffic: &Traffic, loaded: &Loaded) -> BTreeMap<SiteId, Vec<String>> {
    let connections = symbolic::connections(&Flow::new(&loaded.program));
    let of_site = |(id, site): (SiteId, &Site)| {
        let path: Vec<_> = site.path.iter().filter_map(|frame| frame.instruction).collect();
        let own: Vec<_> = connections.iter().filter(|connection| *connection.path == *path).collect();
        let text = text_of(|out| write_connections(out, &own));
        let lines: Vec<String> =
            text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        (!own.is_empty()).then(|| (id, vec![lines.join("\n")]))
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
        let sentence = format!("{} is sent {}", descriptor.section, descriptor.placement());
        descriptor.sites.iter().for_each(|&site| sections.entry(site).or_default().push(sentence.clone()));
    }
    sections.values_mut().for_each(Vec::dedup);
    sections
}
