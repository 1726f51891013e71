//! What a call without source does, in one vocabulary for the tables of MPI and of the C library.

use super::Actions;
use super::exits::{Ending, exit_status, library_ending};
use super::footprint::ObjectPart;
use crate::ir::{
    Body, Call, Definition, ExprId, ExprKind, Function, FunctionId, PlaceId, PlaceKind, Program, Storage, Type, TypeId,
};
use crate::mpi::{self, Kind, LibcArgument, LibcEffects, ParameterAccess, Role, Trait};

#[derive(Clone, Copy)]
pub enum Callee<'a> {
    Defined(&'a Definition),
    Mpi(&'static mpi::MpiFunction),
    /// Of the C library, BLAS or LAPACK.
    Libc(&'static LibcEffects),
    /// Of a library that no table lists. It cannot name anything of the program's.
    Unlisted,
    /// Of the program, but not in the files given, or not understood; or of MPI, but not in its table.
    Missing,
}

impl<'a> Callee<'a> {
    pub fn of(program: &'a Program, id: FunctionId) -> Callee<'a> {
        let function = &program[id];
        let is_system = program.sources.is_system(function.span);
        let listed = || {
            mpi::lookup(&function.name).map(Callee::Mpi).or_else(|| mpi::libc_effects(&function.name).map(Callee::Libc))
        };
        match &function.body {
            Body::Defined(definition) if is_system => listed().unwrap_or(Callee::Defined(definition)),
            Body::Defined(definition) => Callee::Defined(definition),
            Body::Opaque { .. } if !is_system => Callee::Missing,
            _ if mpi::is_unlisted(&function.name) => Callee::Missing,
            _ if let Some(routine) = Callee::numeric(program, id) => routine,
            _ if is_system => listed().unwrap_or(Callee::Unlisted),
            _ => listed().filter(|it| it.fits(program, function.ty)).unwrap_or(Callee::Missing),
        }
    }

    /// `None` unless it is a routine of BLAS or LAPACK. If the program replaces a part of those, as it may `xerbla`, any
    /// routine may call the program.
    fn numeric(program: &Program, id: FunctionId) -> Option<Callee<'a>> {
        let Type::Function { parameters, .. } = &program.types[program[id].ty] else { return None };
        let is_pointer = |&ty: &TypeId| matches!(program.types[ty], Type::Pointer(_));
        let are_pointers = || parameters.as_ref().map(|it| it.iter().map(is_pointer).collect());
        let known = mpi::numeric_effects(&program[id].name, are_pointers)?;
        let replaces =
            |it: &Function| !it.internal && !matches!(it.body, Body::External) && mpi::is_called_by_numerics(&it.name);
        Some(if program.functions.values().any(replaces) { Callee::Missing } else { Callee::Libc(known) })
    }

    /// Whether a prototype of the program's own can be that of the library's function, and not of a namesake.
    fn fits(self, program: &Program, ty: TypeId) -> bool {
        let (Callee::Libc(known), Type::Function { parameters: Some(parameters), .. }) = (self, &program.types[ty])
        else {
            return true;
        };
        known.pointers().all(|it| parameters.get(it).is_some_and(|&it| matches!(program.types[it], Type::Pointer(_))))
    }
}

/// Whether the program itself declares the function, and neither its files nor the tables say what it does.
pub fn is_left_out(program: &Program, function: FunctionId) -> bool {
    matches!((&program[function].body, Callee::of(program, function)), (Body::External, Callee::Missing))
}

/// The function of the C library that a call names.
pub fn libc_callee(program: &Program, call: &Call) -> Option<&'static LibcEffects> {
    match Callee::of(program, program.direct_callee(call)?) {
        Callee::Libc(known) => Some(known),
        _ => None,
    }
}

/// The MPI function that a call names.
pub fn mpi_callee(program: &Program, call: &Call) -> Option<&'static mpi::MpiFunction> {
    match Callee::of(program, program.direct_callee(call)?) {
        Callee::Mpi(known) => Some(known),
        _ => None,
    }
}

/// How far from its pointer a call reaches. Numbers name arguments by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TouchExtent {
    Unstated,
    /// `bytes` times the values of the arguments.
    Bytes {
        bytes: u64,
        times: [Option<usize>; 2],
    },
    Message {
        count: usize,
        datatype: usize,
    },
}

/// Memory that a library call reaches through one argument.
#[derive(Clone, Copy, Debug)]
pub struct Touch {
    pub argument: usize,
    pub reads: bool,
    pub writes: bool,
    pub extent: TouchExtent,
    /// Data laid out by displacements or by a datatype that may be derived, which can lead into other objects.
    pub is_derived: bool,
}

