//! The interpreter: runs operations, follows calls, joins the arms of unknown branches, and skips or multiplies loops.
//!
//! It alone holds all the other parts, and it can use each only through that part's methods.

mod allowance;
mod call;
mod callback;
mod control;
mod drive;
mod fallback;
mod foreign;
mod idle;
mod join;
mod library;
mod loops;
mod milestones;
mod operator;
mod quiet;
mod repeat;
mod skim;
mod sort;
mod speculate;
mod threads;

use std::rc::Rc;

use la_arena::ArenaMap;
use rustc_hash::FxHashMap;

pub use library::is_provided;

use super::code::{CallFootprint, Code, CodeLoop, CodeOp, Concurrency, Fate, Formula, LoopSketch, Pc};
use super::execution::{Execution, Group, PassSetting};
use super::libc::Libc;
use super::mpi::{MpiState, Watch, Watcher};
use super::schedule::Scheduler;
use super::values::{DoubtId, Reason, Scalar, Shape, Shortcut, Subgroup, Value, union};
use crate::evaluate::compile;
use crate::ir::{BinaryOp, FunctionId, RegionId, Span};
use allowance::LoopRecord;
use library::Routine;
use milestones::SavedPass;
use skim::Refusals;
use sort::KeptSort;
use speculate::Exploration;
use threads::StartedThreads;

/// What is worked out at first use, and kept for later passes.
#[derive(Default)]
pub struct Caches {
    /// By [`Concurrency`].
    codes: [ArenaMap<FunctionId, Rc<Code>>; 3],
    routines: ArenaMap<FunctionId, Routine>,
    footprints: FxHashMap<Vec<FunctionId>, Rc<CallFootprint>>,
    /// By the loop's code, which `codes` keeps alive, and its index there.
    sketches: FxHashMap<(*const Code, usize), Option<Rc<LoopSketch>>>,
}

struct Machine<'a> {
    run: Execution<'a>,
    scheduler: Scheduler,
    mpi: MpiState,
    libc: Libc,
    threads: StartedThreads,
    caches: Caches,
    /// One for each of the execution's scopes.
    explorations: Vec<Exploration>,
    loop_records: ArenaMap<RegionId, LoopRecord>,
    /// Counts the calls of library functions that communicate or wait.
    communications: u64,
    /// Set while a loop is summarised in the hope that it makes no such call.
    breaks_silence: Option<bool>,
    /// The condition of the last unknown branch, and the work up to it.
    last_fork: Option<(DoubtId, u64)>,
    refused_skims: FxHashMap<Shortcut, Refusals>,
    sorts: Vec<KeptSort>,
    /// One for each of the execution's milestones.
    milestones: Vec<SavedPass>,
    /// Set only for `check`.
    watcher: Option<Box<Watcher>>,
}

/// Runs the program from its start to its end.
pub fn run_pass<'a>(
    mut run: Execution<'a>,
    caches: &mut Caches,
    main: FunctionId,
    watcher: &mut Option<Box<Watcher>>,
) -> Execution<'a> {
    let (mpi, libc, threads) = (MpiState::new(&mut run), Libc::new(&mut run), StartedThreads::new(&mut run));
    let (scheduler, explorations, loop_records) = Default::default();
    let mut machine = Machine {
        run,
        scheduler,
        mpi,
        libc,
        threads,
        caches: std::mem::take(caches),
        explorations,
        loop_records,
        communications: 0,
        breaks_silence: None,
        last_fork: None,
        milestones: Vec::new(),
        sorts: Vec::new(),
        refused_skims: FxHashMap::default(),
        watcher: watcher.take(),
    };
    machine.run_program(main);
    machine.watch(|watch| watch.finish());
    (*caches, *watcher) = (machine.caches, machine.watcher);
    machine.run
}

/// What becomes of a group after one operation.
enum Stepped {
    /// It has moved on.
    Onward,
    /// It is replaced by these groups, of which there may be none.
    Parts(Vec<Group>),
    /// `sure` have moved on. The other ranks go on as one of `arms`, depending on an unknown value.
    Fork { sure: Vec<Group>, arms: Vec<Group>, why: DoubtId },
    /// It stands at the header of a loop that is to be summarised.
    Summary { index: usize, why: DoubtId },
}

