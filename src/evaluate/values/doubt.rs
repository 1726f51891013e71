//! Everything that is known about an unknown value. Doubts are interned, so a word carries one as a small number.

use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::affine::Affine;
use super::target::{ClassId, ObjectId, Offsets, Target};
use super::value::{Scalar, Tag, bit_mask};
use crate::ir::{FunctionId, InstructionId, RegionId, Span};

type Interner<T> = IndexSet<T, FxBuildHasher>;

/// Odd if the doubt has a drift. The even number below names the same doubt without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DoubtId(pub u32);

impl DoubtId {
    pub fn has_drift(self) -> bool {
        self.0 % 2 == 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReasonId(u32);

/// Work that one pass over the program left out, and that the next pass can be told to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Shortcut {
    Loop(RegionId),
    Recursion(FunctionId),
    /// Carrying the data of a large message or copy, or running a costly call.
    Payload(InstructionId),
    /// Finding out whether it matters in which order a wildcard receive gets its messages.
    Order(InstructionId),
    /// Giving each heap block an identity that no freed one had.
    Recycling,
    /// Telling the ranks of a cohort apart, which no pass in cohorts can do.
    Cohorts,
}

/// How much a reason explains. Where two meet, the greater is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ReasonWeight {
    Unset,
    Skipped,
    Inherent,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reason {
    pub what: Rc<str>,
    pub span: Option<Span>,
    pub remedy: Option<Rc<str>>,
    pub because: Option<ReasonId>,
    pub weight: ReasonWeight,
}

impl Reason {
    pub fn new(what: impl Into<Rc<str>>, span: Option<Span>) -> Reason {
        Reason { what: what.into(), span, remedy: None, because: None, weight: ReasonWeight::Inherent }
    }

    pub fn with_remedy(self, remedy: Option<String>) -> Reason {
        Reason { remedy: remedy.map(Rc::from), ..self }
    }
}

/// The value's bits hold for this turn of a loop on trial, and grow by `slope` with each repetition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Drift {
    /// The trial's depth among those in progress.
    pub trial: u8,
    pub slope: i64,
}

impl Drift {
    /// In place of a trial's number: the bits are the low end of an interval, and the slope tells its width.
    pub const ROUNDED: u8 = u8::MAX;
    /// In place of a trial's number: the bits are how far apart two objects lie here, though not in the run.
    pub const DISTANCE: u8 = u8::MAX - 1;
    /// In place of a trial's number: the slope is the sign of an integer that is not zero.
    pub const SIGNED: u8 = u8::MAX - 2;
    /// In place of a trial's number: it is the first letter of the program's name.
    pub const INITIAL: u8 = u8::MAX - 3;
    /// In place of a trial's number: the bits are the least value of an integer, which may be up to the slope greater.
    pub const RANGED: u8 = u8::MAX - 4;
    /// In place of a trial's number: the slope names the few values that an integer may have.
    pub const CHOICE: u8 = u8::MAX - 5;
    /// In place of a trial's number: the bits name formulas in a cohort's coordinates.
    pub const AFFINE: u8 = u8::MAX - 6;
    /// In place of a trial's number: it is a word of a `long double`, whose value the bits and the slope enclose.
    pub const SEALED: u8 = u8::MAX - 7;
    /// In place of a trial's number: the slope holds another mark, which describes only some of the unknown bytes.
    const PARTIAL: u8 = u8::MAX - 8;

    /// Whether it describes a value, and has nothing to do with a loop.
    pub fn is_mark(self) -> bool {
        self.trial >= Drift::PARTIAL
    }

    /// The mark in a word with these unknown bytes, and the bytes that it describes.
    pub fn mark(self, unknown: u8) -> Option<(Drift, u8)> {
        match self.trial {
            Drift::PARTIAL => {
                Some((Drift { trial: (self.slope >> 8) as u8, slope: self.slope >> 16 }, self.slope as u8))
            }
            _ => self.is_mark().then_some((self, unknown)),
        }
    }

