//! Source-to-source passes, and what turns their edits into diffs and files.
//!
//! A pass is a function from a [`Context`] to its outcome. It touches no file: it returns [`Transformation`]s,
//! each taken or dropped as a whole, and a [`Refusal`] for what it leaves alone. [`pass`] lists the passes,
//! [`driver`] runs them, and [`scene`] is the frame for those that rearrange the calls of a function.
//!
//! Invariants:
//! - Edits are byte ranges of the text that the context's program was loaded from.
//! - Of two transformations that touch the same bytes, the later one waits for the next round, where the pass sees
//!   the program with the earlier one applied. A pass runs until it changes nothing, and its last refusals count.

mod acceptance;
mod allreduce;
mod claims;
mod collectives;
mod configurations;
mod context;
mod decision;
pub mod diff;
mod draft;
mod driver;
mod forecast;
mod fusion;
mod gain;
mod guided;
mod line_numbers;
mod loading;
mod mpi_names;
mod mpi_version;
mod outcome;
mod overlap;
mod pass;
mod reconfig;
mod refusal;
mod round;
pub mod sarif;
mod scene;
mod select;
mod sharing;
mod stencil;
#[cfg(test)]
pub mod tests;
mod together;
pub mod transaction;

pub use context::{Context, PassOptions};
pub use decision::{Decision, Ruling};
pub use draft::{Draft, DraftFile, Provenance};
pub use driver::{ReviewItem, RewriteJob, Rewritten, run};
pub use gain::{Gain, Saving};
pub use loading::{remove, require_mpi};
pub use outcome::*;
pub use pass::Pass;
pub use reconfig::{HEADER_NAME, require_no_edits, unchecked_losses};
pub use refusal::{Obstacle, Refusal, Rule};
pub use select::{Pattern, Selection};
