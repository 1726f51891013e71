//! Checks circuits against the network's rules. It shares no logic with the schedulers, not even the geometry.

use super::{Circuit, Network, Node};

/// Something that only one circuit may have in a slot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SlotClaim {
    Sends(Node),
    Receives(Node),
    Link(Node, Node),
}

/// The number of slots that the circuits use, or the first rule that they break.
pub fn verify(network: &Network, circuits: &[Circuit]) -> Result<u32, String> {
    let mut claims = Vec::with_capacity(2 * circuits.len());
    for Circuit { source, destination, slot, route, .. } in circuits {
        let fault = match &network.torus {
            _ if source == destination => Some("joins a node to itself"),
            _ if *slot >= network.slots => Some("is in a slot that the network does not have"),
            None => (!route.is_empty()).then_some("has a route through a switch"),
            Some(_) if (route.first(), route.last()) != (Some(source), Some(destination)) => {
                Some("has a route with other ends")
            }
            Some(torus) => (route.windows(2).any(|hop| !are_neighbours(torus.sides(), hop[0], hop[1])))
                .then_some("takes a link that the torus does not have"),
        };
        if let Some(fault) = fault {
            return Err(format!("the circuit from node {source} to node {destination} {fault}"));
        }
        claims.extend([(*slot, SlotClaim::Sends(*source)), (*slot, SlotClaim::Receives(*destination))]);
        claims.extend(route.windows(2).map(|hop| (*slot, SlotClaim::Link(hop[0], hop[1]))));
    }
    if let Some((source, destination)) =
        repeated(&mut circuits.iter().map(|c| (c.source, c.destination)).collect::<Vec<_>>())
    {
        return Err(format!("there are two circuits from node {source} to node {destination}"));
    }
    match repeated(&mut claims) {
        Some((slot, SlotClaim::Sends(node))) => Err(format!("node {node} sends twice in slot {slot}")),
        Some((slot, SlotClaim::Receives(node))) => Err(format!("node {node} receives twice in slot {slot}")),
        Some((slot, SlotClaim::Link(from, to))) => {
            Err(format!("the link from {from} to {to} is used twice in slot {slot}"))
        }
        None => Ok(claims.chunk_by(|left, right| left.0 == right.0).count() as u32),
    }
}

/// Sorts the items, and returns one that comes twice.
fn repeated<T: Ord + Copy>(items: &mut [T]) -> Option<T> {
    items.sort_unstable();
    items.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0])
}

fn are_neighbours(sides: &[u32], Node(mut from): Node, Node(mut to): Node) -> bool {
    let mut distance = 0;
    for side in sides {
        let apart = (from % side).abs_diff(to % side);
        distance += apart.min(side - apart);
        (from, to) = (from / side, to / side);
    }
    (distance, from, to) == (1, 0, 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(circuits: &[(u32, &[u32])]) -> Result<u32, String> {
        let circuit = |&(slot, route): &(u32, &[u32])| {
            let route: Vec<Node> = route.iter().map(|&node| Node(node)).collect();
            Circuit { source: route[0], destination: route[route.len() - 1], slot, bytes: None, route }
        };
        verify(
            &Network::parse("tdm-torus,shape=4x4,slots=2").unwrap(),
            &circuits.iter().map(circuit).collect::<Vec<_>>(),
        )
    }

    #[test]
    fn opposite_directions_and_other_slots_do_not_clash() {
        assert_eq!(check(&[(0, &[0, 3, 15]), (0, &[3, 0]), (1, &[0, 3])]), Ok(2));
    }

    #[test]
    fn each_broken_rule_is_named() {
        type SlotsAndRoutes<'a> = &'a [(u32, &'a [u32])];
        let faults: [(SlotsAndRoutes, &str); 8] = [
            (&[(0, &[0, 1]), (0, &[0, 4])], "node 0 sends twice"),
            (&[(0, &[0, 1]), (0, &[2, 1])], "node 1 receives twice"),
            (&[(0, &[0, 1, 2]), (0, &[1, 2, 3])], "link from 1 to 2"),
            (&[(0, &[0, 1]), (1, &[0, 1])], "two circuits"),
            (&[(0, &[3, 4])], "link that the torus does not have"),
            (&[(0, &[16, 17])], "link that the torus does not have"),
            (&[(2, &[0, 1])], "slot that the network does not have"),
            (&[(0, &[5])], "itself"),
        ];
        for (circuits, fault) in faults {
            assert!(check(circuits).unwrap_err().contains(fault), "{fault}");
        }
    }
}
