//! Real runs: recording one, reading ours and other tools' traces, and finding where they lose time.
//!
//! Every format with events becomes a [`Trace`], which the analyses read and which converts to `Traffic`.
//!
//! Invariants:
//! - A reader returns a whole, consistent trace or a diagnostic: every index in a [`Trace`] is in range.
//! - What a tool did not record is unknown, not guessed. A call that it left out can make a destination unknown.

mod bytes;
mod clocks;
mod convert;
mod coverage;
pub mod guide;
mod matching;
mod monitoring;
mod native;
mod otf2;
pub mod patterns;
pub mod perfetto;
pub mod places;
pub mod record;
mod symbols;
mod ties;
mod timeline;
pub mod verify;

#[cfg(test)]
mod tests;

use std::io::Read;
use std::path::{Path, PathBuf};

use la_arena::Arena;

use crate::diagnostic::{Diagnostic, Result};
use crate::files::folder_of;
use crate::traffic::{Site, Traffic, WorldRank};
use timeline::Timeline;

pub use coverage::{TraceCoverage, UnfinishedRanks};

#[derive(Debug, Default)]
pub struct Trace {
    /// By world rank.
    timelines: Vec<Timeline>,
    sites: Arena<Site>,
    communicators: Vec<RecordedCommunicator>,
    /// What is missing from the trace, or doubtful in it.
    pub warnings: Vec<Diagnostic>,
    /// What an import rests on, as sentences.
    assumptions: Vec<String>,
    coverage: TraceCoverage,
    /// The ranks that went on for some time without being recorded, ascending.
    gaps: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct RecordedCommunicator {
    members: Vec<WorldRank>,
    /// The other side of an intercommunicator.
    remote: Option<Vec<WorldRank>>,
    /// Messages match within a context. The two sides of an intercommunicator share theirs.
    context: u32,
}

impl RecordedCommunicator {
    /// The ranks that a member's messages can go to.
    fn peers(&self) -> &[WorldRank] {
        self.remote.as_ref().unwrap_or(&self.members)
    }
}

/// What a path that is given as a trace holds.
pub enum Recording {
    Events(Trace),
    /// Totals for each pair of ranks, without order or times.
    Totals(Traffic, TraceCoverage),
}

impl Recording {
    pub fn into_traffic(self) -> Traffic {
        match self {
            Recording::Events(trace) => convert::traffic(&trace),
            Recording::Totals(traffic, _) => traffic,
        }
    }

    pub fn coverage(&self) -> TraceCoverage {
        match self {
            Recording::Events(trace) => trace.coverage.clone(),
            Recording::Totals(_, coverage) => coverage.clone(),
        }
    }
}

/// Reads a trace of ours, an OTF2 archive or Open MPI's monitoring files. `path` is the folder, or a file of it.
pub fn open(path: &Path) -> Result<Recording> {
    let mut trace = if path.is_dir() {
        let files = files_in(path)?;
        let with = |extension: &'static str| files.iter().filter(move |file| has_extension(file, extension));
        match (with("events").next(), with("otf2").collect::<Vec<_>>().as_slice(), with("prof").next()) {
            (Some(_), ..) => native::read(path)?,
            (_, [anchor], _) => otf2::read(anchor)?,
            (_, [one, other, ..], _) => {
                let message = format!("{} and {} are two traces: name one", one.display(), other.display());
                return Err(Diagnostic::error(message));
            }
            (.., Some(_)) => return monitoring::read_folder(path),
            _ => return Err(not_a_trace(path)),
        }
    } else if let Some(first) = monitoring::first_file(path) {
        return monitoring::read(&first);
    } else {
        let mut start = Vec::new();
        let failed = |error| Diagnostic::io("read", path, &error);
        std::fs::File::open(path).map_err(failed)?.take(8).read_to_end(&mut start).map_err(failed)?;
        match start.as_slice() {
            start if start == native::MAGIC && has_extension(path, "events") => native::read(folder_of(path))?,
            start if otf2::is_anchor(start) => otf2::read(path)?,
            _ => return Err(not_a_trace(path)),
        }
    };
    clocks::align(&mut trace);
    Ok(Recording::Events(trace))
}

/// Reads a trace for work that needs its events.
pub fn open_events(path: &Path) -> Result<Trace> {
    match open(path)? {
        Recording::Events(trace) => Ok(trace),
        Recording::Totals(..) => Err(Diagnostic::error(format!("{} holds totals, not events", path.display()))
            .with_note("record the run with `mpiweave trace`, Score-P or EZTrace")),
    }
}

fn not_a_trace(path: &Path) -> Diagnostic {
    Diagnostic::error(format!("{} is not a trace", path.display())).with_note(
        "a trace is the folder that `mpiweave trace` wrote, an OTF2 archive (NAME.otf2), or Open MPI's monitoring \
         files (NAME.0.prof)",
    )
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

/// Sorted.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|error| Diagnostic::io("read", folder, &error))?;
    files.sort();
    Ok(files)
}

/// The C name of an MPI function, also from Fortran's `mpi_send_`.
pub fn mpi_name(text: &str) -> Option<String> {
    let rest = text.strip_prefix("MPI_").or_else(|| text.strip_prefix("mpi_"))?.trim_end_matches('_');
    let (first, others) = rest.split_at_checked(1)?;
    let name = format!("MPI_{}{}", first.to_uppercase(), others.to_lowercase());
    crate::mpi::lookup(&name).map(|_| name)
}

/// Ascending ranks as in "rank 3" or "ranks 0-3, 8", cut short if there are many.
pub fn ranks_text(ranks: &[u32]) -> String {
    const MOST_RUNS: usize = 8;
    let runs = ranks.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let mut runs: Vec<String> = runs.take(MOST_RUNS + 1).collect();
    if runs.len() > MOST_RUNS {
        runs[MOST_RUNS] = format!("… ({} in all)", ranks.len());
    }
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, runs.join(", "))
}

impl Trace {
    pub fn size(&self) -> u32 {
        self.timelines.len() as u32
    }

    fn set_gaps(&mut self, ranks: Vec<u32>) {
        if !ranks.is_empty() {
            let warning = Diagnostic::warning(format!("a part of the run is not recorded on {}", ranks_text(&ranks)));
            self.warnings.push(warning.with_note("their totals are unknown"));
        }
        self.gaps = ranks;
    }

    /// From the first rank's start to the last rank's end.
    fn span(&self) -> std::ops::Range<timeline::Nanoseconds> {
        let first = self.timelines.iter().map(|timeline| timeline.began).min().unwrap_or(0);
        first..self.timelines.iter().map(|timeline| timeline.ended).max().unwrap_or(0).max(first)
    }
}
