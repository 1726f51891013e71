//! C text to IR: preprocess, parse, lower and link; and the way back from the IR to the bytes of the user's files.

pub mod flags;
mod floating;
mod input;
mod lex;
mod limits;
mod linker;
mod loaded;
mod locate;
mod lower;
mod neighbours;
mod preprocess;
mod syntax;
#[cfg(test)]
mod tests;
mod vary;

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashSet;

pub use input::{CompileCommand, Input, Overlay, resolve};
pub use loaded::{Loaded, MacroLine, MacroSource};
pub use locate::Location;
pub use lower::NameMeaning;
pub use neighbours::left_out_senders;
pub use preprocess::{
    Compiler, Mirror, PATH_VARIABLES, check_syntax, check_warnings, family_of, installed_mpi, is_wrapper,
};
pub use vary::{ConfigurationSwitch, HeldSwitches, Variations, Widened};

use crate::diagnostic::{Diagnostic, Result};
use crate::files::{note_input, real_path};
use crate::ir::{Body, Program, Span, Storage};
use crate::threads::on_large_stack;
use linker::Linker;
use lower::UnloweredDeclaration;
use preprocess::Unit;

/// Reads and links one program.
pub fn load(input: &Input) -> Result<Loaded> {
    let is_first_load = input.cache.is_empty();
    on_large_stack(|| {
        read_and_link(input).or_else(|error| if is_first_load { retry(input, error) } else { Err(error) })
    })
}

/// Many MPI wrappers add `-pthread`, and programs built with `-std=c99` come to rely on the POSIX names that it reveals.
fn retry(input: &Input, error: Diagnostic) -> Result<Loaded> {
    let is_strict = |flag: &String| flag == "-ansi" || flag.starts_with("-std=") && !flag.starts_with("-std=gnu");
    if error.position.is_none() || !input.units.iter().any(|command| command.flags.iter().any(is_strict)) {
        return Err(error);
    }
    let threaded = Input { cache: preprocess::UnitCache::with_pthread(), ..input.clone() };
    let loaded = read_and_link(&threaded).map_err(|_| error)?;
    input.cache.take_over(&threaded.cache);
    Ok(loaded)
}

fn read_and_link(input: &Input) -> Result<Loaded> {
    let (units, mut failures) = preprocess::preprocess_all(input);
    input.units.iter().for_each(|command| note_input(&command.path()));
    units.iter().flat_map(|unit| &unit.tokens.inclusions).for_each(|read| note_input(&read.path));
    // Where the units hold several programs, one that fails may belong to another.
    let is_wanted = |(command, _): &(&CompileCommand, _)| {
        let path = command.path();
        input.main.as_ref().is_none_or(|main| path.ends_with(main) || real_path(&path) == real_path(main))
    };
    if let Some(index) = failures.iter().position(is_wanted) {
        return Err(failures.swap_remove(index).1);
    }
    let loaded = link(input, units)?;
    match failures.into_iter().next() {
        Some((_, failure)) if loaded.other_mains().is_empty() || lacks_definitions(&loaded.program) => Err(failure),
        _ => Ok(loaded),
    }
}

/// Whether the program uses a function or variable that its own files declare and none of them defines.
fn lacks_definitions(program: &Program) -> bool {
    let functions = program.functions.values().filter(|function| matches!(function.body, Body::External));
    let variables = program.variables.values().filter(|variable| matches!(variable.storage, Storage::External));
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
    debug_assert_eq!(crate::ir::verify(&lowered.program), Vec::<String>::new());
    warnings.extend(neighbours::doubt_replaced(&mut lowered.program, &linker.yielding()));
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
fn judge(input: &Input, loaded: &Loaded, problems: &[UnloweredDeclaration]) -> Result<Vec<Diagnostic>> {
    let span = |problem: &UnloweredDeclaration| Span {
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
    let program = &loaded.program;
    let roots = program.main.filter(|_| !problems.is_empty()).map(|main| [&program.constructors[..], &[main]].concat());
    let reached = roots.and_then(|roots| program.reachable_from(roots));
    let warning = |problem: &UnloweredDeclaration| {
        let (subject, consequence) = match problem.function {
            Some(function) => {
                (format!("the function `{}`", loaded.program[function].name), "it is taken to be able to do anything")
            }
            None => ("this declaration".to_owned(), "what it declares is unknown"),
        };
        let message = format!("{subject} is not understood: {}", problem.failure.message);
        match problem.function.zip(reached.as_ref()) {
            Some((function, reached)) if !reached.contains(&function) => {
                Diagnostic::note(format!("{message}; nothing calls it"))
            }
            _ => Diagnostic::warning(message).with_note(format!("the compiler accepts it, so {consequence}")),
        }
        .at(loaded.position(span(problem)))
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
