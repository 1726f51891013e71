//! Gives circuits to as much of a demand as the network carries, and keeps them in place from phase to phase.

use super::{Circuit, Network, Node, bound, colour, route, select};

/// A pair of different nodes that wants a circuit. A list of demands is sorted, and has each pair once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PairDemand {
    pub source: Node,
    pub destination: Node,
    /// Known or estimated.
    pub bytes: u64,
}

/// Circuits that can stand together.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    /// Sorted by source and destination, and with `bytes` left unknown.
    pub circuits: Vec<Circuit>,
    pub slots_used: u32,
    /// No schedule of these circuits has fewer slots.
    pub lower_bound: u32,
}

/// What a circuit has to do with the neighbouring phases.
#[derive(Clone, Copy, Default)]
pub(super) struct NeighbourTie<'a> {
    pub before: Option<&'a Circuit>,
    pub stays_after: bool,
}

impl PairDemand {
    pub(super) fn circuit(&self, slot: u32, route: Vec<Node>) -> Circuit {
        Circuit { source: self.source, destination: self.destination, slot, bytes: None, route }
    }

    /// Orders demands so that those which shift all nodes alike, and so never share a port, come together.
    pub(super) fn shift(&self, nodes: usize) -> u32 {
        ((self.destination.index() + nodes - self.source.index()) % nodes) as u32
    }
}

/// One more than the highest node.
pub(super) fn nodes_of(demands: &[PairDemand]) -> usize {
    demands.iter().map(|demand| demand.source.max(demand.destination).index() + 1).max().unwrap_or(0)
}

/// The most demands that leave one node, or reach one.
pub fn degree(demands: &[PairDemand]) -> u32 {
    let mut counts = vec![[0u32; 2]; nodes_of(demands)];
    for demand in demands {
        counts[demand.source.index()][0] += 1;
        counts[demand.destination.index()][1] += 1;
    }
    counts.into_iter().flatten().max().unwrap_or(0)
}

impl Schedule {
    pub fn find(&self, source: Node, destination: Node) -> Option<&Circuit> {
        let ends = |circuit: &Circuit| (circuit.source, circuit.destination);
        self.circuits.binary_search_by_key(&(source, destination), ends).ok().map(|index| &self.circuits[index])
    }

    /// How many circuits have the same slot and route in `before`.
    pub fn kept_from(&self, before: &Schedule) -> usize {
        let stays = |now: &&Circuit| before.find(now.source, now.destination).is_some_and(|then| then.is_same(now));
        self.circuits.iter().filter(stays).count()
    }

    fn demands(&self) -> Vec<PairDemand> {
        let demand =
            |circuit: &Circuit| PairDemand { source: circuit.source, destination: circuit.destination, bytes: 1 };
        self.circuits.iter().map(demand).collect()
    }
}

impl Circuit {
    /// Whether one can take over from the other without any set-up.
    pub fn is_same(&self, other: &Circuit) -> bool {
        (self.source, self.destination, self.slot) == (other.source, other.destination, other.slot)
            && self.route == other.route
    }
}

impl Network {
    /// Carries the most bytes that it can, in the fewest slots: exactly on switches, and by a search on a torus.
    pub fn schedule(&self, demands: &[PairDemand]) -> Schedule {
        let chosen = select::most_bytes(demands, self.slots);
        let Some(torus) = &self.torus else {
            let chosen: Vec<PairDemand> =
                demands.iter().zip(chosen).filter(|pair| pair.1).map(|pair| *pair.0).collect();
            let slots_used = degree(&chosen);
            let circuits = colour::colour(&chosen, &vec![NeighbourTie::default(); chosen.len()]);
            return Schedule { circuits, slots_used, lower_bound: slots_used };
        };
        let circuits = route::route(torus, demands, &chosen, self.slots);
        let slots_used = circuits.iter().map(|circuit| circuit.slot + 1).max().unwrap_or(0);
        let schedule = Schedule { circuits, slots_used, lower_bound: 0 };
        Schedule { lower_bound: bound::slots(torus, &schedule.demands()), ..schedule }
    }

    /// Whether [`Network::schedule`] would give every demand a circuit.
    pub fn carries(&self, demands: &[PairDemand]) -> bool {
        degree(demands) <= self.slots && self.torus.as_ref().is_none_or(|torus| route::fits(torus, demands, self.slots))
    }
}

