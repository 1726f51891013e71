//! Finds a program's MPI errors at given rank counts, without running it. `docs/check.md` has the rules.
//!
//! The evaluator's watcher writes a history of each run, `replay` plays it under the strictest MPI, and `orders`
//! repeats both for other matches of wildcards. `cohorts` spares a large run that replay where it can. What they find at all counts is merged here.
//!
//! Invariants:
//! - A finding is something that a conforming MPI can do to the run.
//! - A run of which anything was not followed has an entry in [`Checkup::unchecked`].

mod cohorts;
mod orders;
mod overflow;
mod recorded;
mod replay;
pub mod sarif;

use std::path::Path;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

pub use crate::history::Rule;

use crate::diagnostic::{Diagnostic, Position, Result, Severity};
use crate::evaluate::EvaluationOptions;
use crate::front::Loaded;
use crate::history::{Fault, Place};
use crate::source::{OptOuts, offset_of};
use crate::trace::{self, Recording, ranks_text};
use replay::Verdict;

/// One error or warning, in the words of the smallest rank count that has it.
#[derive(Clone, Debug)]
pub struct Finding {
    pub rule: Rule,
    pub severity: Severity,
    pub message: String,
    /// The rank counts at which it occurs, ascending.
    pub ranks: Vec<u32>,
    pub position: Position,
    /// The other lines that it involves, each with its part. The calls that lead to it come last.
    pub related: Vec<(Position, String)>,
    pub notes: Vec<String>,
    /// The rank counts at which the run is not followed beyond it.
    ends: Vec<u32>,
}

#[derive(Clone, Debug)]
pub struct Unchecked {
    pub ranks: Vec<u32>,
    pub position: Position,
    pub reason: String,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Checkup {
    /// All the rank counts that were tried.
    pub ranks: Vec<u32>,
    /// Errors first, and then by position.
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    /// The number of findings that comments or options have removed.
    pub silenced: usize,
}

/// Checks the runs in parallel, which must come in the order of their rank counts. Comments in the source apply.
pub fn program(loaded: &Loaded, runs: &[EvaluationOptions]) -> Result<Checkup> {
    let program = &loaded.program;
    let verdicts: Vec<Result<Verdict>> =
        runs.par_iter().with_max_len(1).map(|run| orders::explore(program, run)).collect();
    let locate = |place: &Place| match place {
        Place::Source(span) => loaded.position(*span),
        Place::Recorded(position) => position.clone(),
    };
    let mut checkup = Checkup::default();
    for (run, verdict) in runs.iter().zip(verdicts) {
        checkup.add(run.ranks, verdict?, &locate);
    }
    Ok(checkup.finish())
}

/// Checks what a trace can tell of its run. Also gives what is doubtful in the trace.
pub fn recording(path: &Path) -> Result<(Checkup, Vec<Diagnostic>)> {
    let recording = Recording::Events(trace::open_events(path)?);
    let (coverage, traffic, mut checkup) = (recording.coverage(), recording.into_traffic(), Checkup::default());
    let locate = |place: &Place| match place {
        Place::Recorded(position) => position.clone(),
        Place::Source(_) => Position::line_of(path, 1),
    };
    checkup.add(traffic.size, replay::replay(&recorded::history(path, &traffic, &coverage)), &locate);
    Ok((checkup.finish(), traffic.findings))
}

/// Such as "2, 3, 8..16", in the form that `--ranks` takes.
pub fn counts_text(counts: &[u32]) -> String {
    let run = |run: &[u32]| match run {
        [first, _, .., last] => format!("{first}..{last}"),
        _ => run.iter().map(u32::to_string).collect::<Vec<_>>().join(", "),
    };
    counts.chunk_by(|one, next| one + 1 == *next).map(run).collect::<Vec<_>>().join(", ")
}

impl Finding {
    fn new(size: u32, fault: Fault, locate: &dyn Fn(&Place) -> Position) -> Finding {
        let position = locate(&fault.place);
        let related =
            fault.related.iter().filter(|it| it.0 != fault.place).map(|(place, label)| (locate(place), label.clone()));
        let callers = fault.callers.iter().map(|place| (locate(place), "called from here".to_owned()));
        let (related, mut notes) = (related.chain(callers).collect(), fault.notes);
        if fault.ranks.len() > 1 {
            let ranks: Vec<u32> = fault.ranks.iter().map(|rank| rank.0).collect();
            notes.push(format!("it happens on {} of {size}", ranks_text(&ranks)));
        }
        let Fault { rule, severity, message, .. } = fault;
        Finding { rule, severity, message, ranks: Vec::new(), position, related, notes, ends: Vec::new() }
    }
}

impl Checkup {
    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }

    fn add(&mut self, size: u32, verdict: Verdict, locate: &dyn Fn(&Place) -> Position) {
        let add_count = |counts: &mut Vec<u32>| counts.extend((counts.last() != Some(&size)).then_some(size));
        self.ranks.push(size);
        for fault in verdict.faults {
            let (ends_run, new) = (fault.ends_run, Finding::new(size, fault, locate));
            let is_like =
                |it: &Finding| (it.rule, it.severity, &it.position) == (new.rule, new.severity, &new.position);
            let index = self.findings.iter().position(is_like).unwrap_or(self.findings.len());
            self.findings.extend((index == self.findings.len()).then_some(new));
            add_count(&mut self.findings[index].ranks);
            self.findings[index].ends.extend(ends_run.then_some(size));
        }
        for omission in verdict.omissions {
            let position = locate(&omission.place);
            // A trace has only one place for what concerns all of it.
            let is_like =
                |it: &Unchecked| it.position == position && (position.column.is_some() || it.reason == omission.reason);
            match self.unchecked.iter_mut().find(|it| is_like(it)) {
                Some(known) => add_count(&mut known.ranks),
                None => self.unchecked.push(Unchecked {
                    ranks: vec![size],
                    position,
                    reason: omission.reason,
                    notes: omission.notes,
                }),
            }
        }
    }

    fn finish(mut self) -> Checkup {
        let mut files: FxHashMap<_, Option<(Vec<u8>, OptOuts)>> = FxHashMap::default();
        let mut is_ignored = |position: &Position, rule: Rule| {
            let read = || {
                crate::files::read(&position.file).ok().map(|text| (OptOuts::of(&text), text)).map(|it| (it.1, it.0))
            };
            let file = files.entry(position.file.clone()).or_insert_with(read);
            file.as_ref()
                .is_some_and(|(text, comments)| comments.ignore(offset_of(text, position.line, None), rule.name()))
        };
        self.retain(|finding| {
            let mut positions = [&finding.position].into_iter().chain(finding.related.iter().map(|it| &it.0));
            !positions.any(|position| is_ignored(position, finding.rule))
        });
        self.findings
            .sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.position.clone(), finding.rule));
        self
    }

    /// Silences the other findings. A run that one of them ends stays unchecked from there on.
    pub fn retain(&mut self, mut keep: impl FnMut(&Finding) -> bool) {
        for finding in self.findings.extract_if(.., |finding| !keep(finding)) {
            let reason = format!("the run is not followed beyond this `{}`, which is silenced", finding.rule.name());
            let unchecked = Unchecked { ranks: finding.ends, position: finding.position, reason, notes: Vec::new() };
            self.unchecked.extend((!unchecked.ranks.is_empty()).then_some(unchecked));
            self.silenced += 1;
        }
    }
}
