//! Calls: followed into the callee, kept as a call, or summed up by what the callee may write.
//!
//! A recursive function is executed as a loop whose turns are its activations. Which messages are sent does not depend
//! on their order, so that is exact whenever an activation makes at most one further call.

use std::rc::Rc;

use super::loops::LoopInProgress;
use super::machine::{JumpTarget, SymbolicFrame, SymbolicMachine, SymbolicState};
use super::memory::StoredContent;
use super::outline::{Carried, Item};
use super::term::{Sort, Term, TermNode};
use crate::flow::{Actions, Callee};
use crate::ir::{BinaryOp, Call, Definition, FunctionId, InstructionId, Span};

/// The steps after which calls that do not send are no longer followed, and after which none is.
const STEPS_FOR_VALUES: usize = 150_000;
const STEPS_FOR_SENDS: usize = 600_000;
/// The most instructions of a callee that is followed only for the values that it computes.
const HEAVIEST_HELPER: usize = 400;
/// The most instructions of a callee whose sends are not needed, and that an abridged execution follows all the same.
const HEAVIEST_BYSTANDER: usize = 2000;
const DEEPEST_CALL: usize = 64;
const MOST_TARGETS: usize = 16;

impl<'a> SymbolicMachine<'a> {
    pub(super) fn has_steps_for_values(&self) -> bool {
        // Many statements are tried as the place of a block, and `main` only once.
        self.steps < if self.scope.is_some() { STEPS_FOR_VALUES / 10 } else { STEPS_FOR_VALUES }
    }

    /// Executes `main`. What the C library or other threads may run besides is told without being followed.
    pub(super) fn run_program(&mut self, main: FunctionId) {
        let flow = self.flow;
        for (function, definition) in flow.reachable_definitions() {
            let is_main = function == main;
            if is_main && !flow.irregular_jumps(main).enters_loop {
                self.region(definition.root, Some(SymbolicState::default()));
            } else if is_main || flow.all_callers(function).is_none() {
                let calls = self.program.calls_in(definition.root).filter(|call| self.flow.call_sends(call.0));
                calls.for_each(|(call, _)| self.send_anywhere(call, &SymbolicState::default()));
            }
        }
    }

    pub(super) fn call(&mut self, id: InstructionId, call: &'a Call, state: &mut SymbolicState) {
        let arguments: Vec<StoredContent> =
            call.arguments.iter().map(|&argument| self.content(argument, state)).collect();
        let callee = self.value(call.callee, state);
        let targets = match *self.terms.node(callee) {
            TermNode::Function(function) => vec![function],
            _ => self.flow.callees(id).to_vec(),
        };
        let kept = self.kept_call(callee, &targets, call, &arguments);
        match targets[..] {
            [function] if self.terms.is_literal(callee) => self.call_function(id, function, &arguments, state),
            _ if kept.is_some() => {}
            [] => self.skip_call(id, state),
            _ if targets.len() > MOST_TARGETS => self.skip_call(id, state),
            _ => self.call_each(id, callee, &targets, &arguments, state),
        }
        let Some(((kept, is_optional), result)) = kept.zip(call.result) else { return };
        let computed = self.flow.register(result).and_then(|it| state.registers.get(&it).copied());
        let is_better = computed.filter(|_| self.terms.is_literal(callee)).is_some_and(|computed| {
            let facts = self.terms.facts(computed);
            let is_short = self.scope.is_none() || facts.size <= self.terms.facts(kept).size + 4;
            let is_written = self.scope.is_none_or(|scope| self.terms.is_writable(computed, scope));
            (!facts.unknown && is_short && is_written) || self.terms.facts(kept).unknown
        });
        if !is_better {
            self.has_kept_call |= is_optional;
            self.assign(result, StoredContent::Value(kept), state);
        }
    }

    /// The call as a term, if making it at the start would give the same value and do nothing else. With it comes
    /// whether only `keeps_calls` allows that.
    fn kept_call(
        &mut self,
        callee: Term,
        targets: &[FunctionId],
        call: &Call,
        arguments: &[StoredContent],
    ) -> Option<(Term, bool)> {
        let (sort, mut is_optional) = (Sort::of(self.program, self.program[call.result?].ty), false);
        let is_same_at_start = |&function: &FunctionId| {
            if self.flow.is_arithmetic(function, arguments.len(), false) {
                return true;
            }
            if self.scope.is_some() && self.flow.is_arithmetic(function, arguments.len(), true) {
                let mut reached = call.arguments.iter().map(|&argument| self.flow.points_to(argument));
                return !reached.any(|objects| self.memory.may_have_written(&objects));
            }
            is_optional = true;
            let reads = &self.flow.function_effects(function).reads;
            let is_users = !self.program.sources.is_system(self.program[function].span);
            let is_unchanged =
                || if self.scope.is_some() { !self.memory.may_have_written(reads) } else { reads.is_empty() };
            self.keeps_calls && is_users && self.flow.profile(function).is_pure && is_unchanged()
        };
        let is_visible = self.scope.is_none_or(|scope| self.terms.is_writable(callee, scope));
        if sort == Sort::Other || targets.is_empty() || !is_visible || !targets.iter().all(is_same_at_start) {
            return None;
        }
        let values =
            arguments.iter().map(|argument| if let StoredContent::Value(it) = argument { Some(*it) } else { None });
        let operands = [Some(callee)].into_iter().chain(values).collect::<Option<_>>()?;
        Some((self.terms.intern(TermNode::Call(operands), sort), is_optional))
    }

