//! A function in the form that the evaluator runs: a flat list of operations over trees of values.
//!
//! Operations are in source order, so a jump backwards always lands on a [`CodeOp::Header`], and running the group with
//! the lowest position first lets ranks that parted meet again.

mod endings;
mod footprint;
mod peers;
mod sketch;
mod survey;

use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

pub use footprint::{CallFootprint, synchronises_threads};
pub use peers::PeerCarrier;
pub use sketch::{LoopSketch, SketchNode, SketchWrite};
pub use survey::{REHEARSED_CALL, REHEARSED_PEER, Survey, effects_of, holds_pointer};

use super::values::{Enclosure, Leeway, Scalar, Shape};
use crate::ir::{BinaryOp, FunctionId, InstructionId, RegionId, Span, UnaryOp, VariableId};

/// A position in a function's operations.
pub type Pc = u32;
/// A scalar variable whose address is never taken. It lives in its frame and not in memory.
pub type Slot = u32;

#[derive(Clone, Debug)]
pub enum Formula {
    Constant(Scalar),
    Slot(Slot),
    /// The address of one of the frame's objects.
    Local(u32),
    Load(Box<Formula>, Shape),
    /// A load that a signal handler may race with.
    VolatileLoad(Box<Formula>, Shape),
    Unary(UnaryOp, Shape, Box<Formula>),
    /// The shape is that of the left operand.
    Binary(BinaryOp, Shape, Box<[Formula; 2]>),
    /// A floating-point operation that the compiler need not carry out as it is written.
    Loose {
        op: BinaryOp,
        shape: Shape,
        leeway: Leeway,
        span: Span,
        operands: Box<[Formula; 2]>,
    },
    /// One whose result is enclosed, since the program may round it more finely.
    Enclosed {
        op: Enclosure,
        shape: Shape,
        span: Span,
        operands: Rc<[Formula; 2]>,
    },
    Convert(Shape, Shape, Box<Formula>),
    /// A condition, which is an integer or a pointer, and the two arms.
    Select(Box<[Formula; 3]>),
    Shifted(Box<Formula>, i64),
    /// The address of an array of that many bytes, which is one of several members of a record.
    Member(Box<Formula>, u32),
    /// A pointer, an index and a scale.
    Offset(Box<[Formula; 3]>),
    /// The start of an array of `count` elements of `scale` bytes, and the index of one of them.
    Element {
        operands: Box<[Formula; 2]>,
        scale: u64,
        count: u64,
    },
    /// The low or the high half of an operation on two 128-bit integers, which are given as halves, low first.
    Wide {
        op: BinaryOp,
        signed: bool,
        is_high: bool,
        operands: Rc<[Formula; 4]>,
    },
    /// A load or a selection that may give a peer. If it is unknown, it keeps the values that it may have.
    Choice(Box<Formula>),
    /// Zero where the operand was never set.
    OrZero(Box<Formula>),
    /// An unknown value. `what` completes "this is ...".
    Unmodelled {
        what: &'static str,
        span: Span,
        operands: Vec<Formula>,
    },
}

impl Formula {
    pub fn int(value: i64) -> Formula {
        Formula::Constant(Scalar::int(value))
    }

    pub fn binary(op: BinaryOp, shape: Shape, left: Formula, right: Formula) -> Formula {
        Formula::Binary(op, shape, Box::new([left, right]))
    }

    pub fn shifted(self, bytes: i64) -> Formula {
        match self {
            _ if bytes == 0 => self,
            Formula::Constant(base) => Formula::Constant(base.moved(bytes)),
            Formula::Shifted(base, earlier) => Formula::Shifted(base, earlier.wrapping_add(bytes)),
            _ => Formula::Shifted(Box::new(self), bytes),
        }
    }

    pub fn operands(&self) -> &[Formula] {
        match self {
            Formula::Constant(_) | Formula::Slot(_) | Formula::Local(_) => &[],
            Formula::Load(operand, _)
            | Formula::VolatileLoad(operand, _)
            | Formula::Unary(_, _, operand)
            | Formula::Convert(_, _, operand)
            | Formula::Shifted(operand, _)
            | Formula::Member(operand, _)
            | Formula::Choice(operand)
            | Formula::OrZero(operand) => std::slice::from_ref(operand),
            Formula::Binary(_, _, operands) | Formula::Element { operands, .. } | Formula::Loose { operands, .. } => {
                &operands[..]
            }
            Formula::Select(operands) | Formula::Offset(operands) => &operands[..],
            Formula::Wide { operands, .. } => &operands[..],
            Formula::Enclosed { operands, .. } => &operands[..],
            Formula::Unmodelled { operands, .. } => operands,
        }
    }

