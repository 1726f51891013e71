//! Multiplies a turn of a communicating loop, so that a million time steps cost as much as two.
//!
//! One turn is watched. What it changed gives a guess at the state before any later turn: a counter drifts by a fixed
//! amount, and whatever else changed is unknown. A trial turn then runs from that state. If it ends in the same state,
//! one step on, then by induction it describes every turn until a comparison on a drifting value changes its outcome.
//! If it does not, or its traffic is less certain than before, the trial is taken back and the loop runs on.

use std::rc::Rc;

use super::Machine;
use super::allowance::LoopRecord;
use crate::diagnostic::Diagnostic;
use crate::evaluate::code::{Code, CodeLoop};
use crate::evaluate::execution::{ActivationId, Fold, Group, Observation, SavedExecution, Snapshot};
use crate::evaluate::libc::Libc;
use crate::evaluate::memory::{ObjectKind, TrialLimits};
use crate::evaluate::mpi::{SavedMpi, SavedWatch};
use crate::evaluate::schedule::Parked;
use crate::evaluate::values::{
    DoubtId, Doubts, Drift, LARGEST_OBJECT, Offsets, Scalar, Shortcut, Tag, Target, Word, bit_mask,
};
use crate::traffic::{Ranks, Times};

/// A loop whose remaining turns take less work than this is simply run, which loses nothing.
const WORTHWHILE: u64 = 300_000;
/// The turns that a loop without a counter runs before it is taken to be long.
const UNCOUNTED_TURNS: u64 = 16;
const FEWEST_TURNS: u64 = 6;
const LONGEST_PERIOD: u64 = 10_000;
const MOST_NESTED_TRIALS: usize = 8;

enum TrialVerdict {
    Repeats(u64),
    /// The guess was too narrow; this one is wider.
    Widen(Box<Snapshot>),
    /// Traffic depends on a counter's remainder, which has this period.
    Lengthen(u64),
    Failed,
}

/// What an attempt that fails goes back to, apart from memory.
pub struct SavedMachine {
    run: SavedExecution,
    parked: Parked,
    mpi: SavedMpi,
    libc: Libc,
    watched: Option<SavedWatch>,
}

/// Rewrites the words of a state, given those of another.
struct Rewriter<'a> {
    doubts: &'a mut Doubts,
    ranks: &'a Ranks,
    world: usize,
    it: &'a CodeLoop,
}

#[derive(Clone, Copy, PartialEq)]
enum WordHome {
    Memory,
    Integer,
    OtherSlot,
    DeadSlot,
}

impl Rewriter<'_> {
    fn rewrite(
        &mut self,
        ours: &Snapshot,
        theirs: &Snapshot,
        mut change: impl FnMut(&mut Doubts, Scalar, Scalar, WordHome) -> Scalar,
    ) -> Snapshot {
        let mut result = ours.clone();
        let (doubts, ranks, world) = (&mut *self.doubts, self.ranks, self.world);
        let mut word = |our: &Word, their: &Word, home: WordHome| {
            let old = our.read(ranks);
            let new = old.zip(&their.read(ranks), |our, their| change(doubts, our, their, home));
            (new != old).then(|| our.with(ranks, world, &new))
        };
        for (slot, (our, their)) in
            result.slots.iter_mut().zip(&theirs.slots).enumerate().filter(|it| !it.1.0.is_identical(it.1.1))
        {
            let home = match self.it.assigned.iter().find(|it| it.0 as usize == slot) {
                Some((_, shape)) if !shape.is_floating() => WordHome::Integer,
                _ if self.it.live.contains(&(slot as u32)) => WordHome::OtherSlot,
                _ => WordHome::DeadSlot,
            };
            *our = word(our, their, home).unwrap_or_else(|| our.clone());
        }
        for id in ours.memory.ids().filter(|&id| ours.memory[id].kind != ObjectKind::Released) {
            let our = &ours.memory[id].content;
            let changed = match &theirs.memory[id] {
                their if their.born == ours.memory[id].born => {
                    our.combined(&their.content, |a, b| word(a, b, WordHome::Memory))
                }
                _ => our.changed(0..our.capacity(), |ours| word(ours, ours, WordHome::Memory)),
            };
            changed.into_iter().for_each(|content| result.memory.replace(id, content));
        }
        result
    }
}

