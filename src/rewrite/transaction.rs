//! Writes the changes to many files, all or none, so that each file is whole at every instant.
//!
//! 1. The journal names the files. It is locked while this run lives.
//! 2. Each file's new text is staged beside it, and its inode is parked under a second name.
//! 3. Each staged text is renamed over its file.
//! 4. The journal is marked complete: the commit.
//! 5. Each parked inode gets the new text and is renamed back, so hard links, owner and attributes survive.
//!
//! Whoever finds a journal that is not locked undoes steps 2 and 3, which takes no space, or finishes step 5.

use std::ffi::{CString, OsString};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::draft::{Draft, DraftFile};
use crate::diagnostic::{Diagnostic, Result};
use crate::files::{common_folder, digest, folder_of, read_if_present, relative_to};

const JOURNAL: &str = ".mpiweave-journal";

/// The journal's first line, with the format's version. Both are as long, so the commit takes no space.
const PREPARED: &[u8] = b"mpiweave journal 1 prepared\n";
const COMPLETE: &[u8] = b"mpiweave journal 1 complete\n";

#[derive(Serialize, Deserialize)]
struct JournalEntry {
    /// Below the journal's folder. A `PathBuf` could be stored only if it were UTF-8.
    file: OsString,
    /// The digest of the text, or `None` where the file does not exist.
    before: Option<String>,
    after: Option<String>,
}

/// The journal, locked. `step` is called ahead of each operation that changes the disk, and tests make it fail.
struct Journal<'a> {
    folder: PathBuf,
    file: File,
    entries: Vec<JournalEntry>,
    step: &'a mut dyn FnMut() -> io::Result<()>,
}

fn beside(path: &Path, role: &str) -> PathBuf {
    // The file's own name could make this one too long.
    path.with_file_name(format!(".mpiweave-{role}-{}", &digest(path.file_name().unwrap_or_default().as_bytes())[..16]))
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn try_lock(file: &File) -> bool {
    // SAFETY: the descriptor is open. A file system without locks is no sign of another run.
    let is_locked = unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } == 0;
    is_locked || io::Error::last_os_error().kind() != io::ErrorKind::WouldBlock
}

fn is_writable(path: &Path) -> bool {
    // SAFETY: the string ends in a zero and outlives the call.
    let allows = |name: CString| unsafe { libc::access(name.as_ptr(), libc::W_OK) } == 0;
    let has_bit = fs::metadata(path).is_ok_and(|found| !found.permissions().readonly());
    has_bit && CString::new(path.as_os_str().as_bytes()).is_ok_and(allows)
}

fn require_unchanged(file: &DraftFile) -> Result<()> {
    let now = read_if_present(&file.path).map_err(|error| Diagnostic::io("read", &file.names[0], &error))?;
    if now.as_deref() == file.before.as_deref() {
        return Ok(());
    }
    Err(Diagnostic::error(format!("{} changed since it was read", file.names[0].display())))
}

/// Writes the draft's changes. The journal goes in or above `home`, where [`recover`] will look.
pub fn commit(draft: &Draft, home: &Path) -> Result<()> {
    commit_with(draft, home, &mut || Ok(()))
}

fn commit_with(draft: &Draft, home: &Path, step: &mut dyn FnMut() -> io::Result<()>) -> Result<()> {
    let mut changed: Vec<&DraftFile> = draft.changed().collect();
    // A header arrives before the files that include it and leaves after them, so the program always builds.
    changed.sort_by_key(|file| (file.before.is_some(), file.after.is_none()));
    let untouched = |error: Diagnostic| error.with_note("no file was changed");
    if changed.is_empty() {
        return Ok(());
    }
    if let Some(file) = changed.iter().find(|file| file.before.is_some() && !is_writable(&file.path)) {
        return Err(untouched(Diagnostic::error(format!("{} is read-only", file.names[0].display()))));
    }
    let mut journal = Journal::create(home, &changed, step).map_err(untouched)?;
    let unfinished = |error: Diagnostic, how: &str| {
        error.with_note(format!("every file is whole, and the next `mpiweave rewrite` {how} this one"))
    };
    match journal.swap_in(draft, &changed) {
        Ok(()) => journal.finish().map_err(|error| unfinished(error, "completes")),
        Err(error) if journal.undo().is_ok() => Err(untouched(error)),
        Err(error) => Err(unfinished(error, "undoes")),
    }
}

