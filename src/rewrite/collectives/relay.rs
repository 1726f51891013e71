//! Exchanges in which ranks pass data on: broadcasts and reductions along a ring or any tree.
//!
//! The whole window is replaced. Where its pattern is known only up to some size, the original stays for larger runs.

use super::blocks::Total;
use super::combine::Consumer;
use super::facts::Facts;
use super::removal::Removal;
use super::replay::{ReplayedRun, StrayRoots};
use super::scratch::CombinedMessage;
use super::site::{MessageArgument, MpiSite};
use super::text::CallWriter;
use super::window::Window;
use super::{Verdict, WindowProposal, refuse};
use crate::ir::*;
use crate::mpi::{Kind, ReductionOp};
use crate::rewrite::{Context, Rule, Transformation};
use crate::source::Edit;
use crate::symbolic::{Query, Term, TermNode};

pub struct Relay<'a> {
    facts: &'a Facts<'a>,
    window: &'a Window<'a>,
    text: &'a CallWriter<'a>,
    /// Whether the data flows to the root.
    is_inward: bool,
    root: Term,
}

/// Checks that each rank but the root has one message with a rank nearer to the root, and the others in due order.
fn check_tree(run: &ReplayedRun, root: Option<usize>, is_inward: bool, span: Span) -> Verdict<()> {
    let parent = |rank: usize| {
        let messages: Vec<_> = run.messages(rank).map(|(_, message)| message).collect();
        let own = if is_inward { messages.last() } else { messages.first() };
        let is_only = messages.iter().filter(|it| it.sends == is_inward).count() == 1;
        own.filter(|it| it.sends == is_inward && is_only)?.peer
    };
    let parents: Vec<Option<usize>> = (0..run.size()).map(parent).collect();
    let is_linked = |&rank: &usize| match Some(rank) == root {
        true => run.messages(rank).all(|(_, message)| message.sends != is_inward),
        false => std::iter::successors(Some(rank), |&it| parents[it]).take(run.size()).any(|it| Some(it) == root),
    };
    match (0..run.size()).find(|rank| !is_linked(rank)) {
        Some(rank) => {
            let fault = if is_inward { "does not give its data to the root" } else { "does not get the root's data" };
            refuse(Rule::Incomplete, format!("on {} ranks, rank {rank} {fault} exactly once", run.size()), span)
        }
        None => Ok(()),
    }
}

