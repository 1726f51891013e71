//! Maps each symbolic access from template positions to processors, and counts it for every pair of them.
//!
//! An access that rests on an unknown gets the pairs that it can reach, with unknown counts: the unknown may take any
//! value that keeps the subscripts in bounds.

use super::constraints::{Affine, AffineSymbol, Condition};
use super::lattice::{Coordinate, CountingProblem, PointCounter, PointCounts, TooCostly};
use super::layout::{Axis, ProcessorLayout};
use super::mapping::Mapping;
use super::tally::{AccessTally, Catalogue, ProcessorLink};
use super::walk::{AffineSymbols, ArrayAccess, Executor, ProgramWalk, SymbolicLoop, Trips, UnknownCause};
use crate::diagnostic::{Diagnostic, Result};

/// For one access on up to 1,024 processors: a few seconds.
const BUDGET: u64 = 40_000_000;
const MOST_BUDGETS: f64 = 32.0;

/// All-to-all on more processors has too many pairs to list.
const MOST_PROCESSORS_FOR_ALL_TO_ALL: u32 = 2048;

const ALL_TO_ALL: &str = "the access falls back to all-to-all, with unknown counts";
pub const UNKNOWN_COUNTS: &str = "the connections are given with unknown counts";

/// A key holds the processor above the memory.
const PROCESSOR_SHIFT: u32 = 32;

pub fn link_of(key: u64) -> ProcessorLink {
    ((key >> PROCESSOR_SHIFT) as u32, key as u32)
}

pub fn saturated(count: i128) -> u64 {
    u64::try_from(count).unwrap_or(u64::MAX)
}

/// The coordinates of the access's processor, and then of the memory that holds the element at `subscripts`.
pub fn coordinates(
    access: &ArrayAccess,
    subscripts: &[Affine],
    mapping: &Mapping,
    layout: &ProcessorLayout,
) -> [Vec<Coordinate>; 2] {
    let on = |template: usize, positions: Vec<Option<Affine>>, shift: u32| {
        let spread = positions.into_iter().zip(&layout.axes[template]).filter(|(_, axis)| axis.processors > 1);
        let coordinate = |(position, axis): (Option<Affine>, &Axis)| {
            Some(Coordinate {
                position: position?,
                block: axis.block,
                processors: axis.processors,
                weight: (axis.stride as u64) << shift,
            })
        };
        spread.filter_map(coordinate).collect()
    };
    let array = &mapping.arrays[access.array];
    let processor = match &access.executor {
        Executor::Owner { template, positions } => on(*template, positions.clone(), PROCESSOR_SHIFT),
        Executor::First | Executor::Any(_) => Vec::new(),
    };
    [processor, on(array.template, array.alignment.iter().map(|alignment| alignment.position(subscripts)).collect(), 0)]
}

/// Each subscript and template position of the access, with the extent that it must stay below.
fn bounded<'a>(access: &'a ArrayAccess, mapping: &'a Mapping) -> Vec<(&'a Affine, i128)> {
    let mut values: Vec<_> =
        access.subscripts.iter().zip(mapping.arrays[access.array].extents.iter().copied()).collect();
    if let Executor::Owner { template, positions } = &access.executor {
        let both = positions.iter().zip(&mapping.templates[*template].extents);
        values.extend(both.filter_map(|(position, &extent)| Some((position.as_ref()?, extent))));
    }
    values
}

/// Whether every turn of a loop repeats the same thing, as far as `values` and `conditions` go.
pub fn is_steady(turns: &SymbolicLoop, symbols: &AffineSymbols, values: &[&Affine], conditions: &[Condition]) -> bool {
    let sums = conditions.iter().flat_map(Condition::atoms).chain(values.iter().copied());
    turns.trips != Trips::Varying && !symbols.closure(sums).contains(&turns.turn)
}

/// Counts the points at which `conditions` hold, over all their cases. Only `visible` symbols tell points apart.
pub fn count_points(
    symbols: &AffineSymbols,
    conditions: &[Condition],
    base: &CountingProblem,
    is_visible: impl Fn(AffineSymbol) -> bool,
) -> std::result::Result<PointCounts, TooCostly> {
    let values: Vec<&Affine> =
        base.constraints.iter().chain(base.coordinates.iter().map(|one| &one.position)).collect();
    // An access along the rows or columns of a square grid has that many more pairs to count.
    let links: f64 = base.coordinates.iter().map(|one| one.processors as f64).product();
    let budget = BUDGET * (links.sqrt() / 1024.0).powf(1.5).clamp(1.0, MOST_BUDGETS) as u64;
    let (mut counter, mut total) = (PointCounter { budget }, PointCounts::default());
    for case in symbols.cases(conditions, &values).ok_or(TooCostly)? {
        let mut problem = base.clone();
        problem.constraints.extend(case);
        problem.hidden = problem.symbols().into_iter().filter(|&symbol| !is_visible(symbol)).collect();
        for (key, count) in counter.count(problem)? {
            total.entry(key).and_modify(|total| *total = total.saturating_add(count)).or_insert(count);
        }
    }
    Ok(total)
}

