//! Loops. One turn is executed with a symbol for each value that changes; `recurrence` then says what it can of the
//! rest. A short loop with a constant number of turns is executed turn by turn instead, if that tells more.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::machine::{JumpTarget, SymbolicJump, SymbolicMachine, SymbolicState};
use super::memory::{CarriedCell, StoredContent, Version};
use super::outline::{self, Carried, Item};
use super::term::{INT, Loops, Sort, Term, TermNode};
use crate::ir::{ExprKind, InstructionKind, Loop, RegionId, Span, VariableId};

/// The most steps that executing a loop turn by turn may take.
const MOST_UNROLLED_STEPS: usize = 5000;

pub(super) struct Register {
    pub variable: VariableId,
    pub symbol: Term,
    pub first: Term,
    /// For a pointer that only moves within an array, where it starts. The symbol is then the distance from there.
    base: Option<Term>,
}

/// A loop whose one turn is being executed.
pub(super) struct LoopInProgress {
    pub span: Span,
    pub registers: Vec<Register>,
    outer_items: Vec<Item>,
}

impl<'a> SymbolicMachine<'a> {
    pub(super) fn repeat(&mut self, id: RegionId, repeated: &'a Loop, state: SymbolicState) -> Option<SymbolicState> {
        if self.flow.runs_once(repeated) {
            return self.unroll(id, repeated, 1, state);
        }
        let (since, items, prepared) = (self.steps, self.items.len(), self.persistent.len());
        let (after, turns) = self.roll(id, repeated, state.clone());
        let is_affordable =
            |&turns: &usize| self.has_steps_for_values() && turns * (self.steps - since) <= MOST_UNROLLED_STEPS;
        let Some(turns) = turns.filter(is_affordable) else { return after };
        let (mut sends, mut is_known) = (0, self.persistent.len() == prepared);
        outline::each_send(&self.items[items..], &mut |send| {
            sends += 1;
            is_known &= !self.terms.facts(send.destination).varies_unknowably.has(self.depth());
        });
        if sends > 0 && is_known {
            return after;
        }
        self.items.truncate(items);
        self.persistent.truncate(prepared);
        self.jumps.retain(|jump| jump.serial <= since);
        self.unroll(id, repeated, turns, state)
    }

    /// One turn. Gives the state with which the next starts, and leaves the others as jumps.
    fn turn(&mut self, repeated: &'a Loop, span: Span, state: SymbolicState) -> Option<SymbolicState> {
        let test = |machine: &mut Self, state: Option<SymbolicState>| {
            let state = match repeated.head {
                Some(head) => machine.region(head, state)?,
                None => state?,
            };
            let Some(condition) = repeated.condition.filter(|_| !state.aborted) else { return Some(state) };
            let condition = machine.value(condition, &state);
            let (staying, leaving) = machine.fork(condition, state);
            leaving.and_then(|leaving| machine.jump(JumpTarget::Break, leaving));
            staying
        };
        let since = self.steps;
        let state = if repeated.body_first { Some(state) } else { test(self, Some(state)) };
        let state = self.region(repeated.body, state);
        let state = self.land(JumpTarget::Continue, since, span, state);
        let state = match repeated.step {
            Some(step) => self.region(step, state),
            None => state,
        };
        if repeated.body_first { test(self, state) } else { state }
    }

    fn unroll(
        &mut self,
        id: RegionId,
        repeated: &'a Loop,
        turns: usize,
        state: SymbolicState,
    ) -> Option<SymbolicState> {
        let (since, span, pending) = (self.steps, self.program[id].span, self.jumps.len());
        let (guard, mut state) = (state.guard.clone(), Some(state));
        for _ in 0..turns {
            state = state.and_then(|state| if state.aborted { Some(state) } else { self.turn(repeated, span, state) });
        }
        let rest = state.and_then(|state| if state.aborted { Some(state) } else { self.roll(id, repeated, state).0 });
        let mut after = self.land(JumpTarget::Break, since, span, rest)?;
        if self.jumps.len() == pending && !self.frame().is_irregular {
            after.guard = guard;
        }
        Some(after)
    }

