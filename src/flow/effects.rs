//! What instructions, regions and functions read, write and do.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Flow;
use super::footprint::{Footprint, MemoryObjectId, ObjectPart, Objects};
use super::library::{self, Callee};
use super::solver::NodeId;
use super::threads::{DirectiveThreading, starts_threads};
use crate::ir::*;
use crate::mpi::{self, LibcArgument, Role};

/// A use that repeats one of the last so many of its instruction is left out.
const RECENT_USES: usize = 16;

/// What code may do besides reading and writing the program's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Actions(u16);

impl Actions {
    pub const NONE: Actions = Actions(0);
    /// It runs a loop, or recurses.
    pub const LOOP: Actions = Actions(1);
    pub const SEND: Actions = Actions(1 << 1);
    /// Probes too.
    pub const RECEIVE: Actions = Actions(1 << 2);
    pub const COLLECTIVE: Actions = Actions(1 << 3);
    /// A wait or a test.
    pub const COMPLETION: Actions = Actions(1 << 4);
    /// Any other MPI call that is more than a query.
    pub const OTHER_MPI: Actions = Actions(1 << 5);
    /// Input or output, other than on the way to a failure.
    pub const IO: Actions = Actions(1 << 6);
    pub const CLOCK: Actions = Actions(1 << 7);
    /// It uses hidden state of the C library, as `rand` does.
    pub const STATE: Actions = Actions(1 << 8);
    /// It may end the program in good order, or leave by `longjmp`.
    pub const EXIT: Actions = Actions(1 << 9);
    /// It may end the program with an error.
    pub const FAIL: Actions = Actions(1 << 10);
    /// It may synchronise with other threads: an OpenMP construct, or a volatile or atomic access.
    pub const THREADS: Actions = Actions(1 << 11);
    /// It runs code without source, which may do anything.
    pub const UNKNOWN: Actions = Actions(1 << 12);
    /// It uses `errno`, or sets it to something that may be read before the next message.
    pub const ERRNO: Actions = Actions(1 << 13);

    pub fn any(self, others: Actions) -> bool {
        self.0 & others.0 != 0
    }

    pub fn when(self, condition: bool) -> Actions {
        if condition { self } else { Actions::NONE }
    }

    pub fn without(self, others: Actions) -> Actions {
        Actions(self.0 & !others.0)
    }
}

impl std::ops::BitOr for Actions {
    type Output = Actions;

    fn bitor(self, other: Actions) -> Actions {
        Actions(self.0 | other.0)
    }
}

/// A wait or a test does not list the buffers that it completes: the call that posts them does.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    pub reads: Footprint,
    pub writes: Footprint,
    pub actions: Actions,
}

