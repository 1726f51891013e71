//! The project's source files that are no part of this program, and may call, include or replace its code.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::files::{folder_of, real_path};
use crate::front::Loaded;
use crate::ir::Storage;
use crate::source::{DirectiveKind, FileKind, SourceFile, words};

/// Past so many entries of folders, or in a larger file, anything may be named.
const MOST_ENTRIES: usize = 200_000;
const LARGEST_FILE: u64 = 64 << 20;

#[derive(Default)]
pub struct Outsiders {
    /// The program's external functions and variables that they name, themselves or through its macros.
    named: FxHashSet<String>,
    /// Its functions of which they have another definition that could be linked instead.
    pub replaced: FxHashSet<String>,
    /// The real paths of its files that they include, each with one that does.
    included: FxHashMap<PathBuf, PathBuf>,
}

/// What one such file has to do with the program.
struct Outsider<'a> {
    path: &'a Path,
    named: FxHashSet<&'a str>,
    defined: FxHashSet<&'a str>,
    has_main: bool,
    included: Vec<PathBuf>,
}

/// The program as other files see it.
struct Offer<'a> {
    names: FxHashSet<&'a str>,
    /// By real path.
    files: FxHashMap<PathBuf, Arc<SourceFile>>,
}

/// The sources under the folders, hidden ones aside. `None` if there are too many to tell.
fn sources(project: &[PathBuf]) -> Option<Vec<PathBuf>> {
    let folders = project.iter().filter(|it| it.is_dir());
    let is_outermost = |folder: &&PathBuf| project.iter().all(|other| other == *folder || !folder.starts_with(other));
    let folders: IndexSet<&PathBuf> = folders.filter(is_outermost).collect();
    let is_visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries =
        folders.into_iter().flat_map(|folder| walkdir::WalkDir::new(folder).into_iter().filter_entry(is_visible));
    let entries: Vec<PathBuf> = entries.flatten().map(walkdir::DirEntry::into_path).take(MOST_ENTRIES).collect();
    let is_source = |path: &PathBuf| FileKind::of(path).is_some() && path.is_file();
    let is_whole = entries.len() < MOST_ENTRIES;
    let sources: Vec<PathBuf> = entries.into_iter().filter(is_source).collect();
    (is_whole && sources.iter().all(|it| it.metadata().is_ok_and(|it| it.len() <= LARGEST_FILE))).then_some(sources)
}