    fn call_each(
        &mut self,
        id: InstructionId,
        callee: Term,
        targets: &[FunctionId],
        arguments: &[StoredContent],
        state: &mut SymbolicState,
    ) {
        let (mut rest, mut outcomes) = (Some(state.clone()), Vec::new());
        for (index, &function) in targets.iter().enumerate() {
            let Some(entered) = rest.take() else { break };
            let address = self.terms.intern(TermNode::Function(function), self.terms.sort(callee));
            let is_this = self.terms.compare(BinaryOp::Equal, callee, address);
            let is_this = if index + 1 == targets.len() { self.terms.boolean(true) } else { is_this };
            let (mut taken, skipped) = self.fork(is_this, entered);
            taken.iter_mut().for_each(|taken| self.call_function(id, function, arguments, taken));
            outcomes.push(taken);
            rest = skipped;
        }
        let span = self.program[id].span;
        if let Some(joined) = outcomes.into_iter().rev().fold(None, |later, outcome| self.join(outcome, later, span)) {
            *state = SymbolicState { guard: std::mem::take(&mut state.guard), ..joined };
        }
    }

    fn call_function(
        &mut self,
        id: InstructionId,
        function: FunctionId,
        arguments: &[StoredContent],
        state: &mut SymbolicState,
    ) {
        let profile = self.flow.profile(function);
        let is_worth_it = match profile.sends {
            true => self.steps < STEPS_FOR_SENDS,
            false => self.has_steps_for_values() && profile.weight <= HEAVIEST_HELPER && !profile.is_recursive,
        };
        let is_users = !self.program.sources.is_system(self.program[function].span);
        let may_follow = is_worth_it
            && is_users
            && !self.flow.irregular_jumps(function).enters_loop
            && self.frames.len() < DEEPEST_CALL;
        // The first frame may have been entered anywhere, so a call back to it is an activation like any other.
        let active = self.frames.iter().skip(1).position(|frame| frame.function == function).map(|index| index + 1);
        match (Callee::of(self.program, function), active) {
            (Callee::Mpi(known), _) => self.mpi_call(id, known, arguments, state),
            (Callee::Libc(known), _) => self.libc_call(id, function, known, arguments, state),
            (_, Some(index)) => {
                let guard = (self.frames[index].depth == self.depth()).then(|| state.guard.clone());
                self.frames[index].recursions.push((guard, arguments.to_vec()));
                self.forget_effects(id, state);
            }
            (Callee::Defined(_), _) if may_follow && profile.weight > HEAVIEST_BYSTANDER && self.is_bystander(id) => {
                self.abridged.push(self.program[id].span);
                self.skip_call(id, state)
            }
            (Callee::Defined(definition), _) if may_follow => self.follow(id, function, definition, arguments, state),
            _ => self.skip_call(id, state),
        }
        if self.program[function].noreturn && !state.aborted {
            self.may_end(None, false, self.program[id].span, state);
            state.aborted = true;
        }
    }

    fn is_bystander(&self, call: InstructionId) -> bool {
        self.is_needed.is_some_and(|is_needed| !is_needed(&self.path_to(call)))
    }

    pub(super) fn skip_call(&mut self, id: InstructionId, state: &mut SymbolicState) {
        if self.flow.call_sends(id) {
            self.send_anywhere(id, state);
        }
        self.forget_effects(id, state);
    }

    fn forget_effects(&mut self, id: InstructionId, state: &mut SymbolicState) {
        let ((writes, actions), span) = (self.flow.call_effects(id), self.program[id].span);
        if actions.any(Actions::EXIT | Actions::FAIL | Actions::UNKNOWN) {
            let condition = self.unknown_condition(span);
            let ends_mpi = self.flow.callees(id).iter().any(|&callee| self.flow.profile(callee).ends_mpi);
            self.may_end(Some(condition), ends_mpi && actions.any(Actions::EXIT), span, state);
        }
        self.clobber(writes, None, span, state);
        self.program[id].outputs().iter().for_each(|&result| self.assign(result, StoredContent::Unknown, state));
    }

