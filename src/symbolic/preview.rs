//! The sends of some statements, in terms of what the program holds just before the first of them.
//!
//! Computing a term early must not fault where the program would not. It cannot if the program is sure to compute the
//! same term later, which a send's guard ensures. Where a condition had to be dropped from the guard, or the program
//! may end first, the term must be harmless in any state.

use rustc_hash::FxHashMap;

use super::endings;
use super::machine::{PathTest, SymbolicMachine, SymbolicState};
use super::outline::{self, Item};
use super::scope::NameScope;
use super::term::{Query, Term, TermNode, Terms};
use super::text::Writer;
use crate::flow::Flow;
use crate::ir::{BinaryOp, InstructionId, RegionId, Span, VariableId};

pub struct Preview<'a> {
    machine: SymbolicMachine<'a>,
    scope: NameScope<'a>,
    /// After the statements that have been executed.
    state: Option<SymbolicState>,
    /// How many items there were after each of them.
    ends: Vec<usize>,
}

/// Why a send's peers cannot be written.
#[derive(Clone, Debug)]
pub struct PreviewObstacle {
    pub reason: String,
    pub blocker: Option<Span>,
}

impl<'a> Preview<'a> {
    /// `statements` follow each other, from the scope's own. With `keeps_calls`, terms may call the program's functions.
    pub fn new(flow: &'a Flow<'a>, scope: NameScope<'a>, statements: &'a [RegionId], keeps_calls: bool) -> Preview<'a> {
        let mut machine = SymbolicMachine::new(flow, flow.parents().function(scope.statement), Some(scope));
        (machine.keeps_calls, machine.statements) = (keeps_calls, statements);
        Preview { machine, scope, state: Some(SymbolicState::default()), ends: Vec::new() }
    }

    /// Executes those of the first `count` statements that have not been. All else speaks of the executed ones.
    pub fn execute(&mut self, count: usize) {
        for &statement in self.machine.statements[..count].iter().skip(self.ends.len()) {
            self.state = self.machine.region(statement, self.state.take());
            self.ends.push(self.machine.items.len());
        }
    }

    /// As [`Preview::execute`], but it may skip very heavy calls that are on no path which `is_needed` accepts. True if it
    /// has: the preview is then good only for finding obstacles.
    pub fn execute_abridged(&mut self, count: usize, is_needed: PathTest<'a>) -> bool {
        self.machine.is_needed = Some(is_needed);
        self.execute(count);
        self.machine.is_needed = None;
        !self.machine.abridged.is_empty()
    }

    /// Whether an obstacle is a write other than by a skipped call.
    pub fn is_real(&self, obstacle: &PreviewObstacle) -> bool {
        obstacle.blocker.is_some_and(|span| span != Span::default() && !self.machine.abridged.contains(&span))
    }

    /// If not, a preview without `keeps_calls` is the same.
    pub fn has_kept_calls(&self) -> bool {
        self.machine.has_kept_call
    }

    /// Why [`Preview::sends`] will fail for the executed statements, and for any more. It leaves no trace in the terms.
    pub fn lasting_obstacle(
        &mut self,
        is_wanted: &dyn Fn(&[InstructionId]) -> bool,
        listed: usize,
        repeats_checks: bool,
    ) -> Option<PreviewObstacle> {
        // Later statements decide which calls stand for a persistent send.
        let mut is_settled = true;
        outline::each_send(&self.machine.items, &mut |send| {
            is_settled &= send.prepared_as.or(send.started_as).is_none()
        });
        let store = is_settled.then(|| self.machine.terms.store.clone())?;
        let obstacle = self.sends(self.ends.len(), is_wanted, listed, repeats_checks).err();
        self.machine.terms.store = store;
        obstacle
    }

    pub fn terms(&mut self) -> &mut Terms<'a> {
        &mut self.machine.terms
    }

    pub fn scope(&self) -> NameScope<'a> {
        self.scope
    }

    /// Whether the program may end inside a loop.
    pub fn has_checks_in_loops(&self) -> bool {
        self.machine.items.iter().any(|item| matches!(item, Item::Loop(_)) && endings::first(item).is_some())
    }

    /// The program's variables for the rank and the size, where it has some.
    pub fn holders(&self) -> FxHashMap<Term, VariableId> {
        self.machine.holders.clone()
    }

    /// The sends of the first `count` statements whose paths `is_wanted` accepts, all of them writable and safe.
    /// Loops of up to `listed` constant turns become lists. With `repeats_checks`, loops keep the checks that may end
    /// the program.
    pub fn sends(
        &mut self,
        count: usize,
        is_wanted: &dyn Fn(&[InstructionId]) -> bool,
        listed: usize,
        repeats_checks: bool,
    ) -> Result<Vec<Item>, PreviewObstacle> {
        let mut items = self.machine.items[..self.ends[count - 1]].to_vec();
        self.machine.settle_persistent(&mut items);
        outline::retain_sends(&mut items, &|send| is_wanted(&send.path));
        let (scope, flow, terms) = (self.scope, self.machine.flow, &mut self.machine.terms);
        let (mut checks, mut ends_at, mut sends) = (Vec::new(), None, Vec::new());
        for mut item in items {
            match &item {
                Item::Abort(guard, _) if ends_at.is_none() && guard.iter().all(|&it| terms.is_writable(it, scope)) => {
                    let ends = terms.all(guard);
                    checks.push(terms.not(ends));
                    continue;
                }
                _ => endings::mark(terms, repeats_checks.then_some(scope), &mut item, &mut ends_at),
            }
            for mut gathered in outline::gather(terms, vec![item], Some(scope), listed) {
                check(terms, (flow, scope), &mut gathered, &[], &[])?;
                let parts = outline::terms_of(std::slice::from_ref(&gathered), true);
                let mut passed = Vec::new();
                let is_risky =
                    parts.into_iter().any(|term| terms.may_fault(term, &[])) || has_own_communicator(terms, &gathered);
                let is_reached = !is_risky || checks.iter().all(|&check| terms.strengthen(&mut passed, check));
                if is_reached && outline::nest(terms, &passed, &mut gathered) {
                    sends.push(gathered);
                }
            }
        }
        Ok(sends)
    }
}

