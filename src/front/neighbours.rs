//! What the files beside a program tell about the functions that it lacks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use crate::ir::{Body, FunctionId, Program};
use crate::source::SourceFile;

/// The functions without source that a file beside the program's own defines, if that file uses MPI.
pub fn left_out_senders(program: &Program) -> FxHashSet<FunctionId> {
    let lacking = program.functions.iter().filter(|it| matches!(it.1.body, Body::External));
    let lacking: Vec<_> = lacking.filter(|it| !program.sources.is_system(it.1.span)).collect();
    if lacking.is_empty() {
        return FxHashSet::default();
    }
    let lines = program.sources.units.iter().flat_map(|unit| &unit.lines).filter(|line| !line.system);
    let written: FxHashSet<&Path> = lines.map(|line| &*line.file).collect();
    let own: FxHashSet<PathBuf> = written.into_iter().filter_map(|path| path.canonicalize().ok()).collect();
    let folders: BTreeSet<&Path> = own.iter().filter_map(|path| path.parent()).collect();
    let beside = folders.into_iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let is_source =
        |path: &PathBuf| path.extension().is_some_and(|it| ["c", "cc", "cpp", "cxx"].iter().any(|end| it == *end));
    let mut senders = FxHashSet::default();
    for path in beside.filter(|path| is_source(path) && path.is_file() && !own.contains(path)) {
        let text = crate::files::read(&path).unwrap_or_default();
        let holds = |word: &str| memchr::memmem::find(&text, word.as_bytes()).is_some();
        let named: Vec<_> = lacking.iter().filter(|it| holds(&it.1.name)).collect();
        if !named.is_empty() && holds("MPI_") {
            let file = SourceFile::new(path.into(), text.into());
            senders.extend(named.into_iter().filter(|it| defines(&file, &it.1.name)).map(|it| it.0));
        }
    }
    senders
}

/// Whether the name is followed by a list in parentheses, and that by a body.
fn defines(file: &SourceFile, name: &str) -> bool {
    let words: Vec<&[u8]> = file.tokens.iter().map(|token| file.spelling(token)).collect();
    (0..words.len()).filter(|&at| words[at..].starts_with(&[name.as_bytes(), b"("])).any(|at| {
        let mut depth = 0;
        let mut rest = words[at + 1..].iter().skip_while(|&&word| {
            depth += i32::from(word == b"(") - i32::from(word == b")");
            depth > 0
        });
        rest.nth(1).is_some_and(|&next| next == b"{")
    })
}
