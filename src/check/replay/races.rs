//! Accesses to windows that conflict, and that nothing orders.
//!
//! An access is over at the call that completes it. Another comes after it if its rank has heard of that call, through
//! messages, collectives or locks. Every collective counts as a barrier here, which can only hide a race.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::clocks::Clock;
use super::script::{Script, StepId};
use crate::history::{
    Access, CircleId, Deed, Exposure, Fault, History, Intervals, Omission, Patience, Rule, WindowStep,
};
use crate::mpi::{Element, SendMode};
use crate::traffic::{Ranks, WorldRank};

/// Beyond this many comparisons of accesses and clocks, no more races are looked for.
const MOST_WORK: u64 = 50_000_000;
const MOST_PIECES: usize = 1024;
const MOST_SUSPECTS: usize = 1000;

/// Accesses are kept apart by their manner, since many need not be compared.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Manner {
    writes: bool,
    /// The element that an accumulation works on.
    atomic: Option<Element>,
    is_local: bool,
}

impl Manner {
    fn conflicts(self, other: Manner) -> bool {
        let is_atomic = self.atomic.is_some() && self.atomic == other.atomic;
        (self.writes || other.writes) && !is_atomic && !(self.is_local && other.is_local)
    }
}

struct Use {
    step: StepId,
    rank: WorldRank,
    is_sure: bool,
    /// The time of its rank at which it was over.
    end: Option<u32>,
}

/// The index of a use that is not over, its target, and whether it brings data back.
type OpenUse = (usize, WorldRank, bool);

#[derive(Default)]
struct Lock {
    shared: u32,
    exclusive: u32,
    /// What those knew who have given up any lock, and an exclusive one.
    after_any: Clock,
    after_exclusive: Clock,
}

pub struct Races<'h> {
    history: &'h History,
    /// By rank.
    clocks: Vec<Clock>,
    times: Vec<u32>,
    /// What was known at the start of a send or a receive, and what a collective has made known.
    carried: FxHashMap<StepId, Clock>,
    exposures: FxHashMap<(CircleId, WorldRank), Exposure>,
    uses: Vec<Use>,
    /// By the rank whose memory it is. The keys are indices into `uses`.
    memories: FxHashMap<WorldRank, Vec<(Manner, Intervals)>>,
    /// By window and origin.
    pending: FxHashMap<(CircleId, WorldRank), Vec<OpenUse>>,
    /// By window and target. `None` stands for the locks on all, and sums up the exclusive ones.
    locks: FxHashMap<(CircleId, Option<WorldRank>), Lock>,
    /// Whether the lock that an origin holds is exclusive.
    held: FxHashMap<(CircleId, WorldRank, Option<WorldRank>), bool>,
    /// Conflicts since all ranks last met, each with its two ranks and whether both accesses are sure.
    suspects: Vec<(Fault, [WorldRank; 2], bool)>,
    faults: Vec<Fault>,
    omissions: Vec<Omission>,
    work: u64,
}