fn has_own_communicator(terms: &Terms, item: &Item) -> bool {
    let mut found = false;
    outline::each_send(std::slice::from_ref(item), &mut |send| found |= !terms.is_literal(send.communicator));
    found
}

/// `outer` are the terms that are computed on the way to the item, and `early` those of them that the program may never
/// compute. A volume that cannot be written becomes unknown.
fn check(
    terms: &Terms,
    (flow, scope): (&Flow, NameScope),
    item: &mut Item,
    outer: &[Term],
    early: &[Term],
) -> Result<(), PreviewObstacle> {
    let mut parts = [outer, item.guard()].concat();
    let send = match item {
        Item::Send(send) => send,
        Item::Loop(repeated) => {
            parts.extend(
                repeated
                    .stay
                    .iter()
                    .copied()
                    .chain(repeated.carried.iter().flat_map(|it| [it.symbol, it.first, it.next])),
            );
            let read_early = repeated.carried.iter().filter(|it| it.is_in_memory).map(|it| it.first);
            let early: Vec<Term> = early.iter().copied().chain(read_early).collect();
            return repeated.items.iter_mut().try_for_each(|item| check(terms, (flow, scope), item, &parts, &early));
        }
        Item::Abort(..) => return Ok(()),
    };
    parts.splice(0..0, [send.destination, send.communicator]);
    let writer = Writer { terms, scope: Some(scope), names: &FxHashMap::default() };
    if let Some(&part) = parts.iter().find(|&&part| !terms.is_writable(part, scope)) {
        return Err(unwritable(terms, scope, part));
    }
    let accessed: Vec<Term> = send.accessed.iter().filter(|it| it.1 || !send.is_speculative).map(|it| it.0).collect();
    let is_uncertain = send.is_uncertain();
    let may_be_unset = |&part: &Term| matches!(*terms.node(part), TermNode::Variable(it) if flow.is_register(it) && !flow.is_set(it, scope.statement));
    let is_unsafe = |term: Term| {
        is_uncertain && (terms.may_fault(term, &accessed) || terms.subterms([term], |_| true).iter().any(may_be_unset))
    };
    let is_foreign = !writer.is_handle(send.communicator) || (is_uncertain && !terms.is_literal(send.communicator));
    let present: Vec<Term> = send.accessed.iter().filter(|it| it.1).map(|it| it.0).collect();
    let too_early = early.iter().copied().find(|&part| terms.may_fault(part, &present));
    let risky = parts.into_iter().find(|&part| is_unsafe(part)).or(too_early);
    if let Some(part) = risky.or(is_foreign.then_some(send.communicator)) {
        let reason = format!("using `{}` any earlier might fault where the program does not", terms.describe(part));
        return Err(PreviewObstacle { reason, blocker: None });
    }
    send.settle_volume(|factor| terms.is_writable(factor, scope) && !is_unsafe(factor));
    Ok(())
}

fn unwritable(terms: &Terms, scope: NameScope, term: Term) -> PreviewObstacle {
    let inside = terms.subterms([term], |term| !terms.is_writable(term, scope));
    let source = inside.iter().find_map(|&part| match *terms.node(part) {
        TermNode::Unknown(symbol) | TermNode::Load(Some(symbol), _) | TermNode::Fresh(symbol) => {
            Some(terms.origin(symbol).span)
        }
        _ => None,
    });
    match (source, inside.last()) {
        (None, Some(&part)) => {
            PreviewObstacle { reason: format!("`{}` cannot be written there", terms.describe(part)), blocker: None }
        }
        _ => PreviewObstacle { reason: "its peer depends on a value that is set only later".into(), blocker: source },
    }
}

impl Terms<'_> {
    /// Whether computing a term could fault in some state in which the records at `accessed` exist.
    pub fn may_fault(&self, term: Term, accessed: &[Term]) -> bool {
        let parts = self.subterms([term], |part| !accessed.contains(&part));
        parts.into_iter().any(|part| match *self.node(part) {
            TermNode::Binary(BinaryOp::Divide | BinaryOp::Remainder, _, divisor) => {
                let range = self.range(divisor);
                self.sort(part).is_int() && range.low <= 0 && range.high >= -1
            }
            TermNode::Element(array, index) => {
                self.length(array).is_none_or(|it| self.range(index).low < 0 || self.range(index).high >= it)
            }
            TermNode::Query(Query::Shift | Query::CartRank, _) | TermNode::Pointee(..) | TermNode::Call(_) => true,
            TermNode::Query(_, ref operands) => !self.is_literal(operands[0]),
            _ => false,
        })
    }
}
