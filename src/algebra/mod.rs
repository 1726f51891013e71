//! The arithmetic that all analyses share: C's integer types, intervals, and sums and polynomials over any symbol.
//!
//! Nothing here knows the IR. Every form is canonical, so two values are equal exactly if they compare equal.

mod integer;
mod interval;
mod linear;
mod polynomial;

pub use integer::{IntegerType, gcd, lcm};
pub use interval::{Interval, UNBOUNDED};
pub use linear::Linear;
pub use polynomial::Polynomial;
