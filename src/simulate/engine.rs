//! Runs the ranks' scripts in simulated time.
//!
//! A rank's clock may run ahead while it touches nothing shared. Before it sends, announces a phase or receives from
//! any source it waits its turn, so the fabric and the mail see those in order of time.

use rustc_hash::FxHashMap;

use super::agenda::Agenda;
use super::fabric::{Fabric, Transit};
use super::mail::Mail;
use super::replay::Replay;
use super::script::{Conveyance, Posting, ScriptStep, Scripts, Ticket};
use super::tally::{DelayTally, PolicyOutcome};
use super::watch::Watch;
use crate::mpi::SendMode;
use crate::traffic::{CommunicatorId, SiteId, WorldRank};

#[derive(Clone, Default)]
struct RankState {
    next: usize,
    /// For each loop that it is in, the turns that are left, and where the loop starts.
    loops: Vec<(u64, usize)>,
    clock: f64,
    /// Seconds computed since the last site, which are not yet on the clock.
    work: f64,
    site: Option<SiteId>,
    phase: Option<usize>,
    waits_for: Option<Ticket>,
}

#[derive(Clone, Copy, Default)]
struct RequestProgress {
    /// How many of the ticket's operations have no known end yet, and the latest end of the others.
    open: u32,
    end: f64,
    /// The time to copy the messages that came eagerly, which the wait pays.
    copying: f64,
}

/// A message that has not yet both arrived and been matched.
#[derive(Clone, Copy)]
struct Flight {
    issued: f64,
    arrival: Option<f64>,
    /// On the packet network: how long it takes, and its link.
    packet: (f64, u32),
    /// Its place among the scripts' sends, while it waits for its receive before it leaves.
    held: Option<u32>,
    receiver: Receiver,
    /// The ticket of a synchronous send until the message is matched, and of one that was held until it has arrived.
    sender: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Receiver {
    Awaited,
    /// With the ticket of the receive.
    Matched(u32),
    Nobody,
}

/// At equal times packets go first, since they were sent earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    PacketStarts(u32),
    /// A message that was held may leave.
    Cleared(u32),
    RankResumes(WorldRank),
}

struct Engine<'a> {
    scripts: &'a Scripts,
    fabric: Fabric<'a>,
    mail: Mail,
    tally: DelayTally,
    /// Times are not negative, so their bits sort as they do.
    agenda: Agenda<Happening>,
    ranks: Vec<RankState>,
    tickets: Vec<RequestProgress>,
    flights: Vec<Flight>,
    spare_flights: Vec<usize>,
    /// The ranks that have come to each communicator's meeting.
    meetings: FxHashMap<CommunicatorId, Vec<WorldRank>>,
    /// For each site, the computation that last followed it within a phase.
    usual_work: Vec<f64>,
    replay: Option<&'a mut Replay>,
    watch: Watch,
}

pub(super) fn run<'a>(scripts: &'a Scripts, fabric: Fabric<'a>, replay: Option<&'a mut Replay>) -> PolicyOutcome {
    run_watching(scripts, fabric, replay, Watch::default()).0
}

pub(super) fn run_watching<'a>(
    scripts: &'a Scripts,
    fabric: Fabric<'a>,
    replay: Option<&'a mut Replay>,
    watch: Watch,
) -> (PolicyOutcome, Watch) {
    let mut unfinished: Vec<WorldRank> = (0..scripts.starts.len() as u32).map(WorldRank).collect();
    let mut engine = Engine {
        scripts,
        fabric,
        mail: Mail::new(scripts),
        tally: DelayTally::new(),
        agenda: Agenda::new(unfinished.iter().copied().map(Happening::RankResumes)),
        ranks: scripts.starts.iter().map(|&next| RankState { next, ..RankState::default() }).collect(),
        tickets: vec![RequestProgress::default(); scripts.tickets.len()],
        flights: Vec::new(),
        spare_flights: Vec::new(),
        meetings: FxHashMap::default(),
        usual_work: vec![0.0; scripts.sites],
        replay,
        watch,
    };
    let (mut now, mut channels_to) = (0.0, None);
    while !unfinished.is_empty() {
        while let Some((time, happening)) = engine.agenda.pop() {
            now = f64::from_bits(time).max(now);
            match happening {
                Happening::PacketStarts(flight) => engine.start_packet(flight as usize, now),
                Happening::Cleared(flight) => engine.release(flight as usize, now),
                Happening::RankResumes(rank) => engine.resume(rank, now),
            }
        }
        unfinished.retain(|rank| engine.ranks[rank.index()].waits_for.is_some());
        if !unfinished.is_empty() {
            engine.abandon_waits(&unfinished, channels_to.get_or_insert_with(|| channels_by_receiver(scripts)), now);
        }
    }
    (PolicyOutcome { reconfigurations: engine.fabric.reconfigurations, ..engine.tally.finish() }, engine.watch)
}

