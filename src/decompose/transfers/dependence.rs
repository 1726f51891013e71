//! Finds how far out of its loops a remote access may be moved as one message.
//!
//! A read may go before a loop unless another processor writes its element earlier in that loop. A write may go
//! after a loop unless another processor touches its element later in it. What cannot be ruled out is a dependence.

use crate::decompose::constraints::{Affine, AffineSymbol, DisjointCases, conjoin};
use crate::decompose::lattice::{CountingProblem, PointCounter};
use crate::decompose::walk::{ArrayAccess, Executor, ProgramWalk};

/// For all the tests of one access.
const BUDGET: u64 = 400_000;

/// How many of its loops, from the outermost, an access must stay inside.
pub fn level(walk: &ProgramWalk, index: usize) -> usize {
    let access = &walk.accesses[index];
    let mut counter = PointCounter { budget: BUDGET };
    let is_blocked = |&depth: &usize| {
        // The accesses of one loop stand together.
        let is_inside = |&other: &usize| {
            walk.accesses[other].loops.get(depth).is_some_and(|turns| turns.turn == access.loops[depth].turn)
        };
        let neighbours =
            (0..index).rev().take_while(is_inside).chain((index..walk.accesses.len()).take_while(is_inside));
        let mut rivals = neighbours.filter(|&other| {
            walk.accesses[other].array == access.array && (access.writes || walk.accesses[other].writes)
        });
        rivals.any(|other| {
            let (earlier, later) = if access.writes { (index, other) } else { (other, index) };
            may_precede(walk, earlier, later, depth, &mut counter).unwrap_or(true)
        })
    };
    (0..access.loops.len()).rev().find(is_blocked).map_or(0, |depth| depth + 1)
}

fn domain(walk: &ProgramWalk, access: &ArrayAccess) -> Option<DisjointCases> {
    let conditions: Vec<_> =
        access.guard.iter().chain(access.loops.iter().map(|turns| &turns.condition)).cloned().collect();
    walk.symbols.cases(&conditions, &access.subscripts.iter().chain(access.executor.positions()).collect::<Vec<_>>())
}

/// Whether, in one run of their loop at `depth`, `earlier` may touch an element that another processor then touches
/// by `later`. `None` if that is too costly to tell.
fn may_precede(
    walk: &ProgramWalk,
    earlier: usize,
    later: usize,
    depth: usize,
    counter: &mut PointCounter,
) -> Option<bool> {
    let (first, second) = (&walk.accesses[earlier], &walk.accesses[later]);
    // The second access gets its own copy of every symbol that the loop makes.
    let copy = |value: &Affine| value.renamed(first.loops[depth].turn, walk.symbols.count());
    let gap = |one: &Affine, other: &Affine| copy(other) - one.clone();

    let mut orders = DisjointCases::new();
    let mut same_turns = Vec::new();
    let shared = first.loops.iter().zip(&second.loops).take_while(|(one, other)| one.turn == other.turn);
    for turn in shared.skip(depth).map(|(turns, _)| Affine::from(turns.turn)) {
        orders.push([same_turns.clone(), vec![gap(&turn, &turn) + -1]].concat());
        same_turns.extend(gap(&turn, &turn).zero());
    }
    orders.extend((earlier < later).then_some(same_turns));

    let apart: DisjointCases = match (&first.executor, &second.executor) {
        (Executor::First, Executor::First) => Vec::new(),
        (Executor::Owner { template, positions }, Executor::Owner { template: same, positions: others })
            if template == same && positions.iter().map(Option::is_some).eq(others.iter().map(Option::is_some)) =>
        {
            let gaps = first.executor.positions().zip(second.executor.positions()).map(|(one, other)| gap(one, other));
            gaps.flat_map(|gap| [vec![gap.clone() + -1], vec![-gap + -1]]).collect()
        }
        _ => vec![Vec::new()],
    };
    let same_element =
        vec![first.subscripts.iter().zip(&second.subscripts).flat_map(|(one, other)| gap(one, other).zero()).collect()];
    let copied = domain(walk, second)?.iter().map(|case| case.iter().map(copy).collect()).collect();
    let cases =
        [orders, apart, domain(walk, first)?, copied].iter().try_fold(same_element, |all, more| conjoin(&all, more))?;
    for constraints in cases {
        let hidden: Vec<AffineSymbol> =
            CountingProblem { constraints: constraints.clone(), ..CountingProblem::default() }.symbols();
        if !counter.count(CountingProblem { constraints, hidden, coordinates: Vec::new() }).ok()?.is_empty() {
            return Some(true);
        }
    }
    Some(false)
}
