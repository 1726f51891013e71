//! Turns one rank's part in a collective into the messages that it sends. `docs/matrix.md` lists the algorithms.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::flows::product;
use super::{Collective, CollectiveKind, CommunicatorId, Event, Expansion, Known, Traffic, Volume, WorldRank};

pub struct Expander<'a> {
    pub(super) traffic: &'a Traffic,
    pub(super) expansion: Expansion,
    /// For each communicator whose members are not in ascending order, each member's rank in it.
    shuffled: Vec<OnceLock<Option<FxHashMap<WorldRank, usize>>>>,
}

/// One member's view of a collective: its rank, the root's, and the communicator's size.
#[derive(Clone, Copy)]
struct Seat {
    me: usize,
    root: usize,
    size: usize,
}

impl<'a> Expander<'a> {
    pub fn new(traffic: &'a Traffic, expansion: Expansion) -> Expander<'a> {
        Expander { traffic, expansion, shuffled: (0..traffic.communicators.len()).map(|_| OnceLock::new()).collect() }
    }

    fn rank_in(&self, communicator: CommunicatorId, members: &[WorldRank], rank: WorldRank) -> Option<usize> {
        if members.get(rank.index()) == Some(&rank) {
            return Some(rank.index());
        }
        let shuffled = self.shuffled[communicator.into_raw().into_u32() as usize].get_or_init(|| {
            (!members.is_sorted()).then(|| members.iter().enumerate().map(|(index, &rank)| (rank, index)).collect())
        });
        match shuffled {
            Some(ranks) => ranks.get(&rank).copied(),
            None => members.binary_search(&rank).ok(),
        }
    }

    /// Calls `send` with the destination and size of each message that the rank in `lane` sends, in order.
    pub fn collective(
        &self,
        event: &Event,
        collective: &Collective,
        lane: usize,
        send: &mut impl FnMut(Known<WorldRank>, Known<u64>),
    ) {
        let rank = event.ranks[lane];
        let block = match &collective.volume {
            Volume::Block(bytes) => *bytes.at(lane),
            Volume::Listed(shares) => {
                let others = shares.at(lane).iter().filter(|share| share.destination != Ok(rank));
                return others.for_each(|share| send(share.destination, share.bytes));
            }
        };
        let parties = collective.communicator.at(lane).and_then(|id| {
            let members = self.traffic.communicators[id].members.as_ref().map_err(|&cause| cause)?;
            Ok((id, members, collective.root.as_ref().map(|root| *root.at(lane)).transpose()?))
        });
        let (id, members, root) = match parties {
            Ok(parties) => parties,
            Err(cause) => return send(Err(cause), block),
        };
        if let Some(remote) = &self.traffic.communicators[id].remote {
            return across(collective.kind, rank, root, remote).iter().for_each(|&to| send(Ok(to), block));
        }
        let Some(me) = self.rank_in(id, members, rank) else { return };
        let root = root.and_then(|root| self.rank_in(id, members, root)).unwrap_or(0);
        let seat = Seat { me, root, size: members.len() };
        let send = &mut |to: usize, blocks: usize| send(Ok(members[to]), product(block, Ok(blocks as u64)));
        // Blocks of different sizes are not forwarded: libraries send those of the `v` forms directly too.
        let operation = self.traffic.sites[event.site].operation.trim_end_matches("_c").trim_end_matches("_init");
        if self.expansion == Expansion::Tree && !operation.ends_with(['v', 'w']) {
            by_algorithm(collective.kind, seat, send);
        } else {
            directly(collective.kind, seat, send);
        }
    }
}

/// The receivers on the other side of an intercommunicator.
fn across(kind: CollectiveKind, rank: WorldRank, root: Option<WorldRank>, remote: &[WorldRank]) -> Vec<WorldRank> {
    use CollectiveKind::*;
    match kind {
        Barrier => Vec::new(),
        Broadcast | Scatter if root != Some(rank) => Vec::new(),
        Reduce | Gather => root.filter(|root| remote.contains(root)).into_iter().collect(),
        _ => remote.to_vec(),
    }
}

fn directly(kind: CollectiveKind, Seat { me, root, size }: Seat, send: &mut impl FnMut(usize, usize)) {
    use CollectiveKind::*;
    match kind {
        Barrier | Neighbourhood => {}
        Broadcast | Scatter if me != root => {}
        Reduce | Gather if me == root => {}
        Reduce | Gather => send(root, 1),
        Scan => (me + 1..size).for_each(|to| send(to, 1)),
        Broadcast | Scatter | Allreduce | Allgather | Alltoall | ReduceScatter => {
            (1..size).for_each(|distance| send((me + distance) % size, 1));
        }
    }
}

fn by_algorithm(kind: CollectiveKind, seat: Seat, send: &mut impl FnMut(usize, usize)) {
    use CollectiveKind::*;
    let Seat { me, root, size } = seat;
    let distances = (0..usize::BITS).map(|bit| 1usize << bit).take_while(|&distance| distance < size);
    let relative = (me + size - root) % size;
    // In a binomial tree, a member's subtree spans its lowest set bit.
    let span = if relative == 0 { size.next_power_of_two() } else { 1 << relative.trailing_zeros() };
    match kind {
        Barrier => distances.for_each(|distance| send((me + distance) % size, 0)),
        Broadcast | Scatter => {
            for distance in (0..span.trailing_zeros()).rev().map(|bit| 1usize << bit) {
                if relative + distance < size {
                    let blocks = if kind == Scatter { distance.min(size - relative - distance) } else { 1 };
                    send((me + distance) % size, blocks);
                }
            }
        }
        Reduce | Gather if relative == 0 => {}
        Reduce => send((me + size - span) % size, 1),
        Gather => send((me + size - span) % size, span.min(size - relative)),
        Scan => distances.filter(|distance| me + distance < size).for_each(|distance| send(me + distance, 1)),
        Allgather => distances.for_each(|distance| send((me + size - distance) % size, distance.min(size - distance))),
        Allreduce => {
            let doubling = 1 << size.ilog2();
            if me >= doubling {
                return send(me - doubling, 1);
            }
            distances.take_while(|&distance| distance < doubling).for_each(|distance| send(me ^ distance, 1));
            if me + doubling < size {
                send(me + doubling, 1);
            }
        }
        Alltoall | ReduceScatter | Neighbourhood => directly(kind, seat, send),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each member's messages, as (source, destination, blocks).
    fn messages(kind: CollectiveKind, root: usize, size: usize) -> Vec<(usize, usize, usize)> {
        let mut all = Vec::new();
        for me in 0..size {
            by_algorithm(kind, Seat { me, root, size }, &mut |to, blocks| all.push((me, to, blocks)));
        }
        all
    }

    #[test]
    fn a_broadcast_reaches_every_other_member_once() {
        for (root, size) in [(0, 1), (0, 8), (3, 7), (12, 13)] {
            let mut reached: Vec<_> = messages(CollectiveKind::Broadcast, root, size).iter().map(|m| m.1).collect();
            reached.sort_unstable();
            assert_eq!(reached, (0..size).filter(|&member| member != root).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_gather_is_a_scatter_reversed_and_brings_the_root_every_block() {
        let mut gather = messages(CollectiveKind::Gather, 2, 11);
        let mut scatter: Vec<_> = messages(CollectiveKind::Scatter, 2, 11).iter().map(|m| (m.1, m.0, m.2)).collect();
        gather.sort_unstable();
        scatter.sort_unstable();
        assert_eq!(gather, scatter);
        assert_eq!(gather.iter().filter(|m| m.1 == 2).map(|m| m.2).sum::<usize>(), 10);
    }

    #[test]
    fn an_allreduce_folds_the_members_beyond_a_power_of_two() {
        assert_eq!(messages(CollectiveKind::Allreduce, 0, 3), [(0, 1, 1), (0, 2, 1), (1, 0, 1), (2, 0, 1)]);
    }

    #[test]
    fn an_allgather_gives_each_member_all_other_blocks() {
        let received: usize = messages(CollectiveKind::Allgather, 0, 6).iter().filter(|m| m.1 == 4).map(|m| m.2).sum();
        assert_eq!(received, 5);
    }
}
