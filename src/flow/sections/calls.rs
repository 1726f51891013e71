//! Calls: small functions are walked, libraries are looked up, and the rest is summarised.

use super::datatypes::{LayoutArguments, MessageLayout};
use super::state::scalar;
use super::stores::MemoryWrite;
use super::symbols::{Info, ScalarClass, SymbolMeaning};
use super::walk::{Codes, PendingJumps, SectionWalker, WalkDetail, WalkPosition};
use super::{EventKind, MpiCall, Poly, ROOT, Section, SectionAccess, SectionFrame, SectionTimeline};
use crate::flow::library::{self, Callee, Touch, TouchExtent};
use crate::flow::{Actions, Flow, Footprint, ObjectPart};
use crate::ir::*;
use crate::mpi::{self, LibcArgument, LibcResult, Role};

/// The root function's callees are walked up to this many instructions of their own.
const CALLEE_SIZE: usize = 600;
/// Deeper ones up to this many, with those of their own callees.
const DEEP_CALLEE_SIZE: usize = 250;
/// Past this many events, every call is summarised.
const EVENT_LIMIT: usize = 200_000;
/// Past this many, a thrifty walk summarises the calls that do not communicate, unless they are as small as this.
const THRIFTY_EVENTS: usize = 1500;
const TINY_CALLEE_SIZE: usize = 20;

