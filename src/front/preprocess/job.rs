//! One run of the compiler on one unit, against our `mpi.h` and through the overlay.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use super::compiler::{Compiler, CompilerOutput};
use super::fitting::Fitted;
use super::mirror::Mirror;
use crate::diagnostic::{Diagnostic, Result};
use crate::files::{folder_of, real_path};
use crate::front::{CompileCommand, Input, flags};
use crate::mpi::{Installed, Vendor};

/// Stands for the folder of our headers in line markers and messages.
const OWN_FOLDER: &str = "<mpiweave>";

/// The other names that vendors and distributions give to `mpi.h`.
const OTHER_NAMES: [&str; 4] = ["mpio.h", "mpi/mpi.h", "openmpi/mpi.h", "mpich/mpi.h"];

/// Open MPI's extensions.
const EXTENSIONS: &str = "mpi-ext.h";

/// They keep the C library's calls as the source writes them, not as its inline and checking versions. Each flag
/// follows the macros whose values it changes: the macro `isdigit` gives another number than the compiler's builtin.
const PLAIN_LIBRARY: [(&[&str], &str); 3] = [
    (&["_FORTIFY_SOURCE"], "-Wp,-U_FORTIFY_SOURCE"),
    (&["__NO_INLINE__"], "-D__NO_INLINE__=1"),
    (&["__NO_CTYPE", "isdigit"], "-D__NO_CTYPE=1"),
];

/// How much of the file system the compiler sees through the mirror.
pub enum MirrorReach<'a> {
    /// The folders of the unit, of its include path and of the overlay.
    Near,
    /// Also those of these files, and every folder above any of them.
    Thorough(&'a [PathBuf]),
}

pub struct PreprocessorJob<'a> {
    input: &'a Input,
    command: &'a CompileCommand,
    pub compiler: Compiler,
    pub flags: Fitted,
    /// Absolute.
    directory: PathBuf,
    scratch: TempDir,
    runs: u32,
    /// The mirror of the latest run, with the image of `directory`.
    mirror: Option<(Mirror, PathBuf)>,
    /// Whether our `mpi.h` is read before the file, which reaches the real one in a way that we cannot hide.
    pub forces_header: bool,
    /// Whether the compiler warns and reads headers as in the build. Our `mpi.h` is then only the last resort.
    pub is_as_built: bool,
    /// Those of [`PLAIN_LIBRARY`] that the compiler gets.
    plain_library: Vec<(&'static [&'static str], &'static str)>,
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

