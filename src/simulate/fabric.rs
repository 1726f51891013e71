//! The simulated network: the packet network's queues, the circuits that stand, and the policy that moves them.
//!
//! A port or link serves one circuit in each slot. A circuit that is taken down first sends what is queued on it,
//! and only then can the set-up of another begin there. Calls come in order of time.

use la_arena::ArenaMap;
use rustc_hash::FxHashMap;

use super::script::{Conveyance, Scripts};
use super::switches::Uplinks;
use crate::network::{Cluster, Network, Node};
use crate::phase::Plan;
use crate::traffic::{SiteId, Traffic, WorldRank};

#[derive(Clone, Copy)]
pub(super) enum CircuitControl<'a> {
    Planned(&'a Timetable),
    /// A pair gets a circuit once it has sent this many bytes without one.
    Threshold(u64),
    Packet,
    Ideal,
}

/// A slot, and the ports and links that a circuit takes up in it.
#[derive(Clone, PartialEq)]
struct Berth {
    slot: usize,
    resources: Vec<u32>,
}

/// A plan, in the simulator's terms.
pub(super) struct Timetable {
    /// The phase that is announced ahead of each site.
    phase_of: ArenaMap<SiteId, usize>,
    /// Each phase's circuits and their rate.
    phases: Vec<(Vec<Berth>, f64)>,
    /// For each phase and rank, the links that it asks for, with their circuits.
    requests: FxHashMap<(usize, WorldRank), Vec<(usize, usize)>>,
}

/// How a message travels.
pub(super) enum Transit {
    /// Its last byte arrives then.
    Whole { arrival: f64, on_circuit: bool },
    /// It starts to leave its node then, and must pass [`Fabric::packet_arrival`] at that time.
    Packet { start: f64, seconds: f64, link: u32 },
}

/// What each message over a link looks at.
#[derive(Clone, Default)]
struct LinkState {
    standing: Option<Box<Berth>>,
    rate: f64,
    /// When its set-up ends, and when all that is queued on it has been sent.
    ready: f64,
    free: f64,
    last_used: f64,
    bytes_without_circuit: u64,
}

/// What announcements ask of a link.
#[derive(Clone, Default)]
struct LinkRequest<'a> {
    /// The circuit that ranks have asked for, its rate, and how many of them want it.
    wanted: Option<(&'a Berth, f64)>,
    wanted_by: u32,
    /// The links whose requests wait for this one to give way.
    blocks: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Resource {
    link: Option<u32>,
    /// When the circuit that it last served is done with it.
    free: f64,
}

pub(super) struct Fabric<'a> {
    network: &'a Network,
    scripts: &'a Scripts,
    control: CircuitControl<'a>,
    lines: Vec<LinkState>,
    requests: Vec<LinkRequest<'a>>,
    /// By slot. A slot that has never been used is empty.
    resources: Vec<Vec<Resource>>,
    /// For each node, when its packet link is free in each direction.
    packet_out: Vec<f64>,
    packet_in: Vec<f64>,
    pub uplinks: Option<Uplinks>,
    pub reconfigurations: u64,
}

impl Timetable {
    pub fn new(traffic: &Traffic, plan: &Plan, network: &Network, scripts: &Scripts) -> Timetable {
        let phase_of = ArenaMap::with_capacity(traffic.sites.len());
        let mut timetable = Timetable { phase_of, phases: Vec::new(), requests: FxHashMap::default() };
        for (index, phase) in plan.phases.iter().filter(|phase| phase.announced).enumerate() {
            timetable.phase_of.extend(phase.sites.iter().chain(&phase.passive_sites).map(|&site| (site, index)));
            for connection in &phase.connections {
                let ends = (network.node_of(connection.source), network.node_of(connection.destination));
                let circuit =
                    phase.circuits.binary_search_by_key(&ends, |circuit| (circuit.source, circuit.destination));
                if let (Ok(circuit), Some(&link)) = (circuit, scripts.link_between.get(&ends)) {
                    timetable.requests.entry((index, connection.source)).or_default().push((link as usize, circuit));
                }
            }
            let berths = phase.circuits.iter().map(|circuit| Berth {
                slot: circuit.slot as usize,
                resources: network.resources_of(circuit.source, circuit.destination, &circuit.route),
            });
            timetable.phases.push((berths.collect(), network.rate_with(phase.slots_used)));
        }
        timetable
    }

