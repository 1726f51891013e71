//! Turns return addresses into call paths with source lines.
//!
//! `mpiweave trace` saves the lines beside the events as soon as the job ends, so a trace outlives the binary that it
//! came from. An address that was not saved is looked up only if its file is still the one that ran.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use la_arena::Arena;
use object::Object;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::places::SiteTable;
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::files::{folder_of, real_path, write_whole};
use crate::traffic::{Frame, Site, SiteId};

pub const FILE_NAME: &str = "lines.json";
/// The libraries through which Fortran and C++ call MPI. Their frames are no part of a site.
const BINDINGS: [&str; 5] = ["libmpi_mpifh", "libmpi_usempi", "libmpi_cxx", "libmpifort", "libmpichfort"];
const VERSION: u32 = 1;

/// An executable or a shared library, as it was when the program ran.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: PathBuf,
    pub size: u64,
    /// In nanoseconds since 1970.
    pub modified: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeAddress {
    pub module: Option<usize>,
    /// As the module's own symbols and debug information count.
    pub offset: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    version: u32,
    /// By module and address: the functions that stand there, outermost first. There are several if some were inlined.
    modules: BTreeMap<String, BTreeMap<u64, Vec<DebugLine>>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct DebugLine {
    function: String,
    file: Option<String>,
    line: Option<u32>,
}

enum DebugFile {
    Unopened,
    Open(Box<addr2line::Loader>),
    /// Why the module cannot be read.
    Lost(String),
}

pub struct Symbolizer {
    sites: SiteTable,
    saved: Saved,
    modules: IndexMap<Module, DebugFile>,
    known: FxHashMap<(String, Vec<CodeAddress>), SiteId>,
    /// The modules in which an MPI call has no source line.
    bare: Vec<usize>,
}

impl Symbolizer {
    pub fn open(folder: &Path) -> Result<Symbolizer> {
        let file = folder.join(FILE_NAME);
        let remedy = "delete it, and lines will be taken from the program if that has not changed";
        let unusable = |why: String| Diagnostic::error(format!("{} {why}", file.display())).with_note(remedy);
        let saved: Saved = match crate::files::read(&file) {
            Ok(text) => serde_json::from_slice(&text).map_err(|error| unusable(format!("is damaged: {error}")))?,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                Saved { version: VERSION, ..Saved::default() }
            }
            Err(error) => return Err(Diagnostic::io("read", &file, &error)),
        };
        if saved.version != VERSION {
            return Err(unusable(format!("is in version {}; this mpiweave reads {VERSION}", saved.version)));
        }
        let (sites, modules, known) = Default::default();
        Ok(Symbolizer { sites, saved, modules, known, bare: Vec::new() })
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        write_whole(&folder.join(FILE_NAME), |out| Ok(serde_json::to_writer(out, &self.saved)?))
    }

    pub fn module(&mut self, module: Module) -> usize {
        crate::files::note_input(&module.path);
        let entry = self.modules.entry(module);
        let index = entry.index();
        entry.or_insert(DebugFile::Unopened);
        index
    }

    /// The site of a call that these return addresses lead to, outermost first.
    pub fn site(&mut self, operation: &str, addresses: Vec<CodeAddress>) -> SiteId {
        let key = (operation.to_string(), addresses);
        if let Some(&site) = self.known.get(&key) {
            return site;
        }
        let bindings = key.1.iter().rev().take_while(|address| self.is_in(address, &BINDINGS)).count();
        let own = self.without_start_up(&key.1[..key.1.len() - bindings]);
        let frames: Vec<Frame> = own.iter().flat_map(|&address| self.frames(address)).collect();
        if frames.last().is_some_and(|frame| frame.position.is_none()) {
            self.bare.extend(own.last().and_then(|address| address.module).filter(|last| !self.bare.contains(last)));
        }
        let site = self.sites.intern(operation, frames);
        self.known.insert(key, site);
        site
    }

    /// Whether the name of the address's file starts with one of these.
    fn is_in(&self, address: &CodeAddress, prefixes: &[&str]) -> bool {
        let module = address.module.and_then(|index| self.modules.get_index(index));
        let name = module.and_then(|(module, _)| module.path.file_name()?.to_str()).unwrap_or_default();
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// A stack begins with `_start` and the C library's way to `main`, or with its way into a thread.
    fn without_start_up<'a>(&self, addresses: &'a [CodeAddress]) -> &'a [CodeAddress] {
        let is_libc = |address: &&CodeAddress| self.is_in(address, &["libc.so", "libc-", "libpthread", "ld-musl"]);
        match addresses.iter().skip(1).take_while(is_libc).count() {
            0 => addresses,
            count => &addresses[count + 1..],
        }
    }

    fn frames(&mut self, address: CodeAddress) -> Vec<Frame> {
        let unnamed =
            |name: &str| DebugLine { function: format!("{name}+{:#x}", address.offset), file: None, line: None };
        let lines = match address.module.and_then(|index| self.modules.get_index_mut(index)) {
            None => vec![unnamed("?")],
            Some((module, source)) => {
                let name = module.path.file_name().unwrap_or_default().to_string_lossy();
                let saved = self.saved.modules.entry(module.path.to_string_lossy().into_owned()).or_default();
                let look_up = || source.look_up(module, address.offset).unwrap_or_else(|| vec![unnamed(&name)]);
                saved.entry(address.offset).or_insert_with(look_up).clone()
            }
        };
        let frame = |DebugLine { function, file, line }| {
            let position = file.zip(line).map(|(file, line)| Position::line_of(Path::new(&file), line));
            Frame { function: function.into(), position, instruction: None }
        };
        lines.into_iter().map(frame).collect()
    }

    pub fn warnings(&self) -> Vec<Diagnostic> {
        let warning = |&index: &usize| {
            let (module, source) = self.modules.get_index(index)?;
            let warning =
                Diagnostic::warning(format!("the MPI calls in {} have no source lines", module.path.display()));
            Some(warning.with_note(match source {
                DebugFile::Lost(why) => why.clone(),
                _ => "build it with -g, and record again".into(),
            }))
        };
        self.bare.iter().filter_map(warning).collect()
    }

    pub fn take_sites(&mut self) -> Arena<Site> {
        std::mem::take(&mut self.sites).into_sites()
    }
}

