//! What a function may come to, with all that it calls: sends, the start and end of MPI, its size, and purity.

use std::cell::LazyCell;

use rustc_hash::FxHashMap;

use super::{Actions, Callee, Flow, mpi_callee};
use crate::ir::*;
use crate::mpi::{self, Completion, Kind, LibcArgument, LibcResult, ParameterAccess, Role, Trait};

#[derive(Clone, Copy, Debug, Default)]
pub struct FunctionProfile {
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
}

pub(super) type FunctionProfiles = FxHashMap<FunctionId, FunctionProfile>;

impl FunctionProfile {
    fn reach(&mut self, callee: FunctionProfile) {
        self.sends |= callee.sends;
        self.prepares_sends |= callee.prepares_sends;
        self.starts_mpi |= callee.starts_mpi;
        self.ends_mpi |= callee.ends_mpi;
    }

    fn of_mpi(known: &mpi::MpiFunction) -> FunctionProfile {
        let sends_parts = known.kind == Kind::Partitioned && known.position(Role::Destination).is_some();
        FunctionProfile {
            sends: known.kind.sends() || sends_parts,
            prepares_sends: matches!(known.kind, Kind::Send(_, Completion::Persistent)),
            starts_mpi: known.kind == Kind::Init,
            ends_mpi: known.kind == Kind::Finalize,
            ..FunctionProfile::default()
        }
    }
}

impl Flow<'_> {
    pub fn profile(&self, function: FunctionId) -> FunctionProfile {
        self.known.profiles.get_or_init(|| self.find_profiles()).get(&function).copied().unwrap_or_default()
    }

    pub fn call_sends(&self, call: InstructionId) -> bool {
        self.callees(call).iter().any(|&callee| self.profile(callee).sends)
    }

    fn find_profiles(&self) -> FunctionProfiles {
        let (program, graph, mut profiles) = (self.program, self.call_graph(), FunctionProfiles::default());
        let senders = LazyCell::new(|| crate::front::left_out_senders(program));
        for cycle in graph.cycles() {
            let own = |&function: &FunctionId| match Callee::of(program, function) {
                Callee::Defined(definition) => self.profile_of_body(function, definition, &profiles),
                Callee::Mpi(known) => FunctionProfile::of_mpi(known),
                Callee::Libc(known) => FunctionProfile { is_pure: known.is_pure(), ..FunctionProfile::default() },
                Callee::Unlisted => FunctionProfile::default(),
                Callee::Missing => {
                    let is_opaque = matches!(program[function].body, Body::Opaque { .. });
                    let sends = is_opaque || senders.contains(&function) || mpi::is_unlisted(&program[function].name);
                    FunctionProfile { sends, ..FunctionProfile::default() }
                }
            };
            let (members, mut together) = (cycle.iter().map(own).collect::<Vec<_>>(), FunctionProfile::default());
            members.iter().for_each(|&member| together.reach(member));
            for (&function, FunctionProfile { weight, is_pure, .. }) in cycle.iter().zip(members) {
                let (is_recursive, is_pure) = (graph.is_recursive(function), is_pure && cycle.len() == 1);
                profiles.insert(function, FunctionProfile { weight, is_recursive, is_pure, ..together });
            }
        }
        profiles
    }

    fn profile_of_body(
        &self,
        function: FunctionId,
        definition: &Definition,
        callees: &FunctionProfiles,
    ) -> FunctionProfile {
        let (program, paths) = (self.program, self.paths());
        let is_pure = !self.function_effects(function).actions.any(Actions::THREADS | Actions::UNKNOWN);
        let mut profile = FunctionProfile { is_pure, ..FunctionProfile::default() };
        let is_own = |place: PlaceId| {
            program.root_variable(place).is_some_and(|it| matches!(program[it].storage, Storage::Automatic(_)))
        };
        for id in program.instructions_in(definition.root) {
            let instruction = &program[id];
            profile.weight = profile.weight.saturating_add(1);
            profile.is_pure &= instruction.outputs().iter().all(|&place| is_own(place))
                && !matches!(instruction.kind, InstructionKind::Asm { .. });
            let Some(call) = instruction.call() else { continue };
            let is_own_query = mpi_callee(program, call).is_some_and(|known| {
                let mut written =
                    known.parameters.iter().zip(&call.arguments).filter(|it| it.0.access == ParameterAccess::Write);
                known.is(Trait::Inspects) && written.all(|(_, &pointer)| paths.addressed(pointer).is_some_and(is_own))
            });
            profile.is_pure &= !self.callees(id).is_empty();
            for &callee in self.callees(id) {
                let inner = callees.get(&callee).copied().unwrap_or_default();
                profile.reach(inner);
                profile.weight = profile.weight.saturating_add(inner.weight);
                profile.is_pure &= inner.is_pure || is_own_query || callee == function;
            }
        }
        profile
    }

    /// Whether a library function only computes a number from its arguments, and with `reads` from what they point to.
    pub fn is_arithmetic(&self, function: FunctionId, arguments: usize, reads: bool) -> bool {
        let Callee::Libc(known) = Callee::of(self.program, function) else { return false };
        let takes_values = (0..arguments).all(|it| known.argument(it) == LibcArgument::Value);
        known.is_pure() && arguments > 0 && (takes_values || (reads && known.result == LibcResult::Value))
    }
}