    pub fn each_slot(&self, visit: &mut impl FnMut(Slot)) {
        match self {
            Formula::Slot(slot) => visit(*slot),
            _ => self.operands().iter().for_each(|operand| operand.each_slot(visit)),
        }
    }
}

/// Where a value goes. The value of an aggregate is its address.
#[derive(Clone, Debug)]
pub enum Destination {
    Slot(Slot, Shape),
    Scalar(Formula, Shape),
    Aggregate(Formula, u64),
}

impl Destination {
    pub fn shape(&self) -> Option<Shape> {
        match self {
            Destination::Slot(_, shape) | Destination::Scalar(_, shape) => Some(*shape),
            Destination::Aggregate(..) => None,
        }
    }

    pub fn address(&self) -> Option<&Formula> {
        match self {
            Destination::Slot(..) => None,
            Destination::Scalar(address, _) | Destination::Aggregate(address, _) => Some(address),
        }
    }

    /// The value that it holds.
    pub fn read(&self) -> Formula {
        match self.clone() {
            Destination::Slot(slot, _) => Formula::Slot(slot),
            Destination::Scalar(address, shape) => Formula::Load(Box::new(address), shape),
            Destination::Aggregate(address, _) => address,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Argument {
    pub value: Formula,
    /// `None` for an aggregate.
    pub shape: Option<Shape>,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub struct CallOp {
    pub instruction: InstructionId,
    pub span: Span,
    pub direct: Option<FunctionId>,
    pub callee: Formula,
    pub arguments: Vec<Argument>,
    pub result: Option<Destination>,
    /// The variable that gets the result, if it has a name.
    pub named: Option<VariableId>,
    pub threading: Concurrency,
}

/// How a further argument of a variadic function lies in memory. An aggregate takes as many words as it needs.
#[repr(C)]
pub struct FurtherArgument {
    pub kind: i64,
    pub value: u64,
}

impl FurtherArgument {
    pub const VALUE: i64 = std::mem::offset_of!(FurtherArgument, value) as i64;
    /// By kind. An aggregate is of the next kind.
    pub const SHAPES: [Shape; 3] = [Shape::LONG, Shape::Double, Shape::Pointer];

    pub fn kind_of(shape: Option<Shape>) -> i64 {
        match shape {
            Some(Shape::Bool | Shape::Int { .. }) => 0,
            Some(Shape::Float | Shape::Double) => 1,
            Some(Shape::Pointer) => 2,
            None => 3,
        }
    }

    /// The size of one whose value has that size.
    pub fn bytes(value: u64) -> u64 {
        Self::VALUE as u64 + value.next_multiple_of(8)
    }
}

/// What else may run at the same time. A function is compiled once for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concurrency {
    /// Nothing that it could notice.
    #[default]
    Alone,
    Racing,
    /// It may also run on a device.
    Remote,
}

#[derive(Clone, Debug)]
pub enum CodeOp {
    Assign {
        to: Destination,
        value: Formula,
        named: Option<VariableId>,
        span: Span,
    },
    Zero {
        address: Formula,
        bytes: Formula,
    },
    /// Makes a variable-length array, and keeps its address in the slot.
    Allocate {
        slot: Slot,
        bytes: Formula,
    },
    /// Makes unknown all that these values lead to, or all that these functions may write if they are given them.
    Clobber {
        roots: Vec<Formula>,
        functions: Vec<FunctionId>,
        what: &'static str,
        span: Span,
    },
    Call(Rc<CallOp>),
    Branch {
        condition: Formula,
        arms: [Pc; 2],
        span: Span,
    },
    Switch {
        value: Formula,
        signed: bool,
        cases: Vec<(RangeInclusive<i128>, Pc)>,
        default: Pc,
        span: Span,
    },
    Jump(Pc),
    /// Stands just before the header of that loop, on the way in.
    Enter(usize),
    Header(usize),
    /// `main` returns a status that means failure.
    Fail(Span),
    /// The last operation, and the only one that returns.
    Exit,
}

impl CodeOp {
    /// Where it may lead from that position, taking every call to return.
    pub fn successors(&self, pc: Pc) -> Vec<Pc> {
        match self {
            CodeOp::Jump(target) => vec![*target],
            CodeOp::Branch { arms, .. } => arms.to_vec(),
            CodeOp::Switch { cases, default, .. } => cases.iter().map(|case| case.1).chain([*default]).collect(),
            CodeOp::Exit | CodeOp::Fail(_) => Vec::new(),
            _ => vec![pc + 1],
        }
    }

    pub fn destination(&self) -> Option<&Destination> {
        match self {
            CodeOp::Assign { to, .. } => Some(to),
            CodeOp::Call(call) => call.result.as_ref(),
            _ => None,
        }
    }
}

/// How a function, or the rest of it, ends at best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Aborts,
    Exits,
    Returns,
}

#[derive(Clone, Debug)]
pub struct CodeLoop {
    pub region: RegionId,
    pub span: Span,
    /// From the header to the last jump back to it.
    pub range: Range<Pc>,
    /// Where all paths that leave the loop meet.
    pub meeting: Option<Pc>,
    /// Whether it may communicate or wait.
    pub talks: bool,
    /// Whether it fills arrays of floating-point numbers, as the computation of a program does.
    pub computes: bool,
    /// Whether it is, or stands in, a nest that only allocates or fills a *field*: an array of floating-point numbers.
    pub builds_field: bool,
    pub has_one_exit: bool,
    /// For each position in `range`, whether the header can be reached from it.
    pub goes_round: Vec<bool>,
    /// The slots whose value at the header may be read later.
    pub live: Vec<Slot>,
    /// The slots that may be read after it.
    pub live_after: Vec<Slot>,
    /// Those of `live` that hold numbers and are assigned in the loop.
    pub assigned: Vec<(Slot, Shape)>,
    pub counter: Option<TurnCounter>,
    /// Its counter, if that indexes a pointer which the loop assigns. Were it unknown, so would be the field of a
    /// record that the pointer leads to.
    pub index: Option<Slot>,
    /// With an assumed trip count, it and the slot that counts the turns begun.
    pub assumed: Option<(i64, Slot)>,
}

impl CodeLoop {
    pub fn continues_from(&self, pc: Pc) -> bool {
        self.range.contains(&pc) && self.goes_round[(pc - self.range.start) as usize]
    }
}

/// The loop ends at the latest when a variable that moves by `step` each turn reaches `bound`. It serves estimates only.
#[derive(Clone, Debug)]
pub struct TurnCounter {
    pub variable: Formula,
    pub bound: Formula,
    pub step: i64,
    pub inclusive: bool,
}

#[derive(Debug, Default)]
pub struct Code {
    pub ops: Vec<CodeOp>,
    pub slots: u32,
    /// The size of each object of the frame.
    pub locals: Vec<u64>,
    pub parameters: Vec<Destination>,
    pub result: Option<Destination>,
    /// In a variadic function, holds the address of the first [`FurtherArgument`].
    pub further: Option<Slot>,
    /// The slots that may hold a peer.
    pub peer_slots: Vec<Slot>,
    /// The assignments and calls whose aggregate results hold only floating-point numbers, in order.
    pub numeric_copies: Vec<Pc>,
    /// Whether a library's `longjmp` may land in it, and the calls after which the operations allow for that.
    pub has_landing: bool,
    pub followed_jumps: Vec<Pc>,
    pub loops: Vec<CodeLoop>,
    /// For each operation, how the function ends at best from there on.
    pub fates: Vec<Fate>,
    /// For each operation, the first one that all paths from it reach, those of a worse fate aside.
    pub meetings: Vec<Option<Pc>>,
    /// For each operation, whether communication may follow it.
    pub talk_follows: Vec<bool>,
}

impl Code {
    /// The loops around a position, innermost first.
    pub fn loops_at(&self, pc: Pc) -> impl Iterator<Item = &CodeLoop> {
        self.loops.iter().rev().filter(move |it| it.range.contains(&pc))
    }
}
