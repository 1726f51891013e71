//! Section communication descriptors: the remote accesses as messages, vectorised out of loops, in which an element
//! goes once to each processor that needs it.

mod dependence;

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::constraints::{Affine, AffineSymbol, Condition};
use super::count::{UNKNOWN_COUNTS, coordinates, count_points, is_steady, link_of, saturated};
use super::lattice::{CountingProblem, TooCostly};
use super::layout::ProcessorLayout;
use super::mapping::Mapping;
use super::tally::{self, AccessTally, Catalogue, ProcessorLink};
use super::walk::{ArrayAccess, ProgramWalk, Trips, UnknownCause};
use crate::diagnostic::Position;
use crate::traffic::{Known, SiteId, Step, Times, product, sum};

pub const ASSUMPTIONS: [&str; 2] = [
    "the run completes: a path that can only end in failure is not taken",
    "a section that changes from turn to turn is sent in messages of its mean size",
];

#[derive(Debug)]
pub struct Descriptor {
    /// Of the references that it serves, at least one. Its messages are those of the first.
    pub sites: Vec<SiteId>,
    pub writes: bool,
    /// The array, with bounds on the subscripts of all the elements that the references touch.
    pub section: String,
    /// The outermost loop that it is moved out of.
    pub outside: Option<Position>,
    element_bytes: u64,
    /// The loops around it in whose every turn it is the same, outermost first.
    repeats: Vec<(AffineSymbol, Times)>,
    /// For one turn of those.
    loads: BTreeMap<ProcessorLink, TransferLoad>,
}

#[derive(Clone, Copy, Debug)]
struct TransferLoad {
    messages: Known<u64>,
    elements: Known<u64>,
}

/// References that differ only by constants, which form a regular box: `first + step * (0..count)` in each dimension.
struct ReferenceGroup {
    members: Vec<usize>,
    /// For each dimension: first, step and count.
    offsets: Vec<[i128; 3]>,
}

impl Descriptor {
    pub fn connections(&self) -> usize {
        self.loads.len()
    }

    /// When it is sent, as a phrase.
    pub fn placement(&self) -> String {
        let side = if self.writes { "after" } else { "before" };
        self.outside.as_ref().map_or("in place".into(), |outer| format!("{side} the loop at line {}", outer.line))
    }

    /// The messages and the elements of the whole run.
    pub fn totals(&self) -> [Known<u64>; 2] {
        let turns = self.repeats.iter().map(|(_, times)| times.count()).fold(Ok(1), product);
        let total = |of: fn(&TransferLoad) -> Known<u64>| product(turns, self.loads.values().map(of).fold(Ok(0), sum));
        [total(|load| load.messages), total(|load| load.elements)]
    }

    fn steps(&self) -> Vec<Step> {
        let mut by_count: BTreeMap<Known<u64>, Vec<(ProcessorLink, Known<u64>)>> = BTreeMap::new();
        for (&link, load) in &self.loads {
            let parts = match (load.messages, load.elements) {
                (Ok(messages), Ok(elements)) => {
                    let (size, larger) = (elements / messages, elements % messages);
                    vec![(Ok(messages - larger), Ok(size)), (Ok(larger), Ok(size.saturating_add(1)))]
                }
                unknown => vec![unknown],
            };
            for (messages, size) in parts.into_iter().filter(|part| part.0 != Ok(0)) {
                by_count.entry(messages).or_default().push((link, size));
            }
        }
        let repeated = |(messages, sizes): (Known<u64>, Vec<_>)| {
            let body = tally::events(self.sites[0], self.writes, self.element_bytes, &sizes);
            if messages == Ok(1) {
                body
            } else {
                vec![Step::Repeat { times: messages.map_or_else(Times::Unknown, Times::Exactly), body }]
            }
        };
        by_count.into_iter().flat_map(repeated).collect()
    }
}

/// The descriptors must share their first `depth` loops.
pub fn steps(descriptors: &[Descriptor], depth: usize) -> Vec<Step> {
    let in_one_loop = descriptors.chunk_by(|one, other| one.repeats.get(depth) == other.repeats.get(depth));
    let of_part = |part: &[Descriptor]| match part[0].repeats.get(depth) {
        Some(&(_, times)) => vec![Step::Repeat { times, body: steps(part, depth + 1) }],
        None => part.iter().flat_map(Descriptor::steps).collect(),
    };
    in_one_loop.flat_map(of_part).collect()
}

