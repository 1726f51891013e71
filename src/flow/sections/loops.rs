//! One turn of a loop: counters keep their first value as a bound, and values that go round get their cases.

use std::rc::Rc;

use super::symbols::SymbolCase;
use super::walk::SectionWalker;
use super::{Poly, SectionSymbol, Turn};
use crate::flow::Actions;

use crate::ir::*;

/// The longest cycle that is looked for: three grids rotate in a wave equation.
const LONGEST_PERIOD: usize = 3;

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
        let start = self.timeline.symbols.tick();
        if is_entered_midway {
            self.resume(Some(self.state_without_facts()));
        }
        self.forget(id);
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
            self.find_cycle(carried);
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

    /// Finds the variables whose values come back after a few turns, such as swapped pointers and `old = 1 - old`.
    fn find_cycle(&mut self, mut carried: Vec<(VariableId, SectionSymbol, Poly)>) {
        let symbols = &self.timeline.symbols;
        let start = self.timeline.symbols.born(&carried.iter().fold(Poly::default(), |all, it| &all + &it.2));
        for period in 2..=LONGEST_PERIOD {
            let mut members = carried.clone();
            let cases = loop {
                let mut cases = vec![SymbolCase {
                    values: members.iter().map(|(_, symbol, entry)| (*symbol, entry.clone())).collect(),
                    facts: Vec::new(),
                }];
                for _ in 0..period {
                    let last = &cases[cases.len() - 1];
                    let next = |(variable, symbol, _): &(VariableId, SectionSymbol, Poly)| {
                        let value =
                            symbols.resolve(self.state.variables.get(*variable)?, &|symbol| last.value(symbol))?;
                        (symbols.born(&value) <= start).then_some((*symbol, value))
                    };
                    cases.push(SymbolCase { values: members.iter().filter_map(next).collect(), facts: Vec::new() });
                }
                let count = members.len();
                members.retain(|(_, symbol, entry)| {
                    cases.iter().all(|case| case.value(*symbol).is_some())
                        && cases[period].value(*symbol).as_ref() == Some(entry)
                });
                if members.len() == count {
                    break Rc::<[SymbolCase]>::from(&cases[..period]);
                }
            };
            for (_, symbol, _) in &members {
                symbols.change(*symbol, |info| (info.cases, info.alternates) = (cases.clone(), true));
            }
            carried.retain(|(variable, ..)| members.iter().all(|(member, ..)| member != variable));
        }
    }
}
