//! Which accesses through unknown pointers may meet, and which integers such a pointer led to before a scope's writes.

use smallvec::SmallVec;

use super::{ObjectKind, Space};
use crate::evaluate::values::{DoubtId, Offsets, Shape, Target, Word};
use crate::traffic::{Ranks, WorldRank};

/// Enough for all neighbours in three dimensions, on each level of a hierarchy.
const MOST_RANK_CHOICES: usize = 512;

/// A few integers for each rank of the run, in order.
pub struct RankChoices(Vec<SmallVec<[i64; 2]>>);

impl RankChoices {
    pub fn new(space: &mut Space) -> RankChoices {
        space.meter.spend_on_lanes(space.world);
        RankChoices(vec![SmallVec::new(); space.world])
    }

    pub fn of(&self, rank: WorldRank) -> &[i64] {
        &self.0[rank.index()]
    }

    /// `None` if they are no longer few.
    pub fn add(&mut self, rank: WorldRank, value: i64) -> Option<()> {
        let values = &mut self.0[rank.index()];
        values.binary_search(&value).err().into_iter().for_each(|place| values.insert(place, value));
        (values.len() <= MOST_RANK_CHOICES).then_some(())
    }
}

impl Space {
    /// Keeps a write to that many bytes at any of those places, if writes are being noted.
    #[inline]
    pub(super) fn note_vague_write(&mut self, target: Target, reach: Offsets, size: u64) {
        self.vague_writes.iter_mut().for_each(|writes| _ = writes.insert((target, reach, size)));
    }

    fn may_share_objects(&self, one: Target, other: Target) -> bool {
        match (one, other) {
            (Target::Object(id), Target::Class(class)) | (Target::Class(class), Target::Object(id)) => {
                self.memory[id].kind == ObjectKind::Heap(class)
            }
            _ => one == other,
        }
    }

    fn may_touch(&self, (pointer, bytes): (DoubtId, u8), (target, reach, size): (Target, Offsets, u64)) -> bool {
        let meets = |it: &(Target, Offsets)| {
            self.may_share_objects(it.0, target) && it.1.may_overlap(bytes.into(), reach, size)
        };
        self.doubts.targets(pointer).iter().any(meets)
    }

    /// Of two accesses, each to that many bytes at a pointer.
    pub fn may_overlap(&self, one: (DoubtId, u8), (other, bytes): (DoubtId, u8)) -> bool {
        self.doubts.targets(other).iter().any(|&(target, reach)| self.may_touch(one, (target, reach, bytes.into())))
    }

    /// Whether a write that has been noted may touch the bytes at the pointer.
    pub fn may_be_written_vaguely(&self, pointer: DoubtId, bytes: u8) -> bool {
        self.vague_writes.iter().flatten().any(|&write| self.may_touch((pointer, bytes), write))
    }

    pub fn is_aligned(&self, pointer: DoubtId, bytes: u8) -> bool {
        self.doubts.targets(pointer).iter().all(|it| it.1.is_aligned(bytes.into()))
    }

    /// Adds the integers that the ranks had at the pointer when the journal's innermost level was opened. An error has the
    /// doubt of one that is unknown, if that is its cause. A program does not use what it has never stored.
    pub fn add_earlier_integers(
        &mut self,
        ranks: &Ranks,
        pointer: DoubtId,
        shape: Shape,
        found: &mut RankChoices,
    ) -> Result<(), Option<DoubtId>> {
        let (targets, size) = (self.doubts.targets(pointer), shape.bytes());
        (!targets.is_empty() && self.is_aligned(pointer, size)).then_some(()).ok_or(None)?;
        for &(target, reach) in targets.iter() {
            (target != Target::Outside).then_some(()).ok_or(None)?;
            for id in self.memory.members(target) {
                self.note_access(id);
                let content = self.memory.earlier().get(&id).unwrap_or(&self.memory[id].content).clone();
                let is_blank = |word: &Word| matches!(word, Word::Same(it) if self.doubts.is_never_set(*it, 8));
                let mut is_all_blank = true;
                content.runs(0..content.capacity(), |_, word| is_all_blank &= is_blank(word));
                if is_all_blank {
                    continue;
                }
                for offset in reach.aligned(size.into(), self.memory[id].bytes).ok_or(None)? {
                    let words = content.word(offset as u64 / 8).ok_or(None)?.read(ranks);
                    let raw = words.map(|word| self.doubts.extract(word, offset as u8 % 8, size));
                    self.meter.spend_on_lanes(ranks.len());
                    for (lane, &rank) in
                        ranks.iter().enumerate().filter(|it| !self.doubts.is_never_set(raw.at(it.0), size))
                    {
                        raw.at(lane).is_plain().then_some(()).ok_or(raw.at(lane).doubt())?;
                        found.add(rank, shape.wrap(raw.at(lane).bits) as i64).ok_or(None)?;
                    }
                }
            }
        }
        Ok(())
    }
}
