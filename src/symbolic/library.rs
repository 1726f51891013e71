//! What calls to MPI and to the C library do to the symbolic state. Allocations succeed, and so do MPI calls
//! whose errors would end the run.

use std::rc::Rc;

use super::machine::{SymbolicMachine, SymbolicState};
use super::memory::StoredContent;
use super::outline::{self, Item, Send};
use super::term::{INT, Loops, Query, Sort, Term, TermNode};
use crate::flow::{Actions, Ending, library_ending};
use crate::ir::{BinaryOp, Call, FunctionId, InstructionId, Type};
use crate::mpi::{
    self, Answer, Completion, Computation, Kind, LibcArgument, LibcEffects, LibcResult, ParameterAccess,
    ParameterLength, Role, Trait,
};

const MOST_DIMENSIONS: i128 = 8;
/// As many as `mpiweave_cart_rank` takes.
pub const MOST_COORDINATES: usize = 4;

/// A send that `MPI_Send_init` has prepared.
pub struct Persistent {
    /// The array or pointer, and the index, at which its request is kept.
    request: (Term, Term),
    send: Send,
    /// Some start may or may not mean it, so the send is told where it is prepared, without a count.
    is_doubtful: bool,
}

fn scalar(arguments: &[StoredContent], position: usize) -> Option<Term> {
    match arguments.get(position)? {
        StoredContent::Value(value) => Some(*value),
        _ => None,
    }
}

