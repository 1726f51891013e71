//! The channels on which it is not certain which message a receive takes, and the communicators whose collectives may
//! not meet as they are written.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::evaluate::mpi::communicator::FamilyId;
use crate::evaluate::values::{DoubtId, Doubts};
use crate::mpi::CollectiveOp;
use crate::traffic::WorldRank;

/// Beyond this many doubted channels, tags are no longer told apart.
const MOST_TAINTS: usize = 48;

/// Messages by their context and tag. `None` stands for any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
pub enum MessageEnd {
    Sender,
    Receiver,
}

/// These ranks may have sent, or taken, messages on the channel that the mailboxes do not show.
#[derive(Clone)]
struct Taint {
    channel: Channel,
    side: MessageEnd,
    ranks: Rc<Vec<bool>>,
    why: DoubtId,
}

#[derive(Clone, Default)]
pub struct Channels {
    world: usize,
    taints: Vec<Taint>,
    /// The families, or with `None` all, whose collectives may not meet as they are written.
    broken: BTreeMap<Option<FamilyId>, DoubtId>,
    /// The operations of which that holds, in families whose other collectives still meet.
    doubted_collectives: Vec<((FamilyId, CollectiveOp), DoubtId)>,
    version: u64,
    vagueness: Option<DoubtId>,
}

impl Channels {
    pub fn new(world: usize) -> Channels {
        Channels { world, ..Channels::default() }
    }

    /// Counts the changes to what is doubted.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Why that rank's messages on the channel are in doubt, or with `None` any rank's.
    #[inline]
    pub fn why_tainted(&self, side: MessageEnd, rank: Option<WorldRank>, channel: Channel) -> Option<DoubtId> {
        let applies = |it: &&Taint| {
            it.side == side && it.channel.overlaps(channel) && rank.is_none_or(|rank| it.ranks[rank.index()])
        };
        self.taints.iter().find(applies).map(|taint| taint.why)
    }

    /// Tells whether that is news.
    pub fn add_taint(&mut self, side: MessageEnd, ranks: &[WorldRank], channel: Channel, why: DoubtId) -> bool {
        let is_listed = self.taints.iter().any(|it| (it.side, it.channel) == (side, channel));
        let channel = match self.taints.len() {
            count if is_listed || count < MOST_TAINTS => channel,
            count if count < 2 * MOST_TAINTS => Channel { tag: None, ..channel },
            _ => Channel::ANY,
        };
        let index = self.taints.iter().position(|it| (it.side, it.channel) == (side, channel)).unwrap_or_else(|| {
            self.taints.push(Taint { channel, side, ranks: Rc::new(vec![false; self.world]), why });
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

    /// Notes that the family's collectives, or with `None` all, may no longer meet as they are written.
    pub fn break_family(&mut self, doubts: &mut Doubts, family: Option<FamilyId>, why: DoubtId) {
        if !self.broken.contains_key(&family) && !self.broken.contains_key(&None) {
            self.broken.insert(family, doubts.bare(why));
            self.version += 1;
        }
    }

    pub fn why_collective_doubted(&self, family: FamilyId, op: CollectiveOp) -> Option<DoubtId> {
        self.doubted_collectives.iter().find(|it| it.0 == (family, op)).map(|it| it.1)
    }

    /// The family's members may have made any number of such calls. A collective meets only its own kind, so the
    /// others meet as they are written.
    pub fn doubt_collective(&mut self, family: FamilyId, op: CollectiveOp, why: DoubtId) {
        if self.why_collective_doubted(family, op).is_none() {
            self.doubted_collectives.push(((family, op), why));
            self.version += 1;
        }
    }

    /// Why the status of a receive that is not followed is unknown.
    pub fn vagueness(&self) -> Option<DoubtId> {
        self.vagueness
    }

    pub fn note_vague(&mut self, doubts: &mut Doubts, why: DoubtId) {
        doubts.mix_into(&mut self.vagueness, why);
    }
}
