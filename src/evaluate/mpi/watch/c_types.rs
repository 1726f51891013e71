//! Compares a buffer's C type, as its argument has it, with the elements of its datatype.
//!
//! Bytes and characters fit anything, on either side. So does memory that the program casts to the datatype's own type.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Watch;
use super::buffers::Block;
use super::call::Call;
use crate::evaluate::values::Scalar;
use crate::history::Rule;
use crate::ir::{ExprId, ExprKind, InstructionId, PlaceKind, Program, Type, TypeId};
use crate::mpi::{Datatype, Element, ElementKind};

/// Of a datatype with more, the rest is not compared.
const MOST_ELEMENTS: usize = 512;

#[derive(Default)]
pub struct CheckedTypes {
    buffers: FxHashSet<(InstructionId, usize, Scalar, bool)>,
    layouts: FxHashSet<(Scalar, u64)>,
    /// The types that the program converts pointers between.
    puns: Option<FxHashSet<(TypeId, TypeId)>>,
}

impl CheckedTypes {
    pub fn is_new_layout(&mut self, datatype: Scalar, count: u64) -> bool {
        self.layouts.insert((datatype, count))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fit {
    Fits,
    /// Only the sign differs from that of this type.
    Sign(TypeId),
    Other(TypeId),
    /// No member starts there.
    Astray,
}

fn pointee(program: &Program, expr: ExprId) -> Option<TypeId> {
    let Type::Pointer(mut target) = program.types[program[expr].ty] else { return None };
    while let Type::Array { element, .. } = program.types[target] {
        target = element;
    }
    Some(target)
}

fn puns(program: &Program) -> FxHashSet<(TypeId, TypeId)> {
    let pun = |(id, expr): (ExprId, &crate::ir::Expr)| match expr.kind {
        ExprKind::Convert(operand) => pointee(program, program.unconverted(operand)).zip(pointee(program, id)),
        _ => None,
    };
    program.exprs.iter().filter_map(pun).flat_map(|(from, to)| [(from, to), (to, from)]).collect()
}

/// How the element fits what lies at that offset of the type.
fn fit(program: &Program, ty: TypeId, offset: u64, element: Element) -> Fit {
    use ElementKind::*;
    let (kind, size) = (element.kind, element.bytes);
    match program.types[ty] {
        Type::Array { element: item, .. } => match program.types.size(item) {
            Some(bytes @ 1..) => fit(program, item, offset % bytes, element),
            _ => Fit::Fits,
        },
        Type::Record(record) => {
            let record = &program.types.records[record];
            let Some(field) = record.fields.iter().rfind(|field| field.offset <= offset) else { return Fit::Fits };
            match program.types.size(field.ty) {
                _ if record.is_union || field.bits.is_some() => Fit::Fits,
                Some(bytes @ 1..) if offset - field.offset >= bytes => Fit::Astray,
                _ => fit(program, field.ty, offset - field.offset, element),
            }
        }
        Type::Int { bytes: 1, .. } | Type::Void | Type::Opaque { .. } | Type::Function { .. } => Fit::Fits,
        _ if offset != 0 => Fit::Astray,
        // An enumeration is an unsigned `int` here, and `MPI_INT` is the datatype for it.
        Type::Int { bytes, signed } if bytes == size && matches!(kind, Signed | Unsigned | Logical) => {
            let is_right = kind == Logical || signed == (kind == Signed) || !signed && bytes == 4;
            if is_right { Fit::Fits } else { Fit::Sign(ty) }
        }
        Type::Float { bytes } if kind == Float && bytes == size || kind == Complex && 2 * bytes == size => Fit::Fits,
        Type::Pointer(_) if size == 8 && matches!(kind, Signed | Unsigned) => Fit::Fits,
        _ => Fit::Other(ty),
    }
}

/// The first element of that many items that does not fit, with its offset.
fn misfit(
    program: &Program,
    ty: TypeId,
    is_whole: bool,
    layout: &Arc<Datatype>,
    count: u64,
) -> Option<(i64, Element, Fit)> {
    let size = program.types.size(ty).filter(|&size| size > 0)? as i64;
    let runs = layout.runs(count, MOST_ELEMENTS)?;
    let elements = runs.iter().filter(|run| run.element.bytes > 1).flat_map(|run| {
        (0..run.count as i64)
            .take(MOST_ELEMENTS)
            .map(|index| (run.offset + index * i64::from(run.element.bytes), run.element))
    });
    // What lies beside a member, or beside a number that may be one, has another type.
    let compared = elements.filter(|&(offset, _)| is_whole || (0..size).contains(&offset)).take(MOST_ELEMENTS);
    let fits =
        compared.map(|(offset, element)| (offset, element, fit(program, ty, offset.rem_euclid(size) as u64, element)));
    fits.filter(|it| it.2 != Fit::Fits).min_by_key(|it| matches!(it.2, Fit::Sign(_)))
}

/// Whether the pointer leads into an array of its own type, as far as the source shows.
fn is_in_array(program: &Program, pointer: ExprId, ty: TypeId) -> bool {
    let Type::Record(record) = program.types[ty] else { return false };
    let last = program.types.records[record].fields.last();
    let may_go_on = last.is_none_or(|last| match program.types[last.ty] {
        Type::Array { element, .. } => program.types.size(last.ty) <= program.types.size(element),
        _ => false,
    });
    let is_member = matches!(program[pointer].kind, ExprKind::Address(place)
        if matches!(program[place].kind, PlaceKind::Field { .. }) && program[place].ty == ty);
    !may_go_on && !is_member
}

impl Watch<'_, '_> {
    pub(super) fn check_c_type(&mut self, call: &Call, block: &Block, layout: &Arc<Datatype>) {
        let (program, instruction) = (self.run.program, call.it.call.instruction);
        let lane =
            (0..block.count.stored().len()).find(|&lane| super::number(&block.count, lane).is_some_and(|it| it > 0));
        let Some(lane) = lane.filter(|_| block.shift.stored().iter().all(|&shift| shift == Scalar::ZERO)) else {
            return;
        };
        let count = { block.count.at(lane).bits }.min(2);
        if !self.own.c_types.buffers.insert((instruction, block.pointer, block.datatype, count > 1)) {
            return;
        }
        let Some(&argument) = program[instruction].call().and_then(|it| it.arguments.get(block.pointer)) else {
            return;
        };
        let pointer = program.unconverted(argument);
        let Some(ty) = pointee(program, pointer) else { return };
        // A record and what follows it may be one message, if the datatype is longer than the record and comes once.
        let is_whole = is_in_array(program, pointer, ty) && (count > 1 || layout.dense.is_some());
        let Some((offset, element, verdict)) = misfit(program, ty, is_whole, layout, count) else { return };
        let puns = self.own.c_types.puns.get_or_insert_with(|| puns(program));
        let is_typed = |other: TypeId| {
            !matches!(program.types[other], Type::Void | Type::Int { bytes: 1, .. } | Type::Function { .. })
        };
        if puns.iter().any(|&(from, to)| from == ty && is_typed(to) && misfit(program, to, false, layout, 1).is_none())
        {
            return;
        }
        let name = |ty: TypeId| program.types.c_declaration(ty, "").unwrap_or_else(|| "another type".into());
        let found = match verdict {
            Fit::Sign(found) | Fit::Other(found) => format!("`{}`", name(found).trim()),
            _ => "padding, or the middle of a value".into(),
        };
        let (buffer, datatype) = (self.argument_text(call, block.pointer), self.datatype_name(block.datatype));
        let message = match offset == 0 && layout.size == u64::from(element.bytes) {
            true => format!("`{buffer}` points to {found}, but is passed with {datatype}"),
            false => format!("at byte {offset}, `{buffer}` has {found}, where {datatype} has {}", element.describe()),
        };
        let mut fault = self.own.history.fault(Rule::TypeMismatch, call.id, call.ranks().clone(), message);
        if let Some(maker) = self.maker_of(block.datatype.bits as i64) {
            fault = fault.with(&self.place(maker), "the datatype is made here");
        }
        if matches!(verdict, Fit::Sign(_)) {
            fault = fault
                .warning()
                .with_note("the bits arrive intact, but a reduction or a conversion takes the wrong sign");
        }
        self.report(call.id, fault);
    }
}