/// One for each access, in order.
pub fn tallies(
    walk: &ProgramWalk,
    mapping: &Mapping,
    layout: &ProcessorLayout,
    catalogue: &mut Catalogue,
) -> Result<Vec<AccessTally>> {
    let tally = |access: &ArrayAccess| {
        let mut tally = catalogue.tally(&access.path, access.function, access.span, access.array, access.writes);
        if let Err(doubt) = count(access, &walk.symbols, mapping, layout, catalogue, &mut tally) {
            let cause = catalogue.cause(doubt, ALL_TO_ALL);
            if layout.processors > MOST_PROCESSORS_FOR_ALL_TO_ALL {
                let message = format!(
                    "{}, and all-to-all is listed for at most {MOST_PROCESSORS_FOR_ALL_TO_ALL} processors",
                    doubt.describe(catalogue.program)
                );
                return Err(Diagnostic::error(message)
                    .at(catalogue.program.sources.position(doubt.span))
                    .with_note("use `--run`"));
            }
            let everyone = 0..layout.processors;
            tally.counts = everyone
                .clone()
                .flat_map(|processor| everyone.clone().map(move |memory| ((processor, memory), Err(cause))))
                .collect();
        }
        Ok(tally)
    };
    walk.accesses.iter().map(tally).collect()
}

/// Fills the tally, or tells why any processor may touch any memory.
fn count(
    access: &ArrayAccess,
    symbols: &AffineSymbols,
    mapping: &Mapping,
    layout: &ProcessorLayout,
    catalogue: &mut Catalogue,
    tally: &mut AccessTally,
) -> std::result::Result<(), UnknownCause> {
    if let Executor::Any(doubt) = access.executor {
        return Err(doubt);
    }
    let too_costly = |_| UnknownCause::other(access.span, "counting this access would take too long");
    let [processor, memory] = coordinates(access, &access.subscripts, mapping, layout);
    let (at_processor, at_memory) = (processor.iter().map(|one| &one.position), memory.iter().map(|one| &one.position));
    let may_overrun =
        |&(value, extent): &(&Affine, i128)| symbols.interval(value).low < 0 || symbols.interval(value).high >= extent;
    let (unknown, risky): (Vec<_>, Vec<_>) = bounded(access, mapping)
        .into_iter()
        .filter(may_overrun)
        .partition(|(value, _)| symbols.first_doubt([*value]).is_some());
    let values: Vec<&Affine> =
        at_processor.clone().chain(at_memory.clone()).chain(risky.iter().map(|entry| entry.0)).collect();

    let (mut conditions, mut factor, mut repeats) = (access.guard.clone(), 1i128, None);
    for turns in access.loops.iter().rev() {
        match turns.trips {
            Trips::Exactly(trips) if is_steady(turns, symbols, &values, &conditions) => {
                factor = factor.saturating_mul(trips)
            }
            Trips::Unknown(doubt) if is_steady(turns, symbols, &values, &conditions) => repeats = Some(doubt),
            _ => conditions.push(turns.condition.clone()),
        }
    }
    let mut problem =
        CountingProblem { coordinates: [processor.clone(), memory.clone()].concat(), ..CountingProblem::default() };
    if let Some(doubt) = symbols.first_doubt(conditions.iter().flat_map(Condition::atoms).chain(values.iter().copied()))
    {
        problem
            .constraints
            .extend(unknown.iter().chain(&risky).flat_map(|&(value, extent)| value.clone().below(extent)));
        let reached = count_points(symbols, &conditions, &problem, |_| false).map_err(too_costly)?;
        let shared = symbols.closure(at_processor);
        let scatters = symbols.closure(at_memory).difference(&shared).find_map(|&symbol| symbols.doubt(symbol));
        for key in reached.into_keys() {
            let cause = catalogue
                .cause(scatters.unwrap_or(doubt), if scatters.is_some() { ALL_TO_ALL } else { UNKNOWN_COUNTS });
            catalogue.add(tally, link_of(key), Err(cause));
        }
        return Ok(());
    }
    for outside in risky.iter().flat_map(|&(value, extent)| [-value.clone() + -1, value.clone() + -extent]) {
        let overrun = CountingProblem { constraints: vec![outside], ..CountingProblem::default() };
        if !count_points(symbols, &conditions, &overrun, |_| false).map_err(too_costly)?.is_empty() {
            return Err(UnknownCause::other(access.span, "a subscript goes outside its array or template"));
        }
    }
    for (key, count) in count_points(symbols, &conditions, &problem, |_| true).map_err(too_costly)? {
        catalogue.add(tally, link_of(key), Ok(saturated(count.saturating_mul(factor))));
    }
    tally.repeats = repeats.filter(|_| !tally.counts.is_empty()).map(|doubt| catalogue.cause(doubt, UNKNOWN_COUNTS));
    Ok(())
}
