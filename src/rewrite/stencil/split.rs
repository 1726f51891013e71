//! Splits one nest: a copy that runs over the interior, and a jump in the original that passes over it.

use super::lift::LiftedStatements;
use super::margins::MarginSearch;
use super::nest::{Margin, NO_MARGIN, NestLevel, levels};
use super::reorder::Reordering;
use super::team;
use crate::flow::sections::{FrameId, Separation, Tests};
use crate::flow::{Actions, News};
use crate::ir::*;
use crate::rewrite::scene::{FunctionEditor, HeldMemory, Items, MoveDirection, Scene};
use crate::rewrite::{Obstacle, Rule, Saving};
use crate::source::Edit;

/// How many statements, such as unpacking and boundary conditions, may lie between the wait and the nest.
const MOST_BETWEEN: usize = 24;
/// What it costs to enter an inner loop once more and to test its ends, in accesses.
const WALK_OPERATIONS: f64 = 16.0;
/// What it costs to start the threads of a team once more, in accesses.
const TEAM_OPERATIONS: f64 = 4000.0;

/// It also tells a later round that the loop below it is an interior already.
const INTERIOR_COMMENT: &str = "/* The interior needs no ghost cell, so it is computed while the messages travel. */";
/// Likewise for the rest of the loop.
const REST_COMMENT: &str = "/* done above */";

pub struct Split {
    frame: FrameId,
    /// The statement before which the interior runs.
    pub before: RegionId,
    /// Down to the last that has a margin.
    levels: Vec<NestLevel>,
    margins: Vec<Margin>,
    lifted: LiftedStatements,
    pub tests: Tests,
    /// The waits of the program's own that the interior passes.
    pub waits: Vec<usize>,
    pub may_send_much: bool,
}

/// `None` where nothing looks like a stencil.
pub type NoSplit = Option<Obstacle>;

/// Splits the first nest among `items` whose interior can run before all of them, while `pending` is held.
pub fn find(
    scene: &Scene,
    frame: FrameId,
    items: &Items,
    pending: &[HeldMemory],
    from: usize,
    separation: Separation,
) -> Result<Split, NoSplit> {
    let editor = scene.editor(frame).ok().filter(|editor| editor.allows_statement_before(items)).ok_or(None)?;
    let (mut pending, mut between) = (pending.to_vec(), Vec::new());
    // What the statements that are not lifted access.
    let (mut staying, mut lifted) = (Vec::new(), LiftedStatements::above(*items.first().ok_or(None)?));
    let (mut waits, mut may_send_much, mut offset, mut failure) = (Vec::new(), false, from, None);
    for (position, &item) in items.iter().enumerate().take(MOST_BETWEEN) {
        if is_part_of_split(&editor, item) {
            return Err(failure);
        }
        let crossed = scene.can_be_crossed(frame, item, offset);
        let (before, unlifted) = (items[0], LiftedStatements::above(items[0]));
        let nest = Nest {
            scene,
            editor: &editor,
            frame,
            before,
            pending: &pending,
            between: &between,
            lifted: &unlifted,
            separation,
        };
        let found = nest.split(item).map(|found| (found, false)).or_else(|reason| match lifted.statements.is_empty() {
            true => Err(reason),
            false => Nest { between: &staying, lifted: &lifted, ..nest }.split(item).map(|found| (found, true)),
        });
        match found {
            Ok(((levels, margins, tests), lifts)) => {
                let lifted = if lifts { lifted } else { unlifted };
                let split = Split { frame, before, levels, margins, lifted, tests, waits, may_send_much };
                let reason =
                    "the interior is so small that a second walk through the loop would cost more than it hides";
                let crossed = crossed.and_then(|offset| scene.can_be_crossed(frame, split.statement(), offset));
                let pays = (split.hidden_operations(scene) > 0.0).then_some(split);
                return Ok(
                    crossed.and(pays.ok_or_else(|| Obstacle::new(Rule::NoGain, reason, scene.program[item].span)))?
                );
            }
            Err(reason) => failure = failure.or(reason),
        }
        offset = crossed.map_err(|_| failure.clone())?;
        for index in scene.timeline.events_of(frame, item) {
            let event = &scene.timeline.events[index];
            let passes = event.is_full_wait()
                || event.actions().without(Actions::LOOP | Actions::FAIL.when(event.is_failing)) == Actions::NONE;
            if !passes
                || scene.leaves(event, frame, item)
                || scene.lets_pass(event, MoveDirection::Later(News::Nothing)).is_err()
            {
                return Err(failure);
            }
            // The interior must not run where the original would have stopped first.
            if event.actions().any(Actions::FAIL) && !scene.events(frame, item).iter().any(|it| it.is_full_wait()) {
                return Err(failure);
            }
            if event.is_full_wait() {
                let awaited = scene.awaited(index).map_err(Some)?;
                pending.extend(awaited.held);
                may_send_much |= awaited.may_send_much;
                waits.push(index);
            }
        }
        let accessed = scene.held_by_all(scene.events(frame, item), Rule::LoopDependence);
        let mut lift = |&next| lifted.add(scene, frame, [item, next], &[&pending[..], &staying].concat());
        if items.get(position + 1).and_then(&mut lift).is_none() {
            staying.extend_from_slice(&accessed);
        }
        between.extend(accessed);
    }
    Err(failure)
}

