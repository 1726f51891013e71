//! Request handles, and persistent requests.
//!
//! A request is the lowest number that is free on all the ranks that start it, so its handle is the same on all of
//! them, and again in each turn of a loop.

use super::buffer::Buffer;
use super::exchange::{Channel, Side};
use super::point::Transfer;
use super::{REQUESTS, Signature};
use crate::evaluate::library::Invocation;
use crate::evaluate::machine::Machine;
use crate::evaluate::value::{Part, Scalar, Value};
use crate::mpi::{Role, handles};
use crate::traffic::{Ranks, Times};

/// The request of a call that waits itself.
pub const BLOCKING: u32 = 0;
/// The first persistent request.
pub const PERSISTENT: u32 = 1 << 24;

/// What a request's word holds.
const FREE: Scalar = Scalar::ZERO;
const OTHER: Scalar = Scalar::int(1);
const RECEIVE: Scalar = Scalar::int(2);
const SEND: Scalar = Scalar::int(3);
/// Its data has been delivered, and its status is kept.
const DELIVERED: Scalar = Scalar::int(4);

/// The words of a persistent request: its kind, then the arguments of its transfer.
const ROW_BYTES: u64 = 64;

impl Machine<'_> {
    pub(super) fn store_handle(&mut self, ranks: &Ranks, address: &Value, handle: i64) {
        self.space.store(ranks, address, self.vendor().handle_bytes() as u8, Value::int(handle));
    }

    pub(super) fn load_handle(&mut self, ranks: &Ranks, address: &Value) -> Value {
        self.space.load(ranks, address, self.vendor().handle_bytes() as u8)
    }

    fn word_of(&self, request: u32) -> Value {
        let exchange = &self.state.exchange;
        Value::Same(Scalar::address(match request.checked_sub(PERSISTENT) {
            Some(row) => exchange.persistent.address() + ROW_BYTES * u64::from(row),
            None => exchange.requests.address() + 8 * u64::from(request),
        }))
    }

    /// Takes the first request from `first` on that no rank is known to use, and stores its handle.
    fn take_request(&mut self, it: &Invocation, signature: &Signature, first: u32, kind: Scalar) -> u32 {
        let is_free = |machine: &mut Self, request: u32| {
            let kinds = machine.space.load(it.ranks(), &machine.word_of(request), 8);
            machine.space.meter.spend(1);
            kinds.stored().iter().all(|&kind| kind == FREE || !kind.is_plain() && request < PERSISTENT)
        };
        let request = (first..first + PERSISTENT / 8).find(|&request| is_free(self, request)).unwrap_or(first);
        self.space.store(it.ranks(), &self.word_of(request), 8, kind.into());
        let address = signature.get(it, Role::Request);
        self.store_handle(it.ranks(), &address, REQUESTS + i64::from(request));
        if signature.position(Role::Destination).is_some() {
            let objects = self.objects_behind(&address);
            self.registry.send_requests.extend(objects);
        }
        request
    }

    pub(super) fn new_request(&mut self, it: &Invocation, signature: &Signature, receives: bool) -> u32 {
        // On the paths of an unknown branch the search starts afresh, so that they come to the same state.
        let first = if self.scopes.is_empty() { self.state.exchange.next_request } else { 1 };
        let request = self.take_request(it, signature, first, if receives { RECEIVE } else { OTHER });
        self.state.exchange.next_request = request + 1;
        request
    }

    /// `None` for a null or invalid handle.
    pub(super) fn request_of(handle: i64) -> Option<u32> {
        u32::try_from(handle.wrapping_sub(REQUESTS)).ok().filter(|request| (1..2 * PERSISTENT).contains(request))
    }

    pub(super) fn may_be_receive(&mut self, ranks: &Ranks, request: u32) -> bool {
        self.space.load(ranks, &self.word_of(request), 8).stored().iter().any(|&kind| kind != OTHER && kind != SEND)
    }

    pub(super) fn is_delivered(&mut self, ranks: &Ranks, request: u32) -> bool {
        self.space.load(ranks, &self.word_of(request), 8) == Value::Same(DELIVERED)
    }

    pub(super) fn mark_delivered(&mut self, ranks: &Ranks, request: u32) {
        self.space.store(ranks, &self.word_of(request), 8, DELIVERED.into());
    }

    pub(super) fn release_request(&mut self, ranks: &Ranks, request: u32) {
        self.space.store(ranks, &self.word_of(request), 8, FREE.into());
        self.state.exchange.next_request = 1;
    }

    /// A persistent request that does nothing that is followed.
    pub(super) fn prepare_idle(&mut self, it: &Invocation, signature: &Signature) {
        self.take_request(it, signature, PERSISTENT, OTHER);
    }

    pub(super) fn prepare(&mut self, it: &Invocation, signature: &Signature) {
        let sends = signature.position(Role::Destination).is_some();
        let transfer = if sends { Transfer::sent(it, signature) } else { Transfer::received(it, signature) };
        let Transfer { buffer: Some(Buffer { address, count, datatype }), peer, tag, communicator } = transfer else {
            return;
        };
        let request = self.take_request(it, signature, PERSISTENT, if sends { SEND } else { RECEIVE });
        for (value, offset) in [address, count, datatype, peer, tag, communicator].into_iter().zip((8..).step_by(8)) {
            let place = self.space.shifted(&self.word_of(request), offset);
            self.space.store(it.ranks(), &place, 8, value);
        }
    }

    pub(super) fn start(&mut self, it: &Invocation, signature: &Signature) {
        let count = if signature.name() == "Startall" { it.argument(0) } else { Value::int(1) };
        for entry in self.listed_requests(it, &signature.get(it, Role::Request), &count) {
            let it = it.of(&entry.part);
            match entry.request {
                Ok(Some(request)) => self.start_row(&it, &self.word_of(request), request),
                Ok(None) => {}
                Err(why) => {
                    // It may be any of the rank's persistent requests.
                    let rows = (PERSISTENT..).map(|request| (request, self.word_of(request)));
                    let rows: Vec<_> = rows.take(self.persistent_rows(it.ranks())).collect();
                    self.perhaps(Some(why), |machine| {
                        rows.iter().for_each(|(request, row)| machine.start_row(&it, row, *request))
                    });
                }
            }
        }
    }

    /// The number of rows up to the last that is in use.
    fn persistent_rows(&self, ranks: &Ranks) -> usize {
        let (content, mut words) = (&self.space.memory[self.state.exchange.persistent].content, 0);
        content.runs(0..content.capacity(), |run, word| {
            if word.read(ranks) != Value::Same(FREE) {
                words = run.end;
            }
        });
        (8 * words).div_ceil(ROW_BYTES).min(1 << 16) as usize
    }

    fn start_row(&mut self, it: &Invocation, row: &Value, request: u32) {
        let kinds = self.space.load(it.ranks(), row, 8);
        for (kind, part) in Part::by_value(it.ranks(), &kinds) {
            let it = it.of(&part);
            let [address, count, datatype, peer, tag, communicator] = [8, 16, 24, 32, 40, 48].map(|offset| {
                let place = self.space.shifted(row, offset);
                self.space.load(it.ranks(), &place, 8).map(|word| word.doubt().map_or(word, Scalar::unknown))
            });
            let transfer = Transfer { buffer: Some(Buffer { address, count, datatype }), peer, tag, communicator };
            self.perhaps(kind.doubt(), |machine| {
                if kind == SEND || !kind.is_plain() {
                    machine.send(&it, &transfer, Some(request));
                }
                if kind == RECEIVE || !kind.is_plain() {
                    machine.receive(&it, &transfer, request);
                }
            });
        }
    }

    pub(super) fn manage_request(&mut self, it: &Invocation, signature: &Signature) {
        let why = self.doubt_in(it, "acts on a request in a way that is not followed");
        let address = signature.get(it, Role::Request);
        match signature.name() {
            "Request_free" => {
                for entry in self.listed_requests(it, &address, &Value::int(1)) {
                    let is_it = |request: u32| entry.request.ok().is_none_or(|freed| freed == Some(request));
                    self.spoil_receives(&entry.part.ranks, why, |receive| is_it(receive.request));
                    entry
                        .request
                        .into_iter()
                        .flatten()
                        .for_each(|request| self.release_request(&entry.part.ranks, request));
                }
                self.store_handle(it.ranks(), &address, handles().request_null);
            }
            "Cancel" => {
                if !self.lessons.cancels_sends && self.may_be_send(it, &address) {
                    self.lessons.note_cancelled_send();
                }
                self.taint(Side::Receiver, it.ranks(), Channel::ANY, why);
                self.abandon_receives(it.ranks(), why);
            }
            _ => {
                self.abandon_receives(it.ranks(), why);
                self.spoil_outputs(it, signature, why);
            }
        }
    }

    /// A handle that is unknown is judged by the object that holds it.
    fn may_be_send(&mut self, it: &Invocation, address: &Value) -> bool {
        self.listed_requests(it, address, &Value::int(1)).into_iter().any(|entry| match entry.request {
            Ok(None) => false,
            Ok(Some(request)) => {
                let kinds = self.space.load(&entry.part.ranks, &self.word_of(request), 8);
                kinds.stored().iter().any(|&kind| kind != RECEIVE && kind != DELIVERED)
            }
            Err(_) => self.objects_behind(address).iter().any(|object| self.registry.send_requests.contains(object)),
        })
    }

    /// A partitioned transfer is recorded where it is set up, as one that happens any number of times.
    pub(super) fn partitioned(&mut self, it: &Invocation, signature: &Signature) {
        let why = self.doubt_in(it, "sets up a partitioned transfer, whose starts are not followed");
        if !signature.call.is_persistent() {
            return self.spoil_outputs(it, signature, why);
        }
        if signature.position(Role::Destination).is_some() {
            let mut transfer = Transfer::sent(it, signature);
            transfer.buffer.iter_mut().for_each(|buffer| buffer.count = Value::unknown(why));
            let first = self.log.len();
            self.perhaps(Some(why), |machine| machine.send(it, &transfer, None));
            let cause = self.log.cause(why, &self.space.doubts);
            self.log.wrap(first, Times::Unknown(cause));
        } else {
            self.expose_received(it, signature, why);
        }
        self.prepare_idle(it, signature);
    }
}
