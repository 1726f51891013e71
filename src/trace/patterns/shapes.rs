//! Finds point-to-point messages that together do a collective's work.
//!
//! Such messages form a tree over all members of a communicator. A tree is grown from each message in turn, in order
//! of time: outward along the sends that follow a receive, or inward along the receives that precede a send. The
//! recorder never reads data, so a shape is a hint that the static proof must confirm.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::trace::Trace;
use crate::trace::matching::{EventId, MessageMatching};
use crate::trace::timeline::{RecordedEvent, RecordedKind};

/// How many unrelated events may stand between two of a tree's events on one rank.
const LONGEST_GAP: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum HandWritten {
    Broadcast,
    Scatter,
    Gather,
    Reduction,
}

/// One instance of a collective.
#[derive(Debug)]
pub struct CollectiveInstance {
    pub collective: HandWritten,
    /// Each message's event nearer to the root, then its other event. The first is the root's.
    pub edges: Vec<(EventId, EventId)>,
    /// 1 if the root talks to every member itself.
    pub depth: usize,
}

#[derive(Clone, Copy)]
struct TreeWalk {
    /// From the root to the leaves.
    outward: bool,
    /// Every message has the same size. Otherwise a parent's is split among its children's, which come from one site.
    whole: bool,
}

/// In order of how much they demand.
const WALKS: [TreeWalk; 4] = [
    TreeWalk { outward: true, whole: true },
    TreeWalk { outward: false, whole: true },
    TreeWalk { outward: true, whole: false },
    TreeWalk { outward: false, whole: false },
];

/// What is known of a message, kept at its event nearer to the root.
#[derive(Clone, Copy, PartialEq, Eq)]
enum MessageNote {
    Free,
    /// It was in a tree that failed. A tree grown from it would be a part of that one.
    NoRoot,
    Claimed,
}

struct Finder<'a> {
    trace: &'a Trace,
    matching: &'a MessageMatching<'a>,
    marks: Vec<Vec<MessageNote>>,
    /// The last attempt in which each rank was reached.
    reached: Vec<u64>,
    attempt: u64,
    edges: Vec<(EventId, EventId)>,
    depths: Vec<usize>,
}

pub fn each_tree(trace: &Trace, matching: &MessageMatching, mut visit: impl FnMut(CollectiveInstance)) {
    if trace.size() < 3 {
        return;
    }
    let marks = trace.timelines.iter().map(|timeline| vec![MessageNote::Free; timeline.events.len()]).collect();
    let (reached, edges, depths) = (vec![0; trace.timelines.len()], Vec::new(), Vec::new());
    let mut finder = Finder { trace, matching, marks, reached, attempt: 0, edges, depths };
    for walk in WALKS {
        let entry = |rank: usize, from: Option<usize>| {
            let events = &trace.timelines[rank].events;
            let index = walk.steps(events.len(), from).find(|&index| events[index].kind == walk.own_kind())?;
            Some(Reverse((if walk.outward { events[index].start } else { -events[index].end }, rank, index)))
        };
        let mut queue: BinaryHeap<_> = (0..trace.timelines.len()).filter_map(|rank| entry(rank, None)).collect();
        while let Some(Reverse((_, rank, index))) = queue.pop() {
            if finder.marks[rank][index] == MessageNote::Free {
                finder.try_root(walk, EventId { rank, index }).into_iter().for_each(&mut visit);
            }
            queue.extend(entry(rank, Some(index)));
        }
        finder
            .marks
            .iter_mut()
            .flatten()
            .filter(|mark| **mark == MessageNote::NoRoot)
            .for_each(|mark| *mark = MessageNote::Free);
    }
}

impl TreeWalk {
    /// That of the events by which a rank reaches its children.
    fn own_kind(self) -> RecordedKind {
        if self.outward { RecordedKind::Send } else { RecordedKind::Receive }
    }

    /// The indices beyond `from`, or all, in this walk's direction.
    fn steps(self, length: usize, from: Option<usize>) -> impl Iterator<Item = usize> {
        let count = from.map_or(length, |from| if self.outward { length - from - 1 } else { from });
        (0..count).map(move |step| if self.outward { length - count + step } else { count - 1 - step })
    }

    /// Whether `event` could carry on what `own` brought, in a tree whose first message is `first`.
    fn relates(self, event: &RecordedEvent, own: &RecordedEvent, first: &RecordedEvent) -> bool {
        match (self.whole, self.outward) {
            (true, true) => event.bytes() == own.bytes() && event.buffer == own.buffer,
            (true, false) => event.bytes() == own.bytes(),
            (false, _) if event.kind != self.own_kind() => true,
            (false, _) => event.site == first.site && (own.kind == first.kind || event.bytes() < own.bytes()),
        }
    }
}

