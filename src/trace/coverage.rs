//! How a recording differs from the whole of a run that completed.

use serde::Serialize;

use super::ranks_text;

#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// The ranks that never reached `MPI_Finalize`, by where they were.
    pub unfinished: Vec<Stop>,
    pub may_omit_persistent_sends: bool,
    /// The messages inside collectives count as the program's own.
    pub includes_collectives: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Stop {
    /// Ascending.
    pub ranks: Vec<u32>,
    /// The call that never returned, with its line.
    pub inside: Option<String>,
}

impl Stop {
    /// A sentence for each of the first few.
    pub fn sentences(stops: &[Stop]) -> impl Iterator<Item = String> {
        const MOST_LISTED: usize = 10;
        stops.iter().take(MOST_LISTED).map(|Stop { ranks, inside }| match inside {
            Some(call) => format!("{} stopped inside {call}", ranks_text(ranks)),
            None => format!("{} stopped outside the recorded calls", ranks_text(ranks)),
        })
    }
}
