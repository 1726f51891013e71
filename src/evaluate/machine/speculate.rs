//! Unknown branches: every arm is run, and where the arms meet, their states are joined.
//!
//! A scope lasts from a branch to its meeting point, and runs to its end before any other rank does anything. Nothing
//! in it waits for a message. Its paths are taken in program order and merged wherever they meet, so the work is not
//! exponential in the number of branches. At a loop's header a path is joined with those that came before, until
//! that adds nothing.

use std::ops::Range;

use super::join::{JoinedWord, Joiner};
use super::{Machine, Stepped};
use crate::evaluate::code::{Code, CodeLoop, CodeOp, Formula, Pc};
use crate::evaluate::execution::{ActivationId, Group, OuterList, Stage};
use crate::evaluate::memory::{Births, Changes, ObjectKind, Overwrite, WordTree};
use crate::evaluate::values::{DoubtId, LARGEST_OBJECT, Offsets, Scalar, Target, Value, Word, union};
use crate::traffic::{NOMINAL_SILENT_TURNS, Times};

/// A loop with an unknown exit is unrolled if its counter ends it within this many turns.
const UNROLLED_IF_TALKING: u64 = 64;
const UNROLLED_IF_SILENT: u64 = 16;
/// A join that has not come to rest after this many rounds is given up.
const MOST_ROUNDS: u32 = 40;
/// For this many rounds, the values that a peer may have at a loop's header may become more.
const CHOOSING_ROUNDS: u32 = 2;

/// What is kept of the paths of one scope.
pub struct Exploration {
    frame: ActivationId,
    stop: Option<Pc>,

    /// The forks on unknown conditions so far, and those of them that did more than leave a loop.
    forks: u32,
    ragged_forks: u32,

    widenings: Vec<Widening>,
    /// The silent loop that is being summarised.
    summary: Option<Range<Pc>>,

    /// An estimate of the work in the turns of silent loops that were not run.
    skipped_operations: u64,
}

/// The state of one loop in a scope.
#[derive(Default)]
struct Widening {
    header: Pc,
    /// The scope's forks at the header's last visit.
    forks: u32,
    ragged_forks: u32,
    doubtful_turns: u64,
    is_forced: bool,
    rounds: u32,
    /// The join of all states at the header so far.
    seen: Option<Path>,
    /// The memory's clock when `seen` was taken, and where the objects born since its first taking may lead.
    clock: u64,
    /// The clock one round before that.
    earlier_clock: u64,
    offspring: Option<DoubtId>,
    first_step: usize,
    /// Whether the last round added nothing.
    is_at_rest: bool,
    /// The estimate of operations before the loop, and the turns that remained.
    operations: u64,
    turns: Option<u64>,
}

/// A state that is set aside.
#[derive(Clone)]
struct Path {
    group: Group,
    slots: Vec<Word>,
    changes: Changes,
    births: Births,
}

