//! The turns of a nest of loops, numbered in the order in which they run, and those in which each rank is busy.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::evaluate::code::Slot;
use crate::evaluate::memory::Space;
use crate::evaluate::values::{Scalar, Value};

/// The counter of one loop in the nest.
#[derive(Clone, Copy)]
pub struct Level {
    pub slot: Slot,
    pub first: i64,
    pub step: i64,
    pub count: u32,
    /// The turns of the nest in one turn of this loop.
    pub stride: u32,
}

impl Level {
    pub fn turns(&self) -> u32 {
        self.stride * self.count
    }

    /// The counter after that many turns of its own loop.
    #[inline]
    pub fn after(&self, turns: u32) -> Scalar {
        Scalar::int(self.first.wrapping_add(self.step.wrapping_mul(turns.into())))
    }

    /// The turns of its own loop that lead to that counter. It may be one past the last.
    #[inline]
    pub fn place_of(&self, counter: Scalar) -> Option<u32> {
        let distance = (counter.bits as i64).checked_sub(self.first).filter(|_| counter.is_plain())?;
        let place = u32::try_from(if self.step == 1 { distance } else { distance.checked_div(self.step)? }).ok()?;
        (place <= self.count && self.after(place) == counter).then_some(place)
    }

    /// The counter in that turn of the nest.
    #[inline]
    pub fn in_turn(&self, turn: u32) -> Scalar {
        self.after(turn / self.stride % self.count)
    }
}

/// Which counters each turn has.
pub enum Order {
    /// Innermost first.
    Regular(Vec<Level>),
    Listed {
        slots: Vec<Slot>,
        rows: Vec<Vec<Scalar>>,
        numbers: FxHashMap<Vec<Scalar>, u32>,
    },
}

impl Order {
    pub fn slots(&self) -> Vec<Slot> {
        match self {
            Order::Regular(levels) => levels.iter().map(|level| level.slot).collect(),
            Order::Listed { slots, .. } => slots.clone(),
        }
    }

    pub fn turns(&self) -> u32 {
        match self {
            Order::Regular(levels) => levels.last().map_or(1, Level::turns),
            Order::Listed { rows, .. } => rows.len() as u32,
        }
    }

    /// The counter at that place among the slots.
    #[inline]
    pub fn counter(&self, place: usize, turn: u32) -> Scalar {
        match self {
            Order::Regular(levels) => levels[place].in_turn(turn),
            Order::Listed { rows, .. } => rows[turn as usize][place],
        }
    }

    /// The turn that each lane comes to next. It may be one past the last.
    pub fn turns_at(&self, counters: &[Value], lanes: usize) -> Option<Vec<u32>> {
        match self {
            Order::Regular(levels) => {
                let mut turns = vec![0; lanes];
                for (depth, (level, counter)) in levels.iter().zip(counters).enumerate() {
                    for (lane, turn) in turns.iter_mut().enumerate() {
                        let place = level.place_of(counter.at(lane)).filter(|&it| depth == 0 || it < level.count)?;
                        *turn += level.stride * place;
                    }
                }
                Some(turns)
            }
            Order::Listed { numbers, .. } => {
                let row = |lane: usize| Vec::from_iter(counters.iter().map(|counter| counter.at(lane)));
                (0..lanes).map(|lane| numbers.get(&row(lane)).copied()).collect()
            }
        }
    }
}

/// The lanes of the ranks that hold each number.
type Owners = Rc<FxHashMap<u64, Vec<u32>>>;

pub struct BusyTurns {
    /// By lane, with the place of the range that was last asked for.
    ranges: Vec<(Vec<Range<u32>>, Cell<u32>)>,
    /// How many more turns ranks may be busy in, and in how many more ranges, before skipping is not worth its cost.
    spare: (u64, u64),
    owners: Vec<(Value, Owners)>,
}

/// Skipping pays if a rank is busy in at most one turn in this many.
const TURNS_PER_BUSY_ONE: u64 = 3;
const MOST_RANGES: u64 = 1 << 25;

impl BusyTurns {
    pub fn new(ranks: usize, turns: u32) -> BusyTurns {
        let spare = (ranks as u64 * u64::from(turns) / TURNS_PER_BUSY_ONE, MOST_RANGES);
        BusyTurns { ranges: vec![Default::default(); ranks], spare, owners: Vec::new() }
    }

    /// `None` if ranks are too busy.
    #[inline]
    pub fn add(&mut self, lane: u32, turns: Range<u32>) -> Option<()> {
        self.spare = (self.spare.0.checked_sub(turns.len() as u64)?, self.spare.1.checked_sub(1)?);
        let ranges = &mut self.ranges[lane as usize].0;
        match ranges.last_mut() {
            Some(last) if last.end == turns.start => last.end = turns.end,
            _ => ranges.push(turns),
        }
        Some(())
    }

    pub fn owners(&mut self, space: &mut Space, own: &Value) -> Owners {
        if let Some(known) = self.owners.iter().find(|it| it.0 == *own) {
            return known.1.clone();
        }
        space.meter.spend_on_lanes(8 * self.ranges.len());
        let mut owners = FxHashMap::<u64, Vec<u32>>::default();
        own.stored().iter().zip(0..).for_each(|(number, lane)| owners.entry(number.bits).or_default().push(lane));
        let owners = Rc::new(owners);
        self.owners.insert(0, (own.clone(), owners.clone()));
        self.owners.truncate(8);
        owners
    }

    /// Puts the ranges in order, so that they can be searched.
    pub fn finished(mut self) -> BusyTurns {
        self.owners.clear();
        for (ranges, _) in &mut self.ranges {
            ranges.sort_unstable_by_key(|range| range.start);
            ranges.dedup_by(|next, last| (next.start <= last.end).then(|| last.end = last.end.max(next.end)).is_some());
        }
        self
    }

    /// Whether ranks have been found to differ in anything.
    pub fn has_parted(&self) -> bool {
        self.spare.1 < MOST_RANGES || !self.owners.is_empty()
    }

    /// Whether skipping pays in a nest of that many turns.
    pub fn are_few(&self, turns: u32) -> bool {
        let busy: u64 = self.ranges.iter().flat_map(|it| &it.0).map(|range| range.len() as u64).sum();
        busy * TURNS_PER_BUSY_ONE <= self.ranges.len() as u64 * u64::from(turns)
    }

    /// Those of the busiest rank.
    pub fn most(&self) -> u64 {
        self.ranges.iter().map(|it| it.0.iter().map(|range| range.len() as u64).sum()).max().unwrap_or(0)
    }

    /// The first turn from that one on in which the rank is busy.
    #[inline]
    pub fn next(&self, lane: usize, turn: u32) -> Option<u32> {
        let (ranges, hint) = &self.ranges[lane];
        let is_over = |place: usize| ranges.get(place).is_some_and(|range| range.end <= turn);
        let near = [0, 1].map(|step| hint.get() as usize + step);
        let near = near.into_iter().find(|&place| !is_over(place) && (place == 0 || is_over(place - 1)));
        let place = near.unwrap_or_else(|| ranges.partition_point(|range| range.end <= turn));
        hint.set(place as u32);
        ranges.get(place).map(|range| range.start.max(turn))
    }
}
