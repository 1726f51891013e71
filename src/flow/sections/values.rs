//! Integers and pointers as polynomials, and the accesses that computing them makes.

use super::state::{either, scalar};
use super::stores::MemoryWrite;
use super::symbols::{ScalarClass, SymbolMeaning, SymbolOperation, TableEntry, not};
use super::walk::SectionWalker;
use super::{EventKind, Poly, Prover, Section, SectionAccess};
use crate::algebra::IntegerType;
use crate::flow::effects::way_to;
use crate::flow::{Actions, ObjectPart, Objects};
use crate::ir::*;

/// Whether a place is an element of an array, or a field of one, as in `neighbours[n].buffer`.
fn is_in_table(program: &Program, place: PlaceId) -> bool {
    match program[place].kind {
        PlaceKind::Variable(_) => false,
        PlaceKind::Deref(_) | PlaceKind::Element { .. } => true,
        PlaceKind::Field { base, .. } => match program[base].kind {
            PlaceKind::Deref(pointer) => matches!(program[pointer].kind, ExprKind::Offset { .. }),
            _ => is_in_table(program, base),
        },
    }
}

impl SectionWalker<'_> {
    /// The variable, if the place is one whose value `State::variables` holds.
    pub fn followed(&self, place: PlaceId) -> Option<VariableId> {
        let PlaceKind::Variable(variable) = self.program[place].kind else { return None };
        (self.flow.is_private(variable) && scalar(self.program, self.program[variable].ty).is_some())
            .then_some(variable)
    }

    /// `None` for a type that is not followed. A pointer is a constant, or one pointer symbol plus an offset.
    pub fn value(&mut self, expr: ExprId) -> Option<Poly> {
        let known = self.known_value(expr).filter(Poly::is_modest);
        let kind = scalar(self.program, self.program[expr].ty)?;
        let symbols = &self.timeline.symbols;
        let value = known.unwrap_or_else(|| symbols.unknown(kind).into());
        // Every expression that a pointer passes through covers it, so each may narrow what is known.
        if let Some(pointer) =
            value.as_symbol().filter(|&it| symbols.info(it).is_pointer && kind == ScalarClass::Pointer)
        {
            let (objects, is_start) = (self.flow.targets(expr), self.flow.points_only_to_starts(expr));
            symbols.change(pointer, |info| {
                let (known, was_start) = info.targets.take().unwrap_or((objects.clone(), false));
                info.targets = Some((known.narrowed_to(&objects), was_start || is_start));
            });
        }
        Some(value)
    }

    fn number(&mut self, expr: ExprId) -> Poly {
        self.value(expr).unwrap_or_else(|| self.timeline.symbols.unknown(ScalarClass::Signed).into())
    }

    /// 1 if the scalar is not zero, and otherwise 0.
    pub fn truth(&mut self, expr: ExprId) -> Poly {
        let value = self.number(expr);
        not(&self.timeline.symbols.is_zero(&value))
    }

    /// Evaluates what runs only if `condition` has that outcome.
    fn under<T>(&mut self, condition: &Poly, holds: bool, evaluate: impl FnOnce(&mut Self) -> T) -> T {
        let facts = self.state.facts.clone();
        self.state.assume(&self.timeline.symbols, condition, holds);
        let result = evaluate(self);
        self.state.facts = facts;
        result
    }

    fn known_value(&mut self, expr: ExprId) -> Option<Poly> {
        let (program, ty) = (self.program, self.program[expr].ty);
        match program[expr].kind {
            ExprKind::Int { value, .. } => Some(value.into()),
            ExprKind::Float(_) | ExprKind::Function(_) => None,
            ExprKind::Load(place) => self.load(expr, place),
            ExprKind::Address(place) => self.address(place),
            ExprKind::Unary(UnaryOp::Not, operand) => Some(not(&self.truth(operand))),
            ExprKind::Unary(UnaryOp::Negate, operand) => {
                self.value(operand).and_then(|value| self.wrapped(ty, -&value))
            }
            ExprKind::Unary(UnaryOp::Complement, operand) => self.value(operand).and(None),
            ExprKind::Binary(op @ (BinaryOp::And | BinaryOp::Or), left, right) => {
                let (first, is_and) = (self.truth(left), op == BinaryOp::And);
                let second = self.under(&first, is_and, |walker| walker.truth(right));
                let flip = |truth: Poly| if is_and { truth } else { not(&truth) };
                Some(flip(self.timeline.symbols.operation(SymbolOperation::Both(flip(first), flip(second)))))
            }
            ExprKind::Binary(op, left, right) if op.is_comparison() => Some(self.compare(op, left, right, false)),
            ExprKind::Binary(op, left, right) => {
                let (left, right) = (self.value(left), self.value(right));
                self.arithmetic(op, left?, right?, ty)
            }
            ExprKind::Convert(operand) if program.types[ty] == Type::Bool => Some(self.truth(operand)),
            ExprKind::Convert(operand) => {
                let value = self.value(operand)?;
                match (&program.types[program[operand].ty], &program.types[ty]) {
                    (Type::Pointer(_), Type::Pointer(_)) => Some(value),
                    _ if value.as_constant().is_some() => self.wrapped(ty, value),
                    (Type::Int { bytes: 8.., .. }, Type::Int { bytes: 4, .. }) => {
                        // A temporary's wide value cannot be looked at again.
                        if program.variables_in(operand).any(|variable| program[variable].name.is_some()) {
                            value
                                .symbols()
                                .for_each(|it| self.timeline.symbols.change(it, |info| info.is_narrowed = true));
                        }
                        Some(value)
                    }
                    (Type::Int { bytes: 4, signed: false }, Type::Int { bytes: 8.., .. }) => {
                        value.symbols().for_each(|it| self.timeline.symbols.change(it, |info| info.is_widened = true));
                        Some(value)
                    }
                    (Type::Int { .. } | Type::Bool, Type::Int { bytes: 4.., .. }) => Some(value),
                    _ => None,
                }
            }
            ExprKind::Select { condition, then, otherwise } => {
                let condition = self.truth(condition);
                let [first, second] = [(then, true), (otherwise, false)]
                    .map(|(arm, holds)| self.under(&condition, holds, |walker| walker.value(arm)));
                let arms = [true, false].map(|holds| self.timeline.symbols.facts(&condition, holds));
                Some(either(&self.timeline.symbols, [&first?, &second?], &arms, scalar(program, ty)?))
            }
            ExprKind::Offset { pointer, index, scale } => {
                let pointer = self.value(pointer);
                self.offset(pointer, index, scale)
            }
            ExprKind::Distance { left, right, scale } => {
                [left, right, scale].map(|it| self.value(it)).first().and(None)
            }
            ExprKind::Unmodelled { ref operands, .. } => {
                operands.iter().for_each(|&operand| drop(self.value(operand)));
                None
            }
        }
    }

    /// A constant is brought into the range of its type. Other values are taken to be there.
    fn wrapped(&self, ty: TypeId, value: Poly) -> Option<Poly> {
        match (value.as_constant(), &self.program.types[ty]) {
            (Some(value), &Type::Int { bytes: bytes @ ..16, signed }) => {
                Some(IntegerType { bytes, signed }.wrap(value).into())
            }
            _ => Some(value),
        }
    }

    fn is_natural(&self, value: &Poly) -> bool {
        value.as_constant().map_or_else(
            || Prover::new(&self.timeline.symbols, self.state.facts.iter().take(24).cloned()).proves(value),
            |it| it >= 0,
        )
    }

    pub fn compare(&mut self, op: BinaryOp, left: ExprId, right: ExprId, cannot_wrap: bool) -> Poly {
        let kind = scalar(self.program, self.program[left].ty);
        let (left, right) = (self.number(left), self.number(right));
        let symbols = &self.timeline.symbols;
        let is_ordered = kind == Some(ScalarClass::Signed)
            || (kind == Some(ScalarClass::Unsigned)
                && (cannot_wrap || (self.is_natural(&left) && self.is_natural(&right))));
        let is_ordered = is_ordered && (cannot_wrap || !self.asks_about_wrapping(op, &left, &right));
        let at_least = |difference: Poly| symbols.operation(SymbolOperation::IsNotNegative(difference.reduced()));
        match op {
            BinaryOp::Equal if is_ordered || kind == Some(ScalarClass::Pointer) => symbols.is_zero(&(&left - &right)),
            BinaryOp::NotEqual if is_ordered || kind == Some(ScalarClass::Pointer) => {
                not(&symbols.is_zero(&(&left - &right)))
            }
            BinaryOp::GreaterEqual if is_ordered => at_least(&left - &right),
            BinaryOp::Less if is_ordered => not(&at_least(&left - &right)),
            BinaryOp::Greater if is_ordered => at_least((&left - &right).plus(-1)),
            BinaryOp::LessEqual if is_ordered => not(&at_least((&left - &right).plus(-1))),
            _ => not(&symbols.is_zero(&symbols.operation(SymbolOperation::Binary {
                op,
                left,
                right,
                is_exact: false,
                is_natural: false,
            }))),
        }
    }

    /// Whether a comparison, such as `a + b < a` or `(int)hash < 0`, has only one outcome unless something wraps around.
    fn asks_about_wrapping(&self, op: BinaryOp, left: &Poly, right: &Poly) -> bool {
        let (symbols, excess) = (&self.timeline.symbols, left - right);
        let is_at_least = |value: &Poly, least: i128| Prover::new(symbols, []).proves(&value.plus(-least));
        let [above, below] = match op {
            BinaryOp::Less | BinaryOp::GreaterEqual => [0, 1],
            BinaryOp::Greater | BinaryOp::LessEqual => [1, 0],
            _ => [1, 1],
        };
        left.symbols().chain(right.symbols()).any(|symbol| symbols.info(symbol).is_unsigned)
            && (is_at_least(&excess, above) || is_at_least(&-&excess, below))
    }

    fn arithmetic(&mut self, op: BinaryOp, left: Poly, right: Poly, ty: TypeId) -> Option<Poly> {
        let is_signed = scalar(self.program, ty)? == ScalarClass::Signed;
        // Unsigned arithmetic with a huge constant is meant to wrap around.
        let is_huge = |value: &Poly| value.terms().any(|(_, coefficient)| coefficient.abs() >= 1 << 28);
        let is_plain = |value: &Poly| is_signed || value.as_constant().is_some() || !is_huge(value);
        let exact = match (op, right.as_constant()) {
            (BinaryOp::Add, _) => Some(&left + &right),
            (BinaryOp::Subtract, _) => Some(&left - &right),
            (BinaryOp::Multiply, _) => Some(&left * &right),
            (BinaryOp::ShiftLeft, Some(bits @ 0..28)) => Some(&left * &Poly::from(1 << bits)),
            _ => None,
        };
        if let Some(value) = exact {
            return self.wrapped(ty, value).filter(is_plain);
        }
        let is_natural = self.is_natural(&left) && self.is_natural(&right);
        let symbols = &self.timeline.symbols;
        if is_natural
            && matches!((op, right.as_constant()), (BinaryOp::Remainder, Some(2)) | (BinaryOp::BitAnd, Some(1)))
            && left.degree() > 0
        {
            // `step % 2` and `(step + 1) % 2` are one unknown bit and its opposite.
            let constant = left.constant_term();
            let parity = SymbolOperation::Binary {
                op: BinaryOp::BitAnd,
                left: left.plus(-constant),
                right: 1.into(),
                is_exact: true,
                is_natural: false,
            };
            let parity = symbols.operation(parity);
            return Some(if constant % 2 == 0 { parity } else { not(&parity) });
        }
        let is_followed = op != BinaryOp::ShiftLeft && (is_signed || is_natural || right.as_constant().is_some());
        is_followed.then(|| {
            symbols.operation(SymbolOperation::Binary {
                op,
                left,
                right,
                is_exact: is_signed || is_natural,
                is_natural,
            })
        })
    }

    fn offset(&mut self, pointer: Option<Poly>, index: ExprId, scale: ExprId) -> Option<Poly> {
        let (index, scale) = (self.number(index), self.number(scale));
        let distance = Some(&index * &scale).filter(Poly::is_modest);
        let address = |distance: Poly| Some(pointer.as_ref()? + &distance).filter(Poly::is_modest);
        distance.and_then(address).or_else(|| address(self.timeline.symbols.unknown(ScalarClass::Signed).into()))
    }

    fn address(&mut self, place: PlaceId) -> Option<Poly> {
        match self.program[place].kind {
            PlaceKind::Variable(variable) => Some(self.address_of(variable).into()),
            PlaceKind::Deref(pointer) => self.value(pointer),
            PlaceKind::Field { base, record, index } => {
                Some(self.address(base)?.plus(self.program.types.records[record].fields[index].offset.into()))
            }
            PlaceKind::Element { base, index, scale } => {
                let base = self.address(base);
                self.offset(base, index, scale)
            }
        }
    }

    /// What this call path's pointer reaches, which is often less than the same code reaches from all callers.
    pub fn objects_at(&self, address: Option<&Poly>, otherwise: impl FnOnce() -> Objects) -> Objects {
        let symbols = &self.timeline.symbols;
        let targets = address.and_then(|address| symbols.info(symbols.base_of(address)?).targets.clone());
        targets.map_or_else(otherwise, |(objects, _)| objects)
    }

    /// Whether it is a whole scalar, and not a bit field.
    fn is_whole(&self, place: PlaceId) -> bool {
        !matches!(self.program[place].kind, PlaceKind::Field { record, index, .. } if self.program.types.records[record].fields[index].bits.is_some())
    }

    pub fn access(&mut self, place: PlaceId, writes: bool) -> Section {
        let (program, address) = (self.program, self.address(place));
        let objects = self.objects_at(address.as_ref(), || self.flow.reached(way_to(program, place)));
        let bytes =
            program.types.size(program[place].ty).map(|bytes| i128::from(bytes) + i128::from(!self.is_whole(place)));
        let part = self.flow.unless_punned(ObjectPart::of(program, place), &objects);
        let section = Section { address, bytes: bytes.map(Poly::from), objects, part };
        let is_temporary = matches!(program[place].kind, PlaceKind::Variable(it) if program[it].name.is_none() && self.flow.is_private(it));
        if !is_temporary {
            self.act(Actions::THREADS.when(self.flow.may_synchronise(place)), program[place].span);
            let access = SectionAccess { section: section.clone(), reads: !writes, writes };
            self.emit(EventKind::Access(access, Some(place)), program[place].span);
        }
        section
    }

    fn load(&mut self, expr: ExprId, place: PlaceId) -> Option<Poly> {
        let (program, section) = (self.program, self.access(place, false));
        let kind = scalar(program, program[place].ty).filter(|_| !program[place].volatile && self.is_whole(place))?;
        let symbols = &self.timeline.symbols;
        if let Some(variable) = self.followed(place) {
            if self.state.variables.get(variable).is_none() {
                self.state.variables.set(variable, Some(symbols.unknown(kind).into()));
            }
            return self.state.variables.get(variable).cloned();
        }
        if self.flow.background_memory().touches(&section.objects, section.part) {
            return None;
        }
        let fixed = match program[place].kind {
            PlaceKind::Variable(it)
                if kind != ScalarClass::Pointer && matches!(program[it].storage, Storage::Static { .. }) =>
            {
                *self.constants.entry(it).or_insert_with(|| self.flow.unchanging(expr, place))
            }
            _ => None,
        };
        let value = fixed.map_or_else(|| self.state.load(symbols, &section, kind), Poly::from);
        let is_entry = kind == ScalarClass::Pointer && is_in_table(program, place);
        if let Some(pointer) = value.as_symbol().filter(|_| is_entry)
            && let SymbolMeaning::Operation(SymbolOperation::Content { address, .. }) = &symbols.info(pointer).meaning
            && section.address.as_ref() == Some(address)
        {
            let owns_block = self.flow.owns_its_blocks(&section.objects, section.part);
            symbols.change(pointer, |info| info.entry = Some(TableEntry { section, owns_block }));
        }
        Some(value)
    }

    pub fn store(&mut self, place: PlaceId, value: Option<Poly>) {
        let (section, kind) = (self.access(place, true), scalar(self.program, self.program[place].ty));
        let symbols = &self.timeline.symbols;
        let value = kind
            .filter(|_| self.is_whole(place))
            .map(|kind| (value.unwrap_or_else(|| symbols.unknown(kind).into()), kind));
        if let Some((pointer, ScalarClass::Pointer)) = &value {
            self.note_pointer_store(&section, pointer);
        }
        match (self.followed(place), value) {
            (Some(variable), Some((value, _))) => self.state.variables.set(variable, Some(value)),
            (_, value) => self.state.write(&self.timeline.symbols, MemoryWrite::To(section, value)),
        }
    }
}
