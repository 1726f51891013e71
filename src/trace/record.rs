//! Runs a launch command with the recorder preloaded, and finishes the trace that its ranks leave.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use tempfile::TempDir;

use super::{files_in, native, symbols};
use crate::diagnostic::{Diagnostic, Result};
use crate::files::find_program;
use crate::files::{folder_of, real_path};

const SOURCES: [(&str, &str); 9] = [
    ("recorder.c", include_str!("recorder/recorder.c")),
    ("log.h", include_str!("recorder/log.h")),
    ("real.h", include_str!("recorder/real.h")),
    ("sites.h", include_str!("recorder/sites.h")),
    ("communicators.h", include_str!("recorder/communicators.h")),
    ("calls.h", include_str!("recorder/calls.h")),
    ("collectives.h", include_str!("recorder/collectives.h")),
    ("completions.h", include_str!("recorder/completions.h")),
    ("messages.h", include_str!("recorder/messages.h")),
];

const FLAGS: [&str; 6] = ["-std=gnu99", "-O2", "-fPIC", "-shared", "-pthread", "-fasynchronous-unwind-tables"];

/// Open MPI passes only its own variables to other hosts, and those that a file of `-x` options names.
const FORWARDING: &str = "-x LD_PRELOAD\n-x MPIWEAVE_TRACE\n";
const FORWARDING_FILES: &str = "OMPI_MCA_mca_base_envar_file_prefix";
/// Open MPI refuses `-x` beside this list, so where it is set, the variables join it.
const FORWARDING_LIST: &str = "OMPI_MCA_mca_base_env_list";

/// The compiler wrapper that goes with a launcher: `/opt/bin/mpirun.mpich` gives `/opt/bin/mpicc.mpich`.
pub fn compiler_for(command: &[OsString]) -> String {
    let sibling = command.iter().find_map(|word| {
        let (word, name) = (word.to_str()?, Path::new(word).file_name()?.to_str()?);
        let suffix = name.strip_prefix("mpirun").or_else(|| name.strip_prefix("mpiexec"))?;
        let compiler = format!("{}mpicc{}", word.strip_suffix(name)?, suffix.replace(".hydra", ".mpich"));
        find_program(&compiler, Path::new("")).is_some().then_some(compiler)
    });
    let named = std::env::var("MPICC").ok().filter(|name| !name.is_empty());
    named.or(sibling).unwrap_or_else(|| "mpicc".into())
}

/// The built library.
pub struct Recorder {
    library: PathBuf,
    /// Holds it, if there is no cache that can.
    _scratch: Option<TempDir>,
}

/// The dynamic loader splits its list at spaces and colons, and Open MPI its own at commas.
fn can_be_listed(path: &Path) -> bool {
    path.is_absolute() && !path.as_os_str().as_encoded_bytes().iter().any(|byte| b" :,".contains(byte))
}

impl Recorder {
    /// Builds the recorder with `compiler`, which may have options, unless the cache has that build.
    pub fn get(compiler: &str, cache: Option<PathBuf>) -> Result<Recorder> {
        let remedy = "name the compiler wrapper of the program's MPI with --mpicc";
        let missing = || Diagnostic::error(format!("cannot find the MPI compiler `{compiler}`")).with_note(remedy);
        let words = shlex::split(compiler).filter(|words| !words.is_empty()).ok_or_else(missing)?;
        let program = find_program(&words[0], Path::new("")).ok_or_else(missing)?;
        // Open MPI's wrappers are one program, which acts by the name that it is called under.
        let program = std::path::absolute(&program).unwrap_or(program);
        let run = |arguments: &[&str], folder: &Path| {
            let mut command = Command::new(&program);
            let done = command.args(&words[1..]).args(arguments).current_dir(folder).stdin(Stdio::null()).output();
            done.map_err(|error| Diagnostic::io("run", &program, &error))
        };
        let mut key = DefaultHasher::new();
        let installed = fs::metadata(&program).and_then(|found| found.modified()).ok();
        (SOURCES, FLAGS, &words, real_path(&program), installed, run(&["-show"], Path::new("."))?.stdout)
            .hash(&mut key);
        let name = format!("recorder-{:016x}.so", key.finish());
        let cache = cache.filter(|cache| can_be_listed(cache) && fs::create_dir_all(cache).is_ok());
        if let Some(library) = cache.as_ref().map(|cache| cache.join(&name)).filter(|library| library.is_file()) {
            return Ok(Recorder { library, _scratch: None });
        }

        let in_cache = cache.as_ref().and_then(|cache| tempfile::tempdir_in(cache).ok());
        let (cache, scratch) = match in_cache {
            Some(scratch) => (cache, scratch),
            None => (None, tempfile::tempdir().map_err(|error| Diagnostic::io("use", &std::env::temp_dir(), &error))?),
        };
        let write = |file: &str, text: &str| {
            let file = scratch.path().join(file);
            fs::write(&file, text).map_err(|error| Diagnostic::io("write", &file, &error))
        };
        SOURCES.iter().try_for_each(|(file, text)| write(file, text))?;
        let forwarding = Path::new(&name).with_extension("conf");
        write(&forwarding.to_string_lossy(), FORWARDING)?;
        let built = run(&[&FLAGS[..], &[SOURCES[0].0, "-o", &name, "-ldl"]].concat(), scratch.path())?;
        if !built.status.success() {
            let said = String::from_utf8_lossy(&built.stderr);
            let error = Diagnostic::error(format!("`{compiler}` cannot build the recorder"));
            return Err(error.with_note(said.lines().take(12).collect::<Vec<_>>().join("\n")).with_note(remedy));
        }
        let Some(cache) = cache else {
            return Ok(Recorder { library: scratch.path().join(name), _scratch: Some(scratch) });
        };
        // The library comes last and by renaming, so a run that finds it finds everything whole.
        for file in [forwarding.as_path(), Path::new(&name)] {
            let moved = fs::rename(scratch.path().join(file), cache.join(file));
            moved.map_err(|error| Diagnostic::io("write", &cache.join(file), &error))?;
        }
        Ok(Recorder { library: cache.join(name), _scratch: None })
    }

