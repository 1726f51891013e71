//! Exchanges in which a root's loop sends to each other rank, or receives from each.
//!
//! The loop and the other ranks' calls are replaced where they stand, so the code around them stays as it is.

use super::blocks::{Blocks, MessageEnds, Movement, RootExchange};
use super::facts::Facts;
use super::removal::Removal;
use super::replay::{ReplayEvent, ReplayedRun, StrayRoots};
use super::scratch::{CombinedMessage, Scratch};
use super::site::{MessageArgument, MpiSite};
use super::text::CallWriter;
use super::window::{Root, Window};
use super::{Verdict, WindowProposal, refuse};
use crate::flow::Actions;
use crate::ir::*;
use crate::mpi::{Kind, SendMode};
use crate::rewrite::{Context, Rule, Transformation};
use crate::source::Edit;
use crate::symbolic::{Query, Term};

/// The messages of one loop, in the order in which the other ranks handle them.
pub struct Star<'a> {
    facts: &'a Facts<'a>,
    window: &'a Window<'a>,
    repeated: RegionId,
    /// The loop with its first clause.
    statement: RegionId,
    pairs: Vec<MessageEnds<'a>>,
    root: Term,
}

impl<'a> Star<'a> {
    /// `None` if the site is not a root's call in a loop over all other ranks.
    pub fn around(facts: &'a Facts<'a>, window: &'a Window<'a>, site: MpiSite) -> Option<Verdict<Star<'a>>> {
        let (run, repeated) = (window.runs.last()?, facts.around(site.id).find(|&it| facts.as_loop(it).is_some())?);
        let is_inside = |id| facts.around(id).any(|it| it == repeated);
        let hub = (0..run.size())
            .find(|&rank| run.messages(rank).filter(|(_, it)| it.site == site.id).count() + 1 >= run.size())?;
        let mut pairs = Vec::new();
        for (_, message) in run.messages((hub + 1) % run.size()) {
            let other = run.other_end(message)?.site;
            if is_inside(other) {
                pairs.push(MessageEnds {
                    hub: window.site(other)?,
                    leaf: window.site(message.site).filter(|it| !is_inside(it.id))?,
                });
            }
        }
        let statement = facts.flow.parents().statement(facts.program, repeated).filter(|_| run.size() > 2)?;
        let mut star = Star { facts, window, repeated, statement, pairs, root: facts.number(0) };
        let root = window.root(facts, hub, |root| window.runs.iter().try_for_each(|run| star.check(run, root, site)));
        Some(root.map(|root| {
            star.root = root;
            star
        }))
    }

    pub fn sites(&self) -> Vec<MpiSite<'a>> {
        self.pairs.iter().flat_map(|pair| [pair.hub, pair.leaf]).collect()
    }

    /// Checks that each rank takes its part once, and that nothing else passes the place where it does.
    fn check(&self, run: &ReplayedRun, root: Root, site: MpiSite) -> Verdict<()> {
        let size = run.size();
        let incomplete = || {
            refuse(
                Rule::Incomplete,
                format!("on {size} ranks, the loop does not reach every other rank exactly once"),
                site.span,
            )
        };
        let Some(root) = root.of(run) else { return incomplete() };
        let is_ours = |id| self.sites().iter().any(|site| site.id == id);
        let mut cuts = Vec::new();
        for rank in 0..size {
            let entries: Vec<usize> = (0..run.events[rank].len())
                .filter(|&at| run.events[rank][at] == ReplayEvent::EnterLoop(self.repeated))
                .collect();
            let own: Vec<_> = run.messages(rank).filter(|(_, message)| is_ours(message.site)).collect();
            let is_complete = if rank == root {
                own.len() == self.pairs.len() * (size - 1) && (entries.len() == 1 || (size == 1 && entries.is_empty()))
            } else {
                let ends = own.iter().map(|(_, it)| (run.other_end(it).map(|other| other.site), it.site, it.peer));
                entries.is_empty()
                    && ends.eq(self.pairs.iter().map(|pair| (Some(pair.hub.id), pair.leaf.id, Some(root))))
            };
            if !is_complete || self.pairs.is_empty() {
                return incomplete();
            }
            cuts.push(own.first().zip(own.last()).map_or(0..0, |(first, last)| first.0..last.0));
        }
        let crossing = |id: InstructionId| {
            refuse(
                Rule::CrossingMessage,
                "other communication passes the exchange, and could wait for it in a circle",
                self.facts.program[id].span,
            )
        };
        for rank in 0..size {
            for (at, message) in run.messages(rank).filter(|(_, message)| !is_ours(message.site)) {
                let is_early = message.peer.zip(message.partner).map(|(peer, partner)| partner < cuts[peer].start);
                if cuts[rank].contains(&at) || is_early != Some(at < cuts[rank].start) {
                    return crossing(message.site);
                }
            }
            for ((at, id), (at_root, _)) in run.collectives(rank).zip(run.collectives(root)) {
                if cuts[rank].contains(&at) || (at < cuts[rank].start) != (at_root < cuts[root].start) {
                    return crossing(id);
                }
            }
        }
        Ok(())
    }

    fn classify(&self) -> Verdict<Vec<RootExchange<'a>>> {
        let (facts, first) = (self.facts, self.pairs[0].hub);
        if let Some(site) = self.sites().into_iter().find(|site| !site.is_plain()) {
            return refuse(Rule::NotBlocking, "only plain blocking sends and receives are replaced", site.span);
        }
        let is_extra = |site: &&MpiSite| {
            facts.around(site.id).any(|it| it == self.statement) && self.pairs.iter().all(|pair| pair.hub.id != site.id)
        };
        let turns_back = self.pairs.iter().map(|pair| &pair.hub).find(|hub| hub.sends() != first.sends());
        if let Some(site) = self.window.sites.iter().find(is_extra).or(turns_back) {
            return refuse(Rule::OtherCommunication, "the loop holds other communication too", site.span);
        }
        if self.window.bound.is_some() || self.window.stray_roots != StrayRoots::Abort {
            return refuse(
                Rule::NotProved,
                "who sends to whom could change with another size or root than those tried",
                first.span,
            );
        }
        let mut blocks = Blocks {
            facts,
            window: self.window,
            repeated: self.repeated,
            statement: self.statement,
            broadcasts: Vec::new(),
        };
        let mut exchanges = Vec::new();
        for &pair in &self.pairs {
            facts.check_status_unused(pair.hub).and(facts.check_status_unused(pair.leaf))?;
            let exchange = blocks.classify(pair)?;
            blocks.broadcasts.extend(matches!(exchange.movement, Movement::Broadcast).then_some(pair));
            if !first.sends()
                && exchanges.iter().any(|other: &RootExchange| {
                    other.memory.overlaps(&exchange.memory)
                        || other.pair.hub.data(facts).overlaps(&exchange.memory)
                        || other.memory.overlaps(&pair.hub.data(facts))
                })
            {
                return refuse(
                    Rule::OverlappingBlocks,
                    "two receives of the loop may write the same memory",
                    pair.hub.span,
                );
            }
            exchanges.push(exchange);
        }
        Ok(exchanges)
    }

    pub fn propose(&self, context: &Context, text: &CallWriter) -> Verdict<WindowProposal> {
        let (facts, exchanges) = (self.facts, self.classify()?);
        let removal = Removal {
            facts,
            statements: &[self.statement],
            sites: self.pairs.iter().map(|pair| pair.hub).collect(),
            consumers: exchanges.iter().filter_map(|exchange| exchange.consumer.clone()).collect(),
        };
        for exchange in &exchanges {
            removal.check_untouched(&exchange.memory, !exchange.pair.hub.sends())?;
            exchange.consumer.as_ref().map_or(Ok(()), |_| removal.check_temporary_unused(exchange.pair.hub))?;
        }
        let writer = StarWriter { star: self, text, context };
        let edits = writer.edits(&exchanges, removal.other_work())?;
        let mut names: Vec<&str> = exchanges.iter().map(name).collect();
        names.dedup();
        let messages = if self.pairs[0].hub.sends() { "sends to" } else { "receives from" };
        let title = format!("replace the loop that {messages} every rank by `{}`", names.join("` and `"));
        let has_data = |pair: &MessageEnds| {
            pair.hub.element(facts).is_some()
                && facts.constant(pair.hub.value(facts, MessageArgument::Count)).is_some_and(|it| it > 0)
        };
        let transformation = Transformation::new(title, self.sites().iter().map(|site| site.span).collect(), edits);
        // What stays of the loop no longer runs between the messages.
        let keeps_causes = self.pairs.iter().all(has_data)
            && !self.sites().iter().any(|site| matches!(site.known.kind, Kind::Send(SendMode::Synchronous, _)))
            && !facts.flow.region_effects(self.statement).actions.any(Actions::IO);
        Ok(WindowProposal { transformation, keeps_causes })
    }
}

