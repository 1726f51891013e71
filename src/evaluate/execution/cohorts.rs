//! A pass in which each lane stands for a cohort of ranks. It ends early if a cohort turns out not to act alike.

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Execution;
use super::frame::Group;
use super::log::Gap;
use super::partition::{Partition, each_member};
use crate::diagnostic::Diagnostic;
use crate::evaluate::EvaluationOptions;
use crate::evaluate::code::Pc;
use crate::evaluate::values::{Affine, DoubtId, Scalar, Shape, Value};
use crate::ir::{BinaryOp, FunctionId};
use crate::traffic::{Cause, CauseId, Ranks, WorldRank};

/// A place that has split cohorts this often takes the ranks one at a time, as a loop over all of them does.
const MOST_SPLITS: u32 = 24;
/// For each rank, the work that may go into passes which do not give the peers.
const WORK_PER_RANK: u64 = 4000;

/// What all passes know of the cohorts.
pub struct CohortSearch {
    partition: Partition,
    splits: FxHashMap<(Option<FunctionId>, Pc), u32>,
    /// The places whose results stay unknown.
    refused: FxHashSet<(Option<FunctionId>, Pc)>,
    /// `None` once a pass has found the peers.
    work_left: Option<u64>,
    pub is_abandoned: bool,
    /// Goes with the traffic of the last pass that gave one.
    pub legend: Option<CohortLegend>,
}

/// How to read traffic whose ranks are lanes.
#[derive(Default)]
pub struct CohortLegend {
    /// For each lane, the rank of its cohort's members.
    pub ranks: Vec<Affine>,
    /// These causes stand for known numbers.
    pub formulas: FxHashMap<CauseId, Affine>,
    causes: FxHashMap<Affine, CauseId>,
    /// The causes of what might be known rank by rank.
    pub losses: FxHashSet<CauseId>,
    pub has_lost_tags: bool,
    /// The findings that speak of no rank.
    pub general_findings: Vec<Diagnostic>,
    /// An estimate for the same pass with a lane for each rank.
    pub work_by_rank: u64,
    /// Set once the pass has shown the cohorts to be too coarse.
    is_outdated: bool,
}

impl CohortLegend {
    pub fn are_single_ranks_affordable(&self, gap: Gap, options: &EvaluationOptions) -> bool {
        self.work_by_rank <= options.effort.work_for(gap, options.ranks)
    }

    /// The lane of each rank.
    pub fn lanes(&self) -> Vec<u16> {
        let mut lanes = vec![0; self.ranks.iter().map(Affine::points).sum::<u64>() as usize];
        for (lane, rank) in (0..).zip(&self.ranks) {
            each_member(rank, rank, &mut |member, _| lanes[member] = lane);
        }
        lanes
    }
}

impl CohortSearch {
    pub fn new(size: u32) -> RefCell<CohortSearch> {
        RefCell::new(CohortSearch {
            partition: Partition::new(size),
            splits: FxHashMap::default(),
            refused: FxHashSet::default(),
            work_left: Some(WORK_PER_RANK * u64::from(size.max(1000))),
            is_abandoned: false,
            legend: None,
        })
    }

    pub(super) fn new_legend(&self) -> CohortLegend {
        CohortLegend { ranks: self.partition.ranks.clone(), ..CohortLegend::default() }
    }
}

impl<'a> Execution<'a> {
    #[inline]
    pub fn is_in_cohorts(&self) -> bool {
        self.log.legend.is_some()
    }

    /// Why data that passes between ranks is not followed, if lanes are cohorts.
    pub fn cohort_doubt(&mut self) -> Option<DoubtId> {
        self.is_in_cohorts().then(|| self.space.doubts.cohort_doubt())
    }

    /// The ranks that a lane stands for.
    pub fn weight_of(&self, lane: WorldRank) -> u64 {
        self.log.legend.as_ref().map_or(1, |legend| legend.ranks[lane.index()].points())
    }

    /// The ranks in a communicator with that many lanes. All have every rank, if lanes are cohorts.
    pub fn ranks_in(&self, lanes: usize) -> i64 {
        if self.is_in_cohorts() { self.setting.options.ranks.into() } else { lanes as i64 }
    }

    /// Each lane's world rank, if lanes are cohorts.
    pub fn cohort_ranks(&mut self, lanes: &Ranks) -> Option<Value> {
        let (ranks, doubts) = (&self.log.legend.as_ref()?.ranks, &mut self.space.doubts);
        Some(Value::from_fn(lanes.len(), |lane| doubts.of_formula(ranks[lanes[lane].index()].clone())))
    }

