//! Which collective a root's loop of sends or receives is, going by the block of data that each peer gets or gives.

use super::combine::{Consumer, followers};
use super::facts::Facts;
use super::site::{MessageArgument, MpiSite};
use super::tables::Tables;
use super::window::Window;
use super::{Verdict, refuse};
use crate::flow::Point;
use crate::ir::*;
use crate::mpi::{CollectiveOp, Completion, Kind, ReductionOp};
use crate::rewrite::Rule;
use crate::symbolic::{Query, Term};

/// The root's end of some messages, and the other ranks' end.
#[derive(Clone, Copy)]
pub struct MessageEnds<'a> {
    pub hub: MpiSite<'a>,
    pub leaf: MpiSite<'a>,
}

pub enum Movement {
    Broadcast,
    /// A scatter or gather of equal blocks, in the order of the ranks from this pointer or array on.
    Blocks(DataNode),
    /// The same with blocks that start `index` elements from `base`. `tables` are the program's own arrays of
    /// counts and displacements, if it has them.
    Uneven {
        base: DataNode,
        index: ExprId,
        tables: Option<[DataNode; 2]>,
    },
    /// Into this variable, or into the array that starts here.
    Reduce(ReductionOp, Total),
}

#[derive(Clone, Copy)]
pub enum Total {
    Scalar(PlaceId),
    Array(DataNode),
}

pub struct RootExchange<'a> {
    pub pair: MessageEnds<'a>,
    pub movement: Movement,
    /// The statement that takes each message out of a temporary.
    pub consumer: Option<Consumer>,
    /// The root's memory that the collective reads or writes.
    pub memory: crate::flow::Footprint,
}

pub struct Blocks<'a> {
    pub facts: &'a Facts<'a>,
    pub window: &'a Window<'a>,
    pub repeated: RegionId,
    /// The loop with its first clause.
    pub statement: RegionId,
    /// The pairs of the loop that come earlier and are broadcasts.
    pub broadcasts: Vec<MessageEnds<'a>>,
}

impl Facts<'_> {
    /// A pointer or an array within `node` that has the address `start`, and can be written outside the region.
    pub fn base(&self, node: DataNode, start: Term, point: Point, region: RegionId) -> Option<DataNode> {
        let types = &self.program.types;
        self.program.nodes(node).filter(|&part| self.is_invariant(part, region)).find(|&part| match part {
            DataNode::Expr(expr) => {
                matches!(types[self.program[expr].ty], Type::Pointer(_)) && self.equals(self.term(expr, point), start)
            }
            DataNode::Place(place) => {
                matches!(types[self.program[place].ty], Type::Array { .. })
                    && self.equals(self.address(place, point), start)
            }
        })
    }

    /// `base[index]` or `base + index`, with an `int` index and elements of that size.
    fn indexed(&self, node: DataNode, bytes: u8) -> Option<(DataNode, ExprId)> {
        let (base, index, scale) = match node {
            DataNode::Expr(expr) => match self.program[self.program.unconverted(expr)].kind {
                ExprKind::Offset { pointer, index, scale } => (pointer.into(), index, scale),
                ExprKind::Address(place) | ExprKind::Load(place) => return self.indexed(place.into(), bytes),
                _ => return None,
            },
            DataNode::Place(place) => match self.program[place].kind {
                PlaceKind::Element { base, index, scale } => (base.into(), index, scale),
                PlaceKind::Deref(pointer) if !matches!(self.program[pointer].kind, ExprKind::Load(_)) => {
                    return self.indexed(pointer.into(), bytes);
                }
                _ => return None,
            },
        };
        let index = self.program.unconverted(index);
        let is_int = self.program.types[self.program[index].ty] == Type::Int { bytes: 4, signed: true };
        (is_int && self.flow.constant(scale) == Some(bytes.into())).then_some((base, index))
    }

    pub fn total(&self, consumer: &Consumer, region: RegionId) -> Verdict<Total> {
        let total = match consumer.is_loop {
            true => self.base(consumer.target.into(), consumer.start, consumer.point, region).map(Total::Array),
            false => self.is_invariant(consumer.target, region).then_some(Total::Scalar(consumer.target)),
        };
        total.map_or_else(
            || {
                refuse(
                    Rule::NotAReduction,
                    "the messages go into different totals",
                    self.program[consumer.statement].span,
                )
            },
            Ok,
        )
    }
}

