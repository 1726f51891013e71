//! One run of the compiler on one unit, against our `mpi.h` and through the overlay.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use super::compiler::{Compiler, Output, relevant_flags};
use super::complaint::unknown_flag;
use super::mirror::Mirror;
use crate::diagnostic::{Diagnostic, Result};
use crate::files::{folder_of, real_path};
use crate::front::{CompileCommand, Input, flags};

/// Stands for the folder of our headers in line markers and messages.
const OWN_FOLDER: &str = "<mpiweave>";

/// The headers that an MPI installs beside `mpi.h`, and the other names that distributions give to that.
const COMPANION_HEADERS: [&str; 5] = ["mpi-ext.h", "mpio.h", "mpi/mpi.h", "openmpi/mpi.h", "mpich/mpi.h"];

/// How much of the file system the compiler sees through the mirror.
pub enum Reach<'a> {
    /// The folders of the unit, of its include path and of the overlay.
    Near,
    /// Also those of these files, and every folder above any of them.
    Thorough(&'a [PathBuf]),
}

pub struct Job<'a> {
    input: &'a Input,
    command: &'a CompileCommand,
    compiler: Compiler,
    flags: Vec<String>,
    /// Absolute.
    directory: PathBuf,
    scratch: TempDir,
    runs: u32,
    /// The mirror of the latest run, with the image of `directory`.
    mirror: Option<(Mirror, PathBuf)>,
    /// The flags that the compiler did not know.
    pub dropped_flags: Vec<String>,
}

fn replaced(text: Vec<u8>, from: &Path, to: &str) -> Vec<u8> {
    let from = from.as_os_str().as_bytes();
    let mut pieces = memchr::memmem::find_iter(&text, from).peekable();
    if pieces.peek().is_none() {
        return text;
    }
    let (mut result, mut copied) = (Vec::with_capacity(text.len()), 0);
    for start in pieces {
        result.extend_from_slice(&text[copied..start]);
        result.extend_from_slice(to.as_bytes());
        copied = start + from.len();
    }
    result.extend_from_slice(&text[copied..]);
    result
}

