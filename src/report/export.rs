//! The matrix in the formats of sparse-matrix tools and graph partitioners.
//!
//! None of them can say "unknown". If a total is unknown the file has the pairs without weights, and if a
//! destination is unknown there is no file.

use super::Measure;
use crate::diagnostic::{Diagnostic, Result};
use crate::traffic::Matrix;

/// METIS and Scotch add up all weights in 32 bits. The other half of the range is left for rounding up.
const MOST_TOTAL_WEIGHT: u128 = 1 << 30;

#[derive(Debug)]
pub struct Export {
    pub text: String,
    /// How the file differs from the matrix.
    pub remarks: Vec<Diagnostic>,
}

/// The pairs' totals in order, or `None`, with a remark, if one of them is unknown.
fn weights(matrix: &Matrix, measure: Measure, remarks: &mut Vec<Diagnostic>) -> Result<Option<Vec<u64>>> {
    if let Some((rank, _)) = matrix.anywhere.first() {
        return Err(Diagnostic::error(format!("rank {rank} may send to any rank, which this format cannot express"))
            .with_note("settle the destination with `--assume`, or use `--format csv`"));
    }
    let weights: Option<Vec<u64>> = matrix.pairs.iter().map(|pair| measure.of(pair).ok()).collect();
    if weights.is_none() {
        let message =
            format!("some pairs' {} are unknown, so the file lists the pairs without weights", measure.noun());
        remarks.push(Diagnostic::warning(message));
    }
    Ok(weights)
}

/// Row `source + 1`, column `destination + 1`.
pub fn matrix_market(matrix: &Matrix, measure: Measure) -> Result<Export> {
    let mut remarks = Vec::new();
    let weights = weights(matrix, measure, &mut remarks)?;
    let (field, meaning) = if weights.is_some() { ("integer", measure.noun()) } else { ("pattern", "traffic") };
    let mut text = format!("%%MatrixMarket matrix coordinate {field} general\n");
    text += &format!("% {meaning} from rank (row - 1) to rank (column - 1)\n");
    text += &format!("{0} {0} {1}\n", matrix.size, matrix.pairs.len());
    for (index, pair) in matrix.pairs.iter().enumerate() {
        let (row, column) = (pair.source.index() + 1, pair.destination.index() + 1);
        text += &match &weights {
            Some(weights) => format!("{row} {column} {}\n", weights[index]),
            None => format!("{row} {column}\n"),
        };
    }
    Ok(Export { text, remarks })
}

/// The undirected graph that partitioners take: both directions added, no self-sends, and weights of at least 1.
struct UndirectedGraph {
    /// Each rank's neighbours in ascending order, with the weights.
    neighbours: Vec<Vec<(u32, u128)>>,
    /// Twice the edges.
    arcs: usize,
    /// How many bytes or messages a weight of 1 stands for. `None` without weights.
    unit: Option<u128>,
    remarks: Vec<Diagnostic>,
}

impl UndirectedGraph {
    fn new(matrix: &Matrix, measure: Measure) -> Result<UndirectedGraph> {
        let mut remarks = Vec::new();
        let weights = weights(matrix, measure, &mut remarks)?;
        let mut neighbours = vec![Vec::new(); matrix.size as usize];
        let mut total = 0;
        for (index, pair) in matrix.pairs.iter().enumerate().filter(|(_, pair)| pair.source != pair.destination) {
            let weight = weights.as_ref().map_or(0, |weights| u128::from(weights[index]));
            neighbours[pair.source.index()].push((pair.destination.0, weight));
            neighbours[pair.destination.index()].push((pair.source.0, weight));
            total += 2 * weight;
        }
        let mut unit = 1;
        while total > unit * MOST_TOTAL_WEIGHT {
            unit *= 10;
        }
        for list in &mut neighbours {
            list.sort_unstable();
            let edges = list.chunk_by(|left, right| left.0 == right.0);
            *list = edges
                .map(|both| (both[0].0, both.iter().map(|arc| arc.1).sum::<u128>().div_ceil(unit).max(1)))
                .collect();
        }
        if unit > 1 {
            let message =
                format!("weights are in units of {unit} {}, so that their sum fits in 32 bits", measure.noun());
            remarks.push(Diagnostic::note(message));
        }
        let arcs = neighbours.iter().map(Vec::len).sum();
        Ok(UndirectedGraph { neighbours, arcs, unit: weights.map(|_| unit), remarks })
    }
}

