//! Request handles, and persistent requests.
//!
//! A request is the lowest number that is free on all the ranks that start it, so its handle is the same on all of
//! them, and again in each turn of a loop.

use rustc_hash::FxHashSet;

use super::Transfer;
use super::channels::{Channel, MessageEnd};
use crate::evaluate::execution::Invocation;
use crate::evaluate::memory::{Column, Space};
use crate::evaluate::mpi::data::Buffer;
use crate::evaluate::mpi::signature::Signature;
use crate::evaluate::mpi::{Mpi, REQUESTS};
use crate::evaluate::values::{ObjectId, Scalar, Subgroup, Value};
use crate::mpi::{Role, Trait, handles};
use crate::traffic::Ranks;

/// The request of a call that waits itself.
pub const BLOCKING: u32 = 0;
/// The first persistent request.
pub const PERSISTENT: u32 = 1 << 24;
/// Of each sort, at one time.
const MOST_REQUESTS: u32 = PERSISTENT / 8;

/// What a request's word holds.
const FREE: Scalar = Scalar::ZERO;
const OTHER: Scalar = Scalar::int(1);
const RECEIVE: Scalar = Scalar::int(2);
const SEND: Scalar = Scalar::int(3);
/// Its data has been delivered, and its status is kept.
const DELIVERED: Scalar = Scalar::int(4);

/// Room for a status of either vendor, in whole words.
const STATUS_BYTES: u64 = 32;

#[derive(Clone)]
pub struct Requests {
    kinds: Column,
    persistent: PersistentRequests,
    /// Of the requests whose data has been delivered early.
    statuses: Column,
    /// Points to each message that a matched probe has taken.
    pub(super) contents: Column,
    /// Where the search for a free request starts.
    next: u32,
    /// The objects in which a send has stored its request.
    send_holders: FxHashSet<ObjectId>,
    pub(super) carried: super::refill::CarriedSends,
}

/// What each persistent request is, and the arguments of its transfer.
#[derive(Clone, Copy)]
struct PersistentRequests {
    kind: Column,
    address: Column,
    count: Column,
    datatype: Column,
    peer: Column,
    tag: Column,
    communicator: Column,
}

impl PersistentRequests {
    fn store(self, space: &mut Space, ranks: &Ranks, index: u32, transfer: Transfer) {
        let Transfer { buffer: Some(buffer), peer, tag, communicator } = transfer else { return };
        let mut set = |column: Column, value| column.set(space, ranks, index, value);
        set(self.address, buffer.address);
        set(self.count, buffer.count);
        set(self.datatype, buffer.datatype);
        set(self.peer, peer);
        set(self.tag, tag);
        set(self.communicator, communicator);
    }

    fn load(self, space: &mut Space, ranks: &Ranks, index: u32) -> Transfer {
        let mut get = |column: Column| {
            let words = column.get(space, ranks, index);
            words.map(|word| {
                word.doubt().filter(|_| space.doubts.formula_of(word).is_none()).map_or(word, Scalar::unknown)
            })
        };
        let buffer = Some(Buffer { address: get(self.address), count: get(self.count), datatype: get(self.datatype) });
        Transfer { buffer, peer: get(self.peer), tag: get(self.tag), communicator: get(self.communicator) }
    }
}

/// `None` for a null or invalid handle.
pub fn request_of(handle: i64) -> Option<u32> {
    u32::try_from(handle.wrapping_sub(REQUESTS)).ok().filter(|request| (1..2 * PERSISTENT).contains(request))
}

impl Requests {
    pub fn new(space: &mut Space) -> Requests {
        let [kinds, kind, address, count, datatype, peer, tag, communicator] =
            std::array::from_fn(|_| Column::new(space, PERSISTENT, 8));
        let persistent = PersistentRequests { kind, address, count, datatype, peer, tag, communicator };
        let statuses = Column::new(space, MOST_REQUESTS, STATUS_BYTES);
        let (contents, carried) = (Column::new(space, MOST_REQUESTS, 8), Default::default());
        Requests { kinds, persistent, statuses, contents, next: 1, send_holders: FxHashSet::default(), carried }
    }

