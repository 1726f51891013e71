//! The files that the run reads and changes. A file's content is known unless a change to it can come before the read.
//!
//! A change spoils every read that is evaluated after it. It spoils an earlier one too, and voids the pass, unless the
//! same rank made that read, or a barrier or the reader's broadcast lies between the two.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Execution;
use super::session::{Halt, Modelled};
use crate::diagnostic::{Diagnostic, Result};
use crate::evaluate::values::{Scalar, Subgroup, Value, Word};
use crate::ir::Span;
use crate::traffic::{Ranks, WorldRank};

/// Larger input files are not read.
const LARGEST_FILE: u64 = 64 << 20;
/// In place of the number of a working folder.
const UNKNOWN_FOLDER: Scalar = Scalar::int(-1);

/// A file under any of its names.
#[derive(Clone, PartialEq, Eq, Hash)]
enum FileIdentity {
    Present {
        device: u64,
        node: u64,
    },
    Absent(PathBuf),
    /// Stands for all that decides whether a file can be created.
    Folders,
}

impl FileIdentity {
    fn of(path: &Path) -> FileIdentity {
        std::fs::metadata(path).map_or_else(
            |_| FileIdentity::Absent(real_path(path)),
            |it| FileIdentity::Present { device: it.dev(), node: it.ino() },
        )
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum FileChange {
    Of(FileIdentity),
    /// A file is created whose path starts so.
    Starting(Vec<u8>),
    Any,
}

impl FileChange {
    /// `None` if the path may come to name any file.
    fn at(path: &Path) -> Option<FileChange> {
        (!leads_through_absence(path)).then(|| FileChange::Of(FileIdentity::of(path)))
    }

    fn hits(&self, file: &FileIdentity) -> bool {
        match (self, file) {
            (FileChange::Of(changed), _) => changed == file,
            (FileChange::Starting(stem), FileIdentity::Absent(path)) => path.as_os_str().as_bytes().starts_with(stem),
            (FileChange::Starting(_), _) => false,
            (FileChange::Any, _) => true,
        }
    }
}

/// What `stat` tells of a file or a folder.
#[derive(Clone, Copy)]
pub struct FileFacts {
    pub mode: u32,
    /// `None` unless it is a plain file.
    pub bytes: Option<u64>,
}

/// What a name stands for before the run.
#[derive(Clone)]
struct NamedFile {
    /// It, and the folders and links on the way, since a change to any of them changes what the name means.
    identities: Vec<FileIdentity>,
    /// `None` for what belongs to the machine, or cannot be looked at.
    facts: Option<Option<FileFacts>>,
    content: Option<Arc<[u8]>>,
}

/// What all passes know of files.
#[derive(Clone, Default)]
pub struct FileLessons {
    named: FxHashMap<PathBuf, NamedFile>,
    /// Those that a change may reach before a read which was evaluated earlier, with whether that change is certain
    /// and where it is.
    raced: FxHashMap<FileIdentity, (bool, Span)>,
}

impl FileLessons {
    /// A pass that runs more of the program may find that these changes do not happen, or name other files.
    pub fn forget_doubtful_races(&mut self) {
        self.raced.retain(|_, (is_certain, _)| *is_certain);
    }

    pub fn has_doubtful_races(&self) -> bool {
        self.raced.values().any(|(is_certain, _)| !is_certain)
    }
}

#[derive(Clone, Copy)]
struct Readers {
    /// The rank, if there is just one.
    only: Option<WorldRank>,
    /// A loop that is in progress may come back to a read without its being evaluated again.
    may_repeat: bool,
}

/// What the pass has done to files so far.
#[derive(Clone, Default)]
pub struct FileHistory {
    /// The reads that another rank's next change may still come before.
    unordered: FxHashMap<FileIdentity, Readers>,
    /// Each with the first call that makes it.
    changes: IndexMap<FileChange, Span, FxBuildHasher>,
    /// The working folders that ranks have changed to, and each rank's: 0 for the first one, or one more than an index.
    folders: Vec<Rc<[u8]>>,
    working: Option<Word>,
    /// The last file that was looked for in vain.
    pub(super) missing: Option<PathBuf>,
}

fn real_path(path: &Path) -> PathBuf {
    let in_real_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or_else(|| path.into())
}

/// Whether the file that a path names depends on what does not exist yet: the target of a link, or a folder that
/// `..` leads back out of.
fn leads_through_absence(path: &Path) -> bool {
    path.ancestors().any(|step| (step.ends_with("..") || step.is_symlink()) && !step.exists())
}

fn allows(path: &Path, mode: i32) -> bool {
    // SAFETY: the string ends in a NUL.
    CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| unsafe { libc::access(path.as_ptr(), mode) } == 0)
}

impl NamedFile {
    fn of(written: &Path) -> NamedFile {
        let path = real_path(written);
        let is_of_machine =
            ["/proc", "/sys", "/dev"].iter().any(|root| path.starts_with(root) && !path.starts_with("/dev/shm"));
        let facts = match std::fs::metadata(written) {
            _ if is_of_machine || leads_through_absence(written) => None,
            Ok(facts) => Some(Some(FileFacts { mode: facts.mode(), bytes: facts.is_file().then_some(facts.len()) })),
            Err(error) => (error.kind() == std::io::ErrorKind::NotFound).then_some(None),
        };
        NamedFile {
            identities: written.ancestors().chain([&*path]).map(FileIdentity::of).collect(),
            facts,
            content: None,
        }
    }
}

/// The content of the file that `--stdin` names.
pub fn read_standard_input(path: &Path) -> Result<Arc<[u8]>> {
    let refusal = |cause: String| Diagnostic::error(format!("--stdin: cannot read {}: {cause}", path.display()));
    match std::fs::metadata(path) {
        Ok(facts) if !facts.is_file() => Err(refusal("it is not a plain file".into())),
        Ok(facts) if facts.len() > LARGEST_FILE => Err(refusal(format!("it has more than {} MB", LARGEST_FILE >> 20))),
        _ => crate::files::read(path).map(Arc::from).map_err(|error| refusal(error.to_string())),
    }
}

impl Execution<'_> {
    /// Differs between ranks whose working folders do.
    pub fn working_folders(&self, ranks: &Ranks) -> Value {
        self.course.files.working.as_ref().map_or(Value::int(0), |working| working.read(ranks))
    }

