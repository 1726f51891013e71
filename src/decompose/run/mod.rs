//! Counts accesses by running: builds an instrumented copy of the program in a temporary folder, with the user's
//! compiler and flags, and runs it once for each layout. The user's files are not touched.

mod instrument;
mod strides;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use indexmap::IndexMap;

use super::compiler::HostCompiler;
use super::layout::ProcessorLayout;
use super::mapping::{AxisAlignment, Mapping};
use super::references::{References, is_users};
use super::tally::{AccessTally, Catalogue};
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::front::Loaded;
use crate::ir::{Body, Name, Span};
use instrument::Probes;

pub const ASSUMPTIONS: [&str; 2] = [
    "the counts are those of one run, with its command line and input",
    "all that a line reads or writes in one memory travels as one message, in the order in which the lines first ran",
];

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    pub arguments: Vec<String>,
    pub directory: Option<PathBuf>,
    pub environment: Vec<(String, String)>,
    pub cache: Option<CacheGeometry>,
}

/// The cache of each processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct CacheGeometry {
    pub bytes: u64,
    pub line: u64,
    pub ways: u64,
}

#[derive(Debug)]
pub struct CacheReport {
    pub cache: CacheGeometry,
    pub hits: u64,
    pub misses: u64,
    /// In the order in which they first happened.
    pub stale: Vec<StaleRead>,
}

/// Reads of cached copies that another processor's write had outdated.
#[derive(Debug)]
pub struct StaleRead {
    pub array: Name,
    pub read: Position,
    pub written: Position,
    pub count: u64,
}

/// `SIZE[,line=BYTES][,ways=N]`, where a size may end in `k` or `M`, for powers of 1024.
impl std::str::FromStr for CacheGeometry {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<CacheGeometry, String> {
        let mut cache = CacheGeometry { bytes: 32 << 10, line: 64, ways: 8 };
        for setting in text.to_ascii_lowercase().split(',') {
            let (key, value) = setting.split_once('=').unwrap_or(("size", setting));
            let value = value.trim().trim_end_matches(['b', 'i']);
            let (digits, unit) = [('k', 1 << 10), ('m', 1 << 20)]
                .iter()
                .find_map(|&(suffix, unit)| Some((value.strip_suffix(suffix)?, unit)))
                .unwrap_or((value, 1));
            let number = digits
                .trim()
                .parse::<u64>()
                .ok()
                .and_then(|number| number.checked_mul(unit))
                .filter(|number| (1..=1 << 30).contains(number));
            *match key.trim() {
                "size" => &mut cache.bytes,
                "line" => &mut cache.line,
                "ways" => &mut cache.ways,
                other => return Err(format!("`{other}` is not size, line or ways")),
            } = number.ok_or_else(|| format!("`{setting}` is not a number from 1 to 1024M"))?;
        }
        match cache.bytes % (cache.line * cache.ways) {
            0 => Ok(cache),
            _ => Err(format!(
                "{} bytes are no whole number of sets of {} lines of {} bytes",
                cache.bytes, cache.ways, cache.line
            )),
        }
    }
}

pub struct Instrumented {
    folder: tempfile::TempDir,
    probes: Probes,
    options: RunOptions,
}

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    std::fs::write(path, content).map_err(|error| Diagnostic::io("write", path, &error))
}

/// Which files the run opens is not seen, so each that the program names counts as an input.
fn note_named_files(program: &crate::ir::Program, options: &RunOptions) {
    let folder = options.directory.clone().unwrap_or_default();
    for variable in program.variables.values() {
        if let crate::ir::Storage::Literal(text) = &variable.storage {
            crate::files::note_input(&folder.join(String::from_utf8_lossy(text).trim_end_matches('\0')));
        }
    }
}

impl Instrumented {
    pub fn build(
        loaded: &Loaded,
        mapping: &Mapping,
        references: &References,
        options: RunOptions,
    ) -> Result<Instrumented> {
        let program = &loaded.program;
        let is_unread = |(id, function): &(_, &crate::ir::Function)| {
            matches!(function.body, Body::Opaque { .. }) && is_users(program, *id)
        };
        if let Some((_, function)) = program.functions.iter().find(is_unread) {
            let message = format!("`{}` could not be read, so its accesses cannot be counted", function.name);
            return Err(Diagnostic::error(message).at(loaded.position(function.span)));
        }
        note_named_files(program, &options);
        let folder = crate::files::scratch_in(&std::env::temp_dir());
        let folder = folder.map_err(|error| Diagnostic::io("make a folder in", &std::env::temp_dir(), &error))?;
        let (mut probes, mut objects) = (Probes::default(), Vec::new());
        for unit in loaded.commands().map(|(unit, _)| Span { unit, ..Span::default() }) {
            let source = folder.path().join(format!("unit{}.i", unit.unit));
            write(&source, instrument::instrument(loaded, mapping, references, unit.unit, &mut probes))?;
            objects.push(HostCompiler::of(loaded, unit)?.compile(&source)?);
        }
        let runtime = folder.path().join("runtime.c");
        let sizes =
            format!("#define SITES {}\n#define PLACEMENTS {}\n", 2 * probes.sources.len(), probes.placements.len());
        write(&runtime, sizes + include_str!("runtime.c"))?;
        write(&folder.path().join("probes.h"), include_str!("probes.h"))?;
        let main = program.main.map_or(Span::default(), |main| program[main].span);
        HostCompiler::of(loaded, main)?.link(&runtime, &objects, &folder.path().join("program"))?;
        Ok(Instrumented { folder, probes, options })
    }

