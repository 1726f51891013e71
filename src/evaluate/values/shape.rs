//! C's scalar types, and its operators on numbers that are known.

use crate::algebra::IntegerType;
use crate::ir::BinaryOp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Bool,
    Int { bytes: u8, signed: bool },
    Float,
    Double,
    Pointer,
}

impl Shape {
    pub const INT: Shape = Shape::Int { bytes: 4, signed: true };
    pub const LONG: Shape = Shape::Int { bytes: 8, signed: true };

    pub fn bytes(self) -> u8 {
        match self {
            Shape::Bool => 1,
            Shape::Int { bytes, .. } => bytes,
            Shape::Float => 4,
            Shape::Double | Shape::Pointer => 8,
        }
    }

    pub fn is_floating(self) -> bool {
        matches!(self, Shape::Float | Shape::Double)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Shape::Int { signed: true, .. })
    }

    fn integer_type(self) -> IntegerType {
        IntegerType { bytes: self.bytes(), signed: self.is_signed() }
    }

    /// Cuts an integer to the shape's width, and extends it again. The commonest shapes need no wide arithmetic.
    #[inline]
    pub fn wrap(self, bits: u64) -> u64 {
        match self {
            Shape::Int { bytes: 8, .. } | Shape::Double | Shape::Pointer => bits,
            Shape::Int { bytes: 4, signed: true } => bits as i32 as u64,
            _ => self.integer_type().wrap(bits.into()) as u64,
        }
    }

    pub fn float_of(self, bits: u64) -> f64 {
        if self == Shape::Float { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
    }

    pub fn of_float(self, value: f64) -> u64 {
        if self == Shape::Float { (value as f32).to_bits().into() } else { value.to_bits() }
    }

    pub fn integer_of(self, bits: u64) -> i128 {
        if self.is_signed() { (bits as i64).into() } else { bits.into() }
    }

    pub fn limits(self) -> (i128, i128) {
        let range = self.integer_type().range();
        (range.low, range.high)
    }
}

#[inline]
pub fn compare<T: PartialOrd>(op: BinaryOp, left: T, right: T) -> Option<u64> {
    op.compare(left, right).map(u64::from)
}

/// `None` where C leaves the result open.
#[inline]
pub fn known_binary(op: BinaryOp, shape: Shape, left: u64, right: u64) -> Option<u64> {
    use BinaryOp::*;
    if shape.is_floating() {
        // Rounding the exact `double` result of two `float`s gives the `float` result.
        let (left, right) = (shape.float_of(left), shape.float_of(right));
        return Some(shape.of_float(match op {
            Add => left + right,
            Subtract => left - right,
            Multiply => left * right,
            Divide => left / right,
            _ => return compare(op, left, right),
        }));
    }
    let signed = shape.is_signed();
    Some(shape.wrap(match op {
        Add => left.wrapping_add(right),
        Subtract => left.wrapping_sub(right),
        Multiply => left.wrapping_mul(right),
        // Narrow division is several times faster, and ranks divide a lot.
        Divide if (left | right) >> 31 == 0 => (left as u32).checked_div(right as u32)?.into(),
        Remainder if (left | right) >> 31 == 0 => (left as u32).checked_rem(right as u32)?.into(),
        Divide if signed => (left as i64).checked_div(right as i64)? as u64,
        Divide => left.checked_div(right)?,
        Remainder if signed => (left as i64).checked_rem(right as i64)? as u64,
        Remainder => left.checked_rem(right)?,
        ShiftLeft | ShiftRight if right >= 8 * u64::from(shape.bytes()) => return None,
        ShiftLeft => left << right,
        ShiftRight if signed => (left as i64 >> right) as u64,
        ShiftRight => left >> right,
        BitAnd => left & right,
        BitOr => left | right,
        BitXor => left ^ right,
        _ if signed => return compare(op, left as i64, right as i64),
        _ => return compare(op, left, right),
    }))
}

#[inline]
pub fn known_conversion(from: Shape, to: Shape, bits: u64) -> Option<u64> {
    Some(match (from.is_floating(), to) {
        (true, Shape::Bool) => u64::from(from.float_of(bits) != 0.0),
        (false, Shape::Bool) => u64::from(bits != 0),
        (true, Shape::Float | Shape::Double) => to.of_float(from.float_of(bits)),
        (false, Shape::Float) if from.is_signed() => (bits as i64 as f32).to_bits().into(),
        (false, Shape::Float) => (bits as f32).to_bits().into(),
        (false, Shape::Double) => (if from.is_signed() { bits as i64 as f64 } else { bits as f64 }).to_bits(),
        (false, _) => to.wrap(bits),
        (true, _) => {
            let (value, (least, most)) = (from.float_of(bits), to.limits());
            (!value.is_nan() && (least..=most).contains(&(value as i128))).then_some(value as i128 as u64)?
        }
    })
}

pub fn known_wide_binary(op: BinaryOp, signed: bool, left: u128, right: u128) -> Option<u128> {
    use BinaryOp::*;
    Some(match op {
        Add => left.wrapping_add(right),
        Subtract => left.wrapping_sub(right),
        Multiply => left.wrapping_mul(right),
        Divide if signed => (left as i128).checked_div(right as i128)? as u128,
        Divide => left.checked_div(right)?,
        Remainder if signed => (left as i128).checked_rem(right as i128)? as u128,
        Remainder => left.checked_rem(right)?,
        ShiftLeft | ShiftRight if right >= 128 => return None,
        ShiftLeft => left << right,
        ShiftRight if signed => (left as i128 >> right) as u128,
        ShiftRight => left >> right,
        BitAnd => left & right,
        BitOr => left | right,
        BitXor => left ^ right,
        _ if signed => compare(op, left as i128, right as i128)?.into(),
        _ => compare(op, left, right)?.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_c_leaves_open_is_not_given_a_value() {
        assert_eq!(known_binary(BinaryOp::Divide, Shape::INT, 1, 0), None);
        assert_eq!(known_binary(BinaryOp::ShiftLeft, Shape::INT, 1, 32), None);
        assert_eq!(known_conversion(Shape::Double, Shape::INT, 3e9f64.to_bits()), None);
        assert_eq!(known_conversion(Shape::Double, Shape::INT, (-2.9f64).to_bits()), Some(-2i64 as u64));
    }
}
