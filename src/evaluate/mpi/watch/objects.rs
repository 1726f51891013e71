//! What each rank has of an object that several allocate together. The memory knows only the largest size, and whether
//! all have freed it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Watch, number};
use crate::evaluate::code::{Formula, Slot, effects_of};
use crate::evaluate::execution::{Group, Invocation};
use crate::evaluate::memory::ObjectKind;
use crate::evaluate::values::{LARGEST_OBJECT, ObjectId, Scalar, Value};
use crate::mpi::{self, LibcArgument, LibcResult};
use crate::traffic::{Ranks, WorldRank};

/// An object, and the clock at its birth.
type Lifetime = (ObjectId, u64);

/// The objects whose size is unknown or differs between ranks, with the clock at their birth.
pub type UnevenSizes = FxHashMap<ObjectId, (u64, Ranks, Value)>;

/// The ranks that have freed an object which others still have.
pub type EarlyFrees = FxHashMap<Lifetime, FxHashSet<WorldRank>>;

fn object_of(pointer: Scalar) -> Option<ObjectId> {
    pointer.is_address().then(|| ObjectId::locate(pointer.bits).0)
}

impl Watch<'_, '_> {
    /// Notes the size that each rank has asked for, after it has got these pointers.
    pub(super) fn note_allocation(&mut self, ranks: &Ranks, pointers: &Value, bytes: Value) {
        if bytes.stored().len() == 1 && bytes.doubt().is_none() {
            return;
        }
        for object in pointers.stored().iter().copied().filter_map(object_of) {
            self.own.sizes.insert(object, (self.run.space.memory[object].born, ranks.clone(), bytes.clone()));
        }
    }

    /// Comes after the declaration of an array of variable length.
    pub fn note_array(&mut self, group: &Group, slot: Slot, bytes: &Formula) {
        let [pointers, bytes] = [&Formula::Slot(slot), bytes].map(|it| self.run.evaluate(group, it));
        self.note_allocation(&group.ranks, &pointers, bytes);
    }

    /// Comes after a call that has stored the address of that many bytes through `output`.
    pub(super) fn note_allocation_into(&mut self, it: &Invocation, output: &Value, bytes: Value) {
        let pointers = self.run.space.load(it.ranks(), output, 8);
        self.note_allocating_call(it, &pointers, bytes);
    }

    fn note_allocating_call(&mut self, it: &Invocation, pointers: &Value, bytes: Value) {
        if let Some(ObjectKind::Heap(class)) = object_of(pointers.at(0)).map(|it| self.run.space.memory[it].kind) {
            self.own.effort.allocations.insert(class, it.call.span);
        }
        self.note_allocation(it.ranks(), pointers, bytes);
    }

    /// Comes after a call of the C library.
    pub fn leave_library(&mut self, it: &Invocation) {
        let name = mpi::libc_name(&self.run.program[it.function].name);
        let effects = effects_of(self.run.program, it.function);
        if name == "posix_memalign" && effects.is_some_and(|it| matches!(it.argument(0), LibcArgument::NewPointer)) {
            return self.note_allocation_into(it, &it.argument(0), it.argument(2));
        }
        let allocates = name == "alloca" || effects.is_some_and(|it| it.result == LibcResult::New);
        let Some(to) = it.call.result.as_ref().filter(|_| allocates) else { return };
        let bytes = match name {
            "malloc" | "valloc" | "alloca" => it.argument(0),
            "calloc" => self.run.space.product(&it.argument(0), &it.argument(1)),
            "realloc" | "aligned_alloc" | "memalign" => it.argument(1),
            "reallocarray" => self.run.space.product(&it.argument(1), &it.argument(2)),
            _ => Value::int(0),
        };
        let pointers = self.run.evaluate(&it.group, &to.read());
        self.note_allocating_call(it, &pointers, bytes);
    }

    /// The size of the object that each pointer leads into. One that the program has not asked for is undefined.
    pub(super) fn object_sizes(&self, ranks: &Ranks, pointers: &Value) -> Value {
        let (memory, undefined) = (&self.run.space.memory, self.run.space.doubts.undefined);
        let uneven = |id: ObjectId| self.own.sizes.get(&id).filter(|it| it.0 == memory[id].born);
        let size = |lane: usize| {
            let id = object_of(pointers.at(lane));
            let own = id.and_then(uneven).and_then(|(_, owners, sizes)| Some((sizes, owners.lane_of(ranks[lane])?)));
            if let Some(why) = own.and_then(|(sizes, lane)| sizes.at(lane).doubt()) {
                return Scalar::unknown(why);
            }
            let bytes = own.and_then(|(sizes, lane)| number(sizes, lane)).or(id.map(|id| memory[id].bytes as i64));
            bytes.filter(|&it| (it as u64) < LARGEST_OBJECT).map_or(Scalar::unknown(undefined), Scalar::int)
        };
        match pointers {
            Value::Same(pointer) if object_of(*pointer).and_then(uneven).is_none() => size(0).into(),
            _ => Value::from_fn(ranks.len(), size),
        }
    }

    /// Comes before the ranks free the object.
    pub(super) fn note_freed(&mut self, object: ObjectId, ranks: &Ranks) {
        let it = &self.run.space.memory[object];
        if it.owners as usize <= ranks.len() {
            self.own.state.freed.remove(&(object, it.born));
        } else if self.uncertainty().is_none() {
            self.own.state.freed.entry((object, it.born)).or_default().extend(ranks.iter());
        }
    }

    /// For each lane, 1 if its pointer leads into an object that has ended for its rank, and else 0.
    pub(super) fn are_freed(&self, ranks: &Ranks, pointers: &Value) -> Value {
        let memory = &self.run.space.memory;
        let freers = |id: ObjectId| self.own.state.freed.get(&(id, memory[id].born));
        let is_freed = |lane: usize| {
            let is_gone = |id: ObjectId| {
                memory[id].kind == ObjectKind::Released || freers(id).is_some_and(|it| it.contains(&ranks[lane]))
            };
            Scalar::int(object_of(pointers.at(lane)).is_some_and(is_gone).into())
        };
        match pointers {
            Value::Same(pointer) if object_of(*pointer).and_then(freers).is_none() => is_freed(0).into(),
            _ => Value::from_fn(ranks.len(), is_freed),
        }
    }
}
