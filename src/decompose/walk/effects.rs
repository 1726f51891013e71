//! What a region may change and touch, callees included, read off its syntax alone.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Walker;
use crate::decompose::references::{bulk, is_left_out, is_users};
use crate::ir::*;
use crate::mpi::{Control, libc_effects};

#[derive(Debug, Default)]
pub struct Effects {
    pub assigned: BTreeSet<VariableId>,
    pub arrays: BTreeSet<usize>,
    /// It may end the program with success.
    pub may_exit: bool,
}

/// The functions whose address is used for anything but a direct call.
pub fn functions_passed_around(program: &Program) -> Vec<FunctionId> {
    let callees: BTreeSet<ExprId> =
        program.instructions.iter().filter_map(|(_, one)| Some(one.call()?.callee)).collect();
    let named = program.exprs.iter().filter(|(id, _)| !callees.contains(id));
    let functions =
        named.filter_map(|(_, expr)| if let ExprKind::Function(function) = expr.kind { Some(function) } else { None });
    functions.filter(|&function| is_users(program, function)).collect()
}

fn passes_a_function(program: &Program, call: &Call) -> bool {
    let is_function = |ty: TypeId| matches!(program.types[ty], Type::Pointer(target) if matches!(program.types[target], Type::Function { .. }));
    call.arguments.iter().any(|&argument| is_function(program[argument].ty))
}

/// Whether a library call may run a function of the program.
pub fn calls_back(program: &Program, callee: FunctionId, call: &Call) -> bool {
    passes_a_function(program, call) || Control::of(&program[callee].name).is_some_and(Control::runs_handlers)
}

fn may_exit(program: &Program, callee: FunctionId, call: &Call) -> bool {
    let fails = |&status: &ExprId| matches!(program[program.unconverted(status)].kind, ExprKind::Int { value, .. } if value as u8 != 0);
    match libc_effects(&program[callee].name) {
        Some(effects) => effects.takes_status && !call.arguments.first().is_some_and(fails),
        None => program[callee].noreturn && !is_users(program, callee),
    }
}

/// Whether every jump goes forwards, and none into a loop.
pub fn is_structured(program: &Program, parents: &Parents, root: RegionId) -> bool {
    program.regions_in(root).all(|region| {
        let labels = match &program[region].kind {
            RegionKind::Goto(label) => vec![*label],
            RegionKind::Switch { cases, default, .. } => cases.iter().map(|case| case.label).chain(*default).collect(),
            _ => Vec::new(),
        };
        labels.into_iter().map(|label| parents.label(label)).all(|target| {
            let mut loops =
                parents.ancestors(target).filter(|&outer| matches!(program[outer].kind, RegionKind::Loop(_)));
            program[region].span.first < program[target].span.first
                && loops.all(|outer| parents.ancestors(region).any(|around| around == outer))
        })
    })
}

impl Walker<'_> {
    pub(super) fn effects_of_region(&mut self, region: RegionId) -> Rc<Effects> {
        if !self.effects.contains_key(&region) {
            self.effects.insert(region, Rc::new(self.effects_of(Some(region), Vec::new())));
        }
        self.effects[&region].clone()
    }

    pub(super) fn effects_of(&self, region: Option<RegionId>, mut functions: Vec<FunctionId>) -> Effects {
        let program = self.program;
        let (mut effects, mut regions, mut seen) = (Effects::default(), Vec::from_iter(region), BTreeSet::new());
        loop {
            for function in functions.drain(..).filter(|&function| seen.insert(function)) {
                match program[function].definition() {
                    Some(definition) => regions.push(definition.root),
                    None if is_left_out(program, function) => {
                        let exported = program
                            .variables
                            .iter()
                            .filter(|it| !matches!(it.1.storage, Storage::Automatic(_)) && !it.1.internal);
                        for (id, variable) in exported {
                            effects.assigned.extend((!variable.qualifiers.constant).then_some(id));
                            effects.arrays.extend(self.mapping.array_of(id));
                        }
                    }
                    None => {
                        let statics =
                            program.variables.iter().filter(|(_, one)| matches!(one.storage, Storage::Static { .. }));
                        effects.assigned.extend(statics.map(|(id, _)| id));
                        effects.arrays.extend(0..self.mapping.arrays.len());
                        effects.may_exit = true;
                    }
                }
            }
            let Some(region) = regions.pop() else { return effects };
            for reference in self.references.within(program[region].span) {
                match program.root_variable(reference.place) {
                    Some(variable) => effects.arrays.extend(self.mapping.array_of(variable)),
                    None => effects.arrays.extend(&self.references.exposed),
                }
            }
            for instruction in program.instructions_in(region).map(|id| &program[id]) {
                effects.assigned.extend(instruction.outputs().iter().filter_map(|&place| program.root_variable(place)));
                let Some(call) = instruction.call() else { continue };
                effects.may_exit |= program.direct_callee(call).is_some_and(|callee| may_exit(program, callee, call));
                match program.direct_callee(call) {
                    Some(callee) if is_users(program, callee) => functions.push(callee),
                    Some(callee) if is_left_out(program, callee) => {
                        functions.push(callee);
                        functions.extend(self.passed_around.iter().filter(|_| passes_a_function(program, call)));
                    }
                    Some(_) if bulk(program, call).is_some() => effects.arrays.extend(&self.references.exposed),
                    Some(callee) if !calls_back(program, callee, call) => {}
                    _ => functions.extend(&self.passed_around),
                }
            }
        }
    }
}
