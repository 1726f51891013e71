//! The frame for passes that rearrange the calls of a function, with the small functions that it calls.
//!
//! | A pass | Through |
//! |---|---|
//! | goes through its calls, and offers rearrangements | [`Agenda`] |
//! | sees a call as an operation, or a wait by what it hands back | [`Scene::operation`], [`Scene::awaited`] |
//! | asks how far that may stay pending | [`Scene::longest_overlap`], or a [`Scan`] of its own |
//! | asks what code leaves alone, or what a loop keeps | [`Scene::leaves_alone`], [`Scene::is_invariant`] |
//! | asks what is equal on all ranks | `Flow::paths`, after [`communication_is_known`] |
//! | writes posts and waits | [`Scene::keep_pending`], or [`Posts`] and [`Scene::editor`] |
//!
//! Invariant: whatever is not proved harmless is an [`Obstacle`], which names its rule and its statement.

mod agenda;
mod awaited;
mod collective;
mod editor;
mod hazard;
mod headers;
mod index;
mod operation;
mod pending;
mod posts;
mod reductions;
mod results;
mod side;
mod taken;
#[cfg(test)]
mod tests;
mod unused;
mod variant;
mod whole_program;
mod window;
mod work;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

pub use agenda::Agenda;
pub use awaited::Awaited;
pub use collective::CollectiveCall;
pub use editor::{FunctionEditor, NewLocal};
pub use hazard::{HeldMemory, Holdings, MoveDirection};
pub use headers::{COPY_NAMES, LibraryName, SIZE_NAMES, SPARE_NAMES, header_clash};
pub use index::{GivenNames, Items};
pub use operation::{BlockingOperation, EAGER_BYTES, ReturnCode, StatusUse, waits_for_messages};
pub use pending::WorkWindow;
pub use posts::{Posts, RequestNames};
pub use reductions::{Reduction, Reductions};
pub use side::MessageSide;
pub use taken::TakenWait;
pub use variant::Variant;
pub use whole_program::communication_is_known;
pub use window::{LONGEST_WINDOW, MOST_EARLY_WAITS, PendingWindow, Scan, ScanPolicy};

use crate::flow::sections::{FrameId, SectionEvent, SectionTimeline, WalkDetail};
use crate::ir::*;
use crate::mpi::Kind;
use crate::rewrite::{Context, Obstacle, Saving};
use crate::source::Edit;
use crate::source::words;

/// A transformation before the functions that it changes are settled.
pub struct Rearrangement {
    pub title: String,
    pub sites: Vec<InstructionId>,
    /// The function that `edits` are in, and the events that they rearrange.
    pub function: FunctionId,
    pub events: Range<usize>,
    pub edits: Vec<Edit>,
    /// Of the variables that it declares there.
    pub names: Vec<String>,
    pub variants: Vec<Variant>,
    /// As in a [`crate::rewrite::Transformation`].
    pub mpi_version: Option<u32>,
    pub shared_edits: Vec<Edit>,
    pub saving: Option<Saving>,
}

impl Rearrangement {
    pub fn new(
        scene: &Scene,
        title: String,
        sites: Vec<InstructionId>,
        events: Range<usize>,
        edits: Vec<Edit>,
        locals: &[NewLocal],
        variants: Vec<Variant>,
    ) -> Rearrangement {
        let names = locals.iter().map(|local| local.name.clone()).collect();
        let (function, (mpi_version, shared_edits, saving)) = (scene.function, Default::default());
        Rearrangement { title, sites, function, events, edits, names, variants, mpi_version, shared_edits, saving }
    }

    pub fn saving(self, saving: Saving) -> Rearrangement {
        Rearrangement { saving: Some(saving), ..self }
    }
}

/// What is worked out once for a program.
pub struct Shared<'a> {
    pub context: &'a Context<'a>,
    indices: RefCell<FxHashMap<FunctionId, Rc<index::Index>>>,
}

impl<'a> Shared<'a> {
    pub fn new(context: &'a Context<'a>) -> Shared<'a> {
        Shared { context, indices: RefCell::default() }
    }

    pub fn editor(&self, function: FunctionId) -> Option<FunctionEditor<'a>> {
        let index = self.indices.borrow_mut().entry(function).or_default().clone();
        FunctionEditor::new(self.context, function, index)
    }
}

/// One function, with the small functions that it calls.
pub struct Scene<'a> {
    pub shared: &'a Shared<'a>,
    pub context: &'a Context<'a>,
    pub program: &'a Program,
    pub function: FunctionId,
    pub timeline: Rc<SectionTimeline>,
    /// Those that this round's plans give to new variables.
    pub given_names: GivenNames,
    /// An abridged event has stood in the way of some plan.
    lacks_detail: Cell<bool>,
    /// The edits of this round's plans.
    offered: RefCell<Vec<Edit>>,
    operations: RefCell<FxHashMap<usize, Result<Rc<BlockingOperation>, Obstacle>>>,
    waits: RefCell<FxHashMap<usize, Result<Awaited, Obstacle>>>,
}

