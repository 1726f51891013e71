//! The program's own ways to exit: which of them can only fail, and which pass their caller's status on.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Fate;
use crate::flow::{self, CallGraph, Callee, Ending, Flow};
use crate::ir::{Call, ExprId, ExprKind, FunctionId, PlaceKind, Program};

/// With what status a function may end the program.
#[derive(Clone, Copy, PartialEq)]
enum ExitStatus {
    /// Only with a failure, if at all.
    Failure,
    /// With that, or with the value of the parameter at this position.
    Parameter(usize),
    Any,
}

pub struct Endings {
    /// The functions that never return.
    fatal: FxHashMap<FunctionId, Ending>,
    /// Of those that may reach an `exit` or a `longjmp`.
    statuses: FxHashMap<FunctionId, ExitStatus>,
}

impl Endings {
    pub fn new(program: &Program, calls: &CallGraph) -> Endings {
        let (flow, functions) = (Flow::new(program), || program.functions.iter().map(|it| it.0));
        let library_status = |function: FunctionId| match Callee::of(program, function) {
            Callee::Defined(_) => None,
            Callee::Libc(known) if known.takes_status => Some(ExitStatus::Parameter(0)),
            Callee::Libc(known) if known.jumps => Some(ExitStatus::Any),
            _ => (flow::library_ending(program, function, None) == Some(Ending::Exit)).then_some(ExitStatus::Any),
        };
        let mut endings = Endings {
            fatal: functions().filter_map(|it| Some((it, flow.ending_of_function(it)?))).collect(),
            statuses: functions().filter_map(|it| Some((it, library_status(it)?))).collect(),
        };
        let suspects = calls.leading_to(|it| library_status(it).is_some());
        for function in functions().filter(|it| endings.fatal.contains_key(it)).collect::<Vec<_>>() {
            endings.settle(program, &suspects, function);
        }
        endings
    }

    fn settle(&mut self, program: &Program, suspects: &FxHashSet<FunctionId>, function: FunctionId) {
        let Some(definition) = program[function].definition() else { return };
        if !suspects.contains(&function) || self.statuses.contains_key(&function) {
            return;
        }
        // A recursive call finds this.
        self.statuses.insert(function, ExitStatus::Any);
        let outputs = || program.instructions_in(definition.root).flat_map(|it| program[it].outputs());
        let parameter_in = |argument: ExprId| {
            let ExprKind::Load(place) = program[argument].kind else { return None };
            let PlaceKind::Variable(variable) = program[place].kind else { return None };
            let is_changed = outputs().any(|&it| program.root_variable(it) == Some(variable));
            let position = definition.parameters.iter().position(|&it| it == variable);
            position.filter(|_| !is_changed && !program[variable].address_taken)
        };
        let mut status = ExitStatus::Failure;
        for (_, call) in program.calls_in(definition.root) {
            let Some(callee) = program.direct_callee(call) else { return };
            self.settle(program, suspects, callee);
            status = match (self.status_of(program, callee, call), status) {
                (ExitStatus::Failure, _) => status,
                (ExitStatus::Parameter(position), _)
                    if let Some(own) = call.arguments.get(position).and_then(|&it| parameter_in(it))
                        && [ExitStatus::Failure, ExitStatus::Parameter(own)].contains(&status) =>
                {
                    ExitStatus::Parameter(own)
                }
                _ => return,
            };
        }
        self.statuses.insert(function, status);
    }

    fn status_of(&self, program: &Program, callee: FunctionId, call: &Call) -> ExitStatus {
        let is_failure = |position: usize| {
            call.arguments.get(position).and_then(|&it| flow::constant(program, it)).is_some_and(|it| it % 256 != 0)
        };
        match self.statuses.get(&callee) {
            Some(&ExitStatus::Parameter(position)) if is_failure(position) => ExitStatus::Failure,
            status => status.copied().unwrap_or(ExitStatus::Failure),
        }
    }

    pub fn of_function(&self, function: FunctionId) -> Fate {
        match self.fatal.get(&function) {
            None => Fate::Returns,
            Some(Ending::Exit) if self.statuses.get(&function) != Some(&ExitStatus::Failure) => Fate::Exits,
            Some(_) => Fate::Aborts,
        }
    }

    pub fn of_call(&self, program: &Program, call: &Call) -> Fate {
        let Some(callee) = program.direct_callee(call) else { return Fate::Returns };
        match self.of_function(callee) {
            Fate::Exits
                if self.statuses.contains_key(&callee)
                    && self.status_of(program, callee, call) == ExitStatus::Failure =>
            {
                Fate::Aborts
            }
            fate => fate,
        }
    }
}