pub fn touches(program: &Program, callee: Callee, call: &Call) -> Vec<Touch> {
    let pointers = (0..call.arguments.len()).filter(|&position| is_pointer(program, call.arguments[position]));
    match callee {
        Callee::Mpi(known) => pointers.filter_map(|position| mpi_touch(program, known, call, position)).collect(),
        Callee::Libc(known) => pointers.filter_map(|position| libc_touch(program, known, call, position)).collect(),
        Callee::Defined(_) | Callee::Unlisted | Callee::Missing => Vec::new(),
    }
}

pub(super) fn is_pointer(program: &Program, expr: ExprId) -> bool {
    matches!(program.types[program[expr].ty], Type::Pointer(_))
}

pub fn constant(program: &Program, expr: ExprId) -> Option<i128> {
    match program[program.unconverted(expr)].kind {
        ExprKind::Int { value, .. } => Some(value),
        _ => None,
    }
}

/// The size of a predefined datatype that is named outright.
pub(super) fn predefined_bytes(program: &Program, datatype: ExprId) -> Option<u64> {
    Some(mpi::predefined_datatype(constant(program, datatype)? as i64)?.extent() as u64)
}

/// Whether the call may hand MPI a function other than MPI's own.
pub(super) fn registers_callback(program: &Program, known: &mpi::MpiFunction, call: &Call) -> bool {
    let mut arguments = known.parameters.iter().zip(&call.arguments);
    arguments
        .any(|(parameter, &value)| parameter.access == ParameterAccess::Callback && constant(program, value).is_none())
}

fn mpi_touch(program: &Program, known: &mpi::MpiFunction, call: &Call, argument: usize) -> Option<Touch> {
    let parameter = known.parameters.get(argument)?;
    let (reads, writes) = match parameter.access {
        ParameterAccess::Value if known.is(Trait::Frees) => (false, true),
        ParameterAccess::Value | ParameterAccess::Callback => return None,
        ParameterAccess::Read => (true, false),
        ParameterAccess::Write => (false, true),
        ParameterAccess::ReadWrite | ParameterAccess::Kept => (true, true),
    };
    let Type::Pointer(item) = program.types[program[call.arguments[argument]].ty] else { return None };
    let item_bytes = program.types.size(item).unwrap_or(1);
    let is_one_message = matches!(known.kind, Kind::Send(..) | Kind::Receive(_) | Kind::Sendrecv { .. })
        || matches!(known.kind, Kind::Collective(op, ..) if matches!(op, mpi::CollectiveOp::Broadcast | mpi::CollectiveOp::Allreduce | mpi::CollectiveOp::Reduce));
    let message = |buffer, count, datatype| {
        known.position(buffer).filter(|&position| position == argument && is_one_message)?;
        Some(TouchExtent::Message { count: known.position(count)?, datatype: known.position(datatype)? })
    };
    let extent = match parameter.length {
        mpi::ParameterLength::Fixed(items) if parameter.access != ParameterAccess::Value => {
            TouchExtent::Bytes { bytes: items * item_bytes, times: [None; 2] }
        }
        mpi::ParameterLength::Argument(count) => TouchExtent::Bytes { bytes: item_bytes, times: [Some(count), None] },
        _ => message(Role::SendBuffer, Role::SendCount, Role::SendType)
            .or_else(|| message(Role::ReceiveBuffer, Role::ReceiveCount, Role::ReceiveType))
            .unwrap_or(TouchExtent::Unstated),
    };
    let is_derived =
        |position: usize| call.arguments.get(position).is_none_or(|&it| predefined_bytes(program, it).is_none());
    let mut datatypes =
        (0..known.parameters.len()).filter(|&position| known.parameters[position].name.contains("type"));
    let has_displacements = known.parameters.iter().any(|it| it.name.ends_with("displs"));
    let is_derived = match extent {
        TouchExtent::Message { datatype, .. } => is_derived(datatype),
        TouchExtent::Unstated => program.types[item] == Type::Void && (has_displacements || datatypes.any(is_derived)),
        TouchExtent::Bytes { .. } => false,
    };
    Some(Touch { argument, reads, writes, extent, is_derived })
}

