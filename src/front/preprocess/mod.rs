//! From a compile command to a translation unit's tokens and outline, by way of the user's own preprocessor.

mod attributes;
mod audit;
mod cache;
mod compiler;
mod complaint;
mod fitting;
mod installed;
mod job;
mod mirror;
mod pragmas;
mod screen;
mod warnings;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;

pub use cache::UnitCache;
pub use compiler::{Compiler, PATH_VARIABLES, family_of, is_wrapper};
pub use installed::installed_mpi;
pub use mirror::Mirror;
pub use warnings::check_warnings;

use super::flags::CompilerOptions;
use super::lex::{Symbol, TextOrigin, Tokens};
use super::limits::PREPROCESSED_BYTES;
use super::syntax::Outline;
use super::vary::ChoiceTree;
use super::{CompileCommand, Input};
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::files::real_path;
use crate::ir::{Floating, Name};
use crate::threads::{self, Task};
use job::{MirrorReach, PreprocessorJob};

pub struct Unit {
    /// `None` for the library.
    pub command: Option<CompileCommand>,
    pub tokens: Tokens,
    pub outline: Outline,
    pub options: CompilerOptions,
    pub floating: Floating,
    /// Whether its compiler may act on the pragmas of OpenMP or OpenACC.
    pub directives: bool,
    /// Why nothing that it defines is known, if a flag, a pragma or its compiler is not understood.
    pub doubt: Option<String>,
    /// Where it may have unknown code run though nothing calls it, and why.
    pub startup: Option<(u32, String)>,
    forces_header: bool,
    pub warnings: Vec<Diagnostic>,
    /// The unit's own file, as it was read.
    pub source: Arc<[u8]>,
    /// Its text in all configurations, once that is asked for.
    pub tree: OnceLock<ChoiceTree>,
    /// Whether the macros of all those configurations count as its own.
    pub reveals_macros: AtomicBool,
}

impl Unit {
    fn new(command: Option<&CompileCommand>, tokens: Tokens, source: Arc<[u8]>) -> Unit {
        Unit {
            command: command.cloned(),
            outline: Outline::new(&tokens),
            tokens,
            options: CompilerOptions::default(),
            floating: Floating::Exact,
            directives: false,
            doubt: None,
            startup: None,
            forces_header: false,
            warnings: Vec::new(),
            source,
            tree: OnceLock::new(),
            reveals_macros: AtomicBool::new(false),
        }
    }

    /// The same unit with tokens that are [`Tokens::rebuilt`] from its own.
    pub fn with_tokens(&self, tokens: Tokens, doubt: Option<&str>) -> Unit {
        let (doubt, place) = (self.doubt.as_deref().or(doubt), tokens.end());
        Unit {
            options: self.options.clone(),
            floating: self.floating,
            directives: true,
            doubt: doubt.map(str::to_owned),
            startup: self.startup.as_ref().map(|(_, reason)| (place, reason.clone())),
            ..Unit::new(self.command.as_ref(), tokens, self.source.clone())
        }
    }

    /// A unit of text that needs no preprocessing. `system` makes all of it a library.
    pub fn of_text(path: &Path, text: &[u8], system: bool) -> Result<Unit> {
        let tokens = Tokens::new(text.to_vec(), &TextOrigin { directory: Path::new(""), file: path, system });
        check_tokens(&tokens)?;
        Ok(Unit::new(None, tokens, text.into()))
    }

    pub fn path(&self) -> &Arc<Path> {
        &self.tokens.inclusions[0].path
    }

