//! Waits and tests: ranks stay until their receives are matched, and then get the data and the status.
//!
//! A test, or a wait for any of several requests, also stays as long as other ranks can go on. The data may then be
//! delivered early, since the program does not look at it before it is told. What it is told is unknown.

use std::rc::Rc;

use super::mail::{Letter, Parcel, Pending, Receipt};
use super::request::{BLOCKING, PERSISTENT, request_of};
use super::status::MessageStatus;
use crate::diagnostic::Diagnostic;
use crate::evaluate::execution::Invocation;
use crate::evaluate::memory::{Overwrite, Stream};
use crate::evaluate::mpi::Mpi;
use crate::evaluate::mpi::data::{Buffer, Data};
use crate::evaluate::mpi::signature::Signature;
use crate::evaluate::schedule::Waiting;
use crate::evaluate::values::{DoubtId, Offsets, Scalar, Subgroup, Value, union};
use crate::ir::Span;
use crate::mpi::{Kind, Quantity, Role, Vendor, handles};
use crate::traffic::{Action, Ranks, RequestId};

/// One handle of a list, which some ranks hold at that index.
pub struct ListedRequest {
    pub index: i64,
    pub part: Subgroup,
    /// `None` for a null handle. It is unknown for all indices if the list's length is.
    pub request: Result<Option<u32>, DoubtId>,
}

impl Mpi<'_, '_> {
    pub fn listed_requests(&mut self, it: &Invocation, list: &Value, count: &Value) -> Vec<ListedRequest> {
        let mut entries = Vec::new();
        for (count, part) in Subgroup::by_value(it.ranks(), count) {
            let list = list.of(&part);
            if let Some(why) = count.doubt() {
                entries.push(ListedRequest { index: 0, part, request: Err(why) });
                continue;
            }
            for index in 0..(count.bits as i64).min(PERSISTENT.into()) {
                let address = self.run.space.shifted(&list, index * self.run.vendor().handle_bytes() as i64);
                let handles = self.load_handle(&part.ranks, &address);
                self.run.space.meter.spend(10);
                for (request, holders) in Subgroup::by(&part.ranks, &handles, |handle| handle.number().map(request_of))
                {
                    entries.push(ListedRequest { index, part: part.narrowed(holders), request });
                }
            }
        }
        entries
    }

    /// Parks the ranks that have an open receive among those that `is_awaited` accepts. Gives the others.
    pub(super) fn ready_part(
        &mut self,
        it: &Invocation,
        waiting: Waiting,
        is_awaited: impl Fn(usize, &Pending) -> bool,
    ) -> Option<Subgroup> {
        let ranks = it.ranks();
        if self.run.uncertainty().is_some() {
            return Some(Subgroup::whole(ranks));
        }
        let parts = Subgroup::by_lane(ranks, |lane| {
            self.mailboxes.match_mail(ranks[lane], self.channels, &mut self.run.space.meter);
            !self
                .mailboxes
                .receives(ranks[lane])
                .any(|receive| receive.is_open() && receive.is_followed && is_awaited(lane, receive))
        });
        for (_, stuck) in parts.iter().filter(|part| !part.0) {
            self.scheduler.park(self.run, it, &stuck.ranks, waiting);
        }
        parts.into_iter().find(|part| part.0).map(|part| part.1)
    }

    pub fn await_blocking(&mut self, it: &Invocation, signature: &Signature) {
        if let Some(part) = self.ready_part(it, Waiting::Message, |_, receive| receive.request == BLOCKING) {
            self.finish_receive(&part.ranks, BLOCKING, Some(&signature.get(it, Role::Status).of(&part)));
        }
    }

