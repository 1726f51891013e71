//! What code may not do while a request is pending.

use std::ops::Range;
use std::rc::Rc;

use super::{Obstacle, Scene};
use crate::flow::sections::{
    EventKind, Fact, FrameId, LoopId, Poly, Section, SectionAccess, SectionEvent, SectionSymbol, Separation, Tests,
};
use crate::flow::{Actions, Footprint, News};
use crate::ir::*;
use crate::mpi::{Kind, Role, SendMode};
use crate::rewrite::Rule;

/// Memory that a pending request, or a statement that is being moved, still needs.
#[derive(Clone)]
pub struct HeldMemory {
    pub access: SectionAccess,
    /// What is known wherever it is held.
    pub facts: Vec<Fact>,
    pub rule: Rule,
    /// As in "the buffer `halo`".
    pub what: String,
}

/// What a window holds, each with the member that it belongs to. Copies share their storage.
#[derive(Clone, Default)]
pub struct Holdings {
    each: Rc<Vec<(Option<usize>, HeldMemory)>>,
    memory: Rc<Footprint>,
}

impl Holdings {
    pub fn add(&mut self, member: Option<usize>, held: Vec<HeldMemory>) {
        for HeldMemory { access: SectionAccess { section, .. }, .. } in &held {
            Rc::make_mut(&mut self.memory).union_with(&Footprint::new(&section.objects, section.part));
        }
        Rc::make_mut(&mut self.each).extend(held.into_iter().map(|held| (member, held)));
    }

