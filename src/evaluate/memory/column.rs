//! State of the evaluator's own that is kept in the program's memory, where it can differ between ranks, is joined
//! after an unknown branch, and is taken back with a trial.

use super::Space;
use super::objects::ObjectKind;
use crate::evaluate::values::{ObjectId, Scalar, Value};
use crate::traffic::Ranks;

/// One field of many records. Only the part that is used takes room.
#[derive(Clone, Copy)]
pub struct Column {
    object: ObjectId,
    item_bytes: u64,
}

impl Column {
    /// Each item starts as zero.
    pub fn new(space: &mut Space, items: u32, item_bytes: u64) -> Column {
        let object = space.memory.allocate(ObjectKind::Static, u64::from(items) * item_bytes, Scalar::ZERO);
        Column { object, item_bytes }
    }

    pub fn address(self, index: u32) -> Value {
        Scalar::address(self.object.address() + self.item_bytes * u64::from(index)).into()
    }

    /// Of a column of words.
    pub fn get(self, space: &mut Space, ranks: &Ranks, index: u32) -> Value {
        space.load(ranks, &self.address(index), 8)
    }

    pub fn set(self, space: &mut Space, ranks: &Ranks, index: u32, value: Value) {
        space.store(ranks, &self.address(index), 8, value);
    }

    /// The number of items up to the last that is not zero on all these ranks.
    pub fn used(self, space: &Space, ranks: &Ranks) -> u64 {
        let (content, mut words) = (&space.memory[self.object].content, 0);
        content.runs(0..content.capacity(), |run, word| {
            if word.read(ranks) != Value::int(0) {
                words = run.end;
            }
        });
        (8 * words).div_ceil(self.item_bytes)
    }
}
