//! Symbolic execution: one pass over the region tree, through calls, that yields the sends with their guards.
//!
//! It starts either at `main`, and then terms are closed forms, or at any statement, and then they are made of what
//! the program's variables hold there. Both arms of a branch are taken and their values joined by choices. A loop is
//! executed once, with a symbol for each value that it carries.
//!
//! Invariants:
//! - A guard is relative to the present turn of the innermost loop. The guards of states that meet are exclusive.
//! - A path that ends the program goes on as an aborted state, which computes nothing, so that the guards after it do
//!   not list every check that the program has passed. An [`Item::Abort`] records it.
//! - Work is bounded: past a budget, calls are no longer followed, and what they write is unknown.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::library::Persistent;
use super::memory::{StoredContent, Version, WriteHistory};
use super::outline::Item;
use super::scope::NameScope;
use super::term::{INT, Loops, Query, Sort, Term, TermNode, Terms};
use crate::flow::Flow;
use crate::ir::{self, *};

#[derive(Clone, Default)]
pub(super) struct SymbolicState {
    pub guard: Vec<Term>,
    /// Those of the innermost call. One that is absent has its value from the start, or none.
    pub registers: Rc<FxHashMap<VariableId, Term>>,
    pub result: Option<Term>,
    pub memory: Version,
    pub aborted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum JumpTarget {
    Break,
    Continue,
    Return,
    Label(LabelId),
}

pub(super) struct SymbolicJump {
    pub serial: usize,
    pub target: JumpTarget,
    pub state: SymbolicState,
}

pub(super) struct SymbolicFrame {
    pub function: FunctionId,
    pub call: Option<InstructionId>,
    /// Where a record that is returned goes.
    pub result: Option<(Term, PlaceId)>,
    /// The guard and the depth of loops with which its body starts.
    pub guard: Vec<Term>,
    pub depth: usize,
    /// A jump may lead back to a point that has been passed, so counts and joins are unknown.
    pub is_irregular: bool,
    /// The guard and arguments of each call back to it. No guard, if that call is inside a further loop.
    pub recursions: Vec<(Option<Vec<Term>>, Vec<StoredContent>)>,
}

pub struct SymbolicMachine<'a> {
    pub terms: Terms<'a>,
    pub(super) program: &'a Program,
    pub(super) flow: &'a Flow<'a>,
    /// `None` if execution starts at `main`.
    pub(super) scope: Option<NameScope<'a>>,
    /// Whether a call to a function without effects may stay a call.
    pub(super) keeps_calls: bool,
    /// Whether that has made a difference so far.
    pub(super) has_kept_call: bool,
    pub(super) memory: WriteHistory,
    pub(super) frames: Vec<SymbolicFrame>,
    pub(super) jumps: Vec<SymbolicJump>,
    pub(super) items: Vec<Item>,
    /// The guard at the entry of each loop around the present point.
    pub(super) loop_guards: Vec<Vec<Term>>,
    pub(super) persistent: Vec<Persistent>,
    pub(super) steps: usize,
    /// The variables that were found to hold the rank and the size at the start.
    pub(super) holders: FxHashMap<Term, VariableId>,
    /// The records that the program has accessed before it could have ended, each with the guard of that access.
    pub(super) accessed: Vec<(Term, Vec<Term>)>,
    pub(super) may_have_ended: bool,
    /// How many `?:`, `&&` and `||` may skip the operand that is being computed.
    pub(super) skipping: usize,
    /// How many constructs that other threads may run lie around the present point.
    pub(super) threaded: usize,
    /// The statements whose sends are wanted, if execution does not start at `main`.
    pub(super) statements: &'a [RegionId],
    /// If set, a very heavy call that sends is followed only if this accepts the path to it.
    pub(super) is_needed: Option<PathTest<'a>>,
    /// The calls that were not followed for that reason.
    pub(super) abridged: Vec<Span>,
}

pub type PathTest<'a> = &'a dyn Fn(&[InstructionId]) -> bool;

