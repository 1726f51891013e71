//! Runs the compiler of a translation unit.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::diagnostic::{Diagnostic, Result};
use crate::front::flags::{groups, shapes_code};
use crate::front::{self, CompileCommand, Loaded};
use crate::ir::Span;

/// The start of a compiler's complaint tells the cause.
const MOST_QUOTED_LINES: usize = 12;

/// Flags that bear on code that is already preprocessed.
const CODE_FLAGS: [&str; 8] = ["-O", "-f", "-m", "-std=", "--std=", "-ansi", "-pthread", "--target="];
const LINK_FLAGS: [&str; 7] = ["-l", "-L", "-Wl,", "-pthread", "-fopenmp", "-fsanitize", "-m"];

pub struct HostCompiler<'a>(&'a CompileCommand);

impl<'a> HostCompiler<'a> {
    pub fn of(loaded: &'a Loaded, span: Span) -> Result<HostCompiler<'a>> {
        let unbuilt = || Diagnostic::error("this is in none of the program's files").at(loaded.position(span));
        loaded.command(span).map(HostCompiler).ok_or_else(unbuilt)
    }

    fn flags(&self, prefixes: &'a [&str]) -> impl Iterator<Item = &'a String> {
        groups(&self.0.flags).filter(|group| prefixes.iter().any(|prefix| group[0].starts_with(prefix))).flatten()
    }

    /// Returns what the compiler prints.
    fn run(&self, task: &str, arguments: impl FnOnce(&mut Command) -> &mut Command) -> Result<Vec<u8>> {
        let program = front::Compiler::find(self.0)?.path;
        let mut command = Command::new(&program);
        command.current_dir(Path::new(".").join(&self.0.directory));
        let done = arguments(command.arg("-w")).output().map_err(|error| Diagnostic::io("run", &program, &error))?;
        if done.status.success() {
            return Ok(done.stdout);
        }
        let said = String::from_utf8_lossy(&done.stderr);
        let said: Vec<String> =
            said.lines().take(MOST_QUOTED_LINES).map(|line| line.chars().take(200).collect()).collect();
        Err(Diagnostic::error(format!("{} cannot {task}", program.display())).with_note(said.join("\n")))
    }

    /// Expands text that defines all its macros itself.
    pub fn preprocess(&self, text: &[u8]) -> Result<String> {
        let stored =
            tempfile::tempfile().and_then(|mut file| file.write_all(text).and_then(|()| file.rewind()).map(|()| file));
        let file = stored.map_err(|error| Diagnostic::io("write in", &std::env::temp_dir(), &error))?;
        let output = self.run("expand the macros in the directives", |command| {
            command.args(["-E", "-P", "-undef", "-x", "c", "-"]).stdin(file)
        })?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    /// Returns the object file. It is optimised, unless the unit's flags say otherwise.
    pub fn compile(&self, preprocessed: &Path) -> Result<PathBuf> {
        let object = preprocessed.with_extension("o");
        let flags = self.flags(&CODE_FLAGS).filter(|flag| shapes_code(flag));
        self.run("compile the instrumented copy", |command| {
            command.arg("-O2").args(flags).arg("-c").arg(preprocessed).arg("-o").arg(&object)
        })?;
        Ok(object)
    }

    pub fn link(&self, source: &Path, objects: &[PathBuf], program: &Path) -> Result<()> {
        let linked = self.run("link the instrumented copy", |command| {
            command
                .args(["-O2", "-std=gnu11", "-o"])
                .arg(program)
                .arg(source)
                .args(objects)
                .args(self.flags(&LINK_FLAGS))
                .arg("-lm")
        });
        linked
            .map(drop)
            .map_err(|error| error.with_note("name every C file of the program, and its libraries with -l and -L"))
    }
}
