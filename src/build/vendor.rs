//! Which MPI a program is built with, and with which command where no build says.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::flags;
use super::invocation::CompilerCall;
use super::wrapper::{Wrappers, path_flags};
use crate::diagnostic::{Diagnostic, Result};
use crate::files::{find_program, note_input};
use crate::front::{self, CompileCommand};
use crate::mpi::{Installed, Vendor};

/// What gives an MPI away in the path of a wrapper or of a folder that is not on this machine.
const SIGNS: [(&str, Vendor); 8] = [
    ("openmpi", Vendor::OpenMpi),
    ("ompi/", Vendor::OpenMpi),
    ("hpcx", Vendor::OpenMpi),
    ("mpich", Vendor::Mpich),
    ("mvapich", Vendor::Mpich),
    ("mpiic", Vendor::Mpich),
    ("oneapi/mpi", Vendor::Mpich),
    ("/impi/", Vendor::Mpich),
];

fn in_environment() -> Option<CompilerCall> {
    CompilerCall::parse(Path::new(""), &shlex::split(&std::env::var("CC").ok()?)?).ok()
}

fn is_installed_wrapper(invocation: &CompilerCall) -> bool {
    front::is_wrapper(&invocation.compiler) && find_program(&invocation.compiler, Path::new("")).is_some()
}

/// The wrappers that the user has, the likeliest first. Debian names each vendor's beside the default.
fn wrappers_at_hand(wanted: Option<Vendor>) -> impl Iterator<Item = CompilerCall> {
    let own = wanted.map(|vendor| if vendor == Vendor::OpenMpi { "mpicc.openmpi" } else { "mpicc.mpich" });
    let named =
        ["mpicc"].into_iter().chain(own).filter_map(|name| CompilerCall::parse(Path::new(""), &[name.into()]).ok());
    in_environment().into_iter().chain(named).filter(is_installed_wrapper)
}

/// How files that no build lists are compiled: with these flags, by `$CC` or else the `mpicc` on the path.
pub fn plain_units(files: Vec<PathBuf>, flags: &[String]) -> Vec<CompileCommand> {
    let base = in_environment().or_else(|| wrappers_at_hand(None).next());
    let unit = match base {
        Some(base) if is_installed_wrapper(&base) => {
            Wrappers::default().unit_with_all_flags(&base.with_flags(flags), Path::new(""))
        }
        other => {
            let own = other.iter().flat_map(CompilerCall::flags).flatten().cloned().collect();
            let flags = [own, flags.to_vec(), path_flags(|name| std::env::var(name).ok())].concat();
            CompileCommand { directory: PathBuf::new(), file: PathBuf::new(), compiler: None, flags }
        }
    };
    files.into_iter().map(|file| CompileCommand { file, ..unit.clone() }).collect()
}

/// The header that the build itself finds. Where the units hold several programs, `main`'s counts.
fn of_build(units: &[CompileCommand], main: Option<&Path>) -> Result<Option<Installed>> {
    let mains = units.iter().filter(|unit| main.is_some_and(|main| unit.path().ends_with(main)));
    let mut units = mains.chain(units).peekable();
    let first = units.peek().copied();
    let names_header = |unit: &&CompileCommand| {
        flags::include_folders(&unit.flags).any(|folder| unit.directory.join(folder).join("mpi.h").is_file())
    };
    units.find(names_header).or(first).map_or(Ok(None), front::installed_mpi)
}

fn hinted(units: &[CompileCommand]) -> Option<Vendor> {
    let paths =
        units.iter().flat_map(|unit| unit.compiler.as_deref().into_iter().chain(flags::include_folders(&unit.flags)));
    let mut paths = paths.filter(|path| !Path::new(path).exists()).map(str::to_ascii_lowercase);
    paths.find_map(|path| SIGNS.iter().find(|(sign, _)| path.contains(sign)).map(|&(_, vendor)| vendor))
}

/// What the front end is to load, with the MPI that the user asks for, or else the build's, or else the one at hand.
pub fn input(units: Vec<CompileCommand>, main: Option<PathBuf>, asked: Option<Vendor>) -> Result<front::Input> {
    let own = of_build(&units, main.as_deref())?;
    if let Some(other) = own.as_ref().filter(|own| asked.is_none() && own.vendor().is_none()) {
        let message = format!("{} is laid out as neither Open MPI's header nor MPICH's", other.path.display());
        return Err(Diagnostic::error(message).with_note("--mpi openmpi or --mpi mpich reads the program for that MPI"));
    }
    let wanted = asked.or(own.as_ref().and_then(Installed::vendor)).or_else(|| hinted(&units));
    let fits = |installed: &Installed| installed.vendor().is_some_and(|vendor| wanted.is_none_or(|it| it == vendor));
    let at_hand = wrappers_at_hand(wanted)
        .filter_map(|wrapper| front::installed_mpi(&Wrappers::default().unit(&wrapper, "")).ok().flatten());
    let installed = own.into_iter().chain(at_hand).find(fits);
    installed.iter().for_each(|installed| note_input(&installed.path));
    let vendor = installed.as_ref().and_then(Installed::vendor).or(wanted).unwrap_or_default();
    Ok(front::Input { main, installed: installed.map(Arc::new), ..front::Input::new(units, vendor) })
}

/// Which MPI the program is read for, in a line.
pub fn describe(input: &front::Input) -> String {
    match &input.installed {
        Some(installed) => format!("MPI: {}, from {}", installed.title(), installed.path.display()),
        None => {
            let version = if input.vendor == Vendor::OpenMpi { "4.1" } else { "4.0" };
            format!("MPI: {} {version} is assumed, since no mpi.h was found", input.vendor.title())
        }
    }
}
