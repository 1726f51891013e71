//! Loads and stores of a group of ranks, at addresses that may differ between them.

use rustc_hash::FxHashMap;

use super::arithmetic::Trial;
use super::doubt::{DoubtId, Doubts, Drift};
use super::memory::Memory;
use super::target::{ObjectId, Reach, Target};
use super::value::{Part, Scalar, Tag, Value, bit_mask, byte_mask};
use crate::traffic::{Ranks, WorldRank};

/// What values live in: memory, and the doubts that unknown values refer to.
pub struct Space {
    pub memory: Memory,
    pub doubts: Doubts,
    /// The number of ranks in the run.
    pub world: usize,
    /// Set while ranks may be on different paths, even if all of them are in the group that runs.
    pub is_apart: bool,
    /// Points to all that has been stored in the libraries' memory.
    pub escaped: Option<DoubtId>,
    /// Points to all whose address has been written to a file.
    pub filed: Option<DoubtId>,
    /// The loops whose turns are being tried for repetition, outermost first.
    pub trials: Vec<Trial>,
    pub meter: Meter,
    /// What reads through unknown pointers found, with the target's stamp at the time.
    pub scans: FxHashMap<(Target, Reach, u64), (u64, Option<DoubtId>)>,
    /// The last write through an unknown pointer, with the target's stamp after it.
    pub smears: FxHashMap<(Target, Reach, u64, u32), (u64, Ranks)>,
    /// Each of these numbers stands for all the handles of objects that are alike, which MPI may tell apart.
    pub shared_handles: FxHashMap<u64, DoubtId>,
}

/// Work done, in units of about one scalar operation. It decides budgets, so that results do not depend on the machine.
#[derive(Clone, Copy, Default)]
pub struct Meter {
    pub work: u64,
    /// Like `work`, but an operation on many ranks counts for a limited amount, so that a loop which fits its
    /// allowance on some ranks mostly fits it on many.
    pub effort: u64,
}

impl Meter {
    #[inline]
    pub fn spend(&mut self, operations: u64) {
        self.work += operations;
        self.effort += operations;
    }

    #[inline]
    pub fn spend_on_lanes(&mut self, lanes: usize) {
        self.work += 2 + lanes as u64 / 4;
        self.effort += (1 + lanes as u64 / 8).min(64);
    }
}

impl Doubts {
    /// `size` bytes of a word, from `offset` on, extended with zeros.
    #[inline]
    pub fn extract(&mut self, word: Scalar, offset: u8, size: u8) -> Scalar {
        if size == 8 {
            return word;
        }
        let bits = (word.bits >> (8 * offset)) & ((1 << (8 * size)) - 1);
        if word.is_plain() { Scalar::known(bits) } else { self.extract_doubtful(word, bits, offset, size) }
    }

    fn extract_doubtful(&mut self, word: Scalar, bits: u64, offset: u8, size: u8) -> Scalar {
        let Some(doubt) = word.doubt() else {
            return Scalar { bits: 0, tag: Tag::new(self.blur(word, self.from_address), byte_mask(0, size)) };
        };
        let unknown = (word.tag().unknown_bytes() >> offset) & byte_mask(0, size);
        if word.tag().unknown_bytes() == byte_mask(offset, size) || self[doubt].drift.is_none() {
            return Scalar { bits, tag: Tag::new(doubt, unknown) };
        }
        let mark = self.mark_of(word).filter(|mark| mark.1 == byte_mask(offset, size)).map(|mark| mark.0);
        let bits = if mark.is_some() { bits } else { bits & !bit_mask(unknown) };
        Scalar { bits, tag: Tag::new(self.with_drift(doubt, mark), unknown) }
    }

    fn mark_of(&self, word: Scalar) -> Option<(Drift, u8)> {
        self[word.doubt()?].drift?.mark(word.tag().unknown_bytes())
    }

    /// A word with `size` bytes from `offset` on replaced by the low bytes of `new`.
    #[inline]
    pub fn insert(&mut self, word: Scalar, offset: u8, size: u8, new: Scalar) -> Scalar {
        if size == 8 {
            return new;
        }
        let place = ((1u64 << (8 * size)) - 1) << (8 * offset);
        let bits = word.bits & !place | (new.bits << (8 * offset)) & place;
        if word.is_plain() && new.is_plain() {
            return Scalar::known(bits);
        }
        self.insert_doubtful(word, bits, offset, size, new)
    }

