//! `mpiweave plan`.

mod by_degree;

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::json;

use super::CommandStatus;
use super::guesses;
use super::input::NetworkOption;
use super::output::{self, Progress, counted, position_json};
use super::producer::Producer;
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::network::units::duration;
use crate::network::{Circuit, Network, Ports};
use crate::phase::{self, CircuitCoverage, Phase, Plan, RankConnection, Strategy};
use crate::report::Measure;
use crate::traffic::{Expansion, Frame, Site, Traffic, guess_mark};

const JSON_VERSION: u32 = 1;
/// The text names this many of a phase's sites, unless all details are asked for.
const SITES_SHOWN: usize = 4;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Producer,

    #[command(flatten)]
    planning: NetworkOption,

    /// How the plan is printed
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    /// Also write the configuration file that MPIWEAVE_PLAN gives to a rewritten program
    #[arg(long, short = 'o', value_name = "FILE")]
    output: Option<PathBuf>,

    /// List every site and circuit in the text
    #[arg(long)]
    circuits: bool,

    /// The cabling, for sonic and openoptics: rows of node,port or node,switch,port or node,switch,input,output
    #[arg(long, value_name = "FILE")]
    ports: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// The phases, and why they were chosen
    Text,
    /// The phases with their sites, circuits, slots and routes
    Json,
    /// One row for each circuit
    Csv,
    /// The configuration file for MPIWEAVE_PLAN
    Config,
    /// Commands for SONiC optical switches
    Sonic,
    /// Python functions for OpenOptics
    Openoptics,
}

pub fn run(mut arguments: Arguments) -> Result<CommandStatus> {
    arguments.input.input.place_on(&arguments.planning)?;
    let network = arguments.planning.network()?;
    network.require_circuits()?;
    let ports = arguments.ports.as_deref().map(Ports::read).transpose()?.unwrap_or_default();
    let source = arguments.input.source_program()?;
    if let Some((loaded, _)) = &source
        && arguments.input.run.ranks.is_none()
        && !crate::decompose::has_directives(&loaded.program)
    {
        crate::rewrite::require_mpi(loaded)?;
        return by_degree::run(&arguments, &loaded.program, &network).map(|()| CommandStatus::Done);
    }
    let (traffic, loaded) = arguments.input.traffic_of(source)?;
    let (expansion, strategy) = (arguments.input.expansion(Expansion::Tree), arguments.planning.strategy);
    let progress = Progress::start("planning");
    let program = loaded.as_ref().map(|loaded| &loaded.program);
    let plan = phase::plan(&traffic, program, phase::PlanOptions { network: &network, expansion, strategy })?;
    drop(progress);
    output::report_all(&plan.warnings);
    let configuration = |out: &mut dyn Write| plan.write_configuration(&network, out);
    match arguments.format {
        Format::Text => output::print(|out| write_text(out, &plan, &traffic, &network, arguments.circuits))?,
        Format::Json => output::print_json(&PlanJson::of(&plan, &traffic, &network, strategy))?,
        Format::Csv => output::print(|out| write_csv(out, &plan))?,
        Format::Config => output::print(configuration)?,
        Format::Sonic | Format::Openoptics => {
            let export = if arguments.format == Format::Sonic { Plan::sonic } else { Plan::open_optics };
            let script = export(&plan, &network, &ports)?;
            output::report_all(&script.warnings);
            if arguments.ports.is_none() {
                output::report(&Diagnostic::note("nodes are taken to be cabled in order; --ports FILE says otherwise"));
            }
            output::print(|out| out.write_all(script.text.as_bytes()))?;
        }
    }
    if let Some(path) = &arguments.output {
        output::write_to(Some(path), configuration)?;
    }
    Ok(CommandStatus::Done)
}

fn heading(number: u32, position: &Option<Position>) -> String {
    format!("Phase {number}{}", position.as_ref().map(|position| format!(", from {position}")).unwrap_or_default())
}

/// Such as `MPI_Isend at main.c:52, in main:75 > exchange`.
fn describe(site: &Site) -> String {
    let function = |(depth, frame): (usize, &Frame)| match &frame.position {
        Some(call) if depth + 1 < site.path.len() => format!("{}:{}", frame.function, call.line),
        _ => frame.function.to_string(),
    };
    let functions: Vec<String> = site.path.iter().enumerate().map(function).collect();
    match site.path.last().and_then(|frame| frame.position.as_ref()) {
        Some(position) => format!("{} at {position}, in {}", site.operation, functions.join(" > ")),
        None => site.operation.to_string(),
    }
}

