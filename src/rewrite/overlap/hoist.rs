//! Posts a receive above the work that precedes it, under the conditions that guard it.

use crate::flow::Actions;
use crate::flow::sections::{Prover, ROOT, SectionEvent};
use crate::ir::*;
use crate::mpi::{self, Role};
use crate::rewrite::scene::{
    BlockingOperation, FunctionEditor, HeldMemory, Items, LONGEST_WINDOW, MoveDirection, NewLocal, Rearrangement,
    RequestNames, ReturnCode, Scene, WorkWindow,
};
use crate::rewrite::{Obstacle, Rule, Saving};
use crate::source::{Edit, TokenKind, words};

/// A post goes above at most this many loops. Receives whose ways cross take a round each, so this bounds the rounds.
const MOST_WORK: usize = 8;

#[derive(Clone)]
pub struct Hoist {
    /// The statement before which the post goes, and its first event.
    target: RegionId,
    start: usize,
    /// Outermost first.
    guards: Vec<String>,
    /// Whether the check around the call can be written around the post.
    is_checked: bool,
    /// Whether the original statement may be removed, so that the wait can stand later.
    pub can_leave: bool,
}

struct Climb<'s> {
    scene: &'s Scene<'s>,
    editor: &'s FunctionEditor<'s>,
    call: &'s BlockingOperation,
    held: Vec<HeldMemory>,
    /// Each guard's text, and its `if`.
    guards: Vec<(String, RegionId)>,
    offset: usize,
    names_code: bool,
    work_crossed: usize,
    best: Option<Hoist>,
}

/// The earliest place with work below it. The statement that stops the climb is not reported, since a wait's is.
pub fn find(scene: &Scene, call: &BlockingOperation) -> Option<Hoist> {
    let (editor, events) = (scene.editor(ROOT).ok()?, &scene.timeline.events);
    let own = &events[scene.timeline.events_of(ROOT, call.statement).start..call.event];
    let reads = scene.held_by_all(own, Rule::RequestInUse).into_iter().filter(|held| !held.access.writes);
    let held = scene.held_by(&events[call.event], Role::ReceiveBuffer).into_iter().chain(reads).collect();
    let mut climb = Climb {
        scene,
        editor: &editor,
        call,
        held,
        guards: Vec::new(),
        offset: call.statement_bytes.start,
        names_code: false,
        work_crossed: 0,
        best: None,
    };
    // The status is evaluated with the wait, while the buffer is in use.
    let status_is_apart =
        || own.iter().all(|event| scene.leaves_alone(event, climb.held.iter().filter(|it| it.access.writes)).is_ok());
    if call.has_pure_arguments && status_is_apart() {
        climb.run();
    }
    climb.best
}

