//! How a recording differs from the whole of a run that completed.

use serde::Serialize;

use super::ranks_text;
use crate::mpi::{self, CollectiveOp, Completion, Form, Kind, RemoteAccess};

#[derive(Clone, Debug, Default)]
pub struct TraceCoverage {
    /// The ranks that never reached `MPI_Finalize`, by where they were.
    pub unfinished: Vec<UnfinishedRanks>,
    /// The calls that the recording tool may not have seen.
    pub blind_spot: Option<BlindSpot>,
    /// The messages inside collectives count as the program's own.
    pub includes_collectives: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum BlindSpot {
    OfMonitoring,
    OfEzTrace,
}

impl BlindSpot {
    pub fn hides(self, operation: &str) -> bool {
        use {CollectiveOp::*, Completion::*};
        let Some(call) = mpi::lookup(operation) else { return false };
        match self {
            BlindSpot::OfMonitoring => matches!(call.kind, Kind::Start | Kind::Partitioned | Kind::Send(_, Persistent)),
            BlindSpot::OfEzTrace => match call.kind {
                Kind::OneSided(RemoteAccess::Put | RemoteAccess::Get, Blocking) => false,
                Kind::OneSided(..) | Kind::Neighbour(..) | Kind::Partitioned => true,
                Kind::Sendrecv { completion, .. } => completion == Immediate,
                Kind::Collective(Exscan, ..) | Kind::Collective(ReduceScatter, Form::Plain, _) => true,
                Kind::Collective(_, form, completion) => form == Form::W || completion == Persistent,
                _ => operation.ends_with("_c"),
            },
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct UnfinishedRanks {
    /// Ascending.
    pub ranks: Vec<u32>,
    /// The call that never returned, with its line.
    pub inside: Option<String>,
}

impl UnfinishedRanks {
    /// A sentence for each of the first few.
    pub fn sentences(stops: &[UnfinishedRanks]) -> impl Iterator<Item = String> {
        const MOST_LISTED: usize = 10;
        stops.iter().take(MOST_LISTED).map(|UnfinishedRanks { ranks, inside }| match inside {
            Some(call) => format!("{} stopped inside {call}", ranks_text(ranks)),
            None => format!("{} stopped outside the recorded calls", ranks_text(ranks)),
        })
    }
}
