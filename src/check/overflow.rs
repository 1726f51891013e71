//! Traces a bad argument back to the arithmetic that overflowed.
//!
//! The statements that the argument may come from are found in the source, by the variables and members that they
//! assign. The program is then evaluated once more, and only those are looked at.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::evaluate::{Course, Observer, Overflow};
use crate::history::{Fault, Place, Rule};
use crate::ir::{
    BinaryOp, DataNode, ExprId, ExprKind, FunctionId, InstructionKind, PlaceId, PlaceKind, Program, RegionKind, Span,
    Type, VariableId,
};

/// What holds a value. The elements of an array go by the variable or the member that leads to them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Carrier {
    Variable(VariableId),
    /// By its record's size and its offset, which are alike in all files.
    Member(Option<u64>, u64),
    Result(FunctionId),
}

/// For each carrier, the statements that give it a value. Without a statement, a callee may write through it.
struct Sources<'p> {
    program: &'p Program,
    values: FxHashMap<Carrier, Vec<(Span, ExprId)>>,
    links: FxHashMap<Carrier, Vec<Carrier>>,
}

fn carrier_of(program: &Program, place: PlaceId) -> Option<Carrier> {
    match program[place].kind {
        PlaceKind::Variable(variable) => Some(Carrier::Variable(variable)),
        PlaceKind::Field { record, index, .. } => {
            let record = &program.types.records[record];
            Some(Carrier::Member(record.bytes, record.fields[index].offset))
        }
        PlaceKind::Element { base, .. } => carrier_of(program, base),
        PlaceKind::Deref(pointer) => pointer_carrier(program, pointer),
    }
}

fn pointer_carrier(program: &Program, pointer: ExprId) -> Option<Carrier> {
    match program[program.unconverted(pointer)].kind {
        ExprKind::Load(place) | ExprKind::Address(place) => carrier_of(program, place),
        ExprKind::Offset { pointer, .. } => pointer_carrier(program, pointer),
        _ => None,
    }
}

