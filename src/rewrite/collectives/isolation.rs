//! Proves that a collective in a window can neither meet other traffic nor make the ranks wait in a circle.
//!
//! A collective may hold every rank until all have come. That is harmless if no message has one end before the window
//! and the other after it. Other windows cannot hold such a message, so only the sites in no window are compared.

use petgraph::Direction;

use super::paths::Facts;
use super::replay::StrayRoots;
use super::site::Site;
use super::window::{Window, is_joined_by_all};
use super::{Verdict, refuse};
use crate::flow::Callee;
use crate::ir::Span;
use crate::mpi::{Kind, Role, SendMode};

pub fn all_sites<'a>(facts: &Facts<'a>) -> Vec<Site<'a>> {
    let program = facts.program;
    let calls = facts.flow.reachable_definitions().flat_map(|(_, definition)| program.calls_in(definition.root));
    calls.filter_map(|(id, _)| Site::at(program, id)).collect()
}

/// What must hold of the whole program before any of its messages is understood.
pub fn check_program(facts: &Facts) -> Verdict<()> {
    let (program, flow) = (facts.program, facts.flow);
    if !flow.errors_are_fatal() {
        return refuse(
            "program-not-known",
            "part of the program is not at hand, or it handles MPI's errors itself",
            Span::default(),
        );
    }
    for (id, call) in flow.reachable_definitions().flat_map(|(_, definition)| program.calls_in(definition.root)) {
        for &callee in flow.callees(id) {
            let what = match Callee::of(program, callee) {
                Callee::Mpi(known) if known.name.starts_with("MPI_Intercomm") => "intercommunicators",
                Callee::Mpi(known) if known.name == "MPI_Cancel" || known.name == "MPI_Comm_get_parent" => &known.name,
                Callee::Mpi(known) if !known.kind.is_local() && program.direct_callee(call).is_none() => {
                    "pointers to MPI's functions"
                }
                Callee::Mpi(known) => match known.kind {
                    Kind::Process | Kind::Partitioned | Kind::Window | Kind::Send(SendMode::Ready, _) => &known.name,
                    _ => continue,
                },
                Callee::Libc(known) if known.jumps => "`longjmp`",
                Callee::Unlisted if flow.takes_communicator(callee) => "a library that communicates",
                _ => continue,
            };
            return refuse(
                "program-not-known",
                format!("the program uses {what}, with which the order of its messages cannot be followed"),
                program[id].span,
            );
        }
    }
    Ok(())
}

fn may_match(facts: &Facts, send: Site, receive: Site) -> bool {
    let tag = |site: Site, role| site.term(facts, role)?.constant().filter(|&tag| tag >= 0);
    let differ = tag(send, Role::SendTag).zip(tag(receive, Role::ReceiveTag)).is_some_and(|(one, other)| one != other);
    send.sends() && receive.receives() && !differ
}

fn has_wildcard(facts: &Facts, site: Site, role: Role, wildcard: &str) -> bool {
    let Some(argument) = site.argument(role) else { return site.known.kind == Kind::Start };
    let is_wildcard = |origin: &crate::flow::Origin| match *origin {
        crate::flow::Origin::Computed(expr) => {
            matches!(&facts.program[facts.program.unconverted(expr)].kind, crate::ir::ExprKind::Int { name: Some(name), .. } if &**name == wildcard)
        }
        _ => false,
    };
    facts.flow.origins(argument).is_none_or(|origins| origins.iter().any(is_wildcard))
}

/// `windows` is every window of the program. With `keeps_causes`, each message still orders its two ends.
pub fn check(facts: &Facts, window: &Window, windows: &[&Window], keeps_causes: bool) -> Verdict<()> {
    if let Some(witness) = facts.flow.order_witness().filter(|_| !keeps_causes) {
        return refuse(
            "order-visible",
            format!("{} could tell that the ranks no longer wait for each other", witness.what),
            witness.span,
        );
    }
    let speaks_for_us = |other: &&&Window| match (other.bound, window.bound) {
        _ if other.stray_roots == StrayRoots::Unpaired => std::ptr::eq(**other, window),
        (None, _) => true,
        (Some(theirs), Some(ours)) => ours <= theirs && other.skeleton.communicator == window.skeleton.communicator,
        (Some(_), None) => false,
    };
    let is_closed = |site: &Site| {
        windows.iter().filter(speaks_for_us).any(|it| it.holds(site.id)) || is_joined_by_all(facts, *site)
    };
    let sites: Vec<Site> = all_sites(facts).into_iter().filter(|site| site.communicates()).collect();
    let (closed, open): (Vec<Site>, Vec<Site>) = sites.iter().partition(|site| is_closed(site));
    let before = facts.reach(window.entry(), Direction::Incoming);
    let after = facts.reach(window.exit(), Direction::Outgoing);

    // A receive of any tag in a window lets a stray message push that window's own message on, under another tag.
    let tags_separate = !closed.iter().any(|&site| has_wildcard(facts, site, Role::ReceiveTag, "MPI_ANY_TAG"));
    let pairs = |send: Site, receive: Site| {
        may_match(facts, send, receive) || (!tags_separate && send.sends() && receive.receives())
    };
    for &early in open.iter().filter(|site| facts.is_within(site.point(), &before)) {
        let crosses =
            |&late: &Site| pairs(early, late) || pairs(late, early) || (early.is_collective() && late.is_collective());
        if open.iter().filter(|site| facts.is_within(site.point(), &after)).any(crosses) {
            return refuse(
                "crossing-message",
                "other communication may start before the exchange and end after it",
                early.span,
            );
        }
    }
    let is_probe =
        |site: &&Site| matches!(site.known.kind, Kind::Probe { .. }) && facts.is_within(site.point(), &before);
    for &probe in open.iter().filter(is_probe) {
        if sites
            .iter()
            .any(|&late| (window.holds(late.id) || facts.is_within(late.point(), &after)) && pairs(late, probe))
        {
            return refuse("crossing-message", "a probe before the exchange may look for a later message", probe.span);
        }
    }
    let takes_any = |site: Site| has_wildcard(facts, site, Role::Source, "MPI_ANY_SOURCE");
    for &other in sites.iter().filter(|site| !window.holds(site.id)) {
        let steals = |&own: &Site| {
            (facts.is_within(other.point(), &before) && takes_any(other) && pairs(own, other))
                || (facts.is_within(other.point(), &after) && takes_any(own) && pairs(other, own))
        };
        if window.sites.iter().any(steals) {
            return refuse(
                "uncertain-match",
                "a receive from any source may take a message that is meant for another",
                other.span,
            );
        }
    }
    Ok(())
}
