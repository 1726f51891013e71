//! Which buffers a wait of the program's own hands back.
//!
//! A post is known by its section if it is certain to be of the same turn of each loop as the wait. Otherwise all
//! that its buffers may point to is held.

use std::ops::Range;

use super::operation::call_text;
use super::{HeldMemory, Obstacle, PendingWindow, Scene, StatusUse};
use crate::flow::sections::{EventKind, MpiCall, ROOT, Section, SectionAccess, SectionEvent};
use crate::flow::{Actions, Footprint, News, libc_callee, mpi_callee};
use crate::ir::*;
use crate::mpi::{self, Computation, Kind, Quantity, Role};
use crate::rewrite::Rule;

/// A wait for more requests than this stays in its function.
const MOST_REQUESTS: i128 = 64;

#[derive(Clone, Default)]
pub struct Awaited {
    pub held: Vec<HeldMemory>,
    pub news: News,
    pub may_send_much: bool,
}

/// `MPI_Wait(…);` or `MPI_Waitall(…);` as a statement of its own, with statuses that nothing reads.
#[derive(Clone)]
pub struct PlainWait {
    pub event: usize,
    pub statement: RegionId,
    pub bytes: Range<usize>,
    pub arguments: Vec<String>,
    pub status: StatusUse,
}

/// A wait that is taken out of its function, to be written anew in another.
#[derive(Clone)]
pub struct OwnWait {
    pub wait: PlainWait,
    /// How many requests there are, or may be at most if `count_varies`.
    pub count: usize,
    pub count_varies: bool,
    /// In a callee: the name and the declaration of its array of requests, which becomes a parameter.
    pub array: Option<(Name, Range<usize>)>,
}

impl PlainWait {
    /// The test that stands for it.
    pub fn poll(&self, flag: &str) -> String {
        let (status, others) = self.arguments.split_last().map_or(("", &[][..]), |(last, others)| (last, others));
        format!(
            "if (!{flag}) MPI_Test{}({}, &{flag}, {status});",
            if others.len() > 1 { "all" } else { "" },
            others.join(", ")
        )
    }
}

pub(super) fn is_post(known: &mpi::MpiFunction) -> bool {
    known.position(Role::Request).is_some()
        && !matches!(known.kind, Kind::Wait(_) | Kind::Test(_) | Kind::Start | Kind::Request)
}

pub(super) fn request_of(event: &SectionEvent) -> Option<&Section> {
    Some(&event.mpi()?.through(Role::Request).next()?.section)
}

impl SectionEvent {
    /// `MPI_Wait` or `MPI_Waitall`.
    pub fn is_full_wait(&self) -> bool {
        self.mpi().is_some_and(|call| matches!(call.known.kind, Kind::Wait(Quantity::One | Quantity::All)))
    }
}

impl Awaited {
    pub fn add(&mut self, other: Awaited) {
        self.held.extend(other.held);
        self.news = self.news.max(other.news);
        self.may_send_much |= other.may_send_much;
    }
}

