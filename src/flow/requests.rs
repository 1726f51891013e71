//! What a program may do to its requests, besides completing them.

use std::cell::OnceCell;

use rustc_hash::FxHashSet;

use super::{Callee, Flow, Footprint};
use crate::ir::*;
use crate::mpi::{self, Role, Trait};

#[derive(Default)]
pub(super) struct KnownRequests {
    copies_requests: OnceCell<bool>,
    /// Where the requests that may be cancelled were made. `None` if that is not known.
    cancelled: OnceCell<Option<Footprint>>,
}

impl Flow<'_> {
    /// Whether the program may copy a persistent request, so that its place no longer tells which send it stands for.
    pub fn copies_requests(&self) -> bool {
        *self.known.requests.copies_requests.get_or_init(|| {
            let (program, mut kept, mut types) = (self.program, Footprint::default(), FxHashSet::default());
            for (_, known, call) in self.mpi_calls().filter(|it| it.1.is_persistent()) {
                let Some(&request) = known.position(Role::Request).and_then(|it| call.arguments.get(it)) else {
                    continue;
                };
                kept.union_with(&self.points_to(request));
                if let Type::Pointer(handle) = program.types[program[request].ty] {
                    types.insert(handle);
                }
            }
            let may_hold_one = |ty: TypeId| types.contains(&ty) || matches!(program.types[ty], Type::Record(_));
            let is_copied = |place: PlaceId| may_hold_one(program[place].ty) && self.footprint(place).overlaps(&kept);
            let copies_bytes =
                |callee: &FunctionId| matches!(Callee::of(program, *callee), Callee::Libc(it) if it.copies);
            let mut all = self.reachable_definitions().flat_map(|(_, it)| program.instructions_in(it.root));
            all.any(|id| {
                program[id].inputs().into_iter().any(|input| program.loads(input).any(is_copied))
                    || (self.callees(id).iter().any(copies_bytes) && self.instruction_effects(id).reads.overlaps(&kept))
            })
        })
    }

    /// Whether the program may cancel the request that a call makes.
    pub fn may_cancel(&self, call: &Call, known: &mpi::MpiFunction) -> bool {
        let requests = |call: &Call, known: &mpi::MpiFunction| {
            Some(self.points_to(*call.arguments.get(known.position(Role::Request)?)?))
        };
        let cancelled = self.known.requests.cancelled.get_or_init(|| {
            let mut cancelled = Footprint::default();
            for (_, known, call) in self.mpi_calls().filter(|it| it.1.is(Trait::Cancels)) {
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
}
