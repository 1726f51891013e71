//! What it means when no rank can go on: who waits for whom, and whether buffering or another choice would help.

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::meetings::MeetingId;
use super::script::StepId;
use super::{Progress, Replay, Standing};
use crate::history::{Deed, Fault, Omission, Patience, Rule};
use crate::mpi::SendMode;
use crate::traffic::WorldRank;

/// Beyond this many ranks looked at, over all stalls, every standard send is buffered.
pub const MOST_STALL_WORK: u64 = 20_000_000;
/// A finding points at this many of the calls in a cycle, and names this many of its ranks.
const MOST_SHOWN: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Awaited {
    Rank(WorldRank),
    /// All who have not come to it.
    Meeting(MeetingId),
    Anyone,
}

/// Ranks of which each waits for the next.
struct Chain {
    /// A cycle, or else one rank.
    ranks: Vec<WorldRank>,
    /// The rank that has ended, for which that one waits.
    deserter: Option<WorldRank>,
}

impl Replay<'_> {
    fn operation(&self, rank: WorldRank) -> Option<StepId> {
        if let Standing::Waits(operation) = self.standings[rank.index()] { Some(operation) } else { None }
    }

    fn could_be_buffered(&self, rank: WorldRank) -> Option<StepId> {
        self.operation(rank)
            .filter(|&id| matches!(self.script.entry(id).deed, Deed::Send(_, SendMode::Standard | SendMode::Ready)))
    }

    fn awaited_by(&self, rank: WorldRank, id: StepId) -> Awaited {
        match self.part(id) {
            Some(part) => self
                .meetings
                .of(part.circle, rank, id, part.patience == Patience::Blocks)
                .map_or(Awaited::Anyone, Awaited::Meeting),
            None => self.script.peer(id).map_or(Awaited::Anyone, Awaited::Rank),
        }
    }

    fn absentees(&self, meeting: MeetingId) -> impl Iterator<Item = WorldRank> {
        let members = self.history.circles[meeting.0 as usize].members.iter().copied();
        members.filter(move |&rank| !self.meetings.has_come(meeting, rank))
    }

    /// The waiting ranks that MPI would let go on in another way than the history's: they only poll, or a wildcard
    /// could take a message that is there.
    fn flexible(&mut self, waiting: &[WorldRank]) -> Vec<WorldRank> {
        let polls = |rank: &WorldRank| self.patience(self.cursors[rank.index()]) == Patience::Polls;
        let mut flexible: Vec<WorldRank> = waiting.iter().copied().filter(polls).collect();
        let mut loose_ends = std::mem::take(&mut self.loose_ends);
        loose_ends.retain(|&receiver, ends| {
            self.stall_work += ends.len() as u64;
            ends.retain(|&id| !self.is_met(id));
            let (sends, wildcards): (Vec<StepId>, Vec<StepId>) =
                ends.iter().partition(|&&id| matches!(self.script.entry(id).deed, Deed::Send(..)));
            let accepts = |receive: StepId, send: StepId| match self.history.hides_wildcards {
                true => self.script.context(receive) == self.script.context(send),
                false => self.script.accepts(receive, send),
            };
            for send in sends.into_iter().filter(|&send| wildcards.iter().any(|&receive| accepts(receive, send))) {
                flexible.extend([receiver, self.script.rank(send)]);
            }
            !ends.is_empty()
        });
        self.loose_ends = loose_ends;
        flexible.retain(|&rank| self.operation(rank).is_some());
        flexible.sort_unstable();
        flexible
    }

    /// For each rank, whether it may go on if those that are lost, and those in `sources`, do.
    fn freedom(&self, waiting: &[WorldRank], sources: &[WorldRank]) -> Vec<bool> {
        let mut waiters: FxHashMap<Awaited, Vec<WorldRank>> = FxHashMap::default();
        for &rank in waiting {
            self.operation(rank)
                .into_iter()
                .for_each(|id| waiters.entry(self.awaited_by(rank, id)).or_default().push(rank));
        }
        let (mut missing, mut missed_in) = (FxHashMap::default(), FxHashMap::<WorldRank, Vec<MeetingId>>::default());
        for &awaited in waiters.keys() {
            if let Awaited::Meeting(meeting) = awaited {
                let absent = self.absentees(meeting).inspect(|&rank| missed_in.entry(rank).or_default().push(meeting));
                missing.insert(meeting, absent.count());
            }
        }
        let lost = (0..self.history.size).map(WorldRank).filter(|rank| self.standings[rank.index()] == Standing::Lost);
        let (mut is_free, mut pending) =
            (vec![false; self.history.size as usize], Vec::from_iter(lost.chain(sources.iter().copied())));
        while let Some(rank) = pending.pop() {
            if std::mem::replace(&mut is_free[rank.index()], true) {
                continue;
            }
            let mut reached = vec![Awaited::Rank(rank), Awaited::Anyone];
            for meeting in missed_in.remove(&rank).unwrap_or_default() {
                let left = missing.entry(meeting).and_modify(|left| *left -= 1).or_default();
                reached.extend((*left == 0).then_some(Awaited::Meeting(meeting)));
            }
            pending.extend(reached.iter().filter_map(|awaited| waiters.remove(awaited)).flatten());
        }
        is_free
    }

    fn release(&mut self, sends: &[StepId]) {
        for &send in sends {
            self.progress[send as usize] = Progress::Released;
            self.wake(self.script.rank(send));
        }
    }

    /// Buffers some sends, or else gives the ranks that are stuck for good.
    pub(super) fn resolve_stall(&mut self) -> Option<Vec<bool>> {
        let waiting: Vec<WorldRank> =
            (0..self.history.size).map(WorldRank).filter(|&rank| self.operation(rank).is_some()).collect();
        let sends: Vec<StepId> = waiting.iter().filter_map(|&rank| self.could_be_buffered(rank)).collect();
        self.stall_work += u64::from(self.history.size);
        if sends.is_empty() {
            return Some(self.judge_standstill(&waiting));
        }
        let unreceived: Vec<StepId> =
            sends.iter().copied().filter(|&send| self.script.partner(send).is_none()).collect();
        if self.stall_work > MOST_STALL_WORK {
            let omission = Omission::new(
                self.place(sends[0]).clone(),
                "whether this send needs buffering is not followed to the end",
            );
            self.verdict.omissions.push(omission);
            self.buffered.extend(sends.iter().map(|&send| self.script.entry(send).call));
        } else if !unreceived.is_empty() {
            self.buffered.extend(unreceived.iter().map(|&send| self.script.entry(send).call));
            self.release(&unreceived);
            return None;
        } else if self.find_hazard(&waiting, &sends) {
            return None;
        }
        self.release(&sends);
        None
    }

    /// Tells whether some of the sends wait in a cycle, and buffers their calls from now on.
    fn find_hazard(&mut self, waiting: &[WorldRank], sends: &[StepId]) -> bool {
        let flexible = self.flexible(waiting);
        let is_free = self.freedom(waiting, &flexible);
        let Some(first) = sends.iter().map(|&send| self.script.rank(send)).find(|rank| !is_free[rank.index()]) else {
            return false;
        };
        let mut chain = self.chain_from(first, &is_free);
        let Some(start) = chain.ranks.iter().position(|&rank| self.could_be_buffered(rank).is_some()) else {
            return false;
        };
        chain.ranks.rotate_left(start);
        let (rank, Some(send)) = (chain.ranks[0], self.operation(chain.ranks[0])) else { return false };
        let load = self.script.envelope(send).and_then(|it| *it.load.at(self.script.lane(send)));
        let size = load.map_or(String::new(), |load| format!(" of {} bytes", self.history.bytes(load)));
        let message = format!(
            "rank {rank} waits for ever unless MPI buffers its message{size} to rank {}",
            self.script.peer(send).unwrap_or(rank)
        );
        let mut fault = self.with_chain(self.fault(Rule::NeedsBuffering, send, message), &chain);
        let calls: FxHashSet<_> = chain
            .ranks
            .iter()
            .filter_map(|&it| self.could_be_buffered(it))
            .map(|it| self.script.entry(it).call)
            .collect();
        let alike: Vec<StepId> =
            sends.iter().copied().filter(|&it| calls.contains(&self.script.entry(it).call)).collect();
        fault.ranks = alike.iter().map(|&it| self.script.rank(it)).filter(|rank| !is_free[rank.index()]).collect();
        self.hazards.push((fault.with_note("use `MPI_Sendrecv`, or post the receives first"), send));
        self.buffered.extend(calls);
        self.release(&alike);
        true
    }

    fn judge_standstill(&mut self, waiting: &[WorldRank]) -> Vec<bool> {
        let mut is_stuck = self.freedom(waiting, &[]);
        for (is_stuck, standing) in is_stuck.iter_mut().zip(&self.standings) {
            *is_stuck = !*is_stuck && *standing != Standing::Left;
        }
        if let Some(&rank) = self.flexible(waiting).iter().find(|rank| is_stuck[rank.index()]) {
            let place = self.place(self.cursors[rank.index()]).clone();
            self.verdict.omissions.push(Omission::new(place, "what this call finds depends on when messages arrive"));
            self.verdict.is_impossible = true;
        } else if let Some(&first) = waiting.iter().find(|rank| is_stuck[rank.index()]) {
            let chain = self.chain_from(
                first,
                &is_stuck
                    .iter()
                    .zip(&self.standings)
                    .map(|(stuck, it)| !stuck && *it != Standing::Left)
                    .collect::<Vec<_>>(),
            );
            let ranks = waiting.iter().copied().filter(|rank| is_stuck[rank.index()]).collect();
            self.verdict.faults.extend(self.deadlock(&chain).map(|fault| Fault { ranks, ..fault.fatal() }));
        }
        is_stuck
    }

    /// Follows the waits of a rank that is not free.
    fn chain_from(&self, mut rank: WorldRank, is_free: &[bool]) -> Chain {
        let mut seen = IndexSet::new();
        while let Some(id) = self.operation(rank) {
            let (index, is_new) = seen.insert_full(rank);
            if !is_new {
                return Chain { ranks: seen.into_iter().skip(index).collect(), deserter: None };
            }
            let has_left = |rank: &WorldRank| self.standings[rank.index()] == Standing::Left;
            rank = match self.awaited_by(rank, id) {
                Awaited::Rank(peer) => peer,
                Awaited::Meeting(meeting) => {
                    let absent = || self.absentees(meeting).filter(|rank| !is_free[rank.index()]);
                    absent().find(has_left).or(absent().next()).unwrap_or(rank)
                }
                Awaited::Anyone => self.script.partner(id).map_or(rank, |send| self.script.rank(send)),
            };
        }
        Chain { ranks: Vec::from_iter(seen.pop()), deserter: Some(rank) }
    }

    /// Completes "rank N waits in `call` ...".
    fn purpose(&self, id: StepId) -> String {
        let peer = self.script.peer(id).map_or("any rank".into(), |peer| format!("rank {peer}"));
        let tag = self.script.tag(id).map_or("any tag".into(), |tag| format!("tag {tag}"));
        match self.script.entry(id).deed {
            Deed::Collective(_) => "for the other members".into(),
            _ if self.name(id).starts_with("MPI_Win_") => format!("for {peer}"),
            Deed::Send(..) => format!("for {peer} to receive its message with {tag}"),
            _ => format!("for a message from {peer} with {tag}"),
        }
    }

    fn deadlock(&self, chain: &Chain) -> Option<Fault> {
        let (rank, id) = (*chain.ranks.first()?, self.operation(*chain.ranks.first()?)?);
        let (name, purpose) = (self.name(id), self.purpose(id));
        let fault = match (chain.deserter, self.part(id)) {
            (Some(other), Some(_)) => self.fault(
                Rule::CollectiveMismatch,
                id,
                format!("rank {rank} calls `{name}`, and rank {other} ends without it"),
            ),
            (Some(other), None) => self.fault(
                Rule::Deadlock,
                id,
                format!("rank {rank} waits in `{name}` {purpose}, but rank {other} ends"),
            ),
            (None, _) => self.fault(Rule::Deadlock, id, format!("rank {rank} waits for ever in `{name}` {purpose}")),
        };
        let fault = chain.ranks.iter().take(MOST_SHOWN).fold(fault, |fault, &rank| self.with_near_miss(fault, rank));
        Some(self.with_chain(fault, chain))
    }

    /// Points at a message, or a receive, that all but matches what the rank waits for.
    fn with_near_miss(&self, fault: Fault, rank: WorldRank) -> Fault {
        let Some(id) = self.operation(rank).filter(|&id| self.script.envelope(id).is_some()) else { return fault };
        if let Some(partner) = self.script.partner(id) {
            return fault.with(
                self.place(partner),
                format!("rank {} would answer rank {rank} here, later", self.script.rank(partner)),
            );
        }
        let is_send = |id: StepId| matches!(self.script.entry(id).deed, Deed::Send(..));
        let differences = |other: StepId| {
            let (send, receive) = if is_send(id) { (id, other) } else { (other, id) };
            let source = self.script.peer(receive).is_some_and(|source| source != self.script.rank(send));
            let tag = self.script.tag(receive).is_some_and(|tag| Some(tag) != self.script.tag(send));
            [
                tag,
                self.script.context(send) != self.script.context(receive),
                source,
                self.script.peer(send) != Some(self.script.rank(receive)),
            ]
        };
        let is_loose = |&other: &StepId| {
            self.script.partner(other).is_none()
                && self.is_posted(other)
                && self.script.envelope(other).is_some()
                && is_send(other) != is_send(id)
        };
        let others = (0..self.script.len() as StepId).filter(is_loose).map(|other| (differences(other), other));
        let nearest = others.min_by_key(|(flags, _)| (flags.iter().filter(|&&it| it).count(), flags[3], flags[2]));
        let Some((flags, other)) = nearest.filter(|it| it.0.iter().filter(|&&it| it).count() <= 2) else {
            return fault;
        };
        let tag = self.script.tag(other).map_or("any tag".into(), |tag| format!("tag {tag}"));
        let peer = self.script.peer(other).map_or("any rank".into(), |peer| format!("rank {peer}"));
        let (verb, elsewhere) = (
            if is_send(other) { "sends to" } else { "receives from" },
            if flags[1] { ", on another communicator" } else { "" },
        );
        fault.with(self.place(other), format!("rank {} {verb} {peer} with {tag}{elsewhere}", self.script.rank(other)))
    }

    fn with_chain(&self, mut fault: Fault, chain: &Chain) -> Fault {
        let cursor = |rank: WorldRank| self.cursors[rank.index()];
        for (&rank, id) in chain.ranks.iter().filter_map(|rank| Some((rank, self.operation(*rank)?))) {
            if fault.related.len() < MOST_SHOWN {
                fault = fault.with(self.place(cursor(rank)), format!("rank {rank} waits here {}", self.purpose(id)));
                fault = fault.with(self.place(id), format!("rank {rank} starts it here"));
            }
        }
        if let Some(other) = chain.deserter {
            fault = fault.with(self.place(cursor(other)), format!("rank {other} ends here"));
        } else if let [first, _, ..] = chain.ranks[..] {
            let mut names: Vec<String> = chain.ranks.iter().take(MOST_SHOWN).map(WorldRank::to_string).collect();
            names.extend((chain.ranks.len() > MOST_SHOWN).then(|| format!("… ({} ranks)", chain.ranks.len())));
            fault = fault.with_note(format!("each waits for the next: {} → {first}", names.join(" → ")));
        }
        let (first, others) = (cursor(chain.ranks[0]), chain.ranks[1..].iter().chain(&chain.deserter));
        let parted = others.map(|&rank| cursor(rank)).find(|&other| self.place(other) != self.place(first));
        parted.into_iter().fold(fault, |fault, other| self.with_guard(fault, first, other))
    }

    /// Points at the last branch that parted the ranks of the two steps.
    pub(super) fn with_guard(&self, fault: Fault, one: StepId, other: StepId) -> Fault {
        let (ranks, stamp) = (
            [one, other].map(|it| self.script.rank(it)),
            self.script.step(one).entry.min(self.script.step(other).entry),
        );
        let earlier = &self.history.partings[..self.history.partings.partition_point(|it| it.stamp <= stamp)];
        let parts = |parting: &&crate::history::Parting| {
            let sides = ranks.map(|rank| parting.sides.iter().position(|side| side.lane_of(rank).is_some()));
            sides[0].zip(sides[1]).is_some_and(|(one, other)| one != other)
        };
        match earlier.iter().rev().find(parts).filter(|_| self.script.step(one).entry != self.script.step(other).entry)
        {
            Some(guard) => fault.with(
                &guard.place,
                format!("ranks {} and {} part here", ranks[0].min(ranks[1]), ranks[0].max(ranks[1])),
            ),
            None => fault,
        }
    }
}
