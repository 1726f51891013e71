//! Facts about the IR that hold in every run: what pointers reach, who calls whom, what code reads, writes and does,
//! and, in [`sections`], which bytes of an array it touches.
//!
//! Invariants:
//! - Every answer covers all that can happen. Code without source may touch whatever it can reach or name.
//! - Nothing is computed before it is asked for, so a [`Flow`] costs nothing to make.
//! - Only code that can run is analysed: the rest has no targets and no callees. See [`Flow::is_reachable`].

mod background;
mod call_graph;
mod counters;
mod effects;
mod epochs;
mod errno;
mod exits;
mod files;
mod floating;
mod footprint;
mod jumps;
mod library;
mod liveness;
mod order;
mod origins;
mod owners;
mod paths;
mod pointers;
mod profiles;
mod puns;
mod requests;
mod roles;
mod routes;
pub mod sections;
mod solver;
#[cfg(test)]
mod tests;
mod threads;
mod uniform;
mod variables;
mod writes;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use la_arena::ArenaMap;
use rustc_hash::{FxHashMap, FxHashSet};

pub use call_graph::{CallGraph, functions_passed_around, likely_callees};
pub use counters::CountedLoop;
pub use effects::{Actions, Effects};
pub use exits::{Ending, exit_status, library_ending};
pub use footprint::{Footprint, ObjectPart, Objects, Occurrences};
pub use jumps::IrregularJumps;
pub use library::{Callee, constant, is_left_out, libc_callee, mpi_callee};
pub use order::News;
pub use origins::Origin;
pub use paths::{Paths, Point};
pub use threads::{has_directive, starts_threads};
pub use uniform::Sameness;
pub use writes::Writes;

use crate::ir::*;
use crate::mpi;
use footprint::MemoryObjectId;
use order::Witness;
use pointers::{MemoryObject, Pointers};
use solver::NodeId;

pub struct Flow<'a> {
    pub program: &'a Program,
    known: Rc<KnownFacts>,
}

/// What has been worked out about one program.
#[derive(Default)]
pub struct KnownFacts {
    parents: OnceCell<Parents>,
    pointers: OnceCell<Pointers>,
    callers: OnceCell<FxHashMap<FunctionId, Vec<InstructionId>>>,
    library_calls: OnceCell<Vec<(InstructionId, FunctionId)>>,
    summaries: OnceCell<FxHashMap<FunctionId, Rc<Effects>>>,
    accesses: OnceCell<origins::AccessIndex>,
    witness: OnceCell<Option<Witness>>,
    file_uses: OnceCell<files::FileUses>,
    epochs: OnceCell<Option<epochs::Epochs>>,
    /// When ranks do input or output that a message may be there to hold back.
    awaiting_output: OnceCell<FxHashSet<epochs::EpochRange>>,
    errno: OnceCell<FxHashSet<InstructionId>>,
    punned: OnceCell<Objects>,
    literals: OnceCell<Vec<VariableId>>,
    walked: paths::Walked,
    cfgs: RefCell<FxHashMap<RegionId, Rc<Cfg>>>,
    news: RefCell<FxHashMap<InstructionId, News>>,
    handlers: OnceCell<background::Handlers>,
    clauses: RefCell<FxHashMap<RegionId, Vec<VariableId>>>,
    committers: OnceCell<FxHashSet<FunctionId>>,
    call_graph: OnceCell<CallGraph>,
    profiles: OnceCell<profiles::FunctionProfiles>,
    roles: OnceCell<FxHashMap<VariableId, mpi::Answer>>,
    jumps: RefCell<FxHashMap<FunctionId, Rc<IrregularJumps>>>,
    exits: exits::KnownExits,
    requests: requests::KnownRequests,
    variables: variables::KnownVariables,
    writes: writes::KnownWrites,
    uniform: uniform::ProvedClaims,
    /// No path from the point reads the value that the variable has there.
    dead: RefCell<FxHashSet<(VariableId, Point)>>,
    habits: OnceCell<background::Habits>,
    background: OnceCell<Footprint>,
    callbacks: OnceCell<Rc<Effects>>,
    reached: RefCell<FxHashMap<Vec<NodeId>, Objects>>,
    targets: RefCell<ArenaMap<ExprId, Objects>>,
    points_to_starts: RefCell<FxHashMap<NodeId, bool>>,
    pointers_to_starts: RefCell<ArenaMap<ExprId, bool>>,
    variable_objects: RefCell<ArenaMap<VariableId, Objects>>,
    direct_uses: RefCell<ArenaMap<InstructionId, effects::DirectUses>>,
    regions: RefCell<FxHashMap<RegionId, Rc<Effects>>>,
    timelines: RefCell<FxHashMap<FunctionId, Rc<sections::SectionTimeline>>>,
    /// What a call does that may run any of these functions.
    any_callee: RefCell<FxHashMap<Vec<FunctionId>, Rc<Effects>>>,

    owners: RefCell<FxHashMap<(Objects, ObjectPart), bool>>,
    /// By expression, and by how deep the search may go.
    constants: RefCell<FxHashMap<(ExprId, u32), Option<i128>>>,
}

