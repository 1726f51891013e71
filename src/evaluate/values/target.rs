//! Objects, addresses, and the places that an unknown pointer may point to.

use crate::algebra::gcd;

/// An object has one identity for all the ranks that have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectId(pub u32);

/// The heap objects that one call path allocates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ClassId(pub u32);

const OFFSET_BITS: u32 = 40;
/// Offsets are biased, so that a pointer just before its object still names the object.
const BIAS: i64 = 1 << (OFFSET_BITS - 1);
pub const LARGEST_OBJECT: u64 = BIAS as u64;
pub const MOST_OBJECTS: usize = 1 << (64 - OFFSET_BITS);

impl ObjectId {
    pub fn address(self) -> u64 {
        u64::from(self.0) << OFFSET_BITS | BIAS as u64
    }

    /// The object and offset of an address.
    #[inline]
    pub fn locate(address: u64) -> (ObjectId, i64) {
        (ObjectId((address >> OFFSET_BITS) as u32), (address & ((1 << OFFSET_BITS) - 1)) as i64 - BIAS)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Target {
    Object(ObjectId),
    Class(ClassId),
    /// Memory of the libraries, which is not modelled.
    Outside,
}

/// The offsets `first + k * stride + s`, for `k` below `count` and `s` up to `slack`. It can say "this field of any
/// element", which keeps a loop over one field of an array of records from blurring the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Offsets {
    pub first: i64,
    pub stride: u64,
    pub count: u64,
    pub slack: u64,
    /// If it is the start of an array inside a record, the array's size. An unknown index stays inside that.
    pub array: u32,
}

const UNBOUNDED: u64 = u64::MAX;
/// Programs walk through neighbouring short arrays, such as a position and a velocity, as if they were one.
const SHORTEST_BOUNDING_ARRAY: u64 = 16;

impl Offsets {
    pub const ANYWHERE: Offsets = Offsets { first: 0, stride: 1, count: UNBOUNDED, slack: 0, array: 0 };

    pub fn exactly(offset: i64) -> Offsets {
        Offsets { first: offset, stride: 0, count: 1, slack: 0, array: 0 }
    }

    /// Every `stride` bytes, in both directions.
    fn periodic(first: i64, stride: u64, slack: u64) -> Offsets {
        if stride == 0 || stride > LARGEST_OBJECT || slack >= stride - 1 {
            return Offsets::ANYWHERE;
        }
        Offsets { first: first.rem_euclid(stride as i64), stride, count: UNBOUNDED, slack, array: 0 }
    }

    pub fn is_bounded(self) -> bool {
        self.count != UNBOUNDED
    }

    pub fn is_aligned(self, size: u64) -> bool {
        self.first % size as i64 == 0 && self.stride.is_multiple_of(size)
    }

    /// Whether an access of `size` bytes here and one of `other_size` there may have a byte in common.
    pub fn may_overlap(self, size: u64, other: Offsets, other_size: u64) -> bool {
        let [(first, length, end), (other_first, other_length, other_end)] =
            [(self, size), (other, other_size)].map(|(it, size)| {
                let (first, length) = (i128::from(it.first), i128::from(it.slack) + i128::from(size));
                (
                    first,
                    length,
                    it.is_bounded().then(|| first + i128::from(it.stride) * i128::from(it.count - 1) + length),
                )
            });
        let stride = gcd(self.stride.into(), other.stride.into());
        let meets =
            (other_first - first).checked_rem_euclid(stride).is_none_or(|it| it < length || it + other_length > stride);
        meets && end.zip(other_end).is_none_or(|(end, other_end)| other_first < end && first < other_end)
    }

    pub fn shifted(self, bytes: i64) -> Offsets {
        // A pointer into an array may be one past its end, which only a step back makes usable.
        let past_end = match self {
            _ if bytes >= 0 => 0,
            _ if self.slack > 0 => bytes.unsigned_abs().max(self.slack),
            _ => 0,
        };
        let (first, slack) = (self.first.wrapping_add(bytes), self.slack.saturating_add(past_end));
        match self.count {
            _ if bytes == 0 => self,
            UNBOUNDED => Offsets::periodic(first, self.stride, slack),
            count => Offsets { first, count: count + u64::from(bytes < 0 && count > 1), slack, array: 0, ..self },
        }
    }

