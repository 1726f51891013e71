//! Stencil splitting: post the exchange, compute the iterations that touch no ghost cell, wait, compute the rest.
//!
//! The original loop stays where it is and jumps over the interior, so each iteration runs exactly once whatever
//! the bounds. What cannot be proved goes into one flag, without which everything runs in its original order.

mod bound;
mod clauses;
mod lift;
mod margins;
mod nest;
mod reorder;
mod split;
mod team;
#[cfg(test)]
mod tests;

use std::cell::Cell;

use rustc_hash::FxHashMap;

use super::scene::{
    GivenNames, HeldMemory, Items, MOST_EARLY_WAITS, NewLocal, PendingWindow, Posts, Rearrangement, RequestNames, Scan,
    ScanPolicy, Scene, Variant,
};
use crate::flow::sections::{FrameId, Names, ROOT, SectionSymbol, Tests, simplified};
use crate::ir::{InstructionId, RegionId};
use crate::rewrite::{Obstacle, Rule};
use split::{NoSplit, Split};

/// The calls of an exchange that a stencil follows, and what stopped the split.
pub type Refused = Option<(Vec<InstructionId>, Obstacle)>;

/// For each statement that holds waits, why no interior can go above it. All of those waits share the answer.
pub type Tried = FxHashMap<RegionId, NoSplit>;

/// Splits a loop that follows the blocking call or the wait at an event.
pub fn split(scene: &Scene, index: usize, tried: &mut Tried) -> Result<Rearrangement, Refused> {
    let event = &scene.timeline.events[index];
    let policy = ScanPolicy { groups_past_work: true, allows_tests: true, ..ScanPolicy::default() };
    let mut refused = None;
    let mut attempt = |scan: &Scan| match after_exchange(scan) {
        Ok(plan) => Some(plan),
        Err(failure) => {
            let sites = scan.stops.last().map(|window| window.sites(scene));
            refused = refused.take().or(sites.zip(failure));
            None
        }
    };
    let plan = if event.is_full_wait() {
        let policy = ScanPolicy { groups_past_work: false, ..policy };
        let window = if event.frame == ROOT { scene.wait_in_root(index) } else { scene.wait_in_callee(index).ok() };
        let moved = window.and_then(|window| attempt(&Scan::from_window(scene, window, policy)));
        moved.or_else(|| {
            before_own_wait(scene, index, tried)
                .map_err(|failure| {
                    refused = refused.take().or(failure.map(|it| (event.instruction.into_iter().collect(), it)))
                })
                .ok()
        })
    } else {
        let call = scene.message(index).map_err(|_| None)?;
        // A boundary condition that the interior cannot pass makes only the ranks that apply it wait early.
        let is_blocked = Cell::new(false);
        [false, true].into_iter().filter(|&waits| !waits || is_blocked.get()).find_map(|waits_in_branches| {
            let mut ways = scene.statements_around(event).into_iter().flat_map(|first| [(first, true), (first, false)]);
            ways.find_map(|(first, posts_sends)| {
                let scan =
                    Scan::from_call(scene, &call, first, ScanPolicy { posts_sends, waits_in_branches, ..policy });
                is_blocked.set(is_blocked.get() || scan.obstacle.rule != Rule::NoWork);
                attempt(&scan)
            })
        })
    };
    plan.ok_or(refused)
}

fn find(scan: &Scan, frame: FrameId) -> Result<(PendingWindow, Split), NoSplit> {
    let window = scan.stops.last().filter(|_| scan.obstacle.rule == Rule::BufferInUse).ok_or(None)?;
    // The scan has passed the statement that starts the index of a `while`, which belongs to the nest.
    let editor = scan.scene.editor(frame).map_err(|_| None)?;
    let opens_next = |items: &Items| {
        nest::levels(scan.scene, &editor, frame, items[0]).first().is_some_and(|it| it.statement != it.opening)
    };
    let earlier = scan.stops.iter().nth_back(1).zip(scan.rest.with_previous()).filter(|(_, items)| opens_next(items));
    let (window, items) = earlier.unwrap_or((window, scan.rest.clone()));
    let held: Vec<HeldMemory> = window.held.iter().cloned().collect();
    let split = scan.with_separation(window, |separation| {
        split::find(scan.scene, frame, &items, &held, window.offset, separation)
    })?;
    let stalls =
        !window.members.is_empty() && window.may_send_much && !(window.wants_polling() && split.can_poll(scan.scene));
    let most_early_waits = if frame == ROOT { MOST_EARLY_WAITS } else { 0 };
    if stalls || window.early_waits.len() > most_early_waits { Err(None) } else { Ok((window.clone(), split)) }
}

