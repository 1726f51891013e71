//! Runs the user's compiler, and records how each object was made.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output, Stdio};

use super::cache::{ObjectCache, ObjectOrigin};
use super::invocation::CompilerCall;
use super::wrapper::{Wrappers, is_clang};
use crate::diagnostic::{Diagnostic, Result};
use crate::front::CompileCommand;

pub fn command<S: AsRef<OsStr>>(words: impl IntoIterator<Item = S>) -> Command {
    let mut words = words.into_iter();
    let mut command = Command::new(words.next().as_ref().map_or(OsStr::new(""), AsRef::as_ref));
    command.args(words);
    command
}

fn cannot_run(command: &Command, error: &std::io::Error) -> Diagnostic {
    Diagnostic::io("run", Path::new(command.get_program()), error)
}

/// Runs a command of the build's own, with its messages going where the build expects them.
pub fn run(command: &mut Command) -> Result<ExitStatus> {
    command.status().map_err(|error| cannot_run(command, &error))
}

/// Runs a command of ours. Its first messages become the notes of the error, if it fails.
pub fn run_quietly(command: &mut Command, failure: impl FnOnce() -> String) -> Result<Output> {
    let done = command.stdin(Stdio::null()).output().map_err(|error| cannot_run(command, &error))?;
    if done.status.success() {
        return Ok(done);
    }
    let said = String::from_utf8_lossy(&done.stderr);
    Err(Diagnostic::error(failure()).with_note(said.lines().take(8).collect::<Vec<_>>().join("\n")))
}

pub fn scratch_folder() -> Result<tempfile::TempDir> {
    let folder = crate::files::scratch_in(&std::env::temp_dir());
    folder.map_err(|error| Diagnostic::io("create a folder in", &std::env::temp_dir(), &error))
}

/// The prerequisites of the first rule of a dependency file.
pub fn prerequisites(rules: &[u8]) -> Vec<PathBuf> {
    let text = String::from_utf8_lossy(rules).replace("\\\r\n", " ").replace("\\\n", " ");
    let rule = text.lines().next().unwrap_or_default();
    let list = rule.split_once(": ").map_or("", |(_, list)| list);
    // No path holds a zero, so it can stand for a space that does not end one.
    let list = list.replace("\\ ", "\0").replace("\\#", "#").replace("$$", "$");
    list.split_ascii_whitespace().map(|path| path.replace('\0', " ").into()).collect()
}

fn object_of(invocation: &CompilerCall, source: &str) -> PathBuf {
    match invocation.values("-o").last() {
        Some(object) => object.into(),
        None => Path::new(Path::new(source).file_name().unwrap_or_default()).with_extension("o"),
    }
}

/// Whether the build asks for a dependency file of its own, in any spelling.
fn lists_dependencies(invocation: &CompilerCall) -> bool {
    let asks = |word: &String| word.split(',').any(|flag| flag == "-MD" || flag == "-MMD" || flag.starts_with("-MF"));
    invocation.flags().flatten().any(asks)
        || ["DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES"].iter().any(|name| invocation.variable(name).is_some())
}

/// The build's own dependency file, if its name is plain and it lists all the headers but the compiler's.
fn own_dependency_file(invocation: &CompilerCall, unit: &CompileCommand, object: &Path) -> Option<PathBuf> {
    let has_system_folders = unit.flags.iter().any(|flag| flag.starts_with("-isystem") || flag.starts_with("-idir"));
    let is_whole = invocation.has_flag(&["-MD"]) || invocation.has_flag(&["-MMD"]) && !has_system_folders;
    let is_plain = !invocation.flags().any(|group| group[0].starts_with("-Wp,-M"));
    let named = invocation.values("-MF").last().map(PathBuf::from);
    (is_whole && is_plain).then(|| named.unwrap_or_else(|| object.with_extension("d")))
}