impl Scene<'_> {
    pub fn plain_wait(&self, index: usize) -> Option<PlainWait> {
        let (program, event) = (self.program, &self.timeline.events[index]);
        let (editor, instruction) =
            (self.editor(event.frame).ok()?, event.instruction.filter(|_| event.is_full_wait())?);
        let statement = self.parents().statement(program, event.region)?;
        let (text, call) = (call_text(&editor, instruction)?, program[instruction].call()?);
        let (bytes, status) = (editor.statement(statement)?, self.status(*call.arguments.last()?));
        let is_alone = program.instructions_in(statement).eq([instruction])
            && call.result.is_none()
            && program[statement].pragmas.is_empty();
        let arguments = text.arguments.into_iter().map(|argument| editor.text(argument)).collect();
        (is_alone && status != StatusUse::Used && editor.block_around(statement).is_some()).then_some(PlainWait {
            event: index,
            statement,
            bytes,
            arguments,
            status,
        })
    }

    /// The window that starts at a wait of the root frame, for a bounded number of requests.
    pub fn wait_in_root(&self, index: usize) -> Option<PendingWindow> {
        let (wait, event) = (
            self.plain_wait(index).filter(|_| self.context.is_selected(self.timeline.events[index].span))?,
            &self.timeline.events[index],
        );
        let (program, first) = (self.program, self.program[event.instruction?].call()?.arguments[0]);
        let fixed = if wait.arguments.len() == 2 { Some(1) } else { self.context.flow.constant(first) };
        let count =
            fixed.or_else(|| match program.types[program[self.timeline.variable_of(request_of(event)?)?].ty] {
                Type::Array { element, length: Length::Fixed(length) }
                    if !matches!(program.types[element], Type::Array { .. } | Type::Record(_)) =>
                {
                    Some(length.into())
                }
                _ => None,
            })?;
        let events = self.timeline.events_of(ROOT, wait.statement);
        let mut window = PendingWindow::new(wait.statement, events.start, wait.bytes.end);
        window.hold(self.awaited(index).ok()?);
        window.held.add(None, self.held_by_all(&self.timeline.events[events.clone()], Rule::RequestInUse));
        (window.last, window.events.end) = (Some(wait.statement), events.end);
        let is_movable =
            self.statements_around(event).first() == Some(&wait.statement) && (1..=MOST_REQUESTS).contains(&count);
        let is_unlabelled = self
            .parents()
            .parent(wait.statement)
            .is_some_and(|it| self.program[it].statement != Some(Statement::Labelled));
        window.own_wait = Some(OwnWait { wait, count: count as usize, count_varies: fixed.is_none(), array: None });
        (is_movable && is_unlabelled).then_some(window)
    }

    /// The window that starts at the end of a callee, whose last statement waits for an array of its own.
    pub fn wait_in_callee(&self, index: usize) -> Result<PendingWindow, Obstacle> {
        let (program, event) = (self.program, &self.timeline.events[index]);
        let found = || {
            let (wait, editor, root) =
                (self.plain_wait(index)?, self.editor(event.frame).ok()?, self.root_of(event.frame)?);
            let first = *self
                .statements_around(event)
                .first()
                .filter(|&&it| self.callee_frame(ROOT, it).is_some_and(|(frame, _)| frame == event.frame))?;
            let array = self
                .timeline
                .variable_of(request_of(event)?)
                .filter(|&it| matches!(program[it].storage, Storage::Automatic(owner) if owner == editor.function))?;
            let Type::Array { length: Length::Fixed(count), .. } = program.types[program[array].ty] else {
                return None;
            };
            let is_last = editor.block_around(wait.statement) == Some(root)
                && self
                    .items_after(event.frame, wait.statement)
                    .iter()
                    .all(|&it| matches!(program[it].kind, RegionKind::Return(None)));
            let name = program[array]
                .name
                .clone()
                .filter(|name| is_last && i128::from(count) <= MOST_REQUESTS && !self.is_measured(root, name))?;
            let declaration = self.sole_declaration(&editor, array)?;
            let is_later = |it: &&SectionEvent| {
                self.context.loaded.locate_enclosing(it.span).is_none_or(|it| !declaration.contains(&it.bytes.start))
            };
            // The caller waits for all of the array, also where this wait names only a part.
            let mut events = self.events(event.frame, root).iter();
            if events.any(|it| self.may_store_no_handle(it, array) && is_later(&it)) {
                return None;
            }
            let own = OwnWait { wait, count: count as usize, count_varies: false, array: Some((name, declaration)) };
            self.context.is_selected(event.span).then_some((first, array, own, editor))
        };
        let (first, array, own, editor) =
            found().ok_or_else(|| Obstacle::new(Rule::NoWork, "no loop follows before the end of its block", None))?;
        let (span, events) = (program[first].span, self.timeline.events_of(ROOT, first));
        self.keeps_macros(event.frame, editor.body.clone(), span)?;
        let mut window =
            PendingWindow::new(first, events.start, self.editor(ROOT)?.statement(first).map_or(0, |bytes| bytes.end));
        window.hold(self.awaited(index)?);
        let is_array = |event: &&SectionEvent| {
            event.accesses().any(|access| self.timeline.variable_of(&access.section) == Some(array))
        };
        for later in self.timeline.events[index + 1..events.end].iter().filter(|event| !is_array(event)) {
            self.leaves_alone(later, window.held.iter())?;
        }
        Ok(PendingWindow { own_wait: Some(own), last: Some(first), events, ..window })
    }

    /// Whether the size, the type or the address of an array is taken, which would differ for a pointer.
    fn is_measured(&self, body: RegionId, array: &str) -> bool {
        let mut tokens = self.context.loaded.tokens(self.program[body].span);
        tokens.retain(|&token| token != "(");
        let measures = |token: &str| matches!(token.trim_matches('_'), "sizeof" | "typeof" | "&");
        tokens.windows(3).any(|it| it[1] == array && it[2] != "[" && measures(it[0]))
    }

    /// Whether an event may put something into an array of requests that MPI did not make, as `memset` does.
    fn may_store_no_handle(&self, event: &SectionEvent, array: VariableId) -> bool {
        let (program, whole) = (self.program, Section::anywhere_in(self.context.flow.variable_objects(array)));
        let writes = match &event.kind {
            EventKind::Summary(effects) => self.summary_touches(event, &effects.writes, &whole),
            _ => event.accesses().any(|it| it.writes && it.section.may_meet(&whole)),
        };
        let is_null = |value: ExprId| matches!(&program[program.unconverted(value)].kind, ExprKind::Int { name: Some(name), .. } if &**name == "MPI_REQUEST_NULL");
        let is_foreign =
            |id: InstructionId| !matches!(program[id].kind, InstructionKind::Assign { value, .. } if is_null(value));
        writes && event.mpi().is_none() && event.instruction.is_some_and(is_foreign)
    }

    pub fn awaited(&self, wait: usize) -> Result<Awaited, Obstacle> {
        self.waits.borrow_mut().entry(wait).or_insert_with(|| self.find_awaited(wait)).clone()
    }

    fn find_awaited(&self, wait: usize) -> Result<Awaited, Obstacle> {
        let (program, timeline) = (self.program, &self.timeline);
        let untold = |span: Span| {
            Obstacle::new(Rule::RequestUnknown, "which messages the requests stand for cannot be told", span)
        };
        let request = request_of(&timeline.events[wait]).ok_or_else(|| untold(timeline.events[wait].span))?;
        if self.context.flow.has_parameter(&request.objects) {
            return Err(untold(timeline.events[wait].span));
        }
        let is_local =
            timeline.variable_of(request).is_some_and(|it| matches!(program[it].storage, Storage::Automatic(_)));
        let (mut awaited, mut sees_all) = (Awaited::default(), is_local);
        for index in timeline.writers(&request.objects) {
            let event = &timeline.events[index];
            match &event.kind {
                EventKind::Summary(effects) => sees_all &= !self.summary_touches(event, &effects.writes, request),
                EventKind::Mpi(call)
                    if is_post(call.known) && request_of(event).is_some_and(|it| it.may_meet(request)) =>
                {
                    awaited.add(self.pending_at(wait, index, call, is_local));
                }
                _ if event.accesses().any(|access| access.writes && access.section.may_meet(request)) => {
                    event
                        .instruction
                        .filter(|&it| !self.makes_no_request(it))
                        .map_or(Ok(()), |_| Err(untold(event.span)))?;
                }
                _ => {}
            }
        }
        let writers = if sees_all {
            Vec::new()
        } else {
            self.context.flow.writers(&Footprint::new(&request.objects, request.part))
        };
        for writer in writers.into_iter().filter(|&writer| !self.makes_no_request(writer)) {
            let known =
                program[writer].call().and_then(|call| mpi_callee(program, call)).filter(|known| is_post(known));
            let known = known.ok_or_else(|| untold(program[writer].span))?;
            if !self.runs_only_here(writer) {
                awaited.add(self.posted_anywhere(writer, known));
            }
        }
        Ok(awaited)
    }

    /// Whether an instruction that may write a request's handle only clears it, or ends its storage.
    pub(super) fn makes_no_request(&self, instruction: InstructionId) -> bool {
        let program = self.program;
        match &program[instruction].kind {
            InstructionKind::Declare { .. } | InstructionKind::Zero(_) => true,
            InstructionKind::Assign { value, .. } => self.context.flow.constant(*value).is_some(),
            InstructionKind::Call(call) => match mpi_callee(program, call) {
                Some(known) => matches!(known.kind, Kind::Wait(_) | Kind::Test(_) | Kind::Start | Kind::Request),
                None => {
                    libc_callee(program, call).is_some_and(|it| it.frees() || it.computes == Some(Computation::Fill))
                }
            },
            _ => false,
        }
    }

    /// Whether the timeline shows every way in which an instruction runs.
    pub(super) fn runs_only_here(&self, instruction: InstructionId) -> bool {
        let function = self.parents().block(instruction).map(|block| self.parents().function(block));
        let is_followed = |&call: &InstructionId| self.timeline.callee(ROOT, call).is_some();
        let callers = function.and_then(|function| self.context.flow.all_callers(function));
        function == Some(self.function) || callers.is_some_and(|callers| callers.iter().all(is_followed))
    }

    fn posted_anywhere(&self, post: InstructionId, known: &mpi::MpiFunction) -> Awaited {
        let mut awaited = Awaited {
            news: self.context.flow.news(post),
            may_send_much: matches!(known.kind, Kind::Send(..)),
            ..Awaited::default()
        };
        for (position, access) in self.context.flow.library_accesses(post) {
            if Some(position) != known.position(Role::Request) {
                let what = self.program[post]
                    .call()
                    .map(|call| self.program.describe(call.arguments[position]))
                    .unwrap_or_default();
                awaited.held.push(HeldMemory {
                    access,
                    facts: Vec::new(),
                    rule: Rule::BufferInUse,
                    what: format!("the buffer `{what}`"),
                });
            }
        }
        awaited
    }

    /// What a post still holds when the wait is reached.
    fn pending_at(&self, wait: usize, post: usize, call: &MpiCall, is_local: bool) -> Awaited {
        let (timeline, event) = (&self.timeline, &self.timeline.events[post]);
        let is_persistent = call.known.is_persistent();
        let settled = self.settling_wait(post).filter(|_| !is_persistent);
        let is_elsewhere = || {
            let [own, other] = [post, wait].map(|index| request_of(&timeline.events[index]));
            own.zip(other)
                .is_some_and(|(own, other)| self.separation(None).between(own, other, &|| event.facts()).is_some())
        };
        if settled.is_some_and(|settled| settled < wait || post > wait || is_elsewhere()) {
            return Awaited::default();
        }
        let Some(mut awaited) = event.instruction.map(|it| self.posted_anywhere(it, call.known)) else {
            return Awaited::default();
        };
        awaited.news = self.context.flow.news_at(event);
        awaited.may_send_much = call.may_send_much();
        let exact = call.accesses.iter().filter(|(position, _)| Some(*position) != call.known.position(Role::Request));
        let exact: Vec<&SectionAccess> = exact.map(|(_, access)| access).collect();
        if settled.is_some() || (is_local && self.is_same_each_turn(event, &exact)) {
            let facts = if settled.is_some() { event.facts() } else { Vec::new() };
            let what = awaited.held.first().map(|held| held.what.clone()).unwrap_or_default();
            let held = |access: &SectionAccess| HeldMemory {
                access: access.clone(),
                facts: facts.clone(),
                rule: Rule::BufferInUse,
                what: what.clone(),
            };
            awaited.held = exact.into_iter().map(held).collect();
        }
        awaited
    }

    /// Whether the buffers stay the same for as long as the request's variable lives.
    fn is_same_each_turn(&self, post: &SectionEvent, buffers: &[&SectionAccess]) -> bool {
        let timeline = &self.timeline;
        let declared = request_of(post).and_then(|request| timeline.born_of_object(request)).unwrap_or(0);
        let outermost = timeline.turns(post).filter(|&turn| timeline.loops[turn].start > declared).last();
        let has_labels = timeline
            .call_path(post.frame)
            .filter_map(|frame| self.root_of(frame))
            .any(|root| self.has_one_entry(root).is_err());
        let mut polys = buffers.iter().flat_map(|access| access.section.polys());
        !has_labels && outermost.is_none_or(|turn| polys.all(|poly| self.is_invariant(poly, turn)))
    }

    /// The first wait that is certain to complete a post before any loop around it turns again.
    pub fn settling_wait(&self, post: usize) -> Option<usize> {
        let (timeline, posted) = (&self.timeline, &self.timeline.events[post]);
        let (request, facts) = (request_of(posted)?, posted.facts());
        let completes = |wait: &SectionEvent| {
            let in_own_switch = self.parents().ancestors(wait.region).any(|it| {
                matches!(self.program[it].kind, RegionKind::Switch { .. })
                    && !timeline.events_of(wait.frame, it).contains(&post)
            });
            !in_own_switch
                && wait.turn.is_none_or(|turn| timeline.turns(posted).any(|it| it == turn))
                && wait.facts().iter().all(|fact| facts.contains(fact))
                && request_of(wait).is_some_and(|all| timeline.covers(all, request, facts.clone()))
        };
        let wait = (timeline.writers(&request.objects).into_iter().skip_while(|&index| index <= post))
            .find(|&index| timeline.events[index].is_full_wait() && completes(&timeline.events[index]))?;
        let skips_wait = |event: &SectionEvent| {
            let stays = || {
                self.jump_target(event.region).is_some_and(|target| timeline.events_of(event.frame, target).end <= wait)
            };
            let is_on_path = timeline.call_path(timeline.events[wait].frame).any(|frame| frame == event.frame);
            (matches!(event.kind, EventKind::Jump) && is_on_path && !event.is_failing && !stays())
                || event.actions().any(Actions::EXIT)
        };
        (!timeline.events[post..wait].iter().any(skips_wait)).then_some(wait)
    }
}
