//! mpiweave predicts the traffic of an MPI program in C without running it, and rewrites the program for
//! circuit-switched networks and for overlap. `docs/architecture.md` maps the modules.
//!
//! [`Prediction`] gives a matrix to a Rust program, and [`run`] is the whole command.

mod algebra;
mod build;
mod check;
mod cli;
mod decompose;
mod diagnostic;
mod evaluate;
mod files;
mod flow;
mod front;
mod history;
mod ir;
mod memory;
mod mpi;
mod network;
mod phase;
mod place;
mod prediction;
mod report;
mod rewrite;
mod sarif;
mod simulate;
mod source;
mod symbolic;
mod table;
#[cfg(test)]
mod tests;
mod threads;
mod trace;
mod traffic;

#[doc(hidden)]
pub use cli::Allocator;
pub use cli::run;
pub use prediction::{Error, Matrix, Pair, Prediction};
