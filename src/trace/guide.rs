//! What a trace tells a rewrite: which calls are worth changing, the most that each change can save, and the traffic
//! that the source cannot tell. It only ever chooses among transformations that have been proved.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use la_arena::{Arena, ArenaMap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::matching::MessageMatching;
use super::patterns::Tallies;
use super::patterns::waits::Savings;
use super::places::{Places, describe, function_of};
use super::timeline::{Nanoseconds, RecordedKind, seconds};
use super::{Trace, convert, ties};
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::ir::{FunctionId, Program, Span};
use crate::traffic::{Expansion, Site, SiteId, Step, Traffic};

/// A line is worth changing if some rank spends this share of the run blocked in it.
const LEAST_SHARE: f64 = 0.01;

/// What a transformation is meant to remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    Wait,
    HandWrittenCollective,
}

pub struct Guide {
    trace: Trace,
    /// The sites that block for long, with those that post what they wait for.
    waiting: BTreeSet<SiteId>,
    in_collectives: BTreeSet<SiteId>,
}

impl Guide {
    pub fn open(path: &Path) -> Result<Guide> {
        let trace = super::open_events(path)?;
        let has_line = |site: &Site| site.path.last().is_some_and(|frame| frame.position.is_some());
        if !trace.sites.is_empty() && !trace.sites.values().any(has_line) {
            return Err(Diagnostic::error(format!("{} has no source lines to guide a rewrite", path.display()))
                .with_note("build the program with -g, and record it with `mpiweave trace`"));
        }
        let tallies = Tallies::new(&trace, &MessageMatching::new(&trace), &Places::new(&trace.sites, &[]));
        let in_collectives = tallies.collective_sites().collect();
        Ok(Guide { waiting: long_waits(&trace), in_collectives, trace })
    }

    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// Finds the measured calls in the program. `position` gives a span's place in the source that was traced.
    pub fn targets(&self, program: &Program, position: impl Fn(Span) -> Position) -> MeasuredSites<'_> {
        let savings = Savings::new(&self.trace);
        let mut targets = MeasuredSites { guide: self, savings, at_line: FxHashMap::default(), warnings: Vec::new() };
        let mut lost = BTreeSet::new();
        for (id, site) in self.trace.sites.iter() {
            let calls = calls_of(site, program, &position);
            if calls.is_empty() && self.waiting.contains(&id) {
                lost.insert(describe(site));
            }
            calls.into_iter().for_each(|call| targets.at_line.entry((call.file, call.line)).or_default().push(id));
        }
        targets.warnings.extend(lost.into_iter().map(|call| {
            Diagnostic::warning(format!("the trace waits in {call}, which this source does not have"))
                .with_note("if the source has changed since the run, record it again")
        }));
        targets
    }

    /// The traced calls that send, and are at none of these sites.
    pub fn sends_beyond(&self, traced: &Arena<Site>, expansion: Expansion) -> BTreeSet<SiteId> {
        let (ties, mut untied) = (ties::tie(&self.trace.sites, traced), BTreeSet::new());
        let measured = convert::traffic(&self.trace);
        measured.flows(expansion, |site| ties[site].is_empty(), |flow| _ = untied.insert(flow.site));
        untied
    }

    /// The traffic to plan with: the prediction if it is complete, or else the measured traffic at the predicted
    /// sites. `traced` are those sites with the lines that they had when the program ran.
    pub fn supply(&self, predicted: Traffic, traced: &Arena<Site>, expansion: Expansion) -> Traffic {
        let mut is_complete = true;
        predicted.flows(expansion, |_| true, |flow| is_complete &= flow.destination.is_ok() && flow.bytes.is_ok());
        if is_complete || predicted.size != self.trace.size() {
            return predicted;
        }
        let (ties, mut measured) = (ties::tie(&self.trace.sites, traced), convert::traffic(&self.trace));
        let untied = self.sends_beyond(traced, expansion);
        measured.steps.retain_mut(|step| match step {
            Step::Event(event) => ties[event.site].first().map(|&site| event.site = site).is_some(),
            Step::Repeat { .. } => true,
        });
        let note = |&site: &SiteId| {
            let call = describe(&self.trace.sites[site]);
            Diagnostic::note(format!("the plan leaves out the traced {call}, which no evaluated path reaches"))
                .with_note("a higher `--effort` may reach it; if the source has changed since the run, record it again")
        };
        let findings = predicted.findings.into_iter().chain(untied.iter().map(note)).collect();
        Traffic { sites: predicted.sites, findings, ..measured }
    }
}

