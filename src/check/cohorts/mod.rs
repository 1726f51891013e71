//! Replays a history whose lanes are cohorts. It can only show that nothing goes wrong between the ranks.
//!
//! The ranks of a cohort make the same calls, with peers at the same distances. So messages are matched once for each
//! pair of cohorts that such a distance joins. A deadlock is a cycle of waits among ranks, and so also one among their
//! cohorts. Only where cohorts form a cycle, as in a pipeline, are their ranks taken one by one.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use rustc_hash::{FxHashMap, FxHashSet};

use super::replay::{Verdict, replay};
use crate::history::{CircleId, Deed, EntryId, Envelope, Fault, History, Load, Patience, RankCohorts, Rule};
use crate::mpi::SendMode;
use crate::traffic::WorldRank;

#[cfg(test)]
mod tests;

/// Of the steps in one cycle, counted for each of their ranks.
const MOST_CYCLIC_STEPS: usize = 1 << 28;

/// A node is a lane that has got past a step, or `None` for a collective to which all have come. An edge leads to what
/// waits for it, with the distance to the rank that waits.
type Waits = DiGraph<Option<usize>, i64>;

/// Steps that wait for each other. Each stage of a pipeline gives the same, which is looked at once.
#[derive(PartialEq, Eq, Hash)]
struct Cycle {
    /// By step.
    lanes: Vec<usize>,
    /// By step: the steps that wait for it, each with its distance.
    edges: Vec<Vec<(usize, i64)>>,
}

/// One lane's send or receive.
#[derive(Clone, Copy)]
struct Transfer {
    entry: EntryId,
    load: Option<Load>,
    /// It is posted once its lane has passed this.
    posted: NodeIndex,
}

/// The transfers of a lane with the peer at a distance, in order, by their context and tag.
type Channels = FxHashMap<(usize, i64), FxHashMap<(u32, i32), Vec<Transfer>>>;

struct CohortReplay<'h> {
    history: &'h History,
    cohorts: &'h RankCohorts,
    waits: Waits,
    sends: Channels,
    receives: Channels,
    /// For a lane's operation, the step that does not end without it.
    waiters: FxHashMap<(EntryId, usize), NodeIndex>,
    /// For each lane's collective, its meeting.
    meetings: Vec<(EntryId, usize, NodeIndex)>,
    /// For each entry, the innermost turn that stands for many.
    turns: Vec<Option<usize>>,
}

/// `None` unless the verdict is the one that single ranks would give.
pub fn verdict(mut history: History, cohorts: &RankCohorts) -> Option<Verdict> {
    let spread = |fault: Fault| {
        let is_local = !fault.ends_run && fault.culprits.is_none() && fault.rule != Rule::CollectiveMismatch;
        is_local.then(|| Fault { ranks: cohorts.ranks_of(&fault.ranks), ..fault })
    };
    let faults = std::mem::take(&mut history.faults).into_iter().map(spread).collect::<Option<_>>()?;
    let mut messages = CohortReplay::new(&history, cohorts)?;
    messages.match_messages()?;
    messages.is_free_of_cycles().then_some(())?;
    // What is left are collectives, for which a cohort is as good as a rank.
    for entry in &mut history.entries {
        if matches!(entry.deed, Deed::Send(..) | Deed::Receive(_)) {
            entry.deed = Deed::Overhear;
        }
    }
    let is_silent = |history: &History, entry: EntryId| matches!(history.entry(entry).deed, Deed::Overhear);
    for index in 0..history.entries.len() {
        if matches!(history.entries[index].deed, Deed::Await(entry, _) if is_silent(&history, entry)) {
            history.entries[index].deed = Deed::Overhear;
        }
    }
    let rest = replay(&history);
    let straggler = rest.straggler.map(|lane| cohorts.members(lane.index())[0]);
    rest.faults.is_empty().then_some(Verdict { faults, straggler, ..rest })
}

