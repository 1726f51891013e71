//! The statements that move as one.

use std::ops::Range;
use std::rc::Rc;

use crate::flow::Actions;
use crate::flow::sections::{ROOT, SectionEvent, Separation, Tests};
use crate::ir::*;
use crate::rewrite::scene::{FunctionEditor, HeldMemory, Holdings, Scene};
use crate::rewrite::{Obstacle, Rule};
use crate::source::Edit;

/// So many assignments may lead up to the statement that uses them.
const MOST_PRELUDE: usize = 3;

pub fn communicates(event: &SectionEvent) -> bool {
    event.actions().any(Actions::SEND | Actions::RECEIVE | Actions::COMPLETION | Actions::COLLECTIVE)
}

/// The `if` whose first arm holds a step.
#[derive(Clone, PartialEq)]
pub struct StepGuard {
    pub branch: RegionId,
    pub condition: String,
    /// Those of the condition.
    pub events: Range<usize>,
}

/// A statement, with the assignments before it that serve it alone, as `k = 0;` serves a loop that packs.
pub struct Step {
    pub statements: Vec<RegionId>,
    pub guard: Option<StepGuard>,
    /// Its own, without those of the guard.
    pub events: Range<usize>,
    /// The registers that it writes, and whose values neither come from other code nor go to it.
    pub scratch: Vec<VariableId>,
}

impl Step {
    /// The step that starts with the first of these statements.
    pub fn new(scene: &Scene, items: &[RegionId], guard: Option<StepGuard>) -> Step {
        let (program, flow, paths) = (scene.program, &scene.context.flow, scene.context.flow.paths());
        let sets_register = |id: InstructionId| matches!(program[id].kind, InstructionKind::Assign { place, .. } if flow.register(place).is_some());
        let is_prelude = |&&item: &&RegionId| {
            program[item].statement == Some(Statement::Expression) && program.instructions_in(item).all(sets_register)
        };
        let written = |items: &[RegionId]| -> Vec<VariableId> {
            items
                .iter()
                .flat_map(|&it| flow.registers_written(it).to_vec())
                .filter(|&it| program[it].name.is_some())
                .collect()
        };
        let prelude = items.iter().take(MOST_PRELUDE).take_while(is_prelude).count();
        let is_served = |&user: &RegionId| {
            prelude > 0
                && program[user].statement != Some(Statement::Declaration)
                && !scene.events(ROOT, user).iter().any(communicates)
                && paths.escapes(user).next().is_none()
                && written(&items[..prelude]).into_iter().all(|it| !paths.is_live(it, CfgNode::Leave(user)))
        };
        let statements = items[..=if items.get(prelude).is_some_and(is_served) { prelude } else { 0 }].to_vec();
        let ends = [CfgNode::Enter(statements[0]), CfgNode::Leave(statements[statements.len() - 1])];
        let has_one_exit = statements.iter().all(|&it| paths.escapes(it).next().is_none());
        let is_scratch = |&variable: &VariableId| has_one_exit && ends.iter().all(|&end| !paths.is_live(variable, end));
        let each = statements.iter().map(|&it| scene.timeline.events_of(ROOT, it)).filter(|events| !events.is_empty());
        let events = each.reduce(|first, next| first.start..next.end).unwrap_or_default();
        Step { scratch: written(&statements).into_iter().filter(is_scratch).collect(), statements, guard, events }
    }

    /// The numbers of its events and of its guard's.
    pub fn all_events(&self) -> impl Iterator<Item = usize> + use<> {
        self.guard.as_ref().map_or(0..0, |guard| guard.events.clone()).chain(self.events.clone())
    }

    pub fn communicates(&self, scene: &Scene) -> bool {
        scene.timeline.events[self.events.clone()].iter().any(communicates)
    }

    pub fn span(&self, scene: &Scene) -> Span {
        scene.program[self.statements[self.statements.len() - 1]].span
    }

    /// The variables that it or its guard names.
    pub fn variables(&self, scene: &Scene) -> Vec<VariableId> {
        let condition = self.guard.iter().filter_map(|guard| scene.program[guard.branch].expr());
        let own = self.statements.iter().flat_map(|&it| scene.variables(it));
        own.chain(condition.flat_map(|it| scene.program.variables_in(it))).collect()
    }

