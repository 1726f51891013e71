//! Checks a program against the invariants that the IR's types state. It shares no logic with the lowering.

use rustc_hash::FxHashSet;

use super::*;
use crate::algebra::IntegerType;

/// Each broken invariant, with its source line.
pub fn verify(program: &Program) -> Vec<String> {
    let mut verifier = Verifier {
        program,
        faults: Vec::new(),
        regions: FxHashSet::default(),
        instructions: FxHashSet::default(),
        owner: None,
        variables: FxHashSet::default(),
    };
    for variable in program.variables.values() {
        if let Storage::Static { initializer } = &variable.storage {
            initializer.iter().for_each(|&instruction| verifier.instruction(instruction));
        }
    }
    program.definitions().for_each(|(function, definition)| verifier.function(function, definition));
    verifier.faults
}

struct Verifier<'a> {
    program: &'a Program,
    faults: Vec<String>,
    /// Those that have been given a parent.
    regions: FxHashSet<RegionId>,
    instructions: FxHashSet<InstructionId>,
    /// The function at hand, and its parameters and locals.
    owner: Option<FunctionId>,
    variables: FxHashSet<VariableId>,
}

/// What a region may jump to.
#[derive(Clone, Copy)]
struct Surroundings<'a> {
    labels: &'a FxHashSet<LabelId>,
    may_break: bool,
    may_continue: bool,
}

const INT: Type = Type::Int { bytes: 4, signed: true };
const LONG: Type = Type::Int { bytes: 8, signed: true };

fn is_promoted(ty: &Type) -> bool {
    matches!(ty, Type::Int { bytes: 4.., .. })
}

fn is_scalar(ty: &Type) -> bool {
    matches!(ty, Type::Bool | Type::Int { .. } | Type::Float { .. } | Type::Pointer(_))
}

fn is_in_range(value: i128, ty: &Type) -> bool {
    match *ty {
        Type::Bool => (0..=1).contains(&value),
        Type::Pointer(_) => u64::try_from(value).is_ok(),
        Type::Int { bytes, signed } => IntegerType { bytes, signed }.range().contains(value),
        _ => false,
    }
}

impl<'a> Verifier<'a> {
    fn require(&mut self, holds: bool, span: Span, fault: &str) {
        if !holds {
            self.faults.push(format!("{}: {fault}", self.program.sources.position(span)));
        }
    }

