//! The arithmetic of reductions. A result that depends on the order in which MPI combines the values is known only to within a bound, or not at all.

use super::Buffers;
use super::movement::Supplies;
use crate::evaluate::execution::Invocation;
use crate::evaluate::memory::{Space, Stream};
use crate::evaluate::values::{DoubtId, Doubts, Reason, Scalar, Shape};
use crate::ir::BinaryOp;
use crate::mpi::{self, Element, ElementKind, ReductionOp};

fn shape_of(element: Element) -> Option<Shape> {
    match (element.kind, element.bytes) {
        (ElementKind::Float, 4) => Some(Shape::Float),
        (ElementKind::Float, 8) => Some(Shape::Double),
        (ElementKind::Float | ElementKind::Complex, _) | (_, 9..) => None,
        (kind, bytes) => Some(Shape::Int { bytes, signed: kind == ElementKind::Signed }),
    }
}

/// The greatest power of two, up to 1, of which a number that is not negative is a multiple; 0 if that is tiny.
fn grain_of(number: f64) -> f64 {
    let scaled = number.fract() * 2f64.powi(64);
    if scaled.fract() == 0.0 { 2f64.powi((scaled as u64).trailing_zeros() as i32 - 64) } else { 0.0 }
}

/// Tells whether floating-point values give one sum or product in any order: there are two at most, or they have so few
/// bits that nothing is rounded.
struct Exactness {
    values: usize,
    magnitude: f64,
    grain: f64,
}

impl Exactness {
    fn holds_with(&mut self, op: ReductionOp, shape: Shape, value: Scalar, doubts: &Doubts) -> bool {
        let ends = doubts.interval(shape, value);
        let number = ends.map_or(f64::INFINITY, |[least, most]| least.abs().max(most.abs()));
        self.values += 1;
        self.grain = if value.is_plain() && self.grain > 0.0 { self.grain.min(grain_of(number)) } else { 0.0 };
        self.magnitude =
            if op == ReductionOp::Sum { self.magnitude + number } else { self.magnitude.max(1.0) * number.max(1.0) };
        match op {
            ReductionOp::Product if self.grain < 1.0 => self.values <= 2,
            ReductionOp::Sum | ReductionOp::Product => {
                self.values <= 2 || self.magnitude < self.grain / shape.epsilon()
            }
            _ => !value.is_plain() || !shape.float_of(value.bits).is_nan(),
        }
    }

    /// The sum in any order, given that in one. Each addition errs by at most half an epsilon of the terms' magnitude.
    fn bounded(&self, shape: Shape, sum: Scalar, why: DoubtId, doubts: &mut Doubts) -> Scalar {
        let why = doubts.blur(sum, why);
        let relative = Some(2.0 * self.values as f64 * shape.epsilon()).filter(|&relative| relative < 1.0);
        let ends = doubts.interval(shape, sum).zip(relative.map(|relative| relative * self.magnitude));
        let bounded =
            ends.and_then(|([least, most], error)| doubts.between(shape, &[least - error, most + error], why));
        bounded.unwrap_or(Scalar::unknown(why))
    }
}

/// The values so far of an integer reduction, as far as MPI libraries disagree about them.
#[derive(Default)]
struct Extremes {
    positive: i128,
    negative: i128,
    has_natural: bool,
}

impl Extremes {
    /// With vector instructions, sums of 8 and 16 bits saturate. Open MPI compares `MPI_OFFSET` as unsigned.
    fn dispute(&mut self, op: ReductionOp, shape: Shape, value: Scalar, is_offset: bool) -> Option<&'static str> {
        let (number, (least, most)) = (shape.integer_of(value.number().ok()? as u64), shape.limits());
        *if number < 0 { &mut self.negative } else { &mut self.positive } += number;
        self.has_natural |= number >= 0;
        match op {
            ReductionOp::Sum if shape.bytes() <= 2 && (self.negative < least || self.positive > most) => {
                Some("may overflow a narrow sum, which some MPI libraries saturate")
            }
            ReductionOp::Min | ReductionOp::Max if is_offset && self.has_natural && self.negative < 0 => {
                Some("compares `MPI_OFFSET`s, which some MPI libraries compare as unsigned")
            }
            _ => None,
        }
    }
}

impl Space {
    /// Whether `right` takes the place of `left` as the extreme.
    fn beats(&mut self, op: ReductionOp, shape: Shape, left: Scalar, right: Scalar) -> Result<bool, DoubtId> {
        let comparison =
            if matches!(op, ReductionOp::Max | ReductionOp::MaxLocation) { BinaryOp::Greater } else { BinaryOp::Less };
        let truth = self.binary(comparison, shape, right, left).number()?;
        if let Shape::Int { bytes, signed: false } = shape
            && (left.bits ^ right.bits) >> (8 * bytes - 1) != 0
        {
            let what = "a reduction compares unsigned numbers that some MPI libraries compare as signed";
            return Err(self.doubts.because(Reason::new(what, None)));
        }
        Ok(truth != 0)
    }

