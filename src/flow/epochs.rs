//! Where a call stands among the barriers, which cut a run into epochs.
//!
//! A barrier here is a call that no rank leaves before all ranks have entered it: `MPI_Barrier`, or an `MPI_Allreduce`
//! that is not empty, on `MPI_COMM_WORLD` or a duplicate. All ranks pass equally many, at the same calls or not. So two
//! calls are in one epoch only if they can have equally many barriers before them, and equally many after them.

use indexmap::IndexSet;
use petgraph::Direction;
use rustc_hash::FxHashMap;

use super::library::{self, Callee, mpi_callee, predefined_bytes};
use super::{Actions, Flow, Origin};
use crate::ir::*;
use crate::mpi::{self, CollectiveOp, Completion, Kind, Role};

/// Stands for this many barriers or more.
const MANY: u8 = 6;

/// What the paths from one end of the run, or of a function, to some point hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct BarrierStretch {
    least: u8,
    most: u8,
    /// The rank may communicate between the point and the nearest barrier.
    pub talks: bool,
    /// Some path ends the program, and does not return.
    exits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct EpochRange {
    pub before: BarrierStretch,
    pub after: BarrierStretch,
}

pub(super) struct Epochs([BarrierSide; 2]);

/// What lies before each call, or after it.
struct BarrierSide {
    direction: Direction,
    /// A function that communicates and cannot be passed has no entry.
    through: FxHashMap<FunctionId, BarrierStretch>,
    /// From the end of its function to each call of the functions that communicate.
    within: FxHashMap<InstructionId, BarrierStretch>,
    /// From the end of the run to each function.
    outside: FxHashMap<FunctionId, BarrierStretch>,
}

impl BarrierStretch {
    const ANY: BarrierStretch = BarrierStretch { least: 0, most: MANY, talks: true, exits: true };

    fn or(self, other: BarrierStretch) -> BarrierStretch {
        let (least, most) = (self.least.min(other.least), self.most.max(other.most));
        BarrierStretch { least, most, talks: self.talks || other.talks, exits: self.exits || other.exits }
    }

    fn then(self, nearer: BarrierStretch) -> BarrierStretch {
        BarrierStretch {
            least: if nearer.exits { nearer.least } else { MANY.min(self.least + nearer.least) },
            most: MANY.min(self.most + nearer.most),
            talks: nearer.talks || (self.talks && nearer.least == 0),
            exits: self.exits || nearer.exits,
        }
    }

    fn meets(self, other: BarrierStretch) -> bool {
        self.least <= other.most && other.least <= self.most
    }
}

impl EpochRange {
    pub const ANY: EpochRange = EpochRange { before: BarrierStretch::ANY, after: BarrierStretch::ANY };

    pub fn may_share_epoch(self, other: EpochRange) -> bool {
        self.before.meets(other.before) && self.after.meets(other.after)
    }
}

/// Adds to an entry, and tells whether that changed it.
fn widen<K: std::hash::Hash + Eq>(map: &mut FxHashMap<K, BarrierStretch>, key: K, stretch: BarrierStretch) -> bool {
    let wider = map.get(&key).map_or(stretch, |known| known.or(stretch));
    map.insert(key, wider) != Some(wider)
}

