//! Turns the traffic of cohorts into that of their ranks. Events that are alike share their lists.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::evaluate::execution::{CohortLegend, each_member};
use crate::evaluate::values::Affine;
use crate::traffic::{Action, CauseId, Event, Known, PerRank, Ranks, Step, Times, Traffic, Volume, WorldRank};

const ASSUMPTION: &str = "each receive gets its message: at this size they are not matched, as `mpiweave check` does";

/// How much evaluating rank by rank might add.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    Nothing,
    Numbers,
    /// Destinations, or the ranks that a finding is about.
    Ranks,
}

pub fn loss(traffic: &Traffic, legend: &CohortLegend) -> Loss {
    if traffic.findings.iter().any(|finding| !legend.general_findings.contains(finding)) {
        return Loss::Ranks;
    }
    let is_lost = |cause: &CauseId| legend.losses.contains(cause);
    steps_loss(&traffic.steps, &is_lost).max(if legend.has_lost_tags { Loss::Numbers } else { Loss::Nothing })
}

fn steps_loss(steps: &[Step], is_lost: &dyn Fn(&CauseId) -> bool) -> Loss {
    fn any<T>(values: &PerRank<Known<T>>, is_lost: &dyn Fn(&CauseId) -> bool) -> bool {
        values.stored().iter().any(|value| value.as_ref().is_err_and(is_lost))
    }
    let numbers = |are_lost: bool| if are_lost { Loss::Numbers } else { Loss::Nothing };
    let of_step = |step: &Step| match step {
        Step::Repeat { times: Times::Maybe(cause) | Times::Unknown(cause), body } => {
            numbers(is_lost(cause)).max(steps_loss(body, is_lost))
        }
        Step::Repeat { body, .. } => steps_loss(body, is_lost),
        Step::Event(event) => match &event.action {
            Action::Send(message) if any(&message.peer, is_lost) => Loss::Ranks,
            Action::Send(message) | Action::Receive(message) => {
                numbers(any(&message.peer, is_lost) || any(&message.bytes, is_lost))
            }
            Action::Collective(it) => match &it.volume {
                Volume::Block(bytes) => numbers(
                    any(bytes, is_lost)
                        || any(&it.communicator, is_lost)
                        || it.root.as_ref().is_some_and(|root| any(root, is_lost)),
                ),
                Volume::Listed(_) => Loss::Ranks,
            },
            Action::OneSided { .. } | Action::Access { .. } => Loss::Ranks,
            Action::Wait(_) | Action::Compute { .. } => Loss::Nothing,
        },
    };
    steps.iter().map(of_step).max().unwrap_or(Loss::Nothing)
}

/// Lists by their lanes, and by what each lane holds.
type SpreadLists<T> = FxHashMap<(Vec<WorldRank>, Vec<Known<T>>), PerRank<Known<T>>>;

struct Cohorts<'l> {
    legend: &'l CohortLegend,
    /// By rank.
    lanes: Vec<u16>,
}

/// The ranks of one event.
struct EventRanks<'c> {
    cohorts: &'c Cohorts<'c>,
    lanes: Ranks,
    ranks: Ranks,
}

impl Cohorts<'_> {
    /// For each cohort, its place among the lanes.
    fn places(&self, lanes: &[WorldRank]) -> Vec<Option<usize>> {
        let mut places = vec![None; self.legend.ranks.len()];
        lanes.iter().enumerate().for_each(|(place, lane)| places[lane.index()] = Some(place));
        places
    }

    fn members(&self, lanes: &[WorldRank]) -> Ranks {
        let places = self.places(lanes);
        (0..).zip(&self.lanes).filter(|it| places[usize::from(*it.1)].is_some()).map(|it| WorldRank(it.0)).collect()
    }
}

