//! Message delay under each way of running the circuits, by discrete events over each rank's messages in order.
//!
//! `docs/simulate.md` states the model. All policies run the same scripts, and differ only in the [`fabric`].

mod agenda;
mod collective;
mod engine;
mod fabric;
mod mail;
pub mod replay;
mod script;
mod switches;
mod tally;
#[cfg(test)]
mod tests;
mod watch;

use rayon::prelude::*;

use crate::diagnostic::{Diagnostic, Result};
use crate::network::{Cluster, Network};
use crate::phase::Plan;
use crate::traffic::{Expansion, Traffic, WorldRank};
use fabric::{CircuitControl, Fabric, Timetable};
use replay::Replay;
use script::Scripts;
use switches::Uplinks;

pub use tally::PolicyOutcome;
pub use watch::{Stay, Watch, WatchedRank};

/// The first sweep of thresholds has as many as fit in this many messages, within these bounds.
const MESSAGES_IN_A_SWEEP: f64 = 2e6;
const THRESHOLDS_IN_A_SWEEP: std::ops::RangeInclusive<f64> = 8.0..=32.0;
const REFINEMENTS: usize = 2;
/// Of its script, its state and its mail, in one run.
const LEAST_BYTES_OF_A_RANK: u64 = 300;

#[derive(Clone, Copy, Debug)]
pub struct SimulationOptions<'a> {
    pub network: &'a Network,
    pub expansion: Expansion,
    /// The time of each instruction that the evaluator counted. A trace has its own times.
    pub seconds_per_operation: f64,
    /// The threshold to use, in place of the best of a sweep.
    pub threshold_bytes: Option<u64>,
    /// A longer run is refused.
    pub most_messages: u64,
}

