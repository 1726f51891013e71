//! Runs the program's own function of a reduction, on one member and over what all the members supply.

use std::rc::Rc;

use super::Machine;
use crate::evaluate::code::{Argument, CallOp, Code, CodeOp, Fate, Formula};
use crate::evaluate::execution::{Group, Invocation};
use crate::evaluate::mpi::{Data, OwnReduction};
use crate::evaluate::values::{DoubtId, Scalar, Shape};
use crate::ir::{FunctionId, Storage, VariableId};

impl Machine<'_> {
    /// A function that is said to commute is tried in both directions, since it often does not where values tie.
    pub fn reduce(&mut self, it: &Invocation, reduction: &OwnReduction, why: DoubtId) -> Option<()> {
        self.is_exact_operator(reduction.operator.function).then_some(())?;
        let members = 0..reduction.supplies.len();
        let ordered = self.fold(it, reduction, &mut members.clone().rev())?;
        let reversed = match reduction.operator.commutes {
            true => self.fold(it, reduction, &mut members.clone())?,
            false => ordered.clone(),
        };
        self.mpi.deliver_reduced(&mut self.run, &mut self.scheduler, reduction, [ordered, reversed], why);
        Some(())
    }

    /// Whether it rounds nothing, and gives the same result whichever rank runs it.
    fn is_exact_operator(&mut self, function: FunctionId) -> bool {
        let (program, survey, footprint) = (self.run.program, &self.run.setting.survey, self.footprint(function));
        let is_literal = |it: VariableId| matches!(program[it].storage, Storage::Literal(_));
        let names_only_literals = footprint.named.iter().all(|&object| survey.variable(object).is_some_and(is_literal));
        let may_stray = footprint.is_entangled || footprint.calls_through_pointers || footprint.is_opaque;
        names_only_literals && !may_stray && !footprint.rounds && !footprint.may_exit
    }

    /// Each member's supply is the left operand of those that come before it in `members`.
    fn fold(
        &mut self,
        it: &Invocation,
        reduction: &OwnReduction,
        members: &mut dyn Iterator<Item = usize>,
    ) -> Option<Data> {
        let mut sum = reduction.supplies[members.next()?].clone();
        for member in members {
            let operands = self.mpi.lay_operands(&mut self.run, &mut self.scheduler, it, reduction, member, &sum);
            self.call_back(it, reduction.operator.function, &operands.pointers())?;
            sum = self.mpi.take_result(&mut self.run, &mut self.scheduler, it, reduction, operands);
        }
        Some(sum)
    }

    /// Runs a function that does not communicate, from inside a library's call. `None` if it does not return.
    fn call_back(&mut self, it: &Invocation, function: FunctionId, pointers: &[Scalar]) -> Option<()> {
        let argument = |&it: &Scalar| Argument { value: Formula::Constant(it), shape: Some(Shape::Pointer), bytes: 8 };
        let arguments = pointers.iter().map(argument).collect();
        let call = CallOp { direct: Some(function), arguments, result: None, named: None, ..(*it.call).clone() };
        let code = Code {
            ops: vec![CodeOp::Call(call.into()), CodeOp::Exit],
            fates: vec![Fate::Returns; 2],
            meetings: vec![Some(1), None],
            talk_follows: vec![true; 2],
            ..Code::default()
        };
        let (caller, unset) = (&self.run.frames[it.group.frame], Scalar::unknown(self.run.space.doubts.unset));
        let (function, context, place) = (caller.function, caller.context, (it.group.frame, it.group.pc));
        let frame = self.run.frames.open(function, Rc::new(code), Some(place), context, unset);
        let returned = self.explore(vec![Group { frame, ..it.group.at(it.ranks().clone(), 0) }], Some(1), None, None);
        self.run.frames.leave(frame, 0, &mut self.run.space.memory);
        returned.map(drop)
    }
}