/// Vertex `rank + 1`.
pub fn metis(matrix: &Matrix, measure: Measure) -> Result<Export> {
    let UndirectedGraph { neighbours, arcs, unit, mut remarks } = UndirectedGraph::new(matrix, measure)?;
    if arcs == 0 {
        remarks.push(Diagnostic::warning("no rank sends to another, and METIS refuses a graph without edges"));
    }
    let mut text = match unit {
        Some(unit) => format!("% weight 1 = {unit} {}\n{} {} 001\n", measure.noun(), matrix.size, arcs / 2),
        None => format!("{} {}\n", matrix.size, arcs / 2),
    };
    for list in neighbours {
        let arc = |(rank, weight): (u32, u128)| match unit {
            Some(_) => format!("{} {weight}", u64::from(rank) + 1),
            None => (u64::from(rank) + 1).to_string(),
        };
        text += &list.into_iter().map(arc).collect::<Vec<_>>().join(" ");
        text.push('\n');
    }
    Ok(Export { text, remarks })
}

/// A source graph (`.grf`) whose vertices are the ranks.
pub fn scotch(matrix: &Matrix, measure: Measure) -> Result<Export> {
    let UndirectedGraph { neighbours, arcs, unit, remarks } = UndirectedGraph::new(matrix, measure)?;
    let mut text = format!("0\n{} {arcs}\n0 0{}0\n", matrix.size, u8::from(unit.is_some()));
    for list in neighbours {
        text += &list.len().to_string();
        for (rank, weight) in list {
            text += &if unit.is_some() { format!(" {weight} {rank}") } else { format!(" {rank}") };
        }
        text.push('\n');
    }
    Ok(Export { text, remarks })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::samples::{cause, matrix};
    use crate::traffic::WorldRank;

    /// Rank 2 only sends to itself, and rank 3 sends an empty message.
    fn sample(bytes: Option<u64>) -> Matrix {
        matrix(4, [(0, 1, bytes), (1, 0, Some(5)), (2, 2, Some(9)), (3, 0, Some(0))])
    }

    fn texts(matrix: &Matrix) -> [String; 3] {
        [matrix_market, metis, scotch].map(|write| write(matrix, Measure::Bytes).unwrap().text)
    }

    #[test]
    fn each_format_has_its_own_base_order_and_count() {
        let [market, metis, scotch] = texts(&sample(Some(10)));
        assert!(market.starts_with("%%MatrixMarket matrix coordinate integer general\n"));
        assert!(market.ends_with("\n4 4 4\n1 2 10\n2 1 5\n3 3 9\n4 1 0\n"));
        assert_eq!(metis, "% weight 1 = 1 bytes\n4 2 001\n2 15 4 1\n1 15\n\n1 1\n");
        assert_eq!(scotch, "0\n4 4\n0 010\n2 15 1 1 3\n1 15 0\n0\n1 1 0\n");
    }

    #[test]
    fn large_weights_are_scaled_to_fit_32_bits() {
        let export = scotch(&sample(Some(5_000_000_000)), Measure::Bytes).unwrap();
        assert!(export.text.contains("\n2 500000001 1 1 3\n"));
        assert!(export.remarks[0].message.contains("units of 10 bytes"));
    }

    #[test]
    fn an_unknown_total_leaves_the_pairs_without_weights() {
        let [market, metis, scotch] = texts(&sample(None));
        assert!(market.contains("coordinate pattern general") && market.ends_with("\n3 3\n4 1\n"));
        assert_eq!(metis, "4 2\n2 4\n1\n\n1\n");
        assert_eq!(scotch, "0\n4 4\n0 000\n2 1 3\n1 0\n0\n1 0\n");
    }

    #[test]
    fn an_unknown_destination_is_refused() {
        let matrix = Matrix { anywhere: vec![(WorldRank(2), cause())], ..sample(Some(1)) };
        assert!(metis(&matrix, Measure::Messages).unwrap_err().message.contains("rank 2 may send to any rank"));
    }
}