impl<'a> SymbolicMachine<'a> {
    fn call_at(&self, id: InstructionId) -> &'a Call {
        self.program[id].call().expect("only calls come here")
    }

    pub(super) fn mpi_call(
        &mut self,
        id: InstructionId,
        known: &mpi::MpiFunction,
        arguments: &[StoredContent],
        state: &mut SymbolicState,
    ) {
        let span = self.program[id].span;
        let role = |role| scalar(arguments, known.position(role)?);
        match known.kind {
            Kind::Abort => {
                self.may_end(None, false, span, state);
                return state.aborted = true;
            }
            Kind::Send(_, completion) | Kind::Sendrecv { completion, .. } => {
                let roles = [Role::Communicator, Role::Destination, Role::SendCount, Role::SendType];
                let mut send = self.send(id, roles.map(role), state);
                send.is_counted &= !self.flow.may_cancel(self.call_at(id), known);
                if completion == Completion::Persistent {
                    send.prepared_as = Some(self.persistent.len());
                    let request = role(Role::Request).unwrap_or_else(|| self.unknown(INT, span));
                    self.prepare(request, send.clone());
                    send.is_counted = false;
                }
                self.items.push(Item::Send(send));
            }
            Kind::Partitioned if known.position(Role::Destination).is_some() => {
                let roles = [Role::Communicator, Role::Destination, Role::SendCount, Role::SendType];
                let mut send = self.send(id, roles.map(role), state);
                let partitions = known.named("partitions").and_then(|position| scalar(arguments, position));
                send.bytes.insert(0, partitions.unwrap_or_else(|| self.unknown(INT, span)));
                self.items.push(Item::Send(Send { is_counted: false, ..send }));
            }
            Kind::Start => {
                let one = self.terms.int(1, INT);
                let count = known.named("count").and_then(|position| scalar(arguments, position)).unwrap_or(one);
                self.start(id, role(Role::Request), count, state);
            }
            _ => {}
        }
        if let Some(request) = role(Role::Request)
            .filter(|_| known.makes_request() && !matches!(known.kind, Kind::Send(_, Completion::Persistent)))
        {
            self.overwrite_request(request);
        }
        self.write_outputs(id, known, arguments, state);
        if let Some(result) = self.call_at(id).result {
            let is_code = self.program.types[self.program[result].ty] == Type::Int { bytes: 4, signed: true };

            let may_fail = known.is(Trait::Fallible) || known.kind == Kind::File || self.flow.survives_errors();
            let succeeds = is_code && known.returns_code() && !may_fail;
            self.assign(result, if succeeds { StoredContent::Zero } else { StoredContent::Unknown }, state);
        }
    }

    /// From its communicator, destination, count and datatype.
    fn send(&mut self, id: InstructionId, arguments: [Option<Term>; 4], state: &SymbolicState) -> Send {
        let span = self.program[id].span;
        let [communicator, destination, count, datatype] = arguments.map(|argument| {
            let value = argument.unwrap_or_else(|| self.unknown(INT, span));
            self.terms.assume(value, &state.guard)
        });
        let communicator = if self.terms.is_world(communicator) { self.world() } else { communicator };
        let guard = self.whole_guard(state);
        let is_passed = |conditions: &[Term]| conditions.iter().all(|condition| guard.contains(condition));
        let accessed = self.accessed.iter().filter(|entry| is_passed(&entry.1));
        let mut send = Send::new(self.path_to(id), state.guard.clone(), communicator, destination);
        send.accessed = accessed.map(|(record, conditions)| (*record, conditions.is_empty())).collect();
        send.bytes = vec![count, self.type_size(datatype)];
        if self.frames.iter().any(|frame| frame.is_irregular) {
            (send.is_counted, send.is_irregular) = (false, true);
        }
        send
    }

    fn type_size(&mut self, datatype: Term) -> Term {
        match *self.terms.node(datatype) {
            TermNode::Select(condition, then, otherwise) => {
                let (then, otherwise) = (self.type_size(then), self.type_size(otherwise));
                self.terms.select(condition, then, otherwise)
            }
            _ => self.terms.query(Query::TypeSize, &[datatype], INT),
        }
    }

    pub(super) fn path_to(&self, id: InstructionId) -> Rc<[InstructionId]> {
        self.frames.iter().filter_map(|frame| frame.call).chain([id]).collect()
    }

    /// Stands for whatever a call that is not followed may send.
    pub(super) fn send_anywhere(&mut self, id: InstructionId, state: &SymbolicState) {
        let send = self.send(id, [None; 4], state);
        self.items.push(Item::Send(Send { is_counted: false, is_irregular: true, ..send }));
    }

    fn prepare(&mut self, request: Term, send: Send) {
        let is_doubtful = self.overwrite_request(request) || self.depth() > 0 || self.flow.copies_requests();
        self.persistent.push(Persistent { request: self.terms.base_and_index(request), send, is_doubtful });
    }

    /// Casts doubt on the persistent sends whose requests may lie at that address. True if there are any.
    fn overwrite_request(&mut self, request: Term) -> bool {
        let (terms, mut found) = (&mut self.terms, false);
        let (base, index) = terms.base_and_index(request);
        for earlier in &mut self.persistent {
            let (kept_in, position) = earlier.request;
            let is_apart = if kept_in == base {
                terms.constant(position).zip(terms.constant(index)).is_some_and(|(a, b)| a != b)
            } else {
                terms.are_apart(kept_in, base)
            };
            (earlier.is_doubtful, found) = (earlier.is_doubtful || !is_apart, found || !is_apart);
        }
        found
    }

    fn start(&mut self, id: InstructionId, requests: Option<Term>, count: Term, state: &SymbolicState) {
        let Some(requests) = requests.filter(|_| !self.persistent.is_empty()) else {
            // From `main`, no send has been prepared. From elsewhere, one may have been prepared earlier.
            return if self.scope.is_some() {
                self.send_anywhere(id, state)
            };
        };
        let (base, first) = self.terms.base_and_index(requests);
        for index in 0..self.persistent.len() {
            let (kept_in, position) = self.persistent[index].request;
            if kept_in != base {
                self.persistent[index].is_doubtful |= !self.terms.are_apart(kept_in, base);
                continue;
            }
            let (position, first) = self.terms.balance(position, first);
            let offset = self.terms.binary(BinaryOp::Subtract, position, first);
            let (offset, count) = self.terms.balance(offset, count);
            let is_after = self.terms.compare(BinaryOp::GreaterEqual, position, first);
            let is_before = self.terms.compare(BinaryOp::Less, offset, count);
            let mut send = Send {
                path: self.path_to(id),
                started_as: Some(index),
                prepared_as: None,
                ..self.persistent[index].send.clone()
            };
            let conditions =
                [std::mem::replace(&mut send.guard, state.guard.clone()), vec![is_after, is_before]].concat();
            if conditions.into_iter().all(|condition| self.terms.strengthen(&mut send.guard, condition)) {
                self.items.push(Item::Send(send));
            }
        }
    }

    /// Tells each persistent send either where it is started or where it is prepared.
    pub(super) fn settle_persistent(&self, items: &mut Vec<Item>) {
        let mut is_any_started = self.scope.is_none();
        outline::each_send(items, &mut |send| is_any_started |= send.started_as.is_some());
        let is_followed = |index: usize| is_any_started && self.persistent.get(index).is_some_and(|it| !it.is_doubtful);
        outline::retain_sends(items, &|send| {
            !send.prepared_as.is_some_and(is_followed) && send.started_as.is_none_or(is_followed)
        });
    }

    /// The value that a query stores through the parameter of that name.
    fn answer(&mut self, known: &mpi::MpiFunction, parameter: &str, arguments: &[StoredContent]) -> Option<Term> {
        let first = scalar(arguments, 0)?;
        Some(match known.answer()? {
            Answer::Rank => self.communicator_query(Query::Rank, Some(first)),
            Answer::Size => self.communicator_query(Query::Size, Some(first)),
            Answer::TypeSize => self.type_size(first),
            Answer::Shift => {
                let sign = if parameter == "rank_source" { -1 } else { 1 };
                let distance = self.terms.sum(0, [(scalar(arguments, 2)?, sign)], INT);
                self.terms.query(Query::Shift, &[first, scalar(arguments, 1)?, distance], INT)
            }
            _ => return None,
        })
    }

    fn write_outputs(
        &mut self,
        id: InstructionId,
        known: &mpi::MpiFunction,
        arguments: &[StoredContent],
        state: &mut SymbolicState,
    ) {
        if known.answer() == Some(Answer::Dimensions) && self.create_dimensions(id, arguments, state).is_some() {
            return;
        }
        let (call, span) = (self.call_at(id), self.program[id].span);
        let (mut stores, mut buffers) = (Vec::new(), Vec::new());
        for (position, parameter) in known.parameters.iter().enumerate() {
            let is_written =
                matches!(parameter.access, ParameterAccess::Write | ParameterAccess::ReadWrite | ParameterAccess::Kept);
            let Some(pointer) = scalar(arguments, position).filter(|&it| is_written && !self.terms.is_literal(it))
            else {
                continue;
            };
            let zero = self.terms.int(0, INT);
            match self.terms.pointee(pointer, zero) {
                Some(place) if parameter.length == ParameterLength::Fixed(1) => stores.push((position, place)),
                _ => buffers.push(pointer),
            }
        }
        let (writes, actions) = self.flow.call_effects(id);
        let datatype = known.position(Role::ReceiveType).and_then(|position| scalar(arguments, position));
        // What is unpacked through a derived type may land in other objects.
        let unpacked = known.named("outcount").and(known.named("datatype")).and_then(|it| scalar(arguments, it));
        let may_scatter = unpacked.is_some_and(|datatype| self.terms.handle(datatype).is_none());
        let is_local = known.kind.is_local() && !actions.any(Actions::OTHER_MPI) && !may_scatter;
        let is_message = datatype.is_some_and(|datatype| self.terms.handle(datatype).is_some());
        let stays_in_buffers =
            is_local || is_message || matches!(known.kind, Kind::Send(..) | Kind::NewCommunicator | Kind::Init);
        if !stays_in_buffers || actions.any(Actions::UNKNOWN) || matches!(known.kind, Kind::OneSided(..)) {
            self.clobber(writes, None, span, state);
        } else {
            if !buffers.is_empty() {
                self.clobber(writes, self.objects(&buffers), span, state);
            }
            self.clobber(Rc::new(self.flow.arrivals(actions)), None, span, state);
        }
        for (position, place) in stores {
            let answer = match known.answer() {
                Some(Answer::CartRank) => self.cart_rank(call, arguments, state),
                _ => self.answer(known, known.parameters[position].name, arguments),
            };
            let footprint = Rc::new(self.flow.points_to(call.arguments[position]));
            self.store_within(
                place,
                footprint,
                answer.map_or(StoredContent::Unknown, StoredContent::Value),
                span,
                state,
            );
        }
    }

    /// `None` unless the coordinates are a whole, short array.
    fn cart_rank(&mut self, call: &Call, arguments: &[StoredContent], state: &SymbolicState) -> Option<Term> {
        let (array, first) = self.terms.base_and_index(scalar(arguments, 1)?);
        let is_whole = matches!(self.terms.sort(array), Sort::Place(_)) && self.terms.constant(first) == Some(0);
        let length = is_whole.then(|| self.terms.length(array))?.filter(|&it| it <= MOST_COORDINATES as i128)?;
        let (footprint, mut operands) = (Rc::new(self.flow.points_to(call.arguments[1])), vec![scalar(arguments, 0)?]);
        for axis in 0..length {
            let axis = self.terms.int(axis, INT);
            let place = self.terms.element(array, axis)?;
            operands.push(self.load(state.memory, place, &footprint));
        }
        Some(self.terms.query(Query::CartRank, &operands, INT))
    }

    fn objects(&self, pointers: &[Term]) -> Option<Rc<[Term]>> {
        pointers.iter().map(|&pointer| self.terms.object(pointer)).collect()
    }

    /// `None` unless every dimension is left to MPI.
    fn create_dimensions(
        &mut self,
        id: InstructionId,
        arguments: &[StoredContent],
        state: &mut SymbolicState,
    ) -> Option<()> {
        let (nodes, axes, array) = (scalar(arguments, 0)?, scalar(arguments, 1)?, scalar(arguments, 2)?);
        let footprint = Rc::new(self.flow.points_to(self.call_at(id).arguments[2]));
        let mut sizes = Vec::new();
        for axis in 0..self.terms.constant(axes).filter(|&axes| axes <= MOST_DIMENSIONS)? {
            let axis = self.terms.int(axis, INT);
            let place = self.terms.pointee(array, axis)?;
            let given = self.load(state.memory, place, &footprint);
            self.terms.constant(given).filter(|&given| given == 0)?;
            sizes.push((place, self.terms.query(Query::Dimension, &[nodes, axes, axis], INT)));
        }
        for (place, size) in sizes {
            let name = self.terms.describe(place);
            let size =
                if self.scope.is_none() { self.terms.intern(TermNode::Alias(name.into(), size), INT) } else { size };
            self.store_within(place, footprint.clone(), StoredContent::Value(size), self.program[id].span, state);
        }
        Some(())
    }

    pub(super) fn libc_call(
        &mut self,
        id: InstructionId,
        function: FunctionId,
        known: &LibcEffects,
        arguments: &[StoredContent],
        state: &mut SymbolicState,
    ) {
        let (call, span) = (self.call_at(id), self.program[id].span);

        if known.result == LibcResult::Never {
            let status = scalar(arguments, 0).and_then(|status| self.terms.constant(status));
            let is_orderly = library_ending(self.program, function, status) != Some(Ending::Failure);
            self.may_end(None, is_orderly, span, state);
            return state.aborted = true;
        }
        let kinds = || (0..arguments.len()).map(|position| known.argument(position));
        if kinds().any(|kind| matches!(kind, LibcArgument::Callback | LibcArgument::List { .. }))
            || known.state.is_some()
        {
            return self.skip_call(id, state);
        }
        // Whatever is read after `free` was not freed.
        let is_written = |kind| !matches!(kind, LibcArgument::Value | LibcArgument::Freed | LibcArgument::Stream);
        let is_pointer = |&value: &Term| matches!(self.terms.sort(value), Sort::Pointer(_));
        let is_format_output = |position: usize| known.format.is_some_and(|format| position > format);
        let written = kinds().enumerate().filter(|&(position, kind)| {
            is_written(kind) && (!matches!(kind, LibcArgument::Read(_)) || is_format_output(position))
        });
        let pointers: Vec<Term> =
            written.filter_map(|(position, _)| scalar(arguments, position)).filter(is_pointer).collect();
        if !pointers.is_empty() {
            self.clobber(self.flow.call_effects(id).0, self.objects(&pointers), span, state);
        }
        if known.jumps {
            *state = self.revisit(span, Some(state.clone()));
        }
        let Some(result) = call.result else { return };

        let content = match scalar(arguments, 0) {
            Some(value) if known.computes == Some(Computation::First) => StoredContent::Value(value),
            _ if known.allocates() || known.reallocates() => {
                let symbol = self.terms.symbol(span, Loops::outermost(self.depth()));
                StoredContent::Value(
                    self.terms.intern(TermNode::Fresh(symbol), Sort::of(self.program, self.program[result].ty)),
                )
            }
            _ => StoredContent::Unknown,
        };
        self.assign(result, content, state);
    }
}
