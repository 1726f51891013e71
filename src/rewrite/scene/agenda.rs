//! One round of a pass that rearranges calls: which functions it looks at, and which of its plans are taken.
//!
//! Invariant: the plans of one round rearrange different events, and no plan is made inside a function that another
//! plan gives a new parameter. So each is right whichever others are taken, and the rest waits for the next round.
//!
//! Most functions get no plan, so each is first tried in a thrifty scene. If that is abridged, and either gives a plan
//! or has an abridged event in the way of one, the function is planned again in full.

use std::collections::BTreeMap;
use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::variant::assemble;
use super::{Rearrangement, Scene, Shared};
use crate::flow::mpi_callee;
use crate::flow::sections::{ROOT, WalkDetail};
use crate::ir::{FunctionId, InstructionId};
use crate::mpi;
use crate::rewrite::{Context, Obstacle, PassOutcome, Rule};

/// The calls that a pass speaks of, and what it has found for them.
pub struct Agenda<'a> {
    context: &'a Context<'a>,
    /// Each with its function.
    calls: IndexMap<InstructionId, FunctionId>,
    /// Why a call stays, if no plan takes it.
    pub reasons: FxHashMap<InstructionId, Obstacle>,
    /// The calls whose reasons are not to be replaced by those of lesser attempts.
    pub explained: FxHashSet<InstructionId>,
    /// Those for the function at hand, by their first events.
    current: BTreeMap<usize, Rearrangement>,
}

impl<'a> Agenda<'a> {
    pub fn new(context: &'a Context<'a>, is_meant: impl Fn(&mpi::MpiFunction) -> bool) -> Agenda<'a> {
        let (program, mut calls) = (context.program, IndexMap::new());
        for (function, definition) in program.definitions() {
            let meant = program.calls_in(definition.root).filter(|it| mpi_callee(program, it.1).is_some_and(&is_meant));
            calls.extend(meant.map(|(call, _)| (call, function)));
        }
        let (reasons, explained, current) = Default::default();
        Agenda { context, calls, reasons, explained, current }
    }

    /// The calls that can run, each with its function.
    pub fn reachable(&self) -> impl Iterator<Item = (InstructionId, FunctionId)> {
        let calls = self.calls.iter().map(|(&call, &function)| (call, function));
        calls.filter(|&(_, function)| self.context.flow.is_reachable(function))
    }

    /// The events of the calls in a scene's function, and in those that it calls itself.
    pub fn events_in(&self, scene: &Scene) -> Vec<(usize, InstructionId)> {
        let events = scene.timeline.events.iter().enumerate();
        let near = events.filter(|(_, it)| it.mpi().is_some() && scene.timeline.call_path(it.frame).count() <= 2);
        near.filter_map(|(index, it)| Some((index, it.instruction.filter(|it| self.calls.contains_key(it))?))).collect()
    }

    /// Whether no plan so far rearranges any of these events.
    pub fn is_free(&self, events: Range<usize>) -> bool {
        self.current.range(..events.end).next_back().is_none_or(|(_, plan)| plan.events.end <= events.start)
    }

    pub fn offer(&mut self, scene: &Scene, plan: Rearrangement) {
        if self.is_free(plan.events.clone()) {
            scene.given_names.add(&plan.names);
            scene.offered.borrow_mut().extend_from_slice(&plan.edits);
            self.current.insert(plan.events.start, plan);
        }
    }

    /// Plans each call within its own function, unless `screen` objects to it. That saves walking the function.
    pub fn plan_each(
        mut self,
        screen: impl Fn(InstructionId) -> Result<(), Obstacle>,
        plan: impl Fn(&Scene, usize) -> Result<Rearrangement, Obstacle>,
    ) -> PassOutcome {
        let mut functions = FxHashSet::default();
        for (call, function) in self.reachable().collect::<Vec<_>>() {
            match screen(call) {
                Ok(()) => _ = functions.insert(function),
                Err(obstacle) => _ = self.reasons.insert(call, obstacle),
            }
        }
        self.plan_functions(&functions, |scene, agenda| {
            for (index, call) in agenda.events_in(scene) {
                if scene.timeline.events[index].frame == ROOT && !agenda.reasons.contains_key(&call) {
                    match plan(scene, index) {
                        Ok(plan) => agenda.offer(scene, plan),
                        Err(obstacle) => _ = agenda.reasons.insert(call, obstacle),
                    }
                }
            }
        })
    }

    /// Lets a pass offer its plans for each of the functions.
    pub fn plan_functions(
        mut self,
        functions: &FxHashSet<FunctionId>,
        plan: impl Fn(&Scene, &mut Agenda),
    ) -> PassOutcome {
        let (program, flow, shared) = (self.context.program, &self.context.flow, Shared::new(self.context));
        let mut plans = Vec::new();
        for (function, definition) in program.definitions().filter(|(function, _)| functions.contains(function)) {
            let scene = Scene::new(&shared, function, definition, WalkDetail::Thrifty);
            let earlier = scene.timeline.is_abridged.then(|| (self.reasons.clone(), self.explained.clone()));
            plan(&scene, &mut self);
            if let Some(earlier) = earlier.filter(|_| scene.lacks_detail.get() || !self.current.is_empty()) {
                ((self.reasons, self.explained), self.current) = (earlier, BTreeMap::new());
                plan(&Scene::new(&shared, function, definition, WalkDetail::Full), &mut self);
            }
            plans.extend(std::mem::take(&mut self.current).into_values());
        }
        let plans = without_clashes(plans);
        let planned: FxHashSet<InstructionId> = plans.iter().flat_map(|plan| plan.sites.iter().copied()).collect();
        let refusals = self.calls.iter().filter(|(call, _)| !planned.contains(call)).map(|(call, &function)| {
            let unused = || match flow.is_reachable(function) {
                true => "no path leads to the call".to_owned(),
                false => format!("nothing in this program calls `{}`", program[function].name),
            };
            let obstacle = self.reasons.remove(call).unwrap_or_else(|| Obstacle::new(Rule::NeverRuns, unused(), None));
            obstacle.refuse(program[*call].span)
        });
        PassOutcome { refusals: refusals.collect(), transformations: assemble(&shared, plans), findings: Vec::new() }
    }
}

/// Plans that give a function a parameter go ahead of those inside that function.
fn without_clashes(plans: Vec<Rearrangement>) -> Vec<Rearrangement> {
    let (across, within): (Vec<Rearrangement>, Vec<Rearrangement>) =
        plans.into_iter().partition(|plan| !plan.variants.is_empty());
    let (mut hosts, mut extended) = (FxHashSet::default(), FxHashSet::default());
    let is_kept = |plan: &Rearrangement| {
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
