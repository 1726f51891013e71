//! The heat map as a drawing, for papers and slides.

use super::Measure;
use super::grid::{HeatCell, HeatGrid, PALETTE};
use super::text::escaped;
use crate::traffic::Matrix;

const MOST_CELLS: u32 = 256;
const LEFT: f64 = 84.0;
const TOP: f64 = 96.0;
const SIDE: f64 = 512.0;
const KEY_LEFT: f64 = LEFT + SIDE + 24.0;
const SWATCH: f64 = 18.0;

const OPENING: &str = r##"<svg xmlns="http://www.w3.org/2000/svg" width="780" height="632" viewBox="0 0 780 632" font-family="sans-serif" font-size="12" fill="#1d2433">
<defs>
<pattern id="unknown" width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)"><rect width="6" height="6" fill="#fbd9b5"/><rect width="3" height="6" fill="#d55e00"/></pattern>
<pattern id="possible" width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)"><rect width="6" height="6" fill="#fdf1e4"/><rect width="1" height="6" fill="#eab284"/></pattern>
</defs>
<rect width="780" height="632" fill="#fff"/>
"##;

pub fn svg(matrix: &Matrix, measure: Measure, title: &str) -> String {
    let grid = HeatGrid::new(matrix, measure, MOST_CELLS);
    let mut drawing = OPENING.to_owned();
    drawing += &label(LEFT, 26.0, r#"font-size="17" font-weight="bold""#, title);
    drawing += &label(LEFT, 45.0, "", &format!("{} ranks; {}", matrix.size, grid.caption(measure)));
    drawing += &rectangle(LEFT, TOP, SIDE, SIDE, "#f4f5f8");
    drawing += &cells(&grid);
    drawing += &axes(&grid);
    drawing += &legend(&grid, measure);
    drawing + "</svg>\n"
}

fn label(x: f64, y: f64, attributes: &str, text: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{}</text>\n", escaped(text))
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, fill: &str) -> String {
    format!("<rect x=\"{x:.2}\" y=\"{y:.2}\" width=\"{width:.2}\" height=\"{height:.2}\" fill=\"{fill}\"/>\n")
}

fn fill(grid: &HeatGrid, cell: HeatCell) -> Option<&'static str> {
    match cell {
        HeatCell::Empty => None,
        HeatCell::Possible => Some("url(#possible)"),
        HeatCell::Unknown => Some("url(#unknown)"),
        HeatCell::Total(total) => Some(PALETTE[grid.level(total, PALETTE.len())]),
    }
}

/// Neighbours of one colour share a rectangle, which keeps a dense matrix small.
fn cells(grid: &HeatGrid) -> String {
    let step = SIDE / grid.side as f64;
    let mut drawing = String::from("<g shape-rendering=\"crispEdges\">\n");
    for (row, cells) in grid.rows().enumerate() {
        let fills: Vec<_> = cells.iter().map(|&cell| fill(grid, cell)).collect();
        let mut column = 0;
        for run in fills.chunk_by(|left, right| left == right) {
            if let Some(fill) = run[0] {
                let (x, y) = (LEFT + column as f64 * step, TOP + row as f64 * step);
                drawing += &rectangle(x, y, run.len() as f64 * step, step, fill);
            }
            column += run.len();
        }
    }
    drawing + "</g>\n"
}

fn axes(grid: &HeatGrid) -> String {
    const CENTRED: &str = r#"text-anchor="middle""#;
    let mut drawing = label(LEFT + SIDE / 2.0, TOP - 26.0, CENTRED, "destination rank");
    drawing += &label(-TOP - SIDE / 2.0, 22.0, r#"text-anchor="middle" transform="rotate(-90)""#, "source rank");
    let most_labels = if grid.side <= 16 { 16 } else { 8 };
    for cell in (0..grid.side).step_by(grid.side.div_ceil(most_labels).next_power_of_two()) {
        let rank = (cell * grid.ranks_per_cell as usize).to_string();
        let offset = (cell as f64 + 0.5) * SIDE / grid.side as f64;
        drawing += &label(LEFT + offset, TOP - 7.0, CENTRED, &rank);
        drawing += &label(LEFT - 7.0, TOP + offset + 4.0, r#"text-anchor="end""#, &rank);
    }
    drawing
}

fn legend(grid: &HeatGrid, measure: Measure) -> String {
    let mut entries: Vec<(&str, String)> = Vec::new();
    if let Some((least, greatest)) = grid.range {
        entries.push((PALETTE[PALETTE.len() - 1], measure.short(greatest)));
        if least < greatest {
            entries.extend(PALETTE[1..PALETTE.len() - 1].iter().rev().map(|&colour| (colour, String::new())));
            entries.push((PALETTE[0], measure.short(least)));
        }
    }
    let shades = entries.len();
    for (cell, meaning) in [(HeatCell::Unknown, "unknown amount"), (HeatCell::Possible, "may go to any rank")] {
        entries.extend(fill(grid, cell).filter(|_| grid.has(cell)).map(|fill| (fill, meaning.to_owned())));
    }
    let mut drawing = String::new();
    for (index, (fill, meaning)) in entries.iter().enumerate() {
        let y = TOP + index as f64 * SWATCH + (index + 1).saturating_sub(shades) as f64 * 10.0;
        drawing += &rectangle(KEY_LEFT, y, SWATCH, SWATCH, fill);
        if !meaning.is_empty() {
            drawing += &label(KEY_LEFT + SWATCH + 7.0, y + 13.0, "", meaning);
        }
    }
    drawing
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::samples::matrix;

    #[test]
    fn cells_stand_at_their_ranks_and_the_title_stays_text() {
        let drawing = svg(&matrix(2, [(0, 1, Some(8)), (1, 0, None)]), Measure::Bytes, "<b>&.c");
        assert!(drawing.contains(r##"<rect x="340.00" y="96.00" width="256.00" height="256.00" fill="#081d58"/>"##));
        assert!(
            drawing.contains(r#"<rect x="84.00" y="352.00" width="256.00" height="256.00" fill="url(#unknown)"/>"#)
        );
        assert!(drawing.contains(">&lt;b&gt;&amp;.c</text>") && drawing.contains(">unknown amount<"));
    }
}
