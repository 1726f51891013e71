//! Sets of memory: objects, and which of their fields.
//!
//! A field is known by its offset in the innermost struct. Two scalars at one address that are both reached through
//! struct types have the same offset there, or the program breaks C's aliasing rules. Unions have no fields.

use std::cmp::Ordering;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::ir::{PlaceId, PlaceKind, Program, Type, TypeId};

pub(super) type MemoryObjectId = u32;

const SHORT_FOOTPRINT: usize = 256;

/// Objects in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Objects(pub(super) Rc<[MemoryObjectId]>);

impl Objects {
    pub(super) fn from_unsorted(mut objects: Vec<MemoryObjectId>) -> Objects {
        objects.sort_unstable();
        objects.dedup();
        Objects(objects.into())
    }

    /// Those that are in both. Should there be none, one of the two came from a cast that loses track: all are kept.
    pub(super) fn narrowed_to(&self, other: &Objects) -> Objects {
        if self == other || self.0.len() == 1 || !self.overlaps(other) {
            return self.clone();
        }
        Objects(self.0.iter().copied().filter(|object| other.0.binary_search(object).is_ok()).collect())
    }

    pub fn overlaps(&self, other: &Objects) -> bool {
        let (few, many) = if self.0.len() <= other.0.len() { (&self.0, &other.0) } else { (&other.0, &self.0) };
        few.iter().any(|object| many.binary_search(object).is_ok())
    }
}

/// Which scalars of an object an access may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ObjectPart {
    Any,
    Field(u32),
}

impl ObjectPart {
    /// Fields may share a bit, which only makes them seem to overlap.
    pub(super) fn mask(self) -> u64 {
        match self {
            ObjectPart::Any => u64::MAX,
            ObjectPart::Field(offset) => 1 << (offset / 4 % 61),
        }
    }

    pub fn overlaps(self, other: ObjectPart) -> bool {
        self == other || self == ObjectPart::Any || other == ObjectPart::Any
    }

    pub fn of(program: &Program, place: PlaceId) -> ObjectPart {
        if program.is_in_union(place) || is_record(program, program[place].ty) {
            return ObjectPart::Any;
        }
        match program[place].kind {
            PlaceKind::Variable(_) | PlaceKind::Deref(_) => ObjectPart::Any,
            PlaceKind::Element { base, .. } => ObjectPart::of(program, base),
            PlaceKind::Field { record, index, .. } => match &program.types.records[record].fields[index] {
                field if field.bits.is_some() => ObjectPart::Any,
                field => ObjectPart::Field(field.offset as u32),
            },
        }
    }
}

/// A struct or union, or an array of them.
pub(super) fn is_record(program: &Program, ty: TypeId) -> bool {
    match program.types[ty] {
        Type::Array { element, .. } => is_record(program, element),
        Type::Record(_) => true,
        _ => false,
    }
}

/// Objects in ascending order, each with a mask of its parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint(Vec<(MemoryObjectId, u64)>);

impl Footprint {
    pub fn new(objects: &Objects, part: ObjectPart) -> Footprint {
        Footprint::of_mask(objects, part.mask())
    }

    pub(super) fn of_mask(objects: &Objects, mask: u64) -> Footprint {
        Footprint(objects.0.iter().map(|&object| (object, mask)).collect())
    }

    pub(super) fn from_unsorted(entries: impl IntoIterator<Item = (MemoryObjectId, u64)>) -> Footprint {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort();
        entries.dedup_by(|later, earlier| {
            if later.0 == earlier.0 {
                earlier.1 |= later.1;
            }
            later.0 == earlier.0
        });
        Footprint(entries)
    }