/// Whether an earlier round made a statement the interior or the rest. One split for an exchange is enough.
fn is_part_of_split(editor: &FunctionEditor, statement: RegionId) -> bool {
    let Some(bytes) = editor.statement(statement) else { return false };
    let has = |bytes, comment: &str| editor.comments(bytes).iter().any(|it| it == comment);
    let above = match team::directive(editor, statement) {
        Some(directive) => {
            editor.file.token_before(directive.start).map_or(0, |it| it.bytes.end).min(directive.start)..directive.start
        }
        None => editor.above_comments(bytes.start)..bytes.start,
    };
    has(above, INTERIOR_COMMENT) || has(bytes, REST_COMMENT)
}

struct Nest<'s> {
    scene: &'s Scene<'s>,
    editor: &'s FunctionEditor<'s>,
    frame: FrameId,
    before: RegionId,
    pending: &'s [HeldMemory],
    /// What the statements access that the interior moves above.
    between: &'s [HeldMemory],
    lifted: &'s LiftedStatements,
    separation: Separation<'s>,
}

impl Nest<'_> {
    /// Tries the outer levels first, since whole rows are cheaper to skip than parts of them.
    fn split(&self, opening: RegionId) -> Result<(Vec<NestLevel>, Vec<Margin>, Tests), NoSplit> {
        let scene = self.scene;
        let mut levels = levels(scene, self.editor, self.frame, opening);

        let (held, mut failure) = ([self.pending, self.between].concat(), None);
        for depth in 1..=levels.len() {
            let reordering = Reordering::new(scene, self.frame, &levels[..depth]);
            let scratch = reordering.scratch();
            let search = MarginSearch {
                scene,
                frame: self.frame,
                levels: &levels[..depth],
                held: &held,
                separation: self.separation,
                scratch: &scratch,
            };
            let (margins, mut tests) = match search.margins() {
                Ok(Some(found)) => found,
                Ok(None) => break,
                Err(_) => continue,
            };
            let legal =
                reordering.has_no_effects().and_then(|()| reordering.has_no_dependence(&scratch, self.separation));
            match legal
                .and_then(|more| self.can_be_copied(&levels[..depth], &margins, &reordering, &scratch).map(|()| more))
            {
                Ok(more) if margins[depth - 1] != NO_MARGIN => {
                    tests.extend(more);
                    drop(reordering);
                    levels.truncate(depth);
                    return Ok((levels, margins, tests));
                }
                Ok(_) => {}
                Err(obstacle) => failure = failure.or(Some(obstacle)),
            }
        }
        Err(failure)
    }

    fn can_be_copied(
        &self,
        levels: &[NestLevel],
        margins: &[Margin],
        reordering: &Reordering,
        scratch: &[VariableId],
    ) -> Result<(), Obstacle> {
        let (scene, program) = (self.scene, self.scene.program);
        let NestLevel { opening, statement, .. } = levels[0];
        let (span, deepest) = (program[statement].span, program[levels[levels.len() - 1].body].span);
        let bytes = levels[0].bytes(self.editor).ok_or_else(|| Obstacle::uneditable(span))?;
        let bytes = team::directive(self.editor, statement).map_or(bytes.start, |it| it.start)..bytes.end;
        let written = reordering.written();
        let first_in_body =
            program[levels[levels.len() - 1].body].children().first().map_or(deepest, |&it| program[it].span);
        let has_fixed_bounds = |level: &NestLevel| {
            level.operands.iter().all(|operand| !written.contains_key(operand))
                && scene.means_the_same(
                    &level.bounds(),
                    level.operands.clone(),
                    program[level.body].span,
                    first_in_body,
                )
        };
        if levels.iter().zip(margins).any(|(level, margin)| *margin != NO_MARGIN && !has_fixed_bounds(level)) {
            return Err(Obstacle::new(Rule::LoopShape, "the bounds of the loop change while it runs", span));
        }
        if !scene.can_be_duplicated(self.editor, statement, bytes.clone())
            || !self.lifted.keeps_meaning(scene, self.editor, [opening, statement], bytes)
        {
            return Err(Obstacle::new(Rule::LoopShape, "a copy of the loop would not name the same variables", span));
        }
        scene.rounds_alike(statement)?;
        let is_needed = |&&variable: &&VariableId| {
            self.lifted.uses(scene, variable)
                || (self.before != opening
                    && scene.context.flow.paths().is_read_before(variable, self.before, CfgNode::Enter(opening)))
        };
        match scratch.iter().find(is_needed) {
            Some(&variable) => Err(Obstacle::new(
                Rule::LoopDependence,
                format!(
                    "the loop overwrites `{}`, which is needed before it",
                    program[variable].name.as_deref().unwrap_or_default()
                ),
                span,
            )),
            None => Ok(()),
        }
    }
}

