//! What one pass over the program hands on to the next.

use rustc_hash::{FxHashMap, FxHashSet};

use super::files::FileLessons;
use super::log::Gap;
use crate::evaluate::values::Shortcut;
use crate::ir::{InstructionId, RegionId};

/// What earlier passes found out.
#[derive(Clone, Default)]
pub struct Lessons {
    /// Each with the most important gap that it may close.
    pub(super) needed: FxHashMap<Shortcut, Gap>,
    /// The skipped loops that compute with floating-point numbers.
    numerical: FxHashSet<RegionId>,
    /// Wildcard receives that more than one sender may reach first.
    racing: FxHashSet<InstructionId>,
    /// Those of them whose order could not be shown not to matter.
    ordered: FxHashSet<InstructionId>,
    /// Sends whose buffer is changed while they are pending.
    refilled: FxHashSet<InstructionId>,
    pub(super) files: FileLessons,
    /// Whether a send with a request may be cancelled, so that a later message takes its place.
    cancels_sends: bool,
    /// Whether the program reaches a block both by a pointer that it has aligned and by the raw one.
    pub(super) uses_raw_blocks: bool,
    /// Set when this pass has relied on something that it has since learnt to be false.
    pub(super) is_pass_void: bool,
    /// Set when only its last part is of no use.
    pub(super) setback: Option<Setback>,
}

#[derive(Clone, Copy)]
pub(super) enum Setback {
    /// The part since that milestone.
    To(usize),
    /// The part since a wildcard receive was matched.
    Race,
}

impl Lessons {
    #[inline]
    pub fn is_pass_void(&self) -> bool {
        self.is_pass_void || self.setback.is_some()
    }

    pub fn cancels_sends(&self) -> bool {
        self.cancels_sends
    }

    pub fn is_racing(&self, receive: InstructionId) -> bool {
        self.racing.contains(&receive)
    }

    pub fn order_matters(&self, receive: InstructionId) -> bool {
        self.ordered.contains(&receive)
    }

    pub fn note_numerical(&mut self, region: RegionId) {
        self.numerical.insert(region);
    }

    pub(super) fn is_numerical(&self, shortcut: &Shortcut) -> bool {
        matches!(shortcut, Shortcut::Loop(region) if self.numerical.contains(region))
    }

    /// Whether the work has yet to be asked for, for a gap that is as important.
    pub(super) fn is_new(&self, shortcut: &Shortcut, gap: Gap) -> bool {
        *shortcut != Shortcut::Cohorts
            && self.needed.get(shortcut).is_none_or(|&known| gap == Gap::Peers && known != gap)
    }

    pub(super) fn ask_for(&mut self, wanted: Vec<(Shortcut, Gap)>) {
        self.needed.extend(wanted);
        self.forget_doubts();
    }

    /// What a pass has concluded from unknown pointers and names may not hold in one that knows more.
    pub(super) fn forget_doubts(&mut self) {
        self.uses_raw_blocks = false;
        self.files.forget_doubtful_races();
    }

    pub fn note_race(&mut self, receive: InstructionId) {
        if self.racing.insert(receive) {
            self.is_pass_void |= matches!(self.setback.replace(Setback::Race), Some(Setback::To(_)));
        }
    }

    pub fn is_refilled(&self, send: InstructionId) -> bool {
        self.refilled.contains(&send)
    }

    pub fn note_refilled(&mut self, send: InstructionId) {
        self.is_pass_void |= self.refilled.insert(send);
    }

    pub fn note_cancelled_send(&mut self) {
        self.is_pass_void |= !std::mem::replace(&mut self.cancels_sends, true);
    }

    pub fn note_order_matters(&mut self, receive: InstructionId) {
        self.ordered.insert(receive);
        self.is_pass_void = true;
    }
}
