//! Whether what one end sends fits what the other end takes.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::{DatatypeId, History, Load, Rule};
use crate::mpi::{Datatype, Element, ElementKind};

/// Signatures are compared for this many changes of element.
const MOST_STEPS: usize = 1 << 14;

/// The byte at which endless repetitions of two datatypes first differ, and their elements there.
type Difference = Option<(u64, Element, Element)>;

pub type Differences = RefCell<FxHashMap<(DatatypeId, DatatypeId), Difference>>;

/// `MPI_BYTE` and `MPI_PACKED` match anything, as they do in every library.
fn difference(one: &Datatype, other: &Datatype) -> Difference {
    let lists = [one.elements(&mut { MOST_STEPS })?, other.elements(&mut { MOST_STEPS })?];
    let mut runs = lists.each_ref().map(|list| list.iter().copied().cycle());
    // An endless run of one element is one run.
    let mut next =
        |side: usize| runs[side].next().map(|run| (run.0, if lists[side].len() == 1 { u64::MAX } else { run.1 }));
    let (mut ours, mut theirs, mut bytes) = (next(0)?, next(1)?, 0u64);
    for _ in 0..MOST_STEPS {
        if ours.0 != theirs.0 {
            let is_typed = ours.0.kind != ElementKind::Byte && theirs.0.kind != ElementKind::Byte;
            return is_typed.then_some((bytes, ours.0, theirs.0));
        }
        let common = ours.1.min(theirs.1);
        bytes = bytes.checked_add(common.checked_mul(ours.0.bytes.into())?).filter(|_| common < u64::MAX)?;
        ours = if ours.1 == common { next(0)? } else { (ours.0, ours.1 - common) };
        theirs = if theirs.1 == common { next(1)? } else { (theirs.0, theirs.1 - common) };
    }
    None
}

impl History {
    /// Where the two differ in their elements, within the shorter.
    pub fn type_difference(&self, one: Load, other: Load) -> Option<String> {
        if one.datatype == other.datatype {
            return None;
        }
        let compare = || difference(self.layout(one), self.layout(other));
        let found = *self.differences.borrow_mut().entry((one.datatype, other.datatype)).or_insert_with(compare);
        let (byte, ours, theirs) = found.filter(|found| found.0 < self.bytes(one).min(self.bytes(other)))?;
        let place = if byte == 0 { String::new() } else { format!("at byte {byte}, ") };
        Some(format!("{place}{} meets {}", ours.describe(), theirs.describe()))
    }

    /// The rule that a message breaks, and why.
    pub fn misfit(&self, sent: Load, room: Load) -> Option<(Rule, String)> {
        let (bytes, most) = (self.bytes(sent), self.bytes(room));
        let typed = self.type_difference(sent, room).map(|why| (Rule::TypeMismatch, why));
        typed.or_else(|| (bytes > most).then(|| (Rule::Truncation, format!("{bytes} bytes do not fit {most}"))))
    }
}
