//! The [`Term`] of an expression at a point of the program.
//!
//! A variable is replaced by its definition only where that still holds: every write that reaches the point gives
//! the same term, and nothing that the term reads has changed since. MPI calls are taken to succeed, which the pass
//! checks first.

use super::facts::Facts;
use super::term::{Head, Term, Width};
use crate::flow::{Callee, CountedLoop, Point, Sameness, libc_callee, mpi_callee};
use crate::ir::*;
use crate::mpi::{Answer, Kind, LibcEffects};

/// A definition with more parts than this is not followed.
const LARGEST_TERM: usize = 120;
/// Nor is a chain of more definitions than this.
const DEEPEST_CHAIN: u32 = 40;
/// Nor is a variable that more writes than this may have given its value.
const MOST_WRITES: usize = 32;

impl Facts<'_> {
    pub fn width(&self, ty: TypeId) -> Option<Width> {
        match self.program.types[ty] {
            Type::Int { bytes: bytes @ ..=8, signed } => Some(Width { bytes, signed }),
            Type::Pointer(_) => Some(Width::ADDRESS),
            _ => None,
        }
    }

    pub fn term(&self, expr: ExprId, point: Point) -> Term {
        self.term_within(expr, point, DEEPEST_CHAIN)
    }

    fn term_within(&self, expr: ExprId, point: Point, depth: u32) -> Term {
        let program = self.program;
        let (term, width) = (|it| self.term_within(it, point, depth), |it: ExprId| self.width(program[it].ty));
        let made = width(expr).and_then(|own| {
            Some(match program[expr].kind {
                ExprKind::Int { name: Some(ref name), .. } if name.starts_with("MPI_") && &**name != "MPI_SUCCESS" => {
                    Head::Named(name.clone()).into()
                }
                ExprKind::Int { value, .. } => Term::int(value),
                ExprKind::Load(place) => self.content_within(place, point, depth)?,
                ExprKind::Address(place) => self.address_within(place, point, depth),
                ExprKind::Unary(op, operand) => Term::new(Head::Unary(op, width(operand)?), [term(operand)]),
                ExprKind::Binary(op, left, right) => {
                    Term::new(Head::Binary(op, width(left)?), [term(left), term(right)])
                }
                ExprKind::Convert(operand) => match term(operand) {
                    inner if width(operand)? == own || matches!(inner.head, Head::Named(_)) => inner,
                    inner => Term::new(Head::Convert(own), [inner]),
                },
                ExprKind::Select { condition, then, otherwise } => {
                    Term::new(Head::Select, [term(condition), term(then), term(otherwise)])
                }
                ExprKind::Offset { pointer, index, scale } => term(pointer).plus(&term(index).times(&term(scale))),
                _ => return None,
            })
        });
        made.unwrap_or(Head::Opaque(expr).into())
    }

    pub fn address(&self, place: PlaceId, point: Point) -> Term {
        self.address_within(place, point, DEEPEST_CHAIN)
    }

    fn address_within(&self, place: PlaceId, point: Point, depth: u32) -> Term {
        let (term, address) = (|it| self.term_within(it, point, depth), |it| self.address_within(it, point, depth));
        match self.program[place].kind {
            PlaceKind::Variable(variable) => Head::Address(variable).into(),
            PlaceKind::Deref(pointer) => term(pointer),
            PlaceKind::Field { base, record, index } => {
                address(base).plus(&Term::int(self.program.types.records[record].fields[index].offset.into()))
            }
            PlaceKind::Element { base, index, scale } => address(base).plus(&term(index).times(&term(scale))),
        }
    }

    /// `None` unless the place holds a plain integer or pointer.
    pub fn content(&self, place: PlaceId, point: Point) -> Option<Term> {
        self.content_within(place, point, DEEPEST_CHAIN)
    }

    fn content_within(&self, place: PlaceId, point: Point, depth: u32) -> Option<Term> {
        let width = self.width(self.program[place].ty).filter(|_| !self.program[place].volatile)?;
        let depth = depth.checked_sub(1)?;
        match self.program[place].kind {
            PlaceKind::Variable(variable) => return Some(self.variable(variable, place, point, depth)),
            PlaceKind::Field { record, index, .. }
                if self.program.types.records[record].fields[index].bits.is_some() =>
            {
                return None;
            }
            PlaceKind::Field { .. } if depth >= DEEPEST_CHAIN / 2 => {
                if let Some(value) = self.settled(place, point, depth / 2) {
                    return Some(value);
                }
            }
            _ => {}
        }
        let load = Term::new(Head::Load(width), [self.address_within(place, point, depth)]);
        self.loaded_places.borrow_mut().insert(load.simplified(), place);
        Some(load)
    }

    fn variable(&self, variable: VariableId, place: PlaceId, point: Point, depth: u32) -> Term {
        if let Some(known) = self.values.borrow().get(&(variable, point)) {
            return known.clone();
        }
        let itself = Term::from(Head::Variable(variable));
        self.values.borrow_mut().insert((variable, point), itself.clone());
        let value = self.defined(variable, place, point, depth).unwrap_or(itself);
        self.values.borrow_mut().insert((variable, point), value.clone());
        value
    }

    fn defined(&self, variable: VariableId, place: PlaceId, point: Point, depth: u32) -> Option<Term> {
        let (reaching, parameter) = (self.reaching(place, point, MOST_WRITES)?, self.as_parameter(variable));
        if parameter.is_none() && (reaching.from_entry || !reaching.others.is_empty()) {
            return self.settled(place, point, depth);
        }
        let written = reaching.definitions.iter().map(|&id| self.stored(id, place, depth));
        let passed =
            parameter.filter(|_| reaching.from_entry).map(|(function, index)| self.passed(function, index, depth));
        let value = the_one(written.chain(passed))?;
        let is_usable = reaching.others.is_empty() && !reaching.may_be_unset && value.parts().count() <= LARGEST_TERM;
        (is_usable && self.is_unchanged_since(&value, place, point)).then_some(value)
    }

    /// The place that a variable or a load reads.
    pub fn place_read(&self, term: &Term) -> Option<PlaceId> {
        match term.head {
            Head::Variable(variable) => self.place_of(variable),
            _ => self.loaded_places.borrow().get(&term.simplified()).copied(),
        }
    }

    fn places_read(&self, term: &Term) -> Option<Vec<PlaceId>> {
        term.parts().filter(|it| it.is_state()).map(|it| self.place_read(it)).collect()
    }

    pub fn is_unchanged(&self, term: &Term, by: impl IntoIterator<Item = InstructionId>) -> bool {
        let Some(places) = self.places_read(term) else { return false };
        by.into_iter().all(|id| places.iter().all(|&place| !self.may_write(id, place)))
    }

    /// Whether the term means the same at the point as where `variable` was set.
    pub fn is_unchanged_since(&self, term: &Term, variable: PlaceId, point: Point) -> bool {
        self.places_read(term).is_some_and(|places| self.are_kept_since(&places, variable, point))
    }

    /// The value that an instruction stores in `place`, which it is known to write.
    fn stored(&self, id: InstructionId, place: PlaceId, depth: u32) -> Option<Term> {
        let (program, point) = (self.program, CfgNode::Instruction(id));
        let call = match &program[id].kind {
            InstructionKind::Assign { place: target, value } if program[*target].ty == program[place].ty => {
                return Some(self.term_within(*value, point, depth));
            }
            InstructionKind::Call(call) => call,
            _ => return None,
        };
        let is_result = call.result.is_some_and(|result| self.flow.objects(result).overlaps(&self.flow.objects(place)));
        match Callee::of(program, program.direct_callee(call)?) {
            Callee::Mpi(known) if is_result => (!known.kind.is_local()).then(|| Term::int(0)),
            Callee::Mpi(known) => {
                let head = match known.answer()? {
                    Answer::Rank => Head::Rank,
                    Answer::Size => Head::Size,
                    _ => return None,
                };
                Some(Term::new(head, [self.term_within(*call.arguments.first()?, point, depth)]))
            }
            Callee::Defined(definition) if is_result => {
                let returns = program.regions_in(definition.root).filter_map(|region| match program[region].kind {
                    RegionKind::Return(value) => {
                        Some(value.map(|it| self.term_within(it, CfgNode::Enter(region), depth)))
                    }
                    _ => None,
                });
                the_one(returns).filter(|value| self.is_timeless(value))
            }
            _ => None,
        }
    }

    /// What every caller passes, in terms of the other parameters where it passes those too.
    fn passed(&self, function: FunctionId, index: usize, depth: u32) -> Option<Term> {
        let parameters = &self.program[function].definition()?.parameters;
        the_one(self.flow.all_callers(function)?.iter().map(|&id| {
            let call = self.program[id].call().filter(|&call| self.program.direct_callee(call) == Some(function))?;
            let argument = |index: usize| {
                let expr = *call
                    .arguments
                    .get(index)
                    .filter(|&&it| self.program[it].ty == self.program[parameters[index]].ty)?;
                Some(self.term_within(expr, CfgNode::Instruction(id), depth))
            };
            let mut is_expressible = true;
            let value = argument(index)?.rewritten(&mut |part| {
                if !part.is_state() || self.is_timeless(part) {
                    return None;
                }
                let same = (0..parameters.len()).find(|&other| argument(other).as_ref() == Some(part));
                is_expressible &= same.is_some();
                same.map(|other| Head::Variable(parameters[other]).into())
            });
            (is_expressible && !value.has(|head| matches!(head, Head::Address(_)))).then_some(value)
        }))
    }

    /// The writes that give memory a value: not those that declare or free it.
    pub fn givers(&self, place: PlaceId) -> Vec<InstructionId> {
        let frees = |call: &Call| {
            libc_callee(self.program, call).is_some_and(LibcEffects::frees)
                || mpi_callee(self.program, call).is_some_and(|it| it.kind == Kind::FreeCommunicator)
        };
        let mut writers = self.flow.writers(&self.flow.objects(place));
        writers.retain(|&id| {
            !matches!(self.program[id].kind, InstructionKind::Declare { .. })
                && !self.program[id].call().is_some_and(frees)
        });
        writers
    }

    /// Whether the term means the same in any function, at any time at which it can be used.
    fn is_timeless(&self, term: &Term) -> bool {
        term.parts().all(|part| match part.head {
            Head::Variable(variable) if matches!(self.program[variable].storage, Storage::Static { .. }) => {
                let is_in_code = |&id: &InstructionId| self.flow.parents().block(id).is_some();
                let mut givers = self.place_of(variable).map(|place| self.givers(place)).unwrap_or_default();
                givers.retain(is_in_code);
                let creates = |id: InstructionId| {
                    self.program[id]
                        .call()
                        .and_then(|call| mpi_callee(self.program, call))
                        .is_some_and(|it| it.kind == Kind::NewCommunicator)
                };
                matches!(givers[..], [only] if creates(only) && self.runs_exactly_once(only))
            }
            Head::Address(_) => false,
            _ => !part.is_state(),
        })
    }

    /// The one value that a variable or field is ever given, by writes of which one is sure to precede the point.
    /// A constant that it holds until the program asks for its rank or size does not count.
    fn settled(&self, place: PlaceId, point: Point, depth: u32) -> Option<Term> {
        let is_passed = |variable| self.as_parameter(variable).is_some();
        if self.program.root_variable(place).is_some_and(is_passed) {
            return None;
        }
        let (initial, later): (Vec<_>, Vec<_>) =
            self.givers(place).into_iter().partition(|&id| self.is_initialiser(id));
        let values = if later.is_empty() { &initial } else { &later };
        let value =
            the_one(values.iter().map(|&id| self.stored(id, place, depth))).filter(|it| self.is_timeless(it))?;
        let is_given = match later[..] {
            [] => self.as_variable(place).is_some() && initial.len() == 1,
            _ => {
                // Of several structs, one may keep its zero. A rank, a size or a handle is of no use as that.
                let is_sure = |id: InstructionId| match self.program[id].kind {
                    InstructionKind::Assign { place: target, .. } if self.as_variable(place).is_some() => {
                        self.as_variable(target) == self.as_variable(place)
                    }
                    _ => {
                        !self.is_indexed(place)
                            && value.has(|it| matches!(it, Head::Rank | Head::Size | Head::Named(_)))
                    }
                };
                later.iter().any(|&id| is_sure(id) && self.runs_exactly_once(id) && !self.may_precede(point, id))
            }
        };
        is_given.then_some(value)
    }

    fn is_initialiser(&self, id: InstructionId) -> bool {
        let Some(block) = self.flow.parents().block(id) else { return true };
        let statement = self.flow.parents().statement(self.program, block);
        let is_constant = match self.program[id].kind {
            InstructionKind::Assign { value, .. } => self.program.loads(value).next().is_none(),
            InstructionKind::Zero(_) => true,
            _ => false,
        };
        is_constant && statement.is_some_and(|it| self.program[it].statement == Some(Statement::Declaration))
    }

    /// Whether all that a term reads is the same on every rank. Ranks and sizes in it are the caller's concern.
    fn reads_alike(&self, term: &Term, communicator: &Term, point: Point) -> bool {
        let is_chosen = communicator.has(|head| {
            matches!(head, Head::Select | Head::Unary(..)) || matches!(head, Head::Binary(op, _) if op.is_comparison())
        });
        term.parts().filter(|part| part.is_state()).all(|part| {
            let need = if !is_chosen && communicator.parts().any(|it| it == part) {
                Sameness::Handle
            } else {
                Sameness::Decision
            };
            self.place_read(part).is_some_and(|it| self.holds_same_on_all_ranks(it, point, need).is_ok())
        })
    }

    /// Whether a term is the same on all members of `communicator`, and stays so through these instructions.
    pub fn is_shared(&self, term: &Term, communicator: &Term, point: Point, through: &[InstructionId]) -> bool {
        let is_common = |part: &Term| match part.head {
            Head::Rank => false,
            Head::Size => part.operands[0] == *communicator || part.operands[0].is_named("MPI_COMM_WORLD"),
            _ => true,
        };
        term.parts().all(is_common)
            && self.is_unchanged(term, through.iter().copied())
            && self.reads_alike(term, communicator, point)
    }

    /// The one instruction of a region that changes a variable, if it adds something to it, and what it adds.
    pub fn increment(&self, region: RegionId, variable: VariableId) -> Option<(InstructionId, Term)> {
        let (id, old) = (self.only_setter(region, variable)?, Term::from(Head::Variable(variable)));
        let added = self.stored(id, self.place_of(variable)?, DEEPEST_CHAIN)?.minus(&old).simplified();
        (!added.has(|head| *head == old.head)).then_some((id, added))
    }

    /// The counter, its first value and its bound, if the loop is `for (i = first; i < bound; i++)` and runs to its end.
    pub fn range(&self, region: RegionId) -> Option<(Term, Term, Term)> {
        let CountedLoop { counter, bound, is_inclusive } = self.counted_loop(region)?;
        let bound = self.term(bound, CfgNode::Decide(region));
        let bound = if is_inclusive { bound.plus(&Term::int(1)) } else { bound };
        let first = self.content(self.place_of(counter)?, CfgNode::Enter(region))?;
        self.is_unchanged(&bound, self.program.instructions_in(region)).then_some((
            Head::Variable(counter).into(),
            first,
            bound,
        ))
    }

    fn is_indexed(&self, place: PlaceId) -> bool {
        self.program.nodes(place).any(|node| match node {
            Node::Expr(expr) => matches!(self.program[expr].kind, ExprKind::Offset { .. }),
            Node::Place(place) => matches!(self.program[place].kind, PlaceKind::Element { .. }),
        })
    }
}

/// The term that all of them are. `None` if there is none, or one is missing.
fn the_one(mut terms: impl Iterator<Item = Option<Term>>) -> Option<Term> {
    let first = terms.next()??;
    terms.all(|other| other.as_ref() == Some(&first)).then_some(first)
}
