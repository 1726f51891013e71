//! Building the IR: values, variables, instructions and regions, in the order of evaluation.

use super::ctype::TypeKind;
use super::{CType, Lowerer, LoweringMode};
use crate::front::lex::Symbol;
use crate::front::syntax::{Understood, fail};
use crate::ir::ComplexOp;
use crate::ir::*;

#[derive(Clone)]
pub struct Rvalue {
    pub expr: ExprId,
    /// Without qualifiers. A `void` value has an expression that nothing may use.
    pub ty: CType,
}

#[derive(Clone)]
pub struct Lvalue {
    pub place: PlaceId,
    pub ty: CType,
}

#[derive(Clone, Copy)]
pub enum PendingStep {
    Instruction(InstructionId),
    Region(RegionId),
}

/// Steps that have been lowered but not yet placed.
#[derive(Default)]
pub struct PendingSteps {
    pub steps: Vec<PendingStep>,
    /// Whether they call something that may write the program's memory.
    pub clobbers: bool,
}

impl Lowerer<'_> {
    pub(super) fn intern(&mut self, ty: &CType) -> TypeId {
        ty.intern(&mut self.program.types)
    }

    pub(super) fn span_of(&self, value: &Rvalue) -> Span {
        self.program[value.expr].span
    }

    pub(super) fn make(&mut self, kind: ExprKind, ty: CType, span: Span) -> Rvalue {
        let expr = Expr { kind, ty: self.intern(&ty), span };
        Rvalue { expr: self.program.exprs.alloc(expr), ty }
    }

    /// `value` must lie in the type's range.
    pub(super) fn integer(&mut self, value: i128, ty: CType, span: Span) -> Rvalue {
        self.make(ExprKind::Int { value, name: None }, ty, span)
    }

    pub(super) fn void(&mut self, span: Span) -> Rvalue {
        self.integer(0, CType::void(), span)
    }

    pub(super) fn unmodelled(&mut self, what: &'static str, operands: &[Rvalue], ty: CType, span: Span) -> Rvalue {
        let operands = operands.iter().map(|value| value.expr).collect();
        self.make(ExprKind::Unmodelled { what, operands, complex: None }, ty, span)
    }

    /// An operation on complex numbers, or else on vectors.
    pub(super) fn partwise(&mut self, op: ComplexOp, operands: &[Rvalue], ty: CType, span: Span) -> Rvalue {
        if operands.iter().map(|value| &value.ty).chain([&ty]).any(|ty| matches!(ty.kind, TypeKind::Vector { .. })) {
            return self.unmodelled("vector arithmetic", operands, ty, span);
        }
        let operands = operands.iter().map(|value| value.expr).collect();
        self.make(ExprKind::Unmodelled { what: "complex arithmetic", operands, complex: Some(op) }, ty, span)
    }

    /// The same value, as that of a wider piece of the source.
    pub(super) fn spanning(&mut self, value: Rvalue, span: Span) -> Rvalue {
        if self.span_of(&value) == span {
            return value;
        }
        let expr = Expr { span, ..self.program[value.expr].clone() };
        Rvalue { expr: self.program.exprs.alloc(expr), ty: value.ty }
    }

    pub(super) fn make_place(&mut self, kind: PlaceKind, ty: CType, span: Span) -> Lvalue {
        let qualifiers = ty.innermost().qualifiers;
        let place = Place { kind, ty: self.intern(&ty), span, volatile: qualifiers.volatile || qualifiers.atomic };
        Lvalue { place: self.program.places.alloc(place), ty }
    }

    pub(super) fn new_variable(
        &mut self,
        name: Option<Symbol>,
        ty: &CType,
        span: Span,
        storage: Storage,
    ) -> VariableId {
        let declared = ty.innermost().qualifiers;
        let variable = Variable {
            name: name.map(|name| self.name(name).clone()),
            ty: self.intern(ty),
            span,
            storage,
            internal: true,
            address_taken: false,
            qualifiers: Qualifiers {
                constant: declared.constant,
                volatile: declared.volatile || declared.atomic,
                restrict: declared.restrict,
                thread_local: false,
            },
        };
        self.program.variables.alloc(variable)
    }

    /// An automatic variable of the current function, or a temporary.
    pub(super) fn new_local(&mut self, name: Option<Symbol>, ty: &CType, span: Span) -> Understood<VariableId> {
        if self.frame.mode.unevaluated {
            return Ok(self.new_variable(None, ty, span, Storage::Static { initializer: Vec::new() }));
        }
        let Some(function) = self.frame.function.as_ref().map(|function| function.id) else {
            return fail(span.first, "the expression is not constant");
        };
        let variable = self.new_variable(name, ty, span, Storage::Automatic(function));
        self.frame.function.iter_mut().for_each(|function| function.locals.push(variable));
        Ok(variable)
    }

    pub(super) fn temporary(&mut self, ty: &CType, span: Span) -> Understood<Lvalue> {
        let variable = self.new_local(None, ty, span)?;
        Ok(self.make_place(PlaceKind::Variable(variable), ty.clone(), span))
    }

    pub(super) fn emit(&mut self, kind: InstructionKind, span: Span) {
        if !self.frame.mode.unevaluated {
            let instruction = self.program.instructions.alloc(Instruction { kind, span });
            self.frame.steps.push(PendingStep::Instruction(instruction));
        }
    }

    /// `value` has the place's type already.
    pub(super) fn emit_assign(&mut self, place: &Lvalue, value: &Rvalue, span: Span) {
        self.emit(InstructionKind::Assign { place: place.place, value: value.expr }, span);
    }

    pub(super) fn new_region(&mut self, kind: RegionKind, span: Span) -> RegionId {
        self.program.regions.alloc(Region { kind, span, statement: None, pragmas: Vec::new() })
    }

    pub(super) fn emit_region(&mut self, kind: RegionKind, span: Span) {
        let region = self.new_region(kind, span);
        self.frame.steps.push(PendingStep::Region(region));
    }

    /// Lowers something, and hands over what it emits.
    pub(super) fn capture<T>(
        &mut self,
        lower: impl FnOnce(&mut Self) -> Understood<T>,
    ) -> Understood<(T, PendingSteps)> {
        let (outer, clobbers) = (std::mem::take(&mut self.frame.steps), self.frame.clobbers);
        let lowered = lower(self);
        let steps = std::mem::replace(&mut self.frame.steps, outer);
        Ok((lowered?, PendingSteps { steps, clobbers: self.frame.clobbers != clobbers }))
    }

    pub(super) fn append(&mut self, effects: PendingSteps) {
        self.frame.steps.extend(effects.steps);
    }

    /// Lowers something for its type alone.
    pub(super) fn unevaluated<T>(&mut self, lower: impl FnOnce(&mut Self) -> Understood<T>) -> Understood<T> {
        let clobbers = self.frame.clobbers;
        let lowered = self.in_mode(LoweringMode { unevaluated: true, ..self.frame.mode }, |this| this.capture(lower));
        self.frame.clobbers = clobbers;
        Ok(lowered?.0)
    }

    /// The steps as the children of a sequence: each run of instructions becomes a block.
    pub(super) fn sequence(&mut self, steps: &[PendingStep]) -> Vec<RegionId> {
        let runs = steps.chunk_by(|first, second| {
            matches!((first, second), (PendingStep::Instruction(_), PendingStep::Instruction(_)))
        });
        let region = |run: &[PendingStep]| match run[0] {
            PendingStep::Region(region) => region,
            PendingStep::Instruction(first) => {
                let block = instructions(run).unwrap_or_default();
                let spans = block.iter().map(|&instruction| self.program[instruction].span);
                let span = spans.fold(self.program[first].span, |hull, span| Span {
                    first: hull.first.min(span.first),
                    last: hull.last.max(span.last),
                    ..hull
                });
                self.new_region(RegionKind::Block(block), span)
            }
        };
        runs.map(region).collect()
    }

    /// One region for the steps: a block where they are instructions alone.
    pub(super) fn seal(&mut self, effects: PendingSteps, span: Span) -> RegionId {
        let kind = match instructions(&effects.steps) {
            Some(block) => RegionKind::Block(block),
            None => RegionKind::Sequence(self.sequence(&effects.steps)),
        };
        self.new_region(kind, span)
    }

    pub(super) fn seal_if_any(&mut self, effects: PendingSteps, span: Span) -> Option<RegionId> {
        (!effects.steps.is_empty()).then(|| self.seal(effects, span))
    }

    /// Computes a value now, into a temporary.
    pub(super) fn keep(&mut self, value: Rvalue) -> Understood<Rvalue> {
        if matches!(self.program[value.expr].kind, ExprKind::Int { .. } | ExprKind::Float(_) | ExprKind::Function(_)) {
            return Ok(value);
        }
        let span = self.span_of(&value);
        let temporary = self.temporary(&value.ty, span)?;
        self.emit_assign(&temporary, &value, span);
        Ok(self.load(&temporary, span))
    }

    /// A value that is cheap enough to be used several times.
    pub(super) fn shareable(&mut self, value: Rvalue) -> Understood<Rvalue> {
        match self.program[self.program.unconverted(value.expr)].kind {
            ExprKind::Load(place) if matches!(self.program[place].kind, PlaceKind::Variable(_)) => Ok(value),
            ExprKind::Address(place) if matches!(self.program[place].kind, PlaceKind::Variable(_)) => Ok(value),
            _ => self.keep(value),
        }
    }

    /// Whether a call could change the value.
    pub(super) fn is_exposed(&self, expr: ExprId) -> bool {
        self.program.loads(expr).any(|place| {
            self.program.root_variable(place).map(|variable| &self.program[variable]).is_none_or(|variable| {
                let is_private = matches!(variable.storage, Storage::Automatic(_)) && !variable.address_taken;
                !is_private && !variable.qualifiers.constant
            })
        })
    }

    /// Keeps a value from being changed by the calls that are about to be emitted.
    pub(super) fn protect(&mut self, value: &mut Rvalue) -> Understood<()> {
        if self.is_exposed(value.expr) {
            *value = self.keep(value.clone())?;
        }
        Ok(())
    }

    /// Lowers an operand that is evaluated after the `earlier` ones.
    pub(super) fn after<T>(
        &mut self,
        earlier: &mut [Rvalue],
        lower: impl FnOnce(&mut Self) -> Understood<T>,
    ) -> Understood<T> {
        let (lowered, effects) = self.capture(lower)?;
        if effects.clobbers {
            earlier.iter_mut().try_for_each(|value| self.protect(value))?;
        }
        self.append(effects);
        Ok(lowered)
    }
}

/// `None` if any step is a region.
pub fn instructions(steps: &[PendingStep]) -> Option<Vec<InstructionId>> {
    let instruction = |step: &PendingStep| match step {
        PendingStep::Instruction(instruction) => Some(*instruction),
        PendingStep::Region(_) => None,
    };
    steps.iter().map(instruction).collect()
}
