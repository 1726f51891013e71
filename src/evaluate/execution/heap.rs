//! Objects that the program allocates. They are told apart by the call path that allocates them.

use rustc_hash::FxHashMap;

use super::Execution;
use super::frame::ContextId;
use super::frame::{ActivationId, Group};
use super::invocation::Invocation;
use crate::evaluate::code::{CallOp, Formula, Pc};
use crate::evaluate::memory::{ObjectKind, Overwrite};
use crate::evaluate::values::{
    ClassId, DoubtId, LARGEST_OBJECT, ObjectId, Offsets, Reason, ReasonWeight, Scalar, Shape, Shortcut, Subgroup,
    Target, Value,
};
use crate::ir::BinaryOp;
use crate::traffic::Ranks;

/// In place of a call path, for the views of the blocks of a class.
const VIEWS: ContextId = ContextId(u32::MAX);

#[derive(Clone, Default)]
pub struct Heap {
    /// Set once the program has limited its memory, so that allocation may fail.
    limit: Option<DoubtId>,
    /// Whether each allocation under an unknown branch must have an identity of its own.
    keeps_identities: bool,
    /// The objects that stand for the allocations of summarised loops, by class, size, start and whether they start as zeros.
    summaries: Summaries,
    /// Likewise for skims.
    skimmed: Summaries,
}

type Summaries = FxHashMap<(ClassId, u64, Offsets, bool), ObjectId>;

/// The largest size that any rank asks for.
pub fn largest(bytes: &Value) -> u64 {
    let sizes = bytes.stored().iter().map(|bytes| bytes.number().map_or(LARGEST_OBJECT, |bytes| bytes as u64));
    sizes.max().unwrap_or(0).min(LARGEST_OBJECT)
}

/// The constant that the size of an allocation is written as a multiple of, if that may be the size of a record.
fn element_size(call: &CallOp) -> Option<u64> {
    fn factor(formula: &Formula) -> Option<u64> {
        match formula {
            Formula::Constant(number) if number.is_plain() => {
                Some(number.bits).filter(|it| (16..=1 << 16).contains(it))
            }
            Formula::Binary(BinaryOp::Multiply, _, operands) => factor(&operands[1]).or_else(|| factor(&operands[0])),
            Formula::Convert(_, _, operand) => factor(operand),
            _ => None,
        }
    }
    factor(&call.arguments.last()?.value)
}

