//! Reductions with the program's own function.
//!
//! MPI requires the function to be associative, so its result is that of any bracketing. Rounding breaks that, and so a
//! function that computes with floating-point numbers is not followed. The interpreter runs the others.

use super::collective::Meeting;
use super::communicator::note_shared;
use super::data::{Buffer, Data};
use super::datatype::is_scattered;
use super::signature::Signature;
use super::{Mpi, OPERATORS, Sequel};
use crate::evaluate::execution::Invocation;
use crate::evaluate::memory::{ObjectKind, Stream};
use crate::evaluate::values::{DoubtId, ObjectId, Scalar, Shortcut, Subgroup, Value};
use crate::ir::FunctionId;
use crate::mpi::{CollectiveOp, Kind, Role};
use crate::traffic::Ranks;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Operator {
    pub function: FunctionId,
    pub commutes: bool,
}

/// A reduction whose receivers hold unknown data so far.
pub struct OwnReduction {
    pub operator: Operator,
    /// Of one rank, with no address.
    shape: Buffer,
    /// The bytes that such a buffer spans.
    span: u64,
    /// In the order of the communicator's ranks.
    pub supplies: Vec<Data>,
    receivers: Vec<(Ranks, Buffer)>,
    /// Every rank of the run gets the result.
    is_common: bool,
}

/// The memory that the function is given.
pub struct Operands {
    objects: [ObjectId; 4],
}

impl Operands {
    /// The input, the input and output, the count and the datatype.
    pub fn pointers(&self) -> [Scalar; 4] {
        self.objects.map(|object| Scalar::address(object.address()))
    }
}

impl Mpi<'_, '_> {
    /// Follows `MPI_Op_create`.
    pub fn name_operator(&mut self, it: &Invocation) {
        let (Value::Same(pointer), Value::Same(commutes)) = (it.argument(0), it.argument(1)) else { return };
        let function = self.run.space.functions_at(pointer).pop().filter(|_| pointer.is_address());
        if let Some(function) = function.filter(|&it| self.run.program[it].definition().is_some()) {
            let operator = Operator { function, commutes: commutes != Scalar::ZERO };
            let handle = OPERATORS + self.registry.operators.insert_full(operator).0 as i64;
            note_shared(self.run, it, handle);
            self.store_handle(it.ranks(), &it.argument(2), handle);
        }
    }

    /// Gathers what the function needs, before the data moves. A pass runs it only if traffic depends on the result.
    pub fn prepare_own_reduction(&mut self, meeting: &Meeting, signature: &Signature) -> Option<()> {
        let Kind::Collective(op @ (CollectiveOp::Reduce | CollectiveOp::Allreduce), ..) = signature.call.kind else {
            return None;
        };
        (!self.run.is_in_cohorts()).then_some(())?;
        let common = |role| {
            let value = signature.get(&meeting.parties[0], role).at(0);
            meeting
                .parties
                .iter()
                .all(|party| signature.get(party, role) == value.into())
                .then_some(value.number().ok()?)
        };
        let operator = *self.registry.operators.get_index(common(Role::Op)?.wrapping_sub(OPERATORS) as usize)?;
        let (count, datatype) = (common(Role::ReceiveCount)?, common(Role::ReceiveType)?);
        let layout = self.datatypes.describe(Scalar::int(datatype)).layout.ok().filter(|it| !is_scattered(it))?;
        let (start, end) = layout.span(u64::try_from(count).ok()?)?;
        let root = *meeting.communicator.members.get(common(Role::Root)? as usize)?;
        let seats = meeting.seats();
        let (party, lane) = (&meeting.parties[seats[0].0], seats[0].1);
        let is_wanted = self.run.is_needed(Shortcut::Payload(party.call.instruction));
        (is_wanted && start >= 0 && meeting.communicator.remote.is_none()).then_some(())?;

        let (shape, in_place) = (
            Buffer { address: Value::int(0), count: Value::int(count), datatype: Value::int(datatype) },
            Scalar::int(self.run.constants().in_place),
        );
        let read = |party: &Invocation| {
            let [sent, received] = [Role::SendBuffer, Role::ReceiveBuffer].map(|role| signature.get(party, role));
            let address = sent.zip(&received, |sent, received| if sent == in_place { received } else { sent });
            let is_placed = sent.doubt().is_none();
            is_placed.then(|| self.buffers().read_buffer(party, &Buffer { address, ..shape.clone() }))
        };
        let payloads: Vec<_> = meeting.parties.iter().map(read).collect::<Option<_>>()?;
        let supplies = seats.iter().map(|&(party, lane)| payloads[party].lane(lane)).collect();
        let receiving = |party: &Invocation| {
            let part =
                Subgroup::filter(party.ranks(), |lane| op != CollectiveOp::Reduce || party.ranks()[lane] == root)?;
            Some((part.ranks.clone(), Buffer::received(party, signature).of(&part)))
        };
        let receivers = meeting.parties.iter().filter_map(receiving).collect();
        let first = party.of(&Subgroup::of_lanes(party.ranks(), vec![lane as u32]));
        let why = self.run.doubt_in(&first, "combines values in an order that MPI chooses");
        let is_common = op == CollectiveOp::Allreduce && seats.len() == self.run.space.world;
        let reduction = OwnReduction { operator, shape, span: end as u64, supplies, receivers, is_common };
        self.defer(&first, why, Sequel::Reduction(Box::new(reduction)));
        Some(())
    }

    /// Lays out one member's supply as the input, and `sum` as the input and output.
    pub fn lay_operands(&mut self, it: &Invocation, reduction: &OwnReduction, member: usize, sum: &Data) -> Operands {
        let unset = Scalar::unknown(self.run.space.doubts.unset);
        let sizes = [reduction.span, reduction.span, 8, 8];
        let operands =
            Operands { objects: sizes.map(|it| self.run.space.memory.allocate(ObjectKind::Stack, it, unset)) };
        let [input, output, count, datatype] = operands.pointers().map(Value::from);
        for (address, data) in [(input, &reduction.supplies[member]), (output, sum)] {
            self.buffers().deliver(it.ranks(), &Buffer { address, ..reduction.shape.clone() }, data);
        }
        self.run.space.store(it.ranks(), &count, 8, reduction.shape.count.clone());
        self.store_handles(it.ranks(), &datatype, reduction.shape.datatype.clone());
        operands
    }

    /// What the function has left in its output.
    pub fn take_result(&mut self, it: &Invocation, reduction: &OwnReduction, operands: Operands) -> Data {
        let output = Buffer { address: operands.pointers()[1].into(), ..reduction.shape.clone() };
        let result = self.buffers().read_buffer(it, &output).lane(0);
        operands.objects.into_iter().for_each(|object| self.run.space.memory.release(object));
        result
    }

    /// Gives the receivers what the two results agree on.
    pub fn deliver_reduced(&mut self, reduction: &OwnReduction, results: [Data; 2], why: DoubtId) {
        let [Ok(first), Ok(last)] = results else { return };
        let doubts = &mut self.run.space.doubts;
        let words = first.words().iter().zip(last.words());
        let words = words.map(|(first, last)| first.zip(last, |first, last| doubts.join(first, last, why)));
        let data = Ok(Stream::of_words(words.collect(), first.len()));
        let data = if reduction.is_common { self.buffers().share(data) } else { data };
        reduction.receivers.iter().for_each(|(ranks, buffer)| self.buffers().deliver(ranks, buffer, &data));
    }
}