    fn command(&self, words: &[OsString], folder: &Path) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("MPIWEAVE_TRACE", folder);
        let inherited = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let mut append = |name, separator: &str, value: &OsStr| {
            let values: Vec<OsString> = inherited(name).into_iter().chain([value.into()]).collect();
            command.env(name, values.join(OsStr::new(separator)));
        };
        append("LD_PRELOAD", ":", self.library.as_os_str());
        if inherited(FORWARDING_LIST).is_some() {
            append(FORWARDING_LIST, ";", OsStr::new("LD_PRELOAD;MPIWEAVE_TRACE"));
        } else {
            append(FORWARDING_FILES, ",", self.library.with_extension("conf").as_os_str());
        }
        // The address sanitizer refuses to start unless it is the first library.
        append("ASAN_OPTIONS", ":", OsStr::new("verify_asan_link_order=0"));
        command
    }
}

/// What a recorded run left.
pub struct Recorded {
    pub status: ExitStatus,
    pub ranks: u32,
    pub events: u64,
    pub bytes: u64,
    pub warnings: Vec<Diagnostic>,
}

/// Runs the command, which is not empty. An earlier trace in `folder` is replaced, unless nothing gets recorded.
pub fn record(recorder: &Recorder, command: &[OsString], folder: &Path) -> Result<Recorded> {
    let place = real_path(folder);
    let earlier = set_aside(folder, &place)?;
    let status = fs::create_dir(&place)
        .map_err(|error| Diagnostic::io("create", folder, &error))
        .and_then(|()| run_to_the_end(&mut recorder.command(command, &place)));
    let files = status.iter().flat_map(|_| files_in(&place)).flatten().collect::<Vec<_>>();
    if !native::never_began(&files) {
        // Its room may be needed for the lines.
        drop(earlier);
        return finish(folder, status?);
    }
    files.iter().for_each(|file| _ = fs::remove_file(file));
    _ = fs::remove_dir(&place);
    if let Some(earlier) = earlier
        && let Err(error) = fs::rename(earlier.path().join("trace"), &place)
    {
        return Err(Diagnostic::io("put back the earlier trace from", &earlier.keep(), &error));
    }
    let ending = status.map(|status| if status.success() { String::new() } else { format!(" ({status})") })?;
    if !files.is_empty() {
        let error = format!("the command{ending} recorded nothing: its ranks could not write in {}", folder.display());
        return Err(Diagnostic::error(error).with_note("make room there, or give -o another place"));
    }
    Err(Diagnostic::error(format!("the command{ending} recorded nothing: no process reached the recorder's MPI_Init"))
        .with_note("the program must be linked dynamically, to the MPI that --mpicc names"))
}

/// Moves an earlier trace into a folder beside it. Anything else in the way is refused.
fn set_aside(folder: &Path, place: &Path) -> Result<Option<TempDir>> {
    if !place.exists() {
        return Ok(None);
    }
    let is_ours = |file: &PathBuf| native::is_events(file) || file.ends_with(symbols::FILE_NAME);
    let is_trace = |files: &[PathBuf]| {
        files.is_empty() || (files.iter().all(is_ours) && files.iter().any(|file| native::is_events(file)))
    };
    if !place.is_dir() || !is_trace(&files_in(place)?) || place == real_path(Path::new(".")) {
        let message = format!("{} exists, and is not a trace that could be replaced", folder.display());
        return Err(Diagnostic::error(message).with_note("give -o another name"));
    }
    let moved = tempfile::Builder::new().prefix(".mpiweave-earlier").tempdir_in(folder_of(place));
    let moved = moved.and_then(|aside| fs::rename(place, aside.path().join("trace")).map(|()| aside));
    moved.map(Some).map_err(|error| Diagnostic::io("replace", folder, &error))
}

/// The keyboard's signals reach the job too. We outlast them, so that an interrupted run still gets its lines.
fn run_to_the_end(command: &mut Command) -> Result<ExitStatus> {
    let name = PathBuf::from(command.get_program());
    let failed = |error| Diagnostic::io("run", &name, &error);
    let mut child = command.spawn().map_err(failed)?;
    // SAFETY: ignoring a signal, and putting back what was there, installs no code of ours.
    let before = [libc::SIGINT, libc::SIGQUIT].map(|signal| (signal, unsafe { libc::signal(signal, libc::SIG_IGN) }));
    let status = child.wait();
    for (signal, handler) in before {
        // SAFETY: as above.
        unsafe { libc::signal(signal, handler) };
    }
    status.map_err(failed)
}

/// Reads one rank at a time, so a trace that is larger than memory can be recorded.
fn finish(folder: &Path, status: ExitStatus) -> Result<Recorded> {
    let (mut ranks, mut events) = (0, 0);
    let (trace, symbols) = native::read_ranks(folder, |timeline| {
        ranks += 1;
        events += timeline.events.len() as u64;
    })?;
    symbols.save(folder)?;
    let bytes = files_in(folder)?.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    Ok(Recorded { status, ranks, events, bytes, warnings: trace.warnings })
}
