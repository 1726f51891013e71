//! Symbolic values and places, interned so that equal terms are one [`Term`].
//!
//! Invariants:
//! - Terms are made only by the constructors in `arithmetic`, `logic` and `place`, which simplify as they build.
//! - A term means what C would compute. Signed arithmetic does not overflow, and unsigned arithmetic wraps.
//! - The operands of `&&`, `||` and `?:` keep their order, since the first may be what makes the next safe.

use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use crate::algebra::{IntegerType, Interval};
use crate::ir::{BinaryOp, FunctionId, Name, Program, RecordId, Span, Type, TypeId, UnaryOp, VariableId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sort {
    Int {
        bytes: u8,
        signed: bool,
    },
    Float {
        bytes: u8,
    },
    /// To that type.
    Pointer(TypeId),
    /// Not a value: a place that holds that type.
    Place(TypeId),
    /// What is not computed with: records, and numbers wider than 8 bytes.
    Other,
}

pub const INT: Sort = Sort::Int { bytes: 4, signed: true };
pub const LONG: Sort = Sort::Int { bytes: 8, signed: true };

impl Sort {
    pub fn of(program: &Program, ty: TypeId) -> Sort {
        match program.types[ty] {
            Type::Bool => Sort::Int { bytes: 1, signed: false },
            Type::Int { bytes: bytes @ ..=8, signed } => Sort::Int { bytes, signed },
            Type::Float { bytes: bytes @ (4 | 8) } => Sort::Float { bytes },
            Type::Pointer(target) => Sort::Pointer(target),
            _ => Sort::Other,
        }
    }

    pub fn is_int(self) -> bool {
        matches!(self, Sort::Int { .. })
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Sort::Int { signed: true, .. })
    }

    pub fn bits(self) -> u32 {
        match self {
            Sort::Int { bytes, .. } | Sort::Float { bytes } => 8 * u32::from(bytes),
            _ => 64,
        }
    }

    /// An address counts as unsigned.
    pub fn integer_type(self) -> IntegerType {
        IntegerType { bytes: (self.bits() / 8) as u8, signed: self.is_signed() }
    }

    pub fn range(self) -> Interval {
        self.integer_type().range()
    }

    pub fn wrap(self, value: i128) -> i128 {
        self.integer_type().wrap(value)
    }

    /// The number nearest to zero that a value of this sort is congruent to.
    pub fn nearest(self, value: i128) -> i128 {
        IntegerType { signed: true, ..self.integer_type() }.wrap(value)
    }
}

