//! Each rank's messages and posted receives, and MPI's rules for matching them.

use std::collections::VecDeque;
use std::rc::Rc;

use super::channels::{Channel, Channels, MessageEnd};
use super::races::RaceWatches;
use crate::evaluate::execution::Lessons;
use crate::evaluate::memory::Meter;
use crate::evaluate::mpi::communicator::FamilyId;
use crate::evaluate::mpi::data::{Buffer, Payload};
use crate::evaluate::values::{DoubtId, Value};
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
pub enum Receipt {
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
    pub outcome: Receipt,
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
        matches!(self.outcome, Receipt::Open)
    }
}

#[derive(Clone, Default)]
struct Mailbox {
    letters: VecDeque<Letter>,
    receives: VecDeque<Pending>,
}

pub struct Mailboxes {
    boxes: Vec<Mailbox>,
    watches: RaceWatches,
    /// The ranks with a receive that was waited for on one path of an unknown branch.
    doubted: Vec<Ranks>,
}

/// The mailboxes that are not empty.
pub struct SavedMail(Vec<(usize, Mailbox)>, RaceWatches);

/// A rank's first receive from any source that has a message.
pub struct Wildcard {
    pub rank: WorldRank,
    pub receive: Pending,
    pub sender: WorldRank,
    /// Whether another sender has a message for it too.
    pub has_rival: bool,
    index: usize,
    letter: usize,
}

impl Mailboxes {
    pub fn new(world: usize) -> Mailboxes {
        Mailboxes { boxes: vec![Mailbox::default(); world], watches: Default::default(), doubted: Vec::new() }
    }

    fn filled(&self) -> impl Iterator<Item = (usize, &Mailbox)> {
        self.boxes.iter().enumerate().filter(|it| !it.1.letters.is_empty() || !it.1.receives.is_empty())
    }

    pub fn holds(&self, rank: WorldRank, channel: Channel) -> bool {
        self.boxes[rank.index()].letters.iter().any(|letter| letter.channel().overlaps(channel))
    }

    pub fn count(&self) -> usize {
        self.boxes.iter().map(|mailbox| mailbox.letters.len() + mailbox.receives.len()).sum()
    }

    pub fn may_race(&self) -> bool {
        !self.watches.is_empty()
    }

    pub fn save(&self) -> SavedMail {
        SavedMail(self.filled().map(|(rank, mailbox)| (rank, mailbox.clone())).collect(), self.watches.clone())
    }