impl<'a> PreprocessorJob<'a> {
    pub fn new(input: &'a Input, command: &'a CompileCommand) -> Result<PreprocessorJob<'a>> {
        let compiler = Compiler::find(command)?;
        let directory = std::path::absolute(command.directory.join("."))
            .and_then(|directory| fs::metadata(&directory).map(|_| directory))
            .map_err(|error| Diagnostic::io("enter the build's folder", &command.directory, &error))?;
        let scratch = crate::files::scratch_in(&real_path(&std::env::temp_dir()));
        let scratch = scratch.map_err(|error| Diagnostic::io("write in", &std::env::temp_dir(), &error))?;
        let flags = Fitted::new(input, command, &compiler);
        Ok(PreprocessorJob {
            input,
            command,
            compiler,
            flags,
            directory,
            scratch,
            runs: 0,
            mirror: None,
            forces_header: false,
            is_as_built: false,
            plain_library: PLAIN_LIBRARY.into(),
        })
    }

    /// A macro that the user's text names must have its real value. Tells whether the flags change for that.
    pub fn spare_macros_in(&mut self, text: &[u8]) -> bool {
        let count = self.plain_library.len();
        self.plain_library
            .retain(|(names, _)| names.iter().all(|name| memchr::memmem::find(text, name.as_bytes()).is_none()));
        self.plain_library.len() < count
    }

    fn write_headers(&self, folder: &Path) -> io::Result<()> {
        let installed = self.input.installed.as_deref();
        fs::create_dir(folder)?;
        fs::write(folder.join("mpi.h"), &*self.input.cache.header(self.input))?;
        for path in OTHER_NAMES.map(|name| folder.join(name)) {
            fs::create_dir_all(folder_of(&path))?;
            fs::write(path, "#include <mpi.h>\n")?;
        }
        let real = match installed.map(Self::extensions) {
            Some(Some(path)) => format!("#include \"{}\"\n", path.display()),
            None if self.input.vendor == Vendor::OpenMpi => String::new(),
            _ => return Ok(()),
        };
        fs::write(folder.join(EXTENSIONS), format!("#pragma GCC system_header\n#include <mpi.h>\n{real}"))
    }

    fn extensions(installed: &Installed) -> Option<PathBuf> {
        Some(installed.path.with_file_name(EXTENSIONS)).filter(|path| path.is_file())
    }

    /// Runs the compiler, and again without any flags that it turns out to lack.
    fn run_fitted(&mut self, directory: &Path, arguments: impl Fn(&Self) -> Vec<OsString>) -> Result<CompilerOutput> {
        let output = self.compiler.run(directory, &arguments(self))?;
        if output.succeeded || !self.flags.drop_lacking(&self.input.cache, &self.compiler)? {
            return Ok(output);
        }
        self.compiler.run(directory, &arguments(self))
    }

    /// Runs the compiler on a text of ours, with the unit's flags and the build's own `mpi.h`.
    pub fn probe(&mut self, stage: &[&str], text: &str) -> Result<CompilerOutput> {
        let file = self.scratch.path().join("probe.c");
        fs::write(&file, text).map_err(|error| Diagnostic::io("write", &file, &error))?;
        self.run_fitted(&self.directory.clone(), |job| {
            let flags = job.flags.given.iter().filter(|flag| !flag.forces_header()).flat_map(|flag| &flag.words);
            flags.map(OsString::from).chain(stage.iter().map(OsString::from)).chain([file.clone().into()]).collect()
        })
    }

    /// Runs the compiler with `stage`'s flags. Paths in what it gives are as if it had run on the real files.
    pub fn run(&mut self, stage: &[&str], reach: MirrorReach) -> Result<CompilerOutput> {
        if !self.input.overlay.is_empty() {
            let mirror =
                self.build_mirror(reach).map_err(|error| Diagnostic::io("write in", self.scratch.path(), &error))?;
            self.mirror = Some(mirror);
        }
        let headers = self.scratch.path().join("include");
        if !headers.exists() {
            self.write_headers(&headers).map_err(|error| Diagnostic::io("write in", self.scratch.path(), &error))?;
        }
        let directory = self.mirror.as_ref().map_or(&self.directory, |(_, image)| image).clone();
        let output = self.run_fitted(&directory, |job| job.arguments(stage, &headers))?;
        let restore = |text: Vec<u8>| {
            let text = replaced(text, &headers, OWN_FOLDER);
            self.mirror.iter().fold(text, |text, (mirror, _)| replaced(text, mirror.root(), ""))
        };
        let messages = String::from_utf8_lossy(&restore(output.messages.into_bytes())).into_owned();
        Ok(CompilerOutput { succeeded: output.succeeded, text: restore(output.text), messages })
    }

    fn arguments(&self, stage: &[&str], headers: &Path) -> Vec<OsString> {
        let seen = |path: &Path| match &self.mirror {
            Some((mirror, _)) if path.is_absolute() && mirror.image(path).exists() => mirror.image(path),
            _ => path.to_path_buf(),
        };
        let flags = flags::map_paths(&self.flags.words(), |flag, path| match self.is_mirrored(flag, Path::new(path)) {
            true => seen(Path::new(path)).to_string_lossy().into_owned(),
            false => path.to_owned(),
        });
        let is_like_a_flag = self.command.file.as_os_str().as_bytes().starts_with(b"-");
        let file = if is_like_a_flag { Path::new(".").join(&self.command.file) } else { seen(&self.command.file) };
        let mut arguments: Vec<OsString> =
            if self.is_as_built { Vec::new() } else { vec!["-I".into(), headers.into()] };
        if self.forces_header {
            arguments.extend(["-include".into(), headers.join("mpi.h").into()]);
        }
        arguments.extend(flags.into_iter().map(OsString::from));
        // The extensions include other headers of their folder.
        let needs_folder = |installed: &&Installed| self.is_as_built || Self::extensions(installed).is_some();
        let folder = self.input.installed.as_deref().filter(needs_folder).map(|installed| folder_of(&installed.path));
        // Naming a folder again would make a system folder of it, and so move it in the search.
        if let Some(folder) = folder.filter(|folder| !self.flags.names_folder(&self.directory, folder)) {
            arguments.extend(["-idirafter".into(), folder.into()]);
        }
        match self.is_as_built {
            true => arguments.extend(["-idirafter".into(), headers.into()]),
            false => {
                arguments.extend(self.plain_library.iter().map(|(_, flag)| flag).chain(&["-w"]).map(OsString::from))
            }
        }
        arguments.extend(self.input.cache.adds_pthread().then(|| "-pthread".into()));
        arguments.extend(stage.iter().chain(&["-x", "c"]).map(OsString::from));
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

    fn build_mirror(&mut self, reach: MirrorReach) -> io::Result<(Mirror, PathBuf)> {
        self.runs += 1;
        let root = self.scratch.path().join(format!("root{}", self.runs));
        let mut mirror = Mirror::new(root, matches!(reach, MirrorReach::Thorough(_)))?;
        let mut folders = vec![folder_of(&self.directory.join(&self.command.file)).to_path_buf()];
        flags::map_paths(&self.flags.words(), |flag, path| {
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
        if let MirrorReach::Thorough(files) = reach {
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
