//! What MPI may do with no call at that point to show it, because of how the program uses it elsewhere.

use std::rc::Rc;

use super::effects::{Effects, WayToMemory};
use super::library::{self, Callee, Touch, constant, literal};
use super::pointers::OUTSIDE;
use super::{Actions, Ending, Flow, Footprint, ObjectPart};
use crate::ir::{Call, ExprKind, FunctionId, InstructionId};
use crate::mpi::{self, Kind, ParameterAccess, Role, Trait};

/// The features of MPI that a program uses anywhere.
pub(super) struct Habits {
    /// It gives something other than a file an error handler that lets the run go on.
    handles_errors: bool,
    /// A datatype or a displacement may be made from addresses, and so reach from one object into others.
    pub displaces: bool,
    /// It gives MPI a function of its own, other than for reductions.
    registers_callbacks: bool,
    pub has_own_op: bool,
    /// Copying or freeing a datatype may run a function of its own.
    pub has_type_attributes: bool,
    /// Completing a request may run a function of its own.
    pub completion_calls_back: bool,
    /// Messages between two ranks need not be matched in order.
    pub allows_overtaking: bool,
    /// A library may have given it memory that other processes share.
    has_channel: bool,
}

/// What the functions do that run with no call to show it.
pub(super) struct Handlers {
    jumping: Option<FunctionId>,
    seen_on_error: Footprint,
}

