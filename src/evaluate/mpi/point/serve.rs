//! A loop that serves messages from any source, one a turn, and whose outcome does not depend on their order.
//!
//! It is run in one order, and each operation is audited. The outcome holds for every order if the turns commute, each
//! talks only to its own sender or to ranks that no other turn sends to, and the loop takes every message that could
//! have come in time. If that fails the pass is void, and the next leaves the receive unknown.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::channels::{Channel, MessageEnd};
use super::mail::{Pending, Receipt};
use super::turns::{AuditedPlace, TurnAudit};
use crate::evaluate::code::{CallOp, Code, CodeOp, Destination, Formula, Pc};
use crate::evaluate::execution::{ActivationId, Execution, Group};
use crate::evaluate::libc::pure;
use crate::evaluate::memory::Overwrite;
use crate::evaluate::mpi::Mpi;
use crate::evaluate::mpi::datatype::Datatypes;
use crate::evaluate::schedule::Parking;
use crate::evaluate::values::{DoubtId, Scalar, Shape, Value};
use crate::ir::{BinaryOp, Body, InstructionId};
use crate::mpi::{self, Completion, Kind, Role};
use crate::traffic::WorldRank;

/// Slots are numbered below this, and addresses above.
const FIRST_ADDRESS: AuditedPlace = 1 << 32;
const MOST_RUNS: usize = 4096;

/// One rank's run of such a loop.
pub struct Service {
    pub instruction: InstructionId,
    channel: Channel,
    frame: ActivationId,
    range: Range<Pc>,
    /// The doubt of what the last turn leaves. It points wherever a value that any turn left points.
    why: DoubtId,
    /// Whether another rank may send before the loop has ended.
    is_exposed: bool,
    turns: TurnAudit,
    last_pc: Pc,
    sender: Option<WorldRank>,
    written: Vec<Range<AuditedPlace>>,
    /// The turn that sends to each communicator's rank.
    answered: FxHashMap<(u64, u64), u32>,
}

impl Service {
    /// The loop's test follows its header, and the receive follows the test.
    fn test(&self) -> Pc {
        self.range.start + 1
    }

    fn write(&mut self, places: Range<AuditedPlace>) -> Option<()> {
        self.written.push(places.clone());
        self.turns.write(places)
    }
}

fn bytes_at(address: Scalar, bytes: u64) -> Option<Range<AuditedPlace>> {
    (address.is_address() && address.bits >= FIRST_ADDRESS).then_some(address.bits..address.bits.checked_add(bytes)?)
}