impl<'a> Scene<'a> {
    pub fn new(shared: &'a Shared<'a>, function: FunctionId, definition: &Definition, detail: WalkDetail) -> Scene<'a> {
        let context = shared.context;
        let timeline = SectionTimeline::of_function(&context.flow, function, definition, detail);
        Scene {
            shared,
            context,
            program: context.program,
            function,
            timeline,
            given_names: GivenNames::default(),
            lacks_detail: Cell::new(false),
            offered: RefCell::default(),
            operations: RefCell::default(),
            waits: RefCell::default(),
        }
    }

    /// Notes that an event may be why a plan fails. Whatever judges the effects of a summary calls this.
    pub fn blame(&self, event: &SectionEvent) {
        self.lacks_detail.set(self.lacks_detail.get() || event.is_abridged);
    }

    pub fn parents(&self) -> &'a Parents {
        self.context.flow.parents()
    }

    pub fn editor(&self, frame: FrameId) -> Result<FunctionEditor<'a>, Obstacle> {
        let function = self.timeline.frames[frame].function;
        self.shared.editor(function).ok_or_else(|| Obstacle::uneditable(self.program[function].span))
    }

    pub fn events(&self, frame: FrameId, region: RegionId) -> &[SectionEvent] {
        &self.timeline.events[self.timeline.events_of(frame, region)]
    }

    /// The region of `frame` through which an event runs, if it runs in that frame or in one that it calls.
    pub fn region_in(&self, event: &SectionEvent, frame: FrameId) -> Option<RegionId> {
        let (mut current, mut region) = (event.frame, event.region);
        while current != frame {
            let (caller, call) = self.timeline.frames[current].caller?;
            (current, region) = (caller, self.parents().block(call)?);
        }
        Some(region)
    }

    /// The frame that a statement enters, if all that it does is call one function with source.
    pub fn callee_frame(&self, frame: FrameId, statement: RegionId) -> Option<(FrameId, InstructionId)> {
        let is_straight = self
            .program
            .regions_in(statement)
            .all(|it| matches!(self.program[it].kind, RegionKind::Block(_) | RegionKind::Sequence(_)));
        let [(call, _)] = self.program.calls_in(statement).collect::<Vec<_>>()[..] else { return None };
        let callee = self.timeline.callee(frame, call)?;
        is_straight.then_some((callee, call))
    }

    pub fn root_of(&self, frame: FrameId) -> Option<RegionId> {
        Some(self.program[self.timeline.frames[frame].function].definition()?.root)
    }

    /// Whether code that is written at `from` means the same just before `to`.
    pub fn means_the_same(
        &self,
        text: &str,
        variables: impl IntoIterator<Item = VariableId>,
        from: Span,
        to: Span,
    ) -> bool {
        let (loaded, bytes) = (self.context.loaded, words::encode(text));
        let is_declared_within = |variable: VariableId| {
            from.holds(self.program[variable].span.first) && self.program[variable].span.unit == from.unit
        };
        let mut outer = variables.into_iter().filter(|&it| self.program[it].name.is_some() && !is_declared_within(it));
        let names = || words::names(&bytes, 0..bytes.len());
        let is_hidden_and_lost = |(token, name): (Span, &str)| {
            !loaded.means_alike(name, token, to)
                && !loaded.declarator(name, token).is_some_and(|it| from.holds(it))
                && loaded.locate(token).is_none_or(|it| it.text() != name.as_bytes())
        };
        let has_macros = names().any(|name| loaded.is_users_macro(name, from.unit));
        outer.all(|variable| loaded.is_visible(variable, to))
            && names().all(|name| loaded.means_alike(name, from, to))
            && !(has_macros && loaded.names_in(from).any(is_hidden_and_lost))
            && !loaded.names_local_tag(from)
    }

    /// Whether a second copy of some code would share its state and its constants with the first.
    pub fn can_be_duplicated(&self, editor: &FunctionEditor, region: RegionId, bytes: Range<usize>) -> bool {
        let (program, span) = (self.program, self.program[region].span);
        let is_own_static = |&variable: &VariableId| {
            let declared = program[variable].span;
            matches!(program[variable].storage, Storage::Static { .. })
                && program[variable].name.is_some()
                && !program[variable].is_setting()
                && declared.unit == span.unit
                && span.holds(declared.first)
        };
        !self.variables(region).iter().any(is_own_static)
            && words::names(&editor.file.text, bytes).all(|name| name != "__COUNTER__")
    }

    /// Every variable that a region names.
    pub fn variables(&self, region: RegionId) -> Vec<VariableId> {
        let program = self.program;
        let mut nodes: Vec<DataNode> =
            program.regions_in(region).filter_map(|it| program[it].expr()).map(DataNode::from).collect();
        for instruction in program.instructions_in(region).map(|it| &program[it]) {
            nodes.extend(
                instruction
                    .inputs()
                    .into_iter()
                    .map(DataNode::from)
                    .chain(instruction.outputs().iter().map(|&it| it.into())),
            );
        }
        nodes.into_iter().flat_map(|node| program.variables_in(node)).collect()
    }

    /// For titles: "the receive into `halo`".
    pub fn describe_call(&self, call: &BlockingOperation) -> String {
        let known = self.timeline.events[call.event].mpi().map(|it| it.known);
        let position = known.and_then(|it| it.position(call.parts[0].buffers().next()?));
        let buffer =
            position.and_then(|at| Some(self.program.describe(self.program[call.instruction].call()?.arguments[at])));
        let buffer = buffer.unwrap_or_default();
        match call.parts[0].blocking.kind {
            Kind::Send(..) => format!("the send of `{buffer}`"),
            Kind::Receive(_) => format!("the receive into `{buffer}`"),
            _ => format!("the {} into `{buffer}`", call.parts[0].blocking.name),
        }
    }

    /// For titles: "the loop" or "the call to `f`".
    pub fn describe_work(&self, statement: RegionId) -> String {
        let program = self.program;
        let has_loop = program
            .regions_in(statement)
            .any(|it| matches!(&program[it].kind, RegionKind::Loop(it) if !self.context.flow.runs_once(it)));
        let callee = program
            .calls_in(statement)
            .filter_map(|(_, call)| program.direct_callee(call))
            .find(|&it| self.context.flow.is_reachable(it));
        match callee.filter(|_| !has_loop) {
            Some(callee) => format!("the call to `{}`", program[callee].name),
            None => "the loop".into(),
        }
    }
}
