//! Exchanges in neighbouring statements of one block.

use std::rc::Rc;

use super::gather::{Gathered, Gatherer};
use super::step::{Step, communicates, under_guards};
use crate::flow::Actions;
use crate::flow::sections::{ROOT, simplified};
use crate::ir::*;
use crate::rewrite::scene::{FunctionEditor, LONGEST_WINDOW, Posts, Rearrangement, ScanPolicy, Scene};
use crate::rewrite::{Obstacle, Rule, Saving};
use crate::source::Edit;

/// An exchange has at most this many steps, with all that packs and unpacks.
const MOST_STEPS: usize = 96;

/// Exchanges that can travel together, and the run-time test that this needs.
struct Sequence {
    gathered: Gathered,
    condition: Option<String>,
}

/// Posts the messages that follow a blocking call, or a wait, before that is completed. `Err(None)` if none follows.
pub fn plan(scene: &Scene, index: usize) -> Result<Rearrangement, Option<Obstacle>> {
    let (event, editor) = (&scene.timeline.events[index], scene.editor(ROOT)?);
    let (mut found, mut failure) = (Vec::<Sequence>::new(), None);
    // One wait that is saved once is not worth a diff.
    for statement in scene.statements_around(event).into_iter().filter(|&it| scene.context.flow.paths().may_repeat(it))
    {
        let Some(block) = editor.block_around(statement) else { continue };
        let later = &scene.timeline.events[index + 1..scene.timeline.events_of(ROOT, block).end.max(index + 1)];
        let sends = |it: &&_| communicates(it) && !it.actions().any(Actions::COMPLETION | Actions::COLLECTIVE);
        if later.iter().take(LONGEST_WINDOW).find(sends).is_none() {
            continue;
        }
        let has_large_sends = later
            .iter()
            .take(LONGEST_WINDOW)
            .chain([event])
            .any(|it| it.mpi().is_some_and(|call| call.may_send_much()));
        for posts_sends in [true, false].into_iter().filter(|&posts| posts || has_large_sends) {
            for allows_tests in [false, true] {
                let policy = ScanPolicy { posts_sends, allows_tests, ..ScanPolicy::default() };
                let (sequence, obstacle) = gather(scene, &editor, index, statement, block, policy);
                found.extend(sequence);
                let is_in_use = obstacle.as_ref().is_some_and(|it| it.rule == Rule::BufferInUse);
                failure = failure.or(obstacle);
                if !is_in_use && found.last().is_none_or(|it| it.gathered.deferred.is_empty()) {
                    break;
                }
            }
        }
    }
    found.sort_by_key(|it| std::cmp::Reverse(it.gathered.saved_waits));
    for sequence in &found {
        match sequence.write(scene, &editor) {
            Ok(plan) => return Ok(plan),
            Err(obstacle) => failure = Some(obstacle),
        }
    }
    Err(failure)
}

/// The longest sequence that pays, and what ended the search.
fn gather(
    scene: &Scene,
    editor: &FunctionEditor,
    index: usize,
    statement: RegionId,
    block: RegionId,
    policy: ScanPolicy,
) -> (Option<Sequence>, Option<Obstacle>) {
    let Some(items) = editor.items_from(first_statement(scene, editor, index, statement, block)) else {
        return (None, None);
    };
    let (gatherer, mut done) = (Gatherer::new(scene, items[0], block, policy, false), 0);
    let (mut next, mut best) = (gatherer.start(items[0]), None::<Sequence>);
    for _ in 0..MOST_STEPS {
        let Some(gathered) =
            next.as_ref().ok().filter(|it| done < items.len() && it.window.events.len() < LONGEST_WINDOW)
        else {
            break;
        };
        let step = Rc::new(Step::new(scene, &items[done..], None));
        (done, next) = (done + step.statements.len(), gatherer.add(gathered, &step));
        let posts = scene.timeline.events[step.events.clone()]
            .iter()
            .any(|it| it.actions().any(Actions::SEND | Actions::RECEIVE));
        if let Some(sequence) = next.as_ref().ok().filter(|_| posts).and_then(|it| Sequence::new(scene, &gatherer, it))
        {
            let is_better = |best: &Sequence| {
                sequence.gathered.saved_waits > best.gathered.saved_waits || sequence.condition == best.condition
            };
            if best.as_ref().is_none_or(is_better) {
                best = Some(sequence);
            }
        }
    }
    (best, next.err())
}

/// That of a call, or that of the first post whose request a wait gives up.
fn first_statement(
    scene: &Scene,
    editor: &FunctionEditor,
    index: usize,
    statement: RegionId,
    block: RegionId,
) -> RegionId {
    let events = scene.timeline.events_of(ROOT, statement);
    let gatherer = Gatherer::new(scene, statement, block, ScanPolicy::default(), false);
    let mut waits = (index..scene.timeline.events_of(ROOT, block).end)
        .take(LONGEST_WINDOW)
        .filter(|&it| scene.timeline.events[it].is_full_wait());
    // The waits that follow it directly belong to the same exchange.
    let is_near = |&wait: &usize| {
        !scene.timeline.events[events.end.min(wait)..wait]
            .iter()
            .any(|it| it.actions().any(Actions::SEND | Actions::RECEIVE))
    };
    let taken = waits.by_ref().take_while(is_near).filter(|&it| gatherer.must_take(it));
    let earliest = taken.filter_map(|it| Some(scene.take_wait(it, block).ok()?.first_event())).min();
    let holder = |post: usize| {
        let mut around = scene.parents().ancestors(scene.region_in(&scene.timeline.events[post], ROOT)?);
        around.find(|&it| scene.parents().parent(it) == Some(block) && editor.statement(it).is_some())
    };
    earliest.filter(|&post| post < events.start).and_then(holder).unwrap_or(statement)
}