impl Climb<'_> {
    fn run(&mut self) -> Option<()> {
        let (program, mut current) = (self.scene.program, self.call.statement);
        loop {
            if let Some(block) = self.editor.block_around(current) {
                let mut rest = self.editor.items_from(current)?;
                while let Some(longer) = rest.with_previous() {
                    rest = longer;
                    self.cross(rest[0], &rest)?;
                }
                current = block;
                continue;
            }
            let outer =
                self.scene.parents().parent(current).filter(|&it| program[it].statement == Some(Statement::If))?;
            let RegionKind::If { then, .. } = program[outer].kind else { return None };
            let (bytes, text) = (self.editor.statement(outer)?, &self.editor.file.text);
            let list = words::list(text, bytes.clone(), b';')
                .filter(|_| words::names(text, bytes.clone()).next() == Some("if"))?;
            let condition = self.editor.text(list.pieces.first()?.clone());
            let tests: Vec<&SectionEvent> =
                self.scene.events(ROOT, outer).iter().take_while(|event| event.region == outer).collect();
            self.scene.has_one_entry(outer).ok().filter(|()| tests.iter().all(|event| self.lets_pass(event)))?;
            self.held.extend(
                tests
                    .into_iter()
                    .flat_map(|event| self.scene.held_by_all(std::slice::from_ref(event), Rule::RequestInUse)),
            );
            self.guards.push((if current == then { condition } else { format!("!({condition})") }, outer));
            current = outer;
        }
    }

    fn lets_pass(&self, event: &SectionEvent) -> bool {
        self.scene.leaves_alone(event, &self.held).is_ok()
            && self.scene.lets_pass(event, MoveDirection::Earlier).is_ok()
    }

    /// Two receives with different tags, neither of them a wildcard, never want the same message.
    fn takes_other_messages(&self, event: &SectionEvent) -> bool {
        let timeline = &self.scene.timeline;
        let own = &timeline.events[self.call.event];
        let [Some(one), Some(other)] = [own, event].map(|it| it.mpi().and_then(|call| call.argument(Role::ReceiveTag)))
        else {
            return false;
        };
        let prover = Prover::new(&timeline.symbols, [own.facts(), event.facts()].concat());
        prover.proves(one) && prover.proves(other) && (one - other).as_constant().is_some_and(|gap| gap != 0)
    }

    /// A wait hands back buffers that the post must not use before it.
    fn hands_back_other_memory(&self, index: usize) -> bool {
        let (scene, own) = (self.scene, &self.scene.timeline.events[self.call.event]);
        let is_wait = matches!(
            scene.timeline.events[index].mpi().map(|call| call.known.kind),
            Some(mpi::Kind::Wait(_) | mpi::Kind::Test(_))
        );
        let is_apart = |theirs: &HeldMemory| {
            self.held.iter().filter(|ours| ours.access.writes || theirs.access.writes).all(|ours| {
                scene
                    .separation(None)
                    .between(&ours.access.section, &theirs.access.section, &|| {
                        [own.facts(), theirs.facts.clone()].concat()
                    })
                    .is_some()
            })
        };
        is_wait && scene.awaited(index).is_ok_and(|awaited| awaited.held.iter().all(is_apart))
    }

    /// `rest` is the statement and those after it in its block.
    fn cross(&mut self, statement: RegionId, rest: &Items) -> Option<()> {
        let (scene, program, events) = (self.scene, self.scene.program, self.scene.timeline.events_of(ROOT, statement));
        let may_pass = |index: usize| {
            let event = &scene.timeline.events[index];
            !scene.leaves(event, ROOT, statement)
                && self.lets_pass(event)
                && (!event.actions().any(Actions::RECEIVE) || self.takes_other_messages(event))
                && (!event.actions().any(Actions::COMPLETION) || self.hands_back_other_memory(index))
        };
        let is_near = self.work_crossed < MOST_WORK && self.call.event - events.end < LONGEST_WINDOW;
        ((is_near || events.is_empty()) && events.clone().all(may_pass)).then_some(())?;
        self.offset = scene.can_be_crossed(ROOT, statement, self.offset).ok()?;
        let result = program[self.call.instruction].outputs().first().and_then(|&place| program.root_variable(place));
        self.names_code |= result.is_some_and(|code| scene.variables(statement).contains(&code));
        let span = program[statement].span;
        let can_post = || {
            self.editor.allows_statement_before(rest)
                && self
                    .editor
                    .offset_before(statement)
                    .is_some_and(|offset| scene.keeps_macros(ROOT, offset..self.offset, span).is_ok())
        };
        let is_work = scene.is_work(&scene.timeline.events[events.clone()]);
        self.work_crossed += usize::from(is_work);
        if is_work && can_post() && self.keeps_meaning(span) {
            let declares = program[self.call.statement].statement == Some(Statement::Declaration);
            let is_checked = matches!(self.call.code, ReturnCode::Checked { .. })
                && !declares
                && !self.names_code
                && scene.check_fits(self.call, span);
            if is_checked
                || !matches!(self.call.code, ReturnCode::Checked { .. })
                || scene.context.flow.errors_are_fatal()
            {
                let is_bare =
                    result.is_none() && program.instructions_in(self.call.statement).eq([self.call.instruction]);
                let guards = self.guards.iter().rev().map(|(text, _)| text.clone()).collect();
                self.best = Some(Hoist {
                    target: statement,
                    start: events.start,
                    guards,
                    is_checked,
                    can_leave: is_checked || is_bare,
                });
            }
        }
        Some(())
    }

    fn keeps_meaning(&self, target: Span) -> bool {
        let (scene, program, call) = (self.scene, self.scene.program, self.call);
        let inputs = program[call.instruction].inputs();
        let arguments =
            self.editor.text(call.text.arguments[0].start..call.text.arguments[call.parts[0].positions.len() - 1].end);
        let variables = inputs[..inputs.len() - 1].iter().flat_map(|&input| program.variables_in(input));
        let guard_fits = |(text, branch): &(String, RegionId)| {
            scene.means_the_same(
                text,
                program[*branch].expr().into_iter().flat_map(|it| program.variables_in(it)),
                program[*branch].span,
                target,
            )
        };
        scene.means_the_same(&arguments, variables, program[call.instruction].span, target)
            && self.guards.iter().all(guard_fits)
    }
}

impl Hoist {
    fn is_guarded(&self) -> bool {
        !self.guards.is_empty()
    }

    /// The post under its guards. `code` takes its return code.
    fn post(&self, editor: &FunctionEditor, call: &BlockingOperation, request: &str, code: Option<&str>) -> String {
        let text = editor.detached(
            &editor.edited(call.text.bytes.clone(), &call.as_post(editor, request)),
            call.statement_bytes.start,
        );
        let statement = match code {
            Some(code) => format!("{code} = {text};"),
            None if self.is_checked => call.code.statement(&text),
            None => format!("{text};"),
        };
        let is_compound = |guard: &String| {
            let is_loose = |kind: TokenKind| {
                matches!(kind, TokenKind::Or | TokenKind::Bar | TokenKind::Question | TokenKind::Comma)
            };
            let tokens = words::lexemes(guard.as_bytes(), 0..guard.len());
            let (loaded, unit) = (editor.context.loaded, editor.context.program[call.statement].span.unit);
            tokens.into_iter().any(|(kind, _)| is_loose(kind) || kind.is_assignment())
                || words::names(guard.as_bytes(), 0..guard.len()).any(|name| loaded.is_users_macro(name, unit))
        };
        let enclosed = |guard: &String| {
            if self.guards.len() > 1 && is_compound(guard) { format!("({guard})") } else { guard.clone() }
        };
        let head = format!("if ({})", self.guards.iter().map(enclosed).collect::<Vec<_>>().join(" && "));
        match self.guards.is_empty() {
            true => statement,
            false if self.is_checked || statement.contains('\n') => editor.nested(&head, &[statement]),
            false => format!("{head} {statement}"),
        }
    }