impl<'a> SymbolicMachine<'a> {
    pub(super) fn new(flow: &'a Flow<'a>, function: FunctionId, scope: Option<NameScope<'a>>) -> SymbolicMachine<'a> {
        let mut machine = SymbolicMachine {
            terms: Terms::new(flow.program),
            program: flow.program,
            flow,
            scope,
            keeps_calls: true,
            has_kept_call: false,
            memory: WriteHistory::default(),
            frames: vec![SymbolicFrame::new(function, None)],
            jumps: Vec::new(),
            items: Vec::new(),
            loop_guards: Vec::new(),
            persistent: Vec::new(),
            steps: 0,
            holders: FxHashMap::default(),
            accessed: Vec::new(),
            may_have_ended: false,
            skipping: 0,
            threaded: 0,
            statements: &[],
            is_needed: None,
            abridged: Vec::new(),
        };
        // Terms are added up in the order in which they were made, and people write the rank and the size first.
        for query in [Query::Rank, Query::Size] {
            machine.communicator_query(query, None);
        }
        machine
    }

    pub(super) fn depth(&self) -> usize {
        self.loop_guards.len()
    }

    pub(super) fn frame(&mut self) -> &mut SymbolicFrame {
        self.frames.last_mut().expect("the first frame is never left")
    }

    pub(super) fn unknown(&mut self, sort: Sort, span: Span) -> Term {
        let symbol = self.terms.symbol(span, Loops::outermost(self.depth()));
        self.terms.intern(TermNode::Unknown(symbol), sort)
    }

    pub(super) fn unknown_condition(&mut self, span: Span) -> Term {
        let value = self.unknown(INT, span);
        self.terms.truth(value)
    }

    /// A region that no state enters is still walked, since a jump may lead into it.
    pub(super) fn region(&mut self, id: RegionId, state: Option<SymbolicState>) -> Option<SymbolicState> {
        if self.program[id].pragmas.is_empty() {
            self.serial_region(id, state)
        } else {
            self.directed_region(id, state)
        }
    }

    pub(super) fn forget_writes(&mut self, region: RegionId, span: Span, mut state: SymbolicState) -> SymbolicState {
        for &variable in self.flow.registers_written(region).iter() {
            let value = self.unknown(Sort::of(self.program, self.program[variable].ty), span);
            self.set_register(variable, value, &mut state);
        }
        self.clobber(self.flow.region_writes(region), None, span, &mut state);
        state
    }

    pub(super) fn serial_region(&mut self, id: RegionId, state: Option<SymbolicState>) -> Option<SymbolicState> {
        let region = &self.program[id];
        self.steps += 1;
        match &region.kind {
            RegionKind::Sequence(children) => children.iter().fold(state, |state, &child| self.region(child, state)),
            RegionKind::Label(label) => self.label(*label, region.span, state),
            RegionKind::If { condition, then, otherwise } => self.branch(*condition, *then, *otherwise, state),
            RegionKind::Switch { value, cases, default, body } => self.switch(*value, cases, *default, *body, state),
            RegionKind::Block(instructions) => {
                let mut state = state?;
                for &instruction in instructions {
                    if !state.aborted {
                        self.instruction(instruction, &mut state);
                    }
                }
                Some(state)
            }
            RegionKind::Loop(repeated) => match state? {
                state if state.aborted => Some(state),
                state => self.repeat(id, repeated, state),
            },
            RegionKind::Goto(label) => self.jump(JumpTarget::Label(*label), state?),
            RegionKind::Break => self.jump(JumpTarget::Break, state?),
            RegionKind::Continue => self.jump(JumpTarget::Continue, state?),
            RegionKind::Return(value) => {
                let mut state = state?;
                if let Some(value) = value.filter(|_| !state.aborted) {
                    match (self.content(value, &state), self.frame().result) {
                        (StoredContent::Value(value), _) => state.result = Some(value),
                        (record, Some((place, written))) => self.store(place, written, record, &mut state),
                        _ => {}
                    }
                }
                self.jump(JumpTarget::Return, state)
            }
        }
    }

    pub(super) fn jump(&mut self, target: JumpTarget, state: SymbolicState) -> Option<SymbolicState> {
        self.steps += 1;
        self.jumps.push(SymbolicJump { serial: self.steps, target, state });
        None
    }

    /// Joins to `state` the jumps to `target` that were made after step `since`.
    pub(super) fn land(
        &mut self,
        target: JumpTarget,
        since: usize,
        span: Span,
        state: Option<SymbolicState>,
    ) -> Option<SymbolicState> {
        let arrived: Vec<SymbolicJump> =
            self.jumps.extract_if(.., |it| it.target == target && it.serial > since).collect();
        arrived.into_iter().rev().fold(state, |state, jump| self.join(Some(jump.state), state, span))
    }

    fn label(&mut self, label: LabelId, span: Span, state: Option<SymbolicState>) -> Option<SymbolicState> {
        let state = self.land(JumpTarget::Label(label), 0, span, state);
        if self.flow.is_revisited(label) { Some(self.revisit(span, state)) } else { state }
    }

    /// A state that stands for every visit to a point that a jump may lead back to.
    pub(super) fn revisit(&mut self, span: Span, state: Option<SymbolicState>) -> SymbolicState {
        let (depth, function) = (self.depth(), self.frame().function);
        self.frame().is_irregular = true;
        let mut guard = if self.frame().depth == depth { self.frame().guard.clone() } else { Vec::new() };
        guard.push(self.unknown_condition(span));
        // What other paths through the function have written is forgotten below, so any of them will do.
        let known = state.or_else(|| self.jumps.last().map(|jump| jump.state.clone()));
        let state = SymbolicState { guard, result: None, aborted: false, ..known.unwrap_or_default() };
        match self.program[function].definition() {
            Some(definition) => self.forget_writes(definition.root, span, state),
            None => state,
        }
    }

    /// The states in which a condition holds, and in which it does not.
    pub(super) fn fork(
        &mut self,
        condition: Term,
        state: SymbolicState,
    ) -> (Option<SymbolicState>, Option<SymbolicState>) {
        let condition = self.terms.truth(condition);
        let condition = self.terms.assume(condition, &state.guard);
        let negation = self.terms.not(condition);
        let (mut then, mut otherwise) = (state.clone(), state);
        let may_hold = self.terms.strengthen(&mut then.guard, condition);
        let may_fail = self.terms.strengthen(&mut otherwise.guard, negation);
        (may_hold.then_some(then), may_fail.then_some(otherwise))
    }

    /// Runs a construct. If no jump leaves or enters it, all that went in comes out, under the guard that it had.
    fn enclosed(
        &mut self,
        state: Option<SymbolicState>,
        run: impl FnOnce(&mut Self, Option<SymbolicState>) -> Option<SymbolicState>,
    ) -> Option<SymbolicState> {
        let pending = |machine: &Self| (machine.jumps.len(), machine.jumps.last().map(|jump| jump.serial));
        let (before, guard) = (pending(self), state.as_ref().map(|state| state.guard.clone()));
        let mut state = run(self, state)?;
        if let Some(guard) = guard.filter(|_| pending(self) == before && !self.frame().is_irregular) {
            state.guard = guard;
        }
        Some(state)
    }

    fn branch(
        &mut self,
        condition: ExprId,
        then: RegionId,
        otherwise: Option<RegionId>,
        state: Option<SymbolicState>,
    ) -> Option<SymbolicState> {
        self.enclosed(state, |machine, state| {
            let (taken, skipped) = match state {
                Some(state) if !state.aborted => {
                    let condition = machine.value(condition, &state);
                    machine.fork(condition, state)
                }
                state => (None, state),
            };
            let taken = machine.region(then, taken);
            let skipped = match otherwise {
                Some(otherwise) => machine.region(otherwise, skipped),
                None => skipped,
            };
            machine.join(taken, skipped, machine.program[condition].span)
        })
    }

    fn switch(
        &mut self,
        value: ExprId,
        cases: &[Case],
        default: Option<LabelId>,
        body: RegionId,
        state: Option<SymbolicState>,
    ) -> Option<SymbolicState> {
        let (since, span) = (self.steps, self.program[value].span);
        self.enclosed(state, |machine, mut rest| {
            if let Some(state) = rest.take_if(|state| !state.aborted) {
                let value = machine.value(value, &state);
                rest = Some(state);
                for case in cases {
                    let Some(state) = rest.take() else { break };
                    let condition = machine.matches(value, case);
                    let (taken, skipped) = machine.fork(condition, state);
                    taken.and_then(|taken| machine.jump(JumpTarget::Label(case.label), taken));
                    rest = skipped;
                }
            }
            rest.and_then(|rest| machine.jump(default.map_or(JumpTarget::Break, JumpTarget::Label), rest));
            let end = machine.region(body, None);
            machine.land(JumpTarget::Break, since, span, end)
        })
    }

    fn matches(&mut self, value: Term, case: &Case) -> Term {
        let sort = self.terms.sort(value);
        let (least, most) = (self.terms.int(*case.values.start(), sort), self.terms.int(*case.values.end(), sort));
        if least == most {
            return self.terms.compare(BinaryOp::Equal, value, least);
        }
        let above = self.terms.compare(BinaryOp::GreaterEqual, value, least);
        let below = self.terms.compare(BinaryOp::LessEqual, value, most);
        self.terms.and(above, below)
    }

    pub(super) fn join(
        &mut self,
        first: Option<SymbolicState>,
        second: Option<SymbolicState>,
        span: Span,
    ) -> Option<SymbolicState> {
        let (first, second) = match (first, second) {
            (Some(first), Some(second)) => (first, second),
            (first, second) => return first.or(second),
        };
        let shared = first.guard.iter().zip(&second.guard).take_while(|(a, b)| a == b).count();
        let (in_first, in_second) = (self.terms.all(&first.guard[shared..]), self.terms.all(&second.guard[shared..]));
        let (either, mut guard) = (self.terms.or(in_first, in_second), first.guard[..shared].to_vec());
        let either = self.bounded(either, span);
        let either = self.terms.truth(either);
        guard.extend(self.terms.conjuncts(either));
        if first.aborted || second.aborted {
            return Some(SymbolicState { guard, ..if first.aborted { second } else { first } });
        }
        let is_exclusive = shared < first.guard.len().min(second.guard.len()) && !self.frame().is_irregular;
        let condition = if is_exclusive { in_first } else { self.unknown_condition(span) };
        let mut registers = first.registers.clone();
        if !Rc::ptr_eq(&first.registers, &second.registers) {
            let only_in_second = second.registers.keys().filter(|it| !first.registers.contains_key(it));
            let differing = first.registers.iter().filter(|(it, value)| second.registers.get(it) != Some(value));
            let mut variables: Vec<VariableId> =
                differing.map(|entry| entry.0).chain(only_in_second).copied().collect();
            variables.sort();
            for variable in variables {
                let (then, otherwise) = (self.register(variable, &first), self.register(variable, &second));
                let value = self.terms.select(condition, then, otherwise);
                let value = self.labelled(value, span, |it| it.program[variable].name.clone());
                Rc::make_mut(&mut registers).insert(variable, value);
            }
        }
        let result = match (first.result, second.result) {
            (Some(then), Some(otherwise)) => Some(self.terms.select(condition, then, otherwise)),
            (then, otherwise) => then.or(otherwise),
        };
        let memory = self.memory.join(condition, first.memory, second.memory);
        Some(SymbolicState { guard, registers, result, memory, aborted: false })
    }

    fn instruction(&mut self, id: InstructionId, state: &mut SymbolicState) {
        let ir::Instruction { kind, span } = &self.program[id];
        self.steps += 1;
        match kind {
            InstructionKind::Declare { variable, .. } => self.bind(*variable, StoredContent::Undefined, state),
            InstructionKind::Assign { place, value } => {
                let content = self.content(*value, state);
                self.assign(*place, content, state);
            }
            InstructionKind::Zero(place) => self.assign(*place, StoredContent::Zero, state),
            InstructionKind::Call(call) => self.call(id, call, state),
            InstructionKind::VaStart { .. } | InstructionKind::VaArg { .. } | InstructionKind::Asm { .. } => {
                self.clobber(self.flow.call_effects(id).0, None, *span, state);
                self.program[id].outputs().iter().for_each(|&place| self.assign(place, StoredContent::Unknown, state));
            }
        }
    }

    /// Records that the program may end here if `condition` holds. Closed forms are of runs that complete, so from
    /// `main` only an end in good order counts.
    pub(super) fn may_end(&mut self, condition: Option<Term>, is_orderly: bool, span: Span, state: &SymbolicState) {
        self.may_have_ended = true;
        if is_orderly || self.scope.is_some() {
            self.items.push(Item::Abort(state.guard.iter().copied().chain(condition).collect(), span));
        }
    }
}

impl SymbolicFrame {
    pub fn new(function: FunctionId, call: Option<InstructionId>) -> SymbolicFrame {
        SymbolicFrame {
            function,
            call,
            result: None,
            guard: Vec::new(),
            depth: 0,
            is_irregular: false,
            recursions: Vec::new(),
        }
    }
}
