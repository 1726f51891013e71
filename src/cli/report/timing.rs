//! The parts of a report that are about time: the simulated delays, and the time line.

use crate::cli::guesses::{self, mark};
use crate::diagnostic::Result;
use crate::network::Network;
use crate::network::units::duration;
use crate::phase::Plan;
use crate::report::{Delay, Delays, Timeline};
use crate::simulate::{self, Policy, PolicyOutcome, SimulationOptions, Watch};
use crate::traffic::{Expansion, Traffic};

/// The simulation runs some twenty times over; a longer run is left to `mpiweave simulate`.
const MOST_SIMULATED_MESSAGES: u64 = 2_000_000;

pub fn measured(traffic: &Traffic) -> Option<Timeline> {
    let watch = Watch::measured(traffic, &Timeline::ranks(traffic.size))?;
    Some(Timeline { watch, origin: "Measured in the run.".to_owned(), is_guessed: false })
}

/// `None` for a network of circuits that has no plan.
pub fn simulated(
    traffic: &Traffic,
    plan: Option<&Plan>,
    network: &Network,
    expansion: Expansion,
) -> Result<Option<(Delays, Timeline)>> {
    let options =
        SimulationOptions { most_messages: MOST_SIMULATED_MESSAGES, ..SimulationOptions::new(network, expansion) };
    let (simulation, setting) = match (&network.cluster, plan) {
        (Some(cluster), _) => (simulate::run_on_cluster(traffic, cluster, &options, false)?.0, "on the cluster"),
        (None, Some(plan)) => (simulate::run(traffic, plan, &options)?, "with the planned circuits"),
        (None, None) => return Ok(None),
    };
    let guesses = traffic.guesses_with_work(expansion);
    let mark = mark(!guesses.is_empty());
    let duration = |seconds| format!("{mark}{}", duration(seconds));
    let delay = |(policy, outcome): &(Policy, Option<PolicyOutcome>)| {
        outcome.map(|outcome| Delay {
            policy: policy.name(),
            mean_seconds: outcome.mean_delay_seconds,
            finish_seconds: outcome.finish_seconds,
            mean: duration(outcome.mean_delay_seconds),
            slowest: duration(outcome.p99_delay_seconds),
            finish: duration(outcome.finish_seconds),
        })
    };
    let gain = simulation.gain().map(|gain| {
        format!("Opening circuits at the best threshold gives {mark}{gain:.2} times the plan's mean delay.")
    });
    let policies = match network.cluster {
        Some(_) => format!("On {network}."),
        None => "`planned` opens the phases' circuits, `threshold` one for each pair that has sent enough, `packet` \
                 none, and `ideal` one for every pair at no cost."
            .to_owned(),
    };
    let delays = Delays {
        policies: simulation.policies.iter().filter_map(delay).collect(),
        warning: simulation.warning(),
        guesses: guesses::lines(traffic, &guesses),
        notes: std::iter::once(policies).chain(gain).collect(),
    };
    let caution = if guesses.is_empty() { "" } else { " Figures with ~ rest on the guesses that the delays list." };
    let timeline = Timeline {
        watch: simulate::watch(traffic, plan, &options, &Timeline::ranks(traffic.size))?,
        origin: format!("Simulated {setting}, with a rough estimate of the computation.{caution}"),
        is_guessed: !guesses.is_empty(),
    };
    Ok(Some((delays, timeline)))
}