/// What a word that went from `before` to `now` in one turn may hold at the start of any later one.
fn guess(
    doubts: &mut Doubts,
    now: Scalar,
    before: Scalar,
    home: WordHome,
    trial: u8,
    period: u64,
    why: DoubtId,
) -> Scalar {
    let differing = (now.bits ^ before.bits) & !bit_mask(now.tag().unknown_bytes() | before.tag().unknown_bytes());
    let has_bits = |doubt: DoubtId| doubts[doubt].drift.is_some_and(Drift::is_mark);
    let counter = match home {
        _ if now != before && now.doubt().is_some_and(has_bits) => None,
        _ if differing == 0 => return now,
        WordHome::DeadSlot => return now,
        _ if now.is_address() || before.is_address() => None,
        WordHome::Integer => Some((0xFF, now.bits.wrapping_sub(before.bits) as i64)),
        WordHome::Memory if differing >> 32 == 0 => {
            Some((0x0F, (now.bits as i32).wrapping_sub(before.bits as i32).into()))
        }
        WordHome::Memory if differing << 32 == 0 => {
            Some((0xF0, ((now.bits >> 32) as i32).wrapping_sub((before.bits >> 32) as i32).into()))
        }
        WordHome::Memory | WordHome::OtherSlot => None,
    };
    // Floating-point numbers differ in their high bits, so a large step in memory is hardly a counter's.
    let counter =
        counter.filter(|&(_, step): &(u8, i64)| now.is_plain() && (home == WordHome::Integer || step.abs() < 1 << 16));
    match counter.and_then(|(bytes, step)| Some((bytes, step.checked_mul(period as i64)?))) {
        Some((bytes, slope)) => {
            Scalar { bits: now.bits, tag: Tag::new(doubts.with_drift(why, Some(Drift { trial, slope })), bytes) }
        }
        None => widened(doubts, now, before, home, why),
    }
}

fn widened(doubts: &mut Doubts, ours: Scalar, theirs: Scalar, home: WordHome, why: DoubtId) -> Scalar {
    if home == WordHome::Memory { doubts.join(ours, theirs, why) } else { doubts.join_whole(ours, theirs, why) }
}

/// The word after that many repetitions of the trial, if it drifts in it.
fn advanced(doubts: &Doubts, word: Scalar, trial: u8, repetitions: u64) -> Option<Scalar> {
    let drift = doubts[word.doubt()?].drift.filter(|drift| drift.trial == trial)?;
    let (mask, shift) = (bit_mask(word.tag().unknown_bytes()), 8 * word.tag().unknown_bytes().trailing_zeros());
    let moved = (word.bits & mask).wrapping_add((drift.slope as u64).wrapping_mul(repetitions) << shift);
    Some(Scalar { bits: word.bits & !mask | moved & mask, ..word })
}