fn channels_by_receiver(scripts: &Scripts) -> Vec<Vec<usize>> {
    let mut channels = vec![Vec::new(); scripts.starts.len()];
    scripts.receivers.iter().enumerate().for_each(|(channel, receiver)| channels[receiver.index()].push(channel));
    channels
}

impl Engine<'_> {
    fn schedule(&mut self, time: f64, happening: Happening) {
        self.agenda.push(time.to_bits(), happening);
    }

    fn record(&mut self, note: impl FnOnce(&mut Replay)) {
        if let Some(replay) = &mut self.replay {
            note(replay);
        }
    }

    /// Runs a rank until it blocks, ends, or must wait its turn.
    fn resume(&mut self, rank: WorldRank, now: f64) {
        let state = &mut self.ranks[rank.index()];
        state.clock = state.clock.max(now);
        let mut at = state.next;
        while let Some(next) = self.perform(rank, at, now) {
            at = next;
        }
        self.ranks[rank.index()].next = at;
    }

    fn end(&mut self, rank: WorldRank, now: f64) {
        let state = &mut self.ranks[rank.index()];
        self.watch.is_outside(rank, state.clock);
        state.clock += std::mem::take(&mut state.work);
        let (clock, phase) = (state.clock, state.phase);
        self.watch.is_outside(rank, clock);
        self.tally.reached(clock);
        if phase.is_some() && self.has_turn(rank, now) {
            self.fabric.announce(rank, phase, None, now);
        }
    }

    /// If the rank's clock is ahead, it is resumed later.
    fn has_turn(&mut self, rank: WorldRank, now: f64) -> bool {
        let clock = self.ranks[rank.index()].clock;
        if clock > now {
            self.schedule(clock, Happening::RankResumes(rank));
        }
        clock <= now
    }

    /// Where the script goes on after that operation. If it is not done, it is tried again when the rank resumes.
    fn perform(&mut self, rank: WorldRank, at: usize, now: f64) -> Option<usize> {
        let (scripts, state) = (self.scripts, &mut self.ranks[rank.index()]);
        match scripts.steps[at] {
            ScriptStep::Compute(seconds) => {
                state.work += seconds;
                self.record(|replay| replay.computed(rank, seconds));
            }
            ScriptStep::Overhead(seconds) => state.clock += seconds,
            ScriptStep::Loop(turns) => state.loops.push((turns, at)),
            ScriptStep::Next => match state.loops.last_mut() {
                Some((left @ 2.., start)) => {
                    *left -= 1;
                    return Some(*start + 1);
                }
                _ => _ = state.loops.pop(),
            },
            ScriptStep::Jump(next) => return Some(next),
            ScriptStep::End => {
                self.end(rank, now);
                return None;
            }
            ScriptStep::Reach(site) => return self.reach(rank, site, now).then_some(at + 1),
            ScriptStep::Wait(ticket) => match self.tickets[ticket as usize] {
                RequestProgress { open: 0, end, copying } => {
                    state.clock = state.clock.max(end) + copying;
                    self.tickets[ticket as usize].copying = 0.0;
                    self.record(|replay| replay.waited(rank, ticket as usize));
                }
                _ => {
                    state.waits_for = Some(ticket as usize);
                    return None;
                }
            },
            ScriptStep::Send(message) => {
                self.has_turn(rank, now).then_some(())?;
                self.send(rank, message, now);
            }
            ScriptStep::Receive(posting) => {
                let Posting { channel, envelope, ticket } = scripts.receives[posting as usize];
                let (clock, ticket) = (state.clock, ticket as usize);
                if channel.is_none() && !self.has_turn(rank, now) {
                    return None;
                }
                let progress = &mut self.tickets[ticket];
                (progress.open, progress.end) = (progress.open + 1, progress.end.max(clock));
                self.record(|replay| replay.posted(rank, channel, envelope, ticket));
                if let Some(flight) = self.mail.receive(rank, channel.map(|channel| channel as usize), envelope, ticket)
                {
                    self.pair_off(flight, ticket);
                }
            }
            ScriptStep::Meet { communicator, members } => self.meet(rank, communicator, members as usize),
        }
        Some(at + 1)
    }

    /// At a phase's first site, the rank announces it ahead of the computation before the site. What usually follows
    /// the last site belongs to the old phase's loop, and comes before the announcement.
    fn reach(&mut self, rank: WorldRank, site: SiteId, now: f64) -> bool {
        let phase = self.fabric.phase_of(site);
        let state = &mut self.ranks[rank.index()];
        self.watch.is_outside(rank, state.clock);
        let last = state.site.take().map(|last| last.into_raw().into_u32() as usize);
        if phase.is_some() && phase != state.phase {
            let before = last.map_or(0.0, |last| self.usual_work[last].min(state.work));
            (state.clock, state.work) = (state.clock + before, state.work - before);
            if !self.has_turn(rank, now) {
                return false;
            }
            let old = std::mem::replace(&mut self.ranks[rank.index()].phase, phase);
            self.fabric.announce(rank, old, phase, now);
        } else if let Some(last) = last.filter(|_| state.work > 0.0) {
            self.usual_work[last] = state.work;
        }
        let state = &mut self.ranks[rank.index()];
        (state.clock, state.work, state.site) = (state.clock + state.work, 0.0, Some(site));
        self.watch.enters(rank, site, state.clock);
        true
    }

    /// One of a ticket's open operations ends at that time.
    fn close(&mut self, ticket: Ticket, end: f64) {
        let progress = &mut self.tickets[ticket];
        (progress.open, progress.end) = (progress.open.saturating_sub(1), progress.end.max(end));
        if progress.open > 0 {
            return;
        }
        let (progress, rank) = (*progress, self.scripts.tickets[ticket]);
        let state = &mut self.ranks[rank.index()];
        if state.waits_for == Some(ticket) {
            let time = progress.end.max(state.clock);
            state.waits_for = None;
            self.schedule(time, Happening::RankResumes(rank));
        }
    }

    fn send(&mut self, rank: WorldRank, number: u32, now: f64) {
        let message = self.scripts.sends[number as usize];
        let ticket = message.ticket as usize;
        let channel = message.channel.map(|channel| channel as usize);
        let is_eager = self
            .fabric
            .cluster()
            .map(|cluster| message.bytes < cluster.eager_bytes || message.mode == SendMode::Buffered);
        let is_held = is_eager == Some(false) && channel.is_some();
        let flight = Flight {
            issued: now,
            arrival: None,
            packet: (0.0, 0),
            held: is_held.then_some(number),
            receiver: if channel.is_some() { Receiver::Awaited } else { Receiver::Nobody },
            sender: ((message.mode == SendMode::Synchronous || is_held) && channel.is_some()).then_some(message.ticket),
        };
        let index = self.spare_flights.pop().unwrap_or_else(|| {
            self.flights.push(flight);
            self.flights.len() - 1
        });
        self.flights[index] = flight;
        self.record(|replay| replay.sent(rank, message, index));
        let left = if is_held { now } else { self.launch(index, message.way, message.bytes, now) };
        let progress = &mut self.tickets[ticket];
        progress.open += u32::from(flight.sender.is_some());
        progress.end = progress.end.max(if is_eager == Some(true) { now } else { left });
        match channel.and_then(|channel| self.mail.send(channel, message.envelope, index)) {
            Some(receive) => self.pair_off(index, receive),
            None => self.land(index),
        }
    }

    /// Gives a message to the network. Its last byte leaves at the time that is returned.
    fn launch(&mut self, index: usize, way: Conveyance, bytes: u64, now: f64) -> f64 {
        let passage = self.fabric.send(way, bytes, now);
        let (outcome, flight) = (&mut self.tally.outcome, &mut self.flights[index]);
        outcome.bytes = outcome.bytes.saturating_add(if passage.is_some() { bytes } else { 0 });
        match passage {
            None => *flight.arrival.insert(now),
            Some(Transit::Whole { arrival, on_circuit }) => {
                outcome.bytes_on_circuits =
                    outcome.bytes_on_circuits.saturating_add(if on_circuit { bytes } else { 0 });
                self.tally.arrived(flight.issued, arrival);
                *flight.arrival.insert(arrival)
            }
            Some(Transit::Packet { start, seconds, link }) => {
                flight.packet = (seconds, link);
                self.schedule(start, Happening::PacketStarts(index as u32));
                start + seconds
            }
        }
    }

    fn release(&mut self, index: usize, now: f64) {
        if let Some(message) = self.flights[index].held.take().map(|number| self.scripts.sends[number as usize]) {
            self.launch(index, message.way, message.bytes, now);
            self.land(index);
        }
    }

    fn start_packet(&mut self, index: usize, now: f64) {
        let flight = &mut self.flights[index];
        let arrival = *flight.arrival.insert(self.fabric.packet_arrival(flight.packet.1, flight.packet.0, now));
        self.tally.arrived(flight.issued, arrival);
        self.land(index);
    }

    fn pair_off(&mut self, index: usize, receive: Ticket) {
        self.flights[index].receiver = Receiver::Matched(receive as u32);
        self.record(|replay| replay.matched(index, receive));
        if self.flights[index].held.is_some() {
            return self.schedule(self.tickets[receive].end, Happening::Cleared(index as u32));
        }
        self.tickets[receive].copying += self.fabric.cluster().map_or(0.0, |cluster| cluster.overhead_seconds);
        if let Some(sender) = self.flights[index].sender.take() {
            self.close(sender as Ticket, self.tickets[receive].end);
        }
        self.land(index);
    }

    /// Completes the receive of a message that has both arrived and been matched.
    fn land(&mut self, index: usize) {
        let Flight { arrival: Some(arrival), receiver, sender, .. } = self.flights[index] else { return };
        if let Receiver::Matched(ticket) = receiver {
            [Some(ticket), sender].into_iter().flatten().for_each(|ticket| self.close(ticket as Ticket, arrival));
        }
        if receiver != Receiver::Awaited {
            self.spare_flights.push(index);
        }
    }

    fn meet(&mut self, rank: WorldRank, communicator: CommunicatorId, members: usize) {
        self.tickets[rank.index()].open += 1;
        self.record(|replay| replay.met(rank, members));
        let present = self.meetings.entry(communicator).or_default();
        present.push(rank);
        if present.len() >= members {
            let present = std::mem::take(present);
            let last = present.iter().map(|rank| self.ranks[rank.index()].clock).fold(0.0, f64::max);
            present.into_iter().for_each(|rank| self.close(rank.index(), last));
        }
    }

    /// Nothing more can happen, since messages are unknown or the program deadlocks. Receives from any source are
    /// the likeliest to wait for an unknown message, so they give up first.
    fn abandon_waits(&mut self, blocked: &[WorldRank], channels_to: &[Vec<usize>], now: f64) {
        let waits = blocked.iter().filter_map(|&rank| Some((rank, self.ranks[rank.index()].waits_for?)));
        let (mut abandoned, others): (Vec<_>, Vec<_>) =
            waits.partition(|&(rank, ticket)| self.mail.has_wildcard(rank, ticket));
        if abandoned.is_empty() {
            self.meetings.clear();
            abandoned = others;
        }
        for (rank, ticket) in abandoned {
            self.mail.cancel(rank, ticket, &channels_to[rank.index()]);
            self.tickets[ticket].open = 1;
            self.close(ticket, now);
            self.tally.outcome.abandoned_waits += 1;
        }
    }
}
