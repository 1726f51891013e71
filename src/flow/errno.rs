//! The calls between which no MPI call may be put, since any of those may change `errno`.

use petgraph::Direction;
use rustc_hash::FxHashSet;

use super::library::{Callee, literal, mpi_callee};
use super::{Actions, Flow};
use crate::ir::*;
use crate::mpi::LibcResult;

impl Flow<'_> {
    pub(super) fn errno_actions(&self, id: InstructionId) -> Actions {
        Actions::ERRNO.when(self.known.errno.get_or_init(|| self.find_errno_calls()).contains(&id))
    }

    /// Those that read it on the way to something other than a failure.
    fn errno_readers(&self) -> impl Iterator<Item = InstructionId> {
        let (program, parents) = (self.program, self.parents());
        let reads = move |&&(id, function): &&(InstructionId, FunctionId)| {
            let Callee::Libc(known) = Callee::of(program, function) else { return false };
            let format = known.format.and_then(|it| literal(program, *program[id].call()?.arguments.get(it)?));
            let mut around = parents.block(id).into_iter().flat_map(|block| parents.ancestors(block));
            let is_arm = |region| parents.parent(region).is_some_and(|it| program[it].expr().is_some());
            (known.reads_errno || format.is_some_and(|format| format.windows(2).any(|it| it == b"%m")))
                && !around.any(|region| (is_arm(region) || self.is_subroutine(region)) && self.fails(region))
        };
        self.library_calls().iter().filter(reads).map(|&(id, _)| id)
    }

    /// Whether a region is the body of a function other than `main`.
    fn is_subroutine(&self, region: RegionId) -> bool {
        self.parents().parent(region).is_none() && Some(self.parents().function(region)) != self.program.main
    }

    /// Walks back from each reader to the calls that may have set it, and stops at those that may spoil it anyway.
    fn find_errno_calls(&self) -> FxHashSet<InstructionId> {
        let (program, parents) = (self.program, self.parents());
        let mut calls: FxHashSet<InstructionId> = self.errno_readers().collect();
        let at = |id: InstructionId| Some((parents.function(parents.block(id)?), CfgNode::Instruction(id), true));
        // With whether the walk began in the function, and so goes on in all of its callers.
        let mut pending: Vec<(FunctionId, CfgNode, bool)> = calls.iter().copied().filter_map(at).collect();
        let mut seen: FxHashSet<_> = pending.iter().copied().collect();
        while let Some((function, node, is_outward)) = pending.pop() {
            let Some(cfg) = program[function].definition().map(|it| self.cfg(it)) else { continue };
            let mut next = Vec::new();
            if is_outward && cfg.id(node) == cfg.entry {
                next.extend(self.callers(function).iter().copied().filter_map(at));
            }
            for earlier in cfg.graph.neighbors_directed(cfg.id(node), Direction::Incoming).map(|it| cfg.graph[it]) {
                let mut is_spoilt = false;
                if let CfgNode::Instruction(id) = earlier {
                    let known = program[id].call().and_then(|call| mpi_callee(program, call));
                    is_spoilt = known.is_some_and(|known| !known.kind.is_local());
                    for &callee in self.callees(id) {
                        match Callee::of(program, callee) {
                            Callee::Defined(_) => next.push((callee, CfgNode::Exit, false)),
                            Callee::Libc(known) if known.sets_errno => {
                                calls.insert(id);
                                is_spoilt = (known.input || known.output) && self.callees(id).len() == 1;
                            }
                            Callee::Libc(known) if known.result == LibcResult::New => _ = calls.insert(id),
                            _ => {}
                        }
                    }
                }
                next.extend((!is_spoilt).then_some((function, earlier, is_outward)));
            }
            pending.extend(next.into_iter().filter(|&it| seen.insert(it)));
        }
        calls
    }
}
