//! The levels of a recursion that communicates, such as a multigrid cycle. Each has sites of its own, so that a plan
//! can give it circuits of its own, if its arguments tell it from the others.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::Execution;
use super::frame::{ActivationId, CallPath, ContextId};
use crate::evaluate::code::{Code, Destination};
use crate::evaluate::values::{Shape, Value};
use crate::ir::{FunctionId, InstructionId};
use crate::traffic::Level;

/// With more, in the whole run, a further level shares the sites of the last.
const MOST_LEVELS: usize = 128;

#[derive(Default)]
pub struct Levels {
    /// For each parameter, the number that it holds throughout, on all ranks and in all calls.
    arguments: IndexMap<ContextId, (FunctionId, Vec<Option<i64>>)>,
    /// The functions whose levels are not all told apart.
    merged: FxHashSet<FunctionId>,
}

fn is_fixed_integer(code: &Code, parameter: &Destination) -> bool {
    let &Destination::Slot(slot, Shape::Int { .. }) = parameter else { return false };
    !code.ops.iter().any(|op| matches!(op.destination(), Some(&Destination::Slot(other, _)) if other == slot))
}

impl Execution<'_> {
    /// The call path of a new frame, with recursion written out. `earlier` is the function's last activation.
    pub fn route_to(&mut self, frame: ActivationId, call: InstructionId, earlier: Option<ActivationId>) -> ContextId {
        let (callee, survey) = (&self.frames[frame], &self.setting.survey);
        let Some((function, (caller, _))) = callee.function.zip(callee.caller) else { return callee.context };
        let caller = &self.frames[caller];
        if caller.route == caller.context && earlier.is_none() || !survey.talks(function) {
            return callee.context;
        }
        let path = CallPath { call: Some((caller.route, call)), function: Some(function) };
        match earlier.filter(|_| self.levels.arguments.len() >= MOST_LEVELS && !self.contexts.has(path)) {
            Some(earlier) => {
                self.levels.merged.insert(function);
                self.frames[earlier].route
            }
            None => self.contexts.intern(path),
        }
    }

    pub fn note_level(&mut self, frame: ActivationId, arguments: &[Value]) {
        let (frame, survey) = (&self.frames[frame], &self.setting.survey);
        let Some(function) = frame.function.filter(|&it| survey.is_recursive(it) && survey.talks(it)) else { return };
        let number = |index: usize| match arguments.get(index)? {
            Value::Same(value) => value.number().ok().filter(|&it| i16::try_from(it).is_ok()),
            Value::Each(_) => None,
        };
        let first = || {
            let parameters = frame.code.parameters.iter().enumerate();
            let fixed = parameters.map(|(index, it)| {
                let holds = |shape: Shape, number: i128| (shape.limits().0..=shape.limits().1).contains(&number);
                let is_kept = |number: &i64| it.shape().is_some_and(|shape| holds(shape, (*number).into()));
                number(index).filter(|number| is_fixed_integer(&frame.code, it) && is_kept(number))
            });
            (function, fixed.collect())
        };
        let (_, known) = self.levels.arguments.entry(frame.route).or_insert_with(first);
        known.iter_mut().enumerate().for_each(|(index, known)| *known = known.filter(|&it| number(index) == Some(it)));
    }

    /// The levels that some arguments tell from the others of their function.
    pub(super) fn distinct_levels(&self) -> impl Iterator<Item = (Vec<InstructionId>, Level)> {
        let Levels { arguments, merged } = &self.levels;
        arguments.iter().filter(|it| !merged.contains(&it.1.0)).filter_map(move |(&route, (function, own))| {
            let others = || arguments.iter().filter(|other| *other.0 != route && other.1.0 == *function);
            let suffice = |chosen: &Vec<usize>| {
                others()
                    .all(|(_, (_, its))| chosen.iter().any(|&index| its[index].is_some() && its[index] != own[index]))
            };
            let known = Vec::from_iter((0..own.len()).filter(|&index| own[index].is_some()));
            let mut chosen = Some(known.clone()).filter(suffice)?;
            for index in known.into_iter().rev() {
                let fewer = Vec::from_iter(chosen.iter().copied().filter(|&it| it != index));
                chosen = Some(fewer).filter(suffice).unwrap_or(chosen);
            }
            let parameters = &self.program[*function].definition()?.parameters;
            let test = |&index: &usize| {
                let variable = *parameters.get(index)?;
                Some((variable, self.program[variable].name.clone()?, own[index]?))
            };
            let level = Level(chosen.iter().map(test).collect::<Option<_>>()?);
            (others().count() > 0).then(|| (self.contexts.calls(route), level))
        })
    }
}
