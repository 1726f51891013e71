//! Whether the program at hand shows all that its ranks do together.

use crate::flow::{Callee, Flow};
use crate::ir::Span;
use crate::mpi::{Kind, SendMode, Trait};
use crate::rewrite::{Obstacle, Rule};

/// What must hold of the whole program before any of its messages is understood.
pub fn communication_is_known(flow: &Flow) -> Result<(), Obstacle> {
    let (program, refuse) = (flow.program, |reason: &str, blocker: Option<Span>| {
        Err(Obstacle::new(Rule::ProgramNotKnown, reason, blocker))
    });
    if !flow.errors_are_fatal() {
        return refuse("part of the program is not at hand, or it handles MPI's errors itself", None);
    }
    if let Some(threads) = flow.talking_threads() {
        return refuse("several threads of a rank may communicate, in any order", Some(threads));
    }
    for (id, call) in flow.reachable_definitions().flat_map(|(_, definition)| program.calls_in(definition.root)) {
        for &callee in flow.callees(id) {
            let what = match Callee::of(program, callee) {
                Callee::Mpi(known) if known.is(Trait::Bridges) && !known.kind.is_local() => "intercommunicators",
                Callee::Mpi(known) if known.is(Trait::Cancels) || known.is(Trait::Bridges) => &known.name,
                Callee::Mpi(known) if !known.kind.is_local() && program.direct_callee(call).is_none() => {
                    "pointers to MPI's functions"
                }
                Callee::Mpi(known) => match known.kind {
                    Kind::Process | Kind::Partitioned | Kind::Window | Kind::Send(SendMode::Ready, _) => &known.name,
                    _ => continue,
                },
                Callee::Libc(known) if known.jumps => "`longjmp`",
                Callee::Unlisted if flow.takes_communicator(callee) => "a library that communicates",
                _ => continue,
            };
            return refuse(
                &format!("the program uses {what}, with which the order of its messages cannot be followed"),
                Some(program[id].span),
            );
        }
    }
    Ok(())
}
