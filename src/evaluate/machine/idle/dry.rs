//! Runs many turns of a loop at once, without changing anything, along the path that most ranks take.
//!
//! Here a lane is a turn. A rank that holds another value than most in some turn is noted as busy in it, and is not
//! followed further. Whatever has an effect, or is unknown, ends the dry run.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::inputs::Inputs;
use super::turns::BusyTurns;
use crate::evaluate::code::{CallOp, Code, CodeLoop, CodeOp, Destination, Formula, Pc, Slot};
use crate::evaluate::execution::Group;
use crate::evaluate::machine::Machine;
use crate::evaluate::memory::Space;
use crate::evaluate::values::{ObjectId, Scalar, Shape, Value};
use crate::ir::{BinaryOp, Body};

/// The limits on one path through a turn, on the paths of a batch of turns, and on nested calls.
const MOST_STEPS: u32 = 2000;
const MOST_PATHS: usize = 64;
const DEEPEST_CALL: usize = 16;

#[derive(Clone)]
enum Held {
    /// One scalar for all turns, or one for each. Ranks agree.
    Turns(Value),
    /// One for each rank of the group, in all turns.
    Ranks(Value),
    /// An offset in an object of a callee. Objects are numbered in the order of their calls.
    Local(u32, i64),
}

impl Held {
    fn is_plain(&self) -> bool {
        matches!(self, Held::Turns(value) | Held::Ranks(value) if value.is_plain())
    }
}

enum Interruption {
    /// A condition holds in some of the turns, and not in others.
    Parts(Vec<bool>),
    Refusal,
}

type Dry<T> = Result<T, Interruption>;

fn required<T>(it: Option<T>) -> Dry<T> {
    it.ok_or(Interruption::Refusal)
}

/// A part of a turn.
#[derive(Clone, Copy)]
pub struct Stretch<'c> {
    /// It ends at the latest on leaving this loop.
    pub within: &'c CodeLoop,
    pub start: Pc,
    pub end: End,
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    AnyHeader,
    /// At any header, or after the first test that may leave the loop.
    Test,
    Header(Pc),
}

impl Stretch<'_> {
    fn ends_at(&self, pc: Pc, op: &CodeOp) -> bool {
        let is_end = if let End::Header(header) = self.end { pc == header } else { matches!(op, CodeOp::Header(_)) };
        is_end || !self.within.range.contains(&pc)
    }
}

/// Where some of the turns have come to.
pub struct Arrival {
    pub pc: Pc,
    /// Their places in the batch, unless they are all of it.
    pub places: Option<Vec<u32>>,
    /// The slots that the stretch was given or has assigned, where ranks agree on them.
    pub slots: FxHashMap<Slot, Value>,
}

/// A comparison for equality of what a turn computes with what each rank holds.
pub type OwnerTest = *const Formula;

/// What the dry runs of one nest have met.
#[derive(Default)]
pub struct Findings {
    pub inputs: Inputs,
    pub assigned: FxHashSet<Slot>,
    /// `None` while no rank may differ.
    pub busy: Option<BusyTurns>,
    pub calls_libraries: bool,
    /// A test that makes no rank busy, since both its outcomes are run dry, and whether it finds equality in this run.
    pub assumed: Option<(OwnerTest, bool)>,
    /// The tests and the operations on the last path.
    pub tests: Vec<OwnerTest>,
    pub steps: u32,
    /// The operations on the longest path.
    pub most_steps: u32,
}

impl Findings {
    pub fn new(space: &Space) -> Findings {
        Findings { inputs: Inputs::new(space), ..Findings::default() }
    }
}

#[derive(Default)]
struct Frame {
    slots: FxHashMap<Slot, Held>,
    /// The number of its first object. `None` in the loop's own frame.
    first_local: Option<u32>,
}

struct DryRun<'d, 'a> {
    machine: &'d mut Machine<'a>,
    group: &'d Group,
    findings: &'d mut Findings,
    first_turn: u32,
    count: usize,
    places: Option<&'d [u32]>,
    locals: Vec<FxHashMap<i64, (Shape, Held)>>,
    depth: usize,
    /// Where ranks part in an inner loop, that is the one whose turns they should skip.
    is_in_inner_loop: bool,
}

