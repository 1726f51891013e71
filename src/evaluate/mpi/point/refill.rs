//! Send buffers that the program changes before their requests are complete.
//!
//! A message takes its data at its send, but MPI may read it until the wait. If the buffer differs there, the pass is
//! void, and in the next the data of that send is unknown.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::mail::Parcel;
use super::request::BLOCKING;
use crate::diagnostic::Diagnostic;
use crate::evaluate::execution::Invocation;
use crate::evaluate::mpi::Mpi;
use crate::evaluate::mpi::data::{Buffer, Payload};
use crate::evaluate::values::{ObjectId, Subgroup};
use crate::ir::InstructionId;
use crate::traffic::{Ranks, WorldRank};

/// The pending sends whose data is carried, by their request and their first rank.
pub type CarriedSends = BTreeMap<(u32, WorldRank), CarriedSend>;

#[derive(Clone)]
pub struct CarriedSend {
    ranks: Ranks,
    buffer: Buffer,
    parcel: Rc<Parcel>,
    instruction: InstructionId,
    /// The memory's clock at the send.
    clock: u64,
}

impl Mpi<'_, '_> {
    /// The data of a send, unless an earlier pass has seen its buffer change.
    pub(super) fn payload(&mut self, it: &Invocation, buffer: &Buffer) -> Payload {
        if !self.run.lessons.is_refilled(it.call.instruction) {
            return self.buffers().read_buffer(it, buffer);
        }
        let warning = Diagnostic::warning("this send's buffer is changed before the send is complete")
            .at(self.run.program.sources.position(it.call.span))
            .with_note("what arrives is unknown");
        self.run.log.report_misuse(warning);
        let why = self.run.doubt_in(it, "sends a buffer that is changed before the send is complete");
        Payload::unknown(self.buffers().unread(&buffer.address, why))
    }

    pub(super) fn note_carried(&mut self, it: &Invocation, buffer: Buffer, parcel: &Rc<Parcel>, request: Option<u32>) {
        if let Some(request) = request.filter(|&it| it != BLOCKING && parcel.payload.has_known_data()) {
            let (ranks, instruction, clock) = (it.ranks().clone(), it.call.instruction, self.run.space.memory.clock());
            let send = CarriedSend { ranks, buffer, parcel: parcel.clone(), instruction, clock };
            self.requests.carried.insert((request, it.ranks()[0]), send);
        }
    }

    /// The ranks' request ends. With `is_awaited`, its buffer must still hold what was sent.
    pub(super) fn end_carried(&mut self, ranks: &Ranks, request: u32, is_awaited: bool) {
        let (carried, meter) = (&mut self.requests.carried, self.run.space.meter);
        let among = (request, ranks[0])..=(request, ranks[ranks.len() - 1]);
        let ended: Vec<_> = carried.extract_if(among, |key, _| ranks.lane_of(key.1).is_some()).collect();
        for (_, send) in ended.iter().filter(|_| is_awaited) {
            let memory = &self.run.space.memory;
            let is_untouched = |address: u64| !memory.has_changed_since(ObjectId::locate(address).0, send.clock);
            if self.run.uncertainty().is_some() || send.buffer.address.stored().iter().all(|it| is_untouched(it.bits)) {
                continue;
            }
            let part = Subgroup::filter(&send.ranks, |lane| ranks.lane_of(send.ranks[lane]).is_some());
            if part.is_some_and(|part| self.buffers().differs_from(&part, &send.buffer, &send.parcel.payload)) {
                self.run.lessons.note_refilled(send.instruction);
            }
        }
        self.run.space.meter = meter;
    }
}
