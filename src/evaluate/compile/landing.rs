//! A library that is given `longjmp` may leave any later call by it, as libpng does on an error. In the function that
//! calls `setjmp`, each such call is therefore followed by a branch back, which makes a loop of what lies between.

use super::{CodeCompiler, JumpMark};
use crate::evaluate::code::{CallOp, CodeOp, Destination, Formula, effects_of};
use crate::ir::{Body, FunctionId, Span};
use crate::mpi::{self, LibcResult};

/// The point after a call of `setjmp`.
#[derive(Clone)]
pub(super) struct Landing {
    /// The loop that starts there, and the mark of its header.
    opened: (usize, JumpMark),
    result: Option<Destination>,
}

impl CodeCompiler<'_> {
    /// Comes right after the call.
    pub(super) fn follow_jumps(&mut self, call: &CallOp) {
        let program = self.program;
        let is_of_library = |it: &FunctionId| matches!(program[*it].body, Body::External);
        let Some(callee) = call.direct.filter(is_of_library).filter(|_| self.survey.lends_longjmp) else { return };
        match effects_of(program, callee) {
            Some(effects) if effects.jumps && effects.result != LibcResult::Never => self.open_landing(call),
            None if mpi::lookup(&program[callee].name).is_none() => {
                self.code.followed_jumps.push(self.here() - 1);
                self.landings.clone().into_iter().for_each(|landing| self.may_land(landing, call.span));
            }
            _ => {}
        }
    }

    fn open_landing(&mut self, call: &CallOp) {
        self.code.has_landing = true;
        // In a loop, a call that stands before it may come after it.
        let is_passed_once = self.continues.is_empty() && self.label_loops.is_empty();
        match self.statement.filter(|_| is_passed_once) {
            Some(region) => {
                let opened = self.open_loop(region, None);
                self.landings.push(Landing { opened, result: call.result.clone() });
            }
            None => self.has_stray_landing = true,
        }
    }

    fn may_land(&mut self, Landing { opened: (index, header), result }: Landing, span: Span) {
        let unknown = || Formula::Unmodelled { what: "a library's jump on an error", span, operands: Vec::new() };
        let onward = self.new_mark();
        self.require(unknown(), onward, span);
        result.into_iter().for_each(|result| self.assign(result, unknown(), span));
        self.emit(CodeOp::Jump(header));
        self.code.loops[index].range.end = self.here();
        self.place(onward);
    }
}
