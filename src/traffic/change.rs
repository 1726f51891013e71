//! What differs between two versions of a run: pairs of ranks, and source lines.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use rustc_hash::FxHashSet;

use super::{Expansion, Matrix, Pair, SiteId, Traffic, sum};
use crate::diagnostic::Position;
use crate::ir::Name;

/// `None` is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct SentTotals {
    pub messages: Option<u64>,
    pub bytes: Option<u64>,
}

impl SentTotals {
    const NOTHING: SentTotals = SentTotals { messages: Some(0), bytes: Some(0) };
    const UNKNOWN: SentTotals = SentTotals { messages: None, bytes: None };

    fn is_known(self) -> bool {
        self.messages.is_some() && self.bytes.is_some()
    }

    fn of(matrix: &Matrix) -> SentTotals {
        let total = |field: fn(&Pair) -> _| matrix.pairs.iter().map(field).fold(Ok(0), sum).ok();
        let known = SentTotals { messages: total(|pair| pair.messages), bytes: total(|pair| pair.bytes) };
        if matrix.anywhere.is_empty() { known } else { SentTotals::UNKNOWN }
    }
}

#[derive(Debug, PartialEq, serde::Serialize)]
pub struct PairChange {
    pub source: u32,
    /// `None` for any rank.
    pub destination: Option<u32>,
    pub old: SentTotals,
    pub new: SentTotals,
}

/// The calls of one operation on one line, by all call paths.
#[derive(Clone, Debug)]
pub struct SendingLine {
    pub position: Position,
    pub function: Name,
    pub operation: Name,
    pub sent: SentTotals,
    /// The same with one turn of each loop whose trip count is unknown.
    pub in_one_turn: SentTotals,
    /// Of both of those, pair by pair.
    digest: u64,
}

#[derive(Debug, Default)]
pub struct TrafficChanges {
    pub pairs: Vec<PairChange>,
    /// The old line and the new, of which one may be missing. Empty unless both versions tell their lines.
    pub lines: Vec<[Option<SendingLine>; 2]>,
    /// The rows of the matrix that read alike, but hold an unknown that could hide a change.
    pub undecided: usize,
}

type RowKey = (u32, Option<u32>);

/// Sorted.
fn rows(matrix: &Matrix) -> Vec<(RowKey, SentTotals)> {
    let row = |it: &Pair| {
        ((it.source.0, Some(it.destination.0)), SentTotals { messages: it.messages.ok(), bytes: it.bytes.ok() })
    };
    let anywhere = matrix.anywhere.iter().map(|(rank, _)| ((rank.0, None), SentTotals::UNKNOWN));
    let mut rows: Vec<_> =
        matrix.pairs.iter().map(row).chain(anywhere).filter(|row| row.1 != SentTotals::NOTHING).collect();
    rows.sort_by_key(|row| row.0);
    rows
}

/// In the order of the source. `None` if some site that sends has no position.
fn sending_lines(traffic: &Traffic, expansion: Expansion) -> Option<Vec<SendingLine>> {
    let mut lines: BTreeMap<_, FxHashSet<SiteId>> = BTreeMap::new();
    for (id, site) in traffic.sites.iter() {
        let place = site
            .path
            .last()
            .and_then(|it| Some((Position { column: None, ..it.position.clone()? }, it.function.clone())));
        lines.entry((place, site.operation.clone())).or_default().insert(id);
    }
    let (one_turn, mut sending) = (traffic.one_turn(), Vec::new());
    for ((place, operation), sites) in lines {
        let matrices =
            [&traffic.steps, &one_turn].map(|steps| traffic.matrix_of(steps, expansion, |site| sites.contains(&site)));
        let ([sent, in_one_turn], mut hasher) = (matrices.each_ref().map(SentTotals::of), DefaultHasher::new());
        if sent != SentTotals::NOTHING {
            let (position, function) = place?;
            matrices.iter().for_each(|matrix| rows(matrix).hash(&mut hasher));
            sending.push(SendingLine { position, function, operation, sent, in_one_turn, digest: hasher.finish() });
        }
    }
    Some(sending)
}

/// A line that sends what some line of the other version sends has not changed, wherever it stands and whatever it
/// calls. The rest are paired in order, by what they have in common.
fn changed_lines(mut old: Vec<SendingLine>, mut new: Vec<SendingLine>) -> Vec<[Option<SendingLine>; 2]> {
    let likenesses: [fn(&SendingLine, &SendingLine) -> bool; 4] = [
        |old, new| old.digest == new.digest && old.function == new.function,
        |old, new| old.digest == new.digest,
        |old, new| old.function == new.function && old.operation == new.operation,
        |old, new| old.function == new.function,
    ];
    let mut changed = Vec::new();
    for is_like in likenesses {
        old.retain(|line| {
            let partner = new.iter().position(|other| is_like(line, other)).map(|index| new.remove(index));
            let is_left = partner.is_none();
            changed.extend(partner.filter(|it| it.digest != line.digest).map(|it| [Some(line.clone()), Some(it)]));
            is_left
        });
    }
    changed
        .extend(old.into_iter().map(|line| [Some(line), None]).chain(new.into_iter().map(|line| [None, Some(line)])));
    changed.sort_by_key(|[old, new]| new.as_ref().or(old.as_ref()).map(|line| line.position.clone()));
    changed
}

impl TrafficChanges {
    pub fn between(old: &Traffic, new: &Traffic, expansion: Expansion) -> TrafficChanges {
        let mut changes = TrafficChanges::default();
        let mut sides = [old, new].map(|it| rows(&it.matrix(expansion, |_| true)).into_iter().peekable());
        while let Some(key) = sides.iter_mut().filter_map(|rows| Some(rows.peek()?.0)).min() {
            match sides.each_mut().map(|rows| rows.next_if(|row| row.0 == key).map_or(SentTotals::NOTHING, |row| row.1))
            {
                [old, new] if old == new => changes.undecided += usize::from(!old.is_known()),
                [old, new] => changes.pairs.push(PairChange { source: key.0, destination: key.1, old, new }),
            }
        }
        if let Some((old, new)) = sending_lines(old, expansion).zip(sending_lines(new, expansion)) {
            changes.lines = changed_lines(old, new);
        }
        changes
    }
}
