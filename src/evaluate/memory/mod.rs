//! The program's memory. [`Space`] loads, stores and computes for a group of ranks, at addresses that may differ
//! between them or be unknown.
//!
//! It knows nothing of functions, MPI or the C library.

mod affine;
mod aliases;
mod aligned;
mod arithmetic;
mod bulk;
mod choices;
mod column;
mod content;
mod invariant;
mod objects;
mod vague;

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

pub use affine::Split;
pub use aliases::RankChoices;
pub use arithmetic::TrialLimits;
pub use bulk::Stream;
pub use column::Column;
pub use content::WordTree;
pub use objects::{Births, Changes, Memory, ObjectKind};
pub use vague::Overwrite;

use super::values::{
    DoubtId, Doubts, ObjectId, Offsets, Scalar, Shape, Subgroup, Tag, Target, Value, Variety, Word, byte_mask,
};
use crate::ir::FunctionId;
use crate::traffic::{Ranks, WorldRank};
use invariant::{Invariants, LaneOperation};
use objects::Moment;

type SpoiltRange = (ObjectId, std::ops::Range<u64>, WorldRank, Overwrite);
type Smear = (Target, Offsets, u64, u32, Overwrite);

/// What values live in: memory, and the doubts that unknown values refer to.
pub struct Space {
    pub memory: Memory,
    pub doubts: Doubts,
    /// The number of ranks in the run.
    pub world: usize,
    /// Set while ranks may be on different paths, even if all of them are in the group that runs.
    is_apart: bool,

    /// The loops whose turns are being tried for repetition, outermost first.
    trials: Vec<TrialLimits>,
    /// What the last operations need of the cohorts.
    pub wanted_splits: Vec<Split>,
    pub meter: Meter,
    /// Counts the loads whose result lists what an unknown pointer led to at the time.
    pub narrowed_loads: u64,
    /// Set once a block that has a view is read or written itself.
    pub has_accessed_raw_block: bool,
    /// Points to all that any message has pointed to. One that is not followed may bring such a pointer back.
    travellers: Option<DoubtId>,
    /// Set while the places that are made unknown are noted, each with its size.
    pub vague_writes: Option<FxHashSet<(Target, Offsets, u64)>>,
    /// What reads through unknown pointers found, and when.
    scans: FxHashMap<(Target, Offsets, u64), (Moment, Option<DoubtId>)>,
    /// The last write through an unknown pointer, with the moment after it.
    smears: FxHashMap<Smear, (Moment, Ranks)>,
    /// Likewise for known ranges, by their first rank, with the object's stamp and the doubt that was written.
    spoilt: FxHashMap<SpoiltRange, (u64, DoubtId, Ranks)>,
    /// Each of these numbers stands for all the handles of objects that are alike, which MPI may tell apart.
    shared_handles: FxHashMap<u64, DoubtId>,
    invariants: Invariants,
}

