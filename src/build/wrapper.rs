//! From a command as the build gives it to the one that the compiler gets: through the MPI wrapper, and with the
//! environment's include paths as flags. What comes out means the same wherever and whenever it is run.

use std::path::Path;
use std::process::Stdio;

use rustc_hash::FxHashMap;

use super::compile::command;
use super::flags::{self, CompilerFamily, FlagClass};
use super::invocation::{CompilerCall, CompilerStage};
use crate::files::find_program;
use crate::front::{self, CompileCommand, Compiler};

/// Stands for the caller's own arguments in what a wrapper shows.
const PLACE: &str = "mpiweave-arguments.c";

/// The variables of MPI wrappers, by their first letters.
const WRAPPER_VARIABLES: [&str; 3] = ["OMPI_", "MPICH_", "I_MPI_"];

/// It edits clang's command line.
pub const OVERRIDE: &str = "CCC_OVERRIDE_OPTIONS";

/// A compiler, with the flags that go before and after the caller's own.
#[derive(Clone)]
struct Shown {
    compiler: String,
    before: Vec<String>,
    after: Vec<String>,
}

/// Asks each wrapper once.
#[derive(Default)]
pub struct Wrappers(FxHashMap<Vec<String>, Option<Shown>>);

/// The words of a wrapper's answer. Open MPI and MPICH split their variables at blanks and know no quotes, and Intel's
/// wrapper quotes its own folders.
fn shown_words(text: &str) -> Vec<String> {
    let is_folder = |word: &str| word.starts_with("-I") || word.starts_with("-L");
    text.split_whitespace()
        .map(|word| if is_folder(word) { word.replace(['"', '\''], "") } else { word.into() })
        .collect()
}

fn show(wrapper: &Path, own: &[String], invocation: &CompilerCall) -> Option<Shown> {
    let mut show = command([wrapper]);
    show.args(own).args(["-show", PLACE]).current_dir(invocation.directory.join("."));
    for (name, value) in &invocation.environment {
        match value {
            Some(value) => show.env(name, value),
            None => show.env_remove(name),
        };
    }
    let done = show.stdin(Stdio::null()).output().ok().filter(|done| done.status.success())?;
    let text = String::from_utf8(done.stdout).ok()?;
    let (before, after) = text.lines().find_map(|line| line.split_once(PLACE))?;
    let inner = CompilerCall::parse(&invocation.directory, &shown_words(before)).ok()?;
    let after = [vec![inner.compiler.clone()], shown_words(after)].concat();
    let [before, after] = [&inner, &CompilerCall::parse(&invocation.directory, &after).ok()?]
        .map(|part| part.flags().filter(|group| flags::shapes_code(&group[0])).flatten().cloned().collect());
    Some(Shown { compiler: inner.compiler, before, after })
}

/// The flags that stand for the include paths of an environment.
pub fn path_flags(variable: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let mut flags = Vec::new();
    for (name, flag) in front::PATH_VARIABLES {
        let list = variable(name).unwrap_or_default();
        let folders = list.split(':').filter(|_| !list.is_empty()).map(|it| if it.is_empty() { "." } else { it });
        flags.extend(folders.flat_map(|folder| [flag, folder]).map(String::from));
    }
    flags
}

pub fn is_clang(compiler: &str, directory: &Path) -> bool {
    let found = find_program(compiler, directory).map(|path| Compiler { path, is_substitute: false });
    found.map_or(front::family_of(compiler), |found| found.family()) == Some(CompilerFamily::Clang)
}

impl Wrappers {
    /// How one C file of a command is compiled.
    pub fn unit(&mut self, invocation: &CompilerCall, source: &str) -> CompileCommand {
        let unit = self.unit_with_all_flags(invocation, Path::new(source));
        let is_clang = unit.compiler.as_deref().is_some_and(|compiler| is_clang(compiler, &unit.directory));
        CompileCommand { flags: flags::code_flags(&unit.flags, is_clang), ..unit }
    }

    /// The same, keeping the flags for linking.
    pub fn unit_with_all_flags(&mut self, invocation: &CompilerCall, source: &Path) -> CompileCommand {
        let directory = &invocation.directory;
        let (own, passed): (Vec<_>, Vec<_>) =
            invocation.flags().partition(|group| flags::class_of(&group[0]) == FlagClass::Wrapper);
        let (mut own, passed) = (own.concat(), passed.concat());
        // A command that also links gets the wrapper's flags for linking, and the compiler sees those too.
        // One without operands stands for a build in one step.
        let links =
            invocation.stage() == CompilerStage::Link || invocation.operands() == 0 && !invocation.has_flag(&["-c"]);
        own.extend((!links).then(|| "-c".to_owned()));
        let wrapper = find_program(&invocation.compiler, directory).filter(|_| front::is_wrapper(&invocation.compiler));
        let shown = wrapper.and_then(|wrapper| {
            let key = [&[wrapper.to_string_lossy().into_owned()], &own[..], &invocation.launchers].concat();
            self.0.entry(key).or_insert_with(|| show(&wrapper, &own, invocation)).clone()
        });
        let is_shown = shown.is_some();
        let Shown { compiler, before, after } = shown.unwrap_or_else(|| {
            let chosen = own.iter().rev().find_map(|flag| flag.strip_prefix("-cc="));
            Shown { compiler: chosen.unwrap_or(&invocation.compiler).into(), before: Vec::new(), after: Vec::new() }
        });
        let found = find_program(&compiler, directory).map(|path| Compiler { path, is_substitute: false });

        // A variable that only an unseen program reads goes among the flags, as one that is not understood.
        let is_unseen = |name: &str| match &found {
            _ if front::PATH_VARIABLES.iter().any(|(variable, _)| *variable == name) => false,
            Some(found) => found.is_script(),
            None => !is_shown && WRAPPER_VARIABLES.iter().any(|start| name.starts_with(start)),
        };
        let assigned = invocation.environment.iter().map(|(name, _)| name.as_str());
        let overrides = invocation.variable(OVERRIDE).filter(|_| is_clang(&compiler, directory)).map(|_| OVERRIDE);
        let unseen = assigned.filter(|name| is_unseen(name)).chain(overrides).map(|name| format!("{name}=")).collect();

        let flags = [before, passed, after, path_flags(|name| invocation.variable(name)), unseen].concat();
        let compiler = found.map_or(compiler, |found| found.path.to_string_lossy().into_owned());
        CompileCommand { directory: directory.clone(), file: source.into(), compiler: Some(compiler), flags }
    }
}
