//! `mpiweave place`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::CommandStatus;
use super::input::NetworkOption;
use super::output::{self, Progress, counted};
use super::producer::Producer;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::Program;
use crate::mpi::Vendor;
use crate::network::{Allocation, Network, Node, Placement};
use crate::phase;
use crate::place::{self, Crossing, Launcher, Placed, Weighing, Weights, Wiring};
use crate::report::{Measure, PlacementGain};
use crate::traffic::{Expansion, Traffic, guess_mark};

const JSON_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Producer,

    #[command(flatten)]
    planning: NetworkOption,

    /// The nodes' names in order: one a line, or Slurm's ranges such as n[001-064]
    #[arg(long, value_name = "FILE")]
    hosts: Option<PathBuf>,

    /// Slurm's topology.conf, so that neighbours also share a switch
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,

    /// What is written
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    /// Write to this file instead of standard output
    #[arg(long, short = 'o', value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// The gain over block placement, and how to launch
    Text,
    /// The same, and each rank's node
    Json,
    /// rank,node, as a network's map= reads it
    Csv,
    /// A host for each rank, for SLURM_HOSTFILE
    Slurm,
    /// Open MPI's rank file
    Openmpi,
    /// A host file for MPICH's Hydra
    Hydra,
    /// Cray's MPICH_RANK_ORDER
    Cray,
}

#[derive(Clone, Copy, serde::Serialize)]
struct PlacementScore {
    nodes: Crossing,
    /// Of the lowest switches.
    switches: Option<Crossing>,
    circuits: Option<CircuitScore>,
}

/// From the plan for a network of circuits.
#[derive(Clone, Copy, serde::Serialize)]
struct CircuitScore {
    /// Of the phase that has most.
    slots: u32,
    /// On a torus, the mean of the circuits' routes.
    hops: Option<f64>,
    share: Option<f64>,
    seconds: f64,
    guessed: bool,
}

pub struct PlacementReport<'a> {
    traffic: &'a Traffic,
    weights: Weights,
    per_node: u32,
    placed: Placed,
    /// Of block placement, and of ours.
    scores: [PlacementScore; 2],
    slot_word: &'static str,
    /// The program's, for the launch lines.
    arguments: Vec<String>,
}

pub fn run(arguments: Arguments) -> Result<CommandStatus> {
    let network = arguments.planning.network()?;
    let missing = || Diagnostic::error("a placement depends on the size of a node: give --ranks-per-node K");
    let per_node = arguments.planning.node_size(&network).ok_or_else(missing)?;
    let of_cluster = network.cluster.as_ref().map(|cluster| &cluster.allocation);
    let hosts = arguments.hosts.as_deref().or(of_cluster.and_then(|it| Some(&*it.hosts.as_ref()?.0)));
    let topology = arguments.topology.as_deref().or(of_cluster.and_then(|it| Some(&*it.topology.as_ref()?.0)));
    if topology.is_some() && network.torus.is_some() {
        return Err(Diagnostic::error("--topology and a `tdm-torus` network both say how nodes are joined; give one"));
    }
    let allocation = Allocation::read(hosts, topology)?;
    let launcher = match arguments.format {
        Format::Text | Format::Json | Format::Csv => None,
        Format::Slurm => Some(Launcher::Slurm),
        Format::Openmpi => Some(Launcher::OpenMpi),
        Format::Hydra => Some(Launcher::Hydra),
        Format::Cray => Some(Launcher::Cray),
    };
    if let Some(launcher) = launcher.filter(|it| it.needs_hosts() && hosts.or(topology).is_none()) {
        let error = Diagnostic::error(format!("the file for {} names the hosts: give --hosts FILE", launcher.name()));
        return Err(error.with_note("inside a Slurm job, `scontrol show hostnames > hosts` writes one"));
    }
    let (traffic, loaded) = arguments.input.traffic()?;
    let names = allocation.names(node_count(&network, per_node, traffic.size)?)?;
    let (program, expansion) =
        (loaded.as_ref().map(|loaded| &loaded.program), arguments.input.expansion(Expansion::Tree));

    let progress = Progress::start("placing ranks");
    let mut report =
        PlacementReport::new(&traffic, program, expansion, &arguments.planning, &network, &allocation, per_node)?;
    drop(progress);

    report.arguments = arguments.input.options(1, Vendor::OpenMpi)?.arguments;
    let file = arguments.output.as_deref().filter(|file| *file != Path::new("-"));
    output::write_to(file, |out| match (arguments.format, launcher) {
        (_, Some(launcher)) => launcher.write(out, &report.placed.nodes, &names),
        (Format::Csv, _) => {
            writeln!(out, "rank,node")?;
            report.placed.nodes.iter().enumerate().try_for_each(|(rank, node)| writeln!(out, "{rank},{node}"))
        }
        (Format::Json, _) => report.write_json(out, &names),
        _ => report.write_gain(out).and_then(|()| report.write_launch(out, &Launcher::ALL, None)),
    })?;
    if !matches!(arguments.format, Format::Text | Format::Json) {
        // There is nowhere left to report that standard error is closed.
        _ = report
            .write_gain(&mut io::stderr())
            .and_then(|()| report.write_launch(&mut io::stderr(), launcher.as_slice(), file));
    }
    Ok(CommandStatus::Done)
}

