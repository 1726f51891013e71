//! Compiles expressions and places.

use super::CodeCompiler;
use crate::evaluate::code::{CodeOp, Destination, Formula, PeerCarrier, holds_pointer};
use crate::evaluate::values::{Leeway, Scalar, Shape, known_binary};
use crate::ir::{
    BinaryOp, BitField, ExprId, ExprKind, Floating, Length, PlaceId, PlaceKind, Span, Type, TypeId, UnaryOp, VariableId,
};

pub(super) const UNSIGNED_LONG: Shape = Shape::Int { bytes: 8, signed: false };

pub(super) fn select(condition: Formula, then: Formula, otherwise: Formula) -> Formula {
    Formula::Select(Box::new([condition, then, otherwise]))
}

/// Folds what the estimates and the tests for constant conditions look for.
pub(super) fn binary(op: BinaryOp, shape: Shape, left: Formula, right: Formula) -> Formula {
    if let (Formula::Constant(a), Formula::Constant(b)) = (&left, &right)
        && let Some(bits) = known_binary(op, shape, a.bits, b.bits).filter(|_| a.is_plain() && b.is_plain())
    {
        return Formula::Constant(Scalar::known(bits));
    }
    Formula::binary(op, shape, left, right)
}

pub(super) fn convert(from: Shape, to: Shape, operand: Formula) -> Formula {
    match (from, to, &operand) {
        _ if from == to => operand,
        (Shape::Int { .. }, Shape::Int { .. } | Shape::Pointer, Formula::Constant(it)) if it.is_plain() => {
            Formula::Constant(Scalar::known(to.wrap(it.bits)))
        }
        // Integers are kept extended, so widening changes nothing unless it drops a sign.
        (Shape::Int { bytes, signed }, Shape::Int { bytes: wider, signed: still_signed }, _)
            if bytes < wider && (still_signed || !signed) =>
        {
            operand
        }
        _ => Formula::Convert(from, to, Box::new(operand)),
    }
}

