//! A poll that the program repeats until it succeeds, and does nothing in between. It is the same as a wait.

use crate::evaluate::code::{CodeOp, effects_of};
use crate::evaluate::execution::{Invocation, Stage};
use crate::evaluate::mpi::Mpi;
use crate::evaluate::mpi::signature::Signature;
use crate::evaluate::values::Value;
use crate::mpi::{Kind, Quantity};

/// The most operations between two polls.
const LONGEST_SPIN: usize = 32;
const PAUSES: [&str; 3] = ["sleep", "usleep", "sched_yield"];

impl Mpi<'_, '_> {
    /// Makes a test or a probe wait if that is what the loop around it does. Tells whether it did.
    pub fn spin(&mut self, it: &Invocation, signature: &Signature) -> bool {
        let flag = signature.named(it, "flag");
        match signature.call.kind {
            // Only a probe that spins has to wait.
            Kind::Probe { matched, .. }
                if matches!(it.group.stage, Stage::Resumed(_)) || self.comes_straight_back(it, &flag) =>
            {
                if matched {
                    self.probe_matched(it, signature)
                } else {
                    self.probe(it, signature)
                }
            }
            Kind::Test(quantity @ (Quantity::One | Quantity::All)) if self.comes_straight_back(it, &flag) => {
                self.complete(it, signature, quantity, false)
            }
            _ => return false,
        }
        self.run.space.store(it.ranks(), &flag, 4, Value::int(1));
        true
    }

    /// Whether all the ranks make this very call again if it fails, having only tested values and paused.
    fn comes_straight_back(&mut self, it: &Invocation, flag: &Value) -> bool {
        let (code, program) = (self.run.frames[it.group.frame].code.clone(), self.run.program);
        if self.survives_errors() || it.call.direct.is_none() || code.loops_at(it.group.pc).next().is_none() {
            return false;
        }
        // A failing call changes the status, on which the way back must then not depend.
        let why = self.run.doubt_in(it, "depends on when messages arrive");
        self.spoil_statuses(it, &self.signature_of(it), why);
        self.run.space.store(it.ranks(), flag, 4, Value::int(0));
        let mut pc = it.group.pc + 1;
        for _ in 0..LONGEST_SPIN {
            pc = match &code.ops[pc as usize] {
                _ if pc == it.group.pc => return true,
                CodeOp::Jump(target) => *target,
                CodeOp::Header(_) => pc + 1,
                CodeOp::Branch { condition, arms, .. } => match self.run.evaluate(&it.group, condition) {
                    Value::Same(condition) if condition.doubt().is_none() => arms[usize::from(condition.bits == 0)],
                    _ => return false,
                },
                CodeOp::Call(call)
                    if call.result.is_none()
                        && call.direct.is_some_and(|callee| {
                            effects_of(program, callee).is_some() && PAUSES.contains(&&*program[callee].name)
                        }) =>
                {
                    pc + 1
                }
                _ => return false,
            };
        }
        false
    }
}