impl Machine<'_> {
    /// Runs the stretch for `count` turns, which have numbers from `first_turn` on and those counters.
    pub(super) fn run_dry(
        &mut self,
        group: &Group,
        findings: &mut Findings,
        stretch: Stretch,
        (first_turn, count): (u32, usize),
        counters: &[(Slot, Value)],
    ) -> Option<Vec<Arrival>> {
        let code = self.run.frames[group.frame].code.clone();
        let (mut pending, mut arrivals) = (vec![None::<Vec<u32>>], Vec::new());
        while let Some(places) = pending.pop() {
            let count = places.as_ref().map_or(count, Vec::len);
            let mut frame = Frame::default();
            for (slot, value) in counters {
                frame.slots.insert(*slot, Held::Turns(self.at_places(value, places.as_deref())));
            }
            (findings.steps, findings.tests) = (0, Vec::new());
            let (locals, chosen) = (Vec::new(), places.as_deref());
            let mut run = DryRun {
                machine: self,
                group,
                findings,
                first_turn,
                count,
                places: chosen,
                locals,
                depth: 0,
                is_in_inner_loop: false,
            };
            match run.follow(&code, &mut frame, Some(stretch)) {
                Ok(pc) => {
                    let agreed = |(slot, held)| if let Held::Turns(value) = held { Some((slot, value)) } else { None };
                    arrivals.push(Arrival { pc, places, slots: frame.slots.into_iter().filter_map(agreed).collect() });
                    findings.most_steps = findings.most_steps.max(findings.steps);
                }
                Err(Interruption::Parts(sides)) if pending.len() + arrivals.len() < MOST_PATHS => {
                    self.run.space.meter.spend_on_lanes(2 * count);
                    let place = |lane: usize| places.as_ref().map_or(lane as u32, |places| places[lane]);
                    let part = |side: bool| Some((0..count).filter(|&lane| sides[lane] == side).map(place).collect());
                    pending.extend([true, false].map(part));
                }
                Err(_) => return None,
            }
        }
        Some(arrivals)
    }

    pub(super) fn at_places(&mut self, value: &Value, places: Option<&[u32]>) -> Value {
        let (Value::Each(lanes), Some(places)) = (value, places) else { return value.clone() };
        self.run.space.meter.spend_on_lanes(places.len());
        self.run.space.unique(Value::from_fn(places.len(), |lane| lanes.at(places[lane] as usize)))
    }
}

impl DryRun<'_, '_> {
    /// Runs a stretch of the loop's own function, or all of a callee. Gives the position at which it ends.
    fn follow(&mut self, code: &Code, frame: &mut Frame, stretch: Option<Stretch>) -> Dry<Pc> {
        let mut pc = stretch.map_or(0, |it| it.start);
        loop {
            let op = &code.ops[pc as usize];
            if stretch.is_some_and(|it| it.ends_at(pc, op)) {
                return Ok(pc);
            }
            if let Some(Stretch { end: End::Header(header), .. }) = stretch {
                self.is_in_inner_loop = code.loops_at(pc).next().is_some_and(|it| it.range.start > header);
            }
            self.findings.steps += 1;
            required((self.findings.steps <= MOST_STEPS).then_some(()))?;
            pc = match op {
                CodeOp::Assign { to, value, .. } => {
                    let value = self.evaluate(frame, value)?;
                    self.assign(frame, to, value)?;
                    pc + 1
                }
                CodeOp::Zero { address, .. } => {
                    let Held::Local(object, _) = self.evaluate(frame, address)? else { return required(None) };
                    self.locals[object as usize].clear();
                    pc + 1
                }
                CodeOp::Call(call) => {
                    self.call(frame, call)?;
                    pc + 1
                }
                CodeOp::Branch { condition, arms, .. } => {
                    let taken = arms[usize::from(!self.holds(frame, condition)?)];
                    if stretch
                        .is_some_and(|it| it.end == End::Test && arms.iter().any(|&arm| !it.within.continues_from(arm)))
                    {
                        return Ok(taken);
                    }
                    taken
                }
                CodeOp::Jump(target) => *target,
                CodeOp::Enter(_) | CodeOp::Header(_) => pc + 1,
                CodeOp::Exit if stretch.is_none() => return Ok(pc),
                _ => return required(None),
            };
        }
    }

