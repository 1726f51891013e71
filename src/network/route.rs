//! Routes and slots on a torus, chosen together.
//!
//! First-fit gives a schedule. Then the emptiest slot is taken away, again and again, and its circuits force their
//! way into the others: each takes the slot and route where it displaces the least, and the displaced do the same
//! in their turn. A circuit weighs more for a while each time it is placed, so the hard ones settle and the easy ones
//! move. A demand that has a [`Symmetry`] is first searched under it.
//!
//! The search is bounded by counts of its own work and draws from a fixed seed, so its result is repeatable.

use std::cmp::Reverse;

use super::schedule::{NeighbourTie, PairDemand};
use super::symmetry::Symmetry;
use super::torus::Leg;
use super::{Circuit, Node, Torus, bound};

const FREE: u32 = u32::MAX;
/// One attempt to fit a number of slots ends after this many moves for each demand, and these many more.
const MOVES_FOR_EACH_DEMAND: usize = 60;
const MOVES_AT_LEAST: usize = 3000;
/// All attempts together end after looking at this many ports and links.
const MOST_PROBES: u64 = 200_000_000;
const PROBES_OF_A_SHORT_SEARCH: u64 = MOST_PROBES / 16;
const MOST_SHORTEST_ROUTES: usize = 16;
/// With more demands than this, the search without symmetry gains nothing within its work.
const MOST_DEMANDS_SEARCHED_TWICE: usize = 20_000;
/// A circuit weighs this much, and one for each hop.
const WEIGHT_OF_THE_PORTS: u64 = 4;
const WEIGHT_OF_A_KEPT_CIRCUIT: u64 = 1000;

#[derive(Clone)]
struct Booking {
    slot: usize,
    resources: Vec<u32>,
}

type Bookings = Vec<Option<Booking>>;

struct SlotFrame<'a> {
    torus: &'a Torus,
    demands: &'a [PairDemand],
    /// Under a symmetry, the node that stands for each.
    images: Option<&'a [Node]>,
    /// For each slot, the demand that has each port and link.
    holders: Vec<Vec<u32>>,
    bookings: Bookings,
    waiting: Vec<u32>,
    /// What it costs to displace each demand.
    weights: Vec<u64>,
    /// The resources of the routes being tried, one after another, and where each ends.
    routes: Vec<u32>,
    route_ends: Vec<usize>,
    random: u64,
    probes: u64,
}

/// Circuits in as few slots as can be found, for all the demands, or else for the most bytes. `favoured` are the
/// demands that the ports alone would allow.
pub(super) fn route(torus: &Torus, demands: &[PairDemand], favoured: &[bool], limit: u32) -> Vec<Circuit> {
    match pack(torus, demands, limit, 0) {
        Some(bookings) => circuits(torus, demands, &bookings),
        None => {
            let mut frame = SlotFrame::new(torus, demands);
            frame.fit_heaviest(favoured, limit);
            circuits(torus, demands, &frame.bookings)
        }
    }
}

pub(super) fn fits(torus: &Torus, demands: &[PairDemand], limit: u32) -> bool {
    pack(torus, demands, limit, limit).is_some()
}

/// Places all the demands within `limit` slots, and looks for fewer until they are `enough`.
fn pack(torus: &Torus, demands: &[PairDemand], mut limit: u32, enough: u32) -> Option<Bookings> {
    let bound = bound::slots(torus, demands);
    let (enough, mut best) = (enough.max(bound), None);
    if bound > limit {
        return None;
    }
    if let Some(symmetry) = Symmetry::find(torus, demands) {
        let frame = SlotFrame { images: Some(&symmetry.nodes), ..SlotFrame::new(torus, &symmetry.demands) };
        if let Some((bookings, slots)) = frame.shrink(limit, enough) {
            best = Some(symmetry.representatives.iter().map(|&demand| bookings[demand].clone()).collect());
            if slots <= enough || demands.len() > MOST_DEMANDS_SEARCHED_TWICE {
                return best;
            }
            limit = slots - 1;
        }
    }
    let probes = if best.is_some() { MOST_PROBES - PROBES_OF_A_SHORT_SEARCH } else { 0 };
    SlotFrame { probes, ..SlotFrame::new(torus, demands) }.shrink(limit, enough).map(|(bookings, _)| bookings).or(best)
}

