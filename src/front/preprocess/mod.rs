//! From a compile command to a translation unit's tokens and outline, by way of the user's own preprocessor.

mod cache;
mod compiler;
mod complaint;
mod job;
mod mirror;
mod screen;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxHashSet;

pub use cache::Cache;
pub use compiler::{Compiler, Options};
pub use mirror::Mirror;

use super::lex::{Origin, Symbol, Tokens};
use super::limits::PREPROCESSED_BYTES;
use super::syntax::Outline;
use super::{CompileCommand, Input};
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::ir::{Floating, Name};
use crate::threads::{self, Task};
use job::{Job, Reach};

pub struct Unit {
    /// `None` for the library.
    pub command: Option<CompileCommand>,
    pub tokens: Tokens,
    pub outline: Outline,
    pub options: Options,
    pub floating: Floating,
    pub warnings: Vec<Diagnostic>,
    /// The unit's own file, as it was read.
    pub source: Arc<[u8]>,
}

impl Unit {
    fn new(command: Option<&CompileCommand>, tokens: Tokens, source: Arc<[u8]>) -> Unit {
        let options = command.map(|command| Options::new(&command.flags)).unwrap_or_default();
        let outline = Outline::new(&tokens);
        Unit {
            command: command.cloned(),
            tokens,
            outline,
            options,
            floating: Floating::Exact,
            warnings: Vec::new(),
            source,
        }
    }

    /// A unit of text that needs no preprocessing. `system` makes all of it a library.
    pub fn of_text(path: &Path, text: &[u8], system: bool) -> Result<Unit> {
        let tokens = Tokens::new(text.to_vec(), &Origin { directory: Path::new(""), file: path, system });
        check_tokens(&tokens)?;
        Ok(Unit::new(None, tokens, text.into()))
    }

    pub fn path(&self) -> &Arc<Path> {
        &self.tokens.inclusions[0].path
    }

    /// The name under which the linker knows an external function or variable.
    pub fn link_name(&self, name: Symbol) -> &Name {
        self.outline.link_names.get(&name).unwrap_or_else(|| self.tokens.name(name))
    }
}

fn line_of(tokens: &Tokens, token: u32) -> Position {
    let line = tokens.line(token);
    Position::line_of(&line.file, line.number)
}

fn check_tokens(tokens: &Tokens) -> Result<()> {
    if let Some(token) = tokens.too_deep {
        return Err(screen::too_deep(line_of(tokens, token)));
    }
    if !tokens.dialect.lp64 {
        let message =
            format!("{} is compiled for a target that mpiweave does not model", tokens.inclusions[0].path.display());
        return Err(Diagnostic::error(message).with_note("it must be little-endian, with 64-bit `long` and pointers"));
    }
    Ok(())
}

/// The units in the order of their commands, and the commands that failed.
pub fn preprocess_all(input: &Input) -> (Vec<Arc<Unit>>, Vec<(&CompileCommand, Diagnostic)>) {
    let mut seen = FxHashSet::default();

    let commands: Vec<&CompileCommand> = input.units.iter().filter(|command| seen.insert(*command)).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        let claim = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < commands.len());
        std::iter::from_fn(claim).map(|index| (index, preprocess(input, commands[index]))).collect::<Vec<_>>()
    };
    // Threads of our own, since they wait for the compiler and may be started from within a pool that is full.
    let mut outcomes = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..commands.len().min(threads::count())).map(|_| Task::start(scope, &work)).collect();
        let mut outcomes = work();
        outcomes.extend(helpers.into_iter().flat_map(Task::finish));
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

