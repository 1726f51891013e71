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
//! [`crate::symbolic::PointValues`] answers their questions about values.

mod alone;
mod blocks;
mod combine;
mod declarations;
mod facts;
mod isolation;
mod number;
mod orphans;
mod relay;
mod removal;
mod replay;
mod scratch;
mod site;
mod skeleton;
mod star;
mod tables;

#[cfg(test)]
mod tests;
mod text;

mod window;

use std::cell::{LazyCell, OnceCell, RefCell};

use rustc_hash::FxHashSet;

use super::{Context, Obstacle, PassOutcome, Rule, Saving, Transformation};
use crate::ir::Span;
use declarations::Declarations;
use facts::Facts;
use isolation::ProgramTraffic;
use orphans::Orphans;
use relay::Relay;
use site::MpiSite;
use star::Star;
use text::CallWriter;
use window::{Partition, Window};

/// An obstacle gets its site from the caller that knows which calls it concerns.
type Verdict<T> = Result<T, Obstacle>;

fn refuse<T>(rule: Rule, reason: impl Into<String>, blocker: Span) -> Verdict<T> {
    Err(Obstacle::new(rule, reason, Some(blocker).filter(|&span| span != Span::default())))
}

/// A replacement that is right as far as its own window goes.
struct WindowProposal {
    transformation: Transformation,
    /// Whether each rank still waits for all those whose data it waited for.
    keeps_causes: bool,
}

/// The last checks of a proposal, and the edits that go with it.
type Accept<'a> = &'a dyn Fn(&Window, WindowProposal) -> Verdict<Transformation>;

pub fn run(context: &Context) -> PassOutcome {
    let facts = Facts::new(&context.flow);
    // Most programs have no candidate, so a function's windows are found only when they are needed.
    let functions = context.flow.reachable_definitions().map(|(_, definition)| definition);
    let functions: Vec<_> = functions.map(|it| (it, LazyCell::new(|| Partition::of(&facts, it)))).collect();
    let windows = || functions.iter().flat_map(|(_, partition)| &partition.windows);
    let traffic = LazyCell::new(|| ProgramTraffic::new(&facts, windows()));
    let assigned = LazyCell::new(|| windows().flat_map(|window| window.assigned(&facts)).collect::<FxHashSet<_>>());
    let text =
        CallWriter { loaded: context.loaded, facts: &facts, may_lose_value: &|variable| assigned.contains(&variable) };
    let orphans = LazyCell::new(|| Orphans::new(&text));
    let (mut outcome, program_check) = (PassOutcome::default(), OnceCell::new());
    for (definition, partition) in &functions {
        let sites = context.program.calls_in(definition.root).filter_map(|(id, _)| MpiSite::at(context.program, id));
        let sites: Vec<MpiSite> = sites.filter(|site| site.communicates()).collect();
        let has_both_ends = sites.iter().any(|site| site.sends()) && sites.iter().any(|site| site.receives());
        let checked = match has_both_ends && sites.iter().any(|site| site.is_plain()) {
            true => program_check.get_or_init(|| super::scene::communication_is_known(&context.flow)).clone(),
            false => {
                refuse(Rule::NotACollective, "the other end of the message is not in this function", Span::default())
            }
        };
        if let Err(refusal) = checked {
            record(&mut outcome, &sites, Err(refusal));
            continue;
        }
        let plain: FxHashSet<Span> = sites.iter().filter(|site| site.is_plain()).map(|site| site.span).collect();
        outcome.refusals.extend(partition.refusals.iter().filter(|refusal| plain.contains(&refusal.site)).cloned());
        let declarations = LazyCell::new(|| RefCell::new(Declarations::of(&text, definition.root)));
        let accept = |window: &Window, WindowProposal { mut transformation, keeps_causes }| {
            traffic.check(window, keeps_causes)?;
            let tidied = declarations.borrow_mut().as_mut().map(|it| it.tidy(&transformation.edits));
            transformation.edits.extend(tidied.into_iter().flatten());
            let casts = orphans.keep_used(window, &transformation.edits);
            transformation.edits.splice(0..0, casts);
            Ok(Transformation { saving: Some(Saving::Tree), ..transformation })
        };
        partition.windows.iter().for_each(|window| replace(context, &text, window, &accept, &mut outcome));
    }
    outcome
}

fn record(outcome: &mut PassOutcome, sites: &[MpiSite], verdict: Verdict<Transformation>) {
    match verdict {
        Ok(transformation) => outcome.transformations.push(transformation),
        Err(refusal) => {
            let plain = sites.iter().filter(|site| site.is_plain());
            outcome.refusals.extend(plain.map(|site| refusal.clone().refuse(site.span)));
        }
    }
}

fn replace(context: &Context, text: &CallWriter, window: &Window, accept: Accept, outcome: &mut PassOutcome) {
    let facts = text.facts;
    let relay = || accept(window, Relay::of(facts, window, text)?.propose(context)?);
    let mut rest = window.sites.clone();
    for &site in &window.sites {
        let star = if rest.iter().any(|it| it.id == site.id) { Star::around(facts, window, site) } else { None };
        let Some(star) = star else { continue };
        let sites = star.as_ref().map_or_else(|_| vec![site], Star::sites);
        let verdict = star.and_then(|star| accept(window, star.propose(context, text)?));
        rest.retain(|other| sites.iter().all(|site| site.id != other.id));
        match verdict {
            Err(refusal) if window.sites.len() == 2 => {
                return record(
                    outcome,
                    &window.sites,
                    relay().map_err(|it| if it.rule == Rule::Fallback { it } else { refusal }),
                );
            }
            verdict => record(outcome, &sites, verdict),
        }
    }
    let has_star = rest.len() < window.sites.len();
    let verdict = match has_star {
        true => {
            refuse(Rule::NotACollective, "this message is no part of a complete exchange with a root", Span::default())
        }
        false => relay(),
    };
    record(outcome, &rest, verdict);
}
