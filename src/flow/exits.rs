//! Which code is sure to end the program, and how.
//!
//! Only calls by name are followed, so no answer here needs the pointer analysis.

use std::cell::{OnceCell, RefCell};

use rustc_hash::{FxHashMap, FxHashSet};

use super::library::{Callee, constant};
use super::{CallGraph, Flow};
use crate::ir::*;
use crate::mpi::{Kind, LibcResult};

/// How code ends the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Perhaps in good order, so that what was printed and sent before still counts.
    Exit,
    /// With an error, in every run.
    Failure,
}

#[derive(Default)]
pub(super) struct KnownExits {
    endings: RefCell<FxHashMap<FunctionId, Option<Ending>>>,
    /// The functions that may reach one which can end the program in good order.
    suspects: OnceCell<FxHashSet<FunctionId>>,
    exiting: RefCell<FxHashMap<RegionId, bool>>,
}

/// Of a function whose body is not looked at, with the value of its first argument if that is known. `None` if it may
/// return, or leaves by `longjmp`.
pub fn library_ending(program: &Program, function: FunctionId, status: Option<i128>) -> Option<Ending> {
    match Callee::of(program, function) {
        Callee::Mpi(known) => (known.kind == Kind::Abort).then_some(Ending::Failure),
        Callee::Libc(known) if known.jumps || known.result != LibcResult::Never => None,
        Callee::Libc(known) if known.takes_status && status.is_none_or(|status| status % 256 == 0) => {
            Some(Ending::Exit)
        }
        Callee::Libc(_) => Some(Ending::Failure),
        _ => program[function].noreturn.then_some(Ending::Exit),
    }
}

/// The first argument of a call, if it is a literal.
pub fn exit_status(program: &Program, call: &Call) -> Option<i128> {
    constant(program, *call.arguments.first()?)
}

impl Flow<'_> {
    /// Whether running a region always ends the program with an error.
    pub fn fails(&self, region: RegionId) -> bool {
        self.ending(region) == Some(Ending::Failure)
    }

    /// `None` if the function may return.
    pub fn ending_of_function(&self, function: FunctionId) -> Option<Ending> {
        let Callee::Defined(definition) = Callee::of(self.program, function) else {
            return library_ending(self.program, function, None);
        };
        let endings = &self.known.exits.endings;
        if let Some(&known) = endings.borrow().get(&function) {
            return known;
        }
        endings.borrow_mut().insert(function, None);
        let ending = self.ending(definition.root);
        endings.borrow_mut().insert(function, ending);
        ending
    }

    /// `None` if the call may return.
    pub fn ending_of_call(&self, call: &Call) -> Option<Ending> {
        let function = self.program.direct_callee(call)?;
        match Callee::of(self.program, function) {
            Callee::Defined(_) => self.ending_of_function(function),
            _ => library_ending(self.program, function, exit_status(self.program, call)),
        }
    }

    /// `None` if control may pass the region, or jump out of it.
    fn ending(&self, region: RegionId) -> Option<Ending> {
        let program = self.program;
        let (ending, may_exit_earlier) = match &program[region].kind {
            RegionKind::Block(instructions) => {
                let calls = || instructions.iter().filter_map(|&id| program[id].call());
                let (end, ending) =
                    calls().enumerate().find_map(|(at, call)| Some((at, self.ending_of_call(call)?)))?;
                (ending, calls().take(end).any(|call| self.call_may_exit(call)))
            }
            RegionKind::Sequence(children) => {
                let (end, ending) =
                    children.iter().enumerate().find_map(|(at, &child)| Some((at, self.ending(child)?)))?;
                let paths = self.paths();
                let mut escapes = children[..end].iter().flat_map(|&child| paths.escapes(child));
                escapes.all(|it| matches!(program[it].kind, RegionKind::Label(_))).then_some(())?;
                (ending, children[..end].iter().any(|&child| self.may_exit(child)))
            }
            &RegionKind::If { then, otherwise: Some(otherwise), .. } => {
                (self.ending(then)?, self.ending(otherwise)? == Ending::Exit)
            }
            &RegionKind::Loop(Loop { body, body_first: true, .. }) => (self.ending(body)?, false),
            _ => return None,
        };
        Some(if may_exit_earlier { Ending::Exit } else { ending })
    }

    /// Whether a region may end the program in good order, or leave by `longjmp`.
    fn may_exit(&self, region: RegionId) -> bool {
        let (program, exiting) = (self.program, &self.known.exits.exiting);
        if let Some(&known) = exiting.borrow().get(&region) {
            return known;
        }
        // A recursive call finds this.
        exiting.borrow_mut().insert(region, true);
        let has_label = || program.regions_in(region).any(|it| matches!(program[it].kind, RegionKind::Label(_)));
        let mut calls = program[region].instructions().iter().filter_map(|&id| program[id].call());
        let names_exit = calls.any(|call| self.call_may_exit(call))
            || program[region].children().into_iter().any(|it| self.may_exit(it));
        // The `exit` after an `MPI_Abort` is never reached.
        let exits = names_exit && (!self.fails(region) || has_label());
        exiting.borrow_mut().insert(region, exits);
        exits
    }

    fn call_may_exit(&self, call: &Call) -> bool {
        let program = self.program;
        let leaves = |function, status| match Callee::of(program, function) {
            Callee::Defined(_) => false,
            Callee::Libc(effects) if effects.jumps => effects.result == LibcResult::Never,
            _ => library_ending(program, function, status) == Some(Ending::Exit),
        };
        let Some(function) = program.direct_callee(call) else { return false };
        let Callee::Defined(definition) = Callee::of(program, function) else {
            return leaves(function, exit_status(program, call));
        };
        let suspects =
            self.known.exits.suspects.get_or_init(|| CallGraph::by_name(program).leading_to(|it| leaves(it, None)));
        suspects.contains(&function) && self.may_exit(definition.root)
    }
}
