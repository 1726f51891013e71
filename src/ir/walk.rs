//! Ways through the IR: down into values and regions, and up to their parents.
//!
//! An expression may be an operand of several others, so a walk may meet it more than once.

use std::mem::discriminant;

use la_arena::ArenaMap;

use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};

use super::*;

/// A node of the data flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DataNode {
    Expr(ExprId),
    Place(PlaceId),
}

impl From<ExprId> for DataNode {
    fn from(expr: ExprId) -> DataNode {
        DataNode::Expr(expr)
    }
}

impl From<PlaceId> for DataNode {
    fn from(place: PlaceId) -> DataNode {
        DataNode::Place(place)
    }
}

impl Instruction {
    /// The expressions that it evaluates, apart from those inside the places that it writes.
    pub fn inputs(&self) -> Vec<ExprId> {
        match &self.kind {
            InstructionKind::Declare { bytes, .. } => bytes.iter().copied().collect(),
            InstructionKind::Assign { value, .. } => vec![*value],
            InstructionKind::Zero(_) => Vec::new(),
            InstructionKind::Call(call) => [call.callee].iter().chain(&call.arguments).copied().collect(),
            InstructionKind::VaStart { list } | InstructionKind::VaArg { list, .. } => vec![*list],
            InstructionKind::Asm { inputs, .. } => inputs.clone(),
        }
    }

    /// The places that it writes by name. A call may write more, and `va_start` and `va_arg` write their list.
    pub fn outputs(&self) -> &[PlaceId] {
        match &self.kind {
            InstructionKind::Assign { place, .. }
            | InstructionKind::Zero(place)
            | InstructionKind::VaArg { result: place, .. } => std::slice::from_ref(place),
            InstructionKind::Call(call) => call.result.as_slice(),
            InstructionKind::Asm { outputs, .. } => outputs,
            InstructionKind::Declare { .. } | InstructionKind::VaStart { .. } => &[],
        }
    }

    pub fn call(&self) -> Option<&Call> {
        match &self.kind {
            InstructionKind::Call(call) => Some(call),
            _ => None,
        }
    }
}

impl Region {
    /// The expression that this region itself evaluates: a condition, a switch's value, or what is returned.
    pub fn expr(&self) -> Option<ExprId> {
        match self.kind {
            RegionKind::If { condition: expr, .. } | RegionKind::Switch { value: expr, .. } => Some(expr),
            RegionKind::Loop(Loop { condition: expr, .. }) | RegionKind::Return(expr) => expr,
            _ => None,
        }
    }

    /// Its own instructions, if it is a block.
    pub fn instructions(&self) -> &[InstructionId] {
        match &self.kind {
            RegionKind::Block(instructions) => instructions,
            _ => &[],
        }
    }
}

impl Program {
    /// Calls `visit` on the direct operands of a node, left to right.
    pub fn each_operand(&self, node: impl Into<DataNode>, mut visit: impl FnMut(DataNode)) {
        let mut exprs = |exprs: &[ExprId]| exprs.iter().for_each(|&expr| visit(expr.into()));
        match node.into() {
            DataNode::Expr(expr) => match self[expr].kind {
                ExprKind::Int { .. } | ExprKind::Float(_) | ExprKind::Function(_) => {}
                ExprKind::Load(place) | ExprKind::Address(place) => visit(place.into()),
                ExprKind::Unary(_, operand) | ExprKind::Convert(operand) => exprs(&[operand]),
                ExprKind::Binary(_, left, right) => exprs(&[left, right]),
                ExprKind::Select { condition, then, otherwise } => exprs(&[condition, then, otherwise]),
                ExprKind::Offset { pointer, index, scale } => exprs(&[pointer, index, scale]),
                ExprKind::Distance { left, right, scale } => exprs(&[left, right, scale]),
                ExprKind::Unmodelled { ref operands, .. } => exprs(operands),
            },
            DataNode::Place(place) => match self[place].kind {
                PlaceKind::Variable(_) => {}
                PlaceKind::Deref(pointer) => exprs(&[pointer]),
                PlaceKind::Field { base, .. } => visit(base.into()),
                PlaceKind::Element { base, index, scale } => {
                    [base.into(), index.into(), scale.into()].into_iter().for_each(visit)
                }
            },
        }
    }

