//! What is wrong in one run, and what could not be followed in it.

use super::{CallSite, EntryId, Place};
use crate::diagnostic::Severity;
use crate::ir::InstructionId;
use crate::traffic::{Ranks, WorldRank};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Rule {
    Deadlock,
    NeedsBuffering,
    CollectiveMismatch,
    TypeMismatch,
    Truncation,
    BufferOverrun,
    InvalidArgument,
    Overflow,
    PendingBuffer,
    NeverCompleted,
    NeverReceived,
    Leak,
    Epoch,
    OneSidedRace,
    MessageRace,
}

/// In the order of the variants.
const RULES: [(Rule, &str, &str); 15] = [
    (Rule::Deadlock, "deadlock", "Ranks wait for ever"),
    (Rule::NeedsBuffering, "needs-buffering", "Ranks wait for ever unless MPI buffers a standard send"),
    (Rule::CollectiveMismatch, "collective-mismatch", "Members meet in collectives that differ, or one skips its own"),
    (Rule::TypeMismatch, "type-mismatch", "A datatype fits neither its buffer nor the other end"),
    (Rule::Truncation, "truncation", "A message is longer than its receive"),
    (Rule::BufferOverrun, "buffer-overrun", "A count and a datatype pass the end of the object"),
    (Rule::InvalidArgument, "invalid-argument", "A bad rank, tag, count, handle or pointer"),
    (Rule::Overflow, "overflow", "An integer overflow makes a bad argument"),
    (Rule::PendingBuffer, "pending-buffer", "A buffer is touched while MPI holds it"),
    (Rule::NeverCompleted, "never-completed", "A request is never completed"),
    (Rule::NeverReceived, "never-received", "A message is never received"),
    (Rule::Leak, "leak", "A handle is never freed"),
    (Rule::Epoch, "epoch", "A window is used outside an epoch, or its epochs do not nest"),
    (Rule::OneSidedRace, "one-sided-race", "Two accesses to a window conflict"),
    (Rule::MessageRace, "message-race", "A wildcard can match senders in an order that matters"),
];

impl Rule {
    pub const ALL: [Rule; RULES.len()] = {
        let (mut all, mut index) = ([Rule::Deadlock; RULES.len()], 0);
        while index < RULES.len() {
            all[index] = RULES[index].0;
            index += 1;
        }
        all
    };

    pub fn name(self) -> &'static str {
        RULES[self as usize].1
    }

    pub fn summary(self) -> &'static str {
        RULES[self as usize].2
    }
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub rule: Rule,
    pub severity: Severity,
    pub message: String,
    pub place: Place,
    pub callers: Vec<Place>,
    pub related: Vec<(Place, String)>,
    pub notes: Vec<String>,
    pub ranks: Ranks,
    /// It arises once its ranks have got through their entries before this one.
    pub stamp: EntryId,
    /// Whether the run is not followed beyond it.
    pub ends_run: bool,
    /// The call and the positions of the arguments whose values are at fault.
    pub culprits: Option<(InstructionId, Vec<usize>)>,
}

impl Fault {
    pub fn new(rule: Rule, call: &CallSite, ranks: Ranks, message: String, stamp: EntryId) -> Fault {
        Fault {
            rule,
            severity: Severity::Error,
            message,
            place: call.place.clone(),
            callers: call.callers.clone(),
            related: Vec::new(),
            notes: Vec::new(),
            ranks,
            stamp,
            ends_run: false,
            culprits: None,
        }
    }

    pub fn warning(self) -> Fault {
        Fault { severity: Severity::Warning, ..self }
    }

    pub fn fatal(self) -> Fault {
        Fault { ends_run: true, ..self }
    }

    /// Points at another place too, unless that has a label already.
    pub fn with(mut self, place: &Place, label: impl Into<String>) -> Fault {
        if self.related.iter().all(|known| known.0 != *place) {
            self.related.push((place.clone(), label.into()));
        }
        self
    }

    pub fn with_note(mut self, note: impl Into<String>) -> Fault {
        self.notes.push(note.into());
        self
    }

    /// Whether the two make one finding.
    pub fn is_like(&self, other: &Fault) -> bool {
        (self.rule, self.severity, &self.place) == (other.rule, other.severity, &other.place)
    }

    /// Joins it with one like it, or adds it to a list that has fewer than `most`.
    pub fn add_to(self, faults: &mut Vec<Fault>, most: usize) {
        let Some(known) = faults.iter_mut().find(|known| known.is_like(&self)) else {
            return faults.extend((faults.len() < most).then_some(self));
        };
        if self.ranks.iter().any(|&rank| known.ranks.lane_of(rank).is_none()) {
            let mut ranks = [&known.ranks[..], &self.ranks[..]].concat();
            ranks.sort();
            ranks.dedup();
            known.ranks = ranks.into_iter().collect();
        }
    }
}

/// Something that was not checked.
#[derive(Clone, Debug)]
pub struct Omission {
    pub place: Place,
    pub reason: String,
    /// The steps back to the cause, and the option that would settle it.
    pub notes: Vec<String>,
    pub rank: WorldRank,
    pub stamp: EntryId,
    /// Whether nothing is matched beyond it.
    pub is_loss: bool,
}

impl Omission {
    /// One that does not depend on how far any rank comes.
    pub fn new(place: Place, reason: impl Into<String>) -> Omission {
        Omission { place, reason: reason.into(), notes: Vec::new(), rank: WorldRank(0), stamp: 0, is_loss: false }
    }
}
