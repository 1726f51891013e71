//! Traffic written by hand, for tests.

use crate::network::Network;
use crate::phase::{Plan, PlanOptions, Strategy, plan};
use crate::traffic::*;

pub struct Sketch {
    pub traffic: Traffic,
}

pub fn repeat(turns: u64, body: impl IntoIterator<Item = Vec<Step>>) -> Vec<Step> {
    vec![Step::Repeat { times: Times::Exactly(turns), body: body.into_iter().flatten().collect() }]
}

pub fn message(peer: Known<WorldRank>, tag: i32, bytes: u64, request: Option<u32>) -> Message {
    Message {
        communicator: PerRank::Same(None),
        peer: PerRank::Same(peer),
        tag: PerRank::Same(Some(tag)),
        bytes: PerRank::Same(Ok(bytes)),
        request: request.map(RequestId),
    }
}

impl Sketch {
    pub fn new(size: u32) -> Sketch {
        Sketch { traffic: Traffic { size, ..Traffic::default() } }
    }

    pub fn cause(&mut self) -> CauseId {
        self.traffic.causes.alloc(Cause { what: "it is read".into(), position: None, because: None, remedy: None })
    }

    /// Events of one new site.
    pub fn site(&mut self, operation: &str, events: impl IntoIterator<Item = (u32, Action)>) -> Vec<Step> {
        let site = self.traffic.sites.alloc(Site { path: Vec::new(), operation: operation.into(), buffer: None });
        let event =
            |(rank, action)| Step::Event(Event { ranks: Ranks::one(WorldRank(rank)), site, action, times: None });
        events.into_iter().map(event).collect()
    }

    pub fn send(&mut self, source: u32, destination: u32, bytes: u64) -> Vec<Step> {
        self.site("MPI_Send", [(source, Action::Send(message(Ok(WorldRank(destination)), 0, bytes, None)))])
    }

    pub fn receive(&mut self, rank: u32, source: u32) -> Vec<Step> {
        self.site("MPI_Recv", [(rank, Action::Receive(message(Ok(WorldRank(source)), 0, 0, None)))])
    }

    /// Each operation takes a nanosecond.
    pub fn compute(&mut self, ranks: std::ops::Range<u32>, operations: u64) -> Vec<Step> {
        self.site("compute", ranks.map(|rank| (rank, Action::Compute { operations })))
    }

    /// All ranks start their sends of (source, destination, bytes), receive, and wait, at one site.
    pub fn exchange(&mut self, pairs: &[(u32, u32, u64)]) -> Vec<Step> {
        let sends =
            pairs.iter().map(|&(from, to, bytes)| (from, Action::Send(message(Ok(WorldRank(to)), 0, bytes, Some(0)))));
        let receives =
            pairs.iter().map(|&(from, to, _)| (to, Action::Receive(message(Ok(WorldRank(from)), 0, 0, None))));
        let waits = (0..self.traffic.size).map(|rank| (rank, Action::Wait(vec![RequestId(0)])));
        self.site("MPI_Sendrecv", sends.chain(receives).chain(waits))
    }

    /// An exchange in which each rank sends to those at these distances round a ring.
    pub fn shift(&mut self, distances: &[u32], bytes: u64) -> Vec<Step> {
        let size = self.traffic.size;
        let of = |rank: u32| distances.iter().map(move |distance| (rank, (rank + distance) % size, bytes));
        self.exchange(&(0..size).flat_map(of).collect::<Vec<_>>())
    }

    pub fn run(mut self, parts: impl IntoIterator<Item = Vec<Step>>) -> Traffic {
        self.traffic.steps = parts.into_iter().flatten().collect();
        self.traffic
    }
}

pub fn planned(traffic: &Traffic, spec: &str, strategy: Strategy) -> Plan {
    let network = Network::parse(spec).unwrap();
    plan(traffic, None, PlanOptions { network: &network, expansion: Expansion::Tree, strategy }).unwrap()
}
