//! Replays a [`History`] under the strictest MPI: a standard send waits for its receive, and a collective for all.
//!
//! Where that stops the ranks, sends are buffered one call at a time. What that frees needed buffering, and what it
//! does not free is a deadlock. Nothing is concluded about a rank that waits for one that is lost.

mod clocks;
mod meetings;
mod races;
mod repeats;
mod script;
mod stalls;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::history::{CallId, Deed, EntryId, Fault, History, Omission, Patience, Place, Rule};
use crate::mpi::SendMode;
use crate::traffic::{Ranks, WorldRank};
use meetings::Meetings;
use races::Races;
use script::{Script, StepId};

const MOST_FAULTS: usize = 500;

/// All that is wrong with one run, and all that was not checked in it.
#[derive(Default)]
pub struct Verdict {
    pub faults: Vec<Fault>,
    pub omissions: Vec<Omission>,
    /// Whether the choices that were made for the run turned out to be ones that MPI cannot make.
    pub is_impossible: bool,
    /// A rank that has not come to its end.
    pub straggler: Option<WorldRank>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Ready,
    /// For the operation of that step.
    Waits(StepId),
    /// It could take its next step, but lets the others go first.
    Hesitates,
    Left,
    Lost,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Unposted,
    Posted,
    /// A send that has been buffered, or a collective to which all have come.
    Released,
}

struct Replay<'h> {
    history: &'h History,
    script: Script<'h>,
    /// By rank.
    standings: Vec<Standing>,
    cursors: Vec<StepId>,
    /// By step.
    progress: Vec<Progress>,
    ready: Vec<WorldRank>,
    hesitant: Vec<WorldRank>,
    meetings: Meetings,
    races: Option<Races<'h>>,
    /// The calls whose sends are buffered from now on.
    buffered: FxHashSet<CallId>,
    /// By receiver, the sends and the wildcards that may still be without a partner. Empty if there is no wildcard.
    loose_ends: FxHashMap<WorldRank, Vec<StepId>>,
    has_wildcards: bool,
    /// What needs buffering, each with its send.
    hazards: Vec<(Fault, StepId)>,
    /// The work that has gone into stalls.
    stall_work: u64,
    is_halted: bool,
    verdict: Verdict,
}

pub fn replay(history: &History) -> Verdict {
    let script = Script::new(history);
    let is_wildcard =
        |deed: &Deed| matches!(deed, Deed::Receive(it) | Deed::Probe(it) if it.peer.stored().contains(&None));
    let mut replay = Replay {
        history,
        standings: vec![Standing::Ready; history.size as usize],
        cursors: script.spans.iter().map(|span| span.start).collect(),
        progress: vec![Progress::Unposted; script.len()],
        script,
        ready: (0..history.size).rev().map(WorldRank).collect(),
        hesitant: Vec::new(),
        meetings: Meetings::default(),
        races: history.entries.iter().any(|it| matches!(it.deed, Deed::Access(_))).then(|| Races::new(history)),
        buffered: FxHashSet::default(),
        loose_ends: FxHashMap::default(),
        has_wildcards: history.hides_wildcards || history.entries.iter().any(|entry| is_wildcard(&entry.deed)),
        hazards: Vec::new(),
        stall_work: 0,
        is_halted: false,
        verdict: Verdict::default(),
    };
    let stuck = replay.run();
    replay.conclude(&stuck)
}

