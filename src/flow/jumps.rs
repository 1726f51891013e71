//! The jumps that the region tree does not show: those that lead back, or into a loop.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::Flow;
use crate::ir::*;

/// Of one function.
#[derive(Default)]
pub struct IrregularJumps {
    /// The labels that a later `goto` leads back to.
    pub revisited: FxHashSet<LabelId>,
    /// Whether a `goto` or a `switch` leads into a loop from outside.
    pub enters_loop: bool,
}

impl IrregularJumps {
    pub fn of(program: &Program, parents: &Parents, definition: &Definition) -> IrregularJumps {
        let (mut passed, mut jumps) = (FxHashSet::default(), IrregularJumps::default());
        for region in program.regions_in(definition.root) {
            let targets = match &program[region].kind {
                RegionKind::Label(label) => {
                    passed.insert(*label);
                    continue;
                }
                RegionKind::Goto(label) => vec![*label],
                RegionKind::Switch { cases, default, .. } => {
                    cases.iter().map(|case| case.label).chain(*default).collect()
                }
                _ => continue,
            };
            for label in targets {
                jumps.revisited.extend(passed.get(&label));
                let is_loop = |&outer: &RegionId| matches!(program[outer].kind, RegionKind::Loop(_));
                let around = parents.ancestors(parents.label(label)).find(is_loop);
                jumps.enters_loop |=
                    around.is_some_and(|around| !parents.ancestors(region).any(|outer| outer == around));
            }
        }
        jumps
    }

    pub fn is_empty(&self) -> bool {
        self.revisited.is_empty() && !self.enters_loop
    }
}

impl Flow<'_> {
    pub fn irregular_jumps(&self, function: FunctionId) -> Rc<IrregularJumps> {
        let find =
            || self.program[function].definition().map(|it| IrregularJumps::of(self.program, self.parents(), it));
        self.known.jumps.borrow_mut().entry(function).or_insert_with(|| Rc::new(find().unwrap_or_default())).clone()
    }

    /// Whether a later `goto` leads back to a label.
    pub fn is_revisited(&self, label: LabelId) -> bool {
        self.irregular_jumps(self.parents().function(self.parents().label(label))).revisited.contains(&label)
    }

    /// Whether one call of its function may run a statement more than once.
    pub fn may_repeat(&self, statement: RegionId) -> bool {
        let (paths, parents) = (self.paths(), self.parents());
        parents.ancestors(statement).skip(1).any(|outer| paths.as_loop(outer).is_some())
            || !self.irregular_jumps(parents.function(statement)).revisited.is_empty()
    }
}
