//! A simulated run as a trace for SimGrid's `smpirun -replay`, with the cluster as SimGrid's platform.
//!
//! That format has no loops, communicators or wildcards. So the run is written out as it happened, and each message has
//! a tag of its own. The half of a message that no rank performs, as in a matrix, is posted at the start.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::script::{MatchKey, Outgoing, Ticket};
use crate::diagnostic::Result;
use crate::mpi::SendMode;
use crate::network::{Cluster, Network};
use crate::traffic::WorldRank;

/// The platform's hosts do this many operations a second.
const HOST_SPEED: f64 = 1e9;

#[derive(Clone, Copy)]
enum ReplayLine {
    Compute(f64),
    /// One half of a message. A receive has none until it is matched.
    Start(Option<u32>),
    /// For the half that this line started.
    Wait(usize),
    Barrier,
}

struct ReplayedMessage {
    sent: Outgoing,
    /// The rank whose script has the send. Only in a one-sided read is that the destination.
    actor: WorldRank,
    is_matched: bool,
}

/// A receive that no message has matched yet.
struct PostedReceive {
    line: usize,
    channel: Option<u32>,
    envelope: MatchKey,
}

#[derive(Default)]
pub struct Replay {
    lines: Vec<Vec<ReplayLine>>,
    messages: Vec<ReplayedMessage>,
    /// The message of each of the engine's flights.
    flights: FxHashMap<usize, u32>,
    /// For each ticket, the lines that it has started since it was waited for, and its receives that are not matched.
    started: FxHashMap<Ticket, Vec<usize>>,
    posted: FxHashMap<Ticket, Vec<PostedReceive>>,
}

impl Replay {
    pub(super) fn new(ranks: usize) -> Replay {
        Replay { lines: vec![Vec::new(); ranks], ..Replay::default() }
    }

    fn start(&mut self, rank: WorldRank, ticket: Ticket, message: Option<u32>) -> usize {
        let lines = &mut self.lines[rank.index()];
        self.started.entry(ticket).or_default().push(lines.len());
        lines.push(ReplayLine::Start(message));
        lines.len() - 1
    }

    pub(super) fn computed(&mut self, rank: WorldRank, seconds: f64) {
        let lines = &mut self.lines[rank.index()];
        match lines.last_mut() {
            Some(ReplayLine::Compute(earlier)) => *earlier += seconds,
            _ => lines.extend((seconds > 0.0).then_some(ReplayLine::Compute(seconds))),
        }
    }

    pub(super) fn sent(&mut self, rank: WorldRank, sent: Outgoing, flight: usize) {
        let message = self.messages.len() as u32;
        self.messages.push(ReplayedMessage { sent, actor: rank, is_matched: false });
        self.flights.insert(flight, message);
        match sent.mode {
            // It needs no receive to end, so only the last line of the trace waits for it.
            SendMode::Buffered => self.lines[rank.index()].push(ReplayLine::Start(Some(message))),
            _ => _ = self.start(rank, sent.ticket as Ticket, Some(message)),
        }
    }

    pub(super) fn posted(&mut self, rank: WorldRank, channel: Option<u32>, envelope: MatchKey, ticket: Ticket) {
        let line = self.start(rank, ticket, None);
        self.posted.entry(ticket).or_default().push(PostedReceive { line, channel, envelope });
    }

    pub(super) fn matched(&mut self, flight: usize, ticket: Ticket) {
        let (Some(&number), Some(posted)) = (self.flights.get(&flight), self.posted.get_mut(&ticket)) else { return };
        let message = &mut self.messages[number as usize];
        let takes = |it: &PostedReceive| {
            (it.channel.is_none() || it.channel == message.sent.channel) && it.envelope.matches(message.sent.envelope)
        };
        if let Some(index) = posted.iter().position(takes) {
            self.lines[message.sent.ends[1].index()][posted.remove(index).line] = ReplayLine::Start(Some(number));
            message.is_matched = true;
        }
    }

    pub(super) fn waited(&mut self, rank: WorldRank, ticket: Ticket) {
        self.posted.remove(&ticket);
        self.lines[rank.index()].extend(self.started.remove(&ticket).into_iter().flatten().map(ReplayLine::Wait));
    }

    /// The format has barriers of all ranks only.
    pub(super) fn met(&mut self, rank: WorldRank, members: usize) {
        if members == self.lines.len() {
            self.lines[rank.index()].push(ReplayLine::Barrier);
        }
    }

