//! Each rank's messages and posted receives, and MPI's rules for matching them.
//!
//! A receive from any source is matched only when no rank can go on and a single sender has a message for it. It is
//! then watched: if another sender turns out to have had a chance, the pass is void, and the next leaves that receive
//! unknown, unless `serve` can show that the order does not matter.

use std::collections::VecDeque;
use std::rc::Rc;

use super::buffer::{Buffer, Payload};
use super::communicator::FamilyId;
use super::exchange::{Channel, Side, Waiting};
use crate::evaluate::doubt::{DoubtId, Reason, Shortcut};
use crate::evaluate::machine::Machine;
use crate::evaluate::refine::Lessons;
use crate::evaluate::value::{Part, Value};
use crate::ir::{InstructionId, Span};
use crate::traffic::{Ranks, WorldRank};

/// The messages of one send by a group.
pub struct Parcel {
    pub family: FamilyId,
    pub tag: Value,
    pub bytes: Value,
    /// The senders' ranks in the communicator.
    pub source: Value,
    pub payload: Payload,
}

#[derive(Clone)]
pub struct Letter {
    pub parcel: Rc<Parcel>,
    pub lane: u32,
    pub sender: WorldRank,
}

impl Letter {
    #[inline]
    fn channel(&self) -> Channel {
        Channel { family: Some(self.parcel.family), tag: Some(self.parcel.tag.at(self.lane as usize).bits as i32) }
    }
}

/// One receive by a group, or a probe if it has no buffer.
pub struct Post {
    pub ranks: Ranks,
    pub family: FamilyId,
    pub buffer: Option<Buffer>,
    pub instruction: InstructionId,
    pub span: Span,
    /// Its request stands for a send too.
    pub is_paired: bool,
}

#[derive(Clone)]
pub enum Outcome {
    Open,
    Matched(Letter),
    /// It is from `MPI_PROC_NULL`.
    Empty,
    Unknown(DoubtId),
}

/// One rank's receive.
#[derive(Clone)]
pub struct Pending {
    pub post: Rc<Post>,
    pub lane: u32,
    pub request: u32,
    /// `None` for any.
    pub sender: Option<WorldRank>,
    pub tag: Option<i32>,
    pub outcome: Outcome,
    /// Once it is not, its buffer has been made unknown, and it only stays to take its message.
    pub is_followed: bool,
    pub is_doubted: bool,
}

impl Pending {
    pub fn channel(&self) -> Channel {
        Channel { family: Some(self.post.family), tag: self.tag }
    }

    #[inline]
    fn accepts(&self, letter: &Letter) -> bool {
        self.sender.is_none_or(|sender| sender == letter.sender) && self.channel().overlaps(letter.channel())
    }

    pub fn is_open(&self) -> bool {
        matches!(self.outcome, Outcome::Open)
    }
}

#[derive(Clone, Default)]
pub struct Mailbox {
    letters: VecDeque<Letter>,
    pub receives: VecDeque<Pending>,
}

/// A wildcard receive that was matched with the only sender in sight, or with none a loop that served all in sight.
#[derive(Clone, Copy, PartialEq)]
struct Watch {
    channel: Channel,
    sender: Option<WorldRank>,
    instruction: InstructionId,
}

impl Watch {
    /// Another message could have come first.
    fn trip(&self, lessons: &mut Lessons) {
        let learnt = if self.sender.is_some() { &mut lessons.racing } else { &mut lessons.ordered };
        lessons.is_pass_void |= learnt.insert(self.instruction);
    }
}

pub struct Mailboxes {
    pub boxes: Vec<Mailbox>,
    /// By receiver. They last until the barrier after the one that `watched_since` counts.
    watches: rustc_hash::FxHashMap<WorldRank, Vec<Watch>>,
    watched_since: u64,
}

/// The mailboxes that are not empty.
pub struct SavedMail(Vec<(usize, Mailbox)>);