    /// The numbers that `read_layout` in runtime.c expects.
    fn layout_text(&self, mapping: &Mapping, layout: &ProcessorLayout) -> String {
        let cache =
            self.options.cache.map_or([0; 3], |cache| [cache.bytes / cache.line / cache.ways, cache.ways, cache.line]);
        let mut numbers: Vec<i128> = vec![layout.processors.into()];
        numbers.extend(
            cache.map(i128::from).into_iter().chain([mapping.templates.len() as i128, mapping.arrays.len() as i128]),
        );
        for (template, axes) in mapping.templates.iter().zip(&layout.axes) {
            numbers.push(axes.len() as i128);
            numbers.extend(
                axes.iter()
                    .zip(&template.extents)
                    .flat_map(|(axis, &extent)| [extent, axis.block, axis.processors, axis.stride]),
            );
        }
        for array in &mapping.arrays {
            numbers.extend([array.template as i128, array.element_bytes, array.extents.len() as i128]);
            numbers.extend(
                array.extents.iter().enumerate().flat_map(|(dimension, &extent)| [extent, array.stride(dimension)]),
            );
            numbers.extend(array.alignment.iter().flat_map(|alignment| {
                match alignment {
                    AxisAlignment::At(at) => at
                        .coefficients
                        .first()
                        .map_or([0, 0, at.constant], |&(symbol, scale)| [symbol.0 as i128, scale, at.constant]),
                    AxisAlignment::Replicated => [0; 3],
                }
            }));
        }
        numbers.iter().map(|number| format!("{number}\n")).collect()
    }

    /// What the program prints goes to standard error, or with `is_quiet` nowhere.
    pub fn run(
        &self,
        mapping: &Mapping,
        layout: &ProcessorLayout,
        catalogue: &mut Catalogue,
        is_quiet: bool,
    ) -> Result<(Vec<AccessTally>, Option<CacheReport>)> {
        let [program, layout_file, counts_file] =
            ["program", "layout", "counts"].map(|name| self.folder.path().join(name));
        write(&layout_file, self.layout_text(mapping, layout))?;
        write(&counts_file, "")?;
        let mut command = Command::new(&program);
        command.args(&self.options.arguments).envs(self.options.environment.iter().cloned());
        command.env("MPIWEAVE_LAYOUT", &layout_file).env("MPIWEAVE_COUNTS", &counts_file);
        command.stdout(if is_quiet { Stdio::null() } else { std::io::stderr().into() });
        if let Some(directory) = &self.options.directory {
            command.current_dir(directory);
        }
        let status = command.status().map_err(|error| Diagnostic::io("run", &program, &error))?;
        let counts =
            std::fs::read_to_string(&counts_file).map_err(|error| Diagnostic::io("read", &counts_file, &error))?;
        let records = counts
            .strip_suffix("end\n")
            .ok_or_else(|| Diagnostic::error(format!("the program ended without giving its counts ({status})")))?;
        let outcome = self.read(records, mapping, catalogue)?;
        if !status.success() {
            catalogue
                .findings
                .push(Diagnostic::warning(format!("the program failed ({status}); the counts are those up to then")));
        }
        Ok(outcome)
    }

    fn read(
        &self,
        records: &str,
        mapping: &Mapping,
        catalogue: &mut Catalogue,
    ) -> Result<(Vec<AccessTally>, Option<CacheReport>)> {
        let sources = &catalogue.program.sources;
        let position = |site: usize| sources.position(self.probes.sources[site / 2].1);
        let is_known = |site: usize, array: usize| site / 2 < self.probes.sources.len() && array < mapping.arrays.len();
        let mut tallies: IndexMap<(usize, usize), AccessTally> = IndexMap::new();
        let mut stale: IndexMap<(Position, Position, usize), u64> = IndexMap::new();
        let (mut hits, mut misses) = (0, 0);
        for line in records.lines() {
            let (kind, numbers) = line.split_once(' ').unwrap_or_default();
            match (kind, &numbers.split(' ').map_while(|number| number.parse().ok()).collect::<Vec<usize>>()[..]) {
                ("a", &[site, array, processor, memory, count]) if is_known(site, array) => {
                    let (function, span) = self.probes.sources[site / 2];
                    let tally = tallies
                        .entry((site, array))
                        .or_insert_with(|| catalogue.tally(&[], function, span, array, site % 2 == 1));
                    catalogue.add(tally, (processor as u32, memory as u32), Ok(count as u64));
                }
                ("s", &[site, array, writer, _, count]) if is_known(site.max(writer), array) => {
                    *stale.entry((position(site), position(writer), array)).or_default() += count as u64;
                }
                ("c", &[all_hits, all_misses]) => (hits, misses) = (all_hits as u64, all_misses as u64),
                ("o", &[placement, ..]) if placement < self.probes.placements.len() => {
                    let message = "an iteration is placed on an element outside the template";
                    return Err(Diagnostic::error(message).at(sources.position(self.probes.placements[placement])));
                }
                _ => {
                    return Err(Diagnostic::error(
                        "the counts are damaged: the program has written outside its own memory",
                    ));
                }
            }
        }
        let stale = stale.into_iter().map(|((read, written, array), count)| StaleRead {
            array: mapping.arrays[array].name.clone(),
            read,
            written,
            count,
        });
        Ok((
            tallies.into_values().collect(),
            self.options.cache.map(|cache| CacheReport { cache, hits, misses, stale: stale.collect() }),
        ))
    }
}