impl Split {
    pub fn statement(&self) -> RegionId {
        self.levels[0].statement
    }

    pub fn body(&self) -> RegionId {
        self.levels[0].body
    }

    pub fn can_poll(&self, scene: &Scene) -> bool {
        scene.pollable_body(self.frame, self.statement()).is_some()
    }

    /// The work of the interior, less that of walking the outer levels twice.
    fn hidden_operations(&self, scene: &Scene) -> f64 {
        let inner = |(level, margin): (&NestLevel, &Margin)| {
            let cells: i128 = margin.iter().map(|&width| level.iterations(width).as_constant().unwrap_or(1)).sum();
            (scene.likely_turns(level.turn) - cells as f64).max(0.0)
        };
        let (outer, deepest) = (&self.levels[..self.levels.len() - 1], &self.levels[self.levels.len() - 1]);
        let turns: f64 = self.levels.iter().zip(&self.margins).map(inner).product();
        let walks: f64 = outer.iter().map(|level| scene.likely_turns(level.turn)).product();
        let cost = if outer.is_empty() { 0.0 } else { walks * WALK_OPERATIONS };
        let hidden = turns * scene.operations(scene.timeline.events_of(self.frame, deepest.body)) - cost;
        match self.is_shared(scene) {
            // The rest could not jump over the interior, and would test each cell.
            true if outer.is_empty() && !scene.is_work(scene.events(self.frame, deepest.body)) => 0.0,
            true => hidden - TEAM_OPERATIONS,
            false => hidden,
        }
    }

    /// Whether threads share the turns of the outer level.
    fn is_shared(&self, scene: &Scene) -> bool {
        !scene.program[self.statement()].pragmas.is_empty()
    }