    fn reduce_two(&mut self, op: ReductionOp, shape: Shape, left: Scalar, right: Scalar) -> Scalar {
        let logical = |space: &mut Space, op| {
            let [left, right] = [left, right].map(|it| space.binary(BinaryOp::NotEqual, shape, it, Scalar::ZERO));
            space.binary(op, shape, left, right)
        };
        match op {
            ReductionOp::Sum => self.binary(BinaryOp::Add, shape, left, right),
            ReductionOp::Product => self.binary(BinaryOp::Multiply, shape, left, right),
            ReductionOp::BitAnd => self.binary(BinaryOp::BitAnd, shape, left, right),
            ReductionOp::BitOr => self.binary(BinaryOp::BitOr, shape, left, right),
            ReductionOp::BitXor => self.binary(BinaryOp::BitXor, shape, left, right),
            ReductionOp::LogicalAnd => logical(self, BinaryOp::BitAnd),
            ReductionOp::LogicalOr => logical(self, BinaryOp::BitOr),
            ReductionOp::LogicalXor => logical(self, BinaryOp::BitXor),
            ReductionOp::Max | ReductionOp::Min | ReductionOp::MaxLocation | ReductionOp::MinLocation => self
                .beats(op, shape, left, right)
                .map_or_else(Scalar::unknown, |beats| if beats { right } else { left }),
            ReductionOp::Replace | ReductionOp::Keep => Scalar::unknown(self.doubts.undefined),
        }
    }

    /// The location that goes with the extreme of two values. Of equal values it is the lower.
    fn reduce_locations(
        &mut self,
        op: ReductionOp,
        shapes: [Shape; 2],
        left: [Scalar; 2],
        right: [Scalar; 2],
    ) -> Scalar {
        match (self.beats(op, shapes[0], left[0], right[0]), self.beats(op, shapes[0], right[0], left[0])) {
            (Err(why), _) | (_, Err(why)) => Scalar::unknown(self.doubts.blur(left[1], why)),
            (Ok(true), _) => right[1],
            (_, Ok(true)) => left[1],
            _ => self.reduce_two(ReductionOp::Min, shapes[1], left[1], right[1]),
        }
    }
}

impl Buffers<'_, '_> {
    /// The reduction of all members' supplies, or with `scans` that of each prefix of them.
    pub fn reduce(
        &mut self,
        it: &Invocation,
        supplies: &Supplies,
        op: ReductionOp,
        datatype: Scalar,
        count: u64,
        scans: bool,
    ) -> Result<Vec<Stream>, DoubtId> {
        let mut unknown = None;
        for &why in (0..supplies.len()).filter_map(|member| supplies.of(member).0.as_ref().err()) {
            self.run.space.doubts.mix_into(&mut unknown, why);
        }
        unknown.map_or(Ok(()), Err)?;
        let handle = datatype.number()?;
        if !mpi::is_defined_reduction(op, handle) {
            return Err(self.run.doubt_in(it, "applies an operation that MPI does not define for this datatype"));
        }
        let is_offset = mpi::handle("MPI_OFFSET") == Some(handle);
        let runs = self.datatypes.describe(datatype).layout?.runs(count, usize::MAX).unwrap_or_default();
        let shapes = runs.iter().flat_map(|run| std::iter::repeat_n(shape_of(run.element), run.count as usize));
        let shapes: Vec<Shape> = shapes
            .collect::<Option<_>>()
            .ok_or_else(|| self.run.doubt_in(it, "reduces a type that is not modelled"))?;
        let inexact = self.run.doubt_in(it, "combines floating-point numbers in an order that MPI chooses");
        let is_paired = matches!(op, ReductionOp::MaxLocation | ReductionOp::MinLocation);
        let mut results = vec![Stream::default(); if scans { supplies.len() } else { 1 }];
        let mut offset = 0;
        self.run.space.meter.spend_on_lanes(8 * shapes.len() * supplies.len());
        for item in shapes.chunks(if is_paired { 2 } else { 1 }) {
            let shapes = [item[0], item[item.len() - 1]];
            let (mut sum, mut exactness) = ([Scalar::ZERO; 2], Exactness { values: 0, magnitude: 0.0, grain: 1.0 });
            let mut extremes = Extremes::default();
            for member in 0..supplies.len() {
                let (Ok(stream), lane) = supplies.of(member) else { continue };
                let mut value = [Scalar::ZERO; 2];
                for (index, &shape) in item.iter().enumerate() {
                    let start = offset + index as u64 * u64::from(item[0].bytes());
                    let raw = stream.get_lane(&mut self.run.space.doubts, lane, start, shape.bytes());
                    value[index] = self.run.space.doubts.loaded(raw, shape);
                }
                let mut value = self.run.cohort_share(member, op, shapes[0], value);
                if !shapes[0].is_floating()
                    && let Some(what) = extremes.dispute(op, shapes[0], value[0], is_offset)
                {
                    value[0] = Scalar::unknown(self.run.doubt_in(it, what));
                }
                let is_exact =
                    !shapes[0].is_floating() || exactness.holds_with(op, shapes[0], value[0], &self.run.space.doubts);
                if !is_exact && op != ReductionOp::Sum {
                    value[0] = Scalar::unknown(self.run.space.doubts.blur(value[0], inexact));
                }
                sum = match member {
                    0 => value,
                    _ if is_paired => [
                        self.run.space.reduce_two(op, shapes[0], sum[0], value[0]),
                        self.run.space.reduce_locations(op, shapes, sum, value),
                    ],
                    _ => [self.run.space.reduce_two(op, shapes[0], sum[0], value[0]), Scalar::ZERO],
                };
                if scans || member + 1 == supplies.len() {
                    let mut sum = sum;
                    if !is_exact && op == ReductionOp::Sum {
                        sum[0] = exactness.bounded(shapes[0], sum[0], inexact, &mut self.run.space.doubts);
                    }
                    let result = &mut results[if scans { member } else { 0 }];
                    item.iter()
                        .zip(sum)
                        .for_each(|(shape, sum)| result.push(&mut self.run.space.doubts, sum.into(), shape.bytes()));
                }
            }
            offset += item.iter().map(|shape| u64::from(shape.bytes())).sum::<u64>();
        }
        Ok(results)
    }
}
