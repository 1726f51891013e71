//! What an edit is expected to save, on the user's cluster or else on a usual one.
//!
//! A pass says what an edit saves in terms of messages and work. The network makes seconds of that, and the traffic of
//! the planned run, if there is one, tells how large the messages are and how often it is saved.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::PassOptions;
use super::round::Round;
use crate::diagnostic::Position;
use crate::evaluate;
use crate::network::units::duration;
use crate::network::{CLUSTER_RATE, Cluster};
use crate::traffic::{Action, Expansion, SiteId};

/// Of one access, with the arithmetic that goes with it.
const OPERATION_SECONDS: f64 = 0.25e-9;
/// Bytes a second of `memcpy`.
const COPY_RATE: f64 = 10e9;
/// Where no run is planned.
const USUAL_RANKS: u32 = 64;

/// What an edit saves each time that its code runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Saving {
    /// So many waits for a message no longer follow one another.
    Waits { count: f64, bytes: u64 },
    /// So much work runs while a message travels.
    Hidden { operations: f64, bytes: u64 },
    /// So many collectives fewer.
    Collectives(f64),
    /// A tree takes the place of a message for each rank.
    Tree,
}

/// Seconds on a rank that takes part, if all ranks come to the exchange together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gain {
    /// Each time that the edited code runs.
    pub seconds_each: f64,
    /// How often it runs on the average rank of the planned run, if there is one and that is known.
    pub times: Option<f64>,
}

impl Gain {
    pub fn seconds(self) -> Option<f64> {
        Some(self.times? * self.seconds_each)
    }
}

impl std::fmt::Display for Gain {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "about {} each time", duration(self.seconds_each))?;
        self.seconds().map_or(Ok(()), |seconds| write!(out, ", {} in the run", duration(seconds)))
    }
}

/// A circuit network's packets serve only what is too small for a circuit, so it is not what these edits are for.
fn cluster(options: &PassOptions) -> (Cluster, f64) {
    let given = options.network.cluster.clone().zip(options.network.packet_rate);
    given.unwrap_or((Cluster::default(), CLUSTER_RATE))
}

/// The size up to which copying a message on both ranks costs less than a wait for it, as a power of two.
pub fn largest_copy(options: &PassOptions) -> u64 {
    ((cluster(options).0.latency_seconds * COPY_RATE / 2.0) as u64).clamp(1 << 10, 1 << 16).next_power_of_two()
}

/// What the calls on one line do in a run.
#[derive(Clone, Copy, Default)]
struct LineLoad {
    /// On the average rank, along the call path that has most. `None` if that is not known.
    times: Option<f64>,
    bytes: u64,
}

#[derive(Default)]
pub struct Estimator(FxHashMap<(Arc<Path>, u32), LineLoad>);

impl Estimator {
    /// A run that cannot be evaluated gives no numbers, and a rewrite needs none.
    pub fn of_planned_run(round: Round, options: &PassOptions) -> Estimator {
        let (program, mut lines) = (&round.loaded.program, FxHashMap::<_, LineLoad>::default());
        let Some(Ok(traffic)) = options.planned_run().map(|run| evaluate::run(program, &run)) else {
            return Estimator::default();
        };
        let (mut calls, mut bytes) = (FxHashMap::<(SiteId, bool), Option<f64>>::default(), FxHashMap::default());
        traffic.visit(|event, times| {
            if matches!(event.action, Action::Compute { .. }) {
                return;
            }
            // `MPI_Sendrecv` has three events, of which one is a wait.
            let (is_wait, share) =
                (matches!(event.action, Action::Wait(_)), event.ranks.len() as f64 / f64::from(traffic.size));
            let is_half = !is_wait && traffic.sites[event.site].operation.contains("Sendrecv");
            let total = calls.entry((event.site, is_wait)).or_insert(Some(0.0));
            *total = total
                .zip(times.ok())
                .map(|(total, times)| total + times as f64 * share / if is_half { 2.0 } else { 1.0 });
        });
        traffic.flows(
            Expansion::None,
            |_| true,
            |flow| {
                if let (Ok(total), Ok(messages @ 1..)) = (flow.bytes, flow.messages) {
                    bytes.insert(flow.site, total / messages);
                }
            },
        );
        for ((site, _), times) in calls {
            let Some(call) = traffic.sites[site].path.last().and_then(|frame| frame.instruction) else { continue };
            let Position { file, line, .. } = round.position(program[call].span);
            let load = lines.entry((file, line)).or_insert(LineLoad { times, bytes: 0 });
            load.times = load.times.zip(times).map(|(known, times)| known.max(times));
            load.bytes = load.bytes.max(bytes.get(&site).copied().unwrap_or(0));
        }
        Estimator(lines)
    }

    /// `calls` are those that the edit concerns.
    pub fn gain(&self, saving: Saving, calls: &[Position], options: &PassOptions) -> Gain {
        let loads: Vec<LineLoad> =
            calls.iter().filter_map(|it| self.0.get(&(it.file.clone(), it.line))).copied().collect();
        let sent = loads.iter().map(|load| load.bytes).max().unwrap_or(0);
        let (Cluster { latency_seconds: latency, overhead_seconds: overhead, eager_bytes, .. }, rate) =
            cluster(options);
        // A large message is announced and asked for before it is sent.
        let delay = |bytes: u64| latency * if bytes.max(sent) >= eager_bytes { 3.0 } else { 1.0 };
        let ranks = f64::from(options.ranks.unwrap_or(USUAL_RANKS));
        let levels = ranks.log2().ceil();
        let seconds_each = match saving {
            // Messages that travel together share the node's link, so they save their latency alone.
            Saving::Waits { count, bytes } => count * delay(bytes),
            Saving::Hidden { operations, bytes } => {
                (operations * OPERATION_SECONDS).min(delay(bytes) + bytes.max(sent) as f64 / rate)
            }
            Saving::Collectives(count) => count * levels * (latency + overhead),
            Saving::Tree => (ranks - 1.0 - levels) * (overhead + sent as f64 / rate) - (levels - 1.0) * latency,
        };
        let times = loads.iter().map(|load| load.times).reduce(|one, other| Some(one?.max(other?))).flatten();
        Gain { seconds_each: seconds_each.max(0.0), times }
    }
}
