//! Datatypes as trees of repeated blocks, so that a huge count costs nothing until its runs are asked for.

use std::sync::Arc;

use super::{ReductionOp, handle_name, predefined_datatype};

/// Deeper types are not built, which bounds the recursion over them.
const MAX_DEPTH: u32 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ElementKind {
    Signed,
    Unsigned,
    Float,
    Complex,
    Logical,
    /// `MPI_BYTE` and `MPI_PACKED`.
    Byte,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Element {
    pub kind: ElementKind,
    pub bytes: u8,
}

impl Element {
    /// Such as "a signed integer of 4 bytes".
    pub fn describe(self) -> String {
        let kind = match self.kind {
            ElementKind::Signed => "a signed integer",
            ElementKind::Unsigned => "an unsigned integer",
            ElementKind::Float => "a floating-point number",
            ElementKind::Complex => "a complex number",
            ElementKind::Logical => "a truth value",
            ElementKind::Byte => return "a byte".into(),
        };
        format!("{kind} of {} byte{}", self.bytes, if self.bytes == 1 { "" } else { "s" })
    }
}

/// `count` adjacent elements, `offset` bytes from the address of the buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub offset: i64,
    pub element: Element,
    pub count: u64,
}

impl Run {
    pub fn bytes(&self) -> u64 {
        self.count * u64::from(self.element.bytes)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Datatype {
    /// The bytes of data, without gaps.
    pub size: u64,
    pub lower: i64,
    pub upper: i64,
    /// The bounds of the data itself.
    pub true_lower: i64,
    pub true_upper: i64,
    /// Set if the data is one run.
    pub dense: Option<Run>,
    /// Whether each bound was set by a marker or by resizing. Such a bound outranks those of plain data.
    lower_is_explicit: bool,
    upper_is_explicit: bool,
    align: u64,
    depth: u32,
    blocks: Vec<DatatypeBlock>,
}

/// When the extent is rounded up to the strictest alignment, as that of a C struct is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Padding {
    Never,
    /// As in MPICH's structs, which also take an explicit bound only from `MPI_LB` and `MPI_UB` themselves.
    AtEnd,
    /// As in all of Open MPI's constructors.
    EachBlock,
}

/// `count` copies of `ty`, `stride` bytes apart.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct DatatypeBlock {
    pub offset: i64,
    pub count: u64,
    pub stride: i64,
    pub ty: Arc<Datatype>,
}

impl DatatypeBlock {
    pub fn adjacent(offset: i64, count: u64, ty: &Arc<Datatype>) -> DatatypeBlock {
        DatatypeBlock { offset, count, stride: ty.extent(), ty: ty.clone() }
    }

    /// The interval that the copies cover, if one copy covers `lower..upper`.
    fn cover(&self, lower: i64, upper: i64) -> Option<(i64, i64)> {
        let last = i64::try_from(self.count - 1).ok()?.checked_mul(self.stride)?;
        let shifted = |bound: i64, by: i64| bound.checked_add(by)?.checked_add(self.offset);
        Some((shifted(lower, last.min(0))?, shifted(upper, last.max(0))?))
    }

    fn dense(&self) -> Option<Run> {
        let run = self.ty.dense.filter(|_| self.count == 1 || self.stride == self.ty.size as i64)?;
        Some(Run { offset: run.offset.checked_add(self.offset)?, count: run.count.checked_mul(self.count)?, ..run })
    }

    /// Spends one of `budget` for each run visited, so that runs which merge still count.
    fn collect(&self, base: i64, runs: &mut Vec<Run>, budget: &mut usize) -> Option<()> {
        if self.count == 0 || self.ty.size == 0 {
            return Some(());
        }
        if let Some(run) = self.dense() {
            *budget = budget.checked_sub(1)?;
            let run = Run { offset: run.offset.checked_add(base)?, ..run };
            match runs.last().and_then(|last| join(*last, run)) {
                Some(joined) => *runs.last_mut()? = joined,
                None => runs.push(run),
            }
            return Some(());
        }
        if self.count > *budget as u64 {
            return None;
        }
        for copy in 0..self.count as i64 {
            let offset = copy.checked_mul(self.stride)?.checked_add(self.offset)?;
            match self.ty.dense {
                Some(_) => DatatypeBlock::adjacent(offset, 1, &self.ty).collect(base, runs, budget)?,
                None => {
                    let base = base.checked_add(offset)?;
                    self.ty.blocks.iter().try_for_each(|block| block.collect(base, runs, budget))?;
                }
            }
        }
        Some(())
    }
}

