//! A blocking call as an operation: what it holds, how it is posted, and what its wait must see to.
//!
//! The `mpi` table gives the nonblocking twin and the buffers. The text gives the status and the return code.

use std::ops::Range;
use std::rc::Rc;

use super::{FunctionEditor, Obstacle, Scene};
use crate::flow::sections::{Codes, EventKind, FrameId, MpiCall, Poly, SectionEvent, SectionTimeline};
use crate::flow::{Actions, Origin, mpi_callee};
use crate::ir::*;
use crate::mpi::{self, Completion::Blocking, Completion::Immediate, Kind, Role, SendMode};
use crate::rewrite::Rule;
use crate::source::CallText;

/// Up to this size the usual MPI libraries send a message at once, so a blocking send does not block.
pub const EAGER_BYTES: i128 = 4000;

pub struct BlockingOperation {
    pub event: usize,
    pub instruction: InstructionId,
    pub frame: FrameId,
    /// The innermost statement around it that is not inside a macro.
    pub statement: RegionId,
    pub statement_bytes: Range<usize>,
    pub text: CallText,
    /// One for each request that it can become. A receive comes before a send.
    pub parts: Vec<OperationPart>,
    /// It sends more than MPI would buffer, or may.
    pub is_large: bool,
    pub status: StatusUse,
    pub code: ReturnCode,
    /// Its arguments only read, so that they can be evaluated elsewhere or twice.
    pub has_pure_arguments: bool,
}

pub struct OperationPart {
    /// The call that does just this part, and the one that posts it.
    pub blocking: &'static mpi::MpiFunction,
    pub twin: &'static mpi::MpiFunction,
    /// The positions of the operation's arguments that both take.
    pub positions: Vec<usize>,
}

impl OperationPart {
    fn all_of(known: &'static mpi::MpiFunction) -> Option<Vec<OperationPart>> {
        use Role::*;
        let part = |blocking: &'static mpi::MpiFunction, positions: Vec<usize>| {
            Some(OperationPart { blocking, twin: blocking.nonblocking_twin()?, positions })
        };
        let half = |name: &str, roles: [Role; 6]| {
            part(mpi::lookup(name)?, roles.into_iter().map(|role| known.position(role)).collect::<Option<_>>()?)
        };
        match known.kind {
            // Its own twin came with MPI 4, and could not leave a small send blocking.
            Kind::Sendrecv { completion: Blocking, .. } => Some(vec![
                half("MPI_Recv", [ReceiveBuffer, ReceiveCount, ReceiveType, Source, ReceiveTag, Communicator])?,
                half("MPI_Send", [SendBuffer, SendCount, SendType, Destination, SendTag, Communicator])?,
            ]),
            _ => Some(vec![part(known, (0..known.position(Status).unwrap_or(known.parameters.len())).collect())?]),
        }
    }

    /// Only such a part may stay blocking while the others are posted.
    pub fn is_send(&self) -> bool {
        matches!(self.blocking.kind, Kind::Send(..))
    }

    /// The arguments whose memory its request holds.
    pub fn buffers(&self) -> impl Iterator<Item = Role> {
        [Role::ReceiveBuffer, Role::SendBuffer].into_iter().filter(|&role| self.twin.position(role).is_some())
    }
}

impl BlockingOperation {
    pub fn sends(&self) -> bool {
        self.parts.iter().any(OperationPart::is_send)
    }

