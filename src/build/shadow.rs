//! Compiles a woven file as if it stood in the place of the original.
//!
//! The file and its headers are mirrored, under the names that the compiler used for them, below a private root. The
//! compiler runs in the mirror of its folder with the same relative paths, and `-ffile-prefix-map` takes the root out
//! of `__FILE__` and the debug information.

use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use super::cache::Record;
use super::compile::{command, prerequisites, run_quietly};
use super::flags;
use super::numbering::with_original_lines;
use crate::diagnostic::{Diagnostic, Result};
use crate::files::{digest, folder_of, real_path};
use crate::rewrite::{Draft, DraftFile};

/// The changed files that a unit reads, each with the name by which the compiler finds it.
pub fn woven_inputs<'a>(record: &Record, draft: &'a Draft) -> Vec<(PathBuf, &'a DraftFile)> {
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

/// The woven object of a unit, in `folder`, and whether it had to be compiled.
pub fn woven_object(record: &Record, draft: &Draft, folder: &Path) -> Result<(PathBuf, bool)> {
    let text_of =
        |file: &DraftFile| if file.before.is_some() { with_original_lines(file) } else { file.text().to_vec() };
    let woven: Vec<(PathBuf, Vec<u8>)> =
        woven_inputs(record, draft).into_iter().map(|(name, file)| (name, text_of(file))).collect();
    let texts = woven.iter().map(|(_, text)| digest(text));
    let key = digest(format!("{record:?} {}", texts.collect::<String>()).as_bytes());
    let object = folder.join(format!("{key}.o"));
    if object.exists() {
        return Ok((object, false));
    }
    let failed = |error: io::Error| Diagnostic::io("write in", folder, &error);
    let scratch = tempfile::tempdir_in(folder).map_err(failed)?;
    let root = scratch.path();
    let directory = mirror(root, &record.directory);
    let place = |name: &Path| if name.is_absolute() { mirror(root, name) } else { directory.join(name) };
    fs::create_dir_all(&directory).map_err(failed)?;
    for (name, text) in &woven {
        create_folders(root, &place(name)).and_then(|()| fs::write(place(name), text)).map_err(failed)?;
    }
    for (name, _) in &record.inputs {
        create_folders(root, &place(name)).map_err(failed)?;
        if !place(name).exists() {
            std::os::unix::fs::symlink(record.directory.join(name), place(name)).map_err(failed)?;
        }
    }
    // Until it is renamed, no later link can mistake a part of the object for the whole.
    let (partial, listing) = (object.with_extension("part"), root.join("inputs.d"));
    let mut compile = command([&record.compiler]);
    compile.current_dir(&directory).env("PWD", &directory).arg(format!("-ffile-prefix-map={}=", root.display()));
    compile.args(mirrored_flags(record, root, &woven)).args(["-w", "-MD", "-MF"]).arg(&listing).args(["-c", "-x", "c"]);
    compile
        .arg(if record.file.is_absolute() { place(&record.file) } else { record.file.clone() })
        .arg("-o")
        .arg(&partial);
    run_quietly(&mut compile, || format!("the woven {} does not compile", record.file.display()))?;

    let read = prerequisites(&fs::read(&listing).map_err(failed)?);
    let is_unwoven = |name: &&PathBuf| draft.get(&real_path(&directory.join(name))).is_some_and(DraftFile::is_changed);
    if let Some(name) = read.iter().find(is_unwoven) {
        return Err(Diagnostic::error(format!(
            "{} is included in a way that its woven copy cannot take",
            name.display()
        )));
    }
    fs::rename(&partial, &object).map_err(failed)?;
    Ok((object, true))
}

fn mirror(root: &Path, absolute: &Path) -> PathBuf {
    root.join(absolute.strip_prefix("/").unwrap_or(absolute))
}

/// Makes each folder on the way to a file, those that a `..` leaves again too. The way must stay below `root`.
fn create_folders(root: &Path, file: &Path) -> io::Result<()> {
    let mut folder = PathBuf::new();
    for part in folder_of(file).components() {
        if part != Component::ParentDir {
            folder.push(part);
            fs::create_dir_all(&folder)?;
        } else if !folder.pop() || !folder.starts_with(root) {
            return Err(io::Error::other(format!("{} climbs above the root", file.display())));
        }
    }
    Ok(())
}

fn mirrored_flags(record: &Record, root: &Path, woven: &[(PathBuf, Vec<u8>)]) -> Vec<String> {
    let text = |path: PathBuf| path.to_string_lossy().into_owned();
    let mut mirrored = Vec::new();
    for group in flags::groups(&record.flags) {
        let inside = flags::map_paths(group, |_, path| match Path::new(path) {
            path if path.is_absolute() && woven.iter().any(|(name, _)| name.starts_with(path)) => {
                text(mirror(root, path))
            }
            _ => path.to_string(),
        });
        let outside = flags::map_paths(group, |_, path| text(record.directory.join(path)));
        if group[0].starts_with("-include") || group[0].starts_with("-imacros") {
            mirrored.extend(inside);
        } else {
            // The record leaves out system headers, so each real folder is searched after its mirror.
            mirrored.extend(if inside == outside { Vec::new() } else { inside }.into_iter().chain(outside));
        }
        if let Some((flag, map)) = group[0].split_once("-prefix-map=").filter(|(_, map)| map.starts_with('/')) {
            mirrored.push(format!("{flag}-prefix-map={}{map}", root.display()));
        }
    }
    mirrored
}
