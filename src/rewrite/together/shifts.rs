//! Shifts, as in Cannon's algorithm: blocks are sent on while the work before the shift still reads them.
//!
//! The posts of `MPI_Sendrecv` and `MPI_Sendrecv_replace` go above that work, and the waits stay where the calls were. A
//! block that would arrive in memory that is still in use arrives in a spare buffer. Without one, the original calls run.

use std::rc::Rc;

use super::step::communicates;
use crate::flow::sections::{ROOT, SectionEvent};
use crate::flow::{Actions, News};
use crate::ir::*;
use crate::mpi::{Completion, Kind, Role};
use crate::rewrite::scene::{
    Agenda, BlockingOperation, FunctionEditor, LONGEST_WINDOW, MessageSide, MoveDirection, NewLocal, Rearrangement,
    RequestNames, SPARE_NAMES, Scene, StatusUse,
};
use crate::rewrite::{Context, Obstacle, PassOutcome, Rule, Saving};
use crate::source::Edit;

/// So many shifts travel together.
const MOST_SHIFTS: usize = 6;
/// So many statements may stand before or between them.
const MOST_STATEMENTS: usize = 12;

pub fn run(context: &Context) -> PassOutcome {
    let agenda = Agenda::new(context, |it| matches!(it.kind, Kind::Sendrecv { completion: Completion::Blocking, .. }));
    let repeats = |call: InstructionId| {
        let is_repeated = context.flow.parents().block(call).is_some_and(|it| context.flow.paths().may_repeat(it));
        is_repeated.then_some(()).ok_or_else(|| Obstacle::new(Rule::NoGain, "no loop repeats the call", None))
    };
    let replacing = Agenda::new(context, |it| matches!(it.kind, Kind::Sendrecv { replace: true, .. }));
    let replacing: Vec<Span> = replacing.reachable().map(|(call, _)| context.program[call].span).collect();
    let mut outcome = agenda.plan_each(repeats, plan);
    // Of the others, the rest of the pass has more to say.
    outcome.refusals.retain(|refusal| replacing.contains(&refusal.site));
    outcome
}

struct Shift {
    call: Rc<BlockingOperation>,
    is_staged: bool,
}

fn plan(scene: &Scene, index: usize) -> Result<Rearrangement, Obstacle> {
    let (editor, first) = (scene.editor(ROOT)?, shift_at(scene, index)?);
    let mut calls = vec![first.clone()];
    for &item in editor.items_after(first.statement).iter().take(MOST_STATEMENTS) {
        let mut messages = scene.timeline.events_of(ROOT, item).filter(|&it| communicates(&scene.timeline.events[it]));
        match messages.next().map(|it| shift_at(scene, it)) {
            Some(Ok(call)) if call.statement == item && calls.len() < MOST_SHIFTS => calls.push(call),
            Some(_) => break,
            None => {}
        }
    }
    let earlier = std::iter::successors(editor.items_from(first.statement), |items| items.with_previous());
    let is_work = |statement: RegionId| scene.is_work(scene.events(ROOT, statement));
    let mut targets: Vec<RegionId> =
        earlier.skip(1).take(MOST_STATEMENTS).map(|it| it[0]).filter(|&it| is_work(it)).collect();
    targets.reverse();
    let mut failure = Obstacle::new(Rule::NoWork, "no loop comes before it in its block", None);
    for count in (1..=calls.len()).rev() {
        for &target in targets.iter().chain((count > 1).then_some(&first.statement)) {
            match hoisted(scene, &editor, &calls[..count], target) {
                // Plain calls that only follow one another need no spare buffer to travel together.
                Ok(shifts) if target == first.statement && shifts.iter().all(|it| !it.is_staged) => {}
                Ok(shifts) => return write(scene, &editor, &shifts, target),
                Err(obstacle) => failure = obstacle,
            }
        }
    }
    Err(failure)
}

fn shift_at(scene: &Scene, index: usize) -> Result<Rc<BlockingOperation>, Obstacle> {
    let (call, event) = (scene.operation(index)?, &scene.timeline.events[index]);
    let stop = |rule, reason: &str| Err(Obstacle::new(rule, reason, None));
    if call.parts.len() != 2 || call.frame != ROOT || !scene.can_be_replaced(&call) {
        stop(Rule::InExpression, "the call's statement does more than shift")
    } else if call.status == StatusUse::Used {
        stop(Rule::StatusInUse, "the status is read")
    } else if scene.is_fallback(event) {
        stop(Rule::Fallback, "an earlier rewrite kept the call for when it has no memory")
    } else {
        Ok(call)
    }
}

