//! Functions of the program that MPI calls. They are never run: what they may change becomes unknown.

use super::Signature;
use crate::evaluate::doubt::DoubtId;
use crate::evaluate::library::Invocation;
use crate::evaluate::machine::Machine;
use crate::evaluate::survey::holds_pointer;
use crate::evaluate::target::ObjectId;
use crate::evaluate::value::{Scalar, Value};
use crate::ir::{FunctionId, Variable};
use crate::mpi::{self, Role};

impl Machine<'_> {
    /// Whether one of the static objects is a variable of the program's own that passes the test.
    fn any_variable(&self, objects: &[ObjectId], test: impl Fn(&Variable) -> bool) -> bool {
        let variables = objects.iter().filter_map(|object| self.setting.survey.variable(*object));
        variables.map(|it| &self.program[it]).any(|it| !self.program.sources.is_system(it.span) && test(it))
    }

    /// An error handler runs only where a call fails, and a reduction's function only in reductions.
    pub(super) fn register_callback(&mut self, it: &Invocation, signature: &Signature, pointer: &Value) {
        let (program, why) = (self.program, self.doubt_in(it, "registers a function that MPI may call at any time"));
        let (is_op, is_handler) = (signature.call.named("op").is_some(), signature.call.named("errhandler").is_some());
        let functions: Vec<_> = pointer.stored().iter().flat_map(|&pointer| self.functions_at(pointer)).collect();
        for function in functions {
            if is_handler {
                self.registry.errors.handlers.insert(function);
            } else if program[function].definition().is_some() && !self.admit_function(it, function, is_op, why) {
                return;
            }
        }
    }

    /// The function may run at any time from now on. Tells whether evaluation goes on.
    pub fn admit_callback(&mut self, it: &Invocation, function: FunctionId, why: DoubtId) -> bool {
        self.admit_function(it, function, false, why)
    }

    /// The static variables that the function assigns are unknown from now on. If it may do more, evaluation ends.
    fn admit_function(&mut self, it: &Invocation, function: FunctionId, is_op: bool, why: DoubtId) -> bool {
        let (program, footprint) = (self.program, self.footprint(function));
        let keeps_pointer = self.any_variable(&footprint.assigned, |it| holds_pointer(program, it.ty));
        let goes_far = footprint.writes_through_pointers || footprint.calls_through_pointers;
        if self.setting.survey.talks(function) || keeps_pointer || goes_far && !is_op {
            self.give_up(&it.group, why);
            self.held.push(it.ranks().clone());
            return false;
        }
        let leads_on = |it: &Variable| holds_pointer(program, it.ty) || it.address_taken && !it.qualifiers.constant;
        if goes_far && (footprint.left_out.is_some() || self.any_variable(&footprint.named, leads_on)) {
            self.registry.far_reaching_ops.insert(function);
        }
        footprint.assigned.iter().for_each(|&object| self.space.memory.expose(object, Scalar::unknown(why)));
        true
    }

    /// Applies what a reduction's function may do outside its buffers. Tells whether evaluation goes on.
    pub(super) fn run_own_ops(&mut self, it: &Invocation, signature: &Signature) -> bool {
        let is_predefined = |op: &Scalar| op.number().ok().and_then(mpi::predefined_op).is_some();
        if self.registry.far_reaching_ops.is_empty() || signature.get(it, Role::Op).stored().iter().all(is_predefined) {
            return true;
        }
        if signature.call.makes_request() {
            self.stop_at(it, "may run, at some later time, a function that changes more than its buffers");
            return false;
        }
        let why = self.doubt_in(it, "may run a function that changes more than its buffers");
        for function in self.registry.far_reaching_ops.clone() {
            self.skip_call(&it.group, function, &[], why);
        }
        true
    }
}
