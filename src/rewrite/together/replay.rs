//! What another loop must repeat of each turn to find the values that the turn had.
//!
//! Invariant: a step that is repeated writes only registers, and reads only those and what the loop leaves alone. So
//! from the same start it computes the same values again, and ends where the original loop did.

use std::rc::Rc;

use indexmap::IndexSet;

use super::gather::Gathered;
use super::step::Step;
use super::turns::ExchangeLoop;
use crate::flow::libc_callee;
use crate::flow::sections::{EventKind, FrameId, ROOT, SectionEvent};
use crate::ir::*;
use crate::rewrite::scene::{MessageSide, Scene};
use crate::rewrite::{Obstacle, Rule};

pub struct Replay {
    /// Those that went ahead, and run again.
    pub steps: Vec<Rc<Step>>,
    /// The deferred steps that run among them.
    pub deferred: Vec<Rc<Step>>,
    /// The registers that the repeated steps and the loop's third clause compute.
    pub variables: Vec<VariableId>,
    /// Those among them that one turn hands to the next.
    pub carried: Vec<VariableId>,
}

struct ReplaySearch<'r> {
    scene: &'r Scene<'r>,
    repeated: ExchangeLoop<'r>,
    gathered: &'r Gathered,
    /// The variables that the other loop names.
    needed: IndexSet<VariableId>,
    /// The conditions and arguments whose text it has.
    values: Vec<Span>,
}

fn unrepeatable(span: Span) -> Obstacle {
    Obstacle::new(Rule::LoopShape, "a second loop would need this, and cannot work it out again", span)
}

impl Replay {
    /// For the loop that runs the deferred steps, and copies what was received into spare memory.
    pub fn after_wait(
        scene: &Scene,
        repeated: ExchangeLoop,
        gathered: &Gathered,
        staged: &[MessageSide],
    ) -> Result<Replay, Obstacle> {
        let mut search = ReplaySearch { scene, repeated, gathered, needed: IndexSet::new(), values: Vec::new() };
        let deferred: Vec<Rc<Step>> = gathered.deferred.iter().map(|it| it.step.clone()).collect();
        deferred.iter().for_each(|step| search.need_inputs(step));
        for side in staged.iter().filter(|side| !side.is_sent) {
            search.need_argument(side.address, side.event)?;
        }
        let moved = search.spans(&deferred);
        search.keeps_declarations(&|token| !moved.iter().any(|it| it.holds(token)))?;
        search.finish(deferred)
    }

    /// For the loop that measures the buffers first. It has the same condition as the original.
    pub fn before_loop(
        scene: &Scene,
        repeated: ExchangeLoop,
        gathered: &Gathered,
        ordered: &[MessageSide],
    ) -> Result<Replay, Obstacle> {
        let mut search = ReplaySearch { scene, repeated, gathered, needed: IndexSet::new(), values: Vec::new() };
        for side in ordered {
            search.need_argument(side.address, side.event)?;
            search.need_argument(side.count, side.event)?;
        }
        repeated.parts.condition.into_iter().try_for_each(|condition| search.need(condition))?;
        search.finish(Vec::new())
    }
}

