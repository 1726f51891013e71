//! `mpiweave.toml`: a project's options, found in the working folder or above it.
//!
//! A key is the name of a long option, so the file needs no list of its own. A key outside any table applies to
//! every command that has the option, and one in a table named after a command to that command alone. Paths are
//! relative to the file.

use std::any::TypeId;
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, Command};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::arguments::{CommandItem, find_id, find_long};
use crate::build::flags;
use crate::diagnostic::{Diagnostic, Position, Result};

const FILE_NAME: &str = "mpiweave.toml";
const VERSION: &str = "1";

struct Config {
    /// Relative to the working folder, and empty if it is the working folder.
    folder: PathBuf,
    text: String,
}

/// The way from the working folder to the nearest file's.
pub fn folder() -> Option<PathBuf> {
    let depth = std::env::current_dir().map_or(1, |here| here.components().count());
    let mut folders = (0..depth).map(|steps| std::iter::repeat_n("..", steps).collect::<PathBuf>());
    folders.find(|folder| folder.join(FILE_NAME).is_file())
}

/// The options that the nearest file gives to `command`.
pub fn items(root: &Command, command: &Command) -> Result<Vec<CommandItem>> {
    let Some(folder) = folder() else { return Ok(Vec::new()) };
    let path = folder.join(FILE_NAME);
    let bytes = crate::files::read(&path).map_err(|error| Diagnostic::io("read", &path, &error))?;
    let text = String::from_utf8(bytes)
        .map_err(|_| Diagnostic::error(format!("{} is not UTF-8, which TOML requires", path.display())))?;
    Config { folder, text }.items(root, command)
}

/// Files and compiler flags have no option of their own on the command line, so they go by their ids.
fn find_key<'a>(command: &'a Command, key: &str) -> Option<&'a Arg> {
    match key {
        "files" | "cflags" => find_id(command, key),
        "help" | "version" => None,
        _ => find_long(command, &key.replace('_', "-")),
    }
}

impl Config {
    fn error(&self, span: Range<usize>, message: impl Into<String>) -> Diagnostic {
        let before = &self.text.as_bytes()[..span.start.min(self.text.len())];
        let line = before.iter().filter(|&&byte| byte == b'\n').count() as u32 + 1;
        let column = before.iter().rev().take_while(|&&byte| byte != b'\n').count() as u32 + 1;
        let file = self.folder.join(FILE_NAME).into();
        Diagnostic::error(message).at(Position { file, line, column: Some(column) })
    }

    fn items(&self, root: &Command, command: &Command) -> Result<Vec<CommandItem>> {
        let table =
            DeTable::parse(&self.text).map_err(|error| self.error(error.span().unwrap_or(0..0), error.message()))?;
        if let Some(version) = table.get_ref().get("version")
            && version.get_ref().as_integer().map(|number| number.as_str()) != Some(VERSION)
        {
            return Err(self.error(version.span(), format!("this mpiweave reads only `version = {VERSION}`")));
        }
        let (mut general, mut specific) = (Vec::new(), Vec::new());
        for (key, value) in table.get_ref().iter().filter(|(key, _)| key.get_ref() != "version") {
            let name: &str = key.get_ref();
            if let (Some(other), Some(section)) = (root.find_subcommand(name), value.get_ref().as_table()) {
                for (key, value) in section {
                    let unknown =
                        || self.error(key.span(), format!("`mpiweave {name}` has no option `{}`", key.get_ref()));
                    let items = self.option(find_key(other, key.get_ref()).ok_or_else(unknown)?, value)?;
                    specific.extend(items.into_iter().filter(|_| name == command.get_name()));
                }
            } else if let Some(argument) = find_key(command, name) {
                general.extend(self.option(argument, value)?.into_iter().filter(|item| !item.words.is_empty()));
            } else if !root.get_subcommands().any(|other| find_key(other, name).is_some()) {
                let note = "keys are the long options that `mpiweave COMMAND --help` lists, and `files` and `cflags`";
                return Err(self.error(key.span(), format!("no command has an option `{name}`")).with_note(note));
            }
        }
        general.retain(|item| specific.iter().all(|other| other.id != item.id));
        general.extend(specific);
        Ok(general)
    }