fn write_sites(out: &mut dyn Write, sites: &[String], all: bool) -> io::Result<()> {
    // The levels of a recursion have sites that read alike.
    let sites = Vec::from_iter(indexmap::IndexSet::<&String>::from_iter(sites));
    let shown = if all || sites.len() <= SITES_SHOWN + 1 { sites.len() } else { SITES_SHOWN };
    for (index, site) in sites[..shown].iter().enumerate() {
        writeln!(out, "  {:9} {site}", if index == 0 { "sends" } else { "" })?;
    }
    if shown < sites.len() { writeln!(out, "  {:9} and {} more", "", sites.len() - shown) } else { Ok(()) }
}

/// Such as `99.9%`. It is never rounded up.
fn percent(coverage: &CircuitCoverage) -> Option<String> {
    let tenths = (coverage.share()? * 1000.0 + 1e-9).floor();
    Some(format!("{}{}%", guess_mark(coverage.is_guessed()), tenths / 10.0))
}

/// Of all the traffic, and of the point-to-point sends.
fn coverages(plan: &Plan) -> (CircuitCoverage, CircuitCoverage) {
    (plan.phases.iter().map(|it| it.coverage).sum(), plan.phases.iter().map(|it| it.send_coverage).sum())
}

fn write_promise(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    let (all, sends) = coverages(plan);
    match (percent(&all), percent(&sends)) {
        _ if plan.phases.iter().all(|phase| !phase.announced) => Ok(()),
        (Some(of_all), Some(of_sends)) if sends.bytes < all.bytes => {
            writeln!(out, "Circuits carry {of_all} of the bytes, and {of_sends} of those of point-to-point sends.")
        }
        (Some(of_all), _) => writeln!(out, "Circuits carry {of_all} of the bytes."),
        (None, Some(of_sends)) => writeln!(out, "Circuits carry {of_sends} of the bytes of point-to-point sends."),
        (None, None) if all.has_unknown_peers => {
            writeln!(out, "The share of the bytes that circuits carry is unknown, since only the run knows some peers.")
        }
        (None, None) => Ok(()),
    }
}

fn write_text(out: &mut dyn Write, plan: &Plan, traffic: &Traffic, network: &Network, all: bool) -> io::Result<()> {
    let (ranks, phases) = (counted(plan.ranks, "rank"), counted(plan.phases.len(), "phase"));
    writeln!(
        out,
        "{ranks} on {network}\n{phases}, with an estimated {}{} of communication and set-up.",
        guess_mark(!plan.guesses.is_empty()),
        duration(plan.seconds)
    )?;
    write_promise(out, plan)?;
    plan.reasons.iter().try_for_each(|reason| writeln!(out, "{reason}"))?;
    for phase in &plan.phases {
        let level = phase.level.as_ref().map(|(_, level)| format!(", where {level}")).unwrap_or_default();
        writeln!(out, "\n{}{level}", heading(phase.number, &phase.position))?;
        write_sites(out, &phase.sites.iter().map(|&site| describe(&traffic.sites[site])).collect::<Vec<_>>(), all)?;
        write_phase(out, phase, network)?;
        for circuit in phase.circuits.iter().filter(|_| all) {
            let by = if circuit.route.is_empty() { String::new() } else { format!(", by {}", route(circuit)) };
            let (slot, bytes) =
                (network.slot_word(), circuit.bytes.map_or("?".into(), |bytes| Measure::Bytes.short(bytes)));
            writeln!(out, "    {} -> {}: {slot} {}, {bytes}{by}", circuit.source, circuit.destination, circuit.slot)?;
        }
    }
    guesses::write_text(out, traffic, &plan.guesses)
}

