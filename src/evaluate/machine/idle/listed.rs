//! Draws up the timetable of any other nest, such as one with several counters in a loop, by listing its turns.

use rustc_hash::FxHashMap;

use super::dry::{End, Findings, Stretch};
use super::turns::{BusyTurns, Order};
use super::{FEWEST_TURNS, Timetable};
use crate::evaluate::code::Slot;
use crate::evaluate::execution::Group;
use crate::evaluate::machine::Machine;
use crate::evaluate::values::{Scalar, Value};

/// The most turns of a nest that nothing has asked for, and of one that is wanted; and the most for each rank.
const MOST_TURNS: [usize; 2] = [1 << 14, 1 << 19];
const MOST_FOR_A_RANK: usize = 128;
/// If ranks do not differ in this many turns, the loop is one that they share anyway.
const SHARED_TURNS: usize = 4;

impl Machine<'_> {
    /// Here a turn goes from the loop's header to that header again, through any of the silent loops around it.
    /// The list ends with the first turn that is not idle on most ranks.
    pub(super) fn draw_up_listed(&mut self, group: &Group, index: usize) -> Option<Timetable> {
        let code = self.run.frames[group.frame].code.clone();
        let (it, most) = (&code.loops[index], MOST_TURNS[usize::from(self.is_wanted(group, &code, index))]);
        let most = most.min(MOST_FOR_A_RANK * group.ranks.len());
        let outermost = code.loops.iter().position(|outer| !outer.talks && outer.range.contains(&it.range.start))?;
        let stretch =
            Stretch { within: &code.loops[outermost], start: it.range.start + 1, end: End::Header(it.range.start) };
        let mut findings = Findings::new(&self.run.space);
        findings.busy = Some(BusyTurns::new(group.ranks.len(), u32::MAX));
        // Each row has the counters that have been assigned before its turn, in the order of their first assignments.
        let (mut counters, mut rows) = (Vec::<(Slot, Value)>::new(), vec![Vec::<Scalar>::new()]);
        loop {
            (rows.len() < most && self.run.can_afford(0)).then_some(())?;
            let turn = rows.len() as u32 - 1;
            let arrival = self.run_dry(group, &mut findings, stretch, (turn, 1), &counters).and_then(|mut it| it.pop());
            let Some(mut slots) = arrival.filter(|arrival| arrival.pc == it.range.start).map(|it| it.slots) else {
                break;
            };
            let mut carried = Vec::from_iter(it.live.iter().copied().filter(|slot| findings.assigned.contains(slot)));
            carried.sort_by_key(|&slot| counters.iter().position(|it| it.0 == slot).unwrap_or(usize::MAX));
            let next = carried.into_iter().map(|slot| Some((slot, slots.remove(&slot)?))).collect();
            let Some(next) = next else { break };
            counters = next;
            rows.push(counters.iter().map(|it| it.1.at(0)).collect());
            (rows.len() != SHARED_TURNS || findings.busy.as_ref()?.has_parted()).then_some(())?;
        }
        (rows.len() >= FEWEST_TURNS as usize && findings.busy.as_ref()?.are_few(rows.len() as u32)).then_some(())?;
        let slots = Vec::from_iter(counters.into_iter().map(|it| it.0));
        let first = |slot: &Slot| match self.run.frames[group.frame].slots[*slot as usize].read(&group.ranks) {
            Value::Same(first) => Some(first),
            Value::Each(_) => None,
        };
        let first = slots.iter().map(first).collect::<Option<Vec<Scalar>>>()?;
        rows.iter_mut().for_each(|row| row.extend(&first[row.len()..]));
        let numbers: FxHashMap<Vec<Scalar>, u32> = rows.iter().cloned().zip(0..).collect();
        (numbers.len() == rows.len() && first.iter().all(|it| it.doubt().is_none())).then_some(())?;
        slots.iter().for_each(|&slot| findings.inputs.forget_slot(slot));
        Timetable::new(code.clone(), group, Order::Listed { slots, rows, numbers }, outermost, findings)
    }
}