impl<'p> Sources<'p> {
    fn new(program: &'p Program) -> Sources<'p> {
        let mut sources = Sources { program, values: FxHashMap::default(), links: FxHashMap::default() };
        for instruction in program.instructions.values() {
            match &instruction.kind {
                &InstructionKind::Assign { place, value } => {
                    sources.add(carrier_of(program, place), instruction.span, value)
                }
                InstructionKind::Call(call) => {
                    let Some(callee) = program.direct_callee(call) else { continue };
                    let parameters = program[callee].definition().map_or(&[][..], |it| &it.parameters);
                    for (&parameter, &argument) in parameters.iter().zip(&call.arguments) {
                        sources.add(Some(Carrier::Variable(parameter)), instruction.span, argument);
                        let lent = pointer_carrier(program, argument)
                            .filter(|_| matches!(program.types[program[argument].ty], Type::Pointer(_)));
                        lent.into_iter()
                            .for_each(|lent| sources.links.entry(lent).or_default().push(Carrier::Variable(parameter)));
                    }
                    let Some(result) = call.result.and_then(|result| carrier_of(program, result)) else { continue };
                    sources.links.entry(result).or_default().push(Carrier::Result(callee));
                    // The size of an allocation is a part of what its pointer means.
                    let sizes = call.arguments.iter().filter(|_| program[callee].definition().is_none());
                    sizes.for_each(|&size| sources.add(Some(result), instruction.span, size));
                }
                _ => {}
            }
        }
        for (function, definition) in program.definitions() {
            for region in program.regions_in(definition.root).map(|region| &program[region]) {
                if let RegionKind::Return(Some(value)) = region.kind {
                    sources.add(Some(Carrier::Result(function)), region.span, value);
                }
            }
        }
        sources
    }

    fn add(&mut self, carrier: Option<Carrier>, statement: Span, value: ExprId) {
        carrier.into_iter().for_each(|carrier| self.values.entry(carrier).or_default().push((statement, value)));
    }

    /// The statements that these values may come from, each with its expression, nearest first.
    fn slice(&self, mut found: Vec<(Span, ExprId)>) -> Vec<(Span, ExprId)> {
        let (mut seen, mut next) = (FxHashSet::default(), 0);
        while let Some(&(_, value)) = found.get(next) {
            let places = self
                .program
                .nodes(value)
                .filter_map(|node| if let DataNode::Place(place) = node { Some(place) } else { None });
            let mut pending: Vec<Carrier> = places.filter_map(|place| carrier_of(self.program, place)).collect();
            while let Some(carrier) = pending.pop() {
                if seen.insert(carrier) {
                    found.extend(self.values.get(&carrier).into_iter().flatten());
                    pending.extend(self.links.get(&carrier).into_iter().flatten());
                }
            }
            next += 1;
        }
        found
    }
}

/// The operations of an expression that can overflow. `None` stands for a conversion.
fn operations(program: &Program, value: ExprId) -> impl Iterator<Item = (Option<BinaryOp>, Span)> {
    use BinaryOp::*;
    program.nodes(value).filter_map(|node| {
        let DataNode::Expr(id) = node else { return None };
        let (expr, size) = (&program[id], |id: ExprId| program.types.size(program[id].ty));
        match expr.kind {
            _ if !matches!(program.types[expr.ty], Type::Int { signed: true, .. }) => None,
            ExprKind::Binary(op @ (Add | Subtract | Multiply | ShiftLeft), ..) => Some((Some(op), expr.span)),
            ExprKind::Convert(operand) if size(operand) >= size(id) => Some((None, expr.span)),
            _ => None,
        }
    })
}

/// Moves each fault that an overflow has made to that overflow.
pub fn trace(program: &Program, observer: &mut Observer, course: &Course, faults: &mut [Fault]) {
    if faults.iter().all(|fault| fault.culprits.is_none()) {
        return;
    }
    let sources = Sources::new(program);
    let slice_of = |fault: &Fault| {
        let Some((instruction, positions)) = &fault.culprits else { return Vec::new() };
        let (span, call) = (program[*instruction].span, program[*instruction].call());
        let mut slice =
            sources.slice(positions.iter().filter_map(|&it| Some((span, *call?.arguments.get(it)?))).collect());
        slice.retain(|it| operations(program, it.1).next().is_some());
        slice
    };
    let slices: Vec<_> = faults.iter().map(slice_of).collect();
    let suspects: FxHashSet<Span> = slices.iter().flatten().map(|it| it.0).collect();
    let observed =
        (!suspects.is_empty()).then(|| observer.observe(&Course { suspects, ..course.clone() }).observed).flatten();
    let overflows = observed.map(|it| it.overflows).unwrap_or_default();
    for (fault, slice) in faults.iter_mut().zip(slices) {
        // The earliest is the cause of the rest. It must have happened on the very rank that fails.
        let cause = overflows.iter().filter(|it| it.ranks.lane_of(fault.ranks[0]).is_some()).find_map(|overflow| {
            let meant = slice.iter().filter(|it| it.0 == overflow.statement).flat_map(|it| operations(program, it.1));
            Some((overflow, meant.filter(|it| it.0 == overflow.op).last()?.1))
        });
        cause.into_iter().for_each(|(overflow, span)| blame(fault, overflow, span));
    }
}

fn blame(fault: &mut Fault, Overflow { ranks, sum, bits, wrapped, .. }: &Overflow, span: Span) {
    let message = format!("on rank {}, {sum}, which overflows {bits} bits and becomes {wrapped}", ranks[0]);
    let symptom =
        (std::mem::replace(&mut fault.place, Place::Source(span)), std::mem::replace(&mut fault.message, message));
    fault.related.insert(0, (symptom.0, format!("then: {}", symptom.1)));
    fault.rule = Rule::Overflow;
    fault.callers.clear();
}
