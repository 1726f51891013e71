//! The link of `mpiweave cc`: the recorded objects are a whole program, which is rewritten in memory, and the files
//! that change are compiled to private objects that take the originals' places on the command line.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output};

use rayon::prelude::*;

use super::cache::{ObjectCache, ObjectOrigin};
use super::compile::{command, compile_apart, run, run_quietly, scratch_folder};
use super::invocation::{CompilerArgument, CompilerCall};
use super::memo::{self, LinkMemo};
use super::objects::{self, ObjectFile, ObjectHolder};
use super::stopwatch::{Spent, Stopwatch};
use super::{flags, shadow, vendor};
use crate::diagnostic::{Diagnostic, Result};
use crate::files::{self, real_path};
use crate::front;
use crate::mpi::{self, Kind, Vendor};
use crate::rewrite::{self, Draft, RewriteJob};

/// A longer command line goes through a response file.
const LONGEST_COMMAND_LINE: usize = 100_000;

/// What came of a link command.
pub enum LinkOutcome {
    /// The build's own command ran, or a compile in it failed. There was nothing to weave.
    Original(ExitStatus),
    /// The program was analysed, and linked with whatever changed.
    Woven(LinkMemo),
    /// It should have been woven and could not be, for this reason. The original has been linked.
    Impossible(Diagnostic),
}

pub struct LinkCommand<'a> {
    pub invocation: &'a CompilerCall,
    /// The command as the build gave it.
    pub words: &'a [String],
    pub vendor: Option<Vendor>,
    pub harmless: &'a [String],
    /// Gives the changes as the user is shown them.
    pub show_diff: fn(&Draft) -> Vec<u8>,
    /// How long each part took.
    pub timings: Vec<(String, Spent)>,
    /// What the link of the woven objects printed, held back until it had succeeded.
    pub printed: Option<Output>,
}