impl<'a> Mpi<'_, 'a> {
    fn auditor(&mut self) -> Auditor<'_, 'a> {
        Auditor { run: self.run, datatypes: self.datatypes }
    }

    /// The frame and the positions of the loop whose turns start with the receive in which the rank waits.
    pub fn serving_loop(&self, rank: WorldRank, receive: InstructionId) -> Option<(ActivationId, Range<Pc>)> {
        let Parking { frame, pc, .. } = self.scheduler.parked().of(rank)?;
        let code = &self.run.frames[frame].code;
        let range = code.loops_at(pc).next().filter(|it| it.range.start + 2 == pc)?.range.clone();
        let (CodeOp::Branch { .. }, CodeOp::Call(call)) = (&code.ops[pc as usize - 1], &code.ops[pc as usize]) else {
            return None;
        };
        (call.instruction == receive).then_some((frame, range))
    }

    pub fn start_service(&mut self, rank: WorldRank, receive: &Pending, why: DoubtId, is_exposed: bool) {
        let (instruction, channel) = (receive.post.instruction, receive.channel());
        let Some((frame, range)) = self.serving_loop(rank, instruction) else { return };
        let (turns, written, answered) = Default::default();
        let last_pc = range.start;
        self.services.insert(
            rank,
            Service {
                instruction,
                channel,
                frame,
                range,
                why,
                is_exposed,
                turns,
                last_pc,
                sender: None,
                written,
                answered,
            },
        );
    }

    /// Notes what the group's next operation does, for those of its ranks that serve.
    pub fn audit(&mut self, group: &Group, code: &Code) {
        self.run.space.meter.spend_on_lanes(4 * group.ranks.len());
        for &rank in group.ranks.iter() {
            let Some(mut service) = self.services.remove(&rank) else { continue };
            let alone = group.at([rank].into_iter().collect(), group.pc);
            let is_certain =
                self.run.uncertainty().is_none() && !self.run.is_speculating() && group.frame == service.frame;
            let is_inside = service.range.contains(&group.pc);
            let held = match is_certain.then_some(is_inside) {
                Some(true) => self.auditor().audit_operation(&mut service, &alone, &code.ops[group.pc as usize]),
                Some(false) => self.end_service(&service, &alone),
                None => None,
            };
            service.last_pc = group.pc;
            match held {
                None => self.run.lessons.note_order_matters(service.instruction),
                Some(()) => self.services.extend(is_inside.then_some((rank, service))),
            }
        }
    }

    pub fn audit_receipt(&mut self, rank: WorldRank, receive: Option<&Pending>) {
        let Some(mut service) = self.services.remove(&rank) else { return };
        if receive.and_then(|receive| self.auditor().note_receipt(&mut service, receive)).is_none() {
            return self.run.lessons.note_order_matters(service.instruction);
        }
        self.services.insert(rank, service);
    }

    fn end_service(&mut self, service: &Service, alone: &Group) -> Option<()> {
        let (rank, why) = (alone.ranks[0], self.run.space.doubts.private(service.why));
        let is_doubted = self.channels.why_tainted(MessageEnd::Sender, None, service.channel).is_some();
        if service.last_pc != service.test() || is_doubted || self.mailboxes.holds(rank, service.channel) {
            return None;
        }
        if service.is_exposed {
            self.mailboxes.watch(rank, service.channel, None, service.instruction);
        }
        for places in service.turns.unsettled() {
            if places.start < FIRST_ADDRESS {
                places.for_each(|slot| self.run.set_slot(alone.frame, &alone.ranks, slot as u32, Value::unknown(why)));
            } else {
                let (start, bytes) =
                    (Scalar::address(places.start).into(), Value::int((places.end - places.start) as i64));
                self.run.space.blur(&alone.ranks, &start, &bytes, why, Overwrite::Perhaps);
            }
        }
        Some(())
    }
}

/// Works out what an operation reads and writes.
struct Auditor<'m, 'a> {
    run: &'m mut Execution<'a>,
    datatypes: &'m Datatypes,
}

impl Auditor<'_, '_> {
    fn note_receipt(&mut self, service: &mut Service, receive: &Pending) -> Option<()> {
        let Receipt::Matched(letter) = &receive.outcome else { return None };
        let is_own = match receive.sender {
            None => receive.post.instruction == service.instruction && service.sender.replace(letter.sender).is_none(),
            Some(_) => receive.sender == service.sender,
        };
        let (Some(buffer), lane) = (&receive.post.buffer, receive.lane as usize) else { return is_own.then_some(()) };
        let bytes = letter.parcel.bytes.at(letter.lane as usize).number().ok().filter(|_| is_own)?;
        let pieces = self.pieces(buffer.address.at(lane), buffer.datatype.at(lane), bytes as u64)?;
        pieces.into_iter().try_for_each(|piece| service.write(piece))
    }

    /// Where the first `bytes` bytes of a buffer's data lie.
    fn pieces(&mut self, address: Scalar, datatype: Scalar, mut bytes: u64) -> Option<Vec<Range<AuditedPlace>>> {
        let layout = self.datatypes.describe(datatype).layout.ok()?;
        self.run.space.meter.spend(bytes.min(1 << 20));
        let runs = layout.runs(bytes.div_ceil(layout.size.max(1)), MOST_RUNS)?;
        let piece = |run: mpi::Run| {
            let length = run.bytes().min(bytes);
            bytes -= length;
            bytes_at(address.moved(run.offset), length)
        };
        runs.into_iter().map(piece).collect()
    }