impl Machine<'_> {
    pub fn save(&self) -> SavedMachine {
        let watched = self.watcher.as_ref().map(|watcher| watcher.save());
        let (run, parked, mpi, libc) =
            (self.run.save(), self.scheduler.parked().clone(), self.mpi.save(), self.libc.clone());
        SavedMachine { run, parked, mpi, libc, watched }
    }

    pub fn roll_back(&mut self, saved: &SavedMachine) {
        self.run.roll_back(&saved.run);
        self.scheduler.roll_back(&saved.parked);
        self.mpi.roll_back(&saved.mpi);
        self.libc = saved.libc.clone();
        self.watcher.iter_mut().zip(&saved.watched).for_each(|(watcher, saved)| watcher.roll_back(saved));
    }

    pub fn restore(&mut self, frame: ActivationId, snapshot: Snapshot) {
        self.run.space.restore(snapshot.memory);
        self.run.frames[frame].slots = snapshot.slots;
    }

    pub fn snapshot(&mut self, frame: ActivationId) -> Snapshot {
        self.run.space.meter.spend(2 * self.run.space.memory.len() as u64);
        Snapshot { memory: self.run.space.memory.clone(), slots: self.run.frames[frame].slots.clone() }
    }

    /// Tells whether the group has been moved on by some turns. It is left empty if the loop never ends.
    pub fn multiply(&mut self, group: &mut Group, code: &Code, index: usize) -> bool {
        let it = &code.loops[index];
        let run = &mut self.run.frames[group.frame].loops[index];
        let (turns, observation) = (run.turns, run.observation.take());
        if turns < run.next_attempt
            || self.run.space.trial_depth() >= MOST_NESTED_TRIALS
            || self.run.is_asked_for(Shortcut::Loop(it.region))
        {
            return false;
        }
        let LoopRecord { turn_work, failed_attempts, .. } = self.loop_records[it.region];
        let remaining = self.remaining_turns(group, it).unwrap_or(if turns > UNCOUNTED_TURNS { u64::MAX } else { 0 });
        let objects = self.run.space.memory.len() as u64;
        let is_worthwhile = match turn_work {
            Some(work) => remaining >= FEWEST_TURNS && remaining.saturating_mul(work) >= WORTHWHILE + 100 * objects,
            None => remaining > FEWEST_TURNS && objects < 2000 + 20 * group.ranks.len() as u64,
        };
        if !is_worthwhile || failed_attempts >= 8 && turns < 1 << (failed_attempts / 2).min(40) {
            return false;
        }
        let Some(observation) = observation.filter(|observation| observation.ranks == group.ranks) else {
            let (snapshot, unknowns) = (self.snapshot(group.frame), self.run.log.unknowns());
            let observation =
                Observation { ranks: group.ranks.clone(), snapshot, unknowns, mail: self.mpi.mail_under_way() };
            self.run.frames[group.frame].loops[index].observation = Some(Rc::new(observation));
            return false;
        };
        let succeeded =
            observation.mail == self.mpi.mail_under_way() && self.attempt(group, it, &observation, remaining);
        self.loop_records[it.region].failed_attempts = if succeeded { 0 } else { failed_attempts + 1 };
        let run = &mut self.run.frames[group.frame].loops[index];
        run.next_attempt = if succeeded { 0 } else { turns + (1 << failed_attempts.min(40)).min(turns) - 1 };
        succeeded
    }

    fn attempt(&mut self, group: &mut Group, it: &CodeLoop, observation: &Observation, remaining: u64) -> bool {
        let (frame, trial, why) = (group.frame, self.run.space.trial_depth() as u8, self.skip_doubt(it));
        let (real, saved, logged) = (self.snapshot(frame), self.save(), self.run.log.unknowns());
        let SavedMachine { parked, mpi, watched, .. } = &saved;
        let unknowns = self.run.log.unknowns().saturating_sub(observation.unknowns);
        let (mut period, mut start) = (1, None);
        self.run.space.meter.spend_on_lanes(4 * self.run.space.world);
        for _ in 0..4 {
            let guessed = start.take().unwrap_or_else(|| {
                let rule =
                    |doubts: &mut Doubts, now, before, home| guess(doubts, now, before, home, trial, period, why);
                self.rewriter(group, it).rewrite(&real, &observation.snapshot, rule)
            });
            self.restore(frame, guessed.clone());
            let (outer_steps, narrowed_loads) = (self.run.log.open_list(), self.run.space.narrowed_loads);
            let (outcome, operations) = self.rehearse(group, it, period);
            let is_as_certain = self.run.log.unknowns() - logged <= unknowns * period as usize;
            let is_closed = self.mpi.is_as(mpi)
                && self.scheduler.parked().count() == parked.count()
                && self.run.space.narrowed_loads == narrowed_loads
                && self.run.uncertainty().is_none();
            let verdict = match outcome {
                Some(outcome) if !is_as_certain && period == 1 && outcome.period > 1 => {
                    TrialVerdict::Lengthen(outcome.period)
                }
                Some(outcome) if is_as_certain && is_closed && outcome.repeats > 1 => {
                    self.judge(group, it, &real, &guessed, outcome, why)
                }
                _ => TrialVerdict::Failed,
            };
            if let TrialVerdict::Repeats(repeats) = verdict {
                group.operations = operations;
                watched.iter().for_each(|saved| self.watch(|watch| watch.repeat(saved, &group.ranks, frame, it.span)));
                self.conclude(group, it, &real, repeats, why);
                self.run.log.close_list(outer_steps, None, &self.run.space.doubts);
                return true;
            }
            self.run.log.close_list(outer_steps, None, &self.run.space.doubts);
            self.roll_back(&saved);
            match verdict {
                TrialVerdict::Widen(wider) => start = Some(*wider),
                TrialVerdict::Lengthen(longer) if longer <= LONGEST_PERIOD.min(remaining / 3) => period = longer,
                _ => break,
            }
        }
        self.restore(frame, real);
        false
    }

    fn rewriter<'a>(&'a mut self, group: &'a Group, it: &'a CodeLoop) -> Rewriter<'a> {
        self.run.space.meter.spend(4 * self.run.space.memory.len() as u64);
        Rewriter { doubts: &mut self.run.space.doubts, ranks: &group.ranks, world: self.run.space.world, it }
    }

    /// Runs that many turns. `None` unless all the ranks come back to the header each time.
    fn rehearse(&mut self, group: &Group, it: &CodeLoop, turns: u64) -> (Option<TrialLimits>, u64) {
        let turn_work = self.loop_records[it.region].turn_work.unwrap_or(0);
        let work_limit = self.run.space.meter.work + turns * (8 * turn_work + 10_000) + WORTHWHILE;
        self.scheduler.begin_rehearsal(group, it.range.clone(), work_limit);
        self.run.space.begin_trial();
        let mut fold = Fold::default();
        let mut operations = group.operations;
        let all_came_back = (0..turns).all(|_| {
            self.run.log.fold(&mut fold);
            self.enqueue(Group { pc: group.pc + 1, operations, ..group.clone() });
            self.run_queue();
            self.scheduler.finish_turn().map(|done| operations = done).is_some()
        });
        self.run.log.fold(&mut fold);
        self.scheduler.end_rehearsal();
        (self.run.space.end_trial().filter(|_| all_came_back && !self.run.has_failed()), operations)
    }

    /// Compares the state after the trial with the one before it.
    fn judge(
        &mut self,
        group: &Group,
        it: &CodeLoop,
        real: &Snapshot,
        guessed: &Snapshot,
        outcome: TrialLimits,
        why: DoubtId,
    ) -> TrialVerdict {
        let trial = self.run.space.trial_depth() as u8;
        let memory = &self.run.space.memory;
        let is_replaced =
            |&id: &_| (memory[id].born, memory[id].kind) != (guessed.memory[id].born, guessed.memory[id].kind);
        for id in memory.ids().filter(is_replaced).collect::<Vec<_>>() {
            let held = self.run.space.scan(Target::Object(id), Offsets::ANYWHERE, LARGEST_OBJECT);
            let is_leak = matches!(self.run.space.memory[id].kind, ObjectKind::Heap(_) | ObjectKind::Released)
                && held.is_none_or(|it| !self.run.space.doubts.has_targets(it));
            if guessed.memory[id].kind != ObjectKind::Released || !is_leak {
                return TrialVerdict::Failed;
            }
        }
        let after = self.snapshot(group.frame);
        let mut rewriter = self.rewriter(group, it);
        let expected =
            rewriter.rewrite(guessed, real, |doubts, word, _, _| advanced(doubts, word, trial, 1).unwrap_or(word));
        let mut holds = true;
        let wider = rewriter.rewrite(&expected, &after, |doubts, expected, found, home| {
            let wider = if home == WordHome::DeadSlot { expected } else { widened(doubts, expected, found, home, why) };
            let is_covered = expected == found || doubts.is_settled(expected, wider);
            holds &= is_covered;
            if is_covered { expected } else { wider }
        });
        if holds {
            return TrialVerdict::Repeats(outcome.repeats);
        }
        // Words that were widened hold for any turn. Those that still drift go back one step.
        let back = |doubts: &mut Doubts, word, _, _| advanced(doubts, word, trial, u64::MAX).unwrap_or(word);
        TrialVerdict::Widen(Box::new(rewriter.rewrite(&wider, real, back)))
    }

    /// Moves the state to the end of the last repetition.
    fn conclude(&mut self, group: &mut Group, it: &CodeLoop, real: &Snapshot, repeats: u64, why: DoubtId) {
        let (trial, after) = (self.run.space.trial_depth() as u8, self.snapshot(group.frame));
        let last = |doubts: &mut Doubts, word, _, _| {
            advanced(doubts, word, trial, repeats - 1).map_or(word, |it| Scalar::known(it.bits))
        };
        let end = self.rewriter(group, it).rewrite(&after, real, last);
        self.restore(group.frame, end);
        // An object that the trial has left behind stands for one from each repetition.
        let memory = &self.run.space.memory;
        let is_left = |&id: &_| memory[id].born > real.memory.clock() && matches!(memory[id].kind, ObjectKind::Heap(_));
        for id in memory.ids().filter(is_left).collect::<Vec<_>>() {
            self.run.space.blur_object(&group.ranks, id, why);
        }
        if repeats < u64::MAX {
            return self.run.log.wrap(0, Times::Exactly(repeats));
        }
        self.run.repeat_unknown(0, why);
        self.run.log.report(Diagnostic::warning("this loop never ends").at(self.run.program.sources.position(it.span)));
        self.give_up(group, why);
        group.ranks = Ranks::all(0);
    }
}