impl ReferenceGroup {
    /// Takes in `other` if that continues this box along `dimension`.
    fn absorb(&mut self, other: &mut ReferenceGroup, dimension: usize) -> bool {
        let ([first, step, count], [next, _, length]) = (self.offsets[dimension], other.offsets[dimension]);
        let is_in_line =
            (0..self.offsets.len()).all(|across| across == dimension || self.offsets[across] == other.offsets[across]);
        let step = if count == 1 { next - first } else { step };
        let extended = match next - first {
            _ if !is_in_line || length != 1 => return false,
            distance if distance == step * (count - 1) => self.offsets[dimension],
            distance if distance == step * count => [first, step, count + 1],
            _ => return false,
        };
        self.offsets[dimension] = extended;
        self.members.append(&mut other.members);
        true
    }
}

/// The remote accesses, merged, each group with its level. In the order of their first members.
fn groups(walk: &ProgramWalk, tallies: &[AccessTally]) -> Vec<(ReferenceGroup, usize)> {
    let mut alike: IndexMap<_, Vec<ReferenceGroup>> = IndexMap::new();
    for (index, access) in walk.accesses.iter().enumerate() {
        if tallies[index].counts.keys().any(|(processor, memory)| processor != memory) {
            let level = dependence::level(walk, index);
            // A reference that stays where it is cannot share a message: a write may stand between the two.
            let alone = (level == access.loops.len()).then_some(index);
            let turns: Vec<AffineSymbol> = access.loops.iter().map(|turns| turns.turn).collect();
            let slopes: Vec<_> = access.subscripts.iter().map(|subscript| &subscript.coefficients).collect();
            let group = ReferenceGroup {
                members: vec![index],
                offsets: access.subscripts.iter().map(|one| [one.constant, 1, 1]).collect(),
            };
            alike
                .entry((level, alone, access.array, access.writes, turns, slopes, &access.guard, &access.executor))
                .or_default()
                .push(group);
        }
    }
    let mut all = Vec::new();
    for ((level, ..), mut groups) in alike {
        for dimension in 0..groups[0].offsets.len() {
            groups.sort_by_cached_key(|group| {
                ([&group.offsets[..dimension], &group.offsets[dimension + 1..]].concat(), group.offsets[dimension])
            });
            groups.dedup_by(|later, kept| kept.absorb(later, dimension));
        }
        groups.iter_mut().for_each(|group| group.members.sort_unstable());
        all.extend(groups.into_iter().map(|group| (group, level)));
    }
    all.sort_by_key(|(group, _)| group.members[0]);
    all
}

/// `tallies` has one for each access.
pub fn descriptors(
    walk: &ProgramWalk,
    mapping: &Mapping,
    layout: &ProcessorLayout,
    tallies: &[AccessTally],
    catalogue: &mut Catalogue,
) -> Vec<Descriptor> {
    let describe = |(group, level): (ReferenceGroup, usize)| {
        let access = &walk.accesses[group.members[0]];
        let section = GroupPolytope::new(walk, mapping, layout, access, &group, level);
        let members = || group.members.iter().flat_map(|&member| &tallies[member].counts);
        let loads = match members().find_map(|(_, count)| count.err()) {
            Some(cause) => Err(cause),
            None => section
                .loads(catalogue)
                .map_err(|doubt| catalogue.cause(doubt, "the sizes of the messages are unknown")),
        };
        let mut loads = loads.unwrap_or_else(|cause| {
            members().map(|(&link, _)| (link, TransferLoad { messages: Err(cause), elements: Err(cause) })).collect()
        });
        loads.retain(|(processor, memory), _| processor != memory);
        let times = |trips| match trips {
            Trips::Exactly(trips) => Some(Times::Exactly(saturated(trips))),
            Trips::Unknown(doubt) => Some(Times::Unknown(catalogue.cause(doubt, UNKNOWN_COUNTS))),
            Trips::Varying => None,
        };
        let steady = &access.loops[..section.steady];
        Descriptor {
            sites: group.members.iter().map(|&member| tallies[member].site).collect(),
            writes: access.writes,
            section: section.text(mapping),

            repeats: steady
                .iter()
                .map(|turns| turns.turn)
                .zip(steady.iter().map(|turns| turns.trips).filter_map(times))
                .collect(),
            outside: access.loops.get(level).map(|turns| catalogue.program.sources.position(turns.span)),
            element_bytes: mapping.arrays[access.array].element_bytes as u64,
            loads,
        }
    };
    groups(walk, tallies).into_iter().map(describe).collect()
}

