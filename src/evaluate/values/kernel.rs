//! Integer operations on all lanes of known numbers, each in a loop of its own.

use super::list::List;
use super::shape::{Shape, known_binary};
use super::value::{Scalar, Tag, Value};
use crate::ir::BinaryOp;

/// Gives `None` if `lane` does for any pair.
#[inline(always)]
fn each_pair(tag: Tag, left: &[Scalar], right: &[Scalar], lane: impl Fn(u64, u64) -> Option<u64>) -> Option<Value> {
    let mut is_defined = true;
    let mut lane = |left: &Scalar, right: &Scalar| {
        let result = lane(left.bits, right.bits);
        is_defined &= result.is_some();
        result.unwrap_or(0)
    };
    let list = match (left, right) {
        ([left], _) => List::tagged(tag, right.iter().map(|right| lane(left, right))),
        (_, [right]) => List::tagged(tag, left.iter().map(|left| lane(left, right))),
        _ => List::tagged(tag, left.iter().zip(right).map(|(left, right)| lane(left, right))),
    };
    is_defined.then(|| Value::of_list(list))
}

#[inline(always)]
fn of_shape(op: BinaryOp, shape: Shape, left: &[Scalar], right: &[Scalar]) -> Option<Value> {
    macro_rules! loops {
        ($($op:ident)*) => {
            match op {
                $(BinaryOp::$op => each_pair(Tag::KNOWN, left, right, |a, b| known_binary(BinaryOp::$op, shape, a, b)),)*
                _ => None,
            }
        };
    }
    loops!(Add Subtract Multiply Divide Remainder BitAnd Equal NotEqual Less LessEqual Greater GreaterEqual)
}

impl Value {
    /// The scalars, if there is one for each lane or one for all, and they have the same tag.
    #[inline]
    fn evenly_tagged(&self) -> Option<(Tag, &[Scalar])> {
        match self {
            Value::Same(scalar) => Some((scalar.tag(), std::slice::from_ref(scalar))),
            Value::Each(lanes) => lanes.list().and_then(|list| Some((list.common_tag()?, &list[..]))),
        }
    }

    #[inline]
    fn plain(&self) -> Option<&[Scalar]> {
        self.evenly_tagged().filter(|it| it.0 == Tag::KNOWN).map(|it| it.1)
    }

    /// Whether each lane holds a known number.
    pub fn is_plain(&self) -> bool {
        match self.exceptions() {
            Some((usual, others)) => usual.is_plain() && others.iter().all(|other| other.1.is_plain()),
            None => self.plain().is_some(),
        }
    }

    /// [`known_binary`] in each lane. `None` if it has no loop for that, or if a lane has no known result.
    pub fn known_binary(&self, op: BinaryOp, shape: Shape, other: &Value) -> Option<Value> {
        const SIZE: Shape = Shape::Int { bytes: 8, signed: false };
        let (left, right) = (self.plain()?, other.plain()?);
        match shape {
            Shape::INT => of_shape(op, Shape::INT, left, right),
            Shape::LONG => of_shape(op, Shape::LONG, left, right),
            SIZE => of_shape(op, SIZE, left, right),
            _ => None,
        }
    }

    /// Known integers as another integer type holds them.
    pub fn wrapped(&self, shape: Shape) -> Option<Value> {
        let all = self.plain()?;
        Some(match shape {
            _ if shape.bytes() == 8 => self.clone(),
            _ if all.iter().all(|it| shape.wrap(it.bits) == { it.bits }) => self.clone(),
            _ => Value::of_list(List::tagged(Tag::KNOWN, all.iter().map(|it| shape.wrap(it.bits)))),
        })
    }

    /// That many bytes (less than 8) from `offset` on, if they are known in each lane.
    pub fn known_bytes(&self, offset: u8, size: u8) -> Option<Value> {
        let (tag, all) = self.evenly_tagged()?;
        let is_known =
            tag == Tag::KNOWN || tag.doubt().is_some() && tag.unknown_bytes() & super::byte_mask(offset, size) == 0;
        let bytes = |it: &Scalar| it.bits >> (8 * offset) & ((1 << (8 * size)) - 1);
        is_known.then(|| Value::of_list(List::tagged(Tag::KNOWN, all.iter().map(bytes))))
    }

    /// Known words, with that many of their bytes (less than 8) from `offset` on replaced by those of known numbers.
    pub fn with_known_bytes(&self, offset: u8, size: u8, new: &Value) -> Option<Value> {
        let mask = ((1u64 << (8 * size)) - 1) << (8 * offset);
        each_pair(Tag::KNOWN, self.plain()?, new.plain()?, |old, new| Some(old & !mask | new << (8 * offset) & mask))
    }

    /// Addresses, moved by known multiples of `scale` bytes. They must not be the start of a record's array.
    pub fn moved(&self, indices: &Value, scale: i64) -> Option<Value> {
        let addresses = self.evenly_tagged().filter(|it| it.0 == Tag::ADDRESS)?.1;
        let moved = |address: u64, index: u64| Some(address.wrapping_add(index.wrapping_mul(scale as u64)));
        each_pair(Tag::ADDRESS, addresses, indices.plain()?, moved)
    }
}