    #[inline(never)]
    fn insert_doubtful(&mut self, word: Scalar, bits: u64, offset: u8, size: u8, new: Scalar) -> Scalar {
        let [word, new] =
            [word, new].map(|it| if it.is_address() { Scalar::unknown(self.blur(it, self.from_address)) } else { it });
        let kept = word.tag().unknown_bytes() & !byte_mask(offset, size);
        let added = (new.tag().unknown_bytes() & byte_mask(0, size)) << offset;
        let doubt = match (word.doubt().filter(|_| kept != 0), new.doubt().filter(|_| added != 0)) {
            (None, None) => return Scalar::known(bits),
            (None, Some(doubt)) => doubt,
            (Some(doubt), None) if kept == word.tag().unknown_bytes() => doubt,
            (Some(old), other) => {
                // A word has room for one mark, so that an interval survives beside padding that was never set.
                let place = byte_mask(offset, size);
                let fresh = self.mark_of(new).filter(|mark| added == place && mark.1 == new.tag().unknown_bytes());
                let mark = fresh.map(|mark| (mark.0, place)).or(self.mark_of(word).filter(|mark| mark.1 & place == 0));
                let mixed = self.mix(old, other.unwrap_or(old));
                if let Some((mark, bytes)) = mark {
                    let doubt = self.with_drift(mixed, Some(mark.marking(bytes, kept | added)));
                    return Scalar {
                        bits: bits & !bit_mask((kept | added) & !bytes),
                        tag: Tag::new(doubt, kept | added),
                    };
                }
                mixed
            }
        };
        let bits = if self[doubt].drift.is_some() { bits } else { bits & !bit_mask(kept | added) };
        Scalar { bits, tag: Tag::new(doubt, kept | added) }
    }
}

impl Space {
    pub fn new(world: usize) -> Space {
        let doubts = Doubts::new();
        Space {
            memory: Memory::new(Scalar::unknown(doubts.undefined)),
            doubts,
            world,
            is_apart: false,
            escaped: None,
            filed: None,
            trials: Vec::new(),
            meter: Meter::default(),
            scans: FxHashMap::default(),
            smears: FxHashMap::default(),
            shared_handles: FxHashMap::default(),
        }
    }

    /// The value as these ranks may store it: only what all ranks store together stays shared.
    #[inline]
    pub fn for_storing(&mut self, ranks: &Ranks, value: Value) -> Value {
        match value {
            Value::Same(scalar) if !scalar.is_plain() && (ranks.len() != self.world || self.is_apart) => {
                self.doubts.unshare(scalar).into()
            }
            _ => value,
        }
    }

    pub fn unshare(&mut self, value: &Value) -> Value {
        if value.doubt().is_none() { value.clone() } else { value.map(|scalar| self.doubts.unshare(scalar)) }
    }

    /// `size` bytes (at most 8), extended with zeros. Some of them may be unknown and others not.
    pub fn load(&mut self, ranks: &Ranks, address: &Value, size: u8) -> Value {
        match address {
            Value::Same(address) if address.is_address() => self.load_at(ranks, address.bits, size),
            Value::Same(address) => self.load_vaguely(*address, size).into(),
            Value::Each(addresses) => {
                self.meter.spend_on_lanes(2 * ranks.len());
                Value::from_fn(ranks.len(), |lane| {
                    let loaded = self.load_one(ranks[lane], addresses[lane], size);
                    self.doubts.unshare(loaded)
                })
            }
        }
    }

    fn load_vaguely(&mut self, address: Scalar, size: u8) -> Scalar {
        Scalar { bits: 0, tag: Tag::new(self.found_at(address, Some(size.into())), byte_mask(0, size)) }
    }

    fn load_at(&mut self, ranks: &Ranks, address: u64, size: u8) -> Value {
        let (object, offset) = ObjectId::locate(address);
        let within = (offset & 7) as u8;
        if within + size > 8 {
            let low = self.load_at(ranks, address, 8 - within);
            let high = self.load_at(ranks, address + u64::from(8 - within), within + size - 8);
            return low.zip(&high, |low, high| self.doubts.insert(low, 8 - within, within + size - 8, high));
        }
        match self.memory[object].content.word((offset >> 3) as u64) {
            Some(word) if size == 8 => word.read(ranks),
            Some(word) => word.read(ranks).map(|word| self.doubts.extract(word, within, size)),
            None => Value::unknown(self.doubts.undefined),
        }
    }

