//! What each rank of one run asks of MPI, in its own order, with the faults that were plain from one call alone.
//!
//! The evaluator writes a [`History`], as does a trace, and `check` replays it under MPI's strictest rules.
//!
//! Invariants:
//! - A rank's entries are those that it surely makes, unless an earlier one holds it for ever. They count up to its
//!   first [`Deed::Lost`], and a rank whose entries stop without [`Deed::Leave`] is lost there too.
//! - Peers and members are world ranks. What goes to `MPI_PROC_NULL` is left out.
//! - A loop that was multiplied stands here with a few of its turns, each of which takes all that it sends.
//! - With [`RankCohorts`], its ranks are lanes. A peer is then that of the lane's first rank, and `turns` lists the
//!   multiplied turns, which have yet to be shown to take all that they send.

mod cohorts;
mod fault;
mod intervals;
mod signature;

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

pub use cohorts::RankCohorts;
pub use fault::{Fault, Omission, Rule};
pub use intervals::Intervals;

use crate::diagnostic::Position;
use crate::ir::{Name, Span};
use crate::mpi::{CollectiveOp, Datatype, SendMode};
use crate::traffic::{PerRank, Ranks, WorldRank};

/// A run keeps this many faults and this many omissions, at different places.
const MOST_PLACES: usize = 500;

/// Indices into the lists of a [`History`].
pub type EntryId = u32;
pub type CallId = u32;
pub type CircleId = u32;
pub type DatatypeId = u32;

#[derive(Default)]
pub struct History {
    pub size: u32,
    pub entries: Vec<Entry>,
    pub calls: Vec<CallSite>,
    pub circles: Vec<Circle>,
    pub datatypes: Vec<NamedDatatype>,
    /// For a receive from any source and its rank, the sender that it got in this run.
    pub matches: Vec<(EntryId, WorldRank, WorldRank)>,
    pub partings: Vec<Parting>,
    pub turns: Vec<Range<EntryId>>,
    pub faults: Vec<Fault>,
    pub omissions: Vec<Omission>,
    /// Whether any receive may have been one from any source, with any tag.
    pub hides_wildcards: bool,
    pub differences: signature::Differences,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Source(Span),
    /// As a trace gives it.
    Recorded(Position),
}

/// A call or a statement, reached by one call path.
pub struct CallSite {
    /// What is called. It is empty for a statement.
    pub name: Name,
    pub place: Place,
    /// Innermost first.
    pub callers: Vec<Place>,
}

/// The ranks that call one sequence of collectives together: those of a communicator, a window or a file.
pub struct Circle {
    pub members: Rc<[WorldRank]>,
}

pub struct NamedDatatype {
    pub name: String,
    pub layout: Arc<Datatype>,
}

/// A branch at which ranks went different ways.
pub struct Parting {
    pub stamp: EntryId,
    pub place: Place,
    pub sides: Vec<Ranks>,
}

pub struct Entry {
    pub ranks: Ranks,
    pub call: CallId,
    pub deed: Deed,
}

pub enum Deed {
    Send(Envelope, SendMode),
    Receive(Envelope),
    /// Waits for a message, and leaves it to a later receive.
    Probe(Envelope),
    /// Gives a buffer to the message that an earlier entry, a matched probe, has taken.
    Collect(EntryId, Loads),
    /// Waits for an earlier entry.
    Await(EntryId, Patience),
    Collective(Box<Part>),
    /// The memory that each rank gives to a window.
    Expose(CircleId, PerRank<Exposure>),
    Access(Box<Access>),
    Synchronise(CircleId, WindowStep),
    /// A load or a store in the rank's own window. One that is not sure may touch any of those bytes, or none.
    Touch {
        bytes: PerRank<Range<u64>>,
        writes: bool,
        is_sure: bool,
    },
    /// The ranks may have learnt how far others have come, in a way that the history does not show.
    Overhear,
    /// `MPI_Finalize`, or the end of the process.
    Leave,
    Lost,
}

/// Whether a call stays until its operation is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Patience {
    Returns,
    Blocks,
    /// It found the operation complete in this run, and in another would have gone on without it.
    Polls,
}

#[derive(PartialEq)]
pub struct Envelope {
    /// Messages match within a context.
    pub context: u32,
    /// `None` for any.
    pub peer: PerRank<Option<WorldRank>>,
    pub tag: PerRank<Option<i32>>,
    pub load: Loads,
    pub patience: Patience,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    pub count: u64,
    pub datatype: DatatypeId,
}