impl<'a> Blocks<'a> {
    pub fn classify(&self, pair: MessageEnds<'a>) -> Verdict<RootExchange<'a>> {
        let (facts, hub) = (self.facts, pair.hub);
        if !self.agree(pair, MessageArgument::Datatype) {
            return refuse(Rule::DifferentLayout, "the two ends may use different datatypes", pair.leaf.span);
        }
        let is_fixed = facts.is_invariant(hub.part(MessageArgument::Buffer), self.statement);
        let is_temporary = is_fixed
            || facts.addressed(hub.part(MessageArgument::Buffer)).and_then(|it| facts.as_variable(it)).is_some();
        let consumer = if is_temporary && !hub.sends() { Consumer::of(facts, hub)? } else { None };
        let mut memory = consumer.as_ref().map_or_else(|| hub.data(facts), |it| facts.flow.objects(it.target));
        let is_even = self.agree(pair, MessageArgument::Count);
        let movement = match &consumer {
            Some(consumer @ Consumer { op: Some(op), .. }) if is_even => {
                Movement::Reduce(*op, facts.total(consumer, self.statement)?)
            }
            Some(Consumer { op: None, target, start, point, .. }) if is_even => {
                self.even(hub, (*target).into(), *start, *point)?
            }
            None if is_even
                && hub.sends()
                && let Some((source, point)) = self.copied_from(hub) =>
            {
                memory = facts.flow.objects(source);
                self.even(hub, source.into(), facts.address(source, point), point)?
            }
            None if is_even && is_fixed && hub.sends() => facts.check_writable(hub).map(|()| Movement::Broadcast)?,
            None if !is_temporary => {
                let even = self.even(
                    hub,
                    hub.part(MessageArgument::Buffer).into(),
                    hub.value(facts, MessageArgument::Buffer),
                    hub.point(),
                );
                even.ok().filter(|_| is_even).map_or_else(|| self.uneven(pair), Ok)?
            }
            _ if is_even => {
                return refuse(Rule::NotACollective, "each message overwrites the last, or is made anew", hub.span);
            }
            _ => return different_counts(pair),
        };
        Ok(RootExchange { pair, movement, consumer, memory })
    }

    /// Whether an argument has one value, at both ends and for every peer.
    fn agree(&self, pair: MessageEnds, part: MessageArgument) -> bool {
        let [ours, theirs] = [pair.hub, pair.leaf].map(|site| site.value(self.facts, part));
        let mut excused = 0;
        let unshared = self.facts.rewritten(theirs, &mut |part| {
            excused += 1;
            self.was_broadcast(part, pair).then(|| self.facts.placeholder(excused, part))
        });
        let same_before = self.facts.equals(ours, theirs) && self.window.is_shared(self.facts, unshared);
        let mut sent = self.broadcasts.iter().filter(|earlier| self.was_sent(**earlier, pair, ours, theirs));
        (same_before || sent.next().is_some()) && self.facts.is_invariant(pair.hub.part(part), self.statement)
    }

    fn last_write(&self, term: Term, site: MpiSite) -> Option<InstructionId> {
        let variable = self.facts.variable_read(term)?;
        let reaching = self.facts.reaching(self.facts.place_of(variable)?, site.point(), 1)?;
        let is_only = reaching.others.is_empty() && !reaching.from_entry && reaching.definitions.len() == 1;
        is_only.then(|| reaching.definitions[0])
    }

    /// Whether both ends hold the variable from one `MPI_Bcast` of the window.
    fn was_broadcast(&self, variable: Term, pair: MessageEnds) -> bool {
        let writes =
            [pair.hub, pair.leaf].map(|site| self.last_write(variable, site).and_then(|id| self.window.site(id)));
        let [Some(ours), Some(theirs)] = writes else { return false };
        let turn = |run: &super::replay::ReplayedRun, rank, site: MpiSite| {
            run.collectives(rank).position(|(_, it)| it == site.id)
        };
        let is_one_call = self.window.runs.iter().all(|run| {
            let mut turns = (0..run.size()).flat_map(|rank| [turn(run, rank, ours), turn(run, rank, theirs)]).flatten();
            turns.next().is_none_or(|first| turns.all(|other| other == first))
        });
        let is_once = [ours, theirs].iter().all(|site| {
            let mut inner = self
                .facts
                .around(site.id)
                .take_while(|&it| Some(it) != self.facts.flow.parents().parent(self.window.statements[0]));
            matches!(site.known.kind, Kind::Collective(CollectiveOp::Broadcast, _, Completion::Blocking))
                && inner.all(|it| self.facts.as_loop(it).is_none())
        });
        is_one_call && is_once
    }

    /// Whether an earlier message of the same loop carried the root's value `ours` into the variable `theirs`.
    fn was_sent(&self, earlier: MessageEnds, pair: MessageEnds, ours: Term, theirs: Term) -> bool {
        let facts = self.facts;
        let sent = facts
            .addressed(earlier.hub.part(MessageArgument::Buffer))
            .and_then(|it| facts.content(it, pair.hub.point()));
        let is_int = facts.is_named(earlier.hub.value(facts, MessageArgument::Datatype), "MPI_INT")
            && facts.constant(earlier.hub.value(facts, MessageArgument::Count)) == Some(1);
        is_int && sent == Some(ours) && self.last_write(theirs, pair.leaf) == Some(earlier.leaf.id)
    }

    /// The element that the loop copies into a variable in order to send it.
    fn copied_from(&self, hub: MpiSite) -> Option<(PlaceId, Point)> {
        let facts = self.facts;
        let temporary = facts.addressed(hub.part(MessageArgument::Buffer))?;
        let id = self.last_write(facts.value_of(facts.as_variable(temporary)?), hub)?;
        let InstructionKind::Assign { value, .. } = facts.program[id].kind else { return None };
        let ExprKind::Load(source) = facts.program[value].kind else { return None };
        let point = CfgNode::Instruction(id);
        let is_in_turn = facts.around(id).any(|it| it == self.repeated)
            && facts.is_unchanged_since(facts.address(source, point), temporary, hub.point());
        is_in_turn.then_some((source, point))
    }

    fn even(&self, hub: MpiSite, node: DataNode, address: Term, point: Point) -> Verdict<Movement> {
        let facts = self.facts;
        let base = hub.element(facts).and_then(|element| {
            let block = facts.times(hub.value(facts, MessageArgument::Count), facts.number(element.bytes.into()));
            facts.base(
                node,
                facts.minus(address, facts.times(hub.value(facts, MessageArgument::Peer), block)),
                point,
                self.statement,
            )
        });
        base.map_or_else(|| out_of_order(hub), |base| Ok(Movement::Blocks(base)))
    }

    fn uneven(&self, pair: MessageEnds) -> Verdict<Movement> {
        let (facts, hub) = (self.facts, pair.hub);
        let indexed =
            hub.element(facts).and_then(|it| facts.indexed(hub.part(MessageArgument::Buffer).into(), it.bytes));
        let indexed = indexed.filter(|_| {
            !matches!(
                facts.program[facts.program.unconverted(hub.part(MessageArgument::Buffer))].kind,
                ExprKind::Load(_)
            )
        });
        let (Some((base, index)), Some(counter)) = (indexed, facts.counter(self.repeated)) else {
            return out_of_order(hub);
        };
        let (counter, peer) = (facts.value_of(counter.variable), hub.value(facts, MessageArgument::Peer));
        let (Some(shift), true) =
            (facts.constant(facts.minus(peer, counter)), facts.is_invariant(base, self.statement))
        else {
            return out_of_order(hub);
        };
        let [tables, leaf_tables] = [hub, pair.leaf].map(|site| Tables { facts, window: self.window, user: site.id });
        let (count, start) = (hub.value(facts, MessageArgument::Count), facts.term(index, hub.point()));
        let theirs = pair.leaf.value(facts, MessageArgument::Count);
        let (rank, ours) = (self.window.own(facts, Query::Rank), tables.expanded(count));
        let expected = facts.substituted(ours, counter, facts.shifted(rank, -shift));
        let is_alike = self.window.is_shared(facts, facts.apart_from(expected, rank)) && !facts.has_rank(ours);
        if !(is_alike && facts.equals(expected, leaf_tables.expanded(theirs)))
            && tables.gathered(count, peer) != Some(theirs)
        {
            return different_counts(pair);
        }
        if !self.are_disjoint(&tables, hub, counter, start, ours) {
            return refuse(
                Rule::OverlappingBlocks,
                "the blocks of two ranks may overlap, which a collective does not allow",
                hub.span,
            );
        }
        let table = |expr: ExprId| {
            let (base, index) = facts.indexed(expr.into(), 4)?;
            let entry = facts.term(expr, hub.point());
            let is_entry = facts.address_read(entry).is_some()
                && facts.sort(entry).is_signed()
                && facts.equals(facts.term(index, hub.point()), peer);
            (is_entry && tables.is_full(entry) && facts.is_invariant(base, self.statement)).then_some(base)
        };
        Ok(Movement::Uneven {
            base,
            index,
            tables: table(hub.part(MessageArgument::Count)).zip(table(index)).map(<[DataNode; 2]>::from),
        })
    }

    /// Whether each block ends where the next one starts, or before.
    fn are_disjoint(&self, tables: &Tables, hub: MpiSite, counter: Term, start: Term, count: Term) -> bool {
        let facts = self.facts;
        let has_room = |growth| facts.constant(facts.minus(growth, count)).is_some_and(|gap| gap >= 0);
        let is_steady =
            |term| facts.is_unchanged(facts.apart_from(term, counter), facts.program.instructions_in(self.repeated));
        if let Some(offset) = facts.variable_read(start)
            && start != counter
            && let Some((id, added)) = facts.increment(self.repeated, offset)
        {
            let mut own = facts.around(id).take_while(|&it| facts.is_straight(it));
            let follows = own.any(|it| followers(facts, hub.id).contains(&it));
            let counted_last = facts.counter_in_step(self.repeated).is_some();
            return follows && counted_last && is_steady(count) && has_room(tables.expanded(added));
        }
        let expanded = tables.expanded(start);
        let step = facts.minus(facts.substituted(expanded, counter, facts.shifted(counter, 1)), expanded);
        is_steady(start) && is_steady(count) && (has_room(step) || tables.growth(start).is_some_and(has_room))
    }
}

fn different_counts<T>(pair: MessageEnds) -> Verdict<T> {
    refuse(Rule::DifferentLayout, "the two ends may give different counts", pair.leaf.span)
}

fn out_of_order<T>(hub: MpiSite) -> Verdict<T> {
    refuse(Rule::DifferentLayout, "the blocks do not lie in one array in the order of the ranks", hub.span)
}