    pub fn restore(&mut self, saved: &SavedMail) {
        for mailbox in &mut self.boxes {
            mailbox.letters.clear();
            mailbox.receives.clear();
        }
        self.watches = saved.1.clone();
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

    /// Tells whether the letter is kept. On a doubted channel it is not.
    #[inline]
    pub fn post_letter(
        &mut self,
        receiver: WorldRank,
        letter: Letter,
        channels: &Channels,
        lessons: &mut Lessons,
    ) -> bool {
        let channel = letter.channel();
        self.watches.note_message(letter.sender, receiver, channel, lessons);
        let tainted = channels.why_tainted(MessageEnd::Sender, Some(letter.sender), channel);
        if tainted.or_else(|| channels.why_tainted(MessageEnd::Receiver, Some(receiver), channel)).is_some() {
            return false;
        }
        self.boxes[receiver.index()].letters.push_back(letter);
        true
    }

    #[inline]
    pub fn post_receive(&mut self, rank: WorldRank, receive: Pending) {
        self.boxes[rank.index()].receives.push_back(receive);
    }

    #[inline]
    pub fn receives(&self, rank: WorldRank) -> impl Iterator<Item = &Pending> {
        self.boxes[rank.index()].receives.iter()
    }

    #[inline]
    pub fn take_receive(&mut self, rank: WorldRank, request: u32) -> Option<Pending> {
        let receives = &mut self.boxes[rank.index()].receives;
        let index = receives.iter().position(|receive| receive.request == request && receive.is_followed)?;
        if index == 0 { receives.pop_front() } else { receives.remove(index) }
    }

    /// A later message on the channel voids the pass, unless it is from that sender.
    pub fn watch(&mut self, rank: WorldRank, channel: Channel, sender: Option<WorldRank>, instruction: InstructionId) {
        self.watches.add(rank, channel, sender, instruction);
    }

    /// All ranks have met in a collective that none left before all had come.
    pub fn note_barrier(&mut self) {
        self.watches = RaceWatches::default();
    }

    /// Messages that are not followed may have raced with those that wildcard receives took.
    pub fn look_for_races(&self, channel: Channel, lessons: &mut Lessons) {
        self.watches.note_unfollowed(channel, lessons);
    }

    pub fn wildcard(&self, rank: WorldRank) -> Option<Wildcard> {
        let Mailbox { letters, receives } = &self.boxes[rank.index()];
        receives.iter().enumerate().filter(|it| it.1.is_open() && it.1.sender.is_none()).find_map(|(index, receive)| {
            let letter = letters.iter().position(|letter| receive.accepts(letter))?;
            let sender = letters[letter].sender;
            let has_rival = letters.iter().any(|letter| letter.sender != sender && receive.accepts(letter));
            Some(Wildcard { rank, receive: receive.clone(), sender, has_rival, index, letter })
        })
    }

    /// The same receive with each sender that has a message for it, in the order in which those came.
    pub fn rivals(&self, it: &Wildcard) -> Vec<Wildcard> {
        let (letters, mut seen) = (&self.boxes[it.rank.index()].letters, rustc_hash::FxHashSet::default());
        let first =
            letters.iter().enumerate().filter(|(_, letter)| it.receive.accepts(letter) && seen.insert(letter.sender));
        first
            .map(|(letter, found)| Wildcard { receive: it.receive.clone(), sender: found.sender, letter, ..*it })
            .collect()
    }

    /// Whether a message from that sender, or with `None` from any, waits for the rank.
    pub fn has_letter(&self, rank: WorldRank, sender: Option<WorldRank>, channel: Channel) -> bool {
        let is_meant =
            |letter: &Letter| sender.is_none_or(|it| it == letter.sender) && letter.channel().overlaps(channel);
        self.boxes[rank.index()].letters.iter().any(is_meant)
    }

    /// Gives the receive its message, unless there is a doubt.
    pub fn settle(&mut self, it: &Wildcard, doubt: Option<DoubtId>) {
        let Mailbox { letters, receives } = &mut self.boxes[it.rank.index()];
        receives[it.index].outcome =
            doubt.map_or_else(|| Receipt::Matched(take(letters, it.letter, &it.receive)), Receipt::Unknown);
    }

    /// Stops following the ranks' receives that `which` accepts, and gives them with their lanes. Unless that is for
    /// good, they are only marked, for [`Mailboxes::take_doubted`].
    pub fn unfollow(
        &mut self,
        ranks: &Ranks,
        is_for_good: bool,
        which: &dyn Fn(&Pending) -> bool,
    ) -> Vec<(Rc<Post>, Vec<u32>)> {
        let mut posts: Vec<(Rc<Post>, Vec<u32>)> = Vec::new();
        for rank in ranks.iter() {
            let receives = &mut self.boxes[rank.index()].receives;
            for receive in receives.iter_mut().filter(|receive| receive.is_followed && which(receive)) {
                (receive.is_followed, receive.is_doubted) = (!is_for_good, true);
                match posts.iter_mut().rev().take(64).find(|known| Rc::ptr_eq(&known.0, &receive.post)) {
                    Some(known) => known.1.push(receive.lane),
                    None => posts.push((receive.post.clone(), vec![receive.lane])),
                }
            }
            receives.retain(|receive| receive.is_followed || receive.is_open() && receive.post.buffer.is_some());
        }
        self.doubted.extend((!is_for_good && !posts.is_empty()).then(|| ranks.clone()));
        posts
    }

    pub fn take_doubted(&mut self) -> Vec<Ranks> {
        std::mem::take(&mut self.doubted)
    }

    /// Gives each open receive of the rank its message, in the order in which they were posted.
    pub fn match_mail(&mut self, rank: WorldRank, channels: &mut Channels, meter: &mut Meter) {
        let Mailbox { letters, receives } = &mut self.boxes[rank.index()];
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
            let doubt = channels.why_tainted(MessageEnd::Receiver, Some(rank), channel);
            if let Some(why) = doubt.or_else(|| {
                if is_first { None } else { channels.why_tainted(MessageEnd::Sender, receive.sender, channel) }
            }) {
                if receive.post.buffer.is_some() && (receive.sender.is_none() || receive.tag.is_none()) {
                    channels.add_taint(MessageEnd::Receiver, &[rank], channel, why);
                }
                receives[index].outcome = Receipt::Unknown(why);
            } else if receive.sender.is_none() {
                has_open_wildcard = true;
            } else if let Some(found) = found {
                let is_claimed = |earlier: &Pending| earlier.is_open() && earlier.accepts(&letters[found]);
                if !has_open_wildcard || !receives.range(..index).any(is_claimed) {
                    receives[index].outcome = Receipt::Matched(take(letters, found, receive));
                }
            }
        }
        if has_unfollowed {
            receives.retain(|receive| receive.is_followed || receive.is_open());
        }
        if channels.why_tainted(MessageEnd::Receiver, Some(rank), Channel::ANY).is_some() {
            letters.retain(|letter| channels.why_tainted(MessageEnd::Receiver, Some(rank), letter.channel()).is_none());
        }
        meter.work += 4 + (receives.len() + looked) as u64 / 2;
    }
}

/// A probe leaves the letter where it is.
#[inline]
fn take(letters: &mut VecDeque<Letter>, index: usize, receive: &Pending) -> Letter {
    let taken =
        receive.post.buffer.as_ref().and_then(|_| if index == 0 { letters.pop_front() } else { letters.remove(index) });
    taken.unwrap_or_else(|| letters[index].clone())
}
