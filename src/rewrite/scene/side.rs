//! One side of a message as text, for new code that measures its buffer or puts spare memory in its place.
//!
//! Only the elements that arrive are copied back, so a short message, or none, leaves the rest of the buffer as it was.

use std::ops::Range;

use super::{FunctionEditor, Obstacle, Scene};
use crate::flow::sections::ROOT;
use crate::ir::*;
use crate::mpi::{self, Role};
use crate::rewrite::Rule;

/// What a call of the root frame sends, or receives, in a predefined datatype.
pub struct MessageSide {
    pub event: usize,
    pub is_sent: bool,
    /// The bytes of the call's argument.
    pub buffer: Range<usize>,
    /// The arguments that say where it lies and how long it is.
    pub address: ExprId,
    pub count: ExprId,
    /// These two are fit to be operands.
    pub count_text: String,
    pub peer_text: String,
    datatype: String,
    element: &'static str,
}

impl MessageSide {
    /// `arguments` are the bytes of those of the call at an event.
    pub fn new(
        scene: &Scene,
        event: usize,
        arguments: &[Range<usize>],
        is_sent: bool,
    ) -> Result<MessageSide, Obstacle> {
        use Role::*;
        let (program, editor, call) = (scene.program, scene.editor(ROOT)?, &scene.timeline.events[event]);
        let found = || {
            let roles = match is_sent {
                true => [SendBuffer, SendCount, SendType, Destination],
                false => [ReceiveBuffer, ReceiveCount, ReceiveType, Source],
            };
            let (known, values) = (call.mpi()?.known, &program[call.instruction?].call()?.arguments);
            let [Some(buffer), Some(count), Some(datatype), Some(peer)] = roles.map(|role| known.position(role)) else {
                return None;
            };
            let ExprKind::Int { value, .. } = program[program.unconverted(values[datatype])].kind else { return None };
            // A temporary stands for a call or a side effect, which a second copy of the text would repeat.
            let is_named = |it: VariableId| program[it].name.is_some() || program[it].is_setting();
            let is_pure = |position: usize| {
                let span = program[values[position]].span;
                let is_within =
                    |it: InstructionId| span.first <= program[it].span.first && program[it].span.last <= span.last;
                let statement = scene.parents().statement(program, call.region);
                program.variables_in(values[position]).all(is_named)
                    && statement.is_some_and(|it| !program.instructions_in(it).any(is_within))
            };
            // The call would round a fraction down, and the size of a copy would not.
            let is_whole = matches!(program.types[program[program.unconverted(values[count])].ty], Type::Int { .. });
            let is_plain =
                call.frame == ROOT && is_whole && is_pure(buffer) && is_pure(count) && (!is_sent || is_pure(peer));
            Some(MessageSide {
                element: mpi::c_type(mpi::handle_name(value as i64)?).filter(|_| is_plain)?,
                event,
                is_sent,
                buffer: arguments[buffer].clone(),
                address: values[buffer],
                count: values[count],
                count_text: editor.operand(arguments[count].clone()),
                peer_text: editor.operand(arguments[peer].clone()),
                datatype: editor.text(arguments[datatype].clone()),
            })
        };
        let reason = "the buffer is in use, and new code can copy or measure only a plain one of a predefined datatype";
        found().ok_or_else(|| Obstacle::new(Rule::BufferInUse, reason, call.span))
    }

    pub fn bytes(&self) -> String {
        format!("{} * sizeof({})", self.count_text, self.element)
    }

    /// The statements that copy what has arrived `at` some address to the buffer. `received` is an `int`.
    pub fn copy_back(&self, editor: &FunctionEditor, at: &str, status: &str, received: &str) -> [String; 2] {
        let (buffer, MessageSide { datatype, element, .. }) = (editor.text(self.buffer.clone()), self);
        [
            format!("MPI_Get_count(&{status}, {datatype}, &{received});"),
            format!("if ({received} > 0) memcpy({buffer}, {at}, {received} * sizeof({element}));"),
        ]
    }
}