impl ReplaySearch<'_> {
    fn need_inputs(&mut self, step: &Step) {
        let local = self.scene.program.declared_in(self.repeated.parts.body);
        let is_input = |it: &VariableId| !step.scratch.contains(it) || local.contains(it);
        self.needed.extend(step.variables(self.scene).into_iter().filter(is_input));
        let program = self.scene.program;
        self.values.extend(step.guard.iter().filter_map(|it| Some(program[program[it.branch].expr()?].span)));
    }

    fn need(&mut self, value: ExprId) -> Result<(), Obstacle> {
        let (program, flow) = (self.scene.program, &self.scene.context.flow);
        let written = flow.region_effects(self.repeated.region);
        let is_known =
            |place: PlaceId| flow.register(place).is_some() || !written.writes.overlaps(&flow.objects(place));
        self.needed.extend(program.variables_in(value));
        self.values.push(program[value].span);
        program.loads(value).all(is_known).then_some(()).ok_or_else(|| unrepeatable(program[value].span))
    }

    /// An argument of the call at an event, which is worked out again in the place of the call's step.
    fn need_argument(&mut self, argument: ExprId, call: usize) -> Result<(), Obstacle> {
        let (scene, program) = (self.scene, self.scene.program);
        let step = self.gathered.ahead.iter().find(|step| step.events.contains(&call));
        let step = step.filter(|step| !program.variables_in(argument).any(|it| changes(scene, step, it)));
        let guard = step.ok_or_else(|| unrepeatable(program[argument].span))?.guard.as_ref();
        let condition = guard.and_then(|it| program[it.branch].expr());
        condition.into_iter().chain([argument]).try_for_each(|value| self.need(value))
    }

    fn finish(mut self, deferred: Vec<Rc<Step>>) -> Result<Replay, Obstacle> {
        let (scene, program, flow, repeated) =
            (self.scene, self.scene.program, &self.scene.context.flow, self.repeated);
        let Loop { head: None, condition: Some(_), body, step: advance, body_first: false } = *repeated.parts else {
            return Err(unrepeatable(program[repeated.region].span));
        };
        if let Some(jump) = flow.paths().escapes(body).find(|&it| !matches!(program[it].kind, RegionKind::Continue)) {
            return Err(Obstacle::new(Rule::LoopExit, "the loop can end early", program[jump].span));
        }
        self.needed.extend(advance.into_iter().flat_map(|it| scene.variables(it)));
        let steps = self.givers();
        let statements = || steps.iter().flat_map(|it| it.statements.clone()).chain(advance);
        let clause = advance.map_or(0..0, |it| scene.timeline.events_of(ROOT, it));
        let mut events = steps.iter().flat_map(|it| it.all_events()).chain(clause).map(|it| &scene.timeline.events[it]);
        if let Some(event) = events.find(|it| !self.can_run_again(it)) {
            return Err(unrepeatable(event.span));
        }
        for statement in statements() {
            scene.rounds_alike(statement)?;
            only_computes(scene, ROOT, statement).then_some(()).ok_or_else(|| unrepeatable(program[statement].span))?;
        }
        let written: IndexSet<VariableId> = statements().flat_map(|it| flow.registers_written(it).to_vec()).collect();
        let (variables, local): (Vec<VariableId>, _) =
            (written.into_iter().filter(|&it| program[it].name.is_some()).collect(), program.declared_in(body));
        let is_carried =
            |it: &VariableId| !local.contains(it) && flow.paths().is_live(*it, CfgNode::Enter(repeated.region));
        let replay =
            Replay { carried: variables.iter().copied().filter(is_carried).collect(), steps, deferred, variables };
        self.is_complete(&replay)?;
        let copied = [self.spans(&replay.steps), self.spans(&replay.deferred), self.values.clone()].concat();
        if let Some(&span) = copied.iter().find(|&&it| scene.context.loaded.names_local_tag(it)) {
            return Err(unrepeatable(span));
        }
        self.keeps_declarations(&|token| !program[body].span.holds(token) || copied.iter().any(|it| it.holds(token)))?;
        Ok(replay)
    }

    fn spans(&self, steps: &[Rc<Step>]) -> Vec<Span> {
        steps.iter().flat_map(|it| &it.statements).map(|&it| self.scene.program[it].span).collect()
    }

    /// Checks that a copy of the body, which has only some of its tokens, has the declaration of each name in it.
    fn keeps_declarations(&self, is_kept: &dyn Fn(u32) -> bool) -> Result<(), Obstacle> {
        let loaded = self.scene.context.loaded;
        let is_lost = |&(token, name): &(Span, &str)| {
            is_kept(token.first) && loaded.declarator(name, token).is_some_and(|it| !is_kept(it))
        };
        loaded.names_in(self.scene.program[self.repeated.parts.body].span).find(is_lost).map_or(
            Ok(()),
            |(token, name)| {
                Err(Obstacle::new(
                    Rule::LoopShape,
                    format!("a second loop would part `{name}` from its declaration"),
                    token,
                ))
            },
        )
    }

    /// The steps that give a value to what is needed, or to what those need, and the ones that skip a turn.
    fn givers(&mut self) -> Vec<Rc<Step>> {
        let (scene, ahead, paths) = (self.scene, &self.gathered.ahead, self.scene.context.flow.paths());
        let (mut is_repeated, mut count) = (vec![false; ahead.len()], usize::MAX);
        while std::mem::replace(&mut count, self.needed.len()) != self.needed.len() {
            for (step, is_repeated) in ahead.iter().zip(&mut is_repeated) {
                let declares =
                    step.statements.iter().any(|&it| scene.program[it].statement == Some(Statement::Declaration));
                let gives = |&it: &VariableId| changes(scene, step, it) && (declares || !step.scratch.contains(&it));
                let skips = step.statements.iter().any(|&it| paths.escapes(it).next().is_some());
                if !*is_repeated && (skips || self.needed.iter().any(gives)) {
                    *is_repeated = true;
                    self.need_inputs(step);
                }
            }
        }
        ahead.iter().zip(is_repeated).filter(|it| it.1).map(|it| it.0.clone()).collect()
    }

    fn can_run_again(&self, event: &SectionEvent) -> bool {
        let flow = &self.scene.context.flow;
        let EventKind::Access(access, _) = &event.kind else { return matches!(event.kind, EventKind::Jump) };
        let is_written =
            flow.region_effects(self.repeated.region).writes.touches(&access.section.objects, access.section.part);
        self.scene.timeline.variable_of(&access.section).is_some_and(|it| flow.is_register(it))
            || !(access.writes || is_written)
    }

    /// Checks that all which declares what is needed, or gives it a value, runs in the other loop too.
    fn is_complete(&self, replay: &Replay) -> Result<(), Obstacle> {
        let (program, flow, timeline) = (self.scene.program, &self.scene.context.flow, &self.scene.timeline);
        let declare = |steps: &[Rc<Step>], variable: VariableId| {
            steps.iter().flat_map(|it| &it.statements).any(|&it| program.declared_in(it).contains(&variable))
        };
        for variable in program.declared_in(self.repeated.parts.body).into_iter().filter(|it| self.needed.contains(it))
        {
            if !(declare(&replay.deferred, variable)
                || (flow.is_register(variable) && declare(&replay.steps, variable)))
            {
                return Err(unrepeatable(program[variable].span));
            }
        }
        let clause = self.repeated.parts.step.map_or(0..0, |it| timeline.events_of(ROOT, it));
        for index in timeline.events_of(ROOT, self.repeated.region).filter(|it| !clause.contains(it)) {
            let (event, holds) = (&timeline.events[index], |step: &&Rc<Step>| step.events.contains(&index));
            let all = self.gathered.ahead.iter().chain(self.gathered.deferred.iter().map(|it| &it.step));
            let (step, runs_there) = (all.into_iter().find(holds), replay.deferred.iter().any(|it| holds(&it)));
            let is_missed = |variable: VariableId| {
                (replay.variables.contains(&variable) || (self.needed.contains(&variable) && !runs_there))
                    && program[variable].name.is_some()
                    && step.is_none_or(|it| !it.scratch.contains(&variable))
            };
            let mut outputs = event.instruction.into_iter().flat_map(|it| program[it].outputs());
            let is_repeated = event.frame != ROOT || replay.steps.iter().any(|it| holds(&it));
            if !is_repeated && outputs.any(|&place| flow.register(place).is_some_and(is_missed)) {
                return Err(unrepeatable(event.span));
            }
        }
        Ok(())
    }
}

fn changes(scene: &Scene, step: &Step, variable: VariableId) -> bool {
    step.statements.iter().any(|&statement| {
        scene.context.flow.registers_written(statement).contains(&variable)
            || scene.program.declared_in(statement).contains(&variable)
    })
}

/// Whether all that a region calls gives the same result again. A call of `malloc` makes no event, and does not.
fn only_computes(scene: &Scene, frame: FrameId, region: RegionId) -> bool {
    scene.program.calls_in(region).all(|(id, call)| match scene.timeline.callee(frame, id) {
        Some(callee) => scene.root_of(callee).is_some_and(|root| only_computes(scene, callee, root)),
        None => libc_callee(scene.program, call).is_some_and(|known| known.is_pure() && !known.allocates()),
    })
}
