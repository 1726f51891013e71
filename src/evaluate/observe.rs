//! Evaluates a program under the watcher's eyes, once for each course that `check` wants to try.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::execution::{CohortSearch, Execution, Gap, PassSetting, refine};
use super::machine::{Caches, run_pass};
use super::mpi::{Course, Observed, Watcher};
use super::{EvaluationOptions, prepare};
use crate::diagnostic::{Diagnostic, Result};
use crate::history::{History, Omission, Place, RankCohorts};
use crate::ir::{FunctionId, Program};

pub struct Observer<'a> {
    setting: PassSetting<'a>,
    main: FunctionId,
    caches: Caches,
    meddlers: Rc<FxHashSet<FunctionId>>,
}

pub struct Observation {
    /// `None` if no pass came to its end.
    pub observed: Option<Observed>,
    /// Why the program itself ends the run, if it does.
    pub failure: Option<Diagnostic>,
    /// Of all passes.
    pub work: u64,
    /// The lane of each rank, if lanes are cohorts.
    lanes: Option<Vec<u16>>,
}

impl<'a> Observer<'a> {
    pub fn new(program: &'a Program, options: &'a EvaluationOptions) -> Result<Observer<'a>> {
        let (setting, main) = prepare(program, options)?;
        Ok(Observer { setting, main, caches: Caches::default(), meddlers: Rc::new(Watcher::meddlers(program)) })
    }

    /// `None` if the ranks do not fall into cohorts, or if single ranks might be followed further. Also if they might
    /// show more, and fit the budget.
    pub fn observe_cohorts(&mut self) -> Option<(History, RankCohorts)> {
        let PassSetting { program, options, .. } = self.setting;
        self.setting.cohorts = Some(CohortSearch::new(options.ranks));
        let Observation { observed, failure, lanes, .. } = self.observe(&Course::default());
        let search = self.setting.cohorts.take()?.into_inner();
        let Observed { mut history, coarseness, .. } =
            observed.filter(|it| !it.coarseness.is_lost && !search.is_abandoned && failure.is_none())?;
        if let Some(span) = coarseness.blind_spot {
            let gap = if coarseness.concerns_calls { Gap::Peers } else { Gap::Checks };
            search.legend.filter(|legend| !legend.are_single_ranks_affordable(gap, options))?;
            let place = Place::Source(if program.sources.is_system(span) { program[self.main].span } else { span });
            let reason = "from here on, some values are known only rank by rank, and there are too many ranks for that";
            let notes = Vec::from_iter(options.effort.next().map(|more| format!("`{more}` may settle it")));
            history.omissions.push(Omission { notes, ..Omission::new(place, reason) });
        }
        Some((history, RankCohorts::new(lanes?)))
    }

    pub fn observe(&mut self, course: &Course) -> Observation {
        let (mut best, mut work, mut lanes): (Option<Observed>, u64, _) = (None, 0, None);
        let has_loss = |it: &Observed| it.history.omissions.iter().any(|omission| omission.is_loss);
        let outcome = refine(&self.setting, &mut |run: Execution| {
            let mut watcher = None;
            let run = run.settle_cohorts(&mut |mut run| {
                watcher = Some(Box::new(Watcher::new(&mut run, course, self.meddlers.clone())));
                let run = run_pass(run, &mut self.caches, self.main, &mut watcher);
                work += run.space.meter.work;
                run
            });
            // A later pass knows more, unless it has run out of budget.
            if let Some(new) = watcher.filter(|_| !run.lessons.is_pass_void()).map(|watcher| watcher.into_observed())
                && (run.has_failed() || !has_loss(&new) || best.as_ref().is_none_or(has_loss))
            {
                (best, lanes) = (Some(new), run.log.legend.as_ref().map(|legend| legend.lanes()));
            }
            run
        });
        Observation { observed: best, failure: outcome.err(), work, lanes }
    }
}
