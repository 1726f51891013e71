//! Calls of functions without source: hands each to the part that models it, and does what that part cannot.

use std::rc::Rc;

use super::control::{Builtin, lookup};
use super::{Machine, Stepped};
use crate::evaluate::code::CallOp;
use crate::evaluate::execution::{Group, Invocation};
use crate::evaluate::libc::{LibcRoutine, Unfinished, is_modelled};
use crate::evaluate::mpi::Sequel;
use crate::evaluate::values::Value;
use crate::ir::{FunctionId, Program};
use crate::mpi;

#[derive(Clone, Copy)]
pub enum Routine {
    Mpi(&'static mpi::MpiFunction),
    Builtin(Builtin),
    Libc(LibcRoutine),
}

impl Routine {
    fn of(program: &Program, function: FunctionId) -> Routine {
        let name = &program[function].name;
        if let Some(call) = mpi::lookup(name) {
            return Routine::Mpi(call);
        }
        if mpi::is_unlisted(name) {
            return Routine::Builtin(|machine, it| {
                machine.stop_at(it, "is not a call of MPI 5.0, and may do anything")
            });
        }
        lookup(name).map_or_else(|| Routine::Libc(LibcRoutine::of(program, function)), Routine::Builtin)
    }
}

/// Whether the evaluator has a model of the function, whoever declares it.
pub fn is_provided(name: &str) -> bool {
    lookup(name).is_some() || is_modelled(name)
}

impl Machine<'_> {
    pub fn routine(&mut self, function: FunctionId) -> Routine {
        *self.caches.routines.entry(function).or_insert_with(|| Routine::of(self.run.program, function))
    }

    pub fn call_library(
        &mut self,
        group: &mut Group,
        call: &Rc<CallOp>,
        function: FunctionId,
        arguments: Vec<Value>,
    ) -> Stepped {
        let routine = self.routine(function);
        let mut it = Invocation { group: group.clone(), call: call.clone(), function, arguments };
        self.run.space.meter.spend(10);
        if self.run.setting.survey.talks(function) {
            if !self.may_communicate() {
                return Stepped::Parts(Vec::new());
            }
            let site = self.run.site(&it);
            self.run.record_computation(group, site);
            it.group.operations = 0;
        }
        if !matches!(routine, Routine::Libc(routine) if routine.is_pure()) {
            self.libc.disturb_errno(&mut self.run, &it);
        }
        if !matches!(routine, Routine::Mpi(_)) {
            self.watch(|watch| watch.enter_library(&it));
        }
        match routine {
            Routine::Mpi(known) => return self.call_mpi(group, &it, known),
            Routine::Builtin(builtin) => builtin(self, &it),
            Routine::Libc(routine) => {
                for rest in self.libc.call(&mut self.run, &it, routine) {
                    match rest {
                        Unfinished::Foreign(it) => self.call_foreign(&it),
                        Unfinished::Aborts(it) => self.abort(&it),
                    }
                }
                self.watch(|watch| watch.leave_library(&it));
            }
        }
        self.scheduler.finish_call(group).map_or(Stepped::Onward, Stepped::Parts)
    }

    fn call_mpi(&mut self, group: &mut Group, it: &Invocation, known: &'static mpi::MpiFunction) -> Stepped {
        let (mut choices, mut reductions) = (Vec::new(), Vec::new());
        let sequels = match &mut self.watcher {
            Some(watcher) => watcher.at_work(&mut self.run, &mut self.scheduler, &mut self.mpi).call(it, known),
            None => self.mpi.call(&mut self.run, &mut self.scheduler, it, known),
        };
        for (it, why, sequel) in sequels {
            match sequel {
                Sequel::Stop => self.stop(&it, why),
                Sequel::Handlers(handlers) => _ = self.run_handlers(&it, &handlers, why),
                Sequel::Operators(functions) => {
                    functions.into_iter().for_each(|function| _ = self.skip_call(&it.group, function, &[], why))
                }
                Sequel::Callbacks { functions, is_op } => {
                    _ = functions.into_iter().all(|function| self.admit_callback(&it, function, is_op, why))
                }
                Sequel::Reduction(reduction) => reductions.push((it, why, reduction)),
                Sequel::Orders(orders) => choices.push((it, why, orders)),
            }
        }
        let parts = self.scheduler.finish_call(group);
        reductions.into_iter().for_each(|(it, why, reduction)| _ = self.reduce(&it, &reduction, why));
        let Some(mut parts) = parts else { return Stepped::Onward };
        for (it, why, orders) in choices {
            let mut take = |machine: &mut Self, first: usize| {
                machine.mpi.complete_first(&mut machine.run, &mut machine.scheduler, &it, &orders, first)
            };
            let start = it.group.at(it.ranks().clone(), it.group.pc + 1);
            parts.extend(self.explore_each(start, orders.stop, why, orders.count(), &mut take));
        }
        Stepped::Parts(parts)
    }
}