    /// The bytes of each statement, with the comments that stand directly over it.
    pub fn bytes(&self, editor: &FunctionEditor) -> Result<Vec<Range<usize>>, Obstacle> {
        let bytes = |&statement: &RegionId| {
            let own = editor.statement(statement).filter(|own| !editor.file.follows_pragma(own.start));
            let own = own.ok_or_else(|| Obstacle::uneditable(editor.context.program[statement].span))?;
            Ok(editor.above_comments(own.start)..editor.after_comments(own.end))
        };
        self.statements.iter().map(bytes).collect()
    }

    /// Its statements as lines for another place, with those of the edits that lie in them. One that they remove is left out.
    pub fn lines(&self, editor: &FunctionEditor, edits: &[Edit]) -> Result<Vec<String>, Obstacle> {
        let mut lines = Vec::new();
        for bytes in self.bytes(editor)? {
            let touching = edits.iter().filter(|it| it.bytes.start < bytes.end && bytes.start < it.bytes.end);
            let clipped =
                |it: &Edit| Edit { bytes: it.bytes.start.max(bytes.start)..it.bytes.end.min(bytes.end), ..it.clone() };
            let text = editor.lifted(bytes.clone(), &touching.map(clipped).collect::<Vec<_>>());
            lines.extend(Some(text.trim().to_owned()).filter(|text| !text.is_empty()));
        }
        Ok(lines)
    }
}

/// Lines, each run of them under its guard.
pub fn under_guards(editor: &FunctionEditor, pieces: &[(Option<&StepGuard>, Vec<String>)]) -> Vec<String> {
    let guarded = |run: &[(Option<&StepGuard>, Vec<String>)]| {
        let lines: Vec<String> = run.iter().flat_map(|(_, lines)| lines.clone()).collect();
        match run[0].0.filter(|_| !lines.is_empty()) {
            Some(guard) => vec![editor.nested(&format!("if ({})", guard.condition), &lines)],
            None => lines,
        }
    };
    pieces.chunk_by(|one, next| one.0 == next.0).flat_map(guarded).collect()
}

/// A step that runs after the wait, with all that it accesses.
pub struct DeferredStep {
    pub step: Rc<Step>,
    pub accessed: Holdings,
}

impl DeferredStep {
    /// A wait that `is_taken` is no longer a part of it.
    pub fn new(scene: &Scene, step: Rc<Step>, is_taken: &dyn Fn(usize) -> bool) -> DeferredStep {
        let (mut accessed, events) = (Holdings::default(), &scene.timeline.events);
        let waits: Vec<Span> = step.events.clone().filter(|&it| is_taken(it)).map(|it| events[it].span).collect();
        let stays = |&index: &usize| {
            let own = events[index].span;
            events[index].frame != ROOT || !waits.iter().any(|it| it.first <= own.first && own.last <= it.last)
        };
        let each =
            step.all_events().filter(stays).flat_map(|it| scene.held_by_all(&events[it..=it], Rule::BufferInUse));
        accessed.add(None, each.collect());
        DeferredStep { step, accessed }
    }

    /// Those of its accesses that an event may meet, if that belongs to a step with these registers as its scratch.
    pub fn concerned_by<'d>(
        &'d self,
        scene: &'d Scene,
        event: &SectionEvent,
        scratch: &'d [VariableId],
    ) -> impl Iterator<Item = &'d HeldMemory> {
        let is_shared_scratch =
            move |variable: VariableId| self.step.scratch.contains(&variable) && scratch.contains(&variable);
        let all = self.accessed.concerned_by(event).iter().map(|(_, held)| held);
        all.filter(move |held| !scene.timeline.variable_of(&held.access.section).is_some_and(is_shared_scratch))
    }

    /// The tests under which an event can run before it.
    pub fn lets_pass(
        &self,
        scene: &Scene,
        event: &SectionEvent,
        scratch: &[VariableId],
        separation: Separation,
    ) -> Result<Tests, Obstacle> {
        let each = self.concerned_by(scene, event, scratch).map(|held| scene.spares(held, event, &[], separation));
        Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
    }
}
