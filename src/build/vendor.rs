//! Which MPI a build uses, told from its commands without running any of them.

use std::path::Path;

use super::flags;
use crate::files::find_program;
use crate::front::CompileCommand;
use crate::mpi::Vendor;

/// A wrapper script is shorter than this, and a compiled wrapper is known by its name.
const LONGEST_SCRIPT: u64 = 1 << 20;

/// The MPI of the first unit that names one, by its include path or its compiler wrapper.
pub fn detect(units: &[CompileCommand]) -> Option<Vendor> {
    units.iter().find_map(|unit| of_include_path(unit).or_else(|| of_wrapper(unit.compiler.as_deref()?)))
}

fn of_include_path(unit: &CompileCommand) -> Option<Vendor> {
    flags::groups(&unit.flags).find_map(|group| {
        let folder = flags::value_of(group, "-I").or_else(|| flags::value_of(group, "-isystem"))?;
        of_text(&std::fs::read(unit.directory.join(folder).join("mpi.h")).ok()?)
    })
}

fn of_wrapper(compiler: &str) -> Option<Vendor> {
    let name = Path::new(compiler).file_name()?.to_str().filter(|name| name.starts_with("mpi"))?;
    if name.contains("openmpi") || name.contains("mpich") {
        return Some(if name.contains("mpich") { Vendor::Mpich } else { Vendor::OpenMpi });
    }
    let program = std::fs::canonicalize(find_program(compiler, Path::new(""))?).ok()?;
    if program.ends_with("opal_wrapper") {
        return Some(Vendor::OpenMpi);
    }
    of_text(
        &program
            .metadata()
            .ok()
            .filter(|file| file.len() < LONGEST_SCRIPT)
            .and_then(|_| std::fs::read(&program).ok())?,
    )
}

/// Intel MPI, MVAPICH and Cray MPI share MPICH's constants, and their headers and wrappers say so.
fn of_text(bytes: &[u8]) -> Option<Vendor> {
    let text = String::from_utf8_lossy(bytes);
    [("OMPI_", Vendor::OpenMpi), ("MPICH", Vendor::Mpich), ("I_MPI_", Vendor::Mpich)]
        .into_iter()
        .filter_map(|(sign, vendor)| Some((text.matches(sign).count(), vendor)).filter(|&(count, _)| count > 0))
        .max_by_key(|&(count, _)| count)
        .map(|(_, vendor)| vendor)
}