    fn place(&self, request: u32) -> (Column, u32) {
        request.checked_sub(PERSISTENT).map_or((self.kinds, request), |index| (self.persistent.kind, index))
    }

    fn kind(&self, space: &mut Space, ranks: &Ranks, request: u32) -> Value {
        let (column, index) = self.place(request);
        column.get(space, ranks, index)
    }

    fn set_kind(&self, space: &mut Space, ranks: &Ranks, request: u32, kind: Scalar) {
        let (column, index) = self.place(request);
        column.set(space, ranks, index, kind.into());
    }

    /// Takes the first request from `first` on that no rank is known to use.
    fn take(&self, space: &mut Space, ranks: &Ranks, first: u32, kind: Scalar) -> u32 {
        let is_free = |&request: &u32| {
            space.meter.spend(1);
            self.kind(space, ranks, request)
                .stored()
                .iter()
                .all(|&kind| kind == FREE || !kind.is_plain() && request < PERSISTENT)
        };
        let request = (first..first + MOST_REQUESTS).find(is_free).unwrap_or(first);
        self.set_kind(space, ranks, request, kind);
        request
    }

    /// A request that stands for a message which a matched probe takes.
    pub fn hold_message(&self, space: &mut Space, ranks: &Ranks) -> u32 {
        self.take(space, ranks, 1, OTHER)
    }

    /// Whether no pending send has data that is followed.
    pub fn carries_nothing(&self) -> bool {
        self.carried.is_empty()
    }

    pub fn has_sends(&self) -> bool {
        !self.send_holders.is_empty()
    }

    pub fn may_be_receive(&self, space: &mut Space, ranks: &Ranks, request: u32) -> bool {
        self.kind(space, ranks, request).stored().iter().any(|&kind| kind != OTHER && kind != SEND)
    }

    pub fn is_delivered(&self, space: &mut Space, ranks: &Ranks, request: u32) -> bool {
        self.kind(space, ranks, request) == Value::Same(DELIVERED)
    }

    pub fn mark_delivered(&self, space: &mut Space, ranks: &Ranks, request: u32) {
        self.set_kind(space, ranks, request, DELIVERED);
    }

    /// Where the status of a request is kept between its data's delivery and its turn.
    pub fn kept_status(&self, request: u32) -> Value {
        self.statuses.address(request)
    }

    pub fn release_request(&mut self, space: &mut Space, ranks: &Ranks, request: u32) {
        self.set_kind(space, ranks, request, FREE);
        self.next = 1;
    }
}

impl Mpi<'_, '_> {
    /// Takes a request from `first` on, and stores its handle.
    fn take_request(&mut self, it: &Invocation, signature: &Signature, first: u32, kind: Scalar) -> u32 {
        let request = self.requests.take(&mut self.run.space, it.ranks(), first, kind);
        let address = signature.get(it, Role::Request);
        self.store_handle(it.ranks(), &address, REQUESTS + i64::from(request));
        if signature.position(Role::Destination).is_some() {
            self.requests.send_holders.extend(self.run.space.objects_behind(&address));
        }
        request
    }

    pub fn new_request(&mut self, it: &Invocation, signature: &Signature, receives: bool) -> u32 {
        // On the paths of an unknown branch the search starts afresh, so that they come to the same state.
        let first = if self.run.is_speculating() { 1 } else { self.requests.next };
        let request = self.take_request(it, signature, first, if receives { RECEIVE } else { OTHER });
        self.requests.next = request + 1;
        request
    }

    /// A persistent request that does nothing that is followed.
    pub fn prepare_idle(&mut self, it: &Invocation, signature: &Signature) {
        self.take_request(it, signature, PERSISTENT, OTHER);
    }

    pub fn prepare(&mut self, it: &Invocation, signature: &Signature) {
        let sends = signature.position(Role::Destination).is_some();
        let transfer = if sends { Transfer::sent(it, signature) } else { Transfer::received(it, signature) };

        let request = self.take_request(it, signature, PERSISTENT, if sends { SEND } else { RECEIVE });
        self.requests.persistent.store(&mut self.run.space, it.ranks(), request - PERSISTENT, transfer);
    }

