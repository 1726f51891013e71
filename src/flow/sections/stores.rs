//! The writes to memory on the way to a point of a walk, and the search for the one that a load sees.
//!
//! The lists of all points share their older ends. So what a search finds beyond some write is true of every list that
//! has that write, and is noted there: code that loads the same variables again and again passes each write once.

use std::cell::RefCell;
use std::rc::Rc;

use rpds::List;
use rustc_hash::FxHashMap;

use super::Poly;
use super::disjoint::Section;
use super::symbols::{ScalarClass, Symbols, Time};
use crate::flow::{Effects, ObjectPart, Objects};

/// A load looks back over this many writes, and takes the next one to hit.
pub(super) const WRITES_SEARCHED: usize = 1000;
/// One write in so many holds notes.
const WRITES_PER_NOTE: usize = 16;

#[derive(Clone)]
pub(super) enum MemoryWrite {
    To(Section, Option<(Poly, ScalarClass)>),
    Summary(Rc<Effects>),
}

/// The address, the size and the memory of a load.
type LoadedCell = (Poly, i128, Objects, ObjectPart);

pub(super) struct PastWrite {
    pub write: MemoryWrite,
    pub time: Time,
    /// What loads see from here, each with how many writes they pass first.
    notes: RefCell<FxHashMap<LoadedCell, (usize, LastWrite)>>,
}

/// The default is the start of the walk.
#[derive(Clone, Default)]
pub(super) struct LastWrite {
    pub time: Time,
    /// What it stored, if it wrote just the bytes that are loaded.
    pub value: Option<(Poly, ScalarClass)>,
}

impl PastWrite {
    pub fn new(write: MemoryWrite, time: Time) -> PastWrite {
        PastWrite { write, time, notes: RefCell::default() }
    }

    fn seen_by(&self, section: &Section) -> LastWrite {
        let value = match &self.write {
            MemoryWrite::To(written, value) if written.address == section.address && written.bytes == section.bytes => {
                value.clone()
            }
            _ => None,
        };
        LastWrite { time: self.time, value }
    }
}

/// The latest of the writes that may hit a section, which has that address and size.
pub(super) fn last_write(
    writes: &List<PastWrite>,
    symbols: &Symbols,
    section: &Section,
    address: &Poly,
    bytes: i128,
) -> LastWrite {
    let base = symbols.base_of(address);
    let misses = |written: &Section| {
        let Some(start) = written.address.as_ref() else { return false };
        let width = written.bytes.as_ref().and_then(Poly::as_constant);
        match (start.distance_from(address), width) {
            (Some(gap), Some(width)) => gap >= bytes || gap <= -width,
            _ => {
                symbols.base_of(start).zip(base).is_some_and(|(one, other)| symbols.are_distinct(one, other, Time::MAX))
            }
        }
    };
    let hits = |past: &PastWrite| match &past.write {
        MemoryWrite::To(written, _) => written.may_meet(section) && !misses(written),
        MemoryWrite::Summary(effects) => effects.writes.touches(&section.objects, section.part),
    };
    // An element of an array is seldom loaded again.
    let is_noted = address.near_symbol().is_some() && section.objects.is_single();
    let cell = || (address.clone(), bytes, section.objects.clone(), section.part);
    let (mut passed, mut found) = (Vec::new(), (writes.len(), LastWrite::default()));
    for (age, past) in writes.iter().enumerate() {
        if age == WRITES_SEARCHED {
            return past.seen_by(section);
        }
        if hits(past) {
            found = (age, past.seen_by(section));
            break;
        }
        if is_noted && (writes.len() - age).is_multiple_of(WRITES_PER_NOTE) {
            match past.notes.borrow().get(&cell()) {
                Some((further, last)) if age + further <= WRITES_SEARCHED => {
                    found = (age + further, last.clone());
                    break;
                }
                Some(_) => {}
                None => passed.push((age, past)),
            }
        }
    }
    for (age, past) in passed {
        past.notes.borrow_mut().insert(cell(), (found.0 - age, found.1.clone()));
    }
    found.1
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::flow::Footprint;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        /// Each step grows an earlier list by a run of writes to one object. `0` is loaded, and `1` is not.
        #[test]
        fn notes_change_no_answer(steps in prop::collection::vec((0..4usize, 0..8u32, 1..400usize), 1..20)) {
            let section = |object: u32| Section {
                address: Some(super::super::SectionSymbol(object).into()),
                bytes: Some(4.into()),
                ..Section::anywhere_in(Footprint::of_numbers(object..object + 1).objects())
            };
            let (symbols, loaded, mut lists) = (Symbols::default(), section(0), vec![(List::new(), Vec::new())]);
            (0..2).for_each(|_| _ = symbols.unknown(ScalarClass::Pointer));
            for (back, object, count) in steps {
                let (mut writes, mut plain) = lists[(lists.len() - 1).saturating_sub(back)].clone();
                for _ in 0..count {
                    let (object, time) = (object.min(1), symbols.tick());
                    writes.push_front_mut(PastWrite::new(MemoryWrite::To(section(object), None), time));
                    plain.push((object, time));
                }
                let expected = plain.iter().rev().enumerate().find(|(age, it)| *age == WRITES_SEARCHED || it.0 == 0);
                let last = last_write(&writes, &symbols, &loaded, loaded.address.as_ref().unwrap(), 4);
                prop_assert_eq!(last.time, expected.map_or(0, |(_, it)| it.1));
                lists.push((writes, plain));
            }
        }
    }
}
