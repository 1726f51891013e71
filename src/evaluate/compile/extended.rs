//! Compiles `long double` as an enclosure between two `double`s, and a complex number as its two parts.

use std::rc::Rc;

use super::CodeCompiler;
use super::value::{binary, convert, select};
use crate::evaluate::code::{Destination, Formula, effects_of};
use crate::evaluate::values::{Enclosure, Scalar, Shape};
use crate::ir::{BinaryOp, Call, ComplexOp, ExprId, ExprKind, Floating, PlaceId, Span, Type, TypeId, UnaryOp};
use crate::mpi::libc_name;

/// A product evaluates each part of its operands twice, so the cost doubles with each level of products.
const DEEPEST: u32 = 4;

/// The real part, and unless the type is real the imaginary one.
type Parts = (Formula, Option<Formula>);

fn constant(shape: Shape, number: f64) -> Formula {
    Formula::Constant(Scalar::known(shape.of_float(number)))
}

fn enclosed(op: Enclosure, shape: Shape, span: Span, operands: [Formula; 2]) -> Formula {
    Formula::Enclosed { op, shape, span, operands: Rc::new(operands) }
}

fn negated(shape: Shape, operand: Formula) -> Formula {
    Formula::Unary(UnaryOp::Negate, shape, Box::new(operand))
}

fn of_long_double(name: &str) -> Option<Enclosure> {
    Some(match name.strip_suffix('l')? {
        "ceil" => Enclosure::Rounding(f64::ceil),
        "floor" => Enclosure::Rounding(f64::floor),
        "trunc" => Enclosure::Rounding(f64::trunc),
        "round" | "lround" | "llround" => Enclosure::Rounding(f64::round),
        "sqrt" => Enclosure::Root,
        "cbrt" => Enclosure::Approximate(|x, _| x.cbrt()),
        "exp" => Enclosure::Approximate(|x, _| x.exp()),
        "log" => Enclosure::Approximate(|x, _| x.ln()),
        "log2" => Enclosure::Approximate(|x, _| x.log2()),
        "log10" => Enclosure::Approximate(|x, _| x.log10()),
        "pow" => Enclosure::Approximate(f64::powf),
        _ => return None,
    })
}

