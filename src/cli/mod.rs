//! Arguments and printing: the only module that writes to the terminal or decides the exit status.
//!
//! Each command is one file, with its `Arguments` and a `run` that takes them. Results go to standard output
//! through [`output::print`], and everything else to standard error.

mod analyze;
mod arguments;
mod capture;
mod cc;
mod check;
mod choices;
mod compare;
mod config;
mod decompose;
mod exhaustion;
mod generate;
mod guesses;
mod input;
mod matrix;
mod output;
mod patterns;
mod place;
mod plan;
mod producer;
mod ranks;
mod replay;
mod report;
mod rewrite;
mod simulate;
mod trace;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::diagnostic::{Diagnostic, Result};
use crate::{files, threads};

pub use exhaustion::Allocator;

/// Predicts who sends how much to whom in an MPI program in C, without running it. It also finds the program's errors,
/// places its ranks, and rewrites it so that messages overlap and circuits are set up ahead of use
#[derive(Parser)]
#[command(name = "mpiweave", version, after_help = OVERVIEW, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const OVERVIEW: &str = "\
Examples:
  mpiweave matrix main.c halo.c -Iinclude --ranks 64 -- 1000
  mpiweave check main.c halo.c -Iinclude --ranks 2..16 -- 1000
  mpiweave rewrite -p build --ranks 64
  make CC=\"mpiweave cc mpicc\"

Options may also stand in mpiweave.toml or in MPIWEAVE_FLAGS.
Exit status: 0 done; 1 check found an error, --check would change a file, compare found a change, or verify found
a mismatch or an unfinished run; 2 error.";

#[derive(Subcommand)]
enum Command {
    /// Show each send's peers and volume as formulas in the rank and the program's variables
    #[command(after_help = "Example:\n  mpiweave analyze main.c halo.c -Iinclude")]
    Analyze(analyze::Arguments),
    /// Predict the messages and bytes between each pair of ranks
    #[command(after_help = "Example:\n  mpiweave matrix main.c --ranks 64 --format csv -- 1000")]
    Matrix(matrix::Arguments),
    /// Find deadlocks, mismatches and other MPI errors at those rank counts, and exit with 1 if there are any
    #[command(after_help = "Examples:\n  mpiweave check main.c --ranks 2..16 -- 1000\n  \
                            mpiweave check -p build --ranks 2,3,64 --format sarif -o check.sarif")]
    Check(check::Arguments),
    /// Choose which ranks share a node, and write the launcher's file
    #[command(after_help = "Examples:\n  mpiweave place main.c --ranks 4096 --ranks-per-node 64\n  \
        mpiweave place -p build --ranks 4096 --ranks-per-node 64 --hosts hosts --format slurm -o slurm.hosts")]
    Place(place::Arguments),
    /// Say which pairs and source lines send otherwise in a new version, and exit with 1 if any do
    #[command(after_help = "Examples:\n  mpiweave compare old/build new/build --ranks 64\n  \
        mpiweave compare expected.csv build")]
    Compare(compare::Arguments),
    /// Cut the program into phases, and give each its circuits, slots and routes
    #[command(after_help = "Example:\n  mpiweave plan main.c --ranks 64 --network ocs,switches=4")]
    Plan(plan::Arguments),
    /// Rewrite the source for collectives, overlap and circuits, as a diff or in place
    #[command(after_help = "Examples:\n  mpiweave rewrite main.c halo.c --ranks 64 > weave.diff\n  \
        mpiweave rewrite -p build --passes overlap --explain\n  mpiweave rewrite -p build --interactive")]
    Rewrite(rewrite::Arguments),
    /// Estimate message delay on a cluster, or under each reconfiguration policy
    #[command(after_help = "Example:\n  mpiweave simulate main.c --ranks 64 --network ocs,setup=25ms")]
    Simulate(simulate::Arguments),
    /// Write one HTML file that says where the bytes go, what is unknown, and what to do next
    #[command(after_help = "Example:\n  mpiweave report main.c --ranks 64 -o report.html")]
    Report(report::Arguments),
    /// Find repeats, late senders and hand-written collectives in a trace
    #[command(after_help = "Example:\n  mpiweave patterns run.trace")]
    Patterns(patterns::Arguments),
    /// Compare the prediction with a trace of a real run
    #[command(after_help = "Example:\n  mpiweave verify main.c --trace run.trace -- 1000")]
    Verify(verify::Arguments),
    /// Predict the traffic of a sequential program under a data distribution
    #[command(after_help = "Example:\n  mpiweave decompose jacobi.c --format csv")]
    Decompose(decompose::Arguments),
    /// Record the MPI calls of a real run
    #[command(after_help = "Example:\n  mpiweave trace -o run.trace -- mpirun -n 8 ./solver 1000")]
    Trace(trace::Arguments),
    /// Run a build, and write its compile_commands.json
    #[command(after_help = "Example:\n  make clean && mpiweave capture -- make -j8")]
    Capture(capture::Arguments),
    /// Stand in for the compiler, and link a woven program with the sources left alone
    #[command(after_help = "Examples:\n  make CC=\"mpiweave cc --ranks 64 mpicc\"\n  \
        MPIWEAVE_FLAGS='--ranks 64' make CC=mpiweave-mpicc")]
    Cc(cc::Arguments),
    /// Print a file for a Makefile or a CMake project to include
    #[command(after_help = "Example:\n  mpiweave integration make > mpiweave.mk")]
    Integration { tool: generate::BuildTool },
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  mpiweave completions bash > ~/.local/share/bash-completion/completions/mpiweave"
    )]
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    #[command(after_help = "Example:\n  mpiweave man > ~/.local/share/man/man1/mpiweave.1")]
    Man,
}