impl LinkCommand<'_> {
    pub fn output(&self) -> PathBuf {
        self.invocation.values("-o").last().unwrap_or("a.out").into()
    }

    /// Links the program. `plan` makes the rewrite's job of the recorded units.
    pub fn run(&mut self, plan: impl FnOnce(front::Input) -> Result<RewriteJob>) -> Result<LinkOutcome> {
        let invocation = self.invocation;
        for argument in &invocation.arguments {
            if let CompilerArgument::Source(file) | CompilerArgument::File(file) = argument {
                files::note_input(Path::new(file));
            }
        }
        files::require_no_input(&self.output())?;
        if invocation.has_flag(&["-shared", "-r", "-dynamiclib", "-nostdlib"]) {
            return Ok(LinkOutcome::Original(run(&mut command(self.words))?));
        }
        if let Some(foreign) = foreign_operand(invocation) {
            let status = run(&mut command(self.words))?;
            if !status.success() || invocation.sources().next().is_none() {
                return Ok(LinkOutcome::Original(status));
            }
            let reason = Diagnostic::error(format!("the command names {foreign}, which is neither C nor an object"));
            return Ok(LinkOutcome::Impossible(
                reason.with_note("compile the C files with -c, and link in a second step"),
            ));
        }
        // The names of side files depend on the whole command, so only the command itself writes them rightly.
        let side_files = [
            "-MD",
            "-MMD",
            "-Wp,-M",
            "-Xpreprocessor",
            "--coverage",
            "-ftest-coverage",
            "-gsplit-dwarf",
            "-save-temps",
            "-fstack-usage",
        ];
        let has_side_files = invocation
            .flags()
            .any(|group| side_files.iter().any(|flag| group[0].starts_with(flag)) || group[0].contains(",-M"));
        let runs_first = has_side_files && invocation.sources().next().is_some();
        let first =
            runs_first.then(|| self.timed("link the original", |link| run(&mut command(link.words)))).transpose()?;
        if let Some(status) = first.filter(|status| !status.success()) {
            return Ok(LinkOutcome::Original(status));
        }

        let scratch = scratch_folder()?;
        let (mut arguments, mut records, mut failure) = (Vec::new(), BTreeMap::new(), None);
        for argument in &invocation.arguments {
            match argument {
                CompilerArgument::Source(source) if invocation.sources().any(|known| known == source) => {
                    let name = Path::new(source).file_stem().unwrap_or_default().to_string_lossy();
                    let object = scratch.path().join(format!("{}-{name}.o", arguments.len()));
                    let (status, record) =
                        self.timed("compile", |_| compile_apart(invocation, source, &object, runs_first))?;
                    failure = failure.or((!status.success()).then_some(status));
                    records.extend(record.map(|record| (arguments.len(), record)));
                    arguments.push(CompilerArgument::File(object.to_string_lossy().into_owned()));
                }
                CompilerArgument::Flag(group) if flags::value_of(group, "-x").is_some() => {}
                other => arguments.push(other.clone()),
            }
        }
        if let Some(status) = failure {
            return Ok(LinkOutcome::Original(first.unwrap_or(status)));
        }
        let original = |link: &mut Self| match first {
            Some(status) => Ok(status),
            None if invocation.sources().next().is_none() => link.timed("link", |link| {
                files::require_no_input(&link.output()).and_then(|()| run(&mut command(link.words)))
            }),
            None => link.timed("link", |link| run(&mut link.linker(&arguments, scratch.path())?)),
        };
        match self.weave(&arguments, records, plan) {
            Ok(Some(memo)) if !memo.woven.is_empty() => Ok(LinkOutcome::Woven(memo)),
            Ok(unchanged) => Ok(match (original(self)?, unchanged) {
                (status, Some(memo)) if status.success() => LinkOutcome::Woven(memo),
                (status, _) => LinkOutcome::Original(status),
            }),
            // A link that fails by itself is no failure to weave, and the user needs the linker's own message.
            Err(reason) => Ok(match original(self)? {
                status if !status.success() => LinkOutcome::Original(status),
                _ => LinkOutcome::Impossible(reason),
            }),
        }
    }

    fn timed<T>(&mut self, part: &str, work: impl FnOnce(&Self) -> T) -> T {
        let start = Stopwatch::start();
        let result = work(self);
        self.timings.push((part.to_string(), start.spent()));
        result
    }

    /// `None` if this is no MPI program. The output is linked only if some file changes.
    fn weave(
        &mut self,
        arguments: &[CompilerArgument],
        compiled: BTreeMap<usize, ObjectOrigin>,
        plan: impl FnOnce(front::Input) -> Result<RewriteJob>,
    ) -> Result<Option<LinkMemo>> {
        let objects = self.timed("resolve", |_| objects::resolve(arguments))?;
        if !communicates(&objects) {
            return Ok(None);
        }
        let cache = ObjectCache::open()?;
        let find = |object: &ObjectFile| match compiled.get(&object.argument) {
            Some(record) => Some(record.clone()),
            None => cache.find(&object.bytes, &real_path(&object.path)),
        };
        let program = self.timed("find records", |_| LinkedObjects::new(&objects, find))?;
        let units: Vec<_> = program.recorded.iter().map(|(_, record)| record.unit()).collect();
        let input = front::Input {
            harmless: self.harmless.to_vec(),
            minds_warnings: false,
            ..vendor::input(units, None, self.vendor)?
        };
        let job = RewriteJob { unknown_functions: program.unknown_functions, is_for_one_build: true, ..plan(input)? };
        let folder = cache.link_folder(&real_path(&self.output()))?;
        let digests: Vec<String> = objects.par_iter().map(|object| files::digest(&object.bytes)).collect();
        let key = memo::key(&format!("{digests:?} {:?}", program.recorded));
        let mut memo = match key.as_ref().and_then(|key| LinkMemo::recall(&folder, key)) {
            Some(memo) => memo,
            None => self.weave_anew(&job, &objects, &program.recorded, program.warnings, &folder)?,
        };
        if !memo.woven.is_empty() {
            let scratch = scratch_folder()?;
            let replaced = replace_objects(arguments, &objects, &memo.woven.iter().cloned().collect(), scratch.path())?;
            let failure = || "the woven objects do not link".to_string();
            self.printed =
                Some(self.timed("link", |link| run_quietly(&mut link.linker(&replaced, scratch.path())?, failure))?);
        }
        memo.keep(&folder, key)?;
        cache.prune();
        Ok(Some(memo))
    }

    /// Runs the passes, and compiles the files that they change into `folder`.
    fn weave_anew(
        &mut self,
        job: &RewriteJob,
        objects: &[ObjectFile],
        recorded: &[(usize, ObjectOrigin)],
        warnings: Vec<Diagnostic>,
        folder: &Path,
    ) -> Result<LinkMemo> {
        let rewritten = self.timed("analyse", |_| rewrite::run(job, None))?;
        if let Some(input) = recorded.iter().find_map(|(_, record)| record.changed_input()) {
            return Err(Diagnostic::error(format!("{} changed during the link", input.display())));
        }
        let (draft, warnings) = (rewritten.draft, [rewritten.warnings, warnings].concat());
        if draft.changed().next().is_none() {
            return Ok(LinkMemo::new(Vec::new(), warnings, Vec::new()));
        }
        recorded.iter().try_for_each(|(_, record)| check_headers(record, &job.input))?;
        let start = Stopwatch::start();
        let changed = recorded.par_iter().filter(|(_, record)| !shadow::woven_inputs(record, &draft).is_empty());
        let built: Vec<Result<_>> = changed
            .map(|(index, record)| Ok((*index, shadow::woven_object(record, &objects[*index].bytes, &draft, folder)?)))
            .collect();
        let woven: Vec<(usize, (PathBuf, bool))> = built.into_iter().collect::<Result<_>>()?;
        let fresh = woven.iter().filter(|(_, (_, is_fresh))| *is_fresh).count();
        self.timings.push((format!("recompile {fresh} of {} woven files", woven.len()), start.spent()));
        let woven = woven.into_iter().map(|(index, (object, _))| (index, object)).collect();
        Ok(LinkMemo::new(woven, warnings, (self.show_diff)(&draft)))
    }

    fn linker(&self, arguments: &[CompilerArgument], scratch: &Path) -> Result<std::process::Command> {
        // The compiler sees only objects here, so it cannot refuse to overwrite a source.
        files::require_no_input(&self.output())?;
        let words = arguments.iter().flat_map(|argument| match argument {
            CompilerArgument::Flag(group) => group.as_slice(),
            CompilerArgument::Source(file) | CompilerArgument::File(file) => std::slice::from_ref(file),
        });
        let mut linker = command(self.invocation.launchers.iter().chain([&self.invocation.compiler]));
        if words.clone().map(|word| word.len() + 1).sum::<usize>() <= LONGEST_COMMAND_LINE {
            linker.args(words);
        } else {
            let path = scratch.join("arguments");
            let quoted = words.map(|word| format!("\"{}\"\n", word.replace('\\', "\\\\").replace('"', "\\\"")));
            std::fs::write(&path, quoted.collect::<String>())
                .map_err(|error| Diagnostic::io("write", &path, &error))?;
            linker.arg(format!("@{}", path.display()));
        }
        Ok(linker)
    }
}

