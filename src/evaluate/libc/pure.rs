//! Calls of library functions of numbers alone.
//!
//! A compiler that knows the arguments gives the correctly rounded result, and the library may give a neighbour of it.
//! Where the two differ, the result is the interval between them.

use super::math::{Pure, may_signal_error};
use super::{Libc, LibcRoutine};
use crate::evaluate::execution::{Datum, Execution, Invocation, datum};
use crate::evaluate::values::{DoubtId, Doubts, FloatRange, RELAXED_ERROR, Scalar, Shape, Variety};
use crate::ir::Floating;

/// One rank's call.
struct Application {
    pure: Pure,
    shape: Shape,
    is_relaxed: bool,
    why: DoubtId,
}

impl Application {
    fn scalar(&self, doubts: &mut Doubts, result: Datum) -> Option<Scalar> {
        match (result, self.shape.is_floating()) {
            (Datum::Float(value), true) => Some(Scalar::known(self.shape.of_float(value))),
            (Datum::Int(value), false) => Some(Scalar::known(self.shape.wrap(value as u64))),
            (Datum::Sign(sign), false) => Some(doubts.with_sign(sign, self.why)),
            _ => None,
        }
    }

    /// All that the call may give for these arguments, where the library gives `result`.
    fn ends(&self, arguments: &[Datum], result: f64, is_exact_input: bool) -> FloatRange {
        let is_whole_root = self.shape == Shape::Double && self.shape.is_tame(result) && self.pure.name() == "sqrt";
        let is_estimated = self.pure.is_approximate() || self.pure.name() == "sqrt" && !is_whole_root;
        let error = match self.pure.correctly_rounded(arguments) {
            // A power may become the exponential of a product.
            _ if self.is_relaxed && is_estimated => {
                RELAXED_ERROR * (1.0 + result.abs() * (1.0 + result.abs().max(f64::MIN_POSITIVE).ln().abs()))
            }
            Some(rounded) if is_exact_input => return [result, rounded],
            Some(_) => RELAXED_ERROR * result.abs(),
            None if self.pure.is_approximate() => 2.0 * RELAXED_ERROR * (1.0 + result.abs()),
            None => 0.0,
        } * self.shape.epsilon();
        [result - error, result + error]
    }

    fn of_known(&self, doubts: &mut Doubts, arguments: &[Datum], result: Datum) -> Option<Scalar> {
        let is_finite = |datum: &Datum| !matches!(datum, Datum::Float(value) if !value.is_finite());
        match result {
            _ if self.is_relaxed && !arguments.iter().all(is_finite) => None,
            Datum::Float(value) if value.is_finite() && self.shape.is_floating() => {
                match self.ends(arguments, value, true) {
                    ends if ends == [value; 2] => self.scalar(doubts, result),
                    ends => doubts.between(self.shape, &ends, self.why),
                }
            }
            _ => self.scalar(doubts, result),
        }
    }

    fn of_intervals(&self, doubts: &mut Doubts, intervals: &[FloatRange]) -> Option<Scalar> {
        let points: Vec<Vec<f64>> = match (self.pure.name(), intervals) {
            ("fabs", &[[a, b]]) => vec![vec![a], vec![0f64.clamp(a, b)], vec![b]],
            ("pow", &[[a, _], _]) if a <= 0.0 => return None,
            _ if !self.pure.is_monotone() => return None,
            (_, &[[a, b]]) => vec![vec![a], vec![b]],
            (_, &[[a, b], [c, d]]) => vec![vec![a, c], vec![a, d], vec![b, c], vec![b, d]],
            _ => return None,
        };
        let (mut ends, mut whole) = (Vec::new(), None);
        for point in points {
            let arguments: Vec<Datum> = point.into_iter().map(Datum::Float).collect();
            match self.pure.apply(&arguments)? {
                Datum::Float(result) if self.shape.is_floating() => ends.extend(self.ends(&arguments, result, false)),
                result if *whole.get_or_insert(result) == result => {}
                _ => return None,
            }
        }
        match whole {
            Some(whole) => self.scalar(doubts, whole),
            None => doubts.between(self.shape, &ends, self.why),
        }
    }
}

impl Libc {
    pub(super) fn apply_pure(&mut self, run: &mut Execution, it: &Invocation, pure: Pure, routine: LibcRoutine) {
        let variety = Variety::of(&it.arguments);
        let shape = it.call.result.as_ref().and_then(|to| to.shape());
        let is_relaxed = run.program.sources.floating(it.call.span) == Floating::Relaxed;
        let own = run.doubt_in(it, "may give another result where the compiler computes it");
        let own = run.space.doubts.with_shared(own, variety.is_uniform() && it.ranks().len() == run.space.world);
        let (mut data, mut may_fail) = (Vec::new(), None);
        run.space.meter.spend_on_lanes(8 * variety.cost());
        let result = variety.value(&mut |lane| {
            let (doubts, mut unknown) = (&mut run.space.doubts, None);
            let arguments = it.arguments.iter().map(|value| value.at(lane)).zip(&it.call.arguments);
            data.clear();
            for (scalar, argument) in arguments.clone() {
                match datum(scalar, argument.shape) {
                    Ok(datum) => data.push(datum),
                    Err(tag) => doubts.mix_into(&mut unknown, tag.doubt().unwrap_or(doubts.undefined)),
                }
            }
            let result = if unknown.is_none() { pure.apply(&data) } else { None };
            let why = unknown.map_or(if result.is_some() { own } else { doubts.undefined }, |it| doubts.number(it));
            let why = if variety.is_uniform() { why } else { doubts.private(why) };
            let bounded = shape.and_then(|shape| {
                let application = Application { pure, shape, is_relaxed, why };
                if let Some(result) = result {
                    return application.of_known(doubts, &data, result);
                }
                let intervals =
                    arguments.map(|(scalar, it)| doubts.interval(it.shape.filter(|it| it.is_floating())?, scalar));
                let intervals: Vec<FloatRange> = intervals.collect::<Option<_>>()?;
                application.of_intervals(doubts, &intervals)
            });
            if result.map_or(bounded.is_none(), may_signal_error) {
                may_fail = Some(why);
            }
            bounded.unwrap_or(Scalar::unknown(why))
        });
        if let Some(why) = may_fail.filter(|_| routine.effects.is_some_and(|it| it.sets_errno)) {
            self.spoil(run, it.ranks(), Some("errno"), why);
        }
        run.set_result(it, result, shape);
    }
}
