//! `matrix` at several rank counts: a row for each.

use std::io::{self, Write};

use super::table::exact;
use crate::network::Network;
use crate::report::Measure;
use crate::traffic::{Known, Matrix, Pair, sum};

/// Each figure of a rank is that of the rank which has most. `None` is unknown.
#[derive(serde::Serialize)]
pub struct ScalingRow {
    ranks: u32,
    degree: Option<usize>,
    bytes: Option<u64>,
    messages: Option<u64>,
    /// Of the bytes, from 0 to 1.
    between_nodes: Option<f64>,
}

impl ScalingRow {
    /// The network has room for the matrix's ranks.
    pub fn of(matrix: &Matrix, network: &Network) -> ScalingRow {
        let rows = || matrix.anywhere.is_empty().then(|| matrix.pairs.chunk_by(|a, b| a.source == b.source));
        let most = |total: fn(&Pair) -> Known<u64>| {
            rows()?.try_fold(0, |most, row| Some(exact(row.iter().map(total).fold(Ok(0), sum))?.max(most)))
        };
        let bytes_of = |counts: &dyn Fn(&Pair) -> bool| {
            rows()?
                .flatten()
                .filter(|pair| counts(pair))
                .map(|pair| Some(exact(pair.bytes)? as f64))
                .sum::<Option<f64>>()
        };
        let apart = bytes_of(&|pair| network.node_of(pair.source) != network.node_of(pair.destination));
        ScalingRow {
            ranks: matrix.size,
            degree: rows().map(|rows| rows.map(<[_]>::len).max().unwrap_or(0)),
            bytes: most(|pair| pair.bytes),
            messages: most(|pair| pair.messages),
            between_nodes: apart.zip(bytes_of(&|_| true)).map(|(apart, all)| apart.abs() / all.max(1.0)),
        }
    }
}

fn or_unknown<T>(figure: Option<T>, write: impl FnOnce(T) -> String) -> String {
    figure.map_or("?".into(), write)
}

pub fn write_text(out: &mut dyn Write, rows: &[ScalingRow]) -> io::Result<()> {
    let mut line = |[ranks, degree, bytes, messages, share]: [String; 5]| {
        writeln!(out, "{ranks:>8} {degree:>7} {bytes:>10} {messages:>10} {share:>14}")
    };
    line(["ranks", "degree", "bytes", "messages", "between nodes"].map(String::from))?;
    for row in rows {
        line([
            row.ranks.to_string(),
            or_unknown(row.degree, |degree| degree.to_string()),
            or_unknown(row.bytes, |bytes| Measure::Bytes.short(bytes)),
            or_unknown(row.messages, |messages| messages.to_string()),
            or_unknown(row.between_nodes, |share| format!("{:.1}%", 100.0 * share)),
        ])?;
    }
    writeln!(out, "\nDegree, bytes and messages are those of the rank that sends most; the share is of all bytes.")
}

pub fn write_csv(out: &mut dyn Write, rows: &[ScalingRow]) -> io::Result<()> {
    writeln!(out, "ranks,degree,bytes,messages,between_nodes")?;
    rows.iter().try_for_each(|row| {
        let figures = [row.degree.map(|degree| degree as u64), row.bytes, row.messages];
        let figures = figures.map(|figure| or_unknown(figure, |figure| figure.to_string())).join(",");
        writeln!(out, "{},{figures},{}", row.ranks, or_unknown(row.between_nodes, |share| format!("{share:.6}")))
    })
}
