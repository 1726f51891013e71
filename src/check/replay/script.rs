//! Each rank's operations in a row, and which send each receive takes.
//!
//! Messages from one sender do not overtake each other, and the history names the sender of each wildcard. So the
//! matches do not depend on timing, and are found before the replay.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::history::{Deed, Entry, EntryId, Envelope, History};
use crate::traffic::WorldRank;

/// An index into [`Script::steps`].
pub type StepId = u32;

const NONE: StepId = StepId::MAX;

/// One rank's part in an entry.
#[derive(Clone, Copy, Default)]
pub struct ScriptStep {
    pub entry: EntryId,
    pub lane: u32,
}

pub struct Script<'h> {
    pub history: &'h History,
    steps: Vec<ScriptStep>,
    /// By rank.
    pub spans: Vec<Range<StepId>>,
    /// The receive of a send, or the send of a receive or a probe.
    partners: Vec<StepId>,
    /// Receives from any source whose sender the history does not name. Their ranks' spans end before them.
    pub undecided: Vec<StepId>,
}

/// The sends that no receive has taken yet, as lists by receiver and sender.
struct Unmatched {
    first: FxHashMap<(WorldRank, WorldRank), StepId>,
    next: Vec<StepId>,
}

impl<'h> Script<'h> {
    pub fn new(history: &'h History) -> Script<'h> {
        let (mut counts, is_repeat) = (vec![0; history.size as usize], super::repeats::find(history));
        each_step(history, &is_repeat, |rank, _| counts[rank.index()] += 1);
        let place = |next: &mut StepId, count: &StepId| Some(std::mem::replace(next, *next + count)).map(|it| it..it);
        let mut spans: Vec<Range<StepId>> = counts.iter().scan(0, place).collect();
        let mut steps = vec![ScriptStep::default(); counts.iter().map(|&count| count as usize).sum()];
        each_step(history, &is_repeat, |rank, step| {
            let span = &mut spans[rank.index()];
            steps[span.end as usize] = step;
            span.end += 1;
        });
        let mut script = Script { history, partners: vec![NONE; steps.len()], steps, spans, undecided: Vec::new() };
        script.match_messages();
        script
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    pub fn step(&self, id: StepId) -> ScriptStep {
        self.steps[id as usize]
    }

    pub fn entry(&self, id: StepId) -> &'h Entry {
        self.history.entry(self.step(id).entry)
    }

    pub fn lane(&self, id: StepId) -> usize {
        self.step(id).lane as usize
    }

    pub fn rank(&self, id: StepId) -> WorldRank {
        self.entry(id).ranks[self.lane(id)]
    }

    pub fn partner(&self, id: StepId) -> Option<StepId> {
        Some(self.partners[id as usize]).filter(|&partner| partner != NONE)
    }

    pub fn envelope(&self, id: StepId) -> Option<&'h Envelope> {
        match &self.entry(id).deed {
            Deed::Send(envelope, _) | Deed::Receive(envelope) | Deed::Probe(envelope) => Some(envelope),
            _ => None,
        }
    }

    pub fn peer(&self, id: StepId) -> Option<WorldRank> {
        *self.envelope(id)?.peer.at(self.lane(id))
    }

    pub fn tag(&self, id: StepId) -> Option<i32> {
        *self.envelope(id)?.tag.at(self.lane(id))
    }

    pub fn context(&self, id: StepId) -> Option<u32> {
        Some(self.envelope(id)?.context)
    }

    /// Whether the receive takes the send's context and tag.
    pub fn accepts(&self, receive: StepId, send: StepId) -> bool {
        self.context(receive) == self.context(send) && self.tag(receive).is_none_or(|tag| Some(tag) == self.tag(send))
    }