    pub fn load_one(&mut self, rank: WorldRank, address: Scalar, size: u8) -> Scalar {
        if !address.is_address() {
            return self.load_vaguely(address, size);
        }
        let (object, offset) = ObjectId::locate(address.bits);
        let within = (offset & 7) as u8;
        if within + size > 8 {
            return self.load_at(&Ranks::one(rank), address.bits, size).at(0);
        }
        match self.memory[object].content.word((offset >> 3) as u64) {
            Some(word) => self.doubts.extract(word.at(rank), within, size),
            None => Scalar::unknown(self.doubts.undefined),
        }
    }

    /// Stores the low `size` bytes (at most 8) of the value.
    pub fn store(&mut self, ranks: &Ranks, address: &Value, size: u8, value: Value) {
        match address {
            Value::Same(address) if address.is_address() => {
                let value = self.for_storing(ranks, value);
                self.store_at(ranks, address.bits, size, &value);
            }
            Value::Same(address) => self.store_vaguely(ranks, *address, size, &value),
            Value::Each(addresses) => {
                self.meter.spend_on_lanes(4 * ranks.len());
                for (vague, part) in Part::by(ranks, address, |it| (!it.is_address()).then_some(it)) {
                    if let Some(vague) = vague {
                        self.store_vaguely(&part.ranks, vague, size, &value.of(&part));
                        continue;
                    }
                    for lane in (0..part.ranks.len()).map(|lane| part.lane(lane)) {
                        self.store_one(ranks[lane], addresses[lane].bits, size, value.at(lane));
                    }
                }
            }
        }
    }

    fn store_vaguely(&mut self, ranks: &Ranks, address: Scalar, size: u8, value: &Value) {
        if let Some(pointer) = address.doubt() {
            let mut why = self.doubts.number(pointer);
            for &stored in value.stored().iter().filter(|stored| !stored.is_plain()) {
                why = self.doubts.blur(stored, why);
            }
            self.smear(ranks, pointer, Some(size.into()), why);
        }
    }

    fn store_at(&mut self, ranks: &Ranks, address: u64, size: u8, value: &Value) {
        let (object, offset) = ObjectId::locate(address);
        let within = (offset & 7) as u8;
        if within + size > 8 {
            for (start, size) in [(0, 8 - within), (8 - within, within + size - 8)] {
                let half = value.map(|value| self.doubts.extract(value, start, size));
                self.store_at(ranks, address + u64::from(start), size, &half);
            }
            return;
        }
        let Some(word) = self.memory.content_mut(object).and_then(|it| it.word_mut((offset >> 3) as u64)) else {
            return;
        };
        if size == 8 {
            word.write(ranks, self.world, value);
        } else {
            let merged = word.read(ranks).zip(value, |old, new| self.doubts.insert(old, within, size, new));
            word.write(ranks, self.world, &merged);
        }
        if matches!(value, Value::Each(_)) {
            self.meter.spend_on_lanes(ranks.len());
        }
    }

    pub fn store_one(&mut self, rank: WorldRank, address: u64, size: u8, value: Scalar) {
        let value = self.doubts.unshare(value);
        let (object, offset) = ObjectId::locate(address);
        let within = (offset & 7) as u8;
        if within + size > 8 {
            return self.store_at(&Ranks::one(rank), address, size, &value.into());
        }
        if let Some(word) = self.memory.content_mut(object).and_then(|it| it.word_mut((offset >> 3) as u64)) {
            let merged = self.doubts.insert(word.at(rank), within, size, value);
            word.write_one(rank, self.world, merged);
        }
    }

    /// The pointers, moved by a number of bytes.
    #[inline]
    pub fn shifted(&mut self, pointer: &Value, bytes: i64) -> Value {
        if bytes == 0 { pointer.clone() } else { pointer.map(|pointer| self.doubts.shifted(pointer, bytes)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evaluate::memory::Kind;

    #[test]
    fn an_unknown_half_of_a_word_leaves_the_other_half_known() {
        let (mut space, ranks) = (Space::new(4), Ranks::all(4));
        let base = Value::from(Scalar::address(space.memory.allocate(Kind::Static, 16, Scalar::ZERO).address()));
        let [second, straddling] = [4, 6].map(|bytes| space.shifted(&base, bytes));
        let numbers = Value::from_fn(4, |lane| Scalar::int(0x0102_0304 + lane as i64));
        space.store(&ranks, &straddling, 4, numbers.clone());
        space.store(&ranks, &base, 4, Value::unknown(space.doubts.undefined));
        assert_eq!(space.load(&ranks, &straddling, 4), numbers);
        assert_eq!(space.load(&ranks, &second, 2), Value::int(0));
        assert!(space.load(&ranks, &base, 4).doubt().is_some());
    }
}
