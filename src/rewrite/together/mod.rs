//! Exchanges that follow one another travel together: each is posted before the earlier ones are completed.
//!
//! [`gather`] goes through statements. Each goes ahead, with its blocking calls as posts, or is deferred until after
//! the wait, as unpacking is. [`sequence`] does that for a part of a block, and [`turns`] for the turns of a loop.
//!
//! Invariant: every post keeps its place among the others, and only waits get later. So messages match as they did,
//! and no rank can be held up by a wait that it would have passed.

mod batches;
mod copies;
mod gather;
mod later;
mod replay;
mod sequence;
pub mod shifts;
mod step;
#[cfg(test)]
mod tests;
mod turns;

pub use sequence::plan as sequence;
pub use turns::{loop_around, plan as turns};
