//! Finds the element that a place names, records accesses, and gives assignments to the owners of their targets.

use super::symbols::{UnknownCause, UnknownReason};
use super::{AffineValue, AffineWalker, ArrayAccess, Executor};
use crate::decompose::constants::offset_in_variable;
use crate::decompose::constraints::{Affine, Condition};
use crate::decompose::mapping::AxisAlignment;
use crate::decompose::references::contains;
use crate::ir::{PlaceId, PlaceKind, Span, Type, VariableId};

pub enum ArrayLocation {
    /// The leading subscripts are kept apart, so that an unknown one later does not hide them.
    Within {
        array: usize,
        subscripts: Vec<Affine>,
        bytes: Affine,
    },
    Elsewhere,
    /// In any exposed array, or elsewhere.
    Anywhere(UnknownCause),
}

impl AffineWalker<'_> {
    pub(super) fn read(&mut self, variable: VariableId, span: Span) -> AffineValue {
        self.state
            .values
            .get(&variable)
            .cloned()
            .unwrap_or(AffineValue::Unknown(UnknownCause { span, reason: UnknownReason::Unset(variable) }))
    }

    pub(super) fn store(&mut self, variable: VariableId, value: AffineValue) {
        if !self.is_tracked(variable) {
            return;
        }
        let value = match (value, self.mapping.array_of(variable)) {
            (AffineValue::Unknown(doubt), _) if !self.is_pointer(self.program[variable].ty) => {
                AffineValue::Int(self.symbols.unknown(doubt))
            }
            (AffineValue::Elsewhere, Some(array)) => AffineValue::Into(array, 0.into()),
            (allocation @ AffineValue::Allocation(_), Some(array)) => {
                let copies = self.state.values.values_mut().filter(|value| **value == allocation);
                copies.for_each(|copy| *copy = AffineValue::Into(array, 0.into()));
                AffineValue::Into(array, 0.into())
            }
            (value, _) => value,
        };
        self.state.values.insert(variable, value);
    }

    pub(super) fn location_of(pointer: AffineValue) -> ArrayLocation {
        match pointer {
            AffineValue::Into(array, bytes) => ArrayLocation::Within { array, subscripts: Vec::new(), bytes },
            AffineValue::Unknown(doubt) => ArrayLocation::Anywhere(doubt),
            _ => ArrayLocation::Elsewhere,
        }
    }

    fn locate(&mut self, place: PlaceId) -> ArrayLocation {
        let program = self.program;
        match program[place].kind {
            PlaceKind::Variable(variable) => {
                match self.mapping.array_of(variable).filter(|&array| !self.mapping.arrays[array].is_pointer) {
                    Some(array) => Self::location_of(AffineValue::Into(array, 0.into())),
                    None => ArrayLocation::Elsewhere,
                }
            }
            PlaceKind::Deref(pointer) => match self.value(pointer) {
                AffineValue::Into(array, bytes) if matches!(program.types[program[place].ty], Type::Array { .. }) => {
                    let (shape, size) =
                        (&self.mapping.arrays[array], program.types.size(program[place].ty).map(i128::from));
                    let depth = (0..shape.extents.len()).find(|&dimension| Some(shape.stride(dimension)) == size);
                    let subscripts = self.split(array, &bytes, depth.map_or(0, |dimension| dimension + 1));
                    ArrayLocation::Within { array, bytes: bytes - self.offset(array, &subscripts), subscripts }
                }
                pointer => Self::location_of(pointer),
            },
            PlaceKind::Field { base, record, index } => match self.locate(base) {
                ArrayLocation::Within { array, subscripts, bytes } => ArrayLocation::Within {
                    array,
                    subscripts,
                    bytes: bytes + i128::from(program.types.records[record].fields[index].offset),
                },
                other => other,
            },
            PlaceKind::Element { base, index, scale } => match (self.locate(base), self.bytes(index, scale)) {
                (ArrayLocation::Within { array, mut subscripts, bytes }, step) => {
                    let (shape, next) = (&self.mapping.arrays[array], subscripts.len());
                    let stride = self
                        .integer(scale)
                        .as_constant()
                        .filter(|&stride| next < shape.extents.len() && stride == shape.stride(next));
                    match stride.filter(|_| bytes == 0.into()) {
                        Some(stride) => subscripts.push(self.symbols.floor(&step, stride)),
                        None => return ArrayLocation::Within { array, subscripts, bytes: bytes + step },
                    }
                    ArrayLocation::Within { array, subscripts, bytes }
                }
                (other, _) => other,
            },
        }
    }

    fn offset(&self, array: usize, subscripts: &[Affine]) -> Affine {
        let steps = subscripts
            .iter()
            .enumerate()
            .map(|(dimension, subscript)| subscript.clone() * self.mapping.arrays[array].stride(dimension));
        steps.fold(0.into(), |total, step| total + step)
    }

    /// The first `depth` subscripts of the element that lies `bytes` into an array.
    fn split(&mut self, array: usize, bytes: &Affine, depth: usize) -> Vec<Affine> {
        let mut subscripts = Vec::new();
        for dimension in 0..depth {
            let rest = bytes.clone() - self.offset(array, &subscripts);
            subscripts.push(self.symbols.floor(&rest, self.mapping.arrays[array].stride(dimension)));
        }
        subscripts
    }

    pub(super) fn address(&mut self, place: PlaceId) -> AffineValue {
        match self.locate(place) {
            ArrayLocation::Within { array, subscripts, bytes } => {
                AffineValue::Into(array, self.offset(array, &subscripts) + bytes)
            }
            ArrayLocation::Elsewhere => AffineValue::Elsewhere,
            ArrayLocation::Anywhere(doubt) => AffineValue::Unknown(doubt),
        }
    }

    pub(super) fn load(&mut self, place: PlaceId) -> AffineValue {
        let span = self.program[place].span;
        match self.program[place].kind {
            PlaceKind::Variable(variable) if self.is_tracked(variable) => return self.read(variable, span),
            _ => {}
        }
        let location = self.locate(place);
        if self.references.by_span.get(&span).is_some_and(|reference| reference.reads) && self.is_new(span, false) {
            self.record(location, span, false);
        }
        self.constant_at(place)
            .unwrap_or(AffineValue::Unknown(UnknownCause { span, reason: UnknownReason::Memory(place) }))
    }

    fn constant_at(&mut self, place: PlaceId) -> Option<AffineValue> {
        let program = self.program;
        let variable = program.root_variable(place).filter(|&variable| self.constants.has(variable))?;
        let Type::Int { .. } = program.types[program[place].ty] else { return None };
        match offset_in_variable(program, place, &mut |index, scale| self.bytes(index, scale).as_constant()) {
            Some(offset) => Some(AffineValue::Int(self.constants.part(variable, offset)?.into())),
            None => Some(AffineValue::Unknown(UnknownCause {
                span: program[place].span,
                reason: UnknownReason::Table(place),
            })),
        }
    }

    pub(super) fn assign(&mut self, place: PlaceId, value: AffineValue) {
        let span = self.program[place].span;
        if let PlaceKind::Variable(variable) = self.program[place].kind {
            return self.store(variable, value);
        }
        let location = self.locate(place);
        let assignment = self.references.by_span.get(&span).and_then(|reference| reference.assignment);
        if let Some(assignment) = assignment.filter(|_| self.is_new(span, true))
            && let Some(owner) = self.record(location, span, true)
        {
            self.claim(assignment, &owner);
        }
    }

    fn is_new(&mut self, span: Span, writes: bool) -> bool {
        !self.is_probing && self.frames.last_mut().is_some_and(|frame| frame.counted.insert((span, writes)))
    }

    /// Gives `owner` the accesses of an assignment, and of the calls in it, that nothing else has placed.
    fn claim(&mut self, assignment: Span, owner: &Executor) {
        let first = self.frames.last().map_or(0, |frame| frame.first_access);
        for access in self.accesses.iter_mut().skip(first).rev() {
            if !contains(
                assignment,
                access.path.get(self.path.len()).map_or(access.span, |&call| self.program[call].span),
            ) {
                break;
            }
            if access.executor == Executor::First {
                access.executor = owner.clone();
            }
        }
    }

    /// Returns the owner of the element, if it is or may be distributed.
    pub(super) fn record(&mut self, location: ArrayLocation, span: Span, writes: bool) -> Option<Executor> {
        let (array, subscripts) = match location {
            ArrayLocation::Elsewhere => return None,
            ArrayLocation::Anywhere(doubt) => {
                self.references.exposed.iter().for_each(|&array| self.record_any_element(array, doubt, span, writes));
                return Some(Executor::Any(doubt));
            }
            ArrayLocation::Within { array, subscripts, .. }
                if subscripts.len() == self.mapping.arrays[array].extents.len() =>
            {
                (array, subscripts)
            }
            ArrayLocation::Within { array, subscripts, bytes } => {
                let bytes = self.offset(array, &subscripts) + bytes;
                (array, self.split(array, &bytes, self.mapping.arrays[array].extents.len()))
            }
        };
        let shape = &self.mapping.arrays[array];
        let positions =
            shape.alignment.iter().map(|alignment: &AxisAlignment| alignment.position(&subscripts)).collect();
        self.push_access(array, subscripts, span, writes);
        Some(Executor::Owner { template: shape.template, positions })
    }

    /// An access that may happen any number of times, to any element.
    pub(super) fn record_any_element(&mut self, array: usize, doubt: UnknownCause, span: Span, writes: bool) {
        let subscripts = self.mapping.arrays[array].extents.iter().map(|_| self.symbols.unknown(doubt)).collect();
        self.state.guard.push(self.symbols.unknown_condition(doubt));
        self.push_access(array, subscripts, span, writes);
        self.state.guard.pop();
    }

    fn push_access(&mut self, array: usize, subscripts: Vec<Affine>, span: Span, writes: bool) {
        let Some(function) = self.frames.last().map(|frame| frame.function).filter(|_| !self.is_probing) else {
            return;
        };
        let guard =
            self.state.guard.iter().filter(|&condition| *condition != Condition::Constant(true)).cloned().collect();
        let (path, executor, loops) = (self.path.clone(), self.executor.clone(), self.loops.clone());
        self.accesses.push(ArrayAccess { path, function, span, array, writes, subscripts, executor, loops, guard });
    }
}