    /// Each rank's trace in turn.
    pub fn traces(&self) -> impl Iterator<Item = impl FnOnce(&mut dyn Write) -> io::Result<()>> {
        let mut unclaimed = vec![Vec::new(); self.lines.len()];
        for (number, message) in (0..).zip(&self.messages).filter(|(_, message)| !message.is_matched) {
            let other = message.sent.ends[usize::from(message.sent.ends[0] == message.actor)];
            unclaimed[other.index()].push(ReplayLine::Start(Some(number)));
        }
        (0..)
            .zip(unclaimed)
            .map(move |(rank, first)| move |out: &mut dyn Write| self.write_trace(out, WorldRank(rank), &first))
    }

    fn write_trace(&self, out: &mut dyn Write, rank: WorldRank, first: &[ReplayLine]) -> io::Result<()> {
        let lines = &self.lines[rank.index()];
        let message = |line: ReplayLine| match line {
            ReplayLine::Start(Some(tag)) => {
                let Outgoing { ends: [source, destination], bytes, .. } = self.messages[tag as usize].sent;
                (source != destination).then_some((source, destination, tag, bytes))
            }
            _ => None,
        };
        writeln!(out, "{rank} init")?;
        for &line in first.iter().chain(lines) {
            match (line, message(if let ReplayLine::Wait(start) = line { lines[start] } else { line })) {
                (ReplayLine::Compute(seconds), _) => writeln!(out, "{rank} compute {:.0}", seconds * HOST_SPEED)?,
                (ReplayLine::Barrier, _) => writeln!(out, "{rank} barrier")?,
                (_, None) => {}
                (ReplayLine::Wait(_), Some((from, to, tag, _))) => writeln!(out, "{rank} wait {from} {to} {tag}")?,
                (_, Some((from, to, tag, bytes))) if from == rank => writeln!(out, "{rank} isend {to} {tag} {bytes}")?,
                (_, Some((from, _, tag, bytes))) => writeln!(out, "{rank} irecv {from} {tag} {bytes}")?,
            }
        }
        writeln!(out, "{rank} waitall\n{rank} finalize")
    }
}

/// The hosts are `n0`, `n1` and so on. A message within a node takes next to no time.
pub fn platform(network: &Network, cluster: &Cluster, nodes: u32) -> Result<String> {
    let (rate, latency) = (network.packet_rate.unwrap_or_default(), cluster.latency_seconds / 2.0);
    let (paths, uplinks) = (cluster.allocation.paths(nodes)?, cluster.uplinks());
    let mut text =
        "<?xml version=\"1.0\"?>\n<!DOCTYPE platform SYSTEM \"https://simgrid.org/simgrid.dtd\">\n".to_owned();
    text += "<platform version=\"4.1\">\n  <zone id=\"cluster\" routing=\"DijkstraCache\">\n    <router id=\"top\"/>\n";
    // Each host and switch with what is above it, and its link's rate. SimGrid wants the routes after all else.
    let mut parts: indexmap::IndexMap<String, (String, f64)> = indexmap::IndexMap::new();
    for node in 0..nodes {
        let mut above = "top".to_owned();
        for &switch in paths.iter().flat_map(|paths| &paths[node as usize]) {
            parts.insert(
                format!("s{switch}"),
                (std::mem::replace(&mut above, format!("s{switch}")), uplinks[switch as usize]),
            );
        }
        parts.insert(format!("n{node}"), (above, 1.0));
    }
    for name in parts.keys() {
        text += &match name.starts_with('n') {
            true => format!("    <host id=\"{name}\" speed=\"{HOST_SPEED}f\" core=\"65536\"/>\n"),
            false => format!("    <router id=\"{name}\"/>\n"),
        };
    }
    for (name, (_, width)) in &parts {
        let numbers = format!("bandwidth=\"{}Bps\" latency=\"{latency}s\"", rate * width);
        text += &format!("    <link id=\"{name}-link\" {numbers} sharing_policy=\"SPLITDUPLEX\"/>\n");
    }
    for (name, (above, _)) in &parts {
        text += &format!(
            "    <route src=\"{name}\" dst=\"{above}\"><link_ctn id=\"{name}-link\" direction=\"UP\"/></route>\n"
        );
    }
    Ok(text + "  </zone>\n</platform>\n")
}

/// The options that make `smpirun` treat messages as the cluster does.
pub fn settings(cluster: &Cluster) -> Vec<String> {
    let plain =
        "network/crosstraffic:0 smpi/lat-factor:0:1 smpi/bw-factor:0:1 network/loopback-bw:1e15 network/loopback-lat:0";
    let limits =
        ["async-small-thresh", "send-is-detached-thresh"].map(|key| format!("smpi/{key}:{}", cluster.eager_bytes));
    let overheads = ["os", "ois", "or"].map(|key| format!("smpi/{key}:0:{:e}:0", cluster.overhead_seconds));
    plain
        .split(' ')
        .map(String::from)
        .chain(limits)
        .chain(overheads)
        .map(|setting| format!("--cfg={setting}"))
        .collect()
}
