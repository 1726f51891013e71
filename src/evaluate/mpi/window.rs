//! One-sided communication. Its traffic is recorded, but its data is not followed: a window's memory is unknown.

use super::buffer::Buffer;
use super::datatype::is_scattered;
use super::exchange::Side;
use super::{COMMUNICATORS, Signature, WINDOWS};
use crate::evaluate::doubt::DoubtId;
use crate::evaluate::library::Invocation;
use crate::evaluate::log::Gap;
use crate::evaluate::machine::Machine;
use crate::evaluate::target::ObjectId;
use crate::evaluate::value::{Part, Scalar, Value};
use crate::mpi::{self, RemoteAccess, Role};
use crate::traffic::{Action, OneSided, Times, WorldRank};

impl Machine<'_> {
    /// The objects that the pointers may lead into.
    pub(super) fn objects_behind(&self, pointer: &Value) -> Vec<ObjectId> {
        let mut objects = Vec::new();
        for &pointer in pointer.stored() {
            match pointer.doubt() {
                Some(doubt) => objects
                    .extend(self.space.doubts.targets(doubt).iter().flat_map(|it| self.space.memory.members(it.0))),
                None if pointer.is_address() => objects.push(ObjectId::locate(pointer.bits).0),
                None => {}
            }
        }
        objects.dedup();
        objects
    }

    /// Makes the objects that the pointers lead into unknown for the rest of the run.
    pub fn expose(&mut self, pointer: &Value, why: DoubtId) {
        for object in self.objects_behind(pointer) {
            if !self.space.memory[object].exposed {
                self.space.memory.expose(object, Scalar::unknown(why));
            }
        }
    }

    /// Likewise for all that the call's receive buffer may take in.
    pub(super) fn expose_received(&mut self, it: &Invocation, signature: &Signature, why: DoubtId) {
        let buffer = Buffer::received(it, signature);
        self.expose(&buffer.address, why);
        let is_near = |&handle: &Scalar| self.datatype(handle).layout.is_ok_and(|layout| !is_scattered(&layout));
        if signature.position(Role::ReceiveBuffer).is_some() && !buffer.datatype.stored().iter().all(is_near) {
            let far = self.far_places(it, signature, why);
            self.expose(&Value::unknown(far), why);
        }
    }

    /// A window's handle names its communicator's family.
    pub(super) fn manage_window(&mut self, it: &Invocation, signature: &Signature) {
        let why = self.doubt_in(it, "lets other ranks write this memory");
        if signature.name() == "Win_free" {
            return self.store_handle(it.ranks(), &it.argument(0), mpi::handle("MPI_WIN_NULL").unwrap_or(0));
        }
        self.spoil_outputs(it, signature, why);
        if matches!(signature.name(), "Win_create" | "Win_attach") {
            self.expose(&signature.named(it, "base"), why);
        }
        if signature.position(Role::Communicator).is_some() {
            for (family, part) in self.families(it.ranks(), &signature.get(it, Role::Communicator)) {
                let output = signature.named(it, "win").of(&part);
                family
                    .into_iter()
                    .for_each(|family| self.store_handle(&part.ranks, &output, WINDOWS + i64::from(family.id.0)));
            }
        }
    }

    pub(super) fn access_window(&mut self, it: &Invocation, signature: &Signature, access: RemoteAccess) {
        let ops = signature.get(it, Role::Op);
        if access == RemoteAccess::Fetch && ops.stored().len() > 1 {
            let parts = Part::by_value(it.ranks(), &ops);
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
            RemoteAccess::Fetch if op == Ok(Some(mpi::Op::Keep)) => vec![(OneSided::Get, &received)],
            RemoteAccess::Fetch => vec![(OneSided::Accumulate, &sent), (OneSided::Get, &received)],
        };
        let handles = signature
            .named(it, "win")
            .map(|it| Scalar::from_number(it.number().map(|it| it.wrapping_add(COMMUNICATORS - WINDOWS))));
        for (family, part) in self.families(it.ranks(), &handles) {
            let (inner, numbers) = (it.of(&part), signature.get(it, Role::Destination).of(&part));
            let targets = self.world_ranks(inner.ranks(), &family, &numbers);
            let Some(present) = self.with_peer(&inner, &numbers, &targets, Side::Sender) else { continue };
            for &(access, buffer) in &transfers {
                let bytes = self.size_of(&buffer.of(&part).of(&present));
                let target =
                    self.known(&targets.of(&present), Some(Gap::Collectives), |target| WorldRank(target as u32));
                let (bytes, site) = (self.known(&bytes, Some(Gap::Collectives), |bytes| bytes as u64), self.site(it));
                let first = self.log.len();
                self.record(&present.ranks, site, Action::OneSided { access, target, bytes });
                // With `MPI_NO_OP`, a fetch sends nothing.
                if let (Err(why), OneSided::Accumulate, 2) = (op, access, transfers.len()) {
                    let cause = self.log.cause(why, &self.space.doubts);
                    self.log.wrap(first, Times::Unknown(cause));
                }
            }
        }
        if matches!(access, RemoteAccess::Get | RemoteAccess::Fetch) {
            let why = self.doubt_in(it, "reads another rank's window, which is not followed");
            self.spoil_buffer(it.ranks(), &received, why);
        }
        if signature.position(Role::Request).is_some() {
            self.new_request(it, signature, false);
        }
    }
}