impl Replay<'_> {
    /// Gives, for each rank, whether it surely gets no further than it has come.
    fn run(&mut self) -> Vec<bool> {
        loop {
            while let Some(rank) = self.ready.pop().filter(|_| !self.is_halted) {
                self.advance(rank, false);
            }
            if self.is_halted {
                return self.standings.iter().map(|it| !matches!(it, Standing::Left | Standing::Lost)).collect();
            }
            if !self.hesitant.is_empty() {
                self.end_hesitation();
            } else if let Some(stuck) = self.resolve_stall() {
                return stuck;
            }
        }
    }

    fn advance(&mut self, rank: WorldRank, mut is_urged: bool) {
        let end = self.script.spans[rank.index()].end;
        self.standings[rank.index()] = loop {
            let id = self.cursors[rank.index()];
            if id >= end {
                break Standing::Lost;
            }
            if self.progress[id as usize] == Progress::Unposted {
                if !std::mem::take(&mut is_urged) && self.would_rather_wait(id) {
                    self.hesitant.push(rank);
                    break Standing::Hesitates;
                }
                self.progress[id as usize] = Progress::Posted;
                self.post(rank, id);
            }
            match self.awaited(rank, id) {
                Some(operation) if self.is_halted || !self.is_complete(operation) => break Standing::Waits(operation),
                Some(operation) => {
                    self.races.iter_mut().for_each(|races| races.complete(&self.script, rank, operation))
                }
                None if matches!(self.script.entry(id).deed, Deed::Leave) => break Standing::Left,
                None => {}
            }
            self.cursors[rank.index()] += 1;
        };
    }

    fn wake(&mut self, rank: WorldRank) {
        if let Standing::Waits(_) = self.standings[rank.index()] {
            self.standings[rank.index()] = Standing::Ready;
            self.ready.push(rank);
        }
    }

    /// A lock waits for its holder. A receive lets a ready send come first, to show that it can.
    fn would_rather_wait(&self, id: StepId) -> bool {
        match &self.script.entry(id).deed {
            Deed::Receive(_) => self.script.partner(id).is_some_and(|send| {
                !self.is_posted(send) && matches!(self.script.entry(send).deed, Deed::Send(_, SendMode::Ready))
            }),
            Deed::Synchronise(..) => self.races.as_ref().is_some_and(|races| races.is_contended(&self.script, id)),
            _ => false,
        }
    }

    /// Lets those go on that have no more reason to wait, or else one of them anyway.
    fn end_hesitation(&mut self) {
        let waiting = std::mem::take(&mut self.hesitant);
        self.stall_work += waiting.len() as u64;
        let is_patient = self.stall_work < stalls::MOST_STALL_WORK;
        (self.hesitant, self.ready) =
            waiting.iter().partition(|rank| self.would_rather_wait(self.cursors[rank.index()]));
        if self.ready.is_empty() {
            self.doubt_contended_lock();
            let urged = self.hesitant.split_off(if is_patient { self.hesitant.len() - 1 } else { 0 });
            urged.into_iter().for_each(|rank| self.advance(rank, true));
        }
    }

    /// Only locks hold the ranks up, and their holders wait too. A library may or may not let the next one go on, and
    /// a wildcard may have been given a message that the lock holds back.
    fn doubt_contended_lock(&mut self) {
        let mut steps = self.hesitant.iter().map(|rank| self.cursors[rank.index()]);
        let is_lock = |id: StepId| matches!(self.script.entry(id).deed, Deed::Synchronise(..));
        let Some(id) = steps.next_back().filter(|&id| is_lock(id) && steps.all(is_lock)) else { return };
        let place = self.place(id).clone();
        if self.verdict.omissions.iter().all(|known| known.place != place) {
            let reason = "the holder of this lock waits for other ranks, so the run may hang here";
            self.verdict.omissions.push(Omission::new(place, reason));
        }
        if !self.history.matches.is_empty() {
            (self.verdict.is_impossible, self.is_halted) = (true, true);
        }
    }

    fn is_posted(&self, id: StepId) -> bool {
        self.progress[id as usize] != Progress::Unposted
    }

    fn is_met(&self, id: StepId) -> bool {
        self.script.partner(id).is_some_and(|partner| self.is_posted(partner))
    }

    /// The operation that the step does not go on without.
    fn awaited(&self, rank: WorldRank, id: StepId) -> Option<StepId> {
        match self.script.entry(id).deed {
            Deed::Await(entry, _) => self.script.find(rank, entry, id),
            _ => (self.patience(id) != Patience::Returns).then_some(id),
        }
    }

    fn patience(&self, id: StepId) -> Patience {
        match &self.script.entry(id).deed {
            Deed::Send(envelope, _) | Deed::Receive(envelope) | Deed::Probe(envelope) => envelope.patience,
            Deed::Collective(part) => part.patience,
            Deed::Await(_, patience) => *patience,
            _ => Patience::Returns,
        }
    }

    fn is_complete(&self, id: StepId) -> bool {
        let entry = self.script.entry(id);
        match entry.deed {
            _ if self.progress[id as usize] == Progress::Released || self.is_met(id) => true,
            Deed::Send(_, SendMode::Buffered) => true,
            Deed::Send(_, SendMode::Standard | SendMode::Ready) => self.buffered.contains(&entry.call),
            _ => false,
        }
    }

    fn post(&mut self, rank: WorldRank, id: StepId) {
        let deed = &self.script.entry(id).deed;
        self.races.iter_mut().for_each(|races| races.post(&self.script, rank, id));
        match *deed {
            Deed::Send(_, mode) => {
                let Some(receiver) = self.script.peer(id) else { return };
                self.wake(receiver);
                match self.script.partner(id) {
                    Some(receive) if self.is_posted(receive) => return self.check_message(id, receive),
                    Some(receive) if mode == SendMode::Ready => self.report_early_send(id, receive),
                    _ => {}
                }
                if self.has_wildcards {
                    self.loose_ends.entry(receiver).or_default().push(id);
                }
            }
            Deed::Receive(_) | Deed::Probe(_) => match self.script.partner(id).filter(|&send| self.is_posted(send)) {
                Some(send) if matches!(deed, Deed::Receive(_)) => {
                    self.wake(self.script.rank(send));
                    self.check_message(send, id);
                }
                None if self.history.hides_wildcards || self.script.peer(id).is_none() => {
                    self.loose_ends.entry(rank).or_default().push(id)
                }
                _ => {}
            },
            Deed::Collect(probe, _) => {
                let send = self.script.find(rank, probe, id).and_then(|probe| self.script.partner(probe));
                send.into_iter().for_each(|send| self.check_message(send, id));
            }
            Deed::Collective(_) => self.arrive(rank, id),
            _ => {}
        }
    }

    fn place(&self, id: StepId) -> &Place {
        &self.history.call(self.script.entry(id).call).place
    }

    fn name(&self, id: StepId) -> &str {
        &self.history.call(self.script.entry(id).call).name
    }

    /// An error of one rank in that step.
    fn fault(&self, rule: Rule, id: StepId, message: String) -> Fault {
        let call = self.history.call(self.script.entry(id).call);
        Fault::new(rule, call, Ranks::one(self.script.rank(id)), message, self.script.step(id).entry)
    }

    fn report(&mut self, fault: Fault) {
        self.is_halted |= fault.ends_run;
        self.verdict.faults.push(fault);
        // Merging is put off, since thousands of ranks may fail alike one by one.
        if self.verdict.faults.len() >= 8 * MOST_FAULTS {
            self.verdict.faults = merged(std::mem::take(&mut self.verdict.faults));
        }
    }

    fn check_message(&mut self, send: StepId, receive: StepId) {
        let load = |id: StepId| match &self.script.entry(id).deed {
            Deed::Collect(_, load) => *load.at(self.script.lane(id)),
            _ => *self.script.envelope(id)?.load.at(self.script.lane(id)),
        };
        let Some((sent, room)) = load(send).zip(load(receive)).filter(|(sent, room)| sent != room) else { return };
        let Some((rule, why)) = self.history.misfit(sent, room) else { return };
        let (sender, receiver) = (self.script.rank(send), self.script.rank(receive));
        let (sent, room) = (self.history.describe(sent), self.history.describe(room));
        let fault =
            self.fault(rule, receive, format!("rank {receiver} receives {room}, but rank {sender} sends {sent}"));
        self.report(fault.with(self.place(send), format!("rank {sender} sends it here")).with_note(why));
    }

    fn report_early_send(&mut self, send: StepId, receive: StepId) {
        // In a trace, or with ranks that are lost, something that the history lacks may order the two.
        if self.history.hides_wildcards || self.history.entries.iter().any(|it| matches!(it.deed, Deed::Overhear)) {
            return;
        }
        let (sender, receiver) = (self.script.rank(send), self.script.rank(receive));
        let message =
            format!("rank {sender} may call `{}` before rank {receiver} has posted the receive", self.name(send));
        let fault = self.fault(Rule::InvalidArgument, send, message);
        self.report(fault.with(self.place(receive), "nothing makes this come first"));
    }

    fn report_unreceived(&mut self) {
        for id in (0..self.script.len() as StepId).filter(|&id| self.script.partner(id).is_none()).collect::<Vec<_>>() {
            let (Deed::Send(_, mode), Some(receiver)) = (&self.script.entry(id).deed, self.script.peer(id)) else {
                continue;
            };
            let is_stuck =
                *mode == SendMode::Synchronous && self.standings[self.script.rank(id).index()] == Standing::Waits(id);
            if !self.is_posted(id) || self.standings[receiver.index()] != Standing::Left || is_stuck {
                continue;
            }
            let (sender, leaving) = (self.script.rank(id), self.cursors[receiver.index()]);
            let fault = match self.name(id).starts_with("MPI_Win_") {
                true => self.fault(
                    Rule::Epoch,
                    id,
                    format!("rank {receiver} never answers this `{}` of rank {sender}", self.name(id)),
                ),
                false => {
                    let tag = self.script.tag(id).unwrap_or_default();
                    self.fault(
                        Rule::NeverReceived,
                        id,
                        format!("rank {receiver} never receives what rank {sender} sends it with tag {tag}"),
                    )
                }
            };
            let fault = fault.with(self.place(leaving), format!("rank {receiver} ends here"));
            let is_known = self.verdict.faults.last().is_some_and(|last| last.is_like(&fault));
            self.report(if is_known { fault } else { self.with_guard(fault, id, leaving) });
        }
    }

    /// The entry at which a rank that is stuck stands.
    fn horizon(&self, rank: WorldRank, stuck: &[bool]) -> EntryId {
        let id = self.cursors[rank.index()];
        if stuck[rank.index()] && id < self.script.spans[rank.index()].end {
            self.script.step(id).entry
        } else {
            EntryId::MAX
        }
    }

    fn conclude(mut self, stuck: &[bool]) -> Verdict {
        if !self.is_halted && !self.verdict.is_impossible {
            self.report_unreceived();
        }
        for (fault, send) in std::mem::take(&mut self.hazards) {
            // Buffering is no cure if the receive is never posted.
            if self.is_met(send) || self.script.peer(send).is_some_and(|receiver| !stuck[receiver.index()]) {
                self.verdict.faults.push(fault);
            }
        }
        let (mut faults, mut omissions) = self.races.take().map(Races::finish).unwrap_or_default();
        let is_reached = |rank: WorldRank, stamp: EntryId| stamp <= self.horizon(rank, stuck);
        let own = self.history.faults.iter().filter(|it| is_reached(it.ranks[0], it.stamp));
        faults.splice(0..0, own.cloned());
        omissions.extend(self.history.omissions.iter().filter(|it| is_reached(it.rank, it.stamp)).cloned());
        for &id in self.script.undecided.iter().filter(|&&id| !stuck[self.script.rank(id).index()]) {
            let (place, stamp) = (self.place(id).clone(), self.script.step(id).entry);
            let is_explained = omissions.iter().any(|it| it.place == place || it.is_loss && it.stamp <= stamp);
            let omission = Omission::new(place, "it is not known whose message this call gets");
            omissions.extend((!is_explained).then_some(Omission { stamp, is_loss: true, ..omission }));
        }
        faults.append(&mut self.verdict.faults);
        omissions.append(&mut self.verdict.omissions);
        // What the evaluator makes of a run after its end says nothing.
        let end = faults.iter().filter(|fault| fault.ends_run).map(|fault| fault.stamp).min();
        omissions.retain(|omission| end.is_none_or(|end| omission.stamp < end));
        let straggler = self.standings.iter().position(|it| *it != Standing::Left).map(|it| WorldRank(it as u32));
        Verdict { faults: merged(faults), omissions, straggler, ..self.verdict }
    }
}

/// Makes one fault of those that are alike.
fn merged(faults: Vec<Fault>) -> Vec<Fault> {
    let mut distinct: Vec<(Fault, Vec<WorldRank>)> = Vec::new();
    for fault in faults {
        match distinct.iter().position(|known| known.0.is_like(&fault)) {
            Some(index) => distinct[index].1.extend(fault.ranks.iter()),
            None if distinct.len() < MOST_FAULTS => distinct.push((fault.clone(), fault.ranks.to_vec())),
            None => {}
        }
    }
    let join = |(fault, mut ranks): (Fault, Vec<WorldRank>)| {
        ranks.sort();
        ranks.dedup();
        Fault { ranks: ranks.into_iter().collect(), ..fault }
    };
    distinct.into_iter().map(join).collect()
}
