//! Reads and writes whose place or content is unknown.
//!
//! An unknown pointer still has targets, so a write through it spoils those alone. One without targets points to the
//! libraries' memory.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Meter, Space};
use crate::evaluate::values::{
    DoubtId, Doubts, LARGEST_OBJECT, MOST_CHOICES, ObjectId, Offsets, Scalar, Subgroup, Target, Value, Word,
    WordIdentity, byte_mask,
};
use crate::traffic::Ranks;

/// An array with more elements than this is spoilt as a whole rather than field by field.
const MOST_ELEMENTS: u64 = 1 << 14;
/// The ranges of bytes whose spoiling is remembered: their least length, and their greatest number.
const SHORTEST_REMEMBERED: u64 = 64;
const MOST_REMEMBERED: usize = 1 << 20;
/// In a range of this many bytes, a number that some ranks may write to [lost](Word::lost) words is noted for all.
const SHORTEST_SHARED: u64 = 4096;
/// The lanes that one write through an unknown pointer may go through, to keep ranks and the parts of words apart.
const PATIENCE: u64 = 2_000_000;

/// Whether what was there before may still be there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Overwrite {
    Surely,
    Perhaps,
    /// Likewise, but a word that is unknown already keeps its reasons. Otherwise each loop over a program's fields
    /// would rewrite them all, just to add itself to their doubts.
    Lightly,
}

/// One change to many ranges of bytes. Words that were one and the same before it are so afterwards.
pub(super) struct Rewriting<'r> {
    ranks: &'r Ranks,
    /// Whether the change only allows more, so that it may be made for other ranks too.
    only_widens: bool,
    /// From that many lanes on, a word in which ranks differ is given up as a whole, for all ranks and for that reason.
    impatience: Option<(u64, DoubtId)>,
    /// By the word, and the offset and size of the part that is changed.
    done: FxHashMap<(WordIdentity, u8, u8), Option<Word>>,
}

impl Rewriting<'_> {
    pub fn by(ranks: &Ranks) -> Rewriting<'_> {
        Rewriting { ranks, only_widens: false, impatience: None, done: FxHashMap::default() }
    }
}

impl Offsets {
    /// The bytes of an object of that size that an access of `size` bytes may touch, gaps included.
    fn extent(self, size: u64, object: u64) -> Range<u64> {
        if !self.is_bounded() {
            return 0..object;
        }
        let length = self.stride.saturating_mul(self.count - 1).saturating_add(self.slack).saturating_add(size);
        self.first.max(0) as u64..(self.first.saturating_add_unsigned(length).max(0) as u64).min(object)
    }

    fn has_gaps(self, size: u64) -> bool {
        self.stride > self.slack.saturating_add(size)
    }

    fn touches_words(self, size: u64, words: &Range<u64>) -> bool {
        let position = || (8 * words.start as i64).wrapping_sub(self.first).rem_euclid(self.stride as i64) as u64;
        !self.has_gaps(size)
            || position() < self.slack + size
            || position() + 8 * (words.end - words.start) > self.stride
    }
}

/// The parts of the bytes that lie in those ranges, or all of them.
fn clipped(bytes: Range<u64>, ranges: Option<&[Range<u64>]>) -> Vec<Range<u64>> {
    let clip = |range: &Range<u64>| range.start.max(bytes.start)..range.end.min(bytes.end);
    ranges.unwrap_or(std::slice::from_ref(&bytes)).iter().map(clip).filter(|range| !range.is_empty()).collect()
}

/// The doubt of a word that may hold what any rank has in this one.
fn any_of(doubts: &mut Doubts, meter: &mut Meter, word: &Word, mut why: DoubtId) -> DoubtId {
    let (mut last, mut lanes) = (Scalar::ZERO, 0);
    word.each_stored(|scalar| {
        lanes += 1;
        if !scalar.is_plain() && (scalar.tag() != last.tag() || scalar.is_address() && scalar != last) {
            (last, why) = (scalar, doubts.blur(scalar, why));
        }
    });
    meter.spend_on_kernel(lanes);
    why
}

impl Space {
    /// The doubt of a floating-point number at an unknown pointer into large objects. What those hold is not looked at.
    pub(super) fn number_in_data(&mut self, pointer: DoubtId) -> Option<DoubtId> {
        let targets = self.doubts.targets(pointer);
        (!targets.is_empty() && targets.iter().all(|it| it.1.count > 1 && self.memory.large(it.0).is_some())).then(
            || {
                for object in self.objects_behind(&Value::unknown(pointer)) {
                    self.note_access(object);
                }
                let number = self.doubts.number(pointer);
                self.doubts.private(number)
            },
        )
    }

