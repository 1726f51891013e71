//! Runs a program for all ranks together, with unknown values, and gives its traffic. `docs/evaluator.md` explains how.
//!
//! Each part can reach only those above it:
//! - `values`, and `memory` with its `Space`;
//! - `code`, the program as it is run, which `compile` makes;
//! - `execution`: one pass, with its frames, log and budget;
//! - `schedule`: which ranks run, and which wait;
//! - `libc` and `mpi`, neither of which can reach the state of the other;
//! - `machine`: the interpreter, which holds one of each, and for `check` the watcher of `mpi/watch`.
//!
//! `cohorts` first tries a large run with a set of ranks in each lane.
//!
//! Invariants:
//! - The user's code is interpreted, never run, and no file is written.
//! - A known value is the one that every run has. Whatever is skipped, or not modelled, becomes unknown with a reason.
//! - Budgets count operations, not seconds, so the result does not depend on the machine.

mod code;
mod cohorts;
mod compile;
mod execution;
mod libc;
#[cfg(test)]
mod long_passes;
mod machine;
mod memory;
mod mpi;
mod observe;
mod schedule;
mod values;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use cohorts::FEWEST_IN_COHORTS;
pub use libc::LIBRARY;
pub use mpi::{Choice, Course, Overflow};
pub use observe::Observer;

use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{FunctionId, Program};
use crate::traffic::{Traffic, WorldRank};
use code::Survey;
use compile::resolve_assumptions;
use execution::{PassSetting, read_standard_input};
use machine::{Caches, is_provided, run_pass};

/// An unknown may differ for each rank, and the number that names it has 24 bits.
pub const MOST_RANKS: u32 = 1 << 22;

pub type NodeOfRank = Arc<dyn Fn(WorldRank) -> Option<u32> + Send + Sync>;

/// The run to predict.
#[derive(Clone)]
pub struct EvaluationOptions {
    pub ranks: u32,
    pub vendor: crate::mpi::Vendor,
    /// The command line, without the program's name.
    pub arguments: Vec<String>,
    pub run_dir: Option<PathBuf>,
    /// The file that rank 0 has as its standard input.
    pub stdin: Option<PathBuf>,
    pub environment: Vec<(String, String)>,
    /// The node of each rank, where the user has said it.
    pub nodes: Option<NodeOfRank>,
    pub assumptions: Vec<Assumption>,
    pub effort: Effort,
    /// Called now and then during long work, with the share of the budget that is spent.
    pub progress: Option<Arc<dyn Fn(f64) + Send + Sync>>,
    /// Once this is set, the evaluation soon ends with an error.
    pub stop: Arc<AtomicBool>,
}

impl EvaluationOptions {
    pub fn new(ranks: u32) -> EvaluationOptions {
        EvaluationOptions {
            ranks,
            vendor: crate::mpi::Vendor::OpenMpi,
            arguments: Vec::new(),
            run_dir: None,
            stdin: None,
            environment: Vec::new(),
            nodes: None,
            assumptions: Vec::new(),
            effort: Effort::Normal,
            progress: None,
            stop: Arc::default(),
        }
    }

    fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}

/// How much computation is interpreted for the sake of a number, before it is left unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Quick,
    Normal,
    Thorough,
}

/// A variable's value after that line, or with the name `trips` the trip count of the loop there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assumption {
    pub file: PathBuf,
    pub line: u32,
    pub name: String,
    pub value: i64,
}

/// What all passes share, and the function that they start at.
fn prepare<'a>(program: &'a Program, options: &'a EvaluationOptions) -> Result<(PassSetting<'a>, FunctionId)> {
    if !(1..=MOST_RANKS).contains(&options.ranks) {
        let message = format!("cannot evaluate {} ranks: the limit is 1 to {MOST_RANKS}", options.ranks);
        return Err(Diagnostic::error(message));
    }
    let main = program.main.ok_or_else(|| Diagnostic::error("the program has no `main`"))?;
    let assumptions = resolve_assumptions(program, &options.assumptions)?;
    let standard_input = options.stdin.as_deref().map(read_standard_input).transpose()?;
    let survey = Survey::new(program, is_provided);
    Ok((
        PassSetting { program, options, survey, assumptions, standard_input, cohorts: None, is_taken_for_long: false },
        main,
    ))
}

pub fn run(program: &Program, options: &EvaluationOptions) -> Result<Traffic> {
    let ((setting, main), mut caches) = (prepare(program, options)?, Caches::default());
    cohorts::run(setting, &mut |run| run_pass(run, &mut caches, main, &mut None))
}
