//! Where `mpiweave cc` keeps what it knows, outside the user's build tree.
//!
//! A compile is recorded under the digest of its object, so the record is found again wherever the object is copied,
//! renamed or archived, and never fits an object that anything else has changed.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::diagnostic::{Diagnostic, Result};
use crate::files::{digest, real_path, write_whole};
use crate::front::{CompileCommand, Compiler};

const VERSION_FOLDER: &str = "cc-2";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Private objects are kept this long after their last link, since a debugger may want their split debug files.
const LINK_LIFE: Duration = DAY.saturating_mul(30);

/// How an object was made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectOrigin {
    pub directory: PathBuf,
    pub file: PathBuf,
    pub compiler: String,
    pub flags: Vec<String>,
    /// The source and its headers, as the compiler spelled them, each with its digest.
    pub inputs: Vec<(PathBuf, String)>,
    /// If the compiler is a script, which may add flags by what it finds, the digest of the commands that it ran.
    pub commands: Option<String>,
}

fn commands_of_script(unit: &CompileCommand) -> Option<String> {
    let script = Compiler::find(unit).ok().filter(Compiler::is_script)?;
    let arguments = [&unit.flags[..], &["-###", "-E", "-x", "c", "/dev/null"].map(String::from)].concat();
    let said = script.run(&unit.directory, &arguments).ok()?.messages;
    // Commands are indented. clang names the working folder in them, by whichever link it was entered.
    let words = said.lines().filter(|line| line.starts_with(' ')).flat_map(str::split_whitespace);
    Some(digest(words.filter(|word| !word.contains("-compilation-dir")).collect::<Vec<_>>().join(" ").as_bytes()))
}

impl ObjectOrigin {
    pub fn new(unit: CompileCommand, inputs: Vec<PathBuf>) -> Result<ObjectOrigin> {
        let commands = commands_of_script(&unit);
        let CompileCommand { directory, file, compiler, flags } = unit;
        let with_digest = |input: PathBuf| match crate::files::read(&directory.join(&input)) {
            Ok(text) => Ok((input, digest(&text))),
            Err(error) => Err(Diagnostic::io("read", &input, &error)),
        };
        let inputs = inputs.into_iter().map(with_digest).collect::<Result<_>>()?;
        Ok(ObjectOrigin { directory, file, compiler: compiler.unwrap_or_default(), flags, inputs, commands })
    }

    pub fn unit(&self) -> CompileCommand {
        let ObjectOrigin { directory, file, compiler, flags, .. } = self.clone();
        CompileCommand { directory, file, compiler: Some(compiler), flags }
    }

    /// Whether the compiler would do here what it did for the object.
    pub fn is_repeatable(&self) -> bool {
        self.commands.is_none() || self.commands == commands_of_script(&self.unit())
    }

    /// An input that is no longer what was compiled.
    pub fn changed_input(&self) -> Option<&Path> {
        let is_same = |(input, known): &&(PathBuf, String)| {
            fs::read(self.directory.join(input)).is_ok_and(|text| digest(&text) == *known)
        };
        self.inputs.iter().find(|input| !is_same(input)).map(|(input, _)| input.as_path())
    }
}

