//! The objects of the evaluated program, and a journal that can take back what was written to them.
//!
//! An object that is allocated on one path of an unknown branch keeps its identity on the others, where nothing points
//! to it. The journal lists such births, so that those paths leave it out of its class, and a join leaves it alone.
//!
//! One that is freed on a path, while others may still have it, is only marked so. The path's next allocation of its
//! class and size takes its identity, so that a structure which is torn down and built again stays known after a join.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::content::WordTree;
use crate::evaluate::values::{ClassId, DoubtId, LARGEST_OBJECT, MOST_OBJECTS, ObjectId, Scalar, Target, Word};
use crate::ir::FunctionId;
use crate::traffic::Ranks;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Static,
    /// Never written: a literal or a constant.
    Constant,
    Function(FunctionId),
    Stack,
    Heap(ClassId),
    Released,
}

#[derive(Clone, Debug)]
pub struct Object {
    pub content: WordTree,
    pub kind: ObjectKind,
    /// The largest that any rank asked for.
    pub bytes: u64,
    /// The ranks that have not freed it.
    pub owners: u32,
    /// Other ranks write it at any time, through a window, so it never holds a known value.
    pub(super) exposed: bool,
    /// The object that has taken its place may have its address in the run.
    pub(super) is_reallocated: bool,
    /// The clock when some rank first freed it, on some path. A later block may have its address in the run.
    pub(super) freed: Option<u64>,
    /// It has the identity of a freed block, whose address the program may have kept.
    pub(super) is_recycled: bool,
    /// Its address has become an integer, which may outlive it. So no later object takes its identity.
    is_numbered: bool,
    /// It was allocated on another path than the running one.
    is_elsewhere: bool,
    /// An aligned pointer into it has an object of its own.
    pub(super) has_view: bool,
    /// The clock at its allocation, and at its last change.
    pub born: u64,
    pub(super) stamp: u64,
    /// Its place in its class's list.
    seat: u32,
}

#[derive(Clone, Default)]
struct HeapClass {
    members: Vec<ObjectId>,
    /// Released members. An identity stays in its class, since pointers to it may have been replaced by the class.
    spare: Vec<ObjectId>,
    stamp: u64,
    /// Members that some path has marked as freed, oldest first, each with its owners.
    marked: Vec<(ObjectId, Ranks)>,
}

/// An object of this many bytes holds data rather than a table.
const LARGE_OBJECT: u64 = 1 << 16;

/// A target at some time: the clock at its last change, and its content and size if it is one large object.
#[derive(Clone)]
pub(super) struct Moment(pub u64, Option<(WordTree, u64)>);

impl Moment {
    /// Whether it can be compared with any state of the memory, even one that has not come from it.
    pub fn is_lasting(&self) -> bool {
        self.1.is_some()
    }
}

/// The contents of the objects that a path has changed.
pub type Changes = IndexMap<ObjectId, WordTree, FxBuildHasher>;

/// The heap objects that a path has allocated.
pub type Births = FxHashSet<ObjectId>;

#[derive(Clone, Default)]
pub struct Memory {
    objects: Vec<Object>,
    classes: Vec<HeapClass>,
    spare_stack: Vec<ObjectId>,
    /// Whether each heap block gets an identity that none had before.
    pub shuns_recycling: bool,
    /// The classes that have marked members.
    marked_classes: Vec<ClassId>,
    /// For each open level, the earlier contents of what has changed since it was opened.
    journal: Vec<Changes>,
    births: Vec<Births>,
    pub(super) clock: u64,
    /// Points to all that has been stored in the libraries' memory.
    pub(super) escaped: Option<DoubtId>,
    /// By the address that was aligned, the mask, and the birth of its block.
    pub(super) views: FxHashMap<(u64, u64, u64), ObjectId>,
}

impl std::ops::Index<ObjectId> for Memory {
    type Output = Object;

    #[inline]
    fn index(&self, id: ObjectId) -> &Object {
        self.objects.get(id.0 as usize).unwrap_or(&self.objects[0])
    }
}

impl Memory {
    /// Object 0 stands for every address that names no object.
    pub fn new(unset: Scalar) -> Memory {
        let mut memory = Memory::default();
        memory.allocate(ObjectKind::Released, 0, unset);
        memory
    }

