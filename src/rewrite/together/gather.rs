//! Sorts statements into those that go ahead while requests are pending, and those that are deferred until after the wait.

use std::rc::Rc;

use super::step::{DeferredStep, Step, StepGuard, communicates};
use crate::flow::sections::{EventKind, ROOT, SectionEvent, Tests};
use crate::flow::{Actions, News};
use crate::ir::*;
use crate::mpi::Role;
use crate::rewrite::scene::{Awaited, MoveDirection, PendingWindow, Scan, ScanPolicy, Scene};
use crate::rewrite::{Obstacle, Rule};
use crate::source::words;

/// More deferred statements than this make a diff that nobody wants.
const MOST_DEFERRED: usize = 16;
const MOST_REQUESTS: usize = 64;

/// What the statements so far have become.
#[derive(Clone)]
pub struct Gathered {
    pub window: PendingWindow,
    pub ahead: Vec<Rc<Step>>,
    pub deferred: Vec<Rc<DeferredStep>>,
    /// Those under which the deferred steps may be passed.
    pub tests: Tests,
    /// How many waits no longer stand before a message that they held up.
    pub saved_waits: usize,
    /// The calls that waited, since the last message that gains by it.
    waits: Vec<usize>,
    /// The work that runs while a large send of a blocking call is pending, unless it is packing.
    pub idle_work: Vec<Rc<Step>>,
}

pub struct Gatherer<'s> {
    scene: &'s Scene<'s>,
    pub scan: Scan<'s>,
    /// The block of the statements, or the body of the loop.
    block: RegionId,
    /// In a loop all waits are taken over, and a turn may end before its first message.
    is_turn: bool,
}