impl<'a> Offer<'a> {
    fn new(loaded: &'a Loaded) -> Offer<'a> {
        let program = &loaded.program;
        let functions = program.definitions().filter(|&(id, _)| Some(id) != program.main).map(|(id, _)| &program[id]);
        let functions = functions.filter(|it| !it.internal).map(|it| (&it.name, it.span));
        let variables =
            program.variables.values().filter(|it| !it.internal && matches!(it.storage, Storage::Static { .. }));
        let all = functions.chain(variables.filter_map(|it| Some((it.name.as_ref()?, it.span))));
        Offer {
            names: all.filter(|&(_, span)| !program.sources.is_system(span)).map(|(name, _)| &**name).collect(),
            files: loaded.files().map(|file| (real_path(&file.path), file)).collect(),
        }
    }

    /// Our files that an `#include` may mean: the one beside the including file, or else any of that name.
    fn meant(&self, file: &SourceFile) -> Vec<PathBuf> {
        let includes = file.directives.iter().filter(|it| it.kind == DirectiveKind::Include).map(|it| file.parts(it).1);
        let names = includes.filter_map(|operand| str::from_utf8(operand.get(1..operand.len().checked_sub(1)?)?).ok());
        let meant = |name: &str| {
            let beside = Some(folder_of(&file.path).join(name)).filter(|it| it.is_file()).map(|it| real_path(&it));
            let is_meant = |own: &&PathBuf| beside.as_ref().map_or(own.ends_with(name), |it| it == *own);
            self.files.keys().filter(is_meant).cloned().collect::<Vec<_>>()
        };
        names.flat_map(meant).collect()
    }

    fn read(&self, path: &'a Path) -> Outsider<'a> {
        // It is no input: an earlier run's copy of the program may be among these, and is to be replaced.
        let text = std::fs::read(path).unwrap_or_default();
        let (named, defined, included) = Default::default();
        let mut outsider = Outsider { path, named, defined, has_main: false, included };
        if FileKind::of(path) == Some(FileKind::Fortran) {
            // Fortran knows no letter case, and its compilers add an underscore.
            let text = String::from_utf8_lossy(&text).to_lowercase();
            let words = text.split(|it: char| !it.is_alphanumeric() && it != '_').map(|it| it.trim_end_matches('_'));
            let words: FxHashSet<&str> = words.collect();
            outsider.named = self
                .names
                .iter()
                .copied()
                .filter(|it| words.contains(it.to_lowercase().trim_end_matches('_')))
                .collect();
            return outsider;
        }
        let file = SourceFile::new(path.into(), text.into());
        let (mut included, mut next): (IndexSet<PathBuf>, usize) = (self.meant(&file).into_iter().collect(), 0);
        while let Some(header) = included.get_index(next) {
            included.extend(self.meant(&self.files[header]));
            next += 1;
        }
        let mut mentioned: FxHashSet<&str> = words::names(&file.text, 0..file.text.len()).collect();
        let mut macros: Vec<_> = included.iter().flat_map(|it| self.files[it].macro_definitions()).collect();
        while let Some(used) =
            macros.iter().position(|it| str::from_utf8(it.name).is_ok_and(|it| mentioned.contains(it)))
        {
            mentioned.extend(macros.swap_remove(used).names());
        }
        outsider.named = mentioned.iter().filter_map(|&name| self.names.get(name).copied()).collect();
        outsider.defined = outsider.named.extract_if(|name| file.defines(name)).collect();
        outsider.has_main = mentioned.contains("main") && file.defines("main");
        Outsider { included: included.into_iter().collect(), ..outsider }
    }
}

impl Outsiders {
    pub fn new(loaded: &Loaded, project: &[PathBuf]) -> Outsiders {
        let offer = Offer::new(loaded);
        let owned = |names: &mut dyn Iterator<Item = &&str>| names.map(|&it| it.to_owned()).collect();
        let Some(paths) = sources(project) else {
            return Outsiders { named: owned(&mut offer.names.iter()), ..Outsiders::default() };
        };
        // The other programs of the build are judged as themselves.
        let other_mains: Vec<PathBuf> = loaded.other_mains().iter().map(|it| real_path(it)).collect();
        let is_outside = |path: &&PathBuf| {
            Some(real_path(path)).is_some_and(|it| !offer.files.contains_key(&it) && !other_mains.contains(&it))
        };
        let mut all: Vec<Outsider> = paths.iter().filter(is_outside).map(|path| offer.read(path)).collect();
        // A folder with a file of the same name that defines the same is a copy of this one, or its twin.
        let is_twin = |it: &&Outsider| {
            !it.defined.is_empty() && offer.files.keys().any(|own| own.file_name() == it.path.file_name())
        };
        let twins: FxHashSet<&Path> = all.iter().filter(is_twin).map(|it| folder_of(it.path)).collect();
        let programs: FxHashSet<&Path> = all.iter().filter(|it| it.has_main).map(|it| folder_of(it.path)).collect();
        let is_ours = |folder: &Path| offer.files.keys().any(|own| folder_of(own) == folder);
        all.retain(|it| !it.included.is_empty() || is_ours(folder_of(it.path)) || !twins.contains(folder_of(it.path)));
        let is_variant = |it: &&Outsider| {
            let folder = folder_of(it.path);
            !it.has_main
                && FileKind::of(it.path) == Some(FileKind::Unit)
                && (is_ours(folder) || !programs.contains(folder))
        };
        // A definition that sees our declaration must keep fitting it.
        let fitting = all.iter().filter(|it| !it.included.is_empty()).flat_map(|it| &it.defined);
        let included = all.iter().flat_map(|it| it.included.iter().map(|own| (own.clone(), it.path.to_path_buf())));
        Outsiders {
            named: owned(&mut all.iter().flat_map(|it| &it.named).chain(fitting)),
            replaced: owned(&mut all.iter().filter(is_variant).flat_map(|it| &it.defined)),
            included: included.collect(),
        }
    }

    pub fn name(&self, name: &str) -> bool {
        self.named.contains(name)
    }

    /// A file that compiles this one with macros and callers of its own.
    pub fn includer(&self, file: &Path) -> Option<&Path> {
        self.included.get(&real_path(file)).map(PathBuf::as_path)
    }

    pub fn include_any(&self) -> bool {
        !self.included.is_empty()
    }
}