    pub fn is_empty(&self) -> bool {
        self.each.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &HeldMemory> {
        self.each.iter().map(|(_, held)| held)
    }

    /// All of them, or none if the event keeps to other memory.
    pub fn concerned_by(&self, event: &SectionEvent) -> &[(Option<usize>, HeldMemory)] {
        if touches(event, &self.memory) { &self.each } else { &[] }
    }
}

fn touches(event: &SectionEvent, memory: &Footprint) -> bool {
    match &event.kind {
        EventKind::Summary(effects) => memory.overlaps(&effects.reads) || memory.overlaps(&effects.writes),
        _ => event.accesses().any(|access| memory.touches(&access.section.objects, access.section.part)),
    }
}

fn writes(event: &SectionEvent, memory: &Footprint) -> bool {
    match &event.kind {
        EventKind::Summary(effects) => memory.overlaps(&effects.writes),
        _ => event.accesses().any(|it| it.writes && memory.touches(&it.section.objects, it.section.part)),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MoveDirection {
    /// A post moves up.
    Earlier,
    /// A wait moves down, from which the rank learns this.
    Later(News),
}

impl Scene<'_> {
    /// What a call holds through one of its arguments.
    pub fn held_by(&self, event: &SectionEvent, role: Role) -> Vec<HeldMemory> {
        let Some(call) = event.mpi() else { return Vec::new() };
        let argument = call
            .known
            .position(role)
            .and_then(|position| self.program[event.instruction?].call()?.arguments.get(position).copied());
        let (rule, noun) =
            if role == Role::Status { (Rule::StatusInUse, "status") } else { (Rule::BufferInUse, "buffer") };
        let what = format!("the {noun} `{}`", argument.map(|it| self.program.describe(it)).unwrap_or_default());
        call.through(role)
            .map(|access| HeldMemory { access: access.clone(), facts: event.facts(), rule, what: what.clone() })
            .collect()
    }

    /// All that some events access, which code that changes places with them must leave alone.
    pub fn held_by_all(&self, events: &[SectionEvent], rule: Rule) -> Vec<HeldMemory> {
        let mut held = Vec::new();
        for event in events {
            let what = match &event.kind {
                EventKind::Access(_, Some(place)) => format!("`{}`", self.program.describe(*place)),
                _ => "memory that this code needs".to_owned(),
            };
            let mut accesses: Vec<SectionAccess> = event.accesses().cloned().collect();
            if let EventKind::Summary(effects) = &event.kind {
                self.blame(event);
                let anywhere = |(memory, writes): (&Footprint, bool)| SectionAccess {
                    section: Section::anywhere_in(memory.objects()),
                    reads: !writes,
                    writes,
                };
                accesses.extend([(&effects.reads, false), (&effects.writes, true)].map(anywhere));
            }
            held.extend(accesses.into_iter().map(|access| HeldMemory {
                access,
                facts: event.facts(),
                rule,
                what: what.clone(),
            }));
        }
        held
    }

    /// Whether a summary's reads or writes, which are `memory`, may touch a section. That is then held against it.
    pub fn summary_touches(&self, event: &SectionEvent, memory: &Footprint, section: &Section) -> bool {
        let touches = memory.touches(&section.objects, section.part);
        if touches {
            self.blame(event);
        }
        touches
    }

    pub fn separation<'s>(&'s self, is_testable: Option<&'s dyn Fn(SectionSymbol) -> bool>) -> Separation<'s> {
        Separation { symbols: &self.timeline.symbols, is_testable, turns_of: None }
    }

    /// Checks that an event leaves held memory alone, with no test at run time.
    pub fn leaves_alone<'h>(
        &self,
        event: &SectionEvent,
        held: impl IntoIterator<Item = &'h HeldMemory>,
    ) -> Result<(), Obstacle> {
        held.into_iter().try_for_each(|held| self.spares(held, event, &[], self.separation(None)).map(drop))
    }

    /// Whether a value is the same in all turns of a loop.
    pub fn is_invariant(&self, value: &Poly, turn: LoopId) -> bool {
        self.timeline.symbols.born(value) < self.timeline.loops[turn].start
    }

    /// The tests under which an event leaves held memory alone. `assumed` is known besides the facts of both.
    pub fn spares(
        &self,
        held: &HeldMemory,
        event: &SectionEvent,
        assumed: &[Fact],
        separation: Separation,
    ) -> Result<Tests, Obstacle> {
        let facts = || [held.facts.clone(), event.facts(), assumed.to_vec()].concat();
        let obstacle = |writes: bool| {
            let unknown_extent = if held.access.section.bytes.is_none() && held.rule == Rule::BufferInUse {
                ", whose extent is not known,"
            } else {
                ""
            };
            let usage = self.describe_use(event, writes);
            let usage = usage.strip_suffix(&format!(" as {}", held.what)).unwrap_or(&usage);
            Obstacle::new(held.rule, format!("{}{unknown_extent} may be {usage}", held.what), event.span)
        };
        if let EventKind::Summary(effects) = &event.kind {
            let meets = |memory: &Footprint| self.summary_touches(event, memory, &held.access.section);
            if meets(&effects.writes) || (held.access.writes && meets(&effects.reads)) {
                return Err(obstacle(meets(&effects.writes)));
            }
        }
        let mut tests = Vec::new();
        for access in event.accesses().filter(|access| access.writes || held.access.writes) {
            tests.extend(
                separation
                    .between(&held.access.section, &access.section, &facts)
                    .ok_or_else(|| obstacle(access.writes))?,
            );
        }
        Ok(tests)
    }

    fn describe_use(&self, event: &SectionEvent, writes: bool) -> String {
        let verb = if writes { "written" } else { "read" };
        let callee =
            event.instruction.and_then(|it| self.program[it].call()).and_then(|call| self.program.direct_callee(call));
        match (&event.kind, callee) {
            (EventKind::Access(_, Some(place)), _) => format!("{verb} as `{}`", self.program.describe(*place)),
            (EventKind::Access(_, None), None) if event.instruction.is_none() => {
                if writes { "at the end of its life" } else { "read by a clause of a directive" }.into()
            }
            (_, Some(callee)) => format!("{verb} by `{}`", self.program[callee].name),
            _ => verb.into(),
        }
    }

    /// Checks what an event does besides using held memory.
    pub fn lets_pass(&self, event: &SectionEvent, direction: MoveDirection) -> Result<(), Obstacle> {
        self.check_actions(event, direction).inspect_err(|_| self.blame(event))
    }

    fn check_actions(&self, event: &SectionEvent, direction: MoveDirection) -> Result<(), Obstacle> {
        let (flow, actions) = (&self.context.flow, event.actions());
        let stop = |rule, reason: &str| Err(Obstacle::new(rule, reason, event.span));
        let is_earlier = direction == MoveDirection::Earlier;
        let has_synchronous_sends =
            || flow.calls_any(|known| matches!(known.kind, Kind::Send(SendMode::Synchronous, _)));
        let barriers = [
            (Actions::UNKNOWN, Rule::UnknownCode, "code without source may do anything"),
            (
                Actions::THREADS,
                Rule::Threads,
                "this may synchronise with other threads, or is under a pragma that is not known",
            ),
            (Actions::OTHER_MPI, Rule::MpiCall, "this MPI call may not be reordered with a message"),
            (Actions::EXIT | Actions::FAIL.when(is_earlier), Rule::ControlFlow, "the program may end or jump here"),
            (Actions::ERRNO, Rule::Errno, "the program looks at `errno`, which an MPI call may change"),
            (Actions::CLOCK, Rule::Timed, "the program reads a clock here, and would measure something else"),
            (
                Actions::IO.when(actions.any(Actions::IO) && (!is_earlier || has_synchronous_sends())),
                Rule::InputOutput,
                "input or output here may show whether the message has arrived",
            ),
        ];
        if let Some((_, rule, reason)) = barriers.into_iter().find(|(barrier, ..)| actions.any(*barrier)) {
            return stop(rule, reason);
        }
        if touches(event, flow.background_memory()) {
            return stop(
                Rule::OrderRevealed,
                "this memory is shared with other ranks or with a freed request, and the message may say that it is ready",
            );
        }
        if direction != MoveDirection::Later(News::Nothing)
            && touches(event, &flow.foreign_memory(direction == MoveDirection::Later(News::Signal)))
        {
            return stop(
                Rule::OrderRevealed,
                "a library may share this memory with other ranks, and the message may say that it is ready",
            );
        }
        if is_earlier && event.instruction.is_some_and(|it| flow.may_commit_datatype(it)) {
            return stop(Rule::MpiCall, "this may commit the datatype, through a copy of its handle");
        }
        if let Some(handler) = flow.jumping_handler() {
            let reason = "a handler may leave by `longjmp` at any point, and so skip the wait";
            return Err(Obstacle::new(Rule::ControlFlow, reason, self.program[handler].span));
        }
        if !is_earlier && writes(event, flow.seen_by_error_handlers()) {
            return stop(Rule::ReturnCode, "an error handler reads this memory, and would run later");
        }
        let reorders = match event.mpi().map(|call| call.known.kind) {
            _ if direction == MoveDirection::Later(News::Nothing) => false,
            // An earlier post shows only to a sender that waits for it.
            Some(Kind::Wait(_)) => is_earlier && (!flow.is_whole() || has_synchronous_sends()),
            Some(Kind::Receive(_)) if !is_earlier => !flow.is_whole() || has_synchronous_sends(),
            _ => {
                actions.any(Actions::SEND | Actions::RECEIVE | Actions::COLLECTIVE | Actions::COMPLETION | Actions::IO)
            }
        };
        if reorders && direction == MoveDirection::Later(News::Signal) {
            return stop(
                Rule::Signal,
                "the message brings no data that is read, so it is there to hold this call back",
            );
        }
        if is_earlier
            && actions.any(Actions::RECEIVE | Actions::COMPLETION | Actions::COLLECTIVE)
            && has_synchronous_sends()
        {
            return stop(Rule::Signal, "a synchronous send may be there to wait for this call");
        }
        match reorders.then(|| flow.order_witness(event.instruction)).flatten() {
            Some(witness) => {
                let function = crate::rewrite::context::enclosing_function(self.program, witness.span);
                let place = function.map(|it| format!(" (in `{}`)", self.program[it].name)).unwrap_or_default();
                stop(
                    Rule::OrderRevealed,
                    &format!(
                        "this may tell other ranks that the message has arrived, and {} could reveal a change of order{place}",
                        witness.what
                    ),
                )
            }
            None => Ok(()),
        }
    }

    /// Checks that a copy of some code is certain to compute the same bits as the original.
    pub fn rounds_alike(&self, region: RegionId) -> Result<(), Obstacle> {
        let reason = "the compiler may fuse or reorder this arithmetic, and need not do it alike in two copies";
        let loose = self.context.flow.loose_arithmetic(region, Floating::Contracted);
        loose.map_or(Ok(()), |operation| Err(Obstacle::new(Rule::FloatingPointMode, reason, operation)))
    }

    pub fn callee_rounds_alike(&self, call: InstructionId) -> Result<(), Obstacle> {
        let mut bodies = self.context.flow.callees(call).iter().filter_map(|&it| self.program[it].definition());
        bodies.try_for_each(|body| self.rounds_alike(body.root))
    }

    /// Whether an event is a jump out of `statement`, which is in `frame`.
    pub fn leaves(&self, event: &SectionEvent, frame: FrameId, statement: RegionId) -> bool {
        matches!(event.kind, EventKind::Jump)
            && event.frame == frame
            && self
                .jump_target(event.region)
                .is_none_or(|target| !self.parents().ancestors(target).any(|it| it == statement))
    }

    /// The loop or switch that a `break` or `continue` belongs to.
    pub fn jump_target(&self, jump: RegionId) -> Option<RegionId> {
        let is_break = matches!(self.program[jump].kind, RegionKind::Break);
        let is_target = |&region: &RegionId| match self.program[region].kind {
            RegionKind::Loop(_) => true,
            RegionKind::Switch { .. } => is_break,
            _ => false,
        };
        self.parents()
            .ancestors(jump)
            .find(is_target)
            .filter(|_| is_break || matches!(self.program[jump].kind, RegionKind::Continue))
    }

    /// Checks that control enters a statement only at its start.
    pub fn has_one_entry(&self, statement: RegionId) -> Result<(), Obstacle> {
        let program = self.program;
        let is_entry = |&region: &RegionId| match program[region].kind {
            RegionKind::Label(label) => {
                let switch =
                    self.parents().ancestors(region).find(|&it| matches!(program[it].kind, RegionKind::Switch { .. }));
                program[label].name.is_some()
                    || switch.is_none_or(|switch| !self.parents().ancestors(switch).any(|it| it == statement))
            }
            _ => false,
        };
        match program.regions_in(statement).find(is_entry) {
            Some(label) => {
                Err(Obstacle::new(Rule::ControlFlow, "control can enter at this label", program[label].span))
            }
            None => Ok(()),
        }
    }

    /// Checks text that code is moved over: a name must mean the same at both ends.
    pub fn keeps_macros(&self, frame: FrameId, bytes: Range<usize>, blocker: Span) -> Result<(), Obstacle> {
        match self.editor(frame)?.file.changes_macros(bytes) {
            true => Err(Obstacle::new(Rule::Preprocessor, "a `#define` or an `#include` lies in the way", blocker)),
            false => Ok(()),
        }
    }

    /// All checks of a statement that do not go event by event. `from` is where the window's text has got to.
    pub fn can_be_crossed(&self, frame: FrameId, statement: RegionId, from: usize) -> Result<usize, Obstacle> {
        let (editor, span) = (self.editor(frame)?, self.program[statement].span);
        self.has_one_entry(statement)?;
        let location = self
            .context
            .loaded
            .locate_enclosing(span)
            .filter(|it| editor.is_here(it))
            .ok_or_else(|| Obstacle::uneditable(span))?;
        let bytes = location.invocation.unwrap_or(location.bytes);
        self.keeps_macros(frame, from.min(bytes.start)..from.max(bytes.end), span)?;
        Ok(if from <= bytes.start {
            bytes.end
        } else if from >= bytes.end {
            bytes.start
        } else {
            from
        })
    }
}
