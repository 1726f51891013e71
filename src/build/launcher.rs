//! What may stand before the compiler on a command line.

use crate::diagnostic::{Diagnostic, Result};

/// Programs that run the command after them, and take no options.
const LAUNCHERS: [&str; 7] = ["ccache", "sccache", "distcc", "icecc", "buildcache", "time", "exec"];

/// libtool is a script, which Makefiles hand to a shell.
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "ksh"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prefix {
    /// In words. The compiler is the next.
    pub length: usize,
    /// The variables that it sets, or removes.
    pub environment: Vec<(String, Option<String>)>,
    pub is_libtool: bool,
}

pub fn file_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

fn assignment(word: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    word.split_once('=').filter(|(name, _)| is_name(name))
}

pub fn prefix(words: &[String]) -> Result<Prefix> {
    let mut prefix = Prefix::default();
    let mut options_of = "";
    loop {
        let word = words.get(prefix.length).ok_or_else(|| Diagnostic::error("the command names no compiler"))?;
        let next = words.get(prefix.length + 1).map_or("", String::as_str);
        prefix.length += match (options_of, word.as_str(), file_name(word)) {
            ("env", "-u" | "--unset", _) => {
                prefix.environment.push((next.to_owned(), None));
                2
            }
            ("nice", "-n", _) | ("libtool", "--tag" | "--mode", _) => 2,
            ("libtool", _, _) | (_, "--", _) if word.starts_with('-') => 1,
            _ if word.starts_with('-') => {
                return Err(Diagnostic::error(format!("{word} stands before the compiler, and is not understood")));
            }
            _ if assignment(word).is_some() => {
                prefix.environment.extend(assignment(word).map(|(name, value)| (name.into(), Some(value.into()))));
                1
            }
            (.., name @ ("env" | "nice")) => {
                options_of = name;
                1
            }
            (.., "timeout") if next.starts_with(|it: char| it.is_ascii_digit()) => 2,
            (.., "cmake") if next == "-E" => 2,
            (.., name) if name.ends_with("libtool") => {
                (options_of, prefix.is_libtool) = ("libtool", true);
                1
            }
            (.., name) if LAUNCHERS.contains(&name) || SHELLS.contains(&name) && next.ends_with("libtool") => 1,
            _ => return Ok(prefix),
        };
    }
}
