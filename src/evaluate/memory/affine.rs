//! C's operators on integers that are affine in a cohort's coordinates.
//!
//! A result that is affine only in parts of the cohort is unknown, and leaves a request to split the cohort so.

use super::Space;
use crate::algebra::{Interval, gcd};
use crate::evaluate::values::{Affine, Scalar, Shape};
use crate::ir::BinaryOp;

/// An integer with no more values than this is worth a cohort for each, where its formula would be lost.
const FEW_VALUES: i128 = 8;

/// What must hold in each part of a cohort.
#[derive(Clone, Debug)]
pub enum Split {
    /// The formula is negative everywhere or nowhere.
    Sign(Affine),
    /// Its quotient, rounded down, is affine.
    Quotient(Affine, i128),
}

impl Affine {
    /// Whether it is at least zero, if that is so everywhere or nowhere.
    pub fn is_natural(&self) -> Option<bool> {
        let extent = self.extent();
        (extent.low >= 0 || extent.high < 0).then_some(extent.low >= 0)
    }

    /// The quotient by a positive number, rounded down, if it is affine.
    pub fn floor(&self, divisor: i128) -> Option<Affine> {
        let single = |it: &Affine| Some(it.extent().divided(divisor)).filter(|it| it.length() == 1).map(|it| it.low);
        if let Some(quotient) = single(self) {
            return Some(quotient.into());
        }
        let residue = self.residue(divisor);
        let carried = single(&residue)?;
        Some((self.clone() - residue).map_numbers(|number| number / divisor) + carried)
    }
}

impl Space {
    fn is_natural(&mut self, formula: Affine) -> Option<bool> {
        formula.is_natural().or_else(|| self.ask_for(Split::Sign(formula)))
    }

    fn floor(&mut self, formula: &Affine, divisor: i128) -> Option<Affine> {
        formula.floor(divisor).or_else(|| self.ask_for(Split::Quotient(formula.clone(), divisor)))
    }

    fn ask_for<T>(&mut self, split: Split) -> Option<T> {
        self.wanted_splits.push(split);
        None
    }

    /// Asks for cohorts in which the integer is one number, if it has a formula with few values.
    pub fn ask_for_values(&mut self, number: Scalar) {
        let Some(formula) = self.doubts.formula_of(number).filter(|it| it.extent().length() <= FEW_VALUES) else {
            return;
        };
        let Interval { low, high } = formula.extent();
        self.wanted_splits.extend((low + 1..=high).map(|value| Split::Sign(formula.clone() + -value)));
    }

    fn is_zero(&mut self, formula: Affine) -> Option<bool> {
        let step = formula.coefficients.iter().fold(0, |step, entry| gcd(step, entry.1));
        if step == 0 || formula.constant % step != 0 || !formula.extent().contains(0) {
            return Some(formula.as_constant() == Some(0));
        }
        self.wanted_splits.push(Split::Sign(formula.clone() + -1));
        self.ask_for(Split::Sign(formula))
    }

    /// Rounded towards zero.
    fn quotient(&mut self, formula: &Affine, divisor: i128) -> Option<Affine> {
        (divisor != 0).then_some(())?;
        let sign = if formula.extent().high > 0 && self.is_natural(formula.clone())? { 1 } else { -1 };
        Some(self.floor(&(formula.clone() * sign), divisor.abs())? * (sign * divisor.signum()))
    }

    /// The bits that it has in common with the mask.
    fn masked(&mut self, formula: &Affine, mask: i128) -> Option<Affine> {
        if mask < 0 {
            return Some(formula.clone() - self.masked(formula, !mask)?);
        }
        let (mut common, mut rest) = (Affine::default(), mask);
        while rest != 0 {
            let low = rest.trailing_zeros();
            let high = low + (rest >> low).trailing_ones();
            common =
                common + self.floor(formula, 1 << low)? * (1 << low) - self.floor(formula, 1 << high)? * (1 << high);
            rest = rest >> high << high;
        }
        Some(common)
    }

    /// As the shape holds it. Numbers that wrap many times are no longer worth following.
    fn wrapped(&mut self, shape: Shape, formula: Affine) -> Option<Affine> {
        let (least, most) = shape.limits();
        let (room, extent) = (Interval::new(least, most), formula.extent());
        if !matches!(shape, Shape::Int { .. }) || !formula.is_moderate() || extent.length() > room.length() {
            return None;
        }
        if room.holds(extent) {
            return Some(formula);
        }
        let wraps = self.floor(&(formula.clone() + -least), room.length())?;
        Some(formula - wraps * room.length())
    }

    fn affine_operand(&mut self, shape: Shape, operand: Scalar) -> Option<Affine> {
        if operand.is_plain() {
            return Some(shape.integer_of(operand.bits).into());
        }
        self.wrapped(shape, self.doubts.formula_of(operand)?.clone())
    }

    pub(super) fn affine_conversion(&mut self, from: Shape, to: Shape, operand: Scalar) -> Option<Scalar> {
        let formula = self.affine_operand(from, operand)?;
        self.wrapped(to, formula).map(|formula| self.doubts.of_formula(formula))
    }

    pub(super) fn affine_binary(&mut self, op: BinaryOp, shape: Shape, left: Scalar, right: Scalar) -> Option<Scalar> {
        use BinaryOp::*;
        if !self.doubts.is_affine(left) && !self.doubts.is_affine(right) {
            return None;
        }
        self.meter.spend(10);
        let operands = [left, right];
        let (left, right) = (self.affine_operand(shape, left)?, self.affine_operand(shape, right)?);
        if op.is_comparison() {
            let gap = left - right;
            let holds = match op {
                Equal | NotEqual => self.is_zero(gap)? == (op == Equal),
                Less | GreaterEqual => self.is_natural(gap)? == (op == GreaterEqual),
                _ => self.is_natural(gap + -1)? == (op == Greater),
            };
            return Some(Scalar::int(holds.into()));
        }
        let commutes = matches!(op, Multiply | BitAnd | BitOr | BitXor);
        let (formula, other) = if commutes && right.as_constant().is_none() { (right, left) } else { (left, right) };
        let power = |bits: i128| (0..8 * i128::from(shape.bytes())).contains(&bits).then(|| 1 << bits);
        let result = match (op, other.as_constant()) {
            (Add, _) => formula + other,
            (Subtract, _) => formula - other,
            (Multiply, Some(factor)) => formula * factor,
            (Divide, Some(divisor)) => self.quotient(&formula, divisor)?,
            (Remainder, Some(divisor)) => formula.clone() - self.quotient(&formula, divisor)? * divisor,
            (ShiftLeft, Some(bits)) => formula * power(bits)?,
            (ShiftRight, Some(bits)) => self.floor(&formula, power(bits)?)?,
            (BitAnd, Some(mask)) => self.masked(&formula, mask)?,
            (BitOr, Some(mask)) => formula.clone() + mask - self.masked(&formula, mask)?,
            (BitXor, Some(mask)) => formula.clone() + mask - self.masked(&formula, mask)? * 2,
            _ => {
                operands.into_iter().for_each(|operand| self.ask_for_values(operand));
                return None;
            }
        };
        self.wrapped(shape, result).map(|result| self.doubts.of_formula(result))
    }
}