impl<'a> Flow<'a> {
    pub fn new(program: &'a Program) -> Flow<'a> {
        Flow::knowing(program, Rc::default())
    }

    /// It goes on from, and adds to, what other flows of the same program know.
    pub fn knowing(program: &'a Program, known: Rc<KnownFacts>) -> Flow<'a> {
        Flow { program, known }
    }

    pub fn cfg(&self, definition: &Definition) -> Rc<Cfg> {
        let build = || Rc::new(Cfg::new(self.program, definition));
        self.known.cfgs.borrow_mut().entry(definition.root).or_insert_with(build).clone()
    }

    pub fn parents(&self) -> &Parents {
        self.known.parents.get_or_init(|| Parents::new(self.program))
    }

    fn pointers(&self) -> &Pointers {
        self.known.pointers.get_or_init(|| Pointers::solve(self.program))
    }

    /// All of the objects that a pointer may point into.
    pub fn points_to(&self, pointer: ExprId) -> Footprint {
        Footprint::new(&self.targets(pointer), ObjectPart::Any)
    }

    /// The memory that a place may be.
    pub fn objects(&self, place: PlaceId) -> Footprint {
        Footprint::new(&self.reached(effects::way_to(self.program, place)), ObjectPart::of(self.program, place))
    }

    fn nodes(&self, pointer: ExprId) -> &[NodeId] {
        self.pointers().values.get(&pointer).map_or(&[], Vec::as_slice)
    }

    fn targets(&self, pointer: ExprId) -> Objects {
        let objects = || self.objects_of_nodes(self.nodes(pointer));
        self.known.targets.borrow_mut().entry(pointer).or_insert_with(objects).clone()
    }

    fn node_objects(&self, node: NodeId) -> Objects {
        self.objects_of_nodes(&[node])
    }

    fn objects_of_nodes(&self, nodes: &[NodeId]) -> Objects {
        let mut nodes: Vec<NodeId> = nodes.iter().map(|&node| self.pointers().solver.representative(node)).collect();
        nodes.sort_unstable();
        nodes.dedup();
        if let Some(known) = self.known.reached.borrow().get(&nodes) {
            return known.clone();
        }
        let objects =
            Objects::from_unsorted(nodes.iter().flat_map(|&node| self.pointers().solver.objects(node)).collect());
        self.known.reached.borrow_mut().insert(nodes, objects.clone());
        objects
    }

    /// Two such pointers that differ point into different objects.
    fn points_only_to_starts(&self, pointer: ExprId) -> bool {
        *self.known.pointers_to_starts.borrow_mut().entry(pointer).or_insert_with(|| {
            let (solver, mut known) = (&self.pointers().solver, self.known.points_to_starts.borrow_mut());
            let mut nodes = self.nodes(pointer).iter().map(|&node| solver.representative(node));
            nodes.all(|node| *known.entry(node).or_insert_with(|| solver.points_only_to_starts(node)))
        })
    }

    /// A variable that the solver never met as an object is numbered after those that it did.
    pub fn variable_objects(&self, variable: VariableId) -> Objects {
        let pointers = self.pointers();
        let own = || vec![pointers.objects.len() as MemoryObjectId + variable.into_raw().into_u32()];
        let objects = || Objects::from_unsorted(pointers.variables.get(&variable).cloned().unwrap_or_else(own));
        self.known.variable_objects.borrow_mut().entry(variable).or_insert_with(objects).clone()
    }

    fn variable_of(&self, object: MemoryObjectId) -> Option<VariableId> {
        let objects = &self.pointers().objects;
        match objects.get_index(object as usize) {
            Some(&MemoryObject::Variable(variable, _)) => Some(variable),
            Some(_) => None,
            None => Some(VariableId::from_raw((object - objects.len() as MemoryObjectId).into())),
        }
    }

    fn automatic_variable(&self, object: MemoryObjectId) -> Option<(VariableId, FunctionId)> {
        let variable = self.variable_of(object)?;
        let Storage::Automatic(function) = self.program[variable].storage else { return None };
        Some((variable, function))
    }

    /// Whether one of the objects is a parameter, which gets its content with no instruction to show it.
    pub fn has_parameter(&self, objects: &Objects) -> bool {
        objects.0.iter().filter_map(|&object| self.automatic_variable(object)).any(|(variable, function)| {
            self.program[function].definition().is_some_and(|definition| definition.parameters.contains(&variable))
        })
    }

    /// Whether a pointer may lead to a literal or a `const` variable.
    pub fn may_be_read_only(&self, pointer: ExprId) -> bool {
        let targets = self.targets(pointer);
        let mut variables = targets.0.iter().filter_map(|&object| self.variable_of(object)).map(|it| &self.program[it]);
        variables.any(|variable| variable.qualifiers.constant || matches!(variable.storage, Storage::Literal(_)))
    }

    /// A block that starts empty, as one from `strdup` or `realloc` does not.
    fn is_blank_heap(&self, object: MemoryObjectId) -> bool {
        let Some(&MemoryObject::Heap(call, _)) = self.pointers().objects.get_index(object as usize) else {
            return false;
        };
        self.callees(call)
            .iter()
            .all(|&callee| matches!(Callee::of(self.program, callee), Callee::Libc(known) if known.allocates()))
    }

    /// The blocks that a call of `alloca` gives, which last until its function returns.
    fn stack_blocks(&self, id: InstructionId) -> Option<Objects> {
        self.callees(id)
            .iter()
            .find(|&&callee| matches!(Callee::of(self.program, callee), Callee::Libc(known) if known.uses_stack))?;
        let numbered = (0..).zip(&self.pointers().objects);
        let own = numbered.filter(|(_, object)| matches!(object, MemoryObject::Heap(call, _) if *call == id));
        Some(Objects::from_unsorted(own.map(|(number, _)| number).collect()))
    }

    /// The compound literals in a span, and any other local without a name that a pointer may reach.
    fn literals_in(&self, span: Span) -> impl Iterator<Item = VariableId> {
        let is_literal =
            |it: &Variable| it.name.is_none() && it.address_taken && matches!(it.storage, Storage::Automatic(_));
        let all = self.known.literals.get_or_init(|| {
            let mut all: Vec<VariableId> =
                self.program.variables.iter().filter(|it| is_literal(it.1)).map(|it| it.0).collect();
            all.sort_by_key(|&it| self.program[it].span);
            all
        });
        let start =
            move |variable: &VariableId| (self.program[*variable].span.unit, self.program[*variable].span.first);
        let later = &all[all.partition_point(|it| start(it) < (span.unit, span.first))..];
        later.iter().take_while(move |it| start(it) <= (span.unit, span.last)).copied()
    }

    /// An automatic variable that no pointer reaches.
    fn is_private(&self, variable: VariableId) -> bool {
        matches!(self.program[variable], Variable { storage: Storage::Automatic(_), address_taken: false, .. })
    }

    /// Whether an access may be how another thread, or a signal handler, is told something.
    fn may_synchronise(&self, place: PlaceId) -> bool {
        self.program[place].volatile && !self.program.root_variable(place).is_some_and(|it| self.is_private(it))
    }

    /// Whether a function with source can run.
    pub fn is_reachable(&self, function: FunctionId) -> bool {
        self.pointers().reachable.contains(&function)
    }

    pub fn reachable_definitions(&self) -> impl Iterator<Item = (FunctionId, &'a Definition)> + '_ {
        self.program.definitions().filter(|&(function, _)| self.is_reachable(function))
    }

    /// The functions that a call may run, a callback that it hands to the C library included.
    pub fn callees(&self, call: InstructionId) -> &[FunctionId] {
        self.pointers().callees.get(&call).map_or(&[], Vec::as_slice)
    }

    pub fn callers(&self, function: FunctionId) -> &[InstructionId] {
        let callers = self.known.callers.get_or_init(|| {
            let mut callers = FxHashMap::<FunctionId, Vec<InstructionId>>::default();
            for (call, _) in self.reachable_definitions().flat_map(|(_, it)| self.program.calls_in(it.root)) {
                self.callees(call).iter().for_each(|&callee| callers.entry(callee).or_default().push(call));
            }
            callers
        });
        callers.get(&function).map_or(&[], Vec::as_slice)
    }

    /// `None` if code without source may call the function too.
    pub fn all_callers(&self, function: FunctionId) -> Option<&[InstructionId]> {
        let is_entry = self.program.main == Some(function) || self.program.constructors.contains(&function);
        (!is_entry && !self.pointers().called_from_outside.contains(&function)).then(|| self.callers(function))
    }

    /// The calls that can run and that go to a function without source.
    fn library_calls(&self) -> &[(InstructionId, FunctionId)] {
        self.known.library_calls.get_or_init(|| {
            let calls = self.reachable_definitions().flat_map(|(_, it)| self.program.calls_in(it.root));
            let pairs = calls.flat_map(|(call, _)| self.callees(call).iter().map(move |&callee| (call, callee)));
            pairs.filter(|&(_, callee)| !self.is_reachable(callee)).collect()
        })
    }

    /// The calls that can run, each with an MPI function that it may go to.
    fn mpi_calls(&self) -> impl Iterator<Item = (InstructionId, &'static mpi::MpiFunction, &'a Call)> + '_ {
        self.library_calls().iter().filter_map(|&(id, function)| match Callee::of(self.program, function) {
            Callee::Mpi(known) => Some((id, known, self.program[id].call()?)),
            _ => None,
        })
    }

    /// Whether the files at hand can call an MPI function that is meant.
    pub fn calls_any(&self, is_meant: impl Fn(&mpi::MpiFunction) -> bool) -> bool {
        self.mpi_calls().any(|(_, known, _)| is_meant(known))
    }

    /// Whether all of the program's own code is at hand.
    pub fn is_whole(&self) -> bool {
        self.program.main.is_some() && self.pointers().missing_call.is_none()
    }
}
