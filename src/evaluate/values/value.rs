//! What a group of ranks holds in one word, while it computes.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::doubt::DoubtId;
use super::target::{ObjectId, Offsets};
use crate::traffic::{Ranks, WorldRank};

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
    Each(Rc<[Scalar]>),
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

    /// Keeps a single scalar if all lanes agree.
    pub fn of_lanes(lanes: Rc<[Scalar]>) -> Value {
        if lanes[1..].iter().all(|lane| *lane == lanes[0]) { Value::Same(lanes[0]) } else { Value::Each(lanes) }
    }

    pub fn from_fn(count: usize, mut lane: impl FnMut(usize) -> Scalar) -> Value {
        if count == 1 { Value::Same(lane(0)) } else { Value::of_lanes((0..count).map(lane).collect()) }
    }

    #[inline]
    pub fn at(&self, lane: usize) -> Scalar {
        match self {
            Value::Same(scalar) => *scalar,
            Value::Each(lanes) => lanes[lane],
        }
    }

    /// Each stored scalar: a single one if all lanes share it.
    pub fn stored(&self) -> &[Scalar] {
        match self {
            Value::Same(scalar) => std::slice::from_ref(scalar),
            Value::Each(lanes) => lanes,
        }
    }

    pub fn doubt(&self) -> Option<DoubtId> {
        self.stored().iter().find_map(|scalar| scalar.doubt())
    }

    #[inline]
    pub fn map(&self, mut change: impl FnMut(Scalar) -> Scalar) -> Value {
        match self {
            Value::Same(scalar) => Value::Same(change(*scalar)),
            Value::Each(lanes) => Value::of_lanes(lanes.iter().map(|&lane| change(lane)).collect()),
        }
    }

    #[inline]
    pub fn zip(&self, other: &Value, mut combine: impl FnMut(Scalar, Scalar) -> Scalar) -> Value {
        match (self, other) {
            (Value::Same(left), _) => other.map(|right| combine(*left, right)),
            (_, Value::Same(right)) => self.map(|left| combine(left, *right)),
            (Value::Each(left), Value::Each(right)) => {
                Value::of_lanes(left.iter().zip(right.iter()).map(|(&left, &right)| combine(left, right)).collect())
            }
        }
    }

    /// The value that a part of the group holds.
    pub fn of(&self, part: &Subgroup) -> Value {
        match (self, &part.lanes) {
            (Value::Each(all), Some(lanes)) => Value::from_fn(lanes.len(), |lane| all[lanes[lane] as usize]),
            _ => self.clone(),
        }
    }
}

/// Some of a group's ranks, with the lanes that they have in the group.
#[derive(Clone)]
pub struct Subgroup {
    pub ranks: Ranks,
    /// `None` for the whole group.
    lanes: Option<Vec<u32>>,
}

impl Subgroup {
    pub fn whole(ranks: &Ranks) -> Subgroup {
        Subgroup { ranks: ranks.clone(), lanes: None }
    }

    /// The lanes must be in ascending order.
    pub fn of_lanes(ranks: &Ranks, lanes: Vec<u32>) -> Subgroup {
        if lanes.len() == ranks.len() {
            return Subgroup::whole(ranks);
        }
        Subgroup { ranks: lanes.iter().map(|&lane| ranks[lane as usize]).collect(), lanes: Some(lanes) }
    }

    /// The lanes that `keep` accepts, if there are any.
    pub fn filter(ranks: &Ranks, mut keep: impl FnMut(usize) -> bool) -> Option<Subgroup> {
        let lanes: Vec<u32> = (0..ranks.len() as u32).filter(|&lane| keep(lane as usize)).collect();
        (!lanes.is_empty()).then(|| Subgroup::of_lanes(ranks, lanes))
    }

    pub fn is_whole(&self) -> bool {
        self.lanes.is_none()
    }

    /// A part of this part, as a part of the whole group.
    pub fn narrowed(&self, inner: Subgroup) -> Subgroup {
        let lanes = match (&self.lanes, inner.lanes) {
            (Some(outer), Some(inner)) => Some(inner.iter().map(|&lane| outer[lane as usize]).collect()),
            (outer, inner) => inner.or_else(|| outer.clone()),
        };
        Subgroup { ranks: inner.ranks, lanes }
    }

    /// The group's lane for this part's lane.
    pub fn lane(&self, lane: usize) -> usize {
        self.lanes.as_ref().map_or(lane, |lanes| lanes[lane] as usize)
    }

    /// Splits a group into the parts that agree on `key`, in the order of their first ranks.
    pub fn by_lane<K: Copy + Eq + std::hash::Hash>(
        ranks: &Ranks,
        mut key: impl FnMut(usize) -> K,
    ) -> Vec<(K, Subgroup)> {
        let first = key(0);
        let Some((other, second)) = (1..ranks.len()).map(|lane| (lane, key(lane))).find(|it| it.1 != first) else {
            return vec![(first, Subgroup::whole(ranks))];
        };
        let mut parts: Vec<(K, Vec<u32>)> = vec![(first, (0..other as u32).collect()), (second, vec![other as u32])];
        let mut index: FxHashMap<K, usize> = FxHashMap::default();
        for lane in other + 1..ranks.len() {
            let key = key(lane);
            let early = parts.iter().take(4).position(|part| part.0 == key);
            let at = early.unwrap_or_else(|| *index.entry(key).or_insert(parts.len()));
            if at == parts.len() {
                parts.push((key, Vec::new()));
            }
            parts[at].1.push(lane as u32);
        }
        Subgroup::keyed(ranks, parts)
    }

    /// Apart from [`Subgroup::by_lane`], so that it is not compiled again for each closure.
    #[inline(never)]
    fn keyed<K>(ranks: &Ranks, parts: Vec<(K, Vec<u32>)>) -> Vec<(K, Subgroup)> {
        parts.into_iter().map(|(key, lanes)| (key, Subgroup::of_lanes(ranks, lanes))).collect()
    }

    /// Splits a group into the parts that agree on what `key` makes of the value.
    pub fn by<K: Copy + Eq + std::hash::Hash>(
        ranks: &Ranks,
        value: &Value,
        mut key: impl FnMut(Scalar) -> K,
    ) -> Vec<(K, Subgroup)> {
        match value {
            Value::Same(scalar) => vec![(key(*scalar), Subgroup::whole(ranks))],
            Value::Each(lanes) => Subgroup::by_lane(ranks, |lane| key(lanes[lane])),
        }
    }

    pub fn by_value(ranks: &Ranks, value: &Value) -> Vec<(Scalar, Subgroup)> {
        Subgroup::by(ranks, value, |scalar| scalar)
    }

    pub fn by_pair(ranks: &Ranks, first: &Value, second: &Value) -> Vec<((Scalar, Scalar), Subgroup)> {
        match (first, second) {
            (Value::Same(first), Value::Same(second)) => vec![((*first, *second), Subgroup::whole(ranks))],
            _ => Subgroup::by_lane(ranks, |lane| (first.at(lane), second.at(lane))),
        }
    }
}

/// All the ranks of these sets, which may overlap.
pub fn union(sets: &[Ranks]) -> Ranks {
    if let [first, rest @ ..] = sets
        && rest.iter().all(|other| other == first)
    {
        return first.clone();
    }
    let mut ranks: Vec<WorldRank> = sets.iter().flat_map(|set| set.iter().copied()).collect();
    // The stable sort merges the runs that are already in order.
    ranks.sort();
    ranks.dedup();
    ranks.into_iter().collect()
}