/// The slots in use are numbered from 0 without gaps, since the frame is as long as the highest.
fn circuits(torus: &Torus, demands: &[PairDemand], bookings: &Bookings) -> Vec<Circuit> {
    let mut used: Vec<usize> = bookings.iter().flatten().map(|booking| booking.slot).collect();
    used.sort_unstable();
    used.dedup();
    let circuit = |(demand, booking): (&PairDemand, &Option<Booking>)| {
        let Booking { slot, resources } = booking.as_ref()?;
        Some(
            demand
                .circuit(used.partition_point(|other| other < slot) as u32, torus.route_like(demand.source, resources)),
        )
    };
    demands.iter().zip(bookings).filter_map(circuit).collect()
}

/// Circuits for all the demands in that many slots, with as many as can be in their places of the phase before.
pub(super) fn reroute(
    torus: &Torus,
    demands: &[PairDemand],
    ties: &[NeighbourTie],
    slots: u32,
) -> Option<Vec<Circuit>> {
    let mut frame = SlotFrame::new(torus, demands);
    frame.holders = vec![vec![FREE; torus.resources()]; slots as usize];
    for (demand, tie) in (0..).zip(ties) {
        if let Some(before) = tie.before.filter(|before| before.slot < slots) {
            frame.book(demand, Booking { slot: before.slot as usize, resources: torus.resources_on(&before.route) });
        }
    }
    frame.first_fit(slots, |demand| !ties[demand].stays_after);
    frame.settle(|demand| ties[demand].before.is_some()).then(|| circuits(torus, demands, &frame.bookings))
}

