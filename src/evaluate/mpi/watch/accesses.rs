//! The program's own loads and stores, while a request holds memory or a window exposes it.

use rustc_hash::FxHashMap;

use super::buffers::Area;
use super::{Watch, Watcher};
use crate::evaluate::code::{Code, CodeOp, Destination, Formula, effects_of};
use crate::evaluate::execution::{Execution, Group, Invocation, LoopRun, Stage};
use crate::evaluate::values::{ClassId, DoubtId, ObjectId, Scalar, Subgroup, Value};
use crate::ir::{FunctionId, Span};
use crate::mpi::{self, ByteReach, Computation, LibcArgument};

/// The work that a pass may put into loops which would be skipped, but touch memory that is watched.
const EXTRA_WORK: u64 = 2_500_000;
/// Any loop is run for this many turns, to see whether it does.
const PROBED_TURNS: u64 = 2;

/// What watching has cost, beyond the evaluation.
pub struct ExtraEffort {
    /// On each limit.
    pub factor: u64,
    pub comparisons: u64,
    pub has_run_out: bool,
    granted: u64,
    /// The effort at the last access to watched memory.
    last_touch: u64,
    /// The call that allocates each class of objects.
    pub allocations: FxHashMap<ClassId, Span>,
}

impl ExtraEffort {
    pub fn new(factor: u64) -> ExtraEffort {
        let (comparisons, has_run_out, granted, last_touch, allocations) = Default::default();
        ExtraEffort { factor, comparisons, has_run_out, granted, last_touch, allocations }
    }
}

impl Watcher {
    pub fn watches_memory(&self) -> bool {
        !self.state.holds.is_empty() || self.state.windows.expose_any()
    }

    fn watches(&self, object: ObjectId, writes: bool) -> bool {
        self.state.holds.guard(object, writes) || self.state.windows.expose(object)
    }

    /// Whether [`Watch::operation`] has anything to look at.
    #[inline]
    pub fn is_interested_in(&self, op: &CodeOp) -> bool {
        self.watches_memory() || !self.course.suspects.is_empty() || matches!(op, CodeOp::Exit)
    }

    /// Whether a loop that has had its allowance is to run another turn.
    pub fn grants_turn(&mut self, run: &Execution, it: &LoopRun, turn_work: u64) -> bool {
        let (is_watching, effort) = (self.watches_memory(), &mut self.effort);
        if !is_watching || run.is_speculating() || effort.granted > effort.factor * EXTRA_WORK {
            return false;
        }
        effort.granted += turn_work;
        effort.last_touch > it.entered || it.turns <= PROBED_TURNS
    }
}

impl Watch<'_, '_> {
    /// Looks at the group's next operation.
    pub fn operation(&mut self, group: &Group, code: &Code) {
        let op = &code.ops[group.pc as usize];
        if !self.own.course.suspects.is_empty() {
            self.look_for_overflow(group, op);
        }
        match op {
            CodeOp::Exit => self.leave_function(group),
            _ if !self.own.watches_memory() || group.stage != Stage::Fresh => {}
            CodeOp::Assign { to, value, span, .. } => {
                self.read(group, value, *span);
                if let Destination::Aggregate(_, bytes) = to {
                    self.access(group, value, *bytes, false, *span);
                }
                self.write(group, to, *span);
            }
            CodeOp::Branch { condition: value, span, .. } | CodeOp::Switch { value, span, .. } => {
                self.read(group, value, *span)
            }
            CodeOp::Call(call) => {
                call.arguments.iter().for_each(|argument| self.read(group, &argument.value, call.span));
                // The result of the program's own function is stored only after that has run.
                let is_library = call.direct.is_some_and(|it| self.run.program[it].definition().is_none());
                call.result.iter().filter(|_| is_library).for_each(|to| self.write(group, to, call.span));
            }
            _ => {}
        }
    }

    fn write(&mut self, group: &Group, to: &Destination, span: Span) {
        let (address, bytes) = match to {
            Destination::Slot(..) => return,
            Destination::Scalar(address, shape) => (address, shape.bytes().into()),
            Destination::Aggregate(address, bytes) => (address, *bytes),
        };
        self.read(group, address, span);
        self.access(group, address, bytes, true, span);
    }

