//! The pairs as CSV and as JSON. There may be millions, so blocks of them are added up and formatted in parallel.

use std::io::{self, Write};

use super::summary::{MatrixSummary, MatrixTotals};
use crate::traffic::{Known, Matrix, MatrixBlocks};

pub const JSON_VERSION: u32 = 1;
/// The blocks whose text is held at one time.
const BATCH: usize = 32;

fn push_number(text: &mut Vec<u8>, mut number: u64) {
    let (mut digits, mut first) = ([0u8; 20], 20);
    while first == 20 || number > 0 {
        first -= 1;
        (digits[first], number) = (b'0' + (number % 10) as u8, number / 10);
    }
    text.extend_from_slice(&digits[first..]);
}

/// A total that has reached the largest number is only known to be at least that.
pub fn exact(total: Known<u64>) -> Option<u64> {
    total.ok().filter(|&total| total != u64::MAX)
}

/// How a row is written: what stands before each of its four fields and after the last, and for unknown ones.
struct RowFormat {
    glue: [&'static str; 5],
    any_rank: &'static str,
    unknown: &'static str,
}

impl RowFormat {
    fn push_row(&self, text: &mut Vec<u8>, fields: [Option<u64>; 4]) {
        for (index, field) in fields.into_iter().enumerate() {
            text.extend_from_slice(self.glue[index].as_bytes());
            match field {
                Some(number) => push_number(text, number),
                None => text.extend_from_slice(if index == 1 { self.any_rank } else { self.unknown }.as_bytes()),
            }
        }
        text.extend_from_slice(self.glue[4].as_bytes());
    }

    /// A source's row for any rank comes after its other rows. `skipped` bytes of the first row are left out.
    fn write_rows(&self, out: &mut dyn Write, matrix: &MatrixBlocks, mut skipped: usize) -> io::Result<()> {
        let block = |rows: &Matrix| {
            let (mut text, mut anywhere) = (Vec::with_capacity(32 * rows.pairs.len()), rows.anywhere.iter().peekable());
            for pair in rows.pairs.iter().map(Some).chain([None]) {
                while let Some((rank, _)) = anywhere.next_if(|it| pair.is_none_or(|pair| it.0 < pair.source)) {
                    self.push_row(&mut text, [Some(rank.0.into()), None, None, None]);
                }
                if let Some(pair) = pair {
                    let ranks = [pair.source, pair.destination].map(|rank| Some(rank.0.into()));
                    self.push_row(&mut text, [ranks[0], ranks[1], exact(pair.messages), exact(pair.bytes)]);
                }
            }
            text
        };
        for first in (0..matrix.count()).step_by(BATCH) {
            for text in
                matrix.digests(first..matrix.count().min(first + BATCH), block).iter().filter(|it| !it.is_empty())
            {
                out.write_all(&text[std::mem::take(&mut skipped)..])?;
            }
        }
        Ok(())
    }
}

pub fn write_csv(out: &mut dyn Write, matrix: &MatrixBlocks) -> io::Result<()> {
    writeln!(out, "source,destination,messages,bytes")?;
    RowFormat { glue: ["", ",", ",", ",", "\n"], any_rank: "*", unknown: "?" }.write_rows(out, matrix, 0)
}

pub fn write_json(out: &mut dyn Write, matrix: &MatrixBlocks, summary: &MatrixSummary) -> io::Result<()> {
    writeln!(out, "{{\n  \"version\": {JSON_VERSION},")?;
    for (name, value) in summary.fields(MatrixTotals::of_blocks(matrix)) {
        writeln!(out, "  \"{name}\": {},", serde_json::to_string_pretty(&value)?.replace('\n', "\n  "))?;
    }
    write!(out, "  \"pairs\": [")?;
    let glue = [",\n    {\"source\": ", ", \"destination\": ", ", \"messages\": ", ", \"bytes\": ", "}"];
    RowFormat { glue, any_rank: "null", unknown: "null" }.write_rows(out, matrix, 1)?;
    writeln!(out, "\n  ]\n}}")
}
