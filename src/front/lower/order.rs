//! Operands whose order C leaves open, and whose result depends on it.
//!
//! clang keeps operands in their order. gcc keeps only plain ones so, since it simplifies `-a + b` to `b - a` before it
//! evaluates either, and another compiler may take any order. Such operands are noted as they are lowered, and judged
//! once the functions that they call are known.

use std::ops::Range;

use la_arena::{Arena, Idx, RawIdx};
use rustc_hash::{FxHashMap, FxHashSet};

use super::access::TypedAccesses;
use super::{Lowerer, UnloweredDeclaration};
use crate::front::flags::CompilerFamily;
use crate::front::syntax::NotUnderstood;
use crate::front::syntax::ast::{self, ExprKind as Written};
use crate::ir::*;
use crate::mpi;

const CAUSE: &str = "an order of evaluation that is up to the compiler";

/// How much has been lowered.
#[derive(Clone, Copy)]
pub struct LoweringMark {
    places: usize,
    pub exprs: usize,
    pub instructions: usize,
    library_writes: usize,
    pairs: usize,
}

pub struct UnsequencedPair {
    function: FunctionId,
    span: Span,
    sides: [Range<LoweringMark>; 2],
    /// What the sides yield. Empty if the second is the target of an assignment.
    values: Vec<ExprId>,
    /// Whether the compiler is known to take the order of the IR.
    is_settled: bool,
}

#[derive(Default)]
pub struct EvaluationOrder {
    pairs: Vec<UnsequencedPair>,
    pub bodies: FxHashMap<FunctionId, Range<LoweringMark>>,
    /// Counts the calls of library functions that may write through an argument.
    pub library_writes: usize,
    /// The functions whose address is taken, once all are known.
    indirect: Vec<FunctionId>,
}

/// What a piece of code touches.
#[derive(Clone, Default)]
struct Touched {
    named: FxHashSet<VariableId>,
    written: FxHashSet<VariableId>,
    addressed: FxHashSet<VariableId>,
    reads_through_pointer: bool,
    writes_through_pointer: bool,
    accesses: TypedAccesses,
    callees: Vec<FunctionId>,
}

impl Touched {
    fn add(&mut self, other: &Touched) {
        self.named.extend(&other.named);
        self.written.extend(&other.written);
        self.addressed.extend(&other.addressed);
        self.reads_through_pointer |= other.reads_through_pointer;
        self.writes_through_pointer |= other.writes_through_pointer;
        self.accesses.add(&other.accesses);
    }

    fn disturbs(&self, other: &Touched) -> bool {
        !self.written.is_disjoint(&other.named)
            || self.writes_through_pointer && !self.addressed.is_disjoint(&other.named)
    }
}

pub fn slice<T>(arena: &Arena<T>, range: Range<usize>) -> impl Iterator<Item = &T> {
    range.map(|index| &arena[Idx::from_raw(RawIdx::from(index as u32))])
}

/// Whether gcc finds nothing in an operand to merge with the operator above it.
pub fn is_plain(operand: &ast::Expr) -> bool {
    match operand.without_parentheses().kind {
        Written::Binary(op, ..) => matches!(op, BinaryOp::Remainder | BinaryOp::ShiftLeft | BinaryOp::ShiftRight),
        Written::Name(_) | Written::Call(..) | Written::Index(..) | Written::Member { .. } | Written::Deref(_) => true,
        _ => false,
    }
}

/// gcc also leaves the terms of a sum in their order, of which the first may be a call with a constant factor.
pub fn is_plain_under(op: BinaryOp, operand: &ast::Expr) -> bool {
    match &operand.without_parentheses().kind {
        Written::Binary(BinaryOp::Add, left, right) if op == BinaryOp::Add => {
            is_plain(right) && is_plain_under(op, left)
        }
        Written::Binary(BinaryOp::Multiply, left, right) if op == BinaryOp::Add => {
            // A variable times 1 would be a bare variable, which gcc moves.
            let is_call = |factor: &ast::Expr| matches!(factor.without_parentheses().kind, Written::Call(..));
            matches!(left.kind, Written::Number) && is_call(right)
                || is_call(left) && matches!(right.kind, Written::Number)
        }
        _ => is_plain(operand),
    }
}

