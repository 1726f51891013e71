//! One-sided communication. Its traffic is recorded, but its data is not followed: a window's memory is unknown.

use super::buffer::Buffer;
use super::exchange::Side;
use super::{COMMUNICATORS, Signature, WINDOWS};
use crate::evaluate::doubt::DoubtId;
use crate::evaluate::library::Invocation;
use crate::evaluate::log::Gap;
use crate::evaluate::machine::Machine;
use crate::evaluate::target::{ObjectId, Target};
use crate::evaluate::value::{Scalar, Value};
use crate::mpi::{self, RemoteAccess, Role};
use crate::traffic::{Action, OneSided, WorldRank};

impl Machine<'_> {
    /// Makes the objects that the pointers lead into unknown for the rest of the run.
    pub fn expose(&mut self, pointer: &Value, why: DoubtId) {
        for &pointer in pointer.stored() {
            let targets = match pointer.doubt() {
                Some(doubt) => self.space.doubts.targets(doubt).iter().map(|target| target.0).collect(),
                None => vec![Target::Object(ObjectId::locate(pointer.bits).0)],
            };
            let objects: Vec<ObjectId> =
                targets.into_iter().flat_map(|target| self.space.memory.members(target)).collect();
            for object in objects.into_iter().filter(|&object| !self.space.memory[object].exposed).collect::<Vec<_>>() {
                self.space.memory.expose(object, Scalar::unknown(why));
            }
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
        // The atomic calls have no count, and move one item.
        let whole = |buffer: Buffer| {
            if signature.call.named("datatype").is_some() { Buffer { count: Value::int(1), ..buffer } } else { buffer }
        };
        let (sent, received) = (whole(Buffer::sent(it, signature)), whole(Buffer::received(it, signature)));
        let transfers = match access {
            RemoteAccess::Put => vec![(OneSided::Put, &sent)],
            RemoteAccess::Accumulate => vec![(OneSided::Accumulate, &sent)],
            RemoteAccess::Get => vec![(OneSided::Get, &received)],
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
                self.record(&present.ranks, site, Action::OneSided { access, target, bytes });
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
