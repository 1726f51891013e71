//! What a region may change and touch, callees included, read off its syntax alone.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::AffineWalker;
use crate::decompose::references::{bulk, is_users};
use crate::flow::{Ending, exit_status, is_left_out, library_ending};
use crate::ir::*;
use crate::mpi::Control;

#[derive(Debug, Default)]
pub struct SyntacticEffects {
    pub assigned: BTreeSet<VariableId>,
    pub arrays: BTreeSet<usize>,
    /// It may end the program with success.
    pub may_exit: bool,
}

fn passes_a_function(program: &Program, call: &Call) -> bool {
    let is_function = |ty: TypeId| matches!(program.types[ty], Type::Pointer(target) if matches!(program.types[target], Type::Function { .. }));
    call.arguments.iter().any(|&argument| is_function(program[argument].ty))
}

/// Whether a library call may run a function of the program.
pub fn calls_back(program: &Program, callee: FunctionId, call: &Call) -> bool {
    passes_a_function(program, call) || Control::of(&program[callee].name).is_some_and(Control::runs_handlers)
}

impl AffineWalker<'_> {
    pub(super) fn effects_of_region(&mut self, region: RegionId) -> Rc<SyntacticEffects> {
        if !self.effects.contains_key(&region) {
            self.effects.insert(region, Rc::new(self.effects_of(Some(region), Vec::new())));
        }
        self.effects[&region].clone()
    }

    pub(super) fn effects_of(&self, region: Option<RegionId>, mut functions: Vec<FunctionId>) -> SyntacticEffects {
        let program = self.program;
        let (mut effects, mut regions, mut seen) =
            (SyntacticEffects::default(), Vec::from_iter(region), BTreeSet::new());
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
                effects.may_exit |= program.direct_callee(call).is_some_and(|callee| {
                    !is_users(program, callee)
                        && library_ending(program, callee, exit_status(program, call)) == Some(Ending::Exit)
                });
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