impl Execution<'_> {
    pub fn limit_memory(&mut self, why: DoubtId) {
        self.course.heap.limit = Some(why);
    }

    pub fn keep_identities(&mut self) {
        self.course.heap.keeps_identities = true;
    }

    /// The class of what is allocated at that position.
    pub fn class_at(&mut self, frame: ActivationId, pc: Pc) -> ClassId {
        ClassId(self.classes.insert_full((self.frames[frame].context, pc)).0 as u32)
    }

    pub fn allocate_array(&mut self, group: &Group, slot: u32, bytes: &Formula) {
        let bytes = self.evaluate(group, bytes);
        let frame = &mut self.frames[group.frame];
        // The array of the loop's last turn is out of scope, unless other ranks or other paths still have it.
        if let Value::Same(old) = frame.slots[slot as usize].read(&group.ranks)
            && old.is_address()
            && group.ranks.len() == self.space.world
            && self.scopes.is_empty()
        {
            let old = ObjectId::locate(old.bits).0;
            frame.owned.retain(|&owned| owned != old);
            self.space.memory.release(old);
        }
        let array = self.allocate_in_frame(group.frame, group.pc, largest(&bytes));
        self.set_slot(group.frame, &group.ranks, slot, Scalar::address(array.address()).into());
    }

    /// An object that lasts as long as the frame.
    pub fn allocate_in_frame(&mut self, frame: ActivationId, pc: Pc, bytes: u64) -> ObjectId {
        let class = self.class_at(frame, pc);
        let object =
            self.space.memory.allocate(ObjectKind::Heap(class), bytes, Scalar::unknown(self.space.doubts.unset));
        self.space.doubts.set_class(object, class);
        self.frames[frame].owned.push(object);
        object
    }

    /// A pointer to a new heap object. In a summarised loop, one object stands for all that a call path allocates,
    /// and the pointer to it is unknown, so that no store replaces what it holds.
    pub fn allocate(&mut self, it: &Invocation, bytes: u64, fill: Scalar) -> Scalar {
        let class = self.class_at(it.group.frame, it.group.pc);
        let Some(why) = self.uncertainty().filter(|_| self.is_summarising()) else {
            let memory = &mut self.space.memory;
            let reused = memory.reuse(class, it.ranks(), bytes, fill);
            let object = reused.unwrap_or_else(|| memory.allocate(ObjectKind::Heap(class), bytes, fill));
            self.adopt(it, object);
            return Scalar::address(object.address());
        };
        // In a skim, a long array is folded: it has two elements, and its pointer may lead to any.
        let is_skimmed = self.space.vague_writes.is_some();
        let element = element_size(&it.call).filter(|&size| is_skimmed && bytes / size > 2);
        let (bytes, start) = match element {
            Some(size) => (2 * size, Offsets::exactly(0).indexed(size)),
            None => (bytes.next_power_of_two(), Offsets::exactly(0)),
        };
        let memory = &mut self.space.memory;
        let summaries = if is_skimmed { &mut self.course.heap.skimmed } else { &mut self.course.heap.summaries };
        let summaries = summaries.entry((class, bytes, start, fill == Scalar::ZERO));
        let object = *summaries.or_insert_with(|| memory.allocate(ObjectKind::Heap(class), bytes, fill));
        // Other paths may be given the same object.
        memory.share_birth(object);
        self.space.doubts.set_class(object, class);
        let why = self.space.doubts.private(why);
        let pointer = self.space.doubts.pointing(why, vec![(Target::Object(object), start)]);
        if let Some(content) = fill.doubt().filter(|&content| !self.space.doubts.is_unset(content)) {
            self.space.smear(it.ranks(), pointer, None, content);
        }
        Scalar::unknown(pointer)
    }

    /// The objects that stand for what skims allocate, in order.
    pub fn skimmed_objects(&self) -> Vec<ObjectId> {
        let mut objects = Vec::from_iter(self.course.heap.skimmed.values().copied());
        objects.sort_unstable();
        objects
    }

    /// Releases some of those. The next skim starts with fresh ones in their place.
    pub fn release_skimmed(&mut self, objects: &[ObjectId]) {
        self.course.heap.skimmed.retain(|_, object| !objects.contains(object));
        objects.iter().for_each(|&object| self.space.memory.release(object));
    }

    /// Later blocks may have the addresses of these.
    pub fn note_perhaps_freed(&mut self, pointer: &Value) {
        let blocks = pointer.stored().iter().filter(|it| it.is_address());
        blocks.for_each(|block| self.space.memory.mark_reallocated(ObjectId::locate(block.bits).0));
    }

    /// Makes a new heap object that of the calling ranks.
    pub fn adopt(&mut self, it: &Invocation, object: ObjectId) {
        if let Some(class) = self.space.memory.set_owners(object, it.ranks().len()) {
            self.space.doubts.set_class(object, class);
        }
    }

    /// The result of `left & right`, if that aligns a pointer to a block that is still unused.
    pub fn aligned(&mut self, left: &Value, right: &Value) -> Option<Value> {
        let (&Value::Same(address), &Value::Same(mask)) = (left, right) else { return None };
        let raw = self.space.aligned_class(address, mask).filter(|_| !self.lessons.uses_raw_blocks)?;
        let class = ClassId(self.classes.insert_full((VIEWS, raw.0)).0 as u32);
        self.space.view(address, mask, class).map(Value::from)
    }

    pub fn unset_by(&mut self, it: &Invocation) -> Scalar {
        let reason = Reason {
            weight: ReasonWeight::Unset,
            ..Reason::new("it is allocated here, and never set", Some(it.call.span))
        };
        Scalar::unknown(self.stock_doubt(it.call.span, "unset", |run| run.space.doubts.because(reason)))
    }

    /// The pointer that an allocation gives. It succeeds, unless no machine has that much or the program has set a limit.
    pub fn or_null(&mut self, it: &Invocation, pointer: Value, bytes: &Value) -> Value {
        let is_huge = |bytes: &Scalar| bytes.is_plain() && bytes.bits > LARGEST_OBJECT;
        let huge =
            bytes.stored().iter().any(is_huge).then(|| self.doubt_in(it, "asks for more memory than it may get"));
        let Some(why) = huge.or(self.course.heap.limit) else { return pointer };
        pointer.map(|pointer| Scalar::unknown(self.space.doubts.blur(pointer, why)))
    }

    /// Stores the address of a new object through `pointer`, and gives zero for success.
    pub fn allocate_into(&mut self, it: &Invocation, pointer: &Value, bytes: &Value) {
        let object = self.allocate(it, largest(bytes), Scalar::unknown(self.space.doubts.unset));
        let given = self.or_null(it, object.into(), bytes);
        match given.doubt().filter(|_| given != object.into()) {
            Some(why) => {
                self.space.blur(it.ranks(), pointer, &Value::int(8), why, Overwrite::Perhaps);
                let why = self.space.doubts.number(why);
                self.set_unknown_result(it, why);
            }
            None => {
                self.space.store(it.ranks(), pointer, 8, given);
                self.set_result(it, Value::int(0), Some(Shape::INT));
            }
        }
    }

    pub fn free(&mut self, ranks: &Ranks, pointer: &Value) {
        let epoch = self.scopes.last().map_or(0, |scope| scope.epoch);
        self.space.memory.shuns_recycling = self.is_asked_for(Shortcut::Recycling);
        for (pointer, part) in Subgroup::by_value(ranks, pointer).into_iter().filter(|part| part.0.is_address()) {
            let (object, memory) = (ObjectId::locate(pointer.bits).0, &mut self.space.memory);
            memory.note_freed(object);
            // What was born since the epoch is the running path's alone.
            if memory[object].born > epoch {
                memory.disown(object, part.ranks.len());
            } else if !self.course.heap.keeps_identities && !memory.shuns_recycling {
                memory.mark_freed(object, &part.ranks);
            }
        }
    }
}
