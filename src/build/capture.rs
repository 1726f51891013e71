//! Records a build's compiles, by preloading a small library that notes the arguments of each process.
//!
//! What is kept is the innermost command, which a wrapper such as `mpicc` runs, so it shows the MPI's include path.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use super::cache::ObjectCache;
use super::compile::{command, run, run_quietly, scratch_folder};
use super::database::DatabaseEntry;
use super::invocation::{CompilerCall, CompilerStage, response_words};
use super::wrapper::{OVERRIDE, is_clang, path_flags};
use crate::diagnostic::{Diagnostic, Result};
use crate::files::{find_program, real_path};
use crate::front::resolve;

const LIBRARY: &str = include_str!("capture.c");

/// C compilers, without any target before the name or version after it.
const COMPILERS: [&str; 14] =
    ["cc", "gcc", "clang", "icc", "icx", "nvc", "pgcc", "armclang", "amdclang", "craycc", "xlc", "fcc", "c89", "c99"];

/// What compiles other languages, by the same kind of name.
const OTHER_COMPILERS: [(&str, &[&str]); 2] = [
    ("C++", &["c++", "g++", "clang++", "cc1plus", "icpc", "icpx", "nvc++"]),
    ("Fortran", &["gfortran", "f95", "f951", "flang", "ifort", "ifx", "nvfortran"]),
];

/// Runs the build, and gives its status, its compiles, and any other language whose compiler it ran.
pub fn capture(build: &[OsString]) -> Result<(ExitStatus, Vec<DatabaseEntry>, Option<&'static str>)> {
    let scratch = scratch_folder()?;
    let (source, library, logs) =
        (scratch.path().join("capture.c"), scratch.path().join("capture.so"), scratch.path().join("logs"));
    let prepared = std::fs::write(&source, LIBRARY).and_then(|()| std::fs::create_dir(&logs));
    prepared.map_err(|error| Diagnostic::io("write in", scratch.path(), &error))?;
    let compiler = ["cc", "gcc", "clang"].into_iter().find_map(|name| find_program(name, Path::new("")));
    let compiler = compiler
        .ok_or_else(|| Diagnostic::error("`capture` needs a C compiler, and found none of cc, gcc and clang"))?;
    let mut compile = command([compiler]);
    run_quietly(compile.args(["-shared", "-fPIC", "-o"]).args([&library, &source]), || {
        "cannot build the recorder".into()
    })?;

    let ahead_of = |name: &str, ours: OsString| {
        [ours].into_iter().chain(std::env::var_os(name)).collect::<Vec<_>>().join(std::ffi::OsStr::new(":"))
    };
    let mut build = command(build);
    build.env("MPIWEAVE_CAPTURE", &logs).env("LD_PRELOAD", ahead_of("LD_PRELOAD", library.into()));
    // On a hit ccache starts no compiler, and a program under the address sanitiser objects to a preloaded library.
    build.env("CCACHE_DISABLE", "1").env("ASAN_OPTIONS", ahead_of("ASAN_OPTIONS", "verify_asan_link_order=0".into()));
    let status = run(&mut build)?;

    let files = std::fs::read_dir(&logs).map_err(|error| Diagnostic::io("read", &logs, &error))?;
    let logs: Vec<Vec<u8>> = files.flatten().filter_map(|file| std::fs::read(file.path()).ok()).collect();
    let mut entries: Vec<DatabaseEntry> = logs.iter().filter_map(|log| entries_of(log)).flatten().collect();
    if let Ok(cache) = ObjectCache::open() {
        entries.retain(|entry| !entry.directory.starts_with(&cache.root));
    }
    entries.sort_by_key(|entry| entry.arguments.as_ref().map(|words| (words.len(), words.clone())));
    Ok((status, entries, logs.iter().filter_map(|log| other_language(log)).min()))
}

fn other_language(log: &[u8]) -> Option<&'static str> {
    let program = std::str::from_utf8(log).ok()?.split('\0').nth(5)?;
    OTHER_COMPILERS.iter().find(|(_, names)| is_one_of(program, names)).map(|it| it.0)
}

fn is_compiler(program: &str) -> bool {
    is_one_of(program, &COMPILERS)
}