    /// The doubt of whatever lies in the `size` bytes at the pointer, or from the pointer on.
    pub fn found_at(&mut self, pointer: Scalar, size: Option<u64>) -> DoubtId {
        let pointer = self.doubts.blur(pointer, pointer.doubt().unwrap_or(self.doubts.undefined));
        let number = self.doubts.number(pointer);
        let found = match self.held(pointer, size) {
            Some(held) => self.doubts.mix(number, held),
            None => number,
        };
        self.doubts.private(found)
    }

    /// The doubts and addresses in the `size` bytes at an unknown pointer. `None` if there are only known numbers.
    pub fn held(&mut self, pointer: DoubtId, size: Option<u64>) -> Option<DoubtId> {
        let targets = self.doubts.targets(pointer);
        let mut found = if targets.is_empty() { self.escaped() } else { None };
        for &(target, reach) in targets.iter() {
            let held = match target {
                Target::Outside => {
                    let outside = self.doubts.pointing(pointer, vec![(target, reach)]);
                    Some(self.doubts.mix(outside, self.escaped().unwrap_or(outside)))
                }
                _ => self.scan(target, reach, size.unwrap_or(LARGEST_OBJECT)),
            };
            held.into_iter().for_each(|held| self.doubts.mix_into(&mut found, held));
        }
        found
    }

    pub fn scan(&mut self, target: Target, reach: Offsets, size: u64) -> Option<DoubtId> {
        self.meter.spend(2);
        let (mut changes, mut earlier) = (None, None);
        if let Some((moment, found)) = self.scans.get_mut(&(target, reach, size)) {
            match self.memory.changes_since(target, moment, &mut self.meter.work) {
                Some(none) if none.is_empty() => return *found,
                // The reasons that a large object gave before are kept, so that only its changes are read.
                some @ Some(_) if found.is_none_or(|it| !self.doubts.has_targets(it)) => {
                    (changes, earlier) = (some, *found)
                }
                _ => {}
            }
        }
        let (mut tags, mut addresses) = (FxHashSet::from_iter(earlier), FxHashSet::default());
        let (mut visited, mut seen) = (0, FxHashSet::default());
        for id in self.memory.members(target) {
            self.note_access(id);
            for bytes in clipped(reach.extent(size, self.memory[id].bytes), changes.as_deref()) {
                self.memory[id].content.runs(bytes.start / 8..bytes.end.div_ceil(8), |run, word| {
                    visited += 3;
                    let mut last = None;
                    let mut note = |scalar: Scalar| {
                        visited += 1;
                        match scalar.doubt() {
                            Some(doubt) if last.replace(doubt) == Some(doubt) => {}
                            Some(doubt) => _ = tags.insert(doubt),
                            None if scalar.is_address() => _ = addresses.insert(scalar.bits),
                            None => {}
                        }
                    };
                    match word {
                        _ if !reach.touches_words(size, &run) => {}
                        Word::Each(all) if all.common_tag().is_some() && !all[0].is_address() => note(all[0]),
                        Word::Each(_) | Word::Few(_) if !seen.insert(WordIdentity(word.clone())) => {}
                        _ => word.each_stored(note),
                    }
                });
            }
        }
        self.meter.spend(visited / 4);
        let mut tags: Vec<DoubtId> = tags.into_iter().collect();
        tags.sort_unstable_by_key(|doubt| doubt.0);
        self.meter.spend(2 * tags.len() as u64);
        let mut found = self.doubts.mix_all(&tags);
        if !addresses.is_empty() {
            let located = addresses.into_iter().map(ObjectId::locate);
            let targets = located.map(|(object, offset)| (Target::Object(object), Offsets::exactly(offset)));
            let pointing = self.doubts.pointing(self.doubts.undefined, targets.collect());
            self.doubts.mix_into(&mut found, pointing);
        }
        self.scans.insert((target, reach, size), (self.memory.moment(target), found));
        found
    }

    /// Something unknown may be written to the `size` bytes at an unknown pointer, or anywhere from the pointer on.
    pub fn smear(&mut self, ranks: &Ranks, pointer: DoubtId, size: Option<u64>, why: DoubtId) {
        self.smear_as(ranks, pointer, size, why, if size == Some(8) { Overwrite::Lightly } else { Overwrite::Perhaps });
    }

