//! Which compiler preprocesses a unit, with which of its flags, and running it under limits.

use std::io::{self, Read, Seek};

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::diagnostic::{Diagnostic, Result};
use crate::files::find_program;
use crate::front::limits::{COMPILER_BYTES, COMPILER_SECONDS, PREPROCESSED_BYTES, PREPROCESSOR_SECONDS};
use crate::front::{CompileCommand, flags};

/// Flags that bear on the preprocessed text, by their first letters. Warnings, debugging and linking do not.
const KEPT: [&str; 17] = [
    "-D",
    "-U",
    "-I",
    "-i",
    "-A",
    "-O",
    "-f",
    "-m",
    "-std=",
    "--std=",
    "-ansi",
    "-pthread",
    "-nostdinc",
    "-trigraphs",
    "--sysroot",
    "-target",
    "--target=",
];

/// Those among them that would change the form of the output, write files or load code.
const DROPPED: [&str; 17] = [
    "-fdirectives-only",
    "-fpreprocessed",
    "-fdebug-cpp",
    "-fpch-",
    "-fworking-directory",
    "-fuse-line-directives",
    "-frewrite-",
    "-fdiagnostics-",
    "-fcolor-",
    "-fmessage-length",
    "-fdump-",
    "-ftime-",
    "-fplugin",
    "-fsyntax-only",
    "-fopt-info",
    "-include-pch",
    "-mllvm",
];

/// They keep the C library's calls as the source writes them, not as its inline and checking versions.
const PLAIN_LIBRARY: [&str; 3] = ["-U_FORTIFY_SOURCE", "-D__NO_INLINE__=1", "-D__NO_CTYPE=1"];

/// So much of the compiler's complaints is read.
const MESSAGE_BYTES: u64 = 1 << 20;

/// The flags that change how types are laid out, which no macro tells.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub short_enums: bool,
    pub packs_structs: bool,
    pub pack_limit: Option<u64>,
    /// A struct with a tag or typedef name may be an anonymous member.
    pub names_anonymous_members: bool,
}

impl Options {
    pub fn new(flags: &[String]) -> Options {
        let is_on = |name: &str| {
            let setting = |flag: &String| {
                flag.strip_prefix("-f").map(|rest| (rest.trim_start_matches("no-") == name, rest == name))
            };
            flags.iter().rev().filter_map(setting).find(|(is_named, _)| *is_named).is_some_and(|(_, is_on)| is_on)
        };
        let pack_limit = flags.iter().rev().find_map(|flag| flag.strip_prefix("-fpack-struct=")?.parse::<u64>().ok());
        Options {
            short_enums: is_on("short-enums"),
            packs_structs: is_on("pack-struct"),
            pack_limit: pack_limit.filter(|bytes| bytes.is_power_of_two()),
            names_anonymous_members: is_on("ms-extensions") || is_on("plan9-extensions"),
        }
    }
}

/// The flags to give the preprocessor.
pub fn relevant_flags(all: &[String]) -> Vec<String> {
    let unwrap = |word: &String| match word.strip_prefix("-Wp,") {
        Some(wrapped) => wrapped.split(',').map(str::to_owned).collect(),
        None if word == "-Xpreprocessor" => Vec::new(),
        None => vec![word.clone()],
    };
    let words: Vec<String> = all.iter().flat_map(unwrap).collect();
    let starts_with_any = |flag: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| flag.starts_with(prefix));
    let kept = flags::groups(&words).filter(|group| {
        flags::shapes_code(&group[0]) && starts_with_any(&group[0], &KEPT) && !starts_with_any(&group[0], &DROPPED)
    });
    kept.flatten().cloned().chain(PLAIN_LIBRARY.map(str::to_owned)).collect()
}

pub struct Compiler {
    pub path: PathBuf,
    /// Whether it stands in for the compiler that the build names.
    pub is_substitute: bool,
}

pub struct Output {
    pub succeeded: bool,
    pub text: Vec<u8>,
    pub messages: String,
}

/// An MPI wrapper would bring its own `mpi.h`, and our own would call us again.
fn is_wrapper(name: &str) -> bool {
    let name = name.rsplit('/').next().unwrap_or(name);
    name.starts_with("mpi") || name.contains("mpicc")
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
        if let Some(path) =
            named.filter(|name| !is_wrapper(name)).and_then(|name| find_program(name, &command.directory))
        {
            return Ok(Compiler { path, is_substitute: false });
        }
        let find = |name: &str| find_program(name, Path::new(""));
        let path = match from_environment() {
            Some(name) => find(&name).ok_or_else(|| {
                Diagnostic::error(format!("cannot find the C compiler `{name}`")).with_note("the variable CC names it")
            })?,
            None => ["cc", "gcc", "clang"].into_iter().find_map(find).ok_or_else(|| {
                Diagnostic::error("no C compiler was found, and one is needed to preprocess the source")
                    .with_note("install gcc or clang, or name a compiler in the variable CC")
            })?,
        };
        Ok(Compiler { path, is_substitute: named.is_some() })
    }

    pub fn run(&self, directory: &Path, arguments: &[std::ffi::OsString]) -> Result<Output> {
        self.try_run(directory, arguments).map_err(|error| Diagnostic::io("run the C compiler", &self.path, &error))
    }

    /// Reads one byte past the limit of the output, so that the caller sees it exceeded.
    fn try_run(&self, directory: &Path, arguments: &[std::ffi::OsString]) -> io::Result<Output> {
        let mut complaints = tempfile::tempfile()?;
        let seconds = if arguments.iter().any(|it| it == "-E") { PREPROCESSOR_SECONDS } else { COMPILER_SECONDS };
        // Setting the limits ourselves would take a fork, whose cost grows with our own memory.
        let limited =
            format!("{{ ulimit -v {}; ulimit -t {seconds}; }} 2>/dev/null; exec \"$@\"", COMPILER_BYTES >> 10);
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &limited, "sh"]).arg(&self.path).args(arguments).current_dir(directory).env("LC_ALL", "C");
        command.env_remove("DEPENDENCIES_OUTPUT").env_remove("SUNPRO_DEPENDENCIES");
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
        Ok(Output { succeeded: status.success(), text, messages: String::from_utf8_lossy(&messages).into_owned() })
    }
}