    /// A name that is given in that working folder, as it would be given in the first one.
    pub fn resolve_name(&self, folder: Scalar, name: &[u8]) -> Modelled<Vec<u8>> {
        if folder == Scalar::ZERO || name.is_empty() || name.starts_with(b"/") {
            return Ok(name.to_vec());
        }
        let shown = String::from_utf8_lossy(name);
        let folder = self.course.files.folders.get(folder.bits.wrapping_sub(1) as usize);
        let folder =
            folder.ok_or_else(|| Halt::unmodelled(format!("names `{shown}` in a folder that is not known")))?;
        Ok([folder, &b"/"[..], name].concat())
    }

    fn path_of(&self, name: &[u8]) -> PathBuf {
        let path = self.setting.options.run_dir.clone().unwrap_or_default().join(OsStr::from_bytes(name));
        crate::files::note_consulted(&path);
        path
    }

    /// Whether a loop may come back to what is being executed without its being evaluated again.
    fn stands_for_many(&self) -> bool {
        self.is_speculating() || self.space.trial_depth() > 0
    }

    /// Notes that the ranks rely on the files being as they were before the run. An error is a call that may have
    /// changed one.
    fn rely_on(&mut self, ranks: &Ranks, files: &[FileIdentity]) -> std::result::Result<(), Span> {
        let changes = &self.course.files.changes;
        self.space.meter.spend((files.len() * changes.len() / 8) as u64);
        let change_of = |file| {
            let earlier = changes.iter().find(|change| change.0.hits(file)).map(|change| *change.1);
            earlier.or(self.lessons.files.raced.get(file).map(|race| race.1))
        };
        files.iter().find_map(change_of).map_or(Ok(()), Err)?;
        let readers = Readers {
            only: (ranks.len() == 1 && self.weight_of(ranks[0]) == 1).then(|| ranks[0]),
            may_repeat: self.stands_for_many(),
        };
        for file in files {
            let known = self.course.files.unordered.entry(file.clone()).or_insert(readers);
            known.only = known.only.filter(|&earlier| Some(earlier) == readers.only);
            known.may_repeat |= readers.may_repeat;
        }
        Ok(())
    }