    pub fn smear_as(&mut self, ranks: &Ranks, pointer: DoubtId, size: Option<u64>, why: DoubtId, overwrite: Overwrite) {
        let (why, size) = (self.doubts.private(why), size.unwrap_or(LARGEST_OBJECT));
        let targets = self.doubts.targets(pointer);
        if targets.last().is_none_or(|last| last.0 == Target::Outside) && self.doubts.has_targets(why) {
            self.escape(why);
        }
        for &(target, reach) in targets.iter() {
            self.meter.spend(2);
            self.note_vague_write(target, reach, size);
            let is_data = reach.count > 1 && self.memory.large(target).is_some();
            let overwrite = if is_data { Overwrite::Lightly } else { overwrite };
            let written = if overwrite == Overwrite::Perhaps { why.0 } else { self.doubts.target_key(why) };
            let key = (target, reach, size, written, overwrite);
            let mut done = self.smears.get_mut(&key).filter(|(_, by)| by == ranks || by.len() == self.world);
            let changes =
                done.as_mut().and_then(|done| self.memory.changes_since(target, &mut done.0, &mut self.meter.work));
            if changes.as_ref().is_some_and(Vec::is_empty) {
                continue;
            }
            let done = done.filter(|done| !done.0.is_lasting()).map(|done| done.0.0);
            let mut members = self.memory.members(target);
            self.meter.spend(members.len() as u64 / 4);
            members.retain(|&id| done.is_none_or(|done| self.memory[id].stamp > done));
            let limit = (overwrite != Overwrite::Surely && self.world > 1).then_some(self.meter.lanes + PATIENCE);
            // Words that stayed apart would make the next write as slow as this one.
            for limit in [limit, Some(0)] {
                for &id in &members {
                    let extent = reach.extent(size, self.memory[id].bytes);
                    let only_widens = overwrite != Overwrite::Surely
                        && !self.doubts.has_targets(why)
                        && extent.end >= extent.start + SHORTEST_SHARED;
                    let impatience = limit.map(|limit| (limit, why));
                    let rewriting = &mut Rewriting { only_widens, impatience, ..Rewriting::by(ranks) };
                    for bytes in clipped(extent, changes.as_deref()) {
                        self.smear_object(rewriting, (id, bytes), reach, size, why, overwrite);
                    }
                }
                if limit.is_none_or(|limit| self.meter.lanes <= limit) {
                    break;
                }
            }
            self.smears.insert(key, (self.memory.moment(target), ranks.clone()));
        }
    }

    fn smear_object(
        &mut self,
        rewriting: &mut Rewriting,
        (id, bytes): (ObjectId, Range<u64>),
        reach: Offsets,
        size: u64,
        why: DoubtId,
        overwrite: Overwrite,
    ) {
        if !reach.has_gaps(size) {
            return self.spoil(rewriting, id, bytes, why, overwrite);
        }
        // Where whole stretches are unknown already, the gaps between the fields need no care.
        let is_short = self.memory[id].bytes / reach.stride <= MOST_CHOICES as u64;
        let mut stretches: Vec<(Range<u64>, bool)> = Vec::new();
        self.memory[id].content.runs(bytes.start / 8..bytes.end.div_ceil(8), |run, word| {
            // In a short table, it is worth knowing which fields have never been set.
            let is_kept = |it: &Scalar| is_short && it.doubt().is_some_and(|it| self.doubts.is_unset(it));
            let is_lost = run.end - run.start > 1
                && matches!(word, Word::Same(it) if it.tag().unknown_bytes() == 0xFF && !is_kept(it));
            match stretches.last_mut().filter(|last| last.1 == is_lost) {
                Some(last) => last.0.end = (8 * run.end).min(bytes.end),
                None => stretches.push(((8 * run.start).max(bytes.start)..(8 * run.end).min(bytes.end), is_lost)),
            }
        });
        for (stretch, is_lost) in stretches {
            if is_lost || stretch.end.saturating_sub(stretch.start) / reach.stride > MOST_ELEMENTS {
                self.spoil(rewriting, id, stretch, why, overwrite);
                continue;
            }
            let first = stretch.start as i64 - (stretch.start as i64 - reach.first).rem_euclid(reach.stride as i64);
            for start in (first..stretch.end as i64).step_by(reach.stride as usize) {
                let end = (start.saturating_add_unsigned(reach.slack + size).max(0) as u64).min(stretch.end);
                self.spoil(rewriting, id, start.max(stretch.start as i64) as u64..end, why, overwrite);
            }
        }
    }