    /// Gives the state after the loop, and the number of turns if that is a small constant.
    fn roll(
        &mut self,
        id: RegionId,
        repeated: &'a Loop,
        before: SymbolicState,
    ) -> (Option<SymbolicState>, Option<usize>) {
        let (since, span, mut state) = (self.steps, self.program[id].span, before.clone());
        let writes = self.flow.region_writes(id);
        let turns = self.start_turns(&self.flow.registers_written(id), Some(id), span, &mut state);
        self.start_turn(writes.clone(), span, &mut state);
        let start = state.memory;
        let end = self.turn(repeated, span, state);
        let jumps: Vec<SymbolicJump> = self.jumps.extract_if(.., |jump| jump.serial > since).collect();
        let mut exits: Vec<(JumpTarget, SymbolicState)> = Vec::new();
        for SymbolicJump { target, state, .. } in jumps.into_iter().rev().filter(|jump| !jump.state.aborted) {
            let later = exits.iter().position(|exit| exit.0 == target).map(|index| exits.remove(index).1);
            exits.extend(self.join(Some(state), later, span).map(|joined| (target, joined)));
        }
        exits.sort_by_key(|exit| exit.0 == JumpTarget::Break);

        let stay = end.as_ref().map_or_else(|| vec![self.terms.boolean(false)], |end| end.guard.clone());
        let end = end.filter(|end| !end.aborted);
        let mut carried = Vec::new();
        for register in &turns.registers {
            let value = end.as_ref().map(|end| self.register(register.variable, end));
            let next = value.map_or(register.symbol, |value| self.next_of(register, value, span));
            carried.push(Carried { symbol: register.symbol, first: register.first, next, is_in_memory: false });
        }
        let (cells, finals) = self.close_cells(start, end.as_ref(), &exits, &mut carried);
        let (solved, invariants) = self.finish_turns(turns, carried, stay);
        let (count, last) =
            (self.terms.constant_turns(&solved, &[]).map(|it| it.len()), self.terms.last_values(&solved));
        let depth = solved.depth;
        self.items.push(Item::Loop(solved));

        let leave = |machine: &mut Self, term: Term| {
            let term = machine.terms.substitute(term, depth, &invariants);
            let term = machine.terms.substitute(term, depth, &last);
            if machine.terms.varies(term, depth) { machine.unknown(machine.terms.sort(term), span) } else { term }
        };
        let (mut rest, mut after, exit_count) = (Some(before.clone()), None, exits.len());
        for (index, ((target, exit), finals)) in exits.into_iter().zip(finals).enumerate() {
            let condition =
                if index + 1 == exit_count { self.terms.boolean(true) } else { self.terms.all(&exit.guard) };
            let condition = leave(self, condition);
            let Some((Some(mut left), others)) = rest.clone().map(|rest| self.fork(condition, rest)) else { continue };
            rest = others;
            for &variable in self.flow.registers_written(id).iter() {
                let Some(&value) = exit.registers.get(&variable) else { continue };
                let value = leave(self, value);
                self.set_register(variable, value, &mut left);
            }
            left.result = exit.result.map(|result| leave(self, result));
            self.clobber(writes.clone(), None, span, &mut left);
            if let (JumpTarget::Return, Some((place, written))) = (target, self.frame().result) {
                self.store(place, written, StoredContent::Unknown, &mut left);
            }
            for (cell, value) in cells.iter().zip(finals) {
                let value = leave(self, value);
                if !matches!(self.terms.node(value), TermNode::Unknown(_)) {
                    self.restore(cell, value, span, &mut left);
                }
            }
            after = if target == JumpTarget::Break { Some(left) } else { self.jump(target, left) };
        }
        if exit_count == 0 {
            self.may_end(None, false, span, &before);
            after = Some(SymbolicState { aborted: true, ..before });
        }
        (after, count)
    }