    fn holds(&mut self, frame: &Frame, condition: &Formula) -> Dry<bool> {
        let condition = match self.evaluate(frame, condition)? {
            own @ Held::Ranks(_) => self.usual(own)?,
            Held::Turns(condition) => condition,
            Held::Local(..) => return Ok(true),
        };
        let sides: Vec<bool> = condition.stored().iter().map(|it| it.bits != 0).collect();
        if sides.iter().all(|&side| side == sides[0]) { Ok(sides[0]) } else { Err(Interruption::Parts(sides)) }
    }

    /// What most ranks hold. The others are busy in all these turns.
    fn usual(&mut self, held: Held) -> Dry<Value> {
        match held {
            Held::Turns(value) => Ok(value),
            Held::Ranks(value) => self.usual_in(&value, 0..self.count).map(Value::Same),
            Held::Local(..) => required(None),
        }
    }

    fn usual_in(&mut self, of_ranks: &Value, lanes: std::ops::Range<usize>) -> Dry<Scalar> {
        let (usual, others) = required(of_ranks.exceptions())?;
        others.iter().try_for_each(|other| self.note_busy(other.0, lanes.clone()))?;
        required(usual.doubt().is_none().then_some(usual))
    }

    /// The rank in that lane of the group is busy in the turns in those lanes.
    fn note_busy(&mut self, rank: u32, mut lanes: std::ops::Range<usize>) -> Dry<()> {
        let (busy, first) =
            (required(self.findings.busy.as_mut().filter(|_| !self.is_in_inner_loop))?, self.first_turn);
        self.machine.run.space.meter.work += self.places.map_or(1, |_| lanes.len() as u64);
        required(match self.places {
            None => busy.add(rank, first + lanes.start as u32..first + lanes.end as u32),
            Some(places) => lanes.try_for_each(|lane| busy.add(rank, first + places[lane]..first + places[lane] + 1)),
        })
    }

    fn call(&mut self, frame: &mut Frame, call: &CallOp) -> Dry<()> {
        let function = required(call.direct.filter(|_| self.depth < DEEPEST_CALL))?;
        let arguments = call.arguments.iter().map(|it| self.evaluate(frame, &it.value)).collect::<Dry<Vec<_>>>()?;
        let called = &self.machine.run.program[function];
        let result = match (&called.body, &arguments[..]) {
            (Body::Defined(_), _) => {
                let code: Rc<Code> = self.machine.code(function, call.threading);
                let shapes = call.arguments.iter().map(|it| it.shape);
                required(shapes.eq(code.parameters.iter().map(Destination::shape)).then_some(()))?;
                let mut callee = Frame { first_local: Some(self.locals.len() as u32), ..Frame::default() };
                self.locals.resize_with(self.locals.len() + code.locals.len(), FxHashMap::default);
                for (parameter, value) in code.parameters.iter().zip(arguments) {
                    self.assign(&mut callee, parameter, value)?;
                }
                self.depth += 1;
                self.follow(&code, &mut callee, None)?;
                self.depth -= 1;
                let result = code.result.as_ref().filter(|_| call.result.is_some());
                result.map(|it| Ok((self.evaluate(&callee, &it.read())?, it.shape()))).transpose()?
            }
            (Body::External, &[Held::Turns(Value::Same(communicator)), Held::Local(object, offset)]) => {
                let Machine { mpi, run, .. } = &mut *self.machine;
                let asked = required(crate::mpi::lookup(&called.name))?;
                let answer = required(mpi.rank_or_size(run, &self.group.ranks, asked, communicator))?;
                self.findings.calls_libraries = true;
                self.store(object, offset, Shape::INT, of_ranks(answer)?);
                Some((Held::Turns(Value::int(0)), Some(Shape::INT)))
            }
            _ => return required(None),
        };
        let Some(to) = &call.result else { return Ok(()) };
        let (value, _) = required(result.filter(|result| result.1 == to.shape()))?;
        self.assign(frame, to, value)
    }