/// `None` where it is unknown.
pub type Loads = PerRank<Option<Load>>;

/// What some members give to a collective.
#[derive(PartialEq)]
pub struct Part {
    pub circle: CircleId,
    /// `None` if the amounts of its members need not agree.
    pub op: Option<CollectiveOp>,
    /// As the call gives it. `None` where it is unknown, or where the call has none.
    pub root: PerRank<Option<i64>>,
    pub operator: Option<&'static str>,
    pub sent: Blocks,
    pub received: Blocks,
    pub patience: Patience,
}

#[derive(PartialEq)]
pub enum Blocks {
    Absent,
    /// The same for each member.
    Even(Loads),
    /// By member.
    Listed(Vec<Loads>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exposure {
    Fixed {
        /// `None` if the memory is not followed.
        base: Option<u64>,
        bytes: u64,
        unit: u64,
    },
    /// Displacements are addresses.
    Dynamic,
    Unknown,
}

/// A one-sided call, as its target sees it.
pub struct Access {
    pub window: CircleId,
    pub target: PerRank<WorldRank>,
    pub displacement: PerRank<Option<i64>>,
    pub load: Loads,
    pub writes: bool,
    pub is_atomic: bool,
}

/// A target of `None` stands for all.
pub enum WindowStep {
    Lock {
        target: PerRank<Option<WorldRank>>,
        is_exclusive: bool,
    },
    Unlock(PerRank<Option<WorldRank>>),
    /// The rank's accesses are over, or with `only_reads` those that bring data back.
    Flush {
        target: PerRank<Option<WorldRank>>,
        only_reads: bool,
    },
}

/// The lengths that a trial which fails goes back to.
pub struct HistoryMark([usize; 6]);

impl History {
    /// The entry that comes next. What is found now is stamped with it.
    pub fn stamp(&self) -> EntryId {
        self.entries.len() as EntryId
    }

    pub fn push(&mut self, ranks: &Ranks, call: CallId, deed: Deed) -> EntryId {
        self.entries.push(Entry { ranks: ranks.clone(), call, deed });
        self.stamp() - 1
    }

    pub fn entry(&self, id: EntryId) -> &Entry {
        &self.entries[id as usize]
    }

    pub fn call(&self, id: CallId) -> &CallSite {
        &self.calls[id as usize]
    }

    pub fn layout(&self, load: Load) -> &Arc<Datatype> {
        &self.datatypes[load.datatype as usize].layout
    }

    pub fn bytes(&self, load: Load) -> u64 {
        load.count.saturating_mul(self.layout(load).size)
    }

    /// Such as "3 × `MPI_INT`".
    pub fn describe(&self, load: Load) -> String {
        format!("{} × {}", load.count, self.datatypes[load.datatype as usize].name)
    }

    /// An error of those ranks in that call.
    pub fn fault(&self, rule: Rule, call: CallId, ranks: Ranks, message: String) -> Fault {
        Fault::new(rule, self.call(call), ranks, message, self.stamp())
    }

    pub fn add_fault(&mut self, fault: Fault) {
        fault.add_to(&mut self.faults, MOST_PLACES);
    }

    pub fn has_omission_at(&self, place: &Place) -> bool {
        self.omissions.len() >= MOST_PLACES || self.omissions.iter().any(|known| known.place == *place)
    }

    pub fn has_loss_at(&self, place: &Place) -> bool {
        self.omissions.iter().any(|known| known.is_loss && known.place == *place)
    }

    pub fn mark(&self) -> HistoryMark {
        let History { entries, matches, partings, faults, omissions, turns, .. } = self;
        HistoryMark([entries.len(), matches.len(), partings.len(), faults.len(), omissions.len(), turns.len()])
    }

    pub fn entries_since(&self, mark: &HistoryMark) -> &[Entry] {
        &self.entries[mark.0[0]..]
    }

    /// The entries since the mark are one turn that stands for many.
    pub fn add_turn(&mut self, mark: &HistoryMark) {
        self.turns.push(mark.0[0] as EntryId..self.stamp());
    }

    pub fn roll_back(&mut self, &HistoryMark([entries, matches, partings, faults, omissions, turns]): &HistoryMark) {
        self.turns.truncate(turns);
        self.entries.truncate(entries);
        self.matches.truncate(matches);
        self.partings.truncate(partings);
        self.faults.truncate(faults);
        self.omissions.truncate(omissions);
    }
}
