//! `compile_commands.json`, as CMake, Meson, bear and `capture` write it.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::invocation::CompilerCall;
use super::wrapper::Wrappers;
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::front::{self, CompileCommand};

pub const FILE_NAME: &str = "compile_commands.json";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatabaseEntry {
    pub directory: PathBuf,
    pub file: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<PathBuf>,
}

/// The C files of a build, each once for each way in which it is compiled.
pub struct Database {
    pub units: Vec<CompileCommand>,
    pub warnings: Vec<Diagnostic>,
}

pub fn read_entries(path: &Path) -> Result<Vec<DatabaseEntry>> {
    let bytes = crate::files::read_to_update(path).map_err(|error| {
        Diagnostic::io("read", path, &error)
            .with_note("`mpiweave capture -- make` writes one, and so does `cmake -DCMAKE_EXPORT_COMPILE_COMMANDS=ON`")
    })?;
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(Diagnostic::error(format!("{} is UTF-16: save it as UTF-8", path.display())));
    }
    serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes)).map_err(|error| {
        let position = Position { file: path.into(), line: error.line() as u32, column: Some(error.column() as u32) };
        let cause = error.to_string();
        let cause = cause.split(" at line ").next().unwrap_or(&cause);
        Diagnostic::error(format!("this is not a compile database: {cause}")).at(position)
    })
}

/// Reads the database at `place`, which is the file or its folder.
pub fn read(place: &Path) -> Result<Database> {
    let path = if place.is_file() { place.to_path_buf() } else { place.join(FILE_NAME) };
    crate::files::note_input(&path);
    let here = std::env::current_dir().unwrap_or_default();
    let (mut units, mut wrappers) = (IndexSet::new(), Wrappers::default());
    let (mut foreign, mut missing) = (Vec::new(), Vec::new());
    for entry in read_entries(&path)? {
        let fault = |what: &str| {
            Diagnostic::error(format!("{}: the entry for {} {what}", path.display(), entry.file.display()))
        };
        let words = match (&entry.arguments, &entry.command) {
            (Some(arguments), _) => arguments.clone(),
            (None, Some(command)) => shlex::split(command).ok_or_else(|| fault("has a quote that is not closed"))?,
            (None, None) => return Err(fault("has neither `arguments` nor `command`")),
        };
        let directory = front::resolve(path.parent().unwrap_or(Path::new("")), &entry.directory);
        let (directory, words) = match &words[..] {
            [cd, folder, and, rest @ ..] if cd == "cd" && and == "&&" => {
                (front::resolve(&directory, Path::new(folder)), rest)
            }
            all => (directory, all),
        };
        let directory = directory.strip_prefix(&here).unwrap_or(&directory);
        let invocation = CompilerCall::parse(directory, words).map_err(|error| fault(&format!("is wrong: {error}")))?;
        let file = front::resolve(directory, &entry.file);
        let is_this =
            |source: &&str| crate::files::real_path(&directory.join(source)) == crate::files::real_path(&file);
        match invocation.sources().find(is_this) {
            // clang lists its own internal step beside the user's command.
            _ if invocation.has_flag(&["-cc1"]) => {}
            Some(_) if !file.exists() => missing.push(file),
            Some(source) => _ = units.insert(wrappers.unit(&invocation, source)),
            None => foreign.push(file),
        }
    }
    let left_out = [(&missing, "no longer there"), (&foreign, "not compiled as C")];
    let warnings: Vec<Diagnostic> = (left_out.into_iter())
        .filter_map(|(files, why)| {
            let more = if files.len() > 1 { format!(" and {} more", files.len() - 1) } else { String::new() };
            Some(Diagnostic::warning(format!("{} lists {}{more}, {why}", path.display(), files.first()?.display())))
        })
        .collect();
    if units.is_empty() {
        let mut error = Diagnostic::error(format!("{} lists no C file that can be read", path.display()));
        error.notes.extend(warnings.into_iter().map(|warning| warning.message));
        return Err(error);
    }
    Ok(Database { units: units.into_iter().collect(), warnings })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_database_is_read_or_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.c"), "").unwrap();
        let samples = [
            r#"[{"directory": ".", "file": "a.c", "command": "ccache mpicc -I 'b c' -DN=\"1\" -x c -c a.c -o a.o"}]"#,
            r#"[{"directory": "", "file": "./a.c", "arguments": ["cc", "-include", "b.h", "@flags", "-c", "a.c"]}]"#,
        ];
        crate::tests::mutation::damage(&samples, |_, damaged| {
            let place = tempfile::Builder::new().prefix(FILE_NAME).tempfile_in(folder.path()).unwrap();
            std::fs::write(place.path(), damaged).unwrap();
            read(place.path()).inspect_err(|error| assert!(error.to_string().contains(FILE_NAME), "{error}")).is_ok()
        });
    }
}
