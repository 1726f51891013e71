//! Runs the user's compiler, and records how each object was made.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output, Stdio};

use super::cache::{Cache, Record};
use super::invocation::Invocation;
use crate::diagnostic::{Diagnostic, Result};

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

fn object_of(invocation: &Invocation, source: &str) -> PathBuf {
    match invocation.values("-o").last() {
        Some(object) => object.into(),
        None => Path::new(Path::new(source).file_name().unwrap_or_default()).with_extension("o"),
    }
}

/// The dependency file that the build itself asks for.
fn own_dependency_file(invocation: &Invocation, object: &Path) -> Option<PathBuf> {
    let passed_on =
        invocation.values("-Wp,-MD,").chain(invocation.values("-Wp,-MMD,")).filter_map(|rest| rest.split(',').next());
    let named = invocation.values("-MF").chain(passed_on).last().map(PathBuf::from);
    named.or_else(|| invocation.has_flag(&["-MD", "-MMD"]).then(|| object.with_extension("d")))
}

/// Runs a command with `-c`, as given. Failing to record it is no failure of the build, so that is returned apart.
pub fn compile_and_record(invocation: &Invocation, words: &[String]) -> Result<(ExitStatus, Result<()>)> {
    let scratch = scratch_folder()?;
    let mut compile = command(words);
    // The compiler lists the headers as it goes, which spares preprocessing the file again.
    let listing = match invocation.sources().collect::<Vec<_>>().as_slice() {
        [source] if invocation.operands() == 1 => own_dependency_file(invocation, &object_of(invocation, source))
            .or_else(|| {
                let listing = scratch.path().join("inputs.d");
                compile.args(["-MMD", "-MF"]).arg(&listing);
                Some(listing)
            }),
        _ => None,
    };
    let status = run(&mut compile)?;
    let record = |source: &str| {
        let object = object_of(invocation, source);
        if !status.success() || !object.is_file() {
            return Ok(());
        }
        let bytes = std::fs::read(&object).map_err(|error| Diagnostic::io("read", &object, &error))?;
        Cache::open()?.store(&bytes, &record_of(invocation, source, listing.as_deref())?)
    };
    Ok((status, invocation.sources().try_for_each(record)))
}

fn record_of(invocation: &Invocation, source: &str, listing: Option<&Path>) -> Result<Record> {
    let mut unit = invocation.unit(source);
    // The link may run without these variables.
    for (variable, flag) in [("CPATH", "-I"), ("C_INCLUDE_PATH", "-isystem")] {
        let list = std::env::var(variable).unwrap_or_default();
        let folders = list.split(':').filter(|_| !list.is_empty()).map(|it| if it.is_empty() { "." } else { it });
        unit.flags.extend(folders.flat_map(|folder| [flag, folder]).map(String::from));
    }
    let listed = listing.filter(|path| path.is_file()).and_then(|path| std::fs::read(path).ok());
    let inputs = match listed.map(|rules| prerequisites(&rules)).filter(|inputs| !inputs.is_empty()) {
        Some(inputs) => inputs,
        None => {
            let mut list = command([&invocation.compiler]);
            list.args(&unit.flags).args(["-MM", "-x", "c", source]);
            prerequisites(&run_quietly(&mut list, || format!("cannot list the headers of {source}"))?.stdout)
        }
    };
    Record::new(unit, inputs)
}

/// Compiles one C file of a command that also links. Its record is `None` if the compiler fails.
pub fn compile_apart(
    invocation: &Invocation,
    source: &str,
    object: &Path,
    is_quiet: bool,
) -> Result<(ExitStatus, Option<Record>)> {
    let listing = object.with_extension("d");
    let mut compile = command(invocation.launchers.iter().chain([&invocation.compiler]));
    compile
        .args(invocation.code_flags())
        .args(["-MMD", "-MF"])
        .arg(&listing)
        .args(["-c", "-x", "c", source, "-o"])
        .arg(object);
    if is_quiet {
        compile.stderr(Stdio::null());
    }
    let status = run(&mut compile)?;
    Ok((status, status.success().then(|| record_of(invocation, source, Some(&listing)).ok()).flatten()))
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