    fn scalar(&mut self, alone: &Group, expr: &Formula) -> Scalar {
        self.run.evaluate(alone, expr).at(0)
    }

    fn places_read(&mut self, alone: &Group, expr: &Formula, read: &mut Vec<Range<AuditedPlace>>) -> Option<()> {
        match expr {
            &Formula::Slot(slot) => read.push(slot.into()..AuditedPlace::from(slot) + 1),
            Formula::Load(address, shape) | Formula::VolatileLoad(address, shape) => {
                read.push(bytes_at(self.scalar(alone, address), shape.bytes().into())?);
            }
            _ => {}
        }
        expr.operands().iter().try_for_each(|operand| self.places_read(alone, operand, read))
    }

    fn note_read(&mut self, service: &mut Service, alone: &Group, expr: &Formula) -> Option<()> {
        let mut read = Vec::new();
        self.places_read(alone, expr, &mut read)?;
        read.into_iter().try_for_each(|places| service.turns.read(places))
    }

    /// Where a value goes. What it takes to find that counts as read.
    fn places_of(&mut self, service: &mut Service, alone: &Group, to: &Destination) -> Option<Range<AuditedPlace>> {
        let (address, bytes) = match to {
            &Destination::Slot(slot, _) => return Some(slot.into()..AuditedPlace::from(slot) + 1),
            Destination::Scalar(address, shape) => (address, shape.bytes().into()),
            Destination::Aggregate(address, bytes) => (address, *bytes),
        };
        self.note_read(service, alone, address)?;
        bytes_at(self.scalar(alone, address), bytes)
    }

    fn audit_operation(&mut self, service: &mut Service, alone: &Group, op: &CodeOp) -> Option<()> {
        self.run.space.meter.spend(50);
        match op {
            CodeOp::Branch { condition, .. } if alone.pc == service.test() => {
                let mut read = Vec::new();
                self.places_read(alone, condition, &mut read)?;
                self.note_pointers_left(service, alone);
                service.sender = None;
                service.turns.test(read)
            }
            CodeOp::Branch { condition: value, .. } | CodeOp::Switch { value, .. } => {
                self.note_read(service, alone, value)
            }
            CodeOp::Assign { to, value, .. } => self.audit_assignment(service, alone, to, value),
            CodeOp::Call(call) => self.audit_call(service, alone, call),
            CodeOp::Jump(_) | CodeOp::Enter(_) | CodeOp::Header(_) => Some(()),
            CodeOp::Zero { .. } | CodeOp::Allocate { .. } | CodeOp::Clobber { .. } | CodeOp::Fail(_) | CodeOp::Exit => {
                None
            }
        }
    }

    fn audit_assignment(
        &mut self,
        service: &mut Service,
        alone: &Group,
        to: &Destination,
        value: &Formula,
    ) -> Option<()> {
        use BinaryOp::*;
        let places = self.places_of(service, alone, to)?;
        if let Formula::Binary(op @ (Add | Subtract | Multiply | BitAnd | BitOr | BitXor), shape, operands) = value
            && let [total @ (Formula::Slot(_) | Formula::Load(..)), amount] = &**operands
            && to.shape() == Some(*shape)
            && *shape != Shape::Pointer
        {
            let mut read = Vec::new();
            self.places_read(alone, total, &mut read)?;
            if read[0] == places {
                read.drain(1..).try_for_each(|places| service.turns.read(places))?;
                self.note_read(service, alone, amount)?;
                let amount = Some(self.scalar(alone, amount)).filter(|it| it.is_plain()).map(|it| it.bits);
                service.written.push(places.clone());
                return service.turns.add(places, Some(*op).filter(|_| !shape.is_floating()), amount);
            }
        }
        self.note_read(service, alone, value)?;
        if let Destination::Aggregate(_, bytes) = to {
            service.turns.read(bytes_at(self.scalar(alone, value), *bytes)?)?;
        }
        service.write(places)
    }

