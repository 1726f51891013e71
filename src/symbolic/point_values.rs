//! Terms over the state at one point of the program, and the questions that a pass asks about them.
//!
//! Pointers count as `long`, and a load reads the state as it is at the point. [`super::definitions`] makes the terms.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::term::{INT, LONG, Query, Sort, Term, TermNode, TermStore, Terms};
use crate::flow::{Flow, Paths, Point, Sameness};
use crate::ir::{BinaryOp, ExprId, InstructionId, Name, PlaceId, Type, TypeId, VariableId};

pub struct PointValues<'a> {
    paths: Paths<'a>,
    store: RefCell<Rc<TermStore>>,
    pub(super) variables: RefCell<FxHashMap<(VariableId, Point), Term>>,
    /// The expressions that are not modelled. Each is equal to nothing else.
    pub(super) unknowns: RefCell<FxHashMap<ExprId, Term>>,
    /// A place that each load from an address was made from, by the load's expanded form.
    loaded_places: RefCell<FxHashMap<Term, PlaceId>>,
}

impl<'a> std::ops::Deref for PointValues<'a> {
    type Target = Paths<'a>;

    fn deref(&self) -> &Paths<'a> {
        &self.paths
    }
}

impl<'a> PointValues<'a> {
    pub fn new(flow: &'a Flow<'a>) -> PointValues<'a> {
        let store = RefCell::new(Rc::new(TermStore::for_any_mpi()));
        let (variables, unknowns, loaded_places) = Default::default();
        PointValues { paths: flow.paths(), store, variables, unknowns, loaded_places }
    }

    /// The terms so far, for reading. Making another while this is held copies them all.
    pub fn terms(&self) -> Terms<'a> {
        Terms { program: self.program, store: self.store.borrow().clone() }
    }

    /// `make` may use only the terms that it is given, and not `self`.
    pub fn build<T>(&self, make: impl FnOnce(&mut Terms<'a>) -> T) -> T {
        let mut store = self.store.borrow_mut();
        let mut terms = Terms { program: self.program, store: std::mem::take(&mut store) };
        let made = make(&mut terms);
        *store = terms.store;
        made
    }

    pub fn node(&self, term: Term) -> TermNode {
        self.terms().node(term).clone()
    }

    pub fn sort(&self, term: Term) -> Sort {
        self.terms().sort(term)
    }

    /// `None` unless it is a plain integer or a pointer.
    pub fn sort_of(&self, ty: TypeId) -> Option<Sort> {
        match self.program.types[ty] {
            Type::Int { bytes: bytes @ ..=8, signed } => Some(Sort::Int { bytes, signed }),
            Type::Pointer(_) => Some(LONG),
            _ => None,
        }
    }

    pub fn number(&self, value: i128) -> Term {
        self.build(|terms| terms.int(value, LONG))
    }

    /// The variable itself, not replaced by what it holds.
    pub fn value_of(&self, variable: VariableId) -> Term {
        let sort = self.sort_of(self.program[variable].ty).unwrap_or(Sort::Other);
        let place = self.build(|terms| terms.variable(variable));
        self.build(|terms| terms.intern(TermNode::Load(None, place), sort))
    }

    pub(super) fn load(&self, address: Term, sort: Sort, place: PlaceId) -> Term {
        let load = self.build(|terms| terms.intern(TermNode::Load(None, address), sort));
        self.loaded_places.borrow_mut().insert(self.expanded(load), place);
        load
    }

    /// The rank in a communicator, or its size.
    pub fn query(&self, query: Query, communicator: Term) -> Term {
        self.build(|terms| terms.query(query, &[communicator], INT))
    }

    /// Something of the same sort as `term`, of which nothing is known but that it reads no state.
    pub fn placeholder(&self, number: usize, term: Term) -> Term {
        self.build(|terms| terms.intern(TermNode::Placeholder(number), terms.sort(term)))
    }

    fn wide(&self, op: BinaryOp, operands: [Term; 2]) -> Term {
        self.build(|terms| {
            let [left, right] = operands.map(|operand| terms.convert(operand, LONG));
            terms.binary(op, left, right)
        })
    }

    pub fn plus(&self, left: Term, right: Term) -> Term {
        self.wide(BinaryOp::Add, [left, right])
    }

    pub fn times(&self, left: Term, right: Term) -> Term {
        self.wide(BinaryOp::Multiply, [left, right])
    }

    /// Multiplied out, so that what cancels is gone.
    pub fn minus(&self, left: Term, right: Term) -> Term {
        self.expanded(self.wide(BinaryOp::Subtract, [left, right]))
    }

    /// In the term's own sort.
    pub fn shifted(&self, term: Term, distance: i128) -> Term {
        self.build(|terms| terms.plus(term, distance))
    }

    pub fn expanded(&self, term: Term) -> Term {
        self.build(|terms| terms.expanded(term))
    }

    /// As polynomials.
    pub fn equals(&self, left: Term, right: Term) -> bool {
        self.build(|terms| terms.polynomial(left) == terms.polynomial(right))
    }

    /// As a polynomial.
    pub fn constant(&self, term: Term) -> Option<i128> {
        self.build(|terms| terms.polynomial(term).as_constant())
    }

    /// Of a constant of MPI.
    pub fn name(&self, term: Term) -> Option<Name> {
        if let TermNode::Constant(name, _) = self.node(term) { Some(name) } else { None }
    }

    pub fn is_named(&self, term: Term, name: &str) -> bool {
        self.name(term).as_deref() == Some(name)
    }

    /// The term and all below it, each before its operands.
    pub fn parts(&self, term: Term) -> Vec<Term> {
        self.terms().subterms([term], |_| true)
    }

    pub fn has(&self, term: Term, is_wanted: impl Fn(&TermNode) -> bool) -> bool {
        self.parts(term).into_iter().any(|part| is_wanted(self.terms().node(part)))
    }

    pub fn has_rank(&self, term: Term) -> bool {
        self.has(term, |node| matches!(node, TermNode::Query(Query::Rank, _)))
    }

    /// Whether the term itself reads the program's state.
    pub fn is_state(&self, term: Term) -> bool {
        matches!(self.terms().node(term), TermNode::Load(..) | TermNode::Unknown(_))
    }

    /// The parts that read the program's state.
    pub fn reads(&self, term: Term) -> impl Iterator<Item = Term> {
        self.parts(term).into_iter().filter(|&part| self.is_state(part))
    }

    pub fn variable_read(&self, term: Term) -> Option<VariableId> {
        self.terms().variable_read(term)
    }

    /// Of a load that is not that of a variable by its name.
    pub fn address_read(&self, term: Term) -> Option<Term> {
        let TermNode::Load(_, address) = self.node(term) else { return None };
        self.sort(address).is_int().then_some(address)
    }

    pub fn place_read(&self, term: Term) -> Option<PlaceId> {
        match self.variable_read(term) {
            Some(variable) => self.place_of(variable),
            None => self.loaded_places.borrow().get(&self.expanded(term)).copied(),
        }
    }

    /// The term with its outermost parts replaced where `replacement` gives something, and simplified again.
    pub fn rewritten(&self, term: Term, replacement: &mut dyn FnMut(Term) -> Option<Term>) -> Term {
        let (mut pending, mut seen, mut replaced) = (vec![term], FxHashSet::default(), FxHashMap::default());
        while let Some(part) = pending.pop() {
            if !seen.insert(part) {
                continue;
            }
            match replacement(part) {
                Some(new) => _ = replaced.insert(part, new),
                None => pending.extend(self.node(part).operands().into_iter().rev()),
            }
        }
        self.build(|terms| {
            terms.rewrite(term, &mut |terms, part| Some(terms.convert(*replaced.get(&part)?, terms.sort(part))))
        })
    }

    /// The term with one part replaced. Its loads keep their places.
    pub fn substituted(&self, term: Term, old: Term, new: Term) -> Term {
        let replaced = |term| self.rewritten(term, &mut |part| (part == old).then_some(new));
        for load in self.reads(term).filter(|&part| part != old && self.address_read(part).is_some()) {
            let moved = self.place_read(load).map(|place| (self.expanded(replaced(load)), place));
            self.loaded_places.borrow_mut().extend(moved);
        }
        replaced(term)
    }

    /// What is left of a term to ask about once one part is accounted for. A number there could cancel other parts.
    pub fn apart_from(&self, term: Term, part: Term) -> Term {
        self.substituted(term, part, self.placeholder(0, part))
    }

    fn places_read(&self, term: Term) -> Option<Vec<PlaceId>> {
        self.reads(term).map(|part| self.place_read(part)).collect()
    }

    pub fn is_unchanged(&self, term: Term, by: impl IntoIterator<Item = InstructionId>) -> bool {
        let Some(places) = self.places_read(term) else { return false };
        by.into_iter().all(|id| places.iter().all(|&place| !self.may_write(id, place)))
    }

    /// Whether the term means the same at the point as where `variable` was set.
    pub fn is_unchanged_since(&self, term: Term, variable: PlaceId, point: Point) -> bool {
        self.places_read(term).is_some_and(|places| self.are_kept_since(&places, variable, point))
    }

    /// Whether a term is the same on all members of `communicator`, and stays so through these instructions.
    pub fn is_shared(&self, term: Term, communicator: Term, point: Point, through: &[InstructionId]) -> bool {
        let is_foreign = |node: &TermNode| match node {
            TermNode::Query(Query::Size, of) => of[0] != communicator && !self.is_named(of[0], "MPI_COMM_WORLD"),
            node => matches!(node, TermNode::Query(..)),
        };
        let is_chosen = self.has(communicator, |node| {
            matches!(node, TermNode::Select(..) | TermNode::Unary(..))
                || matches!(node, TermNode::Binary(op, ..) if op.is_comparison())
        });
        let is_alike = |part: Term| {
            let is_handle = !is_chosen && self.parts(communicator).contains(&part);
            let sameness = if is_handle { Sameness::Handle } else { Sameness::Decision };
            self.place_read(part).is_some_and(|place| self.holds_same_on_all_ranks(place, point, sameness).is_ok())
        };
        !self.has(term, is_foreign)
            && self.is_unchanged(term, through.iter().copied())
            && self.reads(term).all(is_alike)
    }
}

impl Terms<'_> {
    /// The variable that a term is the value of.
    pub fn variable_read(&self, term: Term) -> Option<VariableId> {
        let TermNode::Load(None, place) = *self.node(term) else { return None };
        if let TermNode::Variable(variable) = *self.node(place) { Some(variable) } else { None }
    }
}