impl<'s> Gatherer<'s> {
    pub fn new(
        scene: &'s Scene<'s>,
        first: RegionId,
        block: RegionId,
        policy: ScanPolicy,
        is_turn: bool,
    ) -> Gatherer<'s> {
        let scan = Scan::new(scene, first, ScanPolicy { passes_idle_signals: true, ..policy });
        Gatherer { scene, scan, block, is_turn }
    }

    pub fn start(&self, first: RegionId) -> Result<Gathered, Obstacle> {
        let scene = self.scene;
        let bytes =
            scene.editor(ROOT)?.statement(first).ok_or_else(|| Obstacle::uneditable(scene.program[first].span))?;
        let events = scene.timeline.events_of(ROOT, if self.is_turn { self.block } else { first });
        let (ahead, deferred, tests, waits, idle_work) = Default::default();
        let window = PendingWindow::new(first, events.start, bytes.start);
        Ok(Gathered { window, ahead, deferred, tests, saved_waits: 0, waits, idle_work })
    }

    /// Adds a step in the first way that is legal: ahead, deferred, or as an `if` whose statements part.
    pub fn add(&self, gathered: &Gathered, step: &Rc<Step>) -> Result<Gathered, Obstacle> {
        let mut gathered = gathered.clone();
        for &statement in &step.statements {
            gathered.window.offset = self.scene.can_be_crossed(ROOT, statement, gathered.window.offset)?;
        }
        let outer = step.guard.as_ref().map_or(step.statements[step.statements.len() - 1], |guard| guard.branch);
        let attempt = |way: &dyn Fn(&mut Gathered) -> Result<(), Obstacle>| {
            let mut next = gathered.clone();
            way(&mut next).map(|()| next)
        };
        let mut next = attempt(&|it| self.go_ahead(it, step, outer)).or_else(|obstacle| {
            let deferred = attempt(&|it| self.defer(it, step));
            deferred.or_else(|_| attempt(&|it| self.part(it, step).ok_or_else(|| obstacle.clone())?))
        })?;
        next.window.last = Some(outer);
        next.window.events.end = next.window.events.end.max(step.events.end);
        if next.window.slots_before(usize::MAX) > MOST_REQUESTS || next.deferred.len() > MOST_DEFERRED {
            return Err(Obstacle::new(Rule::NoWork, "the exchange is too long", step.span(self.scene)));
        }
        Ok(next)
    }

    /// `outer` is the statement of the block that holds the step.
    fn go_ahead(&self, gathered: &mut Gathered, step: &Rc<Step>, outer: RegionId) -> Result<(), Obstacle> {
        let scene = self.scene;
        if gathered.window.may_send_much && !gathered.window.members.is_empty() && self.is_work(step) {
            gathered.idle_work.push(step.clone());
        }
        if !self.is_replayed_in_place(gathered, step) {
            for &statement in &step.statements {
                for index in scene.timeline.events_of(ROOT, statement) {
                    self.can_leave(gathered, &scene.timeline.events[index], statement)?;
                    self.pass(gathered, index, &step.scratch, outer)?;
                }
            }
        } else {
            step.events.clone().try_for_each(|index| self.scan.pass(&mut gathered.window, index))?;
        }
        gathered.ahead.push(step.clone());
        Ok(())
    }

    /// Whether a step of a turn, such as `offset += count`, changes only registers, and the deferred steps at most read
    /// what it names. The loop that runs those repeats it after them, so they still see the earlier values.
    fn is_replayed_in_place(&self, gathered: &Gathered, step: &Step) -> bool {
        let (scene, flow) = (self.scene, &self.scene.context.flow);
        let is_harmless = |event: &SectionEvent| {
            let EventKind::Access(access, _) = &event.kind else { return false };
            let is_register = scene.timeline.variable_of(&access.section).is_some_and(|it| flow.is_register(it));
            let mut others = gathered.deferred.iter().flat_map(|it| it.concerned_by(scene, event, &[]));
            event.frame == ROOT
                && (is_register || !access.writes)
                && !others.any(|it| it.access.writes && it.access.section.may_meet(&access.section))
        };
        let is_expression = |&it: &RegionId| scene.program[it].statement == Some(Statement::Expression);
        self.is_turn
            && !gathered.deferred.is_empty()
            && step.guard.is_none()
            && step.statements.iter().all(is_expression)
            && step.scratch.is_empty()
            && scene.timeline.events[step.events.clone()].iter().all(is_harmless)
    }

    fn is_work(&self, step: &Step) -> bool {
        self.scene.is_work(&self.scene.timeline.events[step.events.clone()])
    }

    fn can_leave(&self, gathered: &Gathered, event: &SectionEvent, statement: RegionId) -> Result<(), Obstacle> {
        let scene = self.scene;
        let ends_idle_turn = || {
            let earlier = &scene.timeline.events[gathered.window.events.start..];
            self.is_turn
                && scene.jump_target(event.region) == scene.parents().parent(self.block)
                && !earlier.iter().take_while(|it| !std::ptr::eq(*it, event)).any(communicates)
        };
        match scene.leaves(event, ROOT, statement) && !ends_idle_turn() {
            true => Err(Obstacle::new(Rule::ControlFlow, "control leaves the block here", event.span)),
            false => Ok(()),
        }
    }

    /// Lets an event run before the wait and the deferred steps.
    fn pass(
        &self,
        gathered: &mut Gathered,
        index: usize,
        scratch: &[VariableId],
        outer: RegionId,
    ) -> Result<(), Obstacle> {
        let (scene, event) = (self.scene, &self.scene.timeline.events[index]);
        if communicates(event) && scene.is_fallback(event) {
            return Err(Obstacle::new(
                Rule::Fallback,
                "an earlier rewrite kept this for when its test fails",
                event.span,
            ));
        }
        if event.is_full_wait() {
            return self.take(gathered, index);
        }
        if !gathered.deferred.is_empty() {
            scene.lets_pass(event, MoveDirection::Later(gathered.window.news))?;
        }
        for deferred in &gathered.deferred {
            let tests = self.scan.with_separation(&gathered.window, |it| deferred.lets_pass(scene, event, scratch, it));
            gathered.tests.extend(tests?);
        }
        if !communicates(event) {
            return self.scan.pass(&mut gathered.window, index);
        }
        let waits = match event.mpi() {
            Some(call) if call.is_plain_post() => self.scan.pass(&mut gathered.window, index).map(|()| false)?,
            _ => self.post(gathered, index, outer)?,
        };
        self.count_gain(gathered, event);
        gathered.waits.extend(waits.then_some(index));
        let is_sent = |step: &Rc<Step>| {
            let stores = scene.timeline.events[step.events.clone()].iter().flat_map(SectionEvent::accesses);
            let sent = || event.mpi().into_iter().flat_map(|call| call.through(Role::SendBuffer));
            stores.filter(|it| it.writes).any(|store| sent().any(|it| it.section.may_meet(&store.section)))
        };
        gathered.idle_work.retain(|step| !is_sent(step));
        Ok(())
    }

    /// Makes a post of a blocking call, unless it is a send that stays as it is. Tells which.
    fn post(&self, gathered: &mut Gathered, index: usize, outer: RegionId) -> Result<bool, Obstacle> {
        let (scene, event) = (self.scene, &self.scene.timeline.events[index]);
        let call = scene.message(index).map_err(|it| Obstacle { blocker: it.blocker.or(Some(event.span)), ..it })?;
        let is_posted = call.receives() || (call.is_large && self.scan.policy.posts_sends);
        match is_posted {
            true => self.scan.join(&mut gathered.window, &call, outer)?,
            false => self.scan.pass(&mut gathered.window, index)?,
        }
        Ok(is_posted)
    }

    /// A receive holds up the next send, and a large message whatever comes next. Small receives hold each other up not at all.
    fn count_gain(&self, gathered: &mut Gathered, event: &SectionEvent) {
        let (facts, events) = (event.facts(), &self.scene.timeline.events);
        let is_held_up_by = |&wait: &usize| {
            let may_both_run = !events[wait].facts().iter().any(|own| facts.iter().any(|it| it.contradicts(own)));
            let is_slow =
                |it: &SectionEvent| it.mpi().is_some_and(|call| call.may_send_much() || call.may_receive_much());
            may_both_run && (event.actions().any(Actions::SEND) || is_slow(&events[wait]) || is_slow(event))
        };
        if gathered.waits.iter().any(is_held_up_by) {
            gathered.saved_waits += 1;
            gathered.waits.clear();
        }
    }

    /// Whether a wait must give up its requests, since it cannot just move.
    pub fn must_take(&self, index: usize) -> bool {
        let scene = self.scene;
        self.is_turn
            || scene.timeline.events[index].frame != ROOT
            || scene.reuses_requests(index, scene.timeline.events_of(ROOT, self.block).end)
    }

    fn take(&self, gathered: &mut Gathered, index: usize) -> Result<(), Obstacle> {
        let (scene, event, window) = (self.scene, &self.scene.timeline.events[index], &mut gathered.window);
        let stop = |reason: &str| Err(Obstacle::new(Rule::RequestInUse, reason, event.span));
        let is_repeated = event.turn != scene.events(ROOT, self.block).first().and_then(|first| first.turn);
        if is_repeated || !self.must_take(index) {
            return stop("the wait stays where it is");
        }
        let taken = scene.take_wait(index, self.block)?;
        if taken.first_event() < window.events.start {
            return stop("the wait completes a request that is posted before the exchange");
        }
        window.hold(Awaited { may_send_much: false, ..taken.awaited.clone() });
        window.taken.push(Rc::new(taken));
        gathered.waits.push(index);
        Ok(())
    }

    fn defer(&self, gathered: &mut Gathered, step: &Rc<Step>) -> Result<(), Obstacle> {
        let (scene, program) = (self.scene, self.scene.program);
        let stop = |reason: &str| Err(Obstacle::new(Rule::BufferInUse, reason, step.span(scene)));
        let is_fixed = |&statement: &RegionId| {
            (program[statement].statement == Some(Statement::Declaration) && !self.is_turn)
                || !program[statement].pragmas.is_empty()
                || scene.context.flow.paths().escapes(statement).next().is_some()
                || scene.editor(ROOT).map_or(true, |it| it.block_around(statement) != scene.parents().parent(statement))
        };
        if step.statements.iter().any(is_fixed) {
            return stop("the statement cannot move");
        }
        for index in step.events.clone() {
            let event = &scene.timeline.events[index];
            if !event.is_full_wait() {
                if event.actions().without(Actions::LOOP) != Actions::NONE || event.is_failing {
                    return stop("the statement does more than compute");
                }
                scene.lets_pass(event, MoveDirection::Later(News::Signal))?;
            } else if event.frame != ROOT || scene.is_fallback(event) || !scene.context.is_selected(event.span) {
                return stop("the wait stays where it is");
            } else if self.must_take(index) {
                self.take(gathered, index)?;
            } else {
                gathered.window.hold(Awaited { may_send_much: false, ..scene.awaited(index)? });
                gathered.waits.push(index);
            }
        }
        // The guard is tested again, after what went ahead in its arm and in the other.
        if let Some(guard) = &step.guard {
            let tested = scene.held_by_all(&scene.timeline.events[guard.events.clone()], Rule::BufferInUse);
            let arms = &scene.timeline.events[guard.events.end..scene.timeline.events_of(ROOT, guard.branch).end];
            arms.iter().try_for_each(|event| scene.leaves_alone(event, &tested))?;
        }
        let is_taken = |index: usize| gathered.window.taken.iter().any(|taken| taken.event == index);
        let deferred = DeferredStep::new(scene, step.clone(), &is_taken);
        gathered.deferred.push(Rc::new(deferred));
        Ok(())
    }

    /// The statements in the first arm of an `if` as steps of their own. `None` unless it is such a statement.
    fn part(&self, gathered: &mut Gathered, step: &Step) -> Option<Result<(), Obstacle>> {
        let (scene, program, editor) = (self.scene, self.scene.program, self.scene.editor(ROOT).ok()?);
        let (&[branch], None) = (&step.statements[..], &step.guard) else { return None };
        let RegionKind::If { then, .. } = program[branch].kind else { return None };
        let (bytes, text, arm) = (editor.statement(branch)?, &editor.file.text, scene.timeline.events_of(ROOT, then));
        let is_written_out = words::names(text, bytes.clone()).next() == Some("if") && editor.block(then).is_some();
        let condition = words::list(text, bytes, b';').filter(|_| is_written_out && !arm.is_empty())?.pieces.pop()?;
        let guard = StepGuard { branch, condition: editor.text(condition), events: step.events.start..arm.start };
        let is_pure =
            scene.timeline.events[guard.events.clone()].iter().all(|it| matches!(it.kind, EventKind::Access(..)));
        let parted = || {
            guard.events.clone().try_for_each(|index| self.pass(gathered, index, &[], branch))?;
            let (items, mut done, mut next) = (editor.items(then), 0, arm.start);
            while done < items.len() {
                let inner = Rc::new(Step::new(scene, &items[done..], Some(guard.clone())));
                (done, next) = (done + inner.statements.len(), next.max(inner.events.end));
                *gathered = self.add(gathered, &inner)?;
            }
            for index in next..step.events.end {
                self.can_leave(gathered, &scene.timeline.events[index], branch)?;
                self.pass(gathered, index, &[], branch)?;
            }
            Ok(())
        };
        (is_pure && program[branch].pragmas.is_empty() && step.communicates(scene)).then(parted)
    }
}