    fn option(&self, argument: &Arg, value: &Spanned<DeValue>) -> Result<Vec<CommandItem>> {
        if !argument.get_action().takes_values() {
            return match value.get_ref().as_bool() {
                Some(true) => Ok(vec![CommandItem::new(argument, None)]),
                Some(false) => Ok(vec![CommandItem { id: Some(argument.get_id().to_string()), words: Vec::new() }]),
                None => Err(self.error(value.span(), "expected true or false")),
            };
        }
        let mut texts = match value.get_ref() {
            DeValue::Array(values) => values.iter().map(|value| self.scalar(value)).collect::<Result<Vec<_>>>()?,
            DeValue::Table(table) => (table.iter())
                .map(|(key, value)| Ok(format!("{}={}", key.get_ref(), self.scalar(value)?)))
                .collect::<Result<_>>()?,
            _ => vec![self.scalar(value)?],
        };
        let is_list = value.get_ref().is_array();
        match argument.get_id().as_str() {
            "args" if is_list => {
                let line = shlex::try_join(texts.iter().map(String::as_str));
                texts = vec![line.map_err(|error| self.error(value.span(), error.to_string()))?];
            }
            "ranks" => texts = vec![texts.join(",")],
            "cflags" => {
                if !is_list {
                    let words = shlex::split(&texts.join(" "));
                    texts = words.ok_or_else(|| self.error(value.span(), "a quote is not closed"))?;
                }
                texts = flags::rebase(&texts, &self.folder);
            }
            _ if texts.len() > 1 && !matches!(argument.get_action(), ArgAction::Append) => {
                return Err(self.error(value.span(), "expected one value"));
            }
            _ => {}
        }
        let mut items = Vec::new();
        for text in texts {
            for word in self.resolve(argument, &text, value.span())? {
                self.check(argument, &word, value.span())?;
                items.push(CommandItem::new(argument, Some(&word)));
            }
        }
        Ok(items)
    }

    fn scalar(&self, value: &Spanned<DeValue>) -> Result<String> {
        match value.get_ref() {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(i64::from_str_radix(number.as_str(), number.radix())
                .map_err(|error| self.error(value.span(), error.to_string()))?
                .to_string()),
            DeValue::Float(number) => Ok(number.as_str().to_string()),
            other => {
                Err(self.error(value.span(), format!("expected a string or a number, not this {}", other.type_str())))
            }
        }
    }

    /// The value as it would be typed in the working folder.
    fn resolve(&self, argument: &Arg, text: &str, span: Range<usize>) -> Result<Vec<OsString>> {
        let path = self.folder.join(text);
        if argument.get_id() == "files" && !path.exists() && text.contains(['*', '?', '[']) {
            let matches = glob::glob(&path.to_string_lossy()).map_err(|error| self.error(span.clone(), error.msg))?;
            let files: Vec<OsString> = matches.flatten().map(PathBuf::into_os_string).collect();
            return if files.is_empty() {
                Err(self.error(span, format!("no file matches `{text}`")))
            } else {
                Ok(files)
            };
        }
        let is_path = argument.get_value_parser().type_id() == TypeId::of::<PathBuf>();
        let names_file = Path::new(text).extension().is_some_and(|extension| extension == "toml");
        Ok(vec![if is_path || names_file { path.into() } else { text.into() }])
    }

    /// Parses the value now, while its line is known.
    fn check(&self, argument: &Arg, word: &OsString, span: Range<usize>) -> Result<()> {
        let alone = Arg::new(argument.get_id().clone())
            .value_parser(argument.get_value_parser().clone())
            .value_delimiter(argument.get_value_delimiter());
        let parsed = Command::new("").no_binary_name(true).arg(alone).try_get_matches_from([&"--".into(), word]);
        parsed.map(drop).map_err(|error| {
            let text = error.to_string();
            let lines = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
            self.error(span, lines.map(str::trim).collect::<Vec<_>>().join(" "))
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn a_damaged_file_is_read_or_refused_at_a_line() {
        let samples = [
            "version = 1\nranks = 0x40\nargs = ['--steps', 9]\nenv = { N = 1.5 }\nnetwork = \"ocs,switches=6\"\n",
            "files = ['[a].c']\ncflags = '-I \"b c\" -DN'\n[rewrite]\nskip = ['a.c:3-9']\ncheck = true\n",
            "assume = ['a.c:3:trips=9']\n[decompose]\nnodes = '4x4'\ndistribute = 'cyclic(2),*'\ncache = '8k,ways=2'\n",
        ];
        let (folder, mut root) = (tempfile::tempdir().unwrap(), crate::cli::Cli::command());
        std::fs::write(folder.path().join("a.c"), "").unwrap();
        root.build();
        crate::tests::mutation::damage(&samples, |_, damaged| {
            let config = Config { folder: folder.path().into(), text: String::from_utf8_lossy(damaged).into() };
            let items = config.items(&root, root.find_subcommand("rewrite").unwrap());
            items.inspect_err(|error| assert!(error.position.is_some(), "{error}")).is_ok()
        });
    }
}