impl Flow<'_> {
    /// The epochs in which a call, or anything that it calls, may run.
    pub(super) fn moment(&self, id: InstructionId) -> EpochRange {
        let Some(Epochs(sides)) = self.known.epochs.get_or_init(|| self.find_epochs()) else { return EpochRange::ANY };
        let [before, after] = sides.each_ref().map(|side| {
            let (own, around) = self.step(side, id).zip(self.leading_to(side, id))?;
            Some(around.or(around.then(own)))
        });
        EpochRange { before: before.unwrap_or(BarrierStretch::ANY), after: after.unwrap_or(BarrierStretch::ANY) }
    }

    /// `None` if the control flow does not show all barriers.
    fn find_epochs(&self) -> Option<Epochs> {
        let jumps = |&(_, callee): &_| matches!(Callee::of(self.program, callee), Callee::Libc(known) if known.jumps);
        let is_hidden = self.pointers().called_from_outside.iter().chain(&self.program.constructors);
        let is_shown = is_hidden.into_iter().all(|&it| !self.talks(it)) && !self.library_calls().iter().any(jumps);
        is_shown.then(|| Epochs([Direction::Outgoing, Direction::Incoming].map(|direction| self.side(direction))))
    }

    fn talks(&self, function: FunctionId) -> bool {
        let messages = Actions::SEND | Actions::RECEIVE | Actions::COLLECTIVE | Actions::COMPLETION;
        self.function_effects(function).actions.any(messages | Actions::OTHER_MPI)
    }

    fn side(&self, direction: Direction) -> BarrierSide {
        let (through, within, outside) = Default::default();
        let mut side = BarrierSide { direction, through, within, outside };
        let functions = || self.reachable_definitions().map(|(function, _)| function);
        let mut pending: IndexSet<FunctionId> = functions().filter(|&it| self.talks(it)).collect();
        while let Some(function) = pending.pop() {
            if self.pass_through(&mut side, function).is_some_and(|it| widen(&mut side.through, function, it)) {
                let blocks = self.callers(function).iter().filter_map(|&call| self.parents().block(call));
                pending.extend(blocks.map(|block| self.parents().function(block)));
            }
        }
        for function in functions().filter(|&it| self.all_callers(it).is_none()) {
            let is_main =
                Some(function) == self.program.main && !self.pointers().called_from_outside.contains(&function);
            side.outside.insert(function, if is_main { BarrierStretch::default() } else { BarrierStretch::ANY });
            pending.insert(function);
        }
        while let Some(function) = pending.pop() {
            let definition = self.program[function].definition();
            for (id, _) in definition.into_iter().flat_map(|it| self.program.calls_in(it.root)) {
                let stretch = self.leading_to(&side, id).unwrap_or(BarrierStretch::ANY);
                let callees = self.callees(id).iter().filter(|&&callee| self.is_reachable(callee));
                pending.extend(callees.filter(|&&callee| widen(&mut side.outside, callee, stretch)));
            }
        }
        side
    }

    fn leading_to(&self, side: &BarrierSide, id: InstructionId) -> Option<BarrierStretch> {
        let function = self.parents().function(self.parents().block(id)?);
        let within = if self.talks(function) { *side.within.get(&id)? } else { self.silent(side, function) };
        Some(side.outside.get(&function)?.then(within))
    }

    /// Any part of a function that does not communicate.
    fn silent(&self, side: &BarrierSide, function: FunctionId) -> BarrierStretch {
        let exits = side.direction == Direction::Incoming && self.function_effects(function).actions.any(Actions::EXIT);
        BarrierStretch { exits, ..BarrierStretch::default() }
    }

    /// Notes what leads to each call of a function, and gives what leads through all of it.
    fn pass_through(&self, side: &mut BarrierSide, function: FunctionId) -> Option<BarrierStretch> {
        let cfg = self.cfg(self.program[function].definition()?);
        let (start, end) =
            if side.direction == Direction::Outgoing { (cfg.entry, cfg.exit) } else { (cfg.exit, cfg.entry) };
        let step = |node: CfgNodeId| match cfg.graph[node] {
            CfgNode::Instruction(id) => self.step(side, id),
            _ => Some(BarrierStretch::default()),
        };
        let steps: Vec<Option<BarrierStretch>> = cfg.graph.node_indices().map(step).collect();
        let is_start = |node: &CfgNodeId| *node == start || steps[node.index()].is_some_and(|it| it.exits);
        let mut pending: IndexSet<CfgNodeId> = cfg.graph.node_indices().filter(is_start).collect();
        let mut reached: FxHashMap<_, _> = pending.iter().map(|&node| (node, BarrierStretch::default())).collect();
        while let Some(node) = pending.pop() {
            let Some(stretch) = steps[node.index()].map(|step| reached[&node].then(step)) else { continue };
            let next = cfg.graph.neighbors_directed(node, side.direction);
            pending.extend(next.filter(|&next| widen(&mut reached, next, stretch)));
        }
        side.within.extend(reached.iter().filter_map(|(&node, &stretch)| match cfg.graph[node] {
            CfgNode::Instruction(id) => Some((id, stretch)),
            _ => None,
        }));
        reached.get(&end).copied()
    }

    /// What leads through one instruction.
    fn step(&self, side: &BarrierSide, id: InstructionId) -> Option<BarrierStretch> {
        let Some(call) = self.program[id].call() else { return Some(BarrierStretch::default()) };
        let of_callee = |&callee: &FunctionId| match Callee::of(self.program, callee) {
            Callee::Defined(_) if self.talks(callee) => side.through.get(&callee).copied(),
            Callee::Defined(_) => Some(self.silent(side, callee)),
            Callee::Mpi(known) => Some(self.mpi_step(known, call)),
            _ => {
                let exits = library::actions(self.program, callee, call).any(Actions::EXIT);
                Some(BarrierStretch {
                    exits: exits && side.direction == Direction::Incoming,
                    ..BarrierStretch::default()
                })
            }
        };
        let unknown = self.may_call_outside(call).then_some(BarrierStretch::default());
        self.callees(id).iter().filter_map(of_callee).chain(unknown).reduce(BarrierStretch::or)
    }

    fn mpi_step(&self, known: &mpi::MpiFunction, call: &Call) -> BarrierStretch {
        use CollectiveOp::{Allreduce, Barrier};
        if self.is_barrier(known, call) {
            return BarrierStretch { least: 1, most: 1, ..BarrierStretch::default() };
        }
        let may_be_barrier = matches!(known.kind, Kind::Collective(Barrier | Allreduce, _, Completion::Blocking));
        let talks = !known.kind.is_local() && !matches!(known.kind, Kind::Init | Kind::Finalize | Kind::Abort);
        BarrierStretch { most: may_be_barrier.into(), talks, ..BarrierStretch::default() }
    }

    pub(super) fn is_barrier(&self, known: &mpi::MpiFunction, call: &Call) -> bool {
        let argument = |role| call.arguments.get(known.position(role)?).copied();
        let waits_for_all = match known.kind {
            Kind::Collective(CollectiveOp::Barrier, _, Completion::Blocking) => true,
            Kind::Collective(CollectiveOp::Allreduce, _, Completion::Blocking) => {
                argument(Role::ReceiveCount).and_then(|it| self.constant(it)) > Some(0)
                    && argument(Role::ReceiveType).and_then(|it| predefined_bytes(self.program, it)) > Some(0)
            }
            _ => false,
        };
        waits_for_all && argument(Role::Communicator).is_some_and(|it| self.holds_all_ranks(it))
    }

    /// Whether a communicator is always `MPI_COMM_WORLD` or a duplicate of it.
    pub(super) fn holds_all_ranks(&self, communicator: ExprId) -> bool {
        let (program, handles) = (self.program, mpi::handles());
        let is = |expr, handle: i64| self.constant(expr) == Some(handle.into());
        let holds_all = |origin| match origin {
            Origin::Zero => true,
            Origin::Computed(expr) => is(expr, handles.comm_world) || is(expr, handles.comm_null),
            Origin::Call(id) => program[id].call().is_some_and(|call| match mpi_callee(program, call) {
                Some(known) if known.is(mpi::Trait::Duplicates) => {
                    call.arguments.first().is_some_and(|&it| is(it, handles.comm_world))
                }
                known => known.is_some_and(|it| it.kind == Kind::FreeCommunicator),
            }),
        };
        self.origins(communicator).is_some_and(|origins| origins.into_iter().all(holds_all))
    }
}
