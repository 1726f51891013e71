//! Ranges of integers.

/// Stands for "no bound". It is above every C integer, and a product with a coefficient still fits 128 bits.
pub const UNBOUNDED: i128 = 1 << 72;

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub const ALL: Interval = Interval { low: -UNBOUNDED, high: UNBOUNDED };

    pub const fn new(low: i128, high: i128) -> Interval {
        Interval { low, high }
    }

    pub const fn point(value: i128) -> Interval {
        Interval::new(value, value)
    }

    pub fn contains(self, value: i128) -> bool {
        self.low <= value && value <= self.high
    }

    pub fn holds(self, other: Interval) -> bool {
        self.low <= other.low && other.high <= self.high
    }

    /// The least interval that holds both.
    pub fn hull(self, other: Interval) -> Interval {
        Interval::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// Its ends are in the wrong order if the two share no value.
    pub fn intersection(self, other: Interval) -> Interval {
        Interval::new(self.low.max(other.low), self.high.min(other.high))
    }

    /// The differences of a value of each. Both are bounded.
    pub fn minus(self, other: Interval) -> Interval {
        Interval::new(self.low - other.high, self.high - other.low)
    }

    pub fn is_bounded(self) -> bool {
        -UNBOUNDED < self.low && self.high < UNBOUNDED
    }

    pub fn length(self) -> i128 {
        self.high - self.low + 1
    }

    /// Rounds each end down.
    pub fn divided(self, divisor: i128) -> Interval {
        let divide = |end: i128| if end.abs() >= UNBOUNDED { end } else { end.div_euclid(divisor) };
        Interval { low: divide(self.low), high: divide(self.high) }
    }
}