impl SectionWalker<'_> {
    pub fn call(&mut self, id: InstructionId, call: &Call) {
        let Some(function) = self.program.direct_callee(call) else { return self.summarize(id) };
        let callee = Callee::of(self.program, function);
        match callee {
            Callee::Defined(definition) if self.is_followed(function, definition) => match self.may_abridge(function) {
                true => self.abridge(id),
                false => self.enter(id, call, function, definition),
            },
            Callee::Mpi(known)
                if !self.flow.direct_effects(id, &mut |_| ()).any(Actions::UNKNOWN)
                    && !matches!(known.kind, mpi::Kind::WindowSync | mpi::Kind::Start) =>
            {
                self.mpi(id, call, function, known);
            }
            Callee::Libc(known) if is_plain(known, call) => self.libc(id, call, function, known),
            _ => self.summarize(id),
        }
        // `setjmp` may return again, from any later point.
        if matches!(callee, Callee::Libc(known) if known.jumps && known.result != LibcResult::Never) {
            self.enter_from_anywhere();
        }
        let actions = library::actions(self.program, function, call);
        let never_returns = matches!(callee, Callee::Libc(known) if known.result == LibcResult::Never);
        if never_returns || actions == Actions::FAIL || self.program[function].noreturn {
            self.take_state();
        }
    }

    fn size(&mut self, function: FunctionId) -> usize {
        let Callee::Defined(definition) = Callee::of(self.program, function) else { return 0 };
        if let Some(&known) = self.sizes.get(&function) {
            return known;
        }
        // Recursion finds this size, and is too large.
        self.sizes.insert(function, DEEP_CALLEE_SIZE + 1);
        let mut size = self.program.instructions_in(definition.root).count();
        for callee in self.program.calls_in(definition.root).filter_map(|(_, call)| self.program.direct_callee(call)) {
            size += if size > DEEP_CALLEE_SIZE { 0 } else { self.size(callee) };
        }
        self.sizes.insert(function, size);
        size
    }

    fn is_followed(&mut self, function: FunctionId, definition: &Definition) -> bool {
        let is_running =
            self.timeline.call_path(self.at.frame).any(|frame| self.timeline.frames[frame].function == function);
        let is_small = match self.at.frame {
            ROOT => self.program.instructions_in(definition.root).count() <= CALLEE_SIZE,
            _ => self.size(function) <= DEEP_CALLEE_SIZE,
        };
        is_small && !is_running && self.timeline.events.len() < EVENT_LIMIT
    }

    fn may_abridge(&self, function: FunctionId) -> bool {
        let communicates =
            Actions::SEND | Actions::RECEIVE | Actions::COLLECTIVE | Actions::COMPLETION | Actions::OTHER_MPI;
        self.detail == WalkDetail::Thrifty
            && self.timeline.events.len() > THRIFTY_EVENTS
            && self.flow.profile(function).weight > TINY_CALLEE_SIZE
            && !self.flow.function_effects(function).actions.any(communicates)
    }

    fn abridge(&mut self, id: InstructionId) {
        let summary = self.timeline.events.len();
        self.summarize(id);
        (self.timeline.events[summary].is_abridged, self.timeline.is_abridged) = (true, true);
    }

    fn enter(&mut self, id: InstructionId, call: &Call, function: FunctionId, definition: &Definition) {
        let program = self.program;
        let arguments: Vec<Option<Poly>> = call.arguments.iter().map(|&argument| self.value(argument)).collect();
        for &variable in &definition.locals {
            if program[variable].name.is_none() {
                self.initialize(variable, None);
            }
        }
        for (position, &parameter) in definition.parameters.iter().enumerate() {
            let fits = |&argument: &ExprId| {
                let (given, taken) = (program[argument].ty, program[parameter].ty);
                scalar(program, given) == scalar(program, taken)
                    && program.types.size(given) == program.types.size(taken)
            };
            self.initialize(
                parameter,
                call.arguments.get(position).filter(|it| fits(it)).and_then(|_| arguments[position].clone()),
            );
        }
        // No other frame has the callee's variables, so one of the caller's can carry the result out of it.
        let result = call.result.and_then(|place| self.followed(place));
        result.into_iter().for_each(|variable| self.state.variables.set(variable, None));
        let start = self.timeline.symbols.tick();
        self.timeline.callees.insert((self.at.frame, id), self.timeline.frames.len());
        self.timeline.frames.push(SectionFrame { function, caller: Some((self.at.frame, id)), start });
        let (at, jumps) =
            (self.at, std::mem::replace(&mut self.jumps, PendingJumps { result, ..PendingJumps::default() }));
        self.at = WalkPosition { frame: self.timeline.frames.len() - 1, ..at };
        self.region(definition.root);
        let returns = std::mem::replace(&mut self.jumps, jumps).returns;
        self.merge(returns);
        self.at = WalkPosition { region: definition.root, instruction: None, ..self.at };
        let end = Span { first: program[definition.root].span.last, ..program[definition.root].span };
        for &variable in definition.parameters.iter().chain(&definition.locals) {
            self.state.variables.set(variable, None);
            if self.is_reachable {
                self.end_life(variable, end);
            }
        }
        for (call, _) in program.calls_in(definition.root).filter(|_| self.is_reachable).collect::<Vec<_>>() {
            if let Some(blocks) = self.flow.stack_blocks(call) {
                let access = SectionAccess { section: Section::anywhere_in(blocks), reads: false, writes: true };
                self.emit(EventKind::Access(access, None), end);
            }
        }
        self.at = at;
        if let Some(place) = call.result.filter(|_| self.is_reachable) {
            let value = result.and_then(|variable| self.state.variables.get(variable).cloned());
            self.store(place, value);
        }
    }

    fn touched(&mut self, call: &Call, arguments: &[Option<Poly>], touch: Touch) -> Vec<SectionAccess> {
        let argument = |position: usize| arguments.get(position)?.clone();
        let symbols = &self.timeline.symbols;
        let mut has_fixed_strides = true;
        let run = match touch.extent {
            TouchExtent::Unstated => None,
            TouchExtent::Bytes { bytes, times } => {
                let product = |total: Poly, &position| Some(&total * &argument(position)?).filter(Poly::is_modest);
                times
                    .iter()
                    .flatten()
                    .try_fold(Poly::from(i128::from(bytes)), product)
                    .map(|bytes| (Poly::default(), bytes))
            }
            TouchExtent::Message { count, datatype } => {
                let layout = self.layout(call, arguments, datatype);
                has_fixed_strides = layout.as_ref().is_some_and(MessageLayout::has_fixed_strides);
                layout.and_then(|it| it.message(symbols, argument(count)?))
            }
        };
        let pointer = argument(touch.argument);
        let objects = self.objects_at(pointer.as_ref(), || self.flow.targets(call.arguments[touch.argument]));
        let far = self.flow.far_section(touch).filter(|_| run.is_none() || !has_fixed_strides);
        let (address, bytes) = match run {
            Some((offset, bytes)) => (pointer.map(|pointer| &pointer + &offset), Some(bytes)),
            None => (pointer, None),
        };
        let part = touch.part_given(self.program, call, |position| argument(position)?.as_constant());
        let near = Section { address, bytes, part: self.flow.unless_punned(part, &objects), objects };
        std::iter::once(near)
            .chain(far)
            .map(|section| SectionAccess { section, reads: touch.reads, writes: touch.writes })
            .collect()
    }

    fn layout(&self, call: &Call, arguments: &[Option<Poly>], position: usize) -> Option<MessageLayout> {
        let followed = MessageLayout::of_handle(&self.timeline.symbols, arguments.get(position)?.as_ref()?);
        followed.or_else(|| MessageLayout::of_expr(self.flow, call.arguments[position], 3))
    }

    fn libc(&mut self, id: InstructionId, call: &Call, function: FunctionId, known: &'static mpi::LibcEffects) {
        let span = self.program[id].span;
        let arguments: Vec<Option<Poly>> = call.arguments.iter().map(|&argument| self.value(argument)).collect();
        for touch in library::touches(self.program, Callee::Libc(known), call) {
            for access in self.touched(call, &arguments, touch) {
                if access.writes {
                    self.state.write(&self.timeline.symbols, MemoryWrite::To(access.section.clone(), None));
                }
                self.emit(EventKind::Access(access, None), span);
            }
        }
        self.act(library::actions(self.program, function, call) | self.flow.errno_actions(id), span);
        if let Some(place) = call.result {
            let is_new = known.result == LibcResult::New
                && scalar(self.program, self.program[place].ty) == Some(ScalarClass::Pointer);
            let block = || {
                self.timeline
                    .symbols
                    .fresh(Info { meaning: SymbolMeaning::Allocation, ..Info::of(ScalarClass::Pointer) })
                    .into()
            };
            self.store(place, is_new.then(block));
        }
    }

    fn mpi(&mut self, id: InstructionId, call: &Call, function: FunctionId, known: &'static mpi::MpiFunction) {
        let arguments: Vec<Option<Poly>> = call.arguments.iter().map(|&argument| self.value(argument)).collect();
        let mut accesses = Vec::new();
        for touch in library::touches(self.program, Callee::Mpi(known), call) {
            accesses.extend(self.touched(call, &arguments, touch).into_iter().map(|access| (touch.argument, access)));
        }
        let output = self.output(call, known, &arguments);
        // Committing leaves the handle as it is.
        for (position, access) in accesses.iter().filter(|(_, access)| access.writes && !known.is(mpi::Trait::Commits))
        {
            let kind = match self.program.types[self.program[call.arguments[*position]].ty] {
                Type::Pointer(item) => scalar(self.program, item),
                _ => None,
            };
            let value = output.clone().zip(kind).map(|(info, kind)| (self.timeline.symbols.fresh(info).into(), kind));
            self.state.write(&self.timeline.symbols, MemoryWrite::To(access.section.clone(), value));
        }
        // Two receives that may be matched in either order must not be pending together.
        let is_unordered = self.flow.habits().allows_overtaking && !known.kind.is_local();
        let actions = library::actions(self.program, function, call) | Actions::OTHER_MPI.when(is_unordered);
        let size = known.position(Role::SendCount).zip(known.position(Role::SendType)).and_then(|(count, datatype)| {
            Some(arguments.get(count)?.as_ref()? * &self.layout(call, &arguments, datatype)?.bytes()?.into())
        });
        let sent_bytes = size.as_ref().and_then(Poly::as_constant);
        self.open_sizes.extend(size.filter(|_| sent_bytes.is_none()).map(|size| (self.timeline.events.len(), size)));
        let made = MpiCall { known, actions, arguments, accesses, sent_bytes };
        self.emit(EventKind::Mpi(Box::new(made)), self.program[id].span);
        if let Some(place) = call.result {
            let may_fail = known.kind == mpi::Kind::File || known.is(mpi::Trait::Fallible);
            let is_code = self.codes != Codes::Either && !may_fail && known.returns_code();
            self.store(place, is_code.then(|| self.code.into()));
        }
    }

    /// A count that a loop seemed to change, as a field of swapped structs, may have proved to stay the same.
    pub fn settle_sizes(&mut self) {
        let SectionTimeline { symbols, events, .. } = &mut self.timeline;
        let only_value = |symbol| {
            let info = symbols.info(symbol);
            info.lower.clone().filter(|_| info.lower == info.upper)
        };
        for (event, size) in &self.open_sizes {
            if let EventKind::Mpi(call) = &mut events[*event].kind {
                call.sent_bytes = symbols.resolve(size, &only_value).and_then(|size| size.as_constant());
            }
        }
    }

    /// What is known of the one value that a call stores.
    fn output(&self, call: &Call, known: &'static mpi::MpiFunction, arguments: &[Option<Poly>]) -> Option<Info> {
        match (known.answer(), known.constructor()) {
            (Some(mpi::Answer::Rank), _) => Some(Info { lower: Some(0.into()), ..Info::default() }),
            (Some(mpi::Answer::Size), _) => Some(Info { lower: Some(1.into()), ..Info::default() }),
            (_, Some(constructor)) => {
                let layout =
                    MessageLayout::construct(constructor, &Evaluated { walker: self, call, known, arguments })?;
                Some(Info { meaning: SymbolMeaning::Datatype(layout), ..Info::default() })
            }
            _ => None,
        }
    }
}