impl<'h> CohortReplay<'h> {
    /// `None` for a history with anything but plain messages and collectives.
    fn new(history: &'h History, cohorts: &'h RankCohorts) -> Option<CohortReplay<'h>> {
        let mut turns = vec![None; history.entries.len()];
        // An inner turn is listed before the one around it.
        for (index, turn) in history.turns.iter().enumerate().rev() {
            turns[turn.start as usize..turn.end as usize].fill(Some(index));
        }
        let (waits, sends, receives, waiters, meetings) = Default::default();
        let mut replay = CohortReplay { history, cohorts, waits, sends, receives, waiters, meetings, turns };
        let mut passed: Vec<Option<NodeIndex>> =
            (0..history.size as usize).map(|lane| Some(replay.waits.add_node(Some(lane)))).collect();
        let mut counts = FxHashMap::<(CircleId, usize), u32>::default();
        let mut open = FxHashMap::<(CircleId, u32), (NodeIndex, usize)>::default();
        for (it, entry) in history.entries.iter().zip(0..) {
            for (place, lane) in it.ranks.iter().map(|lane| lane.index()).enumerate() {
                let Some(posted) = passed[lane] else { continue };
                let (operation, patience) = match &it.deed {
                    Deed::Send(_, SendMode::Ready) => return None,
                    Deed::Send(envelope, _) | Deed::Receive(envelope) => {
                        replay.add_transfer(entry, envelope, (place, lane), posted)?;
                        (entry, envelope.patience)
                    }
                    Deed::Collective(part) => {
                        let count = counts.entry((part.circle, lane)).or_default();
                        let members = history.circles[part.circle as usize].members.len();
                        let (meeting, missing) = open
                            .entry((part.circle, std::mem::replace(count, *count + 1)))
                            .or_insert_with(|| (replay.waits.add_node(None), members));
                        *missing -= 1;
                        replay.waits.add_edge(posted, *meeting, 0);
                        replay.meetings.push((entry, lane, *meeting));
                        (entry, part.patience)
                    }
                    &Deed::Await(earlier, patience) => (replay.turns[earlier as usize] == replay.turns[entry as usize])
                        .then_some((earlier, patience))?,
                    Deed::Leave | Deed::Lost => {
                        passed[lane] = None;
                        continue;
                    }
                    _ => return None,
                };
                if patience != Patience::Returns {
                    let step = replay.waits.add_node(Some(lane));
                    replay.waits.add_edge(posted, step, 0);
                    replay.waiters.entry((operation, lane)).or_insert(step);
                    passed[lane] = Some(step);
                }
            }
        }
        for &(entry, lane, meeting) in &replay.meetings {
            replay.waiters.get(&(entry, lane)).into_iter().for_each(|&it| _ = replay.waits.add_edge(meeting, it, 0));
        }
        open.values().all(|&(_, missing)| missing == 0).then_some(replay)
    }

    /// `place` is that of the lane among the entry's.
    fn add_transfer(
        &mut self,
        entry: EntryId,
        envelope: &Envelope,
        (place, lane): (usize, usize),
        posted: NodeIndex,
    ) -> Option<()> {
        let (peer, tag) = ((*envelope.peer.at(place))?, (*envelope.tag.at(place))?);
        let distance = i64::from(peer.0) - i64::from(self.cohorts.members(lane)[0].0);
        let is_send = matches!(self.history.entry(entry).deed, Deed::Send(..));
        let channels = if is_send { &mut self.sends } else { &mut self.receives };
        let transfers = channels.entry((lane, distance)).or_default().entry((envelope.context, tag)).or_default();
        transfers.push(Transfer { entry, load: *envelope.load.at(place), posted });
        Some(())
    }

    /// `None` unless each rank's sends and receives all have a partner that fits.
    fn match_messages(&mut self) -> Option<()> {
        let (sends, receives) = (std::mem::take(&mut self.sends), std::mem::take(&mut self.receives));
        let mut served = FxHashMap::<(usize, i64), usize>::default();
        for (&(sender, distance), sent) in &sends {
            let mut reached = vec![0; self.history.size as usize];
            for &rank in self.cohorts.members(sender) {
                reached[self.cohorts.beside(rank, distance)?.1] += 1;
            }
            for (receiver, &ranks) in reached.iter().enumerate().filter(|it| *it.1 > 0) {
                let received = receives.get(&(receiver, -distance)).filter(|it| it.len() == sent.len())?;
                *served.entry((receiver, -distance)).or_default() += ranks;
                for (channel, sent) in sent {
                    let received = received.get(channel).filter(|it| it.len() == sent.len())?;
                    let mut pairs = sent.iter().zip(received);
                    pairs.try_for_each(|(send, receive)| self.join((sender, send), (receiver, receive), distance))?;
                }
            }
        }
        receives.keys().all(|key| served.get(key) == Some(&self.cohorts.members(key.0).len())).then_some(())
    }

    fn join(&mut self, sender: (usize, &Transfer), receiver: (usize, &Transfer), distance: i64) -> Option<()> {
        let (send, receive) = (sender.1, receiver.1);
        let is_misfit = |(sent, room): (Load, Load)| sent != room && self.history.misfit(sent, room).is_some();
        if send.load.zip(receive.load).is_some_and(is_misfit)
            || self.turns[send.entry as usize] != self.turns[receive.entry as usize]
        {
            return None;
        }
        if let Some(&waiter) = self.waiters.get(&(receive.entry, receiver.0)) {
            self.waits.add_edge(send.posted, waiter, distance);
        }
        let is_buffered = matches!(self.history.entry(send.entry).deed, Deed::Send(_, SendMode::Buffered));
        if let Some(&waiter) = self.waiters.get(&(send.entry, sender.0)).filter(|_| !is_buffered) {
            self.waits.add_edge(receive.posted, waiter, -distance);
        }
        Some(())
    }

    fn is_free_of_cycles(&self) -> bool {
        let mut components = kosaraju_scc(&self.waits);
        components.retain(|it| it.len() > 1 || self.waits.contains_edge(it[0], it[0]));
        let Some(cycles) = components.into_iter().map(|it| self.cycle(it)).collect::<Option<FxHashSet<_>>>() else {
            return false;
        };
        let mut places = vec![0; if cycles.is_empty() { 0 } else { self.cohorts.size() }];
        for lane in (0..self.history.size as usize).filter(|_| !cycles.is_empty()) {
            self.cohorts.members(lane).iter().zip(0..).for_each(|(rank, place)| places[rank.index()] = place);
        }
        cycles.iter().all(|cycle| self.do_all_pass(cycle, &places))
    }

    /// `None` if a collective is among the steps.
    fn cycle(&self, mut steps: Vec<NodeIndex>) -> Option<Cycle> {
        steps.sort_unstable_by_key(|&step| (self.waits[step], step));
        let indices: FxHashMap<NodeIndex, usize> = steps.iter().copied().zip(0..).collect();
        let waiters = |&step: &NodeIndex| {
            let edges = self.waits.edges(step).filter_map(|edge| Some((*indices.get(&edge.target())?, *edge.weight())));
            let mut edges = Vec::from_iter(edges);
            edges.sort_unstable();
            edges
        };
        let lanes = steps.iter().map(|&step| self.waits[step]).collect::<Option<_>>()?;
        Some(Cycle { lanes, edges: steps.iter().map(waiters).collect() })
    }

    /// Whether all the ranks get past the steps. `places` has each rank's within its cohort.
    fn do_all_pass(&self, Cycle { lanes, edges }: &Cycle, places: &[u32]) -> bool {
        let mut starts = vec![0];
        lanes.iter().for_each(|&lane| starts.push(starts[starts.len() - 1] + self.cohorts.members(lane).len()));
        let total = starts[lanes.len()];
        if total > MOST_CYCLIC_STEPS {
            return false;
        }
        let waiters = |step: usize, rank: WorldRank| {
            edges[step].iter().filter_map(move |&(waiter, distance)| {
                let (peer, lane) = self.cohorts.beside(rank, distance)?;
                (lane == lanes[waiter]).then_some((waiter, peer))
            })
        };
        let slot = |(step, rank): (usize, WorldRank)| starts[step] + places[rank.index()] as usize;
        let all =
            || (0..lanes.len()).flat_map(|step| self.cohorts.members(lanes[step]).iter().map(move |&it| (step, it)));
        // A step waits for the one before it, and for one partner.
        let mut missing = vec![0u8; total];
        all().for_each(|(step, rank)| waiters(step, rank).for_each(|waiter| missing[slot(waiter)] += 1));
        let (mut ready, mut passed) = (Vec::from_iter(all().filter(|&it| missing[slot(it)] == 0)), 0);
        while let Some((step, rank)) = ready.pop() {
            passed += 1;
            for waiter in waiters(step, rank) {
                missing[slot(waiter)] -= 1;
                ready.extend((missing[slot(waiter)] == 0).then_some(waiter));
            }
        }
        passed == total
    }
}
