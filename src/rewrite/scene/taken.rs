//! A wait of the program's own that goes, because a later one takes over its requests.
//!
//! Invariant: the new wait completes exactly the requests that the old one did, and no other code misses the null
//! handles that the old one left behind.

use std::ops::Range;

use super::awaited::{is_post, request_of};
use super::operation::{call_text, is_argument};
use super::{Awaited, FunctionEditor, Obstacle, Scene};
use crate::flow::sections::{EventKind, FrameId, Poly, ROOT, Section, SectionEvent};
use crate::flow::{Actions, Footprint};
use crate::ir::*;
use crate::mpi::Role;
use crate::rewrite::Rule;
use crate::source::{Edit, words};

/// So many handles are cleared one by one, in place of a wait.
const MOST_CLEARED: i128 = 8;
/// A wait for more requests than this is not taken over.
const MOST_REQUESTS: i128 = 64;

/// An `MPI_Isend` or an `MPI_Irecv`, which gets another request.
pub struct OwnPost {
    pub event: usize,
    pub arguments: Vec<Range<usize>>,
}

pub struct TakenWait {
    pub event: usize,
    pub frame: FrameId,
    pub posts: Vec<OwnPost>,
    /// In a callee, and in place of `posts`: its array of requests, which becomes a parameter, and the length of that.
    pub array: Option<(Name, usize)>,
    pub is_guarded: bool,
    pub awaited: Awaited,
    /// The edits that take the wait out.
    pub removal: Vec<Edit>,
    /// Those that may lose their last use.
    pub variables: Vec<VariableId>,
}

/// The posts that a wait completes.
struct CompletedPosts {
    posts: Vec<usize>,
    /// The variable that numbers their requests from 0, if there is one.
    counter: Option<VariableId>,
}

impl TakenWait {
    pub fn slots_before(&self, event: usize) -> usize {
        let array = self.array.iter().filter(|_| self.event < event).map(|(_, length)| length);
        array.sum::<usize>() + self.posts.iter().filter(|post| post.event < event).count()
    }

    pub fn first_event(&self) -> usize {
        self.posts.first().map_or(self.event, |post| post.event)
    }
}

