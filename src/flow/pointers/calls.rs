//! The constraints of calls, which also find the call graph and the functions that can run.

use rustc_hash::{FxHashMap, FxHashSet};

use super::super::footprint::ObjectPart;
use super::super::library::{Callee, constant, predefined_bytes, registers_callback, touches};
use super::super::solver::{Instance, NodeId, PointerHolder, Through};
use super::{ConstraintBuilder, MemoryObject, PointerHome};
use crate::ir::*;
use crate::mpi::{self, LibcArgument, LibcEffects, LibcResult, ParameterAccess};

/// A function is copied for each call only if it has at most this many instructions, with the copies that it needs.
const COPIED_SIZE: usize = 300;
/// The instructions of all copies together. Past it, calls share one instance.
const COPY_BUDGET: usize = 150_000;

/// Who calls through a pointer.
#[derive(Clone, Copy)]
enum Caller {
    Program(InstructionId, Instance),
    /// A library function that hands these pointers to its callback.
    Library(InstructionId, Option<NodeId>),
    Outside,
}

#[derive(Default)]
pub(super) struct Calls {
    callers: Vec<Caller>,
    connected: FxHashSet<(usize, FunctionId)>,
    unbuilt: Vec<(FunctionId, Instance)>,
    shared: FxHashSet<FunctionId>,
    /// `None` for a function that is not copied.
    copied_sizes: FxHashMap<FunctionId, Option<usize>>,
    copied_instructions: usize,
    instances: Instance,
}