impl Finder<'_> {
    fn try_root(&mut self, walk: TreeWalk, root: EventId) -> Option<CollectiveInstance> {
        // Empty messages are signals, and move no data.
        let first = Some(&self.trace[root]).filter(|first| first.bytes() != Some(0))?;
        let communicator = &self.trace.communicators[first.communicator()?];
        let members =
            Some(communicator.members.len()).filter(|&members| members >= 3 && communicator.remote.is_none())?;
        self.attempt += 1;
        self.reached[root.rank] = self.attempt;
        self.edges.clear();
        self.depths.clear();
        self.add_edge(root, 1)?;
        let mut closes_ring = false;
        self.branch(walk, root, first, 1);
        let mut next = 0;
        while let Some(&(_, child)) = self.edges.get(next) {
            closes_ring = self.branch(walk, child, first, self.depths[next] + 1) == Some(root.rank);
            next += 1;
        }
        let depth = self.depths[next - 1];
        let is_chain = depth == members - 1;
        // A token that goes round a ring, or a value that goes down a pipeline, is changed on its way.
        let is_relay = is_chain && (closes_ring || !(walk.outward && walk.whole));
        let collective = Some(self.classify(walk, depth)).filter(|_| next == members - 1 && !is_relay).flatten();
        for &(near, far) in &self.edges {
            self.marks[near.rank][near.index] =
                if collective.is_some() { MessageNote::Claimed } else { MessageNote::NoRoot };
            if collective.is_some() {
                self.marks[far.rank][far.index] = MessageNote::Claimed;
            }
        }
        Some(CollectiveInstance { collective: collective?, edges: self.edges.clone(), depth })
    }

    fn add_edge(&mut self, near: EventId, depth: usize) -> Option<()> {
        let far = self.matching.partner(near).filter(|far| self.reached[far.rank] != self.attempt)?;
        if self.marks[near.rank][near.index] == MessageNote::Claimed {
            return None;
        }
        self.reached[far.rank] = self.attempt;
        self.edges.push((near, far));
        self.depths.push(depth);
        Some(())
    }

    /// Adds the children of the rank that has the event `own`. Gives the peer of a message that would have been next.
    fn branch(&mut self, walk: TreeWalk, own: EventId, first: &RecordedEvent, depth: usize) -> Option<usize> {
        let events = &self.trace.timelines[own.rank].events;
        let mut gap = 0;
        for index in walk.steps(events.len(), Some(own.index)) {
            let event = &events[index];
            let is_message = matches!(event.kind, RecordedKind::Send | RecordedKind::Receive);
            if is_message
                && event.communicator() == first.communicator()
                && walk.relates(event, &events[own.index], first)
            {
                if event.kind != walk.own_kind() {
                    return None;
                }
                if self.add_edge(EventId { rank: own.rank, index }, depth).is_none() {
                    return event.peer().map(|peer| peer.index());
                }
                gap = 0;
            } else {
                gap += 1;
                if gap > LONGEST_GAP {
                    break;
                }
            }
        }
        None
    }

    /// Whether each rank's message is larger than its children's together. Edges are in the order of their parents.
    fn splits_what_it_gets(&self) -> bool {
        let bytes = |id: EventId| u128::from(self.trace[id].bytes().unwrap_or(0));
        let mut parents = self.edges.iter().map(|edge| edge.1);
        self.edges.chunk_by(|one, next| one.0.rank == next.0.rank).skip(1).all(|children| {
            let own = parents.find(|parent| parent.rank == children[0].0.rank);
            own.is_some_and(|own| bytes(own) > children.iter().map(|child| bytes(child.0)).sum())
        })
    }

    fn classify(&self, walk: TreeWalk, depth: usize) -> Option<HandWritten> {
        let near = || self.edges.iter().map(|edge| &self.trace[edge.0]);
        let first = &self.trace[self.edges[0].0];
        let has_one_buffer = first.buffer != 0 && near().all(|event| event.buffer == first.buffer);
        // A halo exchange or a wavefront spans a tree too, but there a rank has several parents.
        let has_other_parent = |&(_, own): &(EventId, EventId)| {
            let events = &self.trace.timelines[own.rank].events;
            let beside = [own.index.wrapping_sub(1), own.index + 1].map(|index| events.get(index));
            let own = &events[own.index];
            beside
                .iter()
                .flatten()
                .any(|it| it.kind == own.kind && it.bytes() == own.bytes() && it.peer() != own.peer())
        };
        let follows_buffers = walk.outward && walk.whole && first.buffer != 0;
        if depth > 1 && !follows_buffers && self.edges.iter().any(has_other_parent) {
            return None;
        }
        if !walk.whole && !self.splits_what_it_gets() {
            return None;
        }
        Some(match walk {
            TreeWalk { outward: true, whole: true } => HandWritten::Broadcast,
            TreeWalk { outward: true, whole: false } => HandWritten::Scatter,
            TreeWalk { outward: false, whole: true } if depth > 1 || has_one_buffer => HandWritten::Reduction,
            TreeWalk { outward: false, .. } => HandWritten::Gather,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::tests::samples::trace;

    /// Each tree's collective, root and depth.
    fn trees(ranks: &[impl AsRef<str>]) -> Vec<(HandWritten, usize, usize)> {
        let (run, mut found) = (trace(ranks), Vec::new());
        each_tree(&run, &MessageMatching::new(&run), |tree| {
            found.push((tree.collective, tree.edges[0].0.rank, tree.depth))
        });
        found
    }

    /// A binomial tree over eight ranks. `message` gets the verb, the peer and the size of the subtree below it.
    fn binomial(root: usize, outward: bool, message: impl Fn(&str, usize, usize) -> String) -> Vec<String> {
        let rank = |rank: usize| {
            let me = (rank + 8 - root) % 8;
            let span = if me == 0 { 8 } else { 1 << me.trailing_zeros() };
            let (up, down) = if outward { ("recv", "send") } else { ("send", "recv") };
            let parent = (me > 0).then(|| message(up, (rank + 8 - span) % 8, span));
            let children =
                [4, 2, 1].into_iter().filter(|&step| step < span).map(|step| message(down, (rank + step) % 8, step));
            let mut calls: Vec<String> = parent.into_iter().chain(children).collect();
            if !outward {
                calls.reverse();
            }
            calls.join(";") + ";"
        };
        (0..8).map(rank).collect()
    }

    #[test]
    fn binomial_trees_are_told_apart_by_direction_and_size() {
        let same = |verb: &str, peer, _| format!("{verb} {peer} buffer=1");
        let split = |verb: &str, peer, blocks: usize| format!("{verb} {peer} bytes={} buffer={blocks}", 8 * blocks);
        assert_eq!(trees(&binomial(3, true, same)), [(HandWritten::Broadcast, 3, 3)]);
        assert_eq!(trees(&binomial(3, false, same)), [(HandWritten::Reduction, 3, 3)]);
        assert_eq!(trees(&binomial(0, true, split)), [(HandWritten::Scatter, 0, 3)]);
        assert_eq!(trees(&binomial(0, false, split)), [(HandWritten::Gather, 0, 3)]);
    }

    #[test]
    fn a_root_that_rotates_is_followed() {
        let turns = [0, 1, 2].map(|root| binomial(root, true, |verb, peer, _| format!("{verb} {peer} buffer=1")));
        let ranks: Vec<String> = (0..8).map(|rank| turns.iter().map(|turn| turn[rank].as_str()).collect()).collect();
        let mut roots: Vec<usize> = trees(&ranks).iter().map(|tree| tree.1).collect();
        roots.sort_unstable();
        assert_eq!(roots, [0, 1, 2]);
    }

    #[test]
    fn stars_are_told_apart_by_their_buffers() {
        let star = |root: &str, leaf: &str| trees(&[root, leaf, leaf, leaf])[0].0;
        assert_eq!(star("send 1 buffer=1; send 2 buffer=1; send 3 buffer=1", "recv 0"), HandWritten::Broadcast);
        assert_eq!(star("send 1 buffer=1; send 2 buffer=2; send 3 buffer=3", "recv 0"), HandWritten::Scatter);
        assert_eq!(star("recv 3 buffer=1; recv 1 buffer=1; recv 2 buffer=1", "send 0"), HandWritten::Reduction);
        assert_eq!(star("recv 1 buffer=1; recv 2 buffer=2; recv 3 buffer=3", "send 0"), HandWritten::Gather);
    }

    #[test]
    fn a_chain_is_a_broadcast_unless_it_returns_to_its_root() {
        let chain = ["send 1 buffer=1", "recv 0 buffer=1; send 2 buffer=1", "recv 1 buffer=1"];
        assert_eq!(trees(&chain), [(HandWritten::Broadcast, 0, 2)]);
        let ring =
            [format!("{}; recv 2 buffer=1", chain[0]), chain[1].into(), format!("{}; send 0 buffer=1", chain[2])];
        assert_eq!(trees(&ring), []);
    }

    #[test]
    fn signals_and_sizes_that_do_not_add_up_are_no_collective() {
        assert_eq!(trees(&binomial(0, true, |verb, peer, _| format!("{verb} {peer} bytes=0"))), []);
        assert_eq!(trees(&binomial(0, true, |verb, peer, blocks| format!("{verb} {peer} bytes={}", 100 + blocks))), []);
    }

    #[test]
    fn a_tree_that_misses_a_member_is_no_collective() {
        assert_eq!(trees(&["send 1; send 2", "recv 0", "recv 0", ""]), []);
    }

    #[test]
    fn a_halo_exchange_is_no_collective_even_where_buffers_are_unknown() {
        let rank = |rank: usize| {
            let (left, right) = ((rank + 5) % 6, (rank + 1) % 6);
            format!("irecv {left}; irecv {right}; isend {left}; isend {right}; wait;").repeat(8)
        };
        assert_eq!(trees(&(0..6).map(rank).collect::<Vec<_>>()), []);
    }
}