    /// The rank's part in an earlier entry than that step's, if it has one.
    pub fn find(&self, rank: WorldRank, entry: EntryId, before: StepId) -> Option<StepId> {
        let start = self.spans[rank.index()].start;
        let earlier = &self.steps[start as usize..before as usize];
        // It is mostly one of the last few.
        let recent = earlier.len().saturating_sub(64);
        let from = if earlier.get(recent).is_some_and(|step| step.entry <= entry) { recent } else { 0 };
        earlier[from..].binary_search_by_key(&entry, |step| step.entry).ok().map(|at| start + (from + at) as StepId)
    }

    fn match_messages(&mut self) {
        let mut unmatched = Unmatched { first: FxHashMap::default(), next: vec![NONE; self.len()] };
        for (span, sender) in self.spans.iter().zip((0..).map(WorldRank)) {
            for send in span.clone().rev().filter(|&id| matches!(self.entry(id).deed, Deed::Send(..))) {
                let later = self.peer(send).and_then(|receiver| unmatched.first.insert((receiver, sender), send));
                unmatched.next[send as usize] = later.unwrap_or(NONE);
            }
        }
        let decided: FxHashMap<_, _> = self.history.matches.iter().map(|it| ((it.0, it.1), it.2)).collect();
        let mut senders: Option<FxHashMap<WorldRank, Vec<WorldRank>>> = None;
        for rank in (0..self.history.size).map(WorldRank) {
            for id in self.spans[rank.index()].clone() {
                let takes = match self.entry(id).deed {
                    Deed::Receive(_) => true,
                    Deed::Probe(_) => false,
                    _ => continue,
                };
                if let Some(sender) = self.peer(id).or_else(|| decided.get(&(self.step(id).entry, rank)).copied()) {
                    if let Some(send) = self.search(&mut unmatched, id, (rank, sender), takes) {
                        self.partners[id as usize] = send;
                        self.partners[send as usize] = if takes { id } else { NONE };
                    }
                    continue;
                }
                let all = senders.get_or_insert_with(|| unmatched.senders()).get(&rank);
                if all
                    .into_iter()
                    .flatten()
                    .any(|&sender| self.search(&mut unmatched, id, (rank, sender), false).is_some())
                {
                    self.spans[rank.index()].end = id;
                    self.undecided.push(id);
                    break;
                }
            }
        }
    }

    /// The first send of the pair that the receive accepts.
    fn search(
        &self,
        unmatched: &mut Unmatched,
        receive: StepId,
        pair: (WorldRank, WorldRank),
        takes: bool,
    ) -> Option<StepId> {
        let first = unmatched.first.get_mut(&pair)?;
        let (mut before, mut send) = (None, *first);
        while send != NONE && !self.accepts(receive, send) {
            (before, send) = (Some(send), unmatched.next[send as usize]);
        }
        let after = *unmatched.next.get(send as usize)?;
        if takes {
            *before.map_or(first, |before| &mut unmatched.next[before as usize]) = after;
        }
        Some(send)
    }
}

impl Unmatched {
    /// By receiver.
    fn senders(&self) -> FxHashMap<WorldRank, Vec<WorldRank>> {
        let mut senders: FxHashMap<_, Vec<_>> = FxHashMap::default();
        self.first.keys().for_each(|&(receiver, sender)| senders.entry(receiver).or_default().push(sender));
        senders
    }
}

/// Visits each rank's steps in order, up to its end or its loss.
fn each_step(history: &History, is_repeat: &[bool], mut visit: impl FnMut(WorldRank, ScriptStep)) {
    let mut is_over = vec![false; history.size as usize];
    for (it, entry) in history.entries.iter().zip(0..).filter(|it| !is_repeat[it.1 as usize]) {
        let (is_lost, leaves) = (matches!(it.deed, Deed::Lost), matches!(it.deed, Deed::Leave));
        for (&rank, lane) in it.ranks.iter().zip(0..) {
            if !is_over[rank.index()] && !is_lost {
                visit(rank, ScriptStep { entry, lane });
            }
            is_over[rank.index()] |= is_lost || leaves;
        }
    }
}
