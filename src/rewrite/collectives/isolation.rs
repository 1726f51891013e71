//! Proves that a collective in a window can neither meet other traffic nor make the ranks wait in a circle.
//!
//! A collective may hold every rank until all have come. That is harmless if no message has one end before the window
//! and the other after it. Other windows cannot hold such a message, so only the sites in no window are compared.

use std::cell::LazyCell;

use petgraph::Direction;
use rustc_hash::FxHashMap;

use super::facts::Facts;
use super::replay::StrayRoots;
use super::site::MpiSite;
use super::window::{Window, is_joined_by_all};
use super::{Verdict, refuse};
use crate::flow::News;
use crate::mpi::{Kind, Role};
use crate::rewrite::Rule;

/// The sites of the whole program that communicate.
pub struct ProgramTraffic<'w> {
    facts: &'w Facts<'w>,
    sites: Vec<MpiSite<'w>>,
    /// Those that may be in no window that counts, each with the window that it is in.
    doubtful: Vec<(MpiSite<'w>, Option<&'w Window<'w>>)>,
    /// Whether one of the others takes any tag.
    takes_any_tag: bool,
    from_any_source: Vec<MpiSite<'w>>,
}

fn may_match(facts: &Facts, send: MpiSite, receive: MpiSite) -> bool {
    let tag = |site: MpiSite, role| facts.constant(site.term(facts, role)?).filter(|&tag| tag >= 0);
    let differ = tag(send, Role::SendTag).zip(tag(receive, Role::ReceiveTag)).is_some_and(|(one, other)| one != other);
    send.sends() && receive.receives() && !differ
}

fn has_wildcard(facts: &Facts, site: MpiSite, role: Role, wildcard: &str) -> bool {
    let Some(argument) = site.argument(role) else { return site.known.kind == Kind::Start };
    let is_wildcard = |origin: &crate::flow::Origin| match *origin {
        crate::flow::Origin::Computed(expr) => {
            matches!(&facts.program[facts.program.unconverted(expr)].kind, crate::ir::ExprKind::Int { name: Some(name), .. } if &**name == wildcard)
        }
        _ => false,
    };
    facts.flow.origins(argument).is_none_or(|origins| origins.iter().any(is_wildcard))
}

fn takes_any_tag(facts: &Facts, site: MpiSite) -> bool {
    has_wildcard(facts, site, Role::ReceiveTag, "MPI_ANY_TAG")
}

fn takes_any_source(facts: &Facts, site: MpiSite) -> bool {
    has_wildcard(facts, site, Role::Source, "MPI_ANY_SOURCE")
}

/// Whether the messages of `other` pair up among themselves at all the sizes at which those of `window` do.
fn speaks_for(other: &Window, window: &Window) -> bool {
    match (other.bound, window.bound) {
        _ if other.stray_roots == StrayRoots::Unpaired => std::ptr::eq(other, window),
        (None, _) => true,
        (Some(theirs), Some(ours)) => ours <= theirs && other.skeleton.communicator == window.skeleton.communicator,
        (Some(_), None) => false,
    }
}

impl<'w> ProgramTraffic<'w> {
    /// `windows` is every window of the program.
    pub fn new(facts: &'w Facts<'w>, windows: impl Iterator<Item = &'w Window<'w>>) -> ProgramTraffic<'w> {
        let program = facts.program;
        let homes: FxHashMap<_, _> =
            windows.flat_map(|window| window.sites.iter().map(move |site| (site.id, window))).collect();
        let calls = facts.flow.reachable_definitions().flat_map(|(_, definition)| program.calls_in(definition.root));
        let sites: Vec<MpiSite> =
            calls.filter_map(|(id, _)| MpiSite::at(program, id)).filter(|it| it.communicates()).collect();
        let speaks_for_all = |home: &Window| home.bound.is_none() && home.stray_roots != StrayRoots::Unpaired;
        let housed = sites.iter().map(|&site| (site, homes.get(&site.id).copied()));
        let (closed, doubtful): (Vec<_>, Vec<_>) =
            housed.partition(|&(site, home)| home.is_some_and(speaks_for_all) || is_joined_by_all(facts, site));
        let takes_any_tag = closed.iter().any(|&(site, _)| takes_any_tag(facts, site));
        let from_any_source = sites.iter().copied().filter(|&site| takes_any_source(facts, site)).collect();
        ProgramTraffic { facts, sites, doubtful, takes_any_tag, from_any_source }
    }

    /// With `keeps_causes`, each message still orders its two ends.
    pub fn check(&self, window: &Window, keeps_causes: bool) -> Verdict<()> {
        let facts = self.facts;
        for site in window.sites.iter().filter(|_| !keeps_causes) {
            if let Some(witness) = facts.flow.order_witness(Some(site.id)) {
                let reason = format!("{} could tell that the ranks no longer wait for each other", witness.what);
                return refuse(Rule::OrderVisible, reason, witness.span);
            }
            if site.is_plain() && facts.flow.news(site.id) == News::Signal {
                let reason = "the message is there to order the ranks, and a collective may let one go on earlier";
                return refuse(Rule::Signal, reason, site.span);
            }
        }
        let (closed, open): (Vec<_>, Vec<_>) =
            self.doubtful.iter().partition(|(_, home)| home.is_some_and(|home| speaks_for(home, window)));
        let open: Vec<MpiSite> = open.into_iter().map(|(site, _)| site).collect();
        let before = LazyCell::new(|| facts.reach(window.entry(), Direction::Incoming));
        let after = LazyCell::new(|| facts.reach(window.exit(), Direction::Outgoing));
        let is_before = |site: MpiSite| facts.is_within(site.point(), &before);
        let is_after = |site: MpiSite| facts.is_within(site.point(), &after);

        // A receive of any tag in a window lets a stray message push that window's own message on, under another tag.
        let tags_separate = !self.takes_any_tag && !closed.iter().any(|&(site, _)| takes_any_tag(facts, site));
        let pairs = |send: MpiSite, receive: MpiSite| {
            may_match(facts, send, receive) || (!tags_separate && send.sends() && receive.receives())
        };
        for &early in open.iter().filter(|&&site| is_before(site)) {
            let crosses = |late: MpiSite| {
                pairs(early, late) || pairs(late, early) || (early.is_collective() && late.is_collective())
            };
            if open.iter().any(|&late| is_after(late) && crosses(late)) {
                let reason = "other communication may start before the exchange and end after it";
                return refuse(Rule::CrossingMessage, reason, early.span);
            }
        }
        for &probe in open.iter().filter(|site| matches!(site.known.kind, Kind::Probe { .. }) && is_before(**site)) {
            if self.sites.iter().any(|&late| (window.holds(late.id) || is_after(late)) && pairs(late, probe)) {
                let reason = "a probe before the exchange may look for a later message";
                return refuse(Rule::CrossingMessage, reason, probe.span);
            }
        }
        let takes_any = |site: MpiSite| takes_any_source(facts, site);
        let rivals = if window.sites.iter().any(|&own| takes_any(own)) { &self.sites } else { &self.from_any_source };
        for &other in rivals.iter().filter(|site| !window.holds(site.id)) {
            let steals = |&own: &MpiSite| {
                (pairs(own, other) && takes_any(other) && is_before(other))
                    || (pairs(other, own) && takes_any(own) && is_after(other))
            };
            if window.sites.iter().any(steals) {
                let reason = "a receive from any source may take a message that is meant for another";
                return refuse(Rule::UncertainMatch, reason, other.span);
            }
        }
        Ok(())
    }
}
