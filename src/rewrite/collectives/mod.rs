//! Replaces hand-written broadcasts, scatters, gathers and exact reductions by the MPI collective.
//!
//! They are recognised by the data that they move:
//! 1. [`window`] finds the statements that all ranks reach together, and whose messages pair up among themselves, by
//!    replaying their [`skeleton`] on each small size. [`number`] tells whether that speaks for every size.
//! 2. [`star`] looks there for a root's loop over the other ranks, and [`blocks`] tells which collective that is.
//!    [`relay`] looks for rings and trees.
//! 3. [`removal`] checks that nothing else needs the code that goes, and [`isolation`] that no other message can be
//!    confused with these or be held up by the collective.
//!
//! [`paths`], [`values`] and [`uniform`] answer their questions about the program.

mod blocks;
mod combine;
mod declarations;
mod isolation;
mod number;
mod paths;
mod relay;
mod removal;
mod replay;
mod site;
mod skeleton;
mod star;
mod tables;
mod term;
#[cfg(test)]
mod tests;
mod text;
mod uniform;
mod values;
mod window;

use std::cell::OnceCell;

use super::{Context, Outcome, Refusal, Transformation};
use crate::ir::{Definition, Span};
use paths::Facts;
use relay::Relay;
use site::Site;
use star::Star;
use text::Text;
use window::{Partition, Window};

/// A refusal gets its site from the caller that knows which calls it concerns.
type Verdict<T> = Result<T, Refusal>;

fn refuse<T>(rule: &'static str, reason: impl Into<String>, blocker: Span) -> Verdict<T> {
    let blocker = Some(blocker).filter(|&span| span != Span::default());
    Err(Refusal { blocker, ..Refusal::new(Span::default(), rule, reason) })
}

/// A replacement that is right as far as its own window goes.
struct Proposal {
    transformation: Transformation,
    /// Whether each rank still waits for all those whose data it waited for.
    keeps_causes: bool,
}

struct Search<'a> {
    context: &'a Context<'a>,
    facts: &'a Facts<'a>,
    /// Most programs have no candidate, so a function's windows are found only when they are needed.
    functions: Vec<(&'a Definition, OnceCell<Partition<'a>>)>,
}

pub fn run(context: &Context) -> Outcome {
    let facts = Facts::new(&context.flow);
    let functions = context.flow.reachable_definitions().map(|(_, definition)| (definition, OnceCell::new())).collect();
    let search = Search { context, facts: &facts, functions };
    let (mut outcome, program_check) = (Outcome::default(), OnceCell::new());
    for (index, (definition, _)) in search.functions.iter().enumerate() {
        let sites = context.program.calls_in(definition.root).filter_map(|(id, _)| Site::at(context.program, id));
        let sites: Vec<Site> = sites.filter(|site| site.communicates()).collect();
        let has_both_ends = sites.iter().any(|site| site.sends()) && sites.iter().any(|site| site.receives());
        let checked = match has_both_ends && sites.iter().any(|site| site.is_plain()) {
            true => program_check.get_or_init(|| isolation::check_program(&facts)).clone(),
            false => {
                refuse("not-a-collective", "the other end of the message is not in this function", Span::default())
            }
        };
        if let Err(refusal) = checked {
            record(&mut outcome, &sites, Err(refusal));
            continue;
        }
        let partition = search.partition(index);
        let is_plain = |refusal: &&Refusal| sites.iter().any(|site| site.span == refusal.site && site.is_plain());
        outcome.refusals.extend(partition.refusals.iter().filter(is_plain).cloned());
        partition.windows.iter().for_each(|window| search.window(window, &mut outcome));
    }
    outcome
}

fn record(outcome: &mut Outcome, sites: &[Site], verdict: Verdict<Transformation>) {
    match verdict {
        Ok(transformation) => outcome.transformations.push(transformation),
        Err(refusal) => {
            let plain = sites.iter().filter(|site| site.is_plain());
            outcome.refusals.extend(plain.map(|site| Refusal { site: site.span, ..refusal.clone() }));
        }
    }
}

impl<'a> Search<'a> {
    fn partition(&self, index: usize) -> &Partition<'a> {
        let (definition, partition) = &self.functions[index];
        partition.get_or_init(|| Partition::of(self.facts, definition))
    }

    fn accept(&self, text: &Text, window: &Window, proposal: Proposal) -> Verdict<Transformation> {
        let windows: Vec<&Window> =
            (0..self.functions.len()).flat_map(|index| &self.partition(index).windows).collect();
        text.check_all_active(window)?;
        isolation::check(self.facts, window, &windows, proposal.keeps_causes)?;
        let mut transformation = proposal.transformation;
        transformation.edits.extend(declarations::tidy(text, window.statements[0], &transformation.edits));
        Ok(transformation)
    }

    fn window(&self, window: &Window, outcome: &mut Outcome) {
        let (facts, text) = (self.facts, Text { loaded: self.context.loaded, facts: self.facts });
        let relay = || self.accept(&text, window, Relay::of(facts, window, &text)?.propose()?);
        let mut rest = window.sites.clone();
        for &site in &window.sites {
            let star = if rest.iter().any(|it| it.id == site.id) { Star::around(facts, window, site) } else { None };
            let Some(star) = star else { continue };
            let sites = star.as_ref().map_or_else(|_| vec![site], Star::sites);
            let verdict = star.and_then(|star| self.accept(&text, window, star.propose(self.context, &text)?));
            rest.retain(|other| sites.iter().all(|site| site.id != other.id));
            match verdict {
                Err(refusal) if window.sites.len() == 2 => {
                    return record(
                        outcome,
                        &window.sites,
                        relay().map_err(|it| if it.rule == "fallback" { it } else { refusal }),
                    );
                }
                verdict => record(outcome, &sites, verdict),
            }
        }
        let has_star = rest.len() < window.sites.len();
        let verdict = match has_star {
            true => refuse(
                "not-a-collective",
                "this message is no part of a complete exchange with a root",
                Span::default(),
            ),
            false => relay(),
        };
        record(outcome, &rest, verdict);
    }
}