fn condition(scene: &Scene, names: Option<&Names>, tests: &Tests) -> Result<Option<String>, NoSplit> {
    let tests = simplified(&scene.timeline.symbols, tests);
    (!tests.is_empty()).then(|| names.and_then(|names| names.condition(&tests)).ok_or(None)).transpose()
}

fn after_exchange(scan: &Scan) -> Result<Rearrangement, NoSplit> {
    let scene = scan.scene;
    let next = *scan.rest.first().ok_or(None)?;
    let is_root_wait =
        scan.stops.last().is_some_and(|window| window.own_wait.as_ref().is_some_and(|own| own.array.is_none()));
    let within = if is_root_wait { Err(None) } else { find(scan, ROOT) };
    let (window, split, callee) = match (within, scene.callee_frame(ROOT, next)) {
        (Ok((window, split)), _) => (window, split, None),
        (Err(failure), Some((frame, call))) => {
            let (window, split) = find(&scan.enter(frame, next), frame).map_err(|inner| inner.or(failure))?;
            (window, split, Some((frame, call)))
        }
        (Err(failure), None) => return Err(failure),
    };
    let condition = condition(scene, scan.names.as_deref(), &[window.tests.clone(), split.tests.clone()].concat())?;
    Ok(plan(scene, &window, &split, callee, condition, next)?)
}

/// `next` is the statement of the root frame that the window ends at.
fn plan(
    scene: &Scene,
    window: &PendingWindow,
    split: &Split,
    callee: Option<(FrameId, InstructionId)>,
    condition: Option<String>,
    next: RegionId,
) -> Result<Rearrangement, Obstacle> {
    let (program, editor, posts) = (scene.program, scene.editor(ROOT)?, Posts::new(scene, window)?);
    let (polls, has_test) = (window.wants_polling() && split.can_poll(scene), condition.is_some());
    let (mut locals, (mut edits, mut variants)) = (posts.locals(condition), posts.all_posts()?);
    let uneditable = || Obstacle::uneditable(program[split.before].span);
    let loop_edits = |names: &RequestNames, waits: &[String]| {
        let (flag, poll) = ((!split.tests.is_empty()).then_some(&*names.flag), polls.then(|| names.poll(posts.count)));
        split.edits(scene, flag, poll.as_deref(), waits)
    };
    let last = match callee {
        None => {
            let place = program[split.before].span;
            let (lines, jump) = loop_edits(&posts.names, &posts.waits(place)?)?;
            locals.extend(posts.names.helpers(posts.count, polls, posts.waits_for_all_somewhere(place)));
            edits.extend(posts.early_waits()?);
            edits.extend(
                [
                    editor.before(split.before, &lines).ok_or_else(uneditable)?,
                    jump,
                    scene.retire_statuses(&editor, posts.unnamed_statuses(Some(place)))?,
                ]
                .concat(),
            );
            split.statement()
        }
        Some((frame, call)) => {
            posts.can_wait_elsewhere(program[next].span)?;
            let (inner, given) = (scene.editor(frame)?, GivenNames::default());
            let count = posts.variable_count().map(|count| (inner.unused_name("pending", &given), count));
            let names =
                RequestNames { count: count.clone().map(|it| it.0), ..RequestNames::new(&inner, false, &given) };
            let (lines, jump) = loop_edits(&names, &[format!("{};", names.wait_for_all(posts.count))])?;
            let own_edits = [
                inner.declare(split.before, &names.helpers(posts.count, polls, true), &lines).ok_or_else(uneditable)?,
                jump,
            ]
            .concat();
            let mut parameters = vec![(format!("MPI_Request *{}", names.requests), posts.requests())];
            parameters.extend(count.map(|(name, count)| (format!("int {name}"), count)));
            parameters
                .extend((!split.tests.is_empty()).then(|| (format!("int {}", names.flag), posts.names.flag.clone())));
            variants.push(Variant::new(scene, call, "overlapped", parameters, own_edits)?);
            edits.extend(scene.retire_statuses(&editor, posts.unnamed_statuses(None))?);
            next
        }
    };
    edits.splice(
        0..0,
        editor.declare(window.first, &locals, &[]).ok_or_else(|| Obstacle::uneditable(program[window.first].span))?,
    );
    let title = title(&split.describe(scene), &posts.subject(), has_test);
    Ok(Rearrangement::new(
        scene,
        title,
        window.sites(scene),
        window.events.start..scene.timeline.events_of(ROOT, last).end,
        edits,
        &locals,
        variants,
    )
    .saving(split.saving(scene, window.events.clone())))
}

