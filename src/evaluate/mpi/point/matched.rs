//! Matched probes. One is a probe, and at once a receive of that message into a buffer of the evaluator's own, from
//! which the later call unpacks it. The message's handle is that of a request which holds the buffer and the status.

use super::request::{BLOCKING, request_of};
use super::{MessageStatus, Transfer};
use crate::evaluate::execution::{Invocation, Stage, largest};
use crate::evaluate::mpi::data::Buffer;
use crate::evaluate::mpi::signature::Signature;
use crate::evaluate::mpi::{Mpi, REQUESTS};
use crate::evaluate::schedule::Waiting;
use crate::evaluate::values::{Scalar, Subgroup, Value};
use crate::mpi::Role;

impl Mpi<'_, '_> {
    pub fn probe_matched(&mut self, it: &Invocation, signature: &Signature) {
        if !matches!(it.group.stage, Stage::Resumed(_)) {
            self.receive(it, &Transfer::received(it, signature), BLOCKING);
        }
        let Some(part) = self.ready_part(it, Waiting::Message, |_, receive| receive.request == BLOCKING) else {
            return;
        };
        let (it, why) = (&it.of(&part), self.run.doubt_in(it, "may or may not find a message"));
        let (ranks, asked) = (it.ranks(), Transfer::received(it, signature));
        let message = self.requests.hold_message(&mut self.run.space, ranks);
        let status = self.requests.kept_status(message);
        self.spoil_status(ranks, &status, self.run.space.doubts.undefined);
        self.finish_receive(ranks, BLOCKING, Some(&status));
        self.give_kept_status(ranks, message, &signature.get(it, Role::Status));

        let MessageStatus { source, tag, bytes } = MessageStatus::load(self.run, ranks, &status);
        let address: Value =
            self.run.allocate(it, largest(&bytes), Scalar::unknown(self.run.space.doubts.unset)).into();
        self.requests.contents.set(&mut self.run.space, ranks, message, address.clone());
        let buffer = Some(Buffer::of_bytes(address, bytes));
        self.receive(it, &Transfer { buffer, peer: source, tag, ..asked.clone() }, BLOCKING);
        ranks.iter().for_each(|&rank| self.mailboxes.match_mail(rank, self.channels, &mut self.run.space.meter));
        self.finish_receive(ranks, BLOCKING, None);

        // A probe of `MPI_PROC_NULL` gives a constant.
        let is_rank = |peer: Scalar| peer.number().is_ok_and(|peer| peer != self.run.constants().proc_null);
        let handle = Scalar::int(REQUESTS + i64::from(message));
        let handles = asked.peer.map(|peer| if is_rank(peer) { handle } else { Scalar::unknown(why) });
        self.store_handles(ranks, &signature.named(it, "message"), handles);
    }

    pub fn receive_probed(&mut self, it: &Invocation, signature: &Signature) {
        let why = self.run.doubt_in(it, "receives a message that a probe took");
        let handles = self.load_handle(it.ranks(), &signature.named(it, "message"));
        for (message, part) in Subgroup::by(it.ranks(), &handles, |handle| handle.number().ok().and_then(request_of)) {
            let it = &it.of(&part);
            match message.filter(|_| !self.survives_errors()) {
                Some(message) => self.unpack_message(it, signature, message),
                None => {
                    self.spoil_outputs(it, signature, why);
                    self.spoil_received(it.ranks(), &Buffer::received(it, signature), why);
                }
            }
        }
    }

    fn unpack_message(&mut self, it: &Invocation, signature: &Signature, message: u32) {
        let ranks = it.ranks();
        let address = self.requests.contents.get(&mut self.run.space, ranks, message);
        let address = address.map(|word| word.doubt().map_or(word, Scalar::unknown));
        let bytes = MessageStatus::load_bytes(self.run, ranks, &self.requests.kept_status(message));
        let payload = self.buffers().read_buffer(it, &Buffer::of_bytes(address.clone(), bytes));
        self.buffers().deliver_each(ranks, &Buffer::received(it, signature), |lane| payload.at(lane));
        self.run.free(ranks, &address);
        let null =
            crate::mpi::handle("MPI_MESSAGE_NULL").map_or(Value::unknown(self.run.space.doubts.undefined), Value::int);
        self.store_handles(ranks, &signature.named(it, "message"), null);
        if signature.call.makes_request() {
            self.requests.mark_delivered(&mut self.run.space, ranks, message);
            self.store_handle(ranks, &signature.get(it, Role::Request), REQUESTS + i64::from(message));
        } else {
            self.give_kept_status(ranks, message, &signature.get(it, Role::Status));
            self.requests.release_request(&mut self.run.space, ranks, message);
        }
    }
}
