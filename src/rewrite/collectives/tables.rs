//! Arrays with an entry for each rank, such as counts and displacements: what entry `p` holds, as a term in `p`.

use super::combine::followers;
use super::facts::Facts;
use super::site::MpiSite;
use super::window::Window;
use crate::ir::*;
use crate::mpi::{CollectiveOp, Completion, Form, Kind, Role};
use crate::symbolic::{Query, Term, TermNode};

/// Tables that are made from tables are followed this far.
const DEEPEST: u32 = 3;

pub struct Tables<'a> {
    pub facts: &'a Facts<'a>,
    pub window: &'a Window<'a>,
    /// The call that uses the entries.
    pub user: InstructionId,
}

/// An assignment in a loop that sets entry `index` of a table, for each index up to the size.
struct Fill {
    region: RegionId,
    instruction: InstructionId,
    counter: Term,
    /// The value of the counter at which it sets the entry that was asked about.
    turn: Term,
    address: Term,
    value: Term,
    /// Whether the loop starts at entry 1, and leaves entry 0 to another statement.
    skips_first: bool,
}

impl Tables<'_> {
    /// The instructions from the end of a statement to the user, if the statement is sure to have run by then.
    fn since(&self, region: RegionId) -> Option<Vec<InstructionId>> {
        let (facts, parents) = (self.facts, self.facts.flow.parents());
        let users: Vec<RegionId> = facts.around(self.user).collect();
        let own = parents.ancestors(region).take_while(|it| !users.contains(it)).last()?;
        let common = parents.parent(own)?;
        let is_sure = parents.ancestors(region).skip(1).take_while(|&it| it != common).all(|it| facts.is_straight(it));
        let later: Vec<RegionId> =
            facts.program[common].children().into_iter().skip_while(|&it| it != own).skip(1).collect();
        let end = later.iter().position(|it| users.contains(it)).filter(|_| is_sure && facts.is_straight(common))?;
        Some(later[..=end].iter().flat_map(|&it| facts.program.instructions_in(it)).collect())
    }

    fn fill(&self, entry: Term) -> Option<Fill> {
        let (facts, wanted, sort) = (self.facts, self.facts.address_read(entry)?, self.facts.sort(entry));
        let is_in_loop =
            |&id: &InstructionId| facts.around(id).any(|it| facts.range(it).is_some() && self.since(it).is_some());
        let mut givers = facts.givers(facts.place_read(entry)?);
        givers.retain(|&id| !matches!(facts.program[id].kind, InstructionKind::Zero(_)));
        let (in_loops, others): (Vec<_>, Vec<_>) = givers.into_iter().partition(is_in_loop);
        let [instruction] = in_loops[..] else { return None };
        let InstructionKind::Assign { place, value } = facts.program[instruction].kind else { return None };
        let region = facts.around(instruction).find(|&it| !facts.is_straight(it))?;
        let ((counter, first, bound), point) = (facts.range(region)?, CfgNode::Instruction(instruction));
        let (address, bytes) = (facts.address(place, point), facts.number((sort.bits() / 8).into()));
        let base = facts.minus(address, facts.times(counter, bytes));
        let offset = facts.minus(wanted, base);
        let turn = facts
            .parts(offset)
            .into_iter()
            .rfind(|&part| facts.sort(part).is_int() && facts.equals(facts.times(part, bytes), offset))?;
        let sets_first = |&id: &InstructionId| {
            let is_earlier = facts.program[id].span < facts.program[region].span
                && facts.around(id).next().and_then(|it| self.since(it)).is_some();
            is_earlier
                && facts.program[id]
                    .outputs()
                    .iter()
                    .any(|&it| facts.equals(facts.address(it, CfgNode::Instruction(id)), base))
        };
        let skips_first = facts.constant(first).filter(|first| (0..=1).contains(first))? == 1;
        let is_whole = facts.equals(bound, self.window.own(facts, Query::Size))
            && others.iter().all(sets_first)
            && others.len() >= usize::from(skips_first);
        let later = facts.program.instructions_in(region).chain(self.since(region)?);
        (is_whole && facts.is_unchanged(base, later) && facts.sort_of(facts.program[place].ty) == Some(sort))
            .then(|| Fill { region, instruction, counter, turn, address, value: facts.term(value, point), skips_first })
    }

    /// `term`, a value in one turn of a fill, for another turn. `None` if what it reads may have changed.
    fn in_turn(&self, fill: &Fill, term: Term, turn: Term, depth: u32) -> Option<Term> {
        let (facts, term) = (self.facts, self.expanded_within(term, depth.checked_sub(1)?));
        let later: Vec<_> = facts.program.instructions_in(fill.region).chain(self.since(fill.region)?).collect();
        let is_stable =
            |part| facts.place_read(part).is_some_and(|place| later.iter().all(|&id| !facts.may_write(id, place)));
        facts
            .reads(term)
            .filter(|&part| part != fill.counter)
            .all(is_stable)
            .then(|| facts.substituted(term, fill.counter, turn))
    }

    fn expanded_within(&self, term: Term, depth: u32) -> Term {
        self.facts.rewritten(term, &mut |part| {
            let fill = self.fill(part).filter(|fill| !fill.skips_first)?;
            self.in_turn(&fill, fill.value, fill.turn, depth)
        })
    }

    /// The term with each entry replaced by what was stored there, where that can be told.
    pub fn expanded(&self, term: Term) -> Term {
        self.expanded_within(term, DEEPEST)
    }

    /// Whether every rank's entry of this table is set.
    pub fn is_full(&self, entry: Term) -> bool {
        self.fill(entry).is_some()
            || self.facts.address_read(entry).is_some_and(|address| self.gathered(entry, address).is_some())
    }

    /// How much larger the next entry is, in a table of running totals.
    pub fn growth(&self, entry: Term) -> Option<Term> {
        let (facts, fill) = (self.facts, self.fill(entry)?);
        if let Some(total) = facts.variable_read(fill.value) {
            let (id, added) = facts.increment(fill.region, total)?;
            let follows = followers(facts, fill.instruction)
                .iter()
                .any(|&it| facts.around(id).take_while(|&it| facts.is_straight(it)).any(|own| own == it));
            return self.in_turn(&fill, added, fill.turn, DEEPEST).filter(|_| follows && !fill.skips_first);
        }
        let value = match facts.node(fill.value) {
            TermNode::Select(condition, _, otherwise) if is_zero_test(facts, condition, fill.counter)? => otherwise,
            TermNode::Select(_, then, _) => then,
            _ => fill.value,
        };
        let earlier = facts.substituted(fill.address, fill.counter, facts.shifted(fill.counter, -1));
        let is_previous = |part| {
            facts.sort(part) == facts.sort(entry)
                && facts.address_read(part).is_some_and(|it| facts.equals(it, earlier))
        };
        let summands = facts.terms().linear(value).coefficients;
        let (previous, _) = summands.into_iter().find(|&(part, times)| times == 1 && is_previous(part))?;
        self.in_turn(&fill, facts.minus(value, previous), facts.shifted(fill.turn, 1), DEEPEST)
    }

    /// What the rank `index` gave for this entry, in its own terms, if one `MPI_Gather` or `MPI_Allgather` set the table.
    pub fn gathered(&self, entry: Term, index: Term) -> Option<Term> {
        use CollectiveOp::{Allgather, Gather};
        let (facts, address) = (self.facts, self.facts.address_read(entry)?);
        let [id] = facts.givers(facts.place_read(entry)?)[..] else { return None };
        let gathers = |site: &MpiSite| {
            matches!(site.known.kind, Kind::Collective(Gather | Allgather, Form::Plain, Completion::Blocking))
        };
        let site = MpiSite::at(facts.program, id).filter(gathers)?;
        let term = |role| site.term(facts, role);
        let (table, sent) = (term(Role::ReceiveBuffer)?, facts.addressed(site.argument(Role::SendBuffer)?)?);
        let is_entry =
            index == address || facts.equals(facts.plus(table, facts.times(index, facts.number(4))), address);
        let is_one_int = facts.constant(term(Role::SendCount)?) == Some(1)
            && facts.is_named(term(Role::SendType)?, "MPI_INT")
            && facts.sort(entry).bits() == 32;
        let (value, later) = (facts.content(sent, site.point())?, self.since(facts.around(id).next()?)?);
        let is_current = [value, table].into_iter().all(|it| facts.is_unchanged(it, later.iter().copied()));
        (is_entry && is_one_int && is_current && term(Role::Communicator)? == self.window.skeleton.communicator)
            .then_some(value)
    }
}

/// Whether a condition is true just when the counter, which is not negative, is zero; or false just then.
fn is_zero_test(facts: &Facts, condition: Term, counter: Term) -> Option<bool> {
    let TermNode::Binary(op, left, right) = facts.node(condition) else { return None };
    match op {
        _ if left != counter || facts.constant(right) != Some(0) => None,
        BinaryOp::Equal => Some(true),
        BinaryOp::NotEqual | BinaryOp::Greater => Some(false),
        _ => None,
    }
}
