//! Turns the traffic's one list of steps into a script for each rank, with loops left rolled.
//!
//! Ranks take turns at the same parts of their scripts. So what is stored side by side is one part for all ranks, and a
//! run reads memory in order.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::SimulationOptions;
use super::collective::Senders;
use crate::diagnostic::{Diagnostic, Result};
use crate::mpi::{self, SendMode};
use crate::network::Node;
use crate::phase::{nominal_bytes, nominal_turns};
use crate::traffic::{
    Action, CommunicatorId, Event, Expander, Known, Message, RequestId, SiteId, Step, Traffic, WorldRank,
};

/// The scripts together hold no more than this, so that they fit in about 2 GB.
const MOST_OPERATIONS: usize = 50_000_000;
/// A run may have this many operations of any kind for each message that it may have.
const OPERATIONS_FOR_EACH_MESSAGE: f64 = 32.0;
/// The most operations of a script that are stored together.
const LONGEST_PART: usize = 32;

/// Counts what a rank has started and not yet seen complete. The first tickets are the ranks' own, for calls that block.
pub(super) type Ticket = usize;

#[derive(Clone, Copy, Debug)]
pub(super) enum ScriptStep {
    /// The rank comes to a site, and what it has computed since the last takes its time.
    Reach(SiteId),
    Compute(f64),
    /// Time that MPI itself takes.
    Overhead(f64),
    /// Each has its place in a list of [`Scripts`].
    Send(u32),
    Receive(u32),
    Wait(u32),
    /// Takes up the rank's own ticket until all the members have come, and sends nothing.
    Meet {
        communicator: CommunicatorId,
        members: u32,
    },
    Loop(u64),
    /// Ends a turn of the innermost loop.
    Next,
    /// The script goes on there.
    Jump(usize),
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Posting {
    /// `None` if any source will do.
    pub channel: Option<u32>,
    pub envelope: MatchKey,
    pub ticket: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Outgoing {
    pub way: Conveyance,
    /// The source and the destination. One that is unknown is given as the source.
    pub ends: [WorldRank; 2],
    /// `None` if no receive takes the message.
    pub channel: Option<u32>,
    pub envelope: MatchKey,
    pub bytes: u64,
    pub ticket: u32,
    pub mode: SendMode,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Conveyance {
    WithinNode,
    Link(u32),
    /// From that node to one that is unknown.
    Anywhere(Node),
}

/// What a receive and a message must agree on. [`ANY`] agrees with all.
#[derive(Clone, Copy, Debug)]
pub(super) struct MatchKey {
    communicator: u32,
    tag: u32,
}

const ANY: u32 = u32::MAX;
const COLLECTIVE: u32 = u32::MAX - 1;

impl MatchKey {
    fn new(communicator: Option<CommunicatorId>, tag: Option<u32>) -> MatchKey {
        MatchKey { communicator: communicator.map_or(ANY, |id| id.into_raw().into_u32()), tag: tag.unwrap_or(ANY) }
    }

    pub fn of_collective(communicator: Option<CommunicatorId>) -> MatchKey {
        MatchKey::new(communicator, Some(COLLECTIVE))
    }

    pub fn matches(self, other: MatchKey) -> bool {
        let agree = |mine, theirs| mine == theirs || mine == ANY || theirs == ANY;
        agree(self.communicator, other.communicator)
            && agree(self.tag, other.tag)
            && (self.tag == COLLECTIVE) == (other.tag == COLLECTIVE)
    }
}

/// An ordered pair of nodes, with all that passes between them.
pub(super) struct NodePair {
    pub source: Node,
    pub destination: Node,
    pub bytes: f64,
}

#[derive(Default)]
pub(super) struct Scripts {
    pub steps: Vec<ScriptStep>,
    /// Of each rank's script.
    pub starts: Vec<usize>,
    pub sends: Vec<Outgoing>,
    pub receives: Vec<Posting>,
    pub nodes: u32,
    pub sites: usize,
    pub links: Vec<NodePair>,
    pub link_between: FxHashMap<(Node, Node), u32>,
    /// The receiver of each channel, which is an ordered pair of ranks.
    pub receivers: Vec<WorldRank>,
    /// For each rank, whether it has a receive from any source.
    pub takes_any: Vec<bool>,
    /// The rank of each ticket.
    pub tickets: Vec<WorldRank>,
    pub messages: f64,
    /// Of those that have any bytes.
    pub smallest_message: u64,
}

/// A loop that is being compiled, and the ranks in whose scripts it has been started, with where.
struct OpenLoop {
    turns: u64,
    started: Vec<(WorldRank, usize)>,
}

pub(super) struct ScriptWriter<'a> {
    pub traffic: &'a Traffic,
    pub options: &'a SimulationOptions<'a>,
    pub expander: &'a Expander<'a>,
    pub senders: Senders,
    scripts: Scripts,
    /// Each rank's script so far.
    ranks: Vec<Vec<ScriptStep>>,
    /// Whether some receive names each channel.
    channels: IndexMap<(WorldRank, WorldRank), bool, FxBuildHasher>,
    tickets: FxHashMap<(WorldRank, RequestId), u32>,
    loops: Vec<OpenLoop>,
    /// For each rank, how many of the loops its script is inside, and when its last traced call ended.
    depths: Vec<usize>,
    last_ends: Vec<Option<f64>>,
    /// For each rank, the site that it is at, unless it has computed or turned a loop since.
    sites: Vec<Option<SiteId>>,
    /// How often the current step happens.
    times: f64,
    stored: usize,
    executed: f64,
}

impl Scripts {
    pub fn compile(traffic: &Traffic, options: &SimulationOptions) -> Result<Scripts> {
        let size = traffic.size as usize;
        let scripts = Scripts {
            nodes: options.network.nodes_for(traffic.size)?,
            sites: traffic.sites.len(),
            takes_any: vec![false; size],
            tickets: (0..traffic.size).map(WorldRank).collect(),
            smallest_message: u64::MAX,
            ..Scripts::default()
        };
        let mut compiler = ScriptWriter {
            traffic,
            options,
            expander: &Expander::new(traffic, options.expansion),
            senders: Senders::default(),
            scripts,
            ranks: vec![Vec::new(); size],
            channels: IndexMap::default(),
            tickets: FxHashMap::default(),
            loops: Vec::new(),
            depths: vec![0; size],
            last_ends: vec![None; size],
            sites: vec![None; size],
            times: 1.0,
            stored: 0,
            executed: 0.0,
        };
        compiler.steps(&traffic.steps)?;
        let ScriptWriter { mut scripts, ranks, channels, .. } = compiler;
        scripts.receivers = channels.keys().map(|&(_, receiver)| receiver).collect();
        // A matrix has no receives, and its messages would otherwise be kept for ever.
        let is_read = |&channel: &u32| {
            channels[channel as usize] || scripts.takes_any[scripts.receivers[channel as usize].index()]
        };
        scripts.sends.iter_mut().for_each(|message| message.channel = message.channel.filter(is_read));
        scripts.lay_out(&ranks);
        Ok(scripts)
    }

    /// The first part of every script, then the second, and so on. A part ends wherever a loop starts or ends.
    fn lay_out(&mut self, scripts: &[Vec<ScriptStep>]) {
        self.steps.reserve(scripts.iter().map(|script| script.len() + script.len() / 8 + 1).sum());
        // What is left of each script, and where its latest part ends.
        let mut open: Vec<(&[ScriptStep], Option<usize>)> = scripts.iter().map(|script| (&script[..], None)).collect();
        while !open.is_empty() {
            open.retain_mut(|(rest, end)| {
                match *end {
                    Some(end) => self.steps[end] = ScriptStep::Jump(self.steps.len()),
                    None => self.starts.push(self.steps.len()),
                }
                let most = &rest[..rest.len().min(LONGEST_PART)];
                let part = most.split_inclusive(|it| matches!(it, ScriptStep::Loop(_) | ScriptStep::Next)).next();
                let part = part.unwrap_or_default();
                self.steps.extend_from_slice(part);
                (*rest, *end) = (&rest[part.len()..], Some(self.steps.len()));
                self.steps.push(ScriptStep::End);
                !rest.is_empty()
            });
        }
    }
}

impl ScriptWriter<'_> {
    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            match step {
                Step::Event(event) => {
                    for lane in 0..event.ranks.len() {
                        self.event(event, lane);
                        self.check_limits()?;
                    }
                }
                Step::Repeat { times, body } => match nominal_turns(*times) {
                    0 => {}
                    1 => self.steps(body)?,
                    turns => self.repeat(turns, body)?,
                },
            }
        }
        Ok(())
    }

    fn check_limits(&self) -> Result<()> {
        let most = self.options.most_messages;
        let what = if self.scripts.messages > most as f64 || self.executed > OPERATIONS_FOR_EACH_MESSAGE * most as f64 {
            format!("the run is too long to simulate: the limit is {most} messages")
        } else if self.stored > MOST_OPERATIONS {
            format!(
                "the run is too large to simulate: the limit is {MOST_OPERATIONS} operations, with each loop counted once"
            )
        } else {
            return Ok(());
        };
        Err(Diagnostic::error(what).with_note("use fewer ranks or steps; `plan` estimates a run of any length"))
    }

    fn repeat(&mut self, turns: u64, body: &[Step]) -> Result<()> {
        let outside = self.times;
        self.times *= turns as f64;
        self.loops.push(OpenLoop { turns, started: Vec::new() });
        self.steps(body)?;
        for (rank, start) in self.loops.pop().into_iter().flat_map(|open| open.started) {
            self.depths[rank.index()] -= 1;
            self.sites[rank.index()] = None;
            let script = &mut self.ranks[rank.index()];
            let computed = |operation: &ScriptStep| {
                if let ScriptStep::Compute(seconds) = operation { Some(*seconds) } else { None }
            };
            match script[start..].iter().map(computed).sum::<Option<f64>>() {
                Some(seconds) => _ = script.splice(start - 1.., [ScriptStep::Compute(seconds * turns as f64)]),
                None => script.push(ScriptStep::Next),
            }
        }
        self.times = outside;
        Ok(())
    }

    pub fn emit(&mut self, rank: WorldRank, operation: ScriptStep) {
        let script = &mut self.ranks[rank.index()];
        for open in &mut self.loops[self.depths[rank.index()]..] {
            script.push(ScriptStep::Loop(open.turns));
            open.started.push((rank, script.len()));
            self.sites[rank.index()] = None;
        }
        self.depths[rank.index()] = self.loops.len();
        match operation {
            ScriptStep::Reach(site) if self.sites[rank.index()].replace(site) == Some(site) => return,
            ScriptStep::Compute(_) => self.sites[rank.index()] = None,
            ScriptStep::Send(_) => {
                script
                    .extend(self.options.network.cluster.as_ref().map(|it| ScriptStep::Overhead(it.overhead_seconds)));
            }
            _ => {}
        }
        script.push(operation);
        self.stored += 1;
        if !matches!(operation, ScriptStep::Compute(_)) {
            self.executed += self.times;
        }
    }

    /// That of a request, or without one the rank's own.
    pub fn ticket(&mut self, rank: WorldRank, request: Option<RequestId>) -> u32 {
        let Some(request) = request else { return rank.0 };
        *self.tickets.entry((rank, request)).or_insert_with(|| {
            self.scripts.tickets.push(rank);
            self.scripts.tickets.len() as u32 - 1
        })
    }

    fn channel(&mut self, source: WorldRank, receiver: WorldRank, is_named: bool) -> u32 {
        let entry = self.channels.entry((source, receiver));
        let index = entry.index();
        *entry.or_default() |= is_named;
        index as u32
    }

    /// A message that no receive takes, unless the caller gives it a channel.
    pub fn outgoing(
        &mut self,
        source: WorldRank,
        destination: Known<WorldRank>,
        bytes: Known<u64>,
        ticket: u32,
    ) -> Outgoing {
        let (network, bytes, scripts) = (self.options.network, nominal_bytes(bytes), &mut self.scripts);
        let destination = destination.ok().filter(|rank| rank.0 < self.traffic.size);
        let (ends, source) = ([source, destination.unwrap_or(source)], network.node_of(source));
        let way = match destination.map(|rank| network.node_of(rank)) {
            None => Conveyance::Anywhere(source),
            Some(destination) if destination == source => Conveyance::WithinNode,
            Some(destination) => {
                let link = *scripts.link_between.entry((source, destination)).or_insert_with(|| {
                    scripts.links.push(NodePair { source, destination, bytes: 0.0 });
                    scripts.links.len() as u32 - 1
                });
                scripts.links[link as usize].bytes += self.times * bytes as f64;
                Conveyance::Link(link)
            }
        };
        scripts.messages += self.times;
        if bytes > 0 {
            scripts.smallest_message = scripts.smallest_message.min(bytes);
        }
        Outgoing {
            way,
            ends,
            channel: None,
            envelope: MatchKey::new(None, None),
            bytes,
            ticket,
            mode: SendMode::Standard,
        }
    }

    /// A message that waits for a receive with that envelope.
    pub fn addressed(
        &mut self,
        message: Outgoing,
        source: WorldRank,
        destination: Known<WorldRank>,
        envelope: MatchKey,
    ) -> Outgoing {
        let destination = destination.ok().filter(|rank| rank.0 < self.traffic.size);
        Outgoing {
            channel: destination.map(|destination| self.channel(source, destination, false)),
            envelope,
            ..message
        }
    }

    pub fn send(&mut self, rank: WorldRank, message: Outgoing) {
        self.emit(rank, ScriptStep::Send(self.scripts.sends.len() as u32));
        self.scripts.sends.push(message);
    }

    pub fn receive(&mut self, rank: WorldRank, source: Option<WorldRank>, envelope: MatchKey, ticket: u32) {
        let channel = source.map(|source| self.channel(source, rank, true));
        self.scripts.takes_any[rank.index()] |= source.is_none();
        self.emit(rank, ScriptStep::Receive(self.scripts.receives.len() as u32));
        self.scripts.receives.push(Posting { channel, envelope, ticket });
    }

    fn event(&mut self, event: &Event, lane: usize) {
        let rank = event.ranks[lane];
        if let Action::Compute { operations } = event.action {
            return self.emit(rank, ScriptStep::Compute(operations as f64 * self.options.seconds_per_operation));
        }
        if let Some(interval) = event.times.as_ref().map(|times| times.at(lane)) {
            let since = self.last_ends[rank.index()].replace(interval.end).map(|end| interval.start - end);
            since
                .filter(|&seconds| seconds > 0.0)
                .into_iter()
                .for_each(|seconds| self.emit(rank, ScriptStep::Compute(seconds)));
        }
        self.emit(rank, ScriptStep::Reach(event.site));
        let envelope = |message: &Message| {
            MatchKey::new(*message.communicator.at(lane), message.tag.at(lane).map(i32::unsigned_abs))
        };
        let blocks = match &event.action {
            Action::Send(message) => {
                let (ticket, peer) = (self.ticket(rank, message.request), *message.peer.at(lane));
                let mode = match mpi::lookup(&self.traffic.sites[event.site].operation).map(|call| call.kind) {
                    Some(mpi::Kind::Send(mode, _)) => mode,
                    _ => SendMode::Standard,
                };
                let outgoing = Outgoing { mode, ..self.outgoing(rank, peer, *message.bytes.at(lane), ticket) };
                let outgoing = self.addressed(outgoing, rank, peer, envelope(message));
                self.send(rank, outgoing);
                message.request.is_none()
            }
            Action::Receive(message) => {
                let ticket = self.ticket(rank, message.request);
                self.receive(rank, message.peer.at(lane).ok(), envelope(message), ticket);
                message.request.is_none()
            }
            Action::Wait(requests) => {
                for &request in requests {
                    // In a loop, a wait may stand before the send of the turn before.
                    if !self.loops.is_empty() || self.tickets.contains_key(&(rank, request)) {
                        let ticket = self.ticket(rank, Some(request));
                        self.emit(rank, ScriptStep::Wait(ticket));
                    }
                }
                false
            }
            Action::Collective(collective) => {
                self.collective(event, collective, lane);
                collective.request.is_none()
            }
            Action::OneSided { .. } | Action::Access { .. } | Action::Compute { .. } => {
                self.expander.flows(event, lane..lane + 1, Ok(1), &mut |flow| {
                    let outgoing = self.outgoing(flow.source, flow.destination, flow.bytes, rank.0);
                    self.send(rank, outgoing);
                });
                matches!(event.action, Action::Access { .. })
            }
        };
        if blocks {
            self.emit(rank, ScriptStep::Wait(rank.0));
        }
    }
}
