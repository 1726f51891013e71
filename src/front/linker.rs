//! Chooses the units of one program, and which of them defines each external name.
//!
//! Units that hold one `main` are all linked. Where they hold several, the program starts as the chosen file alone,
//! and each name that it lacks draws in a unit without a `main`, as an object is drawn from an archive.

use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Input;
use super::lex::Symbol;
use super::preprocess::Unit;
use super::syntax::Strength;
use crate::diagnostic::{Diagnostic, Result};
use crate::files::real_path;
use crate::ir::Name;

/// So many files are named in a message.
const LISTED_FILES: usize = 12;

/// A name in one unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnitName {
    pub unit: u32,
    pub name: Symbol,
}

pub struct Linker {
    units: Vec<Arc<Unit>>,
    candidates: FxHashMap<Name, Vec<(UnitName, Strength)>>,
    chosen: FxHashMap<Name, Option<UnitName>>,
    included: Vec<bool>,
    /// Included, and not yet lowered.
    queue: VecDeque<u32>,
    /// The unit of the chosen `main`.
    main: Option<u32>,
    /// The other files that define `main`.
    pub other_mains: Vec<PathBuf>,
    /// Whether it fell to us to choose among them.
    is_unasked: bool,
    /// A name, the unit whose definition was chosen, and one whose definition was as good.
    contests: Vec<(Name, u32, u32)>,
}

/// The external names that a unit defines. An inline definition in a system header is the C library's own.
fn external_definitions(unit: &Unit) -> impl Iterator<Item = (Symbol, Strength)> + '_ {
    let outline = &unit.outline;
    outline.definitions.iter().filter_map(move |(&name, &(strength, entry))| {
        let is_system = outline.entries.get(entry as usize).is_some_and(|entry| entry.system) && unit.command.is_some();
        let is_hidden = outline.statics.contains(&name) || is_system && strength < Strength::Strong;
        (!is_hidden).then_some((name, strength))
    })
}

fn defines_main(unit: &Unit) -> bool {
    unit.tokens.find("main").is_some_and(|main| external_definitions(unit).any(|(name, _)| name == main))
}

/// Drops a file's later units where they define nothing new, as when a build compiles it with and without `-fPIC`.
pub fn without_repeats(units: Vec<Arc<Unit>>, warnings: &mut Vec<Diagnostic>) -> Vec<Arc<Unit>> {
    let names = |unit: &Unit| {
        external_definitions(unit).map(|(name, _)| unit.link_name(name).clone()).collect::<FxHashSet<Name>>()
    };
    let mut by_file: FxHashMap<PathBuf, Vec<Arc<Unit>>> = FxHashMap::default();
    let is_new = |unit: &Arc<Unit>| {
        let earlier = by_file.entry(real_path(unit.path())).or_default();
        let Some(first) = earlier.iter().find(|first| names(unit).is_subset(&names(first))) else {
            earlier.push(unit.clone());
            return true;
        };
        if !first.tokens.user_spellings().eq(unit.tokens.user_spellings()) {
            let message =
                format!("{} is compiled twice, into different code; the first command is used", unit.path().display());
            warnings.push(Diagnostic::warning(message));
        }
        false
    };
    units.into_iter().filter(is_new).collect()
}

