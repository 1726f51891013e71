//! How far requests can stay pending: a scan from a call through the statements that follow it.

use std::ops::Range;
use std::rc::Rc;

use super::awaited::OwnWait;
use super::{
    Awaited, BlockingOperation, Holdings, Items, MoveDirection, Obstacle, ReturnCode, Scene, StatusUse, TakenWait,
};
use crate::flow::sections::{EventKind, Fact, FrameId, Names, ROOT, SectionEvent, SectionSymbol, Separation, Tests};
use crate::flow::{Actions, News};
use crate::ir::*;
use crate::rewrite::Rule;

/// A window holds at most this many blocking calls.
const MOST_MEMBERS: usize = 32;
/// A window takes no further statement once it spans this many events, so the cost of a function stays linear.
pub const LONGEST_WINDOW: usize = 4096;
/// A window that grows past work spans at most this many loops: one to pack and one to spare for each member.
const MOST_PACKING_LOOPS: usize = 2 * MOST_MEMBERS;
/// More waits than this in branches make a diff that nobody wants.
pub const MOST_EARLY_WAITS: usize = 3;

#[derive(Clone, Copy, Default)]
pub struct ScanPolicy {
    /// Large sends become requests too, which needs a loop that can poll them.
    pub posts_sends: bool,
    /// Later calls join the first, until work is met.
    pub groups: bool,
    /// Later calls join even after work, such as packing.
    pub groups_past_work: bool,
    pub allows_tests: bool,
    /// A branch that needs the buffer, or leaves the block, may wait on its own.
    pub waits_in_branches: bool,
    /// A message whose data is never read is a signal only where it may order input or output.
    pub passes_idle_signals: bool,
}

#[derive(Clone)]
pub struct PostedCall {
    pub call: Rc<BlockingOperation>,
    pub posts_send: bool,
    /// It may stay pending only if the window's tests hold.
    pub is_conditional: bool,
    pub is_guarded: bool,
}

#[derive(Clone)]
pub struct PendingWindow {
    pub members: Vec<PostedCall>,
    /// A wait of the program's own, which is moved in place of new ones.
    pub own_wait: Option<OwnWait>,
    /// Waits of the program's own that go, since their requests join those of the members.
    pub taken: Vec<Rc<TakenWait>>,
    pub held: Holdings,
    pub news: News,
    pub may_send_much: bool,
    pub tests: Tests,
    /// The first statement, in a block of the root frame.
    pub first: RegionId,
    /// The last statement that is crossed. `None` at the top of a function that is entered.
    pub last: Option<RegionId>,
    pub events: Range<usize>,
    /// The statements with loops in them.
    pub work: Vec<RegionId>,
    /// Statements in branches, before which the requests are completed.
    pub early_waits: Vec<RegionId>,
    /// How far the text has been checked, in the current frame's file.
    pub offset: usize,
}

pub struct Scan<'s> {
    pub scene: &'s Scene<'s>,
    pub policy: ScanPolicy,
    pub names: Option<Rc<Names<'s>>>,
    /// After each statement that was crossed.
    pub stops: Vec<PendingWindow>,
    pub obstacle: Obstacle,
    /// The statements of the block that were not crossed.
    pub rest: Items,
    /// Nothing in the block stands in the way.
    pub reaches_end: bool,
}

impl PendingWindow {
    pub fn new(first: RegionId, start: usize, offset: usize) -> PendingWindow {
        let (members, held, tests, work, early_waits) = Default::default();
        PendingWindow {
            members,
            own_wait: None,
            taken: Vec::new(),
            held,
            news: News::Nothing,
            may_send_much: false,
            tests,
            first,
            last: None,
            events: start..start,
            work,
            early_waits,
            offset,
        }
    }

    pub fn hold(&mut self, awaited: Awaited) {
        self.held.add(None, awaited.held);
        self.news = self.news.max(awaited.news);
        self.may_send_much |= awaited.may_send_much;
    }

    pub fn sites(&self, scene: &Scene) -> Vec<InstructionId> {
        let waits = self.own_wait.iter().map(|own| own.wait.event).chain(self.taken.iter().map(|it| it.event));
        let own = waits.filter_map(|wait| scene.timeline.events[wait].instruction);
        self.members.iter().map(|member| member.call.instruction).chain(own).collect()
    }

