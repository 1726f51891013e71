//! What a dry run has read. Its findings hold for as long as that stays the same.

use rustc_hash::FxHashMap;

use crate::evaluate::code::Slot;
use crate::evaluate::execution::{Execution, Group};
use crate::evaluate::memory::{Space, WordTree};
use crate::evaluate::values::{ObjectId, Scalar, Shape, Value, Word};
use crate::traffic::Ranks;

/// Beyond this many places, the objects that hold further ones are taken for tables.
const MOST_LOADS: usize = 64;

#[derive(Clone, Default)]
pub struct Inputs {
    slots: FxHashMap<Slot, Word>,
    /// The objects of the loop's frame, by their index there.
    locals: FxHashMap<u32, ObjectId>,
    /// By address.
    loads: FxHashMap<(u64, Shape), Word>,
    /// The objects that turns read at different places.
    tables: FxHashMap<ObjectId, WordTree>,
    /// The numbers that stood for several handles, and so were not known to equal themselves.
    shared_handles: usize,
}

impl Inputs {
    pub fn new(space: &Space) -> Inputs {
        Inputs { shared_handles: space.shared_handles(), ..Inputs::default() }
    }

    pub fn note_slot(&mut self, slot: Slot, word: &Word) {
        self.slots.entry(slot).or_insert_with(|| word.clone());
    }

    pub fn note_local(&mut self, index: u32, object: ObjectId) {
        self.locals.insert(index, object);
    }

    pub fn note_load(&mut self, space: &Space, ranks: &Ranks, address: Scalar, shape: Shape, value: &Value) {
        if self.loads.len() >= MOST_LOADS && !self.loads.contains_key(&(address.bits, shape)) {
            return self.note_table(space, ObjectId::locate(address.bits).0);
        }
        let word = || Word::Same(value.at(0)).with(ranks, space.world, value);
        self.loads.entry((address.bits, shape)).or_insert_with(word);
    }

    pub fn note_table(&mut self, space: &Space, object: ObjectId) {
        self.tables.entry(object).or_insert_with(|| space.memory[object].content.clone());
    }

    pub fn forget_slot(&mut self, slot: Slot) {
        self.slots.remove(&slot);
    }

    pub fn has_slot(&self, slot: Slot) -> bool {
        self.slots.contains_key(&slot)
    }

    /// For these ranks, which must be among those of the dry run.
    pub fn are_unchanged(&self, run: &mut Execution, group: &Group) -> bool {
        let (frame, space, ranks) = (&run.frames[group.frame], &mut run.space, &group.ranks);
        space.meter.spend((self.slots.len() + self.loads.len() + self.tables.len()) as u64);
        let is_as_before = |now: &Word, then: &Word| now.is_identical(then) || now.read(ranks) == then.read(ranks);
        let mut changed = !self.slots.iter().all(|(&slot, then)| is_as_before(&frame.slots[slot as usize], then));
        changed |= space.shared_handles() != self.shared_handles;
        changed |= !self.locals.iter().all(|(&index, &object)| frame.locals[index as usize] == Some(object));
        changed |= !self.tables.iter().all(|(&object, then)| space.memory[object].content.is_identical(then));
        for (&(address, shape), then) in &self.loads {
            changed |= space.load_shaped(ranks, &Scalar::address(address).into(), shape) != then.read(ranks);
        }
        !changed
    }
}
