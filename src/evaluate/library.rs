//! Calls of functions without source: finds out how each is modelled, and applies the declared effects of the rest.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::builtin::{self, Builtin};
use super::code::{Call, Pc, Shape};
use super::doubt::{DoubtId, Reason};
use super::frame::{FrameId, Group};
use super::libc::{self, Halt, LOCALE, Model, Pure};
use super::machine::{Flow, Machine, assumption_for};
use super::memory::Kind;
use super::mpi::Signature;
use super::session::FileId;
use super::target::{ClassId, LARGEST_OBJECT, ObjectId, Reach, Target};
use super::vague::Overwrite;
use super::value::{Part, Scalar, Value};
use crate::ir::{ExprKind, FunctionId, PlaceKind};
use crate::mpi::{self, LibcArgument, LibcEffects, LibcResult};
use crate::traffic::{Ranks, SiteId, WorldRank};

#[derive(Clone)]
pub enum Routine {
    Mpi(Rc<Signature>),
    Builtin(Builtin),
    Pure(Pure, Option<&'static LibcEffects>),
    Modelled(Model, Option<&'static LibcEffects>),
    Declared(Option<&'static LibcEffects>),
}

/// The state of the C library that is not in memory.
#[derive(Clone, Default)]
pub struct Library {
    /// The objects that hold its state, and the states that became unknown before their first use.
    pub objects: FxHashMap<&'static str, ObjectId>,
    pub spoilt: FxHashMap<Option<&'static str>, DoubtId>,
    pub files_read: FxHashSet<FileId>,
    /// Set once the program has limited its memory, so that allocation may fail.
    pub memory_limit: Option<DoubtId>,
    /// Set once a signal handler is installed, which may write any volatile variable at any time.
    pub signals: Option<DoubtId>,
    /// The calls of `setjmp`, by the number that they store.
    pub jumps: Vec<(FrameId, Pc)>,
    /// The objects that stand for the allocations of summarised loops, by class, size and whether they start as zeros.
    summaries: FxHashMap<(ClassId, u64, bool), ObjectId>,
}

/// A library call by some ranks, with the values of its arguments.
#[derive(Clone)]
pub struct Invocation {
    pub group: Group,
    pub call: Rc<Call>,
    pub function: FunctionId,
    pub arguments: Vec<Value>,
}

impl Invocation {
    pub fn ranks(&self) -> &Ranks {
        &self.group.ranks
    }

    /// An argument that a call without a prototype leaves out is zero.
    pub fn argument(&self, position: usize) -> Value {
        self.arguments.get(position).cloned().unwrap_or(Value::int(0))
    }

    pub fn of(&self, part: &Part) -> Invocation {
        Invocation {
            group: Group { ranks: part.ranks.clone(), ..self.group },
            call: self.call.clone(),
            function: self.function,
            arguments: self.arguments.iter().map(|argument| argument.of(part)).collect(),
        }
    }
}

/// Whether a state of the library outlasts calls that are not followed, as the tables of `isdigit` do.
pub fn is_lasting(state: &str) -> bool {
    state.contains("ctype") || state == LOCALE
}

/// Whether a call may leave any number in `errno`, even if it succeeds.
fn disturbs_errno(name: &str) -> bool {
    mpi::libc_effects(name)
        .is_none_or(|it| it.output || it.input || it.outside || it.result == LibcResult::New || name.ends_with("scanf"))
}

fn routine(name: &str) -> Routine {
    if let Some(call) = mpi::lookup(name) {
        return Routine::Mpi(Rc::new(Signature::new(call)));
    }
    if mpi::is_unlisted(name) {
        return Routine::Builtin(|machine, it| machine.stop_at(it, "is not a call of MPI 4.0, and may do anything"));
    }
    let effects = mpi::libc_effects(name);
    let builtin = builtin::lookup(mpi::libc_name(name)).map(Routine::Builtin);
    let pure = || libc::pure(name).map(|pure| Routine::Pure(pure, effects));
    let modelled = || libc::model(name).map(|model| Routine::Modelled(model, effects));
    builtin.or_else(pure).or_else(modelled).unwrap_or(Routine::Declared(effects))
}

impl Machine<'_> {
    pub fn call_library(
        &mut self,
        group: &mut Group,
        call: &Rc<Call>,
        function: FunctionId,
        arguments: Vec<Value>,
    ) -> Flow {
        let name = &self.program[function].name;
        let routine = self.caches.routines.entry(function).or_insert_with(|| routine(name)).clone();
        let mut it = Invocation { group: group.clone(), call: call.clone(), function, arguments };
        self.space.meter.spend(10);
        if self.setting.survey.talks(function) {
            let site = self.site(&it);
            self.record_computation(group, site);
            it.group.operations = 0;
        }
        if let Some(&why) = self.state.library.spoilt.get(&Some("errno"))
            && self.state.library.objects.contains_key("errno")
            && !matches!(routine, Routine::Pure(..))
            && disturbs_errno(name)
        {
            self.spoil_library_state(it.ranks(), Some("errno"), why);
        }
        match routine {
            Routine::Mpi(signature) => self.call_mpi(&it, &signature),
            Routine::Builtin(builtin) => builtin(self, &it),
            Routine::Pure(_, effects) if self.depends_on_locale(&it) => self.apply_effects(&it, effects, None),
            Routine::Pure(pure, effects) => self.apply_pure(&it, pure, effects),
            Routine::Modelled(model, effects) => {
                for (part, halt) in self.run_model(&it, &|session| model(session)) {
                    self.apply_effects(&part, effects, Some(halt));
                }
            }
            Routine::Declared(effects) => self.apply_effects(&it, effects, None),
        }
        self.after_library(group)
    }

    /// Whether it classifies a character beyond ASCII in a locale that may not be "C".
    fn depends_on_locale(&mut self, it: &Invocation) -> bool {
        let library = &self.state.library;
        let is_ascii = |it: &Scalar| it.number().is_ok_and(|letter| (-1..128).contains(&letter));
        let locale = library.objects.get(LOCALE).map(|object| Scalar::address(object.address()).into());
        (locale.is_some() || library.spoilt.contains_key(&Some(LOCALE)))
            && libc::is_character_function(&self.program[it.function].name)
            && !it.argument(0).stored().iter().all(is_ascii)
            && locale.is_none_or(|locale| self.space.load(it.ranks(), &locale, 8) != Value::int(0))
    }

    pub fn site(&mut self, it: &Invocation) -> SiteId {
        self.log.site(&self.contexts, self.state.frames[it.group.frame].context, it.call.instruction, it.function)
    }

    pub fn set_result(&mut self, it: &Invocation, value: Value, shape: Option<Shape>) {
        if let Some(to) = &it.call.result {
            let value = self.explained(value, it.call.named, it.call.span);
            self.pass(&it.group, to, value, shape);
        }
    }

    pub fn set_unknown_result(&mut self, it: &Invocation, why: DoubtId) {
        let shape = it.call.result.as_ref().and_then(|to| to.shape());
        self.set_result(it, Value::unknown(why), shape);
    }

    /// A doubt that arises in the call. `what` completes "`name` ...".
    pub fn doubt_in(&mut self, it: &Invocation, what: &'static str) -> DoubtId {
        self.stock_doubt(it.call.span, what, |machine| machine.halt_doubt(it, &Halt::unmodelled(what)))
    }

    pub fn halt_doubt(&mut self, it: &Invocation, halt: &Halt) -> DoubtId {
        match halt {
            Halt::Unknown(tag) => {
                let doubt = self.space.doubts.number(tag.doubt().unwrap_or(self.space.doubts.from_address));
                self.space.doubts.private(doubt)
            }
            Halt::Differs(_) => self.space.doubts.undefined,
            Halt::Unmodelled { why, remedy } => {
                let what = format!("`{}` {why}", mpi::libc_name(&self.program[it.function].name));
                self.space.doubts.because(Reason::new(what, Some(it.call.span)).with_remedy(remedy.clone()))
            }
        }
    }

    /// The doubt for what the call stores through an argument, with a step that names the variable if it is one.
    pub fn output_doubt(&mut self, it: &Invocation, position: usize, why: DoubtId) -> DoubtId {
        let program = self.program;
        let argument = program[it.call.instruction].call().and_then(|call| call.arguments.get(position));
        let Some(&ExprKind::Address(place)) = argument.map(|&it| &program[program.unconverted(it)].kind) else {
            return why;
        };
        let PlaceKind::Variable(variable) = program[place].kind else { return why };
        let step = || {
            let what = format!("`{}` is written here", program.describe(place));
            Reason::new(what, Some(program[place].span)).with_remedy(assumption_for(program, variable, it.call.span))
        };
        if program.sources.is_system(it.call.span) {
            why
        } else {
            self.space.doubts.link(why, program[place].span, step)
        }
    }

    /// Makes one of the library's states unknown, or all of them.
    pub fn spoil_library_state(&mut self, ranks: &Ranks, name: Option<&'static str>, why: DoubtId) {
        let library = &mut self.state.library;
        library.spoilt.entry(name).or_insert(why);
        let is_meant = |own: &str| name.map_or(!is_lasting(own), |name| name == own);
        for (_, object) in library.objects.iter().filter(|it| is_meant(it.0)) {
            self.space.blur(
                ranks,
                &Scalar::address(object.address()).into(),
                &Value::unknown(why),
                why,
                Overwrite::Perhaps,
            );
        }
    }

    fn apply_effects(&mut self, it: &Invocation, effects: Option<&'static LibcEffects>, halt: Option<Halt>) {
        let format = effects.map_or(Vec::new(), |effects| self.format_of_pointers(it, effects));
        let Some(effects) = effects.filter(|_| !mpi::stores_count(&format)) else { return self.call_foreign(it) };
        if !effects.output && format.windows(2).any(|it| it == b"%p") {
            let why = self.doubt_in(it, "puts an address in a string, from which it may be read back");
            let printed = it.arguments.iter().skip(effects.format.unwrap_or(0) + 1);
            printed.filter(|pointer| !pointer.at(0).is_plain()).for_each(|pointer| self.expose(pointer, why));
        }
        let why = match halt {
            Some(halt) => self.halt_doubt(it, &halt),
            None if effects.outside => self.doubt_in(it, "depends on the machine or the moment"),
            None if effects.input => self.doubt_in(it, "reads input that is not known"),
            None => self.doubt_in(it, "is not modelled"),
        };
        if effects.output {
            self.file_addresses(it, effects, format.windows(2).any(|it| it == b"%p"));
        }
        let read = self.space.filed.filter(|_| effects.input).map(|filed| self.space.doubts.mix(why, filed));
        let mut kept = Vec::new();
        let copied =
            effects.copies.then(|| self.space.reachable(it.arguments.iter().flat_map(|it| it.stored()).copied(), why));
        for (position, pointer) in it.arguments.iter().enumerate() {
            let (bytes, stored) = match effects.argument(position) {
                LibcArgument::Value
                | LibcArgument::Read(_)
                | LibcArgument::Freed
                | LibcArgument::List { writes: false } => continue,
                LibcArgument::Write(reach) | LibcArgument::ReadWrite(reach) => {
                    (self.bytes_written(it, position, reach, why), copied.or(read).unwrap_or(why))
                }
                LibcArgument::Stream => (Value::unknown(why), why),
                LibcArgument::EndPointer => (Value::int(8), self.pointer_into(&it.argument(0), why)),
                LibcArgument::NewPointer => (Value::int(8), self.unknown_allocation(it, why)),
                LibcArgument::Callback => return self.call_foreign(it),
                LibcArgument::Kept | LibcArgument::List { writes: true } => {
                    kept.push(pointer.clone());
                    continue;
                }
            };
            let stored = self.output_doubt(it, position, stored);
            self.space.blur(it.ranks(), pointer, &bytes, stored, Overwrite::Perhaps);
        }
        let outside = self.space.doubts.pointing(why, vec![(Target::Outside, Reach::ANYWHERE)]);
        let library = if kept.is_empty() {
            outside
        } else {
            self.spoil_reachable(it.ranks(), &[kept, vec![Value::unknown(outside)]].concat(), why)
        };
        let states = effects.state.into_iter().chain(effects.sets_errno.then_some("errno"));
        states.for_each(|name| self.spoil_library_state(it.ranks(), Some(name), why));
        let result = match effects.result {
            LibcResult::Value => why,
            LibcResult::New => self.unknown_allocation(it, why),
            LibcResult::Static => library,
            LibcResult::Into(position) => self.pointer_into(&it.argument(position), why),
            LibcResult::Never => return builtin::abort(self, it),
        };
        self.set_unknown_result(it, result);
    }

    /// Notes the addresses that a call writes to a file, from which they may be read back.
    fn file_addresses(&mut self, it: &Invocation, effects: &LibcEffects, prints_pointers: bool) {
        for (position, pointers) in it.arguments.iter().enumerate() {
            let is_data =
                matches!(effects.argument(position), LibcArgument::Read(reach) if reach != mpi::Reach::Unstated);
            let is_printed = prints_pointers && effects.format.is_some_and(|format| position > format);
            for &pointer in pointers.stored().iter().filter(|it| !it.is_plain() && (is_data || is_printed)) {
                let doubts = &mut self.space.doubts;
                let written =
                    if is_data { self.space.found_at(pointer, None) } else { doubts.blur(pointer, doubts.undefined) };
                let targets = self.space.doubts.targets(written).to_vec();
                if !targets.is_empty() {
                    let written = self.space.doubts.pointing(self.space.doubts.undefined, targets);
                    self.space.doubts.mix_into(&mut self.space.filed, written);
                }
            }
        }
    }

    /// Where no size is stated, a pointer to a scalar or an array stays within what the source names.
    fn bytes_written(&mut self, it: &Invocation, position: usize, reach: mpi::Reach, why: DoubtId) -> Value {
        let program = self.program;
        match reach {
            mpi::Reach::Bytes(bytes) => Value::int(bytes as i64),
            mpi::Reach::Argument(position) => it.argument(position),
            mpi::Reach::Product(left, right) => self.space.product(&it.argument(left), &it.argument(right)),
            mpi::Reach::Unstated => {
                let argument = program[it.call.instruction].call().and_then(|call| call.arguments.get(position));
                let named = match argument.map(|&it| &program[program.unconverted(it)].kind) {
                    Some(&ExprKind::Address(place)) if matches!(program[place].kind, PlaceKind::Field { .. }) => {
                        program.types.size(program[place].ty).filter(|&bytes| bytes > 1)
                    }
                    _ => None,
                };
                named.map_or(Value::unknown(why), |bytes| Value::int(bytes as i64))
            }
        }
    }

    fn pointer_into(&mut self, pointer: &Value, why: DoubtId) -> DoubtId {
        let inside = pointer.stored().iter().fold(why, |doubt, &pointer| self.space.doubts.blur(pointer, doubt));
        self.space.doubts.moved(inside, |_| Reach::ANYWHERE)
    }

    /// A pointer that is null or points to a new object of unknown content.
    fn unknown_allocation(&mut self, it: &Invocation, why: DoubtId) -> DoubtId {
        let pointer = self.allocate(it, LARGEST_OBJECT, Scalar::unknown(why));
        self.space.doubts.blur(pointer, why)
    }

    /// A pointer to a new heap object. In a summarised loop, one object stands for all that a call path allocates,
    /// and the pointer to it is unknown, so that no store replaces what it holds.
    pub fn allocate(&mut self, it: &Invocation, bytes: u64, fill: Scalar) -> Scalar {
        let class = self.class_at(it.group.frame, it.group.pc);
        let Some(why) = self.uncertainty().filter(|_| self.is_summarising()) else {
            let object = self.space.memory.allocate(Kind::Heap(class), bytes, fill);
            self.adopt(it, object);
            return Scalar::address(object.address());
        };
        let (bytes, memory) = (bytes.next_power_of_two(), &mut self.space.memory);
        let summaries = self.state.library.summaries.entry((class, bytes, fill == Scalar::ZERO));
        let object = *summaries.or_insert_with(|| memory.allocate(Kind::Heap(class), bytes, fill));
        self.space.doubts.set_class(object, class);
        let why = self.space.doubts.private(why);
        let pointer = self.space.doubts.pointing(why, vec![(Target::Object(object), Reach::exactly(0))]);
        if let Some(content) = fill.doubt().filter(|&content| !self.space.doubts.is_unset(content)) {
            self.space.smear(it.ranks(), pointer, None, content);
        }
        Scalar::unknown(pointer)
    }

    /// Makes a new heap object that of the calling ranks.
    pub fn adopt(&mut self, it: &Invocation, object: ObjectId) {
        if let Some(it_object) = self.space.memory.object_mut(object)
            && let Kind::Heap(class) = it_object.kind
        {
            it_object.owners = it.ranks().len() as u32;
            self.space.doubts.set_class(object, class);
        }
    }

    /// The call's format, as far as it is known, if a pointer follows it.
    fn format_of_pointers(&mut self, it: &Invocation, effects: &LibcEffects) -> Vec<u8> {
        let is_followed =
            |&position: &usize| it.call.arguments.iter().skip(position + 1).any(|it| it.shape == Some(Shape::Pointer));
        let Some(format) = effects.format.filter(is_followed).map(|position| it.argument(position).at(0)) else {
            return Vec::new();
        };
        self.known_text(it.ranks()[0], format).0
    }

    /// A string as far as it is known, and whether that is all of it.
    pub fn known_text(&mut self, rank: WorldRank, start: Scalar) -> (Vec<u8>, bool) {
        let mut text = Vec::new();
        loop {
            let address = self.space.doubts.shifted(start, text.len() as i64);
            match self.space.load_one(rank, address, 1).number() {
                Ok(0) => return (text, true),
                Ok(byte) => text.push(byte as u8),
                Err(_) => return (text, false),
            }
        }
    }
}