    pub fn start(&mut self, it: &Invocation, signature: &Signature) {
        let count = signature.call.named("count").map_or(Value::int(1), |position| it.argument(position));
        for entry in self.listed_requests(it, &signature.get(it, Role::Request), &count) {
            let it = it.of(&entry.part);
            match entry.request {
                Ok(Some(request)) => self.start_request(&it, request),
                Ok(None) => {}
                Err(why) => {
                    // It may be any of the rank's persistent requests.
                    let count = self.requests.persistent.kind.used(&self.run.space, it.ranks()).min(1 << 16) as u32;
                    self.perhaps(Some(why), |mpi| {
                        (0..count).for_each(|index| mpi.start_request(&it, PERSISTENT + index))
                    });
                }
            }
        }
    }

    fn start_request(&mut self, it: &Invocation, request: u32) {
        // To start any other request is an error.
        let Some(index) = request.checked_sub(PERSISTENT) else { return };
        let kinds = self.requests.kind(&mut self.run.space, it.ranks(), request);
        for (kind, part) in Subgroup::by_value(it.ranks(), &kinds) {
            let (it, transfer) = (it.of(&part), self.requests.persistent.load(&mut self.run.space, &part.ranks, index));
            self.perhaps(kind.doubt(), |mpi| {
                if kind == SEND || !kind.is_plain() {
                    mpi.send(&it, &transfer, Some(request));
                }
                if kind == RECEIVE || !kind.is_plain() {
                    mpi.receive(&it, &transfer, request);
                }
            });
        }
    }

    pub fn manage_request(&mut self, it: &Invocation, signature: &Signature) {
        let why = self.run.doubt_in(it, "acts on a request in a way that is not followed");
        let address = signature.get(it, Role::Request);
        match () {
            _ if signature.call.is(Trait::Frees) => {
                for entry in self.listed_requests(it, &address, &Value::int(1)) {
                    let is_it = |request: u32| entry.request.ok().is_none_or(|freed| freed == Some(request));
                    self.spoil_receives(&entry.part.ranks, why, &|receive| is_it(receive.request));
                    entry.request.into_iter().flatten().for_each(|request| {
                        self.end_carried(&entry.part.ranks, request, false);
                        self.requests.release_request(&mut self.run.space, &entry.part.ranks, request)
                    });
                }
                self.store_handle(it.ranks(), &address, handles().request_null);
            }
            _ if signature.call.is(Trait::Cancels) => {
                if !self.run.lessons.cancels_sends() && self.may_be_send(it, &address) {
                    self.run.lessons.note_cancelled_send();
                }
                self.taint(MessageEnd::Receiver, it.ranks(), Channel::ANY, why);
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
                let kinds = self.requests.kind(&mut self.run.space, &entry.part.ranks, request);
                kinds.stored().iter().any(|&kind| kind != RECEIVE && kind != DELIVERED)
            }
            Err(_) => {
                self.run.space.objects_behind(address).iter().any(|object| self.requests.send_holders.contains(object))
            }
        })
    }

    /// A partitioned transfer is recorded where it is set up, as one that happens any number of times.
    pub fn partitioned(&mut self, it: &Invocation, signature: &Signature) {
        let why = self.run.doubt_in(it, "sets up a partitioned transfer, whose starts are not followed");
        if !signature.call.is_persistent() {
            return self.spoil_outputs(it, signature, why);
        }
        if signature.position(Role::Destination).is_some() {
            let mut transfer = Transfer::sent(it, signature);
            transfer.buffer.iter_mut().for_each(|buffer| buffer.count = Value::unknown(why));
            let first = self.run.log.len();
            self.perhaps(Some(why), |mpi| mpi.send(it, &transfer, None));
            self.run.repeat_unknown(first, why);
        } else {
            self.buffers().expose_received(it, signature, why);
        }
        self.prepare_idle(it, signature);
    }
}
