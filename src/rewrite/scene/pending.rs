//! How far an operation may stay pending with profit, and the edits that complete it there.

use std::rc::Rc;

use super::{
    BlockingOperation, MOST_EARLY_WAITS, NewLocal, PendingWindow, Posts, Rearrangement, Scan, ScanPolicy, Scene,
    Variant,
};
use crate::flow::sections::{ROOT, simplified};
use crate::ir::{RegionId, Span};
use crate::rewrite::{Obstacle, Rule};
use crate::source::Edit;

/// A window with work in it, and the run-time test that it needs.
pub struct WorkWindow {
    pub window: PendingWindow,
    pub condition: Option<String>,
}

/// The edits that declare the new variables and post a window's calls, and the callees that they change.
type Posting = Result<(Vec<Edit>, Vec<Variant>), Obstacle>;

impl Scan<'_> {
    /// The latest stop that has all of the work, and no more tests or waits in branches than that takes.
    pub fn last_stop(&self) -> Result<&PendingWindow, Obstacle> {
        let (scene, editor) = (self.scene, self.scene.editor(ROOT)?);
        let can_wait = |window: &&PendingWindow| {
            window.early_waits.len() <= MOST_EARLY_WAITS
                && window.last.is_some_and(|last| {
                    editor.statement(last).is_some() && editor.allows_statement_before(&scene.items_after(ROOT, last))
                })
        };
        let stops: Vec<&PendingWindow> = self.stops.iter().filter(can_wait).collect();
        let most = stops.last().map_or(0, |window| window.work.len());
        let least =
            stops.iter().find(|window| most > 0 && window.work.len() == most).ok_or_else(|| self.obstacle.clone())?;
        let costs_no_more = |window: &&&PendingWindow| {
            window.early_waits.len() == least.early_waits.len() && window.tests.len() == least.tests.len()
        };
        Ok(stops.iter().rfind(costs_no_more).unwrap_or(least))
    }

    fn overlap(&self) -> Result<WorkWindow, Obstacle> {
        let (scene, window) = (self.scene, self.last_stop()?);
        if window.may_send_much && (!window.wants_polling() || scene.pollable_body(ROOT, window.work[0]).is_none()) {
            return Err(scene.no_progress(window.work[0]));
        }
        let tests = simplified(&scene.timeline.symbols, &window.tests);
        let names = self.names.as_ref().filter(|_| !tests.is_empty());
        let condition = names.map(|names| names.condition(&tests).ok_or_else(|| self.obstacle.clone()));
        Ok(WorkWindow { window: window.clone(), condition: condition.transpose()? })
    }
}

