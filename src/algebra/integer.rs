//! C's integer types in two's complement, and divisibility.

use super::{Interval, UNBOUNDED};

/// `bytes` is from 1 to 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IntegerType {
    pub bytes: u8,
    pub signed: bool,
}

impl IntegerType {
    #[inline]
    pub fn bits(self) -> u32 {
        8 * u32::from(self.bytes)
    }

    /// Of `unsigned __int128`, the half that an `i128` holds.
    #[inline]
    pub fn range(self) -> Interval {
        let unused = 128 - self.bits();
        match self.signed {
            true => Interval::new(i128::MIN >> unused, i128::MAX >> unused),
            false => Interval::new(0, (u128::MAX >> unused.max(1)) as i128),
        }
    }

    /// The value of this type that is congruent to `value`. The upper half of `unsigned __int128` comes out negative.
    #[inline]
    pub fn wrap(self, value: i128) -> i128 {
        let unused = 128 - self.bits();
        if self.signed { value << unused >> unused } else { ((value as u128) << unused >> unused) as i128 }
    }
}

/// Never negative.
pub fn gcd(left: i128, right: i128) -> i128 {
    if right == 0 { left.abs() } else { gcd(right, left % right) }
}

/// Of positive numbers. Stops at [`UNBOUNDED`].
pub fn lcm(left: i128, right: i128) -> i128 {
    (left / gcd(left, right)).saturating_mul(right).min(UNBOUNDED)
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn wrapping_is_what_a_cast_does(value: i128) {
            let wrapped = |bytes, signed| {
                let ty = IntegerType { bytes, signed };
                (ty.wrap(value), ty.range().low, ty.range().high)
            };
            assert_eq!(wrapped(1, true), ((value as i8).into(), -128, 127));
            assert_eq!(wrapped(2, false), ((value as u16).into(), 0, 65535));
            assert_eq!(wrapped(4, true), ((value as i32).into(), i32::MIN.into(), i32::MAX.into()));
            assert_eq!(wrapped(8, false), ((value as u64).into(), 0, u64::MAX.into()));
            assert_eq!(wrapped(16, true), (value, i128::MIN, i128::MAX));
            assert_eq!(wrapped(16, false), (value, 0, i128::MAX));
        }
    }

    #[test]
    fn divisors_ignore_signs_and_multiples_stop_growing() {
        assert_eq!([gcd(-12, 18), gcd(0, -5), gcd(0, 0)], [6, 5, 0]);
        assert_eq!([lcm(4, 6), lcm(UNBOUNDED - 1, 1 << 70)], [12, UNBOUNDED]);
    }
}
