//! The [`Term`] of an expression at a point of the program.
//!
//! A variable is replaced by its definition only where that still holds: every write that reaches the point gives
//! the same term, and nothing that the term reads has changed since. MPI calls are taken to succeed, which a pass
//! checks first.

use super::PointValues;
use super::term::{INT, LONG, Loops, Query, Sort, Term, TermNode};
use crate::flow::{Callee, CountedLoop, Point, libc_callee, mpi_callee};
use crate::ir::*;
use crate::mpi::{Answer, Kind, LibcEffects};

/// A definition with more parts than this is not followed.
const LARGEST_TERM: u32 = 180;
/// Nor is a chain of more definitions than this.
const DEEPEST_CHAIN: u32 = 40;
/// Nor is a variable that more writes than this may have given its value.
const MOST_WRITES: usize = 32;

impl PointValues<'_> {
    pub fn term(&self, expr: ExprId, point: Point) -> Term {
        self.term_within(expr, point, DEEPEST_CHAIN)
    }

    fn term_within(&self, expr: ExprId, point: Point, depth: u32) -> Term {
        let sort = self.sort_of(self.program[expr].ty);
        sort.and_then(|sort| self.modelled(expr, sort, point, depth)).unwrap_or_else(|| {
            let unknown = || {
                self.build(|terms| {
                    let symbol = terms.symbol(self.program[expr].span, Loops::default());
                    terms.intern(TermNode::Unknown(symbol), sort.unwrap_or(Sort::Other))
                })
            };
            *self.unknowns.borrow_mut().entry(expr).or_insert_with(unknown)
        })
    }

    fn modelled(&self, expr: ExprId, sort: Sort, point: Point, depth: u32) -> Option<Term> {
        let term = |operand| self.term_within(operand, point, depth);
        let integer = |operand: ExprId| self.sort_of(self.program[operand].ty).map(|_| term(operand));
        Some(match self.program[expr].kind {
            ExprKind::Int { value, ref name } => {
                self.build(|terms| terms.intern(TermNode::literal(value, name.as_ref()), sort))
            }
            ExprKind::Load(place) => self.content_within(place, point, depth)?,
            ExprKind::Address(place) => self.address_within(place, point, depth),
            ExprKind::Unary(op, operand) => integer(operand).map(|it| self.build(|terms| terms.unary(op, it)))?,
            ExprKind::Binary(op, left, right) => {
                let (left, right) = (integer(left)?, term(right));
                self.build(|terms| terms.binary(op, left, right))
            }
            ExprKind::Convert(operand) => {
                let operand = integer(operand)?;
                match self.node(operand) {
                    named @ TermNode::Constant(..) if sort.bits() >= 32 => {
                        self.build(|terms| terms.intern(named, sort))
                    }
                    _ => self.build(|terms| terms.convert(operand, sort)),
                }
            }
            ExprKind::Select { condition, then, otherwise } => {
                let [condition, then, otherwise] = [condition, then, otherwise].map(term);
                self.build(|terms| terms.select(condition, then, otherwise))
            }
            ExprKind::Offset { pointer, index, scale } => {
                self.plus(term(pointer), self.times(term(index), term(scale)))
            }
            _ => return None,
        })
    }

    pub fn address(&self, place: PlaceId, point: Point) -> Term {
        self.address_within(place, point, DEEPEST_CHAIN)
    }

    fn address_within(&self, place: PlaceId, point: Point, depth: u32) -> Term {
        let (term, address) = (|it| self.term_within(it, point, depth), |it| self.address_within(it, point, depth));
        match self.program[place].kind {
            PlaceKind::Variable(variable) => self.build(|terms| {
                let place = terms.variable(variable);
                terms.intern(TermNode::Address(place), LONG)
            }),
            PlaceKind::Deref(pointer) => term(pointer),
            PlaceKind::Field { base, record, index } => {
                self.shifted(address(base), self.program.types.records[record].fields[index].offset.into())
            }
            PlaceKind::Element { base, index, scale } => self.plus(address(base), self.times(term(index), term(scale))),
        }
    }

    /// `None` unless the place holds a plain integer or pointer.
    pub fn content(&self, place: PlaceId, point: Point) -> Option<Term> {
        self.content_within(place, point, DEEPEST_CHAIN)
    }

    fn content_within(&self, place: PlaceId, point: Point, depth: u32) -> Option<Term> {
        let sort = self.sort_of(self.program[place].ty).filter(|_| !self.program[place].volatile)?;
        let depth = depth.checked_sub(1)?;
        let known = match self.program[place].kind {
            PlaceKind::Variable(variable) => Some(self.variable(variable, place, point, depth)),
            PlaceKind::Field { record, index, .. }
                if self.program.types.records[record].fields[index].bits.is_some() =>
            {
                return None;
            }
            PlaceKind::Field { .. } if depth >= DEEPEST_CHAIN / 2 => self.settled(place, point, depth / 2),
            _ => None,
        };
        // What MPI stores is an `int`, whatever the place is declared as.
        let known = known.map(|value| self.build(|terms| terms.convert(value, sort)));
        Some(known.unwrap_or_else(|| self.load(self.address_within(place, point, depth), sort, place)))
    }

    fn variable(&self, variable: VariableId, place: PlaceId, point: Point, depth: u32) -> Term {
        if let Some(&known) = self.variables.borrow().get(&(variable, point)) {
            return known;
        }
        let itself = self.value_of(variable);
        self.variables.borrow_mut().insert((variable, point), itself);
        let value = self.defined(variable, place, point, depth).unwrap_or(itself);
        self.variables.borrow_mut().insert((variable, point), value);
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
        let is_usable =
            reaching.others.is_empty() && !reaching.may_be_unset && self.terms().facts(value).size <= LARGEST_TERM;
        (is_usable && self.is_unchanged_since(value, place, point)).then_some(value)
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
            Callee::Mpi(known) if is_result => (!known.kind.is_local()).then(|| self.build(|terms| terms.int(0, INT))),
            Callee::Mpi(known) => {
                let query = match known.answer()? {
                    Answer::Rank => Query::Rank,
                    Answer::Size => Query::Size,
                    _ => return None,
                };
                Some(self.query(query, self.term_within(*call.arguments.first()?, point, depth)))
            }
            Callee::Defined(definition) if is_result => {
                let returns = program.regions_in(definition.root).filter_map(|region| match program[region].kind {
                    RegionKind::Return(value) => {
                        Some(value.map(|it| self.term_within(it, CfgNode::Enter(region), depth)))
                    }
                    _ => None,
                });
                the_one(returns).filter(|&value| self.is_timeless(value))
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
                let fits = |&&it: &&ExprId| self.program[it].ty == self.program[parameters[index]].ty;
                Some(self.term_within(*call.arguments.get(index).filter(fits)?, CfgNode::Instruction(id), depth))
            };
            let mut is_expressible = true;
            let value = self.rewritten(argument(index)?, &mut |part| {
                if !self.is_state(part) || self.is_timeless(part) {
                    return None;
                }
                let same = (0..parameters.len()).find(|&other| argument(other) == Some(part));
                is_expressible &= same.is_some();
                same.map(|other| self.value_of(parameters[other]))
            });
            (is_expressible && !self.has(value, |node| matches!(node, TermNode::Address(_)))).then_some(value)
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
    fn is_timeless(&self, term: Term) -> bool {
        self.parts(term).into_iter().all(|part| match self.variable_read(part) {
            Some(variable) if matches!(self.program[variable].storage, Storage::Static { .. }) => {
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
            _ => !self.is_state(part) && !matches!(self.node(part), TermNode::Address(_)),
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
            the_one(values.iter().map(|&id| self.stored(id, place, depth))).filter(|&it| self.is_timeless(it))?;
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
                            && self.has(value, |it| matches!(it, TermNode::Query(..) | TermNode::Constant(..)))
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

    /// The one instruction of a region that changes a variable, if it adds something to it, and what it adds.
    pub fn increment(&self, region: RegionId, variable: VariableId) -> Option<(InstructionId, Term)> {
        let (id, old) = (self.only_setter(region, variable)?, self.value_of(variable));
        let added = self.minus(self.stored(id, self.place_of(variable)?, DEEPEST_CHAIN)?, old);
        (!self.parts(added).contains(&old)).then_some((id, added))
    }

    /// The counter, its first value and its bound, if the loop is `for (i = first; i < bound; i++)` and runs to its end.
    pub fn range(&self, region: RegionId) -> Option<(Term, Term, Term)> {
        let CountedLoop { counter, bound, is_inclusive } = self.counted_loop(region)?;
        let bound = self.plus(self.term(bound, CfgNode::Decide(region)), self.number(is_inclusive.into()));
        let first = self.content(self.place_of(counter)?, CfgNode::Enter(region))?;
        self.is_unchanged(bound, self.program.instructions_in(region)).then(|| (self.value_of(counter), first, bound))
    }

    fn is_indexed(&self, place: PlaceId) -> bool {
        self.program.nodes(place).any(|node| match node {
            DataNode::Expr(expr) => matches!(self.program[expr].kind, ExprKind::Offset { .. }),
            DataNode::Place(place) => matches!(self.program[place].kind, PlaceKind::Element { .. }),
        })
    }
}

/// The term that all of them are. `None` if there is none, or one is missing.
fn the_one(mut terms: impl Iterator<Item = Option<Term>>) -> Option<Term> {
    let first = terms.next()??;
    terms.all(|other| other == Some(first)).then_some(first)
}