/// A value that MPI or mathematics gives, and that no C operator does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    /// Of a communicator.
    Rank,
    Size,
    /// The destination of `MPI_Cart_shift(communicator, axis, distance)`.
    Shift,
    /// `MPI_Cart_rank` of a communicator and coordinates.
    CartRank,
    TypeSize,
    /// What `MPI_Dims_create(nodes, axes, ...)` makes of zeros, at an index.
    Dimension,
    /// Base and exponent.
    Power,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TermNode {
    Int(i128),
    /// The bits of an `f64`.
    Float(u64),
    /// An integer that keeps the program's name for it until it is computed with.
    Enumerator(Name, i128),
    /// A constant of MPI. Vendors give it different values, so it is never folded.
    Constant(Name, i128),
    Function(FunctionId),
    Query(Query, Box<[Term]>),
    /// A constant, plus terms that are not sums times their coefficients.
    Sum(i128, Box<[(Term, i128)]>),
    Unary(UnaryOp, Term),
    Binary(BinaryOp, Term, Term),
    Convert(Term),
    Select(Term, Term, Term),
    /// A function without effects, and then its arguments.
    Call(Box<[Term]>),
    Address(Term),
    /// What a place held at the start (`None`), or after the write that the symbol stands for. In `PointValues` the
    /// start is the point, and a place other than a variable is given by its address, as a `long`.
    Load(Option<TermSymbol>, Term),
    Variable(VariableId),
    Member(Term, RecordId, usize),
    /// Of an array.
    Element(Term, Term),
    /// `pointer[index]`.
    Pointee(Term, Term),
    /// A value at the start of the present turn of a loop.
    Carried(TermSymbol),
    Unknown(TermSymbol),
    /// The result of one allocation.
    Fresh(TermSymbol),
    /// What a variable holds before it is assigned.
    Undefined,
    /// A long term, under the name of the lvalue that holds it.
    Alias(Name, Term),
    /// Stands for something that the holder of the term has put in its place.
    Placeholder(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TermSymbol(u32);

/// Where a symbol comes from.
#[derive(Clone, Debug)]
pub struct SymbolOrigin {
    pub span: Span,
    /// The program's lvalue for it, and the depth of the call that gave that name.
    pub name: Option<(String, usize)>,
    /// It may differ between the turns of these loops.
    pub loops: Loops,
}

/// A set of the loops around some point, by their depth. Those deeper than 63 share a bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loops(u64);

impl Loops {
    pub fn at(depth: usize) -> Loops {
        Loops(1 << depth.min(63))
    }

    pub fn outermost(count: usize) -> Loops {
        Loops(u64::MAX.checked_shr(64 - count.min(64) as u32).unwrap_or(0))
    }

    pub fn has(self, depth: usize) -> bool {
        self.0 & Loops::at(depth).0 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TermFacts {
    pub range: Interval,
    /// The nodes that it takes to write it. An alias is one.
    pub size: u32,
    pub height: u32,
    /// The loops between whose turns it may differ, and those of them where nothing says how.
    pub varies: Loops,
    pub varies_unknowably: Loops,
    /// It holds a value that cannot be computed from the state at the start.
    pub unknown: bool,
    /// It holds a value that is read from the state at the start.
    pub reads: bool,
    /// It holds a comparison or a logical operator, outside any alias.
    pub has_condition: bool,
}

/// An operation that is simplified, with its operands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Derivation {
    Binary(BinaryOp, Term, Term),
    Not(Term),
    Select(Term, Term, Term),
}

/// The numbers below this, which most operations ask for, are found without hashing.
const SMALL_NUMBERS: usize = 16;

pub struct Terms<'a> {
    pub program: &'a Program,
    pub(super) store: Rc<TermStore>,
}

/// It borrows nothing, so a cell can hold it without tying down the lifetime of what holds the cell.
#[derive(Clone, Default)]
pub(super) struct TermStore {
    nodes: IndexSet<(TermNode, Sort), FxBuildHasher>,
    facts: Vec<TermFacts>,
    origins: Vec<SymbolOrigin>,
    /// The lvalue in which the program first kept a term.
    keepers: FxHashMap<Term, Name>,
    /// Of sorts [`INT`] and [`LONG`].
    small_numbers: [[Option<Term>; SMALL_NUMBERS]; 2],
    derived: FxHashMap<Derivation, Term>,
    /// How many terms have been rewritten to others.
    rewrites: usize,
    /// Whether only what the standard says of MPI's constants may be relied on, and not what the vendors agree on.
    pub is_for_any_mpi: bool,
}

impl TermStore {
    pub fn for_any_mpi() -> TermStore {
        TermStore { is_for_any_mpi: true, ..TermStore::default() }
    }
}

impl TermNode {
    /// An integer of the source. `MPI_SUCCESS` is the one constant of MPI whose value the standard gives.
    pub fn literal(value: i128, name: Option<&Name>) -> TermNode {
        match name {
            Some(name) if name.starts_with("MPI_") && &**name != "MPI_SUCCESS" => {
                TermNode::Constant(name.clone(), value)
            }
            _ => TermNode::Int(value),
        }
    }

    pub fn operands(&self) -> SmallVec<[Term; 4]> {
        match *self {
            TermNode::Query(_, ref operands) | TermNode::Call(ref operands) => SmallVec::from_slice(operands),
            TermNode::Sum(_, ref parts) => parts.iter().map(|part| part.0).collect(),
            TermNode::Unary(_, a) | TermNode::Convert(a) | TermNode::Address(a) | TermNode::Load(_, a) => smallvec![a],
            TermNode::Member(a, ..) | TermNode::Alias(_, a) => smallvec![a],
            TermNode::Binary(_, a, b) | TermNode::Element(a, b) | TermNode::Pointee(a, b) => smallvec![a, b],
            TermNode::Select(a, b, c) => smallvec![a, b, c],
            _ => SmallVec::new(),
        }
    }

    /// Whether it is a comparison or a logical operator.
    pub(super) fn is_test(&self) -> bool {
        match *self {
            TermNode::Binary(op, ..) => op.is_comparison() || matches!(op, BinaryOp::And | BinaryOp::Or),
            TermNode::Unary(op, _) => op == UnaryOp::Not,
            _ => false,
        }
    }
}

impl<'a> Terms<'a> {
    pub fn new(program: &'a Program) -> Terms<'a> {
        Terms { program, store: Rc::default() }
    }

    pub fn node(&self, term: Term) -> &TermNode {
        &self.store.nodes[term.0 as usize].0
    }

    pub fn sort(&self, term: Term) -> Sort {
        self.store.nodes[term.0 as usize].1
    }

    pub fn facts(&self, term: Term) -> &TermFacts {
        &self.store.facts[term.0 as usize]
    }

    pub fn range(&self, term: Term) -> Interval {
        self.facts(term).range
    }

    pub fn varies(&self, term: Term, depth: usize) -> bool {
        self.facts(term).varies.has(depth)
    }

    pub fn origin(&self, symbol: TermSymbol) -> &SymbolOrigin {
        &self.store.origins[symbol.0 as usize]
    }

    pub fn keeper(&self, term: Term) -> Option<&Name> {
        self.store.keepers.get(&term)
    }

    pub(super) fn keep_in(&mut self, term: Term, lvalue: Name) {
        Rc::make_mut(&mut self.store).keepers.insert(term, lvalue);
    }

    pub fn symbol(&mut self, span: Span, loops: Loops) -> TermSymbol {
        Rc::make_mut(&mut self.store).origins.push(SymbolOrigin { span, name: None, loops });
        TermSymbol(self.store.origins.len() as u32 - 1)
    }

    /// Gives a symbol the name of an lvalue that holds it. The outermost call's name is the one that readers know.
    pub fn name(&mut self, term: Term, call_depth: usize, name: impl FnOnce() -> String) {
        match *self.node(term) {
            TermNode::Convert(inner) if matches!(self.sort(inner), Sort::Pointer(_)) => {
                self.name(inner, call_depth, name)
            }
            TermNode::Unknown(symbol) | TermNode::Fresh(symbol) | TermNode::Carried(symbol) => {
                let held = &mut Rc::make_mut(&mut self.store).origins[symbol.0 as usize].name;
                if held.as_ref().is_none_or(|(_, depth)| call_depth < *depth) {
                    *held = Some((name(), call_depth));
                }
            }
            _ => {}
        }
    }

    /// Interns a node as it stands.
    pub(super) fn intern(&mut self, node: TermNode, sort: Sort) -> Term {
        let (index, is_new) = Rc::make_mut(&mut self.store).nodes.insert_full((node, sort));
        if is_new {
            let facts = self.derive_facts(&self.store.nodes[index].0, sort);
            Rc::make_mut(&mut self.store).facts.push(facts);
        }
        Term(index as u32)
    }

    /// What `derive` makes of an operation. That is remembered unless it rewrote a term, which hands on the name that
    /// the term has at the time.
    pub(super) fn derived(&mut self, operation: Derivation, derive: impl FnOnce(&mut Self) -> Term) -> Term {
        if let Some(&known) = self.store.derived.get(&operation) {
            return known;
        }
        let (rewrites, term) = (self.store.rewrites, derive(self));
        if self.store.rewrites == rewrites {
            Rc::make_mut(&mut self.store).derived.insert(operation, term);
        }
        term
    }

    fn derive_facts(&self, node: &TermNode, sort: Sort) -> TermFacts {
        let none = Loops::default();
        let range = self.derive_range(node, sort);
        let mut facts = TermFacts {
            range,
            size: 1,
            height: 1,
            varies: none,
            varies_unknowably: none,
            unknown: false,
            reads: false,
            has_condition: node.is_test(),
        };
        for operand in node.operands() {
            let inner = self.facts(operand);
            facts.size = facts.size.saturating_add(inner.size);
            facts.height = facts.height.max(inner.height + 1);
            facts.varies.0 |= inner.varies.0;
            facts.varies_unknowably.0 |= inner.varies_unknowably.0;
            facts.unknown |= inner.unknown;
            facts.reads |= inner.reads;
            facts.has_condition |= inner.has_condition;
        }
        match *node {
            TermNode::Carried(symbol) => facts.varies = self.origin(symbol).loops,
            TermNode::Unknown(symbol) | TermNode::Fresh(symbol) | TermNode::Load(Some(symbol), _) => {
                facts.varies.0 |= self.origin(symbol).loops.0;
                facts.varies_unknowably.0 |= self.origin(symbol).loops.0;
                facts.unknown = true;
            }
            TermNode::Undefined => facts.unknown = true,
            TermNode::Load(None, _) => facts.reads = true,
            TermNode::Alias(..) => (facts.size, facts.has_condition) = (1, false),
            _ => {}
        }
        facts
    }

    pub fn int(&mut self, value: i128, sort: Sort) -> Term {
        let (INT | LONG, Ok(number @ ..SMALL_NUMBERS)) = (sort, usize::try_from(value)) else {
            return self.intern(TermNode::Int(sort.wrap(value)), sort);
        };
        let row = usize::from(sort == LONG);
        self.store.small_numbers[row][number].unwrap_or_else(|| {
            let term = self.intern(TermNode::Int(value), sort);
            *Rc::make_mut(&mut self.store).small_numbers[row][number].insert(term)
        })
    }

    pub fn float(&mut self, value: f64, sort: Sort) -> Term {
        let rounded = if sort.bits() == 32 { f64::from(value as f32) } else { value };
        self.intern(TermNode::Float(rounded.to_bits()), sort)
    }

    pub fn zero(&mut self, sort: Sort) -> Term {
        if matches!(sort, Sort::Float { .. }) { self.float(0.0, sort) } else { self.int(0, sort) }
    }

    pub fn constant(&self, term: Term) -> Option<i128> {
        match *self.node(term) {
            TermNode::Int(value) | TermNode::Enumerator(_, value) => Some(value),
            _ => None,
        }
    }

    /// The value of one of MPI's predefined handles, in the model header.
    pub fn handle(&self, term: Term) -> Option<i64> {
        match self.node(term) {
            TermNode::Constant(name, value) => crate::mpi::handle(name).filter(|&handle| i128::from(handle) == *value),
            _ => None,
        }
    }

    pub fn is_world(&self, communicator: Term) -> bool {
        self.handle(communicator) == Some(crate::mpi::handles().comm_world)
    }

    /// The terms inside `roots` that `enter` accepts, each once, looking only inside those.
    pub fn subterms(&self, roots: impl IntoIterator<Item = Term>, enter: impl Fn(Term) -> bool) -> Vec<Term> {
        let (mut seen, mut found) = (FxHashSet::default(), Vec::new());
        let mut pending: Vec<Term> = roots.into_iter().collect();
        pending.reverse();
        while let Some(term) = pending.pop() {
            if enter(term) && seen.insert(term) {
                found.push(term);
                pending.extend(self.node(term).operands().into_iter().rev());
            }
        }
        found
    }

    /// Rebuilds a term, simplified again. Where `replace` gives a term, it is taken without looking inside.
    pub fn rewrite(&mut self, term: Term, replace: &mut dyn FnMut(&mut Self, Term) -> Option<Term>) -> Term {
        self.rewrite_once(term, replace, &mut FxHashMap::default())
    }

    /// Replaces values that the loop at `depth` carries.
    pub fn substitute(&mut self, term: Term, depth: usize, values: &FxHashMap<Term, Term>) -> Term {
        self.rewrite(term, &mut |terms, term| {
            if terms.varies(term, depth) { values.get(&term).copied() } else { Some(term) }
        })
    }

    fn rewrite_once(
        &mut self,
        term: Term,
        replace: &mut dyn FnMut(&mut Self, Term) -> Option<Term>,
        done: &mut FxHashMap<Term, Term>,
    ) -> Term {
        // A lower term is gone through again sooner than it is looked up.
        const LOWEST_REMEMBERED: u32 = 4;
        let is_remembered = self.facts(term).height >= LOWEST_REMEMBERED;
        let known = if is_remembered { done.get(&term).copied() } else { None };
        if let Some(result) = known.or_else(|| replace(self, term)) {
            return result;
        }
        let (mut operands, mut is_changed) = (self.node(term).operands(), false);
        for operand in &mut operands {
            let new = self.rewrite_once(*operand, replace, done);
            is_changed |= std::mem::replace(operand, new) != new;
        }
        let result = if is_changed { self.rebuild(term, &operands) } else { term };
        if result != term {
            let store = Rc::make_mut(&mut self.store);
            store.rewrites += 1;
            if let Some(name) = store.keepers.get(&term).cloned() {
                store.keepers.entry(result).or_insert(name);
            }
        }
        if is_remembered {
            done.insert(term, result);
        }
        result
    }

    pub(super) fn rebuild(&mut self, term: Term, operands: &[Term]) -> Term {
        let sort = self.sort(term);
        match self.node(term).clone() {
            TermNode::Query(query, _) => self.query(query, operands, sort),
            TermNode::Call(_) => self.intern(TermNode::Call(operands.into()), sort),
            TermNode::Sum(constant, parts) => {
                self.sum(constant, operands.iter().zip(&parts).map(|(&term, part)| (term, part.1)), sort)
            }
            TermNode::Unary(op, _) => self.unary(op, operands[0]),
            TermNode::Binary(op, ..) => self.binary(op, operands[0], operands[1]),
            TermNode::Convert(_) => self.convert(operands[0], sort),
            TermNode::Select(..) => self.select(operands[0], operands[1], operands[2]),
            TermNode::Address(_) => self.address(operands[0]),
            TermNode::Load(after, _) => self.intern(TermNode::Load(after, operands[0]), sort),
            TermNode::Member(_, record, index) => self.member(operands[0], record, index),
            TermNode::Element(..) => self.element(operands[0], operands[1]).unwrap_or(term),
            TermNode::Pointee(..) => self.pointee(operands[0], operands[1]).unwrap_or(term),
            TermNode::Alias(name, _) => self.alias(operands[0], || name),
            _ => term,
        }
    }

    /// A long integer under a name, and any other term as it is.
    pub fn alias(&mut self, term: Term, name: impl FnOnce() -> Name) -> Term {
        const LONGEST_UNNAMED: u32 = 12;
        let is_long = self.facts(term).size > LONGEST_UNNAMED && self.sort(term).is_int();
        if is_long { self.intern(TermNode::Alias(name(), term), self.sort(term)) } else { term }
    }
}