fn node_count(network: &Network, per_node: u32, ranks: u32) -> Result<u32> {
    Network { cluster: None, placement: Placement::Blocks(per_node), ..network.clone() }.nodes_for(ranks)
}

impl CircuitScore {
    fn of(plan: &phase::Plan) -> CircuitScore {
        let routes =
            || plan.phases.iter().flat_map(|phase| &phase.circuits).filter_map(|it| it.route.len().checked_sub(1));
        CircuitScore {
            slots: plan.phases.iter().map(|phase| phase.slots_used).max().unwrap_or(0),
            hops: routes().next().map(|_| routes().sum::<usize>() as f64 / routes().count() as f64),
            share: plan.phases.iter().map(|phase| phase.coverage).sum::<phase::CircuitCoverage>().share(),
            seconds: plan.seconds,
            guessed: !plan.guesses.is_empty(),
        }
    }
}

impl<'a> PlacementReport<'a> {
    pub fn new(
        traffic: &'a Traffic,
        program: Option<&Program>,
        expansion: Expansion,
        planning: &NetworkOption,
        network: &Network,
        allocation: &Allocation,
        per_node: u32,
    ) -> Result<PlacementReport<'a>> {
        let paths = allocation.paths(node_count(network, per_node, traffic.size)?)?;
        let weights = Weights::of(traffic, expansion)?;
        let wiring = paths.as_deref().map(Wiring::Switches).or(network.torus.as_ref().map(Wiring::Torus));
        let (block, mut placed) =
            (place::block(traffic.size, per_node), place::place(&weights, per_node, wiring.unwrap_or(Wiring::Flat)));
        let has_circuits = planning.names_network() && network.cluster.is_none();
        let score = |nodes: &[Node]| -> Result<PlacementScore> {
            let circuits = || {
                let placement = Placement::Map { nodes: nodes.into(), file: Path::new("").into() };
                let network = &Network { placement, ..network.clone() };
                let options = phase::PlanOptions { network, expansion, strategy: planning.strategy };
                phase::plan(traffic, program, options).map(|plan| CircuitScore::of(&plan))
            };
            let leaf = |paths: &[Vec<u32>], node: Node| paths[node.index()].last().map_or(0, |&switch| switch as usize);
            Ok(PlacementScore {
                nodes: weights.crossing(nodes, Node::index),
                switches: paths.as_ref().map(|paths| weights.crossing(nodes, |node| leaf(paths, node))),
                circuits: has_circuits.then(circuits).transpose()?,
            })
        };
        let mut scores = [score(&block.nodes)?, score(&placed.nodes)?];
        if scores[0].circuits.zip(scores[1].circuits).is_some_and(|(theirs, ours)| theirs.seconds < ours.seconds) {
            (placed, scores[1]) = (block, scores[0]);
        }
        let (slot_word, arguments) = (network.slot_word(), Vec::new());
        Ok(PlacementReport { traffic, weights, per_node, placed, scores, slot_word, arguments })
    }

    pub fn into_gain(self) -> PlacementGain {
        PlacementGain {
            headline: self.headline(),
            per_node: self.per_node,
            between: self.scores.map(|score| score.nodes.between),
            rows: self.rows(),
            guesses: self.weighing_notes(),
            nodes: self.placed.nodes,
        }
    }

    fn weighing_notes(&self) -> Vec<String> {
        let sentence = match self.weights.weighing {
            Weighing::Bytes => return Vec::new(),
            Weighing::OneTurn => {
                "Some volumes are unknown, so ~ figures count one turn of each loop whose trip count is unknown."
            }
            Weighing::Equal => {
                "Some volumes are unknown, so in ~ figures those pairs are weighed equally, and none lighter than a known pair."
            }
        };
        let causes = self.weights.cause.into_iter().flat_map(|cause| self.traffic.explanation(cause));
        std::iter::once(sentence.to_owned()).chain(causes).collect()
    }

    fn headline(&self) -> String {
        let (ranks, per_node) = (self.weights.ranks, self.per_node);
        let nodes = counted(ranks.div_ceil(per_node), "node");
        format!("{} on {nodes} of {per_node}, by {}.", counted(ranks, "rank"), self.placed.method)
    }

    /// A name, the figures of block placement and of ours, and the gain.
    fn rows(&self) -> Vec<[String; 4]> {
        let (weighing, total) = (self.weights.weighing, self.weights.total().max(1));
        let mark = guess_mark(weighing != Weighing::Bytes);
        let amount = |weight: u128| {
            let share = format!("{mark}{:.1}%", 100.0 * weight as f64 / total as f64);
            let bytes = Measure::Bytes.short(weight.try_into().unwrap_or(u64::MAX));
            if weighing == Weighing::Equal { share } else { format!("{mark}{bytes} ({share})") }
        };
        let mut rows = Vec::new();
        let mut row = |name: &str, [block, ours]: [String; 2], gain| rows.push([name.to_owned(), block, ours, gain]);
        let [block, ours] = self.scores;
        let levels = [("node", Some((block.nodes, ours.nodes))), ("switch", block.switches.zip(ours.switches))];
        for (noun, (block, ours)) in levels.into_iter().filter_map(|(noun, both)| Some((noun, both?))) {
            let names = [format!("between {}", output::plural(noun)), format!("through the busiest {noun}")];
            for (name, both) in names.iter().zip([[block.between, ours.between], [block.busiest, ours.busiest]]) {
                let gain = (both[1] > 0).then(|| format!("{mark}{:.2}", both[0] as f64 / both[1] as f64));
                row(name, both.map(amount), gain.unwrap_or_default());
            }
        }
        if let Some(both) = block.circuits.zip(ours.circuits).map(<[_; 2]>::from) {
            let cells = |cell: &dyn Fn(CircuitScore) -> Option<String>| {
                both.map(|score| cell(score).map_or("-".into(), |text| format!("{}{text}", guess_mark(score.guessed))))
            };
            row(
                &format!("{} in a phase", output::plural(self.slot_word)),
                cells(&|it| Some(it.slots.to_string())),
                String::new(),
            );
            if both.iter().any(|score| score.hops.is_some()) {
                row("hops of a circuit", cells(&|it| Some(format!("{:.2}", it.hops?))), String::new());
            }
            row("on circuits", cells(&|it| Some(format!("{:.1}%", 100.0 * it.share?))), String::new());
            row("estimated time", cells(&|it| Some(crate::network::units::duration(it.seconds))), String::new());
        }
        rows
    }

    fn write_gain(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}\n", self.headline())?;
        let heading = ["", "block", "placed", "gain"].map(String::from);
        for [name, block, ours, gain] in std::iter::once(heading).chain(self.rows()) {
            writeln!(out, "{}", format!("{name:28} {block:>18} {ours:>18} {gain:>7}").trim_end())?;
        }
        match self.weighing_notes().join("\n  ") {
            notes if notes.is_empty() => Ok(()),
            notes => writeln!(out, "\n{notes}"),
        }
    }

    fn commands(&self, launcher: Launcher, file: Option<&Path>) -> Vec<(&'static str, String)> {
        let file = file.map_or(launcher.usual_file().into(), Path::to_string_lossy);
        launcher.commands(&file, self.weights.ranks, self.per_node, &self.arguments)
    }

    fn write_launch(&self, out: &mut dyn Write, launchers: &[Launcher], file: Option<&Path>) -> io::Result<()> {
        for &launcher in launchers {
            match file {
                Some(_) => writeln!(out, "\nTo launch:")?,
                None => {
                    writeln!(out, "\nTo launch, after `--format {} -o {}`:", launcher.name(), launcher.usual_file())?
                }
            }
            self.commands(launcher, file)
                .iter()
                .try_for_each(|(name, command)| writeln!(out, "  {command}  # {name}"))?;
        }
        Ok(())
    }

    fn write_json(&self, out: &mut dyn Write, hosts: &[&str]) -> io::Result<()> {
        #[derive(serde::Serialize)]
        struct PlacementJson<'a> {
            version: u32,
            ranks: u32,
            ranks_per_node: u32,
            method: String,
            weighing: Weighing,
            notes: Vec<String>,
            total: u128,
            block: PlacementScore,
            placed: PlacementScore,
            launch: Vec<serde_json::Value>,
            hosts: &'a [&'a str],
            nodes: &'a [Node],
        }
        let launch = |it: Launcher| {
            let entry = move |(name, command)| json!({"launcher": name, "format": it.name(), "file": it.usual_file(), "command": command});
            self.commands(it, None).into_iter().map(entry)
        };
        let document = PlacementJson {
            version: JSON_VERSION,
            ranks: self.weights.ranks,
            ranks_per_node: self.per_node,
            method: self.placed.method.to_string(),
            weighing: self.weights.weighing,
            notes: self.weighing_notes(),
            total: self.weights.total(),
            block: self.scores[0],
            placed: self.scores[1],
            launch: Launcher::ALL.into_iter().flat_map(launch).collect(),
            hosts,
            nodes: &self.placed.nodes,
        };
        serde_json::to_writer_pretty(&mut *out, &document)?;
        writeln!(out)
    }
}