impl Lowerer<'_> {
    pub(super) fn mark(&self) -> LoweringMark {
        LoweringMark {
            places: self.program.places.len(),
            exprs: self.program.exprs.len(),
            instructions: self.program.instructions.len(),
            library_writes: self.order.library_writes,
            pairs: self.order.pairs.len(),
        }
    }

    /// Notes what was lowered on either side of `middle`. `is_plain` says that gcc takes the order of the IR.
    pub(super) fn unordered(
        &mut self,
        [start, middle, end]: [LoweringMark; 3],
        values: Vec<ExprId>,
        is_plain: bool,
        span: Span,
    ) {
        let family = self.unit().options.family;
        let Some(function) = &self.frame.function else { return };
        if family != CompilerFamily::Clang && start.instructions < end.instructions {
            let (sides, is_settled) = ([start..middle, middle..end], is_plain && family == CompilerFamily::Gcc);
            self.order.pairs.push(UnsequencedPair { function: function.id, span, sides, values, is_settled });
        }
    }

    /// Lowers an operand that gcc may rearrange within itself, as it does `-(a - b)`.
    pub(super) fn rearranged<T>(&mut self, operand: &ast::Expr, lower: impl FnOnce(&mut Self) -> T) -> T {
        let (start, lowered) = (self.mark(), lower(self));
        if !is_plain(operand) {
            self.order.pairs[start.pairs..].iter_mut().for_each(|pair| pair.is_settled = false);
        }
        lowered
    }

    /// Without what it calls. `counts` chooses the variables.
    fn footprint(&self, code: &Range<LoweringMark>, counts: impl Fn(&Variable) -> bool) -> Touched {
        let (program, Range { start, end }) = (&self.program, code);
        let counted = |variable: &VariableId| counts(&program[*variable]) && !program[*variable].qualifiers.constant;
        let mut found =
            Touched { writes_through_pointer: start.library_writes < end.library_writes, ..Touched::default() };
        for place in slice(&program.places, start.places..end.places) {
            match place.kind {
                PlaceKind::Variable(variable) => found.named.extend(Some(variable).filter(counted)),
                PlaceKind::Deref(_) => found.reads_through_pointer = true,
                _ => {}
            }
        }
        for expr in slice(&program.exprs, start.exprs..end.exprs) {
            match expr.kind {
                ExprKind::Address(place) => found.addressed.extend(program.root_variable(place).filter(counted)),
                ExprKind::Function(function) => found.callees.push(function),
                _ => {}
            }
        }
        for instruction in slice(&program.instructions, start.instructions..end.instructions) {
            for &place in instruction.outputs() {
                found.written.extend(program.root_variable(place).filter(counted));
                found.writes_through_pointer |= program.root_variable(place).is_none();
            }
        }
        for call in self.calls(code).filter_map(Instruction::call).filter(|it| program.direct_callee(it).is_none()) {
            let fits = |&it: &FunctionId| {
                program[it].definition().is_none_or(|it| it.parameters.len() <= call.arguments.len())
            };
            found.callees.extend(self.order.indirect.iter().copied().filter(fits));
        }
        found
    }

    fn footprint_of_function(&self, function: FunctionId) -> Touched {
        let (mut all, mut seen, mut pending) = (Touched::default(), FxHashSet::default(), vec![function]);
        while let Some(next) = pending.pop() {
            match self.order.bodies.get(&next) {
                Some(body) if seen.insert(next) => {
                    let mut own = self.footprint(body, |variable| !matches!(variable.storage, Storage::Automatic(_)));
                    if !self.is_library(next) {
                        own.accesses = self.accesses(body, Some(next));
                    }
                    all.add(&own);
                    pending.extend(own.callees);
                }
                Some(_) => {}
                None if self.is_library(next) => {}
                None => {
                    all.writes_through_pointer = true;
                    all.accesses.add(&TypedAccesses::any());
                }
            }
        }
        all
    }

    fn calls<'a>(&'a self, code: &Range<LoweringMark>) -> impl Iterator<Item = &'a Instruction> {
        slice(&self.program.instructions, code.start.instructions..code.end.instructions)
            .filter(|it| it.call().is_some())
    }

    /// Whether one side hands a pointer to a call, and the other names that pointer.
    fn shares_pointer(&self, calling: &Range<LoweringMark>, other: &Range<LoweringMark>) -> bool {
        let is_pointer = |it: &Variable| it.name.is_some() && matches!(self.program.types[it.ty], Type::Pointer(_));
        let named = self.footprint(other, is_pointer).named;
        let arguments = self.calls(calling).flat_map(Instruction::inputs);
        let mut pointers = arguments.filter(|&it| matches!(self.program.types[self.program[it].ty], Type::Pointer(_)));
        pointers.any(|pointer| self.program.variables_in(pointer).any(|variable| named.contains(&variable)))
    }

    /// Whether it only computes a number from numbers, as `sqrt` does.
    fn is_formula(&self, instruction: &Instruction) -> bool {
        let callee = instruction.call().and_then(|call| self.program.direct_callee(call));
        let effects = callee.filter(|&it| self.is_library(it)).and_then(|it| mpi::libc_effects(&self.program[it].name));
        effects.is_some_and(|it| it.is_pure() && it.pointers().next().is_none())
    }

    /// Whether all the calls of both sides, formulas aside, are written alike, so that any order leaves the same state.
    fn calls_alike(&self, [first, second]: &[Range<LoweringMark>; 2]) -> bool {
        let words = |call: &Instruction| {
            let (tokens, span) = (&self.units[call.span.unit as usize].tokens, call.span);
            (span.first..=span.last).map(|token| tokens.spelling(token))
        };
        let mut others = self.calls(first).chain(self.calls(second)).filter(|it| !self.is_formula(it));
        self.calls(second).any(|it| !self.is_formula(it))
            && others.next().is_some_and(|one| others.all(|other| words(one).eq(words(other))))
    }

    /// Where the order matters, the values become unknown, or the whole function if more than those depends on it.
    pub(super) fn judge_order(&mut self) {
        let mut summaries: FxHashMap<FunctionId, Touched> = FxHashMap::default();
        let calls = self.program.instructions.values().filter_map(Instruction::call);
        let called: FxHashSet<ExprId> = calls.map(|call| call.callee).collect();
        let taken = self.program.exprs.iter().filter_map(|(id, expr)| match expr.kind {
            ExprKind::Function(function) if !called.contains(&id) => Some(function),
            _ => None,
        });
        self.order.indirect = Vec::from_iter(taken.collect::<FxHashSet<_>>());
        for pair in std::mem::take(&mut self.order.pairs).into_iter().filter(|pair| !pair.is_settled) {
            let mut sides = pair.sides.each_ref().map(|side| {
                let mut own =
                    self.footprint(side, |it| it.address_taken || !matches!(it.storage, Storage::Automatic(_)));
                own.accesses = self.accesses(side, None);
                for callee in std::mem::take(&mut own.callees) {
                    own.add(summaries.entry(callee).or_insert_with(|| self.footprint_of_function(callee)));
                }
                own
            });
            if pair.values.is_empty() {
                // The variable that is assigned to has the same address in either order.
                let target = slice(&self.program.places, pair.sides[1].start.places..pair.sides[1].end.places).next();
                if let Some(&Place { kind: PlaceKind::Variable(variable), ty, .. }) = target
                    && !matches!(self.program.types[ty], Type::Pointer(_))
                {
                    sides[1].named.remove(&variable);
                }
            }
            let trusts_types = !self.units[pair.span.unit as usize].options.aliases_freely;
            // Without a call, a write beside another access to the same object would be undefined.
            let has_call = pair.sides.iter().any(|side| self.calls(side).any(|call| !self.is_formula(call)));
            let disturbs = |one: usize, other: usize| {
                let is_read = sides[other].reads_through_pointer || self.calls(&pair.sides[other]).next().is_some();
                sides[one].disturbs(&sides[other])
                    || has_call && sides[one].accesses.may_disturb(&sides[other].accesses, trusts_types)
                    || sides[one].writes_through_pointer
                        && is_read
                        && !pair.values.is_empty()
                        && self.shares_pointer(&pair.sides[one], &pair.sides[other])
            };
            if !disturbs(0, 1) && !disturbs(1, 0) || self.program[pair.function].definition().is_none() {
                continue;
            }
            let one_only_reads = sides.iter().any(|side| side.written.is_empty() && !side.writes_through_pointer);
            if !pair.values.is_empty() && (one_only_reads || self.calls_alike(&pair.sides)) {
                for value in pair.values {
                    let operands = vec![self.program.exprs.alloc(self.program[value].clone())];
                    self.program.exprs[value].kind = ExprKind::Unmodelled { what: CAUSE, operands, complex: None };
                }
            } else {
                let message = format!("its effects depend on {CAUSE}");
                self.program.functions[pair.function].body = Body::Opaque { reason: message.clone() };
                let failure = NotUnderstood { token: pair.span.first, message, past_limit: false };
                self.problems.push(UnloweredDeclaration {
                    unit: pair.span.unit,
                    failure,
                    function: Some(pair.function),
                });
            }
        }
    }
}