impl<'a> Job<'a> {
    pub fn new(input: &'a Input, command: &'a CompileCommand) -> Result<Job<'a>> {
        let compiler = Compiler::find(command)?;
        let directory = std::path::absolute(command.directory.join("."))
            .and_then(|directory| fs::metadata(&directory).map(|_| directory))
            .map_err(|error| Diagnostic::io("enter the build's folder", &command.directory, &error))?;
        let prepare = || -> io::Result<TempDir> {
            let scratch = crate::files::scratch_in(&real_path(&std::env::temp_dir()))?;
            let headers = scratch.path().join("include");
            fs::create_dir(&headers)?;
            fs::write(headers.join("mpi.h"), crate::mpi::header(input.vendor))?;
            for path in COMPANION_HEADERS.map(|name| headers.join(name)) {
                fs::create_dir_all(folder_of(&path))?;
                fs::write(path, "#include <mpi.h>\n")?;
            }
            Ok(scratch)
        };
        let scratch = prepare().map_err(|error| Diagnostic::io("write in", &std::env::temp_dir(), &error))?;
        let mut flags = relevant_flags(&command.flags);
        flags.extend(input.cache.adds_pthread().then(|| "-pthread".to_owned()));
        Ok(Job {
            input,
            command,
            compiler,
            flags,
            directory,
            scratch,
            runs: 0,
            mirror: None,
            dropped_flags: Vec::new(),
        })
    }

    /// Runs the compiler with `stage`'s flags. Paths in what it gives are as if it had run on the real files.
    pub fn run(&mut self, stage: &[&str], reach: Reach) -> Result<Output> {
        if !self.input.overlay.is_empty() {
            let mirror =
                self.build_mirror(reach).map_err(|error| Diagnostic::io("write in", self.scratch.path(), &error))?;
            self.mirror = Some(mirror);
        }
        let headers = self.scratch.path().join("include");
        loop {
            let directory = self.mirror.as_ref().map_or(&self.directory, |(_, image)| image);
            let output = self.compiler.run(directory, &self.arguments(stage, &headers))?;
            let unknown = unknown_flag(&output.messages).filter(|_| !output.succeeded && self.compiler.is_substitute);
            if let Some(index) = unknown.and_then(|unknown| self.flags.iter().position(|flag| flag == unknown)) {
                self.dropped_flags.push(self.flags.remove(index));
                continue;
            }
            let restore = |text: Vec<u8>| {
                let text = replaced(text, &headers, OWN_FOLDER);
                self.mirror.iter().fold(text, |text, (mirror, _)| replaced(text, mirror.root(), ""))
            };
            let messages = String::from_utf8_lossy(&restore(output.messages.into_bytes())).into_owned();
            return Ok(Output { succeeded: output.succeeded, text: restore(output.text), messages });
        }
    }

    fn arguments(&self, stage: &[&str], headers: &Path) -> Vec<OsString> {
        let seen = |path: &Path| match &self.mirror {
            Some((mirror, _)) if path.is_absolute() && mirror.image(path).exists() => mirror.image(path),
            _ => path.to_path_buf(),
        };
        let flags = flags::map_paths(&self.flags, |flag, path| match self.is_mirrored(flag, Path::new(path)) {
            true => seen(Path::new(path)).to_string_lossy().into_owned(),
            false => path.to_owned(),
        });
        let is_like_a_flag = self.command.file.as_os_str().as_bytes().starts_with(b"-");
        let file = if is_like_a_flag { Path::new(".").join(&self.command.file) } else { seen(&self.command.file) };
        let mut arguments: Vec<OsString> = vec!["-I".into(), headers.into()];
        arguments.extend(flags.into_iter().map(OsString::from));
        arguments.extend(stage.iter().chain(&["-w", "-x", "c"]).map(OsString::from));
        arguments.push(file.into());
        arguments
    }

    /// An absolute folder of system headers may be large, and is left real unless the overlay reaches into it.
    fn is_mirrored(&self, flag: &str, path: &Path) -> bool {
        let holds_overlay = || {
            let folder = real_path(path);
            self.input.overlay.keys().any(|file| real_path(folder_of(file)).starts_with(&folder))
        };
        path.is_relative()
            || matches!(flag, "-iquote" | "-include" | "-imacros")
            || flag == "-I" && !path.starts_with("/usr")
            || holds_overlay()
    }

    fn build_mirror(&mut self, reach: Reach) -> io::Result<(Mirror, PathBuf)> {
        self.runs += 1;
        let root = self.scratch.path().join(format!("root{}", self.runs));
        let mut mirror = Mirror::new(root, matches!(reach, Reach::Thorough(_)))?;
        let mut folders = vec![folder_of(&self.directory.join(&self.command.file)).to_path_buf()];
        flags::map_paths(&self.flags, |flag, path| {
            let absolute = self.directory.join(path);
            if self.is_mirrored(flag, Path::new(path)) {
                folders.push(if matches!(flag, "-include" | "-imacros") {
                    folder_of(&absolute).into()
                } else {
                    absolute
                });
            }
            String::new()
        });
        if let Reach::Thorough(files) = reach {
            folders.extend(files.iter().filter_map(|file| std::path::absolute(folder_of(file)).ok()));
        }
        for folder in folders.iter().filter(|folder| folder.is_dir()) {
            mirror.open(folder)?;
        }
        let image = mirror.open(&self.directory)?;
        let mut written = rustc_hash::FxHashSet::default();
        for (file, text) in &self.input.overlay {
            // A link and its target are one file.
            for name in [std::path::absolute(file)?, real_path(file)] {
                if written.insert(real_path(folder_of(&name)).join(name.file_name().unwrap_or_default())) {
                    mirror.replace(&name, text)?;
                }
            }
        }
        Ok((mirror, image))
    }

    /// Whether the compiler, reading a file under this name, met the overlay's text and not the disk's.
    pub fn saw_overlay(&self, name: &Path) -> bool {
        self.mirror.as_ref().is_some_and(|(mirror, image)| {
            let read = if name.is_absolute() { mirror.image(name) } else { image.join(name) };
            fs::canonicalize(read).is_ok_and(|real| real.starts_with(mirror.root()))
        })
    }
}