impl CodeCompiler<'_> {
    /// `None` for aggregates, and for numbers that are too wide to compute with.
    pub(super) fn shape(&self, ty: TypeId) -> Option<Shape> {
        match self.program.types[ty] {
            Type::Bool => Some(Shape::Bool),
            Type::Int { bytes: bytes @ ..=8, signed } => Some(Shape::Int { bytes, signed }),
            Type::Float { bytes: 4 } => Some(Shape::Float),
            Type::Float { bytes: 8 } => Some(Shape::Double),
            Type::Pointer(_) => Some(Shape::Pointer),
            _ => None,
        }
    }

    pub(super) fn size(&mut self, ty: TypeId) -> Formula {
        match (self.program.types.size(ty), &self.program.types[ty]) {
            (None, &Type::Array { element, length }) => {
                let count = match length {
                    Length::Fixed(count) => Formula::int(count as i64),
                    Length::Variable(variable) => self.home(variable).read(),
                    Length::Unspecified => Formula::int(0),
                };
                binary(BinaryOp::Multiply, Shape::LONG, count, self.size(element))
            }
            (bytes, _) => Formula::int(bytes.unwrap_or(0) as i64),
        }
    }

    pub(super) fn new_home(&mut self, ty: TypeId, is_addressed: bool) -> Destination {
        match (self.shape(ty), self.program.types.size(ty)) {
            (Some(shape), _) if !is_addressed => Destination::Slot(self.new_slot(), shape),
            (_, Some(bytes)) => {
                self.code.locals.push(bytes);
                self.at(Formula::Local(self.code.locals.len() as u32 - 1), ty)
            }
            (_, None) => Destination::Aggregate(Formula::Slot(self.new_slot()), 0),
        }
    }

    fn at(&self, address: Formula, ty: TypeId) -> Destination {
        match self.shape(ty) {
            Some(shape) => Destination::Scalar(address, shape),
            None => Destination::Aggregate(address, self.program.types.size(ty).unwrap_or(0)),
        }
    }

    pub(super) fn home(&mut self, id: VariableId) -> Destination {
        let variable = &self.program[id];
        if let Some((_, copy)) = self.threads.copies.iter().rfind(|it| it.0 == id) {
            return copy.clone();
        }
        if let Some(object) = self.survey.object(id) {
            return self.at(Formula::Constant(Scalar::address(object.address())), variable.ty);
        }
        if !self.homes.contains_key(&id) {
            let home = self.new_home(variable.ty, variable.address_taken);
            self.note_peer_slot(&home, PeerCarrier::Variable(id));
            self.homes.insert(id, home);
        }
        self.homes[&id].clone()
    }

    pub(super) fn note_peer_slot(&mut self, home: &Destination, carrier: PeerCarrier) {
        if let &Destination::Slot(slot, Shape::Int { .. }) = home
            && self.survey.peer_carriers.contains(&carrier)
        {
            self.code.peer_slots.push(slot);
        }
    }

    pub(super) fn is_numeric(&self, ty: TypeId) -> bool {
        match self.program.types[ty] {
            Type::Float { .. } => true,
            Type::Array { element, .. } => self.is_numeric(element),
            Type::Record(record) => self.program.types.records[record].fields.iter().all(|it| self.is_numeric(it.ty)),
            _ => false,
        }
    }

    /// The variable that the place is, if it has a name.
    pub(super) fn named(&self, place: PlaceId) -> Option<VariableId> {
        match self.program[place].kind {
            PlaceKind::Variable(variable) if self.program[variable].name.is_some() => Some(variable),
            _ => None,
        }
    }

    pub(super) fn destination(&mut self, place: PlaceId) -> Destination {
        match self.program[place].kind {
            PlaceKind::Variable(variable) => self.home(variable),
            _ => {
                let address = self.address(place);
                self.at(address, self.program[place].ty)
            }
        }
    }

    pub(super) fn address(&mut self, place: PlaceId) -> Formula {
        match self.program[place].kind {
            PlaceKind::Variable(variable) => self.home(variable).address().cloned().unwrap_or(Formula::int(0)),
            PlaceKind::Deref(pointer) => self.scalar(pointer),
            PlaceKind::Field { base, record, index } => {
                self.address(base).shifted(self.program.types.records[record].fields[index].offset as i64)
            }
            PlaceKind::Element { base, index, scale } => self.element(place).unwrap_or_else(|| {
                let base = self.address(base);
                self.offset(base, index, scale)
            }),
        }
    }

    /// An element of an array of fixed size. The dimensions are taken as one, since programs index across rows.
    fn element(&mut self, place: PlaceId) -> Option<Formula> {
        let types = &self.program.types;
        let scale = types.size(self.program[place].ty).filter(|&scale| scale > 0)?;
        let (mut array, mut terms) = (place, Vec::new());
        while let PlaceKind::Element { base, index, .. } = self.program[array].kind {
            terms.push((index, types.size(self.program[array].ty)? / scale));
            array = base;
        }
        // An array of one element at the end of a record is often longer than it says.
        let count = Some(types.size(self.program[array].ty)? / scale).filter(|&count| count > 1)?;
        let terms = terms.into_iter().map(|(index, weight)| match (self.scalar(index), weight) {
            (index, 1) => index,
            (index, _) => binary(BinaryOp::Multiply, Shape::LONG, index, Formula::int(weight as i64)),
        });
        let index = terms.reduce(|sum, term| binary(BinaryOp::Add, Shape::LONG, sum, term))?;
        Some(match (self.address(array), index) {
            (base, Formula::Constant(index)) => base.shifted((index.bits as i64).wrapping_mul(scale as i64)),
            (base, index) => Formula::Element { operands: Box::new([base, index]), scale, count },
        })
    }

    fn offset(&mut self, pointer: Formula, index: ExprId, scale: ExprId) -> Formula {
        match (self.scalar(index), self.scalar(scale)) {
            (Formula::Constant(index), Formula::Constant(scale)) if index.is_plain() => {
                pointer.shifted(index.bits.wrapping_mul(scale.bits) as i64)
            }
            (index, scale) => Formula::Offset(Box::new([pointer, index, scale])),
        }
    }

    /// A bit-field, with the bytes that hold it.
    pub(super) fn bit_field(&mut self, place: PlaceId) -> Option<(BitField, Destination)> {
        let PlaceKind::Field { record, index, .. } = self.program[place].kind else { return None };
        let field = self.program.types.records[record].fields[index].bits?;
        let bytes = (u32::from(field.shift) + u32::from(field.width)).div_ceil(8) as u8;
        Some(match bytes {
            1..=8 => (field, Destination::Scalar(self.address(place), Shape::Int { bytes, signed: false })),
            _ => (field, Destination::Aggregate(self.address(place), bytes.into())),
        })
    }

    /// `most` limits the bytes that are copied to an aggregate.
    pub(super) fn assign_place(&mut self, place: PlaceId, value: Formula, most: Option<u64>, span: Span) {
        let (to, value) = match self.bit_field(place) {
            Some((field, to @ Destination::Scalar(..))) => {
                let with = |op, left, right| binary(op, UNSIGNED_LONG, left, right);
                let mask = (u64::MAX >> (64 - u32::from(field.width)) << field.shift) as i64;
                let kept = with(BinaryOp::BitAnd, Formula::OrZero(Box::new(to.read())), Formula::int(!mask));
                let moved = with(BinaryOp::ShiftLeft, value, Formula::int(field.shift.into()));
                (to, with(BinaryOp::BitOr, kept, with(BinaryOp::BitAnd, moved, Formula::int(mask))))
            }
            Some((_, to)) => (to, Formula::Unmodelled { what: "a very wide bit-field", span, operands: vec![value] }),
            None => match self.destination(place) {
                Destination::Aggregate(to, bytes) => {
                    if self.is_numeric(self.program[place].ty) {
                        self.code.numeric_copies.push(self.here());
                    }
                    (Destination::Aggregate(to, most.map_or(bytes, |it| it.min(bytes))), value)
                }
                to => (to, value),
            },
        };
        self.emit(CodeOp::Assign { to, value, named: self.named(place), span });
    }

    /// Whether the place lies in a union that can hold a pointer.
    fn overlays_pointer(&self, place: PlaceId) -> bool {
        match self.program[place].kind {
            PlaceKind::Field { base, record, .. } => {
                self.program.types.records[record].is_union && holds_pointer(self.program, self.program[base].ty)
                    || self.overlays_pointer(base)
            }
            PlaceKind::Element { base, .. } => self.overlays_pointer(base),
            PlaceKind::Variable(_) | PlaceKind::Deref(_) => false,
        }
    }

    fn load(&mut self, place: PlaceId, shape: Shape) -> Formula {
        match self.bit_field(place) {
            Some((BitField { shift, width }, from @ Destination::Scalar(..))) => {
                let wide = Shape::Int { bytes: 8, signed: shape.is_signed() };
                let top = binary(BinaryOp::ShiftLeft, wide, from.read(), Formula::int((64 - shift - width).into()));
                binary(BinaryOp::ShiftRight, wide, top, Formula::int((64 - width).into()))
            }
            Some(_) => {
                Formula::Unmodelled { what: "a very wide bit-field", span: self.program[place].span, operands: vec![] }
            }
            None => match self.destination(place).read() {
                Formula::Load(address, shape) if self.program[place].volatile => Formula::VolatileLoad(address, shape),
                // The pointer may have outlived its object. A bit operation keeps a number, and makes an address unknown.
                load if matches!(shape, Shape::Int { bytes: 8, .. }) && self.overlays_pointer(place) => {
                    Formula::binary(BinaryOp::BitOr, shape, load, Formula::int(0))
                }
                load => load,
            },
        }
    }

    /// A scalar, or the address of an aggregate.
    pub(super) fn value(&mut self, id: ExprId) -> Formula {
        match self.program[id].kind {
            _ if self.shape(self.program[id].ty).is_some() => self.scalar(id),
            ExprKind::Load(place) if self.bit_field(place).is_none() => self.address(place),
            ExprKind::Select { condition, then, otherwise } => {
                select(self.condition(condition), self.value(then), self.value(otherwise))
            }
            _ => self.stored_wide(id).or_else(|| self.stored_extended(id)).unwrap_or_else(|| self.unmodelled(id)),
        }
    }

    fn unmodelled(&mut self, id: ExprId) -> Formula {
        let what = match self.program[id].kind {
            ExprKind::Unmodelled { what, .. } => what,
            _ => "arithmetic in a wide type",
        };
        Formula::Unmodelled { what, span: self.program[id].span, operands: Vec::new() }
    }

    /// A value that is zero or not as C's condition is.
    pub(super) fn condition(&mut self, id: ExprId) -> Formula {
        match self.shape(self.program[id].ty) {
            Some(shape) if shape.is_floating() => binary(BinaryOp::NotEqual, shape, self.scalar(id), Formula::int(0)),
            Some(_) => self.scalar(id),
            None => {
                self.wide_condition(id).or_else(|| self.extended_condition(id)).unwrap_or_else(|| self.unmodelled(id))
            }
        }
    }

    /// One or zero.
    fn truth(&mut self, id: ExprId) -> Formula {
        match self.program[id].kind {
            ExprKind::Binary(op, ..) if op.is_comparison() || matches!(op, BinaryOp::And | BinaryOp::Or) => {
                self.scalar(id)
            }
            _ => binary(BinaryOp::NotEqual, Shape::LONG, self.condition(id), Formula::int(0)),
        }
    }

    pub(super) fn scalar(&mut self, id: ExprId) -> Formula {
        let value = self.modelled(id).or_else(|| self.narrowed_wide(id)).or_else(|| self.narrowed_extended(id));
        let value = value.unwrap_or_else(|| self.unmodelled(id));
        let may_choose = match &value {
            Formula::Load(address, _) => !matches!(**address, Formula::Constant(_) | Formula::Local(_)),
            other => matches!(other, Formula::Select(_)),
        };
        let is_peer = may_choose
            && matches!(self.shape(self.program[id].ty), Some(Shape::Int { .. }))
            && self.survey.peer_carriers.contains(&PeerCarrier::Expr(id));
        if is_peer { Formula::Choice(Box::new(value)) } else { value }
    }

    /// A scalar that no further floating-point arithmetic uses.
    pub(super) fn last(&mut self, id: ExprId) -> Formula {
        self.floating(id, true).unwrap_or_else(|| self.scalar(id))
    }

    /// `None` unless it is an operation on two floating-point numbers.
    fn floating(&mut self, id: ExprId, is_last: bool) -> Option<Formula> {
        let (program, span) = (self.program, self.program[id].span);
        let ExprKind::Binary(op, left, right) = program[id].kind else { return None };
        let shape = self
            .shape(program[left].ty)
            .filter(|it| it.is_floating() && !matches!(op, BinaryOp::And | BinaryOp::Or))?;
        // Reordering takes no term of a sum out of the product or quotient that the sum is in.
        let closes_sums = matches!(op, BinaryOp::Multiply | BinaryOp::Divide);
        let is_sum = |it: ExprId| matches!(program[it].kind, ExprKind::Binary(BinaryOp::Add | BinaryOp::Subtract, ..));
        let [left, right] = [left, right]
            .map(|it| if op.is_comparison() || closes_sums && is_sum(it) { self.last(it) } else { self.scalar(it) });
        let leeway = match program.sources.floating(span) {
            _ if matches!((&left, &right), (Formula::Constant(_), Formula::Constant(_))) => None,
            Floating::Exact => None,
            Floating::Contracted => (op == BinaryOp::Multiply && !is_last).then_some(Leeway::Fused),
            Floating::Relaxed => Some(if is_last { Leeway::RelaxedLast } else { Leeway::Relaxed }),
        };
        Some(match leeway {
            Some(leeway) => Formula::Loose { op, shape, leeway, span, operands: Box::new([left, right]) },
            None => binary(op, shape, left, right),
        })
    }

    /// Open MPI's handles point to its own records.
    fn is_handle(&self, id: ExprId) -> bool {
        let types = &self.program.types;
        let Type::Pointer(target) = types[self.program[id].ty] else { return false };
        let Type::Record(record) = types[target] else { return false };
        types.size(target).is_none() && types.records[record].tag.as_deref().is_some_and(|tag| tag.starts_with("ompi_"))
    }

    fn modelled(&mut self, id: ExprId) -> Option<Formula> {
        let program = self.program;
        if let ExprKind::Function(function) = program[id].kind {
            return Some(Formula::Constant(Scalar::address(self.survey.function_object(function).address())));
        }
        let shape = self.shape(program[id].ty)?;
        Some(match program[id].kind {
            ExprKind::Int { value, .. } => Formula::int(value as i64),
            ExprKind::Float(value) => Formula::Constant(Scalar::known(shape.of_float(value))),
            ExprKind::Load(place) => self.stale_load(place, shape).unwrap_or_else(|| self.load(place, shape)),
            ExprKind::Address(place) => match (&program[place].kind, &program.types[program[place].ty]) {
                (&PlaceKind::Field { record, index, .. }, Type::Array { .. })
                    if index + 1 < program.types.records[record].fields.len() =>
                {
                    let bytes = program.types.size(program[place].ty).and_then(|bytes| bytes.try_into().ok());
                    Formula::Member(Box::new(self.address(place)), bytes.unwrap_or(0))
                }
                _ => self.address(place),
            },
            ExprKind::Unary(op, operand) => match (op, self.shape(program[operand].ty)?, self.scalar(operand)) {
                (UnaryOp::Negate, from @ Shape::Int { .. }, it) => {
                    binary(BinaryOp::Subtract, from, Formula::int(0), it)
                }
                (_, from, it) => Formula::Unary(op, from, Box::new(it)),
            },
            ExprKind::Binary(BinaryOp::And, left, right) => {
                select(self.condition(left), self.truth(right), Formula::int(0))
            }
            ExprKind::Binary(BinaryOp::Or, left, right) => {
                select(self.condition(left), Formula::int(1), self.truth(right))
            }
            ExprKind::Binary(_, left, _) if self.shape(program[left].ty)?.is_floating() => self.floating(id, false)?,
            ExprKind::Binary(op, left, right) => {
                binary(op, self.shape(program[left].ty)?, self.scalar(left), self.scalar(right))
            }
            ExprKind::Convert(operand) if matches!(program[operand].kind, ExprKind::Function(_)) => {
                self.scalar(operand)
            }
            ExprKind::Convert(operand) if self.is_handle(operand) && matches!(shape, Shape::Int { .. }) => {
                Formula::Unmodelled {
                    what: "the number in an MPI handle",
                    span: program[id].span,
                    operands: Vec::new(),
                }
            }
            // The compiler may skip this rounding, which bounds the result as a product with 1 would be.
            ExprKind::Convert(operand)
                if (self.shape(program[operand].ty), shape) == (Some(Shape::Double), Shape::Float)
                    && program.sources.floating(program[id].span) == Floating::Relaxed =>
            {
                let narrowed = convert(Shape::Double, shape, self.scalar(operand));
                let operands = Box::new([narrowed, Formula::Constant(Scalar::known(shape.of_float(1.0)))]);
                Formula::Loose {
                    op: BinaryOp::Multiply,
                    shape,
                    leeway: Leeway::Relaxed,
                    span: program[id].span,
                    operands,
                }
            }
            ExprKind::Convert(operand) if !shape.is_floating() => {
                convert(self.shape(program[operand].ty)?, shape, self.last(operand))
            }
            ExprKind::Convert(operand) => convert(self.shape(program[operand].ty)?, shape, self.scalar(operand)),
            ExprKind::Select { condition, then, otherwise } => {
                select(self.condition(condition), self.scalar(then), self.scalar(otherwise))
            }
            ExprKind::Offset { pointer, index, scale } => {
                let pointer = self.scalar(pointer);
                self.offset(pointer, index, scale)
            }
            ExprKind::Distance { left, right, scale } => {
                let bytes = binary(BinaryOp::Subtract, Shape::LONG, self.scalar(left), self.scalar(right));
                binary(BinaryOp::Divide, Shape::LONG, bytes, self.scalar(scale))
            }
            ExprKind::Function(_) | ExprKind::Unmodelled { .. } => return None,
        })
    }
}
