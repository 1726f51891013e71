//! Runs the groups that the scheduler gives, from the start of the program until no rank can go on.

use std::rc::Rc;

use super::{Machine, Stepped};
use crate::evaluate::code::{Code, Concurrency};
use crate::evaluate::compile;
use crate::evaluate::execution::{CallPath, Group, Stage};
use crate::evaluate::values::{Reason, Scalar, Shape, Value};
use crate::ir::FunctionId;

impl Machine<'_> {
    pub fn run_program(&mut self, main: FunctionId) {
        let initialisers = Rc::new(compile::initialisers(self.run.program, &self.run.setting.survey));
        self.run_root(None, initialisers);
        for &function in self.run.program.constructors.iter().chain([&main]) {
            let code = self.code(function, Concurrency::Alone);
            self.run_root(Some(function), code);
        }
        if !self.run.lessons.is_pass_void() {
            self.mpi.abandon_services(self.run.lessons);
        }
    }

    fn run_root(&mut self, function: Option<FunctionId>, code: Rc<Code>) {
        let context = self.run.contexts.intern(CallPath { call: None, function });
        let frame =
            self.run.frames.open(function, code.clone(), None, context, Scalar::unknown(self.run.space.doubts.unset));
        let group = Group { ranks: self.run.everyone.clone(), frame, pc: 0, stage: Stage::Fresh, operations: 0 };
        if let Some(function) = function {
            if self.run.program[function].definition().is_none() {
                let what = format!("`{}` could not be analysed", self.run.program[function].name);
                let why = self.run.space.doubts.because(Reason::new(what, Some(self.run.program[function].span)));
                self.skip_call(&group, function, &[], why);
            }
            let count = (Value::int(self.run.setting.options.arguments.len() as i64 + 1), Shape::INT);
            let lists =
                [self.run.command_line(), self.run.environment_list()].map(|list| (list.into(), Shape::Pointer));
            for (parameter, (value, shape)) in code.parameters.iter().zip([count].into_iter().chain(lists)) {
                self.run.pass(&group, parameter, value, Some(shape));
            }
        }
        if function == self.run.program.main && self.run.setting.survey.has_variants {
            let what = "`omp declare variant` may replace any call, which is not followed";
            let why = self.run.space.doubts.because(Reason::new(what, function.map(|it| self.run.program[it].span)));
            return self.give_up(&group, why);
        }
        self.enqueue(group);
        self.run_queue();
        while self.go_back() {
            self.run_queue();
        }
    }

    /// Runs until no rank can go on, even with help.
    pub fn run_queue(&mut self) {
        while !self.run.has_failed() && !self.run.lessons.is_pass_void() && !self.scheduler.has_rehearsal_failed() {
            match self.scheduler.dequeue(&mut self.run) {
                Some(group) => self.run_group(group),
                None if self.unblock() => {}
                None => break,
            }
        }
    }

    /// Called when no rank can go on. Tells whether some can now.
    fn unblock(&mut self) -> bool {
        let Machine { run, scheduler, mpi, watcher, .. } = self;
        let decided = watcher.as_mut().and_then(|watcher| watcher.at_work(run, scheduler, mpi).unblock());
        decided.unwrap_or_else(|| mpi.unblock(run, scheduler))
    }

    fn run_group(&mut self, mut group: Group) {
        let horizon = self.scheduler.horizon(&self.run.frames, &group);
        // The next group is inside the call that this one is about to make, so they must be compared anew.
        let is_level = horizon == Some((group.frame, group.pc));
        let (mut frame, mut code) = (group.frame, self.run.frames[group.frame].code.clone());
        loop {
            if !self.may_continue(&group) {
                return;
            }
            if self.run.is_milestone_due() {
                self.pass_milestone(&group, &code);
            }
            let pc = group.pc;
            match self.step(&mut group, &code) {
                Stepped::Onward => {}
                Stepped::Parts(parts) => return parts.into_iter().for_each(|part| self.enqueue(part)),
                Stepped::Fork { sure, arms, why } => {
                    let joined = self.explore(arms, code.meetings[pc as usize], Some(why), None);
                    if !sure.is_empty() || joined.is_none() {
                        return sure.into_iter().chain(joined).for_each(|part| self.enqueue(part));
                    }
                    group = joined.unwrap_or(group);
                }
                Stepped::Summary { index, why } => {
                    let Some(after) = self.explore(vec![group], code.loops[index].meeting, Some(why), Some(index))
                    else {
                        return;
                    };
                    group = after;
                }
            }
            let has_caught_up = horizon.is_some_and(|(frame, pc)| group.frame == frame && group.pc >= pc);
            if has_caught_up || is_level || self.scheduler.has_news() || self.run.has_failed() {
                return self.enqueue(group);
            }
            if group.frame != frame {
                (frame, code) = (group.frame, self.run.frames[group.frame].code.clone());
            }
        }
    }

    /// Ends a trial that leaves its loop, and the evaluation of ranks for which no budget is left.
    #[inline]
    pub fn may_continue(&mut self, group: &Group) -> bool {
        (!self.run.is_in_cohorts() || self.run.keep_cohorts(group))
            && !self.scheduler.check_rehearsal(group, self.run.space.meter.work)
            && self.run.may_continue().unwrap_or_else(|why| {
                self.give_up(group, why);
                false
            })
    }

    pub fn enqueue(&mut self, group: Group) {
        self.scheduler.enqueue(&mut self.run, group);
    }
}