    /// Whether two nodes have the same operators, types and constants, and variables that `are_alike` accepts.
    /// What is not modelled equals nothing.
    pub fn are_equal(
        &self,
        one: DataNode,
        other: DataNode,
        are_alike: &dyn Fn(VariableId, VariableId) -> bool,
    ) -> bool {
        let have_one_head = match (one, other) {
            (DataNode::Expr(one), DataNode::Expr(other)) => {
                self[one].ty == self[other].ty
                    && match (&self[one].kind, &self[other].kind) {
                        (ExprKind::Int { value: one, .. }, ExprKind::Int { value: other, .. }) => one == other,
                        (ExprKind::Float(one), ExprKind::Float(other)) => one.to_bits() == other.to_bits(),
                        (ExprKind::Function(one), ExprKind::Function(other)) => one == other,
                        (ExprKind::Unary(one, _), ExprKind::Unary(other, _)) => one == other,
                        (ExprKind::Binary(one, ..), ExprKind::Binary(other, ..)) => one == other,
                        (ExprKind::Unmodelled { .. }, _) => false,
                        (one, other) => discriminant(one) == discriminant(other),
                    }
            }
            (DataNode::Place(one), DataNode::Place(other)) => {
                self[one].ty == self[other].ty
                    && match (&self[one].kind, &self[other].kind) {
                        (&PlaceKind::Variable(one), &PlaceKind::Variable(other)) => are_alike(one, other),
                        (PlaceKind::Field { index: one, .. }, PlaceKind::Field { index: other, .. }) => one == other,
                        (one, other) => discriminant(one) == discriminant(other),
                    }
            }
            _ => false,
        };
        let operands = |node: DataNode| {
            let mut all = Vec::new();
            self.each_operand(node, |operand| all.push(operand));
            all
        };
        have_one_head
            && operands(one).into_iter().zip(operands(other)).all(|(one, other)| self.are_equal(one, other, are_alike))
    }

    /// The node and everything below it, each before its operands.
    pub fn nodes(&self, node: impl Into<DataNode>) -> impl Iterator<Item = DataNode> + '_ {
        let mut pending: SmallVec<[DataNode; 16]> = smallvec![node.into()];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            let start = pending.len();
            self.each_operand(node, |operand| pending.push(operand));
            pending[start..].reverse();
            Some(node)
        })
    }

    /// The places that are loaded in evaluating an expression, or in finding a place's address.
    pub fn loads(&self, node: impl Into<DataNode>) -> impl Iterator<Item = PlaceId> + '_ {
        self.nodes(node).filter_map(|node| match node {
            DataNode::Expr(expr) => match self[expr].kind {
                ExprKind::Load(place) => Some(place),
                _ => None,
            },
            DataNode::Place(_) => None,
        })
    }

    /// The variables that are named in a node, whether they are loaded or only addressed.
    pub fn variables_in(&self, node: impl Into<DataNode>) -> impl Iterator<Item = VariableId> + '_ {
        self.nodes(node).filter_map(|node| match node {
            DataNode::Place(place) => match self[place].kind {
                PlaceKind::Variable(variable) => Some(variable),
                _ => None,
            },
            DataNode::Expr(_) => None,
        })
    }

    pub fn is_in_union(&self, place: PlaceId) -> bool {
        match self[place].kind {
            PlaceKind::Variable(_) | PlaceKind::Deref(_) => false,
            PlaceKind::Element { base, .. } => self.is_in_union(base),
            PlaceKind::Field { base, record, .. } => self.types.records[record].is_union || self.is_in_union(base),
        }
    }

    /// The variable that a place is a part of. `None` if the place is reached through a pointer.
    pub fn root_variable(&self, mut place: PlaceId) -> Option<VariableId> {
        loop {
            match self[place].kind {
                PlaceKind::Variable(variable) => return Some(variable),
                PlaceKind::Deref(_) => return None,
                PlaceKind::Field { base, .. } | PlaceKind::Element { base, .. } => place = base,
            }
        }
    }

    /// The expression under any conversions.
    pub fn unconverted(&self, mut expr: ExprId) -> ExprId {
        while let ExprKind::Convert(operand) = self[expr].kind {
            expr = operand;
        }
        expr
    }

    /// The region and all inside it, in source order, each before its children.
    pub fn regions_in(&self, region: RegionId) -> impl Iterator<Item = RegionId> + '_ {
        let mut pending: SmallVec<[RegionId; 32]> = smallvec![region];
        std::iter::from_fn(move || {
            let region = pending.pop()?;
            match &self[region].kind {
                RegionKind::Block(_) => {}
                RegionKind::Sequence(children) => pending.extend(children.iter().rev().copied()),
                _ => pending.extend(self[region].children().into_iter().rev()),
            }
            Some(region)
        })
    }

    /// Every instruction in a region, at any depth, in the order of [`Program::regions_in`].
    pub fn instructions_in(&self, region: RegionId) -> impl Iterator<Item = InstructionId> + '_ {
        self.regions_in(region).flat_map(|region| self[region].instructions().iter().copied())
    }

    pub fn calls_in(&self, region: RegionId) -> impl Iterator<Item = (InstructionId, &Call)> + '_ {
        self.instructions_in(region).filter_map(|instruction| Some((instruction, self[instruction].call()?)))
    }

    pub fn definitions(&self) -> impl Iterator<Item = (FunctionId, &Definition)> + '_ {
        self.functions.iter().filter_map(|(id, function)| Some((id, function.definition()?)))
    }

    /// The first function of that name.
    /// The functions that a run of these may enter. `None` if that may be any.
    pub fn reachable_from(&self, mut pending: Vec<FunctionId>) -> Option<FxHashSet<FunctionId>> {
        let named = |expr: ExprId| {
            self.nodes(expr).filter_map(|node| match node {
                DataNode::Expr(expr) => match self[expr].kind {
                    ExprKind::Function(function) => Some(function),
                    _ => None,
                },
                DataNode::Place(_) => None,
            })
        };
        for variable in self.variables.values() {
            if let Storage::Static { initializer } = &variable.storage {
                pending.extend(initializer.iter().flat_map(|&assignment| self[assignment].inputs()).flat_map(named));
            }
        }
        let mut reached = FxHashSet::default();
        while let Some(function) = pending.pop() {
            match &self[function].body {
                _ if !reached.insert(function) => {}
                Body::Opaque { .. } => return None,
                Body::External => {}
                Body::Defined(definition) => {
                    let tested = self.regions_in(definition.root).filter_map(|region| self[region].expr());
                    let used = self.instructions_in(definition.root).flat_map(|instruction| self[instruction].inputs());
                    pending.extend(tested.chain(used).flat_map(named));
                }
            }
        }
        Some(reached)
    }

    pub fn function_named(&self, name: &str) -> Option<FunctionId> {
        self.functions.iter().find(|(_, function)| &*function.name == name).map(|(id, _)| id)
    }
}

