//! The walk through regions and instructions.

use std::rc::Rc;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::rows::Store;
use super::state::{SectionState, scalar};
use super::stores::MemoryWrite;
use super::symbols::{Info, ScalarClass, SymbolMeaning, SymbolOperation};
use super::{
    EventKind, FrameId, LoopId, Poly, ROOT, Section, SectionAccess, SectionEvent, SectionFrame, SectionSymbol,
    SectionTimeline,
};
use crate::flow::threads::DirectiveThreading;
use crate::flow::{Actions, Effects, Flow, ObjectPart};
use crate::ir::*;

/// How many operations deep a condition is searched for a narrowed value.
const CONDITION_DEPTH: u32 = 8;

/// What MPI calls are taken to return. A branch that this decides is walked on one side only.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Codes {
    Success,
    Error,
    Either,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WalkDetail {
    Full,
    /// An abridged timeline will do.
    Thrifty,
}

/// Where the walk is.
#[derive(Clone, Copy)]
pub(super) struct WalkPosition {
    pub frame: FrameId,
    pub region: RegionId,
    pub instruction: Option<InstructionId>,
    pub turn: Option<LoopId>,
    pub is_failing: bool,
}

/// The states that jump ahead, until their target is reached.
#[derive(Default)]
pub(super) struct PendingJumps {
    pub breaks: Option<SectionState>,
    pub continues: Option<SectionState>,
    pub returns: Option<SectionState>,
    /// The variable that takes the result of the frame.
    pub result: Option<VariableId>,
    /// The state on entering the innermost switch, and that switch.
    pub switch: Option<(SectionState, RegionId)>,
}

pub(super) struct SectionWalker<'a> {
    pub flow: &'a Flow<'a>,
    pub program: &'a Program,
    pub timeline: SectionTimeline,
    pub state: SectionState,
    pub is_reachable: bool,
    pub at: WalkPosition,
    pub jumps: PendingJumps,
    pub codes: Codes,
    pub detail: WalkDetail,
    /// Stands for the return code of every MPI call, unless `codes` is `Either`.
    pub code: SectionSymbol,
    pub constants: FxHashMap<VariableId, Option<i128>>,
    pub sizes: FxHashMap<FunctionId, usize>,
    pub tables: IndexMap<SectionSymbol, Vec<Store>>,
    /// The events that send a message whose size is no constant, each with that size.
    pub open_sizes: Vec<(usize, Poly)>,
}

impl SectionTimeline {
    /// That of a function with collectives is kept, since several passes ask for it. Each finds it as the walk left it.
    pub fn of_function(
        flow: &Flow,
        function: FunctionId,
        definition: &Definition,
        detail: WalkDetail,
    ) -> Rc<SectionTimeline> {
        let will_do =
            |it: &&Rc<SectionTimeline>| Rc::strong_count(it) == 1 && (detail == WalkDetail::Thrifty || !it.is_abridged);
        if let Some(known) = flow.known.timelines.borrow().get(&function).filter(will_do) {
            known.symbols.forget_since(known.walked);
            return known.clone();
        }
        let timeline = Rc::new(SectionTimeline::walk(flow, function, definition, detail));
        let mut own = timeline.events.iter().filter(|event| event.frame == ROOT).filter_map(SectionEvent::mpi);
        if own.any(|call| call.actions.any(Actions::COLLECTIVE)) {
            flow.known.timelines.borrow_mut().insert(function, timeline.clone());
        }
        timeline
    }

    fn walk(flow: &Flow, function: FunctionId, definition: &Definition, detail: WalkDetail) -> SectionTimeline {
        let codes = if flow.errors_are_fatal() { Codes::Success } else { Codes::Either };
        let mut walker = SectionWalker { detail, ..SectionWalker::new(flow, function, definition.root, codes) };
        for (position, &parameter) in definition.parameters.iter().enumerate() {
            let Some(kind) = scalar(flow.program, flow.program[parameter].ty) else { continue };
            let passed = || flow.constant_parameter(function, position).map(Poly::from).filter(Poly::is_modest);
            let value = (kind != ScalarClass::Pointer).then(passed).flatten();
            let value = value.unwrap_or_else(|| walker.timeline.symbols.add(Info::of(kind)).into());
            walker.initialize(parameter, Some(value));
        }
        walker.finish(&[definition.root])
    }

    /// Some statements of a function on their own, with nothing known before them.
    pub fn of_statements(flow: &Flow, statements: &[RegionId], codes: Codes) -> SectionTimeline {
        SectionWalker::new(flow, flow.parents().function(statements[0]), statements[0], codes).finish(statements)
    }
}

