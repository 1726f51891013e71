//! What is known of functions, loops and variables before any is executed. It is shared by all executions.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use petgraph::graphmap::DiGraphMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::term::Query;
use crate::flow::{self, Actions, Callee, Effects, Flow, Footprint};
use crate::ir::*;
use crate::mpi::{self, Completion, Kind, LibcArgument, Role};

/// MPI calls that only read the calling rank's objects.
const QUERIES: [&str; 6] =
    ["MPI_Comm_rank", "MPI_Comm_size", "MPI_Cart_shift", "MPI_Cart_rank", "MPI_Cart_coords", "MPI_Cart_get"];

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// It may reach a send.
    pub sends: bool,
    /// It may reach `MPI_Send_init` or the like.
    pub prepares_sends: bool,
    /// It may reach `MPI_Init`.
    pub starts_mpi: bool,
    /// It may reach `MPI_Finalize`.
    pub ends_mpi: bool,
    /// Its instructions, with those of its callees at each call.
    pub weight: usize,
    pub is_recursive: bool,
    /// It always returns, and writes nothing but its own variables.
    pub is_pure: bool,
    /// It jumps into a loop from outside, which execution does not follow.
    pub is_tangled: bool,
}

/// What some code may write.
#[derive(Clone)]
pub struct Writes {
    pub all: Rc<Footprint>,
    /// Where it may change an integer or a pointer. C lets no floating-point store do that, outside a union, and
    /// whatever is read after `free` was not freed.
    pub words: Rc<Footprint>,
}

impl From<Rc<Footprint>> for Writes {
    fn from(all: Rc<Footprint>) -> Writes {
        Writes { words: all.clone(), all }
    }
}

pub struct Survey<'a> {
    pub program: &'a Program,
    pub flow: &'a Flow<'a>,
    profiles: FxHashMap<FunctionId, Profile>,
    /// The labels that a later `goto` leads back to.
    revisited: FxHashSet<LabelId>,
    /// The places that name each variable.
    mentions: FxHashMap<VariableId, Vec<PlaceId>>,
    roles: OnceCell<FxHashMap<VariableId, Query>>,
    unseen: OnceCell<[(Actions, Footprint); 3]>,
    copies_requests: OnceCell<bool>,
    survives_errors: OnceCell<bool>,
    senders: OnceCell<FxHashSet<FunctionId>>,
    /// Where the requests that may be cancelled were made. `None` if that is not known.
    cancelled: OnceCell<Option<Footprint>>,
    contested: OnceCell<FxHashSet<VariableId>>,
    thread_locals: OnceCell<FxHashSet<VariableId>>,
    footprints: RefCell<FxHashMap<PlaceId, Rc<Footprint>>>,
    call_effects: RefCell<FxHashMap<InstructionId, (Writes, Actions)>>,
    region_writes: RefCell<FxHashMap<RegionId, Writes>>,
    registers: RefCell<FxHashMap<RegionId, Rc<[VariableId]>>>,
}

fn union(parts: impl Iterator<Item = Rc<Footprint>>) -> Rc<Footprint> {
    let mut whole = Footprint::default();
    parts.filter(|part| !part.is_empty()).for_each(|part| whole.union_with(&part));
    Rc::new(whole)
}

pub fn is_send(kind: Kind) -> bool {
    matches!(kind, Kind::Send(..) | Kind::Sendrecv { .. } | Kind::Start)
}