impl<'h> Races<'h> {
    pub fn new(history: &'h History) -> Races<'h> {
        let (carried, exposures, uses, memories, pending, locks, held, suspects, faults, omissions, work) =
            Default::default();
        let (clocks, times) = (vec![Clock::default(); history.size as usize], vec![0; history.size as usize]);
        Races {
            history,
            clocks,
            times,
            carried,
            exposures,
            uses,
            memories,
            pending,
            locks,
            held,
            suspects,
            faults,
            omissions,
            work,
        }
    }

    fn omit(&mut self, script: &Script, id: StepId, reason: &str) {
        let place = &self.history.call(script.entry(id).call).place;
        if self.omissions.iter().all(|known| known.place != *place) {
            self.omissions.push(Omission::new(place.clone(), reason));
        }
    }

    fn tick(&mut self, rank: WorldRank) -> u32 {
        self.times[rank.index()] += 1;
        self.clocks[rank.index()].set(rank, self.times[rank.index()]);
        self.times[rank.index()]
    }

    fn learn(&mut self, rank: WorldRank, news: &Clock) {
        self.work += (news.len() + self.clocks[rank.index()].len()) as u64;
        self.clocks[rank.index()].learn(news);
    }

    pub fn post(&mut self, script: &Script, rank: WorldRank, id: StepId) {
        let lane = script.lane(id);
        match &script.entry(id).deed {
            Deed::Expose(window, exposure) => _ = self.exposures.insert((*window, rank), *exposure.at(lane)),
            Deed::Access(access) => self.access(script, id, access),
            _ if self.work > MOST_WORK => {}
            Deed::Send(..) | Deed::Receive(_) | Deed::Collective(_) => {
                _ = self.carried.insert(id, self.clocks[rank.index()].clone())
            }
            &Deed::Touch { ref bytes, writes, is_sure } => {
                let (manner, end) = (Manner { writes, atomic: None, is_local: true }, Some(self.tick(rank)));
                self.add(script, Use { step: id, rank, is_sure, end }, rank, &[(bytes.at(lane).clone(), manner)]);
            }
            Deed::Synchronise(window, step) => self.synchronise(*window, rank, step, lane),
            Deed::Overhear => self.clocks[rank.index()].is_blind = true,
            _ => {}
        }
    }

    pub fn complete(&mut self, script: &Script, rank: WorldRank, id: StepId) {
        let news = match script.entry(id).deed {
            Deed::Collective(_) => self.carried.remove(&id),
            Deed::Receive(_) => script.partner(id).and_then(|send| self.carried.remove(&send)),
            Deed::Probe(_) | Deed::Send(_, SendMode::Synchronous) => {
                script.partner(id).and_then(|it| self.carried.get(&it).cloned())
            }
            _ => None,
        };
        news.into_iter().for_each(|news| self.learn(rank, &news));
    }

    /// All members have come to a collective.
    pub fn meet(&mut self, script: &Script, steps: &[StepId]) {
        let brought: Vec<Clock> = steps.iter().filter_map(|step| self.carried.remove(step)).collect();
        let blocks = |&id: &StepId| matches!(&script.entry(id).deed, Deed::Collective(part) if part.patience == Patience::Blocks);
        if steps.len() < self.clocks.len() || !steps.iter().all(blocks) {
            self.work += brought.iter().map(|clock| clock.len() as u64).sum::<u64>();
            let all = Clock::joined(&brought);
            return self.carried.extend(steps.iter().map(|&step| (step, all.clone())));
        }
        self.settle();
        self.clocks.fill(Clock::default());
        self.memories.retain(|_, manners| {
            manners.iter_mut().for_each(|it| it.1.retain(|index| self.uses[index as usize].end.is_none()));
            manners.iter().any(|it| !it.1.is_empty())
        });
        self.locks.values_mut().for_each(|lock| (lock.after_any, lock.after_exclusive) = Default::default());
    }

    /// A conflict counts unless one of its ranks turned out to be polling a window.
    fn settle(&mut self) {
        for (fault, ranks, is_sure) in std::mem::take(&mut self.suspects) {
            if is_sure && !ranks.iter().any(|rank| self.clocks[rank.index()].is_blind) {
                self.faults.push(fault);
            } else if self.omissions.iter().all(|known| known.place != fault.place) {
                let reason = "it is not known whether this conflicts with another access to a window";
                self.omissions.push(Omission::new(fault.place, reason));
            }
        }
    }

    pub fn finish(mut self) -> (Vec<Fault>, Vec<Omission>) {
        self.settle();
        self.omissions.retain(|omission| self.faults.iter().all(|fault| fault.place != omission.place));
        (self.faults, self.omissions)
    }

    /// Whether the step asks for a lock that another rank's stands against.
    pub fn is_contended(&self, script: &Script, id: StepId) -> bool {
        let Deed::Synchronise(window, WindowStep::Lock { target, is_exclusive }) = &script.entry(id).deed else {
            return false;
        };
        self.work <= MOST_WORK && self.is_locked(*window, *target.at(script.lane(id)), *is_exclusive)
    }

    fn is_locked(&self, window: CircleId, target: Option<WorldRank>, is_exclusive: bool) -> bool {
        let count = |target, count: fn(&Lock) -> u32| self.locks.get(&(window, target)).map_or(0, count);
        count(target, |it| it.exclusive) > 0
            || is_exclusive && count(target, |it| it.shared) + count(None, |it| it.shared) > 0
    }

    fn synchronise(&mut self, window: CircleId, rank: WorldRank, step: &WindowStep, lane: usize) {
        match *step {
            WindowStep::Lock { ref target, is_exclusive } => {
                let target = *target.at(lane);
                // The replay has not waited for the holder, so the order of the two is not known.
                self.clocks[rank.index()].is_blind |= self.is_locked(window, target, is_exclusive);
                self.held.insert((window, rank, target), is_exclusive);
                let own = self.locks.entry((window, target)).or_default();
                *if is_exclusive { &mut own.exclusive } else { &mut own.shared } += 1;
                let news = if is_exclusive { &own.after_any } else { &own.after_exclusive }.clone();
                self.learn(rank, &news);
                if is_exclusive {
                    let all = self.locks.entry((window, None)).or_default();
                    all.exclusive += 1;
                    let news = all.after_any.clone();
                    self.learn(rank, &news);
                }
            }
            WindowStep::Unlock(ref target) => {
                let (target, clock) = (*target.at(lane), &self.clocks[rank.index()]);
                let Some(is_exclusive) = self.held.remove(&(window, rank, target)) else { return };
                let own = self.locks.entry((window, target)).or_default();
                own.after_any.learn(clock);
                own.shared -= u32::from(!is_exclusive);
                self.work += own.after_any.len() as u64;
                for target in [target, None].into_iter().filter(|_| is_exclusive) {
                    let lock = self.locks.entry((window, target)).or_default();
                    lock.exclusive -= 1;
                    lock.after_exclusive.learn(clock);
                    self.work += lock.after_exclusive.len() as u64;
                }
            }
            WindowStep::Flush { ref target, only_reads } => {
                let Some(pending) = self.pending.get_mut(&(window, rank)) else { return };
                let is_over = |it: &mut (usize, WorldRank, bool)| {
                    target.at(lane).is_none_or(|target| target == it.1) && (it.2 || !only_reads)
                };
                let ended: Vec<_> = pending.extract_if(.., is_over).collect();
                let time = (!ended.is_empty()).then(|| self.tick(rank));
                ended.into_iter().for_each(|it| self.uses[it.0].end = time);
            }
        }
    }

    fn access(&mut self, script: &Script, id: StepId, access: &Access) {
        let (rank, lane, history) = (script.rank(id), script.lane(id), self.history);
        let (target, Some(displacement), Some(load)) =
            (*access.target.at(lane), *access.displacement.at(lane), *access.load.at(lane))
        else {
            return;
        };
        let layout = history.layout(load);
        let start = match self.exposures.get(&(access.window, target)) {
            _ if history.bytes(load) == 0 => return,
            Some(Exposure::Dynamic) => displacement as u64,
            Some(&Exposure::Fixed { base, bytes, unit }) => {
                let (offset, (low, high)) =
                    (i128::from(displacement) * i128::from(unit), layout.span(load.count).unwrap_or((0, i64::MAX)));
                let (low, high) = (offset + i128::from(low), offset + i128::from(high));
                if low < 0 || high > bytes.into() {
                    let message = format!(
                        "rank {rank} reaches bytes {low} to {high} of the window of rank {target}, which has {bytes}"
                    );
                    let fault = Fault::new(
                        Rule::BufferOverrun,
                        history.call(script.entry(id).call),
                        Ranks::one(rank),
                        message,
                        0,
                    );
                    let note = format!(
                        "that is {} at displacement {displacement}, in units of {unit}",
                        history.describe(load)
                    );
                    return self
                        .faults
                        .extend((self.faults.len() < 100 * MOST_SUSPECTS).then(|| fault.with_note(note)));
                }
                // Memory that is not followed gets addresses that no object has.
                base.unwrap_or(u64::MAX << 40 ^ u64::from(access.window) << 40).wrapping_add(offset as u64)
            }
            _ => return self.omit(script, id, "the size of the target's window is unknown"),
        };
        let Some(runs) = layout.runs(load.count, MOST_PIECES).filter(|_| self.work <= MOST_WORK) else {
            return self.omit(script, id, "this access is not compared with others, since they have too many pieces");
        };
        let piece = |run: &crate::mpi::Run| {
            let (first, atomic) = (start.wrapping_add_signed(run.offset), access.is_atomic.then_some(run.element));
            (first..first.saturating_add(run.bytes()), Manner { writes: access.writes, atomic, is_local: false })
        };
        let pieces: Vec<_> = runs.iter().map(piece).collect();
        let brings_back = !access.writes
            || crate::mpi::lookup(&history.call(script.entry(id).call).name)
                .is_some_and(|it| it.position(crate::mpi::Role::ReceiveBuffer).is_some());
        self.pending.entry((access.window, rank)).or_default().push((self.uses.len(), target, brings_back));
        self.add(script, Use { step: id, rank, is_sure: true, end: None }, target, &pieces);
    }

    /// Compares a use of the owner's memory with the earlier ones, and keeps it for the later.
    fn add(&mut self, script: &Script, new: Use, owner: WorldRank, pieces: &[(Range<u64>, Manner)]) {
        let (manners, clock, mut conflict) =
            (self.memories.entry(owner).or_default(), &self.clocks[new.rank.index()], None);
        for (bytes, manner) in pieces {
            for (earlier, intervals) in manners.iter().filter(|it| it.0.conflicts(*manner)) {
                let found = intervals.search(bytes.clone()).inspect(|_| self.work += 1).flatten();
                let mut open = found
                    .map(|index| &self.uses[index as usize])
                    .filter(|it| !it.end.is_some_and(|end| clock.knows((it.rank, end))));
                if conflict.is_none_or(|(old, ..): (&Use, _, _)| !old.is_sure) {
                    conflict = open.next().map(|old| (old, *earlier, *manner)).or(conflict);
                }
            }
        }
        if let Some((old, earlier, manner)) = conflict.filter(|_| self.suspects.len() < MOST_SUSPECTS) {
            let call = |it: &Use| self.history.call(script.entry(it.step).call);
            let deed =
                |it: &Use, manner: Manner| match (&*call(it).name, if manner.writes { "writes" } else { "reads" }) {
                    ("", verb) => format!("rank {} {verb}", it.rank),
                    (name, verb) => format!("`{name}` of rank {} {verb}", it.rank),
                };
            // Whichever comes first, a pair of places makes one finding: at the later call of MPI.
            let mut pair = [(&new, manner), (old, earlier)];
            pair.sort_by_key(|it| (call(it.0).name.is_empty(), std::cmp::Reverse(script.entry(it.0.step).call)));
            let [(one, ours), (other, theirs)] = pair.map(|(it, manner)| (it, deed(it, manner)));
            let message = format!("{ours} memory of rank {owner}'s window that {theirs} at the same time");
            let fault = Fault::new(Rule::OneSidedRace, call(one), Ranks::one(one.rank), message, 0);
            let fault = fault.with(&call(other).place, format!("{theirs} it here"));
            self.suspects.push((fault, [new.rank, old.rank], new.is_sure && old.is_sure));
        }
        for (bytes, manner) in pieces {
            let index = manners.iter().position(|it| it.0 == *manner).unwrap_or_else(|| {
                manners.push((*manner, Intervals::default()));
                manners.len() - 1
            });
            manners[index].1.insert(bytes.clone(), self.uses.len() as u64);
        }
        self.uses.push(new);
    }
}