    /// Whether a flag, or a pragma or attribute of the user's, may align an object otherwise than its type.
    pub fn changes_alignment(&self) -> bool {
        let words: [&[u8]; 6] = [b"aligned", b"__aligned__", b"packed", b"__packed__", b"_Alignas", b"alignas"];
        self.options.packs_structs
            || self.options.pack_limit.is_some()
            || self.tokens.pragmas.iter().any(|pragma| pragma.text.starts_with("pack"))
            || self.tokens.user_spellings().any(|word| words.contains(&word))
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

/// The text of each file outside system headers that a unit read.
fn user_texts(input: &Input, tokens: &Tokens) -> impl Iterator<Item = Arc<[u8]>> {
    let files: BTreeSet<&Path> = tokens.inclusions.iter().filter(|read| !read.system).map(|read| &*read.path).collect();
    files.into_iter().filter_map(|path| input.read(path).ok())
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
    let mut job = PreprocessorJob::new(input, command)?;
    let tokens = tokens_with_our_header(input, command, &mut job)
        .map_err(|error| audit::with_left_out_flag(explain(error, input, &path), &job))?;
    check_tokens(&tokens)?;
    let mut unit = Unit::new(Some(command), tokens, source);
    unit.forces_header = job.forces_header;
    audit::judge(input, command, &mut job, &mut unit)?;
    let unit = Arc::new(unit);
    input.cache.insert(input, command, unit.clone());
    Ok(unit)
}

/// The real `mpi.h` gives handles values that are not ours, so it must not be read in the model's place.
fn tokens_with_our_header(input: &Input, command: &CompileCommand, job: &mut PreprocessorJob) -> Result<Tokens> {
    let reads_real = |tokens: &Tokens| {
        let Some(installed) = &input.installed else { return false };
        let is_real = |path: &Path| path.ends_with("mpi.h") && real_path(path) == real_path(&installed.path);
        let mut real = (0..).zip(&tokens.inclusions).filter(|(_, read)| is_real(&read.path));
        real.any(|(inclusion, _)| tokens.line_inclusions.contains(&inclusion))
    };
    let mut tokens = tokens_through_overlay(input, command, job)?;
    while user_texts(input, &tokens).filter(|text| job.spare_macros_in(text)).count() > 0 {
        tokens = tokens_through_overlay(input, command, job)?;
    }
    if !reads_real(&tokens) {
        return Ok(tokens);
    }
    job.forces_header = true;
    match tokens_through_overlay(input, command, job)? {
        tokens if !reads_real(&tokens) => Ok(tokens),
        _ => {
            Err(Diagnostic::error(format!("{} reads mpi.h in a way that is not understood", command.path().display()))
                .with_note("mpiweave puts its model in the place of <mpi.h>"))
        }
    }
}

/// A small mirror nearly always does. If a header is not found in it, or is reached around it, a thorough one is made.
fn tokens_through_overlay(input: &Input, command: &CompileCommand, job: &mut PreprocessorJob) -> Result<Tokens> {
    let is_bypassed = |job: &PreprocessorJob, tokens: &Tokens| {
        let mut replaced =
            tokens.inclusions.iter().filter(|read| !read.system && input.overlay_of(&read.path).is_some());
        replaced
            .find(|read| !job.saw_overlay(read.spelling.as_deref().unwrap_or(&command.file)))
            .map(|read| read.path.clone())
    };
    let mut tokens = match tokens(command, job, MirrorReach::Near) {
        Err(_) if !input.overlay.is_empty() => tokens(command, job, MirrorReach::Thorough(&[]))?,
        near => near?,
    };
    if is_bypassed(job, &tokens).is_some() {
        let headers = tokens.inclusions.iter().filter_map(|read| read.spelling.as_ref());
        let headers: Vec<PathBuf> = headers.map(|header| command.directory.join(header)).collect();
        tokens = self::tokens(command, job, MirrorReach::Thorough(&headers))?;
    }
    match is_bypassed(job, &tokens) {
        None => Ok(tokens),
        Some(path) => Err(Diagnostic::error(format!("an edit of {} cannot be checked", path.display()))
            .with_note("it is included by an absolute path")),
    }
}

fn tokens(command: &CompileCommand, job: &mut PreprocessorJob, reach: MirrorReach) -> Result<Tokens> {
    let (output, file) = (job.run(&["-E", "-dD"], reach)?, command.path());
    if output.text.len() as u64 > PREPROCESSED_BYTES {
        let message = format!("{} expands to more than {} MB", file.display(), PREPROCESSED_BYTES >> 20);
        return Err(Diagnostic::error(message));
    }
    if !output.succeeded {
        return Err(complaint::first_error(&output.messages, command));
    }
    Ok(Tokens::new(output.text, &TextOrigin { directory: &command.directory, file: &file, system: false }))
}

/// Asks the compiler whether a unit is valid C, and gives its first error if not.
pub fn check_syntax(input: &Input, command: &CompileCommand) -> Result<()> {
    let mut job = PreprocessorJob::new(input, command)?;
    job.forces_header = input.cache.unit(command, input.vendor).is_some_and(|unit| unit.forces_header);
    if job.run(&["-fsyntax-only"], MirrorReach::Near)?.succeeded {
        return Ok(());
    }
    // Since version 11, gcc counts columns as a terminal shows them. Other compilers count bytes, and lack the flag.
    let mut output = job.run(&["-fsyntax-only", "-fdiagnostics-column-unit=byte"], MirrorReach::Thorough(&[]))?;
    if output.messages.contains("-fdiagnostics-column-unit") {
        output = job.run(&["-fsyntax-only"], MirrorReach::Thorough(&[]))?;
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
