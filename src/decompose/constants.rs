//! Variables that hold one constant all their life, which may therefore size a template or an array.

use rustc_hash::FxHashMap;

use super::directive::fold;
use crate::ir::{ExprId, ExprKind, InstructionKind, Length, PlaceKind, Program, Storage, Type, TypeId, VariableId};

/// Ends the search through variables that are defined by one another.
const LONGEST_CHAIN: u32 = 32;

pub struct Constants<'a> {
    program: &'a Program,
    /// `None` for a variable that is set more than once, or by a call.
    values: FxHashMap<VariableId, Option<ExprId>>,
}

impl<'a> Constants<'a> {
    pub fn of(program: &'a Program) -> Constants<'a> {
        let parameters = program.definitions().flat_map(|(_, definition)| &definition.parameters);
        let mut values: FxHashMap<_, _> = parameters.map(|&parameter| (parameter, None)).collect();
        for (id, instruction) in program.instructions.iter() {
            for variable in instruction.outputs().iter().filter_map(|&place| program.root_variable(place)) {
                // A static variable is zero until it is assigned.
                let is_first = !matches!(&program[variable].storage, Storage::Static { initializer } if !initializer.contains(&id));
                let value = match instruction.kind {
                    InstructionKind::Assign { value, .. } if is_first => Some(value),
                    _ => None,
                };
                values.entry(variable).and_modify(|old| *old = None).or_insert(value);
            }
        }
        values.retain(|&variable, _| !program[variable].address_taken || program[variable].qualifiers.constant);
        Constants { program, values }
    }

    pub fn variable(&self, variable: VariableId) -> Option<i128> {
        self.expr((*self.values.get(&variable)?)?, LONGEST_CHAIN)
    }

    fn expr(&self, expr: ExprId, depth: u32) -> Option<i128> {
        let inner = |expr| self.expr(expr, depth.checked_sub(1)?);
        match self.program[expr].kind {
            ExprKind::Int { value, .. } => Some(value),
            ExprKind::Convert(operand) if matches!(self.program.types[self.program[expr].ty], Type::Int { .. }) => {
                inner(operand)
            }
            ExprKind::Binary(operator, left, right) => fold(operator, inner(left)?, inner(right)?),
            ExprKind::Load(place) => match self.program[place].kind {
                PlaceKind::Variable(variable) => inner((*self.values.get(&variable)?)?),
                _ => None,
            },
            _ => None,
        }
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