fn join(first: Run, second: Run) -> Option<Run> {
    let end = first.offset.checked_add_unsigned(first.bytes())?;
    (first.element == second.element && end == second.offset)
        .then(|| Run { count: first.count + second.count, ..first })
}

impl Datatype {
    pub fn extent(&self) -> i64 {
        self.upper - self.lower
    }

    /// The data of `count` items in the order in which it is sent, or `None` if that takes more than `limit` runs.
    pub fn runs(self: &Arc<Self>, count: u64, limit: usize) -> Option<Vec<Run>> {
        let mut runs = Vec::new();
        DatatypeBlock::adjacent(0, count, self).collect(0, &mut runs, &mut { limit })?;
        Some(runs)
    }

    /// The type signature of one item, as elements and their numbers. `None` if that takes more steps than `budget`.
    pub fn elements(&self, budget: &mut usize) -> Option<Vec<(Element, u64)>> {
        if let Some(run) = self.dense {
            return Some(vec![(run.element, run.count)]);
        }
        let mut all: Vec<(Element, u64)> = Vec::new();
        for block in &self.blocks {
            let (inner, mut copies) = (block.ty.elements(budget)?, block.count);
            let factor = if inner.len() > 1 { 1 } else { std::mem::replace(&mut copies, 1) };
            *budget = budget.checked_sub(usize::try_from(copies).ok()?.checked_mul(inner.len().max(1))?)?;
            for &(element, count) in (0..copies).flat_map(|_| &inner) {
                match all.last_mut().filter(|last| last.0 == element) {
                    Some(last) => last.1 += count * factor,
                    None => all.push((element, count * factor)),
                }
            }
        }
        Some(all)
    }

    /// The first and the end offset of the bytes that `count` items may touch. `None` if they overflow.
    pub fn span(self: &Arc<Self>, count: u64) -> Option<(i64, i64)> {
        if count == 0 || self.size == 0 {
            return Some((0, 0));
        }
        DatatypeBlock::adjacent(0, count, self).cover(self.true_lower, self.true_upper)
    }

    pub(super) fn basic(element: Element) -> Datatype {
        let size = u64::from(element.bytes);
        Datatype {
            size,
            upper: size as i64,
            true_upper: size as i64,
            dense: Some(Run { offset: 0, element, count: 1 }),
            align: if element.kind == ElementKind::Complex { size / 2 } else { size },
            ..Datatype::default()
        }
    }

    /// A value and an index, as `MPI_MAXLOC` takes them.
    pub(super) fn pair(value: Element, index: Element) -> Option<Datatype> {
        let part = |offset: u8, element| DatatypeBlock::adjacent(offset.into(), 1, &Arc::new(Datatype::basic(element)));
        Datatype::of_blocks(vec![part(0, value), part(value.bytes.max(index.bytes), index)], Padding::AtEnd)
    }

    pub(super) fn lower_marker() -> Datatype {
        Datatype { lower_is_explicit: true, ..Datatype::default() }
    }

    pub(super) fn upper_marker() -> Datatype {
        Datatype { upper_is_explicit: true, ..Datatype::default() }
    }

    pub(super) fn resized(self, lower: i64, extent: i64) -> Option<Datatype> {
        let upper = lower.checked_add(extent)?;
        Some(Datatype { lower, upper, lower_is_explicit: true, upper_is_explicit: true, ..self })
    }

