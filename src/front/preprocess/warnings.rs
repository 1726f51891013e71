//! Whether edited text still builds where the unit makes errors of warnings.

use super::complaint;
use super::job::{MirrorReach, PreprocessorJob};
use crate::diagnostic::Result;
use crate::front::flags::{self, CompilerFamily, Flag, FlagClass};
use crate::front::{CompileCommand, Input};

fn warning_flags(command: &CompileCommand) -> Vec<Flag> {
    let mut flags = flags::classified(&command.flags, false);
    flags.retain(|flag| {
        let sets_warning =
            flag.name.starts_with("-W") && !flag.name.contains(',') || flag.name.starts_with("-pedantic");
        flag.class == FlagClass::Silent && (flag.name == "-w" || sets_warning && flag.name != "-Wfatal-errors")
    });
    flags
}

/// The compiler's messages, if the unit does not build.
fn complaints(input: &Input, command: &CompileCommand) -> Result<String> {
    let mut job = PreprocessorJob::new(input, command)?;
    job.is_as_built = true;
    job.flags.given.extend(warning_flags(command));
    // Some warnings come only from the optimiser, so it takes more than a check of the syntax.
    let mut stage = vec!["-S", "-o", "/dev/null"];
    if job.compiler.family() == Some(CompilerFamily::Clang) {
        stage.extend(["-Wno-unknown-warning-option", "-Qunused-arguments", "-ferror-limit=0"]);
    }
    let mut output = job.run(&stage, MirrorReach::Near)?;
    if output.messages.contains(": fatal error: ") {
        output = job.run(&stage, MirrorReach::Thorough(&[]))?;
    }
    Ok(if output.succeeded { String::new() } else { output.messages })
}

/// Compiles a unit as its build does, with the real `mpi.h`, and gives the first error that it has only when `edited`.
pub fn check_warnings(original: &Input, edited: &Input, command: &CompileCommand) -> Result<()> {
    let names: Vec<String> = warning_flags(command).into_iter().map(|flag| flag.name).collect();
    let by_flag = names.iter().any(|name| name.starts_with("-Werror") || name == "-pedantic-errors");
    let by_pragma = original.cache.unit(command, original.vendor).is_some_and(|unit| {
        let mut pragmas = unit.tokens.pragmas.iter().map(|pragma| pragma.words());
        pragmas.any(|words| matches!(words[..], [_, "diagnostic", "error" | "fatal", ..]))
    });
    if !edited.minds_warnings || !(by_flag || by_pragma) || names.iter().any(|name| name == "-w") {
        return Ok(());
    }
    let after = complaints(edited, command)?;
    if after.is_empty() {
        return Ok(());
    }
    let before = complaints(original, command)?;
    let mut old: Vec<&str> = before.lines().filter_map(complaint::error_in).map(|(_, text)| text).collect();
    let is_new = |line: &&str| {
        complaint::error_in(line).is_some_and(|(_, text)| {
            old.iter().position(|&earlier| earlier == text).map(|index| old.swap_remove(index)).is_none()
        })
    };
    after.lines().find(is_new).map_or(Ok(()), |line| Err(complaint::first_error(line, command)))
}
