//! The project's source files that are no part of this program, and may call its functions.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use crate::files::{folder_of, real_path};
use crate::front::Loaded;
use crate::source::{grammar, words};

const OF_C: [&str; 9] = ["c", "cc", "cpp", "cxx", "c++", "cu", "hip", "m", "upc"];
const OF_FORTRAN: [&str; 6] = ["f", "for", "f77", "f90", "f03", "f08"];
/// Past so many entries of folders, or in a larger file, any function may be named.
const MOST_ENTRIES: usize = 200_000;
const LARGEST_FILE: u64 = 64 << 20;

pub struct Outsiders {
    /// The program's external functions that they name.
    named: FxHashSet<String>,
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
    let is_source = |path: &PathBuf| (has_extension(path, &OF_C) || has_extension(path, &OF_FORTRAN)) && path.is_file();
    (entries.len() < MOST_ENTRIES).then(|| entries.into_iter().filter(is_source).collect())
}

fn has_extension(path: &Path, among: &[&str]) -> bool {
    path.extension().is_some_and(|own| among.iter().any(|it| own.eq_ignore_ascii_case(it)))
}

impl Outsiders {
    pub fn new(loaded: &Loaded, project: &[PathBuf]) -> Outsiders {
        let program = &loaded.program;
        let is_offered = |(id, it): &(_, &crate::ir::Function)| {
            it.definition().is_some()
                && !it.internal
                && !program.sources.is_system(it.span)
                && Some(*id) != program.main
        };
        let offered: FxHashSet<&str> = program.functions.iter().filter(is_offered).map(|(_, it)| &*it.name).collect();
        let all = || Outsiders { named: offered.iter().map(|&it| it.to_owned()).collect() };
        let Some(paths) = (if offered.is_empty() { Some(Vec::new()) } else { sources(project) }) else { return all() };
        let own = loaded.commands().flat_map(|(unit, _)| loaded.files_of(unit)).map(|path| real_path(&path));
        // The other programs of the build are judged as themselves.
        let own: FxHashSet<PathBuf> = own.chain(loaded.other_mains().iter().map(|it| real_path(it))).collect();
        let own_folders: FxHashSet<&Path> = own.iter().map(|it| folder_of(it)).collect();
        let (mut named, mut defined) = (Vec::new(), FxHashSet::default());
        for path in paths.iter().filter(|path| !own.contains(&real_path(path))) {
            if path.metadata().is_ok_and(|it| it.len() > LARGEST_FILE) {
                return all();
            }
            let text = crate::files::read(path).unwrap_or_default();
            let mut mentioned = mentions(path, &text, &offered);
            for name in if mentioned.is_empty() { Vec::new() } else { grammar::defined_functions(&text) } {
                let own = str::from_utf8(name).ok().and_then(|name| mentioned.take(name));
                defined.extend(own.map(|name| (folder_of(path), name)));
            }
            named.extend(mentioned.into_iter().map(|name| (folder_of(path), name)));
        }
        // A folder with a definition of its own holds another program, or a copy of this one.
        named.retain(|it| own_folders.contains(it.0) || !defined.contains(it));
        Outsiders { named: named.into_iter().map(|(_, name)| name.to_owned()).collect() }
    }

    pub fn name(&self, function: &str) -> bool {
        self.named.contains(function)
    }
}

fn mentions<'n>(path: &Path, text: &[u8], names: &FxHashSet<&'n str>) -> FxHashSet<&'n str> {
    if has_extension(path, &OF_C) {
        return words::names(text, 0..text.len()).filter_map(|word| names.get(word).copied()).collect();
    }
    // Fortran knows no letter case, and its compilers add an underscore.
    let text = String::from_utf8_lossy(text).to_lowercase();
    let words: FxHashSet<&str> =
        text.split(|it: char| !it.is_alphanumeric() && it != '_').map(|it| it.trim_end_matches('_')).collect();
    names.iter().copied().filter(|name| words.contains(name.to_lowercase().trim_end_matches('_'))).collect()
}
