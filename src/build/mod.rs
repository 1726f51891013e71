//! What a real build says about a program, and taking part in one.
//!
//! `mpiweave cc` runs each compile as given and records it ([`compile`]). At the link it knows the whole program, and
//! weaves it ([`weave`]). It writes nothing in the user's tree but the link's output and the diff beside it.

pub mod cache;
pub mod capture;
pub mod compile;
pub mod database;
pub mod invocation;
mod launcher;
pub mod memo;
mod numbering;
mod objects;
mod shadow;
pub mod stopwatch;
pub mod vendor;
pub mod weave;
mod wrapper;

/// Targets for a Makefile to include.
pub const MAKE_FRAGMENT: &str = include_str!("mpiweave.mk");

/// Functions for a CMake project to include.
pub const CMAKE_MODULE: &str = include_str!("mpiweave.cmake");

pub use crate::front::flags;
