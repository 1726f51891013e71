//! What the files beside a program tell about the definitions that it lacks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use crate::diagnostic::Diagnostic;
use crate::ir::{Body, FunctionId, Name, Program, Storage};
use crate::source::{FileKind, SourceFile};

/// The source files in the program's folders that are no part of it, and that hold all of `words` and one of `names`.
fn files_beside(program: &Program, words: &[&str], names: &[&Name]) -> Vec<SourceFile> {
    if names.is_empty() {
        return Vec::new();
    }
    let lines = program.sources.units.iter().flat_map(|unit| &*unit.lines).filter(|line| !line.system);
    let written: FxHashSet<&Path> = lines.map(|line| &*line.file).collect();
    let own: FxHashSet<PathBuf> = written.into_iter().filter_map(|path| path.canonicalize().ok()).collect();
    let folders: BTreeSet<&Path> = own.iter().filter_map(|path| path.parent()).collect();
    let beside = folders.into_iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let is_source = |path: &PathBuf| FileKind::of(path) == Some(FileKind::Unit);
    let read = |path: PathBuf| {
        let text = crate::files::read(&path).unwrap_or_default();
        let holds = |word: &str| memchr::memmem::find(&text, word.as_bytes()).is_some();
        let is_wanted = names.iter().any(|name| holds(name)) && words.iter().all(|word| holds(word));
        is_wanted.then(|| SourceFile::new(path.into(), text.into()))
    };
    beside.filter(|path| is_source(path) && path.is_file() && !own.contains(path)).filter_map(read).collect()
}

/// The functions without source that a file beside the program's own defines, if that file uses MPI.
pub fn left_out_senders(program: &Program) -> FxHashSet<FunctionId> {
    let lacking = program.functions.iter().filter(|it| matches!(it.1.body, Body::External));
    let lacking: Vec<_> = lacking.filter(|it| !program.sources.is_system(it.1.span)).collect();
    let files = files_beside(program, &["MPI_"], &Vec::from_iter(lacking.iter().map(|it| &it.1.name)));
    lacking.iter().filter(|it| files.iter().any(|file| file.may_define(&it.1.name))).map(|it| it.0).collect()
}

/// Makes unknown those of the `yielding` definitions that a file beside the program's own would replace.
pub fn doubt_replaced(program: &mut Program, yielding: &[&Name]) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for file in files_beside(program, &[], yielding).iter().filter(|file| !file.may_define("main")) {
        for &name in yielding.iter().filter(|name| file.may_define(name) || file.initialises(name)) {
            let reason = format!("{} would replace the definition of `{name}`", file.path.display());
            for variable in program.variables.values_mut().filter(|it| !it.internal && it.name.as_ref() == Some(name)) {
                variable.storage = Storage::External;
            }
            for function in program.functions.values_mut().filter(|it| !it.internal && it.name == *name) {
                function.body = Body::Opaque { reason: reason.clone() };
            }
            warnings.push(Diagnostic::warning(reason).with_note("add that file if it is a part of the program"));
        }
    }
    warnings
}
