//! Turns the words that the user typed into those that clap parses.
//!
//! Compiler flags may stand anywhere among the files, so each becomes a `--cflag=`. Options that the command line
//! leaves out are then taken from `MPIWEAVE_FLAGS`, and those that it leaves out from `mpiweave.toml`.

use std::ffi::{OsStr, OsString};

use clap::{Arg, ArgAction, Command};

use super::config;
use crate::build::flags;
use crate::diagnostic::{Diagnostic, Result};

const FLAGS_VARIABLE: &str = "MPIWEAVE_FLAGS";

/// The ids of the arguments that say which program is meant.
const PROGRAM: [&str; 2] = ["files", "compile_commands"];

/// One option with its value, or one operand.
pub struct CommandItem {
    /// The id of the argument that it sets, if the command has one.
    pub id: Option<String>,
    pub words: Vec<OsString>,
}

impl CommandItem {
    /// The value is attached to the option, so that it may begin with a hyphen.
    pub fn new(argument: &Arg, value: Option<&OsStr>) -> CommandItem {
        let mut word = OsString::from(argument.get_long().map(|long| format!("--{long}")).unwrap_or_default());
        if let Some(value) = value {
            word.push(if word.is_empty() { "" } else { "=" });
            word.push(value);
        }
        CommandItem { id: Some(argument.get_id().to_string()), words: vec![word] }
    }

    fn names_program(&self) -> bool {
        self.id.as_deref().is_some_and(|id| PROGRAM.contains(&id))
    }
}

pub fn expand(root: &mut Command, mut words: Vec<OsString>) -> Result<Vec<OsString>> {
    root.build();
    let Some(command) = words.get(1).and_then(|name| root.find_subcommand(name)) else { return Ok(words) };
    let mut items = split(command, words.split_off(2));
    if command.get_name() != "help" && !items.iter().any(|item| item.id.as_deref() == Some("help")) {
        items = merge(command, from_environment(root, command)?, items);
        items = merge(command, config::items(root, command)?, items);
    }
    words.extend(items.into_iter().flat_map(|item| item.words));
    Ok(words)
}

pub fn find_long<'a>(command: &'a Command, long: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|argument| argument.get_long() == Some(long))
}

pub fn find_id<'a>(command: &'a Command, id: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|argument| argument.get_id() == id)
}

/// The option that `word` names, and whether its value is the next word.
fn find_option<'a>(command: &'a Command, word: &str) -> Option<(&'a Arg, bool)> {
    let (argument, attached) = match word.strip_prefix("--") {
        Some(long) => (find_long(command, long.split('=').next()?)?, long.contains('=')),
        None => {
            let mut letters = word.strip_prefix('-')?.chars();
            let short = letters.next()?;
            (command.get_arguments().find(|argument| argument.get_short() == Some(short))?, letters.next().is_some())
        }
    };
    Some((argument, !attached && argument.get_action().takes_values() && !argument.is_require_equals_set()))
}

fn split(command: &Command, words: Vec<OsString>) -> Vec<CommandItem> {
    let cflag = find_id(command, "cflags");
    let ends_options = command.get_positionals().any(Arg::is_trailing_var_arg_set);
    let mut items = Vec::new();
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        let is_option = text.starts_with('-') && text.len() > 1;
        let option = find_option(command, &text);
        let exact = option.is_some() && (text.len() == 2 || text.starts_with("--"));
        if text == "--" || (ends_options && !is_option) {
            let id = command.get_positionals().find(|rest| rest.is_last_set()).map(|rest| rest.get_id().to_string());
            items.push(CommandItem { id, words: std::iter::once(word).chain(words.by_ref()).collect() });
        } else if let Some(cflag) = cflag.filter(|_| !exact && flags::is_compiler_flag(&text)) {
            let value = flags::takes_value(&text).then(|| words.next()).flatten();
            items.extend(std::iter::once(word).chain(value).map(|word| CommandItem::new(cflag, Some(&word))));
        } else if let Some((argument, takes_next)) = option {
            items.push(match takes_next.then(|| words.next()).flatten() {
                Some(value) if argument.get_long().is_some() && is_value(argument, &value) => {
                    CommandItem::new(argument, Some(&value))
                }
                value => CommandItem {
                    id: Some(argument.get_id().to_string()),
                    words: [word].into_iter().chain(value).collect(),
                },
            });
        } else {
            items.push(CommandItem { id: (!is_option).then(|| PROGRAM[0].to_string()), words: vec![word] });
        }
    }
    items
}

/// Whether `word` is the option's value rather than the next option, which clap then reports as a missing value.
fn is_value(argument: &Arg, word: &OsStr) -> bool {
    argument.is_allow_hyphen_values_set() || !word.as_encoded_bytes().starts_with(b"--")
}

/// One variable serves every command, so an option that only other commands have is passed over.
fn from_environment(root: &Command, command: &Command) -> Result<Vec<CommandItem>> {
    let Some(text) = std::env::var_os(FLAGS_VARIABLE) else { return Ok(Vec::new()) };
    let error = |message: String| Diagnostic::error(format!("{FLAGS_VARIABLE}: {message}"));
    let words = text.to_str().and_then(shlex::split).ok_or_else(|| error("a quote is not closed".into()))?;
    let mut kept = Vec::new();
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        let (is_ours, takes_next) = if flags::is_compiler_flag(&word) {
            (find_id(command, "cflags").is_some(), flags::takes_value(&word))
        } else if let Some((_, takes_next)) = find_option(command, &word) {
            (true, takes_next)
        } else if let Some((_, takes_next)) = root.get_subcommands().find_map(|other| find_option(other, &word)) {
            (false, takes_next)
        } else {
            let note = "it holds options only: give the program's command line as --args 'ARGS'";
            return Err(error(format!("`{word}` is not an option of mpiweave")).with_note(note));
        };
        let value = takes_next.then(|| words.next().ok_or_else(|| error(format!("`{word}` needs a value"))));
        let value = value.transpose()?;
        if is_ours {
            kept.extend(std::iter::once(word).chain(value).map(OsString::from));
        }
    }
    Ok(split(command, kept))
}

/// Puts those `defaults` first that `given` neither replaces nor contradicts.
fn merge(command: &Command, mut defaults: Vec<CommandItem>, given: Vec<CommandItem>) -> Vec<CommandItem> {
    let argument = |item: &CommandItem| find_id(command, item.id.as_deref()?);
    let conflicts = |one: &Arg, other: &Arg| command.get_arg_conflicts_with(one).contains(&other);
    let names_program = given.iter().any(CommandItem::names_program);
    defaults.retain(|default| {
        let Some(ours) = argument(default) else { return true };
        // A comma-separated list is one value, and is replaced as a whole.
        let accumulates = matches!(ours.get_action(), ArgAction::Append) && ours.get_value_delimiter().is_none();
        let overrules =
            |theirs: &Arg| (ours == theirs && !accumulates) || conflicts(ours, theirs) || conflicts(theirs, ours);
        !((names_program && default.names_program()) || given.iter().filter_map(argument).any(overrules))
    });
    defaults.extend(given);
    defaults
}