    fn requests(&self, phase: Option<usize>, rank: WorldRank) -> impl Iterator<Item = (usize, &Berth, f64)> {
        phase.into_iter().flat_map(move |phase| {
            let (berths, rate) = &self.phases[phase];
            self.requests
                .get(&(phase, rank))
                .into_iter()
                .flatten()
                .map(|&(link, circuit)| (link, &berths[circuit], *rate))
        })
    }
}

impl<'a> Fabric<'a> {
    pub fn new(network: &'a Network, scripts: &'a Scripts, control: CircuitControl<'a>) -> Fabric<'a> {
        Fabric {
            network,
            scripts,
            control,
            lines: vec![LinkState { rate: network.circuit_rate, ..LinkState::default() }; scripts.links.len()],
            requests: vec![LinkRequest::default(); scripts.links.len()],
            resources: vec![Vec::new(); network.slots as usize],
            packet_out: vec![0.0; scripts.nodes as usize],
            packet_in: vec![0.0; scripts.nodes as usize],
            uplinks: None,
            reconfigurations: 0,
        }
    }

    pub fn cluster(&self) -> Option<&'a Cluster> {
        self.network.cluster.as_ref()
    }

    pub fn phase_of(&self, site: SiteId) -> Option<usize> {
        let CircuitControl::Planned(timetable) = self.control else { return None };
        timetable.phase_of.get(site).copied()
    }

    /// Replaces the circuits that a rank asked for in one phase with those of another.
    pub fn announce(&mut self, rank: WorldRank, old: Option<usize>, new: Option<usize>, now: f64) {
        let CircuitControl::Planned(timetable) = self.control else { return };
        let mut to_grant = Vec::new();
        for (link, berth, rate) in timetable.requests(new, rank) {
            let (line, request) = (&mut self.lines[link], &mut self.requests[link]);
            (request.wanted, request.wanted_by) = (Some((berth, rate)), request.wanted_by + 1);
            if line.standing.as_deref() == Some(berth) {
                line.rate = rate;
            } else {
                self.take_down(link);
                to_grant.append(&mut self.requests[link].blocks);
                to_grant.push(link);
            }
        }
        for (link, ..) in timetable.requests(old, rank) {
            self.requests[link].wanted_by -= 1;
            if self.requests[link].wanted_by == 0 {
                self.requests[link].wanted = None;
                self.take_down(link);
                to_grant.append(&mut self.requests[link].blocks);
            }
        }
        to_grant.into_iter().for_each(|link| self.grant(link, now));
    }

    /// Sets up the circuit that is wanted on a link, unless another that is still wanted is in its way.
    fn grant(&mut self, link: usize, now: f64) {
        let (Some((berth, rate)), None) = (self.requests[link].wanted, &self.lines[link].standing) else { return };
        let blocker = self.holders(berth.slot, &berth.resources).find(|&holder| self.requests[holder].wanted.is_some());
        match blocker {
            Some(blocker) if self.requests[blocker].blocks.contains(&link) => {}
            Some(blocker) => self.requests[blocker].blocks.push(link),
            None => self.set_up(link, berth.clone(), rate, now),
        }
    }

    fn holders(&self, slot: usize, resources: &[u32]) -> impl Iterator<Item = usize> {
        resources.iter().filter_map(move |&id| Some(self.resources[slot].get(id as usize)?.link? as usize))
    }

    fn take_down(&mut self, link: usize) {
        let line = &mut self.lines[link];
        if let Some(Berth { slot, resources }) = line.standing.take().map(|berth| *berth) {
            resources
                .iter()
                .for_each(|&id| self.resources[slot][id as usize] = Resource { link: None, free: line.free });
        }
    }

    /// Takes down whatever is in the way.
    fn set_up(&mut self, link: usize, berth: Berth, rate: f64, now: f64) {
        self.resources[berth.slot].resize(self.network.resources_in_slot(self.scripts.nodes), Resource::default());
        let mut start = now;
        for &id in &berth.resources {
            if let Some(holder) = self.resources[berth.slot][id as usize].link {
                self.take_down(holder as usize);
            }
            let resource = &mut self.resources[berth.slot][id as usize];
            (resource.link, start) = (Some(link as u32), start.max(resource.free));
        }
        let (line, ready) = (&mut self.lines[link], start + self.network.setup_seconds);
        (line.standing, line.rate, line.ready, line.free) = (Some(Box::new(berth)), rate, ready, ready);
        line.bytes_without_circuit = 0;
        self.reconfigurations += 1;
    }

