//! Arithmetic whose exact result is enclosed between two neighbouring numbers, so that it holds however finely the
//! program rounds. That serves `long double`, and the products inside complex arithmetic.

use super::doubt::{DoubtId, Doubts, Drift};
use super::rounding::{FloatRange, RELAXED_ERROR, corners};
use super::shape::Shape;
use super::value::{Scalar, Tag};
use crate::ir::BinaryOp;

/// Below this, the residue of a product may be too small to show.
const SMALLEST: f64 = 1e-280;

#[derive(Clone, Copy, Debug)]
pub enum Enclosure {
    Binary(BinaryOp),
    Root,
    /// A function that keeps order and gives whole numbers.
    Rounding(fn(f64) -> f64),
    /// One that keeps or reverses order in each argument, and that the library approximates.
    Approximate(fn(f64, f64) -> f64),
    /// Gives what stands in each word of a stored `long double`, whose bytes are unknown.
    Seal,
    /// Takes both words.
    Unseal,
}

/// The result as a `double`, and a number with the sign of what that lacks.
fn with_residue(op: Enclosure, x: f64, y: f64) -> Option<(f64, f64)> {
    Some(match op {
        Enclosure::Binary(BinaryOp::Subtract) => return with_residue(Enclosure::Binary(BinaryOp::Add), x, -y),
        Enclosure::Binary(BinaryOp::Add) => {
            let (larger, smaller) = if x.abs() < y.abs() { (y, x) } else { (x, y) };
            (x + y, smaller - (x + y - larger))
        }
        Enclosure::Binary(BinaryOp::Multiply) => (x * y, x.mul_add(y, -(x * y))),
        Enclosure::Binary(BinaryOp::Divide) => (x / y, (-(x / y)).mul_add(y, x) * y.signum()),
        Enclosure::Root => (x.sqrt(), (-x.sqrt()).mul_add(x.sqrt(), x)),
        Enclosure::Rounding(function) => (function(x), 0.0),
        _ => return None,
    })
}

fn enclose(op: Enclosure, shape: Shape, x: f64, y: f64) -> Option<FloatRange> {
    let is_sizeable = |it: f64| it == 0.0 || (SMALLEST.sqrt()..SMALLEST.sqrt().recip()).contains(&it.abs());
    (is_sizeable(x) && is_sizeable(y)).then_some(())?;
    if let Enclosure::Approximate(function) = op {
        let result = Some(function(x, y)).filter(|it| it.is_normal())?;
        let error = RELAXED_ERROR * shape.epsilon() * result.abs();
        return Some([result - error, result + error]);
    }
    let (result, residue) = with_residue(op, x, y).filter(|it| it.0.is_finite())?;
    let rounded = shape.float_of(shape.of_float(result));
    let (lack, [below, above]) = (if result == rounded { residue } else { result - rounded }, shape.beside(rounded));
    Some([if lack < 0.0 { below } else { rounded }, if lack > 0.0 { above } else { rounded }])
}

impl Doubts {
    /// An operation of one operand ignores the other.
    pub fn enclosed(&mut self, op: Enclosure, shape: Shape, operands: [Scalar; 2], why: DoubtId) -> Scalar {
        let why = operands.iter().filter_map(|it| it.doubt()).fold(why, |why, doubt| self.mix(doubt, why));
        let why = self.number(why);
        let result = match op {
            Enclosure::Seal => self.sealed(operands[0], why),
            Enclosure::Unseal => self.unsealed(operands, why),
            _ => self.enclosure(op, shape, operands, why),
        };
        result.unwrap_or(Scalar::unknown(why))
    }

    fn enclosure(&mut self, op: Enclosure, shape: Shape, [x, y]: [Scalar; 2], why: DoubtId) -> Option<Scalar> {
        let (x, y) = (self.interval(shape, x)?, self.interval(shape, y)?);
        match op {
            Enclosure::Binary(BinaryOp::Divide) if y[0] <= 0.0 && y[1] >= 0.0 => return None,
            Enclosure::Approximate(_) if x[0] < 0.0 && x[0] != x[1] || y[0] < 0.0 && y[1] > 0.0 => return None,
            Enclosure::Approximate(_) if x[0] < 0.0 && y[0] != y[1] => return None,
            _ => {}
        }
        let ends = corners(x, y).into_iter().map(|(x, y)| enclose(op, shape, x, y)).collect::<Option<Vec<_>>>()?;
        self.between(shape, ends.as_flattened(), why)
    }

    fn sealed(&mut self, number: Scalar, why: DoubtId) -> Option<Scalar> {
        let slope = match number.doubt() {
            Some(doubt) => self[doubt].drift.filter(|drift| drift.trial == Drift::ROUNDED)?.slope,
            None => 0,
        };
        let why = self.with_drift(why, Some(Drift { trial: Drift::SEALED, slope }));
        Some(Scalar { bits: number.bits, tag: Tag::new(why, 0xFF) })
    }

    fn unsealed(&mut self, words: [Scalar; 2], why: DoubtId) -> Option<Scalar> {
        let seal = |word: Scalar| Some((word.bits, self[word.doubt()?].drift.filter(|it| it.trial == Drift::SEALED)?));
        let (bits, Drift { slope, .. }) = seal(words[0]).filter(|&it| Some(it) == seal(words[1]))?;
        let why = self.with_drift(why, Some(Drift { trial: Drift::ROUNDED, slope }));
        Some(if slope == 0 { Scalar::known(bits) } else { Scalar { bits, tag: Tag::new(why, 0xFF) } })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn an_enclosure_holds_the_exact_result_and_no_more(x in -1i64 << 52..1 << 52, y in 1i64..1 << 40) {
            let (exact_x, exact_y) = (i128::from(x), i128::from(y));
            let range = |op| enclose(Enclosure::Binary(op), Shape::Double, x as f64, y as f64).unwrap();
            let [least, most] = range(BinaryOp::Multiply);
            prop_assert!((least as i128..=most as i128).contains(&(exact_x * exact_y)) && most <= least.next_up());
            let [least, most] = range(BinaryOp::Divide);
            prop_assert!(least.mul_add(y as f64, -x as f64) <= 0.0 && most.mul_add(y as f64, -x as f64) >= 0.0);
        }
    }
}
