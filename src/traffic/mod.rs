//! What a run communicates. Every producer (evaluation, a trace, a decomposition) fills a [`Traffic`], and every
//! consumer reads one.
//!
//! Invariants:
//! - There is one list of steps for the whole run, and each event names the ranks that perform it. A rank's own
//!   order is that list, keeping the events that name it. The order between different ranks means nothing.
//! - What is not known is `Err` with a [`CauseId`], never a guess. An event that may not happen is inside a
//!   [`Step::Repeat`] whose count is not exact.
//! - Peers and roots are world ranks. Sends to and receives from `MPI_PROC_NULL` are left out.

pub mod change;
pub mod csv;
mod event;
mod expand;
mod flows;
mod guess;
mod matrix;
mod ranks;

use la_arena::{Arena, Idx};

use crate::diagnostic::{Diagnostic, Position};
use crate::ir::{InstructionId, Name};

pub use event::*;
pub use expand::Expander;
pub use flows::*;
pub use guess::*;
pub use matrix::*;
pub use ranks::*;

pub type SiteId = Idx<Site>;
pub type CauseId = Idx<Cause>;
pub type CommunicatorId = Idx<Communicator>;

/// A value, or why it is unknown.
pub type Known<T> = Result<T, CauseId>;

#[derive(Debug, Default)]
pub struct Traffic {
    /// The size of `MPI_COMM_WORLD`.
    pub size: u32,
    pub steps: Vec<Step>,
    pub sites: Arena<Site>,
    pub causes: Arena<Cause>,
    pub communicators: Arena<Communicator>,
    /// What the producer noticed: a deadlock, a send to an absent rank, a budget that ran out.
    pub findings: Vec<Diagnostic>,
    /// What the numbers rest on, as sentences.
    pub assumptions: Vec<String>,
    /// Why loops that only compute have an unknown trip count, for which [`Action::Compute`] holds a guess.
    pub guessed_work: indexmap::IndexSet<CauseId>,
    /// Each level of a recursion has sites of its own. These are their paths where a function does appear twice.
    pub routes: rustc_hash::FxHashMap<SiteId, Vec<InstructionId>>,
    pub levels: Levels,
}

/// The levels of recursions that the program can tell apart, by the calls that lead into them.
pub type Levels = rustc_hash::FxHashMap<Vec<InstructionId>, Level>;

/// Parameters of a recursive function, with values that they have together at only one level.
#[derive(Clone, Debug, PartialEq)]
pub struct Level(pub Vec<(crate::ir::VariableId, Name, i64)>);

/// As a condition in C.
impl std::fmt::Display for Level {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&Vec::from_iter(self.0.iter().map(|(_, name, value)| format!("{name} == {value}"))).join(" && "))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Event(Event),
    Repeat { times: Times, body: Vec<Step> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Times {
    Exactly(u64),
    /// Once or not at all, for each rank: the arm of a branch on an unknown value.
    Maybe(CauseId),
    /// Any number of times: the body is one turn of a loop whose trip count is unknown.
    Unknown(CauseId),
}

/// A call in the source, reached by one call path.
#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    /// The calls that lead from `main` to the site, and last the site itself. Recursion is folded: no function
    /// appears twice. Empty if nothing is known, as for a matrix read from CSV.
    pub path: Vec<Frame>,
    /// What is called, such as `MPI_Isend`.
    pub operation: Name,
    /// The buffer or array, as the source names it.
    pub buffer: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    /// The function in which the call stands.
    pub function: Name,
    pub position: Option<Position>,
    /// Set if the traffic comes from source.
    pub instruction: Option<InstructionId>,
}

/// One link of the chain from an unknown value back to the line that caused it.
#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    /// A phrase such as "`count` is assigned here" or "`MPI_Wtime` reads the clock".
    pub what: String,
    pub position: Option<Position>,
    pub because: Option<CauseId>,
    /// The option that would settle it, such as `--assume main.c:12:count=N`.
    pub remedy: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Communicator {
    /// In the order of their ranks in the communicator.
    pub members: Known<Vec<WorldRank>>,
    /// The other side of an intercommunicator.
    pub remote: Option<Vec<WorldRank>>,
}
