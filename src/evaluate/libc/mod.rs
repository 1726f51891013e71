//! Models of the C library, as glibc behaves in the C locale.
//!
//! A function is modelled as a [`Primitive`] on memory, as a [`Pure`] function of numbers, as a native [`Model`], or in
//! C, in [`LIBRARY`], if it calls back or has state that is worth keeping for all ranks together. What has none of
//! these gets its effects from [`crate::mpi::libc_effects`].
//!
//! [`Libc`] can reach an [`Execution`] and nothing else. What changes the flow of control is the interpreter's.

mod access;
mod ctype;
mod effects;
mod files;
mod group;
mod host;
mod math;
mod memory;
mod numbers;
mod paths;
mod print;
mod pure;
mod scan;
mod strings;
mod system;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;

pub use math::{pure, rounds_to_integer};

use super::code::effects_of;
use super::execution::{Address, Execution, Invocation, Modelled};
use super::memory::{ObjectKind, Overwrite};
use super::values::{DoubtId, ObjectId, Reason, Scalar, Value};
use crate::ir::{FunctionId, Program, Span, Storage, Variable};
use crate::mpi::{self, LibcEffects, LibcResult, libc_name};
use crate::traffic::Ranks;
use ctype::is_character_function;
use files::{FileRecord, StreamSource};
use group::GroupHost;
use host::Host;
use math::Pure;
use memory::{Primitive, primitive};

/// The state that is unknown once the program has asked for another locale than "C".
pub const LOCALE: &str = "locale";

type Model = fn(&mut dyn Host) -> Modelled<()>;

/// C without directives, whose definitions are linked in where the program has none of its own.
pub const LIBRARY: &str =
    concat!(include_str!("library/general.c"), include_str!("library/getopt.c"), include_str!("library/random.c"));

fn model(name: &str) -> Option<Model> {
    let families = [
        ctype::model,
        files::model,
        numbers::model,
        paths::model,
        print::model,
        scan::model,
        strings::model,
        system::model,
    ];
    families.iter().find_map(|family| family(libc_name(name)))
}

/// How a function is evaluated.
#[derive(Clone, Copy)]
pub struct LibcRoutine {
    method: Modelling,
    effects: Option<&'static LibcEffects>,
}

#[derive(Clone, Copy)]
enum Modelling {
    Primitive(Primitive),
    Pure(Pure),
    Model(Model),
    Declared,
}

impl LibcRoutine {
    pub fn of(program: &Program, function: FunctionId) -> LibcRoutine {
        let name = &program[function].name;
        let method = primitive(name).map(Modelling::Primitive).or_else(|| pure(name).map(Modelling::Pure));
        let method = method.or_else(|| model(name).map(Modelling::Model)).unwrap_or(Modelling::Declared);
        LibcRoutine { method, effects: effects_of(program, function) }
    }

    pub fn is_pure(self) -> bool {
        matches!(self.method, Modelling::Pure(_))
    }
}

/// Whether the function works on memory, and is evaluated here whoever declares it.
pub fn is_modelled(name: &str) -> bool {
    primitive(name).is_some() || model(name).is_some()
}

/// What is left of a call for the interpreter to do.
pub enum Unfinished {
    /// It may do whatever a function without source may.
    Foreign(Invocation),
    Aborts(Invocation),
}

/// The state of the C library.
#[derive(Clone)]
pub struct Libc {
    /// The objects that hold its state, and the states that became unknown before their first use.
    objects: FxHashMap<&'static str, ObjectId>,
    spoilt: FxHashMap<Option<&'static str>, DoubtId>,
    /// Points to all whose address has been written to a file.
    filed: Option<DoubtId>,
    /// Of the variable `stdin`, and of the stream that it points to at the start.
    input: Address,
    first_input: Address,
}

impl Libc {
    pub fn new(run: &mut Execution) -> Libc {
        let (objects, spoilt) = Default::default();
        let (input, first_input) = open_standard_input(run);
        let mut libc = Libc { objects, spoilt, filed: None, input, first_input };
        let errno = Reason::new("a library call may leave any number in `errno`, even if it succeeds", None);
        libc.spoilt.insert(Some("errno"), run.space.doubts.because(errno));
        if let Some(span) = environment_edit(run.program) {
            let edit = Reason::new("the program changes `environ` itself", Some(span));
            libc.spoilt.insert(Some("environment"), run.space.doubts.because(edit));
        }
        libc
    }

    /// Gives the parts of the call that it cannot finish.
    pub fn call(&mut self, run: &mut Execution, it: &Invocation, routine: LibcRoutine) -> Vec<Unfinished> {
        match routine.method {
            Modelling::Primitive(primitive) => primitive(run, it),
            Modelling::Pure(pure) if !self.depends_on_locale(run, it) => self.apply_pure(run, it, pure, routine),
            Modelling::Model(model) => {
                let halted = run.run_model(it, false, &mut |session| model(&mut GroupHost { session, libc: self }));
                return halted
                    .into_iter()
                    .filter_map(|(it, halt)| self.apply_effects(run, &it, routine, Some(halt)))
                    .collect();
            }
            _ => return Vec::from_iter(self.apply_effects(run, it, routine, None)),
        }
        Vec::new()
    }