fn write_phase(out: &mut dyn Write, phase: &Phase, network: &Network) -> io::Result<()> {
    let bytes = phase.connections.iter().try_fold(0u64, |total, it| Some(total.saturating_add(it.bytes?)));
    let (bytes, mark) = (bytes.filter(|_| !phase.coverage.has_unknown_peers), guess_mark(phase.is_guessed));
    let pairs = counted(phase.connections.len(), "pair");
    let amount = bytes.map_or("unknown bytes".into(), |bytes| Measure::Bytes.short(bytes));
    writeln!(out, "  traffic   {amount} between {pairs}, degree {}", phase.degree)?;
    if phase.circuits.is_empty() {
        let why =
            if phase.announced { "only the run knows the peers" } else { "they would save less than their set-up" };
        writeln!(out, "  circuits  none: {why}")?;
    } else {
        let slots = counted(phase.slots_used, network.slot_word());
        write!(out, "  circuits  {} in {slots} (lower bound {})", phase.circuits.len(), phase.slots_lower_bound)?;
        if let Some(share) = percent(&phase.coverage) {
            write!(out, ", for {share} of the bytes")?;
        }
        writeln!(
            out,
            "{}",
            if phase.kept > 0 { format!("; {} stay up from before", phase.kept) } else { String::new() }
        )?;
    }
    let setups = counted(if phase.announced { phase.crossings } else { 0.0 }, "set-up");
    let of_setups = guess_mark(phase.is_guessed && phase.announced && phase.crossings > 1.0);
    writeln!(out, "  time      {mark}{}, with {of_setups}{setups}", duration(phase.seconds))
}

fn route(circuit: &Circuit) -> String {
    circuit.route.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

fn write_csv(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    writeln!(out, "phase,source,destination,slot,bytes,route,guessed")?;
    for phase in &plan.phases {
        for circuit @ Circuit { source, destination, slot, bytes, .. } in &phase.circuits {
            let bytes = bytes.map_or("?".into(), |bytes| bytes.to_string());
            writeln!(
                out,
                "{},{source},{destination},{slot},{bytes},{},{}",
                phase.number,
                route(circuit),
                phase.is_guessed
            )?;
        }
    }
    Ok(())
}

#[derive(serde::Serialize)]
struct PlanJson<'a> {
    version: u32,
    ranks: u32,
    network: String,
    strategy: Strategy,
    estimated_seconds: f64,
    share: Option<f64>,
    share_of_sends: Option<f64>,
    guessed: bool,
    guesses: serde_json::Value,
    reasons: &'a [String],
    phases: Vec<PhaseEntry<'a>>,
}

#[derive(serde::Serialize)]
struct PhaseEntry<'a> {
    phase: u32,
    start: serde_json::Value,
    sites: Vec<serde_json::Value>,
    announced: bool,
    follows: &'a [u32],
    crossings: f64,
    estimated_seconds: f64,
    share: Option<f64>,
    guessed: bool,
    degree: u32,
    slots: u32,
    lower_bound: u32,
    kept: usize,
    circuits: &'a [Circuit],
    without_circuit: Vec<&'a RankConnection>,
}

fn site_json(site: &Site) -> serde_json::Value {
    let path = site.path.iter().map(|frame| json!({"function": *frame.function, "at": position_json(&frame.position)}));
    json!({"operation": *site.operation, "path": path.collect::<Vec<_>>()})
}

impl<'a> PlanJson<'a> {
    fn of(plan: &'a Plan, traffic: &Traffic, network: &Network, strategy: Strategy) -> PlanJson<'a> {
        let entry = |phase: &'a Phase| PhaseEntry {
            phase: phase.number,
            start: position_json(&phase.position),
            sites: phase.sites.iter().map(|&site| site_json(&traffic.sites[site])).collect(),
            announced: phase.announced,
            follows: &phase.follows,
            crossings: phase.crossings,
            estimated_seconds: phase.seconds,
            share: phase.coverage.share(),
            guessed: phase.is_guessed,
            degree: phase.degree,
            slots: phase.slots_used,
            lower_bound: phase.slots_lower_bound,
            kept: phase.kept,
            circuits: &phase.circuits,
            without_circuit: phase.connections.iter().filter(|connection| connection.slot.is_none()).collect(),
        };
        let (all, sends) = coverages(plan);
        PlanJson {
            version: JSON_VERSION,
            ranks: plan.ranks,
            network: network.to_string(),
            strategy,
            estimated_seconds: plan.seconds,
            share: all.share(),
            share_of_sends: sends.share(),
            guessed: !plan.guesses.is_empty(),
            guesses: guesses::json(traffic, &plan.guesses),
            reasons: &plan.reasons,
            phases: plan.phases.iter().map(entry).collect(),
        }
    }
}
