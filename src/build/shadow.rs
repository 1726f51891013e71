//! Compiles a woven file as if it stood in the place of the original.
//!
//! The compiler runs in a mirror of its folder with the same relative paths, and `-ffile-prefix-map` takes the mirror's
//! root out of `__FILE__` and the debug information.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::cache::ObjectOrigin;
use super::compile::{compiler_of, prerequisites, run_quietly};
use super::flags;
use super::numbering::with_original_lines;
use crate::diagnostic::{Diagnostic, Result};
use crate::files::{digest, folder_of, real_path};
use crate::front::Mirror;
use crate::rewrite::{Draft, DraftFile};

/// The changed files that a unit reads, each with the name by which the compiler finds it.
pub fn woven_inputs<'a>(record: &ObjectOrigin, draft: &'a Draft) -> Vec<(PathBuf, &'a DraftFile)> {
    let changed = |name: PathBuf| {
        let file = draft.get(&record.directory.join(&name)).filter(|file| file.is_changed() && file.after.is_some())?;
        Some((name, file))
    };
    let mut woven: Vec<_> = record.inputs.iter().filter_map(|(name, _)| changed(name.clone())).collect();
    let added = draft.changed().filter(|file| file.before.is_none()).filter_map(|file| file.path.file_name());
    let beside: indexmap::IndexSet<PathBuf> =
        added.flat_map(|added| woven.iter().map(move |(name, _)| name.with_file_name(added))).collect();
    woven.extend(beside.into_iter().filter_map(changed));
    woven
}

/// The assembler may read files that no list of inputs names. Then the unit must still give the object at hand.
fn check_assembler_inputs(record: &ObjectOrigin, original: &[u8], scratch: &Path) -> Result<()> {
    let reads_files = |(name, _): &(PathBuf, String)| {
        let text = fs::read(record.directory.join(name)).unwrap_or_default();
        [".incbin", ".include "].iter().any(|directive| memchr::memmem::find(&text, directive.as_bytes()).is_some())
    };
    if !record.inputs.iter().any(reads_files) {
        return Ok(());
    }
    let (file, again) = (record.file.display(), scratch.join("original.o"));
    let mut compile = compiler_of(&record.unit());
    compile.args(&record.flags).args(["-w", "-c", "-x", "c"]).arg(&record.file).arg("-o").arg(&again);
    run_quietly(&mut compile, || format!("{file} no longer compiles"))?;
    match fs::read(&again).is_ok_and(|bytes| bytes == original) {
        true => Ok(()),
        false => Err(Diagnostic::error(format!("{file} has the assembler read a file, which may have changed since"))),
    }
}

/// The woven object of a unit, in `folder`, and whether it had to be compiled. `original` is the unit's own object.
pub fn woven_object(record: &ObjectOrigin, original: &[u8], draft: &Draft, folder: &Path) -> Result<(PathBuf, bool)> {
    let text_of =
        |file: &DraftFile| if file.before.is_some() { with_original_lines(file) } else { file.text().to_vec() };
    let woven: Vec<(PathBuf, Vec<u8>)> =
        woven_inputs(record, draft).into_iter().map(|(name, file)| (name, text_of(file))).collect();
    let texts = woven.iter().map(|(_, text)| digest(text));
    let key = digest(format!("{record:?} {} {}", digest(original), texts.collect::<String>()).as_bytes());
    let object = folder.join(format!("{key}.o"));
    if object.exists() {
        return Ok((object, false));
    }
    let failed = |error: io::Error| Diagnostic::io("write in", folder, &error);
    let scratch = tempfile::tempdir_in(folder).map_err(failed)?;
    check_assembler_inputs(record, original, scratch.path())?;
    let mut mirror = Mirror::new(scratch.path().join("root"), false).map_err(failed)?;
    let directory = mirror.open(&record.directory).map_err(failed)?;
    let flags = fill(&mut mirror, record, &woven).map_err(failed)?;
    let source = if record.file.is_absolute() { mirror.image(&record.file) } else { record.file.clone() };
    // Until it is renamed, no later link can mistake a part of the object for the whole.
    let (partial, listing) = (object.with_extension("part"), scratch.path().join("inputs.d"));
    let mut compile = compiler_of(&record.unit());
    compile.current_dir(&directory).env("PWD", &directory).args(flags).args(["-w", "-MD", "-MF"]).arg(&listing);
    compile.args(["-c", "-x", "c"]).arg(source).arg("-o").arg(&partial);
    run_quietly(&mut compile, || format!("the woven {} does not compile", record.file.display()))?;

    let read = prerequisites(&fs::read(&listing).map_err(failed)?);
    let is_unwoven = |name: &&PathBuf| draft.get(&real_path(&directory.join(name))).is_some_and(DraftFile::is_changed);
    if let Some(name) = read.iter().find(is_unwoven) {
        return Err(Diagnostic::error(format!(
            "{} is included in a way that its woven copy cannot take",
            name.display()
        )));
    }
    // A precompiled header is taken in the place of the text beside it, and then that text is not listed.
    let is_read = |name: &Path| read.iter().any(|other| other.file_name() == name.file_name());
    let is_precompiled = |name: &Path| {
        ["gch", "pch"].iter().any(|kind| record.directory.join(format!("{}.{kind}", name.display())).exists())
    };
    let mut edited = woven.iter().map(|(name, _)| name).filter(|name| record.inputs.iter().any(|it| it.0 == **name));
    if let Some(name) = edited.find(|name| !is_read(name) || is_precompiled(name)) {
        return Err(Diagnostic::error(format!("{} is precompiled, so its woven copy is not read", name.display())));
    }
    fs::rename(&partial, &object).map_err(failed)?;
    Ok((object, true))
}

/// Puts the woven texts in the mirror, and gives the flags that lead the compiler to them.
fn fill(mirror: &mut Mirror, record: &ObjectOrigin, woven: &[(PathBuf, Vec<u8>)]) -> io::Result<Vec<String>> {
    let mut reached: Vec<PathBuf> = record.inputs.iter().map(|(name, _)| folder_of(name).to_path_buf()).collect();
    // The system's folders are large, and are reached by absolute paths that stay real.
    reached.retain(|folder| !folder.starts_with("/usr/include") && !folder.starts_with("/usr/lib"));
    let mut flags = flags::map_paths(&record.flags, |_, text| {
        let path = Path::new(text);
        let is_mirrored = path.is_absolute() && woven.iter().any(|(name, _)| name.starts_with(path));
        if path.is_relative() || is_mirrored {
            reached.push(if record.directory.join(path).is_dir() { path } else { folder_of(path) }.to_path_buf());
        }
        if is_mirrored { mirror.image(path).to_string_lossy().into_owned() } else { text.to_string() }
    });
    let folders = reached.iter().map(|folder| record.directory.join(folder));
    folders.filter(|folder| folder.is_dir()).try_for_each(|folder| mirror.open(&folder).map(drop))?;
    let mut written = BTreeSet::new();
    for (name, text) in woven {
        let name = record.directory.join(name);
        if written.insert(real_path(folder_of(&name)).join(name.file_name().unwrap_or_default())) {
            mirror.replace(&name, text)?;
        }
    }
    // Of the maps that fit a path, gcc takes the last, so the build's own come after ours, with the root put in.
    let root = mirror.root().display();
    let own_maps = record.flags.iter().filter_map(|flag| flag.split_once("-prefix-map=/"));
    flags.push(format!("-ffile-prefix-map={root}="));
    flags.extend(own_maps.map(|(kind, map)| format!("{kind}-prefix-map={root}/{map}")));
    Ok(flags)
}
