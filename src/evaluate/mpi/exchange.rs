//! Which ranks wait, which channels and communicators are doubted, and what is done when no rank can go on.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::collective::Gathering;
use super::communicator::FamilyId;
use super::create::Bridgehead;
use crate::diagnostic::Diagnostic;
use crate::evaluate::code::{Op, Pc};
use crate::evaluate::doubt::{DoubtId, Reason};
use crate::evaluate::frame::{FrameId, Group, Stage};
use crate::evaluate::library::Invocation;
use crate::evaluate::machine::Machine;
use crate::evaluate::memory::Kind;
use crate::evaluate::space::Space;
use crate::evaluate::target::ObjectId;
use crate::evaluate::value::{Part, Scalar};
use crate::ir::FunctionId;
use crate::traffic::{Ranks, WorldRank};

/// Beyond this many doubted channels, tags are no longer told apart.
const MOST_TAINTS: usize = 48;
/// The size of the tables of requests, of which only the used part takes room.
const TABLE_BYTES: u64 = 1 << 27;

/// Messages by their context and tag. `None` stands for any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channel {
    pub family: Option<FamilyId>,
    pub tag: Option<i32>,
}

impl Channel {
    pub const ANY: Channel = Channel { family: None, tag: None };

    pub fn overlaps(self, other: Channel) -> bool {
        self.family.zip(other.family).is_none_or(|(a, b)| a == b) && self.tag.zip(other.tag).is_none_or(|(a, b)| a == b)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Sender,
    Receiver,
}

/// These ranks may have sent, or taken, messages on the channel that the mailboxes do not show.
#[derive(Clone)]
struct Taint {
    channel: Channel,
    side: Side,
    ranks: Rc<Vec<bool>>,
    why: DoubtId,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Waiting {
    /// For a message that it cannot do without.
    Message,
    /// For messages, in a call that would return without them.
    Poll,
    Collective,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Parking {
    frame: FrameId,
    pc: Pc,
    function: FunctionId,
    pub waiting: Waiting,
}

#[derive(Clone)]
pub struct Exchange {
    /// Allocated when the first rank waits.
    parked: Vec<Option<Parking>>,
    parked_count: usize,
    taints: Vec<Taint>,
    /// The families, or with `None` all, whose collectives may not meet as they are written.
    broken: BTreeMap<Option<FamilyId>, DoubtId>,
    /// Counts the changes to `taints` and `broken`.
    version: u64,
    /// Why the status of a receive that is not followed is unknown.
    pub vagueness: Option<DoubtId>,
    /// Points to all that messages which are not followed may point to.
    pub travellers: Option<DoubtId>,
    /// The collectives that some members have reached, by family and lowest member.
    pub gatherings: BTreeMap<(FamilyId, WorldRank, i64), Gathering>,
    pub bridgeheads: Vec<Bridgehead>,
    /// Counts the collectives that no rank left before all had come.
    pub barriers: u64,
    /// A word for each request, and a row for each persistent one. In memory, they are joined like any variable.
    pub requests: ObjectId,
    pub persistent: ObjectId,
    /// The statuses of requests whose data has been delivered early.
    pub statuses: ObjectId,
    /// Whether `MPI_Init` and `MPI_Finalize` have been called, a word each.
    pub phase: ObjectId,
    pub next_request: u32,
    /// The ranks with a receive that was waited for on one path of an unknown branch.
    pub doubted: Vec<Ranks>,
    finalised: Rc<Vec<bool>>,
}

impl Default for Exchange {
    fn default() -> Exchange {
        Exchange {
            parked: Vec::new(),
            parked_count: 0,
            taints: Vec::new(),
            broken: BTreeMap::new(),
            version: 0,
            vagueness: None,
            travellers: None,
            gatherings: BTreeMap::new(),
            bridgeheads: Vec::new(),
            barriers: 0,
            requests: ObjectId(0),
            persistent: ObjectId(0),
            statuses: ObjectId(0),
            phase: ObjectId(0),
            next_request: 1,
            doubted: Vec::new(),
            finalised: Rc::default(),
        }
    }
}

impl Exchange {
    /// Where the rank waits.
    pub fn place_of(&self, rank: WorldRank) -> Option<(FrameId, Pc)> {
        self.parked.get(rank.index())?.map(|parking| (parking.frame, parking.pc))
    }

    pub fn new(space: &mut Space) -> Exchange {
        let [requests, persistent, statuses, phase] =
            [TABLE_BYTES, TABLE_BYTES, TABLE_BYTES, 16].map(|it| space.memory.allocate(Kind::Static, it, Scalar::ZERO));
        Exchange {
            requests,
            persistent,
            statuses,
            phase,
            finalised: Rc::new(vec![false; space.world]),
            ..Exchange::default()
        }
    }

    /// Whether a trial has left it as it found it.
    pub fn is_as(&self, before: &Exchange) -> bool {
        (self.version, self.parked_count, self.gatherings.len())
            == (before.version, before.parked_count, before.gatherings.len())
    }

    pub fn have_finalised(&self, ranks: &Ranks) -> bool {
        ranks.iter().all(|rank| self.finalised[rank.index()])
    }

    pub fn finalise(&mut self, ranks: &Ranks) {
        let finalised = Rc::make_mut(&mut self.finalised);
        ranks.iter().for_each(|rank| finalised[rank.index()] = true);
    }

    #[inline]
    pub fn waiting(&self, rank: WorldRank) -> Option<Waiting> {
        self.parked.get(rank.index()).copied().flatten().map(|parking| parking.waiting)
    }

    /// Why that rank's messages on the channel are in doubt, or with `None` any rank's.
    #[inline]
    pub fn taint(&self, side: Side, rank: Option<WorldRank>, channel: Channel) -> Option<DoubtId> {
        let applies = |it: &&Taint| {
            it.side == side && it.channel.overlaps(channel) && rank.is_none_or(|rank| it.ranks[rank.index()])
        };
        self.taints.iter().find(applies).map(|taint| taint.why)
    }

    /// Tells whether that is news.
    pub fn add_taint(&mut self, side: Side, ranks: &[WorldRank], channel: Channel, why: DoubtId) -> bool {
        let is_listed = self.taints.iter().any(|it| (it.side, it.channel) == (side, channel));
        let channel = match self.taints.len() {
            count if is_listed || count < MOST_TAINTS => channel,
            count if count < 2 * MOST_TAINTS => Channel { tag: None, ..channel },
            _ => Channel::ANY,
        };
        let index = self.taints.iter().position(|it| (it.side, it.channel) == (side, channel)).unwrap_or_else(|| {
            self.taints.push(Taint { channel, side, ranks: Rc::new(vec![false; self.finalised.len()]), why });
            self.taints.len() - 1
        });
        let marked = &mut self.taints[index].ranks;
        let is_news = ranks.iter().any(|rank| !marked[rank.index()]);
        if is_news {
            let marked = Rc::make_mut(marked);
            ranks.iter().for_each(|rank| marked[rank.index()] = true);
            self.version += 1;
        }
        is_news
    }

    pub fn why_broken(&self, family: FamilyId) -> Option<DoubtId> {
        self.broken.get(&Some(family)).or(self.broken.get(&None)).copied()
    }

    pub fn why_any_broken(&self) -> Option<DoubtId> {
        self.broken.values().next().copied()
    }

    fn parked_for(&self, waiting: impl Fn(Waiting) -> bool) -> Vec<WorldRank> {
        let ranks = (0..self.parked.len() as u32).map(WorldRank);
        if self.parked_count == 0 {
            Vec::new()
        } else {
            ranks.filter(|&rank| self.waiting(rank).is_some_and(&waiting)).collect()
        }
    }
}

impl Machine<'_> {
    /// The ranks stay in the call, and run it again when they are woken.
    pub(super) fn park(&mut self, it: &Invocation, ranks: &Ranks, waiting: Waiting) {
        let exchange = &mut self.state.exchange;
        exchange.parked.resize(self.space.world, None);
        let parking = Parking { frame: it.group.frame, pc: it.group.pc, function: it.function, waiting };
        ranks.iter().for_each(|rank| exchange.parked[rank.index()] = Some(parking));
        exchange.parked_count += ranks.len();
        self.space.meter.spend_on_lanes(4 * ranks.len());
        self.held.push(ranks.clone());
    }

    /// A rank in a collective goes on after it, and any other looks again.
    pub(super) fn wake(&mut self, mut ranks: Vec<WorldRank>) {
        ranks.sort_unstable();
        ranks.dedup();
        let exchange = &mut self.state.exchange;
        let ranks: Ranks = ranks.into_iter().filter(|&rank| exchange.waiting(rank).is_some()).collect();
        if ranks.is_empty() {
            return;
        }
        let parts = Part::by_lane(&ranks, |lane| exchange.parked[ranks[lane].index()]);
        ranks.iter().for_each(|rank| exchange.parked[rank.index()] = None);
        exchange.parked_count -= ranks.len();
        self.rehearsals.last_mut().into_iter().for_each(|rehearsal| rehearsal.admit(&ranks));
        for (Parking { frame, pc, function, waiting }, part) in parts.into_iter().filter_map(|it| Some((it.0?, it.1))) {
            let (pc, stage) =
                if waiting == Waiting::Collective { (pc + 1, Stage::Fresh) } else { (pc, Stage::Resumed(function)) };
            self.enqueue(Group { ranks: part.ranks, frame, pc, stage, operations: 0 });
        }
    }

    /// Notes that the ranks may send, or take, messages on the channel that are not followed.
    pub(super) fn taint(&mut self, side: Side, ranks: &Ranks, channel: Channel, why: DoubtId) {
        let why = self.space.doubts.number(why);
        let why = self.space.doubts.private(why);
        self.space.doubts.mix_into(&mut self.state.exchange.vagueness, why);
        self.space.meter.spend_on_lanes(ranks.len());
        if side == Side::Receiver {
            // Receives that were posted before have the first pick, and later ones none.
            ranks.iter().for_each(|&rank| self.match_mail(rank));
            if self.state.exchange.add_taint(side, ranks, channel, why) {
                ranks.iter().for_each(|&rank| self.match_mail(rank));
            }
        } else if self.state.exchange.add_taint(side, ranks, channel, why) {
            self.look_for_races(channel);
            self.wake(self.state.exchange.parked_for(|waiting| waiting != Waiting::Collective));
        }
    }

    /// Notes that the family's collectives, or with `None` all, may no longer meet as they are written.
    pub(super) fn break_family(&mut self, family: Option<FamilyId>, why: DoubtId) {
        let exchange = &mut self.state.exchange;
        if exchange.broken.contains_key(&family) || exchange.broken.contains_key(&None) {
            return;
        }
        let why = self.space.doubts.number(why);
        exchange.broken.insert(family, self.space.doubts.private(why));
        exchange.version += 1;
    }

    /// The ranks may have done anything with MPI.
    pub fn doubt_mail(&mut self, ranks: &Ranks, why: DoubtId) {
        self.taint(Side::Sender, ranks, Channel::ANY, why);
        self.taint(Side::Receiver, ranks, Channel::ANY, why);
        self.break_family(None, why);
    }

    /// Once a rank may have ended, no message and no collective is certain.
    pub fn doubt_all_mail(&mut self) {
        if let Some(why) = self.state.may_have_ended {
            self.doubt_mail(&self.everyone.clone(), why);
        }
    }

    /// Called when no rank can go on. Tells whether some can now.
    pub fn unblock(&mut self) -> bool {
        if self.state.exchange.parked_count == 0 || self.rehearsals.last().is_some_and(|it| it.is_complete()) {
            return false;
        }
        self.space.meter.spend_on_lanes(2 * self.space.world);
        let receiving = self.state.exchange.parked_for(|waiting| waiting != Waiting::Collective);
        if self.disband_gatherings(false) || self.decide_wildcards(&receiving) {
            return true;
        }
        let polling = self.state.exchange.parked_for(|waiting| waiting == Waiting::Poll);
        if !polling.is_empty() {
            let why = self.space.doubts.because(Reason::new("it depends on when a message arrives", None));
            self.abandon_open_receives(&polling.iter().copied().collect(), why);
            self.wake(polling);
            return true;
        }
        if self.disband_gatherings(true) {
            return true;
        }
        self.rehearsals.is_empty() && self.end_deadlock()
    }

    /// Reports the deadlock, and lets the ranks go on as if unknown messages had come.
    fn end_deadlock(&mut self) -> bool {
        let stuck = self.state.exchange.parked_for(|_| true);
        let place = |rank: &WorldRank| {
            let parking = self.state.exchange.parked[rank.index()]?;
            let Op::Call(call) = &self.state.frames[parking.frame].code.ops[parking.pc as usize] else { return None };
            Some((call.span, parking.function))
        };
        let mut places: Vec<(_, WorldRank, usize)> = Vec::new();
        for (place, &rank) in stuck.iter().filter_map(|rank| Some((place(rank)?, rank))) {
            match places.iter_mut().find(|known| known.0 == place) {
                Some(known) => known.2 += 1,
                None => places.push((place, rank, 1)),
            }
        }
        let Some(&((span, _), ..)) = places.first() else { return false };
        let sources = &self.program.sources;
        let warning = Diagnostic::warning("deadlock: these ranks wait for ever, however much MPI buffers")
            .at(sources.position(span));
        let warning = places.iter().take(8).fold(warning, |warning, &((span, function), rank, count)| {
            let who = if count == 1 {
                format!("rank {rank} waits")
            } else {
                format!("rank {rank} and {} more wait", count - 1)
            };
            warning.with_note(format!("{who} in `{}` at {}", self.program[function].name, sources.position(span)))
        });
        self.log.report(warning.with_note("the numbers are those of a run in which these calls return"));
        let why = self.space.doubts.because(Reason::new("the ranks deadlock here", Some(span)));
        self.doubt_mail(&self.everyone.clone(), why);
        self.disband_gatherings(false);
        true
    }
}
