//! Which objects a link command puts in the program, found as a linker finds them: by their symbols.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use object::read::archive::ArchiveFile;
use object::{Object as _, ObjectKind, ObjectSymbol};

use super::compile::{command, run_quietly, scratch_folder};
use super::flags::value_of;
use super::invocation::CompilerArgument;
use crate::diagnostic::{Diagnostic, Result};
use crate::files::folder_of;

/// An object file, or a member of an archive.
#[derive(Clone, Debug)]
pub struct ObjectFile {
    /// As a linker would call it: `a.o` or `libb.a(b.o)`.
    pub name: String,
    /// The file that holds it.
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// The index of the argument that brings it in.
    pub argument: usize,
    pub holder: ObjectHolder,
    pub symbols: ObjectSymbols,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectHolder {
    /// The argument is the object itself.
    Itself,
    Archive,
    /// An archive all of whose members are linked.
    WholeArchive,
    /// The argument is a shared library, which is never rewritten.
    Shared,
}

#[derive(Clone, Debug, Default)]
pub struct ObjectSymbols {
    pub defined: BTreeSet<String>,
    pub undefined: BTreeSet<String>,
}

#[derive(Default)]
struct ObjectResolver {
    linked: Vec<ObjectFile>,
    defined: BTreeSet<String>,
    wanted: BTreeSet<String>,
    /// Members not yet needed, of the archives that are still being searched.
    waiting: Vec<ObjectFile>,
    is_whole: bool,
    is_static: bool,
    is_in_group: bool,
}

/// The objects in link order. Libraries that only the compiler's own search path holds are left out.
pub fn resolve(arguments: &[CompilerArgument]) -> Result<Vec<ObjectFile>> {
    let flags = || {
        arguments
            .iter()
            .filter_map(|argument| if let CompilerArgument::Flag(group) = argument { Some(group) } else { None })
    };
    let mut folders: Vec<PathBuf> = flags().filter_map(|group| value_of(group, "-L")).map(PathBuf::from).collect();
    folders.extend(std::env::var_os("LIBRARY_PATH").iter().flat_map(std::env::split_paths));
    let mut linker =
        ObjectResolver { is_static: flags().any(|group| group[0] == "-static"), ..ObjectResolver::default() };
    linker.wanted.extend(flags().filter_map(|group| value_of(group, "-u")).chain(["main"]).map(String::from));
    for (index, argument) in arguments.iter().enumerate() {
        match argument {
            CompilerArgument::File(path) | CompilerArgument::Source(path) => linker.add(Path::new(path), index)?,
            CompilerArgument::Flag(group) => {
                let passed_on = value_of(group, "-Wl,").or_else(|| value_of(group, "-Xlinker"));
                for word in passed_on.iter().flat_map(|words| words.split(',')) {
                    linker.obey(word)?;
                }
                if let Some(library) = value_of(group, "-l").and_then(|name| linker.find(name, &folders)) {
                    linker.add(&library, index)?;
                }
            }
        }
    }
    Ok(linker.linked)
}

impl ObjectResolver {
    fn obey(&mut self, word: &str) -> Result<()> {
        match word.trim_start_matches('-').split('=').next().filter(|_| word.starts_with('-')) {
            Some("whole-archive") => self.is_whole = true,
            Some("no-whole-archive") => self.is_whole = false,
            Some("Bstatic") => self.is_static = true,
            Some("Bdynamic") => self.is_static = false,
            Some("start-group" | "(") => self.is_in_group = true,
            Some("end-group" | ")") => (self.is_in_group, self.waiting) = (false, Vec::new()),
            Some("wrap" | "defsym" | "allow-multiple-definition" | "init" | "fini" | "entry") => {
                return Err(Diagnostic::error(format!(
                    "with the linker's {word}, a call may not reach the function that it names"
                )));
            }
            None if word == "muldefs" => return self.obey("--allow-multiple-definition"),
            None if word.ends_with(".o") || word.ends_with(".a") || word.starts_with('@') => {
                return Err(Diagnostic::error(format!("{word} is passed to the linker behind the compiler's back")));
            }
            _ => {}
        }
        Ok(())
    }

