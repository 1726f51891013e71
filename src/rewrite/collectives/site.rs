//! A call of MPI, with its arguments by role.

use super::facts::Facts;
use crate::flow::{Footprint, Point, mpi_callee};
use crate::ir::{Call, CfgNode, ExprId, InstructionId, Program, Span};
use crate::mpi::{self, Completion, Kind, Role, SendMode};
use crate::symbolic::Term;

#[derive(Clone, Copy)]
pub struct MpiSite<'a> {
    pub id: InstructionId,
    pub span: Span,
    pub known: &'static mpi::MpiFunction,
    pub call: &'a Call,
}

/// Arguments that sends and receives have in common, by position.
#[derive(Clone, Copy)]
pub enum MessageArgument {
    Buffer,
    Count,
    Datatype,
    Peer,
    Communicator = 5,
}

impl<'a> MpiSite<'a> {
    pub fn at(program: &'a Program, id: InstructionId) -> Option<MpiSite<'a>> {
        let call = program[id].call()?;
        let known = mpi_callee(program, call).filter(|known| known.parameters.len() <= call.arguments.len())?;
        Some(MpiSite { id, span: program[id].span, known, call })
    }

    pub fn point(self) -> Point {
        CfgNode::Instruction(self.id)
    }

    pub fn argument(self, role: Role) -> Option<ExprId> {
        Some(self.call.arguments[self.known.position(role)?])
    }

    pub fn term(self, facts: &Facts, role: Role) -> Option<Term> {
        Some(facts.term(self.argument(role)?, self.point()))
    }

    /// A blocking send or receive with an `int` count, which a collective can replace.
    pub fn is_plain(self) -> bool {
        use Completion::Blocking;
        let is_blocking = matches!(
            self.known.kind,
            Kind::Send(SendMode::Standard | SendMode::Synchronous, Blocking) | Kind::Receive(Blocking)
        );
        is_blocking && self.known.parameters[MessageArgument::Count as usize].item_bytes(mpi::Vendor::default()) == 4
    }

    pub fn sends(self) -> bool {
        self.known.kind.sends()
    }

    pub fn receives(self) -> bool {
        matches!(self.known.kind, Kind::Receive(_) | Kind::Sendrecv { .. } | Kind::Probe { .. } | Kind::Start)
    }

    pub fn is_collective(self) -> bool {
        use Kind::*;
        matches!(self.known.kind, Collective(..) | Neighbour(..) | NewCommunicator | FreeCommunicator | File | Start)
    }

    pub fn communicates(self) -> bool {
        self.sends() || self.receives() || self.is_collective()
    }

    /// Of a plain site.
    pub fn part(self, part: MessageArgument) -> ExprId {
        self.call.arguments[part as usize]
    }

    pub fn value(self, facts: &Facts, part: MessageArgument) -> Term {
        facts.term(self.part(part), self.point())
    }

    /// The memory that a plain site sends or receives.
    pub fn data(self, facts: &Facts) -> Footprint {
        facts.flow.buffer(self.id, MessageArgument::Buffer as usize)
    }

    /// The C type of a plain site's elements, if MPI can be relied on to combine them by `op`.
    pub fn reduced_type(self, facts: &Facts, op: mpi::ReductionOp) -> Option<&'static str> {
        let name = facts.name(self.value(facts, MessageArgument::Datatype))?;
        mpi::exact_reduction(&name, op)
    }

    /// The one element of a plain site's datatype, if that is predefined.
    pub fn element(self, facts: &Facts) -> Option<mpi::Element> {
        let name = facts.name(self.value(facts, MessageArgument::Datatype))?;
        Some(mpi::predefined_datatype(mpi::handle(&name)?)?.dense.filter(|run| run.count == 1)?.element)
    }
}
