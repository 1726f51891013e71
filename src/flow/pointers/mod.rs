//! Whole-program points-to facts: turns the code that can run into constraints, and keeps their solution.
//!
//! A heap object is the call that allocates it. A small function that allocates gets its own copy of its constraints
//! at each call, so blocks from one `malloc` wrapper or constructor are told apart.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::footprint::{MemoryObjectId, ObjectPart, is_record};
use super::library::{Callee, constant, is_pointer};
use super::solver::{Instance, NodeId, PointerHolder, Solver, Through};
use crate::ir::*;

mod calls;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum MemoryObject {
    /// Memory of code without source.
    Outside,
    /// Memory of the listed libraries, the command line included.
    Library,
    Variable(VariableId, Instance),
    Heap(InstructionId, Instance),
    Function(FunctionId),
}

pub(super) const OUTSIDE: MemoryObjectId = 0;
const LIBRARY: MemoryObjectId = 1;

/// Pointers that are held in no particular place.
#[derive(Clone, Copy)]
pub(super) struct Pools {
    /// All that code without source can reach.
    pub escaped: NodeId,
    /// What the listed libraries own or keep.
    pub kept: NodeId,
    /// Addresses that became numbers, from which a pointer or a datatype can be made.
    pub exposed: NodeId,
    pub variadic: NodeId,
    /// Pointers that travel in messages and files.
    travelling: NodeId,
}

pub(super) struct Pointers {
    pub solver: Solver,
    pub objects: IndexSet<MemoryObject, FxBuildHasher>,
    pub pools: Pools,
    /// One node for each instance of the expression's function.
    pub values: FxHashMap<ExprId, Vec<NodeId>>,
    pub variables: FxHashMap<VariableId, Vec<MemoryObjectId>>,
    /// The functions that a call may run: those that it names or points to, and those that it hands to `qsort`.
    pub callees: FxHashMap<InstructionId, Vec<FunctionId>>,
    pub reachable: IndexSet<FunctionId, FxBuildHasher>,
    /// Functions that code without source, or MPI, may call.
    pub called_from_outside: FxHashSet<FunctionId>,
    /// A call to code of the program's own that is not at hand.
    pub missing_call: Option<(InstructionId, FunctionId)>,
}

/// Where a place is.
#[derive(Clone, Copy)]
enum PointerHome {
    In(PointerHolder),
    Behind(Option<NodeId>),
}

struct ConstraintBuilder<'a> {
    program: &'a Program,
    facts: Pointers,
    evaluated: FxHashMap<(ExprId, Instance), Option<NodeId>>,
    loads: FxHashMap<(NodeId, ObjectPart), NodeId>,
    addresses: FxHashMap<MemoryObjectId, NodeId>,
    insides: FxHashMap<NodeId, NodeId>,
    calls: calls::Calls,
}

impl Pointers {
    pub fn solve(program: &Program) -> Pointers {
        let mut solver = Solver::default();
        let [escaped, kept, exposed, variadic, travelling] = [(); 5].map(|()| solver.node());
        for (pool, object) in [(escaped, OUTSIDE), (kept, LIBRARY)] {
            solver.set_undivided(PointerHolder::Object(object), pool);
            solver.point(pool, object);
            solver.copy(pool, pool, true);
        }
        solver.through(escaped, Through::Load { part: ObjectPart::Any, into: escaped });
        solver.through(escaped, Through::Store { part: ObjectPart::Any, from: escaped });
        let facts = Pointers {
            solver,
            objects: [MemoryObject::Outside, MemoryObject::Library].into_iter().collect(),
            pools: Pools { escaped, kept, exposed, variadic, travelling },
            values: FxHashMap::default(),
            variables: FxHashMap::default(),
            callees: FxHashMap::default(),
            reachable: IndexSet::default(),
            called_from_outside: FxHashSet::default(),
            missing_call: None,
        };
        let (evaluated, loads, addresses, insides, calls) = Default::default();
        let mut builder = ConstraintBuilder { program, facts, evaluated, loads, addresses, insides, calls };
        // A missing file may have made a pointer of its own point to any global.
        let is_used = |id| program.places.values().any(|it| matches!(it.kind, PlaceKind::Variable(it) if it == id));
        for (id, variable) in program.variables.iter() {
            match &variable.storage {
                Storage::Static { initializer } => initializer.iter().for_each(|&it| builder.instruction(it, 0)),
                Storage::External => {
                    let home = PointerHome::In(builder.holder(id, 0));
                    let is_system = program.sources.is_system(variable.span);
                    builder.store(home, ObjectPart::Any, Some(if is_system { kept } else { escaped }));
                    let mut parts = Vec::new();
                    builder.parts(variable.ty, ObjectPart::Any, &mut parts);
                    if !is_system && !parts.is_empty() && !is_text(program, variable.ty) && is_used(id) {
                        builder.open_variables();
                    }
                }
                Storage::Automatic(_) | Storage::Literal(_) => {}
            }
        }
        builder.run();
        builder.facts
    }
}

