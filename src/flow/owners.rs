//! Tables of pointers in which each entry has a block of its own, as the rows of a `double **` often have.

use super::Flow;
use super::footprint::{Footprint, ObjectPart, Objects};
use super::library::{Callee, constant, is_pointer, libc_callee};
use crate::ir::*;
use crate::mpi::LibcEffects;

/// A pointer that may lead into more objects than this is not taken for a table.
const MOST_TABLES: usize = 32;
/// How many copies and wrappers may lie between an allocation and its entry.
const DEPTH: u32 = 8;

impl Flow<'_> {
    /// The instructions that can put a pointer other than null into these objects. `None` if one can get there in
    /// another way.
    pub(super) fn pointer_stores(&self, objects: &Objects, part: ObjectPart) -> Option<Vec<InstructionId>> {
        let program = self.program;

        let is_idle = |&writer: &InstructionId| match &program[writer].kind {
            InstructionKind::Declare { .. } | InstructionKind::Zero(_) => true,
            InstructionKind::Assign { value, .. } => is_null(program, *value),
            InstructionKind::Call(call) => libc_callee(program, call).is_some_and(LibcEffects::frees),
            _ => false,
        };
        let writers = (objects.0.len() <= MOST_TABLES).then(|| self.all_writers(&Footprint::new(objects, part)))??;
        Some(writers.into_iter().filter(|it| !is_idle(it)).collect())
    }

    /// Whether every pointer in this memory is the start of a block that no other entry of any such table was given.
    pub(super) fn owns_its_blocks(&self, objects: &Objects, part: ObjectPart) -> bool {
        let key = (objects.clone(), part);
        if let Some(&known) = self.known.owners.borrow().get(&key) {
            return known;
        }
        let stores_new_block = |store: InstructionId| match self.program[store].kind {
            InstructionKind::Assign { value, .. } => self.is_new_block(value, false, DEPTH),
            _ => false,
        };
        let owns = self.pointer_stores(objects, part).is_some_and(|stores| stores.into_iter().all(stores_new_block));
        self.known.owners.borrow_mut().insert(key, owns);
        owns
    }

    /// Whether each evaluation gives another block. A named variable could be stored twice, but is returned only once.
    fn is_new_block(&self, value: ExprId, is_returned: bool, depth: u32) -> bool {
        let program = self.program;
        let variable = match program[value].kind {
            _ if is_null(program, value) => return true,
            ExprKind::Convert(operand) if is_pointer(program, operand) => {
                return self.is_new_block(operand, is_returned, depth);
            }
            ExprKind::Load(place) if depth > 0 && is_pointer(program, value) => match program[place].kind {
                PlaceKind::Variable(variable) if self.is_private(variable) => variable,
                _ => return false,
            },
            _ => return false,
        };
        let Storage::Automatic(function) = program[variable].storage else { return false };
        let Some(definition) = program[function].definition() else { return false };
        let is_single = match program[variable].name {
            Some(_) => is_returned && !definition.parameters.contains(&variable),
            None => {
                handed_on(program, definition).filter(|&it| program.variables_in(it).any(|it| it == variable)).count()
                    == 1
            }
        };
        let assigns =
            |&id: &InstructionId| program[id].outputs().iter().any(|&it| program.root_variable(it) == Some(variable));
        let gives_new_block = |id: InstructionId| match &program[id].kind {
            InstructionKind::Assign { value, .. } => self.is_new_block(*value, false, depth - 1),
            InstructionKind::Call(call) => program.direct_callee(call).is_some_and(|it| self.allocates(it, depth - 1)),
            _ => false,
        };
        is_single && program.instructions_in(definition.root).filter(assigns).all(gives_new_block)
    }

    fn allocates(&self, function: FunctionId, depth: u32) -> bool {
        match Callee::of(self.program, function) {
            Callee::Libc(known) => known.allocates(),
            Callee::Defined(definition) => {
                returned(self.program, definition).all(|value| self.is_new_block(value, true, depth))
            }
            _ => false,
        }
    }
}

fn is_null(program: &Program, value: ExprId) -> bool {
    is_pointer(program, value) && constant(program, value) == Some(0)
}

fn returned<'a>(program: &'a Program, definition: &Definition) -> impl Iterator<Item = ExprId> + use<'a> {
    program.regions_in(definition.root).filter_map(|region| match program[region].kind {
        RegionKind::Return(value) => value,
        _ => None,
    })
}

/// The values that a function assigns or returns.
fn handed_on<'a>(program: &'a Program, definition: &Definition) -> impl Iterator<Item = ExprId> + use<'a> {
    let assigned = program.instructions_in(definition.root).filter_map(|id| match program[id].kind {
        InstructionKind::Assign { value, .. } => Some(value),
        _ => None,
    });
    assigned.chain(returned(program, definition))
}
