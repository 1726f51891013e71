//! What holds of a variable as a whole: who can change it, and whether it has a value yet.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Flow;
use crate::ir::*;

#[derive(Default)]
pub(super) struct KnownVariables {
    mentions: OnceCell<FxHashMap<VariableId, Vec<PlaceId>>>,
    contested: OnceCell<FxHashSet<VariableId>>,
    thread_locals: OnceCell<FxHashSet<VariableId>>,
    registers: RefCell<FxHashMap<RegionId, Rc<[VariableId]>>>,
}

impl Flow<'_> {
    /// The places that are the whole variable.
    pub fn mentions(&self, variable: VariableId) -> &[PlaceId] {
        let mentions = self.known.variables.mentions.get_or_init(|| {
            let mut mentions = FxHashMap::<_, Vec<_>>::default();
            for (id, place) in self.program.places.iter() {
                if let PlaceKind::Variable(variable) = place.kind {
                    mentions.entry(variable).or_default().push(id);
                }
            }
            mentions
        });
        mentions.get(&variable).map_or(&[], Vec::as_slice)
    }

    /// The static variables that have a value of their own in each thread.
    pub(super) fn thread_locals(&self) -> &FxHashSet<VariableId> {
        self.known.variables.thread_locals.get_or_init(|| self.program.thread_locals())
    }

    pub fn is_thread_local(&self, variable: VariableId) -> bool {
        self.thread_locals().contains(&variable)
    }

    /// A scalar that only its own function's assignments can change.
    pub fn is_register(&self, variable: VariableId) -> bool {
        let Variable { storage, address_taken, qualifiers, ty, .. } = &self.program[variable];
        let is_scalar = !matches!(self.program.types[*ty], Type::Array { .. } | Type::Record(_));
        matches!(storage, Storage::Automatic(_)) && !address_taken && !qualifiers.volatile && is_scalar
    }

    pub fn register(&self, place: PlaceId) -> Option<VariableId> {
        match self.program[place].kind {
            PlaceKind::Variable(variable) if self.is_register(variable) => Some(variable),
            _ => None,
        }
    }

    pub fn registers_written(&self, region: RegionId) -> Rc<[VariableId]> {
        let collect = || {
            let outputs = self.program.instructions_in(region).flat_map(|id| self.program[id].outputs());
            outputs.filter_map(|&place| self.register(place)).collect::<indexmap::IndexSet<_>>().into_iter().collect()
        };
        self.known.variables.registers.borrow_mut().entry(region).or_insert_with(collect).clone()
    }

    /// Whether a construct that other threads may run takes the variable from outside.
    pub fn is_contested(&self, variable: VariableId) -> bool {
        let program = self.program;
        self.known
            .variables
            .contested
            .get_or_init(|| program.definitions().flat_map(|it| program.contested_in(it.1.root)).collect())
            .contains(&variable)
    }

    /// Whether a static variable keeps its initial value.
    pub fn is_constant(&self, variable: VariableId) -> bool {
        let is_written = |function| self.function_effects(function).writes.overlaps(&self.variable_footprint(variable));
        self.program[variable].qualifiers.constant
            || self
                .program
                .main
                .is_some_and(|main| !is_written(main) && !self.program.constructors.iter().any(|&it| is_written(it)))
    }

    /// Whether a local variable has no value yet when `statement` starts: nothing before it names the variable, and
    /// no loop or jump leads back there.
    pub fn is_unset(&self, variable: VariableId, statement: RegionId) -> bool {
        let (program, parents) = (self.program, self.parents());
        let Some(definition) = program[parents.function(statement)].definition() else { return false };
        let start = program[statement].span.first;
        definition.locals.contains(&variable)
            && self.mentions(variable).iter().all(|&it| program[it].span.first >= start)
            && !self.may_repeat(statement)
    }

    /// Whether a register is sure to have a value when `statement` starts.
    pub fn is_set(&self, register: VariableId, statement: RegionId) -> bool {
        let (program, parents) = (self.program, self.parents());
        let is_set_before = |region: RegionId| match parents.parent(region).map(|parent| &program[parent].kind) {
            Some(RegionKind::Sequence(all)) => {
                all.iter().take_while(|&&it| it != region).any(|&it| self.sets(it, register))
            }
            Some(RegionKind::Loop(Loop { head: Some(head), body_first: false, .. })) => self.sets(*head, register),
            _ => false,
        };
        program[parents.function(statement)].definition().is_some_and(|it| it.parameters.contains(&register))
            || parents.ancestors(statement).any(is_set_before)
    }

    /// Whether a region that runs to its end has assigned a register.
    fn sets(&self, region: RegionId, register: VariableId) -> bool {
        let program = self.program;
        match &program[region].kind {
            RegionKind::Block(instructions) => {
                let assigning =
                    instructions.iter().filter(|&&id| !matches!(program[id].kind, InstructionKind::Declare { .. }));
                assigning.flat_map(|&id| program[id].outputs()).any(|&place| self.register(place) == Some(register))
            }
            RegionKind::Sequence(children) => children.iter().any(|&child| self.sets(child, register)),
            RegionKind::If { then, otherwise: Some(otherwise), .. } => {
                [then, otherwise].into_iter().all(|&arm| self.sets(arm, register) || self.fails(arm))
            }
            _ => false,
        }
    }
}
