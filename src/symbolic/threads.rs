//! Statements under directives of OpenMP or OpenACC. Any number of threads may run one, in any order and with copies of
//! its variables, so what it writes is unknown before it, inside it and after it.

use std::rc::Rc;

use super::machine::{SymbolicMachine, SymbolicState};
use super::memory::StoredContent;
use super::outline::each_send_mut;
use crate::flow::Footprint;
use crate::ir::{PlaceId, PragmaWords, RegionId, Storage, Type, VariableId};

impl SymbolicMachine<'_> {
    pub(super) fn directed_region(&mut self, id: RegionId, state: Option<SymbolicState>) -> Option<SymbolicState> {
        let (directives, span) = (self.program.directives(id), self.program[id].span);
        let is_threaded = directives.iter().any(|it| it.construct().is_threaded());
        let forget = |machine: &mut Self, mut state: SymbolicState| {
            directives.iter().for_each(|directive| machine.forget_listed(id, directive, &mut state));
            if is_threaded { machine.forget_writes(id, span, state) } else { state }
        };
        let (state, before) = (state.map(|state| forget(self, state)), self.items.len());
        self.threaded += usize::from(is_threaded);
        let state = self.serial_region(id, state);
        self.threaded -= usize::from(is_threaded);
        if is_threaded {
            each_send_mut(&mut self.items[before..], &mut |send| (send.is_counted, send.is_irregular) = (false, true));
        }
        state.map(|state| forget(self, state))
    }

    /// What the directive's own clauses may write: their variables, and whatever the program reaches from those.
    fn forget_listed(&mut self, id: RegionId, directive: &PragmaWords, state: &mut SymbolicState) {
        let (program, function, span) = (self.program, self.frame().function, self.program[id].span);
        for variable in program.variables_called(function, &directive.overwritten()) {
            let is_pointer = |ty| matches!(program.types[ty], Type::Pointer(_));
            if !is_pointer(program[variable].ty) {
                self.bind(variable, StoredContent::Unknown, state);
            }
            if !matches!(program.types[program[variable].ty], Type::Int { .. } | Type::Float { .. }) {
                let mut reached = Footprint::default();
                for (expr, _) in program.exprs.iter().filter(|it| is_pointer(it.1.ty)) {
                    if program.variables_in(expr).any(|it| it == variable) {
                        reached.union_with(&self.flow.points_to(expr));
                    }
                }
                self.clobber(Rc::new(reached), None, span, state);
            }
        }
    }

    /// Whether another thread may write the place, or have a copy of it.
    pub(super) fn is_contested(&self, place: PlaceId) -> bool {
        let is_own =
            |id: VariableId| matches!(self.program[id].storage, Storage::Automatic(_)) && !self.flow.is_contested(id);
        self.threaded > 0 && !self.program.root_variable(place).is_some_and(is_own)
    }

    /// Whether the running thread may have another value there than the one that the program started with.
    pub(super) fn is_thread_local(&self, place: PlaceId) -> bool {
        self.threaded > 0 && self.program.root_variable(place).is_some_and(|it| self.flow.is_thread_local(it))
    }
}
