//! Pointers that the program aligns itself, as in `(raw + 63) & ~63`.
//!
//! Where such a pointer lies in its block is not known. But a program then uses the raw pointer only to free the block,
//! so the aligned one gets an object of its own, a *view*. Any access to the raw block shows that to be wrong.

use super::{ObjectKind, Space};
use crate::evaluate::values::{ClassId, ObjectId, Scalar, Word};

const WIDEST_ALIGNMENT: u64 = 1 << 21;

impl Space {
    /// The class of the block that `address & mask` aligns a pointer into, if that is what it does.
    pub fn aligned_class(&self, address: Scalar, mask: Scalar) -> Option<ClassId> {
        let alignment = { mask.bits }.wrapping_neg();
        let aligns = address.is_address() && mask.is_plain() && alignment.is_power_of_two();
        match self.memory[ObjectId::locate(address.bits).0].kind {
            ObjectKind::Heap(class) if aligns && alignment <= WIDEST_ALIGNMENT => Some(class),
            _ => None,
        }
    }

    /// The aligned pointer, into a view of that class. `None` if the block holds anything yet.
    pub fn view(&mut self, address: Scalar, mask: Scalar, class: ClassId) -> Option<Scalar> {
        let (raw, offset) = ObjectId::locate(address.bits);
        let (key, block) = ((address.bits, mask.bits, self.memory[raw].born), &self.memory[raw]);
        if block.has_view {
            return self.memory.views.get(&key).map(|view| Scalar::address(view.address()).moved(offset));
        }
        // A path that is set aside may have written to it.
        (block.stamp == block.born).then_some(())?;
        let (bytes, mut runs) = (block.bytes, Vec::new());
        block.content.runs(0..bytes.div_ceil(8), |_, word| runs.push(word.clone()));
        let fill = match runs[..] {
            [Word::Same(fill)]
                if fill == Scalar::ZERO || fill.doubt().is_some_and(|it| self.doubts.is_unwritten(it)) =>
            {
                fill
            }
            _ => return None,
        };
        let view = self.memory.allocate(ObjectKind::Heap(class), bytes, fill);
        self.memory.share_birth(view);
        self.memory.set_viewed(raw);
        self.memory.views.insert(key, view);
        self.doubts.set_class(view, class);
        Some(Scalar::address(view.address()).moved(offset))
    }

    #[inline]
    pub fn note_access(&mut self, object: ObjectId) {
        self.has_accessed_raw_block |= self.memory[object].has_view;
    }
}
