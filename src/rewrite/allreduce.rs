//! `MPI_Allreduce` becomes `MPI_Iallreduce`, with its wait after the work that follows.
//!
//! The frame proves that the request may stay pending there. A collective must also be exact, since the library may
//! combine the values in another order, and meet only itself, since a blocking one never matches a nonblocking one.

use std::cell::LazyCell;

use super::scene::{Agenda, CollectiveCall, communication_is_known};
use super::{Context, PassOutcome};
use crate::mpi::{CollectiveOp, Completion, Kind};

pub fn run(context: &Context) -> PassOutcome {
    let flow = &context.flow;
    let agenda = Agenda::new(context, |it| {
        matches!(it.kind, Kind::Collective(CollectiveOp::Allreduce, _, Completion::Blocking))
    });
    let all: Vec<CollectiveCall> = agenda.reachable().map(|(id, _)| CollectiveCall { flow, id }).collect();
    let program_is_known = LazyCell::new(|| communication_is_known(flow));
    agenda.plan_each(
        |id| CollectiveCall { flow, id }.is_exact().and_then(|()| (*program_is_known).clone()),
        |scene, event| {
            let operation = scene.operation(event)?;
            let overlap = scene.longest_overlap(&operation, false)?;
            CollectiveCall { flow, id: operation.instruction }.meets_only_itself(&all)?;
            scene.keep_pending(&overlap)
        },
    )
}
