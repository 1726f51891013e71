//! What a piece of code reads and writes in memory that pointers can reach, told apart by type and by member.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::Lowerer;
use super::order::{LoweringMark, slice};
use crate::ir::*;
use crate::mpi::{self, LibcArgument, LibcResult};

/// C lets only types of one class share an object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum AliasClass {
    Any,
    Integer(u8),
    Floating(u8),
    Pointer,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct TypedAccess {
    class: AliasClass,
    /// The member of a struct that it is.
    member: Option<Name>,
    /// It names its variable.
    is_direct: bool,
}

const ANYTHING: TypedAccess = TypedAccess { class: AliasClass::Any, member: None, is_direct: false };

impl TypedAccess {
    /// Two that name their variables are left to be compared by those.
    fn may_meet(&self, other: &TypedAccess, trusts_types: bool) -> bool {
        let types_differ = self.class != other.class && self.class != AliasClass::Any && other.class != AliasClass::Any;
        let members_differ = self.member.is_some() && other.member.is_some() && self.member != other.member;
        !(self.is_direct && other.is_direct || trusts_types && (types_differ || members_differ))
    }
}

#[derive(Clone, Default)]
pub struct TypedAccesses {
    read: FxHashSet<TypedAccess>,
    written: FxHashSet<TypedAccess>,
}

impl TypedAccesses {
    /// Those of code without source.
    pub fn any() -> TypedAccesses {
        TypedAccesses { read: FxHashSet::from_iter([ANYTHING]), written: FxHashSet::from_iter([ANYTHING]) }
    }

    pub fn add(&mut self, other: &TypedAccesses) {
        self.read.extend(other.read.iter().cloned());
        self.written.extend(other.written.iter().cloned());
    }

    pub fn may_disturb(&self, other: &TypedAccesses, trusts_types: bool) -> bool {
        let touched = || other.read.iter().chain(&other.written);
        self.written.iter().any(|write| touched().any(|access| write.may_meet(access, trusts_types)))
    }
}

/// What an address is counted from.
enum Base {
    Variable(VariableId),
    /// The pointer that this variable holds.
    HeldBy(VariableId),
    Constant,
    Unknown,
}

fn base_of_place(program: &Program, place: PlaceId) -> Base {
    match program[place].kind {
        PlaceKind::Variable(variable) => Base::Variable(variable),
        PlaceKind::Deref(pointer) => base_of_pointer(program, pointer),
        PlaceKind::Field { base, .. } | PlaceKind::Element { base, .. } => base_of_place(program, base),
    }
}

fn base_of_pointer(program: &Program, pointer: ExprId) -> Base {
    match program[program.unconverted(pointer)].kind {
        ExprKind::Int { .. } | ExprKind::Function(_) => Base::Constant,
        ExprKind::Offset { pointer, .. } => base_of_pointer(program, pointer),
        ExprKind::Address(place) => base_of_place(program, place),
        ExprKind::Load(place) => match program[place].kind {
            PlaceKind::Variable(variable) => Base::HeldBy(variable),
            _ => Base::Unknown,
        },
        _ => Base::Unknown,
    }
}

fn class_of(program: &Program, ty: TypeId) -> AliasClass {
    match program.types[ty] {
        Type::Int { bytes: bytes @ 2.., .. } => AliasClass::Integer(bytes),
        Type::Float { bytes } => AliasClass::Floating(bytes),
        Type::Pointer(_) => AliasClass::Pointer,
        Type::Array { element, .. } => class_of(program, element),
        _ => AliasClass::Any,
    }
}

fn access_to(program: &Program, place: PlaceId) -> TypedAccess {
    let mut parts = std::iter::successors(Some(place), |&part| match program[part].kind {
        PlaceKind::Field { base, .. } | PlaceKind::Element { base, .. } => Some(base),
        _ => None,
    })
    .filter_map(|part| match program[part].kind {
        PlaceKind::Field { record, index, .. } => Some((&program.types.records[record], index)),
        _ => None,
    });
    let is_direct = program.root_variable(place).is_some();
    if parts.clone().any(|(record, _)| record.is_union) {
        return TypedAccess { is_direct, ..ANYTHING };
    }
    let is_whole = matches!(program.types[program[place].ty], Type::Record(_));
    let member = parts.next().filter(|_| !is_whole).and_then(|(record, index)| record.fields.get(index)?.name.clone());
    TypedAccess { class: class_of(program, program[place].ty), member, is_direct }
}