    fn audit_call(&mut self, service: &mut Service, alone: &Group, call: &CallOp) -> Option<()> {
        let callee = Some(&self.run.program[call.direct?]).filter(|callee| matches!(callee.body, Body::External))?;
        call.arguments.iter().try_for_each(|argument| self.note_read(service, alone, &argument.value))?;
        let pointers = call.arguments.iter().filter(|argument| argument.shape == Some(Shape::Pointer)).count();
        match (mpi::lookup(&callee.name), mpi::libc_name(&callee.name)) {
            (Some(known), _) => self.audit_mpi(service, alone, call, known)?,
            (_, "malloc" | "free" | "fflush") => {}
            // With no pointer after its format, it writes nothing that the program can read.
            (_, name @ ("printf" | "fprintf")) if pointers <= 1 + usize::from(name == "fprintf") => {
                call.result.is_none().then_some(())?;
            }
            (_, name) => _ = pure(name)?,
        }
        call.result
            .iter()
            .try_for_each(|to| self.places_of(service, alone, to).and_then(|places| service.write(places)))
    }

    fn audit_mpi(
        &mut self,
        service: &mut Service,
        alone: &Group,
        call: &CallOp,
        known: &mpi::MpiFunction,
    ) -> Option<()> {
        let arguments: Vec<Scalar> = call.arguments.iter().map(|it| self.scalar(alone, &it.value)).collect();
        let argument = |role: Role| arguments.get(known.position(role)?).copied();
        let status = |pointer: Scalar| bytes_at(pointer, self.run.vendor().status().bytes);
        match known.kind {
            Kind::Receive(Completion::Blocking) | Kind::Probe { matched: false, completion: Completion::Blocking } => {
                let pointer = argument(Role::Status)?;
                if pointer == Scalar::int(self.run.constants().status_ignore) {
                    Some(())
                } else {
                    service.write(status(pointer)?)
                }
            }
            Kind::Send(_, Completion::Blocking) => {
                let [communicator, peer, count] =
                    [Role::Communicator, Role::Destination, Role::SendCount].map(|it| argument(it)?.number().ok());
                let (datatype, turn) = (argument(Role::SendType)?, service.turns.turn());
                let bytes = u64::try_from(count?.checked_mul(self.datatypes.describe(datatype).size.ok()?)?).ok()?;
                let pieces = self.pieces(argument(Role::SendBuffer)?, datatype, bytes)?;
                pieces.into_iter().try_for_each(|piece| service.turns.read(piece))?;
                service.is_exposed = true;
                (*service.answered.entry((communicator? as u64, peer? as u64)).or_insert(turn) == turn).then_some(())
            }
            _ if known.name == "MPI_Get_count" => {
                service.turns.read(status(*arguments.first()?)?)?;
                service.write(bytes_at(*arguments.get(2)?, 4)?)
            }
            _ => None,
        }
    }

    /// Any turn may be the last, so what it leaves must stay reachable from the unknown that takes its place.
    fn note_pointers_left(&mut self, service: &mut Service, alone: &Group) {
        for places in std::mem::take(&mut service.written) {
            let left = match u32::try_from(places.start) {
                Ok(slot) => self.scalar(alone, &Formula::Slot(slot)),
                Err(_) => Scalar::unknown(
                    self.run.space.found_at(Scalar::address(places.start), Some(places.end - places.start)),
                ),
            };
            let left = self.run.space.doubts.blur(left, service.why);
            if self.run.space.doubts.has_targets(left) {
                service.why = self.run.space.doubts.mix(service.why, left);
            }
        }
    }
}