impl<'a> Survey<'a> {
    pub fn new(flow: &'a Flow<'a>) -> Survey<'a> {
        let (profiles, revisited, mentions, roles, unseen) = Default::default();
        let (footprints, call_effects, region_writes, registers) = Default::default();
        let program = flow.program;
        let mut survey = Survey {
            program,
            flow,
            profiles,
            revisited,
            mentions,
            roles,
            unseen,
            copies_requests: OnceCell::new(),
            survives_errors: OnceCell::new(),
            senders: OnceCell::new(),
            cancelled: OnceCell::new(),
            contested: OnceCell::new(),
            thread_locals: OnceCell::new(),
            footprints,
            call_effects,
            region_writes,
            registers,
        };
        for (id, place) in program.places.iter() {
            if let PlaceKind::Variable(variable) = place.kind {
                survey.mentions.entry(variable).or_default().push(id);
            }
        }
        let mut graph = DiGraphMap::<FunctionId, ()>::new();
        for (function, definition) in flow.reachable_definitions() {
            graph.add_node(function);
            let callees = program.calls_in(definition.root).flat_map(|(call, _)| flow.callees(call));
            graph.extend(callees.map(|&callee| (function, callee)));
        }
        for cycle in petgraph::algo::kosaraju_scc(&graph) {
            let is_recursive = cycle.len() > 1 || graph.contains_edge(cycle[0], cycle[0]);
            let profiles: Vec<Profile> = cycle.iter().map(|&function| survey.derive_profile(function)).collect();
            let sends = profiles.iter().any(|profile| profile.sends);
            for (&function, profile) in cycle.iter().zip(profiles) {
                let is_pure = profile.is_pure && cycle.len() == 1;
                survey.profiles.insert(function, Profile { sends, is_recursive, is_pure, ..profile });
            }
        }
        survey
    }

    fn derive_profile(&mut self, function: FunctionId) -> Profile {
        let program = self.program;
        let definition = match Callee::of(program, function) {
            Callee::Defined(definition) => definition,
            Callee::Mpi(known) => {
                let prepares_sends = matches!(known.kind, Kind::Send(_, Completion::Persistent));
                let (starts_mpi, ends_mpi) = (known.kind == Kind::Init, known.kind == Kind::Finalize);
                let sends_parts = known.kind == Kind::Partitioned && known.position(Role::Destination).is_some();
                let sends = is_send(known.kind) || sends_parts;
                return Profile { sends, prepares_sends, starts_mpi, ends_mpi, ..Profile::default() };
            }
            Callee::Libc(known) => return Profile { is_pure: known.is_pure(), ..Profile::default() },
            Callee::Unlisted => return Profile::default(),
            Callee::Missing => {
                let is_opaque = matches!(program[function].body, Body::Opaque { .. });
                let is_sender =
                    self.senders.get_or_init(|| crate::front::left_out_senders(program)).contains(&function);
                return Profile {
                    sends: is_opaque || is_sender || mpi::is_unlisted(&program[function].name),
                    ..Profile::default()
                };
            }
        };
        let mut profile = Profile { is_pure: true, is_tangled: self.note_jumps(definition.root), ..Profile::default() };
        let is_own = |place: PlaceId| {
            program.root_variable(place).is_some_and(|it| matches!(program[it].storage, Storage::Automatic(_)))
        };
        for id in program.instructions_in(definition.root) {
            let instruction = &program[id];
            profile.weight = profile.weight.saturating_add(1);
            profile.is_pure &= instruction.outputs().iter().all(|&place| is_own(place))
                && !matches!(instruction.kind, InstructionKind::Asm { .. });
            let Some(call) = instruction.call() else { continue };
            let is_own_query = flow::mpi_callee(program, call).is_some_and(|known| {
                let mut written = (known.parameters.iter().zip(&call.arguments)).filter(|it| it.0.access == mpi::Access::Write);
                QUERIES.contains(&&*known.name)
                    && written.all(|(_, &it)| matches!(program[program.unconverted(it)].kind, ExprKind::Address(place) if is_own(place)))
            });
            profile.is_pure &= !self.flow.callees(id).is_empty();
            for &callee in self.flow.callees(id) {
                let inner = self.profile(callee);
                profile.sends |= inner.sends;
                profile.prepares_sends |= inner.prepares_sends;
                profile.starts_mpi |= inner.starts_mpi;
                profile.ends_mpi |= inner.ends_mpi;
                profile.weight = profile.weight.saturating_add(inner.weight);
                profile.is_pure &= inner.is_pure || is_own_query || callee == function;
            }
        }
        profile.is_pure &= !self.flow.function_effects(function).actions.any(Actions::THREADS | Actions::UNKNOWN);
        profile
    }

    /// Notes the labels that jumps lead back to. True if a jump enters a loop.
    fn note_jumps(&mut self, root: RegionId) -> bool {
        let (program, parents) = (self.program, self.flow.parents());
        let (mut passed, mut is_tangled) = (FxHashSet::default(), false);
        for region in program.regions_in(root) {
            let targets = match &program[region].kind {
                RegionKind::Label(label) => {
                    passed.insert(*label);
                    continue;
                }
                RegionKind::Goto(label) => vec![*label],
                RegionKind::Switch { cases, default, .. } => {
                    cases.iter().map(|case| case.label).chain(*default).collect()
                }
                _ => continue,
            };
            for label in targets {
                if passed.contains(&label) {
                    self.revisited.insert(label);
                }
                let is_loop = |&outer: &RegionId| matches!(program[outer].kind, RegionKind::Loop(_));
                let around = parents.ancestors(parents.label(label)).find(is_loop);
                is_tangled |= around.is_some_and(|around| !parents.ancestors(region).any(|outer| outer == around));
            }
        }
        is_tangled
    }

    pub fn profile(&self, function: FunctionId) -> Profile {
        self.profiles.get(&function).cloned().unwrap_or_default()
    }

    pub fn is_revisited(&self, label: LabelId) -> bool {
        self.revisited.contains(&label)
    }

    pub fn call_sends(&self, call: InstructionId) -> bool {
        self.flow.callees(call).iter().any(|&callee| self.profile(callee).sends)
    }

    /// A scalar that only its own function's assignments can change.
    pub fn is_register(&self, variable: VariableId) -> bool {
        let Variable { storage, address_taken, qualifiers, ty, .. } = &self.program[variable];
        let is_scalar = !matches!(self.program.types[*ty], Type::Array { .. } | Type::Record(_));
        matches!(storage, Storage::Automatic(_)) && !address_taken && !qualifiers.volatile && is_scalar
    }

    pub fn register(&self, place: PlaceId) -> Option<VariableId> {
        match self.program[place].kind {
            PlaceKind::Variable(variable) if self.is_register(variable) => Some(variable),
            _ => None,
        }
    }

    pub fn registers_written(&self, region: RegionId) -> Rc<[VariableId]> {
        let collect = || {
            let outputs = self.program.instructions_in(region).flat_map(|id| self.program[id].outputs());
            outputs.filter_map(|&place| self.register(place)).collect::<indexmap::IndexSet<_>>().into_iter().collect()
        };
        self.registers.borrow_mut().entry(region).or_insert_with(collect).clone()
    }

    pub fn footprint(&self, place: PlaceId) -> Rc<Footprint> {
        self.footprints.borrow_mut().entry(place).or_insert_with(|| Rc::new(self.flow.objects(place))).clone()
    }

    pub fn variable_footprint(&self, variable: VariableId) -> Rc<Footprint> {
        self.mentions.get(&variable).map(|places| self.footprint(places[0])).unwrap_or_default()
    }

    /// What a call may write and do.
    pub fn call_effects(&self, call: InstructionId) -> (Writes, Actions) {
        if let Some(known) = self.call_effects.borrow().get(&call) {
            return known.clone();
        }
        let (program, effects) = (self.program, self.flow.instruction_effects(call));
        let all = self.with_arrivals(&effects);
        let words_of = |&callee: &FunctionId| match Callee::of(program, callee) {
            Callee::Defined(definition) if !self.profile(callee).is_recursive => {
                Some(self.region_writes(definition.root).words)
            }
            Callee::Libc(_) if &*program[callee].name == "free" => Some(Rc::default()),
            _ => None,
        };
        let is_plain = !all.is_empty() && !effects.actions.any(Actions::UNKNOWN) && program[call].call().is_some();
        let parts = is_plain.then(|| self.flow.callees(call).iter().map(words_of).collect::<Option<Vec<_>>>());
        let words =
            parts.flatten().map_or(all.clone(), |parts| union(parts.into_iter().chain(self.stored_words(call))));
        let known = (Writes { all, words }, effects.actions);
        self.call_effects.borrow_mut().insert(call, known.clone());
        known
    }

    /// What an instruction writes by name, floating-point places aside.
    fn stored_words(&self, instruction: InstructionId) -> impl Iterator<Item = Rc<Footprint>> + '_ {
        let program = self.program;
        let is_in_union = move |place: PlaceId| {
            program.nodes(place).any(|node| {
                matches!(node, Node::Place(it) if matches!(program[it].kind,
                    PlaceKind::Field { record, .. } if program.types.records[record].is_union))
            })
        };
        let is_word = move |&&place: &&PlaceId| {
            let is_float = matches!(program.types[program[place].ty], Type::Float { .. });
            self.register(place).is_none() && (!is_float || is_in_union(place))
        };
        program[instruction].outputs().iter().filter(is_word).map(|&place| self.footprint(place))
    }

    pub fn region_writes(&self, region: RegionId) -> Writes {
        if let Some(known) = self.region_writes.borrow().get(&region) {
            return known.clone();
        }
        let words = self.program.instructions_in(region).flat_map(|id| match self.program[id].kind {
            InstructionKind::Assign { .. } | InstructionKind::Zero(_) => self.stored_words(id).collect(),
            InstructionKind::Declare { .. } => Vec::new(),
            _ => vec![self.call_effects(id).0.words],
        });
        let effects = self.flow.region_effects(region);
        let words = union(words.chain([Rc::new(self.arrivals(effects.actions))]));
        let known = Writes { words, all: self.with_arrivals(&effects) };
        self.region_writes.borrow_mut().insert(region, known.clone());
        known
    }

    fn with_arrivals(&self, effects: &Effects) -> Rc<Footprint> {
        let mut writes = self.arrivals(effects.actions);
        writes.union_with(&effects.writes);
        Rc::new(writes)
    }

    /// What MPI, other ranks and other threads write behind the program's back. It counts as written by each action
    /// after which the program may rely on it.
    pub fn arrivals(&self, actions: Actions) -> Footprint {
        let unseen = self.unseen.get_or_init(|| {
            let completes = Actions::COMPLETION | Actions::OTHER_MPI | Actions::UNKNOWN;
            let signals = completes | Actions::SEND | Actions::RECEIVE | Actions::COLLECTIVE | Actions::THREADS;
            [
                (completes, self.posted_buffers()),
                (signals, self.flow.background_memory().clone()),
                (Actions::THREADS | Actions::UNKNOWN, self.written_by_callbacks()),
            ]
        });
        let mut arrived = Footprint::default();
        unseen.iter().filter(|it| actions.any(it.0)).for_each(|it| arrived.union_with(&it.1));
        arrived
    }

    /// By threads and signal handlers, among others.
    fn written_by_callbacks(&self) -> Footprint {
        let (program, mut written) = (self.program, Footprint::default());
        for (function, _) in self.flow.reachable_definitions() {
            let is_entry = program.main == Some(function) || program.constructors.contains(&function);
            if !is_entry && self.flow.all_callers(function).is_none() {
                written.union_with(&self.flow.function_effects(function).writes);
            }
        }
        written
    }

    pub(super) fn mpi_calls(&self) -> impl Iterator<Item = (InstructionId, &'a Call, &'static mpi::Call)> + '_ {
        let calls = self.flow.reachable_definitions().flat_map(|(_, it)| self.program.calls_in(it.root));
        calls.flat_map(|(id, call)| {
            let known = self.flow.callees(id).iter().filter_map(|&callee| mpi::lookup(&self.program[callee].name));
            known.map(move |known| (id, call, known))
        })
    }

    fn posted_buffers(&self) -> Footprint {
        let mut buffers = Footprint::default();
        for (id, _, known) in self.mpi_calls() {
            let has_request = known.position(Role::Request).is_some();
            let receives = known.position(Role::ReceiveBuffer).is_some() || known.name.contains("idup");
            let is_posted = match known.kind {
                Kind::Send(..) => false,
                Kind::OneSided(..) => true,
                Kind::File => known.name.contains("read") && (has_request || known.name.ends_with("_begin")),
                _ => has_request && receives,
            };
            if is_posted {
                buffers.union_with(&self.flow.instruction_effects(id).writes);
            }
        }
        buffers
    }

    /// Whether the program may copy a persistent request, so that its place no longer tells which send it stands for.
    pub fn copies_requests(&self) -> bool {
        *self.copies_requests.get_or_init(|| {
            let (program, mut kept, mut types) = (self.program, Footprint::default(), FxHashSet::default());
            for (_, call, known) in self.mpi_calls().filter(|it| it.2.is_persistent()) {
                let Some(&request) = known.position(Role::Request).and_then(|it| call.arguments.get(it)) else {
                    continue;
                };
                kept.union_with(&self.flow.points_to(request));
                if let Type::Pointer(handle) = program.types[program[request].ty] {
                    types.insert(handle);
                }
            }
            let may_hold_one = |ty: TypeId| types.contains(&ty) || matches!(program.types[ty], Type::Record(_));
            let is_copied = |place: PlaceId| may_hold_one(program[place].ty) && self.footprint(place).overlaps(&kept);
            let copies_bytes =
                |callee: &FunctionId| matches!(Callee::of(program, *callee), Callee::Libc(it) if it.copies);
            let mut all = self.flow.reachable_definitions().flat_map(|(_, it)| program.instructions_in(it.root));
            all.any(|id| {
                program[id].inputs().into_iter().any(|input| program.loads(input).any(is_copied))
                    || (self.flow.callees(id).iter().any(copies_bytes)
                        && self.flow.instruction_effects(id).reads.overlaps(&kept))
            })
        })
    }

    /// Whether the program may set an error handler that lets the run go on.
    pub fn survives_errors(&self) -> bool {
        let program = self.program;
        *self.survives_errors.get_or_init(|| {
            self.mpi_calls().any(|(_, call, known)| {
                let handler = known.named("errhandler").filter(|&it| known.parameters[it].access == mpi::Access::Value);
                handler.and_then(|it| call.arguments.get(it)).is_some_and(|&it| {
                    match &program[program.unconverted(it)].kind {
                        ExprKind::Int { name: Some(name), .. } => &**name != "MPI_ERRORS_ARE_FATAL",
                        _ => true,
                    }
                })
            })
        })
    }

    /// Whether the program may cancel the request that a call makes.
    pub fn may_cancel(&self, call: &Call, known: &mpi::Call) -> bool {
        let requests = |call: &Call, known: &mpi::Call| {
            Some(self.flow.points_to(*call.arguments.get(known.position(Role::Request)?)?))
        };
        let cancelled = self.cancelled.get_or_init(|| {
            let mut cancelled = Footprint::default();
            for (_, call, known) in self.mpi_calls().filter(|it| it.2.name == "MPI_Cancel") {
                cancelled.union_with(&requests(call, known)?);
            }
            // A request that is assigned to its place may come from anywhere.
            let program = self.program;
            let mut assigned = program.instructions.values().filter_map(|it| match it.kind {
                InstructionKind::Assign { place, value }
                    if !matches!(program[program.unconverted(value)].kind, ExprKind::Int { .. }) =>
                {
                    Some(place)
                }
                _ => None,
            });
            (cancelled.is_empty() || !assigned.any(|place| self.footprint(place).overlaps(&cancelled)))
                .then_some(cancelled)
        });
        requests(call, known).is_some_and(|own| cancelled.as_ref().is_none_or(|it| it.overlaps(&own)))
    }

    /// Whether a construct that other threads may run takes the variable from outside.
    pub fn is_contested(&self, variable: VariableId) -> bool {
        let program = self.program;
        self.contested
            .get_or_init(|| program.definitions().flat_map(|it| program.contested_in(it.1.root)).collect())
            .contains(&variable)
    }

    pub fn is_thread_local(&self, variable: VariableId) -> bool {
        self.thread_locals.get_or_init(|| self.program.thread_locals()).contains(&variable)
    }

    /// Whether a static variable keeps its initial value.
    pub fn is_constant(&self, variable: VariableId) -> bool {
        let is_written =
            |function| self.flow.function_effects(function).writes.overlaps(&self.variable_footprint(variable));
        self.program[variable].qualifiers.constant
            || self
                .program
                .main
                .is_some_and(|main| !is_written(main) && !self.program.constructors.iter().any(|&it| is_written(it)))
    }

    /// Whether a local variable has no value yet when `statement` starts: nothing before it names the variable, and
    /// no loop or jump leads back there.
    pub fn is_unset(&self, variable: VariableId, statement: RegionId) -> bool {
        let (program, parents) = (self.program, self.flow.parents());
        let Some(definition) = program[parents.function(statement)].definition() else { return false };
        let start = program[statement].span.first;
        definition.locals.contains(&variable)
            && self
                .mentions
                .get(&variable)
                .is_none_or(|places| places.iter().all(|&it| program[it].span.first >= start))
            && !self.may_repeat(statement)
    }

    /// Whether a register is sure to have a value when `statement` starts.
    pub fn is_set(&self, register: VariableId, statement: RegionId) -> bool {
        let (program, parents) = (self.program, self.flow.parents());
        let is_set_before = |region: RegionId| match parents.parent(region).map(|parent| &program[parent].kind) {
            Some(RegionKind::Sequence(all)) => {
                all.iter().take_while(|&&it| it != region).any(|&it| self.sets(it, register))
            }
            Some(RegionKind::Loop(Loop { head: Some(head), body_first: false, .. })) => self.sets(*head, register),
            _ => false,
        };
        program[parents.function(statement)].definition().is_some_and(|it| it.parameters.contains(&register))
            || parents.ancestors(statement).any(is_set_before)
    }

    /// Whether a region that runs to its end has assigned a register.
    fn sets(&self, region: RegionId, register: VariableId) -> bool {
        let program = self.program;
        match &program[region].kind {
            RegionKind::Block(instructions) => {
                let assigning =
                    instructions.iter().filter(|&&id| !matches!(program[id].kind, InstructionKind::Declare { .. }));
                assigning.flat_map(|&id| program[id].outputs()).any(|&place| self.register(place) == Some(register))
            }
            RegionKind::Sequence(children) => children.iter().any(|&child| self.sets(child, register)),
            RegionKind::If { then, otherwise: Some(otherwise), .. } => {
                [then, otherwise].into_iter().all(|&arm| self.sets(arm, register) || self.flow.fails(arm))
            }
            _ => false,
        }
    }

    /// Whether one call of its function may run a statement more than once.
    pub fn may_repeat(&self, statement: RegionId) -> bool {
        let (program, parents) = (self.program, self.flow.parents());
        let repeats =
            |outer: RegionId| matches!(&program[outer].kind, RegionKind::Loop(it) if !self.flow.runs_once(it));
        let leads_back = |&label: &LabelId| parents.function(parents.label(label)) == parents.function(statement);
        parents.ancestors(statement).skip(1).any(repeats) || self.revisited.iter().any(leads_back)
    }

    /// Whether a variable is only ever given the rank in `MPI_COMM_WORLD`, or only its size.
    pub fn role(&self, variable: VariableId) -> Option<Query> {
        self.roles.get_or_init(|| self.derive_roles()).get(&variable).copied()
    }

    /// Whether a library function only computes a number from its arguments, and with `reads` from what they point to.
    pub fn is_arithmetic(&self, function: FunctionId, arguments: usize, reads: bool) -> bool {
        let Callee::Libc(known) = Callee::of(self.program, function) else { return false };
        let takes_values = (0..arguments).all(|it| known.argument(it) == LibcArgument::Value);
        known.is_pure() && arguments > 0 && (takes_values || (reads && known.result == mpi::LibcResult::Value))
    }
}
