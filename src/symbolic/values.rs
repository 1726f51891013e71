//! The IR's expressions, places and assignments, as terms.

use std::rc::Rc;

use super::machine::{SymbolicMachine, SymbolicState};
use super::memory::StoredContent;
use super::term::{INT, LONG, Query, Sort, Term, TermNode};
use crate::ir::{BinaryOp, ExprId, ExprKind, Floating, Name, PlaceId, PlaceKind, Span, Type, VariableId};
use crate::mpi;

/// A larger or deeper term is of no use to a reader, and becomes unknown.
const MOST_NODES: u32 = 400;
const MOST_HEIGHT: u32 = 120;

impl SymbolicMachine<'_> {
    pub(super) fn bounded(&mut self, term: Term, span: Span) -> Term {
        let facts = self.terms.facts(term);
        if facts.size > MOST_NODES || facts.height > MOST_HEIGHT {
            self.unknown(self.terms.sort(term), span)
        } else {
            term
        }
    }

    /// A value as an lvalue holds it: a symbol takes the lvalue's name, and so does a long closed form.
    pub(super) fn labelled(&mut self, value: Term, span: Span, name: impl FnOnce(&Self) -> Option<Name>) -> Term {
        let value = self.bounded(value, span);
        let is_plain = self.terms.is_literal(value) || (self.scope.is_some() && self.terms.keeper(value).is_some());
        let Some(name) = (!is_plain).then(|| name(self)).flatten() else { return value };
        if self.scope.is_some() {
            self.terms.keep_in(value, name);
            return value;
        }
        self.terms.name(value, self.frames.len(), || name.to_string());
        self.terms.alias(value, || name)
    }

    pub(super) fn value(&mut self, id: ExprId, state: &SymbolicState) -> Term {
        let expr = &self.program[id];
        let sort = Sort::of(self.program, expr.ty);
        let value = if sort == Sort::Other { None } else { self.modelled_value(id, sort, state) };
        value.unwrap_or_else(|| self.unknown(sort, expr.span))
    }

    fn operand(&mut self, id: ExprId, state: &SymbolicState) -> Option<Term> {
        let value = self.value(id, state);
        let value = self.bounded(value, self.program[id].span);
        (self.terms.sort(value) != Sort::Other).then_some(value)
    }

    /// Computes operands that the program may skip.
    fn perhaps<T>(&mut self, compute: impl FnOnce(&mut Self) -> T) -> T {
        self.skipping += 1;
        let result = compute(self);
        self.skipping -= 1;
        result
    }

    fn modelled_value(&mut self, id: ExprId, sort: Sort, state: &SymbolicState) -> Option<Term> {
        let expr = &self.program[id];
        Some(match expr.kind {
            ExprKind::Int { value, ref name } => self.literal(value, name.as_ref(), sort),
            ExprKind::Float(value) => self.terms.float(value, sort),
            ExprKind::Function(function) => self.terms.intern(TermNode::Function(function), sort),
            ExprKind::Load(place) => self.read(place, state)?,
            ExprKind::Address(place) => {
                let mut place = self.place(place, state)?;
                if sort != Sort::Pointer(self.terms.place_type(place)) {
                    let zero = self.terms.int(0, INT);
                    place = self.terms.element(place, zero).unwrap_or(place);
                }
                let address = self.terms.address(place);
                self.terms.convert(address, sort)
            }
            ExprKind::Unary(op, operand) => {
                let operand = self.operand(operand, state)?;
                self.terms.unary(op, operand)
            }
            ExprKind::Binary(op, left, _) if self.may_round_otherwise(op, left) => return None,
            ExprKind::Binary(op, left, right) => {
                let left = self.operand(left, state)?;
                let right = match op {
                    BinaryOp::And | BinaryOp::Or => self.perhaps(|machine| machine.operand(right, state))?,
                    _ => self.operand(right, state)?,
                };
                self.terms.binary(op, left, right)
            }
            ExprKind::Convert(operand) => {
                let mut value = self.operand(operand, state)?;
                if self.program.types[expr.ty] == Type::Bool {
                    value = self.terms.truth(value);
                }
                self.terms.convert(value, sort)
            }
            ExprKind::Select { condition, then, otherwise } => {
                if let ExprKind::Int { value, .. } = self.program[condition].kind {
                    return Some(self.value(if value != 0 { then } else { otherwise }, state));
                }
                let condition = self.operand(condition, state)?;
                let [then, otherwise] = self.perhaps(|machine| [then, otherwise].map(|it| machine.value(it, state)));
                self.terms.select(condition, then, otherwise)
            }
            ExprKind::Offset { pointer, index, .. } => {
                let (pointer, index) = (self.operand(pointer, state)?, self.operand(index, state)?);
                let place = self.terms.pointee(pointer, index)?;
                self.terms.address(place)
            }
            ExprKind::Distance { left, right, .. } => {
                let (left, right) = (self.operand(left, state)?, self.operand(right, state)?);
                let (left, right) = self.terms.indices_in_one_array(left, right)?;
                let distance = self.terms.binary(BinaryOp::Subtract, left, right);
                self.terms.convert(distance, LONG)
            }
            ExprKind::Unmodelled { .. } => return None,
        })
    }

    /// Whether the compiler need not carry out an operation as it is written.
    fn may_round_otherwise(&self, op: BinaryOp, left: ExprId) -> bool {
        let is_floating = matches!(self.program.types[self.program[left].ty], Type::Float { .. });
        is_floating
            && match self.program.sources.floating(self.program[left].span) {
                Floating::Exact => false,
                Floating::Contracted => op == BinaryOp::Multiply,
                Floating::Relaxed => {
                    matches!(op, BinaryOp::Add | BinaryOp::Subtract | BinaryOp::Multiply | BinaryOp::Divide)
                }
            }
    }

    fn literal(&mut self, value: i128, name: Option<&Name>, sort: Sort) -> Term {
        let is_seen = |name: &Name| sort == INT && self.scope.is_some_and(|scope| scope.sees_enumerator(name, value));
        let node = match (TermNode::literal(value, name), name) {
            (TermNode::Int(_), Some(name)) if is_seen(name) => TermNode::Enumerator(name.clone(), value),
            (TermNode::Int(_), _) if sort == INT && sort.wrap(value) == value => return self.terms.int(value, sort),
            (node, _) => node,
        };
        self.terms.intern(node, sort)
    }

    /// A handle has the sort that the vendor gives it, but a rank or a size must be one term wherever it is asked for.
    pub(super) fn communicator_query(&mut self, query: Query, communicator: Option<Term>) -> Term {
        let communicator = communicator.filter(|&it| !self.terms.is_world(it)).unwrap_or_else(|| self.world());
        self.terms.query(query, &[communicator], INT)
    }

    pub(super) fn world(&mut self) -> Term {
        self.terms.intern(TermNode::Constant("MPI_COMM_WORLD".into(), mpi::handles().comm_world.into()), INT)
    }

    /// `None` if it lies behind a value that is no pointer.
    pub(super) fn place(&mut self, id: PlaceId, state: &SymbolicState) -> Option<Term> {
        match self.program[id].kind {
            PlaceKind::Variable(variable) => Some(self.terms.variable(variable)),
            PlaceKind::Deref(pointer) => {
                let (pointer, zero) = (self.operand(pointer, state)?, self.terms.int(0, INT));
                self.terms.pointee(pointer, zero)
            }
            PlaceKind::Field { base, record, index } => {
                let base = self.place(base, state)?;
                Some(self.terms.member(base, record, index))
            }
            PlaceKind::Element { base, index, .. } => {
                let (base, index) = (self.place(base, state)?, self.operand(index, state)?);
                self.terms.element(base, index)
            }
        }
    }

    fn read(&mut self, id: PlaceId, state: &SymbolicState) -> Option<Term> {
        if self.program[id].volatile || self.is_thread_local(id) {
            return None;
        }
        let value = match self.flow.register(id) {
            Some(variable) => self.register(variable, state),
            None => {
                let place = self.place(id, state)?;
                self.note_access(place, state);
                let is_data = matches!(Sort::of(self.program, self.program[id].ty), Sort::Float { .. });
                let footprint = self.flow.footprint(id);
                // A field is not worth following, but a block can read a table that stays as it is.
                let is_table = || self.scope.is_some() && !self.memory.may_have_written(&footprint);
                if is_data && !self.terms.facts(place).varies.is_empty() && !is_table() {
                    return None;
                }
                let value = self.load(state.memory, place, &footprint);
                let is_long = self.terms.facts(value).size > self.terms.facts(place).size + 1;
                self.labelled(value, self.program[id].span, |it| is_long.then(|| it.terms.describe(place).into()))
            }
        };
        (*self.terms.node(value) != TermNode::Undefined).then_some(value)
    }

    /// Once the program has reached into a record, reading its other members cannot fault.
    fn note_access(&mut self, place: Term, state: &SymbolicState) {
        const MOST_NOTED: usize = 64;
        if self.may_have_ended || self.skipping > 0 || self.scope.is_none() || self.accessed.len() == MOST_NOTED {
            return;
        }
        let path = self.terms.path(place);
        let facts = self.terms.facts(path[0]);
        let is_fixed = facts.varies.is_empty() && !facts.unknown;
        if path.len() > 1 && is_fixed && matches!(self.terms.node(path[0]), TermNode::Pointee(..)) {
            let entry = (path[0], self.whole_guard(state));
            if !self.accessed.contains(&entry) {
                self.accessed.push(entry);
            }
        }
    }

    pub(super) fn whole_guard(&self, state: &SymbolicState) -> Vec<Term> {
        self.loop_guards.iter().flatten().chain(&state.guard).copied().collect()
    }

    pub(super) fn register(&mut self, variable: VariableId, state: &SymbolicState) -> Term {
        if let Some(&value) = state.registers.get(&variable) {
            return value;
        }
        if self.frames.len() == 1 && self.program[variable].name.is_some() {
            let place = self.terms.variable(variable);
            return self.initial(place);
        }
        self.terms.intern(TermNode::Undefined, Sort::of(self.program, self.program[variable].ty))
    }

    pub(super) fn set_register(&mut self, variable: VariableId, value: Term, state: &mut SymbolicState) {
        let declared = &self.program[variable];
        let value = self.labelled(value, declared.span, |_| declared.name.clone());
        Rc::make_mut(&mut state.registers).insert(variable, value);
    }

    pub(super) fn content(&mut self, id: ExprId, state: &SymbolicState) -> StoredContent {
        let expr = &self.program[id];
        match (&self.program.types[expr.ty], &expr.kind) {
            (Type::Record(_), &ExprKind::Load(source)) if !self.program[source].volatile => {
                let place = self.place(source, state);
                place.map_or(StoredContent::Unknown, |place| {
                    StoredContent::Copy(state.memory, place, self.flow.footprint(source))
                })
            }
            (Type::Record(_) | Type::Array { .. }, _) => StoredContent::Unknown,
            _ => StoredContent::Value(self.value(id, state)),
        }
    }

    /// A scalar's value, if that is its content.
    pub(super) fn scalar(&mut self, content: &StoredContent, sort: Sort, span: Span) -> Term {
        match (content, sort) {
            (StoredContent::Undefined, _) => self.terms.intern(TermNode::Undefined, sort),
            (&StoredContent::Value(value), _) if self.terms.sort(value) == sort => value,
            (_, Sort::Other) | (StoredContent::Copy(..) | StoredContent::Unknown, _) => self.unknown(sort, span),
            (&StoredContent::Value(value), _) if self.terms.sort(value) == Sort::Other => self.unknown(sort, span),
            (&StoredContent::Value(value), _) => self.terms.convert(value, sort),
            (StoredContent::Zero, _) => self.terms.zero(sort),
        }
    }

    /// Gives a variable that comes into scope its content.
    pub(super) fn bind(&mut self, variable: VariableId, mut content: StoredContent, state: &mut SymbolicState) {
        let declared = &self.program[variable];
        let sort = Sort::of(self.program, declared.ty);
        if self.flow.is_register(variable) {
            let value = self.scalar(&content, sort, declared.span);
            return self.set_register(variable, value, state);
        }
        if let StoredContent::Value(_) = content {
            content = StoredContent::Value(self.scalar(&content, sort, declared.span));
        }
        let place = self.terms.variable(variable);
        self.store_within(place, self.flow.variable_footprint(variable), content, declared.span, state);
    }

    pub(super) fn assign(&mut self, id: PlaceId, content: StoredContent, state: &mut SymbolicState) {
        let span = self.program[id].span;
        let content = if self.is_contested(id) { StoredContent::Unknown } else { content };
        if let Some(variable) = self.flow.register(id) {
            let value = self.scalar(&content, Sort::of(self.program, self.program[id].ty), span);
            return self.set_register(variable, value, state);
        }
        match self.place(id, state) {
            Some(place) => self.store(place, id, content, state),
            None => self.clobber(self.flow.footprint(id), None, span, state),
        }
    }

    /// `written` is the source's place, which `place` was computed from.
    pub(super) fn store(&mut self, place: Term, written: PlaceId, content: StoredContent, state: &mut SymbolicState) {
        let (program, span) = (self.program, self.program[written].span);
        let is_bit_field = matches!(*self.terms.node(place), TermNode::Member(_, record, index) if self.terms.field(record, index).bits.is_some());
        let content = match content {
            _ if is_bit_field => StoredContent::Unknown,
            StoredContent::Value(value) if !matches!(self.terms.sort(value), Sort::Float { .. }) => {
                let is_fixed = self.terms.facts(place).size <= 4 && !self.terms.facts(place).unknown;
                let name = |machine: &Self| match is_fixed && machine.scope.is_none() {
                    true => Some(machine.terms.describe(place).into()),
                    false => program.c_text(written).map(Name::from),
                };
                StoredContent::Value(self.labelled(value, span, name))
            }
            content => content,
        };
        self.store_within(place, self.flow.footprint(written), content, span, state);
    }
}