/// The way up from instructions, labels and regions to their function.
#[derive(Debug, Default)]
pub struct Parents {
    regions: ArenaMap<RegionId, RegionId>,
    functions: ArenaMap<RegionId, FunctionId>,
    blocks: ArenaMap<InstructionId, RegionId>,
    labels: ArenaMap<LabelId, RegionId>,
}

impl Parents {
    pub fn new(program: &Program) -> Parents {
        let mut parents = Parents::default();
        for (function, definition) in program.definitions() {
            for region in program.regions_in(definition.root) {
                parents.functions.insert(region, function);
                for child in program[region].children() {
                    parents.regions.insert(child, region);
                }
                for &instruction in program[region].instructions() {
                    parents.blocks.insert(instruction, region);
                }
                if let RegionKind::Label(label) = program[region].kind {
                    parents.labels.insert(label, region);
                }
            }
        }
        parents
    }

    /// `None` for the root of a function.
    pub fn parent(&self, region: RegionId) -> Option<RegionId> {
        self.regions.get(region).copied()
    }

    /// The region itself, then those around it, up to its function's root.
    pub fn ancestors(&self, region: RegionId) -> impl Iterator<Item = RegionId> + '_ {
        std::iter::successors(Some(region), |&region| self.parent(region))
    }

    pub fn function(&self, region: RegionId) -> FunctionId {
        self.functions[region]
    }

    /// The block that holds an instruction. `None` for the initialiser of a static variable.
    pub fn block(&self, instruction: InstructionId) -> Option<RegionId> {
        self.blocks.get(instruction).copied()
    }

    /// The [`RegionKind::Label`] that places a label.
    pub fn label(&self, label: LabelId) -> RegionId {
        self.labels[label]
    }

    /// The innermost statement of the source that holds a region, which may be the region itself.
    pub fn statement(&self, program: &Program, region: RegionId) -> Option<RegionId> {
        self.ancestors(region).find(|&region| program[region].statement.is_some())
    }
}
