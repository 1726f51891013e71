//! Reading the program into a draft, without the blocks of an earlier run.

use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::select::Selection;
use super::{RewriteJob, Rewritten, reconfig};
use crate::diagnostic::{Diagnostic, Result};
use crate::files::{folder_of, real_path};
use crate::front::{self, Loaded};
use crate::ir::Body;
use crate::mpi;

/// Takes out every marked block. The program need not load, but its headers are found only if it does.
pub fn remove(job: &RewriteJob) -> Result<Rewritten> {
    let (mut draft, warnings) = match first_load(job, true) {
        Ok((draft, _)) => (draft, Vec::new()),
        // The fault then lies with an edited block, or with code of the user's that needs what would be taken out.
        Err(error) if load(job, &job.input).is_ok() => return Err(error),
        Err(error) => {
            let warning = Diagnostic::warning("headers were not searched for blocks, since the program does not load");
            (open_units(job, true)?, vec![warning.with_note(error.to_string())])
        }
    };
    drop_unused_headers(&mut draft, &job.selection)?;
    Ok(Rewritten { draft, warnings, ..Rewritten::default() })
}

pub fn require_mpi(loaded: &Loaded) -> Result<()> {
    let program = &loaded.program;
    let may_use_mpi = |function: &crate::ir::Function| match function.body {
        Body::Opaque { .. } => true,
        _ => mpi::lookup(&function.name).is_some(),
    };
    if program.functions.values().any(may_use_mpi) {
        return Ok(());
    }
    let note =
        "name all of its files, with the -D flags that switch MPI on; `mpiweave decompose` reads sequential programs";
    let mut error = Diagnostic::error("the program makes no MPI call").with_note(note);
    error.position = program.main.map(|main| loaded.position(program[main].span));
    Err(error)
}

pub fn input_of(job: &RewriteJob, draft: &Draft) -> front::Input {
    front::Input { overlay: draft.overlay(), ..job.input.clone() }
}

pub fn load(job: &RewriteJob, input: &front::Input) -> Result<Loaded> {
    let mut loaded = front::load(input)?;
    for function in loaded.program.functions.values_mut().filter(|function| matches!(function.body, Body::External)) {
        if let Some(reason) = job.unknown_functions.get(&*function.name) {
            function.body = Body::Opaque { reason: reason.clone() };
        }
    }
    Ok(loaded)
}

fn open(draft: &mut Draft, name: &Path, job: &RewriteJob, strips: bool) -> Result<()> {
    let file = draft.open(name)?;
    if strips && !file.is_changed() && !reconfig::is_header(file.text()) && job.selection.may_select_in(file) {
        let stripped = reconfig::strip(name, file.text())?;
        if stripped != file.text() {
            reconfig::require_unedited_header(&name.with_file_name(reconfig::HEADER_NAME))?;
            file.replace(&stripped, None);
        }
    }
    Ok(())
}

fn open_units(job: &RewriteJob, strips: bool) -> Result<Draft> {
    let mut draft = Draft::default();
    job.input.units.iter().try_for_each(|unit| open(&mut draft, &unit.path(), job, strips))?;
    Ok(draft)
}

/// Loads the program without the blocks of an earlier run, if `strips`. Only blocks in headers cost a second load.
pub fn first_load(job: &RewriteJob, strips: bool) -> Result<(Draft, Loaded)> {
    let mut draft = open_units(job, strips)?;
    let input = input_of(job, &draft);
    // The compiler's message quotes lines, which are the user's only in the text as it is on the disk.
    let on_disk = || (!input.overlay.is_empty()).then(|| load(job, &job.input).err()).flatten();
    let loaded = load(job, &input).map_err(|error| on_disk().unwrap_or_else(|| draft.restore(error)))?;
    // Units that belong to other programs keep their blocks.
    let names: indexmap::IndexSet<_> = loaded.commands().flat_map(|(unit, _)| loaded.files_of(unit)).collect();
    draft.retain(&names.iter().map(|name| real_path(name)).collect());
    names.iter().try_for_each(|name| open(&mut draft, name, job, strips))?;
    let loaded = if draft.overlay() == input.overlay { loaded } else { load(job, &input_of(job, &draft))? };
    Ok((draft, loaded))
}

/// A mistyped `--skip` would let through what it was meant to protect.
pub fn check_patterns(job: &RewriteJob, draft: &Draft, loaded: &Loaded) -> Result<()> {
    let patterns = job.selection.project.iter().flat_map(|_| job.selection.only.iter().chain(&job.selection.skip));
    for pattern in patterns {
        let names_function = loaded.program.functions.values().any(|function| pattern.names_function(&function.name));
        if !names_function && !draft.files().any(|file| pattern.names_file(file)) {
            return Err(Diagnostic::error(format!("`{pattern}` names no file or function of the program")));
        }
    }
    Ok(())
}

/// Deletes our header from each folder whose last block has gone, unless another file there still names it.
pub fn drop_unused_headers(draft: &mut Draft, selection: &Selection) -> Result<()> {
    let names_header =
        |text: &[u8]| super::select::contains(text, reconfig::HEADER_NAME.as_bytes()) && !reconfig::is_header(text);
    let emptied = draft.changed().filter(|file| names_header(file.original()) && !names_header(file.text()));
    let headers: Vec<PathBuf> = emptied.map(|file| file.names[0].with_file_name(reconfig::HEADER_NAME)).collect();
    for header in headers {
        let uses_it = |path: PathBuf| match draft.get(&path) {
            Some(file) => names_header(file.text()),
            None => {
                let is_source = path.extension().is_some_and(|extension| extension == "c" || extension == "h");
                is_source && std::fs::read(&path).is_ok_and(|text| names_header(&text))
            }
        };
        let neighbours = std::fs::read_dir(folder_of(&header)).into_iter().flatten().flatten();
        if !neighbours.map(|entry| entry.path()).any(uses_it) && !header.is_symlink() {
            reconfig::require_unedited_header(&header)?;
            let file = draft.open(&header)?;
            if reconfig::is_header(file.text()) && selection.is_in_project(&file.path) {
                file.after = None;
            }
        }
    }
    Ok(())
}