fn listed(files: &[PathBuf]) -> String {
    let names: Vec<String> = files.iter().take(LISTED_FILES).map(|file| file.display().to_string()).collect();
    match files.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

/// The places in `mains` of the files that `--main` may mean: the very file, or else those whose paths end so.
fn named_mains(mains: &[PathBuf], wanted: &Path) -> Vec<usize> {
    let matching = |is_meant: &dyn Fn(&Path) -> bool| {
        (0..mains.len()).filter(|&index| is_meant(&mains[index])).collect::<Vec<_>>()
    };
    let real = real_path(wanted);
    let exact = matching(&|path| real_path(path) == real);
    if exact.is_empty() { matching(&|path| path.ends_with(wanted)) } else { exact[..1].to_vec() }
}

/// The places in `mains` of the units that read `mpi.h`, or draw on one that does; all places if there is none. A build
/// often has a sequential tool beside its MPI program.
fn mains_with_mpi(units: &[Arc<Unit>], mains: &[u32]) -> Vec<usize> {
    let draws_on = |user: &Unit, unit: &Unit| {
        external_definitions(unit).any(|(name, _)| user.tokens.find(unit.link_name(name)).is_some())
    };
    let has_mpi = |main: u32| {
        let mut others: Vec<&Unit> = (0..).zip(units).filter(|it| !mains.contains(&it.0)).map(|it| &**it.1).collect();
        let mut drawn = vec![&*units[main as usize]];
        while let Some(user) = drawn.pop() {
            if user.tokens.find("MPI_Init").is_some() {
                return true;
            }
            drawn.extend(others.extract_if(.., |unit| unit.command.is_some() && draws_on(user, unit)));
        }
        false
    };
    let places: Vec<usize> = (0..mains.len()).filter(|&place| mains.len() > 1 && has_mpi(mains[place])).collect();
    if places.is_empty() { (0..mains.len()).collect() } else { places }
}

impl Linker {
    pub fn new(units: &[Arc<Unit>], input: &Input) -> Result<Linker> {
        let with_main: Vec<u32> = (0..units.len() as u32).filter(|&unit| defines_main(&units[unit as usize])).collect();
        let mut mains: Vec<PathBuf> = with_main.iter().map(|&unit| units[unit as usize].path().to_path_buf()).collect();
        let meant = match &input.main {
            Some(wanted) => named_mains(&mains, wanted),
            None => mains_with_mpi(units, &with_main),
        };
        let main = match (&meant[..], &input.main) {
            ([], Some(wanted)) => {
                let error = Diagnostic::error(format!(
                    "--main: {} is not one of the files that define `main`",
                    wanted.display()
                ));
                return Err(if mains.is_empty() {
                    error
                } else {
                    error.with_note(format!("those are {}", listed(&mains)))
                });
            }
            ([], None) => None,
            ([first, others @ ..], _) if others.iter().all(|&other| mains[other] == mains[*first]) => {
                Some(with_main[*first])
            }
            _ => {
                let meant: Vec<PathBuf> = meant.iter().map(|&index| mains[index].clone()).collect();
                return Err(Diagnostic::error(format!("{} files define `main`: {}", meant.len(), listed(&meant)))
                    .with_note("choose one program with --main FILE"));
            }
        };
        mains.retain(|path| main.is_none_or(|main| **units[main as usize].path() != **path));
        let mut linker = Linker {
            units: units.to_vec(),
            candidates: FxHashMap::default(),
            chosen: FxHashMap::default(),
            included: vec![false; units.len()],
            queue: VecDeque::new(),
            main,
            is_unasked: input.main.is_none() && !mains.is_empty(),
            other_mains: mains,
            contests: Vec::new(),
        };
        for (unit, content) in (0..).zip(units).filter(|(unit, _)| main == Some(*unit) || !with_main.contains(unit)) {
            for (name, strength) in external_definitions(content) {
                linker
                    .candidates
                    .entry(content.link_name(name).clone())
                    .or_default()
                    .push((UnitName { unit, name }, strength));
            }
            if main == Some(unit) || with_main.len() < 2 {
                linker.include(unit);
            }
        }
        Ok(linker)
    }

    pub fn include(&mut self, unit: u32) {
        if !std::mem::replace(&mut self.included[unit as usize], true) {
            self.queue.push_back(unit);
        }
    }

    pub fn is_included(&self, unit: u32) -> bool {
        self.included[unit as usize]
    }

    pub fn next_unit(&mut self) -> Option<u32> {
        self.queue.pop_front()
    }

    /// The answer for a name never changes.
    pub fn definition(&mut self, name: &Name) -> Option<UnitName> {
        if let Some(&chosen) = self.chosen.get(name) {
            return chosen;
        }
        let candidates = self.candidates.get(name).map_or(&[][..], Vec::as_slice);
        let standing = |&(site, strength): &(UnitName, Strength)| {
            let is_users = !self.units[site.unit as usize].tokens.inclusions[0].system;
            (is_users, self.included[site.unit as usize], strength)
        };
        let best =
            candidates.iter().rev().max_by_key(|candidate| (standing(candidate), self.closeness(candidate.0.unit)));
        if let Some(best @ (site, Strength::Strong)) = best {
            let rivals = candidates.iter().filter(|other| other.0 != *site && standing(other) == standing(best));
            let contests: Vec<_> = rivals.map(|(other, _)| (name.clone(), site.unit, other.unit)).collect();
            self.contests.extend(contests);
        }
        *self.chosen.entry(name.clone()).or_insert(best.map(|&(site, _)| site))
    }

    /// The names whose chosen definition would give way to that of one more file.
    pub fn yielding(&self) -> Vec<&Name> {
        let yields = |&(site, strength): &(UnitName, Strength)| {
            let unit = &self.units[site.unit as usize];
            unit.command.is_some()
                && (strength == Strength::Weak || strength == Strength::Tentative && unit.options.common_variables)
        };
        let chosen = self.chosen.iter().filter_map(|(name, &site)| Some((name, site?)));
        let mut names: Vec<&Name> = chosen
            .filter(|&(name, site)| self.candidates[name].iter().any(|it| it.0 == site && yields(it)))
            .map(|(name, _)| name)
            .collect();
        names.sort();
        names
    }

    /// How likely a unit is to belong to the same program as `main`: by the paths that they share, then by flags.
    fn closeness(&self, unit: u32) -> (usize, bool) {
        let Some(main) = self.main.filter(|_| !self.other_mains.is_empty()) else { return (0, false) };
        let [main, unit] = [main, unit].map(|unit| &self.units[unit as usize]);
        let [first, second] = [main, unit].map(|unit| unit.path().as_os_str().as_bytes());
        let [main, unit] =
            [main, unit].map(|unit| unit.command.as_ref().map(|command| (&command.directory, &command.flags)));
        (first.iter().zip(second).take_while(|(one, other)| one == other).count(), main == unit)
    }

    /// One warning for each pair of files between which a definition was chosen.
    pub fn warnings(&self) -> Vec<Diagnostic> {
        let mut pairs = FxHashSet::default();
        let contests = self
            .contests
            .iter()
            .filter(|&&(_, chosen, other)| self.is_included(chosen) && pairs.insert((chosen, other)));
        let warning = |(name, chosen, other): &(Name, u32, u32)| {
            let [chosen, other] = [chosen, other].map(|&unit| self.units[unit as usize].path().display());
            Diagnostic::warning(format!("`{name}` is defined in both {chosen} and {other}; the first is used"))
                .with_note("if that is the wrong one, name the program's own files on the command line")
        };
        let choice = self.main.filter(|_| self.is_unasked).map(|main| {
            let path = self.units[main as usize].path().display();
            Diagnostic::note(format!("of the files that define `main`, only {path} uses MPI, so it is the program"))
        });
        choice.into_iter().chain(contests.map(warning)).collect()
    }
}