impl Flow<'_> {
    /// What a call to a library may touch through each argument, whichever path leads to it.
    pub fn library_accesses(&self, id: InstructionId) -> Vec<(usize, SectionAccess)> {
        let Some(call) = self.program[id].call() else { return Vec::new() };
        let touches = self
            .callees(id)
            .iter()
            .flat_map(|&callee| library::touches(self.program, Callee::of(self.program, callee), call));
        let accesses = |touch: Touch| {
            let objects = self.targets(call.arguments[touch.argument]);
            let part = self.unless_punned(touch.part(self.program, call), &objects);
            let near = Section { part, ..Section::anywhere_in(objects) };
            let sections = std::iter::once(near).chain(self.far_section(touch));
            sections.map(move |section| {
                (touch.argument, SectionAccess { section, reads: touch.reads, writes: touch.writes })
            })
        };
        touches.flat_map(accesses).collect()
    }

    /// All that a call to a library may touch through one argument.
    pub fn buffer(&self, id: InstructionId, position: usize) -> Footprint {
        let mut memory = Footprint::default();
        for (_, SectionAccess { section, .. }) in self.library_accesses(id).into_iter().filter(|it| it.0 == position) {
            memory.union_with(&Footprint::new(&section.objects, section.part));
        }
        memory
    }

    /// Where a datatype that is built from addresses may lead.
    fn far_section(&self, touch: Touch) -> Option<Section> {
        let exposed = || Section::anywhere_in(self.node_objects(self.pointers().pools.exposed));
        (touch.is_derived && self.habits().displaces).then(exposed)
    }
}