fn title(nest: &str, subject: &str, has_test: bool) -> String {
    format!(
        "compute the interior of {nest} with {subject} pending{}",
        if has_test { ", under a run-time test" } else { "" }
    )
}

/// The program's own waits stay as they are, and the interior goes above them.
fn before_own_wait(scene: &Scene, index: usize, tried: &mut Tried) -> Result<Rearrangement, NoSplit> {
    let (program, event, editor) = (scene.program, &scene.timeline.events[index], scene.editor(ROOT)?);
    let around = scene.parents().ancestors(scene.region_in(event, ROOT).ok_or(None)?);
    let around: Vec<RegionId> = around
        .take_while(|&region| program[region].pragmas.is_empty())
        .filter(|&it| editor.block_around(it).is_some())
        .collect();
    let is_in_team = scene
        .parents()
        .ancestors(around.last().copied().ok_or(None)?)
        .any(|region| !program[region].pragmas.is_empty());
    let mut failure = None;
    for first in around.into_iter().filter(|_| !is_in_team && scene.context.is_selected(event.span)) {
        let Some((bytes, items)) = editor.statement(first).zip(editor.items_from(first)) else { continue };
        let names = scene.names_before(first);
        let is_testable = |symbol: SectionSymbol| names.has(symbol);
        let find = || split::find(scene, ROOT, &items, &[], bytes.start, scene.separation(Some(&is_testable)));
        let split = match tried.get(&first).cloned().map_or_else(find, Err) {
            Ok(split) => split,
            Err(reason) => {
                tried.insert(first, reason.clone());
                failure = failure.or(reason);
                continue;
            }
        };
        let local = |stem, value: String| NewLocal {
            ty: "int",
            name: editor.unused_name(stem, &scene.given_names),
            length: None,
            value: Some(value),
        };
        let flag = condition(scene, Some(&names), &split.tests)?.map(|condition| local("overlap", condition));
        let is_visible = |text: &str| {
            scene.means_the_same(text, scene.variables(first), program[first].span, program[split.body()].span)
        };
        let polled = scene.plain_wait(index).filter(|wait| {
            wait.statement == first
                && split.may_send_much
                && split.can_poll(scene)
                && is_visible(&wait.arguments.join(" "))
        });
        let done = polled.as_ref().map(|_| local("done", "0".into()));
        let poll = polled.zip(done.as_ref()).map(|(wait, done)| wait.poll(&done.name));
        let (lines, jump) = split.edits(scene, flag.as_ref().map(|it| &*it.name), poll.as_deref(), &[])?;
        let title = title(&split.describe(scene), "the exchange", flag.is_some());
        let locals: Vec<NewLocal> = flag.into_iter().chain(done).collect();
        let edits =
            [editor.declare(first, &locals, &lines).ok_or_else(|| Obstacle::uneditable(program[first].span))?, jump]
                .concat();
        let sites = split.waits.iter().filter_map(|&wait| scene.timeline.events[wait].instruction).collect();
        let events = scene.timeline.events_of(ROOT, first).start..scene.timeline.events_of(ROOT, split.statement()).end;
        let saving = split.saving(scene, events.clone());
        return Ok(Rearrangement::new(scene, title, sites, events, edits, &locals, Vec::new()).saving(saving));
    }
    Err(failure)
}