/// A group's accesses as a polytope, with a symbol for each subscript of the element.
struct GroupPolytope<'a> {
    walk: &'a ProgramWalk,
    access: &'a ArrayAccess,
    problem: CountingProblem,
    conditions: Vec<Condition>,
    element: Vec<AffineSymbol>,
    /// How many of the outer loops only repeat it, and how many it stays inside.
    steady: usize,
    level: usize,
}

impl<'a> GroupPolytope<'a> {
    fn new(
        walk: &'a ProgramWalk,
        mapping: &Mapping,
        layout: &ProcessorLayout,
        access: &'a ArrayAccess,
        group: &ReferenceGroup,
        level: usize,
    ) -> GroupPolytope<'a> {
        let values: Vec<&Affine> = access.subscripts.iter().chain(access.executor.positions()).collect();
        let inside = |depth: usize| -> Vec<Condition> {
            access.guard.iter().chain(access.loops[depth..].iter().map(|turns| &turns.condition)).cloned().collect()
        };
        let steady = (0..level)
            .take_while(|&depth| is_steady(&access.loops[depth], &walk.symbols, &values, &inside(depth + 1)))
            .count();
        let element: Vec<AffineSymbol> =
            (0..group.offsets.len()).map(|dimension| AffineSymbol(walk.symbols.count() + 2 * dimension)).collect();
        let subscripts: Vec<Affine> = element.iter().map(|&symbol| symbol.into()).collect();
        let mut problem = CountingProblem {
            coordinates: coordinates(access, &subscripts, mapping, layout).concat(),
            ..CountingProblem::default()
        };
        for ((subscript, &[first, step, count]), symbol) in access.subscripts.iter().zip(&group.offsets).zip(&element) {
            let member = Affine::from(AffineSymbol(symbol.0 + 1));
            let touched = subscript.clone() + (first - subscript.constant) + member.clone() * step;
            problem.constraints.extend(member.below(count).into_iter().chain((touched - (*symbol).into()).zero()));
        }
        GroupPolytope { walk, access, problem, conditions: inside(steady), element, steady, level }
    }

    fn loads(&self, catalogue: &Catalogue) -> Result<BTreeMap<ProcessorLink, TransferLoad>, UnknownCause> {
        let (access, symbols) = (self.access, &self.walk.symbols);
        let sums = self
            .conditions
            .iter()
            .flat_map(Condition::atoms)
            .chain(&access.subscripts)
            .chain(access.executor.positions());
        if let Some(doubt) = symbols.first_doubt(sums) {
            return Err(doubt);
        }
        let is_outer = |symbol| access.loops[..self.level].iter().any(|turns| turns.turn == symbol);
        let too_costly = |TooCostly| UnknownCause::other(access.span, "merging these transfers would take too long");
        let messages = count_points(symbols, &self.conditions, &self.problem, is_outer).map_err(too_costly)?;
        let is_visible = |symbol| is_outer(symbol) || self.element.contains(&symbol);
        let mut loads = BTreeMap::new();
        for (key, elements) in count_points(symbols, &self.conditions, &self.problem, is_visible).map_err(too_costly)? {
            let load = TransferLoad {
                messages: Ok(saturated(messages.get(&key).copied().unwrap_or(1))),
                elements: Ok(saturated(elements)),
            };
            loads.extend(
                catalogue.copies(access.array, access.writes, link_of(key)).into_iter().map(|link| (link, load)),
            );
        }
        Ok(loads)
    }

    fn text(&self, mapping: &Mapping) -> String {
        let array = &mapping.arrays[self.access.array];
        let cases = self.walk.symbols.cases(&self.conditions, &self.access.subscripts.iter().collect::<Vec<_>>());
        let problem = |case| CountingProblem {
            constraints: [case, self.problem.constraints.clone()].concat(),
            ..CountingProblem::default()
        };
        let problems: Vec<CountingProblem> = cases.unwrap_or_default().into_iter().map(problem).collect();
        let range = |(&symbol, &extent): (&AffineSymbol, &i128)| {
            let intervals = problems.iter().filter_map(|problem| problem.interval_of(&symbol.into()));
            let low = intervals.clone().map(|interval| interval.low).min().unwrap_or(0).max(0);
            let high = intervals.map(|interval| interval.high).max().unwrap_or(extent).min(extent - 1);
            if low == high { format!("[{low}]") } else { format!("[{low}..{high}]") }
        };
        format!("{}{}", array.name, self.element.iter().zip(&array.extents).map(range).collect::<String>())
    }
}