    /// Whether an event happens only where nothing is pending, as in the other arm of the call's `if`.
    fn excludes(&self, scene: &Scene, event: &SectionEvent) -> bool {
        let facts = event.facts();
        let contradicts = |own: &[Fact]| own.iter().any(|fact| facts.iter().any(|other| fact.contradicts(other)));
        !(self.held.is_empty() && self.members.is_empty())
            && self.held.iter().all(|held| contradicts(&held.facts))
            && self.members.iter().all(|member| contradicts(&scene.timeline.events[member.call.event].facts()))
    }

    fn overlaps_work(&self, scene: &Scene, events: Range<usize>) -> bool {
        let events = &scene.timeline.events[events];
        scene.is_work(events) && events.iter().any(|it| it.actions().any(Actions::LOOP) && !self.excludes(scene, it))
    }

    pub fn has_used_status(&self) -> bool {
        self.members.iter().any(|member| member.call.status == StatusUse::Used)
    }

    /// Whether a test now and then is needed to move a message, and can do no harm.
    pub fn wants_polling(&self) -> bool {
        self.may_send_much && !self.has_used_status()
    }
}

impl<'s> Scene<'s> {
    /// The statements of the root frame that hold an event and stand in a block, innermost first. They end at a loop.
    pub fn statements_around(&self, event: &SectionEvent) -> Vec<RegionId> {
        let (program, Ok(editor), Some(start)) = (self.program, self.editor(ROOT), self.region_in(event, ROOT)) else {
            return Vec::new();
        };
        let runs_once = |&region: &RegionId| match &program[region].kind {
            RegionKind::Loop(repeated) => self.context.flow.runs_once(repeated),
            _ => program[region].pragmas.is_empty(),
        };
        let around = self.parents().ancestors(start).take_while(runs_once);
        let is_item = |&region: &RegionId| {
            program[region].statement != Some(Statement::Labelled)
                && editor.statement(region).is_some()
                && editor.block_around(region).is_some()
        };
        around.filter(is_item).collect()
    }

    /// Whether a call, whose statement is `own`, may be skipped when a statement of the root frame runs.
    pub fn is_guarded(&self, call: &SectionEvent, own: RegionId, statement: RegionId) -> bool {
        let caller = self.timeline.frames[call.frame].caller.and_then(|(_, caller)| self.parents().block(caller));
        let within = |region| self.parents().ancestors(region).take_while(move |&it| it != statement);
        let mut around = within(call.region).chain(caller.into_iter().flat_map(within)).chain([statement]);
        around.any(|it| it != own && matches!(self.program[it].kind, RegionKind::If { .. } | RegionKind::Switch { .. }))
            || self
                .events(ROOT, statement)
                .iter()
                .any(|other| matches!(other.kind, EventKind::Jump) && [ROOT, call.frame].contains(&other.frame))
    }

    /// Checks that requests can stay pending from a frame into its caller, if it has one.
    pub fn can_change_callee(&self, frame: FrameId, blocker: Span) -> Result<(), Obstacle> {
        let Some(root) = self.root_of(frame).filter(|_| frame != ROOT) else { return Ok(()) };
        self.keeps_macros(frame, self.editor(frame)?.body.clone(), blocker)?;
        self.has_one_entry(root)
    }

    pub fn names_before(&'s self, statement: RegionId) -> Rc<Names<'s>> {
        let visible = move |variables| self.context.loaded.visible_among(variables, self.program[statement].span);
        let (start, block) =
            (self.timeline.events_of(ROOT, statement).start, self.parents().parent(statement).unwrap_or(statement));
        let ahead = start..self.timeline.events_of(ROOT, block).end.max(start);
        Rc::new(self.timeline.names(&self.context.flow, statement, Box::new(visible), ahead))
    }

    pub fn items_after(&self, frame: FrameId, statement: RegionId) -> Items {
        self.editor(frame).map(|editor| editor.items_after(statement)).unwrap_or_default()
    }

    /// Whether a statement has a loop in it that is more than a series of waits.
    pub fn is_work(&self, events: &[SectionEvent]) -> bool {
        let has = |actions| events.iter().any(|event| event.actions().any(actions));
        has(Actions::LOOP)
            && !events.iter().any(|event| event.is_full_wait() && event.turn.is_some() && event.turn != events[0].turn)
    }

    /// The body of a loop statement that can take a test at each turn: one whose turns are loops themselves.
    pub fn pollable_body(&self, frame: FrameId, statement: RegionId) -> Option<RegionId> {
        let program = self.program;
        let outer = if matches!(program[statement].kind, RegionKind::Loop(_)) {
            statement
        } else {
            *program[statement].children().last()?
        };
        let is_loop =
            matches!(program[statement].statement, Some(Statement::For | Statement::While | Statement::DoWhile));
        let (RegionKind::Loop(Loop { body, .. }), true) =
            (&program[outer].kind, is_loop && program[statement].pragmas.is_empty())
        else {
            return None;
        };
        let can_insert = self.editor(frame).ok()?.begin_body(*body, &[]).is_some();
        // A call in the loop may keep the compiler from vectorising it as it did, and so change the order of a sum.
        let keeps_bits = || self.context.flow.loose_arithmetic(statement, Floating::Relaxed).is_none();
        (can_insert && self.is_work(self.events(frame, *body)) && keeps_bits()).then_some(*body)
    }
}

impl<'s> Scan<'s> {
    pub fn new(scene: &'s Scene<'s>, first: RegionId, policy: ScanPolicy) -> Scan<'s> {
        let names = policy.allows_tests.then(|| scene.names_before(first));
        let obstacle = Obstacle::new(Rule::NoWork, "no loop follows before the end of its block", None);
        Scan {
            scene,
            policy,
            names,
            stops: Vec::new(),
            obstacle,
            rest: scene.items_after(ROOT, first),
            reaches_end: false,
        }
    }

