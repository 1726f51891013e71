//! Expands calls in place. What cannot be expanded may touch, from any processor, whatever its syntax allows.

use std::mem::replace;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::effects::{SyntacticEffects, calls_back};
use super::symbols::{UnknownCause, UnknownReason};
use super::{ActiveCall, AffineValue, AffineWalker, Executor, JumpDestination, PendingJump, SymbolicLoop, Trips};
use crate::decompose::constraints::{Affine, Condition};
use crate::decompose::references::{bulk, is_users};
use crate::flow::{Ending, IrregularJumps, is_left_out, library_ending};
use crate::ir::{Call, FunctionId, InstructionId, Span, Storage};
use crate::mpi::{Computation, Control, LibcResult, libc_effects};

impl AffineWalker<'_> {
    pub(super) fn call(&mut self, id: InstructionId, call: &Call) {
        let (program, span) = (self.program, self.program[id].span);
        let callee = self.value(call.callee);
        let arguments: Vec<AffineValue> = call.arguments.iter().map(|&argument| self.value(argument)).collect();
        let result = match callee {
            AffineValue::Function(function) if is_users(program, function) => {
                self.path.push(id);
                let result = self.enter(function, arguments, span);
                self.path.pop();
                result
            }
            AffineValue::Function(function) => self.library(function, call, arguments, span),
            _ => self.cover(
                self.passed_around.clone(),
                UnknownCause::other(span, "the function that is called here is not known"),
            ),
        };
        if let Some(place) = call.result.filter(|_| self.is_reached) {
            self.assign(place, result);
        }
    }

    /// `span` is that of the call.
    pub(super) fn enter(&mut self, function: FunctionId, arguments: Vec<AffineValue>, span: Span) -> AffineValue {
        let program = self.program;
        let definition = match program[function].definition() {
            None => Err("the function that is called here could not be read"),
            Some(_) if self.frames.iter().any(|frame| frame.function == function) => Err("this call is recursive"),
            Some(definition) if !IrregularJumps::of(program, &self.parents, definition).is_empty() => {
                Err("the function jumps backwards or into a loop")
            }
            Some(definition) => Ok(definition),
        };
        self.frames.push(ActiveCall { function, counted: FxHashSet::default(), first_access: self.accesses.len() });
        let result = match definition {
            Ok(definition) => {
                for (&parameter, argument) in definition.parameters.iter().zip(arguments) {
                    self.store(parameter, argument);
                }
                let result = self.enclosed(|walker, pending| {
                    walker.region(definition.root);
                    walker.arrive(JumpDestination::Return, pending, span)
                });
                definition
                    .parameters
                    .iter()
                    .chain(&definition.locals)
                    .for_each(|local| _ = self.state.values.remove(local));
                result.unwrap_or(AffineValue::Unknown(UnknownCause { span, reason: UnknownReason::Result(function) }))
            }
            Err(why) => self.cover(vec![function], UnknownCause::other(span, why)),
        };
        self.frames.pop();
        result
    }

    /// Stands in for any calls of these functions.
    pub(super) fn cover(&mut self, functions: Vec<FunctionId>, doubt: UnknownCause) -> AffineValue {
        let mut effects = self.effects_of(None, functions);
        effects.assigned.retain(|&variable| matches!(self.program[variable].storage, Storage::Static { .. }));
        self.apply_effects(&effects, doubt);
        AffineValue::Unknown(doubt)
    }

    pub(super) fn apply_effects(&mut self, effects: &SyntacticEffects, doubt: UnknownCause) {
        let outer = replace(&mut self.executor, Executor::Any(doubt));
        for (&array, writes) in effects.arrays.iter().flat_map(|array| [(array, false), (array, true)]) {
            self.record_any_element(array, doubt, doubt.span, writes);
        }
        self.executor = outer;
        effects.assigned.iter().for_each(|&variable| self.store(variable, AffineValue::Unknown(doubt)));
        if effects.may_exit {
            let (exits, mut state) = (self.symbols.unknown_condition(doubt), self.state.clone());
            self.state.guard.push(exits.negated());
            state.guard.push(exits);
            self.jumps.push(PendingJump { target: JumpDestination::Exit, state, result: None });
        }
    }

    fn library(&mut self, function: FunctionId, call: &Call, arguments: Vec<AffineValue>, span: Span) -> AffineValue {
        let name = &self.program[function].name;
        let effects = libc_effects(name);
        if effects.is_some_and(|effects| effects.jumps) {
            self.give_up(span, "`setjmp` and `longjmp` cannot be followed");
        }
        if matches!(Control::of(name), Some(Control::Forks | Control::Replaces)) {
            self.give_up(span, "another thread or program cannot be followed");
        }
        if calls_back(self.program, function, call) {
            self.cover(
                self.passed_around.clone(),
                UnknownCause::other(span, "the library calls back an unknown number of times"),
            );
        }
        if is_left_out(self.program, function) {
            let why =
                "the function that is called here is in none of the files, and may use any variable that they export";
            self.cover(vec![function], UnknownCause::other(span, why));
        }
        if let Some(bulk) = bulk(self.program, call) {
            let bytes = self.sum(arguments[2].clone(), span);
            if bulk == Computation::Copy {
                self.sweep(&arguments[1], &bytes, span, false);
            }
            self.sweep(&arguments[0], &bytes, span, true);
            return arguments[0].clone();
        }
        let result = effects.map(|effects| effects.result);
        let status = if let Some(AffineValue::Int(status)) = arguments.first() { status.as_constant() } else { None };
        match library_ending(self.program, function, status) {
            Some(Ending::Exit) => self.jump(JumpDestination::Exit, None),
            Some(Ending::Failure) => self.is_reached = false,
            None => {}
        }
        match (effects.and_then(|effects| effects.computes), &arguments[..], result) {
            (Some(Computation::Magnitude), [AffineValue::Int(value)], _) => AffineValue::Int(self.symbols.choice(
                self.symbols.not_negative(value.clone()),
                value.clone(),
                -value.clone(),
            )),
            (Some(Computation::First), [value, ..], _) => value.clone(),
            (.., Some(LibcResult::Static)) => AffineValue::Elsewhere,
            (.., Some(LibcResult::New)) => {
                self.allocations += 1;
                AffineValue::Allocation(self.allocations)
            }
            _ => AffineValue::Unknown(UnknownCause { span, reason: UnknownReason::Result(function) }),
        }
    }

    /// One access to each element in a run of bytes.
    fn sweep(&mut self, start: &AffineValue, bytes: &Affine, span: Span, writes: bool) {
        let AffineValue::Into(array, offset) = start else {
            self.record(Self::location_of(start.clone()), span, writes);
            return;
        };
        let turn = self.symbols.turn();
        let step = Affine::from(turn) * self.mapping.arrays[*array].element_bytes;
        let condition = Condition::NotNegative(bytes.clone() - step.clone() + -1);
        self.loops.push(Rc::new(SymbolicLoop { span, turn, condition, trips: Trips::Varying }));
        self.record(Self::location_of(AffineValue::Into(*array, offset.clone() + step)), span, writes);
        self.loops.pop();
    }
}
