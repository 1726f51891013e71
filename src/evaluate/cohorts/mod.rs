//! Chooses between a lane for each cohort of ranks that act alike, and one for each rank.

mod spread;
#[cfg(test)]
mod tests;

use super::execution::{CohortLegend, CohortSearch, Execution, Gap, PassSetting, refine};
use crate::diagnostic::Result;
use crate::traffic::{Action, CauseId, Traffic};
use spread::{Loss, loss, spread};

/// Fewer ranks are quick to take one by one, which also matches their messages.
pub const FEWEST_IN_COHORTS: u32 = 2049;

/// Runs the program from its start to its end.
type Pass<'p> = dyn for<'a> FnMut(Execution<'a>) -> Execution<'a> + 'p;

pub fn run(mut setting: PassSetting, run_pass: &mut Pass) -> Result<Traffic> {
    let ranks = setting.options.ranks;
    let cohorts = (ranks >= FEWEST_IN_COHORTS).then(|| run_in_cohorts(&mut setting, run_pass)).flatten();
    let Some((traffic, legend, loss)) = cohorts else { return refine(&setting, run_pass) };
    if loss > Loss::Nothing && legend.are_single_ranks_affordable(Gap::Peers, setting.options) {
        let by_rank = refine(&setting, run_pass)?;
        let has_formula = |cause: &CauseId| legend.formulas.contains_key(cause);
        if knows_destinations(&by_rank, &|_| false) || !knows_destinations(&traffic, &has_formula) {
            return Ok(by_rank);
        }
    }
    Ok(spread(traffic, &legend, ranks))
}

/// `None` unless cohorts give all the destinations that single ranks might.
fn run_in_cohorts(setting: &mut PassSetting, run_pass: &mut Pass) -> Option<(Traffic, CohortLegend, Loss)> {
    setting.cohorts = Some(CohortSearch::new(setting.options.ranks));
    let traffic = refine(setting, &mut |run| run.settle_cohorts(&mut |run| run_pass(run)));
    let search = setting.cohorts.take()?.into_inner();
    let (traffic, legend) = (traffic.ok()?, search.legend.filter(|_| !search.is_abandoned)?);
    let loss = loss(&traffic, &legend);
    (loss < Loss::Ranks).then_some((traffic, legend, loss))
}

/// `is_number` accepts the causes that stand for known numbers.
fn knows_destinations(traffic: &Traffic, is_number: &dyn Fn(&CauseId) -> bool) -> bool {
    let mut knows = true;
    traffic.visit(|event, _| {
        if let Action::Send(message) = &event.action {
            knows &= message.peer.stored().iter().all(|peer| peer.as_ref().err().is_none_or(is_number));
        }
    });
    knows
}
