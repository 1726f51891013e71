//! One-sided communication. Its traffic is recorded, but its data is not followed: a window's memory is unknown.

use super::communicator::world_ranks;
use super::data::Buffer;
use super::point::MessageEnd;
use super::signature::Signature;
use super::{COMMUNICATORS, Mpi, WINDOWS};
use crate::evaluate::execution::{Gap, Invocation};
use crate::evaluate::values::{Scalar, Subgroup, Value};
use crate::mpi::{self, RemoteAccess, Role};
use crate::traffic::{Action, OneSided, WorldRank};

impl Mpi<'_, '_> {
    /// A window's handle names its communicator's family.
    pub fn manage_window(&mut self, it: &Invocation, signature: &Signature) {
        let why = self.run.doubt_in(it, "lets other ranks write this memory");
        if signature.name() == "Win_free" {
            return self.store_handle(it.ranks(), &it.argument(0), mpi::handle("MPI_WIN_NULL").unwrap_or(0));
        }
        self.spoil_outputs(it, signature, why);
        if matches!(signature.name(), "Win_create" | "Win_attach") {
            self.run.space.expose(&signature.named(it, "base"), why);
        }
        if signature.position(Role::Communicator).is_some() {
            for (family, part) in self.registry.families(self.run, it.ranks(), &signature.get(it, Role::Communicator)) {
                let output = signature.named(it, "win").of(&part);
                family
                    .into_iter()
                    .for_each(|family| self.store_handle(&part.ranks, &output, WINDOWS + i64::from(family.id.0)));
            }
        }
    }

    pub fn access_window(&mut self, it: &Invocation, signature: &Signature, access: RemoteAccess) {
        let ops = signature.get(it, Role::Op);
        if access == RemoteAccess::Fetch && ops.stored().len() > 1 {
            let parts = Subgroup::by_value(it.ranks(), &ops);
            if parts.len() > 1 {
                return parts.iter().for_each(|(_, part)| self.access_window(&it.of(part), signature, access));
            }
        }
        let op = ops.at(0).number().map(mpi::predefined_op);
        // The atomic calls have no count, and move one item.
        let whole = |buffer: Buffer| {
            if signature.call.named("datatype").is_some() { Buffer { count: Value::int(1), ..buffer } } else { buffer }
        };
        let (sent, received) = (whole(Buffer::sent(it, signature)), whole(Buffer::received(it, signature)));
        let transfers = match access {
            RemoteAccess::Put => vec![(OneSided::Put, &sent)],
            RemoteAccess::Accumulate => vec![(OneSided::Accumulate, &sent)],
            RemoteAccess::Get => vec![(OneSided::Get, &received)],
            RemoteAccess::Fetch if op == Ok(Some(mpi::ReductionOp::Keep)) => vec![(OneSided::Get, &received)],
            RemoteAccess::Fetch => vec![(OneSided::Accumulate, &sent), (OneSided::Get, &received)],
        };
        let handles = signature
            .named(it, "win")
            .map(|it| Scalar::from_number(it.number().map(|it| it.wrapping_add(COMMUNICATORS - WINDOWS))));
        for (family, part) in self.registry.families(self.run, it.ranks(), &handles) {
            let (inner, numbers) = (it.of(&part), signature.get(it, Role::Destination).of(&part));
            let targets = world_ranks(self.run, inner.ranks(), &family, &numbers);
            let Some(present) = self.with_peer(&inner, &numbers, &targets, MessageEnd::Sender) else { continue };
            for &(access, buffer) in &transfers {
                let bytes = self.buffers().size_of(&buffer.of(&part).of(&present));
                let target =
                    self.run.known(&targets.of(&present), Some(Gap::Collectives), |target| WorldRank(target as u32));
                let (bytes, site) =
                    (self.run.known(&bytes, Some(Gap::Collectives), |bytes| bytes as u64), self.run.site(it));
                let first = self.run.log.len();
                self.run.record(&present.ranks, site, Action::OneSided { access, target, bytes });
                // With `MPI_NO_OP`, a fetch sends nothing.
                if let (Err(why), OneSided::Accumulate, 2) = (op, access, transfers.len()) {
                    self.run.repeat_unknown(first, why);
                }
            }
        }
        if matches!(access, RemoteAccess::Get | RemoteAccess::Fetch) {
            let why = self.run.doubt_in(it, "reads another rank's window, which is not followed");
            self.buffers().spoil_buffer(it.ranks(), &received, why);
        }
        if signature.position(Role::Request).is_some() {
            self.new_request(it, signature, false);
        }
    }
}