/// How a command ended, if not with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandStatus {
    Done,
    /// `check` found an error, `--check` would change a file, `compare` found a change, or `verify` found a mismatch or an unfinished run.
    Differs,
    /// That of a program which the command ran for the user.
    Child(std::process::ExitStatus),
}

/// Runs the command that this process's arguments name, and gives its exit status.
pub fn run() -> ExitCode {
    keep_freed_memory();
    exhaustion::watch();
    files::survive_file_size_limit();
    end_at_a_panic();
    ExitCode::from(match threads::on_large_stack(dispatch) {
        Ok(CommandStatus::Done) => 0,
        Ok(CommandStatus::Differs) => 1,
        Ok(CommandStatus::Child(status)) => shell_status(status),
        Err(diagnostic) => {
            output::report(&diagnostic);
            2
        }
    })
}

/// A release build does not unwind, which shortens its compilation, so nothing else would clean up.
fn end_at_a_panic() {
    let describe = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        describe(panic);
        output::report(&Diagnostic::error("internal error: the message above is a bug in mpiweave"));
        files::discard_temporaries();
        std::process::exit(2);
    }));
}

/// With many ranks each value is megabytes, and glibc would map and unmap every one of them.
fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in
        [(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 1 << 30), (libc::M_TOP_PAD, 64 << 20)]
    {
        // SAFETY: it only sets a parameter of the allocator.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// The number that a shell would put in `$?`.
fn shell_status(status: std::process::ExitStatus) -> u8 {
    use std::os::unix::process::ExitStatusExt;
    status.code().or(status.signal().map(|signal| 128 + signal)).map_or(2, |code| code as u8)
}

fn dispatch() -> Result<CommandStatus> {
    let mut definition = Cli::command();
    let words = arguments::expand(&mut definition, std::env::args_os().collect())?;
    let cli = Cli::from_arg_matches(&definition.get_matches_from(words)).unwrap_or_else(|error| error.exit());
    threads::start_pool().map_err(|error| Diagnostic::error(format!("cannot start threads: {error}")))?;
    match cli.command {
        Command::Analyze(arguments) => analyze::run(arguments),
        Command::Matrix(arguments) => matrix::run(arguments),
        Command::Check(arguments) => check::run(arguments),
        Command::Place(arguments) => place::run(arguments),
        Command::Compare(arguments) => compare::run(arguments),
        Command::Plan(arguments) => plan::run(arguments),
        Command::Rewrite(arguments) => rewrite::run(arguments),
        Command::Simulate(arguments) => simulate::run(arguments),
        Command::Report(arguments) => report::run(arguments),
        Command::Patterns(arguments) => patterns::run(arguments),
        Command::Verify(arguments) => verify::run(arguments),
        Command::Decompose(arguments) => decompose::run(arguments),
        Command::Trace(arguments) => trace::run(arguments),
        Command::Capture(arguments) => capture::run(arguments),
        Command::Cc(arguments) => cc::run(arguments),
        Command::Integration { tool } => generate::integration(tool),
        Command::Completions { shell } => generate::completions(shell, Cli::command()),
        Command::Man => generate::man(Cli::command()),
    }
}