impl Sequence {
    fn new(scene: &Scene, gatherer: &Gatherer, gathered: &Gathered) -> Option<Sequence> {
        let window = &gathered.window;
        // One wait cannot fill in a status beside requests that it only took over, nor fall back for those.
        let is_writable = (window.taken.is_empty() || (!window.has_used_status() && gathered.tests.is_empty()))
            && (gathered.tests.is_empty() || !window.has_used_status());
        if gathered.saved_waits == 0 || !gathered.idle_work.is_empty() || !is_writable {
            return None;
        }
        let tests = simplified(&scene.timeline.symbols, &[window.tests.clone(), gathered.tests.clone()].concat());
        let condition = match tests.is_empty() {
            true => None,
            false => Some(gatherer.scan.names.as_ref()?.condition(&tests)?),
        };
        let mut gathered = gathered.clone();
        let is_conditional = !gathered.tests.is_empty();
        gathered.window.members.iter_mut().for_each(|member| member.is_conditional |= is_conditional);
        Some(Sequence { gathered, condition })
    }

    fn write(&self, scene: &Scene, editor: &FunctionEditor) -> Result<Rearrangement, Obstacle> {
        let Gathered { window, deferred, saved_waits, .. } = &self.gathered;
        let last = window.last.unwrap_or(window.first);
        let (place, uneditable) = (scene.place_after(last), || Obstacle::uneditable(scene.program[last].span));
        let mut posts = Posts::new(scene, window)?;
        posts.drops_statuses = true;
        let mut locals = posts.locals(self.condition.clone());
        locals.extend(posts.names.helpers(posts.count, false, posts.waits_for_all_somewhere(place)));
        let (mut edits, variants) = posts.all_posts()?;
        let mut lines = if posts.count > 0 { posts.waits(place)? } else { Vec::new() };
        lines.extend(self.move_deferred(scene, editor, &posts.names.flag, place, &mut edits)?);
        let can_follow = editor.allows_statement_before(&editor.items_after(last));
        edits.extend(editor.after(last, &lines).filter(|_| can_follow).ok_or_else(uneditable)?);
        edits.splice(0..0, editor.declare(window.first, &locals, &[]).ok_or_else(uneditable)?);
        edits.extend(scene.retire(editor, &posts.displaced_variables(ROOT), &edits)?);
        let moved = deferred.iter().flat_map(|it| it.step.events.clone()).map(|it| &scene.timeline.events[it]);
        let mut sites = window.sites(scene);
        sites.extend(moved.filter(|it| it.is_full_wait()).filter_map(|it| it.instruction));
        let proviso = if self.condition.is_some() { ", under a run-time test" } else { "" };
        let title = format!("let {} exchanges travel together{proviso}", saved_waits + 1);
        let saving = Saving::Waits { count: *saved_waits as f64, bytes: scene.message_bytes(window.events.clone()) };
        Ok(Rearrangement::new(scene, title, sites, window.events.clone(), edits, &locals, variants).saving(saving))
    }

    /// Takes the deferred steps out, and gives them as lines for `place`. With tests, they also stay for when those fail.
    fn move_deferred(
        &self,
        scene: &Scene,
        editor: &FunctionEditor,
        flag: &str,
        place: Span,
        edits: &mut Vec<Edit>,
    ) -> Result<Vec<String>, Obstacle> {
        let (is_conditional, mut pieces) = (!self.gathered.tests.is_empty(), Vec::new());
        for step in self.gathered.deferred.iter().map(|it| &it.step) {
            let (lines, ranges) = (step.lines(editor, edits)?, step.bytes(editor)?);
            let guard = step.guard.iter().map(|it| (it.condition.clone(), it.branch));
            for (text, statement) in
                ranges.iter().map(|it| editor.text(it.clone())).zip(step.statements.clone()).chain(guard)
            {
                let variables = match step.statements.contains(&statement) {
                    true => scene.variables(statement),
                    false => scene.program[statement]
                        .expr()
                        .into_iter()
                        .flat_map(|it| scene.program.variables_in(it))
                        .collect(),
                };
                if !scene.means_the_same(&text, variables, scene.program[statement].span, place) {
                    let reason = "a name in the statement would mean something else after the wait";
                    return Err(Obstacle::new(Rule::BufferInUse, reason, step.span(scene)));
                }
            }
            for (&statement, bytes) in step.statements.iter().zip(ranges) {
                edits.retain(|it| it.bytes.end <= bytes.start || bytes.end <= it.bytes.start);
                edits.push(match is_conditional {
                    true => keep_for_fallback(scene, editor, statement, flag)?,
                    false => editor.remove(bytes),
                });
            }
            pieces.push((step.guard.as_ref(), lines));
        }
        let lines = under_guards(editor, &pieces);
        Ok(if is_conditional { vec![editor.nested(&format!("if ({flag})"), &lines)] } else { lines })
    }
}

fn keep_for_fallback(
    scene: &Scene,
    editor: &FunctionEditor,
    statement: RegionId,
    flag: &str,
) -> Result<Edit, Obstacle> {
    let bytes = editor.statement(statement).filter(|it| scene.can_be_duplicated(editor, statement, it.clone()));
    let bytes = bytes.ok_or_else(|| Obstacle::uneditable(scene.program[statement].span))?;
    scene.rounds_alike(statement)?;
    let guarded = editor.nested(&format!("if (!{flag})"), &[editor.lifted(bytes.clone(), &[])]);
    Ok(editor.replace_by_lines(bytes, &[guarded]))
}
