//! Tells whether writes touch what is read, without comparing the same large footprints again and again.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::flow::Footprint;

/// A footprint of up to this many objects is compared sooner than it is looked up.
const FEW_OBJECTS: usize = 32;

/// Footprints are known by their addresses, which keeping them reserves.
#[derive(Default)]
pub struct Overlaps {
    answers: FxHashMap<[*const Footprint; 2], bool>,
    kept: Vec<Rc<Footprint>>,
    /// The union of the writes so far, the large ones among them, and those that have yet to be added.
    written: Footprint,
    large_writes: FxHashSet<*const Footprint>,
    new_writes: Vec<Rc<Footprint>>,
}

impl Overlaps {
    pub fn overlap(&mut self, written: &Rc<Footprint>, read: &Rc<Footprint>) -> bool {
        if written.object_count().min(read.object_count()) <= FEW_OBJECTS {
            return written.overlaps(read);
        }
        *self.answers.entry([written, read].map(Rc::as_ptr)).or_insert_with(|| {
            self.kept.extend([written, read].map(Rc::clone));
            written.overlaps(read)
        })
    }

    pub fn add_write(&mut self, written: &Rc<Footprint>) {
        if written.object_count() > FEW_OBJECTS {
            if !self.large_writes.insert(Rc::as_ptr(written)) {
                return;
            }
            self.kept.push(written.clone());
        }
        self.new_writes.push(written.clone());
    }

    pub fn is_touched_by_any_write(&mut self, read: &Footprint) -> bool {
        self.written.union_with(&Footprint::union(self.new_writes.iter().map(|it| &**it)));
        self.new_writes.clear();
        self.written.overlaps(read)
    }
}
