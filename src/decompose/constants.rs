//! Variables that hold the same numbers all their life: sizes of templates and arrays, and tables of offsets.

use rustc_hash::{FxHashMap, FxHashSet};

use super::directive::fold;
use super::references::{contains, is_users};
use crate::algebra::IntegerType;
use crate::flow::is_left_out;
use crate::ir::*;

/// Ends the search through variables that are defined by one another.
const LONGEST_CHAIN: u32 = 32;

pub struct ConstantVariables<'a> {
    program: &'a Program,
    /// What each scalar of a variable is set to, once, by its offset in bytes. The others are zero.
    values: FxHashMap<VariableId, FxHashMap<i128, ExprId>>,
}

impl<'a> ConstantVariables<'a> {
    pub fn of(program: &'a Program) -> ConstantVariables<'a> {
        let mut constants = ConstantVariables { program, values: FxHashMap::default() };
        let parameters = program.definitions().flat_map(|(_, definition)| &definition.parameters);
        let mut varying: FxHashSet<VariableId> = parameters.copied().collect();
        let (mut zeroed, mut initialisers) = (FxHashSet::default(), FxHashSet::<InstructionId>::default());
        for (id, variable) in program.variables.iter() {
            if let Storage::Static { initializer } = &variable.storage {
                zeroed.insert(id);
                initialisers.extend(initializer);
            }
        }
        let parents = Parents::new(program);
        let is_declaring = |id: InstructionId, variable: VariableId| {
            let statement = parents.block(id).and_then(|block| parents.statement(program, block));
            statement.map(|statement| &program[statement]).is_some_and(|region| {
                region.statement == Some(Statement::Declaration) && contains(region.span, program[variable].span)
            })
        };
        for (id, instruction) in program.instructions.iter() {
            for &place in instruction.outputs() {
                let Some(variable) = program.root_variable(place) else { continue };
                let is_first = !zeroed.contains(&variable) || initialisers.contains(&id) || is_declaring(id, variable);
                let is_scalar = !matches!(program.types[program[place].ty], Type::Array { .. } | Type::Record(_));
                let is_constant = match instruction.kind {
                    InstructionKind::Zero(_) => {
                        zeroed.insert(variable);
                        initialisers.contains(&id) || is_declaring(id, variable)
                    }
                    InstructionKind::Assign { value, .. } if is_first && is_scalar => {
                        let offset = offset_in_variable(program, place, &mut |index, scale| {
                            let number = |expr| ConstantVariables::alone(program, expr);
                            number(index)?.checked_mul(number(scale)?)
                        });
                        let parts = constants.values.entry(variable).or_default();
                        offset.is_some_and(|offset| parts.insert(offset, value).is_none())
                    }
                    _ => false,
                };
                varying.extend((!is_constant).then_some(variable));
            }
        }
        let is_unread = |(id, function): (FunctionId, &Function)| {
            matches!(function.body, Body::Opaque { .. }) && is_users(program, id)
        };
        let has_unread_code = program.functions.iter().any(is_unread);
        let mut callees = program.instructions.values().filter_map(|it| program.direct_callee(it.call()?));
        let calls_other_files = callees.any(|callee| is_left_out(program, callee));
        constants.values.retain(|id, _| {
            let Variable { address_taken, qualifiers, storage, internal, .. } = &program[*id];
            let is_exposed = *address_taken
                || ((has_unread_code || calls_other_files && !internal) && !matches!(storage, Storage::Automatic(_)));
            let is_defined_here = !matches!(storage, Storage::External);
            is_defined_here && !varying.contains(id) && !qualifiers.volatile && (!is_exposed || qualifiers.constant)
        });
        constants
    }

    /// The value of an expression that names no variable.
    fn alone(program: &Program, expr: ExprId) -> Option<i128> {
        ConstantVariables { program, values: FxHashMap::default() }.expr(expr, LONGEST_CHAIN)
    }

    pub fn has(&self, variable: VariableId) -> bool {
        self.values.contains_key(&variable)
    }

    pub fn variable(&self, variable: VariableId) -> Option<i128> {
        let is_integer = matches!(self.program.types[self.program[variable].ty], Type::Int { .. });
        self.part(variable, 0).filter(|_| is_integer)
    }

    /// The integer that lies `offset` bytes into a variable.
    pub fn part(&self, variable: VariableId, offset: i128) -> Option<i128> {
        self.values.get(&variable)?.get(&offset).map_or(Some(0), |&value| self.expr(value, LONGEST_CHAIN))
    }

    fn expr(&self, expr: ExprId, depth: u32) -> Option<i128> {
        let inner = |expr| self.expr(expr, depth.checked_sub(1)?);
        let Type::Int { bytes: bytes @ ..=8, signed } = self.program.types[self.program[expr].ty] else { return None };
        let value = match self.program[expr].kind {
            ExprKind::Int { value, .. } => value,
            ExprKind::Convert(operand) => inner(operand)?,
            ExprKind::Unary(UnaryOp::Negate, operand) => -inner(operand)?,
            ExprKind::Binary(operator, left, right) => fold(operator, inner(left)?, inner(right)?)?,
            ExprKind::Load(place) => match self.program[place].kind {
                PlaceKind::Variable(variable) => inner(*self.values.get(&variable)?.get(&0)?)?,
                _ => return None,
            },
            _ => return None,
        };
        Some(IntegerType { bytes, signed }.wrap(value))
    }

    /// The extents of an array type, or of the array that a pointer points into, and the size of an element.
    pub fn shape(&self, mut ty: TypeId) -> (Vec<Option<i128>>, Option<i128>) {
        let mut extents = Vec::new();
        if let Type::Pointer(target) = self.program.types[ty] {
            extents.push(None);
            ty = target;
        }
        while let Type::Array { element, length } = self.program.types[ty] {
            extents.push(match length {
                Length::Fixed(length) => Some(length.into()),
                Length::Variable(variable) => self.variable(variable),
                Length::Unspecified => None,
            });
            ty = element;
        }
        (extents, self.program.types.size(ty).filter(|&bytes| bytes > 0).map(i128::from))
    }
}

/// The offset of a place in its variable, given each subscript's `bytes`. `None` in a union or a bit-field, where
/// one offset may name several things.
pub fn offset_in_variable(
    program: &Program,
    place: PlaceId,
    bytes: &mut impl FnMut(ExprId, ExprId) -> Option<i128>,
) -> Option<i128> {
    match program[place].kind {
        PlaceKind::Variable(_) => Some(0),
        PlaceKind::Deref(_) => None,
        PlaceKind::Element { base, index, scale } => {
            Some(offset_in_variable(program, base, bytes)? + bytes(index, scale)?)
        }
        PlaceKind::Field { base, record, index } => {
            let record = &program.types.records[record];
            let field = Some(&record.fields[index]).filter(|field| !record.is_union && field.bits.is_none())?;
            Some(offset_in_variable(program, base, bytes)? + i128::from(field.offset))
        }
    }
}