    /// It takes the other's place. Doubts still know the classes of the other's objects, so no new one gets their identities.
    pub(super) fn succeed(&mut self, other: &Memory) {
        self.clock = self.clock.max(other.clock);
        self.objects.resize(self.objects.len().max(other.objects.len()), self.objects[0].clone());
    }

    pub fn len(&self) -> usize {
        self.objects.len()
    }

    pub fn is_nearly_full(&self) -> bool {
        self.objects.len() > MOST_OBJECTS / 2
    }

    pub fn ids(&self) -> impl Iterator<Item = ObjectId> + use<> {
        (0..self.objects.len() as u32).map(ObjectId)
    }

    pub fn allocate(&mut self, kind: ObjectKind, bytes: u64, fill: Scalar) -> ObjectId {
        let bytes = bytes.min(LARGEST_OBJECT);
        self.adopt(kind, bytes, WordTree::filled(bytes.div_ceil(8), Word::Same(fill)))
    }

    /// A new object with that content.
    pub fn adopt(&mut self, kind: ObjectKind, bytes: u64, content: WordTree) -> ObjectId {
        self.clock += 1;
        let fresh = ObjectId(self.objects.len() as u32);
        let (id, seat) = match kind {
            ObjectKind::Heap(class) => {
                self.classes.resize_with(self.classes.len().max(class.0 as usize + 1), HeapClass::default);
                let class = &mut self.classes[class.0 as usize];
                let id = class.spare.pop_if(|_| !self.shuns_recycling).unwrap_or(fresh);
                class.members.push(id);
                class.stamp = self.clock;
                self.births.last_mut().into_iter().for_each(|births| _ = births.insert(id));
                (id, class.members.len() as u32 - 1)
            }
            ObjectKind::Stack => (self.spare_stack.pop().unwrap_or(fresh), 0),
            _ => (fresh, 0),
        };
        let (born, stamp) = (self.clock, self.clock);
        let [exposed, is_reallocated, is_numbered, is_elsewhere, has_view] = [false; 5];
        let is_recycled = self.objects.get(id.0 as usize).is_some_and(|old| old.is_recycled || old.freed.is_some());
        let object = Object {
            content,
            kind,
            bytes,
            owners: 0,
            exposed,
            is_reallocated,
            freed: None,
            is_recycled,
            is_numbered,
            is_elsewhere,
            has_view,
            born,
            stamp,
            seat,
        };
        match self.objects.get_mut(id.0 as usize) {
            Some(old) => *old = object,
            None => self.objects.push(object),
        }
        id
    }

    pub fn release(&mut self, id: ObjectId) {
        let (kind, seat, spare) = (self[id].kind, self[id].seat, (!self[id].is_numbered).then_some(id));
        match kind {
            ObjectKind::Stack => self.spare_stack.extend(spare),
            ObjectKind::Heap(class) => {
                let class = &mut self.classes[class.0 as usize];
                class.members.swap_remove(seat as usize);
                class.spare.extend(spare);
                class.marked.retain(|it| it.0 != id);
                self.births.iter_mut().for_each(|births| _ = births.remove(&id));
                if let Some(moved) = class.members.get(seat as usize) {
                    self.objects[moved.0 as usize].seat = seat;
                }
            }
            _ => return,
        }
        self.journal.iter_mut().for_each(|level| _ = level.swap_remove(&id));
        let content = self.objects[0].content.clone();
        let object = &mut self.objects[id.0 as usize];
        (object.kind, object.content) = (ObjectKind::Released, content);
    }

    pub fn clock(&self) -> u64 {
        self.clock
    }

    pub fn has_changed_since(&self, id: ObjectId, clock: u64) -> bool {
        self[id].stamp > clock
    }

    /// That many ranks have the heap object. Gives its class.
    pub fn set_owners(&mut self, id: ObjectId, ranks: usize) -> Option<ClassId> {
        let ObjectKind::Heap(class) = self[id].kind else { return None };
        self.objects[id.0 as usize].owners = ranks as u32;
        Some(class)
    }

    pub fn note_freed(&mut self, id: ObjectId) {
        if let Some(object) = self.objects.get_mut(id.0 as usize).filter(|it| matches!(it.kind, ObjectKind::Heap(_))) {
            object.freed.get_or_insert(self.clock);
        }
    }