fn long_waits(trace: &Trace) -> BTreeSet<SiteId> {
    // All the call paths that end on one line are changed together, so they count together.
    let mut lines = FxHashMap::default();
    let line = |(id, site): (SiteId, &'_ Site)| {
        let next = lines.len();
        (id, *lines.entry(describe(site)).or_insert(next))
    };
    let line_of: ArenaMap<SiteId, usize> = trace.sites.iter().map(line).collect();
    let span = trace.span();
    let least = (LEAST_SHARE * (span.end - span.start) as f64) as Nanoseconds;
    let mut is_long = vec![false; lines.len()];
    for timeline in &trace.timelines {
        let mut blocked: Vec<Nanoseconds> = vec![0; lines.len()];
        for (_, events) in timeline.calls().filter(|(_, events)| !matches!(events[0].kind, RecordedKind::Collective(_)))
        {
            let blocked = &mut blocked[line_of[events[0].site]];
            *blocked = blocked.saturating_add(events[0].end - events[0].start);
        }
        is_long.iter_mut().zip(blocked).for_each(|(is_long, blocked)| *is_long |= blocked > least);
    }
    let long = trace.events().filter(|(_, event)| is_long[line_of[event.site]]);
    let posted = |id: super::matching::EventId| trace.timelines[id.rank].operation_of(id.index);
    let sites = long.flat_map(|(id, event)| [event.site, trace.timelines[id.rank].events[posted(id)].site]);
    sites.collect::<FxHashSet<SiteId>>().into_iter().collect()
}

/// The MPI calls that a measured site may be. Usually its last frame is the call. A wrapper that ends with the call
/// leaves no frame, and the last frame is then the wrapper's caller.
fn calls_of(site: &Site, program: &Program, position: &impl Fn(Span) -> Position) -> Vec<Position> {
    let Some((frame, line)) = site.path.last().and_then(|frame| Some((frame, frame.position.as_ref()?))) else {
        return Vec::new();
    };
    let calls = |function: FunctionId| {
        let calls = program[function].definition().into_iter().flat_map(|body| program.calls_in(body.root));
        calls.filter_map(|(id, call)| Some((program[id].span, program.direct_callee(call)?)))
    };
    let is_operation = |callee: FunctionId| program[callee].name == site.operation;
    let reached = |callee: FunctionId| {
        let (mut functions, mut found, mut next) = (vec![callee], Vec::new(), 0);
        while let Some(&function) = functions.get(next) {
            for (span, callee) in calls(function) {
                found.extend(is_operation(callee).then(|| position(span)));
                functions.extend(Some(callee).filter(|callee| !functions.contains(callee)));
            }
            next += 1;
        }
        found
    };
    let named = program.definitions().filter(|(function, _)| *program[*function].name == *function_of(frame));
    let near = named.flat_map(|(function, _)| calls(function)).filter_map(|(span, callee)| {
        let distance = ties::distance(&position(span), line)?;
        let found = if is_operation(callee) { vec![position(span)] } else { reached(callee) };
        Some(((distance, !is_operation(callee)), found)).filter(|(_, found)| !found.is_empty())
    });
    near.min_by_key(|(order, _)| *order).map(|(_, found)| found).unwrap_or_default()
}

/// The measured sites of each line of a program.
pub struct MeasuredSites<'a> {
    guide: &'a Guide,
    savings: Savings<'a>,
    at_line: FxHashMap<(Arc<Path>, u32), Vec<SiteId>>,
    pub warnings: Vec<Diagnostic>,
}

impl MeasuredSites<'_> {
    fn sites_at(&self, calls: &[Position]) -> BTreeSet<SiteId> {
        calls.iter().filter_map(|call| self.at_line.get(&(call.file.clone(), call.line))).flatten().copied().collect()
    }

    /// Whether a transformation of these calls addresses something that was measured.
    pub fn is_addressed(&self, aim: Aim, calls: &[Position]) -> bool {
        let wanted = if aim == Aim::Wait { &self.guide.waiting } else { &self.guide.in_collectives };
        !self.sites_at(calls).is_disjoint(wanted)
    }

    /// The most seconds that changing these calls can take off the traced run, and that run's length.
    pub fn most_saved(&self, calls: &[Position]) -> (f64, f64) {
        let (trace, mut sites) = (&self.guide.trace, self.sites_at(calls));
        let finishes = trace.events().filter(|(_, event)| sites.contains(&event.site)).filter_map(|(id, _)| {
            let timeline = &trace.timelines[id.rank];
            Some(timeline.events[timeline.finish_of(id.index).filter(|&finish| finish > id.index)?].site)
        });
        sites.extend(finishes.collect::<FxHashSet<SiteId>>());
        let span = trace.span();
        (self.savings.most(|site| sites.contains(&site)), seconds(span.end - span.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::tests::samples::trace;

    #[test]
    fn a_long_wait_marks_its_own_line_and_the_post_but_a_short_one_does_not() {
        let run = trace(&[
            "irecv 1 line=1; wait line=2 at=10..500; recv 1 line=3 at=600..605; barrier line=4 at=700..1000",
            "send 0 line=5 at=490..491; send 0 line=6 at=590..591; barrier line=4 at=999..1000",
        ]);
        let lines = long_waits(&run).into_iter().map(|site| run.sites[site].path[0].position.as_ref().unwrap().line);
        assert_eq!(lines.collect::<Vec<_>>(), [1, 2]);
    }
}