    fn read(&mut self, group: &Group, formula: &Formula, span: Span) {
        match formula {
            Formula::Load(address, shape) => {
                self.read(group, address, span);
                self.access(group, address, shape.bytes().into(), false, span);
            }
            // A program polls such memory on purpose.
            Formula::VolatileLoad(address, _) => self.read(group, address, span),
            // The bits beside a bit-field are read only here.
            Formula::OrZero(_) => {}
            Formula::Select(operands) => {
                self.read(group, &operands[0], span);
                self.each_arm(group, operands, &mut |watch, group, arm| watch.read(group, arm, span));
            }
            _ => formula.operands().iter().for_each(|operand| self.read(group, operand, span)),
        }
    }

    /// Visits each arm of a selection with the ranks that are known to take it.
    pub(super) fn each_arm(
        &mut self,
        group: &Group,
        operands: &[Formula; 3],
        visit: &mut dyn FnMut(&mut Self, &Group, &Formula),
    ) {
        if operands[1..].iter().all(|arm| arm.operands().is_empty()) {
            return;
        }
        let condition = self.run.evaluate(group, &operands[0]);
        condition.stored().iter().filter_map(|it| it.doubt()).for_each(|why| self.note_blind_choice(why));
        for (holds, part) in Subgroup::by(&group.ranks, &condition, |it| it.number().map(|it| it != 0).ok()) {
            if let Some(holds) = holds {
                visit(self, &group.at(part.ranks, group.pc), &operands[if holds { 1 } else { 2 }]);
            }
        }
    }

    fn access(&mut self, group: &Group, address: &Formula, bytes: u64, writes: bool, span: Span) {
        let address = self.run.evaluate(group, address);
        self.access_at(group, &address, &Value::int(bytes as i64), writes, (span, None));
    }

    fn access_at(
        &mut self,
        group: &Group,
        address: &Value,
        bytes: &Value,
        writes: bool,
        site: (Span, Option<FunctionId>),
    ) {
        let is_watched = |it: &Scalar| it.is_address() && self.own.watches(ObjectId::locate(it.bits).0, writes);
        if address.stored().iter().any(is_watched) {
            self.own.effort.last_touch = self.run.space.meter.effort + 1;
            self.note_blind_spots(&[bytes]);
            let call = self.call_id(group.frame, site.0, site.1);
            let areas = Area::known(&group.ranks, address, bytes, None, writes);
            self.use_areas(call, &areas);
        }
        if let Some(why) = address.doubt() {
            self.access_vaguely(group, why, writes, site);
        }
    }

    /// The address is unknown, and may be any of the doubt's targets.
    fn access_vaguely(
        &mut self,
        group: &Group,
        why: DoubtId,
        writes: bool,
        (span, callee): (Span, Option<FunctionId>),
    ) {
        let targets = self.run.space.doubts.targets(why);
        let objects = targets.iter().flat_map(|target| self.run.space.memory.members(target.0));
        for object in objects.filter(|&object| self.own.watches(object, writes)).collect::<Vec<_>>() {
            let call = self.call_id(group.frame, span, callee);
            self.touch_window_vaguely(call, &group.ranks, object, writes);
            self.note_blind_spot(Some(why));
            if !self.own.history.has_omission_at(&self.place(call))
                && let Some((_, holder, ranks)) = self.own.state.holds.on(object, &group.ranks, writes).pop()
            {
                let name = &self.own.history.call(holder).name;
                let what = format!("it is not known whether this touches the part of an array that `{name}` holds");
                // Running a whole computation for this would cost far more than `matrix` does.
                let reason = self.run.space.doubts.reason(self.run.space.doubts[why].reason).clone();
                let why = self.run.space.doubts.because(reason);
                self.omit(&ranks, call, &what, Some(why));
            }
        }
    }

    /// Code that is not run may use all that these pointers lead to.
    pub fn use_unseen(&mut self, group: &Group, roots: impl Iterator<Item = Scalar>, writes: bool, why: DoubtId) {
        if self.own.watches_memory()
            && let Some(span) = self.span_at(group)
        {
            let reached = self.run.space.reachable(roots, why);
            self.access_vaguely(group, reached, writes, (span, None));
        }
    }