    /// That many ranks free the object.
    pub fn disown(&mut self, id: ObjectId, ranks: usize) {
        if let Some(object) = self.objects.get_mut(id.0 as usize).filter(|it| it.owners > 0) {
            object.owners = object.owners.saturating_sub(ranks as u32);
            if object.owners == 0 {
                self.release(id);
            }
        }
    }

    /// Marks an object that other paths may have, if these ranks are all its owners.
    pub fn mark_freed(&mut self, id: ObjectId, ranks: &Ranks) {
        let Object { kind: ObjectKind::Heap(class), owners, born, is_reallocated: false, .. } = self[id] else {
            return;
        };
        let is_last = owners as usize == ranks.len();
        let Some(content) = is_last.then(|| self.content_mut(id)).flatten() else { return };
        content.is_freed = true;
        let marked = &mut self.classes[class.0 as usize].marked;
        self.marked_classes.extend(marked.is_empty().then_some(class));
        match marked.binary_search_by_key(&born, |it| self.objects[it.0.0 as usize].born) {
            Ok(place) => marked[place].1 = ranks.clone(),
            Err(place) => marked.insert(place, (id, ranks.clone())),
        }
    }

    /// The oldest such object that the running path has freed, as a new one.
    pub fn reuse(&mut self, class: ClassId, ranks: &Ranks, bytes: u64, fill: Scalar) -> Option<ObjectId> {
        let fits = |it: &Object| it.content.is_freed && !it.is_elsewhere && !it.is_numbered && it.bytes == bytes;
        let id = self.classes.get(class.0 as usize)?.marked.iter().find(|it| fits(&self[it.0]) && it.1 == *ranks)?.0;
        self.replace(id, WordTree::filled(bytes.div_ceil(8), Word::Same(fill)));
        self.objects[id.0 as usize].is_recycled = true;
        Some(id)
    }

    /// Once one path is left, what it has freed is gone.
    fn release_marked(&mut self) {
        for class in std::mem::take(&mut self.marked_classes) {
            for (id, _) in std::mem::take(&mut self.classes[class.0 as usize].marked) {
                if self[id].content.is_freed {
                    self.release(id);
                }
            }
        }
    }

    /// Its view may have its very address.
    pub(super) fn set_viewed(&mut self, id: ObjectId) {
        self.objects[id.0 as usize].has_view = true;
        self.mark_reallocated(id);
        self.touch(id);
    }

    pub(super) fn mark_numbered(&mut self, id: ObjectId) {
        self.objects.get_mut(id.0 as usize).into_iter().for_each(|object| object.is_numbered = true);
    }

    pub fn is_numbered(&self, id: ObjectId) -> bool {
        self[id].is_numbered
    }

    pub fn mark_reallocated(&mut self, id: ObjectId) {
        self.objects.get_mut(id.0 as usize).into_iter().for_each(|object| object.is_reallocated = true);
    }

    /// The objects that a target stands for.
    pub fn members(&self, target: Target) -> Vec<ObjectId> {
        match target {
            Target::Object(id) => vec![id],
            Target::Class(class) => {
                let members = self.classes.get(class.0 as usize).into_iter().flat_map(|it| &it.members);
                members.copied().filter(|&id| !self[id].is_elsewhere && !self[id].content.is_freed).collect()
            }
            Target::Outside => Vec::new(),
        }
    }

    /// The clock at the target's last change.
    fn stamp(&self, target: Target) -> u64 {
        match target {
            Target::Object(id) => self[id].stamp,
            Target::Class(class) => self.classes.get(class.0 as usize).map_or(0, |it| it.stamp),
            Target::Outside => 0,
        }
    }

    /// The object, if the target is a single large one whose size is known.
    pub(super) fn large(&self, target: Target) -> Option<&Object> {
        let Target::Object(id) = target else { return None };
        Some(&self[id]).filter(|object| (LARGE_OBJECT..LARGEST_OBJECT).contains(&object.bytes))
    }

    pub(super) fn moment(&self, target: Target) -> Moment {
        Moment(self.stamp(target), self.large(target).map(|object| (object.content.clone(), object.bytes)))
    }

