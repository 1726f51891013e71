//! Sets of memory: objects, and which of their fields.
//!
//! A field is known by its offset in the innermost struct. Two scalars at one address that are both reached through
//! struct types have the same offset there, or the program breaks C's aliasing rules. Unions have no fields.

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
        if Rc::ptr_eq(&self.0, &other.0) || self.is_single() || self == other {
            return self.clone();
        }
        let shared = self.shared_with(other).count();
        if shared == 0 || shared == self.0.len() { self.clone() } else { Objects(self.shared_with(other).collect()) }
    }

    pub(super) fn is_single(&self) -> bool {
        self.0.len() == 1
    }

    fn shared_with<'s>(&'s self, other: &'s Objects) -> impl Iterator<Item = MemoryObjectId> {
        let (few, many) = if self.0.len() <= other.0.len() { (self, other) } else { (other, self) };
        let mut rest = &many.0[..];
        few.0.iter().copied().filter(move |&object| seek(&mut rest, object, |&it| it).is_some())
    }

    pub fn overlaps(&self, other: &Objects) -> bool {
        self.shared_with(other).next().is_some()
    }
}

/// Where the object is or belongs in an ascending list. It takes longer the further in that is.
#[inline]
fn place_of<T>(list: &[T], object: MemoryObjectId, key: impl Fn(&T) -> MemoryObjectId) -> usize {
    let mut reach = 1;
    while list.get(reach - 1).is_some_and(|entry| key(entry) < object) {
        reach *= 2;
    }
    reach / 2 + list[reach / 2..(reach - 1).min(list.len())].partition_point(|entry| key(entry) < object)
}

/// Drops the entries before the object from an ascending list, and gives the object's own.
#[inline]
fn seek<'l, T>(list: &mut &'l [T], object: MemoryObjectId, key: impl Fn(&T) -> MemoryObjectId) -> Option<&'l T> {
    *list = &list[place_of(list, object, &key)..];
    list.first().filter(|entry| key(entry) == object)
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
        let mut all = Footprint::dense_union(&long).unwrap_or_else(|| {
            let mut all = long.pop().cloned().unwrap_or_default();
            long.into_iter().for_each(|part| all.union_with(part));
            all
        });
        all.union_with(&Footprint::from_unsorted(short.into_iter().flat_map(|part| part.0.iter().copied())));
        all
    }

    /// By a table of all objects, if the parts hold enough of them to repay one.
    fn dense_union(parts: &[&Footprint]) -> Option<Footprint> {
        let end = parts.iter().filter_map(|part| part.0.last()).map(|entry| entry.0 as usize + 1).max()?;
        let (_, shorter) = parts.split_last()?;
        (shorter.iter().map(|part| part.0.len()).sum::<usize>() * 8 >= end).then(|| {
            let mut masks = vec![0; end];
            parts.iter().for_each(|part| part.0.iter().for_each(|&(object, mask)| masks[object as usize] |= mask));
            let mut entries = Vec::with_capacity(masks.iter().filter(|&&mask| mask != 0).count());
            entries.extend((0..).zip(masks).filter(|entry| entry.1 != 0));
            Footprint(entries)
        })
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
            place += place_of(&self.0[place..], object, |entry| entry.0);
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

    pub fn overlaps(&self, other: &Footprint) -> bool {
        let (few, many) = if self.0.len() <= other.0.len() { (self, other) } else { (other, self) };
        let mut rest = &many.0[..];
        few.0.iter().any(|&(object, mask)| seek(&mut rest, object, |it| it.0).is_some_and(|it| it.1 & mask != 0))
    }

    pub fn touches(&self, objects: &Objects, part: ObjectPart) -> bool {
        let (mut entries, mut wanted, mask) = (&self.0[..], &objects.0[..], part.mask());
        if entries.len() < wanted.len() {
            entries.iter().any(|entry| entry.1 & mask != 0 && seek(&mut wanted, entry.0, |&it| it).is_some())
        } else {
            wanted.iter().any(|&object| seek(&mut entries, object, |it| it.0).is_some_and(|it| it.1 & mask != 0))
        }
    }
}

/// The positions in some list at which each object occurs.
#[derive(Clone, Default)]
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
            let overlaps = |mask: u64| {
                lists[0].iter().any(|one| lists[1].iter().any(|other| one.0 == other.0 && (one.1 | mask) & other.1 != 0))
            };
            prop_assert_eq!(parts[0].overlaps(&parts[1]), overlaps(0));
            prop_assert_eq!(parts[0].objects().overlaps(&parts[1].objects()), overlaps(u64::MAX));
            prop_assert_eq!(parts[1].touches(&parts[0].objects(), ObjectPart::Any), overlaps(u64::MAX));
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
