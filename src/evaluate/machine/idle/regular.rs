//! Draws up the timetable of a nest in which each loop has one counter and the same turns in each run.
//!
//! The counters of any turn follow from its number, so thousands of turns are run dry at once.

use super::dry::{End, Findings, OwnerTest, Stretch};
use super::turns::{BusyTurns, Level, Order};
use super::{FEWEST_TURNS, Timetable};
use crate::evaluate::code::{Code, CodeLoop, CodeOp, Destination, Pc, Slot};
use crate::evaluate::execution::Group;
use crate::evaluate::machine::Machine;
use crate::evaluate::values::{Scalar, Shape, Value};
use crate::ir::BinaryOp;

/// The most turns of a nest that nothing has asked for, and of one that is wanted; and the most for each rank.
const MOST_TURNS: [u32; 2] = [1 << 16, 1 << 30];
const MOST_FOR_A_RANK: u32 = 1 << 15;
/// The most turns that are run dry together.
const BATCH: u32 = 4096;

/// The integer that the loop's last operation steps.
fn stepped(code: &Code, it: &CodeLoop) -> Option<(Slot, Shape, Pc)> {
    let pc = it.range.end.checked_sub(2).filter(|_| !it.talks)?;
    let CodeOp::Assign { to: Destination::Slot(slot, shape @ Shape::Int { .. }), .. } = code.ops[pc as usize] else {
        return None;
    };
    Some((slot, shape, pc))
}