/// Runs a command with `-c`, as given. Failing to record it is no failure of the build, so that is returned apart.
pub fn compile_and_record(invocation: &CompilerCall, words: &[String]) -> Result<(ExitStatus, Result<()>)> {
    let scratch = scratch_folder()?;
    let mut compile = command(words);
    // The compiler lists the headers as it goes, which spares preprocessing the file again.
    let (is_single, ours) = (invocation.operands() == 1, scratch.path().join("inputs.d"));
    if is_single && invocation.sources().next().is_some() && !lists_dependencies(invocation) {
        compile.args(["-MD", "-MF"]).arg(&ours);
    }
    let status = run(&mut compile)?;
    let mut wrappers = Wrappers::default();
    let record = |source: &str| {
        let object = object_of(invocation, source);
        if !status.success() || !object.is_file() {
            return Ok(());
        }
        let bytes = std::fs::read(&object).map_err(|error| Diagnostic::io("read", &object, &error))?;
        let unit = wrappers.unit(invocation, source);
        let listing = own_dependency_file(invocation, &unit, &object).filter(|_| is_single);
        ObjectCache::open()?.store(&bytes, &record_of(unit, listing.as_deref().unwrap_or(&ours))?)
    };
    Ok((status, invocation.sources().try_for_each(record)))
}

/// The unit's own compiler, which takes no include path from this process's environment.
pub fn compiler_of(unit: &CompileCommand) -> Command {
    let mut compiler = command(&unit.compiler);
    crate::front::PATH_VARIABLES.iter().for_each(|(variable, _)| _ = compiler.env_remove(variable));
    compiler.env_remove("DEPENDENCIES_OUTPUT").env_remove("SUNPRO_DEPENDENCIES").current_dir(&unit.directory);
    compiler
}

fn record_of(unit: CompileCommand, listing: &Path) -> Result<ObjectOrigin> {
    let listed = Some(listing).filter(|path| path.is_file()).and_then(|path| std::fs::read(path).ok());
    let inputs = match listed.map(|rules| prerequisites(&rules)).filter(|inputs| !inputs.is_empty()) {
        Some(inputs) => inputs,
        None => {
            let mut list = compiler_of(&unit);
            list.args(&unit.flags).args(["-w", "-M", "-x", "c"]).arg(&unit.file);
            let failure = || format!("cannot list the headers of {}", unit.file.display());
            prerequisites(&run_quietly(&mut list, failure)?.stdout)
        }
    };
    ObjectOrigin::new(unit, inputs)
}

/// Compiles one C file of a command that also links. Its record is `None` if the compiler fails.
pub fn compile_apart(
    invocation: &CompilerCall,
    source: &str,
    object: &Path,
    is_quiet: bool,
) -> Result<(ExitStatus, Option<ObjectOrigin>)> {
    let (listing, unit) = (object.with_extension("d"), Wrappers::default().unit(invocation, source));
    let is_clang = unit.compiler.as_deref().is_some_and(|compiler| is_clang(compiler, &unit.directory));
    // Under `-c` a wrapper leaves out its flags for linking, so if any of them shapes code, the wrapper is passed by.
    let is_alike = Wrappers::default().unit(&invocation.clone().with_flags(&["-c".into()]), source) == unit;
    let (compiler, flags) = match &unit.compiler {
        Some(compiler) if !is_alike => (compiler, unit.flags.clone()),
        _ => (&invocation.compiler, invocation.code_flags(is_clang)),
    };
    let mut compile = command(invocation.launchers.iter().chain([compiler]));
    compile.args(flags).args(["-MD", "-MF"]).arg(&listing).args(["-c", "-x", "c", source, "-o"]).arg(object);
    if is_quiet {
        compile.stderr(Stdio::null());
    }
    let status = run(&mut compile)?;
    Ok((status, status.success().then(|| record_of(unit, &listing).ok()).flatten()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_read_with_its_escapes() {
        let rules = b"a.o a.d: my\\ a.c \\\n ../h$$.h x\\#.h\n../h$$.h:\n";
        assert_eq!(prerequisites(rules), ["my a.c", "../h$.h", "x#.h"].map(PathBuf::from));
    }
}