impl ConstraintBuilder<'_> {
    fn object(&mut self, object: MemoryObject) -> MemoryObjectId {
        let (id, is_new) = self.facts.objects.insert_full(object);
        if let (MemoryObject::Variable(variable, _), true) = (object, is_new) {
            self.facts.variables.entry(variable).or_default().push(id as MemoryObjectId);
        }
        id as MemoryObjectId
    }

    fn holder(&mut self, id: VariableId, instance: Instance) -> PointerHolder {
        let variable = &self.program[id];
        let holder = match variable.storage {
            Storage::Automatic(_) if !variable.address_taken => PointerHolder::Local(id, instance),
            Storage::Automatic(_) => PointerHolder::Object(self.object(MemoryObject::Variable(id, instance))),
            _ => PointerHolder::Object(self.object(MemoryObject::Variable(id, 0))),
        };
        if matches!(self.program.types[variable.ty], Type::Pointer(_)) && !self.facts.solver.knows(holder) {
            let node = self.facts.solver.node();
            self.facts.solver.set_undivided(holder, node);
        }
        holder
    }

    fn address(&mut self, object: MemoryObjectId) -> NodeId {
        let solver = &mut self.facts.solver;
        *self.addresses.entry(object).or_insert_with(|| {
            let node = solver.node();
            solver.point(node, object);
            node
        })
    }

    fn inside(&mut self, pointer: Option<NodeId>) -> Option<NodeId> {
        let pointer = pointer?;
        if let Some(&known) = self.insides.get(&pointer) {
            return Some(known);
        }
        let node = self.facts.solver.node();
        self.facts.solver.copy(pointer, node, true);
        self.insides.extend([(pointer, node), (node, node)]);
        Some(node)
    }

    fn union(&mut self, nodes: impl IntoIterator<Item = Option<NodeId>>) -> Option<NodeId> {
        let nodes: Vec<NodeId> = nodes.into_iter().flatten().collect();
        if nodes.len() < 2 {
            return nodes.first().copied();
        }
        let all = self.facts.solver.node();
        nodes.into_iter().for_each(|node| self.facts.solver.copy(node, all, false));
        Some(all)
    }

    fn flow(&mut self, from: Option<NodeId>, to: NodeId) {
        if let Some(from) = from {
            self.facts.solver.copy(from, to, false);
        }
    }

    fn home(&mut self, place: PlaceId, instance: Instance) -> PointerHome {
        match self.program[place].kind {
            PlaceKind::Variable(variable) => PointerHome::In(self.holder(variable, instance)),
            PlaceKind::Deref(pointer) => PointerHome::Behind(self.value(pointer, instance)),
            PlaceKind::Field { base, .. } | PlaceKind::Element { base, .. } => self.home(base, instance),
        }
    }

    fn load(&mut self, home: PointerHome, part: ObjectPart) -> Option<NodeId> {
        let solver = &mut self.facts.solver;
        match home {
            PointerHome::In(holder) => Some(solver.cell(holder, part).1),
            PointerHome::Behind(pointer) => {
                let pointer = pointer?;
                Some(*self.loads.entry((pointer, part)).or_insert_with(|| {
                    let into = solver.node();
                    solver.through(pointer, Through::Load { part, into });
                    into
                }))
            }
        }
    }

    fn store(&mut self, home: PointerHome, part: ObjectPart, value: Option<NodeId>) {
        let solver = &mut self.facts.solver;
        match (home, value) {
            (PointerHome::In(holder), Some(from)) => {
                let (stored, _) = solver.cell(holder, part);
                solver.copy(from, stored, false);
            }
            (PointerHome::Behind(Some(pointer)), Some(from)) => solver.through(pointer, Through::Store { part, from }),
            _ => {}
        }
    }

    /// Pointers also travel as 8-byte integers, and byte by byte through hand-written copies.
    fn can_carry(&self, ty: TypeId) -> bool {
        matches!(self.program.types[ty], Type::Pointer(_) | Type::Int { bytes: 1 | 8 | 16, .. } | Type::Opaque { .. })
    }

    fn value(&mut self, expr: ExprId, instance: Instance) -> Option<NodeId> {
        if !self.can_carry(self.program[expr].ty) {
            return None;
        }
        if let Some(&known) = self.evaluated.get(&(expr, instance)) {
            return known;
        }
        let node = self.new_value(expr, instance);
        self.evaluated.insert((expr, instance), node);
        if let Some(node) = node.filter(|_| is_pointer(self.program, expr)) {
            self.facts.values.entry(expr).or_default().push(node);
        }
        node
    }

    fn new_value(&mut self, expr: ExprId, instance: Instance) -> Option<NodeId> {
        let program = self.program;
        let operands = match program[expr].kind {
            ExprKind::Int { .. } | ExprKind::Float(_) | ExprKind::Distance { .. } => return None,
            ExprKind::Function(function) => {
                let object = self.object(MemoryObject::Function(function));
                return Some(self.address(object));
            }
            ExprKind::Load(place) => {
                let home = self.home(place, instance);
                return self.load(home, ObjectPart::of(program, place));
            }
            ExprKind::Address(place) => {
                let start = match self.home(place, instance) {
                    PointerHome::In(PointerHolder::Object(object)) => Some(self.address(object)),
                    PointerHome::In(_) => None,
                    PointerHome::Behind(pointer) => pointer,
                };
                return if is_at_start(program, place) { start } else { self.inside(start) };
            }
            ExprKind::Convert(operand) => {
                let value = self.value(operand, instance);
                let is_made_from_pointer =
                    || program.nodes(operand).any(|it| matches!(it, DataNode::Expr(it) if is_pointer(program, it)));
                if !is_pointer(program, expr) || is_pointer(program, operand) || constant(program, operand).is_some() {
                    return value;
                }
                let is_plain_number =
                    program.loads(operand).any(|it| !matches!(program.types[program[it].ty], Type::Pointer(_)));
                let exposed = (is_plain_number || !is_made_from_pointer()).then_some(self.facts.pools.exposed);
                let either = self.union([value, exposed]);
                return self.inside(either);
            }
            ExprKind::Select { then, otherwise, .. } => {
                let arms = [then, otherwise].map(|arm| self.value(arm, instance));
                return self.union(arms);
            }
            ExprKind::Offset { pointer: operand, .. } | ExprKind::Unary(_, operand) => vec![operand],
            ExprKind::Binary(_, left, right) => vec![left, right],
            ExprKind::Unmodelled { ref operands, .. } => operands.clone(),
        };
        let operands: Vec<_> = operands.into_iter().map(|operand| self.value(operand, instance)).collect();
        let either = self.union(operands);
        self.inside(either)
    }

    /// The parts of a struct that can carry a pointer.
    fn parts(&self, ty: TypeId, part: ObjectPart, found: &mut Vec<ObjectPart>) {
        match self.program.types[ty] {
            Type::Array { element, .. } => self.parts(element, part, found),
            Type::Record(record) if self.program.types.records[record].is_union => found.push(ObjectPart::Any),
            Type::Record(record) => {
                for field in &self.program.types.records[record].fields {
                    self.parts(field.ty, ObjectPart::Field(field.offset as u32), found);
                }
            }
            _ if self.can_carry(ty) && !found.contains(&part) => found.push(part),
            _ => {}
        }
    }

    /// The pointers in a value, by part. A scalar is given the part `scalar`.
    fn contents(&mut self, expr: ExprId, instance: Instance, scalar: ObjectPart) -> Vec<(ObjectPart, Option<NodeId>)> {
        match self.program[expr].kind {
            _ if !is_record(self.program, self.program[expr].ty) => vec![(scalar, self.value(expr, instance))],
            ExprKind::Load(place) => {
                let home = self.home(place, instance);
                self.held(home, self.program[expr].ty, self.program.is_in_union(place))
            }
            _ => {
                let mut operands = Vec::new();
                self.program.each_operand(expr, |operand| operands.extend(as_expr(operand)));
                operands.into_iter().flat_map(|operand| self.contents(operand, instance, ObjectPart::Any)).collect()
            }
        }
    }

    fn held(&mut self, home: PointerHome, ty: TypeId, in_union: bool) -> Vec<(ObjectPart, Option<NodeId>)> {
        let mut parts = Vec::new();
        self.parts(ty, ObjectPart::Any, &mut parts);
        parts.into_iter().map(|part| (part, self.load(home, if in_union { ObjectPart::Any } else { part }))).collect()
    }

    fn assign(&mut self, place: PlaceId, instance: Instance, contents: Vec<(ObjectPart, Option<NodeId>)>) {
        let home = self.home(place, instance);
        let by_field = is_record(self.program, self.program[place].ty) && !self.program.is_in_union(place);
        for (part, value) in contents {
            self.store(home, if by_field { part } else { ObjectPart::of(self.program, place) }, value);
        }
    }

    /// Gives a node to every pointer below `root`, so that each can be asked about, and notes exposed addresses.
    fn visit(&mut self, root: DataNode, instance: Instance) {
        let program = self.program;
        for expr in program.nodes(root).filter_map(as_expr) {
            let exposed = match program[expr].kind {
                _ if is_pointer(program, expr) => {
                    self.value(expr, instance);
                    continue;
                }
                ExprKind::Convert(pointer)
                    if is_pointer(program, pointer) && program.types[program[expr].ty] != Type::Bool =>
                {
                    vec![pointer]
                }
                ExprKind::Distance { left, right, scale } if constant(program, scale) == Some(1) => vec![left, right],
                _ => continue,
            };
            for pointer in exposed {
                let value = self.value(pointer, instance);
                self.flow(value, self.facts.pools.exposed);
            }
        }
    }

    fn instruction(&mut self, id: InstructionId, instance: Instance) {
        let instruction = &self.program[id];
        instruction.inputs().into_iter().for_each(|input| self.visit(input.into(), instance));
        instruction.outputs().iter().for_each(|&output| self.visit(output.into(), instance));
        match &instruction.kind {
            InstructionKind::Declare { .. } | InstructionKind::Zero(_) | InstructionKind::VaStart { .. } => {}
            InstructionKind::Assign { place, value } => {
                let contents = self.contents(*value, instance, ObjectPart::Any);
                self.assign(*place, instance, contents);
            }
            InstructionKind::Call(call) => self.call(id, call, instance),
            InstructionKind::VaArg { result, .. } => {
                self.assign(*result, instance, vec![(ObjectPart::Any, Some(self.facts.pools.variadic))]);
            }
            InstructionKind::Asm { outputs, inputs, .. } => {
                let mut sources: Vec<_> = inputs.iter().map(|&input| self.value(input, instance)).collect();
                sources.extend(
                    sources.clone().into_iter().map(|input| self.load(PointerHome::Behind(input), ObjectPart::Any)),
                );
                for &output in outputs {
                    let home = self.home(output, instance);
                    sources.push(self.load(home, ObjectPart::Any));
                }
                let any = self.union(sources);
                let any = self.inside(any);
                outputs.iter().for_each(|&output| self.assign(output, instance, vec![(ObjectPart::Any, any)]));
            }
        }
    }

    fn body(&mut self, function: FunctionId, instance: Instance) {
        let Callee::Defined(definition) = Callee::of(self.program, function) else { return };
        for region in self.program.regions_in(definition.root).map(|region| &self.program[region]) {
            region.instructions().iter().for_each(|&instruction| self.instruction(instruction, instance));
            region.expr().into_iter().for_each(|expr| self.visit(expr.into(), instance));
            if let RegionKind::Return(Some(value)) = region.kind {
                for (part, value) in self.contents(value, instance, ObjectPart::Any) {
                    self.store(PointerHome::In(PointerHolder::Result(function, instance)), part, value);
                }
            }
        }
    }
}

/// A string or a list of them, as `optarg` and `environ` are, which programs declare for themselves.
fn is_text(program: &Program, ty: TypeId) -> bool {
    match program.types[ty] {
        Type::Pointer(inner) | Type::Array { element: inner, .. } => is_text(program, inner),
        Type::Int { bytes, .. } => bytes == 1,
        _ => false,
    }
}

fn as_expr(node: DataNode) -> Option<ExprId> {
    match node {
        DataNode::Expr(expr) => Some(expr),
        DataNode::Place(_) => None,
    }
}

/// Whether a place has the address of its variable, or the value of the pointer that leads to it.
fn is_at_start(program: &Program, place: PlaceId) -> bool {
    match program[place].kind {
        PlaceKind::Variable(_) | PlaceKind::Deref(_) => true,
        PlaceKind::Element { base, index, .. } => constant(program, index) == Some(0) && is_at_start(program, base),
        PlaceKind::Field { .. } => false,
    }
}