/// Checks that each call can be posted before `target`, and tells which need a spare buffer there.
fn hoisted(
    scene: &Scene,
    editor: &FunctionEditor,
    calls: &[Rc<BlockingOperation>],
    target: RegionId,
) -> Result<Vec<Shift>, Obstacle> {
    let (program, events, start) =
        (scene.program, &scene.timeline.events, scene.timeline.events_of(ROOT, target).start);
    let (last, span) = (&calls[calls.len() - 1], program[target].span);
    let (items, bytes) =
        editor.items_from(target).zip(editor.statement(target)).ok_or_else(|| Obstacle::uneditable(span))?;
    if last.event - start > LONGEST_WINDOW {
        return Err(Obstacle::new(Rule::NoWork, "the work before it is too long to follow", span));
    }
    let mut offset = bytes.start;
    for &item in items.iter().take_while(|&&it| it != last.statement).chain([&last.statement]) {
        offset = scene.can_be_crossed(ROOT, item, offset)?;
        let is_shift = |event: &SectionEvent| calls.iter().any(|call| std::ptr::eq(&events[call.event], event));
        for event in scene.events(ROOT, item).iter().filter(|it| !is_shift(it)) {
            scene.lets_pass(event, MoveDirection::Earlier)?;
            if communicates(event) || event.actions().any(Actions::IO) || scene.leaves(event, ROOT, item) {
                return Err(Obstacle::new(Rule::OrderRevealed, "the shift would come before this", event.span));
            }
        }
    }
    let mut shifts = Vec::new();
    for (position, call) in calls.iter().enumerate() {
        let (event, own) = (&events[call.event], scene.timeline.events_of(ROOT, call.statement).start);
        let mut sent = scene.held_by(event, Role::SendBuffer);
        sent.iter_mut().for_each(|held| held.access.writes = false);
        sent.extend(scene.held_by_all(&events[own..call.event], Rule::RequestInUse));
        events[start..own].iter().try_for_each(|it| scene.leaves_alone(it, &sent))?;
        for earlier in &calls[..position] {
            scene.lets_pass(event, MoveDirection::Later(scene.context.flow.news_at(&events[earlier.event])))?;
        }
        scene.lets_pass(event, MoveDirection::Later(News::Nothing))?;
        let inputs = program[call.instruction].inputs();
        let variables = inputs[..inputs.len() - 1].iter().flat_map(|&input| program.variables_in(input));
        let arguments =
            editor.text(call.text.arguments[0].start..call.text.arguments[call.text.arguments.len() - 2].end);
        if !scene.means_the_same(&arguments, variables, event.span, span) {
            return Err(Obstacle::new(Rule::RequestInUse, "a name in the call means something else here", span));
        }
        let received = scene.held_by(event, Role::ReceiveBuffer);
        let replaces = matches!(event.mpi().map(|it| it.known.kind), Some(Kind::Sendrecv { replace: true, .. }));
        let landing = |call: &BlockingOperation| events[call.event].mpi()?.argument(Role::ReceiveBuffer);
        let is_shared = calls[..position].iter().any(|earlier| landing(earlier) == landing(call));
        if !replaces && !is_shared {
            // The send's own arguments are evaluated once the receive is posted.
            events[start..call.event].iter().try_for_each(|it| scene.leaves_alone(it, &received))?;
        }
        shifts.push(Shift { call: call.clone(), is_staged: replaces || is_shared });
    }
    Ok(shifts)
}

/// The new code for some shifts.
struct ShiftWriter<'w> {
    editor: &'w FunctionEditor<'w>,
    shifts: &'w [Shift],
    names: RequestNames,
    /// Each staged receive, with the name of its spare buffer.
    spares: Vec<(MessageSide, String)>,
    received: String,
}