    /// Stops following the ranks' receives that `which` accepts: their buffers become unknown. Outside unknown branches that
    /// is final; inside one, it is done again for all paths when the branch is over.
    pub fn spoil_receives(&mut self, ranks: &Ranks, why: DoubtId, which: &dyn Fn(&Pending) -> bool) {
        self.run.space.meter.spend_on_lanes(ranks.len());
        let posts = self.mailboxes.unfollow(ranks, !self.run.is_speculating(), which);
        if !posts.is_empty() {
            let why = self.run.space.doubts.bare(why);
            self.channels.note_vague(&mut self.run.space.doubts, why);

            for (post, lanes) in posts {
                let part = Subgroup::of_lanes(&post.ranks, lanes);
                post.buffer.iter().for_each(|buffer| self.buffers().spoil_buffer(&part.ranks, &buffer.of(&part), why));
            }
        }
    }

    pub fn abandon_receives(&mut self, ranks: &Ranks, why: DoubtId) {
        self.spoil_receives(ranks, why, &|_| true);
    }

    pub fn settle_doubted_receives(&mut self) {
        for ranks in self.mailboxes.take_doubted() {
            let why = self.channels.vagueness().unwrap_or(self.run.space.doubts.undefined);
            self.spoil_receives(&ranks, why, &|receive| receive.is_doubted);
        }
    }

    fn vagueness(&mut self) -> DoubtId {
        let why = self.run.uncertainty().or(self.channels.vagueness()).unwrap_or(self.run.space.doubts.undefined);
        self.run.space.doubts.bare(why)
    }