fn name(exchange: &RootExchange) -> &'static str {
    match (&exchange.movement, exchange.pair.hub.sends()) {
        (Movement::Broadcast, _) => "MPI_Bcast",
        (Movement::Reduce(..), _) => "MPI_Reduce",
        (Movement::Blocks(_), true) => "MPI_Scatter",
        (Movement::Blocks(_), false) => "MPI_Gather",
        (Movement::Uneven { .. }, true) => "MPI_Scatterv",
        (Movement::Uneven { .. }, false) => "MPI_Gatherv",
    }
}

struct StarWriter<'a> {
    star: &'a Star<'a>,
    text: &'a CallWriter<'a>,
    context: &'a Context<'a>,
}

impl StarWriter<'_> {
    fn before_loop(&self) -> (Span, CfgNode) {
        (self.star.facts.program[self.star.statement].span, CfgNode::Enter(self.star.statement))
    }

    fn naming(&self, value: Term, place: (Span, CfgNode)) -> Verdict<String> {
        self.text.naming(self.star.window, value, &[place])
    }

    /// The second buffer of a reduction, if it needs one.
    fn scratch(&self, exchange: &RootExchange, at_root: bool) -> Verdict<Option<Scratch>> {
        let Movement::Reduce(op, total) = exchange.movement else { return Ok(None) };
        let site = if at_root { exchange.pair.hub } else { exchange.pair.leaf };
        let operand = CombinedMessage { context: self.context, text: self.text, site, op };
        let make = || if at_root { operand.copy(total) } else { operand.room() };
        (self.star.facts.constant(self.star.root) != Some(0)).then(make).transpose()
    }

    /// The statement of the root.
    fn root_line(&self, exchange: &RootExchange) -> Verdict<String> {
        let scratch = self.scratch(exchange, true)?;
        let line = self.call(exchange, true, scratch.as_ref().map(|it| it.pointer.clone()))? + ";";
        scratch.map_or(Ok(line.clone()), |scratch| scratch.block(self.text, &[self.star.statement], &line))
    }

    /// The root's statement, which is skipped on one rank if its arguments may not be valid there.
    fn among_peers(&self, line: String) -> Verdict<String> {
        let Star { facts, window, repeated, statement, .. } = *self.star;
        let runs_alone =
            window.runs.iter().any(|run| run.size() == 1 && run.events[0].contains(&ReplayEvent::EnterLoop(repeated)));
        if !runs_alone || !facts.may_need_peers(&[statement]) {
            return Ok(line);
        }
        let size = self.naming(window.own(facts, Query::Size), self.before_loop())?;
        Ok(format!("if ({} > 1) {line}", self.text.operand(&size, facts.program[statement].span)))
    }

    /// The call of the other ranks, and the edit that puts it in place.
    fn leaf_call(&self, exchange: &RootExchange) -> Verdict<(String, Edit)> {
        let (text, leaf, scratch) = (self.text, exchange.pair.leaf, self.scratch(exchange, false)?);
        let call = self.call(exchange, false, scratch.as_ref().map(|it| it.pointer.clone()))?;
        let (edit, statement) = (text.replace_call(leaf, &call)?, text.statement_of(leaf));
        let Some(Scratch { before, after, .. }) = scratch else { return Ok((call, edit)) };
        if self.star.facts.program[statement].statement != Some(Statement::Expression) {
            return refuse(Rule::NotExpressible, "the call needs a block of its own, for a second buffer", leaf.span);
        }
        Ok((call, text.surround(statement, &before, &[edit], &after, true)?))
    }

    /// `extra` is what the program lacks: the arrays of counts and displacements, or the second buffer of a reduction.
    fn call(&self, exchange: &RootExchange, at_root: bool, extra: Option<String>) -> Verdict<String> {
        let (text, site) = (self.text, if at_root { exchange.pair.hub } else { exchange.pair.leaf });
        let (arguments, null) = (text.arguments(site)?, text.null(site.span));
        let [buffer, count, datatype, _, _, communicator] = [0, 1, 2, 3, 4, 5].map(|position| &arguments[position]);
        if at_root
            && ![MessageArgument::Datatype, MessageArgument::Communicator]
                .iter()
                .all(|&it| self.star.facts.is_invariant(site.part(it), self.star.statement))
        {
            return refuse(Rule::NotExpressible, "the loop sets the datatype or the communicator", site.span);
        }
        let root = self.naming(self.star.root, if at_root { self.before_loop() } else { (site.span, site.point()) })?;
        let own =
            if at_root { format!("MPI_IN_PLACE, 0, {datatype}") } else { format!("{buffer}, {count}, {datatype}") };
        let with_own = |all: String| {
            if exchange.pair.hub.sends() {
                format!("{all}, {datatype}, {own}")
            } else {
                format!("{own}, {all}, {datatype}")
            }
        };
        let data = match (&exchange.movement, at_root) {
            (Movement::Broadcast, true)
                if *buffer != text.arguments(exchange.pair.leaf)?[0]
                    && text.may_point_to_const(site.part(MessageArgument::Buffer)) =>
            {
                let mut flags = self.context.loaded.command(site.span).into_iter().flat_map(|it| &it.flags);
                let detour = if flags.any(|flag| flag.ends_with("cast-qual")) { "(MPI_Aint)" } else { "" };
                format!("(void *){detour}{}, {count}, {datatype}", text.operand(buffer, site.span))
            }
            (Movement::Broadcast, _) => format!("{buffer}, {count}, {datatype}"),
            (Movement::Reduce(op, total), true) => {
                let own = extra.as_deref().unwrap_or("MPI_IN_PLACE");
                format!("{own}, {}, {count}, {datatype}, {}", text.total(*total)?, op.name())
            }
            (Movement::Reduce(op, _), false) => {
                format!("{buffer}, {}, {count}, {datatype}, {}", extra.as_deref().unwrap_or(null), op.name())
            }
            (Movement::Blocks(base), true) => with_own(format!("{}, {count}", text.node(*base)?)),
            (Movement::Blocks(_), false) => with_own(format!("{null}, 0")),
            (Movement::Uneven { base, tables, .. }, true) => {
                let tables = match tables {
                    Some([counts, starts]) => format!("{}, {}", text.node(*counts)?, text.node(*starts)?),
                    None => extra.unwrap_or_default(),
                };
                with_own(format!("{}, {tables}", text.node(*base)?))
            }
            (Movement::Uneven { .. }, false) => with_own(format!("{null}, {null}, {null}")),
        };
        Ok(format!("{}({data}, {root}, {communicator})", name(exchange)))
    }

    fn edits(&self, exchanges: &[RootExchange], other_work: Option<Span>) -> Verdict<Vec<Edit>> {
        let (text, statement) = (self.text, [self.star.statement]);
        let (leaf_calls, mut edits): (Vec<String>, Vec<Edit>) =
            exchanges.iter().map(|it| self.leaf_call(it)).collect::<Verdict<_>>()?;
        let lacks_tables = |exchange: &RootExchange| matches!(exchange.movement, Movement::Uneven { tables: None, .. });
        if exchanges.iter().any(lacks_tables) {
            edits.push(self.tabulating_loop(exchanges)?);
            return Ok(edits);
        }
        let lines: Vec<String> = exchanges.iter().map(|it| self.root_line(it)).collect::<Verdict<_>>()?;
        let are_alike = lines.iter().zip(&leaf_calls).all(|(line, call)| line.strip_suffix(';') == Some(call));
        let lines: Vec<String> = lines.into_iter().map(|line| self.among_peers(line)).collect::<Verdict<_>>()?;
        match (other_work, self.bare_choice(exchanges)) {
            (None, Some(choice)) if are_alike && self.names_size_at(choice, &lines) => {
                edits = vec![text.replace(&[choice], &lines)?];
            }
            (None, _) => edits.push(text.replace(&statement, &lines)?),
            (Some(work), _) => edits.push(self.emptied_loop(exchanges, lines, work)?),
        }
        Ok(edits)
    }

    /// Whether a test of the size that these lines have means the same before another statement.
    fn names_size_at(&self, statement: RegionId, lines: &[String]) -> bool {
        let size = |place| self.naming(self.star.window.own(self.star.facts, Query::Size), place).ok();
        !lines.iter().any(|line| line.starts_with("if "))
            || size(self.before_loop()) == size((self.star.facts.program[statement].span, CfgNode::Enter(statement)))
    }

    /// The `if` whose arms hold the loop, the other ranks' calls and nothing else.
    fn bare_choice(&self, exchanges: &[RootExchange]) -> Option<RegionId> {
        let (facts, program) = (self.star.facts, self.star.facts.program);
        let &[choice] = &self.star.window.statements[..] else { return None };
        let is_leaf =
            |id| exchanges.iter().any(|it| it.pair.leaf.id == id && self.text.is_whole_statement(it.pair.leaf));
        let is_gone = |id: InstructionId| {
            facts.around(id).any(|it| it == self.star.statement)
                || is_leaf(id)
                || matches!(program[id].kind, InstructionKind::Declare { .. })
        };
        let mut arguments = exchanges.iter().flat_map(|it| &it.pair.leaf.call.arguments[..4]);
        let is_movable = arguments
            .all(|&it| program.variables_in(it).all(|it| self.text.loaded.is_visible(it, program[choice].span)));
        let is_only = self.star.window.runs.iter().all(|run| run.events.iter().all(|events| !events.is_empty()));
        let is_bare = program.instructions_in(choice).all(is_gone) && facts.escapes(choice).next().is_none();
        (is_bare && is_movable && is_only && self.text.locate_statements(&[choice]).is_ok()).then_some(choice)
    }

    /// Keeps a loop that does other work too, without its messages.
    fn emptied_loop(&self, exchanges: &[RootExchange], lines: Vec<String>, work: Span) -> Verdict<Edit> {
        let (text, facts) = (self.text, self.star.facts);
        let is_separable = exchanges.iter().all(|it| it.consumer.is_none() && text.is_whole_statement(it.pair.hub));
        if !is_separable || facts.escapes(self.star.statement).next().is_some() {
            return refuse(Rule::OtherWork, "the loop does more than the collective would", work);
        }
        let mut removals: Vec<Edit> =
            exchanges.iter().map(|it| text.replace(&[text.statement_of(it.pair.hub)], &[])).collect::<Verdict<_>>()?;
        removals.sort_by_key(|edit| edit.bytes.start);
        text.surround(self.star.statement, &lines, &removals, &[], false)
    }

    /// Keeps the loop, to note each rank's count and displacement instead of passing the message.
    fn tabulating_loop(&self, exchanges: &[RootExchange]) -> Verdict<Edit> {
        let (text, hub) = (self.text, exchanges[0].pair.hub);
        let [exchange @ RootExchange { movement: Movement::Uneven { index, .. }, .. }] = exchanges else {
            return refuse(
                Rule::OtherCommunication,
                "the loop holds other messages beside the uneven blocks",
                hub.span,
            );
        };
        if !text.is_whole_statement(hub) || self.star.facts.escapes(self.star.statement).next().is_some() {
            return refuse(Rule::OtherWork, "the loop does more than the collective would", hub.span);
        }
        let [counts, starts] = ["counts", "displacements"].map(|stem| self.context.fresh_name(stem, hub.span));
        let (root, size) = (
            self.naming(self.star.root, self.before_loop())?,
            self.naming(self.star.window.own(self.star.facts, Query::Size), self.before_loop())?,
        );
        let (arguments, size) = (text.arguments(hub)?, text.operand(&size, hub.span));
        let (count, peer) = (&arguments[MessageArgument::Count as usize], &arguments[MessageArgument::Peer as usize]);
        let notes = [format!("{counts}[{peer}] = {count};"), format!("{starts}[{peer}] = {};", text.node(*index)?)];
        let before = [
            format!("int *{counts}, *{starts};"),
            format!("MPI_Alloc_mem(2 * (MPI_Aint)sizeof(int) * {size}, MPI_INFO_NULL, &{counts});"),
            format!("{starts} = {counts} + {size};"),
            format!("{counts}[{root}] = {starts}[{root}] = 0;"),
        ];
        let call = self.among_peers(self.call(exchange, true, Some(format!("{counts}, {starts}")))? + ";")?;
        let after = [call, format!("MPI_Free_mem({counts});")];
        text.surround(self.star.statement, &before, &[text.replace(&[text.statement_of(hub)], &notes)?], &after, true)
    }
}
