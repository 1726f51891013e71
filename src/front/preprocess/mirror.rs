//! A view of the file system in which the overlay has replaced its files, for a compiler that reads only disks.
//!
//! The mirror of `/a/b` is `ROOT/a/b`. A folder that is opened holds a link to each real entry, so that an
//! `#include "..."` finds there what it would have found in the real one. The folders above it hold nothing else,
//! unless the mirror is thorough: they may be large, and only `..` can reach them.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use rustc_hash::FxHashSet;

use crate::files::{folder_of, real_path};

/// As in Linux.
const MOST_LINKS: u32 = 40;

pub struct Mirror {
    root: PathBuf,
    thorough: bool,
    /// The real folders whose entries are linked.
    filled: FxHashSet<PathBuf>,
}

impl Mirror {
    pub fn new(root: PathBuf, thorough: bool) -> io::Result<Mirror> {
        fs::create_dir(&root)?;
        Ok(Mirror { root, thorough, filled: FxHashSet::default() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where an absolute path lies in the mirror.
    pub fn image(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Makes a folder's absolute path lead through the mirror alone, and gives the real folder.
    fn reach(&mut self, path: &Path, links: u32) -> io::Result<PathBuf> {
        let mut real = PathBuf::from("/");
        for component in path.components() {
            if self.thorough {
                self.fill(&real)?;
            }
            match component {
                Component::ParentDir => _ = real.pop(),
                Component::Normal(name) => {
                    real.push(name);
                    let image = self.image(&real);
                    if image.is_symlink() {
                        fs::remove_file(&image)?;
                    }
                    if real.is_symlink() && links < MOST_LINKS {
                        real = self.reach(&real_path(&real), links + 1)?;
                        symlink(self.image(&real), image)?;
                    } else if !image.exists() {
                        fs::create_dir(image)?;
                    }
                }
                _ => {}
            }
        }
        Ok(real)
    }

    fn fill(&mut self, real: &Path) -> io::Result<()> {
        if !self.filled.insert(real.to_path_buf()) {
            return Ok(());
        }
        // A folder that is absent or unreadable has nothing to offer the compiler either.
        for entry in fs::read_dir(real).into_iter().flatten().flatten() {
            match symlink(entry.path(), self.image(&entry.path())) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Gives the folder's image.
    pub fn open(&mut self, folder: &Path) -> io::Result<PathBuf> {
        let real = self.reach(folder, 0)?;
        self.fill(&real)?;
        Ok(self.image(&real))
    }

    pub fn replace(&mut self, file: &Path, text: &[u8]) -> io::Result<()> {
        let image = self.open(folder_of(file))?.join(file.file_name().unwrap_or_default());
        // Writing through the link would change the user's file.
        if image.is_symlink() {
            fs::remove_file(&image)?;
        }
        io::Write::write_all(&mut fs::File::create_new(image)?, text)
    }
}