impl CodeCompiler<'_> {
    fn is_long_double(&self, ty: TypeId) -> bool {
        matches!(self.program.types[ty], Type::Float { bytes: 10.. }) && !self.program.types.has_quad
    }

    /// That of the parts, if the type is one of a complex number's.
    fn part_shape(&self, ty: TypeId) -> Option<Shape> {
        match self.program.types[ty] {
            Type::Opaque { bytes: 8, .. } => Some(Shape::Float),
            Type::Opaque { bytes: 16, .. } => Some(Shape::Double),
            _ => None,
        }
    }

    fn is_as_written(&self, span: Span) -> bool {
        self.program.sources.floating(span) != Floating::Relaxed
    }

    /// The two halves of an object.
    fn loaded_halves(&mut self, place: PlaceId, shape: Shape) -> Option<[Formula; 2]> {
        (!self.program[place].volatile && self.stale_load(place, shape).is_none()).then_some(())?;
        let address = self.address(place);
        Some([0, shape.bytes().into()].map(|offset| Formula::Load(Box::new(address.clone().shifted(offset)), shape)))
    }

    /// Of any real type.
    fn long_double(&mut self, id: ExprId) -> Option<Formula> {
        let (program, span) = (self.program, self.program[id].span);
        let with = |op, left, right| enclosed(Enclosure::Binary(op), Shape::Double, span, [left, right]);
        match self.shape(program[id].ty) {
            // Not every such integer is a `double`, but each of its halves is.
            Some(from @ Shape::Int { bytes: 8, .. }) => {
                let half = |mask: i64| binary(BinaryOp::BitAnd, from, self.scalar(id), Formula::int(mask));
                let [high, low] = [-1 << 32, 0xFFFF_FFFF].map(half).map(|it| convert(from, Shape::Double, it));
                return Some(with(BinaryOp::Add, high, low));
            }
            Some(from) => return Some(convert(from, Shape::Double, self.scalar(id))),
            None => (self.is_long_double(program[id].ty) && self.is_as_written(span)).then_some(())?,
        }
        Some(match program[id].kind {
            ExprKind::Float(value) if Shape::Double.is_tame(value) => constant(Shape::Double, value),
            ExprKind::Float(value) => {
                let operands = [constant(Shape::Double, value), Formula::int(0)];
                enclosed(Enclosure::Approximate(|x, _| x), Shape::Double, span, operands)
            }
            ExprKind::Load(place) => {
                enclosed(Enclosure::Unseal, Shape::Double, span, self.loaded_halves(place, Shape::LONG)?)
            }
            ExprKind::Convert(operand) => self.long_double(operand)?,
            ExprKind::Unary(UnaryOp::Negate, operand) => negated(Shape::Double, self.long_double(operand)?),
            ExprKind::Binary(op, left, right) => with(op, self.long_double(left)?, self.long_double(right)?),
            ExprKind::Select { condition, then, otherwise } => {
                select(self.condition(condition), self.long_double(then)?, self.long_double(otherwise)?)
            }
            _ => return None,
        })
    }

    /// Of a real or a complex number, converted to that shape.
    fn parts(&mut self, id: ExprId, to: Shape, depth: u32) -> Option<Parts> {
        let Some(own) = self.part_shape(self.program[id].ty) else {
            return Some((convert(self.shape(self.program[id].ty)?, to, self.scalar(id)), None));
        };
        let [real, imaginary] = self.complex(id, own, depth)?.map(|part| convert(own, to, part));
        Some((real, Some(imaginary)))
    }

    fn complex(&mut self, id: ExprId, shape: Shape, depth: u32) -> Option<[Formula; 2]> {
        let (program, span, zero) = (self.program, self.program[id].span, constant(shape, 0.0));
        let (op, operands) = match program[id].kind {
            ExprKind::Load(place) => return self.loaded_halves(place, shape),
            ExprKind::Select { condition, then, otherwise } => {
                let (condition, [a, b], [c, d]) = (
                    self.condition(condition),
                    self.complex(then, shape, depth)?,
                    self.complex(otherwise, shape, depth)?,
                );
                return Some([select(condition.clone(), a, c), select(condition, b, d)]);
            }
            ExprKind::Unmodelled { complex: Some(op), ref operands, .. } if self.is_as_written(span) => (op, operands),
            _ => return None,
        };
        let depth = Some(depth + u32::from(op == ComplexOp::Binary(BinaryOp::Multiply))).filter(|&it| it <= DEEPEST)?;
        let mut operands =
            operands.iter().map(|&it| self.parts(it, shape, depth)).collect::<Option<Vec<_>>>()?.into_iter();
        let exact = |op, left, right| Formula::binary(op, shape, left, right);
        let near = |op, left: &Formula, right: &Formula| {
            enclosed(Enclosure::Binary(op), shape, span, [left.clone(), right.clone()])
        };
        let times = |left: &Formula, right: &Formula| near(BinaryOp::Multiply, left, right);
        Some(match (op, operands.next(), operands.next()) {
            (ComplexOp::Imaginary(value), ..) if !value.is_nan() => [zero, constant(shape, value)],
            (ComplexOp::Convert, Some((a, b)), _) => [a, b.unwrap_or(zero)],
            (ComplexOp::Make, Some((a, None)), Some((b, None))) => [a, b],
            (ComplexOp::Unary(UnaryOp::Negate), Some((a, b)), _) => [negated(shape, a), negated(shape, b?)],
            (ComplexOp::Unary(UnaryOp::Complement), Some((a, b)), _) => [a, negated(shape, b?)],
            (ComplexOp::Binary(op), Some((a, b)), Some((c, d))) => match (op, b, d) {
                (BinaryOp::Add | BinaryOp::Subtract, Some(b), Some(d)) => [exact(op, a, c), exact(op, b, d)],
                (BinaryOp::Add | BinaryOp::Subtract, Some(b), None) | (BinaryOp::Add, None, Some(b)) => {
                    [exact(op, a, c), b]
                }
                (BinaryOp::Subtract, None, Some(d)) => [exact(op, a, c), negated(shape, d)],
                (BinaryOp::Multiply, Some(b), Some(d)) => [
                    exact(BinaryOp::Subtract, times(&a, &c), times(&b, &d)),
                    exact(BinaryOp::Add, times(&a, &d), times(&b, &c)),
                ],
                (BinaryOp::Multiply | BinaryOp::Divide, Some(b), None) => [near(op, &a, &c), near(op, &b, &c)],
                (BinaryOp::Multiply, None, Some(d)) => [times(&a, &c), times(&a, &d)],
                // Compilers divide by a complex number in different ways.
                _ => return None,
            },
            _ => return None,
        })
    }

    /// Puts two halves in a temporary of that type, and gives its address.
    pub(super) fn stored_halves(
        &mut self,
        ty: TypeId,
        halves: [Formula; 2],
        shape: Shape,
        span: Span,
    ) -> Option<Formula> {
        let address = self.new_home(ty, true).address()?.clone();
        for (half, offset) in halves.into_iter().zip([0, shape.bytes().into()]) {
            self.assign(Destination::Scalar(address.clone().shifted(offset), shape), half, span);
        }
        Some(address)
    }

    fn stored_long_double(&mut self, ty: TypeId, value: Formula, span: Span) -> Option<Formula> {
        let word = enclosed(Enclosure::Seal, Shape::Double, span, [value, Formula::int(0)]);
        self.stored_halves(ty, [word.clone(), word], Shape::LONG, span)
    }

    /// The address of a temporary that holds the value.
    pub(super) fn stored_extended(&mut self, id: ExprId) -> Option<Formula> {
        let (ty, span) = (self.program[id].ty, self.program[id].span);
        if self.is_long_double(ty) {
            return self.long_double(id).and_then(|value| self.stored_long_double(ty, value, span));
        }
        let shape = self.part_shape(ty)?;
        self.complex(id, shape, 0).and_then(|parts| self.stored_halves(ty, parts, shape, span))
    }

    pub(super) fn extended_condition(&mut self, id: ExprId) -> Option<Formula> {
        Some(Formula::binary(BinaryOp::NotEqual, Shape::Double, self.long_double(id)?, Formula::int(0)))
    }

    /// A plain number that is computed from such ones.
    pub(super) fn narrowed_extended(&mut self, id: ExprId) -> Option<Formula> {
        let (program, to) = (self.program, self.shape(self.program[id].ty)?);
        let compare = |op, [left, right]: [Formula; 2]| Formula::binary(op, Shape::Double, left, right);
        let (op, operands) = match program[id].kind {
            ExprKind::Convert(operand) => return Some(convert(Shape::Double, to, self.long_double(operand)?)),
            ExprKind::Unary(UnaryOp::Not, it) => {
                return Some(compare(BinaryOp::Equal, [self.long_double(it)?, Formula::int(0)]));
            }
            ExprKind::Binary(op, left, right) => {
                return Some(compare(op, [self.long_double(left)?, self.long_double(right)?]));
            }
            ExprKind::Unmodelled { complex: Some(op), ref operands, .. } => (op, operands),
            _ => return None,
        };
        let shape = operands.iter().filter_map(|&it| self.part_shape(program[it].ty)).max_by_key(|it| it.bytes())?;
        match (op, &operands[..]) {
            (ComplexOp::Part(part), &[it]) => self.complex(it, shape, 0)?.into_iter().nth(part.into()),
            (ComplexOp::Convert, &[it]) if to != Shape::Bool => Some(convert(shape, to, self.parts(it, shape, 0)?.0)),
            (ComplexOp::Binary(op), &[left, right]) if program[left].ty == program[right].ty => {
                let ([a, b], [c, d]) = (self.complex(left, shape, 0)?, self.complex(right, shape, 0)?);
                let both = if op == BinaryOp::Equal { BinaryOp::BitAnd } else { BinaryOp::BitOr };
                Some(binary(both, Shape::INT, Formula::binary(op, shape, a, c), Formula::binary(op, shape, b, d)))
            }
            _ => None,
        }
    }

    /// The result of a call of the C library on such numbers. The call itself is still made, for `errno`.
    pub(super) fn extended_result(&mut self, call: &Call, span: Span) -> Option<Formula> {
        let program = self.program;
        let callee = program.direct_callee(call).filter(|&it| effects_of(program, it).is_some())?;
        let (name, ty, &first) = (libc_name(&program[callee].name), program[call.result?].ty, call.arguments.first()?);
        self.is_as_written(span).then_some(())?;
        if self.is_long_double(program[first].ty) {
            let (op, other) = (of_long_double(name)?, call.arguments.get(1));
            let operands = [self.long_double(first)?, other.map_or(Some(Formula::int(0)), |&it| self.long_double(it))?];
            let value = enclosed(op, Shape::Double, span, operands);
            return match self.shape(ty) {
                Some(to) => Some(convert(Shape::Double, to, value)),
                None => self.stored_long_double(ty, value, span),
            };
        }
        let shape = self.part_shape(program[first].ty)?;
        let name = name.strip_suffix('f').unwrap_or(name);
        let [real, imaginary] = ["creal", "cimag", "conj"].contains(&name).then(|| self.complex(first, shape, 0))??;
        match name {
            "creal" => Some(real),
            "cimag" => Some(imaginary),
            _ => self.stored_halves(ty, [real, negated(shape, imaginary)], shape, span),
        }
    }
}
