//! Wildcard receives that have been matched, and that a later message would show to have been in a race.

use rustc_hash::FxHashMap;

use super::channels::Channel;
use crate::evaluate::execution::Lessons;
use crate::ir::InstructionId;
use crate::traffic::WorldRank;

/// One call's receives on a channel.
#[derive(Clone)]
struct RaceWatch {
    instruction: InstructionId,
    /// Whether they were those of a loop that served all senders in sight, rather than matched with the only one.
    is_served: bool,
    /// For each receiver, the one sender whose later messages are harmless, if there is one.
    senders: FxHashMap<WorldRank, Option<WorldRank>>,
}

impl RaceWatch {
    /// Another message could have come first.
    fn trip(&self, lessons: &mut Lessons) {
        if self.is_served { lessons.note_order_matters(self.instruction) } else { lessons.note_race(self.instruction) }
    }
}

/// They last until the next barrier.
#[derive(Clone, Default)]
pub struct RaceWatches(FxHashMap<Channel, Vec<RaceWatch>>);

impl RaceWatches {
    pub fn add(&mut self, rank: WorldRank, channel: Channel, sender: Option<WorldRank>, instruction: InstructionId) {
        let (watches, is_served) = (self.0.entry(channel).or_default(), sender.is_none());
        let place = watches.iter().position(|it| (it.instruction, it.is_served) == (instruction, is_served));
        let place = place.unwrap_or_else(|| {
            watches.push(RaceWatch { instruction, is_served, senders: FxHashMap::default() });
            watches.len() - 1
        });
        let known = watches[place].senders.entry(rank).or_insert(sender);
        *known = sender.filter(|_| *known == sender);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The channel names a family and a tag.
    #[inline]
    pub fn note_message(&self, sender: WorldRank, receiver: WorldRank, channel: Channel, lessons: &mut Lessons) {
        if self.0.is_empty() {
            return;
        }
        let Channel { family, tag } = channel;
        let wider =
            [(family, tag), (family, None), (None, tag), (None, None)].map(|(family, tag)| Channel { family, tag });
        for watch in wider.iter().filter_map(|channel| self.0.get(channel)).flatten() {
            if watch.senders.get(&receiver).is_some_and(|&harmless| harmless != Some(sender)) {
                watch.trip(lessons);
            }
        }
    }

    /// Messages that are not followed may be on the channel.
    pub fn note_unfollowed(&self, channel: Channel, lessons: &mut Lessons) {
        self.0.iter().filter(|it| it.0.overlaps(channel)).flat_map(|it| it.1).for_each(|watch| watch.trip(lessons));
    }
}