    fn find(&self, name: &str, folders: &[PathBuf]) -> Option<PathBuf> {
        let names = match name.strip_prefix(':') {
            Some(exact) => vec![exact.to_string()],
            None if self.is_static => vec![format!("lib{name}.a")],
            None => vec![format!("lib{name}.so"), format!("lib{name}.a")],
        };
        folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))).find(|path| path.is_file())
    }

    fn add(&mut self, path: &Path, argument: usize) -> Result<()> {
        let bytes = std::fs::read(path).map_err(|error| Diagnostic::io("read", path, &error))?;
        let unreadable = |error: object::Error| Diagnostic::error(format!("cannot read {}: {error}", path.display()));
        let object = |name: String, bytes: Vec<u8>, holder| {
            Ok::<_, Diagnostic>(ObjectFile {
                symbols: symbols(&name, &bytes)?,
                name,
                path: path.into(),
                bytes,
                argument,
                holder,
            })
        };
        if !bytes.starts_with(b"!<") {
            let is_shared = object::File::parse(&*bytes).is_ok_and(|file| file.kind() == ObjectKind::Dynamic);
            // A library such as libm.so may be a linker script, which names system libraries.
            if is_shared || path.extension().is_none_or(|extension| extension != "so") {
                self.link(object(
                    path.display().to_string(),
                    bytes,
                    if is_shared { ObjectHolder::Shared } else { ObjectHolder::Itself },
                )?);
            }
            return Ok(());
        }
        for member in ArchiveFile::parse(&*bytes).map_err(unreadable)?.members() {
            let member = member.map_err(unreadable)?;
            let name = String::from_utf8_lossy(member.name());
            let content = match member.is_thin() {
                true => {
                    std::fs::read(folder_of(path).join(&*name)).map_err(|error| Diagnostic::io("read", path, &error))?
                }
                false => member.data(&*bytes).map_err(unreadable)?.to_vec(),
            };
            let name = format!("{}({name})", path.display());
            if self.is_whole {
                self.link(object(name, content, ObjectHolder::WholeArchive)?);
            } else {
                // A linker passes over a member that is no object.
                self.waiting.extend(object(name, content, ObjectHolder::Archive));
            }
        }
        while let Some(needed) =
            self.waiting.iter().position(|member| !member.symbols.defined.is_disjoint(&self.wanted))
        {
            let member = self.waiting.remove(needed);
            self.link(member);
        }
        if !self.is_in_group {
            self.waiting.clear();
        }
        Ok(())
    }

    fn link(&mut self, object: ObjectFile) {
        self.defined.extend(object.symbols.defined.iter().cloned());
        self.wanted.extend(object.symbols.undefined.iter().cloned());
        self.wanted.retain(|name| !self.defined.contains(name));
        self.linked.push(object);
    }
}

fn symbols(name: &str, bytes: &[u8]) -> Result<ObjectSymbols> {
    let mut found = ObjectSymbols::default();
    let mut note = |symbol: &str, is_defined: bool| {
        _ = if is_defined { &mut found.defined } else { &mut found.undefined }.insert(symbol.to_string());
    };
    match object::File::parse(bytes).ok().filter(|file| file.symbol_by_name("__gnu_lto_slim").is_none()) {
        Some(file) => {
            let table = if file.kind() == ObjectKind::Dynamic { file.dynamic_symbols() } else { file.symbols() };
            // A weak reference pulls nothing out of an archive.
            for symbol in table.filter(|symbol| symbol.is_global() && !(symbol.is_weak() && symbol.is_undefined())) {
                note(symbol.name().unwrap_or_default(), !symbol.is_undefined());
            }
        }
        // Only the compiler's plug-in, which `nm` loads, can read an object for link-time optimisation.
        None => {
            let scratch = scratch_folder()?;
            let copy = scratch.path().join("object.o");
            std::fs::write(&copy, bytes).map_err(|error| Diagnostic::io("write", &copy, &error))?;
            let listing =
                run_quietly(command(["nm", "-g", "-P"]).arg(&copy), || format!("cannot read the symbols of {name}"))?;
            for line in String::from_utf8_lossy(&listing.stdout).lines() {
                if let [symbol, kind, ..] = line.split(' ').collect::<Vec<_>>()[..]
                    && !["w", "v"].contains(&kind)
                {
                    note(symbol, kind != "U");
                }
            }
        }
    }
    Ok(found)
}
