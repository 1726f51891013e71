//! Statements such as `changed = 0;` that stand between the wait and the nest, and move up with the interior.

use std::ops::Range;

use crate::flow::sections::{EventKind, FrameId};
use crate::ir::*;
use crate::rewrite::scene::{FunctionEditor, HeldMemory, Scene};
use crate::source::words;

pub struct LiftedStatements {
    /// The statement that they move above.
    target: RegionId,
    pub statements: Vec<(RegionId, Range<usize>)>,
    /// The names that they declare.
    names: Vec<String>,
}

impl LiftedStatements {
    pub fn above(target: RegionId) -> LiftedStatements {
        LiftedStatements { target, statements: Vec::new(), names: Vec::new() }
    }

    /// Takes a statement that only stores values and leaves `held` alone. `next` is the statement after it.
    pub fn add(
        &mut self,
        scene: &Scene,
        frame: FrameId,
        [item, next]: [RegionId; 2],
        held: &[HeldMemory],
    ) -> Option<()> {
        let (program, loaded, editor) = (scene.program, scene.context.loaded, scene.editor(frame).ok()?);
        let is_simple = matches!(program[item].statement, Some(Statement::Declaration | Statement::Expression))
            && program[item].pragmas.is_empty()
            && program.calls_in(item).next().is_none();
        let is_free = scene
            .events(frame, item)
            .iter()
            .all(|event| matches!(event.kind, EventKind::Access(..)) && scene.leaves_alone(event, held).is_ok());
        let bytes = editor.statement(item).filter(|_| is_simple && is_free && item != self.target)?;
        let meaning = |name: &str, place: RegionId| loaded.meaning(name, program[place].span);
        let declared: Vec<&str> = words::names(&editor.file.text, bytes.clone())
            .filter(|name| meaning(name, item) != meaning(name, next))
            .collect();
        let mut passed = words::names(&editor.file.text, editor.statement(self.target)?.start..bytes.start);
        let hides_nothing = declared.iter().all(|name| meaning(name, self.target).is_none())
            && !passed.any(|name| declared.contains(&name));
        (hides_nothing && self.keeps_meaning(scene, &editor, [item; 2], bytes.clone())).then_some(())?;
        self.names.extend(declared.into_iter().map(str::to_owned));
        self.statements.push((item, bytes));
        Some(())
    }

    /// Whether a statement, or two in a row, mean the same when they stand just after those that were taken.
    pub fn keeps_meaning(
        &self,
        scene: &Scene,
        editor: &FunctionEditor,
        [first, last]: [RegionId; 2],
        bytes: Range<usize>,
    ) -> bool {
        let program = scene.program;
        let is_older = |name: &str| self.names.iter().all(|declared| declared != name);
        let names: Vec<&str> = words::names(&editor.file.text, bytes).filter(|name| is_older(name)).collect();
        let variables = [first, last].into_iter().flat_map(|it| scene.variables(it));
        let variables = variables.filter(|&it| program[it].name.as_deref().is_none_or(is_older));
        let span = Span { last: program[last].span.last, ..program[first].span };
        scene.means_the_same(&names.join(" "), variables, span, program[self.target].span)
    }

    pub fn uses(&self, scene: &Scene, variable: VariableId) -> bool {
        self.statements.iter().any(|(statement, _)| scene.variables(*statement).contains(&variable))
    }
}
