//! `mpiweave cc`: stands in for the compiler, and weaves at the link.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::input::{Harmless, RunArguments, parse_vendor};
use super::rewrite::{Passes, show};
use super::{CommandStatus, output};
use crate::build::compile::{self, command};
use crate::build::invocation::{CompilerCall, CompilerStage};
use crate::build::stopwatch::{Spent, Stopwatch};
use crate::build::weave::{LinkCommand, LinkOutcome};
use crate::diagnostic::{Diagnostic, Result, Severity};
use crate::files::{real_path, write_whole};
use crate::mpi::Vendor;
use crate::rewrite::Draft;

#[derive(clap::Args)]
pub struct Arguments {
    /// The compiler, and its arguments
    #[arg(value_name = "COMPILER ARGS", required = true, trailing_var_arg = true)]
    compiler: Vec<OsString>,

    /// Fail where weaving is impossible, instead of building the original
    #[arg(long)]
    strict: bool,

    /// Print the seconds that each part of the command takes
    #[arg(long)]
    timings: bool,

    /// The MPI whose constants and handle sizes apply [default: the compiler's]
    #[arg(long, value_name = "openmpi|mpich", value_parser = parse_vendor)]
    mpi: Option<Vendor>,

    #[command(flatten)]
    harmless: Harmless,

    #[command(flatten)]
    run: RunArguments,

    #[command(flatten)]
    passes: Passes,
}

pub fn run(arguments: Arguments) -> Result<CommandStatus> {
    let as_given = || compile::run(&mut command(&arguments.compiler)).map(CommandStatus::Child);
    let words: Option<Vec<String>> = arguments.compiler.iter().map(|word| word.to_str().map(String::from)).collect();
    let here = real_path(Path::new("."));
    // The compiler's own message about a command that makes no sense is the better one.
    let Some((invocation, words)) = words.and_then(|words| Some((CompilerCall::parse(&here, &words).ok()?, words)))
    else {
        return as_given();
    };
    let start = Stopwatch::start();
    match invocation.stage() {
        // libtool's own objects are not the compiler's. As its compiler, this command is understood.
        _ if invocation.is_libtool => as_given(),
        CompilerStage::Query => as_given(),
        CompilerStage::Compile => {
            let (status, recorded) = compile::compile_and_record(&invocation, &words)?;
            arguments.print_timings(
                &invocation.sources().collect::<Vec<_>>().join(" "),
                &[("compile".into(), start.spent())],
            );
            recorded.or_else(|reason| arguments.give_up("the compile is not recorded", reason))?;
            Ok(CommandStatus::Child(status))
        }
        CompilerStage::Link => link(
            &arguments,
            LinkCommand {
                invocation: &invocation,
                words: &words,
                vendor: arguments.mpi,
                harmless: &arguments.harmless.words,
                show_diff,
                timings: Vec::new(),
                printed: None,
            },
        ),
    }
}

fn link(arguments: &Arguments, mut link: LinkCommand) -> Result<CommandStatus> {
    let linked = link.run(|input| {
        let planned = arguments.run.options(arguments.run.count()?.unwrap_or(1), input.vendor)?;
        arguments.passes.job(input, &arguments.run, planned)
    })?;
    if let Some(printed) = &link.printed {
        output::print(|out| out.write_all(&printed.stdout))?;
        String::from_utf8_lossy(&printed.stderr).lines().for_each(output::say);
    }
    let program = link.output();
    arguments.print_timings(&program.to_string_lossy(), &link.timings);
    let mut diff = OsString::from(&program);
    diff.push(".mpiweave.diff");
    let diff = PathBuf::from(diff);
    // A diff from an earlier link would describe another binary.
    _ = std::fs::remove_file(&diff);
    match linked {
        LinkOutcome::Original(status) => return Ok(CommandStatus::Child(status)),
        LinkOutcome::Woven(memo) => {
            output::report_all(&memo.warnings);
            if program.is_file() {
                write_whole(&diff, |out| out.write_all(&memo.diff))?;
            }
        }
        LinkOutcome::Impossible(reason) => {
            // Otherwise the next `make` would take the original for done.
            if arguments.strict && program.is_file() {
                std::fs::remove_file(&program).map_err(|error| Diagnostic::io("delete", &program, &error))?;
            }
            arguments.give_up(&format!("{} is not woven", program.display()), reason)?;
        }
    }
    Ok(CommandStatus::Done)
}

fn show_diff(draft: &Draft) -> Vec<u8> {
    let base = show::base(draft, &real_path(Path::new(".")));
    let mut text = format!("Woven by mpiweave. Paths are relative to {}\n", base.display()).into_bytes();
    // Writing to memory cannot fail.
    _ = show::diff(&mut text, draft, &base, false);
    text
}

impl Arguments {
    fn give_up(&self, outcome: &str, reason: Diagnostic) -> Result<()> {
        let reason = Diagnostic { message: format!("mpiweave: {outcome}: {}", reason.message), ..reason };
        if self.strict {
            return Err(reason);
        }
        output::report(
            &Diagnostic { severity: Severity::Warning, ..reason }
                .with_note("the original is built; --strict makes this an error"),
        );
        Ok(())
    }

    fn print_timings(&self, subject: &str, parts: &[(String, Spent)]) {
        for (part, time) in parts.iter().filter(|_| self.timings) {
            output::say(format!("mpiweave: {time}: {part}: {subject}"));
        }
    }
}