pub struct ObjectCache {
    /// Absolute, and without links.
    pub root: PathBuf,
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn is_older(path: &Path, age: Duration) -> bool {
    let modified = path.metadata().and_then(|found| found.modified());
    modified.is_ok_and(|time| SystemTime::now().duration_since(time).is_ok_and(|since| since > age))
}

fn read_record(path: &Path) -> Option<ObjectOrigin> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

impl ObjectCache {
    /// `$MPIWEAVE_CACHE`, or else the first usable of the user's cache folder and a temporary one.
    pub fn open() -> Result<ObjectCache> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        // SAFETY: `geteuid` has no preconditions.
        let user = unsafe { libc::geteuid() };
        let usual = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let fallback = std::env::temp_dir().join(format!("mpiweave-{user}"));
        let places = match variable("MPIWEAVE_CACHE") {
            Some(place) => vec![place],
            None => usual.map(|folder| folder.join("mpiweave")).into_iter().chain([fallback]).collect(),
        };
        // Records hold commands that a link runs, so they must be the user's own.
        let is_usable = |place: &&PathBuf| {
            let is_own = |path: &Path| path.metadata().is_ok_and(|found| found.uid() == user);
            let root = place.join(VERSION_FOLDER);
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&root).is_ok() && is_own(place) && is_own(&root)
        };
        let place = places.iter().find(is_usable).ok_or_else(|| {
            Diagnostic::error(format!("cannot keep records in {}", places[0].display()))
                .with_note("set MPIWEAVE_CACHE to a folder of your own")
        })?;
        Ok(ObjectCache { root: real_path(&place.join(VERSION_FOLDER)) })
    }

    /// Where `mpiweave trace` keeps the libraries that it built.
    pub fn recorders(&self) -> PathBuf {
        self.root.join("recorders")
    }

    fn folder(&self, kind: &str, key: &[u8]) -> PathBuf {
        self.root.join(kind).join(digest(key))
    }

    pub fn store(&self, object: &[u8], record: &ObjectOrigin) -> Result<()> {
        let folder = self.folder("objects", object);
        fs::create_dir_all(&folder).map_err(|error| Diagnostic::io("create", &folder, &error))?;
        let name = digest(record.directory.join(&record.file).as_os_str().as_encoded_bytes());
        write_whole(&folder.join(name), |out| Ok(serde_json::to_writer(out, record)?))
    }

    /// The record of an object that lies at `place`. Copies of a project give the same objects, so the nearest counts.
    pub fn find(&self, object: &[u8], place: &Path) -> Option<ObjectOrigin> {
        let nearness = |record: &ObjectOrigin| {
            record.directory.components().zip(place.components()).take_while(|(a, b)| a == b).count()
        };
        let records = entries(&self.folder("objects", object)).into_iter().filter_map(|path| read_record(&path));
        records.max_by_key(nearness)
    }

    /// The private folder of the link that writes `output`.
    pub fn link_folder(&self, output: &Path) -> Result<PathBuf> {
        let folder = self.folder("links", output.as_os_str().as_encoded_bytes());
        fs::create_dir_all(&folder).map_err(|error| Diagnostic::io("create", &folder, &error))?;
        Ok(folder)
    }

    /// At most once a day, deletes what no link can use. A failure only leaves it for another day.
    pub fn prune(&self) {
        let stamp = self.root.join("pruned");
        if stamp.exists() && !is_older(&stamp, DAY) {
            return;
        }
        _ = fs::write(&stamp, "\n");
        for folder in entries(&self.root.join("objects")).iter().filter(|folder| is_older(folder, DAY)) {
            let is_dead = |path: &PathBuf| read_record(path).is_none_or(|record| record.changed_input().is_some());
            entries(folder).into_iter().filter(is_dead).for_each(|path| _ = fs::remove_file(path));
            _ = fs::remove_dir(folder);
        }
        let links = entries(&self.root.join("links")).into_iter();
        links.filter(|folder| is_older(folder, LINK_LIFE)).for_each(|folder| _ = fs::remove_dir_all(folder));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_record_is_found_and_dead_ones_are_pruned() {
        let folder = tempfile::tempdir().unwrap();
        let cache = ObjectCache { root: folder.path().join("cache") };
        let record_in = |name: &str| {
            let directory = folder.path().join(name);
            fs::create_dir(&directory).unwrap();
            fs::write(directory.join("a.c"), "int a;").unwrap();
            let unit = CompileCommand { directory, file: "a.c".into(), compiler: None, flags: Vec::new() };
            let record = ObjectOrigin::new(unit, vec!["a.c".into()]).unwrap();
            cache.store(b"object", &record).unwrap();
            record
        };
        let (one, other) = (record_in("one"), record_in("other"));
        assert_eq!(cache.find(b"object", &one.directory.join("lib.a")).as_ref(), Some(&one));
        assert_eq!(cache.find(b"changed object", &one.directory), None);

        fs::write(one.directory.join("a.c"), "int b;").unwrap();
        assert_eq!(one.changed_input(), Some(Path::new("a.c")));
        fs::File::open(cache.folder("objects", b"object")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        cache.prune();
        assert_eq!(cache.find(b"object", &one.directory), Some(other));
    }
}