    /// Sets up a circuit that nobody planned, in a free slot or else where the circuits were least recently used.
    /// On a torus it takes the route in dimension order, in a frame of all the slots.
    fn set_up_on_demand(&mut self, link: usize, now: f64) {
        let ends = &self.scripts.links[link];
        let resources = self.network.resources_of(ends.source, ends.destination, &[]);
        let mut best = (f64::INFINITY, 0);
        for slot in 0..self.resources.len() {
            let last_used =
                self.holders(slot, &resources).map(|holder| self.lines[holder].last_used).fold(-1.0, f64::max);
            if last_used < best.0 {
                best = (last_used, slot);
            }
            if last_used < 0.0 {
                break;
            }
        }
        self.set_up(link, Berth { slot: best.1, resources }, self.network.rate_with(self.network.slots), now);
    }

    /// `None` within a node.
    pub fn send(&mut self, way: Conveyance, bytes: u64, now: f64) -> Option<Transit> {
        let link = match way {
            Conveyance::WithinNode => return None,
            Conveyance::Anywhere(source) => return Some(self.send_anywhere(source, bytes as f64, now)),
            Conveyance::Link(link) => link as usize,
        };
        let is_ideal = matches!(self.control, CircuitControl::Ideal);
        let line = &mut self.lines[link];
        line.last_used = now;
        if line.standing.is_none() && !is_ideal {
            line.bytes_without_circuit = line.bytes_without_circuit.saturating_add(bytes);
            match (self.control, self.network.packet_rate, &self.requests[link].wanted) {
                (CircuitControl::Threshold(least), ..) if line.bytes_without_circuit >= least => {
                    self.set_up_on_demand(link, now)
                }
                (_, None, &Some((berth, rate))) => self.set_up(link, berth.clone(), rate, now),
                (_, None, None) => self.set_up_on_demand(link, now),
                _ => {}
            }
        }
        let (line, ends) = (&mut self.lines[link], &self.scripts.links[link]);
        let by_circuit = now.max(line.free) + bytes as f64 / line.rate;
        if let Some(rate) = self.network.packet_rate.filter(|_| !is_ideal) {
            let (start, seconds) = (now.max(self.packet_out[ends.source.index()]), bytes as f64 / rate);
            // While its circuit is being set up, a message goes whichever way its sender expects to be sooner.
            if line.standing.is_none() || (now < line.ready && start + seconds < by_circuit) {
                self.packet_out[ends.source.index()] = start + seconds;
                return Some(Transit::Packet { start, seconds, link: link as u32 });
            }
        }
        line.free = by_circuit;
        Some(Transit::Whole { arrival: by_circuit, on_circuit: true })
    }

    /// A message whose destination is unknown queues at its source alone.
    fn send_anywhere(&mut self, source: Node, bytes: f64, now: f64) -> Transit {
        let network = self.network;
        let (seconds, on_circuit) = match (self.control, network.packet_rate) {
            (CircuitControl::Ideal, _) => {
                return Transit::Whole { arrival: now + bytes / network.circuit_rate, on_circuit: true };
            }
            (_, Some(rate)) => (bytes / rate, false),
            (_, None) => (network.setup_seconds + bytes / network.rate_with(network.slots), true),
        };
        let free = &mut self.packet_out[source.index()];
        *free = now.max(*free) + seconds;
        Transit::Whole { arrival: *free, on_circuit }
    }

    /// When the last byte arrives of a packet message that starts now. The switch buffers it while the destination's
    /// link is busy.
    pub fn packet_arrival(&mut self, link: u32, seconds: f64, now: f64) -> f64 {
        let ends = &self.scripts.links[link as usize];
        let free = &mut self.packet_in[ends.destination.index()];
        *free = now.max(*free) + seconds;
        self.uplinks
            .as_mut()
            .map_or(*free, |uplinks| uplinks.arrival([ends.source, ends.destination], seconds, now, *free))
    }
}