impl DebugFile {
    fn look_up(&mut self, module: &Module, offset: u64) -> Option<Vec<DebugLine>> {
        if let DebugFile::Unopened = self {
            *self = load(module).map_or_else(DebugFile::Lost, |loader| DebugFile::Open(Box::new(loader)));
        }
        let DebugFile::Open(loader) = self else { return None };
        // A return address belongs to the instruction after the call, which may be of another line.
        let call = offset.saturating_sub(1);
        let mut lines = Vec::new();
        if let Ok(mut frames) = loader.find_frames(call) {
            while let Ok(Some(frame)) = frames.next() {
                let name = frame.function.as_ref().and_then(|function| function.demangle().ok());
                let name = name.or_else(|| loader.find_symbol(call).map(Cow::from))?;
                let file = frame.location.as_ref().and_then(|location| location.file);
                let file = file.map(|file| real_path(Path::new(file)).to_string_lossy().into_owned());
                let line = frame.location.and_then(|location| location.line);
                lines.insert(0, DebugLine { function: name.into_owned(), file, line });
            }
        }
        if lines.is_empty() {
            let symbol = loader.find_symbol_info(call)?;
            let name = addr2line::demangle_auto(symbol.name().into(), None);
            let function = format!("{name}+{:#x}", offset.wrapping_sub(symbol.address()));
            lines.push(DebugLine { function, file: None, line: None });
        }
        Some(lines)
    }
}

fn load(module: &Module) -> std::result::Result<addr2line::Loader, String> {
    let found = std::fs::metadata(&module.path).map_err(|error| format!("it cannot be read: {error}"))?;
    let modified = i128::from(found.mtime()) * 1_000_000_000 + i128::from(found.mtime_nsec());
    if !found.is_file() || found.len() != module.size || modified != module.modified.into() {
        return Err("it has changed since the run".into());
    }
    let file = separate_debug_file(&module.path).unwrap_or_else(|| module.path.clone());
    crate::files::note_input(&file);
    addr2line::Loader::new(file).map_err(|error| format!("its debug information cannot be read: {error}"))
}

/// Where debuggers look for the debug information of a stripped file: by its build ID, then by its debug link.
fn separate_debug_file(path: &Path) -> Option<PathBuf> {
    const SYSTEM_FOLDER: &str = "/usr/lib/debug";
    fn build_id(path: &Path) -> Option<Vec<u8>> {
        let data = object::ReadCache::new(std::fs::File::open(path).ok()?);
        Some(object::File::parse(&data).ok()?.build_id().ok()??.to_vec())
    }
    let data = object::ReadCache::new(std::fs::File::open(path).ok()?);
    let file = object::File::parse(&data).ok().filter(|file| !file.has_debug_symbols())?;
    let id = build_id(path);
    let mut places = Vec::new();
    if let Some((first, rest)) = id.as_ref().and_then(|id| id.split_first()) {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        places.push(PathBuf::from(format!("{SYSTEM_FOLDER}/.build-id/{first:02x}/{rest}.debug")));
    }
    if let Ok(Some((name, _))) = file.gnu_debuglink() {
        let (name, folder) = (String::from_utf8_lossy(name), folder_of(path));
        let mirrored = PathBuf::from(format!("{SYSTEM_FOLDER}{}", folder.display()));
        places.extend([folder.to_path_buf(), folder.join(".debug"), mirrored].map(|folder| folder.join(&*name)));
    }
    places.into_iter().find(|place| place.is_file() && place != path && build_id(place) == id)
}