    /// For a call that may be made any number of times, with unknown pointers. Tells whether it has stood for that, as it
    /// does if the function leaves files, the stack and the flow of control alone.
    pub fn call_vaguely(&mut self, run: &mut Execution, it: &Invocation, routine: LibcRoutine) -> bool {
        let is_contained = |it: &LibcEffects| {
            !(it.input || it.output && it.sets_errno || it.jumps || it.uses_stack || it.redirects || it.closes)
        };
        match routine.method {
            _ if routine.is_pure() => self.call(run, it, routine).is_empty(),
            _ if !routine.effects.is_some_and(is_contained) => false,
            Modelling::Primitive(_) => self.call(run, it, routine).is_empty(),
            _ => self.apply_effects(run, it, routine, None).is_none(),
        }
    }

    /// Comes before each call of a function without source that is not pure, MPI's included.
    pub fn disturb_errno(&mut self, run: &mut Execution, it: &Invocation) {
        if self.objects.contains_key("errno") && disturbs_errno(&run.program[it.function].name) {
            self.forget_errno(run, it.ranks());
        }
    }

    pub fn forget_errno(&mut self, run: &mut Execution, ranks: &Ranks) {
        if let Some(&why) = self.spoilt.get(&Some("errno")) {
            self.spoil(run, ranks, Some("errno"), why);
        }
    }

    /// Makes one of the library's states unknown, or all of them.
    pub fn spoil(&mut self, run: &mut Execution, ranks: &Ranks, name: Option<&'static str>, why: DoubtId) {
        self.spoilt.entry(name).or_insert(why);
        let is_meant = |own: &str| name.map_or(!is_lasting(own), |name| name == own);
        for (_, object) in self.objects.iter().filter(|it| is_meant(it.0)) {
            run.space.blur_object(ranks, *object, why);
        }
        if name.is_none() {
            self.spoil_input(run, ranks, why);
        }
    }

    /// Makes unknown how much of the standard input has been read.
    fn spoil_input(&mut self, run: &mut Execution, ranks: &Ranks, why: DoubtId) {
        let stream = run.space.load(ranks, &self.input.scalar().into(), 8);
        let why = run.space.doubts.number(why);
        for stream in [stream, self.first_input.scalar().into()] {
            run.space.blur(ranks, &stream, &Value::int(size_of::<FileRecord>() as i64), why, Overwrite::Perhaps);
        }
    }

    /// Whether it classifies a character beyond ASCII in a locale that may not be "C".
    fn depends_on_locale(&mut self, run: &mut Execution, it: &Invocation) -> bool {
        let is_ascii = |it: &Scalar| it.number().is_ok_and(|letter| (-1..128).contains(&letter));
        let locale = self.objects.get(LOCALE).map(|object| Scalar::address(object.address()).into());
        (locale.is_some() || self.spoilt.contains_key(&Some(LOCALE)))
            && is_character_function(&run.program[it.function].name)
            && !it.argument(0).stored().iter().all(is_ascii)
            && locale.is_none_or(|locale| run.space.load(it.ranks(), &locale, 8) != Value::int(0))
    }
}

/// Points `stdin` at a stream, and gives the addresses of that variable and of the stream.
fn open_standard_input(run: &mut Execution) -> (Address, Address) {
    let is_it = |it: &Variable| it.name.as_deref() == Some("stdin") && matches!(it.storage, Storage::External);
    let declared = run.program.variables.iter().find(|it| is_it(it.1)).and_then(|it| run.setting.survey.object(it.0));
    let mut allocate = |bytes: usize| run.space.memory.allocate(ObjectKind::Static, bytes as u64, Scalar::ZERO);
    let variable = Address(declared.unwrap_or_else(|| allocate(8)).address());
    let stream = Address(allocate(size_of::<FileRecord>()).address());
    let lanes = if run.setting.options.stdin.is_some() { run.space.world } else { 1 };
    let source = |rank| if rank == 0 { StreamSource::Given } else { StreamSource::Launcher };
    let sources = Value::from_fn(lanes, |rank| Scalar::int(source(rank) as i64));
    run.space.store(&run.everyone, &access::field!(stream, FileRecord.source).scalar().into(), 8, sources);
    run.space.store(&run.everyone, &variable.scalar().into(), 8, stream.scalar().into());
    (variable, stream)
}

/// Whether a state of the library outlasts calls that are not followed, as the tables of `isdigit` do.
fn is_lasting(state: &str) -> bool {
    state.contains("ctype") || state == LOCALE
}

/// Whether a call may leave any number in `errno`, even if it succeeds.
fn disturbs_errno(name: &str) -> bool {
    mpi::libc_effects(name)
        .is_none_or(|it| it.output || it.input || it.outside || it.result == LibcResult::New || name.ends_with("scanf"))
}

/// An assignment to `environ`, or through it.
fn environment_edit(program: &Program) -> Option<Span> {
    let is_list = |it: &Variable| it.name.as_deref() == Some("environ") && matches!(it.storage, Storage::External);
    let (list, _) = program.variables.iter().find(|it| is_list(it.1))?;
    let outputs = program.instructions.values().flat_map(|instruction| instruction.outputs());
    outputs.copied().find(|&place| program.variables_in(place).any(|it| it == list)).map(|place| program[place].span)
}

/// The name of the function that a fortified or built-in one stands for.
pub fn unchecked_name(name: &str) -> &str {
    let name = libc_name(name);
    name.strip_prefix("__").and_then(|name| name.strip_suffix("_chk")).unwrap_or(name)
}