    fn follow(
        &mut self,
        id: InstructionId,
        function: FunctionId,
        definition: &'a Definition,
        arguments: &[StoredContent],
        state: &mut SymbolicState,
    ) {
        let (span, since) = (self.program[id].span, self.steps);
        let result = self.program[id].outputs().first().copied();
        let is_record = |&place: &_| {
            self.flow.register(place).is_none() && Sort::of(self.program, self.program[place].ty) == Sort::Other
        };
        let record = result.filter(is_record).and_then(|written| Some((self.place(written, state)?, written)));
        let mut inner = SymbolicState { registers: Rc::default(), result: None, ..state.clone() };
        self.frames.push(SymbolicFrame { result: record, ..SymbolicFrame::new(function, Some(id)) });
        for (position, &parameter) in definition.parameters.iter().enumerate() {
            self.bind(parameter, arguments.get(position).cloned().unwrap_or(StoredContent::Unknown), &mut inner);
        }
        let turns =
            self.flow.profile(function).is_recursive.then(|| self.start_recursion(definition, span, &mut inner));
        (self.frame().guard, self.frame().depth) = (inner.guard.clone(), self.depth());
        let end = self.region(definition.root, Some(inner));
        let end = self.land(JumpTarget::Return, since, span, end);
        self.jumps.retain(|jump| jump.serial <= since);
        let frame = self.frames.pop().expect("it was pushed above");
        if let Some(turns) = turns {
            self.finish_recursion(turns, definition, frame);
            return self.forget_effects(id, state);
        }
        let Some(end) = end.filter(|end| !end.aborted) else { return state.aborted = true };
        state.memory = end.memory;
        if let Some(result) = result.filter(|_| record.is_none()) {
            self.assign(result, end.result.map_or(StoredContent::Unknown, StoredContent::Value), state);
        }
    }

    fn start_recursion(&mut self, definition: &Definition, span: Span, state: &mut SymbolicState) -> LoopInProgress {
        let (registers, others): (Vec<_>, Vec<_>) =
            definition.parameters.iter().partition(|&&it| self.flow.is_register(it));
        let turns = self.start_turns(&registers, None, span, state);
        self.clobber(self.flow.region_writes(definition.root), None, span, state);
        others.into_iter().for_each(|parameter| self.bind(parameter, StoredContent::Unknown, state));
        turns
    }

    fn finish_recursion(&mut self, turns: LoopInProgress, definition: &Definition, frame: SymbolicFrame) {
        let guards: Option<Vec<&Vec<Term>>> = frame.recursions.iter().map(|call| call.0.as_ref()).collect();
        let mut conditions = guards
            .filter(|_| !frame.is_irregular)
            .map(|guards| guards.iter().map(|it| self.terms.all(it)).collect::<Vec<_>>());
        conditions.take_if(|conditions| !self.are_exclusive(conditions));
        let stay = match (&conditions, &frame.recursions[..]) {
            (Some(conditions), _) => {
                let never = self.terms.boolean(false);
                conditions.iter().fold(never, |any, &condition| self.terms.or(any, condition))
            }
            (None, _) => self.unknown_condition(turns.span),
        };
        let mut carried = Vec::new();
        for register in &turns.registers {
            let position = definition.parameters.iter().position(|&it| it == register.variable).unwrap_or_default();
            let sort = self.terms.sort(register.symbol);
            let mut passed = Vec::new();
            for (_, arguments) in &frame.recursions {
                passed.push(self.scalar(arguments.get(position).unwrap_or(&StoredContent::Unknown), sort, turns.span));
            }
            let next = match (&conditions, passed.split_last()) {
                _ if passed.iter().all(|&value| value == register.symbol) => register.symbol,
                (Some(conditions), Some((&last, earlier))) => earlier
                    .iter()
                    .zip(conditions)
                    .rev()
                    .fold(last, |rest, (&value, &when)| self.terms.select(when, value, rest)),
                _ => self.unknown(sort, turns.span),
            };
            carried.push(Carried { symbol: register.symbol, first: register.first, next, is_in_memory: false });
        }
        let stay = self.terms.conjuncts(stay);
        let (repeated, _) = self.finish_turns(turns, carried, stay);
        self.items.push(Item::Loop(repeated));
    }

    fn are_exclusive(&mut self, conditions: &[Term]) -> bool {
        (0..conditions.len()).all(|index| {
            let guard = self.terms.conjuncts(conditions[index]);
            conditions[..index].iter().all(|&earlier| !self.terms.strengthen(&mut guard.clone(), earlier))
        })
    }
}