impl EventRanks<'_> {
    /// `value` is given each rank, and the place of its cohort.
    fn each<T: Clone + PartialEq>(&self, value: impl Fn(WorldRank, usize) -> T) -> PerRank<T> {
        let (places, lanes) = (self.cohorts.places(&self.lanes), &self.cohorts.lanes);
        self.ranks.iter().map(|&rank| value(rank, places[usize::from(lanes[rank.index()])].unwrap_or(0))).collect()
    }

    fn spread<T: Copy + PartialEq>(&self, values: &mut PerRank<T>) {
        if let PerRank::Each(of_lanes) = values {
            *values = self.each(|_, place| of_lanes[place]);
        }
    }

    fn compute<T: Copy + Eq + Hash>(
        &self,
        values: &mut PerRank<Known<T>>,
        lists: &mut SpreadLists<T>,
        make: impl Fn(i64) -> T,
    ) {
        let legend = self.cohorts.legend;
        let formula = |value: &Known<T>| legend.formulas.get(value.as_ref().err()?);
        if matches!(values, PerRank::Same(value) if formula(value).is_none()) {
            return;
        }
        let list = lists.entry((self.lanes.to_vec(), values.stored().to_vec())).or_insert_with(|| {
            let formulas: Vec<Option<&Affine>> = (0..self.lanes.len()).map(|place| formula(values.at(place))).collect();
            let mut numbers = vec![0; self.cohorts.lanes.len()];
            for (lane, formula) in self.lanes.iter().zip(&formulas).filter_map(|it| Some((it.0, (*it.1)?))) {
                each_member(&legend.ranks[lane.index()], formula, &mut |rank, number| numbers[rank] = number);
            }
            self.each(
                |rank, place| {
                    if formulas[place].is_some() { Ok(make(numbers[rank.index()])) } else { *values.at(place) }
                },
            )
        });
        *values = list.clone();
    }
}

struct Spreader<'c> {
    cohorts: &'c Cohorts<'c>,
    sets: FxHashMap<Vec<WorldRank>, Ranks>,
    peers: SpreadLists<WorldRank>,
    bytes: SpreadLists<u64>,
}

impl Spreader<'_> {
    fn steps(&mut self, steps: &mut [Step]) {
        for step in steps {
            match step {
                Step::Event(event) => self.event(event),
                Step::Repeat { body, .. } => self.steps(body),
            }
        }
    }

    fn event(&mut self, event: &mut Event) {
        let (cohorts, lanes) = (self.cohorts, event.ranks.clone());
        event.ranks = self.sets.entry(lanes.to_vec()).or_insert_with(|| cohorts.members(&lanes)).clone();
        let ranks = EventRanks { cohorts, lanes, ranks: event.ranks.clone() };
        match &mut event.action {
            Action::Send(message) | Action::Receive(message) => {
                ranks.spread(&mut message.communicator);
                ranks.spread(&mut message.tag);
                ranks.compute(&mut message.peer, &mut self.peers, |peer| WorldRank(peer as u32));
                ranks.compute(&mut message.bytes, &mut self.bytes, |bytes| bytes as u64);
            }
            Action::Collective(collective) => {
                ranks.spread(&mut collective.communicator);
                if let Some(roots) = &mut collective.root {
                    let rank_of = |lane: WorldRank| WorldRank(cohorts.legend.ranks[lane.index()].constant as u32);
                    *roots = roots.stored().iter().map(|root| root.map(rank_of)).collect();
                    ranks.spread(roots);
                }
                if let Volume::Block(bytes) = &mut collective.volume {
                    ranks.compute(bytes, &mut self.bytes, |bytes| bytes as u64);
                }
            }
            _ => {}
        }
    }
}

/// Of traffic whose loss is less than [`Loss::Ranks`].
pub fn spread(mut traffic: Traffic, legend: &CohortLegend, size: u32) -> Traffic {
    let (sets, peers, bytes) = Default::default();
    Spreader { cohorts: &Cohorts { legend, lanes: legend.lanes() }, sets, peers, bytes }.steps(&mut traffic.steps);
    for (_, communicator) in traffic.communicators.iter_mut() {
        communicator.members = Ok((0..size).map(WorldRank).collect());
    }
    traffic.assumptions.push(ASSUMPTION.into());
    Traffic { size, ..traffic }
}