/// Moves the circuits of schedules that follow one another, so that those which stay need no new set-up. No
/// schedule gains a slot or loses a circuit.
pub fn keep_slots(network: &Network, schedules: &mut [&mut Schedule]) {
    for index in 0..schedules.len() {
        let before = index.checked_sub(1).map(|before| &*schedules[before]);
        let (now, after) = (&*schedules[index], schedules.get(index + 1));
        let demands = now.demands();
        let tie = |&PairDemand { source, destination, .. }: &PairDemand| NeighbourTie {
            before: before.and_then(|before| before.find(source, destination)),
            stays_after: after.is_some_and(|after| after.find(source, destination).is_some()),
        };
        let ties: Vec<NeighbourTie> = demands.iter().map(tie).collect();
        if ties.iter().all(|tie| tie.before.is_none() && !tie.stays_after) {
            continue;
        }
        let circuits = match &network.torus {
            None => Some(colour::colour(&demands, &ties)),
            Some(torus) => route::reroute(torus, &demands, &ties, now.slots_used),
        };
        if let Some(circuits) = circuits {
            let highest = circuits.iter().map(|circuit| circuit.slot + 1).max().unwrap_or(0);
            schedules[index].slots_used = schedules[index].slots_used.min(highest);
            schedules[index].circuits = circuits;
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::network::verify;

    pub fn demands(pairs: impl IntoIterator<Item = (u32, u32, u64)>) -> Vec<PairDemand> {
        let pairs: BTreeMap<_, _> = pairs.into_iter().map(|(from, to, bytes)| ((from, to), bytes)).collect();
        let demand = |((from, to), bytes)| PairDemand { source: Node(from), destination: Node(to), bytes };
        pairs.into_iter().filter(|((from, to), _)| from != to).map(demand).collect()
    }

    fn pattern<I: IntoIterator<Item = u32>>(nodes: u32, peers: impl Fn(u32) -> I) -> Vec<PairDemand> {
        demands((0..nodes).flat_map(|node| peers(node).into_iter().map(move |peer| (node, peer, 1))))
    }

    /// Both neighbours along each of those strides, on a periodic mesh whose sides are four.
    fn mesh(strides: [u32; 2]) -> Vec<PairDemand> {
        pattern(64, |node| {
            let along = move |stride: u32| {
                [1, 3].map(|step| node - node / stride % 4 * stride + (node / stride + step) % 4 * stride)
            };
            strides.into_iter().flat_map(along)
        })
    }

    fn checked(spec: &str, demands: &[PairDemand]) -> Schedule {
        let network = Network::parse(spec).unwrap();
        let schedule = network.schedule(demands);
        assert_eq!(verify(&network, &schedule.circuits), Ok(schedule.slots_used));
        assert!(schedule.lower_bound <= schedule.slots_used);
        schedule
    }

    #[test]
    fn regular_patterns_on_a_torus_need_few_slots() {
        for (demands, slots) in [
            (pattern(64, |node| [(node + 1) % 64, (node + 63) % 64]), 2),
            (pattern(64, |node| (0..6).map(move |bit| node ^ 1 << bit)), 6),
            (pattern(64, |node| [node % 8 * 8 + node / 8]), 2),
        ] {
            let schedule = checked("tdm-torus,shape=8x8,slots=100", &demands);
            assert_eq!((schedule.circuits.len(), schedule.slots_used), (demands.len(), slots));
        }
    }

    #[test]
    fn a_full_ring_carries_its_heaviest_demands() {
        // Every route between the halves of a ring crosses one of two links.
        let schedule = checked("tdm-torus,shape=8,slots=1", &demands([(0, 4, 5), (1, 5, 9), (2, 6, 1), (3, 7, 8)]));
        assert_eq!(schedule.circuits.iter().map(|circuit| circuit.source.0).collect::<Vec<_>>(), [1, 3]);
    }

    #[test]
    fn circuits_that_stay_keep_their_slots() {
        for spec in ["ocs,switches=4", "tdm-torus,shape=4x4x4,slots=4"] {
            let network = Network::parse(spec).unwrap();
            let mut schedules = [[1, 4], [4, 16], [1, 16]].map(|strides| network.schedule(&mesh(strides)));
            keep_slots(&network, &mut schedules.each_mut());
            assert!(schedules.iter().all(|schedule| verify(&network, &schedule.circuits) == Ok(4)));
            assert_eq!([1, 2].map(|now| schedules[now].kept_from(&schedules[now - 1])), [128, 128], "{spec}");
        }
    }

    fn any_demands(nodes: u32, most: usize) -> impl Strategy<Value = Vec<PairDemand>> {
        prop::collection::vec((0..nodes, 0..nodes, 0..9u64), 0..most).prop_map(demands)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn switches_use_as_many_slots_as_the_degree(first in any_demands(12, 90), second in any_demands(12, 60)) {
            let network = Network::parse("ocs,switches=11").unwrap();
            let mut schedules = [checked("ocs,switches=11", &first), checked("ocs,switches=11", &second)];
            keep_slots(&network, &mut schedules.each_mut());
            for (schedule, demands) in schedules.iter().zip([first, second]) {
                prop_assert_eq!(schedule.circuits.len(), demands.len());
                prop_assert_eq!(verify(&network, &schedule.circuits), Ok(degree(&demands)));
            }
        }

        #[test]
        fn any_shape_gets_a_valid_schedule(
            shape in prop::sample::select(vec!["12", "2x6", "3x1x4", "2x2x3", "2x2x2x2", "5x5"]),
            slots in 1..6u32,
            demands in any_demands(12, 30),
        ) {
            let spec = format!("tdm-torus,shape={shape},slots={slots}");
            let all = checked(&spec, &demands).circuits.len() == demands.len();
            prop_assert_eq!(all, Network::parse(&spec).unwrap().carries(&demands));
        }
    }
}