    /// `None` if a size or bound overflows, or the type is nested too deeply.
    pub(super) fn of_blocks(mut blocks: Vec<DatatypeBlock>, padding: Padding) -> Option<Datatype> {
        blocks.retain(|block| block.count > 0);
        let mut made = Datatype::default();
        // As pairs, an explicit bound is ordered before any other.
        let (mut lowest, mut highest) = (None, None);
        for (index, block) in blocks.iter().enumerate() {
            let ty = &block.ty;
            let (lower, upper) = block.cover(ty.lower, ty.upper)?;
            let sticks = padding != Padding::AtEnd || (ty.size == 0 && ty.depth == 0);
            let (lower, upper) = ((!(sticks && ty.lower_is_explicit), lower), (sticks && ty.upper_is_explicit, upper));
            lowest = Some(lowest.map_or(lower, |so_far| lower.min(so_far)));
            highest = Some(highest.map_or(upper, |so_far| upper.max(so_far)));
            made.align = made.align.max(ty.align);
            made.depth = made.depth.max(ty.depth + 1);
            let pads = padding == Padding::EachBlock || (padding == Padding::AtEnd && index + 1 == blocks.len());
            if let (true, Some((_, lower)), Some((false, upper))) = (pads, lowest, &mut highest) {
                *upper = upper.checked_add(lower.checked_sub(*upper)?.rem_euclid(made.align.max(1) as i64))?;
            }
            if ty.size == 0 {
                continue;
            }
            let (lower, upper) = block.cover(ty.true_lower, ty.true_upper)?;
            if made.size == 0 {
                (made.true_lower, made.true_upper, made.dense) = (lower, upper, block.dense());
            } else {
                (made.true_lower, made.true_upper) = (made.true_lower.min(lower), made.true_upper.max(upper));
                made.dense = made.dense.and_then(|run| join(run, block.dense()?));
            }
            made.size = made.size.checked_add(ty.size.checked_mul(block.count)?)?;
        }
        if let (Some((is_implicit, lower)), Some((is_explicit, upper))) = (lowest, highest) {
            upper.checked_sub(lower)?.checked_neg()?;
            (made.lower, made.lower_is_explicit) = (lower, !is_implicit);
            (made.upper, made.upper_is_explicit) = (upper, is_explicit);
        }
        (made.depth <= MAX_DEPTH && i64::try_from(made.size).is_ok()).then_some(Datatype { blocks, ..made })
    }
}

/// Whether the standard defines the operation on that datatype. It defines none on a derived one.
pub fn is_defined_reduction(op: ReductionOp, datatype: i64) -> bool {
    use ElementKind::*;
    let runs = predefined_datatype(datatype).and_then(|it| it.runs(1, 2)).unwrap_or_default();
    let (Some(first), Some(name)) = (runs.first(), handle_name(datatype)) else { return false };
    let (kind, is_pair) = (first.element.kind, runs.iter().map(|run| run.count).sum::<u64>() == 2);
    let is_integer = matches!(kind, Signed | Unsigned);
    let is_fortrans = name.starts_with("MPI_INTEGER") || matches!(name, "MPI_AINT" | "MPI_OFFSET" | "MPI_COUNT");
    match op {
        ReductionOp::MaxLocation | ReductionOp::MinLocation => is_pair && kind != Complex,
        _ if is_pair || matches!(name, "MPI_CHAR" | "MPI_WCHAR" | "MPI_CHARACTER" | "MPI_PACKED") => false,
        ReductionOp::Max | ReductionOp::Min => is_integer || kind == Float,
        ReductionOp::Sum | ReductionOp::Product => is_integer || matches!(kind, Float | Complex),
        ReductionOp::LogicalAnd | ReductionOp::LogicalOr | ReductionOp::LogicalXor => {
            is_integer && !is_fortrans || kind == Logical
        }
        ReductionOp::BitAnd | ReductionOp::BitOr | ReductionOp::BitXor => is_integer || name == "MPI_BYTE",
        ReductionOp::Replace | ReductionOp::Keep => false,
    }
}
