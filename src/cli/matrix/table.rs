//! The pairs as CSV and as JSON. There may be millions, so blocks of them are formatted in parallel.

use std::io::{self, Write};

use rayon::prelude::*;

use super::summary::MatrixSummary;
use crate::traffic::{Known, Matrix};

pub const JSON_VERSION: u32 = 1;
const BLOCK: usize = 1 << 14;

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
    fn write_rows(&self, out: &mut dyn Write, matrix: &Matrix, mut skipped: usize) -> io::Result<()> {
        let source = |index: usize| matrix.pairs.get(index).map_or(u32::MAX, |pair| pair.source.0);
        let block = |first: usize| {
            let (mut text, end) = (Vec::with_capacity(32 * BLOCK), (first + BLOCK).min(matrix.pairs.len() + 1));
            let done = if first == 0 { 0 } else { matrix.anywhere.partition_point(|it| it.0.0 < source(first - 1)) };
            let mut anywhere = matrix.anywhere[done..].iter().peekable();
            for index in first..end {
                while let Some((rank, _)) = anywhere.next_if(|it| it.0.0 < source(index)) {
                    self.push_row(&mut text, [Some(rank.0.into()), None, None, None]);
                }
                if let Some(pair) = matrix.pairs.get(index) {
                    let ranks = [pair.source, pair.destination].map(|rank| Some(rank.0.into()));
                    self.push_row(&mut text, [ranks[0], ranks[1], exact(pair.messages), exact(pair.bytes)]);
                }
            }
            text
        };
        let firsts: Vec<usize> = (0..=matrix.pairs.len()).step_by(BLOCK).collect();
        for batch in firsts.chunks(16) {
            for text in batch.par_iter().map(|&first| block(first)).collect::<Vec<_>>() {
                out.write_all(&text[std::mem::take(&mut skipped).min(text.len())..])?;
            }
        }
        Ok(())
    }
}

pub fn write_csv(out: &mut dyn Write, matrix: &Matrix) -> io::Result<()> {
    writeln!(out, "source,destination,messages,bytes")?;
    RowFormat { glue: ["", ",", ",", ",", "\n"], any_rank: "*", unknown: "?" }.write_rows(out, matrix, 0)
}

pub fn write_json(out: &mut dyn Write, matrix: &Matrix, summary: &MatrixSummary) -> io::Result<()> {
    writeln!(out, "{{\n  \"version\": {JSON_VERSION},")?;
    for (name, value) in summary.fields() {
        writeln!(out, "  \"{name}\": {},", serde_json::to_string_pretty(&value)?.replace('\n', "\n  "))?;
    }
    write!(out, "  \"pairs\": [")?;
    let glue = [",\n    {\"source\": ", ", \"destination\": ", ", \"messages\": ", ", \"bytes\": ", "}"];
    RowFormat { glue, any_rank: "null", unknown: "null" }.write_rows(out, matrix, 1)?;
    writeln!(out, "\n  ]\n}}")
}