fn is_one_of(program: &str, names: &[&str]) -> bool {
    let name = program.rsplit('/').next().unwrap_or(program);
    let unversioned =
        name.rsplit('-').find(|part| !part.chars().all(|letter| letter.is_ascii_digit() || letter == '.'));
    unversioned.is_some_and(|name| names.contains(&name))
}

fn entries_of(log: &[u8]) -> Option<Vec<DatabaseEntry>> {
    let mut fields = std::str::from_utf8(log).ok()?.split_terminator('\0');
    let directory = Path::new(fields.next()?);
    let (program, cpath, c_include_path, overrides) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
    let words: Vec<String> =
        fields.flat_map(|word| word.strip_prefix('\u{1}').map_or_else(|| vec![word.into()], response_words)).collect();
    let invocation = CompilerCall::parse(directory, &words).ok()?;
    if !is_compiler(&invocation.compiler)
        || invocation.stage() == CompilerStage::Query
        || invocation.has_flag(&["-cc1"])
    {
        return None;
    }
    let output = invocation.values("-o").last().filter(|_| invocation.stage() == CompilerStage::Compile);
    // The build may have a search path of its own.
    let usual = find_program(&invocation.compiler, directory).map(|path| real_path(&path));
    let is_usual = program.is_empty() || usual == Some(real_path(&directory.join(program)));
    let compiler = if is_usual { &invocation.compiler } else { program };
    let paths = path_flags(|name| Some(if name == "CPATH" { cpath } else { c_include_path }.into()));
    let is_clang = is_clang(compiler, directory);
    let prefix =
        if is_clang && !overrides.is_empty() { vec!["env".into(), format!("{OVERRIDE}={overrides}")] } else { vec![] };
    let compile = [prefix, vec![compiler.to_owned()], invocation.code_flags(is_clang), paths].concat();
    let entry = |source: &str| {
        let language = if source.ends_with(".c") { &[][..] } else { &["-x", "c"] };
        let rest =
            language.iter().copied().chain(["-c", source]).chain(output.into_iter().flat_map(|object| ["-o", object]));
        DatabaseEntry {
            directory: directory.to_path_buf(),
            file: resolve(directory, Path::new(source)),
            arguments: Some(compile.iter().cloned().chain(rest.map(String::from)).collect()),
            command: None,
            output: output.map(|object| resolve(directory, Path::new(object))),
        }
    };
    Some(invocation.sources().map(entry).collect())
}

/// One entry for each source and object, the last given, in a fixed order. A build that is nearly up to date compiles
/// little, so earlier entries stay; those of files that are gone, such as configure's probes, do not.
pub fn merge(entries: impl IntoIterator<Item = DatabaseEntry>) -> Vec<DatabaseEntry> {
    let key = |entry: &DatabaseEntry| {
        (resolve(&entry.directory, &entry.file), entry.output.as_ref().map(|output| resolve(&entry.directory, output)))
    };
    let merged: BTreeMap<(PathBuf, Option<PathBuf>), DatabaseEntry> =
        entries.into_iter().map(|entry| (key(&entry), entry)).collect();
    merged.into_iter().filter(|((file, _), _)| file.exists()).map(|(_, entry)| entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compilers_are_known_by_any_of_their_names() {
        assert!(["cc", "/usr/bin/x86_64-linux-gnu-gcc-12", "clang-14.0"].into_iter().all(is_compiler));
        assert!(!["mpicc", "/usr/lib/gcc/12/cc1", "g++", "gcc-ar", "rm", "clang-format"].into_iter().any(is_compiler));
    }

    #[test]
    fn a_link_of_two_sources_gives_two_compiles() {
        let entries = entries_of(b"/src\0\0h\0\0\0gcc\0\x01-DA='1 2' a.c\0b.c\0-o\0ab\0-lm\0").unwrap();
        assert_eq!(entries[0].arguments.as_ref().unwrap(), &["gcc", "-DA=1 2", "-I", "h", "-c", "a.c"]);
        assert_eq!((entries.len(), entries[1].file.as_path()), (2, Path::new("/src/b.c")));
    }
}
