//! Integers that differ between the ranks of a cohort, as affine formulas in its coordinates.
//!
//! Such an integer is unknown to all code that does not ask for its formula. Its bits hold the formula's number: each
//! half of a word may hold one, which stands for the low 32 bits, and a whole integer has [`WHOLE`] in its high half.

use super::doubt::{DoubtId, Doubts, Drift, Reason, Shortcut};
use super::shape::Shape;
use super::value::{Scalar, Tag, bit_mask, byte_mask};
use crate::algebra::{Interval, Linear};

const WHOLE: u32 = u32::MAX;
const HALVES: [u8; 2] = [0x0F, 0xF0];

/// Runs from zero to below its length, which is at least two. No two cohorts share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Coordinate {
    pub id: u32,
    pub length: u32,
}

pub type Affine = Linear<Coordinate>;

impl Affine {
    /// Both ends are reached.
    pub fn extent(&self) -> Interval {
        self.interval(|coordinate| Interval::new(0, i128::from(coordinate.length) - 1))
    }

    /// The number of points that its coordinates span.
    pub fn points(&self) -> u64 {
        self.symbols().map(|coordinate| u64::from(coordinate.length)).product()
    }

    /// A formula with the same remainders, and with coefficients as near to zero as they can be.
    pub fn residue(&self, divisor: i128) -> Affine {
        let nearest = |number: i128| (number + (divisor - 1) / 2).rem_euclid(divisor) - (divisor - 1) / 2;
        Affine { constant: self.constant.rem_euclid(divisor), ..self.clone().map_numbers(nearest) }
    }
}

/// The number of the formula in each half of a word, or zero.
type HalfFormulas = [u32; 2];

impl Doubts {
    /// Of whatever is unknown only because ranks are evaluated in cohorts.
    pub fn cohort_doubt(&mut self) -> DoubtId {
        let reason = || {
            let what =
                "it differs between ranks that are evaluated together, since they are too many to take one by one";
            Reason::new(what, None).with_remedy(Some("--effort thorough".into()))
        };
        let doubt = self.of_cohorts.unwrap_or_else(|| self.skipped(Shortcut::Cohorts, reason()));
        *self.of_cohorts.insert(doubt)
    }

    #[inline]
    pub fn is_affine(&self, word: Scalar) -> bool {
        word.doubt().is_some_and(|doubt| self.is_marked(doubt, Drift::AFFINE))
    }

    pub fn formula_of(&self, number: Scalar) -> Option<&Affine> {
        let is_whole = self.is_affine(number) && (number.bits >> 32) as u32 == WHOLE;
        let index = (number.bits as u32).checked_sub(1).filter(|_| is_whole && number.tag().unknown_bytes() == 0xFF)?;
        self.formulas.get_index(index as usize)
    }

    pub fn of_formula(&mut self, formula: Affine) -> Scalar {
        if let Some(number) = formula.as_constant() {
            return Scalar::known(number as u64);
        }
        self.work += 20;
        let number = self.formulas.insert_full(formula).0 as u32 + 1;
        let doubt = self.cohort_doubt();
        self.with_formulas(Scalar::unknown(doubt), [number, WHOLE])
    }

    fn formulas_in(&self, word: Scalar) -> HalfFormulas {
        [0, 1].map(|half| {
            let number = (word.bits >> (32 * half)) as u32;
            let is_unknown = word.tag().unknown_bytes() & HALVES[half] == HALVES[half];
            if is_unknown && number != WHOLE && self.is_affine(word) { number } else { 0 }
        })
    }

    fn without_marks(&mut self, word: Scalar) -> Scalar {
        let (Some(doubt), unknown) = (word.doubt(), word.tag().unknown_bytes()) else { return word };
        Scalar { bits: word.bits & !bit_mask(unknown), tag: Tag::new(self.with_drift(doubt, None), unknown) }
    }

    fn without_formulas(&mut self, word: Scalar) -> Scalar {
        if self.is_affine(word) { self.without_marks(word) } else { word }
    }

