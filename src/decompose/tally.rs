//! Counts of accesses by site, processor and memory, and their form as traffic.

use std::collections::BTreeMap;

use la_arena::Arena;
use rustc_hash::FxHashMap;

use super::layout::ProcessorLayout;
use super::mapping::{AxisAlignment, Mapping};
use super::walk::UnknownCause;
use crate::diagnostic::{Diagnostic, Position};
use crate::ir::{FunctionId, InstructionId, Name, Program, Span};
use crate::traffic::*;

/// In ranking layouts, a remote access costs as much as this many local ones.
const REMOTE_COST: f64 = 10.0;

/// A processor, and the processor in whose memory it reads or writes.
pub type ProcessorLink = (u32, u32);

/// The accesses of one site.
#[derive(Debug)]
pub struct AccessTally {
    pub site: SiteId,
    pub array: usize,
    pub writes: bool,
    /// Set if the counts are those of one turn of a loop whose trip count is unknown.
    pub repeats: Option<CauseId>,
    pub counts: BTreeMap<ProcessorLink, Known<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessTotal {
    pub processor: u32,
    pub memory: u32,
    pub reads: Known<u64>,
    pub writes: Known<u64>,
}

/// What one line does to one array, over all call paths.
#[derive(Debug)]
pub struct LineTotals {
    pub position: Position,
    pub function: Name,
    pub array: Name,
    pub totals: Vec<AccessTotal>,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Balance {
    pub accesses: u64,
    pub remote: u64,
    /// Pairs of a processor and another's memory.
    pub connections: usize,
    /// The busiest processor's accesses over the mean.
    pub imbalance: f64,
    /// What the slowest processor spends, in local accesses.
    pub cost: f64,
    /// Whether loops with unknown trip counts were taken for one turn.
    pub is_per_turn: bool,
}

/// The sites, causes and findings of one decomposition.
pub struct Catalogue<'a> {
    pub program: &'a Program,
    mapping: &'a Mapping,
    layout: &'a ProcessorLayout,
    sites: Arena<Site>,
    site_ids: FxHashMap<(Vec<InstructionId>, Span, usize, bool), SiteId>,
    causes: Arena<Cause>,
    cause_ids: FxHashMap<UnknownCause, CauseId>,
    pub findings: Vec<Diagnostic>,
}

impl<'a> Catalogue<'a> {
    pub fn new(program: &'a Program, mapping: &'a Mapping, layout: &'a ProcessorLayout) -> Catalogue<'a> {
        let (sites, site_ids, causes, cause_ids, findings) = Default::default();
        Catalogue { program, mapping, layout, sites, site_ids, causes, cause_ids, findings }
    }

    /// An empty tally. `path` holds the calls that lead to `function`, if they are known.
    pub fn tally(
        &mut self,
        path: &[InstructionId],
        function: FunctionId,
        span: Span,
        array: usize,
        writes: bool,
    ) -> AccessTally {
        let program = self.program;
        let site = self.site_ids.entry((path.to_vec(), span, array, writes)).or_insert_with(|| {
            let callee = |&call: &InstructionId| program[call].call().and_then(|call| program.direct_callee(call));
            let callers = [program.main].into_iter().chain(path.iter().map(callee));
            let calls = callers.zip(path).map(|(caller, &call)| (caller, program[call].span));
            let frame = |(function, span): (Option<FunctionId>, Span)| Frame {
                function: function.map_or("(through a pointer)".into(), |function| program[function].name.clone()),
                position: Some(program.sources.position(span)),
                instruction: None,
            };
            self.sites.alloc(Site {
                path: calls.chain([(Some(function), span)]).map(frame).collect(),
                operation: if writes { "write" } else { "read" }.into(),
                buffer: Some(self.mapping.arrays[array].name.clone()),
            })
        });
        AccessTally { site: *site, array, writes, repeats: None, counts: BTreeMap::new() }
    }

    pub fn spans(&self) -> Vec<(SiteId, Span)> {
        self.site_ids.iter().map(|((_, span, ..), &site)| (site, *span)).collect()
    }

    /// The first time that a doubt is met, it is also reported, with what follows from it.
    pub fn cause(&mut self, doubt: UnknownCause, consequence: &str) -> CauseId {
        *self.cause_ids.entry(doubt).or_insert_with(|| {
            let (what, position) = (doubt.describe(self.program), self.program.sources.position(doubt.span));
            let warning = Diagnostic::warning(format!("{what}, so {consequence}")).at(position.clone());
            self.findings.push(warning.with_note("`--run` counts the accesses of a real run"));
            self.causes.alloc(Cause { what, position: Some(position), because: None, remedy: Some("--run".into()) })
        })
    }

    /// The links that an access stands for, given the one to the first copy of its element. A replicated array is
    /// read in the processor's own copy, and written in every copy.
    pub fn copies(&self, array: usize, writes: bool, (processor, memory): ProcessorLink) -> Vec<ProcessorLink> {
        let array = &self.mapping.arrays[array];
        let axes = array.alignment.iter().zip(&self.layout.axes[array.template]);
        let mut links = vec![(processor, memory)];
        for (_, axis) in
            axes.filter(|(alignment, axis)| **alignment == AxisAlignment::Replicated && axis.processors > 1)
        {
            let (stride, count) = (axis.stride as u32, axis.processors as u32);
            let own = processor / stride % count;
            let coordinates = if writes { 0..count } else { own..own + 1 };
            links = links
                .iter()
                .flat_map(|link| coordinates.clone().map(move |at| (processor, link.1 + at * stride)))
                .collect();
        }
        links
    }

    pub fn add(&self, tally: &mut AccessTally, link: ProcessorLink, count: Known<u64>) {
        for link in self.copies(tally.array, tally.writes, link) {
            tally.counts.entry(link).and_modify(|total| *total = sum(*total, count)).or_insert(count);
        }
    }

    /// In the order of the source.
    pub fn lines(&self, tallies: &[AccessTally]) -> Vec<LineTotals> {
        let mut lines: BTreeMap<_, Vec<&AccessTally>> = BTreeMap::new();
        for tally in tallies.iter().filter(|tally| !tally.counts.is_empty()) {
            if let Some(Frame { function, position: Some(position), .. }) = self.sites[tally.site].path.last().cloned()
            {
                lines
                    .entry((position, function, self.mapping.arrays[tally.array].name.clone()))
                    .or_default()
                    .push(tally);
            }
        }
        lines
            .into_iter()
            .map(|((position, function, array), all)| LineTotals { position, function, array, totals: totals(all) })
            .collect()
    }

    pub fn traffic(&self, steps: Vec<Step>, assumptions: &[&str]) -> Traffic {
        Traffic {
            size: self.layout.processors,
            steps,
            sites: self.sites.clone(),
            causes: self.causes.clone(),
            findings: self.findings.clone(),
            assumptions: assumptions.iter().map(|&sentence| sentence.to_owned()).collect(),
            ..Traffic::default()
        }
    }
}

/// An event gives each processor one memory, so a processor's links, which must come in order, go to successive events.
pub fn events(site: SiteId, writes: bool, element_bytes: u64, counts: &[(ProcessorLink, Known<u64>)]) -> Vec<Step> {
    let mut rounds: Vec<Vec<(ProcessorLink, Known<u64>)>> = Vec::new();
    for of_processor in counts.chunk_by(|one, other| one.0.0 == other.0.0) {
        rounds.resize(rounds.len().max(of_processor.len()), Vec::new());
        // Each starts with its own neighbour, so that not all turn to one memory at once.
        let (below, above) =
            of_processor.split_at(of_processor.partition_point(|((processor, memory), _)| memory < processor));
        rounds.iter_mut().zip(above.iter().chain(below)).for_each(|(round, &entry)| round.push(entry));
    }
    let event = |round: Vec<(ProcessorLink, Known<u64>)>| {
        let (elements, none) = (round.iter().map(|entry| entry.1).collect(), PerRank::Same(Ok(0)));
        let (reads, writes) = if writes { (none, elements) } else { (elements, none) };
        let action = Action::Access {
            owner: round.iter().map(|entry| WorldRank(entry.0.1)).collect(),
            reads,
            writes,
            element_bytes,
        };
        Step::Event(Event {
            ranks: round.iter().map(|entry| WorldRank(entry.0.0)).collect(),
            site,
            action,
            times: None,
        })
    };
    rounds.into_iter().map(event).collect()
}

pub fn steps(tallies: &[AccessTally], mapping: &Mapping) -> Vec<Step> {
    let of_tally = |tally: &AccessTally| {
        let counts: Vec<_> = tally.counts.iter().map(|(&link, &count)| (link, count)).collect();
        let body = events(tally.site, tally.writes, mapping.arrays[tally.array].element_bytes as u64, &counts);
        match tally.repeats {
            Some(cause) => vec![Step::Repeat { times: Times::Unknown(cause), body }],
            None => body,
        }
    };
    tallies.iter().flat_map(of_tally).collect()
}

/// Sorted, without the pairs that have no access.
pub fn totals<'a>(tallies: impl IntoIterator<Item = &'a AccessTally>) -> Vec<AccessTotal> {
    let mut totals: BTreeMap<ProcessorLink, AccessTotal> = BTreeMap::new();
    for tally in tallies {
        for (&(processor, memory), &count) in &tally.counts {
            let total = totals.entry((processor, memory)).or_insert(AccessTotal {
                processor,
                memory,
                reads: Ok(0),
                writes: Ok(0),
            });
            let column = if tally.writes { &mut total.writes } else { &mut total.reads };
            *column = sum(*column, tally.repeats.map_or(count, Err));
        }
    }
    totals.into_values().collect()
}

impl Balance {
    /// `None` if a count is unknown.
    pub fn of(tallies: &[AccessTally], processors: u32) -> Option<Balance> {
        let (mut loads, mut connections) = (vec![[0u64; 2]; processors as usize], rustc_hash::FxHashSet::default());
        for (&(processor, memory), &count) in tallies.iter().flat_map(|tally| &tally.counts) {
            let load = &mut loads[processor as usize][usize::from(processor != memory)];
            *load = load.saturating_add(count.ok()?);
            connections.extend((processor != memory).then_some((processor, memory)));
        }
        let [local, remote] =
            [0, 1].map(|kind| loads.iter().fold(0u64, |total, load| total.saturating_add(load[kind])));
        let greatest =
            |weight: f64| loads.iter().map(|load| load[0] as f64 + weight * load[1] as f64).fold(0.0, f64::max);
        let accesses = local.saturating_add(remote);
        Some(Balance {
            accesses,
            remote,
            connections: connections.len(),
            imbalance: if accesses == 0 { 1.0 } else { greatest(1.0) * f64::from(processors) / accesses as f64 },
            cost: greatest(REMOTE_COST),
            is_per_turn: tallies.iter().any(|tally| tally.repeats.is_some()),
        })
    }
}