    fn assign(&mut self, frame: &mut Frame, to: &Destination, value: Held) -> Dry<()> {
        match to {
            Destination::Slot(slot, _) => {
                self.findings.assigned.extend(frame.first_local.is_none().then_some(slot));
                frame.slots.insert(*slot, value);
            }
            Destination::Scalar(address, shape) => {
                let Held::Local(object, offset) = self.evaluate(frame, address)? else { return required(None) };
                self.store(object, offset, *shape, value);
            }
            Destination::Aggregate(..) => return required(None),
        }
        Ok(())
    }

    fn store(&mut self, object: u32, offset: i64, shape: Shape, value: Held) {
        let (object, end) = (&mut self.locals[object as usize], offset.saturating_add(shape.bytes().into()));
        object.retain(|&start, old| start.saturating_add(old.0.bytes().into()) <= offset || end <= start);
        object.insert(offset, (shape, value));
    }

    fn load(&mut self, address: Held, shape: Shape) -> Dry<Held> {
        let (ranks, space) = (&self.group.ranks, &mut self.machine.run.space);
        match address {
            Held::Local(object, offset) => {
                required(self.locals[object as usize].get(&offset).filter(|it| it.0 == shape).map(|it| it.1.clone()))
            }
            Held::Turns(Value::Same(address)) if address.is_address() => {
                let value = space.load_shaped(ranks, &address.into(), shape);
                self.findings.inputs.note_load(space, ranks, address, shape, &value);
                of_ranks(value)
            }
            Held::Turns(Value::Each(addresses)) => {
                let mut loaded = Vec::with_capacity(self.count);
                for (lane, &address) in addresses.iter().enumerate() {
                    let space = &mut self.machine.run.space;
                    required(address.is_address().then_some(()))?;
                    self.findings.inputs.note_table(space, ObjectId::locate(address.bits).0);
                    space.meter.work += 1;
                    let value = space.load_shaped(ranks, &address.into(), shape);
                    loaded.push(self.usual_in(&value, lane..lane + 1)?);
                }
                Ok(Held::Turns(Value::from_fn(self.count, |lane| loaded[lane])))
            }
            _ => required(None),
        }
    }

    fn evaluate(&mut self, frame: &Frame, formula: &Formula) -> Dry<Held> {
        let (run, group) = (&mut self.machine.run, self.group);
        run.space.meter.spend(1);
        match formula {
            Formula::Constant(scalar) => of_ranks((*scalar).into()),
            Formula::Slot(slot) if let Some(held) = frame.slots.get(slot) => Ok(held.clone()),
            Formula::Slot(slot) if frame.first_local.is_none() => {
                let word = &run.frames[group.frame].slots[*slot as usize];
                self.findings.inputs.note_slot(*slot, word);
                of_ranks(word.read(&group.ranks))
            }
            Formula::Local(index) if let Some(first) = frame.first_local => Ok(Held::Local(first + index, 0)),
            Formula::Local(index) => {
                let object = required(run.frames[group.frame].locals[*index as usize])?;
                self.findings.inputs.note_local(*index, object);
                of_ranks(Scalar::address(object.address()).into())
            }
            Formula::Load(address, shape) => {
                let address = self.evaluate(frame, address)?;
                self.load(address, *shape)
            }
            Formula::Choice(operand) | Formula::Member(operand, _) => self.evaluate(frame, operand),
            Formula::Unary(op, shape, operand) => {
                let operand = self.evaluate(frame, operand)?;
                self.combine(operand, None, &mut |space, it, _| {
                    space.apply(it, |space, it| space.unary(*op, *shape, it))
                })
            }
            Formula::Convert(from, to, operand) => {
                let operand = self.evaluate(frame, operand)?;
                self.combine(operand, None, &mut |space, it, _| space.convert_values(*from, *to, it))
            }
            Formula::Binary(op, shape, operands) => {
                let (left, right) = (self.evaluate(frame, &operands[0])?, self.evaluate(frame, &operands[1])?);
                match (op, &left, &right) {
                    (BinaryOp::Equal | BinaryOp::NotEqual, Held::Turns(turns), Held::Ranks(own))
                    | (BinaryOp::Equal | BinaryOp::NotEqual, Held::Ranks(own), Held::Turns(turns))
                        if matches!(shape, Shape::Int { .. }) && own.exceptions().is_none() =>
                    {
                        let is_equal = self.test_owners(formula, turns, own)?;
                        Ok(Held::Turns(Value::int((is_equal == (*op == BinaryOp::Equal)).into())))
                    }
                    // How two addresses compare may change while they stay the same, once a block is freed.
                    _ if !left.is_plain() && !right.is_plain() => required(None),
                    _ => self.combine(left, Some(right), &mut |space, a, b| space.binary_values(*op, *shape, a, b)),
                }
            }
            Formula::Select(operands) => {
                let holds = self.holds(frame, &operands[0])?;
                self.evaluate(frame, &operands[if holds { 1 } else { 2 }])
            }
            Formula::Shifted(pointer, bytes) => self.offset(frame, pointer, &Formula::int(*bytes), 1),
            Formula::Element { operands, scale, .. } => self.offset(frame, &operands[0], &operands[1], *scale as i64),
            Formula::Offset(operands) => {
                let Held::Turns(Value::Same(scale)) = self.evaluate(frame, &operands[2])? else {
                    return required(None);
                };
                self.offset(frame, &operands[0], &operands[1], required(scale.is_plain().then_some(scale.bits as i64))?)
            }
            _ => required(None),
        }
    }