    /// The halves that are given a formula must be unknown.
    fn with_formulas(&mut self, word: Scalar, formulas: HalfFormulas) -> Scalar {
        let Some(doubt) = word.doubt().filter(|_| formulas != [0, 0]) else { return word };
        let (unknown, doubt) =
            (word.tag().unknown_bytes(), self.with_drift(doubt, Some(Drift { trial: Drift::AFFINE, slope: 0 })));
        let bits = word.bits & !bit_mask(unknown) | u64::from(formulas[1]) << 32 | u64::from(formulas[0]);
        Scalar { bits, tag: Tag::new(doubt, unknown) }
    }

    pub(super) fn extract_affine(&mut self, word: Scalar, offset: u8, size: u8) -> Scalar {
        let half = HALVES.iter().position(|&half| half == byte_mask(offset, size));
        let (formula, bare) = (half.map_or(0, |half| self.formulas_in(word)[half]), self.without_marks(word));
        let part = self.extract(bare, offset, size);
        self.with_formulas(part, [formula, 0])
    }

    pub(super) fn insert_affine(&mut self, word: Scalar, offset: u8, size: u8, new: Scalar) -> Scalar {
        let (place, old, added) = (byte_mask(offset, size), self.formulas_in(word), self.formulas_in(new)[0]);
        let formulas = [0, 1].map(|half| match HALVES[half] & place {
            0 => old[half],
            _ if HALVES[half] == place => added,
            _ => 0,
        });
        let [word, new] = [word, new].map(|it| self.without_formulas(it));
        let merged = self.insert(word, offset, size, new);
        self.with_formulas(merged, formulas)
    }

    pub(super) fn loaded_affine(&mut self, raw: Scalar, shape: Shape) -> Scalar {
        let formula = match shape {
            Shape::Int { bytes: 4, .. } => {
                self.formulas_in(raw)[0].checked_sub(1).and_then(|index| self.formulas.get_index(index as usize))
            }
            Shape::Int { bytes: 8, .. } => self.formula_of(raw),
            _ => None,
        };
        let (least, most) = shape.limits();
        match formula.filter(|formula| Interval::new(least, most).holds(formula.extent())).cloned() {
            Some(formula) => self.of_formula(formula),
            None => {
                let bare = self.without_marks(raw);
                self.loaded(bare, shape)
            }
        }
    }

    /// The join of two words, with the formulas that both hold.
    pub(super) fn with_common_formulas(&mut self, joined: Scalar, left: Scalar, right: Scalar) -> Scalar {
        let (left, right) = (self.formulas_in(left), self.formulas_in(right));
        self.with_formulas(joined, [0, 1].map(|half| if left[half] == right[half] { left[half] } else { 0 }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank_plus(doubts: &mut Doubts, constant: i128) -> Scalar {
        doubts.of_formula(Affine::symbol(Coordinate { id: 0, length: 100 }) + constant)
    }

    #[test]
    fn a_word_holds_a_formula_in_each_half() {
        let mut doubts = Doubts::new();
        let numbers = [-1, 1].map(|constant| rank_plus(&mut doubts, constant));
        let word = doubts.insert(Scalar::unknown(doubts.unset), 0, 4, numbers[0]);
        let word = doubts.insert(word, 4, 4, numbers[1]);
        let load = |doubts: &mut Doubts, word, offset, shape: Shape| {
            let raw = doubts.extract(word, offset, shape.bytes());
            let number = doubts.loaded(raw, shape);
            doubts.formula_of(number).map(|formula| formula.constant)
        };
        assert_eq!([0, 4].map(|offset| load(&mut doubts, word, offset, Shape::INT)), [Some(-1), Some(1)]);
        for shape in [Shape::LONG, Shape::Float, Shape::Int { bytes: 4, signed: false }, Shape::Bool] {
            assert_eq!(load(&mut doubts, word, 0, shape), None, "{shape:?}");
        }
        let patched = doubts.insert(word, 5, 1, Scalar::ZERO);
        assert_eq!([0, 4].map(|offset| load(&mut doubts, patched, offset, Shape::INT)), [Some(-1), None]);
        let joined = doubts.join(word, patched, doubts.undefined);
        assert_eq!([0, 4].map(|offset| load(&mut doubts, joined, offset, Shape::INT)), [Some(-1), None]);
        assert_eq!(load(&mut doubts, numbers[0], 0, Shape::LONG), Some(-1));
        assert_eq!(load(&mut doubts, numbers[0], 4, Shape::INT), None);
    }
}