    fn leave_function(&mut self, group: &Group) {
        let frame = &self.run.frames[group.frame];
        let Some(function) = frame.function else { return };
        if frame.caller.is_none() {
            if Some(function) == self.run.program.main {
                self.end_process(group, self.run.program[function].span);
            }
        } else if self.own.watches_memory() {
            let objects: Vec<ObjectId> = frame.locals.iter().flatten().chain(&frame.owned).copied().collect();
            let action = format!("returns from `{}`, and so loses", self.run.program[function].name);
            objects
                .into_iter()
                .for_each(|object| self.lose_object(group, object, (self.run.program[function].span, None), &action));
        }
    }

    /// The object ends, though MPI may still use it. `action` completes "rank N ... a buffer".
    fn lose_object(
        &mut self,
        group: &Group,
        object: ObjectId,
        (span, callee): (Span, Option<FunctionId>),
        action: &str,
    ) {
        if !self.own.watches(object, true) {
            return;
        }
        let call = self.call_id(group.frame, span, callee);
        for (id, holder, ranks) in self.own.state.holds.on(object, &group.ranks, true) {
            self.own.state.holds.release(id, &ranks);
            self.report_disturbed(call, holder, ranks, action);
        }
        self.lose_window_memory(call, &group.ranks, object, action);
    }

    /// The call frees what the argument at that position points to.
    pub(super) fn release_memory(&mut self, it: &Invocation, position: usize) {
        let pointers = it.argument(position);
        let object = |it: Scalar| it.is_address().then(|| ObjectId::locate(it.bits).0);
        for (object, part) in Subgroup::by(it.ranks(), &pointers, object) {
            let (group, site) = (it.group.at(part.ranks, it.group.pc), (it.call.span, Some(it.function)));
            if let Some(object) = object {
                self.lose_object(&group, object, site, "frees");
                self.note_freed(object, &group.ranks);
            }
        }
    }

    /// Comes before a call of a function without source that is not MPI's.
    pub fn enter_library(&mut self, it: &Invocation) {
        self.note_unseen_code(it);
        let Some(effects) = effects_of(self.run.program, it.function) else { return };
        if effects.takes_status {
            let succeeds = |lane: usize| !it.argument(0).at(lane).number().is_ok_and(|status| status as u8 != 0);
            let part = super::lanes_where(it.ranks(), &[&it.argument(0)], succeeds);
            return part.into_iter().for_each(|part| self.end_process(&it.of(&part).group, it.call.span));
        }
        let is_libc = mpi::libc_effects(&self.run.program[it.function].name).is_some();
        let is_exact = matches!(effects.computes, Some(Computation::Copy | Computation::Fill));
        for position in effects.pointers().filter(|&position| position < it.arguments.len()) {
            let (reach, writes) = match effects.argument(position) {
                LibcArgument::Read(reach) => (reach, false),
                LibcArgument::Write(reach) | LibcArgument::ReadWrite(reach) => (reach, true),
                LibcArgument::Freed => {
                    self.release_memory(it, position);
                    continue;
                }
                _ => continue,
            };
            if !self.own.watches_memory() {
                continue;
            }
            // What BLAS does with a pointer depends on its other arguments.
            if !is_libc {
                let why = self.run.doubt_in(it, "uses a part of its array that is not worked out");
                self.use_unseen(&it.group, it.argument(position).stored().iter().copied(), writes, why);
                continue;
            }
            let most = match reach {
                ByteReach::Unstated => Value::int(1),
                ByteReach::Bytes(bytes) => Value::int(bytes as i64),
                ByteReach::Argument(length) => it.argument(length),
                ByteReach::Product(size, count) => self.run.space.product(&it.argument(size), &it.argument(count)),
            };
            // Most functions may stop short of their length, though not before the first byte.
            let first = |it: Scalar| Scalar { bits: { it.bits }.min(1), ..it };
            let bytes = if is_exact || matches!(reach, ByteReach::Product(..)) { most } else { most.map(first) };
            self.access_at(&it.group, &it.argument(position), &bytes, writes, (it.call.span, Some(it.function)));
        }
    }
}
