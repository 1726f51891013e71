//! Turns blocking calls into posts, with a wait after the work that follows them.

use std::rc::Rc;

use super::hoist::{self, Hoist};
use crate::flow::sections::{ROOT, simplified};
use crate::ir::{RegionId, Span};
use crate::rewrite::exchange::{Blocking, MOST_EARLY_WAITS, Plan, Policy, Posts, Scan, Scene, Window};
use crate::rewrite::{Obstacle, Rule};
use crate::source::Edit;

pub fn overlap(scene: &Scene, event: usize) -> Result<Plan, Obstacle> {
    let call = scene.blocking(event)?;
    if !call.receives && !call.is_large {
        return Err(Obstacle::new(
            Rule::SmallMessage,
            "MPI sends so small a message at once, so the call does not wait",
            None,
        ));
    }
    let hoist = (call.frame == ROOT && !call.sends).then(|| hoist::find(scene, &call)).flatten();
    let sunk = latest_window(scene, &call).and_then(|(window, condition)| {
        let hoist = hoist.as_ref().filter(|hoist| window.members.len() == 1 && condition.is_none() && hoist.can_leave);
        plan(scene, window, condition, hoist)
    });
    sunk.or_else(|obstacle| hoist.and_then(|hoist| hoist.with_wait_in_place(scene, &call)).ok_or(obstacle))
}

/// The window with the most work, under the plainest policy that finds any, and its run-time test.
fn latest_window(scene: &Scene, call: &Rc<Blocking>) -> Result<(Window, Option<String>), Obstacle> {
    let firsts = scene.statements_around(&scene.timeline.events[call.event]);
    let mut obstacle = Obstacle::new(Rule::NoWork, "no loop follows before the end of its block", None);
    for (groups, allows_tests) in [(true, false), (true, true), (false, false), (false, true)] {
        for posts_sends in [true, false].into_iter().filter(|&posts| posts || call.receives) {
            let policy = Policy { posts_sends, groups, allows_tests, waits_in_branches: true, ..Policy::default() };
            let mut best: Option<(Window, Option<String>)> = None;
            for &first in &firsts {
                let scan = Scan::from_call(scene, call, first, policy);
                match settle(&scan) {
                    Ok(found) if best.as_ref().is_none_or(|best| loops(scene, &found.0) > loops(scene, &best.0)) => {
                        best = Some(found)
                    }
                    Ok(_) => {}
                    Err(reason) if !allows_tests && (reason.blocker.is_some() || obstacle.blocker.is_none()) => {
                        obstacle = reason
                    }
                    Err(_) => {}
                }
                if !scan.reaches_end {
                    break;
                }
            }
            if let Some(found) = best {
                return Ok(found);
            }
        }
    }
    Err(obstacle)
}

fn loops(scene: &Scene, window: &Window) -> usize {
    let start = window.members.first().map_or(window.events.start, |member| member.call.event);
    scene.timeline.events[start..window.events.end]
        .iter()
        .filter(|&event| scene.is_work(std::slice::from_ref(event)))
        .count()
}

/// The latest stop that has all of the work, and no more tests or waits in branches than that takes.
pub fn last_stop<'s>(scan: &'s Scan) -> Result<&'s Window, Obstacle> {
    let (scene, editor) = (scan.scene, scan.scene.editor(ROOT)?);
    let can_wait = |window: &&Window| {
        window.early_waits.len() <= MOST_EARLY_WAITS
            && window.last.is_some_and(|last| {
                editor.statement(last).is_some() && editor.allows_statement_before(&scene.items_after(ROOT, last))
            })
    };
    let stops: Vec<&Window> = scan.stops.iter().filter(can_wait).collect();
    let most = stops.last().map_or(0, |window| window.work.len());
    let least =
        stops.iter().find(|window| most > 0 && window.work.len() == most).ok_or_else(|| scan.obstacle.clone())?;
    let costs_no_more = |window: &&&Window| {
        window.early_waits.len() == least.early_waits.len() && window.tests.len() == least.tests.len()
    };
    Ok(stops.iter().rfind(costs_no_more).unwrap_or(least))
}