impl Lowerer<'_> {
    /// The locals of a function that point only to memory which this call of it has allocated.
    fn fresh_pointers(&self, function: FunctionId, body: &Range<LoweringMark>) -> FxHashSet<VariableId> {
        let program = &self.program;
        let locals = program[function].definition().into_iter().flat_map(|it| &it.locals).copied();
        let mut fresh: FxHashSet<VariableId> = locals.filter(|&it| !program[it].address_taken).collect();
        loop {
            let count = fresh.len();
            for instruction in slice(&program.instructions, body.start.instructions..body.end.instructions) {
                let is_fresh = match &instruction.kind {
                    InstructionKind::Assign { value, .. } => match base_of_pointer(program, *value) {
                        Base::HeldBy(variable) => fresh.contains(&variable),
                        base => matches!(base, Base::Constant),
                    },
                    InstructionKind::Call(call) => (program.direct_callee(call))
                        .filter(|&callee| self.is_library(callee))
                        .and_then(|callee| mpi::libc_effects(&program[callee].name))
                        .is_some_and(|effects| effects.result == LibcResult::New),
                    _ => false,
                };
                for &place in instruction.outputs().iter().filter(|_| !is_fresh) {
                    program.root_variable(place).map(|variable| fresh.remove(&variable));
                }
            }
            if fresh.len() == count {
                return fresh;
            }
        }
    }

    /// Whether a function is known by its arguments, not by its body.
    pub(super) fn is_library(&self, function: FunctionId) -> bool {
        let function = &self.program[function];
        let is_listed = || matches!(function.body, Body::External) && mpi::libc_effects(&function.name).is_some();
        self.is_system(function.span) || is_listed()
    }

    /// Without those of the program's functions that it calls. If the code is the body of `owner`, what only that
    /// call can reach is left out.
    pub(super) fn accesses(&self, code: &Range<LoweringMark>, owner: Option<FunctionId>) -> TypedAccesses {
        let (program, mut found) = (&self.program, TypedAccesses::default());
        let fresh = owner.map(|owner| self.fresh_pointers(owner, code)).unwrap_or_default();
        let is_shared = |base: Base| match base {
            Base::Variable(variable) => {
                let variable = &program[variable];
                let is_hidden = match variable.storage {
                    Storage::Automatic(_) => owner.is_some(),
                    Storage::Literal(_) => true,
                    _ => false,
                };
                variable.address_taken && !variable.qualifiers.constant && !is_hidden
            }
            Base::HeldBy(variable) => !fresh.contains(&variable),
            Base::Constant => false,
            Base::Unknown => true,
        };
        let shared = |place: PlaceId| is_shared(base_of_place(program, place)).then(|| access_to(program, place));
        for expr in slice(&program.exprs, code.start.exprs..code.end.exprs) {
            if let ExprKind::Load(place) = expr.kind {
                found.read.extend(shared(place));
            }
        }
        for instruction in slice(&program.instructions, code.start.instructions..code.end.instructions) {
            found.written.extend(instruction.outputs().iter().filter_map(|&place| shared(place)));
            if matches!(instruction.kind, InstructionKind::Asm { clobbers_memory: true, .. }) {
                found.add(&TypedAccesses::any());
            }
            let Some(call) = instruction.call() else { continue };
            let Some(callee) = program.direct_callee(call).filter(|&it| self.is_library(it)) else { continue };
            let (name, effects) = (&program[callee].name, mpi::libc_effects(&program[callee].name));
            for (position, &argument) in call.arguments.iter().enumerate() {
                let Type::Pointer(target) = program.types[program[program.unconverted(argument)].ty] else { continue };
                let writes = match effects.map(|effects| effects.argument(position)) {
                    Some(LibcArgument::Value | LibcArgument::Stream | LibcArgument::Freed) => continue,
                    Some(LibcArgument::Read(_) | LibcArgument::List { writes: false }) => false,
                    Some(_) => true,
                    None => match mpi::lookup(name).and_then(|it| it.parameters.get(position)).map(|it| it.access) {
                        Some(mpi::ParameterAccess::Value) => continue,
                        access => access != Some(mpi::ParameterAccess::Read),
                    },
                };
                if is_shared(base_of_pointer(program, argument)) {
                    let access = TypedAccess { class: class_of(program, target), ..ANYTHING };
                    if writes { &mut found.written } else { &mut found.read }.insert(access);
                }
            }
        }
        found
    }
}