    pub fn with_wait_in_place(&self, scene: &Scene, call: &BlockingOperation) -> Option<Rearrangement> {
        let editor = scene.editor(ROOT).ok()?;
        let request = RequestNames::new(&editor, true, &scene.given_names).requests;
        let code = matches!(call.code, ReturnCode::Used).then(|| editor.unused_name("posted", &scene.given_names));
        let mut locals = vec![NewLocal {
            ty: "MPI_Request",
            name: request.clone(),
            length: None,
            value: self.is_guarded().then(|| "MPI_REQUEST_NULL".into()),
        }];
        locals.extend(code.clone().map(|name| NewLocal {
            ty: "int",
            name,
            length: None,
            value: self.is_guarded().then(|| "MPI_SUCCESS".into()),
        }));
        let mut edits = editor.declare(self.target, &locals, &[self.post(&editor, call, &request, code.as_deref())])?;
        let wait = format!("MPI_Wait(&{request}, {})", call.status_text(&editor));
        edits.push(editor.replace(
            call.text.bytes.clone(),
            &code.map_or(wait.clone(), |code| format!("({code} != MPI_SUCCESS ? {code} : {wait})")),
        ));
        let title = format!("post {} before {}", scene.describe_call(call), scene.describe_work(self.target));
        let events = self.start..call.event + 1;
        let saving =
            Saving::Hidden { operations: scene.operations(events.clone()), bytes: scene.message_bytes(events.clone()) };
        Some(
            Rearrangement::new(scene, title, vec![call.instruction], events, edits, &locals, Vec::new()).saving(saving),
        )
    }

    /// For a window of just that receive, with no run-time test.
    pub fn with_late_wait(&self, scene: &Scene, mut overlap: WorkWindow) -> Result<Rearrangement, Obstacle> {
        overlap.window.members[0].is_guarded |= self.is_guarded();
        let (call, first) = (&overlap.window.members[0].call, overlap.window.first);
        let plan = scene.complete_late(&overlap, |_, locals| {
            let edits = self.move_post(scene, call, first, locals);
            Ok((edits.ok_or_else(|| Obstacle::uneditable(scene.program[first].span))?, Vec::new()))
        })?;
        let (before, after) = (scene.describe_work(self.target), scene.describe_last_work(&overlap.window));
        let title = format!("post {} before {before}, and wait after {after}", scene.describe_call(call));
        Ok(Rearrangement { title, events: self.start.min(plan.events.start)..plan.events.end, ..plan })
    }

    /// Declares the request where both the post and `first` can name it, and removes the call.
    fn move_post(
        &self,
        scene: &Scene,
        call: &BlockingOperation,
        first: RegionId,
        locals: &[NewLocal],
    ) -> Option<Vec<Edit>> {
        let (program, editor) = (scene.program, scene.editor(ROOT).ok()?);
        let post = [self.post(&editor, call, &locals.first()?.name, None)];
        let mut edits = match scene.parents().ancestors(self.target).any(|region| region == first) {
            true => [editor.declare(first, locals, &[])?, editor.before(self.target, &post)?].concat(),
            false => editor.declare(self.target, locals, &post)?,
        };
        let check = if let ReturnCode::Checked { check, .. } = call.code { check } else { None };
        // An `if` that held only the call goes with it, unless that would drop a comment or the wait.
        let holds_only = |outer: RegionId, inner: RegionId| {
            let has_no_comment = editor.statement(outer).is_some_and(|it| editor.comments(it).is_empty());
            program[outer].children() == [inner]
                && has_no_comment
                && scene.timeline.events_of(ROOT, outer).start > self.start
        };
        let mut removed = call.statement;
        let mut outer = call.statement;
        while let Some(next) = scene.parents().parent(outer).filter(|&next| outer != first && holds_only(next, outer)) {
            outer = next;
            removed = if editor.block_around(outer).is_some() { outer } else { removed };
        }
        let is_labelled =
            scene.parents().parent(removed).is_some_and(|it| program[it].statement == Some(Statement::Labelled));
        let bytes = editor.statement(removed)?;
        edits.push(if editor.block_around(removed).is_some() && !is_labelled {
            editor.remove(bytes)
        } else {
            editor.replace(bytes, "{}")
        });
        edits.extend(check.and_then(|check| editor.statement(check)).map(|bytes| editor.remove(bytes)));
        Some(edits)
    }
}