pub fn no_progress(scene: &Scene, work: RegionId) -> Obstacle {
    let reason =
        "a large message moves only inside MPI calls, and this work has no outer loop in which to test the request";
    Obstacle::new(Rule::NoProgress, reason, scene.program[work].span)
}

fn settle(scan: &Scan) -> Result<(Window, Option<String>), Obstacle> {
    let (scene, window) = (scan.scene, last_stop(scan)?);
    if window.may_send_much && (!window.wants_polling() || scene.pollable_body(ROOT, window.work[0]).is_none()) {
        return Err(no_progress(scene, window.work[0]));
    }
    let tests = simplified(&scene.timeline.symbols, &window.tests);
    let condition = scan
        .names
        .as_ref()
        .filter(|_| !tests.is_empty())
        .map(|names| names.condition(&tests).ok_or_else(|| scan.obstacle.clone()));
    Ok((window.clone(), condition.transpose()?))
}

/// Where the names that can be used just after a statement can be looked up.
pub fn place_after(scene: &Scene, statement: RegionId) -> Span {
    let next = scene.items_after(ROOT, statement).first().map(|&next| scene.program[next].span);
    next.unwrap_or_else(|| {
        let block = scene.editor(ROOT).ok().and_then(|editor| editor.block_around(statement)).unwrap_or(statement);
        Span { first: scene.program[block].span.last, ..scene.program[block].span }
    })
}

/// A test at the top of each loop of the window that has loops in it.
pub fn polls(scene: &Scene, window: &Window, poll: &str) -> Result<Vec<Edit>, Obstacle> {
    let editor = scene.editor(ROOT)?;
    let bodies =
        window.work.iter().filter(|_| window.wants_polling()).filter_map(|&work| scene.pollable_body(ROOT, work));
    Ok(bodies.filter_map(|body| editor.begin_body(body, &[poll.to_owned()])).flatten().collect())
}

pub fn plan(
    scene: &Scene,
    mut window: Window,
    condition: Option<String>,
    hoist: Option<&Hoist>,
) -> Result<Plan, Obstacle> {
    if hoist.is_some_and(|hoist| hoist.is_guarded()) {
        window.members[0].is_guarded = true;
    }
    let (editor, posts) = (scene.editor(ROOT)?, Posts::new(scene, &window)?);
    let last = window.last.unwrap_or(window.first);
    let (place, uneditable) =
        (place_after(scene, last), |region: RegionId| Obstacle::uneditable(scene.program[region].span));
    let polling = polls(scene, &window, &posts.names.poll(posts.count))?;
    let proviso = if condition.is_some() { ", under a run-time test" } else { "" };
    let mut locals = posts.locals(condition);
    locals.extend(posts.names.helpers(posts.count, !polling.is_empty(), posts.waits_for_all_somewhere(place)));
    let (mut edits, variants, start) = match hoist {
        Some(hoist) => (
            hoist
                .move_post(scene, &window.members[0].call, window.first, &locals)
                .ok_or_else(|| uneditable(window.first))?,
            Vec::new(),
            hoist.start.min(window.events.start),
        ),
        None => {
            let (edits, variants) = posts.all_posts()?;
            (
                [editor.declare(window.first, &locals, &[]).ok_or_else(|| uneditable(window.first))?, edits].concat(),
                variants,
                window.events.start,
            )
        }
    };
    edits.extend(scene.retire_statuses(&editor, posts.unnamed_statuses(Some(place)))?);
    edits.extend(polling);
    edits.extend(posts.early_waits()?);
    edits.extend(editor.after(last, &posts.waits(place)?).ok_or_else(|| uneditable(last))?);
    let (subject, work) = (posts.subject(), scene.describe_work(window.work[window.work.len() - 1]));
    let title = match hoist {
        Some(hoist) => format!("post {subject} before {}, and wait after {work}", scene.describe_work(hoist.target)),
        None => format!("keep {subject} pending until after {work}{proviso}"),
    };
    Ok(Plan::new(scene, title, window.sites(scene), start..window.events.end, edits, &locals, variants))
}