impl ShiftWriter<'_> {
    fn spare_of(&self, call: &BlockingOperation) -> Option<&(MessageSide, String)> {
        self.spares.iter().find(|(side, _)| side.event == call.event)
    }

    /// That all spare buffers were allocated, if there are any.
    fn condition(&self) -> Option<String> {
        self.spares.iter().map(|(_, name)| name.clone()).reduce(|all, name| format!("{all} && {name}"))
    }

    fn locals(&self) -> Vec<NewLocal> {
        let (names, count) = (&self.names, 2 * self.shifts.len());
        let arrays = [
            NewLocal::array("MPI_Request", &names.requests, count),
            NewLocal::array("MPI_Status", &names.statuses, count),
        ];
        let spares = self
            .spares
            .iter()
            .map(|(side, name)| NewLocal::scalar("void *", name, format!("malloc({})", side.bytes())));
        let received = self.condition().map(|_| NewLocal::scalar("int", &self.received, None));
        arrays.into_iter().chain(spares).chain(received).collect()
    }

    fn posts(&self) -> Vec<String> {
        let posts = |(slot, Shift { call, .. }): (usize, &Shift)| {
            let landing =
                Vec::from_iter(self.spare_of(call).map(|(side, name)| self.editor.replace(side.buffer.clone(), name)));
            let receive = call.part_text(self.editor, &call.parts[0], Some(self.names.slot(slot)), &landing);
            [receive + ";", call.part_text(self.editor, &call.parts[1], Some(self.names.slot(slot + 1)), &[]) + ";"]
        };
        (0..).step_by(2).zip(self.shifts).flat_map(posts).collect()
    }

    /// Puts a wait in the place of each run of neighbouring shifts. `posts` go before the first.
    fn waits(&self, mut posts: Vec<String>) -> Vec<Edit> {
        let (editor, statuses, mut slot) = (self.editor, &self.names.statuses, 0);
        let are_neighbours = |one: &Shift, next: &Shift| {
            let gap = one.call.statement_bytes.end..next.call.statement_bytes.start;
            editor.file.next_token(gap.start) == gap.end && editor.file.directives(gap).is_empty()
        };
        let wait = |run: &[Shift]| {
            let mut lines = std::mem::take(&mut posts);
            lines.push(format!("MPI_Waitall({}, {}, {statuses});", 2 * run.len(), self.names.from(slot)));
            for (status, (side, name)) in
                (0..).step_by(2).zip(run).filter_map(|(at, it)| Some((at, self.spare_of(&it.call)?)))
            {
                lines.extend(side.copy_back(editor, name, &format!("{statuses}[{status}]"), &self.received));
            }
            slot += 2 * run.len();
            let bytes = run[0].call.statement_bytes.start..run[run.len() - 1].call.statement_bytes.end;
            match self.condition() {
                Some(condition) => editor.replace_if(bytes, &condition, &lines),
                None => editor.replace_statements(bytes, &lines, true),
            }
        };
        self.shifts.chunk_by(are_neighbours).map(wait).collect()
    }
}

fn write(
    scene: &Scene,
    editor: &FunctionEditor,
    shifts: &[Shift],
    target: RegionId,
) -> Result<Rearrangement, Obstacle> {
    let (program, first, last, given) =
        (scene.program, &shifts[0].call, &shifts[shifts.len() - 1].call, &scene.given_names);
    let staged = shifts.iter().filter(|it| it.is_staged);
    let sides: Vec<_> = staged
        .map(|it| MessageSide::new(scene, it.call.event, &it.call.text.arguments, false))
        .collect::<Result<_, _>>()?;
    let places = [program[target].span, program[last.statement].span];
    let shared_edits = scene.library_headers(if sides.is_empty() { &[] } else { SPARE_NAMES }, &places)?;
    let spares = sides.into_iter().map(|side| (side, editor.new_name("spare", given))).collect();
    let (names, received) = (RequestNames::new(editor, false, given), editor.unused_name("received", given));
    let writer = ShiftWriter { editor, shifts, names, spares, received };
    let (locals, is_hoisted) = (writer.locals(), target != first.statement);
    let (early, late) = match writer.condition() {
        _ if !is_hoisted => (Vec::new(), writer.posts()),
        Some(condition) => (vec![editor.nested(&format!("if ({condition})"), &writer.posts())], Vec::new()),
        None => (writer.posts(), Vec::new()),
    };
    let frees: Vec<String> = writer.spares.iter().map(|(_, name)| format!("free({name});")).collect();
    let freeing = if frees.is_empty() { Some(Vec::new()) } else { editor.after(last.statement, &frees) };
    let (declared, freeing) =
        editor.declare(target, &locals, &early).zip(freeing).ok_or_else(|| Obstacle::uneditable(places[0]))?;
    let mut edits = [declared, writer.waits(late), freeing].concat();
    let statuses =
        shifts.iter().filter_map(|it| if let StatusUse::Unread(status) = it.call.status { Some(status) } else { None });
    edits.extend(scene.retire(editor, &statuses.collect::<Vec<_>>(), &edits)?);
    let events = scene.timeline.events_of(ROOT, target).start..last.event + 1;
    let (bytes, operations) = (scene.message_bytes(events.clone()), scene.operations(events.start..first.event));
    let subject = if shifts.len() == 1 { "the shift".to_owned() } else { format!("{} shifts", shifts.len()) };
    let (title, saving) = match is_hoisted {
        true => {
            (format!("post {subject} before {}", scene.describe_work(target)), Saving::Hidden { operations, bytes })
        }
        false => (format!("let {subject} travel together"), Saving::Waits { count: (shifts.len() - 1) as f64, bytes }),
    };
    let title = if frees.is_empty() { title } else { format!("{title}, through spare buffers") };
    let sites = shifts.iter().map(|it| it.call.instruction).collect();
    Ok(Rearrangement { shared_edits, ..Rearrangement::new(scene, title, sites, events, edits, &locals, Vec::new()) }
        .saving(saving))
}