impl Machine<'_> {
    fn code(&mut self, function: FunctionId, threading: Concurrency) -> Rc<Code> {
        let PassSetting { program, survey, assumptions, .. } = self.run.setting;
        let compile = || Rc::new(compile::function(program, survey, assumptions, function, threading));
        self.caches.codes[threading as usize].entry(function).or_insert_with(compile).clone()
    }

    /// Lets the watcher look, if there is one.
    #[inline]
    fn watch(&mut self, look: impl FnOnce(&mut Watch)) {
        if let Some(watcher) = &mut self.watcher {
            watcher.at_work(&mut self.run, &mut self.scheduler, &mut self.mpi).freely(look);
        }
    }

    fn step(&mut self, group: &mut Group, code: &Code) -> Stepped {
        group.operations = group.operations.saturating_add(3);
        if self.mpi.is_serving() {
            self.mpi.audit(&mut self.run, &mut self.scheduler, group, code);
        }
        if self.watcher.as_ref().is_some_and(|it| it.is_interested_in(&code.ops[group.pc as usize])) {
            self.watch(|watch| watch.operation(group, code));
        }
        match &code.ops[group.pc as usize] {
            CodeOp::Assign { to, value, named, span } => {
                let value = self.run.evaluate(group, value);
                let value = self.run.explained(value, *named, *span);
                self.run.assign(group, to, value);
            }
            CodeOp::Zero { address, bytes } => {
                let (address, bytes) = (self.run.evaluate(group, address), self.run.evaluate(group, bytes));
                self.run.space.fill(&group.ranks, &address, &Value::int(0), &bytes);
            }
            CodeOp::Allocate { slot, bytes } => {
                self.run.allocate_array(group, *slot, bytes);
                self.watch(|watch| watch.note_array(group, *slot, bytes));
            }
            CodeOp::Clobber { roots, functions, what, span } => {
                let roots: Vec<Value> = roots.iter().map(|root| self.run.evaluate(group, root)).collect();
                let why = self.run.space.doubts.because(Reason::new(*what, Some(*span)));
                if functions.is_empty() {
                    self.run.space.spoil_reachable(&group.ranks, &roots, why);
                }
                functions.iter().for_each(|&function| _ = self.skip_call(group, function, &roots, why));
            }
            CodeOp::Call(call) => return self.call(group, call),
            CodeOp::Branch { condition, arms, span } => return self.branch(group, code, condition, *arms, *span),
            op @ CodeOp::Switch { span, .. } => {
                let parts = self.parts_by_arm(group, op);
                return self.divide(group, code, parts, *span);
            }
            CodeOp::Jump(target) => {
                group.pc = *target;
                return Stepped::Onward;
            }
            CodeOp::Enter(index) => self.enter_loop(group, code, *index),
            CodeOp::Header(index) => return self.turn(group, code, *index),
            CodeOp::Fail(span) => {
                self.run.fail(group, "`main` returns a failure", *span, self.mpi.have_finalised(&group.ranks));
                return Stepped::Parts(Vec::new());
            }
            CodeOp::Exit => return self.leave(group, code),
        }
        group.pc += 1;
        Stepped::Onward
    }

    /// The ranks by the position that a branch or a switch takes them to, or by why that is unknown.
    fn parts_by_arm(&mut self, group: &Group, op: &CodeOp) -> Vec<(Result<Pc, DoubtId>, Subgroup)> {
        match op {
            CodeOp::Switch { value, signed, cases, default, .. } => {
                let value = self.run.evaluate(group, value);
                value.stored().iter().for_each(|&scalar| self.run.space.ask_for_values(scalar));
                let arm = |scalar: Scalar| {
                    let number = scalar.number().map(|it| if *signed { i128::from(it) } else { i128::from(it as u64) });
                    number.map(|it| cases.iter().find(|case| case.0.contains(&it)).map_or(*default, |case| case.1))
                };
                Subgroup::by(&group.ranks, &value, arm)
            }
            CodeOp::Branch { condition, arms, .. } => {
                let condition = self.run.evaluate(group, condition);
                self.parts_by_truth(group, &condition, *arms)
            }
            _ => Vec::new(),
        }
    }

    fn parts_by_truth(
        &mut self,
        group: &Group,
        condition: &Value,
        arms: [Pc; 2],
    ) -> Vec<(Result<Pc, DoubtId>, Subgroup)> {
        Subgroup::by(&group.ranks, condition, |it| self.run.space.truth(it).map(|holds| arms[usize::from(!holds)]))
    }

    fn branch(&mut self, group: &mut Group, code: &Code, condition: &Formula, arms: [Pc; 2], span: Span) -> Stepped {
        let condition = self.run.evaluate(group, condition);
        if let Value::Same(condition) = condition
            && let Ok(holds) = self.run.space.truth(condition)
        {
            group.pc = arms[usize::from(!holds)];
            self.run.note_guard(code, arms, group.pc, span);
            return Stepped::Onward;
        }
        let condition = match self.assumed_exit(group, code, arms) {
            Some(assumed) => {
                condition.zip(&assumed, |it, assumed| if self.run.space.truth(it).is_ok() { it } else { assumed })
            }
            None => condition,
        };
        let parts = self.parts_by_truth(group, &condition, arms);
        parts.iter().filter_map(|part| part.0.ok()).for_each(|taken| self.run.note_guard(code, arms, taken, span));
        self.divide(group, code, parts, span)
    }

    /// If this branch leaves a loop whose trip count is assumed, the condition that the assumption implies.
    fn assumed_exit(&mut self, group: &Group, code: &Code, arms: [Pc; 2]) -> Option<Value> {
        let exits = |it: &&CodeLoop| it.continues_from(arms[0]) != it.continues_from(arms[1]);
        let it = code.loops_at(group.pc).filter(exits).find(|it| it.assumed.is_some())?;
        let (trips, turns) = it.assumed?;
        let op = if it.continues_from(arms[0]) { BinaryOp::Less } else { BinaryOp::GreaterEqual };
        Some(self.run.evaluate(group, &Formula::binary(op, Shape::LONG, Formula::Slot(turns), Formula::int(trips))))
    }

    /// Sends each part to its position, or to all that the operation has if its position is unknown.
    fn divide(
        &mut self,
        group: &mut Group,
        code: &Code,
        parts: Vec<(Result<Pc, DoubtId>, Subgroup)>,
        span: Span,
    ) -> Stepped {
        if parts.len() > 1 {
            self.run.space.meter.spend_on_lanes(2 * parts.iter().map(|part| part.1.cost()).sum::<usize>() + 64);
        }
        let (mut sure, mut unsure, mut why) = (Vec::new(), Vec::new(), None);
        for (pc, part) in parts {
            match pc {
                Ok(pc) => sure.push(group.at(part.ranks, pc)),
                Err(doubt) => {
                    self.run.space.doubts.mix_into(&mut why, doubt);
                    unsure.push(part.ranks);
                }
            }
        }
        self.watch(|watch| watch.branch(group, code, span, &sure, why.map(|why| (&unsure[..], why))));
        let Some(why) = why else { return Stepped::Parts(sure) };
        let mut positions = code.ops[group.pc as usize].successors(group.pc);
        positions.sort_unstable();
        positions.dedup();
        // The run completes, so it takes no path that can only abort.
        if positions.iter().any(|&pc| code.fates[pc as usize] != Fate::Aborts) {
            positions.retain(|&pc| code.fates[pc as usize] != Fate::Aborts);
        }
        let ranks = union(&unsure);
        let arms: Vec<Group> = positions.iter().map(|&pc| group.at(ranks.clone(), pc)).collect();
        if arms.len() == 1 {
            sure.extend(arms);
            return Stepped::Parts(sure);
        }
        let left = code.loops_at(group.pc).find(|it| positions.iter().any(|&pc| !it.continues_from(pc)));
        let program = self.run.program;
        let step = || match left {
            Some(it) => Reason::new("the loop ends on this condition", Some(span))
                .with_remedy(Some(format!("--assume {}:trips=N", program.sources.position(it.span)))),
            None => Reason::new("this branch depends on it", Some(span)),
        };
        let why = self.run.space.doubts.number(why);
        let why = if program.sources.is_system(span) { why } else { self.run.space.doubts.link(why, span, step) };
        let is_whole = unsure.len() == 1 && ranks.len() == self.run.space.world;
        let why = if is_whole { why } else { self.run.space.doubts.private(why) };
        self.last_fork = Some((why, self.run.space.meter.work));
        Stepped::Fork { sure, arms, why }
    }
}