impl<'a> SimulationOptions<'a> {
    pub fn new(network: &'a Network, expansion: Expansion) -> SimulationOptions<'a> {
        SimulationOptions {
            network,
            expansion,
            seconds_per_operation: 1e-9,
            threshold_bytes: None,
            most_messages: 100_000_000,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// The plan's circuits, announced ahead of each phase.
    Planned,
    /// A circuit for each pair once it has sent enough, in place of the least recently used.
    Threshold,
    /// No circuits.
    Packet,
    /// A circuit for every pair, with no set-up.
    Ideal,
}

impl Policy {
    pub fn name(self) -> &'static str {
        match self {
            Policy::Planned => "planned",
            Policy::Threshold => "threshold",
            Policy::Packet => "packet",
            Policy::Ideal => "ideal",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Simulation {
    /// Every policy in order, or on a cluster `packet` alone. Only that can lack an outcome, on circuits alone.
    pub policies: Vec<(Policy, Option<PolicyOutcome>)>,
    /// The threshold that was given, or had the least mean delay. `None` if it is best never to open a circuit.
    pub threshold_bytes: Option<u64>,
    /// The number of runs that were simulated, each threshold's included.
    pub runs: usize,
}

impl Simulation {
    pub fn outcome(&self, policy: Policy) -> Option<&PolicyOutcome> {
        self.policies.iter().find(|(candidate, _)| *candidate == policy)?.1.as_ref()
    }

    /// That of the plan, or of a cluster.
    pub fn first(&self) -> PolicyOutcome {
        self.policies.first().and_then(|(_, outcome)| *outcome).unwrap_or_default()
    }

    pub fn warning(&self) -> Option<Diagnostic> {
        let waits = self.first().abandoned_waits;
        let warning =
            Diagnostic::warning(format!("the simulation gave up {waits} of its waits, which no known message ends"));
        (waits > 0).then(|| warning.with_note("either some messages are unknown, or the program deadlocks"))
    }

    /// The mean delay of `threshold` over that of `planned`, if any message is delayed.
    pub fn gain(&self) -> Option<f64> {
        let delay = |policy| self.outcome(policy).map(|outcome| outcome.mean_delay_seconds);
        Some(delay(Policy::Threshold)? / delay(Policy::Planned).filter(|&delay| delay > 0.0)?)
    }
}

/// Refuses a rank count that is too large whatever the ranks send.
pub fn require_memory(ranks: u32) -> Result<()> {
    crate::memory::require(LEAST_BYTES_OF_A_RANK * u64::from(ranks), || format!("simulating {ranks} ranks"))
}

/// The plan must be that of the same traffic, network and expansion.
pub fn run(traffic: &Traffic, plan: &Plan, options: &SimulationOptions) -> Result<Simulation> {
    require_memory(traffic.size)?;
    let scripts = Scripts::compile(traffic, options)?;
    let timetable = Timetable::new(traffic, plan, options.network, &scripts);
    let simulate =
        |control: CircuitControl| engine::run(&scripts, Fabric::new(options.network, &scripts, control), None);
    let has_packets = options.network.packet_rate.is_some();
    let fixed = if has_packets { options.threshold_bytes } else { Some(0) };
    let thresholds = || match fixed {
        Some(bytes) => vec![(fixed, simulate(CircuitControl::Threshold(bytes)))],
        None => sweep_thresholds(&scripts, |bytes| simulate(CircuitControl::Threshold(bytes))),
    };
    let circuits = || rayon::join(|| simulate(CircuitControl::Planned(&timetable)), || simulate(CircuitControl::Ideal));
    let others = || rayon::join(|| has_packets.then(|| simulate(CircuitControl::Packet)), circuits);
    let (mut tried, (packet, (planned, ideal))) = rayon::join(thresholds, others);
    let runs = 2 + usize::from(packet.is_some()) + tried.len();
    tried.splice(0..0, packet.filter(|_| fixed.is_none()).map(|packet| (None, packet)));
    let (threshold_bytes, threshold) = best_of(&tried);
    let policies = vec![
        (Policy::Planned, Some(planned)),
        (Policy::Threshold, Some(threshold)),
        (Policy::Packet, packet),
        (Policy::Ideal, Some(ideal)),
    ];
    Ok(Simulation { policies, threshold_bytes, runs })
}

/// The run on the options' network, which is that cluster. If asked, it is also recorded for SimGrid.
pub fn run_on_cluster(
    traffic: &Traffic,
    cluster: &Cluster,
    options: &SimulationOptions,
    records: bool,
) -> Result<(Simulation, Option<Replay>)> {
    require_memory(traffic.size)?;
    traffic.check_expansion(options.expansion)?;
    let scripts = Scripts::compile(traffic, options)?;
    let mut fabric = Fabric::new(options.network, &scripts, CircuitControl::Packet);
    fabric.uplinks = Some(Uplinks::new(cluster, scripts.nodes)?);
    let mut replay = records.then(|| Replay::new(traffic.size as usize));
    let outcome = engine::run(&scripts, fabric, replay.as_mut());
    Ok((Simulation { policies: vec![(Policy::Packet, Some(outcome))], threshold_bytes: None, runs: 1 }, replay))
}

/// When some ranks are inside MPI calls: under the plan, or without one on packets alone.
pub fn watch(
    traffic: &Traffic,
    plan: Option<&Plan>,
    options: &SimulationOptions,
    ranks: &[WorldRank],
) -> Result<Watch> {
    let scripts = Scripts::compile(traffic, options)?;
    let timetable = plan.map(|plan| Timetable::new(traffic, plan, options.network, &scripts));
    let control = timetable.as_ref().map_or(CircuitControl::Packet, CircuitControl::Planned);
    let mut fabric = Fabric::new(options.network, &scripts, control);
    fabric.uplinks = options.network.cluster.as_ref().map(|it| Uplinks::new(it, scripts.nodes)).transpose()?;
    Ok(engine::run_watching(&scripts, fabric, None, Watch::of(ranks)).1)
}

/// The first of the least mean delay. There is at least one.
fn best_of(tried: &[(Option<u64>, PolicyOutcome)]) -> (Option<u64>, PolicyOutcome) {
    let delay = |trial: &(Option<u64>, PolicyOutcome)| trial.1.mean_delay_seconds;
    tried.iter().fold(tried[0], |best, trial| if delay(trial) < delay(&best) { *trial } else { best })
}

/// Tries thresholds in even ratios from the smallest message to the busiest pair's total, then closer around the best.
fn sweep_thresholds(
    scripts: &Scripts,
    simulate: impl Fn(u64) -> PolicyOutcome + Sync,
) -> Vec<(Option<u64>, PolicyOutcome)> {
    let count =
        (MESSAGES_IN_A_SWEEP / scripts.messages).clamp(*THRESHOLDS_IN_A_SWEEP.start(), *THRESHOLDS_IN_A_SWEEP.end());
    let highest = scripts.links.iter().map(|link| link.bytes).fold(1.0, f64::max);
    let lowest = (scripts.smallest_message as f64).min(highest);
    let mut ratio = (highest / lowest).powf(1.0 / (count.floor() - 1.0));
    let mut candidates: Vec<f64> = (0..count as i32).map(|step| lowest * ratio.powi(step)).collect();
    let mut tried: Vec<(Option<u64>, PolicyOutcome)> = Vec::new();
    for _ in 0..=REFINEMENTS {
        let mut fresh: Vec<u64> = candidates.iter().map(|bytes| bytes.round() as u64).collect();
        fresh.dedup();
        fresh.retain(|&bytes| tried.iter().all(|trial| trial.0 != Some(bytes)));
        tried.par_extend(fresh.into_par_iter().map(|bytes| (Some(bytes), simulate(bytes))));
        let best = best_of(&tried).0.unwrap_or(0) as f64;
        ratio = ratio.sqrt();
        candidates = vec![(best / ratio).max(lowest), best * ratio];
    }
    tried
}