/// The analysis must have read no header that the compile did not, as it does when a new one hides the old.
fn check_headers(record: &ObjectOrigin, input: &front::Input) -> Result<()> {
    let compiled: BTreeSet<PathBuf> =
        record.inputs.iter().map(|(name, _)| real_path(&record.directory.join(name))).collect();
    let is_other =
        |path: &Path| !compiled.contains(&real_path(path)) && path.is_file() && !path.ends_with(rewrite::HEADER_NAME);
    match input.cache.files_read(&record.unit(), input.vendor).into_iter().find(|path| is_other(path)) {
        Some(header) => {
            let message = format!("{} was compiled without reading {}", record.file.display(), header.display());
            Err(Diagnostic::error(message).with_note("the header is newer than the object, or precompiled"))
        }
        None => Ok(()),
    }
}

/// An operand of a command that compiles, with which the command cannot be taken apart: source in another language,
/// or the real compiler behind a launcher that is not known.
fn foreign_operand(invocation: &CompilerCall) -> Option<&str> {
    let compiles = invocation.sources().next().is_some() || invocation.values("-x").next().is_some();
    let is_object =
        |file: &str| [".o", ".obj", ".a", ".so"].iter().any(|ending| file.ends_with(ending)) || file.contains(".so.");
    invocation.arguments.iter().find_map(|argument| match argument {
        CompilerArgument::File(file) if compiles && !is_object(file) => Some(file.as_str()),
        _ => None,
    })
}

/// Whether the objects move data with MPI. A configure probe names one function and no more, or only starts MPI.
fn communicates(objects: &[ObjectFile]) -> bool {
    let own = objects.iter().filter(|object| object.holder != ObjectHolder::Shared);
    let names: BTreeSet<&String> = own.flat_map(|object| &object.symbols.undefined).collect();
    let calls: Vec<&mpi::MpiFunction> = names.into_iter().filter_map(|name| mpi::lookup(name)).collect();
    let moves_data = |call: &&mpi::MpiFunction| {
        matches!(
            call.kind,
            Kind::Send(..)
                | Kind::Sendrecv { .. }
                | Kind::Receive(_)
                | Kind::Collective(..)
                | Kind::Neighbour(..)
                | Kind::OneSided(..)
        )
    };
    calls.len() > 1 && calls.iter().any(moves_data)
}

/// The linked objects, sorted into source and unknown code.
struct LinkedObjects {
    /// Each with its index among the objects.
    recorded: Vec<(usize, ObjectOrigin)>,
    unknown_functions: BTreeMap<String, String>,
    warnings: Vec<Diagnostic>,
}