/// Completes or undoes any interrupted run whose journal is in or above one of the folders, and says what it did.
pub fn recover<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Result<Vec<Diagnostic>> {
    let places: indexmap::IndexSet<&Path> = folders.into_iter().flat_map(Path::ancestors).collect();
    let mut notes = Vec::new();
    for folder in places {
        let path = folder.join(JOURNAL);
        // SAFETY: `geteuid` has no preconditions. Another user's journal is not ours to act on.
        if !fs::symlink_metadata(&path).is_ok_and(|found| found.is_file() && found.uid() == unsafe { libc::geteuid() })
        {
            continue;
        }
        let failed = |error: io::Error| Diagnostic::io("read", &path, &error);
        let mut file = OpenOptions::new().read(true).write(true).open(&path).map_err(failed)?;
        if !try_lock(&file) {
            return Err(Diagnostic::error(format!("another mpiweave is writing the files in {}", folder.display())));
        }
        let mut text = Vec::new();
        file.read_to_end(&mut text).map_err(failed)?;
        let (state, list) = text.split_at(text.len().min(PREPARED.len()));
        // A journal that is cut short was still being written, so nothing else had begun.
        let entries: Vec<JournalEntry> = serde_json::from_slice(list).unwrap_or_default();
        let is_below =
            |entry: &JournalEntry| Path::new(&entry.file).components().all(|part| matches!(part, Component::Normal(_)));
        if !(PREPARED.starts_with(state) || state == COMPLETE) || !entries.iter().all(is_below) {
            return Err(Diagnostic::error(format!("{} was not written by this version of mpiweave", path.display())));
        }
        let mut journal = Journal { folder: folder.to_path_buf(), file, entries, step: &mut || Ok(()) };
        let how = if state == COMPLETE {
            journal.finish()?;
            "completed"
        } else {
            notes.extend(journal.undo()?);
            "undid"
        };
        notes.push(Diagnostic::note(format!("{how} a rewrite in {} that was interrupted", folder.display())));
    }
    Ok(notes)
}