impl Machine<'_> {
    pub(super) fn draw_up_regular(&mut self, group: &Group, index: usize) -> Option<Timetable> {
        let code = self.run.frames[group.frame].code.clone();
        let (it, mut findings) = (&code.loops[index], Findings::new(&self.run.space));
        // Most loops fail in their first turn.
        let met = self.try_first_turn(group, it, None)?;
        let exempt = met.into_iter().find(|&test| self.try_first_turn(group, it, Some((test, true))).is_some());
        let most = MOST_TURNS[usize::from(self.is_wanted(group, &code, index))];
        let most = most.min(MOST_FOR_A_RANK.saturating_mul(group.ranks.len() as u32));
        let (level, mut exit) = self.measure(group, &mut findings, it, None, most)?;
        let (mut levels, mut outermost) = (vec![level], index);
        while let Some(outer) = code.loops[..outermost].iter().rposition(|outer| outer.range.contains(&it.range.start))
        {
            let mut wider = Findings {
                inputs: findings.inputs.clone(),
                assigned: findings.assigned.clone(),
                ..Findings::default()
            };
            let inner = (*levels.last()?, code.loops[outermost].range.start, exit);
            let Some((level, leaves_to)) = self.measure(group, &mut wider, &code.loops[outer], Some(inner), most)
            else {
                break;
            };
            let is_counter = |slot: Slot| slot == level.slot || levels.iter().any(|level| level.slot == slot);
            if levels.iter().any(|inner| inner.slot == level.slot) || !wider.only_counts(it, &is_counter) {
                break;
            }
            (findings, exit, outermost) = (wider, leaves_to, outer);
            levels.push(level);
        }
        let turns = levels.last()?.turns();
        (FEWEST_TURNS..=most).contains(&turns).then_some(())?;
        let control = std::mem::take(&mut findings.assigned);
        let mut scan = |assumptions: &[Option<(OwnerTest, bool)>]| {
            findings.busy = Some(BusyTurns::new(group.ranks.len(), turns));
            assumptions.iter().try_for_each(|&assumed| {
                findings.assumed = assumed;
                self.find_busy_turns(group, &mut findings, it, &levels)
            })
        };
        exempt.and_then(|test| scan(&[Some((test, true)), Some((test, false))])).or_else(|| scan(&[None]))?;
        findings.only_counts(it, &|slot| slot == levels[0].slot).then_some(())?;
        findings.assigned.extend(control);
        findings.only_counts(it, &|slot| levels.iter().any(|level| level.slot == slot)).then_some(())?;
        Timetable::new(code.clone(), group, Order::Regular(levels), outermost, findings)
    }

    /// Gives the tests for an owner that the turn makes, if it is idle.
    fn try_first_turn(
        &mut self,
        group: &Group,
        it: &CodeLoop,
        assumed: Option<(OwnerTest, bool)>,
    ) -> Option<Vec<OwnerTest>> {
        let counter = stepped(&self.run.frames[group.frame].code, it)?.0;
        let busy = Some(BusyTurns::new(group.ranks.len(), FEWEST_TURNS));
        let mut findings = Findings { busy, assumed, ..Findings::default() };
        let whole = Stretch { within: it, start: it.range.start + 1, end: End::AnyHeader };
        let end = self.run_dry(group, &mut findings, whole, (0, 1), &[])?.pop()?.pc;
        let only_counts = findings.assigned.iter().all(|slot| *slot == counter || !it.live.contains(slot));
        (end == it.range.start && only_counts).then_some(findings.tests)
    }

    /// The loop's turns from the present one on, and where it leaves to. An outer loop comes with the level just inside
    /// it, and that level's header and exit. It must do nothing but run that level, each time from the same start.
    fn measure(
        &mut self,
        group: &Group,
        findings: &mut Findings,
        it: &CodeLoop,
        inner: Option<(Level, Pc, Pc)>,
        most: u32,
    ) -> Option<(Level, Pc)> {
        let frame = &self.run.frames[group.frame];
        let (slot, shape, step_at) = stepped(&frame.code, it)?;
        let Value::Same(first) = frame.slots[slot as usize].read(&group.ranks) else { return None };
        let stretch = |start: Pc, end: End| Stretch { within: it, start, end };
        (!findings.assigned.contains(&slot)).then_some(())?;
        let given = [(slot, first.is_plain().then_some(first.into())?)];
        let second = self
            .run_dry(group, findings, stretch(step_at, End::AnyHeader), (0, 1), &given)?
            .pop()?
            .slots
            .remove(&slot)?
            .at(0);
        let step =
            (second.bits as i64).checked_sub(first.bits as i64).filter(|&step| step != 0 && second.is_plain())?;
        let stride = inner.map_or(1, |inner| inner.0.turns());
        let mut level = Level { slot, first: first.bits as i64, step, count: 0, stride };
        loop {
            findings.assigned.remove(&slot);
            let count = level.count.clamp(32, BATCH) as usize;
            let counters =
                |later: u32, count: usize| Value::from_fn(count, |lane| level.after(level.count + later + lane as u32));
            self.run.space.meter.spend_on_lanes(count);
            let (given, test) = (
                [(slot, counters(0, count))],
                stretch(it.range.start + 1, if inner.is_none() { End::Test } else { End::AnyHeader }),
            );
            let arrivals = self.run_dry(group, findings, test, (0, count), &given)?;
            let ends = arrivals.iter().filter(|arrival| match inner {
                Some((inner, header, _)) => {
                    arrival.pc != header || arrival.slots.get(&inner.slot) != Some(&inner.after(0).into())
                }
                None => !it.continues_from(arrival.pc) || arrival.pc == it.range.start,
            });
            let end = ends.map(|end| (end.places.as_ref().map_or(0, |places| places[0]), end.pc)).min();
            (!findings.assigned.contains(&slot)).then_some(())?;
            let count = end.map_or(count, |end| end.0 as usize);
            if let Some((_, _, exit)) = inner.filter(|_| count > 0) {
                let given = [(slot, counters(0, count))];
                self.takes_a_step(
                    group,
                    findings,
                    stretch(exit, End::AnyHeader),
                    (0, count),
                    &given,
                    &counters(1, count),
                )?;
            }
            level.count += count as u32;
            let reached = i128::from(level.first) + i128::from(step) * i128::from(level.count);
            let fits = (shape.limits().0..=shape.limits().1.min(i64::MAX.into())).contains(&reached);
            (fits
                && level.count <= most
                && stride.checked_mul(level.count)? <= MOST_TURNS[1]
                && self.run.can_afford(0))
            .then_some(())?;
            if let Some((_, exit)) = end {
                findings.assigned.insert(slot);
                return (level.count > 0 && !it.range.contains(&exit)).then_some((level, exit));
            }
        }
    }

    /// Whether all those turns end at the loop's header, with the first of the counters at `next`.
    fn takes_a_step(
        &mut self,
        group: &Group,
        findings: &mut Findings,
        stretch: Stretch,
        turns: (u32, usize),
        counters: &[(Slot, Value)],
        next: &Value,
    ) -> Option<()> {
        for arrival in self.run_dry(group, findings, stretch, turns, counters)? {
            let next = self.at_places(next, arrival.places.as_deref());
            (arrival.pc == stretch.within.range.start && arrival.slots.get(&counters[0].0) == Some(&next))
                .then_some(())?;
        }
        Some(())
    }

    fn find_busy_turns(
        &mut self,
        group: &Group,
        findings: &mut Findings,
        it: &CodeLoop,
        levels: &[Level],
    ) -> Option<()> {
        let stretch = Stretch { within: it, start: it.range.start + 1, end: End::AnyHeader };
        // Batches of whole runs of the inner loops have the same counters, and share what is computed from those.
        let whole = levels.iter().map(Level::turns).filter(|&turns| turns <= BATCH).max().unwrap_or(1);
        let (batch, turns) = (BATCH / whole * whole, levels.last()?.turns());
        let mut counters: Vec<(Slot, Value)> = levels.iter().map(|level| (level.slot, Value::int(0))).collect();
        for start in (0..turns).step_by(batch as usize) {
            let count = batch.min(turns - start);
            for (level, counter) in levels.iter().zip(&mut counters) {
                if start / level.stride == (start + count - 1) / level.stride {
                    counter.1 = level.in_turn(start).into();
                } else if start == 0 || count < batch || level.turns() > whole {
                    self.run.space.meter.spend_on_lanes(count as usize);
                    counter.1 = self
                        .run
                        .space
                        .unique(Value::from_fn(count as usize, |lane| level.in_turn(start + lane as u32)));
                }
            }
            let next = self.run.space.long_binary(BinaryOp::Add, &counters[0].1, &Scalar::int(levels[0].step).into());
            self.takes_a_step(group, findings, stretch, (start, count as usize), &counters, &next)?;
            self.run.can_afford(0).then_some(())?;
        }
        Some(())
    }
}

impl Findings {
    /// Whether no slot but a counter carries anything from one turn of the innermost loop to the next.
    fn only_counts(&self, innermost: &CodeLoop, is_counter: &dyn Fn(Slot) -> bool) -> bool {
        let is_harmless = |&slot: &Slot| is_counter(slot) || innermost.live.binary_search(&slot).is_err();
        self.assigned.iter().all(|slot| is_harmless(slot) && !self.inputs.has_slot(*slot))
    }
}