    /// Whether it waits for other ranks, however little it sends.
    pub fn receives(&self) -> bool {
        !self.parts.iter().all(OperationPart::is_send)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StatusUse {
    Ignored,
    /// A part of this variable, which nothing reads.
    Unread(VariableId),
    Used,
}

#[derive(Clone)]
pub enum ReturnCode {
    /// Not looked at, or always `MPI_SUCCESS`.
    Ignored,
    /// Any call can be checked as this one is, between these two texts. `check` is a statement that follows it.
    Checked { before: String, after: String, check: Option<RegionId> },
    /// An error changes what the program does, so it must be known where the call stands.
    Used,
}

impl ReturnCode {
    pub fn statement(&self, call: &str) -> String {
        match self {
            ReturnCode::Checked { before, after, .. } => format!("{before}{call}{after}"),
            ReturnCode::Ignored | ReturnCode::Used => format!("{call};"),
        }
    }
}

/// Whether a call returns only when a message or a request has ended.
pub fn waits_for_messages(known: &mpi::MpiFunction) -> bool {
    matches!(
        known.kind,
        Kind::Send(_, Blocking)
            | Kind::Receive(Blocking)
            | Kind::MatchedReceive(Blocking)
            | Kind::Sendrecv { completion: Blocking, .. }
            | Kind::Wait(_)
    )
}

impl MpiCall {
    fn is_sent_at_once(&self) -> bool {
        self.sent_bytes.is_some_and(|bytes| bytes <= EAGER_BYTES)
    }

    /// Whether it posts a plain send or receive.
    pub fn is_plain_post(&self) -> bool {
        matches!(self.known.kind, Kind::Send(SendMode::Standard, Immediate) | Kind::Receive(Immediate))
    }

    pub fn may_receive_much(&self) -> bool {
        let is_small = |bytes: &Poly| bytes.as_constant().is_some_and(|bytes| bytes <= EAGER_BYTES);
        self.through(Role::ReceiveBuffer).any(|it| !it.section.bytes.as_ref().is_some_and(is_small))
    }

    pub fn may_send_much(&self) -> bool {
        self.actions.any(Actions::SEND) && !self.is_sent_at_once()
    }
}

/// Whether an instruction comes from the arguments of a call.
pub(super) fn is_argument(program: &Program, instruction: InstructionId, call: InstructionId) -> bool {
    let (inner, outer) = (program[instruction].span, program[call].span);
    outer.first < inner.first && inner.last < outer.last
}

/// The text of a call to a function that is named outright.
pub(super) fn call_text(editor: &FunctionEditor, instruction: InstructionId) -> Option<CallText> {
    let (program, loaded) = (editor.context.program, editor.context.loaded);
    let call = program[instruction].call()?;
    let text = editor.file.call(loaded.locate(program[instruction].span).filter(|it| editor.is_here(it))?.bytes)?;
    let is_plain = &editor.file.text[text.name.clone()] == program[program.direct_callee(call)?].name.as_bytes()
        && text.arguments.len() == call.arguments.len();
    is_plain.then_some(text)
}

impl Scene<'_> {
    /// The operation at an event, if it is a plain send or receive, or both. One rank can post those without the others.
    pub fn message(&self, event: usize) -> Result<Rc<BlockingOperation>, Obstacle> {
        match self.timeline.events[event].mpi().map(|call| call.known.kind) {
            Some(
                Kind::Send(SendMode::Standard, Blocking)
                | Kind::Receive(Blocking)
                | Kind::Sendrecv { replace: false, completion: Blocking },
            ) => self.operation(event),
            _ => Err(Obstacle::new(
                Rule::OtherMode,
                "only MPI_Recv, MPI_Send and MPI_Sendrecv are made nonblocking",
                None,
            )),
        }
    }

    /// Any call with a nonblocking twin. Whether that twin means the same to the other ranks is for the pass to prove.
    pub fn operation(&self, event: usize) -> Result<Rc<BlockingOperation>, Obstacle> {
        self.operations.borrow_mut().entry(event).or_insert_with(|| self.read_call(event).map(Rc::new)).clone()
    }

    fn read_call(&self, index: usize) -> Result<BlockingOperation, Obstacle> {
        let (program, event) = (self.program, &self.timeline.events[index]);
        let no_twin = || Obstacle::new(Rule::OtherMode, "this form of the call is not made nonblocking", None);
        let (mpi, instruction) = event.mpi().zip(event.instruction).ok_or_else(no_twin)?;
        let (call, parts) = program[instruction].call().zip(OperationPart::all_of(mpi.known)).ok_or_else(no_twin)?;
        let editor = self.editor(event.frame)?;
        let in_macro = || {
            Obstacle::new(Rule::Macro, "the call is made by a macro's body, which all uses of the macro share", None)
        };
        let text = call_text(&editor, instruction).ok_or_else(in_macro)?;
        if editor.text(text.name.clone()) != mpi.known.name {
            return Err(no_twin());
        }
        if !self.context.is_selected(event.span) {
            return Err(Obstacle::new(Rule::NotSelected, "the call is not selected", None));
        }
        if let Some(pragma) = self.parents().ancestors(event.region).find_map(|region| program[region].pragmas.first())
        {
            return Err(Obstacle::new(Rule::Pragma, "the call is governed by a pragma", pragma.span));
        }
        let around =
            self.parents().ancestors(event.region).find_map(|region| Some((region, editor.statement(region)?)));
        let (statement, statement_bytes) = around.ok_or_else(in_macro)?;
        let is_unconditional = self
            .parents()
            .ancestors(event.region)
            .take_while(|&region| Some(region) != self.parents().parent(statement))
            .all(|region| match &program[region].kind {
                RegionKind::Loop(repeated) => self.context.flow.runs_once(repeated),
                kind => matches!(kind, RegionKind::Block(_) | RegionKind::Sequence(_)),
            });
        let is_own = |(_, other): &(_, &Call)| mpi_callee(program, other).is_some_and(|it| it.name == mpi.known.name);
        let is_repeated = program.calls_in(statement).filter(is_own).any(|(other, _)| {
            other != instruction && call_text(&editor, other).is_none_or(|it| it.bytes == text.bytes)
        });
        if !is_unconditional || is_repeated {
            return Err(Obstacle::new(
                Rule::InExpression,
                "the call is part of a condition or of a macro that may not run it exactly once",
                program[statement].span,
            ));
        }
        let earlier = &self.timeline.events[self.timeline.events_of(event.frame, statement).start..index];
        earlier.iter().for_each(|other| self.blame(other));
        let only_reads = |other: &SectionEvent| match &other.kind {
            EventKind::Access(access, _) if other.frame != event.frame => {
                let own = self.timeline.frames[other.frame].function;
                let is_local =
                    |variable: VariableId| matches!(program[variable].storage, Storage::Automatic(it) if it == own);
                !access.writes || self.timeline.variable_of(&access.section).is_some_and(is_local)
            }
            EventKind::Access(access, place) => {
                !access.writes || (place.is_none() && other.instruction.is_some_and(|it| program[it].call().is_none()))
            }
            EventKind::Jump => other.frame != event.frame,
            _ => false,
        };
        let is_followed_argument = |(other, _): (InstructionId, &Call)| {
            is_argument(program, other, instruction) && self.timeline.callee(event.frame, other).is_some()
        };
        let mut earlier_calls = program.calls_in(statement).take_while(|&(other, _)| other != instruction);
        Ok(BlockingOperation {
            event: index,
            instruction,
            frame: event.frame,
            statement,
            parts,
            is_large: mpi.known.position(Role::SendBuffer).is_some() && !mpi.is_sent_at_once(),
            status: mpi
                .known
                .position(Role::Status)
                .map_or(StatusUse::Ignored, |position| self.status(call.arguments[position])),
            code: self.code(&editor, statement, instruction, &statement_bytes, &text.bytes),
            has_pure_arguments: earlier.iter().all(only_reads) && earlier_calls.all(is_followed_argument),
            statement_bytes,
            text,
        })
    }

    /// Whether the statement of a call can go without a trace, once other code does what the call does.
    pub fn can_be_replaced(&self, call: &BlockingOperation) -> bool {
        let program = self.program;
        let is_check = matches!(&call.code, ReturnCode::Checked { check: None, .. });
        let is_alone = program.instructions_in(call.statement).eq([call.instruction]);
        let is_idle = match call.code {
            ReturnCode::Ignored => is_alone && program[call.instruction].outputs().is_empty(),
            _ => is_check && !is_alone && self.context.flow.errors_are_fatal(),
        };
        let is_plain = |it: InstructionId| !is_argument(program, it, call.instruction);
        let is_listed = self.parents().parent(call.statement).is_some_and(|block| {
            self.editor(call.frame).is_ok_and(|editor| editor.block_around(call.statement) == Some(block))
        });
        is_idle
            && is_listed
            && program[call.statement].statement != Some(Statement::Declaration)
            && program.instructions_in(call.statement).all(is_plain)
    }

    /// Whether a call runs only where the run-time test of an earlier rewrite fails: under `if (!flag)` if it is a wait,
    /// or in the `else` of an arm that waits.
    pub fn is_fallback(&self, event: &SectionEvent) -> bool {
        let program = self.program;
        let waits = |arm: RegionId| self.events(event.frame, arm).iter().any(SectionEvent::is_full_wait);
        let is_guarded = |arm: RegionId| match program[self.parents().parent(arm)?].kind {
            RegionKind::If { condition, then, otherwise } => Some(match otherwise {
                None => event.is_full_wait() && matches!(program[condition].kind, ExprKind::Unary(UnaryOp::Not, _)),
                Some(_) => arm != then && !event.is_full_wait() && waits(then),
            }),
            _ => None,
        };
        self.parents().ancestors(event.region).find_map(is_guarded) == Some(true)
    }

    pub(super) fn status(&self, argument: ExprId) -> StatusUse {
        let (program, flow) = (self.program, &self.context.flow);
        match program[program.unconverted(argument)].kind {
            ExprKind::Int { .. } => StatusUse::Ignored,
            ExprKind::Address(place)
                if program.loads(place).next().is_none() && !flow.is_ever_read(&flow.points_to(argument)) =>
            {
                program.root_variable(place).map_or(StatusUse::Used, StatusUse::Unread)
            }
            _ => StatusUse::Used,
        }
    }

    fn code(
        &self,
        editor: &FunctionEditor,
        statement: RegionId,
        call: InstructionId,
        whole: &Range<usize>,
        bytes: &Range<usize>,
    ) -> ReturnCode {
        let (program, flow) = (self.program, &self.context.flow);
        let (before, mut after) = (editor.text(whole.start..bytes.start), editor.text(bytes.end..whole.end));
        if !after.ends_with([';', '}']) {
            after.push(';');
        }
        let checked = |before: &str, after: &str, check| ReturnCode::Checked {
            before: editor.detached(before, whole.start),
            after: editor.detached(after, whole.start),
            check,
        };
        let is_simple = matches!(program[statement].statement, Some(Statement::Expression | Statement::Declaration));
        let is_alone = program
            .instructions_in(statement)
            .filter(|&it| !matches!(program[it].kind, InstructionKind::Declare { .. }))
            .eq([call]);
        let Some(result) = program[call].outputs().first().copied() else {
            return if is_simple && program.instructions_in(statement).last() == Some(call) {
                ReturnCode::Ignored
            } else {
                ReturnCode::Used
            };
        };
        let named = program.root_variable(result).and_then(|variable| program[variable].name.as_ref());
        match named.filter(|_| is_simple && is_alone && after == ";") {
            Some(_) if !flow.is_ever_read(&flow.objects(result)) => ReturnCode::Ignored,
            Some(_) if !flow.errors_are_fatal() => ReturnCode::Used,
            Some(name) if self.holds_only_codes(result) => {
                let next = editor.items_after(statement).first().copied();
                let reads_code = |&next: &RegionId| {
                    program.root_variable(result).is_some_and(|it| self.variables(next).contains(&it))
                };
                let check = next
                    .filter(reads_code)
                    .filter(|&next| self.only_checks(&[statement, next], call, program.root_variable(result)));
                match check
                    .and_then(|check| editor.statement(check))
                    .filter(|it| editor.file.directives(whole.start..it.end).is_empty())
                {
                    Some(text) => checked(&format!("{name} = "), &format!(";\n{}", editor.text(text)), check),
                    None => checked(&format!("{name} = "), ";", None),
                }
            }
            None if program[statement].statement != Some(Statement::Declaration)
                && self.only_checks(&[statement], call, None) =>
            {
                checked(&before, &after, None)
            }
            _ if is_simple && flow.errors_are_fatal() => ReturnCode::Ignored,
            _ => ReturnCode::Used,
        }
    }

    /// Whether a variable is only ever given MPI's return codes, so that storing one more changes nothing.
    fn holds_only_codes(&self, place: PlaceId) -> bool {
        let (program, flow) = (self.program, &self.context.flow);
        let stores_code = |&writer: &InstructionId| match &program[writer].kind {
            InstructionKind::Declare { .. } => true,
            InstructionKind::Call(call) => {
                mpi_callee(program, call).is_some_and(|it| it.returns_code() && it.kind != Kind::File)
                    && call.result.is_some_and(|it| program.root_variable(it) == program.root_variable(place))
            }
            // An initial value, which the call itself replaces.
            InstructionKind::Assign { value, .. } => {
                let is_initial = self
                    .parents()
                    .block(writer)
                    .and_then(|block| self.parents().statement(program, block))
                    .is_some_and(|it| program[it].statement == Some(Statement::Declaration));
                is_initial
                    || flow.origins(*value).is_some_and(|all| {
                        all.iter().all(|it| matches!(it, Origin::Computed(it) if flow.constant(*it) == Some(0)))
                    })
            }
            _ => false,
        };
        let is_plain = program.root_variable(place).is_some_and(|it| {
            !program[it].qualifiers.constant
                && !program[it].address_taken
                && matches!(program[it].storage, Storage::Automatic(_))
        });
        is_plain && flow.writers(&flow.objects(place)).iter().all(stores_code)
    }

    /// Whether the statements do nothing after a call that succeeds, and end the job after one that fails.
    pub(super) fn only_checks(&self, statements: &[RegionId], call: InstructionId, code: Option<VariableId>) -> bool {
        let (program, flow) = (self.program, &self.context.flow);
        let (first, last) = (program[statements[0]].span, program[statements[statements.len() - 1]].span);
        let success = SectionTimeline::of_statements(flow, statements, Codes::Success);
        let is_scratch = |event: &SectionEvent, variable: VariableId| {
            let is_within = (first.first..=last.last).contains(&program[variable].span.first);
            matches!(program[variable].storage, Storage::Automatic(_))
                && (event.frame != 0 || is_within || Some(variable) == code)
        };
        let is_idle = |event: &SectionEvent| match &event.kind {
            EventKind::Access(access, _) => {
                success.variable_of(&access.section).is_some_and(|it| is_scratch(event, it))
                    || (!access.writes && event.frame == 0)
            }
            EventKind::Jump => event.frame != 0,
            _ => false,
        };
        let is_call = |event: &SectionEvent| event.instruction == Some(call) && event.mpi().is_some();
        let is_argument = |event: &SectionEvent| {
            program[call].span.first <= event.span.first && event.span.last <= program[call].span.last
        };
        let fails_on_error = || {
            let error = SectionTimeline::of_statements(flow, statements, Codes::Error);
            !error.ends
                && error.events.iter().all(|event| {
                    !event.actions().any(Actions::EXIT)
                        && (event.frame != 0 || !matches!(event.kind, EventKind::Jump) || event.is_failing)
                })
        };
        let others_idle = success
            .events
            .iter()
            .all(|event| is_call(event) || is_idle(event) || (event.frame == 0 && is_argument(event)));
        success.ends && others_idle && (flow.errors_are_fatal() || fails_on_error())
    }
}