/// Whether a library function touches only what its arguments point to.
fn is_plain(known: &mpi::LibcEffects, call: &Call) -> bool {
    let is_indirect = |position| {
        matches!(known.argument(position), LibcArgument::Callback | LibcArgument::List { .. } | LibcArgument::Kept)
    };
    !(0..call.arguments.len()).any(is_indirect) && (known.result != LibcResult::Static || known.state.is_none())
}

struct Evaluated<'w> {
    walker: &'w SectionWalker<'w>,
    call: &'w Call,
    known: &'static mpi::MpiFunction,
    arguments: &'w [Option<Poly>],
}

impl LayoutArguments for Evaluated<'_> {
    fn number(&self, name: &str) -> Option<Poly> {
        self.arguments.get(self.known.named(name)?)?.clone()
    }

    fn entry(&self, name: &str, index: i128) -> Option<Poly> {
        let (walker, array) = (self.walker, self.call.arguments[self.known.named(name)?]);
        let Type::Pointer(item) = walker.program.types[walker.program[array].ty] else { return None };
        let bytes = i128::from(walker.program.types.size(item)?);
        let address = self.number(name)?.plus(index * bytes);
        let objects = walker.objects_at(Some(&address), || walker.flow.targets(array));
        let section = Section { address: Some(address), bytes: Some(bytes.into()), objects, part: ObjectPart::Any };
        Some(walker.state.load(&walker.timeline.symbols, &section, ScalarClass::Signed))
    }

    fn old_type(&self) -> Option<MessageLayout> {
        self.walker.layout(self.call, self.arguments, self.known.named("oldtype")?)
    }

    fn is_in_c_order(&self) -> bool {
        let (program, order) =
            (self.walker.program, self.known.named("order").and_then(|it| self.call.arguments.get(it)));
        order.is_some_and(|&order| matches!(&program[program.unconverted(order)].kind, ExprKind::Int { name: Some(name), .. } if &**name == "MPI_ORDER_C"))
    }
}
