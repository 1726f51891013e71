//! Arrays with an entry for each rank, such as counts and displacements: what entry `p` holds, as a term in `p`.

use super::combine::followers;
use super::facts::Facts;
use super::site::Site;
use super::term::{Head, Term};
use super::window::Window;
use crate::ir::*;
use crate::mpi::{CollectiveOp, Completion, Form, Kind, Role};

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

    fn fill(&self, entry: &Term) -> Option<Fill> {
        let (facts, Head::Load(width)) = (self.facts, &entry.head) else { return None };
        let is_in_loop =
            |&id: &InstructionId| facts.around(id).any(|it| facts.range(it).is_some() && self.since(it).is_some());
        let mut givers = facts.givers(facts.place_read(entry)?);
        givers.retain(|&id| !matches!(facts.program[id].kind, InstructionKind::Zero(_)));
        let (in_loops, others): (Vec<_>, Vec<_>) = givers.into_iter().partition(is_in_loop);
        let [instruction] = in_loops[..] else { return None };
        let InstructionKind::Assign { place, value } = facts.program[instruction].kind else { return None };
        let region = facts.around(instruction).find(|&it| !facts.is_straight(it))?;
        let ((counter, first, bound), point) = (facts.range(region)?, CfgNode::Instruction(instruction));
        let (address, bytes) = (facts.address(place, point), Term::int(width.bytes.into()));
        let base = address.minus(&counter.times(&bytes)).simplified();
        let offset = entry.operands[0].minus(&base).simplified();
        let turn = offset.parts().find(|part| part.times(&bytes).equals(&offset))?.clone();
        let sets_first = |&id: &InstructionId| {
            let is_earlier = facts.program[id].span < facts.program[region].span
                && facts.around(id).next().and_then(|it| self.since(it)).is_some();
            is_earlier
                && facts.program[id]
                    .outputs()
                    .iter()
                    .any(|&it| facts.address(it, CfgNode::Instruction(id)).equals(&base))
        };
        let skips_first = first.constant().filter(|first| (0..=1).contains(first))? == 1;
        let is_whole = bound.equals(&self.window.own(Head::Size))
            && others.iter().all(sets_first)
            && others.len() >= usize::from(skips_first);
        let later = facts.program.instructions_in(region).chain(self.since(region)?);
        (is_whole && facts.is_unchanged(&base, later) && facts.width(facts.program[place].ty) == Some(*width))
            .then(|| Fill { region, instruction, counter, turn, address, value: facts.term(value, point), skips_first })
    }

    /// `term`, a value in one turn of a fill, for another turn. `None` if what it reads may have changed.
    fn in_turn(&self, fill: &Fill, term: &Term, turn: &Term, depth: u32) -> Option<Term> {
        let term = self.expanded_within(term, depth.checked_sub(1)?);
        let later: Vec<_> = self.facts.program.instructions_in(fill.region).chain(self.since(fill.region)?).collect();
        let is_stable = term.parts().filter(|part| part.is_state() && **part != fill.counter).all(|part| {
            self.facts.place_read(part).is_some_and(|place| later.iter().all(|&id| !self.facts.may_write(id, place)))
        });
        is_stable.then(|| self.facts.substituted(&term, &fill.counter, turn))
    }

    fn expanded_within(&self, term: &Term, depth: u32) -> Term {
        term.rewritten(&mut |part| {
            let fill = self.fill(part).filter(|fill| !fill.skips_first)?;
            self.in_turn(&fill, &fill.value, &fill.turn, depth)
        })
    }

    /// The term with each entry replaced by what was stored there, where that can be told.
    pub fn expanded(&self, term: &Term) -> Term {
        self.expanded_within(term, DEEPEST)
    }

    /// Whether every rank's entry of this table is set.
    pub fn is_full(&self, entry: &Term) -> bool {
        self.fill(entry).is_some() || self.gathered(entry, &entry.operands[0]).is_some()
    }

    /// How much larger the next entry is, in a table of running totals.
    pub fn growth(&self, entry: &Term) -> Option<Term> {
        let (facts, fill) = (self.facts, self.fill(entry)?);
        if let Head::Variable(total) = fill.value.head {
            let (id, added) = facts.increment(fill.region, total)?;
            let follows = followers(facts, fill.instruction)
                .iter()
                .any(|&it| facts.around(id).take_while(|&it| facts.is_straight(it)).any(|own| own == it));
            return self.in_turn(&fill, &added, &fill.turn, DEEPEST).filter(|_| follows && !fill.skips_first);
        }
        let value = match (&fill.value.head, &fill.value.operands[..]) {
            (Head::Select, [condition, then, otherwise]) => {
                if is_zero_test(condition, &fill.counter)? {
                    otherwise
                } else {
                    then
                }
            }
            _ => &fill.value,
        };
        let earlier = fill.address.replaced(&fill.counter, &fill.counter.minus(&Term::int(1)));
        let previous = value.parts().find(|part| part.head == entry.head && part.operands[0].equals(&earlier))?;
        let (Head::Binary(BinaryOp::Add, _), [left, right]) = (&value.head, &value.operands[..]) else { return None };
        let added = if left == previous { right } else { Some(left).filter(|_| right == previous)? };
        self.in_turn(&fill, added, &fill.turn.plus(&Term::int(1)), DEEPEST)
    }

    /// What the rank `index` gave for this entry, in its own terms, if one `MPI_Gather` or `MPI_Allgather` set the table.
    pub fn gathered(&self, entry: &Term, index: &Term) -> Option<Term> {
        let (facts, Head::Load(width)) = (self.facts, &entry.head) else { return None };
        let [id] = facts.givers(facts.place_read(entry)?)[..] else { return None };
        let site = Site::at(facts.program, id).filter(|site| {
            matches!(
                site.known.kind,
                Kind::Collective(CollectiveOp::Gather | CollectiveOp::Allgather, Form::Plain, Completion::Blocking)
            )
        })?;
        let term = |role| site.term(facts, role);
        let (table, sent) = (term(Role::ReceiveBuffer)?, facts.addressed(site.argument(Role::SendBuffer)?)?);
        let is_entry =
            *index == entry.operands[0] || table.plus(&index.times(&Term::int(4))).equals(&entry.operands[0]);
        let is_one_int = term(Role::SendCount)?.constant() == Some(1)
            && term(Role::SendType)?.is_named("MPI_INT")
            && width.bytes == 4;
        let (value, later) = (facts.content(sent, site.point())?, self.since(facts.around(id).next()?)?);
        let is_current = facts.is_unchanged(&value.plus(&table), later);
        (is_entry && is_one_int && is_current && term(Role::Communicator)? == self.window.skeleton.communicator)
            .then_some(value)
    }
}

/// Whether a condition is true just when the counter, which is not negative, is zero; or false just then.
fn is_zero_test(condition: &Term, counter: &Term) -> Option<bool> {
    match (&condition.head, &condition.operands[..]) {
        _ if condition == counter => Some(false),
        (Head::Binary(op, _), [left, right]) if left == counter && right.constant() == Some(0) => match op {
            BinaryOp::Equal => Some(true),
            BinaryOp::NotEqual | BinaryOp::Greater => Some(false),
            _ => None,
        },
        _ => None,
    }
}
