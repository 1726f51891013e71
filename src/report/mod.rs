//! Shows traffic to people and hands it to other tools: heat maps, graph files and the HTML report.
//!
//! Invariant: what is unknown is shown as unknown. A format that cannot say so gets less detail, never a guess.

mod export;
mod grid;
mod html;
mod svg;
mod terminal;
mod text;

use crate::traffic::{Known, Pair};

pub use export::{Export, matrix_market, metis, scotch};
pub use html::*;
pub use svg::svg;
pub use terminal::{Terminal, heat_map};

/// Which of a pair's totals is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    Bytes,
    Messages,
}

impl Measure {
    fn of(self, pair: &Pair) -> Known<u64> {
        match self {
            Measure::Bytes => pair.bytes,
            Measure::Messages => pair.messages,
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Measure::Bytes => "bytes",
            Measure::Messages => "messages",
        }
    }

    /// An amount to three figures, for a legend.
    pub fn short(self, amount: u64) -> String {
        match self {
            Measure::Bytes => text::abbreviated(amount, &[" B", " kB", " MB", " GB", " TB", " PB", " EB"]),
            Measure::Messages => text::abbreviated(amount, &["", "k", "M", "G", "T", "P", "E"]),
        }
    }
}

#[cfg(test)]
mod samples {
    use crate::traffic::{CauseId, Matrix, Pair, WorldRank};

    pub fn cause() -> CauseId {
        CauseId::from_raw(0.into())
    }

    /// One message for each (source, destination, bytes).
    pub fn matrix(size: u32, pairs: impl IntoIterator<Item = (u32, u32, Option<u64>)>) -> Matrix {
        let pair = |(source, destination, bytes): (u32, u32, Option<u64>)| Pair {
            source: WorldRank(source),
            destination: WorldRank(destination),
            messages: Ok(1),
            bytes: bytes.ok_or(cause()),
        };
        Matrix { size, pairs: pairs.into_iter().map(pair).collect(), anywhere: Vec::new() }
    }
}