impl<'s> Scene<'s> {
    /// The window with the most work, under the plainest policy that finds any. With `may_group`, the messages that
    /// follow may share it.
    pub fn longest_overlap(&'s self, call: &Rc<BlockingOperation>, may_group: bool) -> Result<WorkWindow, Obstacle> {
        let firsts = self.statements_around(&self.timeline.events[call.event]);
        let mut obstacle = Obstacle::new(Rule::NoWork, "no loop follows before the end of its block", None);
        let ways = [(true, false), (true, true), (false, false), (false, true)];
        for (groups, allows_tests) in ways.into_iter().filter(|&(groups, _)| may_group || !groups) {
            for posts_sends in [true, false].into_iter().filter(|&posts| posts || call.receives()) {
                let policy =
                    ScanPolicy { posts_sends, groups, allows_tests, waits_in_branches: true, ..ScanPolicy::default() };
                let mut best: Option<WorkWindow> = None;
                for &first in &firsts {
                    let scan = Scan::from_call(self, call, first, policy);
                    match scan.overlap() {
                        Ok(found)
                            if best.as_ref().is_none_or(|it| self.loops(&found.window) > self.loops(&it.window)) =>
                        {
                            best = Some(found)
                        }
                        Err(reason) if !allows_tests && (reason.blocker.is_some() || obstacle.blocker.is_none()) => {
                            obstacle = reason
                        }
                        _ => {}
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

    fn loops(&self, window: &PendingWindow) -> usize {
        let start = window.members.first().map_or(window.events.start, |member| member.call.event);
        let events = self.timeline.events[start..window.events.end].iter();
        events.filter(|&event| self.is_work(std::slice::from_ref(event))).count()
    }

    pub fn no_progress(&self, work: RegionId) -> Obstacle {
        let reason =
            "a large message moves only inside MPI calls, and this work has no outer loop in which to test the request";
        Obstacle::new(Rule::NoProgress, reason, self.program[work].span)
    }

    /// Where the names that can be used just after a statement can be looked up.
    pub fn place_after(&self, statement: RegionId) -> Span {
        let next = self.items_after(ROOT, statement).first().map(|&next| self.program[next].span);
        next.unwrap_or_else(|| {
            let block = self.editor(ROOT).ok().and_then(|editor| editor.block_around(statement)).unwrap_or(statement);
            Span { first: self.program[block].span.last, ..self.program[block].span }
        })
    }

    /// A test at the top of each loop of the window that has loops in it.
    pub fn polls(&self, window: &PendingWindow, poll: &str) -> Result<Vec<Edit>, Obstacle> {
        let editor = self.editor(ROOT)?;
        let bodies =
            window.work.iter().filter(|_| window.wants_polling()).filter_map(|&work| self.pollable_body(ROOT, work));
        Ok(bodies.filter_map(|body| editor.begin_body(body, &[poll.to_owned()])).flatten().collect())
    }

    /// Posts the window's calls where they stand, and completes them at its end.
    pub fn keep_pending(&'s self, overlap: &'s WorkWindow) -> Result<Rearrangement, Obstacle> {
        let first = overlap.window.first;
        self.complete_late(overlap, |posts, locals| {
            let (edits, variants) = posts.all_posts()?;
            let declared = self.editor(ROOT)?.declare(first, locals, &[]);
            Ok(([declared.ok_or_else(|| Obstacle::uneditable(self.program[first].span))?, edits].concat(), variants))
        })
    }

    /// The same for a pass that writes the posts itself.
    pub fn complete_late(
        &'s self,
        WorkWindow { window, condition }: &'s WorkWindow,
        post: impl FnOnce(&Posts, &[NewLocal]) -> Posting,
    ) -> Result<Rearrangement, Obstacle> {
        let (editor, posts, last) =
            (self.editor(ROOT)?, Posts::new(self, window)?, window.last.unwrap_or(window.first));
        let (place, polling) = (self.place_after(last), self.polls(window, &posts.names.poll(posts.count))?);
        let mut locals = posts.locals(condition.clone());
        locals.extend(posts.names.helpers(posts.count, !polling.is_empty(), posts.waits_for_all_somewhere(place)));
        let (mut edits, variants) = post(&posts, &locals)?;
        edits.extend(self.retire_statuses(&editor, posts.unnamed_statuses(Some(place)))?);
        edits.extend(polling);
        edits.extend(posts.early_waits()?);
        let waits = editor.after(last, &posts.waits(place)?);
        edits.extend(waits.ok_or_else(|| Obstacle::uneditable(self.program[last].span))?);
        let proviso = if condition.is_some() { ", under a run-time test" } else { "" };
        let title =
            format!("keep {} pending until after {}{proviso}", posts.subject(), self.describe_last_work(window));
        let parts = window.members.iter().flat_map(|member| &member.call.parts);
        let mpi_version = parts.filter_map(|part| part.twin.late_version()).max();
        let plan = Rearrangement::new(self, title, window.sites(self), window.events.clone(), edits, &locals, variants);
        Ok(Rearrangement { mpi_version, ..plan }.saving(self.hiding(window)))
    }

    pub fn describe_last_work(&self, window: &PendingWindow) -> String {
        self.describe_work(window.work[window.work.len() - 1])
    }
}
