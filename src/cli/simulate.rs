//! `mpiweave simulate`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use super::CommandStatus;
use super::guesses::{self, mark};
use super::input::NetworkOption;
use super::output::{self, Progress};
use super::producer::Producer;
use super::replay;
use crate::diagnostic::{Diagnostic, Result};
use crate::network::units::{duration, parse_seconds};
use crate::network::{MOST_SLOTS, Network};
use crate::phase;
use crate::report::Measure;
use crate::simulate::{self, Policy, PolicyOutcome, Simulation};
use crate::traffic::{Expansion, Guess, Guessed};

const JSON_VERSION: u32 = 1;
const MOST_IN_A_SWEEP: usize = 64;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Producer,

    #[command(flatten)]
    planning: NetworkOption,

    /// Also simulate these numbers of switches, or of slots on a torus, such as 1-6,8,12
    #[arg(long, value_name = "LIST", value_parser = parse_sweep)]
    sweep: Option<Sweep>,

    /// The time of one instruction of the program, or 0 to leave computation out. A trace has its own times
    #[arg(long, value_name = "TIME", default_value = "1ns", value_parser = parse_seconds)]
    compute: f64,

    /// The bytes after which `threshold` gives a pair a circuit [default: the best of a sweep]
    #[arg(long, value_name = "BYTES")]
    threshold: Option<u64>,

    /// On a cluster, also write the run to this folder as a trace that SimGrid replays
    #[arg(long, value_name = "DIR")]
    replay: Option<PathBuf>,

    /// How the results are printed
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

#[derive(Clone)]
struct Sweep(Vec<u32>);

fn parse_sweep(text: &str) -> std::result::Result<Sweep, String> {
    let number = |text: &str| text.trim().parse().ok().filter(|count| (1..=MOST_SLOTS).contains(count));
    let mut counts = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = number(first).zip(number(last)).filter(|(first, last)| first <= last);
        let (first, last) = range.ok_or(format!("`{part}` is not a number or a range from 1 to {MOST_SLOTS}"))?;
        counts.extend(first..=last);
    }
    counts.sort_unstable();
    counts.dedup();
    if counts.len() > MOST_IN_A_SWEEP {
        return Err(format!("the limit is {MOST_IN_A_SWEEP} numbers"));
    }
    Ok(Sweep(counts))
}

/// The results on one network.
struct NetworkTrial {
    network: Network,
    phases: usize,
    simulation: Simulation,
    /// Messages share queues and ranks wait for them, so one guess reaches every figure.
    guessed: bool,
}

