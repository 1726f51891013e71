//! Tests of the front end as a whole. They run the real C compiler.

mod against_compiler;
mod against_lang_c;
mod floating;
mod fuzz;
mod grammar;
mod linking;
mod locating;
mod refusals;
mod scopes;

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::*;
use crate::ir::{self, Span};
use crate::mpi::Vendor;

/// A folder with these files. Each that ends in `.c` is a unit of the input.
fn project<T: AsRef<[u8]>>(files: &[(&str, T)]) -> (TempDir, Input) {
    let folder = tempfile::tempdir().unwrap();
    let mut units = Vec::new();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        let command =
            CompileCommand { directory: folder.path().into(), file: name.into(), compiler: None, flags: Vec::new() };
        units.extend(name.ends_with(".c").then_some(command));
    }
    (folder, Input::new(units, Vendor::OpenMpi))
}

/// Loads a program, and verifies it.
fn loaded(input: &Input) -> Loaded {
    let loaded = load(input).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(ir::verify(&loaded.program), Vec::<String>::new());
    loaded
}

/// The calls of a function, in the order of the source.
fn calls_of<'a>(loaded: &'a Loaded, callee: &str) -> Vec<(Span, &'a ir::Call)> {
    let program = &loaded.program;
    let all = program.definitions().flat_map(|(_, definition)| program.calls_in(definition.root));
    let named = all.filter(|(_, call)| program.direct_callee(call).is_some_and(|id| &*program[id].name == callee));
    let mut calls: Vec<_> = named.map(|(instruction, call)| (program[instruction].span, call)).collect();
    calls.sort_by_key(|(span, _)| *span);
    calls
}

/// The files of `grammar-tests`, in order.
fn grammar_files() -> Vec<std::path::PathBuf> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("grammar-tests")).unwrap();
    let mut files: Vec<_> = entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "c"))
        .collect();
    files.sort();
    files
}

/// SplitMix64.
struct Random(u64);

impl Random {
    fn seeds(usual: u64) -> impl Iterator<Item = Random> {
        crate::tests::mutation::seeds(usual).map(Random)
    }

    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