impl<'a> SlotFrame<'a> {
    fn new(torus: &'a Torus, demands: &'a [PairDemand]) -> SlotFrame<'a> {
        SlotFrame {
            torus,
            demands,
            images: None,
            holders: Vec::new(),
            bookings: vec![None; demands.len()],
            waiting: Vec::new(),
            weights: vec![1; demands.len()],
            routes: Vec::new(),
            route_ends: Vec::new(),
            random: 0,
            probes: 0,
        }
    }

    /// A number below `limit`, from a linear congruential generator's high bits.
    fn draw(&mut self, limit: usize) -> usize {
        self.random = self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 33) as usize % limit
    }

    /// Places for all the demands, and how many slots they take.
    fn shrink(mut self, limit: u32, enough: u32) -> Option<(Bookings, u32)> {
        let mut best = None;
        self.first_fit(limit, |_| ());
        while self.settle(|_| false) {
            best = Some((self.bookings.clone(), self.holders.len() as u32));
            if self.holders.len() <= enough as usize {
                break;
            }
            self.drop_emptiest_slot();
        }
        best
    }

    /// Books the demands that have no place, in order of `precedence`, then the longest first. Those that move the
    /// same way come together, since they pack well.
    fn first_fit<K: Ord>(&mut self, limit: u32, precedence: impl Fn(usize) -> K) {
        let mut order: Vec<usize> = (0..self.demands.len()).filter(|&demand| self.bookings[demand].is_none()).collect();
        order.sort_by_cached_key(|&demand| {
            let legs = self.torus.shortest(self.demands[demand].source, self.demands[demand].destination);
            let legs: Vec<_> = legs.map(|leg| (leg.dimension, leg.backward, leg.hops)).collect();
            (precedence(demand), Reverse(legs.iter().map(|leg| leg.2).sum::<u32>()), legs)
        });
        let probes_before = self.probes;
        for demand in order {
            self.list_routes(demand, false);
            let mut place = self.cheapest(0, 1);
            if place.is_none() && self.holders.len() < limit as usize {
                self.holders.push(vec![FREE; self.torus.resources()]);
                place = self.cheapest(self.holders.len() - 1, 1);
            }
            match place {
                Some(booking) => self.book(demand as u32, booking),
                None => self.waiting.push(demand as u32),
            }
        }
        self.probes = probes_before;
    }

    /// Forces the waiting demands in, and tells whether all found a place before the work ran out.
    fn settle(&mut self, is_kept: impl Fn(usize) -> bool) -> bool {
        let at_rest = |(index, demand): (usize, &PairDemand)| {
            let hops: u32 = self.torus.shortest(demand.source, demand.destination).map(|leg| leg.hops).sum();
            if is_kept(index) { WEIGHT_OF_A_KEPT_CIRCUIT } else { WEIGHT_OF_THE_PORTS + u64::from(hops) }
        };
        let at_rest: Vec<u64> = self.demands.iter().enumerate().map(at_rest).collect();
        self.weights.clone_from(&at_rest);
        let mut moves = 0usize;
        self.search(|frame, demand| {
            frame.weights[demand] += 1;
            moves += 1;
            if moves.is_multiple_of(at_rest.len() / 4 + 1) {
                frame.weights.iter_mut().zip(&at_rest).for_each(|(weight, &rest)| *weight = weight.midpoint(rest));
            }
            u64::MAX
        })
    }

    /// Fills the slots with the heaviest demands, then lets any that waits displace as many bytes as its own.
    fn fit_heaviest(&mut self, favoured: &[bool], limit: u32) {
        let demands = self.demands;
        self.weights = demands.iter().map(|demand| demand.bytes.clamp(1, u64::MAX - 1)).collect();
        self.first_fit(limit, |demand| (!favoured[demand], Reverse(demands[demand].bytes)));
        self.probes = MOST_PROBES - PROBES_OF_A_SHORT_SEARCH;
        self.search(|frame, demand| frame.weights[demand] + 1);
    }

    /// Moves waiting demands to their cheapest places, if those cost less than `ceiling` gives.
    fn search(&mut self, mut ceiling: impl FnMut(&mut SlotFrame, usize) -> u64) -> bool {
        for _ in 0..MOVES_AT_LEAST + MOVES_FOR_EACH_DEMAND * self.demands.len() {
            if self.waiting.is_empty() || self.probes > MOST_PROBES {
                break;
            }
            let (index, first_slot) = (self.draw(self.waiting.len()), self.draw(self.holders.len()));
            let demand = self.waiting[index];
            self.list_routes(demand as usize, true);
            let ceiling = ceiling(self, demand as usize);
            if let Some(booking) = self.cheapest(first_slot, ceiling) {
                self.waiting.swap_remove(index);
                self.book(demand, booking);
            }
        }
        self.waiting.is_empty()
    }

    /// Lists the shortest routes that take each dimension in one go. With `wander`, a few others are drawn too.
    fn list_routes(&mut self, demand: usize, wander: bool) {
        let (torus, PairDemand { source, destination, .. }) = (self.torus, self.demands[demand]);
        self.routes.clear();
        self.route_ends.clear();
        let mut legs: Vec<Leg> = torus.shortest(source, destination).collect();
        let turns_either_way = |leg: &Leg| leg.hops > 1 && torus.reversed(*leg).hops == leg.hops;
        let (count, ties) = (legs.len(), legs.iter().filter(|leg| turns_either_way(leg)).count());
        let orders = if count > 2 { 2 * count } else { count };
        for choice in 0..MOST_SHORTEST_ROUTES.min(orders << ties) {
            let choice =
                if wander && orders << ties > MOST_SHORTEST_ROUTES { self.draw(orders << ties) } else { choice };
            let mut route = legs.clone();
            for (bit, leg) in route.iter_mut().filter(|leg| turns_either_way(leg)).enumerate() {
                leg.backward = (choice / orders) >> bit & 1 == 1;
            }
            route.rotate_left(choice % count);
            if choice % orders >= count {
                route.reverse();
            }
            self.list_route(demand, &route);
        }
        if wander {
            legs.rotate_left(self.draw(count));
            self.list_detour(demand, legs);
        }
    }

    /// Lists one route that splits a leg around the others, goes the long way round, or steps aside first.
    fn list_detour(&mut self, demand: usize, mut legs: Vec<Leg>) {
        let aside = Leg { dimension: self.draw(self.torus.sides().len()), backward: self.draw(2) == 1, hops: 1 };
        let is_idle =
            self.torus.sides()[aside.dimension] > 1 && legs.iter().all(|leg| leg.dimension != aside.dimension);
        match self.draw(4) {
            0 => legs[0] = self.torus.reversed(legs[0]),
            1 if is_idle => {
                legs.insert(0, aside);
                legs.push(Leg { backward: !aside.backward, ..aside });
            }
            _ if legs.len() > 1 && legs[0].hops > 1 => {
                let later = 1 + self.draw(legs[0].hops as usize - 1) as u32;
                legs[0].hops -= later;
                legs.push(Leg { hops: later, ..legs[0] });
            }
            _ => return,
        }
        self.list_route(demand, &legs);
    }

    fn list_route(&mut self, demand: usize, legs: &[Leg]) {
        let start = self.routes.len();
        self.torus.take_up(self.demands[demand].source, legs, &mut self.routes);
        if let Some(images) = self.images {
            let route = &mut self.routes[start..];
            self.torus.map_resources(route, images);
            // Only a route that takes one dimension twice can run into its own image.
            let returns = legs.len() > 2 && legs[0].dimension == legs[legs.len() - 1].dimension;
            if returns && (1..route.len()).any(|index| route[..index].contains(&route[index])) {
                return self.routes.truncate(start);
            }
        }
        self.route_ends.push(self.routes.len());
    }

    /// The first slot and listed route that displace the least weight, if that is below `ceiling`.
    fn cheapest(&mut self, first_slot: usize, mut ceiling: u64) -> Option<Booking> {
        let (mut best, mut displaced) = (None, Vec::new());
        self.probes += self.routes.len() as u64;
        for slot in (first_slot..self.holders.len()).chain(0..first_slot) {
            let (holders, mut start) = (&self.holders[slot], 0);
            for &end in &self.route_ends {
                let (mut cost, mut at) = (0u64, start);
                displaced.clear();
                while at < end && cost < ceiling {
                    let holder = holders[self.routes[at] as usize];
                    if holder != FREE && !displaced.contains(&holder) {
                        displaced.push(holder);
                        cost = cost.saturating_add(self.weights[holder as usize]);
                    }
                    at += 1;
                }
                self.probes += (at - start) as u64;
                if cost < ceiling {
                    (best, ceiling) = (Some((slot, start..end)), cost);
                } else if at - start <= 2 {
                    // The ports alone cost too much, and every route has the same ones.
                    break;
                }
                start = end;
            }
            if ceiling == 0 {
                break;
            }
        }
        best.map(|(slot, route)| Booking { slot, resources: self.routes[route].to_vec() })
    }

    fn book(&mut self, demand: u32, booking: Booking) {
        for &resource in &booking.resources {
            self.displace(self.holders[booking.slot][resource as usize]);
            self.holders[booking.slot][resource as usize] = demand;
        }
        self.bookings[demand as usize] = Some(booking);
    }

    fn displace(&mut self, holder: u32) {
        if let Some(Booking { slot, resources }) = self.bookings.get_mut(holder as usize).and_then(Option::take) {
            resources.iter().for_each(|&resource| self.holders[slot][resource as usize] = FREE);
            self.waiting.push(holder);
        }
    }

    fn drop_emptiest_slot(&mut self) {
        let mut loads = vec![0; self.holders.len()];
        self.bookings.iter().flatten().for_each(|booking| loads[booking.slot] += booking.resources.len());
        let emptiest = (0..loads.len()).min_by_key(|&slot| loads[slot]).unwrap_or(0);
        self.holders[emptiest].clone().into_iter().for_each(|holder| self.displace(holder));
        self.holders.swap_remove(emptiest);
        let moved = self.bookings.iter_mut().flatten().filter(|booking| booking.slot == loads.len() - 1);
        moved.for_each(|booking| booking.slot = emptiest);
    }
}
