//! The overlap pass: blocking calls become requests that stay pending over independent work.
//!
//! For each function it tries, in this order, to split a stencil loop after an exchange, to move the wait of a
//! blocking call down and its post up, and to move the program's own waits down.
//!
//! Invariant: the plans of one round rearrange different events, and no plan is made inside a function that another
//! plan gives a new parameter. So each is right whichever others are taken, and the rest waits for the next round.

mod hoist;
mod sink;
#[cfg(test)]
mod tests;
mod waits;

use std::collections::BTreeMap;
use std::ops::Range;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashSet;

use super::exchange::{Plan, Scene, Shared, assemble};
use super::{Context, Obstacle, Outcome, Rule, stencil};
use crate::flow::mpi_callee;
use crate::flow::sections::ROOT;
use crate::ir::{Call, FunctionId, InstructionId, Program};
use crate::mpi::{Completion, Kind};

fn blocks(program: &Program, call: &Call) -> bool {
    use Completion::Blocking;
    mpi_callee(program, call).is_some_and(|known| {
        matches!(
            known.kind,
            Kind::Send(_, Blocking)
                | Kind::Receive(Blocking)
                | Kind::MatchedReceive(Blocking)
                | Kind::Sendrecv { completion: Blocking, .. }
                | Kind::Wait(_)
        )
    })
}

/// For each call, why it stays. What stopped a split says more than what stopped a wait.
#[derive(Default)]
struct Reasons {
    of_splits: IndexMap<InstructionId, Obstacle>,
    of_motion: IndexMap<InstructionId, Obstacle>,
}

/// The plans for one function, by their first events. No two share an event.
#[derive(Default)]
struct Plans(BTreeMap<usize, Plan>);

impl Plans {
    fn leave_free(&self, events: Range<usize>) -> bool {
        self.0.range(..events.end).next_back().is_none_or(|(_, plan)| plan.events.end <= events.start)
    }

    fn offer(&mut self, scene: &Scene, plan: Plan) {
        if self.leave_free(plan.events.clone()) {
            scene.given_names.add(&plan.names);
            self.0.insert(plan.events.start, plan);
        }
    }
}

pub fn run(context: &Context) -> Outcome {
    let (program, flow, shared) = (context.program, &context.flow, Shared::new(context));
    let calls_in = |(function, definition): (FunctionId, &crate::ir::Definition)| {
        program
            .calls_in(definition.root)
            .filter(|(_, call)| blocks(program, call))
            .map(move |(call, _)| (call, function))
    };
    let calls: Vec<(InstructionId, FunctionId)> = program.definitions().flat_map(calls_in).collect();
    let hosts: IndexSet<FunctionId> =
        calls.iter().map(|&(_, function)| function).filter(|&it| flow.is_reachable(it)).collect();
    let callers = hosts.iter().flat_map(|&host| flow.callers(host)).filter_map(|&call| flow.parents().block(call));
    let functions: IndexSet<FunctionId> =
        hosts.iter().copied().chain(callers.map(|block| flow.parents().function(block))).collect();
    let (mut plans, mut reasons) = (Vec::new(), Reasons::default());
    for (function, definition) in program.definitions().filter(|(function, _)| functions.contains(function)) {
        plans.extend(plan_function(&Scene::new(&shared, function, definition), &mut reasons));
    }
    let plans = without_clashes(plans);
    let planned: IndexSet<InstructionId> = plans.iter().flat_map(|plan| plan.sites.iter().copied()).collect();
    let refusals = calls.into_iter().filter(|(call, _)| !planned.contains(call)).map(|(call, function)| {
        let unused = || match flow.is_reachable(function) {
            true => Obstacle::new(Rule::NeverRuns, "no path leads to the call", None),
            false => Obstacle::new(
                Rule::NeverRuns,
                format!("nothing in this program calls `{}`", program[function].name),
                None,
            ),
        };
        let obstacle = reasons.of_splits.swap_remove(&call).or_else(|| reasons.of_motion.swap_remove(&call));
        obstacle.unwrap_or_else(unused).refuse(program[call].span)
    });
    Outcome { refusals: refusals.collect(), transformations: assemble(&shared, plans), findings: Vec::new() }
}

fn plan_function(scene: &Scene, reasons: &mut Reasons) -> Vec<Plan> {
    let (program, events) = (scene.program, &scene.timeline.events);
    let is_near = |index: usize| scene.timeline.call_path(events[index].frame).count() <= 2;
    let call_at = |index: usize| {
        events[index]
            .instruction
            .filter(|&it| events[index].mpi().is_some() && program[it].call().is_some_and(|call| blocks(program, call)))
    };
    let calls: Vec<(usize, InstructionId)> = (0..events.len())
        .filter_map(|index| Some((index, call_at(index)?)))
        .filter(|&(index, _)| is_near(index))
        .collect();
    let is_wait = |index: usize| matches!(events[index].mpi().map(|it| it.known.kind), Some(Kind::Wait(_)));
    let (waits, messages): (Vec<_>, Vec<_>) = calls.iter().partition(|&&(index, _)| is_wait(index));
    let (mut plans, mut tried) = (Plans::default(), stencil::Tried::default());
    for &(index, _) in messages.iter().chain(&waits) {
        match plans.leave_free(index..index + 1).then(|| stencil::split(scene, index, &mut tried)) {
            Some(Ok(plan)) => plans.offer(scene, plan),
            Some(Err(Some((sites, obstacle)))) => {
                for site in sites {
                    reasons.of_splits.entry(site).or_insert_with(|| obstacle.clone());
                }
            }
            Some(Err(None)) | None => {}
        }
    }
    for &(index, call) in messages.iter().chain(&waits) {
        let attempt = || if is_wait(index) { waits::postpone(scene, index) } else { sink::overlap(scene, index) };
        match plans.leave_free(index..index + 1).then(attempt) {
            Some(Ok(plan)) => plans.offer(scene, plan),
            // A caller knows better only if the function's own end was all that stood in the way.
            Some(Err(obstacle)) if events[index].frame == ROOT => match reasons.of_motion.get(&call) {
                Some(_) if obstacle.rule == Rule::NoWork => {}
                _ => drop(reasons.of_motion.insert(call, obstacle)),
            },
            Some(Err(obstacle))
                if obstacle.blocker.is_some()
                    && reasons.of_motion.get(&call).is_none_or(|known| known.rule == Rule::NoWork) =>
            {
                reasons.of_motion.insert(call, obstacle);
            }
            Some(Err(_)) | None => {}
        }
    }
    plans.0.into_values().collect()
}

/// Plans that give a function a parameter go ahead of those inside that function.
fn without_clashes(plans: Vec<Plan>) -> Vec<Plan> {
    let (across, within): (Vec<Plan>, Vec<Plan>) = plans.into_iter().partition(|plan| !plan.variants.is_empty());
    let (mut hosts, mut extended) = (FxHashSet::default(), FxHashSet::default());
    let is_kept = |plan: &Plan| {
        let callees = plan.variants.iter().map(|variant| variant.function);
        let clashes = extended.contains(&plan.function) || callees.clone().any(|callee| hosts.contains(&callee));
        if !clashes {
            hosts.insert(plan.function);
            extended.extend(callees);
        }
        !clashes
    };
    across.into_iter().chain(within).filter(is_kept).collect()
}
