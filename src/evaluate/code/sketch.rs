//! A loop reduced to the places that it may write, so that it can be skipped without being interpreted.
//!
//! A sketch ignores the order of operations and all conditions. Each variable stands for everything that is assigned to
//! it anywhere in the loop, and calls are expanded in place. Only the computation of addresses is kept, and of values
//! that may carry one. A loop that does more than compute, copy and print has no sketch.

use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{CallOp, Code, CodeLoop, CodeOp, Concurrency, Destination, Fate, Formula, Pc, Slot, Survey, effects_of};
use crate::evaluate::values::{ObjectId, Scalar, Shape};
use crate::ir::{BinaryOp, Body, FunctionId, Program, Storage};
use crate::mpi::{self, ByteReach, Computation, LibcArgument, LibcEffects, LibcResult, Trait};

const MOST_NODES: usize = 20_000;
const DEEPEST_CALL: usize = 12;

/// An index into the nodes of a sketch.
type NodeIndex = usize;

const UNKNOWN: NodeIndex = 0;
const SCRATCH: NodeIndex = 1;
/// The variable that stands for all that the objects of callees hold.
const SCRATCH_CONTENT: NodeIndex = 2;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum SketchNode {
    /// A number that leads to no object.
    Unknown,
    /// An address in an object of a callee's frame, which is gone after the loop.
    Scratch,
    Constant(Scalar),
    /// What the slot holds before the loop.
    Entry(Slot),
    Local(u32),
    /// Any of its definitions. It holds its own index, and its width if it is a number.
    Variable(NodeIndex, Option<Shape>),
    Load(NodeIndex, Shape),
    /// What lies at an address, for a number of bytes.
    Bytes([NodeIndex; 2]),
    Shifted(NodeIndex, i64),
    Member(NodeIndex, u32),
    Offset([NodeIndex; 3]),
    Element([NodeIndex; 2], u64, u64),
    Binary(BinaryOp, Shape, [NodeIndex; 2]),
    Convert(Shape, Shape, NodeIndex),
    /// An unknown value that may lead anywhere in the objects that these lead to.
    Mixed(Vec<NodeIndex>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SketchWrite {
    pub address: NodeIndex,
    pub value: NodeIndex,
    /// Whether it writes data that no traffic is likely to depend on.
    pub is_bulk: bool,
    pub offset: i64,
    /// A number, or else the node that gives it.
    pub bytes: Result<u64, NodeIndex>,
}

pub struct LoopSketch {
    pub nodes: Vec<SketchNode>,
    /// The nodes that are needed, each with its definitions if it is a variable, or else with what a load may find in
    /// the objects of callees. An input comes before its use, unless there is a cycle.
    pub order: Vec<(NodeIndex, Vec<NodeIndex>)>,
    pub has_cycle: bool,
    pub writes: Vec<SketchWrite>,
    /// The slots that the loop assigns, with what they may hold after it.
    pub results: Vec<(Slot, NodeIndex)>,
    /// Where the program goes on.
    pub exit: Pc,
    pub calls_libraries: bool,
    /// Whether it computes with floating-point numbers, and stores no integer or pointer.
    pub is_numerical: bool,
}

impl SketchNode {
    fn inputs(&self) -> &[NodeIndex] {
        use SketchNode::*;
        match self {
            Unknown | Scratch | Constant(_) | Entry(_) | Local(_) | Variable(..) => &[],
            Load(input, _) | Shifted(input, _) | Member(input, _) | Convert(_, _, input) => std::slice::from_ref(input),
            Bytes(inputs) | Element(inputs, ..) | Binary(_, _, inputs) => inputs,
            Offset(inputs) => inputs,
            Mixed(inputs) => inputs,
        }
    }
}

struct Sketcher<'a> {
    program: &'a Program,
    survey: &'a Survey,
    code_of: &'a mut dyn FnMut(FunctionId, Concurrency) -> Rc<Code>,
    nodes: IndexSet<SketchNode, FxBuildHasher>,
    definitions: FxHashMap<NodeIndex, Vec<NodeIndex>>,
    writes: Vec<SketchWrite>,
    /// The result of each call that has been expanded, by its function and arguments.
    calls: FxHashMap<(FunctionId, Vec<NodeIndex>), NodeIndex>,
    depth: usize,
    calls_libraries: bool,
    has_floats: bool,
}

/// The loop's own frame, or that of a callee.
struct SketchedFrame {
    slots: Vec<NodeIndex>,
    is_home: bool,
}

/// The operations in the range that a run which completes may reach, with their positions.
fn viable_ops(code: &Code, range: std::ops::Range<Pc>) -> impl Iterator<Item = (Pc, &CodeOp)> + Clone {
    range.filter(|&pc| code.fates[pc as usize] != Fate::Aborts).map(|pc| (pc, &code.ops[pc as usize]))
}

fn assigned_slots<'c>(ops: impl Iterator<Item = (Pc, &'c CodeOp)>) -> FxHashMap<Slot, Shape> {
    let assigned = |(_, op): (Pc, &CodeOp)| match op.destination() {
        Some(&Destination::Slot(slot, shape)) => Some((slot, shape)),
        _ => None,
    };
    ops.filter_map(assigned).collect()
}