impl Mailboxes {
    pub fn new(world: usize) -> Mailboxes {
        Mailboxes { boxes: vec![Mailbox::default(); world], watches: Default::default(), watched_since: 0 }
    }

    fn filled(&self) -> impl Iterator<Item = (usize, &Mailbox)> {
        self.boxes.iter().enumerate().filter(|it| !it.1.letters.is_empty() || !it.1.receives.is_empty())
    }

    pub fn holds(&self, rank: WorldRank, channel: Channel) -> bool {
        self.boxes[rank.index()].letters.iter().any(|letter| letter.channel().overlaps(channel))
    }

    fn watch(&mut self, rank: WorldRank, watch: Watch, barriers: u64) {
        if self.watched_since != barriers {
            (self.watched_since, self.watches) = (barriers, Default::default());
        }
        let watches = self.watches.entry(rank).or_default();
        if !watches.contains(&watch) {
            watches.push(watch);
        }
    }

    pub fn count(&self) -> usize {
        self.boxes.iter().map(|mailbox| mailbox.letters.len() + mailbox.receives.len()).sum()
    }

    pub fn save(&self) -> SavedMail {
        SavedMail(self.filled().map(|(rank, mailbox)| (rank, mailbox.clone())).collect())
    }

    pub fn restore(&mut self, saved: &SavedMail) {
        for mailbox in &mut self.boxes {
            mailbox.letters.clear();
            mailbox.receives.clear();
        }
        saved.0.iter().for_each(|(rank, mailbox)| self.boxes[*rank] = mailbox.clone());
    }

    pub fn is_as(&self, saved: &SavedMail) -> bool {
        let contents = |(rank, mailbox): (usize, &Mailbox)| {
            let letters = mailbox.letters.iter().map(|letter| (Rc::as_ptr(&letter.parcel) as usize, letter.lane));
            let receives = mailbox.receives.iter().map(|it| (Rc::as_ptr(&it.post) as usize, u32::from(it.is_followed)));
            (rank, letters.chain(receives).collect::<Vec<_>>())
        };
        self.filled().map(contents).eq(saved.0.iter().map(|(rank, mailbox)| contents((*rank, mailbox))))
    }
}

