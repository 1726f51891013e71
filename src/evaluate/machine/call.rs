//! Calls of the program's own functions, and returns from them.

use std::rc::Rc;

use super::{Machine, Stepped};
use crate::evaluate::code::{CallOp, Code, CodeOp, FurtherArgument};
use crate::evaluate::execution::{ActivationId, CallPath, Group, Recursion, Stage};
use crate::evaluate::memory::ObjectKind;
use crate::evaluate::values::{DoubtId, Reason, Scalar, Shortcut, Subgroup, Target, Value};
use crate::ir::{Body, FunctionId};

/// Calls nested more deeply than this are not followed.
const DEEPEST_CALL: u32 = 4000;
/// The effort that a recursion which does not communicate may take before the rest of it is skipped.
const RECURSION_ALLOWANCE: u64 = 100_000;

impl Machine<'_> {
    pub fn call(&mut self, group: &mut Group, call: &Rc<CallOp>) -> Stepped {
        let function = match (group.stage, call.direct) {
            (Stage::Chosen(function) | Stage::Resumed(function), _) | (_, Some(function)) => function,
            (Stage::Fresh, None) => return self.choose_callee(group, call),
        };
        let is_own = self.run.setting.survey.talks(function) && self.run.program[function].definition().is_some();
        if is_own
            && group.stage == Stage::Fresh
            && self.skim_call(group, Shortcut::Payload(call.instruction), call.span)
        {
            return Stepped::Onward;
        }
        let arguments: Vec<Value> = call.arguments.iter().map(|it| self.run.evaluate(group, &it.value)).collect();
        self.run.current_call = call.span;
        let program = self.run.program;
        let refusal = match &program[function].body {
            Body::External => return self.call_library(group, call, function, arguments),
            Body::Opaque { reason } => {
                let what = format!("`{}` could not be analysed: {reason}", program[function].name);
                Err(self.run.space.doubts.because(Reason::new(what, Some(program[function].span))))
            }
            Body::Defined(_) if self.skips_sort(group, call, function, &arguments) => {
                *group = group.at(group.ranks.clone(), group.pc + 1);
                return Stepped::Onward;
            }
            Body::Defined(_) => self.admit(group, call, function),
        };
        match refusal {
            Ok(recursion) => self.enter(group, call, function, arguments, recursion),
            Err(why) => {
                let result = self.skip_call(group, function, &arguments, why);
                call.result.iter().for_each(|to| self.run.assign(group, to, Value::unknown(result)));
                *group = group.at(group.ranks.clone(), group.pc + 1);
            }
        }
        Stepped::Onward
    }

    fn choose_callee(&mut self, group: &mut Group, call: &Rc<CallOp>) -> Stepped {
        let pointer = self.run.evaluate(group, &call.callee);
        let (mut sure, mut arms, mut why) = (Vec::new(), Vec::new(), None);
        for (pointer, part) in Subgroup::by_value(&group.ranks, &pointer) {
            let functions = self.run.space.functions_at(pointer);
            let chosen = |&function: &FunctionId| Group {
                stage: Stage::Chosen(function),
                ..group.at(part.ranks.clone(), group.pc)
            };
            let doubt = pointer.doubt().unwrap_or(self.run.space.doubts.undefined);
            let leads_outside = self.run.space.doubts.targets(doubt).last().is_some_and(|it| it.0 == Target::Outside);
            if functions.is_empty() || leads_outside {
                let step = || Reason::new("the function that is called here depends on it", Some(call.span));
                let why = self.run.space.doubts.link(doubt, call.span, step);
                let lost = group.at(part.ranks, group.pc);
                // It may be one of MPI's own that `dlsym` found, in a program with no other send.
                let own = self.own_site(&lost);
                self.record_anything(&lost.ranks, &[], own, why);
                self.give_up(&lost, why);
            } else if functions.len() == 1 {
                sure.extend(functions.iter().map(chosen));
            } else {
                arms.extend(functions.iter().map(chosen));
                let doubt = self.run.space.doubts.bare(doubt);
                self.run.space.doubts.mix_into(&mut why, doubt);
            }
        }
        match why {
            Some(why) => Stepped::Fork { sure, arms, why },
            None if sure.len() == 1 && sure[0].ranks.len() == group.ranks.len() => {
                group.stage = sure[0].stage;
                self.call(group, call)
            }
            None => Stepped::Parts(sure),
        }
    }

    fn earlier_activation(&self, group: &Group, function: FunctionId) -> Option<ActivationId> {
        let frames = &self.run.frames;
        let mut stack = frames.stack(group.frame, group.pc).map(|it| it.0);
        self.run
            .setting
            .survey
            .is_recursive(function)
            .then(|| stack.find(|&it| frames[it].function == Some(function)))?
    }

    /// Decides whether a call is followed.
    fn admit(&mut self, group: &Group, call: &CallOp, function: FunctionId) -> Result<Recursion, DoubtId> {
        let (survey, frames) = (&self.run.setting.survey, &self.run.frames);
        let (talks, effort) = (survey.talks(function), self.run.space.meter.effort);
        if !talks && self.run.is_summarising() && self.run.is_far_over_budget() {
            return Err(self.run.budget_doubt(Some(call.span)));
        }
        if frames[group.frame].depth >= DEEPEST_CALL {
            let what = format!("calls are nested more than {DEEPEST_CALL} deep, which is the limit");
            return Err(self.run.space.doubts.because(Reason::new(what, Some(call.span))));
        }
        let Some(earlier) = self.earlier_activation(group, function).map(|it| &frames[it]) else {
            return Ok(Recursion { began: effort, doubted: 0 });
        };
        if let Some(why) = self.run.uncertainty().filter(|_| !talks && self.run.is_summarising()) {
            return Err(why);
        }
        let fork = self.run.last_fork().filter(|fork| frames[fork.0].depth >= earlier.depth).map(|fork| fork.1);
        let recursion =
            Recursion { doubted: earlier.recursion.doubted + u32::from(fork.is_some()), ..earlier.recursion };
        let name = &self.run.program[function].name;
        if let Some(fork) = fork.filter(|_| recursion.doubted > if talks { 4 } else { 1 }) {
            let step = || Reason::new(format!("the depth of the recursion of `{name}` depends on it"), Some(call.span));
            return Err(self.run.space.doubts.link(fork, call.span, step));
        }
        let shortcut = Shortcut::Recursion(function);
        if !talks
            && effort - recursion.began > RECURSION_ALLOWANCE
            && !self.run.is_needed(shortcut)
            && !self.is_in_wanted_sort(group)
        {
            let reason = Reason::new(format!("the recursion of `{name}` is too costly to follow"), Some(call.span));
            return Err(self.run.space.doubts.skipped(shortcut, reason.with_remedy(self.run.more_effort())));
        }
        Ok(recursion)
    }

    fn enter(
        &mut self,
        group: &mut Group,
        call: &CallOp,
        function: FunctionId,
        arguments: Vec<Value>,
        recursion: Recursion,
    ) {
        let code = self.code(function, call.threading);
        self.run.space.meter.spend(10 + u64::from(code.slots) / 4);
        let frame = self.run.frames.callee(group.frame, group.pc, function).unwrap_or_else(|| {
            let frames = &self.run.frames;
            let earlier = self.earlier_activation(group, function);
            let folded = earlier.map(|earlier| frames[earlier].context);
            let direct =
                CallPath { call: Some((frames[group.frame].context, call.instruction)), function: Some(function) };
            let context = folded.unwrap_or_else(|| self.run.contexts.intern(direct));
            let unset = Scalar::unknown(self.run.space.doubts.unset);
            let frame =
                self.run.frames.open(Some(function), code.clone(), Some((group.frame, group.pc)), context, unset);
            self.run.frames[frame].route = self.run.route_to(frame, call.instruction, earlier);
            frame
        });
        self.run.note_level(frame, &arguments);
        let is_alone = self.run.frames[frame].users == 0;
        self.run.frames[frame].sort = is_alone.then(|| self.begin_sort(group, function, &arguments)).flatten();
        self.run.frames[frame].is_short_sort = self.is_short_sort(function, &arguments);
        self.run.frames[frame].users += group.ranks.len();
        self.run.frames[frame].recursion = recursion;
        (group.frame, group.pc, group.stage) = (frame, 0, Stage::Fresh);
        if let Some(slot) = code.further {
            let list = self.list_further(group, call, &arguments, code.parameters.len());
            self.run.set_slot(frame, &group.ranks, slot, list.into());
        }
        for ((parameter, argument), value) in code.parameters.iter().zip(&call.arguments).zip(arguments) {
            self.run.pass(group, parameter, value, argument.shape);
        }
    }

    fn list_further(&mut self, group: &Group, call: &CallOp, values: &[Value], named: usize) -> Scalar {
        let further = call.arguments.iter().zip(values).skip(named);
        let bytes = further.clone().map(|(argument, _)| FurtherArgument::bytes(argument.bytes)).sum();
        let list = self.run.space.memory.allocate(ObjectKind::Stack, bytes, Scalar::ZERO);
        self.run.frames[group.frame].owned.push(list);
        let mut next = list.address();
        for (argument, value) in further {
            let kind = FurtherArgument::kind_of(argument.shape);
            self.run.space.store(&group.ranks, &Scalar::address(next).into(), 8, Value::int(kind));
            let place = Scalar::address(next).moved(FurtherArgument::VALUE).into();
            match argument.shape {
                Some(_) => self.run.space.store(&group.ranks, &place, 8, value.clone()),
                None => self.run.space.copy(&group.ranks, &place, value, &Value::int(argument.bytes as i64)),
            }
            next += FurtherArgument::bytes(argument.bytes);
        }
        Scalar::address(list.address())
    }

    pub fn leave(&mut self, group: &mut Group, code: &Code) -> Stepped {
        let callee = group.frame;
        let Some((frame, pc)) = self.run.frames[callee].caller else { return Stepped::Parts(Vec::new()) };
        self.run.frames[callee].sort.take().into_iter().for_each(|number| self.end_sort(group, number));
        let calling = self.run.frames[frame].code.clone();
        let result = code.result.as_ref().map(|result| (self.run.evaluate(group, &result.read()), result.shape()));
        (group.frame, group.pc) = (frame, pc + 1);
        if let (CodeOp::Call(call), Some((value, shape))) = (&calling.ops[pc as usize], result)
            && let Some(to) = &call.result
        {
            let value = self.run.explained(value, call.named, call.span);
            self.run.pass(group, to, value, shape);
        }
        self.run.frames.leave(callee, group.ranks.len(), &mut self.run.space.memory);
        Stepped::Onward
    }
}