    /// The ranges of bytes that may have changed since that moment. `None` if any may have. If none has, the moment
    /// becomes the present one, which is quicker to compare with.
    pub(super) fn changes_since(&self, target: Target, moment: &mut Moment, work: &mut u64) -> Option<Vec<Range<u64>>> {
        let Some((content, bytes)) = &mut moment.1 else { return (self.stamp(target) == moment.0).then(Vec::new) };
        let present = &self.large(target).filter(|it| it.bytes == *bytes && !it.has_view)?.content;
        let words = present.differences(content, work);
        if words.is_empty() {
            *content = present.clone();
        }
        Some(words.into_iter().map(|words| 8 * words.start..8 * words.end).collect())
    }

    /// `None` if the program cannot write there.
    #[inline]
    pub(super) fn content_mut(&mut self, id: ObjectId) -> Option<&mut WordTree> {
        let object = self.objects.get(id.0 as usize)?;
        if object.exposed || !matches!(object.kind, ObjectKind::Static | ObjectKind::Stack | ObjectKind::Heap(_)) {
            return None;
        }
        if let Some(level) = self.journal.last_mut() {
            level.entry(id).or_insert_with(|| object.content.clone());
        }
        Some(self.touch(id))
    }

    #[inline]
    fn touch(&mut self, id: ObjectId) -> &mut WordTree {
        let object = &mut self.objects[id.0 as usize];
        self.clock += 1;
        object.stamp = self.clock;
        if let ObjectKind::Heap(class) = object.kind {
            self.classes[class.0 as usize].stamp = self.clock;
        }
        &mut object.content
    }

    pub fn replace(&mut self, id: ObjectId, content: WordTree) {
        if let Some(old) = self.content_mut(id) {
            *old = content;
        }
    }

    /// Makes the object unknown for good, on every path.
    pub fn expose(&mut self, id: ObjectId, unknown: Scalar) {
        if matches!(self[id].kind, ObjectKind::Static | ObjectKind::Stack | ObjectKind::Heap(_)) {
            self.journal.iter_mut().for_each(|level| _ = level.swap_remove(&id));
            *self.touch(id) = WordTree::filled(self[id].content.capacity(), Word::Same(unknown));
            self.objects[id.0 as usize].exposed = true;
        }
    }

    pub fn open_level(&mut self) {
        self.journal.push(Changes::default());
        self.births.push(Births::default());
    }

    /// Keeps the changes of the innermost level.
    pub fn close_level(&mut self) {
        if let (Some(closed), Some(outer)) = (self.journal.pop(), self.journal.last_mut()) {
            closed.into_iter().for_each(|(id, earlier)| _ = outer.entry(id).or_insert(earlier));
        }
        if let (Some(closed), Some(outer)) = (self.births.pop(), self.births.last_mut()) {
            outer.extend(closed);
        }
        if self.journal.is_empty() {
            self.release_marked();
        }
    }

    /// Those of the running path in the innermost level.
    pub fn births(&self) -> &Births {
        self.births.last().expect("a level is open")
    }

    /// The running path now has these objects too.
    pub fn add_births(&mut self, births: &Births) {
        self.set_elsewhere(births, false);
        self.births.last_mut().into_iter().for_each(|own| own.extend(births));
    }

    /// A new object is there on every path.
    pub fn share_birth(&mut self, id: ObjectId) {
        self.births.last_mut().into_iter().for_each(|births| _ = births.remove(&id));
    }

    fn set_elsewhere(&mut self, births: &Births, is_elsewhere: bool) {
        for &id in births {
            if std::mem::replace(&mut self.objects[id.0 as usize].is_elsewhere, is_elsewhere) != is_elsewhere {
                self.touch(id);
            }
        }
    }

    /// The objects that have changed in the innermost level, with what they held before.
    pub fn earlier(&self) -> &Changes {
        self.journal.last().expect("a level is open")
    }

    pub fn changes(&self) -> Changes {
        self.earlier().keys().map(|&id| (id, self[id].content.clone())).collect()
    }

    /// Takes back the changes of the innermost level, which stays open.
    pub fn undo(&mut self) {
        for (id, earlier) in self.journal.last_mut().map(std::mem::take).unwrap_or_default() {
            *self.touch(id) = earlier;
        }
        let births = self.births.last_mut().map(std::mem::take).unwrap_or_default();
        self.set_elsewhere(&births, true);
    }
}