    /// After adding any multiple of `scale`.
    pub fn indexed(self, scale: u64) -> Offsets {
        match u64::from(self.array).checked_div(scale) {
            Some(count @ SHORTEST_BOUNDING_ARRAY..) => self.within(scale, count),
            _ => Offsets::periodic(self.first, gcd(self.stride.into(), scale.into()) as u64, self.slack),
        }
    }

    /// After adding a multiple of `scale` that stays inside an array of `count` elements.
    pub fn within(self, scale: u64, count: u64) -> Offsets {
        if self.count == 1 {
            return Offsets { stride: scale, count, array: 0, ..self };
        }
        let slack = self.slack.saturating_add(scale.saturating_mul(count - 1));
        if self.is_bounded() {
            Offsets { slack, array: 0, ..self }
        } else {
            Offsets::periodic(self.first, self.stride, slack)
        }
    }

    /// Whether it is periodic, and has all the offsets of the other.
    fn includes(self, other: Offsets) -> bool {
        let steps = match other.stride.checked_rem(self.stride) {
            Some(0) => 0,
            _ => other.stride.saturating_mul(other.count - 1),
        };
        let start = || other.first.wrapping_sub(self.first).rem_euclid(self.stride as i64) as u64;
        !self.is_bounded() && start().saturating_add(steps).saturating_add(other.slack) <= self.slack
    }

    /// Strides only shrink and slack only grows, so joining again and again comes to rest.
    pub fn join(self, other: Offsets) -> Offsets {
        if self == other {
            return self;
        }
        let stride = gcd(gcd(self.stride.into(), other.stride.into()), self.first.abs_diff(other.first).into()) as u64;
        let joined = match stride {
            _ if self.includes(other) => self,
            _ if other.includes(self) => other,
            0 => Offsets::exactly(self.first),
            _ => Offsets::periodic(self.first, stride, self.slack.max(other.slack)),
        };
        Offsets { array: if self.array == other.array { self.array } else { 0 }, ..joined }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn holds(reach: Offsets, offset: i64) -> bool {
        let steps = if reach.is_bounded() { 0..reach.count as i64 } else { -400..400 };
        steps.map(|k| offset - reach.first - k * reach.stride as i64).any(|s| (0..=reach.slack as i64).contains(&s))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn accesses_that_share_a_byte_may_overlap(
            starts in [0i64..40, 0i64..40], strides in [1u64..24, 1u64..24], sizes in [1u64..9, 1u64..9],
            kinds in [0usize..4, 0usize..4],
        ) {
            let [one, other] = [0, 1].map(|it| {
                let exact = Offsets::exactly(starts[it]);
                let periodic = exact.indexed(strides[it]);
                [exact, periodic, exact.within(strides[it], 3), periodic.within(2, 2)][kinds[it]]
            });
            let touches = |reach, size: u64, byte: i64| (0..size as i64).any(|back| holds(reach, byte - back));
            let meet = (0..120).any(|byte| touches(one, sizes[0], byte) && touches(other, sizes[1], byte));
            prop_assert!(!meet || one.may_overlap(sizes[0], other, sizes[1]));
        }

        #[test]
        fn a_reach_holds_every_offset_that_it_was_made_from(
            start in 0i64..40, other in 0i64..40, outer in 1u64..24, inner in 1u64..6, i in 0i64..4, j in 0i64..3,
        ) {
            let offset = start + i * outer as i64 + j * inner as i64;
            for element in [Offsets::exactly(start).indexed(outer), Offsets::exactly(start).within(outer, 4)] {
                let reach = element.within(inner, 3);
                prop_assert!(holds(reach, offset) && holds(reach.shifted(-7), offset - 7));
                let joined = reach.join(Offsets::exactly(other));
                prop_assert!(holds(joined, offset) && holds(joined, other));
                let joined = Offsets::exactly(other).within(inner, 3).join(reach);
                prop_assert!(holds(joined, offset) && holds(joined, other + j * inner as i64));
            }
        }
    }
}