    /// The short parts are sorted together, and each long one is merged into the result.
    pub fn union<'f>(parts: impl IntoIterator<Item = &'f Footprint>) -> Footprint {
        let (mut long, short): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| part.0.len() > SHORT_FOOTPRINT);
        long.sort_by_key(|part| (part.0.len(), part.0.as_ptr()));
        long.dedup_by_key(|part| part.0.as_ptr());
        let mut all = long.pop().cloned().unwrap_or_default();
        long.into_iter().for_each(|part| all.union_with(part));
        all.union_with(&Footprint::from_unsorted(short.into_iter().flat_map(|part| part.0.iter().copied())));
        all
    }

    pub(super) fn entries(&self) -> &[(MemoryObjectId, u64)] {
        &self.0
    }

    pub(super) fn retain(&mut self, keep: impl Fn(MemoryObjectId) -> bool) {
        self.0.retain(|&(object, _)| keep(object));
    }

    pub fn objects(&self) -> Objects {
        Objects(self.0.iter().map(|&(object, _)| object).collect())
    }

    #[cfg(test)]
    pub fn of_numbers(objects: std::ops::Range<u32>) -> Footprint {
        Footprint::from_unsorted(objects.map(|object| (object, ObjectPart::Any.mask())))
    }

    pub fn object_count(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn union_with(&mut self, other: &Footprint) {
        let (mut added, mut place) = (Vec::new(), 0);
        for &(object, mask) in &other.0 {
            place = self.place_of(object, place);
            match self.0.get_mut(place).filter(|entry| entry.0 == object) {
                Some(entry) => entry.1 |= mask,
                None => added.push((object, mask)),
            }
        }
        if !added.is_empty() {
            self.0.append(&mut added);
            // The stable sort merges the two runs.
            self.0.sort_by_key(|entry| entry.0);
        }
    }

    /// Where the object is or belongs, which is not before `start`. It takes longer the further that is.
    fn place_of(&self, object: MemoryObjectId, start: usize) -> usize {
        let (rest, mut reach) = (&self.0[start..], 2);
        while rest.get(reach - 1).is_some_and(|entry| entry.0 < object) {
            reach *= 2;
        }
        start + rest[..reach.min(rest.len())].partition_point(|entry| entry.0 < object)
    }

    fn mask_of(&self, object: MemoryObjectId) -> u64 {
        self.0.binary_search_by_key(&object, |entry| entry.0).map_or(0, |found| self.0[found].1)
    }

    pub fn overlaps(&self, other: &Footprint) -> bool {
        match self.0.len().cmp(&other.0.len()) {
            Ordering::Greater => other.overlaps(self),
            _ => {
                let mut place = 0;
                self.0.iter().any(|&(object, mask)| {
                    place = other.place_of(object, place);
                    other.0.get(place).is_some_and(|entry| entry.0 == object && entry.1 & mask != 0)
                })
            }
        }
    }

    pub fn touches(&self, objects: &Objects, part: ObjectPart) -> bool {
        if self.0.len() < objects.0.len() {
            self.0.iter().any(|(object, mask)| mask & part.mask() != 0 && objects.0.binary_search(object).is_ok())
        } else {
            objects.0.iter().any(|&object| self.mask_of(object) & part.mask() != 0)
        }
    }
}

/// The positions in some list at which each object occurs.
#[derive(Default)]
pub struct Occurrences(FxHashMap<MemoryObjectId, Vec<usize>>);

impl Occurrences {
    /// Positions come in ascending order.
    pub fn add(&mut self, position: usize, objects: &Objects) {
        objects.0.iter().for_each(|&object| self.0.entry(object).or_default().push(position));
    }

    /// An ascending list for each of the objects that occurs.
    pub fn of<'s>(&'s self, objects: &'s Objects) -> impl Iterator<Item = &'s [usize]> {
        objects.0.iter().filter_map(|object| self.0.get(object).map(Vec::as_slice))
    }

    pub fn in_footprint<'s>(&'s self, footprint: &'s Footprint) -> impl Iterator<Item = &'s [usize]> {
        footprint.0.iter().filter_map(|(object, _)| self.0.get(object).map(Vec::as_slice))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(16), ..Default::default() })]

        #[test]
        fn unions_and_overlaps_are_those_of_the_entries(
            lists in prop::collection::vec(prop_oneof![0usize..6, 0usize..600].prop_flat_map(|length| {
                prop::collection::vec((0u32..900, 1u64..8), length)
            }), 2..5),
        ) {
            let parts = Vec::from_iter(lists.iter().cloned().map(Footprint::from_unsorted));
            prop_assert_eq!(Footprint::union(&parts), Footprint::from_unsorted(lists.concat()));
            let overlaps = lists[0].iter().any(|&(object, mask)| parts[1].mask_of(object) & mask != 0);
            prop_assert_eq!(parts[0].overlaps(&parts[1]), overlaps);
        }
    }

    #[test]
    fn fields_of_one_object_overlap_only_themselves_and_the_whole() {
        let object = Objects::from_unsorted(vec![7]);
        let mut both = Footprint::new(&object, ObjectPart::Field(0));
        assert!(!both.touches(&object, ObjectPart::Field(8)));
        both.union_with(&Footprint::new(&Objects::from_unsorted(vec![9, 7]), ObjectPart::Field(8)));
        assert!(both.touches(&object, ObjectPart::Field(0)) && both.touches(&object, ObjectPart::Field(8)));
        assert!(both.overlaps(&Footprint::new(&object, ObjectPart::Any)));
        assert!(!both.overlaps(&Footprint::new(&Objects::from_unsorted(vec![9]), ObjectPart::Field(0))));
    }
}