impl<'a> Journal<'a> {
    fn create(home: &Path, changed: &[&DraftFile], step: &'a mut dyn FnMut() -> io::Result<()>) -> Result<Journal<'a>> {
        let folder = common_folder(home, changed.iter().map(|file| file.path.as_path()));
        let entry = |file: &&DraftFile| JournalEntry {
            file: relative_to(&file.path, &folder).into(),
            before: file.before.as_deref().map(digest),
            after: file.after.as_deref().map(digest),
        };
        let entries = changed.iter().map(entry).collect();
        let path = folder.join(JOURNAL);
        let created = step().and_then(|()| File::create_new(&path));
        let file = created.map_err(|error| Diagnostic::io("create", &path, &error))?;
        if !try_lock(&file) {
            return Err(Diagnostic::error(format!("another mpiweave is writing the files in {}", folder.display())));
        }
        Ok(Journal { folder, file, entries, step })
    }

    fn act<T>(&mut self, verb: &str, path: &Path, operation: impl FnOnce() -> io::Result<T>) -> Result<T> {
        (self.step)().and_then(|()| operation()).map_err(|error| Diagnostic::io(verb, path, &error))
    }

    fn paths(&self) -> Vec<PathBuf> {
        self.entries.iter().map(|entry| self.folder.join(&entry.file)).collect()
    }

    /// Makes the names in every folder durable, where the file system can.
    fn sync_folders(&self) {
        let paths = self.paths();
        let folders: indexmap::IndexSet<&Path> =
            paths.iter().map(|path| folder_of(path)).chain([&*self.folder]).collect();
        folders.into_iter().for_each(|folder| _ = File::open(folder).and_then(|folder| folder.sync_all()));
    }

    fn swap_in(&mut self, draft: &Draft, changed: &[&DraftFile]) -> Result<()> {
        let path = self.folder.join(JOURNAL);
        let failed = |error: io::Error| Diagnostic::io("write", &path, &error);
        let list = serde_json::to_vec(&self.entries).map_err(|error| failed(error.into()))?;
        let journal = self.file.try_clone().map_err(failed)?;
        self.act("write", &path, || {
            journal.write_all_at(&[PREPARED, &list].concat(), 0).and_then(|()| journal.sync_all())
        })?;
        for file in changed {
            self.stage(file)?;
        }
        self.sync_folders();
        // The proofs rest on the files that are only read, too.
        draft.files().try_for_each(require_unchanged)?;
        for file in changed {
            require_unchanged(file)?;
            match file.after {
                Some(_) => self.act("replace", &file.names[0], || fs::rename(beside(&file.path, "new"), &file.path))?,
                None => self.act("delete", &file.names[0], || fs::remove_file(&file.path))?,
            }
        }
        self.sync_folders();
        self.act("write", &path, || journal.write_all_at(COMPLETE, 0).and_then(|()| journal.sync_all()))
    }

    fn stage(&mut self, file: &DraftFile) -> Result<()> {
        let existing = fs::metadata(&file.path).ok();
        let copy = |path: PathBuf, text: &[u8]| {
            let mut copy = File::create_new(path)?;
            if let Some(existing) = &existing {
                // Only root may give a file away. The parked inode brings the owner back.
                _ = std::os::unix::fs::fchown(&copy, Some(existing.uid()), Some(existing.gid()));
                copy.set_permissions(existing.permissions())?;
            }
            copy.write_all(text).and_then(|()| copy.sync_all())
        };
        if let Some(text) = &file.after {
            self.act("write", &file.names[0], || copy(beside(&file.path, "new"), text))?;
        }
        if let Some(text) = &file.before {
            let parked = beside(&file.path, "old");
            self.act("back up", &file.names[0], || fs::hard_link(&file.path, &parked).or_else(|_| copy(parked, text)))?;
        }
        Ok(())
    }

    /// Puts every original back. A file that the user has edited since stays, and its original is saved beside it.
    fn undo(&mut self) -> Result<Vec<Diagnostic>> {
        let mut warnings = Vec::new();
        for (index, path) in self.paths().into_iter().enumerate().rev() {
            let (parked, staged) = (beside(&path, "old"), beside(&path, "new"));
            let digest_of = |path: &Path| match read_if_present(path) {
                Ok(text) => Ok(text.as_deref().map(digest)),
                Err(error) => Err(Diagnostic::io("read", path, &error)),
            };
            let (now, saved, entry) = (digest_of(&path)?, digest_of(&parked)?, &self.entries[index]);
            let was_swapped = !staged.exists() && saved.is_some() == entry.before.is_some() && now != entry.before;
            if was_swapped && now == entry.after {
                if saved.is_some() {
                    self.act("restore", &path, || fs::rename(&parked, &path))?;
                } else if warnings.is_empty() {
                    self.act("delete", &path, || fs::remove_file(&path))?;
                }
            } else if was_swapped && saved.is_some() {
                let mut kept = PathBuf::from(&path);
                while kept.symlink_metadata().is_ok() || kept == path {
                    kept.as_mut_os_string().push(".before-mpiweave");
                }
                self.act("restore", &path, || fs::rename(&parked, &kept))?;
                let message =
                    format!("{} was edited after a rewrite was interrupted, and stays as it is", path.display());
                warnings.push(Diagnostic::warning(message).with_note(format!("its original is {}", kept.display())));
            }
            self.act("clean up after", &path, || remove_if_present(&parked).and_then(|()| remove_if_present(&staged)))?;
        }
        self.close().map(|()| warnings)
    }

    fn finish(&mut self) -> Result<()> {
        for path in self.paths() {
            let parked = beside(&path, "old");
            let text = read_if_present(&path).map_err(|error| Diagnostic::io("read", &path, &error))?;
            if let Some(text) = text.filter(|_| parked.symlink_metadata().is_ok_and(|found| found.is_file())) {
                let filled = self.act("write", &path, || {
                    let inode = OpenOptions::new().write(true).open(&parked)?;
                    inode.write_all_at(&text, 0)?;
                    inode.set_len(text.len() as u64).and_then(|()| inode.sync_all())
                });
                match filled {
                    Ok(()) => self.act("replace", &path, || fs::rename(&parked, &path))?,
                    // The file is right already, and on a full disk only another name makes its old inode worth a wait.
                    Err(_) if parked.metadata().is_ok_and(|found| found.nlink() == 1) => {}
                    Err(error) => return Err(error),
                }
            }
            self.act("clean up after", &path, || remove_if_present(&parked))?;
        }
        self.close()
    }

    fn close(&mut self) -> Result<()> {
        self.sync_folders();
        let path = self.folder.join(JOURNAL);
        self.act("delete", &path, || fs::remove_file(&path))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    type Tree = BTreeMap<String, String>;

    const BEFORE: [(&str, &str); 5] =
        [("a.c", "a\n"), ("hard.c", "a\n"), ("sub/b.c", "a long b\n"), ("old.h", "old\n"), ("read.h", "read\n")];
    const AFTER: [(&str, &str); 5] =
        [("a.c", "new a\n"), ("hard.c", "new a\n"), ("sub/b.c", "b\n"), ("new.h", "new\n"), ("read.h", "read\n")];

    fn tree_of(files: [(&str, &str); 5]) -> Tree {
        files.into_iter().map(|(name, text)| (name.into(), text.into())).collect()
    }

    struct Scene {
        _folder: tempfile::TempDir,
        home: PathBuf,
        draft: Draft,
    }

    impl Scene {
        fn new() -> Scene {
            let folder = tempfile::tempdir().unwrap();
            let home = folder.path().canonicalize().unwrap();
            fs::create_dir(home.join("sub")).unwrap();
            BEFORE
                .iter()
                .filter(|file| file.0 != "hard.c")
                .for_each(|(name, text)| fs::write(home.join(name), text).unwrap());
            fs::hard_link(home.join("a.c"), home.join("hard.c")).unwrap();
            let mut draft = Draft::default();
            for (name, text) in AFTER.iter().filter(|file| file.0 != "hard.c") {
                draft.open(&home.join(name)).unwrap().replace(text.as_bytes(), None);
            }
            draft.open(&home.join("old.h")).unwrap().after = None;
            Scene { _folder: folder, home, draft }
        }

        fn tree(&self) -> Tree {
            let entries = ["", "sub"].into_iter().flat_map(|folder| fs::read_dir(self.home.join(folder)).unwrap());
            let files = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
            files
                .map(|path| (relative_to(&path, &self.home).display().to_string(), fs::read_to_string(path).unwrap()))
                .collect()
        }

        /// Commits, while the operations whose numbers `fails` accepts find the disk full.
        fn commit(&self, fails: impl Fn(usize) -> bool) -> Result<()> {
            let mut count = 0;
            commit_with(&self.draft, &self.home, &mut || {
                count += 1;
                if fails(count) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
            })
        }
    }

    #[test]
    fn links_and_modes_survive() {
        let scene = Scene::new();
        fs::set_permissions(scene.home.join("a.c"), fs::Permissions::from_mode(0o640)).unwrap();
        let before = fs::metadata(scene.home.join("a.c")).unwrap();
        commit(&scene.draft, &scene.home).unwrap();
        let after = fs::metadata(scene.home.join("a.c")).unwrap();
        assert_eq!(scene.tree(), tree_of(AFTER));
        assert_eq!((after.ino(), after.mode(), after.nlink()), (before.ino(), before.mode(), 2));
    }

    #[test]
    fn a_fault_at_any_step_leaves_all_or_nothing() {
        let (before, after) = (tree_of(BEFORE), tree_of(AFTER));
        for is_fatal in [false, true] {
            let mut outcomes = Vec::new();
            for faulty in 1.. {
                let (scene, has_failed) = (Scene::new(), std::cell::Cell::new(false));
                // When every later step fails too, the disk is as a kill leaves it.
                let result = scene.commit(|step| {
                    has_failed.set(step >= faulty);
                    step == faulty || (is_fatal && step > faulty)
                });
                let Err(error) = result else {
                    assert_eq!(scene.tree(), after, "step {faulty}");
                    if has_failed.get() { continue } else { break }
                };
                let left = scene.tree();
                for name in before.keys().chain(after.keys()) {
                    assert!([before.get(name), after.get(name)].contains(&left.get(name)), "{name} at step {faulty}");
                }
                assert!(error.notes != ["no file was changed"] || left == before, "step {faulty}");
                recover([scene.home.join("sub").as_path()]).unwrap();
                assert!([&before, &after].contains(&&scene.tree()), "step {faulty}: {:?}", scene.tree());
                outcomes.push(scene.tree() == after);
            }
            assert!(outcomes.is_sorted() && outcomes.contains(&false) && outcomes.contains(&true));
        }
    }

    #[test]
    fn a_changed_or_read_only_file_stops_everything() {
        for name in ["sub/b.c", "read.h", "new.h"] {
            let scene = Scene::new();
            fs::write(scene.home.join(name), "edited\n").unwrap();
            let expected = scene.tree();
            assert!(commit(&scene.draft, &scene.home).unwrap_err().message.ends_with("changed since it was read"));
            assert_eq!(scene.tree(), expected);
        }
        let scene = Scene::new();
        fs::set_permissions(scene.home.join("sub/b.c"), fs::Permissions::from_mode(0o444)).unwrap();
        assert!(commit(&scene.draft, &scene.home).unwrap_err().message.ends_with("b.c is read-only"));
        assert_eq!(scene.tree(), tree_of(BEFORE));
    }

    #[test]
    fn an_edit_after_a_kill_is_kept() {
        let half_done = (1..).map(|faulty| {
            let scene = Scene::new();
            scene.commit(|step| step >= faulty).unwrap_err();
            scene
        });
        let scene = half_done.into_iter().find(|scene| scene.tree()["a.c"] == "new a\n").unwrap();
        fs::write(scene.home.join("a.c"), "mine\n").unwrap();
        fs::write(scene.home.join("a.c.before-mpiweave"), "older\n").unwrap();
        assert_eq!(recover([scene.home.as_path()]).unwrap().len(), 2);
        let names = ["a.c", "a.c.before-mpiweave", "a.c.before-mpiweave.before-mpiweave", "new.h"];
        assert_eq!(names.map(|name| scene.tree()[name].clone()), ["mine\n", "older\n", "a\n", "new\n"]);
    }

    #[test]
    fn a_live_run_is_left_alone() {
        let scene = Scene::new();
        let mut refusals = 0;
        commit_with(&scene.draft, &scene.home, &mut || {
            refusals += usize::from(recover([scene.home.as_path()]).is_err());
            Ok(())
        })
        .unwrap();
        assert!(refusals > 10);
        assert_eq!(scene.tree(), tree_of(AFTER));
    }
}