    /// `exchange` are the events that post the messages, as far as they are known.
    pub fn saving(&self, scene: &Scene, exchange: std::ops::Range<usize>) -> Saving {
        Saving::Hidden { operations: self.hidden_operations(scene), bytes: scene.message_bytes(exchange) }
    }

    pub fn describe(&self, scene: &Scene) -> String {
        let shrunk = self.levels.iter().zip(&self.margins).filter(|(_, margin)| **margin != NO_MARGIN);
        let indices: Vec<String> = shrunk
            .filter_map(|(level, _)| Some(format!("`{}`", scene.program[level.index].name.as_deref()?)))
            .collect();
        format!("the loop over {}", indices.join(" and "))
    }

    /// The interior and then `waits`, before the statements between, and the edits to the original.
    /// With a `flag`, the interior runs early only if that is set.
    pub fn edits(
        &self,
        scene: &Scene,
        flag: Option<&str>,
        poll: Option<&str>,
        waits: &[String],
    ) -> Result<(Vec<String>, Vec<Edit>), Obstacle> {
        let (editor, deepest) = (scene.editor(self.frame)?, &self.levels[self.levels.len() - 1]);
        let uneditable = || Obstacle::uneditable(scene.program[self.statement()].span);
        let bytes = self.levels[0].bytes(&editor).ok_or_else(uneditable)?;
        let pairs = || self.levels.iter().zip(self.margins.iter().copied());
        let entry_test = |at: usize| self.levels[at].entry_test.as_deref().filter(|_| self.margins[at] != NO_MARGIN);
        let mut changes = Vec::new();
        for (at, level) in self.levels.iter().enumerate().rev() {
            changes.extend(level.shrink(&editor, self.margins[at]));
            if let Some(test) = entry_test(at).filter(|_| at > 0) {
                let bytes = level.bytes(&editor).ok_or_else(uneditable)?;
                let guarded = editor.nested(&format!("if ({test})"), &[editor.lifted(bytes.clone(), &changes)]);
                changes = vec![editor.replace_by_lines(bytes, &[guarded])];
            }
        }
        if let Some(poll) = poll {
            changes.extend(editor.begin_body(self.levels[0].body, &[poll.to_owned()]).ok_or_else(uneditable)?);
        }
        let directive = team::directive(&editor, self.statement()).map(|it| editor.text(it).trim().to_owned());
        let interior: Vec<String> = directive.into_iter().chain([editor.lifted(bytes, &changes)]).collect();
        let lifted = || self.lifted.statements.iter().map(|(_, bytes)| bytes.clone());
        let mut lines: Vec<String> = lifted().map(|bytes| editor.lifted(bytes, &[])).collect();
        lines.push(INTERIOR_COMMENT.to_owned());
        let tests: Vec<&str> = flag.into_iter().chain(entry_test(0)).collect();
        match (&tests[..], scene.program[self.levels[0].opening].statement) {
            ([], Some(Statement::Declaration)) => lines.push(editor.braced(&interior)),
            ([], _) => lines.extend(interior),
            _ => lines.push(editor.nested(&format!("if ({})", tests.join(" && ")), &interior)),
        }
        lines.extend_from_slice(waits);
        let conditions: Vec<String> = flag
            .map(str::to_owned)
            .into_iter()
            .chain(pairs().flat_map(|(level, margin)| level.is_inside(margin)))
            .collect();
        let skip = match self.is_shared(scene) && self.levels.len() == 1 {
            true => "continue;".to_owned(),
            false => format!("{{ {} continue; }}", deepest.jump_to_end(self.margins[self.margins.len() - 1])),
        };
        let jump = format!("if ({}) {skip} {REST_COMMENT}", conditions.join(" && "));
        let jump = editor.begin_body(deepest.body, &[jump]).ok_or_else(uneditable)?;
        Ok((lines, lifted().map(|bytes| editor.remove(bytes)).chain(jump).collect()))
    }
}