impl Scene<'_> {
    /// `block` is that of the root frame in which the new wait will stand.
    pub fn take_wait(&self, index: usize, block: RegionId) -> Result<TakenWait, Obstacle> {
        let event = &self.timeline.events[index];
        let reason = "which messages the requests stand for cannot be told";
        self.can_change_callee(event.frame, event.span)?;
        let is_near = self.timeline.call_path(event.frame).count() <= 2 && self.context.is_selected(event.span);
        let taken = is_near.then(|| self.take_array(index).or_else(|| self.take_posts(index, block))).flatten();
        taken.ok_or_else(|| Obstacle::new(Rule::RequestUnknown, reason, event.span))
    }

    /// Whether a post before event `end` may overwrite a request that a wait completes.
    pub fn reuses_requests(&self, wait: usize, end: usize) -> bool {
        let events = &self.timeline.events;
        let Some(request) = request_of(&events[wait]) else { return false };
        let later = self.timeline.writers(&request.objects).into_iter().filter(|it| (wait + 1..end).contains(it));
        let mut posts = later.map(|it| &events[it]).filter(|it| it.mpi().is_some_and(|call| is_post(call.known)));
        posts.any(|post| self.may_touch(post, request, &events[wait]))
    }

    /// Whether an event may touch a section that another accesses.
    fn may_touch(&self, event: &SectionEvent, section: &Section, owner: &SectionEvent) -> bool {
        let facts = || [event.facts(), owner.facts()].concat();
        match &event.kind {
            EventKind::Summary(effects) => {
                [&effects.reads, &effects.writes].iter().any(|it| self.summary_touches(event, it, section))
            }
            _ => event.accesses().any(|it| self.separation(None).between(section, &it.section, &facts).is_none()),
        }
    }

    fn take_array(&self, index: usize) -> Option<TakenWait> {
        let frame = Some(self.timeline.events[index].frame).filter(|&frame| frame != ROOT)?;
        let (editor, window) = (self.editor(frame).ok()?, self.wait_in_callee(index).ok()?);
        let (own, events) = (window.own_wait?, self.events(frame, self.root_of(frame)?));
        let (name, declaration) = own.array?;
        let waits = |event: &&SectionEvent| match event.mpi() {
            Some(call) => {
                super::waits_for_messages(call.known) && (call.may_send_much() || call.actions != Actions::SEND)
            }
            None => event.actions().any(Actions::COMPLETION | Actions::RECEIVE | Actions::SEND),
        };
        (events.iter().filter(waits).count() == 1).then_some(TakenWait {
            event: index,
            frame,
            posts: Vec::new(),
            array: Some((name, own.count)),
            is_guarded: true,
            awaited: self.awaited(index).ok()?,
            removal: vec![editor.remove(own.wait.bytes), editor.remove(declaration)],
            variables: self.variables(own.wait.statement),
        })
    }

    fn take_posts(&self, index: usize, block: RegionId) -> Option<TakenWait> {
        let (events, flow) = (&self.timeline.events, &self.context.flow);
        let (frame, editor) = (events[index].frame, self.editor(events[index].frame).ok()?);
        let statement = self.removable_wait(&editor, index)?;
        let completed = self.counted_posts(&editor, index).or_else(|| self.settled_posts(index))?;
        let (mut posts, mut awaited, mut is_guarded) = (Vec::<OwnPost>::new(), Awaited::default(), false);
        let mut variables = self.variables(statement);
        for &post in &completed.posts {
            let (event, instruction) = (&events[post], events[post].instruction?);
            let arguments = call_text(&editor, instruction)?.arguments;
            let own = self.parents().statement(self.program, event.region)?;
            let mut around = self.parents().ancestors(self.region_in(event, ROOT)?);
            let outer = around.find(|&it| it == block || self.parents().parent(it) == Some(block))?;
            let has_pragma = self.parents().ancestors(event.region).any(|it| !self.program[it].pragmas.is_empty());
            if has_pragma || posts.iter().any(|other| other.arguments == arguments) {
                return None;
            }
            is_guarded |= self.is_guarded(event, own, outer) || self.program[own].statement == Some(Statement::If);
            let held = [Role::ReceiveBuffer, Role::SendBuffer].into_iter().flat_map(|role| self.held_by(event, role));
            let may_send_much = event.mpi()?.may_send_much();
            awaited.add(Awaited { held: held.collect(), news: flow.telling_news_at(event), may_send_much });
            variables.extend(self.program.variables_in(*self.program[instruction].call()?.arguments.last()?));
            posts.push(OwnPost { event: post, arguments });
        }
        let removal = self.removal(&editor, index, statement, &completed)?;
        Some(TakenWait { event: index, frame, posts, array: None, is_guarded, awaited, removal, variables })
    }

    /// The statement of a wait, if nothing needs its statuses, its return code or what its arguments do.
    fn removable_wait(&self, editor: &FunctionEditor, index: usize) -> Option<RegionId> {
        let (program, flow, event) = (self.program, &self.context.flow, &self.timeline.events[index]);
        let (instruction, call) = (event.instruction?, program[event.instruction?].call()?);
        let statement = self.parents().ancestors(event.region).find(|&it| editor.statement(it).is_some())?;
        let status = *call.arguments.last()?;
        let is_unread = matches!(program[program.unconverted(status)].kind, ExprKind::Int { .. })
            || !flow.is_ever_read(&flow.points_to(status));
        let is_idle = match program.instructions_in(statement).eq([instruction]) {
            true => {
                program[statement].statement == Some(Statement::Expression)
                    && call.result.is_none_or(|code| !flow.is_ever_read(&flow.objects(code)))
            }
            false => {
                flow.errors_are_fatal()
                    && program[statement].statement != Some(Statement::Declaration)
                    && program.instructions_in(statement).all(|it| !is_argument(program, it, instruction))
                    && self.only_checks(&[statement], instruction, None)
            }
        };
        let has_pragma = self.parents().ancestors(statement).any(|it| !program[it].pragmas.is_empty());
        (is_unread && is_idle && !has_pragma && call_text(editor, instruction).is_some()).then_some(statement)
    }

    /// Whether one event has run, in the same turn of each loop around it, whenever a later one runs.
    fn precedes(&self, earlier: &SectionEvent, later: &SectionEvent) -> bool {
        let facts = later.facts();
        earlier.turn.is_none_or(|turn| self.timeline.turns(later).any(|it| it == turn))
            && earlier.facts().iter().all(|fact| facts.contains(fact))
    }

    /// `count = 0;`, then posts with `&requests[count++]`, then `MPI_Waitall(count, requests, …)`.
    fn counted_posts(&self, editor: &FunctionEditor, index: usize) -> Option<CompletedPosts> {
        let (program, flow, events) = (self.program, &self.context.flow, &self.timeline.events);
        let (wait, request) = (&events[index], request_of(&events[index])?);
        let &[count, array, _] = &program[wait.instruction?].call()?.arguments[..] else { return None };
        let ExprKind::Load(place) = program[program.unconverted(count)].kind else { return None };
        let counter = flow.register(place)?;
        let is_counter = |event: &SectionEvent, writes: bool| {
            event.frame == wait.frame
                && event
                    .accesses()
                    .any(|it| it.writes == writes && self.timeline.variable_of(&it.section) == Some(counter))
        };
        let is_step = |event: &SectionEvent| event.instruction.and_then(|it| flow.step_of(it)) == Some((counter, 1));
        let mut stores = self.timeline.writers(&flow.variable_objects(counter)).into_iter().rev();
        let reset = stores.find(|&it| it < index && is_counter(&events[it], true) && !is_step(&events[it]))?;
        let InstructionKind::Assign { value, .. } = program[events[reset].instruction?].kind else { return None };
        let is_zero = matches!(program[program.unconverted(value)].kind, ExprKind::Int { value: 0, .. });
        if !is_zero || events[reset].turn != wait.turn || events[reset].facts() != wait.facts() {
            return None;
        }
        let arrays: Vec<VariableId> = program.variables_in(array).collect();
        let (mut posts, mut steps) = (Vec::new(), 0);
        for (at, event) in events.iter().enumerate().take(index).skip(reset + 1) {
            let moves_array = event.accesses().filter(|it| it.writes).any(|it| {
                self.timeline.variable_of(&it.section).is_some_and(|it| arrays.contains(&it) && flow.is_register(it))
            });
            let jumps = event.frame == wait.frame
                && matches!(event.kind, EventKind::Jump)
                && event.turn == wait.turn
                && !event.is_failing;
            steps += usize::from(is_counter(event, true));
            if event.mpi().is_some_and(|call| call.is_plain_post()) && self.may_touch(event, request, wait) {
                posts.push(at);
            } else if moves_array || jumps || (!posts.is_empty() && self.may_touch(event, request, wait)) {
                return None;
            }
        }
        let base = |event: &SectionEvent| self.timeline.base(request_of(event)?.address.as_ref()?);
        let is_numbered = |&post: &usize| {
            let event = &events[post];
            (event.frame, event.turn) == (wait.frame, wait.turn)
                && base(event).is_some_and(|it| Some(it) == base(wait))
                && self.takes_next_request(editor, event, wait, counter) == Some(true)
        };
        let reads = events[reset + 1..index].iter().filter(|it| is_counter(it, false));
        let is_numbering = |read: &SectionEvent| {
            let is_within =
                |call: &SectionEvent| call.span.first <= read.span.first && read.span.last <= call.span.last;
            is_step(read) || is_within(wait) || posts.iter().any(|&post| is_within(&events[post]))
        };
        let is_exact = steps == posts.len() && posts.iter().all(is_numbered) && reads.into_iter().all(is_numbering);
        (is_exact && !posts.is_empty()).then_some(CompletedPosts { posts, counter: Some(counter) })
    }

    /// Whether a post's request is `&requests[count++]`, or `&requests[count]` with the step as the next statement.
    fn takes_next_request(
        &self,
        editor: &FunctionEditor,
        post: &SectionEvent,
        wait: &SectionEvent,
        counter: VariableId,
    ) -> Option<bool> {
        let (program, text) = (self.program, &editor.file.text);
        let bare = |bytes: &Range<usize>| {
            words::tokens(text, bytes.clone()).map(|it| editor.text(it)).filter(|it| it != "(" && it != ")").collect()
        };
        let [own, waited] = [post, wait].map(|it| Some(call_text(editor, it.instruction?)?.arguments));
        let (own, waited) = (own?, waited?);
        let (request, array, count): (String, String, _) =
            (bare(own.last()?), bare(&waited[1]), program[counter].name.as_deref()?);
        let is_form = |index: &str| [format!("&{array}[{index}]"), format!("{array}+{index}")].contains(&request);
        let others = own[0].start..own[own.len() - 2].end;
        if words::names(text, others).any(|name| name == count) {
            return None;
        }
        let is_stepped_next = || {
            let next = *editor.items_after(self.parents().statement(program, post.region)?).first()?;
            let [step] = self.context.flow.paths().straight_instructions(next)?[..] else { return None };
            let is_plain = program[next].statement == Some(Statement::Expression);
            Some(is_plain && self.context.flow.step_of(step) == Some((counter, 1)))
        };
        Some(is_form(&format!("{count}++")) || (is_form(count) && is_stepped_next()?))
    }

    /// The posts whose requests are certain to be completed by a wait, if no other can be.
    fn settled_posts(&self, index: usize) -> Option<CompletedPosts> {
        let (program, events) = (self.program, &self.timeline.events);
        let (wait, request) = (&events[index], request_of(&events[index])?);
        let (mut posts, mut has_strays) = (Vec::new(), !self.sees_all_writers(request));
        for at in self.timeline.writers(&request.objects) {
            let event = &events[at];
            match event.mpi().filter(|call| is_post(call.known)) {
                Some(call) => match self.settling_wait(at).filter(|_| !call.known.is_persistent()) {
                    Some(settled) if settled == index => posts.push(at),
                    Some(settled) if settled < index || at > index => {}
                    _ => has_strays |= self.may_touch(event, request, wait),
                },
                None => has_strays |= event.instruction.is_some_and(|it| !self.makes_no_request(it)),
            }
        }
        let can_move = |&post: &usize| {
            let (event, instruction) = (&events[post], events[post].instruction?);
            let [.., before, _] = program[instruction].call()?.arguments[..] else { return None };
            let is_in_request =
                |it| is_argument(program, it, instruction) && program[it].span.first > program[before].span.last;
            let (own, statement) = (request_of(event)?, self.parents().statement(program, event.region)?);
            let is_plain = event.mpi()?.is_plain_post()
                && (event.frame, event.turn) == (wait.frame, wait.turn)
                && !program.instructions_in(statement).any(is_in_request);
            (is_plain && !events[post + 1..index].iter().any(|it| self.may_touch(it, own, event))).then_some(())
        };
        let is_exact = !posts.is_empty() && (!has_strays || self.are_all_written(index, &posts));
        (is_exact && posts.iter().all(|post| can_move(post).is_some()))
            .then_some(CompletedPosts { posts, counter: None })
    }

    /// Whether the timeline shows all that may write some requests, while they exist.
    fn sees_all_writers(&self, request: &Section) -> bool {
        let flow = &self.context.flow;
        let is_local = |variable: VariableId| matches!(self.program[variable].storage, Storage::Automatic(_));
        let is_shown = |writers: Vec<InstructionId>| writers.into_iter().all(|it| self.runs_only_here(it));
        !flow.has_parameter(&request.objects)
            && (self.timeline.variable_of(request).is_some_and(is_local)
                || flow.all_writers(&Footprint::new(&request.objects, request.part)).is_some_and(is_shown))
    }

    /// Whether each request of a wait is certain to be written by one of these events first.
    fn are_all_written(&self, index: usize, writers: &[usize]) -> bool {
        let (events, wait) = (&self.timeline.events, &self.timeline.events[index]);
        let written = || {
            let (all, count) = (request_of(wait)?, self.request_count(wait)?);
            let (start, bytes) = (all.address.as_ref()?, all.bytes.as_ref()?.as_constant()? / count);
            let is_written = |slot: i128| {
                let address = Some(start.plus(slot * bytes));
                let mut certain = writers.iter().map(|&it| &events[it]).filter(|it| self.precedes(it, wait));
                certain.any(|it| it.accesses().any(|access| access.writes && access.section.address == address))
            };
            Some((0..count).all(is_written))
        };
        written() == Some(true)
    }

    fn request_count(&self, wait: &SectionEvent) -> Option<i128> {
        match &wait.mpi()?.arguments[..] {
            [_, _] => Some(1),
            [count, ..] => count.as_ref().and_then(Poly::as_constant).filter(|it| (1..=MOST_REQUESTS).contains(it)),
            [] => None,
        }
    }

    /// Whether other code may read the null handles that a wait leaves.
    fn leaves_needed_handles(&self, index: usize) -> bool {
        let (events, wait) = (&self.timeline.events, &self.timeline.events[index]);
        let Some(request) = request_of(wait).filter(|it| self.sees_all_writers(it)) else { return true };
        let reads = |event: &SectionEvent| match &event.kind {
            EventKind::Summary(effects) => self.summary_touches(event, &effects.reads, request),
            _ => event.accesses().any(|it| it.reads && it.section.may_meet(request)),
        };
        let writes_its_own = |other: usize| {
            let is_own = |&at: &usize| match events[at].instruction.map(|it| &self.program[it].kind) {
                Some(InstructionKind::Assign { .. }) => at < other,
                _ => events[at].mpi().is_some_and(|it| is_post(it.known)) && self.settling_wait(at) == Some(other),
            };
            let writers: Vec<usize> = self.timeline.writers(&request.objects).into_iter().filter(is_own).collect();
            self.are_all_written(other, &writers)
                || self.editor(events[other].frame).is_ok_and(|editor| self.counted_posts(&editor, other).is_some())
        };
        // Another turn of a loop may use another part of the requests, so any part of their variable counts.
        let is_elsewhere = |event: &SectionEvent| {
            let [own, others] = [Some(request), request_of(event)].map(|it| self.timeline.born_of_object(it?));
            own.zip(others).is_some_and(|(own, others)| own != others)
        };
        let mut readers = events.iter().enumerate().filter(|&(at, event)| at != index && reads(event));
        readers.any(|(at, event)| !(event.is_full_wait() && (is_elsewhere(event) || writes_its_own(at))))
    }

    fn removal(
        &self,
        editor: &FunctionEditor,
        index: usize,
        statement: RegionId,
        completed: &CompletedPosts,
    ) -> Option<Vec<Edit>> {
        let (program, wait, bytes) = (self.program, &self.timeline.events[index], editor.statement(statement)?);
        let is_listed = editor.block_around(statement).is_some_and(|it| Some(it) == self.parents().parent(statement));
        let mut lines = Vec::new();
        if self.leaves_needed_handles(index) {
            let arguments = call_text(editor, wait.instruction?)?.arguments;
            let requests = arguments[arguments.len() - 2].clone();
            let handles: Vec<String> = match self.request_count(wait).filter(|_| completed.counter.is_none())? {
                1 => vec![editor.pointee(requests)],
                count @ ..=MOST_CLEARED => {
                    (0..count).map(|it| format!("{}[{it}]", editor.operand(requests.clone()))).collect()
                }
                _ => return None,
            };
            lines.push(format!("{} = MPI_REQUEST_NULL;", handles.join(" = ")));
        }
        let mut edits = vec![editor.replace_statements(bytes, &lines, is_listed)];
        let Some(counter) = completed.counter else { return Some(edits) };
        if self.context.flow.paths().is_live(counter, CfgNode::Leave(statement)) {
            return None;
        }
        // Where all steps go with the requests, the counter stays at 0 and need not be set again.
        let steps_within = |&post: &usize| {
            let call = self.timeline.events[post].instruction;
            let own = self.parents().statement(program, self.timeline.events[post].region);
            let is_step = |it| {
                call.is_some_and(|call| is_argument(program, it, call))
                    && program[it].outputs().iter().any(|&place| program.root_variable(place) == Some(counter))
            };
            own.is_some_and(|own| program.instructions_in(own).any(is_step))
        };
        let is_reset = |&next: &RegionId| match self.context.flow.paths().straight_instructions(next).as_deref() {
            Some(&[only]) if let InstructionKind::Assign { place, value } = program[only].kind => {
                program[next].statement == Some(Statement::Expression)
                    && self.context.flow.register(place) == Some(counter)
                    && matches!(program[program.unconverted(value)].kind, ExprKind::Int { value: 0, .. })
            }
            _ => false,
        };
        let reset = editor.items_after(statement).first().copied().filter(is_reset);
        let reset = reset.filter(|_| completed.posts.iter().all(steps_within)).and_then(|it| editor.statement(it));
        edits.extend(reset.map(|bytes| editor.remove(bytes)));
        Some(edits)
    }
}
