//! What a pending call's status and return code ask of its window and its wait.

use super::operation::is_argument;
use super::{BlockingOperation, HeldMemory, PendingWindow, ReturnCode, Scene, StatusUse};
use crate::flow::sections::{EventKind, ROOT, SectionEvent};
use crate::ir::{InstructionId, Span};
use crate::mpi::Role;
use crate::rewrite::{Obstacle, Rule};

impl Scene<'_> {
    /// Whether a call's buffers, as opposed to its status, may meet held memory.
    pub(super) fn overwrites_with_data(&self, event: &SectionEvent, held: &HeldMemory) -> bool {
        let buffers = event
            .mpi()
            .into_iter()
            .flat_map(|call| call.through(Role::ReceiveBuffer).chain(call.through(Role::SendBuffer)));
        buffers.into_iter().any(|access| access.section.may_meet(&held.access.section))
    }

    pub(super) fn stores_other_than_code(&self, instruction: InstructionId, call: &BlockingOperation) -> bool {
        matches!(call.code, ReturnCode::Ignored)
            && instruction != call.instruction
            && !is_argument(self.program, instruction, call.instruction)
    }

    /// A status that is read is filled in by the wait, which evaluates the same text again.
    pub(super) fn held_status(
        &self,
        call: &BlockingOperation,
        arguments: &[SectionEvent],
        window: &PendingWindow,
    ) -> Result<Vec<HeldMemory>, Obstacle> {
        let (program, event) = (self.program, &self.timeline.events[call.event]);
        let status = program[call.instruction].call().and_then(|it| it.arguments.last().copied());
        let reads_for_status = |event: &&SectionEvent| matches!(event.kind, EventKind::Access(_, Some(place)) if status.is_some_and(|it| program.loads(it).any(|load| load == place)));
        let calls_function = arguments.iter().any(|event| event.frame != call.frame);
        if call.frame != ROOT || !call.has_pure_arguments || calls_function || !window.tests.is_empty() {
            return Err(Obstacle::new(
                Rule::StatusInUse,
                "the status is read, and a later wait could not fill it in",
                program[call.statement].span,
            ));
        }
        let operands = arguments
            .iter()
            .filter(reads_for_status)
            .flat_map(|it| self.held_by_all(std::slice::from_ref(it), Rule::StatusInUse));
        Ok(self.held_by(event, Role::Status).into_iter().chain(operands).collect())
    }

    /// Whether the status of a call can be written again at `place`.
    pub fn wait_fits(&self, call: &BlockingOperation, place: Span) -> bool {
        let (program, Ok(editor)) = (self.program, self.editor(call.frame)) else { return false };
        let (span, status) = (
            program[call.instruction].span,
            program[call.instruction].call().and_then(|it| it.arguments.last().copied()),
        );
        let status_fits = || {
            let text = call.text.arguments.last().map(|bytes| editor.text(bytes.clone())).unwrap_or_default();
            self.means_the_same(&text, status.into_iter().flat_map(|it| program.variables_in(it)), span, place)
        };
        call.status != StatusUse::Used || status_fits()
    }
}