/// How an access finds its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum WayToMemory {
    Variable(VariableId),
    Pointer(ExprId),
    Pool(NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct MemoryUse {
    pub way: WayToMemory,
    pub part: ObjectPart,
    pub writes: bool,
}

pub(super) fn way_to(program: &Program, place: PlaceId) -> WayToMemory {
    match program[place].kind {
        PlaceKind::Variable(variable) => WayToMemory::Variable(variable),
        PlaceKind::Deref(pointer) => WayToMemory::Pointer(pointer),
        PlaceKind::Field { base, .. } | PlaceKind::Element { base, .. } => way_to(program, base),
    }
}

/// What an instruction itself accesses and does.
pub(super) type DirectUses = (Rc<[MemoryUse]>, Actions);

/// Effects as they are gathered.
#[derive(Default)]
struct Gathered {
    uses: FxHashSet<MemoryUse>,
    callees: FxHashSet<FunctionId>,
    /// Callees on the way to a failure, whose output does not count.
    failing_callees: FxHashSet<FunctionId>,
    actions: Actions,
}

impl Flow<'_> {
    /// Visits what an instruction itself accesses, the functions with source that it calls aside.
    pub(super) fn direct_effects(&self, id: InstructionId, visit: &mut dyn FnMut(MemoryUse)) -> Actions {
        let known = self.known.direct_uses.borrow().get(id).cloned();
        let (uses, actions) = known.unwrap_or_else(|| {
            let mut uses = Vec::new();
            let actions = self.find_direct_effects(id, &mut |used| {
                if !uses.iter().rev().take(RECENT_USES).any(|&it| it == used) {
                    uses.push(used);
                }
            });
            self.known.direct_uses.borrow_mut().entry(id).or_insert((uses.into(), actions)).clone()
        });
        uses.iter().copied().for_each(visit);
        actions
    }

    fn find_direct_effects(&self, id: InstructionId, visit: &mut dyn FnMut(MemoryUse)) -> Actions {
        let (program, instruction) = (self.program, &self.program[id]);
        let mut actions = Actions::NONE;
        for input in instruction.inputs() {
            actions = actions | self.loads(input.into(), visit);
        }
        for &output in instruction.outputs() {
            actions = actions | self.loads(output.into(), visit) | Actions::THREADS.when(self.may_synchronise(output));
            let is_updated = matches!(instruction.kind, InstructionKind::Asm { .. });
            for writes in [true, !is_updated] {
                visit(MemoryUse { way: way_to(program, output), part: ObjectPart::of(program, output), writes });
            }
        }
        match &instruction.kind {
            InstructionKind::Declare { variable, .. } => {
                visit(MemoryUse { way: WayToMemory::Variable(*variable), part: ObjectPart::Any, writes: true })
            }
            InstructionKind::VaStart { list } | InstructionKind::VaArg { list, .. } => {
                visit(MemoryUse { way: WayToMemory::Pointer(*list), part: ObjectPart::Any, writes: true });
            }
            InstructionKind::Asm { clobbers_memory, .. } => {
                actions = actions | Actions::THREADS | Actions::UNKNOWN.when(*clobbers_memory);
            }
            InstructionKind::Call(call) => actions = actions | self.library_effects(id, call, visit),
            InstructionKind::Assign { .. } | InstructionKind::Zero(_) => {}
        }
        if actions.any(Actions::UNKNOWN) {
            for writes in [false, true] {
                visit(MemoryUse {
                    way: WayToMemory::Pool(self.pointers().pools.escaped),
                    part: ObjectPart::Any,
                    writes,
                });
            }
        }
        actions
    }

    pub(super) fn clause_uses(&self, region: RegionId) -> impl Iterator<Item = MemoryUse> {
        let read = |variable| MemoryUse { way: WayToMemory::Variable(variable), part: ObjectPart::Any, writes: false };
        self.read_by_clauses(region).into_iter().map(read)
    }

    fn loads(&self, node: DataNode, visit: &mut dyn FnMut(MemoryUse)) -> Actions {
        let mut actions = Actions::NONE;
        for place in self.program.loads(node) {
            visit(MemoryUse {
                way: way_to(self.program, place),
                part: ObjectPart::of(self.program, place),
                writes: false,
            });
            actions = actions | Actions::THREADS.when(self.may_synchronise(place));
        }
        actions
    }

    fn library_effects(&self, id: InstructionId, call: &Call, visit: &mut dyn FnMut(MemoryUse)) -> Actions {
        let (program, pools) = (self.program, self.pointers().pools);
        let mut access = |way, part, reads: bool, writes: bool| {
            let modes = [reads.then_some(false), writes.then_some(true)];
            modes.into_iter().flatten().for_each(|writes| visit(MemoryUse { way, part, writes }));
        };
        let mut actions = Actions::UNKNOWN.when(self.may_call_outside(call)) | self.errno_actions(id);
        for &function in self.callees(id) {
            let callee = Callee::of(program, function);
            actions = actions | library::actions(program, function, call);
            for touch in library::touches(program, callee, call) {
                access(
                    WayToMemory::Pointer(call.arguments[touch.argument]),
                    touch.part(program, call),
                    touch.reads,
                    touch.writes,
                );
                if touch.is_derived && self.habits().displaces {
                    access(WayToMemory::Pool(pools.exposed), ObjectPart::Any, touch.reads, touch.writes);
                }
            }
            match callee {
                Callee::Libc(known) => {
                    let arguments = || (0..call.arguments.len()).map(|position| known.argument(position));
                    if arguments().any(|argument| matches!(argument, LibcArgument::List { .. })) {
                        let writes = arguments().any(|argument| argument == LibcArgument::List { writes: true });
                        access(WayToMemory::Pool(pools.variadic), ObjectPart::Any, true, writes);
                    }
                    let uses_kept = known.result == mpi::LibcResult::Static && known.state.is_some();
                    access(WayToMemory::Pool(pools.kept), ObjectPart::Any, uses_kept, uses_kept);
                    let calls_back = arguments().any(|argument| argument == LibcArgument::Callback);
                    actions = actions | Actions::LOOP.when(calls_back);
                }
                Callee::Mpi(known) => {
                    let op = known.position(Role::Op).and_then(|position| call.arguments.get(position));
                    let may_be_users = op.is_some_and(|&op| library::constant(program, op).is_none());
                    let habits = self.habits();
                    let completes = known.position(Role::Request).is_some() && !known.makes_request();
                    let calls_back = may_be_users && habits.has_own_op || completes && habits.completion_calls_back;
                    let copies_attributes = known.kind == mpi::Kind::Datatype && habits.has_type_attributes;
                    actions = actions | Actions::UNKNOWN.when(calls_back || copies_attributes);
                    let is_remote = matches!(known.kind, mpi::Kind::WindowSync | mpi::Kind::OneSided(..));
                    access(WayToMemory::Pool(pools.kept), ObjectPart::Any, is_remote, is_remote);
                    if known.kind == mpi::Kind::Start {
                        for (way, touch) in self.held_by_requests(mpi::MpiFunction::is_persistent) {
                            access(way, ObjectPart::Any, touch.reads, touch.writes);
                        }
                    }
                }
                _ => {}
            }
        }
        actions
    }

    /// Whether the pointer that is called may come from code without source.
    pub(super) fn may_call_outside(&self, call: &Call) -> bool {
        self.program.direct_callee(call).is_none()
            && self.targets(call.callee).0.first().is_none_or(|&first| first == 0)
    }

    fn gather_instruction(&self, id: InstructionId, is_failing: bool, gathered: &mut Gathered) {
        let actions = self.direct_effects(id, &mut |used| {
            gathered.uses.insert(used);
        });
        gathered.actions = gathered.actions | actions.without(Actions::IO.when(is_failing));
        let callees = if is_failing { &mut gathered.failing_callees } else { &mut gathered.callees };
        callees.extend(self.callees(id));
    }

    fn gather(&self, id: RegionId, is_failing: bool, in_team: bool, gathered: &mut Gathered) {
        let region = &self.program[id];
        let mut actions = DirectiveThreading::of(self.program, id).actions(in_team);
        let in_team = in_team || starts_threads(region);
        gathered.uses.extend(self.clause_uses(id));
        if let Some(expr) = region.expr() {
            actions = actions
                | self.loads(expr.into(), &mut |used| {
                    gathered.uses.insert(used);
                });
        }
        let repeats = matches!(&region.kind, RegionKind::Loop(it) if !self.runs_once(it));
        gathered.actions = gathered.actions | actions | Actions::LOOP.when(repeats && !is_failing);
        region
            .instructions()
            .iter()
            .for_each(|&instruction| self.gather_instruction(instruction, is_failing, gathered));
        for child in region.children() {
            let is_arm = matches!(region.kind, RegionKind::If { .. });
            self.gather(child, is_failing || (is_arm && self.fails(child)), in_team, gathered);
        }
    }

    /// `do … while (0)`.
    pub fn runs_once(&self, repeated: &Loop) -> bool {
        repeated.body_first && repeated.condition.is_some_and(|it| library::constant(self.program, it) == Some(0))
    }

    pub(super) fn reached(&self, way: WayToMemory) -> Objects {
        match way {
            WayToMemory::Variable(variable) => self.variable_objects(variable),
            WayToMemory::Pointer(pointer) => self.targets(pointer),
            WayToMemory::Pool(node) => self.node_objects(node),
        }
    }

    fn finish(&self, gathered: &Gathered, summaries: &FxHashMap<FunctionId, Rc<Effects>>) -> Effects {
        // Many accesses share one set of targets, which is then walked once.
        let mut by_targets: FxHashMap<(*const MemoryObjectId, bool), (Objects, u64)> = FxHashMap::default();
        for used in &gathered.uses {
            let objects = self.reached(used.way);
            by_targets.entry((objects.0.as_ptr(), used.writes)).or_insert((objects, 0)).1 |= used.part.mask();
        }
        let own: Vec<(bool, Footprint)> = by_targets
            .iter()
            .map(|(&(_, writes), (objects, mask))| (writes, Footprint::of_mask(objects, *mask)))
            .collect();
        let mut parts: [Vec<&Footprint>; 2] = Default::default();
        own.iter().for_each(|(writes, footprint)| parts[usize::from(*writes)].push(footprint));
        let mut actions = gathered.actions;
        for function in gathered.callees.union(&gathered.failing_callees) {
            let Some(summary) = summaries.get(function) else { continue };
            let ignored = (Actions::IO | Actions::LOOP).when(!gathered.callees.contains(function));
            actions = actions | summary.actions.without(ignored);
            parts.iter_mut().zip([&summary.reads, &summary.writes]).for_each(|(parts, part)| parts.push(part));
        }
        let [reads, writes] = parts.map(Footprint::union);
        Effects { reads, writes, actions }
    }

    /// Callees come first, and functions that call each other share one summary.
    fn summaries(&self) -> &FxHashMap<FunctionId, Rc<Effects>> {
        self.known.summaries.get_or_init(|| {
            let (graph, mut summaries) = (self.call_graph(), FxHashMap::default());
            for cycle in graph.cycles().iter().filter(|cycle| self.is_reachable(cycle[0])) {
                let mut gathered = Gathered::default();
                for definition in cycle.iter().filter_map(|&function| self.program[function].definition()) {
                    self.gather(definition.root, false, false, &mut gathered);
                }
                let is_recursive = graph.is_recursive(cycle[0]);
                let mut effects = self.finish(&gathered, &summaries);
                effects.actions = effects.actions | Actions::LOOP.when(is_recursive);
                let outlives_call = |object| match self.automatic_variable(object) {
                    Some((variable, owner)) => {
                        !cycle.contains(&owner) || (is_recursive && self.program[variable].address_taken)
                    }
                    None => true,
                };
                effects.reads.retain(outlives_call);
                effects.writes.retain(outlives_call);
                let effects = Rc::new(effects);
                summaries.extend(cycle.iter().map(|&function| (function, effects.clone())));
            }
            summaries
        })
    }

    /// What a call to a function with source does, from whichever caller. Its own variables are left out.
    pub fn function_effects(&self, function: FunctionId) -> Rc<Effects> {
        self.summaries().get(&function).cloned().unwrap_or_default()
    }

    pub fn instruction_effects(&self, instruction: InstructionId) -> Rc<Effects> {
        let mut gathered = Gathered::default();
        self.gather_instruction(instruction, false, &mut gathered);
        if gathered.callees.len() < 2 {
            return Rc::new(self.finish(&gathered, self.summaries()));
        }
        // Calls through pointers have many callees, and often the same ones.
        let mut callees = Vec::from_iter(gathered.callees.drain());
        callees.sort_unstable();
        let known = self.known.any_callee.borrow().get(&callees).cloned();
        let called = known.unwrap_or_else(|| {
            let gathered = Gathered { callees: callees.iter().copied().collect(), ..Gathered::default() };
            Rc::new(self.finish(&gathered, self.summaries()))
        });
        let own = self.finish(&gathered, self.summaries());
        self.known.any_callee.borrow_mut().insert(callees, called.clone());
        Rc::new(Effects {
            reads: Footprint::union([&own.reads, &called.reads]),
            writes: Footprint::union([&own.writes, &called.writes]),
            actions: own.actions | called.actions,
        })
    }

    pub fn region_effects(&self, region: RegionId) -> Rc<Effects> {
        if let Some(known) = self.known.regions.borrow().get(&region) {
            return known.clone();
        }
        let mut gathered = Gathered::default();
        self.gather(region, false, false, &mut gathered);
        let effects = Rc::new(self.finish(&gathered, self.summaries()));
        self.known.regions.borrow_mut().insert(region, effects.clone());
        effects
    }
}
