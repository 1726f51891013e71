//! Finds the loops whose turns need not all be probed.
//!
//! In such a loop every turn makes each access once, and every address and template position moves by a fixed stride.
//! Two probed turns then tell for how many more the owners stay the same or repeat with a period, and those run the
//! original body.

use crate::decompose::constraints::AffineSymbol;
use crate::decompose::mapping::{Mapping, MappingAction};
use crate::decompose::references::{References, contains};
use crate::flow::libc_callee;
use crate::front::{Loaded, NameMeaning};
use crate::ir::*;

struct Motion<'a> {
    program: &'a Program,
    stepped: Vec<VariableId>,
    assigned: Vec<VariableId>,
}

/// The body of `region`, if that is such a loop.
pub fn strided_body(loaded: &Loaded, mapping: &Mapping, references: &References, region: RegionId) -> Option<RegionId> {
    let program = &loaded.program;
    let RegionKind::Loop(Loop { head: None, step: Some(step), body, .. }) = program[region].kind else { return None };
    let (whole, span) = (program[region].span, program[body].span);
    let stepped =
        program.instructions_in(step).map(|id| stepped_variable(program, &program[id])).collect::<Option<_>>()?;
    let outputs = program.instructions_in(body).flat_map(|id| program[id].outputs());
    let motion =
        Motion { program, stepped, assigned: outputs.filter_map(|&place| program.root_variable(place)).collect() };
    let is_straight = |inner: RegionId| {
        matches!(program[inner].kind, RegionKind::Block(_) | RegionKind::Sequence(_))
            && program[inner].instructions().iter().all(|&id| is_unconditional(program, &program[id]))
            && mapping.actions(inner).iter().all(|action| inner == body && motion.is_linear_placement(action))
    };
    let inside: Vec<_> = references.within(whole).collect();
    let is_linear = |place: PlaceId| contains(span, program[place].span) && motion.degree(place.into()).is_some();
    // The body is written out twice, which would make two of a static variable.
    let is_strided = program.regions_in(body).chain(program.regions_in(step)).all(is_straight)
        && !inside.is_empty()
        && inside.iter().all(|reference| is_linear(reference.place))
        && !loaded.tokens(span).contains(&"static");
    is_strided.then_some(body)
}

/// The variable that an instruction moves by a constant.
fn stepped_variable(program: &Program, instruction: &Instruction) -> Option<VariableId> {
    let InstructionKind::Assign { place, value } = instruction.kind else { return None };
    let PlaceKind::Variable(variable) = program[place].kind else { return None };
    let (ExprKind::Binary(BinaryOp::Add | BinaryOp::Subtract, old, step)
    | ExprKind::Offset { pointer: old, index: step, .. }) = program[value].kind
    else {
        return None;
    };
    let is_itself =
        matches!(program[old].kind, ExprKind::Load(loaded) if program.root_variable(loaded) == Some(variable));
    (is_itself && matches!(program[program.unconverted(step)].kind, ExprKind::Int { .. })).then_some(variable)
}

fn is_unconditional(program: &Program, instruction: &Instruction) -> bool {
    let chooses = |node: DataNode| matches!(node, DataNode::Expr(expr) if matches!(program[expr].kind, ExprKind::Select { .. } | ExprKind::Binary(BinaryOp::And | BinaryOp::Or, ..)));
    let is_plain = match &instruction.kind {
        InstructionKind::Call(call) => libc_callee(program, call).is_some_and(|effects| effects.is_pure()),
        InstructionKind::Assign { .. } | InstructionKind::Declare { .. } | InstructionKind::Zero(_) => true,
        _ => false,
    };
    let roots = instruction
        .inputs()
        .into_iter()
        .map(DataNode::from)
        .chain(instruction.outputs().iter().copied().map(DataNode::from));
    is_plain && !roots.flat_map(|root| program.nodes(root)).any(chooses)
}

impl Motion<'_> {
    fn degree_of_variable(&self, variable: VariableId) -> Option<u32> {
        let is_steady = !self.assigned.contains(&variable)
            && !self.program[variable].address_taken
            && !self.program[variable].qualifiers.volatile;
        is_steady.then(|| self.stepped.contains(&variable).into())
    }

    /// 0 if a value or a place's address stays the same from turn to turn, and 1 if it moves by a fixed stride.
    fn degree(&self, node: DataNode) -> Option<u32> {
        let program = self.program;
        let keeps_strides = match node {
            DataNode::Place(_) => true,
            DataNode::Expr(expr) => match program[expr].kind {
                ExprKind::Load(place) => {
                    let PlaceKind::Variable(variable) = program[place].kind else { return None };
                    return self.degree_of_variable(variable);
                }
                ExprKind::Binary(BinaryOp::Multiply, left, right) => {
                    return Some(self.degree(left.into())? + self.degree(right.into())?).filter(|&degree| degree <= 1);
                }
                ExprKind::Convert(_) => {
                    matches!(program.types[program[expr].ty], Type::Int { bytes: 4.., .. } | Type::Pointer(_))
                }
                ExprKind::Binary(operator, ..) => matches!(operator, BinaryOp::Add | BinaryOp::Subtract),
                ExprKind::Address(_) | ExprKind::Offset { .. } | ExprKind::Unary(UnaryOp::Negate, _) => true,
                _ => false,
            },
        };
        let mut degree = Some(0);
        program.each_operand(node, |operand| {
            degree = degree.zip(self.degree(operand)).map(|(one, other)| u32::max(one, other))
        });
        degree.filter(|&degree| degree == 0 || keeps_strides)
    }

    fn is_linear_placement(&self, action: &MappingAction) -> bool {
        let MappingAction::Place(placement) = action else { return false };
        let name = |name: &str| match placement.names[name] {
            NameMeaning::Variable(variable) => {
                let symbol = AffineSymbol(variable.into_raw().into_u32() as usize);
                self.degree_of_variable(variable).map(|_| symbol.into()).ok_or_else(String::new)
            }
            NameMeaning::Enumerator(value) => Ok(value.into()),
            _ => Err(String::new()),
        };
        placement.positions.iter().flatten().all(|position| position.affine(&name).is_ok())
    }
}
