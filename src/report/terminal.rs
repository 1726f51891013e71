//! The heat map as text. A cell is two characters wide, so that it looks square.

use super::Measure;
use super::grid::{HeatCell, HeatGrid, coarsened};
use crate::traffic::Matrix;

const SHADES: [&str; 4] = ["░░", "▒▒", "▓▓", "██"];
/// Viridis in the 256 colours that every terminal has, without the darkest, which a black background hides.
const COLOURS: [u8; 8] = [55, 61, 31, 37, 36, 71, 149, 220];
/// A longer side would not fit on a screen.
const MOST_CELLS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Terminal {
    pub columns: usize,
    pub colour: bool,
}

impl Terminal {
    fn levels(self) -> usize {
        if self.colour { COLOURS.len() } else { SHADES.len() }
    }

    fn longest_side(self, size: u32) -> u32 {
        let room = (self.columns.saturating_sub(label_width(size) + 1) / 2).clamp(4, MOST_CELLS) as u32;
        // A power of two keeps the blocks in step with the usual process grids.
        if size <= room { room } else { 1 << room.ilog2() }
    }

    /// Rows with one pair for each cell, which give the same heat map.
    pub fn coarsened(self, rows: &Matrix) -> Matrix {
        coarsened(rows, self.longest_side(rows.size))
    }

    fn shade(self, level: usize) -> String {
        if self.colour { format!("\x1b[38;5;{}m██\x1b[0m", COLOURS[level]) } else { SHADES[level].to_owned() }
    }
}

fn label_width(size: u32) -> usize {
    size.saturating_sub(1).to_string().len()
}

/// Sources go down and destinations across. Ranks are merged into blocks until the picture fits.
pub fn heat_map(matrix: &Matrix, measure: Measure, terminal: Terminal) -> String {
    let label_width = label_width(matrix.size);
    let grid = HeatGrid::new(matrix, measure, terminal.longest_side(matrix.size));
    let first_rank = |cell: usize| cell * grid.ranks_per_cell as usize;

    let mut heading = " ".repeat(label_width + 1);
    let cells_per_label = (label_width + 1).div_ceil(2).next_power_of_two();
    for column in (0..grid.side).step_by(cells_per_label) {
        if column == 0 || 2 * column + label_width <= 2 * grid.side {
            heading += &format!("{:<1$}", first_rank(column), 2 * cells_per_label);
        }
    }
    let mut lines = vec!["source (down) to destination (across)".to_owned(), heading.trim_end().to_owned()];
    for (row, cells) in grid.rows().enumerate() {
        let mut line = format!("{:>label_width$} ", first_rank(row));
        for cell in cells {
            match *cell {
                HeatCell::Empty => line.push_str("· "),
                HeatCell::Possible => line.push_str("* "),
                HeatCell::Unknown => line.push_str("??"),
                HeatCell::Total(total) => line += &terminal.shade(grid.level(total, terminal.levels())),
            }
        }
        lines.push(line.trim_end().to_owned());
    }
    lines.extend(legend(&grid, measure, terminal));
    lines.join("\n") + "\n"
}

fn legend(grid: &HeatGrid, measure: Measure, terminal: Terminal) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some((least, greatest)) = grid.range {
        let mut scale = String::new();
        if least < greatest {
            scale = format!("{} ", measure.short(least));
            scale.extend((0..terminal.levels() - 1).map(|level| terminal.shade(level)));
        }
        let darkest = terminal.shade(terminal.levels() - 1);
        lines.push(format!("{scale}{darkest} {}  ({})", measure.short(greatest), grid.caption(measure)));
    }
    if grid.has(HeatCell::Unknown) {
        lines.push(format!("?? an unknown number of {}", measure.noun()));
    }
    if grid.has(HeatCell::Possible) {
        lines.push("*  the source may send to any rank".to_owned());
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::samples::{cause, matrix};
    use crate::traffic::WorldRank;

    const PLAIN: Terminal = Terminal { columns: 80, colour: false };

    #[test]
    fn amounts_and_unknowns_are_told_apart_without_colour() {
        let mut matrix = matrix(3, [(0, 1, Some(8)), (0, 2, Some(8000)), (1, 0, None)]);
        matrix.anywhere.push((WorldRank(2), cause()));
        let expected = "source (down) to destination (across)\n  0 1 2\n0 · ░░██\n1 ??· ·\n2 * * *\n\
            8 B ░░▒▒▓▓██ 8 kB  (bytes per pair, log scale)\n?? an unknown number of bytes\n\
            *  the source may send to any rank\n";
        assert_eq!(heat_map(&matrix, Measure::Bytes, PLAIN), expected);
        assert!(heat_map(&matrix, Measure::Bytes, Terminal { colour: true, ..PLAIN }).contains("\x1b[38;5;220m██"));
    }

    #[test]
    fn any_rank_count_fits_the_terminal() {
        for size in [0, 1, 38, 39, 1000, 65_536, 1_000_003] {
            let ring = matrix(size, (0..size).map(|rank| (rank, (rank + 1) % size, Some(8))));
            let picture = heat_map(&ring, Measure::Messages, PLAIN);
            assert!(
                picture.lines().count() <= 41 && picture.lines().all(|line| line.chars().count() <= 80),
                "{picture}"
            );
        }
    }
}