    fn look_up(&mut self, ranks: &Ranks, path: &Path, shown: &str) -> Modelled<Option<FileFacts>> {
        let file = self.lessons.files.named.entry(path.into()).or_insert_with(|| NamedFile::of(path));
        let (identities, facts) = (file.identities.clone(), file.facts);
        if let Err(change) = self.rely_on(ranks, &identities) {
            let call = self.program.sources.position(change);
            return Err(Halt::unmodelled(format!(
                "reads `{shown}`, which the call at {call} may have changed by then"
            )));
        }
        facts.ok_or_else(|| Halt::unmodelled(format!("reads `{shown}`, which depends on the machine")))
    }

    /// Of a resolved name. `None` if there is no such file.
    pub fn file_facts(&mut self, ranks: &Ranks, name: &[u8]) -> Modelled<Option<FileFacts>> {
        let shown = String::from_utf8_lossy(name);
        if self.setting.options.run_dir.is_none() {
            return Err(Halt::Unmodelled { why: format!("reads `{shown}`"), remedy: Some("--run-dir DIR".into()) });
        }
        if name.is_empty() { Ok(None) } else { self.look_up(ranks, &self.path_of(name), &shown) }
    }

    /// The content of the file with a resolved name, or `None` if there is none. An unreadable one fails the pass.
    pub fn read_file(&mut self, ranks: &Ranks, name: &[u8]) -> Modelled<Option<Arc<[u8]>>> {
        let (path, shown) = (self.path_of(name), String::from_utf8_lossy(name));
        let Some(facts) = self.file_facts(ranks, name)? else {
            self.course.files.missing = Some(path);
            return Ok(None);
        };
        let file = self.lessons.files.named.get_mut(&path);
        let Some(file) = file.filter(|_| facts.bytes.is_some_and(|bytes| bytes <= LARGEST_FILE)) else {
            let most = LARGEST_FILE >> 20;
            return Err(Halt::unmodelled(format!("reads `{shown}`, which is not a plain file of at most {most} MB")));
        };
        if file.content.is_none() {
            file.content = Some(Arc::from(crate::files::read(&path).map_err(|error| {
                let message = format!("cannot read {}, which the program opens: {error}", path.display());
                self.course.failure.get_or_insert(Diagnostic::error(message));
                Halt::unmodelled(format!("reads `{shown}`: {error}"))
            })?));
        }
        Ok(file.content.clone())
    }

    /// What `--stdin` gives.
    pub fn given_input(&mut self, ranks: &Ranks) -> Modelled<Arc<[u8]>> {
        let (Some(path), Some(content)) = (&self.setting.options.stdin, &self.setting.standard_input) else {
            return Err(Halt::Unmodelled { why: "reads standard input".into(), remedy: Some("--stdin FILE".into()) });
        };
        self.look_up(ranks, path, &path.display().to_string())?;
        Ok(content.clone())
    }

    /// Halts unless each rank can surely write a file of that name in its working folder.
    pub fn require_writable(&mut self, ranks: &Ranks, name: &[u8]) -> Modelled<()> {
        let why = format!("may or may not be able to write `{}`", String::from_utf8_lossy(name));
        if self.setting.options.run_dir.is_none() {
            return Err(Halt::Unmodelled { why, remedy: Some("--run-dir DIR".into()) });
        }
        for (folder, part) in Subgroup::by_value(ranks, &self.working_folders(ranks)) {
            let path = self.path_of(&self.resolve_name(folder, name)?);
            let is_allowed = match std::fs::symlink_metadata(&path) {
                Ok(facts) => facts.is_file() && allows(&path, libc::W_OK),
                Err(error) => {
                    error.kind() == std::io::ErrorKind::NotFound
                        && path.parent().is_some_and(|folder| allows(folder, libc::W_OK))
                }
            };
            if !is_allowed || self.rely_on(&part.ranks, &[FileIdentity::Folders]).is_err() {
                return Err(Halt::unmodelled(why));
            }
        }
        Ok(())
    }