fn libc_touch(program: &Program, known: &LibcEffects, call: &Call, argument: usize) -> Option<Touch> {
    let format = known.format.filter(|&format| format < argument).and_then(|format| call.arguments.get(format));
    let may_store_count = format.is_some_and(|&format| literal(program, format).is_none_or(mpi::stores_count));
    let (reads, writes, reach) = match known.argument(argument) {
        LibcArgument::Value | LibcArgument::Callback => return None,
        LibcArgument::Read(reach) => (true, may_store_count, reach),
        LibcArgument::Write(reach) => (false, true, reach),
        LibcArgument::ReadWrite(reach) => (true, true, reach),
        LibcArgument::EndPointer | LibcArgument::NewPointer => (false, true, mpi::ByteReach::Bytes(8)),
        LibcArgument::Freed => (known.copies, true, mpi::ByteReach::Unstated),
        LibcArgument::Stream | LibcArgument::Kept | LibcArgument::List { .. } => (true, true, mpi::ByteReach::Unstated),
    };
    let extent = match reach {
        mpi::ByteReach::Unstated => TouchExtent::Unstated,
        mpi::ByteReach::Bytes(bytes) => TouchExtent::Bytes { bytes, times: [None; 2] },
        mpi::ByteReach::Argument(count) => TouchExtent::Bytes { bytes: 1, times: [Some(count), None] },
        mpi::ByteReach::Product(size, count) => TouchExtent::Bytes { bytes: 1, times: [Some(size), Some(count)] },
    };
    Some(Touch { argument, reads, writes, extent, is_derived: false })
}

/// The string literal that an expression is the address of, without its terminator.
pub(super) fn literal(program: &Program, expr: ExprId) -> Option<&[u8]> {
    let ExprKind::Address(place) = program[program.unconverted(expr)].kind else { return None };
    let PlaceKind::Variable(variable) = program[place].kind else { return None };
    match &program[variable].storage {
        Storage::Literal(bytes) => Some(bytes.strip_suffix(&[0]).unwrap_or(bytes)),
        _ => None,
    }
}

impl Touch {
    /// The field that the call is certain to stay within. Programs do send whole structs from their first field.
    pub fn part(&self, program: &Program, call: &Call) -> ObjectPart {
        self.part_given(program, call, |position| constant(program, *call.arguments.get(position)?))
    }

    /// The same, where more is known about the values of the arguments.
    pub fn part_given(&self, program: &Program, call: &Call, value: impl Fn(usize) -> Option<i128>) -> ObjectPart {
        let ExprKind::Address(place) = program[program.unconverted(call.arguments[self.argument])].kind else {
            return ObjectPart::Any;
        };
        let bytes = match self.extent {
            TouchExtent::Unstated => None,
            TouchExtent::Bytes { bytes, times } => {
                times.iter().flatten().try_fold(bytes as i128, |total, &it| total.checked_mul(value(it)?))
            }
            TouchExtent::Message { count, datatype } => {
                let item = call.arguments.get(datatype).and_then(|&it| predefined_bytes(program, it));
                item.and_then(|item| value(count)?.checked_mul(item.into()))
            }
        };
        if bytes.is_some_and(|bytes| bytes <= room(program, place)) {
            ObjectPart::of(program, place)
        } else {
            ObjectPart::Any
        }
    }
}

/// How many bytes from the start of a place on are certain to lie in the same field.
fn room(program: &Program, place: PlaceId) -> i128 {
    let size = program.types.size(program[place].ty).map_or(0, i128::from);
    let PlaceKind::Element { base, index, .. } = program[place].kind else { return size };
    constant(program, index).map_or(size, |index| room(program, base) - index * size)
}

/// What a call to a function without source does besides touching memory.
pub(super) fn actions(program: &Program, function: FunctionId, call: &Call) -> Actions {
    match Callee::of(program, function) {
        Callee::Defined(_) => Actions::NONE,
        Callee::Unlisted | Callee::Missing => Actions::UNKNOWN,
        Callee::Mpi(known) => mpi_actions(known),
        Callee::Libc(known) if known.jumps => Actions::EXIT,
        Callee::Libc(_) if let Some(ending) = library_ending(program, function, exit_status(program, call)) => {
            if ending == Ending::Exit { Actions::EXIT } else { Actions::FAIL }
        }
        Callee::Libc(known) => {
            Actions::IO.when(known.input || known.output)
                | Actions::CLOCK.when(known.reads_clock)
                | Actions::THREADS.when(known.locks)
                | Actions::STATE.when(known.state.is_some())
        }
    }
}

fn mpi_actions(known: &mpi::MpiFunction) -> Actions {
    match known.kind {
        Kind::Send(..) => Actions::SEND,
        Kind::Receive(_) | Kind::MatchedReceive(_) | Kind::Probe { .. } => Actions::RECEIVE,
        Kind::Sendrecv { .. } => Actions::SEND | Actions::RECEIVE,
        Kind::Wait(_) | Kind::Test(_) => Actions::COMPLETION,
        Kind::Collective(..) | Kind::Neighbour(..) => Actions::COLLECTIVE,
        Kind::Abort => Actions::FAIL,
        Kind::File => Actions::IO | Actions::OTHER_MPI,
        Kind::Local if known.is(Trait::Clock) => Actions::CLOCK,
        Kind::Local => Actions::OTHER_MPI
            .when(known.is(Trait::Ordered) || known.parameters.iter().any(|it| it.access == ParameterAccess::Kept)),
        _ => Actions::OTHER_MPI,
    }
}
