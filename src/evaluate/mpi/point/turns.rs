//! What the turns of a loop read and write, to show that their order does not matter.
//!
//! Turns commute if none reads what another writes. Two things are let pass: many may add to one total that none reads,
//! and many may write one place if each reads only its own value there. What the last one leaves is then unknown.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::ir::BinaryOp;

/// A byte's address, or a slot's number, which is below every address.
pub type AuditedPlace = u64;

/// The bytes that are kept track of, for one loop.
const MOST_PLACES: usize = 1 << 20;

#[derive(Clone, Copy, Default, PartialEq)]
enum Who {
    #[default]
    Nobody,
    Turn(u32),
    Several,
}

impl Who {
    fn with(self, turn: u32) -> Who {
        if self == Who::Nobody || self == Who::Turn(turn) { Who::Turn(turn) } else { Who::Several }
    }
}

/// How turns add to a total: where it starts, and the operator if their order cannot change the result.
pub type RunningTotal = (AuditedPlace, Option<BinaryOp>);

#[derive(Clone, Copy, Default)]
struct PlaceUse {
    /// Of the value from before the turn.
    readers: Who,
    writers: Who,
    last_writer: Option<u32>,
    total: Option<RunningTotal>,
    is_tested: bool,
}

/// Each method gives `None` once the order may matter.
#[derive(Default)]
pub struct TurnAudit {
    turn: u32,
    uses: FxHashMap<AuditedPlace, PlaceUse>,
    /// What this turn and the first added to totals, with the amounts that are known.
    added: Vec<(AuditedPlace, Option<u64>)>,
    first_added: Option<Vec<(AuditedPlace, Option<u64>)>>,
}

impl TurnAudit {
    pub fn turn(&self) -> u32 {
        self.turn
    }

    fn each(&mut self, mut places: Range<AuditedPlace>, note: impl Fn(&mut PlaceUse) -> bool) -> Option<()> {
        let fits = places.end - places.start <= MOST_PLACES as u64 && self.uses.len() <= MOST_PLACES;
        (fits && places.all(|place| note(self.uses.entry(place).or_default()))).then_some(())
    }

    pub fn read(&mut self, places: Range<AuditedPlace>) -> Option<()> {
        let turn = self.turn;
        self.each(places, |it| {
            if it.last_writer == Some(turn) {
                return true;
            }
            it.readers = it.readers.with(turn);
            it.writers == Who::Nobody && it.total.is_none()
        })
    }

    pub fn write(&mut self, places: Range<AuditedPlace>) -> Option<()> {
        let turn = self.turn;
        self.each(places, |it| {
            (it.writers, it.last_writer) = (it.writers.with(turn), Some(turn));
            it.readers.with(turn) == Who::Turn(turn) && it.total.is_none() && !it.is_tested
        })
    }

    pub fn add(&mut self, places: Range<AuditedPlace>, op: Option<BinaryOp>, amount: Option<u64>) -> Option<()> {
        if self.uses.get(&places.start).is_some_and(|it| it.last_writer == Some(self.turn)) {
            return self.read(places.clone()).and_then(|()| self.write(places));
        }
        let total = (places.start, op);
        self.added.push((places.start, amount.filter(|_| op.is_some())));
        self.each(places, |it| {
            it.readers == Who::Nobody && it.writers == Who::Nobody && *it.total.get_or_insert(total) == total
        })
    }

    /// Ends a turn with the loop's test, which reads these places. Every turn must move them alike.
    pub fn test(&mut self, read: Vec<Range<AuditedPlace>>) -> Option<()> {
        for places in read {
            self.each(places, |it| {
                it.is_tested = true;
                it.writers == Who::Nobody
            })?;
        }
        let is_tested = |total: &(AuditedPlace, Option<u64>)| self.uses[&total.0].is_tested;
        let steps: Vec<_> = std::mem::take(&mut self.added).into_iter().filter(is_tested).collect();
        self.turn += 1;
        (steps.iter().all(|step| step.1.is_some()) && *self.first_added.get_or_insert_with(|| steps.clone()) == steps)
            .then_some(())
    }

    /// The places whose values after the loop depend on the order.
    pub fn unsettled(&self) -> Vec<Range<AuditedPlace>> {
        let depends = |it: &PlaceUse| it.writers == Who::Several || it.total.is_some_and(|total| total.1.is_none());
        let mut places: Vec<AuditedPlace> = self.uses.iter().filter(|it| depends(it.1)).map(|it| *it.0).collect();
        places.sort_unstable();
        places.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len() as u64).collect()
    }
}
