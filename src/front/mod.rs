//! C text to IR: preprocess, parse, lower and link; and the way back from the IR to the bytes of the user's files.

pub mod flags;
mod input;
mod lex;
mod limits;
mod linker;
mod loaded;
mod locate;
mod lower;
mod preprocess;
mod syntax;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashSet;

pub use input::{CompileCommand, Input, Overlay, resolve};
pub use lex::Standard;
pub use loaded::Loaded;
pub use locate::{Directive, DirectiveKind, Location, SourceFile};
pub use lower::Meaning;
pub use preprocess::{Mirror, check_syntax};

use crate::diagnostic::{Diagnostic, Result};
use crate::files::real_path;
use crate::ir::{Body, Program};
use linker::Linker;
use lower::Problem;
use preprocess::Unit;

/// Reads and links one program.
pub fn load(input: &Input) -> Result<Loaded> {
    on_large_stacks(|| {
        let (units, mut failures) = preprocess_all(input);
        // Where the units hold several programs, one that fails may belong to another.
        let is_wanted = |(command, _): &(&CompileCommand, _)| {
            input
                .main
                .as_ref()
                .is_none_or(|main| command.path().ends_with(main) || real_path(&command.path()) == real_path(main))
        };
        if let Some(index) = failures.iter().position(is_wanted) {
            return Err(failures.swap_remove(index).1);
        }
        let loaded = link(input, units)?;
        match failures.into_iter().next() {
            Some((_, failure)) if loaded.other_mains().is_empty() || lacks_definitions(&loaded.program) => Err(failure),
            _ => Ok(loaded),
        }
    })
}

/// The parser and the lowering recurse as deeply as the limits let a program nest.
fn on_large_stacks<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let worker = std::thread::Builder::new().stack_size(limits::STACK_BYTES).spawn_scoped(scope, work);
        let worker = worker.map_err(|error| Diagnostic::error(format!("cannot start a thread: {error}")))?;
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The units in the order of their commands, and the commands that failed.
fn preprocess_all(input: &Input) -> (Vec<Arc<Unit>>, Vec<(&CompileCommand, Diagnostic)>) {
    let mut seen = FxHashSet::default();

    let commands: Vec<&CompileCommand> = input.units.iter().filter(|command| seen.insert(*command)).collect();
    let next = std::sync::atomic::AtomicUsize::new(0);
    let work = || {
        let claim =
            || Some(next.fetch_add(1, std::sync::atomic::Ordering::Relaxed)).filter(|&index| index < commands.len());
        std::iter::from_fn(claim)
            .map(|index| (index, preprocess::preprocess(input, commands[index])))
            .collect::<Vec<_>>()
    };
    // Threads of our own, since they wait for the compiler and may be started from within a pool that is full.
    let mut outcomes = std::thread::scope(|scope| {
        let helpers = commands.len().min(std::thread::available_parallelism().map_or(1, usize::from)).saturating_sub(1);
        let spawn = |_| std::thread::Builder::new().stack_size(limits::STACK_BYTES).spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (0..helpers).map_while(spawn).collect();
        let mut outcomes = work();
        outcomes.extend(
            helpers
                .into_iter()
                .flat_map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
        );
        outcomes
    });
    outcomes.sort_by_key(|(index, _)| *index);
    let (mut units, mut failures) = (Vec::new(), Vec::new());
    for (index, outcome) in outcomes {
        match outcome {
            Ok(unit) => units.push(unit),
            Err(failure) => failures.push((commands[index], failure)),
        }
    }
    (units, failures)
}

/// Whether the program uses a function or variable that its own files declare and none of them defines.
fn lacks_definitions(program: &Program) -> bool {
    let functions = program.functions.values().filter(|function| matches!(function.body, Body::External));
    let variables =
        program.variables.values().filter(|variable| matches!(variable.storage, crate::ir::Storage::External));
    functions
        .map(|function| function.span)
        .chain(variables.map(|variable| variable.span))
        .any(|span| !program.sources.is_system(span))
}

fn link(input: &Input, units: Vec<Arc<Unit>>) -> Result<Loaded> {
    let mut warnings: Vec<Diagnostic> = units.iter().flat_map(|unit| unit.warnings.clone()).collect();
    let mut units = linker::without_repeats(units, &mut warnings);
    if let Some(library) = input.library {
        units.push(Arc::new(Unit::of_text(Path::new("<library>"), library.as_bytes(), true)?));
    }
    let mut linker = Linker::new(&units, input)?;
    let mut lowered = lower::lower(&units, &mut linker);
    warnings.extend(linker.warnings());
    let problems = std::mem::take(&mut lowered.problems);
    let mut loaded = Loaded::new(input, units, lowered, linker);
    warnings.extend(judge(input, &loaded, &problems)?);
    let mut seen = FxHashSet::default();
    warnings.retain(|warning| seen.insert(warning.to_string()));
    loaded.warnings = warnings;
    if input.needs_main && loaded.program.main.is_none() {
        let subject = match &input.units[..] {
            [only] => format!("{} does not define `main`", only.path().display()),
            _ => "none of the files defines `main`".to_owned(),
        };
        return Err(
            Diagnostic::error(subject).with_note("name all the program's C files, or its compile database with -p")
        );
    }
    Ok(loaded)
}

/// A declaration that we do not understand is an error if the compiler objects too, and otherwise a warning.
fn judge(input: &Input, loaded: &Loaded, problems: &[Problem]) -> Result<Vec<Diagnostic>> {
    let span = |problem: &Problem| crate::ir::Span {
        unit: problem.unit,
        first: problem.failure.token,
        last: problem.failure.token,
    };
    if let Some(problem) = problems.iter().find(|problem| problem.failure.past_limit) {
        return Err(Diagnostic::error(&problem.failure.message).at(loaded.position(span(problem))));
    }
    for in_unit in problems.chunk_by(|first, second| first.unit == second.unit) {
        if let Some(command) = loaded.command(span(&in_unit[0])) {
            check_syntax(input, command)?;
        }
    }
    let warning = |problem: &Problem| {
        let (subject, consequence) = match &problem.function {
            Some(name) => (format!("the function `{name}`"), "it is taken to be able to do anything"),
            None => ("this declaration".to_owned(), "what it declares is unknown"),
        };
        Diagnostic::warning(format!("{subject} is not understood: {}", problem.failure.message))
            .at(loaded.position(span(problem)))
            .with_note(format!("the compiler accepts it, so {consequence}"))
    };
    Ok(problems.iter().map(warning).collect())
}

/// The program of one file, `main.c`, that holds `source`.
#[cfg(test)]
pub fn load_source(source: &str) -> Result<Loaded> {
    load(&Input::of_source(source))
}

#[cfg(test)]
impl Input {
    /// One file, `main.c`, that holds `source` and need not define `main`.
    pub fn of_source(source: &str) -> Input {
        let command = CompileCommand { directory: "".into(), file: "main.c".into(), compiler: None, flags: Vec::new() };
        let mut input = Input::new(vec![command], crate::mpi::Vendor::OpenMpi);
        input.overlay.insert("main.c".into(), source.as_bytes().into());
        input.needs_main = false;
        input
    }
}