/// Work done, in units of about one scalar operation. It decides budgets, so that results do not depend on the machine.
#[derive(Clone, Copy, Default)]
pub struct Meter {
    pub work: u64,
    /// Like `work`, but an operation on many ranks counts for a limited amount, so that a loop which fits its
    /// allowance on some ranks mostly fits it on many.
    pub effort: u64,
    /// The floating-point operations, by which a program's computation is told from its set-up.
    pub floating: u64,
    /// The lanes that operations on many have covered.
    pub lanes: u64,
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
        self.lanes += lanes as u64;
        self.effort += (1 + lanes as u64 / 8).min(64);
    }

    /// For lanes that are computed in a loop of their own.
    #[inline]
    pub fn spend_on_kernel(&mut self, lanes: usize) {
        self.work += 2 + lanes as u64 / 16;
        self.lanes += lanes as u64;
        self.effort += (1 + lanes as u64 / 8).min(16);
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

            trials: Vec::new(),
            wanted_splits: Vec::new(),
            meter: Meter::default(),
            narrowed_loads: 0,
            has_accessed_raw_block: false,
            travellers: None,
            vague_writes: None,
            scans: FxHashMap::default(),
            smears: FxHashMap::default(),
            spoilt: FxHashMap::default(),
            shared_handles: FxHashMap::default(),
            invariants: Invariants::default(),
        }
    }

    pub fn set_apart(&mut self, is_apart: bool) {
        self.is_apart = is_apart;
    }

    /// Whether these are all the ranks, and known to be on one path.
    #[inline]
    pub fn is_whole(&self, ranks: &Ranks) -> bool {
        ranks.len() == self.world && !self.is_apart
    }

    /// The libraries may keep that pointer.
    pub fn escape(&mut self, pointer: DoubtId) {
        self.doubts.mix_into(&mut self.memory.escaped, pointer);
    }

    /// Points to all that has been stored in the libraries' memory.
    pub fn escaped(&self) -> Option<DoubtId> {
        self.memory.escaped
    }

    pub fn travellers(&self) -> Option<DoubtId> {
        self.travellers
    }

    /// A message holds that value.
    pub fn note_traveller(&mut self, value: Scalar) {
        if value.is_address() || value.doubt().is_some_and(|why| self.doubts.has_targets(why)) {
            let pointer = self.doubts.blur(value, self.doubts.undefined);
            let pointer = self.doubts.pointing_as(self.doubts.undefined, pointer);
            self.doubts.mix_into(&mut self.travellers, pointer);
        }
    }

    /// From now on, it is unknown whether two copies of the handle are equal.
    pub fn share_handle(&mut self, handle: i64, why: DoubtId) {
        if let Entry::Vacant(entry) = self.shared_handles.entry(handle as u64) {
            entry.insert(why);
            self.invariants.forget_results();
        }
    }

    pub fn shared_handles(&self) -> usize {
        self.shared_handles.len()
    }

    /// Goes back, or on, to a copy of the memory.
    pub fn restore(&mut self, mut memory: Memory) {
        memory.succeed(&self.memory);
        self.memory = memory;
        self.scans.retain(|_, known| known.0.is_lasting());
        self.smears.retain(|_, known| known.0.is_lasting());
        self.spoilt.clear();
    }

    /// A new object that holds those bytes.
    pub fn object_of(&mut self, kind: ObjectKind, bytes: &[u8]) -> ObjectId {
        let mut content = WordTree::filled(bytes.len().div_ceil(8) as u64, Word::Same(Scalar::ZERO));
        for (chunk, index) in bytes.chunks(8).zip(0..) {
            let bits = chunk.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            content.word_mut(index).into_iter().for_each(|word| *word = Word::Same(Scalar::known(bits)));
        }
        self.meter.spend(bytes.len() as u64 / 8);
        self.memory.adopt(kind, bytes.len() as u64, content)
    }

    /// The functions that a pointer may point to.
    pub fn functions_at(&self, pointer: Scalar) -> Vec<FunctionId> {
        let function = |object: ObjectId| match self.memory[object].kind {
            ObjectKind::Function(function) => Some(function),
            _ => None,
        };
        let Some(doubt) = pointer.doubt() else {
            return function(ObjectId::locate(pointer.bits).0).into_iter().collect();
        };
        let object = |it: &(Target, Offsets)| if let Target::Object(object) = it.0 { function(object) } else { None };
        self.doubts.targets(doubt).iter().filter_map(object).collect()
    }

    /// A string as far as it is known, and whether that is all of it.
    pub fn known_text(&mut self, rank: WorldRank, start: Scalar) -> (Vec<u8>, bool) {
        let mut text = Vec::new();
        loop {
            let address = self.doubts.shifted(start, text.len() as i64);
            match self.load_one(rank, address, 1).number() {
                Ok(0) => return (text, true),
                Ok(byte) => text.push(byte as u8),
                Err(_) => return (text, false),
            }
        }
    }

    /// The value as these ranks may store it: only what all ranks store together stays shared.
    #[inline]
    pub fn for_storing(&mut self, ranks: &Ranks, value: Value) -> Value {
        match value {
            Value::Same(scalar) if !scalar.is_plain() && !self.is_whole(ranks) => self.doubts.unshare(scalar).into(),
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
            Value::Each(addresses) if let Some((usual, others)) = addresses.exceptions() => {
                let most = self.load(ranks, &usual.into(), size);
                self.meter.spend_on_lanes(2 * others.len() + most.cost());
                let load =
                    |&(lane, address): &(u32, Scalar)| (lane, self.load_one(ranks[lane as usize], address, size));
                let loaded = most.patched(ranks.len(), others.iter().map(load).collect());
                self.unshare(&loaded)
            }
            Value::Each(addresses) => {
                self.meter.spend_on_lanes(2 * ranks.len());
                Value::from_fn(ranks.len(), |lane| {
                    let loaded = self.load_one(ranks[lane], addresses[lane], size);
                    self.doubts.unshare(loaded)
                })
            }
        }
    }

    pub fn load_shaped(&mut self, ranks: &Ranks, address: &Value, shape: Shape) -> Value {
        if shape.is_floating()
            && let Value::Same(address) = address
            && let Some(why) = address.doubt().and_then(|pointer| self.number_in_data(pointer))
        {
            return Value::unknown(why);
        }
        let raw = self.load(ranks, address, shape.bytes());
        if matches!(shape, Shape::Int { bytes: 8, .. }) {
            self.take_as_numbers(&raw);
        }
        match raw {
            Value::Same(raw) => self.doubts.loaded(raw, shape).into(),
            raw if shape.bytes() == 8 && raw.doubt().is_none() => raw,
            raw => self.remembering(LaneOperation::Load(shape), [&raw; 2], |space| {
                let quick = raw.wrapped(shape).inspect(|_| space.meter.spend_on_kernel(raw.cost()));
                quick.unwrap_or_else(|| space.apply(&raw, |space, raw| space.doubts.loaded(raw, shape)))
            }),
        }
    }

    /// The addresses among these become integers, which may outlive their objects.
    #[inline]
    pub fn take_as_numbers(&mut self, value: &Value) {
        if !value.is_plain() {
            let addresses = Variety::of([value])
                .lanes()
                .map(|lane| value.at(lane))
                .filter(|it| it.is_address())
                .collect::<Vec<_>>();
            addresses.into_iter().for_each(|address| self.memory.mark_numbered(ObjectId::locate(address.bits).0));
        }
    }

    fn load_vaguely(&mut self, address: Scalar, size: u8) -> Scalar {
        Scalar { bits: 0, tag: Tag::new(self.found_at(address, Some(size.into())), byte_mask(0, size)) }
    }

    fn load_at(&mut self, ranks: &Ranks, address: u64, size: u8) -> Value {
        let (object, offset) = ObjectId::locate(address);
        self.note_access(object);
        let within = (offset & 7) as u8;
        if within + size > 8 {
            let low = self.load_at(ranks, address, 8 - within);
            let high = self.load_at(ranks, address + u64::from(8 - within), within + size - 8);
            return low.zip(&high, |low, high| self.doubts.insert(low, 8 - within, within + size - 8, high));
        }
        match self.memory[object].content.word((offset >> 3) as u64) {
            Some(word) if size == 8 => word.read(ranks),
            Some(word) => {
                let words = word.read(ranks);
                if let Value::Same(word) = words {
                    return self.doubts.extract(word, within, size).into();
                }
                self.remembering(LaneOperation::Extract(within, size), [&words; 2], |space| {
                    space.meter.spend_on_kernel(words.cost());
                    let quick = (!space.doubts.is_affine(words.at(0))).then(|| words.known_bytes(within, size));
                    quick.flatten().unwrap_or_else(|| words.map(|word| space.doubts.extract(word, within, size)))
                })
            }
            None => Value::unknown(self.doubts.undefined),
        }
    }

    pub fn load_one(&mut self, rank: WorldRank, address: Scalar, size: u8) -> Scalar {
        if !address.is_address() {
            return self.load_vaguely(address, size);
        }
        let (object, offset) = ObjectId::locate(address.bits);
        self.note_access(object);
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
            Value::Each(addresses) if addresses.exceptions().is_some() => {
                for (address, part) in Subgroup::by_value(ranks, address) {
                    let value = self.unshare(&value.of(&part));
                    self.meter.spend_on_lanes(part.cost() + Word::cost_of_write(&part.ranks, self.world, &value));
                    self.store(&part.ranks, &address.into(), size, value);
                }
            }
            Value::Each(addresses) => {
                self.meter.spend_on_lanes(4 * ranks.len());
                for (vague, part) in Subgroup::by(ranks, address, |it| (!it.is_address()).then_some(it)) {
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
        self.note_access(object);
        let within = (offset & 7) as u8;
        if within + size > 8 {
            for (start, size) in [(0, 8 - within), (8 - within, within + size - 8)] {
                let half = value.map(|value| self.doubts.extract(value, start, size));
                self.store_at(ranks, address + u64::from(start), size, &half);
            }
            return;
        }
        let (index, mut merged) = ((offset >> 3) as u64, None);
        if size < 8
            && let Some(old) = self.memory[object].content.word(index).map(|word| word.read(ranks))
        {
            merged = Some(self.remembering(LaneOperation::Insert(within, size), [&old, value], |space| {
                if let Some(lanes) = [old.cost(), value.cost()].into_iter().max().filter(|&lanes| lanes > 1) {
                    if let Some(quick) = old.with_known_bytes(within, size, value) {
                        space.meter.spend_on_kernel(lanes);
                        return quick;
                    }
                    space.meter.spend_on_lanes(lanes);
                }
                old.zip(value, |old, new| space.doubts.insert(old, within, size, new))
            }));
            merged.iter().filter(|_| size == 4).for_each(|new| self.remember_halves([&old, new], within, value));
        }
        let value = merged.as_ref().unwrap_or(value);
        let Some(word) = self.memory.content_mut(object).and_then(|it| it.word_mut(index)) else { return };
        word.write(ranks, self.world, value);
        if matches!(value, Value::Each(_)) && ranks.len() < self.world {
            self.meter.spend_on_lanes(Word::cost_of_write(ranks, self.world, value));
        }
    }

    pub fn store_one(&mut self, rank: WorldRank, address: u64, size: u8, value: Scalar) {
        let value = self.doubts.unshare(value);
        let (object, offset) = ObjectId::locate(address);
        self.note_access(object);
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

    #[test]
    fn an_unknown_half_of_a_word_leaves_the_other_half_known() {
        let (mut space, ranks) = (Space::new(4), Ranks::all(4));
        let base = Value::from(Scalar::address(space.memory.allocate(ObjectKind::Static, 16, Scalar::ZERO).address()));
        let [second, straddling] = [4, 6].map(|bytes| space.shifted(&base, bytes));
        let numbers = Value::from_fn(4, |lane| Scalar::int(0x0102_0304 + lane as i64));
        space.store(&ranks, &straddling, 4, numbers.clone());
        space.store(&ranks, &base, 4, Value::unknown(space.doubts.undefined));
        assert_eq!(space.load(&ranks, &straddling, 4), numbers);
        assert_eq!(space.load(&ranks, &second, 2), Value::int(0));
        assert!(space.load(&ranks, &base, 4).doubt().is_some());
    }
}