    /// Follows each place in memory that the turn has read to its value in the next turn, and at each exit.
    fn close_cells(
        &mut self,
        start: Version,
        end: Option<&SymbolicState>,
        exits: &[(JumpTarget, SymbolicState)],
        carried: &mut Vec<Carried>,
    ) -> (Vec<CarriedCell>, Vec<Vec<Term>>) {
        let (mut done, mut finals) = (0, vec![Vec::new(); exits.len()]);
        // Finding one value may read further places.
        while let Some(cell) = self.memory.cells.get(&start).and_then(|cells| cells.get(done)).cloned() {
            let next = end.map_or(cell.symbol, |end| self.load(end.memory, cell.place, &cell.footprint));
            carried.push(Carried { symbol: cell.symbol, first: cell.first, next, is_in_memory: true });
            for ((_, exit), finals) in exits.iter().zip(&mut finals) {
                finals.push(self.load(exit.memory, cell.place, &cell.footprint));
            }
            done += 1;
        }
        (self.memory.cells.remove(&start).unwrap_or_default(), finals)
    }

    fn next_of(&mut self, register: &Register, value: Term, span: Span) -> Term {
        let Some(base) = register.base else { return value };
        match self.terms.indices_in_one_array(value, base) {
            Some((now, start)) => {
                let distance = self.terms.sum(0, [(now, 1), (start, -1)], self.terms.sort(now));
                self.terms.convert(distance, self.terms.sort(register.symbol))
            }
            None => self.unknown(self.terms.sort(register.symbol), span),
        }
    }

    /// Whether all that a loop does to a pointer is to add to it.
    fn only_moves(&self, pointer: VariableId, region: RegionId) -> bool {
        let program = self.program;
        let is_pointer = |place| self.flow.register(place) == Some(pointer);
        let mut writes = program.instructions_in(region).map(|id| &program[id]);
        writes.all(|write| match write.kind {
            InstructionKind::Assign { place, value } if is_pointer(place) => matches!(program[value].kind,
                ExprKind::Offset { pointer, .. } if program.loads(pointer).all(|it| is_pointer(it) || program.root_variable(it).is_some_and(|it| program[it].name.is_none()))),
            _ => !write.outputs().iter().any(|&place| is_pointer(place)),
        })
    }

    pub(super) fn start_turns(
        &mut self,
        variables: &[VariableId],
        region: Option<RegionId>,
        span: Span,
        state: &mut SymbolicState,
    ) -> LoopInProgress {
        let (depth, mut registers) = (self.depth(), Vec::new());
        for &variable in variables {
            let Some(name) = &self.program[variable].name else { continue };
            let value = self.register(variable, state);
            let is_pointer = matches!(self.terms.sort(value), Sort::Pointer(_));
            let base = region.filter(|&region| is_pointer && self.only_moves(variable, region)).map(|_| value);
            let first = if base.is_some() { self.terms.int(0, INT) } else { value };
            let symbol = self.terms.symbol(span, Loops::at(depth));
            let symbol = self.terms.intern(TermNode::Carried(symbol), self.terms.sort(first));
            self.terms.name(symbol, 0, || if base.is_some() { format!("{name}_index") } else { name.to_string() });
            let moved = base.and_then(|base| self.terms.pointee(base, symbol)).map(|place| self.terms.address(place));
            Rc::make_mut(&mut state.registers).insert(variable, moved.unwrap_or(symbol));
            registers.push(Register { variable, symbol, first, base });
        }
        self.loop_guards.push(std::mem::take(&mut state.guard));
        LoopInProgress { span, registers, outer_items: std::mem::take(&mut self.items) }
    }

    /// Gives the loop, and the values of the symbols that turned out not to change.
    pub(super) fn finish_turns(
        &mut self,
        turns: LoopInProgress,
        carried: Vec<Carried>,
        stay: Vec<Term>,
    ) -> (outline::SendLoop, FxHashMap<Term, Term>) {
        let items = std::mem::replace(&mut self.items, turns.outer_items);
        let guard = self.loop_guards.pop().unwrap_or_default();
        let mut solved =
            outline::SendLoop { span: turns.span, depth: self.depth(), guard, carried, stay, items, ends_at: None };
        let invariants = self.terms.remove_invariants(&mut solved);
        (solved, invariants)
    }
}