    /// From a blocking call, which `first` holds.
    pub fn from_call(
        scene: &'s Scene<'s>,
        call: &Rc<BlockingOperation>,
        first: RegionId,
        policy: ScanPolicy,
    ) -> Scan<'s> {
        let mut scan = Scan::new(scene, first, policy);
        let start = || {
            let bytes =
                scene.editor(ROOT)?.statement(first).ok_or_else(|| Obstacle::uneditable(scene.program[first].span))?;
            let mut window = PendingWindow::new(first, scene.timeline.events_of(ROOT, first).start, bytes.start);
            scan.admit(&mut window, call, first)?;
            scan.cross(&mut window, ROOT, first, call.event + 1)?;
            Ok(window)
        };
        let started = start();
        scan.extend(started, ROOT);
        scan
    }

    /// From a window that is at the end of its first statement.
    pub fn from_window(scene: &'s Scene<'s>, window: PendingWindow, policy: ScanPolicy) -> Scan<'s> {
        let mut scan = Scan::new(scene, window.first, policy);
        scan.extend(Ok(window), ROOT);
        scan
    }

    /// Goes on into the function that the next statement calls, with no more members.
    pub fn enter(&self, frame: FrameId, statement: RegionId) -> Scan<'s> {
        let (scene, policy) = (self.scene, ScanPolicy { groups: false, groups_past_work: false, ..self.policy });
        let mut scan = Scan {
            scene,
            policy,
            names: self.names.clone(),
            stops: Vec::new(),
            obstacle: self.obstacle.clone(),
            rest: Items::default(),
            reaches_end: false,
        };
        let mut start = || {
            let (editor, mut window) =
                (scene.editor(frame)?, self.stops.last().cloned().ok_or_else(|| self.obstacle.clone())?);
            let root = scene.root_of(frame).ok_or_else(|| self.obstacle.clone())?;
            scene.can_be_crossed(ROOT, statement, window.offset)?;
            scene.has_one_entry(root)?;
            for index in scene.timeline.events_of(ROOT, statement).start..scene.timeline.events_of(frame, root).start {
                self.pass(&mut window, index)?;
            }
            scan.rest = editor.items(root);
            Ok(PendingWindow { last: None, offset: editor.body.start, ..window })
        };
        let started = start();
        scan.extend(started, frame);
        scan
    }

    fn extend(&mut self, mut next: Result<PendingWindow, Obstacle>, frame: FrameId) {
        let mut crossed = 0usize;
        loop {
            let mut window = match next {
                Ok(window) => window,
                Err(obstacle) => {
                    self.obstacle = obstacle;
                    crossed = crossed.saturating_sub(1);
                    break;
                }
            };
            self.stops.push(window.clone());
            self.reaches_end = crossed == self.rest.len();
            let is_full = window.events.len() >= LONGEST_WINDOW
                || (self.policy.groups_past_work && window.work.len() > MOST_PACKING_LOOPS);
            let Some(&item) = self.rest.get(crossed).filter(|_| !is_full) else { break };
            crossed += 1;
            next = self.cross(&mut window, frame, item, 0).map(|()| window);
        }
        self.rest = self.rest.skipping(crossed);
    }

    pub fn with_separation<T>(&self, window: &PendingWindow, solve: impl FnOnce(Separation) -> T) -> T {
        // A status is filled in by one wait only, so there is no earlier one to fall back on.
        let names = self.names.as_ref().filter(|_| !window.has_used_status());
        let is_testable = |symbol: SectionSymbol| names.is_some_and(|names| names.has(symbol));
        solve(self.scene.separation(names.map(|_| &is_testable as &dyn Fn(SectionSymbol) -> bool)))
    }

    /// Checks one event against all that is held.
    pub fn pass(&self, window: &mut PendingWindow, index: usize) -> Result<(), Obstacle> {
        self.pass_as(window, index, false)
    }

    fn pass_as(&self, window: &mut PendingWindow, index: usize, joins: bool) -> Result<(), Obstacle> {
        let (scene, event) = (self.scene, &self.scene.timeline.events[index]);
        for (member, held) in window.held.clone().concerned_by(event) {
            // Members' waits keep their order, so they may share a status.
            if joins && held.rule == Rule::StatusInUse && held.access.writes && !scene.overwrites_with_data(event, held)
            {
                continue;
            }
            let tests = self.with_separation(window, |separation| scene.spares(held, event, &[], separation))?;
            match *member {
                _ if tests.is_empty() => {}
                Some(member) => window.members[member].is_conditional = true,
                None => return scene.leaves_alone(event, [held]),
            }
            window.tests.extend(tests);
        }
        scene
            .lets_pass(event, MoveDirection::Later(window.news))
            .or_else(|obstacle| if window.excludes(scene, event) { Ok(()) } else { Err(obstacle) })
    }

    /// Checks a call against all that is held, and makes it a member.
    pub fn join(
        &self,
        window: &mut PendingWindow,
        call: &Rc<BlockingOperation>,
        statement: RegionId,
    ) -> Result<(), Obstacle> {
        self.pass_as(window, call.event, true).and_then(|()| self.admit(window, call, statement))
    }

    /// Makes a call a member. `statement` is the one of the window's block that holds it.
    fn admit(
        &self,
        window: &mut PendingWindow,
        call: &Rc<BlockingOperation>,
        statement: RegionId,
    ) -> Result<(), Obstacle> {
        let (scene, program, event) = (self.scene, self.scene.program, &self.scene.timeline.events[call.event]);
        let (posts_send, span) = (call.is_large && self.policy.posts_sends, program[call.statement].span);
        let stop = |rule, reason: &str| Err(Obstacle::new(rule, reason, span));
        let top = scene.events(ROOT, statement).first().and_then(|first| first.turn);
        if !call.receives() && !posts_send {
            return stop(Rule::NoProgress, "the send stays blocking");
        }
        if event.turn != top || scene.timeline.call_path(call.frame).count() > 2 || window.members.len() == MOST_MEMBERS
        {
            return stop(Rule::NoWork, "the call is repeated by a loop with no other work in it");
        }
        if matches!(call.code, ReturnCode::Used)
            || (call.frame != ROOT
                && matches!(call.code, ReturnCode::Checked { .. })
                && !scene.context.flow.errors_are_fatal())
        {
            return stop(Rule::ReturnCode, "the return code is used at once, and only a wait can tell it");
        }
        let declares = program[call.statement].statement == Some(Statement::Declaration);
        if call.parts.len() > 1
            && (!call.has_pure_arguments
                || declares
                || program.instructions_in(call.statement).any(|it| scene.stores_other_than_code(it, call)))
        {
            return stop(Rule::InExpression, "the call would become two, and its statement has side effects");
        }
        let buffers = |is_send: bool| {
            let roles = call.parts.iter().filter(|part| part.is_send() == is_send).flat_map(|part| part.buffers());
            roles.flat_map(|role| scene.held_by(event, role)).collect::<Vec<_>>()
        };
        let mut held = buffers(false);
        let own = &scene.timeline.events[scene.timeline.events_of(call.frame, call.statement).start..call.event];
        // The arguments of the send, and the address of the status, are evaluated once the receive is posted.
        for argument in own.iter().filter(|_| call.sends() || call.status == StatusUse::Used) {
            scene.leaves_alone(argument, &held)?;
        }
        if posts_send {
            held.extend(buffers(true));
        }
        if call.status == StatusUse::Used {
            held.extend(scene.held_status(call, own, window)?);
        }
        scene.can_change_callee(call.frame, span)?;
        let (flow, is_guarded) = (&scene.context.flow, scene.is_guarded(event, call.statement, statement));
        let news = if self.policy.passes_idle_signals { flow.telling_news_at(event) } else { flow.news_at(event) };
        window.held.add(Some(window.members.len()), held);
        window.news = window.news.max(news);
        window.may_send_much |= posts_send || (call.is_large && !call.sends());
        window.members.push(PostedCall { call: call.clone(), posts_send, is_conditional: false, is_guarded });
        Ok(())
    }

    fn step(
        &self,
        window: &mut PendingWindow,
        frame: FrameId,
        statement: RegionId,
        index: usize,
    ) -> Result<(), Obstacle> {
        let (scene, event) = (self.scene, &self.scene.timeline.events[index]);
        if scene.leaves(event, frame, statement) {
            return Err(Obstacle::new(Rule::ControlFlow, "control leaves the block here", event.span));
        }
        let is_open = frame == ROOT
            && (self.policy.groups_past_work || (self.policy.groups && window.work.is_empty()))
            && window.early_waits.is_empty();
        if is_open
            && event.mpi().is_some()
            && let Ok(call) = scene.message(index)
        {
            let mut joined = window.clone();
            if self.join(&mut joined, &call, statement).is_ok() {
                *window = joined;
                return Ok(());
            }
        }
        self.pass(window, index)
    }

    /// Crosses a statement, from event `from` on.
    fn cross(
        &self,
        window: &mut PendingWindow,
        frame: FrameId,
        statement: RegionId,
        from: usize,
    ) -> Result<(), Obstacle> {
        let (scene, events) = (self.scene, self.scene.timeline.events_of(frame, statement));
        let (mut index, mut is_work) = (events.start.max(from), false);
        let mut resumed = index;
        while index < events.end {
            match self.step(window, frame, statement, index) {
                Ok(()) => index += 1,
                Err(obstacle) => {
                    let (wait, arm) = self
                        .branch_wait(window, statement, index)
                        .filter(|_| frame == ROOT && from == 0)
                        .ok_or(obstacle)?;
                    is_work |=
                        window.overlaps_work(scene, resumed..scene.timeline.events_of(ROOT, wait).start.max(resumed));
                    window.early_waits.push(wait);
                    index = scene.timeline.events_of(ROOT, arm).end;
                    resumed = index;
                }
            }
        }
        if is_work || window.overlaps_work(scene, resumed.min(events.end)..events.end) {
            window.work.push(statement);
        }
        window.offset = scene.can_be_crossed(frame, statement, window.offset)?;
        window.events.end = window.events.end.max(events.end);
        window.last = Some(statement);
        Ok(())
    }

    /// The statement before which a branch must wait for the sake of an event, and that branch.
    fn branch_wait(&self, window: &PendingWindow, statement: RegionId, index: usize) -> Option<(RegionId, RegionId)> {
        let (scene, program, editor) = (self.scene, self.scene.program, self.scene.editor(ROOT).ok()?);
        let (start, event) = (scene.timeline.events_of(ROOT, statement).start, &scene.timeline.events[index]);
        let has_member_within = window.members.iter().any(|member| member.call.event >= start);
        let is_arm = |&region: &RegionId| {
            scene.parents().parent(region).is_some_and(|it| matches!(program[it].kind, RegionKind::If { .. }))
        };
        let mut path: Vec<RegionId> = scene
            .parents()
            .ancestors(scene.region_in(event, ROOT)?)
            .take_while(|&region| region != statement)
            .collect();
        path.push(statement);
        path.reverse();
        let straight = path
            .iter()
            .position(|&region| matches!(program[region].kind, RegionKind::Loop(_) | RegionKind::Switch { .. }))
            .map_or(path.len(), |end| end + 1);
        let position = path[..straight].iter().skip(1).rposition(is_arm)? + 1;
        let arm = path[position];
        let wait = if editor.block(arm).is_some() { *path.get(position + 1)? } else { arm };
        let can_wait = editor.before(wait, &[]).is_some()
            && editor.items_from(wait).is_none_or(|rest| editor.allows_statement_before(&rest))
            && scene.has_one_entry(arm).is_ok();
        let keeps_meaning = window.members.iter().all(|member| scene.wait_fits(&member.call, program[wait].span));
        (self.policy.waits_in_branches && can_wait && keeps_meaning && !has_member_within).then_some((wait, arm))
    }
}
