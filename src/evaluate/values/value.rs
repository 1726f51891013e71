//! What a group of ranks holds in one word, while it computes.

use super::doubt::DoubtId;
use super::lanes::{Lanes, Variety};
use super::list::List;
use super::target::{ObjectId, Offsets};

/// What is known of eight bytes: which of them are unknown (the low byte, a bit for each), and why (the rest).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag(u32);

impl Tag {
    pub const KNOWN: Tag = Tag(0);
    /// A known place in an object. Its number is ours, not the one that a run would see.
    pub const ADDRESS: Tag = Tag(1 << 8);

    pub fn new(doubt: DoubtId, unknown_bytes: u8) -> Tag {
        if unknown_bytes == 0 { Tag::KNOWN } else { Tag(doubt.0 << 8 | u32::from(unknown_bytes)) }
    }

    pub fn unknown_bytes(self) -> u8 {
        self.0 as u8
    }

    pub fn doubt(self) -> Option<DoubtId> {
        (self.unknown_bytes() != 0).then_some(DoubtId(self.0 >> 8))
    }
}

/// One rank's word. In a variable, an integer is extended to 64 bits and is known or unknown as a whole.
/// The bits of unknown bytes are zero, unless the doubt has a drift.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
pub struct Scalar {
    pub bits: u64,
    pub tag: Tag,
}

impl Scalar {
    pub const ZERO: Scalar = Scalar::known(0);

    pub const fn known(bits: u64) -> Scalar {
        Scalar { bits, tag: Tag::KNOWN }
    }

    pub const fn int(value: i64) -> Scalar {
        Scalar::known(value as u64)
    }

    pub fn address(bits: u64) -> Scalar {
        Scalar { bits, tag: Tag::ADDRESS }
    }

    /// A drift is dropped, since it describes bits that this does not have.
    pub fn unknown(doubt: DoubtId) -> Scalar {
        Scalar { bits: 0, tag: Tag::new(DoubtId(doubt.0 & !1), 0xFF) }
    }

    pub fn tag(self) -> Tag {
        self.tag
    }

    pub fn is_plain(self) -> bool {
        self.tag() == Tag::KNOWN
    }

    pub fn is_address(self) -> bool {
        self.tag().unknown_bytes() == 0 && !self.is_plain()
    }

    /// The address, noted to be the start of a record's array of that many bytes.
    pub fn at_array(self, bytes: u32) -> Scalar {
        if self.is_address() && bytes < 1 << 24 { Scalar { tag: Tag(bytes.max(1) << 8), ..self } } else { self }
    }

    /// Of a known number or an address.
    #[inline]
    pub fn moved(self, bytes: i64) -> Scalar {
        Scalar {
            bits: self.bits.wrapping_add_signed(bytes),
            tag: if self.is_plain() || bytes == 0 { self.tag } else { Tag::ADDRESS },
        }
    }

    /// Of an address.
    pub fn reach(self) -> (ObjectId, Offsets) {
        let (object, offset) = ObjectId::locate(self.bits);
        (
            object,
            Offsets {
                array: Some(self.tag().0 >> 8).filter(|&bytes| bytes > 1).unwrap_or(0),
                ..Offsets::exactly(offset)
            },
        )
    }

    pub fn doubt(self) -> Option<DoubtId> {
        self.tag().doubt()
    }

    /// As a signed integer, or why it is unknown.
    pub fn number(self) -> Result<i64, DoubtId> {
        self.doubt().map_or(Ok(self.bits as i64), Err)
    }

    pub fn from_number(number: Result<i64, DoubtId>) -> Scalar {
        number.map_or_else(Scalar::unknown, Scalar::int)
    }
}

/// The bits of the bytes that `bytes` has a bit for.
pub fn bit_mask(bytes: u8) -> u64 {
    // Each byte of the product keeps its own bit, which the addition carries to the byte's top.
    let spread = (u64::from(bytes) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
    ((spread + 0x7F7F_7F7F_7F7F_7F7F) >> 7 & 0x0101_0101_0101_0101) * 0xFF
}

/// A bit for each of the `size` bytes from `offset` on.
pub fn byte_mask(offset: u8, size: u8) -> u8 {
    (((1u16 << size) - 1) << offset) as u8
}

/// One scalar for a whole group of ranks, or one for each lane of the group.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Same(Scalar),
    Each(Lanes),
}

impl From<Scalar> for Value {
    fn from(scalar: Scalar) -> Value {
        Value::Same(scalar)
    }
}

impl Value {
    pub fn int(value: i64) -> Value {
        Value::Same(Scalar::int(value))
    }

    pub fn unknown(doubt: DoubtId) -> Value {
        Value::Same(Scalar::unknown(doubt))
    }

    pub fn from_fn(count: usize, mut lane: impl FnMut(usize) -> Scalar) -> Value {
        if count == 1 { Value::Same(lane(0)) } else { Value::of_list(List::new((0..count).map(lane))) }
    }

    #[inline]
    pub fn at(&self, lane: usize) -> Scalar {
        match self {
            Value::Same(scalar) => *scalar,
            Value::Each(lanes) => lanes.at(lane),
        }
    }

    /// Each stored scalar: a single one if all lanes share it.
    pub fn stored(&self) -> &[Scalar] {
        match self {
            Value::Same(scalar) => std::slice::from_ref(scalar),
            Value::Each(lanes) => lanes,
        }
    }

    /// The scalars that an operation visits.
    #[inline]
    pub fn cost(&self) -> usize {
        match self {
            Value::Same(_) => 1,
            Value::Each(lanes) => lanes.cost(),
        }
    }

    /// That of the first lane that has one.
    #[inline]
    pub fn doubt(&self) -> Option<DoubtId> {
        match self {
            Value::Same(scalar) => scalar.doubt(),
            Value::Each(lanes) if let Some(tag) = lanes.list().and_then(|list| list.common_tag()) => tag.doubt(),
            Value::Each(lanes) => Variety::of([self]).lanes().find_map(|lane| lanes.at(lane).doubt()),
        }
    }

    #[inline]
    pub fn map(&self, mut change: impl FnMut(Scalar) -> Scalar) -> Value {
        match self {
            Value::Same(scalar) => Value::Same(change(*scalar)),
            Value::Each(lanes) if lanes.exceptions().is_some() => {
                Variety::of([self]).value(&mut |lane| change(lanes.at(lane)))
            }
            Value::Each(lanes) => Value::of_list(List::new(lanes.iter().map(|&lane| change(lane)))),
        }
    }

    #[inline]
    pub fn zip(&self, other: &Value, mut combine: impl FnMut(Scalar, Scalar) -> Scalar) -> Value {
        match (self, other) {
            (Value::Same(left), _) => other.map(|right| combine(*left, right)),
            (_, Value::Same(right)) => self.map(|left| combine(left, *right)),
            (Value::Each(left), Value::Each(right)) if left.exceptions().and(right.exceptions()).is_some() => {
                Variety::of([self, other]).value(&mut |lane| combine(left.at(lane), right.at(lane)))
            }
            (Value::Each(left), Value::Each(right)) => {
                Value::of_list(List::new(left.iter().zip(right.iter()).map(|(&left, &right)| combine(left, right))))
            }
        }
    }
}