impl Machine<'_> {
    /// Tells whether the receiver should be woken.
    #[inline]
    pub(super) fn post_letter(&mut self, receiver: WorldRank, letter: Letter) -> bool {
        let (exchange, channel) = (&self.state.exchange, letter.channel());
        if !self.mailboxes.watches.is_empty() && self.mailboxes.watched_since == exchange.barriers {
            let watches = self.mailboxes.watches.get(&receiver).into_iter().flatten();
            for watch in watches.filter(|watch| watch.sender != Some(letter.sender) && watch.channel.overlaps(channel))
            {
                watch.trip(self.lessons);
            }
        }
        let tainted = exchange.taint(Side::Sender, Some(letter.sender), channel);
        if tainted.or_else(|| exchange.taint(Side::Receiver, Some(receiver), channel)).is_some() {
            return false;
        }
        self.mailboxes.boxes[receiver.index()].letters.push_back(letter);
        exchange.waiting(receiver).is_some_and(|waiting| waiting != Waiting::Collective)
    }

    /// Messages that are not followed may have raced with those that wildcard receives took.
    pub(super) fn look_for_races(&mut self, channel: Channel) {
        let is_current = self.mailboxes.watched_since == self.state.exchange.barriers;
        for watch in
            self.mailboxes.watches.values().flatten().filter(|watch| is_current && watch.channel.overlaps(channel))
        {
            watch.trip(self.lessons);
        }
    }

    /// Gives each open receive of the rank its message, in the order in which they were posted.
    pub(super) fn match_mail(&mut self, rank: WorldRank) {
        let (Mailbox { letters, receives }, exchange) =
            (&mut self.mailboxes.boxes[rank.index()], &mut self.state.exchange);
        let (mut has_open_wildcard, mut has_unfollowed, mut looked) = (false, false, 0);
        for index in 0..receives.len() {
            let receive = &receives[index];
            has_unfollowed |= !receive.is_followed;
            if !receive.is_open() {
                continue;
            }
            let channel = receive.channel();
            let found = letters.iter().position(|letter| receive.accepts(letter));
            looked += found.unwrap_or(letters.len());
            // A doubted sender's letters come before those that are not shown, but only on one tag.
            let is_first = found.is_some() && receive.sender.is_some() && receive.tag.is_some();
            let doubt = exchange.taint(Side::Receiver, Some(rank), channel);
            if let Some(why) =
                doubt.or_else(|| if is_first { None } else { exchange.taint(Side::Sender, receive.sender, channel) })
            {
                if receive.post.buffer.is_some() && (receive.sender.is_none() || receive.tag.is_none()) {
                    exchange.add_taint(Side::Receiver, &[rank], channel, why);
                }
                receives[index].outcome = Outcome::Unknown(why);
            } else if receive.sender.is_none() {
                has_open_wildcard = true;
            } else if let Some(found) = found {
                let is_claimed = |earlier: &Pending| earlier.is_open() && earlier.accepts(&letters[found]);
                if !has_open_wildcard || !receives.range(..index).any(is_claimed) {
                    receives[index].outcome = Outcome::Matched(take(letters, found, receive));
                }
            }
        }
        if has_unfollowed {
            receives.retain(|receive| receive.is_followed || receive.is_open());
        }
        if exchange.taint(Side::Receiver, Some(rank), Channel::ANY).is_some() {
            letters.retain(|letter| exchange.taint(Side::Receiver, Some(rank), letter.channel()).is_none());
        }
        self.space.meter.work += 4 + (receives.len() + looked) as u64 / 2;
    }

    /// Settles, for each of these waiting ranks, the first wildcard receive that has a message. Tells whether there was any.
    pub(super) fn decide_wildcards(&mut self, ranks: &[WorldRank]) -> bool {
        let candidate = |&rank: &WorldRank| {
            let Mailbox { letters, receives } = &self.mailboxes.boxes[rank.index()];
            let mut wildcards = receives.iter().enumerate().filter(|it| it.1.is_open() && it.1.sender.is_none());
            wildcards.find_map(|(index, receive)| {
                Some((rank, index, letters.iter().position(|letter| receive.accepts(letter))?))
            })
        };
        let candidates: Vec<(WorldRank, usize, usize)> = ranks.iter().filter_map(candidate).collect();
        let others_are_held = candidates.len() == 1
            && self.services.is_empty()
            && ranks.iter().all(|&rank| self.state.exchange.waiting(rank) == Some(Waiting::Message))
            && self.collectives_wait_for(candidates[0].0);
        for &(rank, index, found) in &candidates {
            let Mailbox { letters, receives } = &self.mailboxes.boxes[rank.index()];
            let (receive, sender) = (receives[index].clone(), letters[found].sender);
            let (channel, instruction) = (receive.channel(), receive.post.instruction);
            let has_rival = || letters.iter().any(|letter| letter.sender != sender && receive.accepts(letter));
            let is_served = self.services.contains_key(&rank);
            let is_race = !is_served && (has_rival() || self.lessons.racing.contains(&instruction));
            if is_race && let Some(why) = self.race(rank, &receive, !others_are_held) {
                self.mailboxes.boxes[rank.index()].receives[index].outcome = Outcome::Unknown(why);
                continue;
            }
            if !is_race && !is_served && !others_are_held {
                let watch = Watch { channel, sender: Some(sender), instruction };
                self.mailboxes.watch(rank, watch, self.state.exchange.barriers);
            }
            let Mailbox { letters, receives } = &mut self.mailboxes.boxes[rank.index()];
            receives[index].outcome = Outcome::Matched(take(letters, found, &receive));
        }
        self.wake(candidates.iter().map(|candidate| candidate.0).collect());
        !candidates.is_empty()
    }

    /// Several senders may reach the receive first. Gives its doubt, or starts to serve them in one order.
    fn race(&mut self, rank: WorldRank, receive: &Pending, is_exposed: bool) -> Option<DoubtId> {
        let reason = Reason::new("this call may get a message from more than one rank", Some(receive.post.span));
        let (mut why, instruction) = (self.space.doubts.because(reason), receive.post.instruction);
        if !self.lessons.ordered.contains(&instruction) && self.serving_loop(rank, instruction).is_some() {
            if self.is_asked_for(Shortcut::Order(instruction)) && self.rehearsals.is_empty() {
                self.start_service(rank, receive, why, is_exposed);
                return None;
            }
            why = self.space.doubts.with_shortcut(why, Shortcut::Order(instruction));
        }
        self.space.doubts.mix_into(&mut self.state.exchange.vagueness, why);
        if receive.post.buffer.is_some() {
            self.state.exchange.add_taint(Side::Receiver, &[rank], receive.channel(), why);
        }
        Some(why)
    }

    pub(super) fn watch_after_service(&mut self, rank: WorldRank, channel: Channel, instruction: InstructionId) {
        self.mailboxes.watch(rank, Watch { channel, sender: None, instruction }, self.state.exchange.barriers);
    }

    /// Stops following the ranks' receives that `which` accepts: their buffers become unknown. Outside unknown branches that
    /// is final; inside one, it is done again for all paths when the branch is over.
    pub(super) fn spoil_receives(&mut self, ranks: &Ranks, why: DoubtId, which: impl Fn(&Pending) -> bool) {
        let is_for_good = self.scopes.is_empty();
        let mut posts: Vec<(Rc<Post>, Vec<u32>)> = Vec::new();
        self.space.meter.spend_on_lanes(ranks.len());
        for rank in ranks.iter() {
            let receives = &mut self.mailboxes.boxes[rank.index()].receives;
            for receive in receives.iter_mut().filter(|receive| receive.is_followed && which(receive)) {
                (receive.is_followed, receive.is_doubted) = (!is_for_good, true);
                match posts.iter_mut().rev().take(64).find(|known| Rc::ptr_eq(&known.0, &receive.post)) {
                    Some(known) => known.1.push(receive.lane),
                    None => posts.push((receive.post.clone(), vec![receive.lane])),
                }
            }
            receives.retain(|receive| receive.is_followed || receive.is_open() && receive.post.buffer.is_some());
        }
        if !posts.is_empty() {
            let why = self.space.doubts.number(why);
            let why = self.space.doubts.private(why);
            self.space.doubts.mix_into(&mut self.state.exchange.vagueness, why);
            self.state.exchange.doubted.extend((!is_for_good).then(|| ranks.clone()));
            for (post, lanes) in posts {
                let part = Part::of_lanes(&post.ranks, lanes);
                post.buffer.iter().for_each(|buffer| self.spoil_buffer(&part.ranks, &buffer.of(&part), why));
            }
        }
    }

    pub fn abandon_receives(&mut self, ranks: &Ranks, why: DoubtId) {
        self.spoil_receives(ranks, why, |_| true);
    }

    pub(super) fn abandon_open_receives(&mut self, ranks: &Ranks, why: DoubtId) {
        self.spoil_receives(ranks, why, Pending::is_open);
    }

    /// At the end of an unknown branch, gives up the receives that some of its paths waited for.
    pub fn settle_doubted_receives(&mut self) {
        for ranks in std::mem::take(&mut self.state.exchange.doubted) {
            let why = self.state.exchange.vagueness.unwrap_or(self.space.doubts.undefined);
            self.spoil_receives(&ranks, why, |receive| receive.is_doubted);
        }
    }
}

/// A probe leaves the letter where it is.
#[inline]
fn take(letters: &mut VecDeque<Letter>, index: usize, receive: &Pending) -> Letter {
    let taken =
        receive.post.buffer.as_ref().and_then(|_| if index == 0 { letters.pop_front() } else { letters.remove(index) });
    taken.unwrap_or_else(|| letters[index].clone())
}