fn preprocess(input: &Input, command: &CompileCommand) -> Result<Arc<Unit>> {
    if let Some(unit) = input.cache.get(input, command) {
        return Ok(unit);
    }
    let path = command.path();
    let source = input.read(&path)?;
    screen::check(&path, &source)?;
    let mut job = Job::new(input, command)?;
    let tokens = tokens_through_overlay(input, command, &mut job).map_err(|error| explain(error, input, &path))?;
    check_tokens(&tokens)?;
    let mut unit = Unit::new(Some(command), tokens, source);
    let named = command.compiler.as_deref().unwrap_or_default();
    unit.floating = super::floating::floating(named, &command.flags, &job.dropped_flags, &unit.tokens);
    let ignored =
        |flag| Diagnostic::warning(format!("the flag {flag} is ignored: the C compiler at hand does not know it"));
    unit.warnings = job.dropped_flags.iter().map(ignored).collect();
    let unit = Arc::new(unit);
    input.cache.insert(input, command, unit.clone());
    Ok(unit)
}

/// A small mirror nearly always does. If a header is not found in it, or is reached around it, a thorough one is made.
fn tokens_through_overlay(input: &Input, command: &CompileCommand, job: &mut Job) -> Result<Tokens> {
    let is_bypassed = |job: &Job, tokens: &Tokens| {
        let mut replaced =
            tokens.inclusions.iter().filter(|read| !read.system && input.overlay_of(&read.path).is_some());
        replaced
            .find(|read| !job.saw_overlay(read.spelling.as_deref().unwrap_or(&command.file)))
            .map(|read| read.path.clone())
    };
    let mut tokens = match tokens(command, job, Reach::Near) {
        Err(_) if !input.overlay.is_empty() => tokens(command, job, Reach::Thorough(&[]))?,
        near => near?,
    };
    if is_bypassed(job, &tokens).is_some() {
        let headers = tokens.inclusions.iter().filter_map(|read| read.spelling.as_ref());
        let headers: Vec<PathBuf> = headers.map(|header| command.directory.join(header)).collect();
        tokens = self::tokens(command, job, Reach::Thorough(&headers))?;
    }
    match is_bypassed(job, &tokens) {
        None => Ok(tokens),
        Some(path) => Err(Diagnostic::error(format!("an edit of {} cannot be checked", path.display()))
            .with_note("it is included by an absolute path")),
    }
}

fn tokens(command: &CompileCommand, job: &mut Job, reach: Reach) -> Result<Tokens> {
    let (output, file) = (job.run(&["-E", "-dD"], reach)?, command.path());
    if output.text.len() as u64 > PREPROCESSED_BYTES {
        let message = format!("{} expands to more than {} MB", file.display(), PREPROCESSED_BYTES >> 20);
        return Err(Diagnostic::error(message));
    }
    if !output.succeeded {
        return Err(complaint::first_error(&output.messages, command));
    }
    Ok(Tokens::new(output.text, &Origin { directory: &command.directory, file: &file, system: false }))
}

/// Asks the compiler whether a unit is valid C, and gives its first error if not.
pub fn check_syntax(input: &Input, command: &CompileCommand) -> Result<()> {
    let mut job = Job::new(input, command)?;
    if job.run(&["-fsyntax-only"], Reach::Near)?.succeeded {
        return Ok(());
    }
    // Since version 11, gcc counts columns as a terminal shows them. Other compilers count bytes, and lack the flag.
    let mut output = job.run(&["-fsyntax-only", "-fdiagnostics-column-unit=byte"], Reach::Thorough(&[]))?;
    if complaint::unknown_flag(&output.messages).is_some() {
        output = job.run(&["-fsyntax-only"], Reach::Thorough(&[]))?;
    }
    match output.succeeded {
        true => Ok(()),
        false => Err(explain(complaint::first_error(&output.messages, command), input, &command.path())),
    }
}

/// Names the cause of the compiler's error where it is the kind of the file.
fn explain(error: Diagnostic, input: &Input, unit: &Path) -> Diagnostic {
    let path = error.position.as_ref().map_or(unit, |position| &position.file);
    let Ok(text) = input.read(path) else { return error };
    if let Err(cause) = screen::check_encoding(path, &text) {
        return cause;
    }
    match screen::other_language(&text) {
        Some(language) => {
            let note = format!("{} looks like {language}, and mpiweave reads only C", path.display());
            Diagnostic { notes: vec![note], ..error }
        }
        None => error,
    }
}