impl LoopSketch {
    pub fn of(
        program: &Program,
        survey: &Survey,
        code_of: &mut dyn FnMut(FunctionId, Concurrency) -> Rc<Code>,
        code: &Code,
        it: &CodeLoop,
    ) -> Option<LoopSketch> {
        let ops = viable_ops(code, it.range.clone());
        let mut exits = ops.clone().flat_map(|(pc, op)| op.successors(pc));
        let is_exit = |pc: &Pc| !it.range.contains(pc) && code.fates[*pc as usize] != Fate::Aborts;
        let exit = exits.find(is_exit)?;
        exits.filter(is_exit).all(|other| other == exit).then_some(())?;
        let (definitions, writes, calls) = Default::default();
        let mut sketcher = Sketcher {
            program,
            survey,
            code_of,
            nodes: [SketchNode::Unknown, SketchNode::Scratch].into_iter().collect(),
            definitions,
            writes,
            calls,
            depth: 0,
            calls_libraries: false,
            has_floats: false,
        };
        sketcher.variable(None, vec![UNKNOWN]);
        let (assigned, mut slots, mut results) = (assigned_slots(ops.clone()), Vec::new(), Vec::new());
        for slot in 0..code.slots {
            let entry = sketcher.node(SketchNode::Entry(slot));
            let Some(&shape) = assigned.get(&slot) else {
                slots.push(entry);
                continue;
            };
            let variable = sketcher.variable(Some(shape), Vec::from_iter(it.live.contains(&slot).then_some(entry)));
            slots.push(variable);
            results.push((slot, if it.live_after.contains(&slot) { variable } else { UNKNOWN }));
        }
        sketcher.run(code, ops, &SketchedFrame { slots, is_home: true })?;
        sketcher.finish(results, exit)
    }
}

