//! Source-to-source passes, and what turns their edits into diffs and files.
//!
//! A pass is a function from a [`Context`] to an [`Outcome`]. It touches no file: it returns [`Transformation`]s,
//! each taken or dropped as a whole, and a [`Refusal`] for what it leaves alone.
//!
//! Invariants:
//! - Edits are byte ranges of the text that the context's program was loaded from.
//! - Of two transformations that touch the same bytes, the later one waits for the next round, where the pass sees
//!   the program with the earlier one applied. A pass runs until it changes nothing, and its last refusals count.

mod claims;
mod collectives;
mod configurations;
mod context;
mod decision;
pub mod diff;
mod draft;
mod driver;
mod exchange;
mod guided;
mod line_numbers;
mod loading;
mod mpi_names;
mod outcome;
mod overlap;
mod reconfig;
mod refusal;
mod round;
pub mod sarif;
mod select;
mod sharing;
mod stencil;
#[cfg(test)]
pub mod testing;
pub mod transaction;

use crate::diagnostic::Result;

pub use context::{Context, Options};
pub use decision::{Decision, Verdict};
pub use draft::{Draft, DraftFile, Origin};
pub use driver::{Job, Proposal, Rewritten, run};
pub use loading::{remove, require_mpi};
pub use outcome::*;
pub use reconfig::{HEADER_NAME, require_no_edits, unchecked_losses};
pub use refusal::{Obstacle, Refusal, Rule};
pub use select::{Pattern, Selection};

/// The passes, in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Pass {
    /// Hand-written broadcasts, scatters, gathers and exact reductions become the MPI collective
    Collectives,
    /// Blocking calls become nonblocking ones around independent work, with stencil loops split
    Overlap,
    /// Each phase announces its circuits with reconfigNetwork
    Reconfig,
}

impl Pass {
    pub fn name(self) -> &'static str {
        match self {
            Pass::Collectives => "collectives",
            Pass::Overlap => "overlap",
            Pass::Reconfig => "reconfig",
        }
    }

    fn run(self, context: &Context) -> Result<Outcome> {
        match self {
            Pass::Collectives => Ok(collectives::run(context)),
            Pass::Overlap => Ok(overlap::run(context)),
            Pass::Reconfig => reconfig::run(context),
        }
    }
}
