//! Squashes a matrix of any size into the cells of a picture, and places their totals on a logarithmic scale.

use super::Measure;
use crate::traffic::{Matrix, Pair, sum};

/// ColorBrewer's yellow-green-blue, from little to much. Its lightness falls steadily, so it reads in grey and with
/// any colour blindness.
pub const PALETTE: [&str; 7] = ["#c7e9b4", "#7fcdbb", "#41b6c4", "#1d91c0", "#225ea8", "#253494", "#081d58"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeatCell {
    Empty,
    /// No pair is known here, but a source of this row may send to any rank.
    Possible,
    /// One of its pairs has an unknown total.
    Unknown,
    Total(u64),
}

pub struct HeatGrid {
    pub ranks_per_cell: u32,
    pub side: usize,
    cells: Vec<HeatCell>,
    /// The least and the greatest known total.
    pub range: Option<(u64, u64)>,
}

fn ranks_per_cell(size: u32, longest_side: u32) -> u32 {
    size.div_ceil(longest_side.max(1)).max(1)
}

/// The first pair of each cell, with the totals of all.
pub fn coarsened(rows: &Matrix, longest_side: u32) -> Matrix {
    let (each, mut pairs, mut rest) = (ranks_per_cell(rows.size, longest_side), Vec::new(), &rows.pairs[..]);
    while let Some(first) = rest.first() {
        let (row, later) = rest.split_at(rest.partition_point(|pair| pair.source.0 / each == first.source.0 / each));
        let mut cells: Vec<Option<Pair>> = vec![None; rows.size.div_ceil(each) as usize];
        for pair in row {
            let cell = cells[(pair.destination.0 / each) as usize].get_or_insert(Pair {
                messages: Ok(0),
                bytes: Ok(0),
                ..*pair
            });
            (cell.messages, cell.bytes) = (sum(cell.messages, pair.messages), sum(cell.bytes, pair.bytes));
        }
        pairs.extend(cells.into_iter().flatten());
        rest = later;
    }
    let anywhere = rows.anywhere.chunk_by(|a, b| a.0.0 / each == b.0.0 / each).map(|row| row[0]).collect();
    Matrix { size: rows.size, pairs, anywhere }
}

impl HeatGrid {
    pub fn new(matrix: &Matrix, measure: Measure, longest_side: u32) -> HeatGrid {
        let ranks_per_cell = ranks_per_cell(matrix.size, longest_side);
        let side = matrix.size.div_ceil(ranks_per_cell) as usize;
        let mut cells = vec![HeatCell::Empty; side * side];
        let mut open_rows = vec![false; side];
        for (source, _) in &matrix.anywhere {
            open_rows[(source.0 / ranks_per_cell) as usize] = true;
        }
        for row in (0..side).filter(|&row| open_rows[row]) {
            cells[row * side..][..side].fill(HeatCell::Possible);
        }
        for pair in &matrix.pairs {
            let (row, column) = (pair.source.0 / ranks_per_cell, pair.destination.0 / ranks_per_cell);
            let cell = &mut cells[row as usize * side + column as usize];
            *cell = match (*cell, measure.of(pair)) {
                (HeatCell::Empty, Ok(amount)) => HeatCell::Total(amount),
                (HeatCell::Total(total), Ok(amount)) => HeatCell::Total(total.saturating_add(amount)),
                _ => HeatCell::Unknown,
            };
        }
        let totals =
            cells.iter().filter_map(|cell| if let HeatCell::Total(total) = cell { Some(*total) } else { None });
        let range = totals.clone().min().zip(totals.max());
        HeatGrid { ranks_per_cell, side, cells, range }
    }

    pub fn rows(&self) -> impl Iterator<Item = &[HeatCell]> {
        self.cells.chunks(self.side.max(1))
    }

    pub fn has(&self, cell: HeatCell) -> bool {
        self.cells.contains(&cell)
    }

    /// Which of `levels` shades a total gets. The greatest total gets the last.
    pub fn level(&self, total: u64, levels: usize) -> usize {
        let height = |amount: u64| (amount as f64).ln_1p();
        match self.range {
            Some((least, greatest)) if height(least) < height(greatest) => {
                let share = (height(total) - height(least)) / (height(greatest) - height(least));
                ((share * levels as f64) as usize).min(levels - 1)
            }
            _ => levels - 1,
        }
    }

    /// What one cell stands for.
    pub fn caption(&self, measure: Measure) -> String {
        match self.ranks_per_cell {
            1 => format!("{} per pair, log scale", measure.noun()),
            ranks => format!("{} per block of {ranks} x {ranks} ranks, log scale", measure.noun()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::samples::{cause, matrix};
    use crate::traffic::WorldRank;

    #[test]
    fn a_block_is_unknown_if_any_part_of_it_is() {
        let mut matrix = matrix(5, [(0, 0, Some(1)), (0, 2, Some(7)), (1, 1, Some(2)), (1, 3, None), (2, 0, Some(9))]);
        matrix.anywhere.push((WorldRank(3), cause()));
        let grid = HeatGrid::new(&matrix, Measure::Bytes, 3);
        let rows: Vec<_> = grid.rows().collect();
        assert_eq!(rows[0], [HeatCell::Total(3), HeatCell::Unknown, HeatCell::Empty]);
        assert_eq!(rows[1], [HeatCell::Unknown, HeatCell::Possible, HeatCell::Possible]);
        assert_eq!(grid.range, Some((3, 3)));
    }
}