impl Machine<'_> {
    fn scope(&mut self) -> &mut Exploration {
        self.explorations.last_mut().expect("a scope is open")
    }

    /// Runs the arms, which are in one frame, up to `stop`. Gives the ranks that may arrive there.
    /// With `summarised`, the one arm stands at the header of that loop.
    pub fn explore(
        &mut self,
        arms: Vec<Group>,
        stop: Option<Pc>,
        why: Option<DoubtId>,
        summarised: Option<usize>,
    ) -> Option<Group> {
        let frame = arms.first()?.frame;
        let code = self.run.frames[frame].code.clone();
        let outer_steps = self.open_scope(frame, stop, why);
        summarised.into_iter().for_each(|index| self.force_widening(&code.loops[index]));
        let mut waiting = Vec::new();
        let mut running = self.set_aside_all_but_first(arms, &mut waiting);
        let mut arrived: Option<Path> = None;
        let result = loop {
            if let Some(mut group) = running.and_then(|group| self.run_path(group, &code, &mut waiting)) {
                if Some(group.pc) != stop || group.stage != Stage::Fresh {
                    waiting.push(self.set_aside(group));
                } else {
                    arrived.take().into_iter().for_each(|other| _ = self.merge(&mut group, &other, None));
                    if waiting.is_empty() {
                        break Some(group);
                    }
                    arrived = Some(self.set_aside(group));
                }
            }
            running = self.resume_earliest(&mut waiting);
            if running.is_none() {
                break arrived.map(|path| self.resume(path));
            }
        };
        self.close_scope(outer_steps, result)
    }

    /// Runs the group up to `stop` once for each of `count` alternatives, which `prepare` sets up. They are joined
    /// only there.
    pub fn explore_each(
        &mut self,
        group: Group,
        stop: Pc,
        why: DoubtId,
        count: usize,
        prepare: &mut dyn FnMut(&mut Self, usize),
    ) -> Option<Group> {
        let outer_steps = self.open_scope(group.frame, Some(stop), Some(why));
        let (start, mut arrived) = (self.set_aside(group), None::<Path>);
        for alternative in 0..count {
            let group = self.resume(start.clone());
            prepare(self, alternative);
            if let Some(mut group) = self.explore(vec![group], Some(stop), None, None) {
                arrived.take().into_iter().for_each(|other| _ = self.merge(&mut group, &other, None));
                arrived = Some(self.set_aside(group));
            }
        }
        let result = arrived.map(|path| self.resume(path));

        self.close_scope(outer_steps, result)
    }

    fn open_scope(&mut self, frame: ActivationId, stop: Option<Pc>, why: Option<DoubtId>) -> OuterList {
        let (forks, widenings) = (u32::from(why.is_some()), Vec::new());
        self.explorations.push(Exploration {
            frame,
            stop,
            forks,
            ragged_forks: 0,
            widenings,
            summary: None,
            skipped_operations: 0,
        });
        self.run.open_scope(frame, why)
    }

    fn close_scope(&mut self, outer_steps: OuterList, result: Option<Group>) -> Option<Group> {
        let Exploration { skipped_operations, .. } = self.explorations.pop()?;
        self.run.close_scope(outer_steps);
        if !self.run.is_speculating() {
            self.mpi.settle_doubted_receives(&mut self.run, &mut self.scheduler);
        }
        result.map(|group| Group { operations: group.operations.saturating_add(skipped_operations), ..group })
    }

    fn set_aside(&mut self, group: Group) -> Path {
        let (slots, changes) = (self.run.frames[group.frame].slots.clone(), self.run.space.memory.changes());
        self.run.space.meter.spend(10 + slots.len() as u64 / 4 + 2 * changes.len() as u64);
        self.run.note_path_set_aside();
        Path { group, slots, changes, births: self.run.space.memory.births().clone() }
    }

    fn set_aside_all_but_first(&mut self, mut groups: Vec<Group>, waiting: &mut Vec<Path>) -> Option<Group> {
        groups.sort_by_key(|group| std::cmp::Reverse(group.pc));
        let first = groups.pop();
        waiting.extend(groups.into_iter().map(|group| self.set_aside(group)));
        first
    }

    fn resume(&mut self, path: Path) -> Group {
        self.run.space.memory.undo();
        self.run.space.meter.spend(10 + 4 * path.changes.len() as u64);
        path.changes.into_iter().for_each(|(id, content)| self.run.space.memory.replace(id, content));
        self.run.space.memory.add_births(&path.births);
        self.run.frames[path.group.frame].slots = path.slots;
        path.group
    }

    /// Takes up the earliest path, merged with all others at its position.
    fn resume_earliest(&mut self, waiting: &mut Vec<Path>) -> Option<Group> {
        let earliest = (0..waiting.len()).min_by_key(|&index| waiting[index].group.pc)?;
        let mut group = self.resume(waiting.remove(earliest));
        while let Some(index) = waiting.iter().position(|it| (it.group.pc, it.group.stage) == (group.pc, group.stage)) {
            self.merge(&mut group, &waiting.remove(index), None);
        }
        Some(group)
    }

    /// Runs until the path reaches the scope's end or another path. `None` if it ends first.
    fn run_path(&mut self, mut group: Group, scope_code: &Code, waiting: &mut Vec<Path>) -> Option<Group> {
        let (home, stop) = (self.scope().frame, self.scope().stop);
        let (mut frame, mut code) = (home, self.run.frames[home].code.clone());
        let mut has_moved = false;
        loop {
            if group.frame != frame {
                (frame, code) = (group.frame, self.run.frames[group.frame].code.clone());
            }
            if frame == home && group.stage == Stage::Fresh {
                let is_behind = |path: &Path| path.group.pc <= group.pc && Some(path.group.pc) != stop;
                if Some(group.pc) == stop || has_moved && waiting.iter().any(is_behind) {
                    return Some(group);
                }
                let is_in_summary = self.scope().summary.as_ref().is_some_and(|range| range.contains(&group.pc));
                self.run.set_summarising(is_in_summary);
            }
            if !self.may_continue(&group) {
                return None;
            }
            has_moved = true;
            let pc = group.pc;
            let (mut arms, why) = match self.step(&mut group, &code) {
                Stepped::Onward => continue,
                Stepped::Parts(parts) => (parts, None),
                Stepped::Fork { sure, arms, why } => (sure.into_iter().chain(arms).collect(), Some(why)),
                Stepped::Summary { index, why } => {
                    let it = &code.loops[index];
                    if frame == home && (it.meeting == stop || stop.is_some_and(|stop| it.range.contains(&stop))) {
                        self.note_fork(why, false);
                        self.force_widening(it);
                    } else {
                        group = self.explore(vec![group], it.meeting, Some(why), Some(index))?;
                    }
                    continue;
                }
            };
            let meeting = code.meetings[pc as usize];
            group = if arms.len() <= 1 {
                arms.pop()?
            } else if frame == home
                && (meeting == stop || meeting.is_none() || arms.iter().any(|arm| Some(arm.pc) == stop))
            {
                let goes_round =
                    |arm: &&Group| scope_code.loops_at(pc).next().is_some_and(|it| it.continues_from(arm.pc));
                let is_ragged = arms.iter().filter(goes_round).count() > 1;
                why.into_iter().for_each(|why| self.note_fork(why, is_ragged));
                self.set_aside_all_but_first(arms, waiting)?
            } else {
                // A call may have run the rest of its loop for some of the ranks, which then stand beyond its own meeting.
                let is_call =
                    matches!(code.ops[pc as usize], CodeOp::Call(_)) && arms.iter().any(|arm| arm.pc > pc + 1);
                let meeting = if is_call { arms.iter().map(|arm| arm.pc).max() } else { meeting };
                self.explore(arms, meeting, why, None)?
            };
        }
    }

    fn note_fork(&mut self, why: DoubtId, is_ragged: bool) {
        self.run.note_fork(why);
        self.scope().forks += 1;
        self.scope().ragged_forks += u32::from(is_ragged);
    }

    /// Joins another path into the running one. At the header of a loop, only its live slots count. Tells whether the
    /// result allows anything that the other path did not.
    fn merge(&mut self, group: &mut Group, other: &Path, header: Option<&CodeLoop>) -> bool {
        let (live, code) = (header.map(|it| &it.live), self.run.frames[group.frame].code.clone());
        let may_grow = header.is_none() || self.widening().rounds <= CHOOSING_ROUNDS;
        let young_after = header.map_or(u64::MAX, |_| self.widening().earlier_clock);
        let counter = header.and_then(|it| it.counter.as_ref()).map(|it| &it.variable);
        let kind_of = |slot: u32| match counter {
            Some(&Formula::Slot(counter)) if counter == slot => JoinedWord::Slot,
            _ if code.peer_slots.contains(&slot) => JoinedWord::Peer { may_grow },
            _ => JoinedWord::Slot,
        };
        let (ours, theirs) = (&group.ranks, &other.group.ranks);
        let (why, is_hasty) = (self.run.scope_doubt(), self.run.is_summarising());
        let memory = &mut self.run.space.memory;
        let mut joiner = Joiner::new(&mut self.run.space.doubts, self.run.space.world, ours, theirs, why);
        joiner.is_hasty = is_hasty;
        for (slot, (ours, theirs)) in self.run.frames[group.frame].slots.iter_mut().zip(&other.slots).enumerate() {
            if live.is_none_or(|live| live.binary_search(&(slot as u32)).is_ok())
                && !ours.is_identical(theirs)
                && let Some(joined) = joiner.join(ours, theirs, kind_of(slot as u32))
            {
                *ours = joined;
            }
        }
        let born_after =
            live.map_or(u64::MAX, |_| self.explorations.last().map_or(0, |scope| scope.clock_of(group.pc)));
        let births = memory.births();
        let unchanged = memory.earlier().iter().filter(|(id, _)| !other.changes.contains_key(*id));
        let joined: Vec<(_, WordTree)> = (other.changes.iter().chain(unchanged))
            .filter(|(id, _)| memory[**id].born <= born_after && memory[**id].kind != ObjectKind::Released)
            .filter_map(|(&id, theirs)| match (births.contains(&id), other.births.contains(&id)) {
                (true, false) => None,
                (false, true) => Some((id, theirs.clone())),
                _ if theirs.is_freed => {
                    joiner.is_wider |= !memory[id].content.is_freed;
                    None
                }
                _ if memory[id].content.is_freed => Some((id, theirs.clone())),
                (is_born, _) => {
                    let was_wider = joiner.is_wider;
                    let joined = memory[id].content.combined(theirs, |a, b| joiner.join(a, b, JoinedWord::Memory));
                    // Each round writes to the objects of the one before. That is news only if older ones change too.
                    if is_born && memory[id].born > young_after {
                        joiner.is_wider = was_wider;
                    }
                    Some((id, joined?))
                }
            })
            .collect();
        memory.add_births(&other.births);
        let (is_wider, lanes) = (joiner.is_wider, joiner.lanes + 8 * other.changes.len());
        joined.into_iter().for_each(|(id, content)| memory.replace(id, content));
        self.run.space.meter.spend_on_lanes(lanes);
        if ours != theirs {
            group.ranks = union(&[ours.clone(), theirs.clone()]);
        }
        group.operations = group.operations.max(other.group.operations);
        is_wider
    }

    fn force_widening(&mut self, it: &CodeLoop) {
        let scope = self.scope();
        scope.widenings.retain(|widening| widening.header != it.range.start);
        scope.widenings.push(Widening { header: it.range.start, is_forced: true, ..Widening::default() });
    }

    /// Whether the paths of the innermost scope are to meet inside the loop.
    pub fn must_stop_in(&self, frame: ActivationId, it: &CodeLoop) -> bool {
        self.stop_in(frame).is_some_and(|pc| it.range.contains(&pc))
    }

    /// Where the paths of the innermost scope are to meet, if that is in the frame.
    pub fn stop_in(&self, frame: ActivationId) -> Option<Pc> {
        self.explorations.last().filter(|scope| scope.frame == frame)?.stop
    }

    /// A loop starts anew.
    pub fn reset_widening(&mut self, frame: ActivationId, header: Pc) {
        if let Some(scope) = self.explorations.last_mut().filter(|scope| scope.frame == frame) {
            scope.widenings.retain(|widening| widening.header != header);
            scope.widenings.push(Widening { header, forks: scope.forks, ..Widening::default() });
        }
    }

    /// What a loop's header does in a scope. `None` if the loop goes on as a known one.
    pub fn widen(&mut self, group: &mut Group, it: &CodeLoop) -> Option<Stepped> {
        let scope = self.explorations.last_mut().filter(|scope| scope.frame == group.frame)?;
        let index = scope.widenings.iter().position(|widening| widening.header == group.pc);
        let mut widening =
            index.map_or(Widening { header: group.pc, ..Widening::default() }, |it| scope.widenings.swap_remove(it));
        widening.doubtful_turns += u64::from(std::mem::replace(&mut widening.forks, scope.forks) != scope.forks);
        let most = if it.talks { UNROLLED_IF_TALKING } else { UNROLLED_IF_SILENT };
        let remaining = if widening.seen.is_none() { self.remaining_turns(group, it) } else { None };
        let is_short = remaining.is_some_and(|turns| turns + widening.doubtful_turns <= most + 1);
        let is_widened = widening.is_forced || widening.seen.is_some() || widening.doubtful_turns > 0 && !is_short;
        if widening.seen.is_none() && is_widened {
            (widening.operations, widening.turns) = (group.operations, remaining);
        }
        self.scope().widenings.push(widening);
        is_widened.then(|| self.next_round(group, it))
    }

    fn widening(&mut self) -> &mut Widening {
        self.scope().widenings.last_mut().expect("the loop's state was just put last")
    }

    fn next_round(&mut self, group: &mut Group, it: &CodeLoop) -> Stepped {
        let why = self.run.scope_doubt();
        let (turn, talks) = (group.operations.saturating_sub(self.widening().operations), self.talks(group, it));
        match self.widening().seen.take() {
            None if !talks || self.widening().is_forced && self.run.is_on_reserve() => {
                self.blur_assigned(group, it, why)
            }
            None => {}
            Some(seen) => {
                let has_offspring = self.note_offspring(why);
                let is_at_rest = !self.merge(group, &seen, Some(it)) && !has_offspring;
                // Another round must see the objects that this one has made, or has been the first to write to.
                let (clock, memory) = (self.widening().earlier_clock, &self.run.space.memory);
                let is_complete = memory.births().iter().all(|&id| memory[id].born <= clock);
                let was_at_rest = std::mem::replace(&mut self.widening().is_at_rest, is_at_rest);
                if is_at_rest && (was_at_rest || is_complete) {
                    self.widening().seen = Some(seen);
                    self.finish_widening(it, why, (!talks).then_some(turn));
                    return Stepped::Parts(Vec::new());
                }
            }
        }
        if self.widening().rounds >= MOST_ROUNDS {
            self.give_up(group, why);
            return Stepped::Parts(Vec::new());
        }
        group.operations = self.widening().operations;
        let (seen, clock, first_step) =
            (self.set_aside(group.clone()), self.run.space.memory.clock(), self.run.log.len());
        if !talks && self.scope().summary.as_ref().is_none_or(|outer| !outer.contains(&group.pc)) {
            self.scope().summary = Some(it.range.clone());
            self.run.set_summarising(true);
        }
        let ragged_forks = self.scope().ragged_forks;
        let widening = self.widening();
        let (rounds, earlier_clock) = (widening.rounds + 1, if widening.rounds == 0 { clock } else { widening.clock });
        *widening = Widening { seen: Some(seen), clock, earlier_clock, first_step, ragged_forks, rounds, ..*widening };
        group.pc += 1;
        Stepped::Onward
    }

    /// Saves a silent or a costly loop the round in which its counters would become unknown.
    fn blur_assigned(&mut self, group: &Group, it: &CodeLoop, why: DoubtId) {
        let why = self.run.space.doubts.private(why);
        for &(slot, _) in &it.assigned {
            let old = self.run.frames[group.frame].slots[slot as usize].read(&group.ranks);
            let new = self.run.space.apply(&old, |space, old| Scalar::unknown(space.doubts.blur(old, why)));
            self.run.set_slot(group.frame, &group.ranks, slot, new);
        }
        if let Some(Formula::Load(address, shape)) = it.counter.as_ref().map(|it| &it.variable) {
            let address = self.run.evaluate(group, address);
            self.run.space.blur(&group.ranks, &address, &Value::int(shape.bytes().into()), why, Overwrite::Perhaps);
        }
    }

    /// Objects born in a round have no earlier state to compare with. Later rounds see them only through their
    /// class, so it is enough that they lead nowhere new. Tells whether they do.
    fn note_offspring(&mut self, why: DoubtId) -> bool {
        let (clock, before) = (self.widening().clock, self.widening().offspring);
        let memory = &self.run.space.memory;
        let is_new = |id: &&_| memory[**id].born > clock && matches!(memory[**id].kind, ObjectKind::Heap(_));
        let born: Vec<_> = memory.earlier().keys().filter(is_new).copied().collect();
        let mut targets = before.map_or(Vec::new(), |before| self.run.space.doubts.targets(before).to_vec());
        for id in born {
            let held = self.run.space.scan(Target::Object(id), Offsets::ANYWHERE, LARGEST_OBJECT);
            for &(target, reach) in
                held.iter().flat_map(|&held| self.run.space.doubts.targets(held).to_vec()).collect::<Vec<_>>().iter()
            {
                targets.push(match target {
                    Target::Object(id) if let ObjectKind::Heap(class) = self.run.space.memory[id].kind => {
                        (Target::Class(class), reach)
                    }
                    _ => (target, reach),
                });
            }
        }
        if targets.is_empty() {
            return false;
        }
        let after = self.run.space.doubts.pointing(why, targets);
        self.widening().offspring = Some(after);
        before.is_none_or(|before| self.run.space.doubts.targets(before) != self.run.space.doubts.targets(after))
    }

    /// The last round stands for every turn. A silent loop comes with the operations of one.
    fn finish_widening(&mut self, it: &CodeLoop, why: DoubtId, turn_operations: Option<u64>) {
        let (ragged_forks, widening) = (self.scope().ragged_forks, self.widening());
        let (first_step, is_ragged, turns) =
            (widening.first_step, widening.ragged_forks != ragged_forks, widening.turns);
        if let Some(turn_operations) = turn_operations {
            self.loop_records.entry(it.region).or_default().note_summary(turns, turn_operations);
            let skipped = &mut self.scope().skipped_operations;
            *skipped = skipped.saturating_add(turns.unwrap_or(NOMINAL_SILENT_TURNS).saturating_mul(turn_operations));
            if turns.is_none() {
                let cause = self.run.cause(why);
                self.run.log.traffic.guessed_work.insert(cause);
            }
        }
        if first_step < self.run.log.len() {
            let cause = self.run.cause(why);
            if is_ragged {
                self.run.log.wrap(first_step, Times::Maybe(cause));
            }
            self.run.log.wrap(first_step, Times::Unknown(cause));
        }
    }
}

impl Exploration {
    fn clock_of(&self, header: Pc) -> u64 {
        self.widenings.iter().find(|widening| widening.header == header).map_or(u64::MAX, |widening| widening.clock)
    }
}
