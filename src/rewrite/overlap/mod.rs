//! The overlap pass: blocking messages become requests that stay pending over independent work.
//!
//! For each function it tries, in this order, to split a stencil loop after an exchange, to move the wait of a
//! blocking call down and its post up, and to move the program's own waits down.

mod hoist;
#[cfg(test)]
mod tests;
mod waits;

use rustc_hash::FxHashSet;

use super::scene::{Agenda, Rearrangement, Scene, waits_for_messages};
use super::{Context, Obstacle, PassOutcome, Rule, stencil};
use crate::flow::sections::ROOT;
use crate::ir::{FunctionId, InstructionId};
use crate::mpi::Kind;

pub fn run(context: &Context) -> PassOutcome {
    let (flow, agenda) = (&context.flow, Agenda::new(context, waits_for_messages));
    let hosts: FxHashSet<FunctionId> = agenda.reachable().map(|(_, function)| function).collect();
    // A request may stay pending in the caller of the function that posts it.
    let calls = hosts.iter().flat_map(|&host| flow.callers(host)).filter_map(|&call| flow.parents().block(call));
    let functions: FxHashSet<FunctionId> =
        calls.map(|block| flow.parents().function(block)).chain(hosts.iter().copied()).collect();
    let mut unsplit = FxHashSet::default();
    agenda.plan_functions(&functions, |scene, agenda| plan_function(scene, agenda, &mut unsplit))
}

/// `unsplit` has the calls whose reason is what stopped a split, which says more than what stopped a wait.
fn plan_function(scene: &Scene, agenda: &mut Agenda, unsplit: &mut FxHashSet<InstructionId>) {
    let events = &scene.timeline.events;
    let is_wait = |index: usize| matches!(events[index].mpi().map(|it| it.known.kind), Some(Kind::Wait(_)));
    let (mut calls, mut tried) = (agenda.events_in(scene), stencil::Tried::default());
    calls.sort_by_key(|&(index, _)| is_wait(index));
    for &(index, _) in &calls {
        match agenda.is_free(index..index + 1).then(|| stencil::split(scene, index, &mut tried)) {
            Some(Ok(plan)) => agenda.offer(scene, plan),
            Some(Err(Some((sites, obstacle)))) => {
                let first = sites.into_iter().filter(|&site| unsplit.insert(site));
                agenda.reasons.extend(first.map(|site| (site, obstacle.clone())));
            }
            Some(Err(None)) | None => {}
        }
    }
    for &(index, call) in &calls {
        let attempt = || if is_wait(index) { waits::postpone(scene, index) } else { overlap(scene, index) };
        match agenda.is_free(index..index + 1).then(attempt) {
            Some(Ok(plan)) => agenda.offer(scene, plan),
            Some(Err(obstacle)) if !unsplit.contains(&call) => {
                // A caller knows better only if the function's own end was all that stood in the way.
                let known = agenda.reasons.get(&call);
                let says_more = match events[index].frame {
                    ROOT => known.is_none() || obstacle.rule != Rule::NoWork,
                    _ => obstacle.blocker.is_some() && known.is_none_or(|known| known.rule == Rule::NoWork),
                };
                agenda.reasons.extend(says_more.then_some((call, obstacle)));
            }
            _ => {}
        }
    }
}

/// Turns a blocking message into posts, as early as may be, with a wait after the work that follows.
fn overlap(scene: &Scene, event: usize) -> Result<Rearrangement, Obstacle> {
    let call = scene.message(event)?;
    if !call.receives() && !call.is_large {
        let reason = "MPI sends so small a message at once, so the call does not wait";
        return Err(Obstacle::new(Rule::SmallMessage, reason, None));
    }
    let hoist = (call.frame == ROOT && !call.sends()).then(|| hoist::find(scene, &call)).flatten();
    let sunk = scene.longest_overlap(&call, true).and_then(|overlap| match &hoist {
        Some(hoist) if hoist.can_leave && overlap.window.members.len() == 1 && overlap.condition.is_none() => {
            hoist.with_late_wait(scene, overlap)
        }
        _ => scene.keep_pending(&overlap),
    });
    sunk.or_else(|obstacle| hoist.and_then(|hoist| hoist.with_wait_in_place(scene, &call)).ok_or(obstacle))
}
