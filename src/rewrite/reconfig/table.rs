//! The circuits of the planned run as a table, for peers that cannot be written as code.
//!
//! Ranks on a mesh share their offsets in evenly spaced runs, so one row stands for all of those.

use std::collections::BTreeMap;

use super::code::BlockCode;
use crate::phase::RankConnection;
use crate::traffic::Level;

/// A longer table would swamp the program's own text.
const MOST_ROWS: usize = 2000;
const WIDTH: usize = 92;

/// `runs` runs of `length` consecutive ranks, `stride` apart from `first`.
#[derive(Debug, PartialEq)]
struct RankRuns {
    first: u32,
    length: u32,
    stride: u32,
    runs: u32,
}

fn compress(ranks: &[u32]) -> Vec<RankRuns> {
    let mut all: Vec<RankRuns> = Vec::new();
    for run in ranks.chunk_by(|a, b| a + 1 == *b) {
        let (first, length) = (run[0], run.len() as u32);
        match all.last_mut().filter(|last| last.length == length) {
            Some(last) if last.runs == 1 => (last.stride, last.runs) = (first - last.first, 2),
            Some(last) if first - last.first == last.stride * last.runs => last.runs += 1,
            _ => all.push(RankRuns { first, length, stride: length, runs: 1 }),
        }
    }
    all
}

fn rows(connections: &[RankConnection], with_bytes: bool) -> Vec<String> {
    let mut sources = BTreeMap::<(i64, Option<u64>), Vec<u32>>::new();
    for connection in connections.iter().filter(|connection| connection.slot.is_some()) {
        let offset = i64::from(connection.destination.0) - i64::from(connection.source.0);
        sources.entry((offset, connection.bytes.filter(|_| with_bytes))).or_default().push(connection.source.0);
    }
    let mut rows = Vec::new();
    for ((offset, bytes), ranks) in sources {
        // Larger integers do not fit a `long` everywhere.
        let bytes =
            bytes.map_or("-1".into(), |it| if it > i32::MAX as u64 { format!("{it}.0") } else { it.to_string() });
        let row =
            |it: RankRuns| format!("{{{}, {}, {}, {}, {offset}, {bytes}}},", it.first, it.length, it.stride, it.runs);
        rows.extend(compress(&ranks).into_iter().map(row));
    }
    rows
}

/// `None` if no connection has a circuit, or the table is too long. Volumes go first if that makes it fit.
pub fn code(connections: &[RankConnection], ranks: u32, level: Option<&Level>, name: &str) -> Option<BlockCode> {
    let mut choices = [true, false].into_iter().map(|with_bytes| rows(connections, with_bytes));
    let rows = choices.find(|rows| (1..=MOST_ROWS).contains(&rows.len()))?;
    let mut lines = vec![(0, format!("static const mpiweave_row {name}[] = {{"))];
    for row in &rows {
        match lines.last_mut().filter(|(level, line)| *level == 1 && line.len() + row.len() < WIDTH) {
            Some((_, line)) => *line += &format!(" {row}"),
            None => lines.push((1, row.clone())),
        }
    }
    lines.extend([(0, "};".into()), (0, format!("mpiweave_table({name}, {});", rows.len()))]);
    let here = level.map(|level| format!("{level} && ")).unwrap_or_default();
    let condition = Some(format!("{here}mpiweave_size(MPI_COMM_WORLD) == {ranks}"));
    let harmless_reads = Some(level.iter().flat_map(|level| &level.0).map(|it| it.0).collect());
    Some(BlockCode { condition, lines, harmless_reads, ..BlockCode::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn rows_hold_just_the_ranks_given(ranks in proptest::collection::btree_set(0u32..40, 0..40)) {
            let ranks: Vec<u32> = ranks.into_iter().collect();
            let rows = compress(&ranks);
            let holds = |it: &RankRuns, rank: u32| {
                rank.checked_sub(it.first).is_some_and(|along| along / it.stride < it.runs && along % it.stride < it.length)
            };
            let found = (0..80).flat_map(|rank| rows.iter().filter(move |it| holds(it, rank)).map(move |_| rank));
            assert_eq!(found.collect::<Vec<_>>(), ranks);
        }
    }

    #[test]
    fn a_face_of_a_mesh_is_one_row() {
        let ranks: Vec<u32> = (0..4096).filter(|rank| rank / 16 % 16 < 15).collect();
        assert_eq!(compress(&ranks), [RankRuns { first: 0, length: 240, stride: 256, runs: 16 }]);
    }
}
