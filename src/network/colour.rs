//! Slots on switches, by colouring the edges of the bipartite graph of senders and receivers.
//!
//! By König's theorem the degree is enough colours. An edge whose ends have no free colour in common gets one by
//! swapping two colours along an alternating path, which in a bipartite graph never joins those ends.

use super::Circuit;
use super::schedule::{NeighbourTie, PairDemand, degree, nodes_of};

const FREE: u32 = u32::MAX;
/// How many new circuits may change colour, rather than one that is already set up.
const COST_OF_MOVING_A_KEPT_CIRCUIT: u64 = 64;

struct Colouring<'a> {
    demands: &'a [PairDemand],
    kept: Vec<bool>,
    colours: Vec<u32>,
    /// The edge of each colour at each port. Node n sends by port 2n and receives by port 2n + 1.
    edges: Vec<Vec<u32>>,
}

/// An alternating path, as far as it has been followed.
struct AlternatingPath {
    port: usize,
    next: u32,
    other: u32,
    edges: Vec<u32>,
    cost: u64,
}

/// Uses exactly as many slots as the degree. They are the lowest, unless circuits stay in others.
pub(super) fn colour(demands: &[PairDemand], ties: &[NeighbourTie]) -> Vec<Circuit> {
    let nodes = nodes_of(demands);
    let (slots, kept_slots) = slots_to_use(ties, degree(demands) as usize);
    let mut colouring = Colouring {
        demands,
        kept: vec![false; demands.len()],
        colours: vec![FREE; demands.len()],
        edges: vec![Vec::new(); 2 * nodes],
    };
    let mut groups = [Vec::new(), Vec::new()];
    for (edge, tie) in (0u32..).zip(ties) {
        match tie.before.and_then(|before| slots[..kept_slots].binary_search(&before.slot).ok()) {
            Some(colour) => {
                colouring.paint(edge, colour as u32);
                colouring.kept[edge as usize] = true;
            }
            None => groups[usize::from(!tie.stays_after)].push((demands[edge as usize].shift(nodes), edge)),
        }
    }
    // The circuits that stay for the next phase are packed into few colours, to leave whole colours free there.
    let staying = (0..demands.len()).filter(|&edge| colouring.kept[edge] || ties[edge].stays_after);
    let staying: Vec<PairDemand> = staying.map(|edge| demands[edge]).collect();
    for (mut group, palette) in groups.into_iter().zip([degree(&staying).max(kept_slots as u32), slots.len() as u32]) {
        group.sort_unstable();
        group.into_iter().fold(0, |last, (_, edge)| colouring.add(edge, palette, last));
    }
    let circuit = |(demand, colour): (&PairDemand, u32)| demand.circuit(slots[colour as usize], Vec::new());
    demands.iter().zip(colouring.colours).map(circuit).collect()
}

/// The slot of each colour, and how many of them, first and in ascending order, hold circuits that stay.
fn slots_to_use(ties: &[NeighbourTie], count: usize) -> (Vec<u32>, usize) {
    let mut staying = vec![0usize; count];
    for before in ties.iter().filter_map(|tie| tie.before) {
        staying.resize(staying.len().max(before.slot as usize + 1), 0);
        staying[before.slot as usize] += 1;
    }
    let mut slots: Vec<u32> = (0..staying.len() as u32).collect();
    slots.sort_by_key(|&slot| std::cmp::Reverse(staying[slot as usize]));
    slots.truncate(count);
    let kept = slots.partition_point(|&slot| staying[slot as usize] > 0);
    slots[..kept].sort_unstable();
    (slots, kept)
}

impl Colouring<'_> {
    fn ports(&self, edge: u32) -> [usize; 2] {
        let demand = &self.demands[edge as usize];
        [2 * demand.source.index(), 2 * demand.destination.index() + 1]
    }

    fn edge_at(&self, port: usize, colour: u32) -> u32 {
        self.edges[port].get(colour as usize).copied().unwrap_or(FREE)
    }

    fn paint(&mut self, edge: u32, colour: u32) {
        self.colours[edge as usize] = colour;
        for port in self.ports(edge) {
            let edges = &mut self.edges[port];
            edges.resize(edges.len().max(colour as usize + 1), FREE);
            edges[colour as usize] = edge;
        }
    }

    /// Gives the edge one of the first `palette` colours, trying `first` first, and returns it.
    fn add(&mut self, edge: u32, palette: u32, first: u32) -> u32 {
        let [sender, receiver] = self.ports(edge);
        let colours = || (first..palette).chain(0..first);
        let is_free = |port, colour| self.edge_at(port, colour) == FREE;
        let colour = match colours().find(|&colour| is_free(sender, colour) && is_free(receiver, colour)) {
            Some(colour) => colour,
            None => {
                let free_at =
                    |port| colours().find(|&colour| is_free(port, colour)).expect("the degree is in the palette");
                let path = |port, next, other| AlternatingPath { port, next, other, edges: Vec::new(), cost: 0 };
                let (at_sender, at_receiver) = (free_at(sender), free_at(receiver));
                self.swap_cheaper([path(receiver, at_sender, at_receiver), path(sender, at_receiver, at_sender)]);
                if self.edge_at(receiver, at_sender) == FREE { at_sender } else { at_receiver }
            }
        };
        self.paint(edge, colour);
        colour
    }

    /// Follows two paths side by side, and swaps the colours of the cheaper. That frees the colour which it started
    /// with at its first port.
    fn swap_cheaper(&mut self, mut paths: [AlternatingPath; 2]) {
        let path = loop {
            let cheaper = usize::from(paths[1].cost < paths[0].cost);
            let path = &mut paths[cheaper];
            let edge = self.edge_at(path.port, path.next);
            if edge == FREE {
                break &paths[cheaper];
            }
            path.edges.push(edge);
            path.cost += if self.kept[edge as usize] { COST_OF_MOVING_A_KEPT_CIRCUIT } else { 1 };
            path.port = self.ports(edge)[1 - path.port % 2];
            std::mem::swap(&mut path.next, &mut path.other);
        };
        for &edge in &path.edges {
            for port in self.ports(edge) {
                self.edges[port][self.colours[edge as usize] as usize] = FREE;
            }
        }
        for &edge in &path.edges {
            self.paint(edge, self.colours[edge as usize] ^ path.next ^ path.other);
        }
    }
}