impl<'a> Relay<'a> {
    pub fn of(facts: &'a Facts<'a>, window: &'a Window<'a>, text: &'a CallWriter<'a>) -> Verdict<Relay<'a>> {
        let span = facts.program[window.statements[0]].span;
        let no_pattern =
            || refuse(Rule::NotACollective, "the messages form no broadcast, scatter, gather or reduction", span);
        let Some(run) = window.runs.last().filter(|run| run.size() > 2) else { return no_pattern() };
        let at_most_one =
            |sends| (0..run.size()).all(|rank| run.messages(rank).filter(|(_, it)| it.sends == sends).count() <= 1);
        let is_combined = window
            .sites
            .iter()
            .any(|&site| site.is_plain() && !site.sends() && !matches!(Relay::consumer(facts, window, site), Ok(None)));
        let is_inward = !at_most_one(false) || (is_combined && at_most_one(true));
        let is_end = |&rank: &usize| {
            run.messages(rank).next().is_some() && run.messages(rank).all(|(_, it)| it.sends != is_inward)
        };
        let (Some(rank), true) = ((0..run.size()).find(is_end), at_most_one(is_inward)) else { return no_pattern() };
        let root = window.root(facts, rank, |root| {
            window.runs.iter().try_for_each(|run| check_tree(run, root.of(run), is_inward, span))
        })?;
        Ok(Relay { facts, window, text, is_inward, root })
    }

    fn consumer(facts: &Facts, window: &Window, receive: MpiSite) -> Verdict<Option<Consumer>> {
        let follows = super::combine::followers(facts, receive.id);
        let is_inside =
            |region: RegionId| facts.flow.parents().ancestors(region).any(|it| window.statements.contains(&it));
        let reader = follows.into_iter().find(|&it| facts.flow.region_effects(it).reads.overlaps(&receive.data(facts)));
        let is_work = |&it: &RegionId| is_inside(it) && !super::skeleton::communicates(facts, it);
        if reader.filter(is_work).is_some() { Consumer::of(facts, receive) } else { Ok(None) }
    }

    /// Whether the window is what an earlier rewrite kept for larger runs.
    fn is_fallback(&self) -> bool {
        let (program, parents) = (self.facts.program, self.facts.flow.parents());
        parents.ancestors(self.window.statements[0]).take(3).any(|arm| {
            match parents.parent(arm).map(|it| &program[it].kind) {
                Some(&RegionKind::If { then, otherwise, .. }) if otherwise == Some(arm) => {
                    let is_collective =
                        |id| MpiSite::at(program, id).is_some_and(|it| matches!(it.known.kind, Kind::Collective(..)));
                    let sites = program
                        .instructions_in(then)
                        .filter(|&it| MpiSite::at(program, it).is_some_and(MpiSite::communicates));
                    matches!(sites.collect::<Vec<_>>()[..], [only] if is_collective(only))
                }
                _ => false,
            }
        })
    }

    fn is_invariant(&self, node: impl Into<DataNode> + Copy) -> bool {
        self.window.statements.iter().all(|&statement| self.facts.is_invariant(node, statement))
    }

    fn naming(&self, value: Term) -> Verdict<String> {
        let span = self.facts.program[self.window.statements[0]].span;
        self.text.naming(self.window, value, &[(span, self.window.entry())]).map(|text| self.text.operand(&text, span))
    }

    /// The send whose arguments stand for all.
    fn model(&self) -> Verdict<MpiSite<'a>> {
        let (facts, window) = (self.facts, self.window);
        let send = window.sites.iter().copied().find(|site| site.sends()).unwrap_or(window.sites[0]);
        if let Some(site) = window.sites.iter().find(|site| !site.is_plain()) {
            return refuse(Rule::NotBlocking, "only plain blocking sends and receives are replaced", site.span);
        }
        facts.check_writable(send)?;
        for &site in &window.sites {
            facts.check_status_unused(site)?;
            self.text.arguments(site)?;
            let is_same = |part| {
                facts.equals(site.value(facts, part), send.value(facts, part)) && self.is_invariant(site.part(part))
            };
            let is_shared = |part| is_same(part) && window.is_shared(facts, site.value(facts, part));
            if !is_shared(MessageArgument::Count)
                || !is_shared(MessageArgument::Datatype)
                || !is_same(MessageArgument::Communicator)
            {
                return refuse(Rule::DifferentLayout, "the ranks may give different counts or datatypes", site.span);
            }
            if (site.sends() || !self.is_inward) && !is_same(MessageArgument::Buffer) {
                return refuse(
                    Rule::DifferentLayout,
                    "the ranks do not all pass on one and the same buffer",
                    site.span,
                );
            }
        }
        Ok(send)
    }

    /// Whether only the root runs a region, going by an `if (rank == root)` around it.
    fn is_for_root(&self, region: RegionId) -> bool {
        let (facts, parents, rank) = (self.facts, self.facts.flow.parents(), self.window.own(self.facts, Query::Rank));
        parents.ancestors(region).any(|arm| {
            let Some(parent) = parents.parent(arm) else { return false };
            let RegionKind::If { condition, then, .. } = facts.program[parent].kind else { return false };
            let condition = facts.node(facts.term(condition, CfgNode::Decide(parent)));
            let TermNode::Binary(BinaryOp::Equal, left, right) = condition else { return false };
            let is_fixed = |term| facts.reads(term).next().is_none();
            let is_root = |term| facts.equals(term, self.root) && is_fixed(term);
            arm == then && is_fixed(rank) && ((left == rank && is_root(right)) || (right == rank && is_root(left)))
        })
    }

    /// The operation by which each rank adds what it receives to the buffer that it sends on.
    fn reduction(&self, send: MpiSite, removal: &mut Removal) -> Verdict<ReductionOp> {
        let facts = self.facts;
        let mut ops = Vec::new();
        for &receive in self.window.sites.iter().filter(|site| !site.sends()) {
            let consumer = Relay::consumer(facts, self.window, receive)?
                .filter(|it| facts.equals(it.start, send.value(facts, MessageArgument::Buffer)));
            let Some(consumer @ Consumer { op: Some(op), .. }) =
                consumer.filter(|it| ops.iter().all(|&op| Some(op) == it.op))
            else {
                return refuse(
                    Rule::NotAReduction,
                    "what a rank receives does not go into what it sends on by one operation",
                    receive.span,
                );
            };
            ops.push(op);
            removal.consumers.push(consumer);
        }
        self.window
            .sites
            .iter()
            .filter(|site| !site.sends())
            .try_for_each(|&site| removal.check_temporary_unused(site))?;
        let variable =
            facts.addressed(send.part(MessageArgument::Buffer)).and_then(|place| facts.program.root_variable(place));
        let carries_over = facts
            .read_after(self.window.exit(), &send.data(facts), variable, &|region| self.is_for_root(region))
            .is_some()
            && facts.is_within(send.point(), &facts.reach(self.window.exit(), petgraph::Direction::Outgoing));
        match removal
            .read_later(&send.data(facts), variable, &|region| self.is_for_root(region))
            .or(carries_over.then_some(send.span))
        {
            Some(read) => refuse(Rule::BufferInUse, "ranks other than the root may use their partial results", read),
            None => Ok(ops[0]),
        }
    }

    pub fn propose(&self, context: &Context) -> Verdict<WindowProposal> {
        let (facts, window, text) = (self.facts, self.window, self.text);
        if self.is_fallback() {
            return refuse(
                Rule::Fallback,
                "this is what runs where the collective beside it is not proved the same",
                window.sites[0].span,
            );
        }
        if window.bound.is_some() && !window.is_tree() {
            return refuse(
                Rule::NotProved,
                "who sends to whom could change on more ranks than were tried",
                window.sites[0].span,
            );
        }
        let send = self.model()?;
        let mut removal =
            Removal { facts, statements: &window.statements, sites: window.sites.clone(), consumers: Vec::new() };
        let op = if self.is_inward { Some(self.reduction(send, &mut removal)?) } else { None };
        removal.check_untouched(&send.data(facts), true)?;
        let declaration = window
            .statements
            .iter()
            .find(|&&it| facts.program[it].statement == Some(Statement::Declaration) && self.is_named_later(it));
        if let Some(work) = removal.other_work().or(declaration.map(|&it| facts.program[it].span)) {
            return refuse(Rule::OtherWork, "the statements do more than the collective would", work);
        }
        let (arguments, root) = (text.arguments(send)?, self.naming(self.root)?);
        let [buffer, count, datatype, _, _, communicator] = [0, 1, 2, 3, 4, 5].map(|position| &arguments[position]);
        let call = |name: &str, data: String| format!("{name}({data}, {root}, {communicator});");
        let reduce = |op: ReductionOp, own: &str| {
            call("MPI_Reduce", format!("{own}, {buffer}, {count}, {datatype}, {}", op.name()))
        };
        let (name, statement) = match op {
            None => ("MPI_Bcast", call("MPI_Bcast", format!("{buffer}, {count}, {datatype}"))),
            Some(op) if facts.constant(self.root) == Some(0) => {
                let rank = self.naming(window.own(facts, Query::Rank))?;
                ("MPI_Reduce", reduce(op, &format!("{rank} == {root} ? MPI_IN_PLACE : {buffer}")))
            }
            Some(op) => {
                let total = match facts.addressed(send.part(MessageArgument::Buffer)) {
                    Some(place) if count == "1" && facts.sort_of(facts.program[place].ty).is_some() => {
                        Total::Scalar(place)
                    }
                    _ => Total::Array(send.part(MessageArgument::Buffer).into()),
                };
                let scratch = CombinedMessage { context, text, site: send, op }.copy(total)?;
                ("MPI_Reduce", scratch.block(text, &window.statements, &reduce(op, &scratch.pointer))?)
            }
        };
        let edits = self.edits(statement, &root)?;
        let limit = window.bound.map(|bound| format!(", on up to {bound} ranks")).unwrap_or_default();
        let title = format!("replace the messages that the ranks pass on by `{name}`{limit}");
        let transformation = Transformation::new(title, window.sites.iter().map(|site| site.span).collect(), edits);
        Ok(WindowProposal { transformation, keeps_causes: false })
    }

    fn is_named_later(&self, declaration: RegionId) -> bool {
        let (program, statements) = (self.facts.program, &self.window.statements);
        let siblings =
            self.facts.flow.parents().parent(declaration).map(|it| program[it].children()).unwrap_or_default();
        let later: Vec<_> = siblings
            .into_iter()
            .skip_while(|it| Some(it) != statements.last())
            .skip(1)
            .flat_map(|it| program.regions_in(it))
            .collect();
        program.instructions_in(declaration).any(|id| match program[id].kind {
            InstructionKind::Declare { variable, .. } => later.iter().any(|&region| self.facts.names(region, variable)),
            _ => false,
        })
    }

    fn edits(&self, call: String, root: &str) -> Verdict<Vec<Edit>> {
        let (window, text) = (self.window, self.text);
        let size = || self.naming(window.own(self.facts, Query::Size));
        let mut conditions = Vec::new();
        if let Some(bound) = window.bound {
            conditions.push(format!("{} <= {bound}", size()?));
        }
        if window.stray_roots != StrayRoots::Abort {
            conditions.push(format!("{root} >= 0 && {root} < {}", size()?));
        }
        let lines = match self.facts.may_need_peers(&window.statements) {
            true => [format!("if ({} > 1) {call}", size()?)],
            false => [call],
        };
        if conditions.is_empty() {
            return Ok(vec![text.replace(&window.statements, &lines)?]);
        }
        let note = "/* Under this condition, the messages below are known to do just this. */".to_owned();
        Ok(vec![text.replace_if(&window.statements, &conditions.join(" && "), &[&[note], &lines[..]].concat())?])
    }
}