pub fn run(mut arguments: Arguments) -> Result<CommandStatus> {
    arguments.input.input.place_on(&arguments.planning)?;
    let network = arguments.planning.network()?;
    if arguments.sweep.is_some() || arguments.threshold.is_some() {
        network.require_circuits()?;
    }
    if arguments.replay.is_some() && network.cluster.is_none() {
        return Err(Diagnostic::error("SimGrid replays a run on a packet network: give `--network cluster`"));
    }
    let (traffic, loaded) = arguments.input.traffic()?;
    let (expansion, strategy) = (arguments.input.expansion(Expansion::Tree), arguments.planning.strategy);
    simulate::require_memory(traffic.size)?;
    let guesses =
        if arguments.compute > 0.0 { traffic.guesses_with_work(expansion) } else { traffic.guesses(expansion) };
    let try_with = |slots: u32| -> Result<(NetworkTrial, Vec<Diagnostic>)> {
        let network = Network { slots, ..network.clone() };
        let mut options = simulate::SimulationOptions {
            seconds_per_operation: arguments.compute,
            threshold_bytes: arguments.threshold,
            ..simulate::SimulationOptions::new(&network, expansion)
        };
        let (simulation, phases, warnings) = if let Some(cluster) = &network.cluster {
            if arguments.replay.is_some() {
                replay::require_peers(&traffic, &guesses)?;
                options.most_messages = replay::MOST_MESSAGES;
            }
            let progress = Progress::start("simulating");
            let (simulation, recorded) =
                simulate::run_on_cluster(&traffic, cluster, &options, arguments.replay.is_some())?;
            drop(progress);
            if let Some((folder, recorded)) = arguments.replay.as_ref().zip(recorded) {
                replay::write(folder, &recorded, traffic.size, &network, cluster)?;
            }
            (simulation, 0, Vec::new())
        } else {
            let _progress = Progress::start(&format!("simulating {}", output::counted(slots, network.slot_word())));
            let program = loaded.as_ref().map(|loaded| &loaded.program);
            let plan = phase::plan(&traffic, program, phase::PlanOptions { network: &network, expansion, strategy })?;
            (simulate::run(&traffic, &plan, &options)?, plan.phases.len(), plan.warnings)
        };
        Ok((NetworkTrial { network, phases, simulation, guessed: !guesses.is_empty() }, warnings))
    };
    let (trial, warnings) = try_with(network.slots)?;
    output::report_all(&warnings);
    output::report_all(&trial.simulation.warning());
    let counts = arguments.sweep.iter().flat_map(|sweep| &sweep.0);
    let sweep: Vec<NetworkTrial> = counts.map(|&slots| Ok(try_with(slots)?.0)).collect::<Result<_>>()?;
    match arguments.format {
        Format::Text => output::print(|out| {
            write_text(out, &trial, traffic.size, &guesses)?;
            write_sweep(out, &sweep)?;
            guesses::write_text(out, &traffic, &guesses)
        }),
        Format::Csv => {
            output::print(|out| write_csv(out, if sweep.is_empty() { std::slice::from_ref(&trial) } else { &sweep }))
        }
        Format::Json => output::print_json(&SimulationJson {
            version: JSON_VERSION,
            ranks: traffic.size,
            seconds_per_operation: arguments.compute,
            guesses: guesses::json(&traffic, &guesses),
            main: TrialJson::of(&trial),
            sweep: sweep.iter().map(TrialJson::of).collect(),
        }),
    }?;
    Ok(CommandStatus::Done)
}

fn write_text(out: &mut dyn Write, trial: &NetworkTrial, ranks: u32, guesses: &[Guess]) -> io::Result<()> {
    let NetworkTrial { network, phases, simulation, guessed } = trial;
    let (of_totals, mark) = (mark(guesses.iter().any(|guess| guess.what != Guessed::Work)), mark(*guessed));
    let total = simulation.first();
    writeln!(out, "Ranks: {ranks}, on {network}")?;
    let bytes = Measure::Bytes.short(total.bytes);
    write!(out, "Messages between nodes: {of_totals}{}, with {of_totals}{bytes}.", total.messages)?;
    let times = |outcome: &PolicyOutcome| {
        [outcome.mean_delay_seconds, outcome.p99_delay_seconds, outcome.max_delay_seconds, outcome.finish_seconds]
            .map(|time| format!("{mark}{}", duration(time)))
    };
    if network.cluster.is_some() {
        let [mean, tail, longest, finish] = times(&total);
        return writeln!(out, "\nMean delay: {mean}; 99% within {tail}; longest {longest}.\nFinish: {finish}");
    }
    writeln!(out, " Phases: {phases}.\n")?;
    let mut row = |cells: [&str; 7]| {
        let [policy, mean, tail, longest, finish, carried, setups] = cells;
        writeln!(out, "{policy:9} {mean:>11} {tail:>11} {longest:>10} {finish:>10} {carried:>12} {setups:>17}")
    };
    row(["policy", "mean delay", "99% within", "longest", "finish", "on circuits", "reconfigurations"])?;
    for (policy, outcome) in &simulation.policies {
        let Some(outcome) = outcome else { continue };
        let [mean, tail, longest, finish] = times(outcome);
        let carried = format!("{mark}{:.1}%", 100.0 * outcome.bytes_on_circuits as f64 / outcome.bytes.max(1) as f64);
        row([
            policy.name(),
            &mean,
            &tail,
            &longest,
            &finish,
            &carried,
            &format!("{mark}{}", outcome.reconfigurations),
        ])?;
    }
    let threshold = match simulation.threshold_bytes {
        _ if network.packet_rate.is_none() => {
            "With no packet network, `threshold` opens a circuit for any message.".into()
        }
        Some(bytes) => {
            format!("`threshold` opens a circuit once a pair has sent {mark}{}.", Measure::Bytes.short(bytes))
        }
        None if *guessed => "With these guesses, no threshold does better than never opening a circuit.".into(),
        None => "No threshold does better than never opening a circuit.".into(),
    };
    writeln!(out, "\n{threshold}")?;
    simulation.gain().map_or(Ok(()), |gain| writeln!(out, "Mean delay, threshold/planned: {mark}{gain:.2}"))
}