    fn warn_of_truncation<'l>(
        &mut self,
        ranks: &Ranks,
        buffer: &Buffer,
        span: Span,
        letter: impl Fn(usize) -> Option<&'l Letter>,
    ) {
        let sizes = self.datatypes.sizes(&buffer.datatype);
        let number = |it: Scalar| it.is_plain().then_some(it.bits as i64);
        let excess = |lane: usize| {
            let room = number(buffer.count.at(lane))?.saturating_mul(number(sizes.at(lane))?);
            let (letter, rank) = (letter(lane)?, ranks[lane]);
            let (bytes, sender) = (number(letter.parcel.bytes.at(letter.lane as usize))?, letter.sender);
            (bytes > room).then(|| format!("rank {rank} has room for {room} bytes, but rank {sender} sends {bytes}"))
        };
        if let Some(message) = (0..ranks.len()).find_map(excess) {
            let warning = Diagnostic::warning(message).at(self.run.program.sources.position(span));
            self.run.log.report_misuse(warning.with_note("MPI ends such a run; the numbers go on as if it had fitted"));
        }
    }

    /// Delivers the data and the status of each rank's receive.
    pub(super) fn finish_receive(&mut self, ranks: &Ranks, request: u32, status: Option<&Value>) {
        let why = self.vagueness();
        if self.run.uncertainty().is_some() {
            self.may_fail(ranks);
            self.spoil_receives(ranks, why, &|receive| receive.request == request);
            return status.into_iter().for_each(|status| self.spoil_status(ranks, status, why));
        }
        let mut taken: Vec<Option<Pending>> =
            ranks.iter().map(|&rank| self.mailboxes.take_receive(rank, request)).collect();
        if self.survives_errors() {
            self.check_lengths(ranks, &mut taken);
        }
        self.run.space.meter.spend_on_lanes(12 * ranks.len());
        if !self.services.is_empty() {
            ranks.iter().zip(&taken).for_each(|(&rank, receive)| self.audit_receipt(rank, receive.as_ref()));
        }
        let nothing: Data = Ok(Stream::default());
        let origin = |receive: &Pending| {
            (Rc::as_ptr(&receive.post), if let Receipt::Unknown(why) = receive.outcome { Some(why) } else { None })
        };
        for (origin, part) in Subgroup::by_lane(ranks, |lane| taken[lane].as_ref().map(origin)) {
            let receive = |lane: usize| taken[part.lane(lane)].as_ref();
            let Some(post) = receive(0).map(|receive| &receive.post) else { continue };
            let Some(buffer) = &post.buffer else { continue };
            let lanes = || (0..part.ranks.len()).filter_map(|lane| Some(receive(lane)?.lane)).collect();
            let buffer = if part.ranks.len() == post.ranks.len() {
                buffer.clone()
            } else {
                buffer.of(&Subgroup::of_lanes(&post.ranks, lanes()))
            };
            match origin.and_then(|origin| origin.1) {
                Some(why) => self.spoil_received(&part.ranks, &buffer, why),
                None => {
                    let letter = |lane: usize| match &receive(lane)?.outcome {
                        Receipt::Matched(letter) => Some(letter),
                        _ => None,
                    };
                    self.warn_of_truncation(&part.ranks, &buffer, post.span, letter);
                    self.buffers().deliver_each(&part.ranks, &buffer, |lane| {
                        letter(lane).map_or((&nothing, 0), |letter| letter.parcel.payload.at(letter.lane as usize))
                    })
                }
            }
        }
        let Some(status) = status.filter(|status| **status != Value::int(self.run.constants().status_ignore)) else {
            return;
        };
        let constants = self.run.constants();
        // MPICH leaves the status of such a request unset, whatever the standard says.
        let is_unset = |receive: &Pending| receive.post.is_paired || matches!(receive.outcome, Receipt::Empty);
        let (may_be_unset, unset) =
            (request != BLOCKING && self.run.vendor() == Vendor::Mpich, self.run.space.doubts.undefined);
        let field = |sent: fn(&Parcel) -> &Value, empty: i64| {
            Value::from_fn(ranks.len(), |lane| match taken[lane].as_ref().map(|receive| &receive.outcome) {
                _ if may_be_unset && taken[lane].as_ref().is_some_and(is_unset) => Scalar::unknown(unset),
                Some(Receipt::Matched(Letter { parcel, lane, .. })) => sent(parcel).at(*lane as usize),
                Some(Receipt::Empty) => Scalar::int(empty),
                Some(&Receipt::Unknown(why)) => Scalar::unknown(why),
                _ => Scalar::unknown(why),
            })
        };
        let (source, tag) = (field(|it| &it.source, constants.proc_null), field(|it| &it.tag, constants.any_tag));
        MessageStatus { source, tag, bytes: field(|it| &it.bytes, 0) }.store(self.run, ranks, status);
    }

    /// A call that gives several statuses may set `MPI_ERROR`.
    fn may_clear_error(&mut self, it: &Invocation, status: &Value) {
        let place = MessageStatus::error_address(self.run, status);
        let errors = self.run.space.load(it.ranks(), &place, 4);
        if errors.stored().iter().any(|error| error.number().is_ok_and(|error| error != 0 || self.survives_errors())) {
            let why = self.run.doubt_in(it, "may or may not set `MPI_ERROR`");
            self.run.space.blur(it.ranks(), &place, &Value::int(4), why, Overwrite::Perhaps);
        }
    }

    pub(super) fn spoil_status(&mut self, ranks: &Ranks, status: &Value, why: DoubtId) {
        let bytes = Value::int(self.run.vendor().status().bytes as i64);
        self.run.space.blur(ranks, status, &bytes, why, Overwrite::Surely);
    }

    pub fn complete(&mut self, it: &Invocation, signature: &Signature, quantity: Quantity, is_test: bool) {
        let count = if quantity == Quantity::One { Value::int(1) } else { it.argument(0) };
        let entries = self.listed_requests(it, &signature.get(it, Role::Request), &count);
        let is_choice = matches!(quantity, Quantity::Any | Quantity::Some);
        if is_test || is_choice {
            // With at most one request to wait for, and with none to test, the outcome is known.
            let mut active = vec![0; it.ranks().len()];
            for entry in entries.iter().filter(|entry| entry.request != Ok(None)) {
                let is_plain = !is_test && entry.request.is_ok_and(|request| request.is_some_and(|it| it < PERSISTENT));
                (0..entry.part.ranks.len())
                    .for_each(|lane| active[entry.part.lane(lane)] += if is_plain { 1 } else { 2 });
            }
            let parts = Subgroup::by_lane(it.ranks(), |lane| active[lane].min(2));
            match parts[..] {
                [(0, _)] => return self.find_nothing_active(it, signature),
                [(1, _)] => {}
                [_] => {
                    let is_ordered = quantity == Quantity::Any && !is_test;
                    return match is_ordered.then(|| self.parts_for_orders(it, &entries)).flatten() {
                        Some(parts) if parts.len() > 1 => {
                            parts.iter().for_each(|part| self.complete(&it.of(part), signature, quantity, false))
                        }
                        _ => self.finish_entries(it, signature, entries, Waiting::Poll, quantity),
                    };
                }
                _ => return parts.iter().for_each(|part| self.complete(&it.of(&part.1), signature, quantity, is_test)),
            }
        }
        self.finish_entries(it, signature, entries, Waiting::Message, quantity);
    }

    pub fn find_nothing_active(&mut self, it: &Invocation, signature: &Signature) {
        let undefined = self.run.constants().undefined;
        for (name, value) in [("flag", 1), ("index", undefined), ("outcount", undefined)] {
            self.run.space.store(it.ranks(), &signature.named(it, name), 4, Value::int(value));
        }
        self.spoil_statuses(it, signature, self.run.space.doubts.undefined);
    }

    pub fn spoil_statuses(&mut self, it: &Invocation, signature: &Signature, why: DoubtId) {
        let count = if signature.call.named("status").is_some() { Value::int(1) } else { it.argument(0) };
        let bytes = self.run.space.product(&count, &Value::int(self.run.vendor().status().bytes as i64));
        self.run.space.blur(it.ranks(), &signature.get(it, Role::Status), &bytes, why, Overwrite::Perhaps);
    }

    fn finish_entries(
        &mut self,
        it: &Invocation,
        signature: &Signature,
        entries: Vec<ListedRequest>,
        waiting: Waiting,
        quantity: Quantity,
    ) {
        let mut awaited: Vec<(u32, &Ranks)> =
            entries.iter().filter_map(|it| Some((it.request.ok()??, &it.part.ranks))).collect();
        awaited.sort_by_key(|entry| entry.0);
        let is_awaited = |lane: usize, receive: &Pending| {
            let same = awaited[awaited.partition_point(|entry| entry.0 < receive.request)..]
                .iter()
                .take_while(|entry| entry.0 == receive.request);
            same.into_iter().any(|entry| entry.1.lane_of(it.ranks()[lane]).is_some())
        };
        let Some(ready) = self.ready_part(it, waiting, is_awaited) else { return };
        let it = &it.of(&ready);
        let count = if quantity == Quantity::One { Value::int(1) } else { it.argument(0) };
        let (list, statuses) = (signature.get(it, Role::Request), signature.get(it, Role::Status));
        let entries = if ready.is_whole() { entries } else { self.listed_requests(it, &list, &count) };
        let mut completed: Vec<u32> = entries.iter().filter_map(|entry| entry.request.ok()?).collect();
        completed.sort_unstable();
        completed.dedup();
        completed.retain(|&request| {
            quantity != Quantity::Any || !self.requests.is_delivered(&mut self.run.space, it.ranks(), request)
        });
        if !completed.is_empty() {
            let site = self.run.site(it);
            self.run.record(it.ranks(), site, Action::Wait(completed.into_iter().map(RequestId).collect()));
        }

        if waiting == Waiting::Poll
            && matches!(signature.call.kind, Kind::Wait(Quantity::Any))
            && !self.run.is_summarising()
            && self.try_orders(it, &entries)
        {
            return;
        }
        let open = (waiting == Waiting::Poll).then(|| self.run.doubt_in(it, "depends on when messages arrive"));
        if let Some(why) = open {
            for name in ["flag", "index", "outcount"].into_iter().filter_map(|name| signature.call.named(name)) {
                let why = self.run.output_doubt(it, name, why);
                self.run.space.store(it.ranks(), &it.argument(name), 4, Value::unknown(why));
            }
            let bytes = self.run.space.product(&count, &Value::int(4));
            self.run.space.blur(it.ranks(), &signature.named(it, "array_of_indices"), &bytes, why, Overwrite::Perhaps);
            self.spoil_statuses(it, signature, why);
        }
        let has_one_status = quantity != Quantity::All;
        for entry in &entries {
            let ranks = &entry.part.ranks;
            let handle =
                self.run.space.shifted(&list.of(&entry.part), entry.index * self.run.vendor().handle_bytes() as i64);
            let offset = if has_one_status { 0 } else { entry.index * self.run.vendor().status().bytes as i64 };
            let status = statuses
                .of(&entry.part)
                .map(|it| if it.is_plain() { it } else { self.run.space.doubts.shifted(it, offset) });
            match entry.request {
                Ok(None) if quantity == Quantity::Any || quantity == Quantity::Some || open.is_some() => {}
                Ok(None) => self.spoil_status(ranks, &status, self.run.space.doubts.undefined),
                Ok(Some(request)) => {
                    self.finish_request(ranks, request, &handle, open.map_or(Ok(&status), Err));
                    if matches!(quantity, Quantity::All | Quantity::Some)
                        && !status.stored().iter().all(|it| it.is_plain())
                    {
                        self.may_clear_error(&it.of(&entry.part), &status);
                    }
                    if open.is_none() && matches!(quantity, Quantity::Any | Quantity::Some) {
                        for (name, value) in
                            [("index", entry.index), ("array_of_indices", entry.index), ("outcount", 1)]
                        {
                            let place = signature.named(it, name).of(&entry.part);
                            self.run.space.store(ranks, &place, 4, Value::int(value));
                        }
                    }
                }
                Err(why) => self.finish_unknown(&it.of(&entry.part), signature, why),
            }
        }
        // Last, so that the receives which were named have had their data.
        if let Some(why) = entries.iter().find_map(|entry| entry.request.err()) {
            let unsure: Vec<Ranks> =
                entries.iter().filter(|it| it.request.is_err()).map(|it| it.part.ranks.clone()).collect();
            self.abandon_receives(&union(&unsure), why);
        }
    }

    pub fn finish_transfer(&mut self, ranks: &Ranks, request: u32, status: Option<&Value>) {
        self.end_carried(ranks, request, true);
        if self.requests.may_be_receive(&mut self.run.space, ranks, request) {
            self.finish_receive(ranks, request, status);
        } else if let Some(status) = status {
            self.spoil_status(ranks, status, self.run.space.doubts.undefined);
        }
    }

    /// `status` is why it is not known whether the request completes, if that is so.
    pub fn finish_request(&mut self, ranks: &Ranks, request: u32, handle: &Value, status: Result<&Value, DoubtId>) {
        match status {
            Ok(status) if self.requests.is_delivered(&mut self.run.space, ranks, request) => {
                self.give_kept_status(ranks, request, status)
            }
            _ => self.finish_transfer(ranks, request, status.ok()),
        }
        if request < PERSISTENT {
            self.requests.release_request(&mut self.run.space, ranks, request);
            let left = status.map_or_else(Value::unknown, |_| Value::int(handles().request_null));
            self.store_handles(ranks, handle, left);
        }
    }

    /// A wait on a handle that is unknown. If the list's length is unknown too, any of its handles may become null.
    fn finish_unknown(&mut self, it: &Invocation, signature: &Signature, why: DoubtId) {
        let why = self.run.space.doubts.number(why);
        self.may_fail(it.ranks());
        self.spoil_statuses(it, signature, why);
        let (list, size) = (signature.get(it, Role::Request), self.run.vendor().handle_bytes());
        if signature.call.named("request").is_some() {
            self.run.space.blur(it.ranks(), &list, &Value::int(size as i64), why, Overwrite::Perhaps);
        } else if it.argument(0).doubt().is_some() || list.doubt().is_some() {
            let any = list.map(|list| self.run.space.doubts.indexed(list, why, &|reach: Offsets| reach.indexed(size)));
            let onwards =
                if list.doubt().is_some() { (any, Value::int(size as i64)) } else { (list, Value::unknown(why)) };
            self.run.space.blur(it.ranks(), &onwards.0, &onwards.1, why, Overwrite::Perhaps);
        }
    }
}
