//! A scratch project in which a test runs mpiweave, a compiler or an MPI job.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const MPIWEAVE: &str = env!("CARGO_BIN_EXE_mpiweave");

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    OpenMpi,
    Mpich,
}

impl Mpi {
    /// Debian's name for the vendor's compiler wrapper.
    pub fn mpicc(self) -> &'static str {
        match self {
            Mpi::OpenMpi => "mpicc.openmpi",
            Mpi::Mpich => "mpicc.mpich",
        }
    }
}

/// A finished command.
pub struct Ran {
    command: String,
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Standard output as it was written.
    pub bytes: Vec<u8>,
}

impl Ran {
    pub fn of(command: &mut Command, input: &[u8]) -> Ran {
        let name = format!("{command:?}");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{name}: {error}; scripts/test installs it"));
        // A command may exit without reading its input.
        _ = child.stdin.take().unwrap().write_all(input);
        let done = child.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&done.stdout), text(&done.stderr));
        Ran { command: name, status: done.status.code(), stdout, stderr, bytes: done.stdout }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Ran {
        assert_eq!(self.status, Some(status), "{}\n{}\n{}", self.command, self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Ran {
        self.exits(0)
    }

    /// Asserts that standard output holds `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Ran {
        assert!(self.stdout.contains(text), "{} did not print {text:?}:\n{}", self.command, self.stdout);
        self
    }

    /// Asserts that standard error holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        assert!(self.stderr.contains(text), "{} did not say {text:?}:\n{}", self.command, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{}: {error}\n{}", self.command, self.stdout))
    }
}

/// A temporary folder. Command lines are split into words as by a shell, and nothing in them is expanded.
pub struct Project {
    folder: tempfile::TempDir,
    /// Stands for the user's cache folder.
    pub cache: tempfile::TempDir,
}

impl Project {
    pub fn new() -> Project {
        let scratch = || tempfile::Builder::new().prefix("mpiweave-test").tempdir().unwrap();
        Project { folder: scratch(), cache: scratch() }
    }

    pub fn with(files: &[(&str, &str)]) -> Project {
        let project = Project::new();
        files.iter().for_each(|(name, text)| project.write(name, text));
        project
    }

    /// A copy of a file in `fixtures/`, or of the files in a folder there.
    pub fn fixture(name: &str) -> Project {
        let (project, place) = (Project::new(), repository("fixtures").join(name));
        let files = match fs::read_dir(&place) {
            Ok(entries) => entries.map(|entry| entry.unwrap().path()).collect(),
            Err(_) => vec![place],
        };
        for file in files {
            project.write(file.file_name().unwrap().to_str().unwrap(), fs::read(&file).unwrap());
        }
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.bytes(name)).into_owned()
    }

    /// The names of all files, hidden ones too, sorted.
    pub fn files(&self) -> Vec<String> {
        let listing = self.run("find . ! -type d -printf '%P\\n'").ok().stdout;
        let mut names: Vec<String> = listing.lines().map(String::from).collect();
        names.sort();
        names
    }

    /// A command to run in the folder, in which `mpiweave` is the binary under test.
    pub fn command(&self, line: &str) -> Command {
        let words = shlex::split(line).expect("a quote is not closed");
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let ours = Path::new(MPIWEAVE).parent().unwrap().to_path_buf();
        let search = std::env::join_paths(std::iter::once(ours).chain(std::env::split_paths(&inherited))).unwrap();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(self.folder.path()).env("PATH", search).env("LC_ALL", "C");
        command.env("XDG_CACHE_HOME", self.cache.path());
        for variable in ["MPIWEAVE_FLAGS", "MPIWEAVE_CACHE", "CLICOLOR_FORCE", "MAKEFLAGS", "CC", "CFLAGS"] {
            command.env_remove(variable);
        }
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line), b"")
    }

    pub fn mpiweave(&self, arguments: &str) -> Ran {
        self.run(&format!("mpiweave {arguments}"))
    }

    /// Builds `./program` from files and flags. Any warning fails the test.
    #[track_caller]
    pub fn build(&self, mpi: Mpi, sources: &str) {
        self.run(&format!("{} -O1 -Wall -Wextra -Werror {sources} -o program -lm", mpi.mpicc())).ok();
    }

    /// Runs `[NAME=VALUE...] PROGRAM [ARG...]` as an MPI job, which must succeed.
    #[track_caller]
    pub fn launch(&self, mpi: Mpi, ranks: u32, job: &str) -> Ran {
        self.run(&format!("{} {job}", launcher(mpi, ranks))).ok()
    }
}

/// The words that start a job of `ranks` ranks on this host.
pub fn launcher(mpi: Mpi, ranks: u32) -> String {
    let script = repository("scripts/launch");
    let vendor = if mpi == Mpi::Mpich { "--mpich" } else { "" };
    format!("{} {vendor} {ranks}", shlex::try_quote(script.to_str().unwrap()).unwrap())
}