impl Sketcher<'_> {
    fn node(&mut self, node: SketchNode) -> NodeIndex {
        self.nodes.insert_full(node).0
    }

    fn number(&mut self, number: u64) -> NodeIndex {
        self.node(SketchNode::Constant(Scalar::known(number)))
    }

    fn variable(&mut self, shape: Option<Shape>, definitions: Vec<NodeIndex>) -> NodeIndex {
        if shape.is_some_and(Shape::is_floating) {
            return UNKNOWN;
        }
        let variable = self.node(SketchNode::Variable(self.nodes.len(), shape));
        self.definitions.insert(variable, definitions);
        variable
    }

    fn define(&mut self, variable: NodeIndex, value: NodeIndex) {
        if let Some(known) = self.definitions.get_mut(&variable).filter(|known| !known.contains(&value)) {
            known.push(value);
        }
    }

    fn mixed(&mut self, mut inputs: Vec<NodeIndex>) -> NodeIndex {
        inputs.retain(|&input| input != UNKNOWN);
        if inputs.is_empty() { UNKNOWN } else { self.node(SketchNode::Mixed(inputs)) }
    }

    fn formula(&mut self, formula: &Formula, frame: &SketchedFrame) -> NodeIndex {
        let mut of = |formula: &Formula| self.formula(formula, frame);
        let node = match formula {
            Formula::Load(_, shape) | Formula::Unary(_, shape, _) | Formula::Convert(shape, ..)
                if shape.is_floating() =>
            {
                return UNKNOWN;
            }
            Formula::Convert(_, shape, _) if shape.is_floating() => return UNKNOWN,
            Formula::Binary(op, shape, _) if shape.is_floating() || op.is_comparison() => return UNKNOWN,
            Formula::Loose { .. } | Formula::Enclosed { .. } => return UNKNOWN,
            Formula::Constant(scalar) => SketchNode::Constant(*scalar),
            Formula::Slot(slot) => return frame.slots[*slot as usize],
            Formula::Local(index) if frame.is_home => SketchNode::Local(*index),
            Formula::Local(_) => return SCRATCH,
            Formula::Choice(operand) => return of(operand),
            Formula::Load(address, shape) => SketchNode::Load(of(address), *shape),
            Formula::VolatileLoad(address, shape) => {
                let load = SketchNode::Load(of(address), *shape);
                SketchNode::Mixed(vec![self.node(load)])
            }
            Formula::Binary(op, shape, operands) => SketchNode::Binary(*op, *shape, operands.each_ref().map(of)),
            Formula::Convert(from, to, operand) => SketchNode::Convert(*from, *to, of(operand)),
            Formula::Select(operands) => {
                let arms = vec![of(&operands[1]), of(&operands[2])];
                return self.variable(None, arms);
            }
            Formula::Shifted(pointer, bytes) => {
                let pointer = of(pointer);
                match self.nodes[pointer] {
                    SketchNode::Shifted(base, earlier) => SketchNode::Shifted(base, earlier.wrapping_add(*bytes)),
                    _ => SketchNode::Shifted(pointer, *bytes),
                }
            }
            Formula::Member(array, bytes) => SketchNode::Member(of(array), *bytes),
            Formula::Offset(operands) => SketchNode::Offset(operands.each_ref().map(of)),
            Formula::Element { operands, scale, count } => {
                SketchNode::Element(operands.each_ref().map(of), *scale, *count)
            }
            Formula::Unary(..) | Formula::Wide { .. } | Formula::OrZero(_) | Formula::Unmodelled { .. } => {
                let inputs = formula.operands().iter().map(of).collect();
                return self.mixed(inputs);
            }
        };
        self.node(node)
    }

    fn write(&mut self, address: NodeIndex, bytes: NodeIndex, value: NodeIndex, is_bulk: bool) {
        let (address, offset) = match self.nodes[address] {
            SketchNode::Shifted(base, offset) => (base, offset),
            _ => (address, 0),
        };
        let bytes = match self.nodes[bytes] {
            SketchNode::Constant(bytes) if bytes.is_plain() => Ok(bytes.bits.min(1 << 48)),
            _ => Err(bytes),
        };
        self.writes.push(SketchWrite { address, value, is_bulk, offset, bytes });
    }

    /// The value of an aggregate is its address, which does not matter if it `is_numeric`.
    fn assign(&mut self, to: &Destination, value: NodeIndex, is_numeric: bool, frame: &SketchedFrame) {
        let is_numeric = is_numeric || to.shape().is_some_and(Shape::is_floating);
        self.has_floats |= is_numeric;
        let (address, bytes) = match to {
            Destination::Slot(slot, _) => return self.define(frame.slots[*slot as usize], value),
            Destination::Scalar(address, shape) => (address, shape.bytes().into()),
            Destination::Aggregate(address, bytes) => (address, *bytes),
        };
        let (address, bytes) = (self.formula(address, frame), self.number(bytes));
        let value = match to {
            _ if is_numeric => UNKNOWN,
            Destination::Aggregate(..) => self.node(SketchNode::Bytes([value, bytes])),
            _ => value,
        };
        self.write(address, bytes, value, is_numeric);
    }

    /// Assigns a value whose type need not be the destination's.
    fn pass(&mut self, to: &Destination, value: NodeIndex, shape: Option<Shape>, frame: &SketchedFrame) {
        let value = if shape == to.shape() { value } else { self.mixed(vec![value]) };
        self.assign(to, value, false, frame);
    }

    fn run<'c>(
        &mut self,
        code: &Code,
        ops: impl Iterator<Item = (Pc, &'c CodeOp)>,
        frame: &SketchedFrame,
    ) -> Option<()> {
        for (pc, op) in ops {
            match op {
                CodeOp::Assign { to, value, .. } => {
                    let value = self.formula(value, frame);
                    self.assign(to, value, code.numeric_copies.binary_search(&pc).is_ok(), frame);
                }
                CodeOp::Zero { address, bytes } => {
                    let (address, bytes) = (self.formula(address, frame), self.formula(bytes, frame));
                    self.write(address, bytes, UNKNOWN, false);
                }
                CodeOp::Call(call) => self.call(call, code.numeric_copies.binary_search(&pc).is_ok(), frame)?,
                CodeOp::Allocate { .. } | CodeOp::Clobber { .. } | CodeOp::Fail(_) => return None,
                CodeOp::Branch { .. } | CodeOp::Switch { .. } | CodeOp::Jump(_) => {}
                CodeOp::Enter(_) | CodeOp::Header(_) | CodeOp::Exit => {}
            }
        }
        (self.nodes.len() <= MOST_NODES).then_some(())
    }

    fn call(&mut self, call: &CallOp, is_numeric: bool, frame: &SketchedFrame) -> Option<()> {
        let function = call.direct?;
        let argument = |it: &super::Argument| match it.shape {
            Some(shape) if shape.is_floating() => UNKNOWN,
            _ => self.formula(&it.value, frame),
        };
        let arguments: Vec<NodeIndex> = call.arguments.iter().map(argument).collect();
        let (result, shape) = match self.program[function].body {
            Body::Defined(_) => {
                let code = (self.code_of)(function, call.threading);
                (self.expand(call, function, &code, arguments)?, code.result.as_ref().and_then(Destination::shape))
            }
            Body::External => {
                self.calls_libraries = true;
                let result = match mpi::lookup(&self.program[function].name) {
                    Some(known) => known.is(Trait::Clock).then_some(UNKNOWN)?,
                    None => self.call_library(effects_of(self.program, function)?, &arguments)?,
                };
                (result, call.result.as_ref().and_then(Destination::shape))
            }
            Body::Opaque { .. } => return None,
        };
        match &call.result {
            Some(to @ Destination::Aggregate(..)) if shape.is_none() => self.assign(to, result, is_numeric, frame),
            to => to.iter().for_each(|to| self.pass(to, result, shape, frame)),
        }
        Some(())
    }

    fn expand(
        &mut self,
        call: &CallOp,
        function: FunctionId,
        code: &Code,
        arguments: Vec<NodeIndex>,
    ) -> Option<NodeIndex> {
        let key = (function, arguments);
        if let Some(&result) = self.calls.get(&key) {
            return Some(result);
        }
        if self.depth >= DEEPEST_CALL || code.further.is_some() || self.survey.is_recursive(function) {
            return None;
        }
        let ops = viable_ops(code, 0..code.ops.len() as Pc);
        let assigned = assigned_slots(ops.clone());
        let slots = (0..code.slots).map(|slot| self.variable(assigned.get(&slot).copied(), Vec::new())).collect();
        let mut frame = SketchedFrame { slots, is_home: false };
        for ((parameter, argument), &value) in code.parameters.iter().zip(&call.arguments).zip(&key.1) {
            match *parameter {
                Destination::Slot(slot, shape) if Some(shape) == argument.shape && !assigned.contains_key(&slot) => {
                    frame.slots[slot as usize] = value
                }
                _ => self.pass(parameter, value, argument.shape, &frame),
            }
        }
        self.depth += 1;
        self.run(code, ops, &frame)?;
        self.depth -= 1;
        let result = code.result.as_ref().map_or(UNKNOWN, |result| self.formula(&result.read(), &frame));
        self.calls.insert(key, result);
        Some(result)
    }

    fn call_library(&mut self, effects: &LibcEffects, arguments: &[NodeIndex]) -> Option<NodeIndex> {
        match (effects.computes, arguments) {
            (Some(Computation::Copy), &[to, from, bytes]) => {
                let value = self.node(SketchNode::Bytes([from, bytes]));
                self.write(to, bytes, value, true);
                return Some(to);
            }
            (Some(Computation::Fill), &[to, _, bytes]) => {
                self.write(to, bytes, UNKNOWN, true);
                return Some(to);
            }
            _ if effects.is_pure() && effects.result != LibcResult::Static => {
                return Some(self.mixed(arguments.to_vec()));
            }
            _ => {}
        }
        let prints = effects.output && !effects.input && !effects.sets_errno && effects.result == LibcResult::Value;
        (prints && effects.format.is_none_or(|at| arguments.get(at).is_some_and(|&it| self.is_plain_format(it))))
            .then_some(())?;
        for (position, &argument) in arguments.iter().enumerate() {
            match effects.argument(position) {
                LibcArgument::Value | LibcArgument::Read(ByteReach::Unstated) => {}
                LibcArgument::Stream => self.write(argument, UNKNOWN, UNKNOWN, true),
                _ => return None,
            }
        }
        Some(UNKNOWN)
    }

    /// Whether it is a literal that neither stores a count nor prints an address.
    fn is_plain_format(&self, format: NodeIndex) -> bool {
        let SketchNode::Constant(address) = self.nodes[format] else { return false };
        let (object, offset) = ObjectId::locate(address.bits);
        let storage = self.survey.variable(object).filter(|_| offset == 0).map(|it| &self.program[it].storage);
        let Some(Storage::Literal(text)) = storage else { return false };
        !mpi::stores_count(text) && !text.windows(2).any(|it| it == b"%p")
    }

    /// For each node, whether `holds` accepts it, or it `passes` and one of its inputs is marked.
    fn spread(&self, holds: impl Fn(NodeIndex) -> bool, passes: impl Fn(&SketchNode) -> bool) -> Vec<bool> {
        let mut marks: Vec<bool> = (0..self.nodes.len()).map(holds).collect();
        loop {
            let before = marks.clone();
            for (index, node) in self.nodes.iter().enumerate().filter(|it| passes(it.1)) {
                let mut inputs = node.inputs().iter().chain(self.definitions.get(&index).into_iter().flatten());
                marks[index] = marks[index] || inputs.any(|&input| marks[input]);
            }
            if marks == before {
                return marks;
            }
        }
    }

    fn finish(mut self, results: Vec<(Slot, NodeIndex)>, exit: Pc) -> Option<LoopSketch> {
        let is_load = |node: &SketchNode| matches!(node, SketchNode::Load(..) | SketchNode::Bytes(_));
        let may_be_scratch = self.spread(|it| it == SCRATCH, |it| !is_load(it));
        let is_redefined = |it: NodeIndex| self.definitions.get(&it).is_some_and(|it| it.len() > 1);
        let varies = self.spread(|it| it == UNKNOWN || is_redefined(it), |_| true);
        let mut writes = std::mem::take(&mut self.writes);
        if writes.iter().map(|it| it.value).chain(results.iter().map(|it| it.1)).any(|it| may_be_scratch[it]) {
            return None;
        }
        writes.iter().filter(|it| may_be_scratch[it.address]).for_each(|it| self.define(SCRATCH_CONTENT, it.value));
        writes.retain(|it| it.address != SCRATCH);

        // An index that differs from turn to turn, and is too narrow to be an address, need not be worked out.
        let is_idle = |index: NodeIndex| match self.nodes[index] {
            SketchNode::Variable(_, Some(shape))
            | SketchNode::Load(_, shape)
            | SketchNode::Binary(_, shape, _)
            | SketchNode::Convert(_, shape, _) => varies[index] && shape.bytes() < 8,
            _ => false,
        };
        let pruned = |node: &SketchNode| match *node {
            SketchNode::Offset([pointer, index, scale]) if is_idle(index) => {
                SketchNode::Offset([pointer, UNKNOWN, scale])
            }
            SketchNode::Element([array, index], scale, count) if varies[index] => {
                SketchNode::Element([array, UNKNOWN], scale, count)
            }
            _ => node.clone(),
        };
        let is_numerical = self.has_floats && writes.iter().all(|it| it.is_bulk || may_be_scratch[it.address]);
        let mut sketch = LoopSketch {
            nodes: self.nodes.iter().map(pruned).collect(),
            order: Vec::new(),
            has_cycle: false,
            writes: coalesced(writes),
            results,
            exit,
            calls_libraries: self.calls_libraries,
            is_numerical,
        };
        sketch.put_in_order(|index, node| match node.inputs().first() {
            Some(&address) if is_load(node) && may_be_scratch[address] => vec![SCRATCH_CONTENT],
            _ => self.definitions.get(&index).cloned().unwrap_or_default(),
        });
        Some(sketch)
    }
}