impl LinkedObjects {
    fn new(objects: &[ObjectFile], find: impl Fn(&ObjectFile) -> Option<ObjectOrigin> + Sync) -> Result<LinkedObjects> {
        let judge = |object: &ObjectFile| {
            let record = find(object).filter(|_| object.holder != ObjectHolder::Shared);
            let record = record.ok_or_else(|| format!("{} was not compiled from C by `mpiweave cc`", object.name))?;
            match record.changed_input() {
                Some(input) => Err(format!("{} has changed since {} was compiled", input.display(), object.name)),
                None if record.is_repeatable() => Ok(record),
                None => {
                    Err(format!("{} compiled {} with flags that it does not add now", record.compiler, object.name))
                }
            }
        };
        let (mut recorded, mut unknown) = (Vec::new(), Vec::new());
        for (index, judgement) in objects.par_iter().map(judge).collect::<Vec<_>>().into_iter().enumerate() {
            match judgement {
                Ok(record) => recorded.push((index, record)),
                Err(reason) if objects[index].symbols.defined.contains("main") => {
                    return Err(Diagnostic::error(format!("it defines `main`, and {reason}")));
                }
                // The MPI library itself is known by its table.
                Err(_)
                    if objects[index].holder == ObjectHolder::Shared
                        && objects[index].symbols.defined.contains("PMPI_Init") => {}
                Err(reason) => unknown.push((&objects[index], reason)),
            }
        }
        // Code that can reach neither MPI nor the program is a library, which touches only what it is passed.
        let mut dangerous: BTreeSet<&String> =
            recorded.iter().flat_map(|&(index, _)| &objects[index].symbols.defined).collect();
        // The linker takes a strong definition over a weak one, and an initialised variable over a common one.
        for (object, reason) in unknown.iter().filter(|(object, _)| object.holder != ObjectHolder::Shared) {
            if let Some(name) =
                object.symbols.defined.iter().find(|name| dangerous.contains(name) && !name.starts_with("__"))
            {
                return Err(Diagnostic::error(format!("{reason}, and it defines `{name}` as the source does")));
            }
        }
        let mut program =
            LinkedObjects { recorded: Vec::new(), unknown_functions: BTreeMap::new(), warnings: Vec::new() };
        let reaches = |object: &ObjectFile, dangerous: &BTreeSet<&String>| {
            object
                .symbols
                .undefined
                .iter()
                .any(|name| dangerous.contains(name) || name.starts_with("mpi_") || mpi::lookup(name).is_some())
        };
        while let Some(index) = unknown.iter().position(|(object, _)| reaches(object, &dangerous)) {
            let (object, reason) = unknown.remove(index);
            // Code that nothing names runs from a constructor, at no call that the analysis could see.
            let is_named = objects.iter().any(|other| !other.symbols.undefined.is_disjoint(&object.symbols.defined));
            if !is_named && object.holder != ObjectHolder::Shared {
                return Err(Diagnostic::error(format!("{reason}, and nothing shows when it runs")));
            }
            dangerous.extend(&object.symbols.defined);
            program.unknown_functions.extend(object.symbols.defined.iter().map(|name| (name.clone(), reason.clone())));
            program.warnings.push(Diagnostic::warning(format!("{reason}, so it counts as unknown code")));
        }
        Ok(LinkedObjects { recorded, ..program })
    }
}

/// A woven member goes just before its archive, so the linker has no need of the original.
fn replace_objects(
    arguments: &[CompilerArgument],
    objects: &[ObjectFile],
    woven: &BTreeMap<usize, PathBuf>,
    scratch: &Path,
) -> Result<Vec<CompilerArgument>> {
    let mut replaced = Vec::new();
    for (position, argument) in arguments.iter().enumerate() {
        let own: Vec<(usize, &ObjectFile)> =
            objects.iter().enumerate().filter(|(_, object)| object.argument == position).collect();
        let is_replaced =
            own.iter().any(|(index, object)| woven.contains_key(index) && object.holder != ObjectHolder::Archive);
        for (index, object) in own {
            let path = match woven.get(&index) {
                Some(path) => path.clone(),
                None if is_replaced => {
                    let path = scratch.join(format!("{index}.o"));
                    std::fs::write(&path, &object.bytes).map_err(|error| Diagnostic::io("write", &path, &error))?;
                    path
                }
                None => continue,
            };
            replaced.push(CompilerArgument::File(path.to_string_lossy().into_owned()));
        }
        replaced.extend((!is_replaced).then(|| argument.clone()));
    }
    Ok(replaced)
}