    /// Spoils the bytes, unless that has been done since the object last changed, as it has for a buffer of each time step.
    fn spoil_again(&mut self, ranks: &Ranks, id: ObjectId, bytes: Range<u64>, why: DoubtId, overwrite: Overwrite) {
        if bytes.end.saturating_sub(bytes.start) < SHORTEST_REMEMBERED || self.spoilt.len() >= MOST_REMEMBERED {
            return self.spoil(&mut Rewriting::by(ranks), id, bytes, why, overwrite);
        }
        self.meter.spend(4);
        let (key, stamp) = ((id, bytes.clone(), ranks[0], overwrite), self.memory[id].stamp);
        if !self.spoilt.get(&key).is_some_and(|done| (done.0, done.1) == (stamp, why) && done.2 == *ranks) {
            self.spoil(&mut Rewriting::by(ranks), id, bytes, why, overwrite);
            self.spoilt.insert(key, (self.memory[id].stamp, why, ranks.clone()));
        }
    }

    /// Makes those bytes of an object unknown.
    fn spoil(
        &mut self,
        rewriting: &mut Rewriting,
        id: ObjectId,
        bytes: Range<u64>,
        why: DoubtId,
        overwrite: Overwrite,
    ) {
        // The padding of an object's last word is never read, and spoiling it too keeps runs whole.
        let end = if bytes.end >= self.memory[id].bytes { self.memory[id].content.capacity() * 8 } else { bytes.end };
        if bytes.is_empty() {
            return;
        }
        self.rewrite(rewriting, id, bytes.start..end, |doubts, old, offset, size| {
            let is_hit = old.is_address() || old.tag().unknown_bytes() & byte_mask(offset, size) != 0;
            let is_lost = overwrite == Overwrite::Lightly && old.tag().unknown_bytes() == 0xFF;
            if is_lost && old.doubt().is_some_and(|old| doubts.covers(old, why)) {
                return old;
            }
            let doubt = if overwrite != Overwrite::Surely && is_hit { doubts.blur(old, why) } else { why };
            doubts.insert(old, offset, size, Scalar::unknown(doubt))
        });
    }

    /// Replaces each word in the range by what `change` makes of it, given the offset and size of the part in range.
    pub(super) fn rewrite(
        &mut self,
        Rewriting { ranks, only_widens, impatience, done }: &mut Rewriting,
        id: ObjectId,
        bytes: Range<u64>,
        mut change: impl FnMut(&mut Doubts, Scalar, u8, u8) -> Scalar,
    ) {
        self.note_access(id);
        let middle = bytes.start.next_multiple_of(8).min(bytes.end);
        let last = (bytes.end / 8 * 8).max(middle);
        for piece in [bytes.start..middle, middle..last, last..bytes.end].into_iter().filter(|it| !it.is_empty()) {
            let (offset, size) = ((piece.start % 8) as u8, (piece.end - piece.start).min(8) as u8);
            let words = piece.start / 8..piece.end.div_ceil(8);
            let mut replacement = |word: &Word| {
                self.meter.spend(3);
                let for_all = match *word {
                    Word::Same(old) if ranks.len() == self.world => Some(old),
                    _ => word.lost(self.world).filter(|_| *only_widens),
                };
                if let Some(old) = for_all {
                    return Some(change(&mut self.doubts, old, offset, size)).filter(|&new| new != old).map(Word::Same);
                }
                let replace = || {
                    if let Some((_, why)) = impatience.filter(|it| self.meter.lanes > it.0) {
                        return Some(Word::Same(Scalar::unknown(any_of(&mut self.doubts, &mut self.meter, word, why))));
                    }
                    let old = word.read(ranks);
                    if ranks.len() > 1 {
                        self.meter.spend_on_lanes(4 * word.cost_of_change(ranks, self.world, &old));
                    }
                    let new = old.map(|old| change(&mut self.doubts, old, offset, size));
                    (new != old).then(|| word.with(ranks, self.world, &new))
                };
                done.entry((WordIdentity(word.clone()), offset, size)).or_insert_with(replace).clone()
            };
            let content = &self.memory[id].content;
            if words.end - words.start == 1 {
                if let Some(new) = content.word(words.start).and_then(replacement) {
                    let old = self.memory.content_mut(id).and_then(|it| it.word_mut(words.start));
                    old.into_iter().for_each(|old| *old = new.clone());
                }
                continue;
            }
            // Neighbouring words are often one and the same, and then their replacements should be too.
            let (mut previous, mut visited): (Option<(Word, Option<Word>)>, u64) = (None, 0);
            let changed = content.changed(words, |word| {
                visited += 1;
                if previous.as_ref().is_none_or(|(old, _)| !old.is_identical(word)) {
                    previous = Some((word.clone(), replacement(word)));
                }
                previous.as_ref()?.1.clone()
            });
            self.meter.spend(10 + visited);
            changed.into_iter().for_each(|content| self.memory.replace(id, content));
        }
    }

