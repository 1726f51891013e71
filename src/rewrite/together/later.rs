//! What goes ahead in a later turn of a loop, checked against what an earlier turn holds and defers.

use super::gather::Gathered;
use super::step::communicates;
use super::turns::{ExchangeLoop, PendingBuffer};
use crate::flow::sections::{
    EventKind, Fact, Poly, ROOT, Renaming, Section, SectionEvent, SectionSymbol, Separation, Tests,
};
use crate::ir::VariableId;
use crate::mpi::Role;
use crate::rewrite::scene::{HeldMemory, MoveDirection, Scene};
use crate::rewrite::{Obstacle, Rule};

/// An event of the timeline, with other symbols for all that varies from turn to turn.
struct LaterEvent {
    index: usize,
    event: SectionEvent,
    /// Of its step.
    scratch: Vec<VariableId>,
}

/// A message's buffer that shares no byte with that of another turn, given the facts under which it is posted.
struct OwnPart {
    section: Section,
    facts: Vec<Fact>,
}

pub struct LaterTurn<'l> {
    scene: &'l Scene<'l>,
    repeated: ExchangeLoop<'l>,
    events: Vec<LaterEvent>,
    /// That it is later.
    order: Vec<Fact>,
    separation: Separation<'l>,
    /// The calls whose messages go through spare memory, each with whether it is the one that they send.
    staged: Vec<(usize, bool)>,
    parts: Vec<OwnPart>,
}

impl<'l> LaterTurn<'l> {
    pub fn new(
        scene: &'l Scene<'l>,
        repeated: ExchangeLoop<'l>,
        gathered: &Gathered,
        is_testable: &'l dyn Fn(SectionSymbol) -> bool,
    ) -> LaterTurn<'l> {
        let (timeline, flow) = (&scene.timeline, &scene.context.flow);
        let turn = &timeline.loops[repeated.turn];
        let mut renaming = Renaming::new(&timeline.symbols, turn.start);
        let counter = flow.paths().counter(repeated.region).map(|it| (it.variable, it.step));
        let clause = repeated.parts.step.and_then(|it| flow.paths().straight_instructions(it));
        let steps = clause.into_iter().flatten().filter_map(|it| flow.step_of(it));
        let advance = |(variable, step): (VariableId, i128)| {
            let (_, symbol, _) = turn.counters.iter().find(|it| it.0 == variable)?;
            let distance = &Poly::from(renaming.symbol(*symbol)) - &(*symbol).into();
            Some(Fact::NotNegative((&distance * &step.signum().into()).plus(-step.abs())))
        };
        let order = counter.into_iter().chain(steps).filter_map(advance).collect();
        let goes_ahead = |index: &usize| {
            !timeline.events[*index].is_full_wait()
                && !gathered.deferred.iter().any(|it| it.step.events.contains(index))
        };
        let later = |index: usize| {
            let step = gathered.ahead.iter().find(|it| it.events.contains(&index));
            let scratch = step.map(|it| it.scratch.clone()).unwrap_or_default();
            LaterEvent { index, event: renaming.event(&timeline.events[index]), scratch }
        };
        let events = timeline.events_of(ROOT, repeated.region).filter(goes_ahead).map(later).collect();
        let separation = Separation { turns_of: Some(turn.start), ..scene.separation(Some(is_testable)) };
        LaterTurn { scene, repeated, events, order, separation, staged: Vec::new(), parts: Vec::new() }
    }

    /// A send then holds its buffer no longer. A receive writes its buffer after the wait, and not where it is posted.
    pub fn stage(&mut self, buffer: &PendingBuffer) {
        self.staged.push((buffer.event, buffer.is_sent));
    }

    /// Takes it as tested that no two turns have a byte of this buffer in common.
    pub fn keep_apart(&mut self, buffer: &PendingBuffer) {
        let part = |held: &HeldMemory| OwnPart { section: held.access.section.clone(), facts: held.facts.clone() };
        self.parts.extend(buffer.held.iter().map(part));
    }

    fn lies_in(&self, part: &OwnPart, section: &Section, facts: Vec<Fact>) -> bool {
        part.facts.iter().all(|fact| facts.contains(fact)) && self.scene.timeline.covers(&part.section, section, facts)
    }

    fn spares(&self, held: &HeldMemory, LaterEvent { index, event, .. }: &LaterEvent) -> Result<Tests, Obstacle> {
        let (own, whole) =
            (&self.scene.timeline.events[*index], self.scene.spares(held, event, &self.order, self.separation));
        if whole.as_ref().is_ok_and(Vec::is_empty) || matches!(event.kind, EventKind::Summary(_)) {
            return whole;
        }
        let is_staged = self.staged.contains(&(*index, false));
        let landing = own.mpi().filter(|_| is_staged).and_then(|call| call.through(Role::ReceiveBuffer).next());
        let mut tests = Vec::new();
        for (original, access) in own.accesses().zip(event.accesses()) {
            let has_both = |part: &OwnPart| {
                self.lies_in(part, &held.access.section, held.facts.clone())
                    && self.lies_in(part, &original.section, own.facts())
            };
            if !landing.is_some_and(|it| std::ptr::eq(it, original)) && !self.parts.iter().any(has_both) {
                let alone = event.with_kind(EventKind::Access(access.clone(), None));
                let found = self.scene.spares(held, &alone, &self.order, self.separation);
                tests.extend(found.map_err(|other| whole.clone().err().unwrap_or(other))?);
            }
        }
        Ok(tests)
    }

    pub fn leaves_alone(&self, held: &[HeldMemory]) -> Result<Tests, Obstacle> {
        let each = self.events.iter().flat_map(|later| held.iter().map(move |it| self.spares(it, later)));
        Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The tests under which it can run before the wait and the deferred steps of any earlier turn, if those work out
    /// the `replayed` registers again.
    pub fn check(
        &self,
        gathered: &Gathered,
        buffers: &[PendingBuffer],
        replayed: &[VariableId],
    ) -> Result<Tests, Obstacle> {
        let (scene, timeline, window) = (self.scene, &self.scene.timeline, &gathered.window);
        let arrays = window.taken.iter().filter(|it| it.array.is_some()).flat_map(|it| it.awaited.held.clone());
        let is_held = |it: &&PendingBuffer| !(it.is_sent && self.staged.contains(&(it.event, true)));
        let held: Vec<HeldMemory> =
            buffers.iter().filter(is_held).flat_map(|it| it.held.clone()).chain(arrays).collect();
        let (mut tests, body) = (self.leaves_alone(&held)?, timeline.events_of(ROOT, self.repeated.parts.body));
        let is_replayed =
            |held: &&HeldMemory| timeline.variable_of(&held.access.section).is_some_and(|it| replayed.contains(&it));
        for later in &self.events {
            let own = &timeline.events[later.index];
            scene.lets_pass(own, MoveDirection::Later(window.news))?;
            if communicates(own) && !body.contains(&later.index) {
                return Err(Obstacle::new(Rule::InExpression, "the loop's own clauses communicate", own.span));
            }
            // The end of the body and the third clause come to run before the wait of their own turn too.
            let ends_turn = later.index >= window.events.end;
            scene.leaves_alone(own, window.held.iter().filter(|_| ends_turn))?;
            for deferred in &gathered.deferred {
                for held in deferred.concerned_by(scene, &later.event, &later.scratch).filter(|it| !is_replayed(it)) {
                    tests.extend(self.spares(held, later)?);
                    scene.leaves_alone(own, (ends_turn && !body.contains(&later.index)).then_some(held))?;
                }
            }
        }
        Ok(tests)
    }
}
