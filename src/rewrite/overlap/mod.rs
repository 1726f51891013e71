//! The overlap pass: blocking messages become requests that stay pending over independent work.
//!
//! For each function it tries, in this order, to let exchanges travel together, to split a stencil loop after an
//! exchange, to move the wait of a blocking call down and its post up, and to move the program's own waits down.

mod hoist;
#[cfg(test)]
mod tests;
mod waits;

use rustc_hash::{FxHashMap, FxHashSet};

use super::scene::{Agenda, Rearrangement, Scene, waits_for_messages};
use super::{Context, Obstacle, PassOutcome, Rule, Saving, stencil, together};
use crate::flow::sections::{ROOT, SectionEvent, WalkDetail};
use crate::ir::{FunctionId, InstructionId};
use crate::mpi::Kind;

pub fn run(context: &Context) -> PassOutcome {
    let (flow, agenda) = (&context.flow, Agenda::new(context, waits_for_messages));
    let hosts: FxHashSet<FunctionId> = agenda.reachable().map(|(_, function)| function).collect();
    // A request may stay pending in the caller of the function that posts it.
    let calls = hosts.iter().flat_map(|&host| flow.callers(host)).filter_map(|&call| flow.parents().block(call));
    let functions: FxHashSet<FunctionId> =
        calls.map(|block| flow.parents().function(block)).chain(hosts.iter().copied()).collect();
    agenda.plan_functions(&functions, plan_function)
}

fn plan_function(scene: &Scene, agenda: &mut Agenda) {
    let events = &scene.timeline.events;
    let is_wait = |index: usize| matches!(events[index].mpi().map(|it| it.known.kind), Some(Kind::Wait(_)));
    let (mut calls, mut tried) = (agenda.events_in(scene), stencil::Tried::default());
    let apart = plan_together(scene, agenda, &calls, &mut tried);
    calls.sort_by_key(|&(index, _)| is_wait(index));
    for &(index, _) in &calls {
        match agenda.is_free(index..index + 1).then(|| stencil::split(scene, index, &mut tried)) {
            Some(Ok(plan)) => agenda.offer(scene, plan),
            Some(Err(Some((sites, obstacle)))) => {
                // What stopped a split says more than what stopped a wait.
                let first = sites.into_iter().filter(|&site| agenda.explained.insert(site));
                agenda.reasons.extend(first.map(|site| (site, obstacle.clone())));
            }
            Some(Err(None)) | None => {}
        }
    }
    for &(index, call) in &calls {
        let attempt = || if is_wait(index) { waits::postpone(scene, index) } else { overlap(scene, index) };
        match agenda.is_free(index..index + 1).then(attempt) {
            Some(Ok(plan)) => agenda.offer(scene, plan),
            Some(Err(obstacle)) if !agenda.explained.contains(&call) => {
                let is_idle = |it: &&Obstacle| obstacle.rule == Rule::NoWork && it.blocker.is_some();
                let obstacle = apart.get(&call).filter(is_idle).cloned().unwrap_or(obstacle);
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

/// Gives what keeps each call from travelling with those that follow it.
fn plan_together(
    scene: &Scene,
    agenda: &mut Agenda,
    calls: &[(usize, InstructionId)],
    tried: &mut stencil::Tried,
) -> FxHashMap<InstructionId, Obstacle> {
    let (mut loops, mut reasons) = (FxHashMap::default(), FxHashMap::default());
    for &(index, call) in calls {
        let Some(repeated) = together::loop_around(scene, index).filter(|_| agenda.is_free(index..index + 1)) else {
            continue;
        };
        let attempt = || together::turns(scene, repeated).map(|plan| agenda.offer(scene, plan));
        reasons.extend(loops.entry(repeated.statement).or_insert_with(attempt).clone().err().map(|it| (call, it)));
    }
    for &(index, call) in calls {
        match agenda.is_free(index..index + 1).then(|| together::sequence(scene, index)) {
            Some(Ok(plan)) => {
                // A plan that hides the same calls behind work does more.
                let covers = |other: &Rearrangement| {
                    plan.sites.iter().all(|site| other.sites.contains(site)) && other.events.end >= plan.events.end
                };
                // A small send may lead the sequence, and stays as it is.
                let first =
                    calls.iter().find(|it| it.0 >= index && plan.sites.contains(&it.1)).map_or(index, |it| it.0);
                let split = stencil::split(scene, first, tried).ok().filter(covers);
                let hiding = split.or_else(|| overlap(scene, first).ok().filter(covers));
                if hiding.is_some() || !is_left_to_callee(scene, &plan, index) {
                    agenda.offer(scene, hiding.unwrap_or(plan));
                }
            }
            Some(Err(Some(obstacle))) => _ = reasons.entry(call).or_insert(obstacle),
            Some(Err(None)) | None => {}
        }
    }
    reasons
}

/// Whether all of a plan lies in one call of a function that can make the same change within itself.
fn is_left_to_callee(scene: &Scene, plan: &Rearrangement, index: usize) -> bool {
    let (event, [variant]) = (&scene.timeline.events[index], &plan.variants[..]) else { return false };
    let Some(definition) = scene.program[variant.function].definition().filter(|_| event.frame != ROOT) else {
        return false;
    };
    let is_outside = |it: &SectionEvent| it.frame == ROOT && it.mpi().is_some();
    if scene.timeline.events[plan.events.clone()].iter().any(is_outside) {
        return false;
    }
    let callee = Scene::new(scene.shared, variant.function, definition, WalkDetail::Full);
    let same = callee.timeline.events.iter().position(|it| it.mpi().is_some() && it.instruction == event.instruction);
    let waits =
        |plan: &Rearrangement| plan.saving.map(|it| if let Saving::Waits { count, .. } = it { count } else { 0.0 });
    same.and_then(|index| together::sequence(&callee, index).ok()).is_some_and(|own| waits(&own) >= waits(plan))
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