fn write_sweep(out: &mut dyn Write, sweep: &[NetworkTrial]) -> io::Result<()> {
    let Some(first) = sweep.first() else { return Ok(()) };
    write!(out, "\nMean delay by number of {}:\n{0:>8} {:>7}", output::plural(first.network.slot_word()), "phases")?;
    first.simulation.policies.iter().try_for_each(|(policy, _)| write!(out, " {:>10}", policy.name()))?;
    writeln!(out, "  threshold/planned")?;
    for NetworkTrial { network, phases, simulation, guessed } in sweep {
        let figure = |text: Option<String>| text.map_or("-".into(), |text| format!("{}{text}", mark(*guessed)));
        write!(out, "{:>8} {phases:>7}", network.slots)?;
        for (_, outcome) in &simulation.policies {
            write!(out, " {:>10}", figure(outcome.map(|outcome| duration(outcome.mean_delay_seconds))))?;
        }
        writeln!(out, " {:>18}", figure(simulation.gain().map(|gain| format!("{gain:.2}"))))?;
    }
    Ok(())
}

fn write_csv(out: &mut dyn Write, trials: &[NetworkTrial]) -> io::Result<()> {
    let mut table = csv::Writer::from_writer(out);
    for NetworkTrial { network, simulation, guessed, .. } in trials {
        #[derive(serde::Serialize)]
        struct TrialKey {
            slots: u32,
            policy: Policy,
        }
        #[derive(serde::Serialize)]
        struct GuessMark {
            guessed: bool,
        }
        for &(policy, outcome) in &simulation.policies {
            let (key, mark) = (TrialKey { slots: network.slots, policy }, GuessMark { guessed: *guessed });
            outcome.map_or(Ok(()), |outcome| table.serialize((key, outcome, mark)))?;
        }
    }
    table.flush()
}

#[derive(serde::Serialize)]
struct SimulationJson<'a> {
    version: u32,
    ranks: u32,
    seconds_per_operation: f64,
    guesses: serde_json::Value,
    #[serde(flatten)]
    main: TrialJson<'a>,
    sweep: Vec<TrialJson<'a>>,
}

#[derive(serde::Serialize)]
struct TrialJson<'a> {
    network: String,
    slots: u32,
    phases: usize,
    policies: BTreeMap<Policy, OutcomeJson<'a>>,
    threshold_bytes: Option<u64>,
    runs: usize,
    guessed: bool,
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum OutcomeJson<'a> {
    Outcome {
        #[serde(flatten)]
        outcome: &'a PolicyOutcome,
        guessed: bool,
    },
    /// The policy cannot run on this network, and its delay is null.
    Nothing { mean_delay_seconds: () },
}

impl<'a> TrialJson<'a> {
    fn of(NetworkTrial { network, phases, simulation, guessed }: &'a NetworkTrial) -> TrialJson<'a> {
        let measured = |(policy, outcome): &'a (Policy, Option<PolicyOutcome>)| {
            let marked = |outcome| OutcomeJson::Outcome { outcome, guessed: *guessed };
            (*policy, outcome.as_ref().map_or(OutcomeJson::Nothing { mean_delay_seconds: () }, marked))
        };
        TrialJson {
            network: network.to_string(),
            slots: network.slots,
            phases: *phases,
            policies: simulation.policies.iter().map(measured).collect(),
            threshold_bytes: simulation.threshold_bytes,
            runs: simulation.runs,
            guessed: *guessed,
        }
    }
}
