//! One turn of a loop: counters keep their first value as a bound, and values that go round get their cases.

use std::rc::Rc;

use super::state::scalar;
use super::stores::MemoryWrite;
use super::symbols::{ScalarClass, SymbolCase};
use super::walk::SectionWalker;
use super::{Poly, Prover, Section, SectionSymbol, Turn};
use crate::flow::Actions;

use crate::ir::*;

/// The longest cycle that is looked for: three grids rotate in a wave equation.
const LONGEST_PERIOD: usize = 3;

/// An integer or a pointer in memory, with its value on entry to a loop.
struct MemoryCell {
    section: Section,
    kind: ScalarClass,
    entry: Poly,
}

/// What one turn of a loop hands to the next.
#[derive(Clone)]
struct CarriedValue {
    /// Its value at the start of a turn.
    symbol: SectionSymbol,
    entry: Poly,
    next: Poly,
}

impl SectionWalker<'_> {
    pub fn repeat(&mut self, id: RegionId, repeated: &Loop) {
        let outer = (self.jumps.breaks.take(), self.jumps.continues.take());
        if self.flow.runs_once(repeated) {
            self.region(repeated.body);
            for jumped in [self.jumps.continues.take(), self.jumps.breaks.take()] {
                self.merge(jumped);
            }
        } else {
            self.act(Actions::LOOP, self.program[id].span);
            let (before, is_entered_midway) = (self.is_reachable.then(|| self.state.clone()), self.has_named_label(id));
            self.turn(id, repeated, is_entered_midway);
            match before.filter(|_| !is_entered_midway) {
                Some(before) => self.resume(Some(before)),
                None => self.resume(Some(self.state_without_facts())),
            }
            self.forget(id);
        }
        (self.jumps.breaks, self.jumps.continues) = outer;
    }

    /// A label that something outside the region may jump to.
    fn has_named_label(&self, id: RegionId) -> bool {
        let (program, parents) = (self.program, self.flow.parents());
        program.regions_in(id).any(|inner| match program[inner].kind {
            RegionKind::Label(label) => {
                let mut around = parents.ancestors(inner).take_while(|&region| region != id);
                program[label].name.is_some()
                    || !around.any(|region| matches!(program[region].kind, RegionKind::Switch { .. }))
            }
            _ => false,
        })
    }

    fn turn(&mut self, id: RegionId, repeated: &Loop, is_entered_midway: bool) {
        let entries: Vec<(VariableId, Poly)> = match is_entered_midway {
            true => Vec::new(),
            false => self
                .assigned(id)
                .into_iter()
                .filter_map(|it| Some((it, self.state.variables.get(it)?.clone())))
                .collect(),
        };
        let cells = if is_entered_midway { Vec::new() } else { self.cells_written_by(id) };
        let start = self.timeline.symbols.tick();
        if is_entered_midway {
            self.resume(Some(self.state_without_facts()));
        }
        self.forget(id);
        let cells: Vec<(SectionSymbol, MemoryCell)> = cells.into_iter().map(|it| (self.rename(&it), it)).collect();
        let symbol_of = |(variable, entry): (VariableId, Poly)| {
            Some((variable, self.state.variables.get(variable)?.as_symbol()?, entry))
        };
        let carried: Vec<(VariableId, SectionSymbol, Poly)> = entries.into_iter().filter_map(symbol_of).collect();
        let counters: Vec<_> = carried
            .iter()
            .filter(|(variable, symbol, entry)| self.bound_counter(id, *variable, *symbol, entry))
            .cloned()
            .collect();
        let turn = self.timeline.loops.len();
        self.timeline.loops.push(Turn {
            region: id,
            frame: self.at.frame,
            outer: self.at.turn,
            start,
            counters,
            facts: Vec::new(),
        });
        let outer = self.at.turn.replace(turn);
        if !repeated.body_first {
            self.timeline.loops[turn].facts = self.pass_condition(repeated);
        }
        self.region(repeated.body);
        let continues = self.jumps.continues.take();
        self.merge(continues);
        repeated.step.into_iter().for_each(|step| self.region(step));
        if repeated.body_first {
            self.pass_condition(repeated);
        }
        self.at.turn = outer;
        if self.is_reachable {
            self.follow_round(carried, cells);
        }
    }

    /// Grids are swapped in a time loop, so only a loop that communicates is worth the search.
    fn cells_written_by(&self, id: RegionId) -> Vec<MemoryCell> {
        let (effects, symbols) = (self.flow.region_effects(id), &self.timeline.symbols);
        if !effects.actions.any(Actions::SEND | Actions::RECEIVE) {
            return Vec::new();
        }
        let known = self.state.known_cells(symbols).into_iter();
        let written = known.filter(|(section, _)| effects.writes.touches(&section.objects, section.part));
        written
            .map(|(section, kind)| MemoryCell { entry: self.state.load(symbols, &section, kind), section, kind })
            .collect()
    }

    /// Gives a cell a symbol for its content.
    fn rename(&mut self, MemoryCell { section, kind, .. }: &MemoryCell) -> SectionSymbol {
        let symbols = &self.timeline.symbols;
        let symbol = symbols.unknown(*kind);
        self.state.write(symbols, MemoryWrite::To(section.clone(), Some((symbol.into(), *kind))));
        symbol
    }

    /// Draws what holds in all turns from what this one, which has just ended, has made of its values.
    fn follow_round(&self, variables: Vec<(VariableId, SectionSymbol, Poly)>, cells: Vec<(SectionSymbol, MemoryCell)>) {
        let (symbols, mut carried) = (&self.timeline.symbols, Vec::new());
        for (variable, symbol, entry) in variables {
            let Some(next) = self.state.variables.get(variable).cloned() else { continue };
            let value = CarriedValue { symbol, entry, next };
            if scalar(self.program, self.program[variable].ty) == Some(ScalarClass::Signed) {
                self.bound_rising(&value);
            }
            carried.push(value);
        }
        carried.extend(cells.into_iter().map(|(symbol, MemoryCell { section, kind, entry })| CarriedValue {
            symbol,
            entry,
            next: self.state.load(symbols, &section, kind),
        }));
        self.find_cycle(carried);
    }

    /// A variable whose step is no constant, as in `i += tile`, is bounded too if that step is not negative.
    fn bound_rising(&self, CarriedValue { symbol, entry, next }: &CarriedValue) {
        let (symbols, (factor, step)) = (&self.timeline.symbols, next.split(*symbol));
        let is_natural = || Prover::new(symbols, self.state.facts.iter().take(24).cloned()).proves(&step);
        if factor.as_constant() == Some(1) && step.as_constant().is_none() && is_natural() {
            symbols.change(*symbol, |info| info.lower = Some(entry.clone()));
        }
    }

    fn pass_condition(&mut self, repeated: &Loop) -> Vec<super::Fact> {
        repeated.head.into_iter().for_each(|head| self.region(head));
        let Some(condition) = repeated.condition.filter(|_| self.is_reachable) else { return Vec::new() };
        // A bound that has wrapped around would run the loop off its array, unless the loop has another way out.
        let is_jump = |region: RegionId| {
            matches!(self.program[region].kind, RegionKind::Break | RegionKind::Goto(_) | RegionKind::Return(_))
        };
        let cannot_wrap = !self.program.regions_in(repeated.body).any(is_jump);
        let holds = match self.program[condition].kind {
            ExprKind::Binary(op, left, right) if op.is_comparison() && cannot_wrap => {
                self.compare(op, left, right, true)
            }
            _ => self.truth(condition),
        };
        self.state.assume(&self.timeline.symbols, &holds, true);
        self.timeline.symbols.facts(&holds, true)
    }

    /// A variable that only grows, or only shrinks, is bounded by its value on entry.
    fn bound_counter(&self, id: RegionId, variable: VariableId, symbol: SectionSymbol, entry: &Poly) -> bool {
        let program = self.program;
        let assigns = |&instruction: &InstructionId| {
            program[instruction].outputs().iter().any(|&it| self.followed(it) == Some(variable))
        };
        let steps: Option<Vec<i128>> =
            program.instructions_in(id).filter(assigns).map(|it| Some(self.flow.step_of(it)?.1)).collect();
        let Some(steps) = steps else { return false };
        let (rises, falls) = (steps.iter().all(|&step| step > 0), steps.iter().all(|&step| step < 0));
        self.timeline.symbols.change(symbol, |info| {
            if rises || falls {
                info.lower = rises.then(|| entry.clone());
                info.upper = falls.then(|| entry.clone());
            }
        });
        rises || falls
    }

    /// Finds the values that come back after a few turns, such as swapped pointers and `old = 1 - old`.
    fn find_cycle(&self, mut carried: Vec<CarriedValue>) {
        let symbols = &self.timeline.symbols;
        let start = carried.iter().map(|it| symbols.born(&it.entry)).max().unwrap_or(0);
        for period in 2..=LONGEST_PERIOD {
            let mut members = carried.clone();
            let cases = loop {
                let values = members.iter().map(|it| (it.symbol, it.entry.clone())).collect();
                let mut cases = vec![SymbolCase { values, facts: Vec::new() }];
                for _ in 0..period {
                    let last = &cases[cases.len() - 1];
                    let next = |member: &CarriedValue| {
                        let value = symbols.resolve(&member.next, &|symbol| last.value(symbol))?;
                        (symbols.born(&value) <= start).then_some((member.symbol, value))
                    };
                    cases.push(SymbolCase { values: members.iter().filter_map(next).collect(), facts: Vec::new() });
                }
                let count = members.len();
                members.retain(|CarriedValue { symbol, entry, .. }| {
                    cases.iter().all(|case| case.value(*symbol).is_some())
                        && cases[period].value(*symbol).as_ref() == Some(entry)
                });
                if members.len() == count {
                    break Rc::<[SymbolCase]>::from(&cases[..period]);
                }
            };
            for CarriedValue { symbol, entry, .. } in &members {
                let is_fixed = cases.iter().all(|case| case.value(*symbol).as_ref() == Some(entry));
                symbols.change(*symbol, |info| {
                    (info.cases, info.alternates) = (cases.clone(), true);
                    if is_fixed && !info.is_pointer {
                        (info.lower, info.upper) = (Some(entry.clone()), Some(entry.clone()));
                    }
                });
            }
            carried.retain(|value| members.iter().all(|member| member.symbol != value.symbol));
        }
    }
}