    /// The lane of the rank, which asks for a split unless it is alone there.
    pub fn lane_of_rank(&mut self, rank: Scalar) -> Option<Scalar> {
        let own = self.cohort_ranks(&self.everyone.clone())?;
        let is_it = self.space.apply(&own, |space, own| space.binary(BinaryOp::Equal, Shape::LONG, own, rank));
        is_it.stored().iter().position(|&it| it == Scalar::int(1)).map(|lane| Scalar::int(lane as i64))
    }

    /// What stands in the traffic for a rank or a size that has a formula.
    pub(super) fn formula_cause(&mut self, number: Scalar) -> Option<CauseId> {
        let (legend, formula) = (self.log.legend.as_mut()?, self.space.doubts.formula_of(number)?);
        (formula.extent().low >= 0).then_some(())?;
        Some(*legend.causes.entry(formula.clone()).or_insert_with(|| {
            let cause = Cause { what: String::new(), position: None, because: None, remedy: None };
            let cause = self.log.traffic.causes.alloc(cause);
            legend.formulas.insert(cause, formula.clone());
            cause
        }))
    }

    /// The program does something that cohorts cannot, or that is better told of single ranks.
    pub fn abandon_cohorts(&mut self) {
        self.setting.cohorts.iter().for_each(|search| search.borrow_mut().is_abandoned = true);
    }

    /// Makes the splits that the group's last operation asked for. Tells whether the pass goes on.
    pub fn keep_cohorts(&mut self, group: &Group) -> bool {
        let (Some(search), Some(legend)) = (&self.setting.cohorts, &mut self.log.legend) else { return true };
        let (mut search, place) = (search.borrow_mut(), (self.frames[group.frame].function, group.pc));
        let wanted = std::mem::take(&mut self.space.wanted_splits);
        if !wanted.is_empty() && !legend.is_outdated && !search.refused.contains(&place) {
            let splits = *search.splits.entry(place).and_modify(|splits| *splits += 1).or_insert(1);
            let finer = search.partition.split(&wanted).filter(|_| splits <= MOST_SPLITS);
            legend.is_outdated = finer.is_some() || splits > 1;
            match finer {
                Some(finer) => search.partition = finer,
                None if splits == 1 => _ = search.refused.insert(place),
                None => {
                    // Its earlier splits were in vain, and the others will be asked for again.
                    search.refused.insert(place);
                    search.splits.clear();
                    search.partition = Partition::new(self.setting.options.ranks);
                }
            }
        }
        !legend.is_outdated && !search.is_abandoned
    }

    /// Runs the pass again until its cohorts act alike. It fails if they are abandoned.
    pub fn settle_cohorts(mut self, run_pass: &mut dyn FnMut(Execution<'a>) -> Execution<'a>) -> Execution<'a> {
        let (setting, budget) = (self.setting, self.budget);
        let Some(search) = &setting.cohorts else { return run_pass(self) };
        loop {
            self = run_pass(self);
            let (mut search, work) = (search.borrow_mut(), self.space.meter.work);
            let is_outdated = self.log.legend.as_ref().is_some_and(|legend| legend.is_outdated);
            let has_peers =
                !is_outdated && !self.lessons.is_pass_void && self.log.gaps.iter().all(|gap| gap.0 != Gap::Peers);
            search.work_left = search.work_left.filter(|_| !has_peers).map(|left| left.saturating_sub(work));
            search.is_abandoned |= search.work_left == Some(0);
            if search.is_abandoned {
                self.course.failure = Some(Diagnostic::error("the ranks do not fall into cohorts"));
                self.lessons.is_pass_void = false;
            }
            if search.is_abandoned || !is_outdated || self.lessons.is_pass_void {
                return self;
            }
            drop(search);
            self = Execution::new(setting, self.lessons, budget);
        }
    }

    /// Hands over the legend of a pass whose traffic is taken.
    pub(super) fn keep_legend(&mut self) {
        let (Some(search), Some(mut legend)) = (&self.setting.cohorts, self.log.legend.take()) else { return };
        let (meter, ranks) = (self.space.meter, u64::from(self.setting.options.ranks));
        legend.work_by_rank = meter.work + meter.lanes / 4 * ranks / self.space.world as u64;
        search.borrow_mut().legend = Some(legend);
    }
}
