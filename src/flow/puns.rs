//! Objects that are used through struct types of which none holds all the others. Their fields are not told apart.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Flow;
use super::footprint::{MemoryObjectId, ObjectPart, Objects};
use crate::ir::*;

impl Flow<'_> {
    /// The part that an access to these objects can be trusted to stay within.
    pub(super) fn unless_punned(&self, part: ObjectPart, objects: &Objects) -> ObjectPart {
        let is_punned = || self.known.punned.get_or_init(|| self.find_punned()).overlaps(objects);
        if part == ObjectPart::Any || is_punned() { ObjectPart::Any } else { part }
    }

    fn find_punned(&self) -> Objects {
        let program = self.program;
        let mut views = FxHashSet::<(Objects, RecordId)>::default();
        for place in program.places.values() {
            let PlaceKind::Field { mut base, .. } = place.kind else { continue };
            while let PlaceKind::Element { base: array, .. } = program[base].kind {
                base = array;
            }
            let objects = match program[base].kind {
                PlaceKind::Variable(variable) => self.variable_objects(variable),
                PlaceKind::Deref(pointer) => self.targets(pointer),
                _ => continue,
            };
            views.extend(record_of(&program.types, program[base].ty).map(|record| (objects, record)));
        }
        let mut records = FxHashMap::<MemoryObjectId, Vec<RecordId>>::default();
        for (objects, record) in views {
            objects.0.iter().for_each(|&object| records.entry(object).or_default().push(record));
        }
        let mut known = FxHashMap::default();
        let is_punned = |(object, mut records): (MemoryObjectId, Vec<RecordId>)| {
            records.extend(self.variable_of(object).and_then(|it| record_of(&program.types, program[it].ty)));
            let mut holds =
                |outer, inner| *known.entry((outer, inner)).or_insert_with(|| holds(&program.types, outer, inner));
            let holds_all = |&outer: &RecordId| records.iter().all(|&inner| holds(outer, inner));
            (!records.iter().any(holds_all)).then_some(object)
        };
        Objects::from_unsorted(records.into_iter().filter_map(is_punned).collect())
    }
}

/// Of a struct or union, or of an array of them.
fn record_of(types: &Types, ty: TypeId) -> Option<RecordId> {
    match types[ty] {
        Type::Array { element, .. } => record_of(types, element),
        Type::Record(record) => Some(record),
        _ => None,
    }
}

/// Whether `inner` is laid out as `outer` is, or as one of its members at any depth. The members of a union are no
/// such thing: a pointer to one of them does not show that the others lie there too.
fn holds(types: &Types, outer: RecordId, inner: RecordId) -> bool {
    let mut members = types.records[outer].fields.iter().filter_map(|field| record_of(types, field.ty));
    are_alike(types, outer, inner) || (!types.records[outer].is_union && members.any(|it| holds(types, it, inner)))
}

/// Each file has a record of its own for a shared declaration.
fn are_alike(types: &Types, one: RecordId, other: RecordId) -> bool {
    let [these, those] = [one, other].map(|record| &types.records[record].fields);
    let is_same = |(this, that): (&Field, &Field)| {
        (this.offset, this.bits, types.size(this.ty)) == (that.offset, that.bits, types.size(that.ty))
            && match (record_of(types, this.ty), record_of(types, that.ty)) {
                (Some(this), Some(that)) => are_alike(types, this, that),
                (this, that) => this == that,
            }
    };
    one == other || (these.len() == those.len() && these.iter().zip(those).all(is_same))
}