    fn offset(&mut self, frame: &Frame, pointer: &Formula, index: &Formula, scale: i64) -> Dry<Held> {
        match (self.evaluate(frame, pointer)?, self.evaluate(frame, index)?) {
            (Held::Local(object, offset), Held::Turns(Value::Same(index))) if index.is_plain() => {
                Ok(Held::Local(object, offset.wrapping_add((index.bits as i64).wrapping_mul(scale))))
            }
            (pointer, index) => self.combine(pointer, Some(index), &mut |space, a, b| space.offsets(a, b, scale)),
        }
    }

    /// An operation on one or two operands, whose result must be known.
    fn combine(&mut self, left: Held, right: Option<Held>, operate: &mut Operation) -> Dry<Held> {
        let (left, right, is_of_ranks) = match (left, right.unwrap_or(Held::Turns(Value::int(0)))) {
            (Held::Ranks(left), Held::Ranks(right) | Held::Turns(right @ Value::Same(_)))
            | (Held::Turns(left @ Value::Same(_)), Held::Ranks(right)) => (left, right, true),
            (left, right) => (self.usual(left)?, self.usual(right)?, false),
        };
        let result = operate(&mut self.machine.run.space, &left, &right);
        if is_of_ranks { of_ranks(result) } else { required(result.doubt().is_none().then_some(Held::Turns(result))) }
    }

    /// Each rank is busy in the turns whose number is its own. Tells whether the run goes on as if the two were equal.
    fn test_owners(&mut self, test: OwnerTest, of_turns: &Value, own: &Value) -> Dry<bool> {
        required((of_turns.is_plain() && own.is_plain() && !self.is_in_inner_loop).then_some(()))?;
        let is_first = !self.findings.tests.contains(&test);
        self.findings.tests.extend(is_first.then_some(test));
        if let Some((_, is_equal)) = self.findings.assumed.filter(|assumed| assumed.0 == test && is_first) {
            return Ok(is_equal);
        }
        let space = &mut self.machine.run.space;
        let owners = required(self.findings.busy.as_mut())?.owners(space, own);
        space.meter.spend_on_kernel(of_turns.stored().len());
        let mut start = 0;
        for run in of_turns.stored().chunk_by(|a, b| { a.bits } == { b.bits }) {
            let lanes = start..if matches!(of_turns, Value::Same(_)) { self.count } else { start + run.len() };
            let ranks = owners.get(&{ run[0].bits }).into_iter().flatten();
            ranks.into_iter().try_for_each(|&rank| self.note_busy(rank, lanes.clone()))?;
            start = lanes.end;
        }
        Ok(false)
    }
}

type Operation<'o> = dyn FnMut(&mut Space, &Value, &Value) -> Value + 'o;

/// A value of the group, if it is known.
fn of_ranks(value: Value) -> Dry<Held> {
    match value {
        _ if value.doubt().is_some() => required(None),
        Value::Same(_) => Ok(Held::Turns(value)),
        Value::Each(_) => Ok(Held::Ranks(value)),
    }
}