impl<'a> SectionWalker<'a> {
    fn new(flow: &'a Flow<'a>, function: FunctionId, region: RegionId, codes: Codes) -> SectionWalker<'a> {
        let timeline = SectionTimeline {
            frames: vec![SectionFrame { function, caller: None, start: 0 }],
            ..SectionTimeline::default()
        };
        let code = timeline.symbols.add(Info::default());
        let at = WalkPosition { frame: ROOT, region, instruction: None, turn: None, is_failing: false };
        let (state, jumps, constants, sizes, tables, open_sizes) = Default::default();
        SectionWalker {
            flow,
            program: flow.program,
            timeline,
            state,
            is_reachable: true,
            at,
            jumps,
            codes,
            detail: WalkDetail::Full,
            code,
            constants,
            sizes,
            tables,
            open_sizes,
        }
    }

    fn finish(mut self, regions: &[RegionId]) -> SectionTimeline {
        regions.iter().for_each(|&region| self.region(region));
        self.settle_tables();
        self.settle_sizes();
        SectionTimeline { ends: self.is_reachable, walked: self.timeline.symbols.count(), ..self.timeline }
    }

    pub fn emit(&mut self, kind: EventKind, span: Span) {
        let WalkPosition { frame, region, instruction, turn, is_failing, .. } = self.at;
        let (is_abridged, facts) = (false, self.state.facts.clone());
        self.timeline.events.push(SectionEvent {
            kind,
            frame,
            region,
            instruction,
            span,
            turn,
            is_failing,
            is_abridged,
            facts,
        });
    }

    pub fn act(&mut self, actions: Actions, span: Span) {
        if actions != Actions::NONE {
            self.emit(EventKind::Action(actions), span);
        }
    }

    /// The state, which is then no longer reachable.
    pub fn take_state(&mut self) -> Option<SectionState> {
        std::mem::take(&mut self.is_reachable).then(|| std::mem::take(&mut self.state))
    }

    pub fn resume(&mut self, state: Option<SectionState>) {
        self.is_reachable = state.is_some();
        self.state = state.unwrap_or_default();
    }

    pub fn join(&self, one: Option<SectionState>, other: Option<SectionState>) -> Option<SectionState> {
        SectionState::join(self.program, &self.timeline.symbols, one, other)
    }

    pub fn merge(&mut self, other: Option<SectionState>) {
        let own = self.take_state();
        let joined = self.join(own, other);
        self.resume(joined);
    }

    pub fn has_label(&self, region: RegionId) -> bool {
        self.program.regions_in(region).any(|inner| matches!(self.program[inner].kind, RegionKind::Label(_)))
    }

    pub fn region(&mut self, id: RegionId) {
        if !self.is_reachable && !self.has_label(id) {
            return;
        }
        let (region, outer, first) = (&self.program[id], self.at, self.timeline.events.len());
        self.at = WalkPosition { region: id, instruction: None, ..outer };
        if outer.frame == ROOT && region.statement.is_some() && self.is_reachable {
            self.timeline.states.insert(id, self.state.clone());
        }
        for variable in self.flow.read_by_clauses(id) {
            let section = self.whole(variable);
            self.emit(EventKind::Access(SectionAccess { section, reads: true, writes: false }, None), region.span);
        }
        match DirectiveThreading::of(self.program, id) {
            DirectiveThreading::None => self.parts(id),
            threading => self.threaded(id, threading),
        }
        // A compound literal lives to the end of its block, and a selection or a loop is one too.
        use Statement::{Compound, DoWhile, For, If, Switch, While};
        if self.is_reachable && matches!(region.statement, Some(Compound | If | Switch | For | While | DoWhile)) {
            let (flow, end) = (self.flow, Span { first: region.span.last, ..region.span });
            flow.literals_in(region.span).for_each(|literal| self.end_life(literal, end));
        }
        self.at = outer;
        self.timeline.visits.insert((outer.frame, id), first..self.timeline.events.len());
    }

    /// Threads may have copies of any variable, so only within a shared loop are values followed through a directive.
    fn threaded(&mut self, id: RegionId, threading: DirectiveThreading) {
        let (effects, span) = (self.flow.region_effects(id), self.program[id].span);
        let messages = Actions::SEND | Actions::RECEIVE | Actions::COMPLETION;
        let is_closed = threading <= DirectiveThreading::Team && !effects.actions.any(messages) && self.is_reachable;
        if is_closed && threading == DirectiveThreading::Loop && self.flow.thread_locals().is_empty() {
            return self.parts(id);
        }
        self.forget(id);
        if is_closed {
            return self.emit(EventKind::Summary(effects), span);
        }
        self.act(Actions::THREADS, span);
        self.parts(id);
        self.forget(id);
    }

    fn parts(&mut self, id: RegionId) {
        let region = &self.program[id];
        match &region.kind {
            RegionKind::Block(instructions) => {
                instructions.iter().for_each(|&instruction| self.instruction(instruction))
            }
            RegionKind::Sequence(children) => {
                children.iter().for_each(|&child| self.region(child));
                if region.statement == Some(Statement::Compound) {
                    children.iter().for_each(|&child| self.end_scope(child, region.span));
                }
            }
            RegionKind::If { condition, then, otherwise } => self.branch(*condition, *then, *otherwise),
            RegionKind::Loop(repeated) => self.repeat(id, repeated),
            RegionKind::Switch { value, default, body, .. } => self.switch(id, *value, default.is_some(), *body),
            RegionKind::Label(label) => self.label(*label),
            RegionKind::Goto(_) | RegionKind::Break | RegionKind::Continue | RegionKind::Return(_) => self.jump(region),
        }
    }

    fn jump(&mut self, region: &Region) {
        if let Some(returned) = region.expr() {
            let value = self.value(returned);
            if let Some((result, value)) = self.jumps.result.zip(value) {
                self.state.variables.set(result, Some(value));
            }
        }
        self.emit(EventKind::Jump, region.span);
        let state = self.take_state();
        let waiting = match region.kind {
            RegionKind::Break => &mut self.jumps.breaks,
            RegionKind::Continue => &mut self.jumps.continues,
            RegionKind::Return(_) if self.at.frame != ROOT => &mut self.jumps.returns,
            _ => return,
        };
        *waiting = SectionState::join(self.program, &self.timeline.symbols, waiting.take(), state);
    }

    /// The outcome of a test of an MPI call's return code.
    fn decided(&self, condition: &Poly) -> Option<bool> {
        let is_zero = match self.timeline.symbols.as_truth(condition) {
            _ if self.codes == Codes::Either => return None,
            Some((SymbolOperation::IsZero(value), is_plain)) if value.as_symbol() == Some(self.code) => is_plain,
            _ if condition.as_symbol() == Some(self.code) => false,
            _ => return None,
        };
        Some(is_zero == (self.codes == Codes::Success))
    }

    /// An arm that a constant rules out is walked too, so that changing a debugging switch invalidates no proof.
    fn branch(&mut self, condition: ExprId, then: RegionId, otherwise: Option<RegionId>) {
        let mut condition = self.truth(condition);
        if self.timeline.symbols.has_narrowed(&condition, CONDITION_DEPTH) {
            condition = self.timeline.symbols.unknown(super::symbols::ScalarClass::Signed).into();
        }
        let (decided, before) = (self.decided(&condition), self.take_state());
        let [after_then, after_otherwise] = [(Some(then), true), (otherwise, false)].map(|(arm, holds)| {
            self.resume(before.clone().filter(|_| decided != Some(!holds)));
            if decided.is_none() {
                self.state.assume(&self.timeline.symbols, &condition, holds);
            }
            if let Some(arm) = arm {
                let was_failing = self.at.is_failing;
                self.at.is_failing |= self.flow.fails(arm);
                self.region(arm);
                self.at.is_failing = was_failing;
            }
            self.take_state()
        });
        let joined = self.join(after_then, after_otherwise);
        self.resume(joined);
    }

    fn switch(&mut self, id: RegionId, value: ExprId, has_default: bool, body: RegionId) {
        self.value(value);
        let before = self.take_state();
        let outer = (self.jumps.breaks.take(), self.jumps.switch.replace((before.clone().unwrap_or_default(), id)));
        self.region(body);
        let breaks = std::mem::replace(&mut self.jumps.breaks, outer.0);
        self.jumps.switch = outer.1;
        self.merge(breaks);
        self.merge(before.filter(|_| !has_default));
    }

    /// A label can be reached from anywhere in its switch or function, so all that those write is forgotten.
    fn label(&mut self, label: LabelId) {
        match self.jumps.switch.clone().filter(|_| self.program[label].name.is_none()) {
            Some((entry, switch)) => self.enter_from_within(entry, switch),
            None => self.enter_from_anywhere(),
        }
    }

    pub fn enter_from_anywhere(&mut self) {
        let outermost = self.flow.parents().ancestors(self.at.region).last();
        self.enter_from_within(self.state_without_facts(), outermost.unwrap_or(self.at.region));
    }

    fn enter_from_within(&mut self, entry: SectionState, scope: RegionId) {
        self.resume(Some(entry));
        self.state.assume_anything(&self.timeline.symbols);
        self.forget(scope);
    }

    pub fn state_without_facts(&self) -> SectionState {
        let mut state = SectionState::default();
        let everything = self.flow.region_effects(self.root_region());
        state.write(&self.timeline.symbols, MemoryWrite::Summary(everything));
        state
    }

    fn root_region(&self) -> RegionId {
        self.program[self.timeline.frames[ROOT].function]
            .definition()
            .map_or(self.at.region, |definition| definition.root)
    }

    /// The variables of `State::variables` that a region assigns, each once.
    pub fn assigned(&self, region: RegionId) -> Vec<VariableId> {
        let outputs = self.program.instructions_in(region).flat_map(|instruction| self.program[instruction].outputs());
        let mut assigned: Vec<VariableId> = outputs.filter_map(|&place| self.followed(place)).collect();
        assigned.sort_unstable();
        assigned.dedup();
        assigned
    }

    /// Gives a new symbol to all that a region may write.
    pub fn forget(&mut self, region: RegionId) {
        for variable in self.assigned(region) {
            let kind =
                scalar(self.program, self.program[variable].ty).filter(|_| self.program[variable].name.is_some());
            self.state.variables.set(variable, kind.map(|kind| self.timeline.symbols.unknown(kind).into()));
        }
        self.overwrite(self.flow.region_effects(region));
    }

    fn overwrite(&mut self, effects: Rc<Effects>) {
        if effects.actions.any(Actions::UNKNOWN) {
            self.state.write(&self.timeline.symbols, MemoryWrite::Summary(self.flow.callback_effects()));
        }
        self.state.write(&self.timeline.symbols, MemoryWrite::Summary(effects));
    }

    /// The end of a variable's life conflicts with any use of it, as a write does.
    fn end_scope(&mut self, statement: RegionId, span: Span) {
        if self.program[statement].statement != Some(Statement::Declaration) || !self.is_reachable {
            return;
        }
        for instruction in self.program.instructions_in(statement) {
            if let InstructionKind::Declare { variable, .. } = self.program[instruction].kind {
                self.end_life(variable, Span { first: span.last, ..span });
            }
        }
    }

    pub fn end_life(&mut self, variable: VariableId, span: Span) {
        if self.program[variable].address_taken {
            let section = self.whole(variable);
            self.emit(EventKind::Access(SectionAccess { section, reads: false, writes: true }, None), span);
        }
    }

    pub fn whole(&mut self, variable: VariableId) -> Section {
        let bytes = self.program.types.size(self.program[variable].ty).map(|bytes| Poly::from(i128::from(bytes)));
        Section {
            address: Some(self.address_of(variable).into()),
            bytes,
            objects: self.flow.variable_objects(variable),
            part: ObjectPart::Any,
        }
    }

    pub fn address_of(&mut self, variable: VariableId) -> SectionSymbol {
        match self.timeline.addresses.get(&variable) {
            Some(&known) => known,
            None => self.new_address(variable, 0),
        }
    }

    fn new_address(&mut self, variable: VariableId, born: super::Time) -> SectionSymbol {
        let targets = Some((self.flow.variable_objects(variable), true));
        let symbol = self.timeline.symbols.add(Info {
            meaning: SymbolMeaning::Variable(variable),
            born,
            targets,
            ..Info::of(ScalarClass::Pointer)
        });
        self.timeline.addresses.insert(variable, symbol);
        symbol
    }

    /// Starts the life of a variable.
    pub fn initialize(&mut self, variable: VariableId, value: Option<Poly>) {
        self.new_address(variable, self.timeline.symbols.tick());
        self.state.variables.set(variable, None);
        match value.zip(scalar(self.program, self.program[variable].ty)) {
            Some((value, _)) if self.flow.is_private(variable) => self.state.variables.set(variable, Some(value)),
            Some(value) => {
                let section = self.whole(variable);
                self.state.write(&self.timeline.symbols, MemoryWrite::To(section, Some(value)));
            }
            None => {}
        }
    }

    fn instruction(&mut self, id: InstructionId) {
        if !self.is_reachable {
            return;
        }
        let instruction = &self.program[id];
        self.at.instruction = Some(id);
        match &instruction.kind {
            InstructionKind::Declare { variable, bytes } => {
                bytes.iter().for_each(|&bytes| drop(self.value(bytes)));
                self.initialize(*variable, None);
                let section = self.whole(*variable);
                self.emit(
                    EventKind::Access(SectionAccess { section, reads: false, writes: true }, None),
                    instruction.span,
                );
            }
            InstructionKind::Assign { place, value } => self.assign(*place, *value),
            InstructionKind::Zero(place) => self.store(*place, None),
            InstructionKind::Call(call) => self.call(id, call),
            InstructionKind::VaStart { .. } | InstructionKind::VaArg { .. } | InstructionKind::Asm { .. } => {
                self.summarize(id)
            }
        }
    }

    /// Takes an instruction's effects from the whole program's facts.
    pub fn summarize(&mut self, id: InstructionId) {
        let effects = self.flow.instruction_effects(id);
        self.overwrite(effects.clone());
        self.emit(EventKind::Summary(effects), self.program[id].span);
        self.program[id].outputs().iter().for_each(|&place| self.store(place, None));
    }
}
