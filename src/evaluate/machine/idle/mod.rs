//! Skips the turns of a loop in which a rank is idle, as where each rank goes over all sites and works on its own.
//!
//! A dry run of all turns, which the ranks share, finds those in which each rank may do more than count. At the loop's
//! header each rank's counters then move on to its next such turn. That turn is interpreted like any other, so the ranks
//! run their first busy turns together, then their second ones, and so on. The last turn is never skipped, and so the
//! loops end by themselves.

mod dry;
mod inputs;
mod listed;
mod regular;
mod turns;

use std::cell::Cell;
use std::rc::Rc;

use super::Machine;
use crate::evaluate::code::{Code, CodeLoop, CodeOp};
use crate::evaluate::execution::Group;
use crate::evaluate::values::Value;
use crate::traffic::Ranks;
use dry::Findings;
use inputs::Inputs;
use turns::{BusyTurns, Order};

/// For a loop that ranks may leave early, and for one that runs to its end.
const FEWEST_RANKS: [usize; 2] = [256, 4];
const FEWEST_TURNS: u32 = 48;

/// What is known of the idle turns of one loop, and of those around it.
#[derive(Default)]
pub struct Idleness {
    timetable: Option<Rc<Timetable>>,
    /// After each attempt that is of no use, twice as many runs of the loop go without one.
    failures: u32,
    pause: u32,
}

struct Timetable {
    code: Rc<Code>,
    ranks: Ranks,
    order: Order,
    /// The index of the outermost loop that a rank may skip turns of.
    outermost: usize,
    busy: BusyTurns,
    /// The turns of the busiest rank.
    rounds: u64,
    /// The turns that it has saved the average rank.
    skipped: Cell<u64>,
    inputs: Inputs,
    calls_libraries: bool,
    /// The operations of an idle turn.
    operations: u64,
}

impl Timetable {
    fn new(code: Rc<Code>, group: &Group, order: Order, outermost: usize, findings: Findings) -> Option<Timetable> {
        let Findings { inputs, busy, calls_libraries, most_steps, .. } = findings;
        let (ranks, busy, operations) = (group.ranks.clone(), busy?.finished(), 3 * u64::from(most_steps));
        Some(Timetable {
            code,
            ranks,
            order,
            outermost,
            rounds: busy.most(),
            skipped: Cell::new(0),
            busy,
            inputs,
            calls_libraries,
            operations,
        })
    }
}

impl Machine<'_> {
    /// The group stands at the loop's header, and is going to run a turn.
    pub fn skip_idle_turns(&mut self, group: &mut Group, code: &Code, index: usize, is_first: bool) {
        let it = &code.loops[index];
        let idleness = &mut self.loop_records[it.region].idleness;
        if idleness.timetable.is_none() && !is_first
            || self.run.is_in_cohorts()
            || self.mpi.is_serving()
            || self.watcher.as_ref().is_some_and(|it| it.watches_memory())
        {
            return;
        }
        if let Some(timetable) = idleness.timetable.clone() {
            if self.move_on(group, &timetable).is_some() {
                return;
            }
            let idleness = &mut self.loop_records[it.region].idleness;
            idleness.timetable = None;
            if !is_first || timetable.skipped.get() < u64::from(timetable.order.turns() / 4) {
                return idleness.note_failure();
            }
        }
        let idleness = &mut self.loop_records[it.region].idleness;
        let ops = &code.ops[it.range.start as usize..it.range.end as usize];
        if idleness.pause > 0 {
            idleness.pause -= 1;
        } else if group.ranks.len() >= FEWEST_RANKS[usize::from(it.has_one_exit)]
            && ops.iter().filter(|op| matches!(op, CodeOp::Branch { .. })).count() > 1
        {
            let effort = self.run.space.meter.effort;
            let timetable =
                self.draw_up_regular(group, index).or_else(|| self.draw_up_listed(group, index)).map(Rc::new);
            // An attempt that fails does not shorten the loop's allowance.
            if timetable.is_none() {
                self.run.space.meter.effort = effort;
            }
            let timetable = timetable.filter(|timetable| self.move_on(group, timetable).is_some());
            let idleness = &mut self.loop_records[it.region].idleness;
            match timetable {
                Some(_) => idleness.timetable = timetable,
                None => idleness.note_failure(),
            }
        }
    }

    /// The turns that the loop runs in all, if it skips idle ones.
    pub fn busy_turns(&self, it: &CodeLoop) -> Option<u64> {
        self.loop_records[it.region].idleness.timetable.as_ref().map(|timetable| timetable.rounds)
    }

    /// `None`, with nothing changed, if the timetable does not hold.
    fn move_on(&mut self, group: &mut Group, timetable: &Timetable) -> Option<()> {
        let Timetable { code, order, busy, .. } = timetable;
        let (frame, ranks) = (&self.run.frames[group.frame], group.ranks.clone());
        (Rc::ptr_eq(&frame.code, code) && !self.must_stop_in(group.frame, &code.loops[timetable.outermost]))
            .then_some(())?;
        let slots = order.slots();
        let counters = Vec::from_iter(slots.iter().map(|&slot| frame.slots[slot as usize].read(&ranks)));
        let (mut turns, last, mut skipped) = (order.turns_at(&counters, ranks.len())?, order.turns() - 1, 0);
        for (turn, &rank) in turns.iter_mut().zip(ranks.iter()) {
            let next = busy.next(timetable.ranks.lane_of(rank)?, *turn).unwrap_or(last).max(*turn);
            skipped += u64::from(next - std::mem::replace(turn, next));
        }
        self.run.space.meter.spend_on_lanes(ranks.len() * (1 + slots.len() / 2));
        timetable.inputs.are_unchanged(&mut self.run, group).then_some(())?;
        if skipped == 0 {
            return Some(());
        }
        for (place, (slot, counter)) in slots.into_iter().zip(&counters).enumerate() {
            let next =
                |lane: usize| if turns[lane] > last { counter.at(lane) } else { order.counter(place, turns[lane]) };
            let next = self.run.space.unique(Value::from_fn(ranks.len(), next));
            self.run.set_slot(group.frame, &ranks, slot, next);
        }
        if timetable.calls_libraries {
            self.libc.forget_errno(&mut self.run, &ranks);
        }
        timetable.skipped.update(|sum| sum + skipped / timetable.ranks.len() as u64);
        group.operations = group.operations.saturating_add(skipped / ranks.len() as u64 * timetable.operations);
        Some(())
    }
}

impl Idleness {
    fn note_failure(&mut self) {
        (self.pause, self.failures) = ((1 << self.failures) - 1, (self.failures + 1).min(30));
    }
}
