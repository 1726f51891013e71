//! The places in the source that may read or write a distributed array. Both analyses count exactly these.

use std::collections::BTreeMap;

use super::mapping::Mapping;
use crate::diagnostic::Diagnostic;
use crate::flow::libc_callee;
use crate::front::Loaded;
use crate::ir::*;
use crate::mpi::{Computation, LibcEffects, libc_name};

/// An lvalue as it is written once, however often the IR repeats it.
#[derive(Debug)]
pub struct Reference {
    pub place: PlaceId,
    pub function: FunctionId,
    pub reads: bool,
    /// The whole assignment, if this is its target.
    pub assignment: Option<Span>,
}

#[derive(Debug, Default)]
pub struct References {
    pub by_span: BTreeMap<Span, Reference>,
    /// The arrays that a pointer may point into.
    pub exposed: Vec<usize>,
    pub warnings: Vec<Diagnostic>,
}

pub fn contains(outer: Span, inner: Span) -> bool {
    outer.unit == inner.unit && outer.first <= inner.first && inner.last <= outer.last
}

/// Whether a function's source is the user's, so that its accesses count.
pub fn is_users(program: &Program, function: FunctionId) -> bool {
    !matches!(program[function].body, Body::External) && !program.sources.is_system(program[function].span)
}

/// The name of the library function that a call names.
pub fn library_callee<'a>(program: &'a Program, call: &Call) -> Option<&'a str> {
    program
        .direct_callee(call)
        .filter(|&callee| !is_users(program, callee))
        .map(|callee| libc_name(&program[callee].name))
}

/// What a call to the C library does, if its accesses are counted element by element.
pub fn bulk(program: &Program, call: &Call) -> Option<Computation> {
    libc_callee(program, call)?
        .computes
        .filter(|it| matches!(it, Computation::Copy | Computation::Fill) && call.arguments.len() == 3)
}

pub fn frees(program: &Program, call: &Call) -> bool {
    libc_callee(program, call).is_some_and(LibcEffects::frees)
}

impl References {
    pub fn of(loaded: &Loaded, mapping: &Mapping) -> References {
        let program = &loaded.program;
        let is_exposed =
            |&array: &usize| mapping.arrays[array].is_pointer || program[mapping.arrays[array].variable].address_taken;
        let mut references =
            References { exposed: (0..mapping.arrays.len()).filter(is_exposed).collect(), ..References::default() };
        let parents = Parents::new(program);
        for (function, definition) in program.definitions().filter(|&(function, _)| is_users(program, function)) {
            for region in program.regions_in(definition.root) {
                let mut roots: Vec<DataNode> = program[region].expr().map(DataNode::from).into_iter().collect();
                for instruction in program[region].instructions().iter().map(|&id| &program[id]) {
                    roots.extend(instruction.inputs().into_iter().map(DataNode::from));
                    roots.extend(instruction.outputs().iter().copied().map(DataNode::from));
                    match &instruction.kind {
                        &InstructionKind::Assign { place, .. }
                            if references.may_be_distributed(program, mapping, place) =>
                        {
                            let statement = parents.statement(program, region).map(|statement| program[statement].span);
                            let declared = program.root_variable(place).map(|variable| program[variable].span);
                            if !statement
                                .zip(declared)
                                .is_some_and(|(statement, declared)| contains(statement, declared))
                            {
                                let reads = !is_plainly_assigned(loaded, place);
                                let target = Reference { place, function, reads, assignment: Some(instruction.span) };
                                references.by_span.insert(program[place].span, target);
                            }
                        }
                        InstructionKind::Call(call) => {
                            references.warnings.extend(uncounted(loaded, mapping, call, instruction.span))
                        }
                        _ => {}
                    }
                }
                for place in roots.into_iter().flat_map(|root| program.loads(root)) {
                    if references.may_be_distributed(program, mapping, place) {
                        let read = Reference { place, function, reads: true, assignment: None };
                        references.by_span.entry(program[place].span).or_insert(read);
                    }
                }
            }
        }
        references
    }

    pub fn within(&self, span: Span) -> impl Iterator<Item = &Reference> {
        let later = self.by_span.range(Span { last: 0, ..span }..);
        later.take_while(move |(one, _)| contains(span, **one)).map(|(_, reference)| reference)
    }

    fn may_be_distributed(&self, program: &Program, mapping: &Mapping, place: PlaceId) -> bool {
        match program.root_variable(place) {
            Some(variable) => mapping.array_of(variable).is_some_and(|array| !mapping.arrays[array].is_pointer),
            None => self.exposed.iter().any(|&array| {
                let mut element = program[mapping.arrays[array].variable].ty;
                if let Type::Pointer(target) = program.types[element] {
                    element = target;
                }
                while let Type::Array { element: inner, .. } = program.types[element] {
                    element = inner;
                }
                // No pointer is stored in an array of numbers.
                let holds_pointers = matches!(program.types[element], Type::Pointer(_) | Type::Record(_));
                holds_pointers || !matches!(program.types[program[place].ty], Type::Pointer(_))
            }),
        }
    }
}

/// Whether the operator after the place is `=`, and neither `+=` nor `++`.
fn is_plainly_assigned(loaded: &Loaded, place: PlaceId) -> bool {
    let span = loaded.program[place].span;
    (span.last + 1..).map(|index| token(loaded, span, index)).find(|&token| token != b")") == Some(b"=")
}

/// The text of a token of the span's translation unit.
pub fn token(loaded: &Loaded, span: Span, index: u32) -> &[u8] {
    &loaded.preprocessed(span.unit)[loaded.preprocessed_bytes(Span { first: index, last: index, ..span })]
}

/// A warning for a library function that is plainly given a distributed array.
fn uncounted(loaded: &Loaded, mapping: &Mapping, call: &Call, span: Span) -> Option<Diagnostic> {
    let program = &loaded.program;
    let name = library_callee(program, call).filter(|_| !frees(program, call) && bulk(program, call).is_none())?;
    let pointers =
        call.arguments.iter().filter(|&&argument| matches!(program.types[program[argument].ty], Type::Pointer(_)));
    let array = pointers.filter_map(|&pointer| mapping.array_of(program.variables_in(pointer).next()?)).next()?;
    let message = format!("what `{name}` reads and writes of `{}` is not counted", mapping.arrays[array].name);
    Some(Diagnostic::warning(message).at(loaded.position(span)))
}
