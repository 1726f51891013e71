//! Calls of the program's own functions, and returns from them.

use std::rc::Rc;

use super::code::{Call, Code, Destination, Op, Pc, Shape};
use super::doubt::{DoubtId, Reason, Shortcut};
use super::frame::{Context, Frame, FrameId, Group, Recursion, Stage};
use super::machine::{Flow, Machine};
use super::memory::Kind;
use super::target::{ClassId, ObjectId, Target};
use super::vague::Overwrite;
use super::value::{Part, Scalar, Value, union};
use crate::ir::{Body, FunctionId};

/// Calls nested more deeply than this are not followed.
const DEEPEST_CALL: u32 = 4000;
/// The effort that a recursion which does not communicate may take before the rest of it is skipped.
const RECURSION_ALLOWANCE: u64 = 100_000;

/// The word that precedes each further argument of a variadic function.
pub const FURTHER_INTEGER: i64 = 0;
pub const FURTHER_FLOAT: i64 = 1;
pub const FURTHER_POINTER: i64 = 2;
const FURTHER_AGGREGATE: i64 = 3;

impl Machine<'_> {
    pub fn call(&mut self, group: &mut Group, call: &Rc<Call>) -> Flow {
        let function = match (group.stage, call.direct) {
            (Stage::Chosen(function) | Stage::Resumed(function), _) | (_, Some(function)) => function,
            (Stage::Fresh, None) => return self.choose_callee(group, call),
        };
        let arguments: Vec<Value> = call.arguments.iter().map(|it| self.evaluate(group, &it.value)).collect();
        let program = self.program;
        let refusal = match &program[function].body {
            Body::External => return self.call_library(group, call, function, arguments),
            Body::Opaque { reason } => {
                let what = format!("`{}` could not be analysed: {reason}", program[function].name);
                Err(self.space.doubts.because(Reason::new(what, Some(program[function].span))))
            }
            Body::Defined(_) if self.sorts_blindly(group, function, &arguments) => {
                *group = group.at(group.ranks.clone(), group.pc + 1);
                return Flow::Onward;
            }
            Body::Defined(_) => self.admit(group, call, function),
        };
        match refusal {
            Ok(recursion) => self.enter(group, call, function, arguments, recursion),
            Err(why) => {
                let result = self.skip_call(group, function, &arguments, why);
                call.result.iter().for_each(|to| self.assign(group, to, Value::unknown(result)));
                *group = group.at(group.ranks.clone(), group.pc + 1);
            }
        }
        Flow::Onward
    }

    /// Where `qsort` cannot be followed to any purpose, shuffles its array instead, and tells so.
    fn sorts_blindly(&mut self, group: &Group, function: FunctionId, arguments: &[Value]) -> bool {
        let is_ours =
            &*self.program[function].name == "qsort" && self.program.sources.is_system(self.program[function].span);
        let ([array, count, size, order], true) = (arguments, is_ours) else { return false };
        let summary = self.uncertainty().filter(|_| self.is_summarising());
        let Some(why) = summary.or(array.doubt()).or(count.doubt()) else { return false };
        let mut why = self.space.doubts.number(why);
        let comparisons: Vec<FunctionId> = order.stored().iter().flat_map(|&it| self.functions_at(it)).collect();
        for comparison in comparisons {
            self.skip_call(group, comparison, std::slice::from_ref(array), why);
        }
        for &start in array.stored() {
            let found = self.space.found_at(start, None);
            why = self.space.doubts.mix(why, found);
        }
        let bytes = self.space.product(count, size);
        self.space.blur(&group.ranks, array, &bytes, why, Overwrite::Perhaps);
        true
    }

    /// The functions that a pointer may point to.
    pub fn functions_at(&self, pointer: Scalar) -> Vec<FunctionId> {
        let function = |object: ObjectId| match self.space.memory[object].kind {
            Kind::Function(function) => Some(function),
            _ => None,
        };
        let Some(doubt) = pointer.doubt() else {
            return function(ObjectId::locate(pointer.bits).0).into_iter().collect();
        };
        let targets = self.space.doubts.targets(doubt);
        targets
            .iter()
            .filter_map(|it| if let Target::Object(object) = it.0 { function(object) } else { None })
            .collect()
    }

    fn choose_callee(&mut self, group: &mut Group, call: &Rc<Call>) -> Flow {
        let pointer = self.evaluate(group, &call.callee);
        let (mut sure, mut arms, mut why) = (Vec::new(), Vec::new(), None);
        for (pointer, part) in Part::by_value(&group.ranks, &pointer) {
            let functions = self.functions_at(pointer);
            let chosen = |&function: &FunctionId| Group {
                stage: Stage::Chosen(function),
                ..group.at(part.ranks.clone(), group.pc)
            };
            let doubt = pointer.doubt().unwrap_or(self.space.doubts.undefined);
            let leads_outside = self.space.doubts.targets(doubt).last().is_some_and(|it| it.0 == Target::Outside);
            if functions.is_empty() || leads_outside {
                let step = || Reason::new("the function that is called here depends on it", Some(call.span));
                let why = self.space.doubts.link(doubt, call.span, step);
                let lost = group.at(part.ranks, group.pc);
                // It may be one of MPI's own that `dlsym` found, in a program with no other send.
                let own = self.own_site(&lost);
                self.record_anything(&lost.ranks, &[], own, why);
                self.give_up(&lost, why);
            } else if functions.len() == 1 {
                sure.extend(functions.iter().map(chosen));
            } else {
                arms.extend(functions.iter().map(chosen));
                let doubt = self.space.doubts.number(doubt);
                let doubt = self.space.doubts.private(doubt);
                self.space.doubts.mix_into(&mut why, doubt);
            }
        }
        match why {
            Some(why) => Flow::Fork { sure, arms, why },
            None if sure.len() == 1 && sure[0].ranks.len() == group.ranks.len() => {
                group.stage = sure[0].stage;
                self.call(group, call)
            }
            None => Flow::Parts(sure),
        }
    }

    fn earlier_activation(&self, group: &Group, function: FunctionId) -> Option<&Frame> {
        let frames = &self.state.frames;
        let mut stack = frames.stack(group.frame, group.pc).map(|it| &frames[it.0]);
        self.setting.survey.is_recursive(function).then(|| stack.find(|it| it.function == Some(function)))?
    }

    /// Decides whether a call is followed.
    fn admit(&mut self, group: &Group, call: &Call, function: FunctionId) -> Result<Recursion, DoubtId> {
        let (survey, frames) = (&self.setting.survey, &self.state.frames);
        let (talks, effort) = (survey.talks(function), self.space.meter.effort);
        if !talks && self.is_summarising() && self.is_far_over_budget() {
            return Err(self.budget_doubt(call.span));
        }
        if frames[group.frame].depth >= DEEPEST_CALL {
            let what = format!("calls are nested more than {DEEPEST_CALL} deep, which is the limit");
            return Err(self.space.doubts.because(Reason::new(what, Some(call.span))));
        }
        let Some(earlier) = self.earlier_activation(group, function) else {
            return Ok(Recursion { began: effort, doubted: 0 });
        };
        if let Some(why) = self.uncertainty().filter(|_| !talks && self.is_summarising()) {
            return Err(why);
        }
        let fork = self.scopes.iter().rev().find(|scope| scope.why.is_some());
        let fork = fork.filter(|scope| frames[scope.frame].depth >= earlier.depth).and_then(|scope| scope.why);
        let recursion =
            Recursion { doubted: earlier.recursion.doubted + u32::from(fork.is_some()), ..earlier.recursion };
        let name = &self.program[function].name;
        if let Some(fork) = fork.filter(|_| recursion.doubted > if talks { 4 } else { 1 }) {
            let step = || Reason::new(format!("the depth of the recursion of `{name}` depends on it"), Some(call.span));
            return Err(self.space.doubts.link(fork, call.span, step));
        }
        let shortcut = Shortcut::Recursion(function);
        if !talks && effort - recursion.began > RECURSION_ALLOWANCE && !self.is_needed(shortcut) {
            let reason = Reason::new(format!("the recursion of `{name}` is too costly to follow"), Some(call.span));
            return Err(self.space.doubts.skipped(shortcut, reason.with_remedy(self.more_effort())));
        }
        Ok(recursion)
    }

    fn enter(
        &mut self,
        group: &mut Group,
        call: &Call,
        function: FunctionId,
        arguments: Vec<Value>,
        recursion: Recursion,
    ) {
        let code = self.code(function, call.threading);
        self.space.meter.spend(10 + u64::from(code.slots) / 4);
        let frame = self.state.frames.callee(group.frame, group.pc, function).unwrap_or_else(|| {
            let frames = &self.state.frames;
            let folded = self.earlier_activation(group, function).map(|earlier| earlier.context);
            let direct =
                Context { call: Some((frames[group.frame].context, call.instruction)), function: Some(function) };
            let context = folded.unwrap_or_else(|| self.contexts.intern(direct));
            let unset = Scalar::unknown(self.space.doubts.unset);
            self.state.frames.open(Some(function), code.clone(), Some((group.frame, group.pc)), context, unset)
        });
        self.state.frames[frame].users += group.ranks.len();
        self.state.frames[frame].recursion = recursion;
        (group.frame, group.pc, group.stage) = (frame, 0, Stage::Fresh);
        if let Some(slot) = code.further {
            let list = self.list_further(group, call, &arguments, code.parameters.len());
            self.set_slot(frame, &group.ranks, slot, list.into());
        }
        for ((parameter, argument), value) in code.parameters.iter().zip(&call.arguments).zip(arguments) {
            self.pass(group, parameter, value, argument.shape);
        }
    }

    /// Assigns a value whose type need not be the destination's, as happens without a prototype.
    pub fn pass(&mut self, group: &Group, to: &Destination, value: Value, shape: Option<Shape>) {
        let value = match (shape, to.shape()) {
            (from, to) if from == to => value,
            (Some(from), Some(to)) if from.is_floating() == to.is_floating() => {
                self.space.apply(&value, |space, scalar| space.convert(from, to, scalar))
            }
            _ => Value::unknown(value.doubt().unwrap_or(self.space.doubts.undefined)),
        };
        self.assign(group, to, value);
    }

    fn list_further(&mut self, group: &Group, call: &Call, values: &[Value], named: usize) -> Scalar {
        let further = call.arguments.iter().zip(values).skip(named);
        let bytes = further.clone().map(|(argument, _)| 8 + argument.bytes.next_multiple_of(8)).sum();
        let list = self.space.memory.allocate(Kind::Stack, bytes, Scalar::ZERO);
        self.state.frames[group.frame].owned.push(list);
        let mut next = list.address();
        for (argument, value) in further {
            let kind = match argument.shape {
                None => FURTHER_AGGREGATE,
                Some(Shape::Float | Shape::Double) => FURTHER_FLOAT,
                Some(Shape::Pointer) => FURTHER_POINTER,
                Some(_) => FURTHER_INTEGER,
            };
            self.space.store(&group.ranks, &Scalar::address(next).into(), 8, Value::int(kind));
            let place = Scalar::address(next + 8).into();
            match argument.shape {
                Some(_) => self.space.store(&group.ranks, &place, 8, value.clone()),
                None => self.space.copy(&group.ranks, &place, value, &Value::int(argument.bytes as i64)),
            }
            next += 8 + argument.bytes.next_multiple_of(8);
        }
        Scalar::address(list.address())
    }

    pub fn leave(&mut self, group: &mut Group, code: &Code) -> Flow {
        let callee = group.frame;
        let Some((frame, pc)) = self.state.frames[callee].caller else { return Flow::Parts(Vec::new()) };
        let calling = self.state.frames[frame].code.clone();
        let result = code.result.as_ref().map(|result| (self.evaluate(group, &result.read()), result.shape()));
        (group.frame, group.pc) = (frame, pc + 1);
        if let (Op::Call(call), Some((value, shape))) = (&calling.ops[pc as usize], result)
            && let Some(to) = &call.result
        {
            let value = self.explained(value, call.named, call.span);
            self.pass(group, to, value, shape);
        }
        self.state.frames.leave(callee, group.ranks.len(), &mut self.space.memory);
        Flow::Onward
    }

    /// The class of what is allocated at that position.
    pub fn class_at(&mut self, frame: FrameId, pc: Pc) -> ClassId {
        ClassId(self.registry.classes.insert_full((self.state.frames[frame].context, pc)).0 as u32)
    }

    /// The flow of a group after a library call, in which some of its ranks may have stayed.
    pub fn after_library(&mut self, group: &mut Group) -> Flow {
        (group.pc, group.stage) = (group.pc + 1, Stage::Fresh);
        if self.held.is_empty() {
            return Flow::Onward;
        }
        let held = union(&std::mem::take(&mut self.held));
        let rest = Part::filter(&group.ranks, |lane| held.lane_of(group.ranks[lane]).is_none());
        Flow::Parts(
            rest.map(|rest| group.at(rest.ranks, group.pc)).into_iter().chain(self.diverted.drain(..)).collect(),
        )
    }
}