    fn type_of(&self, expr: ExprId) -> &'a Type {
        &self.program.types[self.program[expr].ty]
    }

    fn placed_labels(&self, region: RegionId) -> Vec<LabelId> {
        let label = |region: RegionId| match self.program[region].kind {
            RegionKind::Label(label) => Some(label),
            _ => None,
        };
        self.program.regions_in(region).filter_map(label).collect()
    }

    fn function(&mut self, function: FunctionId, definition: &Definition) {
        let span = self.program[function].span;
        self.owner = Some(function);
        self.variables = definition.parameters.iter().chain(&definition.locals).copied().collect();
        let placed = self.placed_labels(definition.root);
        let labels: FxHashSet<LabelId> = placed.iter().copied().collect();
        self.require(labels.len() == placed.len(), span, "a label is placed twice");
        self.require(
            matches!(self.program.types[self.program[function].ty], Type::Function { .. }),
            span,
            "a function has another type",
        );
        self.region(definition.root, span, Surroundings { labels: &labels, may_break: false, may_continue: false });
    }

    fn region(&mut self, id: RegionId, outer: Span, around: Surroundings) {
        let region = &self.program[id];
        let span = region.span;
        let is_new = self.regions.insert(id);
        self.require(is_new, span, "a region has two parents");
        let is_inside =
            outer.unit == span.unit && outer.first <= span.first && span.first <= span.last && span.last <= outer.last;
        self.require(is_inside || region.statement.is_none(), span, "a statement lies outside the one around it");
        region.instructions().iter().for_each(|&instruction| self.instruction(instruction));
        region.expr().into_iter().for_each(|expr| self.tree(expr.into()));
        self.control(id, around);
        for child in region.children() {
            let inner = match &region.kind {
                RegionKind::Loop(looped) => {
                    Surroundings { may_break: child == looped.body, may_continue: child == looped.body, ..around }
                }
                RegionKind::Switch { .. } => Surroundings { may_break: true, ..around },
                _ => around,
            };
            self.region(child, if region.statement.is_some() { span } else { outer }, inner);
        }
    }

    fn control(&mut self, region: RegionId, around: Surroundings) {
        let Region { kind, span, .. } = &self.program[region];
        let (holds, fault) = match *kind {
            RegionKind::If { condition, .. } | RegionKind::Loop(Loop { condition: Some(condition), .. }) => {
                (is_scalar(self.type_of(condition)), "a condition is not a scalar")
            }
            RegionKind::Switch { value, ref cases, default, body } => {
                let (inside, ty): (FxHashSet<LabelId>, _) =
                    (self.placed_labels(body).into_iter().collect(), self.type_of(value));
                let fits = cases
                    .iter()
                    .all(|case| is_in_range(*case.values.start(), ty) && is_in_range(*case.values.end(), ty));
                let is_placed = cases.iter().map(|case| case.label).chain(default).all(|label| inside.contains(&label));
                (is_promoted(ty) && fits && is_placed, "a switch does not fit its cases")
            }
            RegionKind::Goto(label) => (around.labels.contains(&label), "a goto has no label in its function"),
            RegionKind::Break => (around.may_break, "a break is outside any loop or switch"),
            RegionKind::Continue => (around.may_continue, "a continue is outside any loop"),
            RegionKind::Return(Some(value)) => {
                let ty = self.owner.map(|function| &self.program.types[self.program[function].ty]);
                (
                    matches!(ty, Some(Type::Function { result, .. }) if *result == self.program[value].ty),
                    "a result has the wrong type",
                )
            }
            _ => return,
        };
        self.require(holds, *span, fault);
    }

    fn instruction(&mut self, id: InstructionId) {
        let (program, instruction) = (self.program, &self.program[id]);
        let is_new = self.instructions.insert(id);
        self.require(is_new, instruction.span, "an instruction has two parents");
        instruction.inputs().into_iter().for_each(|expr| self.tree(expr.into()));
        instruction.outputs().iter().for_each(|&place| self.tree(place.into()));
        let (holds, fault) = match instruction.kind {
            InstructionKind::Assign { place, value } => {
                let [target, source] = [program[place].ty, program[value].ty];
                let is_literal = matches!(program.types[source], Type::Array { .. })
                    && program.types.size(target).is_none_or(|bytes| program.types.size(source) <= Some(bytes));
                (target == source || is_literal, "an assignment changes the type")
            }
            InstructionKind::Declare { variable, bytes } => {
                let is_sized = bytes.is_some() != program.types.size(program[variable].ty).is_some();
                (self.variables.contains(&variable) && is_sized, "a declaration does not fit its variable")
            }
            InstructionKind::Call(ref call) => (self.fits_callee(call), "a call does not fit its callee's type"),
            _ => return,
        };
        self.require(holds, instruction.span, fault);
    }

    fn fits_callee(&self, call: &Call) -> bool {
        let (program, types) = (self.program, &self.program.types);
        let Type::Pointer(callee) = *self.type_of(call.callee) else { return false };
        let Type::Function { result, parameters, variadic } = &types[callee] else { return false };
        let declared = parameters.as_deref().unwrap_or_default();
        let Some((given, extra)) = call.arguments.split_at_checked(declared.len()) else { return false };
        // A transparent union is passed as its first member.
        let fits = |(&argument, &ty): (&ExprId, &TypeId)| {
            program[argument].ty == ty || matches!(types[ty], Type::Record(record) if types.records[record].is_union)
        };
        let is_narrow = |&argument: &ExprId| {
            matches!(self.type_of(argument), Type::Bool | Type::Int { bytes: ..4, .. } | Type::Float { bytes: 4 })
        };
        given.iter().zip(declared).all(fits)
            && (extra.is_empty() || *variadic || parameters.is_none())
            && !extra.iter().any(is_narrow)
            && call.result.is_none_or(|place| {
                program[place].ty == *result && matches!(program[place].kind, PlaceKind::Variable(_))
            })
    }

    fn tree(&mut self, root: DataNode) {
        for node in self.program.nodes(root) {
            match node {
                DataNode::Expr(expr) => {
                    self.require(self.is_well_typed(expr), self.program[expr].span, "an expression is ill-typed")
                }
                DataNode::Place(place) => {
                    self.require(self.is_valid_place(place), self.program[place].span, "a place is ill-formed")
                }
            }
        }
    }

    fn is_well_typed(&self, expr: ExprId) -> bool {
        let (program, ty) = (self.program, self.type_of(expr));
        let is_pointer = |expr| matches!(self.type_of(expr), Type::Pointer(_));
        match program[expr].kind {
            ExprKind::Int { value, .. } => is_in_range(value, ty),
            ExprKind::Float(value) => match ty {
                Type::Float { bytes: 4 } => value.is_nan() || f64::from(value as f32) == value,
                _ => matches!(ty, Type::Float { .. }),
            },
            ExprKind::Load(place) => program[place].ty == program[expr].ty,
            ExprKind::Address(place) => {
                is_pointer(expr) && program.root_variable(place).is_none_or(|root| program[root].address_taken)
            }
            ExprKind::Function(_) => is_pointer(expr),
            ExprKind::Unary(UnaryOp::Not, operand) => *ty == INT && is_scalar(self.type_of(operand)),
            ExprKind::Unary(op, operand) => {
                self.type_of(operand) == ty
                    && (is_promoted(ty) || op == UnaryOp::Negate && matches!(ty, Type::Float { .. }))
            }
            ExprKind::Binary(op, left, right) => Self::is_operation(op, self.type_of(left), self.type_of(right), ty),
            ExprKind::Convert(operand) => {
                is_scalar(ty) && is_scalar(self.type_of(operand)) && self.type_of(operand) != ty
            }
            ExprKind::Select { condition, then, otherwise } => {
                is_scalar(self.type_of(condition))
                    && is_scalar(ty)
                    && self.type_of(then) == ty
                    && self.type_of(otherwise) == ty
            }
            ExprKind::Offset { pointer, index, scale } => {
                is_pointer(expr) && is_pointer(pointer) && *self.type_of(index) == LONG && *self.type_of(scale) == LONG
            }
            ExprKind::Distance { left, right, scale } => {
                is_pointer(left) && is_pointer(right) && *self.type_of(scale) == LONG && *ty == LONG
            }
            ExprKind::Unmodelled { .. } => *ty != Type::Void,
        }
    }

    fn is_operation(op: BinaryOp, left: &Type, right: &Type, result: &Type) -> bool {
        use BinaryOp::*;
        let is_arithmetic = is_promoted(left) || matches!(left, Type::Float { .. });
        match op {
            And | Or => is_scalar(left) && is_scalar(right) && *result == INT,
            ShiftLeft | ShiftRight => is_promoted(left) && is_promoted(right) && result == left,
            Add | Subtract | Multiply | Divide => is_arithmetic && left == right && result == left,
            Remainder | BitAnd | BitOr | BitXor => is_promoted(left) && left == right && result == left,
            _ => (is_arithmetic || matches!(left, Type::Pointer(_))) && left == right && *result == INT,
        }
    }

    fn is_valid_place(&self, place: PlaceId) -> bool {
        let (program, types, ty) = (self.program, &self.program.types, self.program[place].ty);
        match program[place].kind {
            PlaceKind::Variable(variable) => match program[variable].storage {
                Storage::Automatic(function) => self.owner == Some(function) && self.variables.contains(&variable),
                _ => true,
            },
            PlaceKind::Deref(pointer) => *self.type_of(pointer) == Type::Pointer(ty),
            PlaceKind::Field { base, record, index } => {
                types[program[base].ty] == Type::Record(record)
                    && types.records[record].fields.get(index).is_some_and(|field| field.ty == ty)
            }
            PlaceKind::Element { base, index, scale } => {
                let is_size =
                    |bytes: u64| matches!(program[scale].kind, ExprKind::Int { value, .. } if value == bytes.into());
                matches!(types[program[base].ty], Type::Array { element, .. } if element == ty)
                    && *self.type_of(index) == LONG
                    && types.size(ty).is_none_or(is_size)
            }
        }
    }
}
