//! Which compiler preprocesses a unit, and running it under limits.

use std::ffi::OsStr;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::diagnostic::{Diagnostic, Result};
use crate::files::{find_program, real_path};
use crate::front::CompileCommand;
use crate::front::flags::CompilerFamily;
use crate::front::limits::{COMPILER_BYTES, COMPILER_SECONDS, PREPROCESSED_BYTES, PREPROCESSOR_SECONDS};

/// So much of the compiler's complaints is read.
const MESSAGE_BYTES: u64 = 1 << 20;

/// The variables that add to the include path, each with the flag that does the same. A [`CompileCommand`] holds
/// them as flags, so they are not inherited.
pub const PATH_VARIABLES: [(&str, &str); 2] = [("CPATH", "-I"), ("C_INCLUDE_PATH", "-isystem")];

/// Compilers other than gcc and clang, by the ends of their names and of their MPI wrappers' names.
const OTHER_COMPILERS: [&str; 9] = ["icc", "icx", "nvc", "pgcc", "craycc", "xlc", "xlc_r", "fcc", "fccpx"];

pub struct Compiler {
    pub path: PathBuf,
    /// Whether it stands in for the compiler that the build names.
    pub is_substitute: bool,
}

pub struct CompilerOutput {
    pub succeeded: bool,
    pub text: Vec<u8>,
    pub messages: String,
}

fn file_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

pub fn is_wrapper(program: &str) -> bool {
    file_name(program).starts_with("mpi") || file_name(program).contains("mpicc")
}

/// The family that a compiler's name gives away. `cc` and `mpicc` give none.
pub fn family_of(program: &str) -> Option<CompilerFamily> {
    let name = file_name(program);
    let name = name.strip_prefix("mpi").unwrap_or(name);
    let parts = || name.split(['-', '.']);
    match () {
        () if parts().any(|part| OTHER_COMPILERS.contains(&part)) => Some(CompilerFamily::Other),
        () if name.contains("clang") => Some(CompilerFamily::Clang),
        () => name.contains("gcc").then_some(CompilerFamily::Gcc),
    }
}

/// The compiler in `$CC`, past any launcher such as `ccache`.
fn from_environment() -> Option<String> {
    let words = shlex::split(&std::env::var("CC").ok()?)?;
    let programs = words.iter().take_while(|word| !word.starts_with('-'));
    programs.last().filter(|_| !words.iter().any(|word| is_wrapper(word))).cloned()
}

impl Compiler {
    pub fn find(command: &CompileCommand) -> Result<Compiler> {
        let named = command.compiler.as_deref();
        if let Some(path) = named.and_then(|name| find_program(name, &command.directory)) {
            return Ok(Compiler { path, is_substitute: false });
        }
        let find = |name: &str| find_program(name, Path::new(""));
        let kin = match named.and_then(family_of) {
            Some(CompilerFamily::Gcc) => find("gcc"),
            Some(CompilerFamily::Clang) => find("clang"),
            _ => None,
        };
        let path = match (kin, from_environment()) {
            (Some(path), _) => path,
            (None, Some(name)) => find(&name).ok_or_else(|| {
                Diagnostic::error(format!("cannot find the C compiler `{name}`")).with_note("the variable CC names it")
            })?,
            (None, None) => ["cc", "gcc", "clang"].into_iter().find_map(find).ok_or_else(|| {
                Diagnostic::error("no C compiler was found, and one is needed to preprocess the source")
                    .with_note("install gcc or clang, or name a compiler in the variable CC")
            })?,
        };
        Ok(Compiler { path, is_substitute: named.is_some() })
    }

    /// By its own name, or by that of the file that it links to.
    pub fn family(&self) -> Option<CompilerFamily> {
        family_of(&self.path.to_string_lossy()).or_else(|| family_of(&real_path(&self.path).to_string_lossy()))
    }

    pub fn is_script(&self) -> bool {
        let mut start = [0; 2];
        std::fs::File::open(&self.path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
    }

    pub fn run<S: AsRef<OsStr>>(&self, directory: &Path, arguments: &[S]) -> Result<CompilerOutput> {
        let arguments: Vec<&OsStr> = arguments.iter().map(AsRef::as_ref).collect();
        self.try_run(directory, &arguments).map_err(|error| Diagnostic::io("run the C compiler", &self.path, &error))
    }

    /// Reads one byte past the limit of the output, so that the caller sees it exceeded.
    fn try_run(&self, directory: &Path, arguments: &[&OsStr]) -> io::Result<CompilerOutput> {
        let mut complaints = tempfile::tempfile()?;
        let seconds = if arguments.iter().any(|&it| it == "-E") { PREPROCESSOR_SECONDS } else { COMPILER_SECONDS };
        // Setting the limits ourselves would take a fork, whose cost grows with our own memory.
        let limited =
            format!("{{ ulimit -v {}; ulimit -t {seconds}; }} 2>/dev/null; exec \"$@\"", COMPILER_BYTES >> 10);
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &limited, "sh"]).arg(&self.path).args(arguments).current_dir(directory).env("LC_ALL", "C");
        command.env_remove("DEPENDENCIES_OUTPUT").env_remove("SUNPRO_DEPENDENCIES");
        PATH_VARIABLES.iter().for_each(|(variable, _)| _ = command.env_remove(variable));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(complaints.try_clone()?);
        let mut child = command.spawn()?;
        let mut text = Vec::with_capacity(1 << 18);
        // The pipe is closed before the wait, which ends a compiler that has more to write.
        let read = child.stdout.take().map_or(Ok(0), |pipe| pipe.take(PREPROCESSED_BYTES + 1).read_to_end(&mut text));
        let status = child.wait()?;
        read?;
        let mut messages = Vec::new();
        complaints.rewind()?;
        complaints.take(MESSAGE_BYTES).read_to_end(&mut messages)?;
        Ok(CompilerOutput {
            succeeded: status.success(),
            text,
            messages: String::from_utf8_lossy(&messages).into_owned(),
        })
    }
}