/// Makes one write of those that adjoin, such as those to the elements of a small matrix.
fn coalesced(mut writes: Vec<SketchWrite>) -> Vec<SketchWrite> {
    writes.sort_unstable();
    writes.dedup_by(|next, kept| {
        let is_alike = (next.address, next.value, next.is_bulk) == (kept.address, kept.value, kept.is_bulk);
        match (kept.bytes, next.bytes) {
            (Ok(bytes), Ok(more)) if is_alike && next.offset.abs_diff(kept.offset) <= bytes => {
                kept.bytes = Ok(bytes.max(next.offset.abs_diff(kept.offset) + more));
                true
            }
            _ => next == kept,
        }
    });
    writes
}

impl LoopSketch {
    fn put_in_order(&mut self, sources: impl Fn(NodeIndex, &SketchNode) -> Vec<NodeIndex>) {
        let roots = self.writes.iter().flat_map(|it| [it.address, it.value, it.bytes.err().unwrap_or(UNKNOWN)]);
        let mut pending: Vec<_> = roots.chain(self.results.iter().map(|it| it.1)).map(|it| (it, false)).collect();
        let (mut is_begun, mut is_done) = (vec![false; self.nodes.len()], vec![false; self.nodes.len()]);
        while let Some((index, has_inputs)) = pending.pop() {
            if has_inputs {
                is_done[index] = true;
                self.order.push((index, sources(index, &self.nodes[index])));
            } else if std::mem::replace(&mut is_begun[index], true) {
                self.has_cycle |= !is_done[index];
            } else {
                pending.push((index, true));
                let inputs = self.nodes[index].inputs().iter().copied().chain(sources(index, &self.nodes[index]));
                pending.extend(inputs.map(|input| (input, false)));
            }
        }
    }
}