    /// The inverse of [`Drift::mark`].
    pub fn marking(self, bytes: u8, unknown: u8) -> Drift {
        let slope = self.slope << 16 | i64::from(self.trial) << 8 | i64::from(bytes);
        if bytes == unknown { self } else { Drift { trial: Drift::PARTIAL, slope } }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Doubt {
    pub reason: ReasonId,
    shortcuts: u32,
    targets: u32,
    /// Every rank of the run holds the same value, whatever it is.
    pub shared: bool,
    pub drift: Option<Drift>,
}

pub type DoubtTargets = Rc<[(Target, Offsets)]>;

/// This many objects of one class among a pointer's targets are replaced by the class.
const OBJECTS_FOR_A_CLASS: usize = 3;
const LONGEST_CHAIN: usize = 6;

pub struct Doubts {
    doubts: Vec<Doubt>,
    ids: FxHashMap<Doubt, DoubtId>,
    reasons: Interner<Reason>,
    /// Sorted sets. The first is empty.
    shortcuts: Interner<Rc<[Shortcut]>>,
    /// The shortcuts so far, in the order in which they were first taken.
    pub taken: Interner<Shortcut>,
    /// Sorted by target, each once. The first is empty.
    targets: Interner<DoubtTargets>,
    pub(super) choices: Interner<Rc<[i64]>>,
    pub(super) formulas: Interner<Affine>,
    pub(super) of_cohorts: Option<DoubtId>,
    /// The class of each heap object.
    classes: FxHashMap<ObjectId, ClassId>,
    mixed: FxHashMap<(DoubtId, DoubtId), DoubtId>,
    shortcut_unions: FxHashMap<(u32, u32), u32>,
    target_unions: FxHashMap<(u32, u32), u32>,
    linked: FxHashMap<(DoubtId, Span), DoubtId>,
    /// The work of making doubts, until the meter takes it over.
    pub work: u64,
    /// Of a value that is made from an address's number.
    pub from_address: DoubtId,
    /// Of an operation whose result C leaves open, or that is not modelled.
    pub undefined: DoubtId,
    /// Of memory that has not been written.
    pub unset: DoubtId,
}

impl std::ops::Index<DoubtId> for Doubts {
    type Output = Doubt;

    fn index(&self, id: DoubtId) -> &Doubt {
        &self.doubts[id.0 as usize]
    }
}

impl Doubts {
    pub fn new() -> Doubts {
        let mut doubts = Doubts {
            doubts: Vec::new(),
            ids: FxHashMap::default(),
            reasons: Interner::default(),
            shortcuts: Interner::from_iter([Rc::from([])]),
            targets: Interner::from_iter([Rc::from([])]),
            taken: Interner::default(),
            choices: Interner::default(),
            formulas: Interner::default(),
            of_cohorts: None,
            classes: FxHashMap::default(),
            mixed: FxHashMap::default(),
            shortcut_unions: FxHashMap::default(),
            target_unions: FxHashMap::default(),
            linked: FxHashMap::default(),
            work: 0,
            from_address: DoubtId(0),
            undefined: DoubtId(0),
            unset: DoubtId(0),
        };
        doubts.from_address = doubts.because(Reason::new("it is computed from a memory address", None));
        let undefined = Reason::new("C does not define the result of an operation", None);
        doubts.undefined = doubts.because(Reason { weight: ReasonWeight::Unset, ..undefined });
        doubts.unset =
            doubts.because(Reason { weight: ReasonWeight::Unset, ..Reason::new("it has never been set", None) });
        doubts
    }

    /// A tag has 24 bits for a doubt, and one operation may make one for each rank.
    pub fn is_nearly_full(&self) -> bool {
        self.doubts.len() > 1 << 22
    }

    fn intern(&mut self, doubt: Doubt) -> DoubtId {
        *self.ids.entry(doubt).or_insert_with(|| {
            self.doubts.extend([Doubt { drift: None, ..doubt }, doubt]);
            DoubtId(self.doubts.len() as u32 - 2 + u32::from(doubt.drift.is_some()))
        })
    }

    fn edit(&mut self, id: DoubtId, change: impl FnOnce(&mut Doubt)) -> DoubtId {
        let mut doubt = self[id];
        change(&mut doubt);
        if doubt == self[id] { id } else { self.intern(doubt) }
    }

    pub fn because(&mut self, reason: Reason) -> DoubtId {
        let reason = ReasonId(self.reasons.insert_full(reason).0 as u32);
        self.intern(Doubt { reason, shortcuts: 0, targets: 0, shared: false, drift: None })
    }

    pub fn skipped(&mut self, shortcut: Shortcut, reason: Reason) -> DoubtId {
        let doubt = self.because(Reason { weight: ReasonWeight::Skipped, ..reason });
        self.with_shortcut(doubt, shortcut)
    }

    pub fn with_shortcut(&mut self, doubt: DoubtId, shortcut: Shortcut) -> DoubtId {
        self.taken.insert(shortcut);
        let shortcuts = self.shortcuts.insert_full(Rc::from([shortcut])).0 as u32;
        self.edit(doubt, |doubt| doubt.shortcuts = shortcuts)
    }

    pub fn reason(&self, id: ReasonId) -> &Reason {
        &self.reasons[id.0 as usize]
    }

    /// Its reasons, from the latest step back to the cause.
    pub fn chain(&self, id: DoubtId) -> impl Iterator<Item = ReasonId> {
        std::iter::successors(Some(self[id].reason), |&link| self.reason(link).because)
    }

    pub fn shortcuts(&self, id: DoubtId) -> &[Shortcut] {
        &self.shortcuts[self[id].shortcuts as usize]
    }

    pub fn targets(&self, id: DoubtId) -> DoubtTargets {
        self.targets[self[id].targets as usize].clone()
    }

    pub fn has_targets(&self, id: DoubtId) -> bool {
        self[id].targets != 0
    }

    /// Whether mixing `other` into the doubt would add nothing but reasons.
    pub fn covers(&mut self, id: DoubtId, other: DoubtId) -> bool {
        let (own, others) = (self[id], self[other].targets);

        !own.shared
            && own.drift.is_none()
            && !self.is_unset(id)
            && self.united_targets(own.targets, others) == own.targets
    }

    pub fn is_marked(&self, id: DoubtId, mark: u8) -> bool {
        self[id].drift.is_some_and(|drift| drift.trial == mark)
    }

    pub fn is_unset(&self, id: DoubtId) -> bool {
        self.reason(self[id].reason).weight == ReasonWeight::Unset
    }

    /// Whether it is that of memory which nothing has written, rather than that of an undefined result.
    pub fn is_unwritten(&self, id: DoubtId) -> bool {
        self.is_unset(id) && self.chain(id).all(|reason| reason != self[self.undefined].reason)
    }

    /// Whether none of the value's low `size` bytes has been written.
    pub fn is_never_set(&self, raw: Scalar, size: u8) -> bool {
        raw.tag().unknown_bytes().count_ones() == u32::from(size) && raw.doubt().is_some_and(|it| self.is_unwritten(it))
    }

    pub fn set_class(&mut self, object: ObjectId, class: ClassId) {
        self.classes.insert(object, class);
    }

    /// The same doubt, with a step at `span` added to its chain of reasons.
    pub fn link(&mut self, id: DoubtId, span: Span, step: impl FnOnce() -> Reason) -> DoubtId {
        if self[id].drift.is_some_and(|drift| ![Drift::RANGED, Drift::CHOICE].contains(&drift.trial)) {
            return id;
        }
        if let Some(&linked) = self.linked.get(&(id, span)) {
            return linked;
        }
        let earlier = self[id].reason;
        let chain: Vec<_> = self.chain(id).collect();
        let linked = if chain.len() >= LONGEST_CHAIN || chain.iter().any(|&link| self.reason(link).span == Some(span)) {
            id
        } else {
            let step = Reason { because: Some(earlier), weight: self.reason(earlier).weight, ..step() };
            let reason = ReasonId(self.reasons.insert_full(step).0 as u32);
            self.edit(id, |doubt| doubt.reason = reason)
        };
        self.linked.insert((id, span), linked);
        linked
    }

    /// The doubt of a value that comes from both.
    pub fn mix(&mut self, left: DoubtId, right: DoubtId) -> DoubtId {
        if left == right {
            return self.with_drift(left, None);
        }
        if let Some(&mixed) = self.mixed.get(&(left, right)) {
            return mixed;
        }
        let (a, b) = (self[left], self[right]);
        let reason = if self.reason(b.reason).weight > self.reason(a.reason).weight { b.reason } else { a.reason };
        let shortcuts = self.united_shortcuts(a.shortcuts, b.shortcuts);
        let targets = self.united_targets(a.targets, b.targets);
        self.work += 20;
        // A word has one doubt, and its bytes that were never set are not read.
        let shared = a.shared && (b.shared || self.is_unwritten(right)) || b.shared && self.is_unwritten(left);
        let mixed = self.intern(Doubt { reason, shortcuts, targets, shared, drift: None });
        self.mixed.insert((left, right), mixed);
        mixed
    }

    fn united_shortcuts(&mut self, left: u32, right: u32) -> u32 {
        if left == right || left.min(right) == 0 {
            return left.max(right);
        }
        *self.shortcut_unions.entry((left.min(right), left.max(right))).or_insert_with(|| {
            let mut all = [&self.shortcuts[left as usize][..], &self.shortcuts[right as usize]].concat();
            self.work += 10 + all.len() as u64;
            all.sort();
            all.dedup();
            self.shortcuts.insert_full(all.into()).0 as u32
        })
    }

    fn united_targets(&mut self, left: u32, right: u32) -> u32 {
        if left == right || left.min(right) == 0 {
            return left.max(right);
        }
        let known = self.target_unions.get(&(left, right)).copied();
        let united = known.unwrap_or_else(|| {
            self.intern_targets([&self.targets[left as usize][..], &self.targets[right as usize]].concat())
        });
        *self.target_unions.entry((left, right)).or_insert(united)
    }

    /// Names the places that the doubt may point to.
    pub fn target_key(&self, id: DoubtId) -> u32 {
        self[id].targets
    }

    pub fn mix_into(&mut self, sum: &mut Option<DoubtId>, doubt: DoubtId) {
        *sum = Some(self.mix(sum.unwrap_or(doubt), doubt));
    }

    /// The doubt of a value that comes from all of them, without that of each step on the way.
    pub fn mix_all(&mut self, doubts: &[DoubtId]) -> Option<DoubtId> {
        let (mut mixed, mut sets) = (None, Vec::new());
        for &doubt in doubts {
            let number = self.number(doubt);
            self.mix_into(&mut mixed, number);
            sets.extend(self.has_targets(doubt).then_some(self[doubt].targets));
        }
        sets.sort_unstable();
        sets.dedup();
        let targets = match sets[..] {
            [] => return mixed,
            [only] => only,
            _ => self.intern_targets(sets.iter().flat_map(|&set| &*self.targets[set as usize]).copied().collect()),
        };
        mixed.map(|mixed| self.edit(mixed, |doubt| doubt.targets = targets))
    }

    fn intern_targets(&mut self, mut targets: Vec<(Target, Offsets)>) -> u32 {
        self.work += 10 + 4 * targets.len() as u64;
        targets.sort_unstable();
        targets.dedup();
        let mut objects: FxHashMap<ClassId, usize> = FxHashMap::default();
        for same in targets.chunk_by(|a, b| a.0 == b.0) {
            match same[0].0 {
                Target::Class(class) => *objects.entry(class).or_default() += OBJECTS_FOR_A_CLASS,
                Target::Object(object) => self.classes.get(&object).iter().for_each(|&&class| {
                    *objects.entry(class).or_default() += 1;
                }),
                Target::Outside => {}
            }
        }
        for (target, reach) in &mut targets {
            match *target {
                Target::Object(object) => {
                    let class = self.classes.get(&object).filter(|class| objects[class] >= OBJECTS_FOR_A_CLASS);
                    *target = class.map_or(*target, |&class| Target::Class(class));
                }
                Target::Outside => *reach = Offsets::ANYWHERE,
                Target::Class(_) => {}
            }
        }
        targets.sort_unstable();
        targets.dedup_by(|later, kept| {
            let same = later.0 == kept.0;
            if same {
                kept.1 = kept.1.join(later.1);
            }
            same
        });
        self.targets.insert_full(targets.into()).0 as u32
    }

    pub fn pointing(&mut self, id: DoubtId, targets: Vec<(Target, Offsets)>) -> DoubtId {
        let targets = self.intern_targets(targets);
        self.edit(id, |doubt| (doubt.targets, doubt.drift) = (targets, None))
    }

    /// The same doubt, pointing where the other does.
    pub fn pointing_as(&mut self, id: DoubtId, other: DoubtId) -> DoubtId {
        let targets = self[other].targets;
        self.edit(id, |doubt| (doubt.targets, doubt.drift) = (targets, None))
    }

    /// The same pointer, with its offsets changed.
    pub fn moved(&mut self, id: DoubtId, change: &dyn Fn(Offsets) -> Offsets) -> DoubtId {
        if !self.has_targets(id) {
            return self.with_drift(id, None);
        }
        self.work += 6 + 2 * self.targets(id).len() as u64;
        let moved = |&(target, reach): &(Target, Offsets)| match target {
            Target::Outside => (target, reach),
            _ => (target, change(reach)),
        };
        let targets = self.targets.insert_full(self.targets(id).iter().map(moved).collect()).0 as u32;
        self.edit(id, |doubt| doubt.targets = targets)
    }

    /// The doubt of a number that is computed from this value and can lead to no object.
    pub fn number(&mut self, id: DoubtId) -> DoubtId {
        self.edit(id, |doubt| (doubt.targets, doubt.drift) = (0, None))
    }

    pub fn with_shared(&mut self, id: DoubtId, shared: bool) -> DoubtId {
        self.edit(id, |doubt| doubt.shared = shared)
    }

    pub fn with_drift(&mut self, id: DoubtId, drift: Option<Drift>) -> DoubtId {
        self.edit(id, |doubt| doubt.drift = drift)
    }

    /// The doubt of a value that is no longer known to be the same on all ranks.
    pub fn private(&mut self, id: DoubtId) -> DoubtId {
        self.edit(id, |doubt| (doubt.shared, doubt.drift) = (false, None))
    }

    /// The doubt of what only depends on the value: it points nowhere, and may differ between ranks.
    pub fn bare(&mut self, id: DoubtId) -> DoubtId {
        let number = self.number(id);
        self.private(number)
    }

    pub fn unshare(&mut self, scalar: Scalar) -> Scalar {
        match scalar.doubt() {
            Some(doubt) if self[doubt].shared => {
                Scalar { tag: Tag::new(self.with_shared(doubt, false), scalar.tag().unknown_bytes()), ..scalar }
            }
            _ => scalar,
        }
    }

    /// The doubt of `scalar` once it is no longer known exactly, because of `why`. It keeps where an address points.
    pub fn blur(&mut self, scalar: Scalar, why: DoubtId) -> DoubtId {
        match scalar.doubt() {
            Some(doubt) => self.mix(doubt, why),
            None if scalar.is_address() => {
                let (object, reach) = scalar.reach();
                let mut targets = self.targets(why).to_vec();
                targets.push((Target::Object(object), reach));
                self.pointing(why, targets)
            }
            None => self.with_drift(why, None),
        }
    }

    /// A word that is one of the two. Bytes on which they agree stay known.
    pub fn join(&mut self, left: Scalar, right: Scalar, why: DoubtId) -> Scalar {
        if left == right {
            return left;
        }
        if left.is_address() && right.is_address() && { left.bits } == { right.bits } {
            return Scalar::address(left.bits);
        }
        let differing = (left.bits ^ right.bits).to_le_bytes().iter().rev().fold(0, |m, &b| m << 1 | u8::from(b != 0));
        let whole = if left.is_address() || right.is_address() { 0xFF } else { 0 };
        let unknown = differing | whole | left.tag().unknown_bytes() | right.tag().unknown_bytes();
        let (first, second) = (self.blur(left, why), self.blur(right, why));
        let joined = Scalar { bits: left.bits & !bit_mask(unknown), tag: Tag::new(self.mix(first, second), unknown) };
        if self.is_affine(left) { self.with_common_formulas(joined, left, right) } else { joined }
    }

    /// Likewise for a variable, which is known or unknown as a whole.
    pub fn join_whole(&mut self, left: Scalar, right: Scalar, why: DoubtId) -> Scalar {
        let joined = self.join(left, right, why);
        joined.doubt().filter(|_| left != right).map_or(joined, Scalar::unknown)
    }

    /// Whether `wider`, the join of `old` and something, allows no more than `old` did. Reasons do not count, but
    /// a first write does: bit-fields, sets of peers and `check` all rely on what has never been set.
    pub fn is_settled(&self, old: Scalar, wider: Scalar) -> bool {
        let essence = |id: DoubtId| (self[id].targets, self[id].shared, self[id].drift, self.is_unset(id));
        (old.bits, old.tag().unknown_bytes()) == (wider.bits, wider.tag().unknown_bytes())
            && old.doubt().map(essence) == wider.doubt().map(essence)
            && (old.doubt().is_some() || old == wider)
    }
}