    /// Makes `bytes` bytes at each rank's pointer unknown. An unknown length reaches to the end of the object.
    pub fn blur(&mut self, ranks: &Ranks, pointer: &Value, bytes: &Value, why: DoubtId, overwrite: Overwrite) {
        let is_uniform = matches!((pointer, bytes), (Value::Same(_), Value::Same(_)));
        let why = if is_uniform && self.is_whole(ranks) { why } else { self.doubts.private(why) };
        let why = self.doubts.with_drift(why, None);
        for ((pointer, bytes), part) in Subgroup::by_pair(ranks, pointer, bytes) {
            let size = bytes.number().ok().map(|bytes| (bytes.max(0) as u64).min(LARGEST_OBJECT));
            match pointer.doubt() {
                _ if size == Some(0) => {}
                Some(pointer) => self.smear(&part.ranks, pointer, size, why),
                None if pointer.is_address() => {
                    let (id, offset) = ObjectId::locate(pointer.bits);
                    self.note_vague_write(Target::Object(id), Offsets::exactly(offset), size.unwrap_or(LARGEST_OBJECT));
                    let range = Offsets::exactly(offset).extent(size.unwrap_or(LARGEST_OBJECT), self.memory[id].bytes);
                    let overwrite = if size.is_some() { overwrite } else { Overwrite::Perhaps };
                    let why = if overwrite == Overwrite::Surely { why } else { self.doubts.private(why) };
                    self.spoil_again(&part.ranks, id, range, why, overwrite);
                }
                None => {}
            }
        }
    }

    /// The objects that the pointers may lead into.
    pub fn objects_behind(&self, pointer: &Value) -> Vec<ObjectId> {
        let mut objects = Vec::new();
        for &pointer in pointer.stored() {
            match pointer.doubt() {
                Some(doubt) => {
                    objects.extend(self.doubts.targets(doubt).iter().flat_map(|it| self.memory.members(it.0)))
                }
                None if pointer.is_address() => objects.push(ObjectId::locate(pointer.bits).0),
                None => {}
            }
        }
        objects.dedup();
        objects
    }

    /// Makes the objects that the pointers lead into unknown for the rest of the run.
    pub fn expose(&mut self, pointer: &Value, why: DoubtId) {
        for object in self.objects_behind(pointer) {
            self.note_access(object);
            if !self.memory[object].exposed {
                self.memory.expose(object, Scalar::unknown(why));
            }
        }
    }

    /// Makes unknown all that the values lead to. Gives a pointer to any of it.
    pub fn spoil_reachable(&mut self, ranks: &Ranks, roots: &[Value], why: DoubtId) -> DoubtId {
        let reached = self.reachable(roots.iter().flat_map(|root| root.stored()).copied(), why);
        self.smear(ranks, reached, None, reached);
        reached
    }

    /// Any byte of the object may change.
    pub fn blur_object(&mut self, ranks: &Ranks, object: ObjectId, why: DoubtId) {
        self.blur(ranks, &Scalar::address(object.address()).into(), &Value::unknown(why), why, Overwrite::Perhaps);
    }

    /// A pointer to any byte of all that these values lead to, directly or through other pointers.
    pub fn reachable(&mut self, roots: impl IntoIterator<Item = Scalar>, why: DoubtId) -> DoubtId {
        let mut pending = Vec::new();
        for root in roots.into_iter().filter(|root| !root.is_plain()) {
            let root = self.doubts.blur(root, why);
            pending.extend(self.doubts.targets(root).iter().map(|target| target.0));
        }
        let mut seen: FxHashSet<Target> = FxHashSet::default();
        while let Some(target) = pending.pop() {
            if !seen.insert(target) {
                continue;
            }
            let held = match target {
                Target::Outside => self.escaped(),
                _ => self.scan(target, Offsets::ANYWHERE, LARGEST_OBJECT),
            };
            pending.extend(held.iter().flat_map(|&held| self.doubts.targets(held).to_vec()).map(|target| target.0));
        }
        seen.insert(Target::Outside);
        let why = self.doubts.private(why);
        self.doubts.pointing(why, seen.into_iter().map(|target| (target, Offsets::ANYWHERE)).collect())
    }
}
