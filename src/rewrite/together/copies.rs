//! The text of further loops that go through the same turns as a loop of exchanges.

use std::ops::Range;
use std::rc::Rc;

use super::replay::Replay;
use super::step::{Step, StepGuard, under_guards};
use super::turns::Turns;
use crate::flow::sections::ROOT;
use crate::ir::*;
use crate::rewrite::scene::{FunctionEditor, Scene};
use crate::rewrite::{Obstacle, Rule};
use crate::source::{Edit, words};

/// Lines for the place of the step that holds an event.
pub type PlacedLines = (usize, Vec<String>);

pub struct LoopCopier<'c> {
    scene: &'c Scene<'c>,
    editor: &'c FunctionEditor<'c>,
    turns: &'c Turns<'c>,
    /// The clauses of a `for`, or only the condition of a `while`.
    pub start: String,
    pub condition: String,
    pub advance: String,
    /// All that follows the closing parenthesis.
    body: Range<usize>,
}

impl<'c> LoopCopier<'c> {
    pub fn new(scene: &'c Scene<'c>, editor: &'c FunctionEditor<'c>, turns: &'c Turns<'c>) -> Option<LoopCopier<'c>> {
        let (text, bytes) = (&editor.file.text, editor.statement(turns.repeated.statement)?);
        let list = words::list(text, bytes.clone(), b';')
            .filter(|it| editor.file.directives(bytes.start..it.close).is_empty())?;
        let pieces: Vec<String> = list.pieces.iter().map(|it| editor.text(it.clone())).collect();
        let [start, condition, advance] = match (words::names(text, bytes.clone()).next()?, &pieces[..]) {
            ("for", [start, condition, advance]) => [start, condition, advance].map(String::clone),
            ("while", [condition]) => [String::new(), condition.clone(), String::new()],
            _ => return None,
        };
        Some(LoopCopier { scene, editor, turns, start, condition, advance, body: list.close + 1..bytes.end })
    }

    fn uneditable(&self) -> Obstacle {
        Obstacle::uneditable(self.scene.program[self.turns.repeated.statement].span)
    }

    /// The head of a loop that starts and ends as the original does.
    pub fn head(&self, advance: &str) -> String {
        match (self.start.is_empty(), advance.is_empty()) {
            (true, true) => format!("while ({})", self.condition),
            (_, true) => format!("for ({}; {};)", self.start, self.condition),
            _ => format!("for ({}; {}; {advance})", self.start, self.condition),
        }
    }

    /// The registers that the first clause sets, if it can run twice: it reads nothing that it or the loop changes.
    pub fn restarted(&self) -> Option<Vec<VariableId>> {
        let (program, flow, repeated) = (self.scene.program, &self.scene.context.flow, self.turns.repeated);
        let clause = program[repeated.statement].children().into_iter().take_while(|&it| it != repeated.region);
        let mut set = Vec::new();
        for instruction in
            clause.filter(|_| repeated.statement != repeated.region).flat_map(|it| program.instructions_in(it))
        {
            match program[instruction].kind {
                InstructionKind::Declare { bytes: None, .. } => {}
                InstructionKind::Assign { place, value } if flow.paths().is_invariant(value, repeated.statement) => {
                    set.push(flow.register(place)?)
                }
                _ => return None,
            }
        }
        Some(set)
    }

    /// Whether a copy of the head goes through the same turns again, after the loop has ended.
    pub fn can_start_again(&self, replay: &Replay) -> bool {
        let (program, paths, repeated) = (self.scene.program, self.scene.context.flow.paths(), self.turns.repeated);
        let is_repeated = |place: PlaceId| {
            paths.as_variable(place).is_some_and(|it| replay.carried.contains(&it))
                || !program.instructions_in(repeated.region).any(|it| paths.may_write(it, place))
        };
        let is_all = |set: Vec<VariableId>| {
            replay.carried.iter().all(|it| set.contains(it)) && set.iter().all(|it| replay.carried.contains(it))
        };
        self.restarted().is_some_and(is_all)
            && repeated.parts.condition.is_some_and(|it| program.loads(it).all(is_repeated))
    }

    /// The declarations that keep the values of some integers, and the assignments that put those back.
    pub fn saved(&self, variables: &[VariableId]) -> Result<[Vec<String>; 2], Obstacle> {
        let (program, mut lines) = (self.scene.program, [Vec::new(), Vec::new()]);
        for &variable in variables {
            let copy = self.editor.new_name("first", &self.scene.given_names);
            let is_integer = matches!(program.types[program[variable].ty], Type::Int { .. });
            let declaration = program.types.c_declaration(program[variable].ty, &copy).filter(|_| is_integer);
            let Some((declaration, name)) = declaration.zip(program[variable].name.as_deref()) else {
                let reason = "a second loop would have to start again from a value that is no integer";
                return Err(Obstacle::new(Rule::LoopShape, reason, program[variable].span));
            };
            lines[0].push(format!("{declaration} = {name};"));
            lines[1].push(format!("{name} = {copy};"));
        }
        Ok(lines)
    }

    /// The variables that these steps declare for the later ones.
    fn declared_by(&self, steps: &[Rc<Step>]) -> Vec<VariableId> {
        let (program, statements) = (self.scene.program, steps.iter().flat_map(|it| &it.statements));
        let declarations = statements.filter(|&&it| program[it].statement == Some(Statement::Declaration));
        declarations.flat_map(|&it| program.declared_in(it)).collect()
    }

    /// The original's body with some edits, and without the deferred steps.
    pub fn posting_body(&self, mut edits: Vec<Edit>) -> Result<String, Obstacle> {
        let (editor, gathered) = (self.editor, &self.turns.gathered);
        for deferred in &gathered.deferred {
            for bytes in deferred.step.bytes(editor)? {
                edits.retain(|it| it.bytes.end <= bytes.start || bytes.end <= it.bytes.start);
                edits.push(editor.remove(bytes));
            }
        }
        let requests = gathered.window.taken.iter().flat_map(|it| it.variables.clone());
        let local = self.scene.program.declared_in(self.turns.repeated.parts.body);
        let variables: Vec<VariableId> =
            requests.filter(|it| local.contains(it)).chain(self.declared_by(&gathered.ahead)).collect();
        edits.extend(self.scene.retire(editor, &variables, &edits)?);
        if edits.iter().any(|it| it.bytes.start < self.body.start || it.bytes.end > self.body.end) {
            return Err(self.uneditable());
        }
        let start = editor.statement(self.turns.repeated.statement).map_or(0, |it| it.start);
        Ok(editor.detached(&editor.edited(self.body.clone(), &edits), start))
    }

    /// The steps of a replay in their order, with `added` among them. `wait` goes before the first that is not repeated.
    pub fn body(
        &self,
        replay: &Replay,
        added: Vec<PlacedLines>,
        wait: Option<String>,
    ) -> Result<Vec<String>, Obstacle> {
        let (scene, editor, gathered) = (self.scene, self.editor, &self.turns.gathered);
        let taken = gathered.window.taken.iter().filter(|it| it.frame == ROOT);
        let mut edits: Vec<Edit> = taken.flat_map(|it| it.removal.clone()).collect();
        let is_absent = |step: &&Rc<Step>| !replay.steps.iter().chain(&replay.deferred).any(|it| Rc::ptr_eq(it, step));
        let absent = gathered.ahead.iter().chain(gathered.deferred.iter().map(|it| &it.step)).filter(is_absent);
        let removed =
            absent.flat_map(|it| &it.statements).filter_map(|&it| Some(editor.replace(editor.statement(it)?, "")));
        let written = added.iter().map(|(_, lines)| editor.replace(0..0, &lines.join(" ")));
        let changes: Vec<Edit> = removed.chain(written).chain(edits.clone()).collect();
        let unused = scene.unused(editor, &self.declared_by(&replay.steps), &changes);
        edits.extend(unused.removals);
        let first_use = added.iter().map(|it| it.0).chain(replay.deferred.iter().map(|it| it.events.start)).min();
        let guard_at = |event: usize| gathered.ahead.iter().find(|it| it.events.contains(&event))?.guard.as_ref();
        let mut pieces: Vec<(usize, Option<&StepGuard>, Vec<String>)> =
            added.into_iter().map(|(event, lines)| (event, guard_at(event), lines)).collect();
        for step in replay.steps.iter().chain(&replay.deferred) {
            let can_be_copied =
                |&it: &RegionId| editor.statement(it).is_some_and(|bytes| scene.can_be_duplicated(editor, it, bytes));
            if !step.statements.iter().all(can_be_copied) {
                return Err(self.uneditable());
            }
            pieces.push((step.events.start, step.guard.as_ref(), step.lines(editor, &edits)?));
        }
        pieces.sort_by_key(|it| it.0);
        // The statements of one guard stay together, since they may share declarations.
        let at = pieces.iter().position(|it| Some(it.0) == first_use).unwrap_or(pieces.len());
        let guard = pieces.get(at).and_then(|it| it.1);
        let at = pieces.iter().position(|it| guard.is_some() && it.1 == guard).unwrap_or(at);
        pieces.splice(at..at, wait.map(|wait| (0, None, vec![wait])));
        for variable in unused.staying {
            let step =
                replay.steps.iter().find(|step| self.declared_by(std::slice::from_ref(step)).contains(&variable));
            let guard = step.and_then(|step| step.guard.as_ref());
            let last = pieces.iter().rposition(|it| guard.is_none() || it.1 == guard).map_or(0, |it| it + 1);
            let name = scene.program[variable].name.as_deref().unwrap_or_default();
            pieces.insert(last, (0, guard, vec![format!("(void){name};")]));
        }
        Ok(under_guards(editor, &pieces.into_iter().map(|it| (it.1, it.2)).collect::<Vec<_>>()))
    }
}