    /// The ranks change to the folder with a resolved name, or to an unknown one. Tells whether that surely succeeds.
    pub fn change_folder(&mut self, ranks: &Ranks, name: Option<&[u8]>) -> bool {
        if self.stands_for_many() {
            self.note_any_file_change(ranks);
        }
        let is_open = |name: &&[u8]| {
            let is_folder = |facts: FileFacts| facts.mode & libc::S_IFMT == libc::S_IFDIR;
            self.file_facts(ranks, name).is_ok_and(|facts| facts.is_some_and(is_folder))
                && allows(&self.path_of(name), libc::X_OK)
        };
        let (name, files) = (name.filter(is_open), &mut self.course.files);
        files.folders.extend(name.map(Rc::from));
        let folder = if name.is_some() { Scalar::int(files.folders.len() as i64) } else { UNKNOWN_FOLDER };
        files.working.get_or_insert(Word::Same(Scalar::ZERO)).write(ranks, self.space.world, &folder.into());
        name.is_some()
    }

    /// The ranks create, change or remove a file whose name is this, or unless it `is_whole` starts with this.
    pub fn note_file_change(&mut self, ranks: &Ranks, name: &[u8], is_whole: bool) {
        for (folder, part) in Subgroup::by_value(ranks, &self.working_folders(ranks)) {
            let changes = match self.resolve_name(folder, name) {
                Ok(name) if is_whole => FileChange::at(&self.path_of(&name)).map(|it| vec![it]),
                Ok(stem) => self.changes_from(&stem),
                Err(_) => None,
            };
            changes.unwrap_or(vec![FileChange::Any]).into_iter().for_each(|it| self.note_change(&part.ranks, it));
        }
    }

    /// The changes that a name with that start may mean. `None` if it may lead through a folder, and so anywhere.
    fn changes_from(&mut self, stem: &[u8]) -> Option<Vec<FileChange>> {
        let (folder, start) = stem.split_at(stem.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1));
        if b"..".starts_with(start) || self.course.files.changes.contains_key(&FileChange::Of(FileIdentity::Folders)) {
            return None;
        }
        self.setting.options.run_dir.as_ref()?;
        let folder = self.path_of(folder).canonicalize().ok()?;
        let mut changes =
            vec![FileChange::Starting(folder.join(OsStr::from_bytes(start)).as_os_str().as_bytes().into())];
        if !self.course.files.changes.contains_key(&changes[0]) || !self.course.files.unordered.is_empty() {
            for entry in std::fs::read_dir(&folder).ok()? {
                let path = entry.ok()?.path();
                if path.file_name()?.as_bytes().starts_with(start) {
                    changes.push(FileChange::at(&path).filter(|_| !path.is_dir())?);
                }
            }
        }
        Some(changes)
    }

    /// The ranks make a folder, which changes nothing if the name is taken.
    pub fn note_new_folder(&mut self, ranks: &Ranks, name: &[u8]) {
        let is_there = self.working_folders(ranks) == Value::int(0) && self.path_of(name).exists();
        if !is_there {
            self.note_file_change(ranks, name, true);
        }
    }

    pub fn note_any_file_change(&mut self, ranks: &Ranks) {
        self.note_change(ranks, FileChange::Any);
    }

    /// The ranks make, replace or protect something other than a plain file.
    pub fn note_folder_change(&mut self, ranks: &Ranks) {
        // A name of which only the start is known may lead through it.
        let has_stem = self.course.files.changes.keys().any(|it| matches!(it, FileChange::Starting(_)));
        self.note_change(ranks, if has_stem { FileChange::Any } else { FileChange::Of(FileIdentity::Folders) });
    }

    fn note_change(&mut self, ranks: &Ranks, change: FileChange) {
        let is_certain = matches!(change, FileChange::Of(_)) && self.uncertainty().is_none();
        let (may_repeat, call) = (self.stands_for_many(), self.current_call);
        for (file, readers) in &self.course.files.unordered {
            let is_later = ranks.len() == 1 && readers.only == Some(ranks[0]) && !(readers.may_repeat && may_repeat);
            if change.hits(file) && !is_later {
                self.lessons.is_pass_void |=
                    self.lessons.files.raced.insert(file.clone(), (is_certain, call)).is_none();
            }
        }
        self.course.files.changes.entry(change).or_insert(call);
    }

    /// No rank goes on before that one has come to this point, or with `None` before all have.
    pub fn order_reads(&mut self, reader: Option<WorldRank>) {
        if !self.stands_for_many() {
            self.course.files.unordered.retain(|_, known| reader.is_some() && known.only != reader);
        }
    }
}