impl Flow<'_> {
    pub(super) fn habits(&self) -> &Habits {
        self.known.habits.get_or_init(|| self.find_habits())
    }

    fn find_habits(&self) -> Habits {
        let program = self.program;
        let any = |test: &dyn Fn(&mpi::MpiFunction, &Call) -> bool| {
            self.mpi_calls().any(|(_, known, call)| test(known, call))
        };
        let varies = |call: &Call, position: Option<usize>| {
            position.and_then(|it| call.arguments.get(it)).is_some_and(|&it| constant(program, it).is_none())
        };
        let sets_handler = |known: &mpi::MpiFunction, call: &Call| {
            let handler = known.named("errhandler").filter(|&it| known.parameters[it].access == ParameterAccess::Value);
            let is_fatal = |&handler| matches!(&program[program.unconverted(handler)].kind, ExprKind::Int { name: Some(name), .. } if &**name == "MPI_ERRORS_ARE_FATAL");
            handler.is_some_and(|it| !call.arguments.get(it).is_some_and(is_fatal)) && known.named("file").is_none()
        };
        let may_hint_overtaking = |known: &mpi::MpiFunction, call: &Call| {
            let may_be_hint = |&key| literal(program, key).is_none_or(|key| key == mpi::OVERTAKING_HINT);
            known.is(Trait::Hints) && known.named("key").and_then(|it| call.arguments.get(it)).is_some_and(may_be_hint)
        };
        let has_own_op = self.calls_any(|known| {
            known.named("op").is_some() && known.parameters.iter().any(|it| it.access == ParameterAccess::Callback)
        });
        let calls_library = |test: &dyn Fn(FunctionId, Callee) -> bool| {
            self.library_calls().iter().any(|&(_, function)| test(function, Callee::of(program, function)))
        };
        Habits {
            has_channel: calls_library(&|it, callee| matches!(callee, Callee::Unlisted) && self.may_open_channel(it)),
            handles_errors: any(&sets_handler),
            displaces: !self.is_whole()
                || any(&|known, _| known.is(Trait::Addresses) || known.named("location").is_some()),
            registers_callbacks: any(&|known, call| {
                known.named("op").is_none() && library::registers_callback(program, known, call)
            }),
            has_own_op,
            has_type_attributes: any(&|known, call| {
                known.named("type_keyval").is_some() && library::registers_callback(program, known, call)
            }),
            completion_calls_back: any(&|known, call| {
                let may_use_own_op = has_own_op && varies(call, known.position(Role::Op));
                known.makes_request() && (may_use_own_op || library::registers_callback(program, known, call))
            }),
            allows_overtaking: any(&may_hint_overtaking)
                && any(&|known, call| varies(call, known.communicator_hints())),
        }
    }

    /// Whether the code at hand may set an error handler that lets the run go on.
    pub fn survives_errors(&self) -> bool {
        self.habits().handles_errors
    }

    /// Whether every MPI call on a communicator either succeeds or ends the job.
    pub fn errors_are_fatal(&self) -> bool {
        self.is_whole() && !self.habits().handles_errors
    }

    /// The memory that stays in use with the requests of the calls that `is_meant` accepts.
    pub(super) fn held_by_requests(&self, is_meant: fn(&mpi::MpiFunction) -> bool) -> Vec<(WayToMemory, Touch)> {
        let mut held = Vec::new();
        for (_, known, call) in self.mpi_calls().filter(|(_, known, _)| is_meant(known)) {
            let touches = library::touches(self.program, Callee::Mpi(known), call).into_iter();
            for touch in touches.filter(|touch| Some(touch.argument) != known.position(Role::Request)) {
                held.push((WayToMemory::Pointer(call.arguments[touch.argument]), touch));
                if touch.is_derived && self.habits().displaces {
                    held.push((WayToMemory::Pool(self.pointers().pools.exposed), touch));
                }
            }
        }
        held
    }

    /// The writes of all functions that code without source, or MPI, may call.
    pub(super) fn callback_effects(&self) -> Rc<Effects> {
        let find = || {
            let mut effects = Effects::default();
            for &function in &self.pointers().called_from_outside {
                effects.writes.union_with(&self.function_effects(function).writes);
            }
            Rc::new(effects)
        };
        self.known.callbacks.get_or_init(find).clone()
    }

    /// Whether an instruction, or a function that it runs, may commit a datatype.
    pub fn may_commit_datatype(&self, id: InstructionId) -> bool {
        let commits =
            |function| matches!(Callee::of(self.program, function), Callee::Mpi(known) if known.is(Trait::Commits));
        let committers = self.known.committers.get_or_init(|| self.call_graph().leading_to(commits));
        self.callees(id).iter().any(|callee| committers.contains(callee))
    }

    fn handlers(&self) -> &Handlers {
        self.known.handlers.get_or_init(|| {
            let (program, outside) = (self.program, &self.pointers().called_from_outside);
            // Without the rest of the program, every function that it can name would count.
            let is_handler =
                |&it: &FunctionId| outside.contains(&it) && (self.is_whole() || self.callers(it).is_empty());
            let handlers = || self.reachable_definitions().map(|(function, _)| function).filter(is_handler);
            let jumps = |&(_, it): &_| matches!(Callee::of(program, it), Callee::Libc(known) if known.jumps);
            let may_jump = self.library_calls().iter().any(jumps);
            let jumping = handlers().find(|&it| may_jump && self.function_effects(it).actions.any(Actions::EXIT));
            let mut seen_on_error = Footprint::default();
            for handler in handlers()
                .filter(|&it| self.habits().handles_errors && self.ending_of_function(it) != Some(Ending::Failure))
            {
                seen_on_error.union_with(&self.function_effects(handler).reads);
            }
            Handlers { jumping, seen_on_error }
        })
    }

    /// A handler of signals or of MPI's errors that may leave by `longjmp`.
    pub fn jumping_handler(&self) -> Option<FunctionId> {
        self.handlers().jumping
    }

    /// What an error handler may read that then lets the program go on.
    pub fn seen_by_error_handlers(&self) -> &Footprint {
        &self.handlers().seen_on_error
    }

    /// The memory of unlisted libraries, if other processes may share it. With `is_suspect`, any library may do that.
    pub fn foreign_memory(&self, is_suspect: bool) -> Footprint {
        let is_shared = is_suspect || self.habits().has_channel;
        Footprint::from_unsorted(is_shared.then_some((OUTSIDE, ObjectPart::Any.mask())))
    }

    /// Memory that other ranks, or MPI itself, may use with no call on this rank to show it: windows, the buffers of
    /// requests that are freed before they end, what callbacks write, and all that a call outside the table can reach.
    /// A message may be the signal that such memory is ready.
    pub fn background_memory(&self) -> &Footprint {
        self.known.background.get_or_init(|| self.find_background_memory())
    }

    fn find_background_memory(&self) -> Footprint {
        let (pointers, mut ways) = (self.pointers(), Vec::new());
        if self.calls_any(|known| known.kind == Kind::Window) {
            ways.push(WayToMemory::Pool(pointers.pools.kept));
        }
        if self.library_calls().iter().any(|&(_, function)| mpi::is_unlisted(&self.program[function].name)) {
            ways.push(WayToMemory::Pool(pointers.pools.escaped));
        }
        if self.calls_any(|known| known.kind == Kind::Request && known.is(Trait::Frees)) {
            ways.extend(self.held_by_requests(mpi::MpiFunction::makes_request).into_iter().map(|(way, _)| way));
        }
        let mut memory = Footprint::default();
        ways.into_iter().for_each(|way| memory.union_with(&Footprint::new(&self.reached(way), ObjectPart::Any)));
        if self.habits().registers_callbacks || self.habits().completion_calls_back {
            memory.union_with(&self.callback_effects().writes);
        }
        memory
    }
}
