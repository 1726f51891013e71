//! The calls in a skim: of the program's functions, of MPI and of the C library.

use std::rc::Rc;

use super::flow::{SkimState, parts_ranks};
use super::origins::Origin;
use super::{NOMINAL_TURNS, Refusal, Skim, Skimmed, SkimmedCall, Visit, VisitId};
use crate::evaluate::code::{Argument, CallOp, Code, Destination, Formula, effects_of};
use crate::evaluate::execution::{CallPath, Group, Invocation, Stage};
use crate::evaluate::machine::Machine;
use crate::evaluate::machine::join::{JoinedWord, Joiner};
use crate::evaluate::machine::library::Routine;
use crate::evaluate::values::{Scalar, Shape, Target, Value, Word};
use crate::ir::{Body, FunctionId};
use crate::mpi::{Kind, LibcArgument, MpiFunction, Role};
use crate::traffic::Ranks;

const DEEPEST_CALL: usize = 60;

impl Machine<'_> {
    /// Gives an estimate of the messages that the call sends, if it may return.
    pub(super) fn skim_any_call(&mut self, skim: &mut Skim, group: &Group, call: &Rc<CallOp>) -> Skimmed<Option<u64>> {
        self.run.current_call = call.span;
        let arguments: Vec<Value> = call.arguments.iter().map(|it| self.run.evaluate(group, &it.value)).collect();
        if let Some(function) = call.direct {
            return self.skim_callee(skim, group, call, function, arguments);
        }
        let pointer = self.run.evaluate(group, &call.callee);
        let pointer = self.run.for_all_ranks(&pointer, skim.why);
        let (functions, doubts) = (self.run.space.functions_at(pointer), &self.run.space.doubts);
        let leads_outside = |why| doubts.targets(why).last().is_some_and(|it| it.0 == Target::Outside);
        if functions.is_empty() || pointer.doubt().is_some_and(leads_outside) {
            return Err(Refusal);
        }
        let (mut messages, mut results) = (None, Vec::new());
        for &function in &functions {
            let before = self.run.frames[group.frame].slots.clone();
            let Some(sent) = self.skim_callee(skim, group, call, function, arguments.clone())? else { continue };
            messages = messages.max(Some(sent));
            if let (Some(Destination::Slot(slot, _)), [_, _, ..]) = (&call.result, &functions[..]) {
                let after = std::mem::replace(&mut self.run.frames[group.frame].slots, before);
                let result = after[*slot as usize].read(&group.ranks);
                results.push(self.lost(skim, &result).at(0));
            }
        }
        let result = results.into_iter().reduce(|sum, it| self.run.space.doubts.join_whole(sum, it, skim.why));
        if let (Some(Destination::Slot(slot, _)), Some(result)) = (&call.result, result) {
            self.run.set_slot(group.frame, &group.ranks, *slot, result.into());
        }
        Ok(messages)
    }

    fn skim_callee(
        &mut self,
        skim: &mut Skim,
        group: &Group,
        call: &Rc<CallOp>,
        function: FunctionId,
        arguments: Vec<Value>,
    ) -> Skimmed<Option<u64>> {
        match self.run.program[function].body {
            Body::Defined(_) => self.skim_function(skim, group, call, function, arguments),
            Body::External => self.skim_library(skim, group, call, function, arguments),
            Body::Opaque { .. } => Err(Refusal),
        }
    }

    fn skim_function(
        &mut self,
        skim: &mut Skim,
        group: &Group,
        call: &CallOp,
        function: FunctionId,
        arguments: Vec<Value>,
    ) -> Skimmed<Option<u64>> {
        let code = self.code(function, call.threading);
        let shapes = call.arguments.iter().map(|it| it.shape);
        if code.further.is_some() || !shapes.eq(code.parameters.iter().map(Destination::shape)) {
            return Err(Refusal);
        }
        let origin = |(it, value): (&Argument, &Value)| self.origin(skim, group, &it.value, value, it.shape);
        let origins: Vec<Origin> = call.arguments.iter().zip(&arguments).map(origin).collect();
        let visit = self.visit_for(skim, group, call, (function, &code), arguments)?;
        for (index, origin) in origins.into_iter().enumerate() {
            skim.define(group, (visit, code.slots + index as u32), origin);
        }
        if skim.visits[visit].sweep < skim.sweep {
            self.begin_visit(skim, visit, &code)?;
        }
        let is_open = skim.stack.contains(&visit);
        let visited = &mut skim.visits[visit];
        visited.is_reentered |= is_open;
        let messages =
            if is_open { NOMINAL_TURNS * u64::from(self.run.setting.survey.talks(function)) } else { visited.messages };
        let Some(result) = visited.result.as_ref().map(|result| result.read(&group.ranks)) else { return Ok(None) };
        if let Some(to) = &call.result {
            let (result, origin) = match &code.result {
                Some(from) if from.shape() != to.shape() => return Err(Refusal),
                _ if result.is_plain() => (result.clone(), Origin::Known(result)),
                Some(Destination::Slot(slot, _)) => (result, Origin::Variable((visit, *slot))),
                _ => (result, Origin::Unknown),
            };
            let is_numeric = self.run.frames[group.frame].code.numeric_copies.binary_search(&group.pc).is_ok();
            self.assign_weakly(skim, group, to, result, origin, is_numeric);
        }
        Ok(Some(messages))
    }

    /// The visit for those arguments, or for some that allow more.
    fn visit_for(
        &mut self,
        skim: &mut Skim,
        group: &Group,
        call: &CallOp,
        (function, code): (FunctionId, &Rc<Code>),
        arguments: Vec<Value>,
    ) -> Skimmed<VisitId> {
        let frames = &self.run.frames;
        let earlier = skim.stack[1..].iter().rev().map(|&it| &skim.visits[it]);
        let earlier = earlier.into_iter().find(|it| frames[it.frame].function == Some(function));
        // Activations would share their locals, whose addresses would then seem to be equal.
        if skim.stack.len() > DEEPEST_CALL || earlier.is_some() && !code.locals.is_empty() {
            return Err(Refusal);
        }
        let parts_ranks = parts_ranks(code, self.run.setting.survey.talks(function));
        let ranks = earlier.map_or(if parts_ranks { &group.ranks } else { &skim.ranks }, |it| &it.ranks).clone();
        let mut kept = Vec::new();
        for (index, value) in arguments.into_iter().enumerate() {
            let before = earlier.map(|it| &it.arguments[index]);
            let is_float = call.arguments[index].shape.is_some_and(Shape::is_floating);
            kept.push(match (before, &value) {
                (Some(before), Value::Same(_)) if *before == value => value,
                (Some(before), _) => {
                    let [before, value] = [before, &value].map(|it| self.lost(skim, it).at(0));
                    self.run.space.doubts.join_whole(before, value, skim.why).into()
                }
                (None, _) if is_float => Value::unknown(skim.why),
                (None, Value::Each(_)) if !parts_ranks => self.lost(skim, &value),
                (None, _) => self.plainly(skim, value),
            });
        }
        self.run.space.meter.spend(20);
        let alike = skim.index.entry((function, kept.iter().map(|it| it.at(0)).collect())).or_default();
        let is_it =
            |it: &Visit| it.ranks == ranks && it.arguments == kept && Rc::ptr_eq(&self.run.frames[it.frame].code, code);
        if let Some(&visit) = alike.iter().find(|&&it| is_it(&skim.visits[it])) {
            return Ok(visit);
        }
        // Allocations are told apart by their last call alone, so that pointers have few targets.
        let caller = self.run.contexts.intern(CallPath { call: None, function: self.run.frames[group.frame].function });
        let context =
            self.run.contexts.intern(CallPath { call: Some((caller, call.instruction)), function: Some(function) });
        let frame = self.run.frames.open(Some(function), code.clone(), None, context, Scalar::ZERO);
        alike.push(skim.visits.len());
        skim.visits.push(Visit::new(frame, ranks, kept));
        Ok(skim.visits.len() - 1)
    }

    fn begin_visit(&mut self, skim: &mut Skim, visit: VisitId, code: &Code) -> Skimmed<()> {
        skim.visits[visit].sweep = skim.sweep;
        skim.stack.push(visit);
        let Visit { frame, ref ranks, ref arguments, .. } = skim.visits[visit];
        let (group, arguments) =
            (Group { ranks: ranks.clone(), frame, pc: 0, stage: Stage::Fresh, operations: 0 }, arguments.clone());
        self.run.frames[frame].slots =
            vec![Word::Same(Scalar::unknown(self.run.space.doubts.unset)); code.slots as usize];
        for ((index, parameter), value) in code.parameters.iter().enumerate().zip(arguments) {
            let origin = Origin::Variable((visit, code.slots + index as u32));
            self.assign_weakly(skim, &group, parameter, value, origin, false);
        }
        let entry = SkimState { ranks: group.ranks.clone(), slots: self.run.frames[frame].slots.clone() };
        if let Some(end) = self.skim_body(skim, code, 0, entry)? {
            self.run.frames[frame].slots = end.slots;
            let value = code.result.as_ref().map_or(Value::int(0), |result| self.run.evaluate(&group, &result.read()));
            let value = self.plainly(skim, value);
            self.note_result(skim, visit, &group.ranks, &value);
        }
        skim.stack.pop();
        Ok(())
    }

    fn note_result(&mut self, skim: &mut Skim, visit: VisitId, ranks: &Ranks, value: &Value) {
        let (space, visited) = (&mut self.run.space, &mut skim.visits[visit]);
        let mut result = Word::Same(value.at(0)).with(ranks, space.world, value);
        let mut joiner = Joiner::new(&mut space.doubts, space.world, ranks, ranks, skim.why);
        if let Some(earlier) = visited.result.as_ref().filter(|_| visited.is_reentered) {
            result = joiner.join(&result, earlier, JoinedWord::Slot).unwrap_or(result);
        }
        skim.is_stale |= visited.is_reentered && (visited.result.is_none() || joiner.is_wider);
        visited.result = Some(result);
    }

    /// A model is given unknown pointers, so whatever it writes through them replaces nothing.
    fn skim_library(
        &mut self,
        skim: &mut Skim,
        group: &Group,
        call: &Rc<CallOp>,
        function: FunctionId,
        arguments: Vec<Value>,
    ) -> Skimmed<Option<u64>> {
        self.run.space.meter.spend(10);
        let effects = effects_of(self.run.program, function);
        if effects.is_some_and(|it| it.argument(0) == LibcArgument::Freed) {
            arguments.iter().take(1).for_each(|block| self.run.note_perhaps_freed(block));
        }
        let is_pointer = |index: usize| call.arguments[index].shape.is_none_or(|it| it == Shape::Pointer);
        let vague =
            |(index, it): (usize, &Value)| match is_pointer(index) || it.stored().iter().any(|it| it.is_address()) {
                true => self.vague(skim, it),
                false => self.plainly(skim, it.clone()),
            };
        let vague = arguments.iter().enumerate().map(vague).collect();
        let mut it = Invocation { group: group.clone(), call: call.clone(), function, arguments: vague };
        match &call.result {
            Some(Destination::Scalar(address, shape)) => {
                let address = self.run.evaluate(group, address);
                let address = Formula::Constant(self.lost(skim, &address).at(0));
                it.call = Rc::new(CallOp { result: Some(Destination::Scalar(address, *shape)), ..CallOp::clone(call) });
            }
            Some(Destination::Aggregate(..)) => return Err(Refusal),
            _ => {}
        }
        let messages = match self.routine(function) {
            _ if effects.is_some_and(|it| it.takes_status) => {
                let is_failure = |status: &Scalar| status.is_plain() && status.bits as u8 != 0;
                skim.may_exit |= !it.argument(0).stored().iter().all(is_failure);
                None
            }
            Routine::Mpi(known) => self.skim_mpi(skim, &it, known, &arguments)?,
            Routine::Libc(routine) if self.libc.call_vaguely(&mut self.run, &it, routine) => Some(0),
            Routine::Libc(_) | Routine::Builtin(_) => return Err(Refusal),
        };
        if let Some(to @ Destination::Slot(..)) = &call.result {
            let value = self.run.evaluate(group, &to.read());
            let origin = if value.is_plain() { Origin::Known(value.clone()) } else { Origin::Unknown };
            self.assign_weakly(skim, group, to, value, origin, false);
        }
        Ok(messages)
    }

    /// `exact` are the arguments as the program gives them.
    fn skim_mpi(
        &mut self,
        skim: &mut Skim,
        it: &Invocation,
        known: &'static MpiFunction,
        exact: &[Value],
    ) -> Skimmed<Option<u64>> {
        if matches!(known.kind, Kind::Abort | Kind::Finalize) {
            skim.may_exit |= known.kind == Kind::Finalize;
            return Ok(None);
        }
        if let [Value::Same(communicator), address] = exact
            && let Some(answer) = self.mpi.rank_or_size(&mut self.run, it.ranks(), known, *communicator)
        {
            self.store_weakly(skim, &it.group, address, Shape::INT, answer.clone(), Origin::Known(answer));
            self.run.set_result(it, Value::int(0), Some(Shape::INT));
            return Ok(Some(0));
        }
        if !skim.talks && self.run.setting.survey.talks(it.function)
            || !self.mpi.skim(&mut self.run, &mut self.scheduler, it, known, skim.why)
        {
            return Err(Refusal);
        }
        let destination = known
            .position(Role::Destination)
            .and_then(|position| it.call.arguments.get(position).zip(exact.get(position)));
        let destination =
            destination.map(|(argument, value)| self.origin(skim, &it.group, &argument.value, value, argument.shape));
        let messages = destination.is_some().into();
        if destination.is_some() || matches!(known.kind, Kind::Collective(..)) {
            skim.calls.push(SkimmedCall { it: it.clone(), destination });
        }
        Ok(Some(messages))
    }
}