impl ConstraintBuilder<'_> {
    pub(super) fn run(&mut self) {
        let program = self.program;
        self.call_through(Some(self.facts.pools.escaped), Caller::Outside);
        for &function in program.constructors.iter().chain(&program.main) {
            self.enter(function, Some(self.facts.pools.kept));
        }
        if program.main.is_none() {
            self.open_to_missing_code();
        }
        loop {
            if let Some((function, instance)) = self.calls.unbuilt.pop() {
                self.body(function, instance);
                continue;
            }
            let Some((number, object)) = self.facts.solver.next_callee() else { return };
            match (self.facts.objects[object as usize], self.calls.callers[number]) {
                (MemoryObject::Function(function), caller) if self.calls.connected.insert((number, function)) => {
                    self.connect(caller, function);
                }
                (MemoryObject::Outside, Caller::Program(id, instance)) => self.call_unknown(id, instance),
                _ => {}
            }
        }
    }

    /// Code that is not at hand can name all that has external linkage.
    fn open_to_missing_code(&mut self) {
        let program = self.program;
        let functions = program
            .functions
            .iter()
            .filter(|(_, it)| it.definition().is_some() && !it.internal && !program.sources.is_system(it.span));
        for (id, _) in functions.filter(|&(id, _)| Some(id) != program.main) {
            self.let_escape(MemoryObject::Function(id));
        }
        self.open_variables();
    }

    pub(super) fn open_variables(&mut self) {
        let program = self.program;
        let is_visible = |variable: &Variable| {
            matches!(variable.storage, Storage::Static { .. } | Storage::External) && !variable.internal
        };
        for (id, _) in program.variables.iter().filter(|(_, it)| is_visible(it) && !program.sources.is_system(it.span))
        {
            self.let_escape(MemoryObject::Variable(id, 0));
        }
    }

    fn let_escape(&mut self, object: MemoryObject) {
        let object = self.object(object);
        self.facts.solver.point(self.facts.pools.escaped, object);
    }

    /// A function whose text was not understood can also name what is private to its file.
    fn open_unit(&mut self, unit: u32) {
        let program = self.program;
        let is_here = |span: Span| span.unit == unit && !program.sources.is_system(span);
        let functions = program.definitions().filter(|&(id, _)| is_here(program[id].span) && Some(id) != program.main);
        let variables =
            program.variables.iter().filter(|(_, it)| is_here(it.span) && matches!(it.storage, Storage::Static { .. }));
        for object in functions
            .map(|(id, _)| MemoryObject::Function(id))
            .chain(variables.map(|(id, _)| MemoryObject::Variable(id, 0)))
        {
            self.let_escape(object);
        }
    }

    fn call_through(&mut self, pointer: Option<NodeId>, caller: Caller) {
        if let Some(pointer) = pointer {
            self.calls.callers.push(caller);
            self.facts.solver.through(pointer, Through::Call(self.calls.callers.len() - 1));
        }
    }

    pub(super) fn call(&mut self, id: InstructionId, call: &Call, instance: Instance) {
        match self.program.direct_callee(call) {
            Some(function) => self.connect(Caller::Program(id, instance), function),
            None => {
                let pointer = self.value(call.callee, instance);
                self.call_through(pointer, Caller::Program(id, instance));
            }
        }
    }

    fn shared_instance(&mut self, function: FunctionId) -> Instance {
        self.facts.reachable.insert(function);
        if self.calls.shared.insert(function) {
            self.calls.unbuilt.push((function, 0));
        }
        0
    }

    /// Runs a function with every parameter holding `pointers`.
    fn enter(&mut self, function: FunctionId, pointers: Option<NodeId>) {
        let Callee::Defined(definition) = Callee::of(self.program, function) else { return };
        self.shared_instance(function);
        for &parameter in &definition.parameters {
            if matches!(self.program.types[self.program[parameter].ty], Type::Int { .. } | Type::Float { .. }) {
                continue;
            }
            let home = PointerHome::In(self.holder(parameter, 0));
            self.store(home, ObjectPart::Any, pointers);
        }
    }

    fn connect(&mut self, caller: Caller, function: FunctionId) {
        if let Caller::Program(id, _) | Caller::Library(id, _) = caller {
            let callees = self.facts.callees.entry(id).or_default();
            if !callees.contains(&function) {
                callees.push(function);
            }
        }
        let (id, instance) = match caller {
            Caller::Program(id, instance) => (id, instance),
            Caller::Library(_, pointers) => return self.enter(function, pointers),
            Caller::Outside => {
                self.facts.called_from_outside.insert(function);
                self.enter(function, Some(self.facts.pools.escaped));
                let result = self.load(PointerHome::In(PointerHolder::Result(function, 0)), ObjectPart::Any);
                return self.flow(result, self.facts.pools.escaped);
            }
        };
        let Some(call) = self.program[id].call() else { return };
        match Callee::of(self.program, function) {
            Callee::Defined(definition) => self.call_defined(call, instance, function, definition),
            Callee::Mpi(known) => self.call_mpi(id, call, instance, known),
            Callee::Libc(known) => self.call_libc(id, call, instance, known),
            Callee::Unlisted => self.call_unknown(id, instance),
            Callee::Missing => {
                if self.facts.missing_call.is_none() {
                    self.facts.missing_call = Some((id, function));
                    self.open_to_missing_code();
                }
                if matches!(self.program[function].body, Body::Opaque { .. }) {
                    self.open_unit(self.program[function].span.unit);
                }
                self.call_unknown(id, instance);
            }
        }
    }

    fn copied_size(&mut self, function: FunctionId) -> Option<usize> {
        if let Some(&known) = self.calls.copied_sizes.get(&function) {
            return known;
        }
        let program = self.program;
        let Callee::Defined(definition) = Callee::of(program, function) else { return None };
        let mut size = program.instructions_in(definition.root).count() + 1;
        // Until it is known, a recursive call finds that the function is not copied.
        self.calls.copied_sizes.insert(function, None);
        if size > COPIED_SIZE {
            return None;
        }
        let mut allocates = false;
        for callee in program.calls_in(definition.root).filter_map(|(_, call)| program.direct_callee(call)) {
            let inner = self.copied_size(callee);
            size += inner.unwrap_or(0);
            allocates |= match Callee::of(program, callee) {
                Callee::Libc(known) => {
                    (known.result == LibcResult::New && !known.output) || known.argument(0) == LibcArgument::NewPointer
                }
                Callee::Mpi(known) => known.is(mpi::Trait::Allocates),
                _ => inner.is_some(),
            };
        }
        let size = (allocates && size <= COPIED_SIZE).then_some(size);
        self.calls.copied_sizes.insert(function, size);
        size
    }

    fn call_defined(&mut self, call: &Call, caller: Instance, function: FunctionId, definition: &Definition) {
        let size = self.program.direct_callee(call).and_then(|function| self.copied_size(function));
        let is_recursive =
            || self.program.calls_in(definition.root).any(|(_, it)| self.program.direct_callee(it) == Some(function));
        let instance = if size.is_some() && self.calls.copied_instructions < COPY_BUDGET && !is_recursive() {
            self.calls.copied_instructions += self.program.instructions_in(definition.root).count() + 1;
            self.calls.instances += 1;
            self.calls.unbuilt.push((function, self.calls.instances));
            self.facts.reachable.insert(function);
            self.calls.instances
        } else {
            self.shared_instance(function)
        };
        for (position, &argument) in call.arguments.iter().enumerate() {
            for (part, value) in self.contents(argument, caller, ObjectPart::Any) {
                match definition.parameters.get(position) {
                    Some(&parameter) => {
                        let home = PointerHome::In(self.holder(parameter, instance));
                        self.store(home, part, value);
                    }
                    None => self.flow(value, self.facts.pools.variadic),
                }
            }
        }
        if let Some(result) = call.result {
            let contents =
                self.held(PointerHome::In(PointerHolder::Result(function, instance)), self.program[result].ty, false);
            self.assign(result, caller, contents);
        }
    }

    fn call_unknown(&mut self, id: InstructionId, instance: Instance) {
        let Some(call) = self.program[id].call() else { return };
        for &argument in &call.arguments {
            for (_, value) in self.contents(argument, instance, ObjectPart::Any) {
                self.flow(value, self.facts.pools.escaped);
            }
        }
        self.give_result(call, instance, Some(self.facts.pools.escaped));
    }

    fn give_result(&mut self, call: &Call, instance: Instance, value: Option<NodeId>) {
        let is_number = |&place: &PlaceId| {
            matches!(self.program.types[self.program[place].ty], Type::Int { .. } | Type::Float { .. })
        };
        if let Some(result) = call.result.filter(|place| !is_number(place)) {
            self.assign(result, instance, vec![(ObjectPart::Any, value)]);
        }
    }

    fn new_memory(&mut self, id: InstructionId, instance: Instance) -> Option<NodeId> {
        let object = self.object(MemoryObject::Heap(id, instance));
        Some(self.address(object))
    }

    fn carry(&mut self, buffer: Option<NodeId>, reads: bool, writes: bool, pool: NodeId) {
        if reads {
            let held = self.load(PointerHome::Behind(buffer), ObjectPart::Any);
            self.flow(held, pool);
        }
        if writes {
            self.store(PointerHome::Behind(buffer), ObjectPart::Any, Some(pool));
        }
    }

    fn call_mpi(&mut self, id: InstructionId, call: &Call, instance: Instance, known: &'static mpi::MpiFunction) {
        let pools = self.facts.pools;
        let arguments: Vec<_> = call.arguments.iter().map(|&argument| self.value(argument, instance)).collect();
        for (parameter, &value) in known.parameters.iter().zip(&arguments) {
            match (parameter.access, parameter.name) {
                (ParameterAccess::Callback, _) => self.flow(value, pools.escaped),
                (ParameterAccess::Kept, name) => {
                    self.flow(value, pools.kept);
                    // A callback is handed what MPI keeps, and may give it something else to keep.
                    if registers_callback(self.program, known, call) {
                        self.flow(Some(pools.kept), pools.escaped);
                        self.flow(Some(pools.escaped), pools.kept);
                    }
                    self.carry(value, name == "base", name == "base", pools.travelling);
                }
                (ParameterAccess::Value, "location") => self.flow(value, pools.exposed),
                (_, "baseptr") if known.is(mpi::Trait::Allocates) => {
                    let memory = self.new_memory(id, instance);
                    self.store(PointerHome::Behind(value), ObjectPart::Any, memory);
                }
                (ParameterAccess::Write, "baseptr" | "buffer_addr" | "attribute_val") => {
                    self.carry(value, false, true, pools.kept)
                }
                _ => {}
            }
        }
        // Elements of 2 or 4 bytes, and floating-point numbers, are not how a pointer is sent.
        let is_numeric = |datatype: ExprId| {
            let name = constant(self.program, datatype).and_then(|value| mpi::handle_name(value as i64));
            matches!(predefined_bytes(self.program, datatype), Some(2 | 4))
                || name.is_some_and(|name| name.contains("DOUBLE"))
        };
        let mut datatypes = known.parameters.iter().zip(&call.arguments).filter(|(it, _)| it.name.contains("type"));
        if datatypes.any(|(_, &datatype)| !is_numeric(datatype)) {
            for touch in touches(self.program, Callee::Mpi(known), call) {
                let name = known.parameters[touch.argument].name;
                if name.contains("buf") || name.ends_with("_addr") {
                    self.carry(arguments[touch.argument], touch.reads, touch.writes, pools.travelling);
                }
            }
        }
    }

    fn call_libc(&mut self, id: InstructionId, call: &Call, instance: Instance, known: &'static LibcEffects) {
        let pools = self.facts.pools;
        let arguments: Vec<_> = call.arguments.iter().map(|&argument| self.value(argument, instance)).collect();
        let result = match known.result {
            LibcResult::Value | LibcResult::Never => None,
            LibcResult::New => self.new_memory(id, instance),
            LibcResult::Static => Some(pools.kept),
            // Given a null pointer, `getcwd` allocates.
            LibcResult::Into(position)
                if call.arguments.get(position).is_some_and(|&it| constant(self.program, it).is_some()) =>
            {
                self.new_memory(id, instance)
            }
            LibcResult::Into(position) => self.inside(arguments.get(position).copied().flatten()),
        };
        self.give_result(call, instance, result);
        let (mut sources, mut targets) = (Vec::new(), Vec::new());
        for (position, &value) in arguments.iter().enumerate() {
            match known.argument(position) {
                LibcArgument::Read(mpi::ByteReach::Unstated) | LibcArgument::Write(mpi::ByteReach::Unstated) => {}
                LibcArgument::Read(_) => sources.push(value),
                LibcArgument::Write(_) => targets.push(value),
                LibcArgument::Freed => {
                    // What was stored in a block before it moved has no other writer than those of the old block.
                    self.give_result(call, instance, value);
                    sources.push(value);
                    targets.push(result);
                }
                LibcArgument::Callback => {
                    let others = self.union(arguments.iter().copied().filter(|&other| other != value));
                    let pointers = self.inside(others);
                    self.call_through(value, Caller::Library(id, pointers));
                }
                LibcArgument::Kept => {
                    self.flow(value, pools.kept);
                    self.carry(value, true, true, pools.kept);
                }
                LibcArgument::EndPointer => {
                    let end = self.inside(arguments[0]);
                    self.store(PointerHome::Behind(value), ObjectPart::Any, end);
                }
                LibcArgument::NewPointer => {
                    let memory = self.new_memory(id, instance);
                    self.store(PointerHome::Behind(value), ObjectPart::Any, memory);
                }
                LibcArgument::Value | LibcArgument::ReadWrite(_) | LibcArgument::Stream | LibcArgument::List { .. } => {
                }
            }
        }
        if known.copies || known.input || known.output {
            let between = if known.copies { self.facts.solver.node() } else { pools.travelling };
            sources.into_iter().for_each(|source| self.carry(source, true, false, between));
            targets.into_iter().for_each(|target| self.carry(target, false, true, between));
        }
    }
}
