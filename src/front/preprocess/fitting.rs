//! Fits a unit's flags to the compiler at hand, which may not be the one that they were written for.

use std::path::Path;

use super::UnitCache;
use super::compiler::Compiler;
use crate::diagnostic::Result;
use crate::files::real_path;
use crate::front::flags::{self, CompilerFamily, Flag, FlagClass};
use crate::front::{CompileCommand, Input};

/// A flag whose words start so names no feature that a compiler could lack.
const UNIVERSAL: [&str; 6] = ["-D", "-U", "-I", "-i", "-X", "-B"];

#[derive(Default)]
pub struct Fitted {
    /// What the compiler gets, in order.
    pub given: Vec<Flag>,
    /// Those that it does not take.
    pub lacking: Vec<Flag>,
    /// Those that are not understood. They might write files or load code, so it does not get them.
    pub unknown: Vec<Flag>,
}

/// The flag that means the same to gcc and clang, or to their older versions.
fn common_form(flag: &Flag) -> Option<Flag> {
    let name = match flag.class {
        FlagClass::OpenMp => "-fopenmp".to_owned(),
        FlagClass::OpenAcc => "-fopenacc".to_owned(),
        _ if flag.name.starts_with("-std=") => flag.name.replace("23", "2x"),
        _ => return None,
    };
    (name != flag.name).then(|| Flag { words: vec![name.clone()], name, class: flag.class })
}

impl Fitted {
    pub fn new(input: &Input, command: &CompileCommand, compiler: &Compiler) -> Fitted {
        let (mut fitted, family) = (Fitted::default(), compiler.family());
        for flag in flags::classified(&command.flags, family == Some(CompilerFamily::Clang)) {
            // gcc would not refuse `-openmp` or `-xHost`, but take them for an output and a language.
            let is_foreign = family != Some(CompilerFamily::Other)
                && (flag.name == "-mp"
                    || !["-f", "-m", "-O", "-specs"].iter().any(|start| flag.name.starts_with(start)));
            match flag.class {
                FlagClass::Silent | FlagClass::Wrapper => {}
                FlagClass::Unknown if !input.is_harmless(&flag.name) => fitted.unknown.push(flag),
                FlagClass::Text => fitted.given.push(flag),
                _ if is_foreign => match common_form(&flag) {
                    Some(common) => fitted.given.push(common),
                    None => fitted.lacking.push(flag),
                },
                _ => fitted.given.push(flag),
            }
        }
        fitted
    }

    pub fn words(&self) -> Vec<String> {
        self.given.iter().flat_map(|flag| flag.words.clone()).collect()
    }

    /// Whether the include path holds `folder`.
    pub fn names_folder(&self, directory: &Path, folder: &Path) -> bool {
        flags::include_folders(&self.words()).any(|named| real_path(&directory.join(named)) == real_path(folder))
    }

    /// Takes out the flags that the compiler refuses, and tells whether there were any.
    pub fn drop_lacking(&mut self, cache: &UnitCache, compiler: &Compiler) -> Result<bool> {
        let may_lack = |flag: &Flag| !UNIVERSAL.iter().any(|start| flag.words[0].starts_with(start));
        let takes = |words: &[String]| cache.ask(compiler, words).map(|answer| answer.succeeded);
        let all: Vec<String> = self.given.iter().filter(|it| may_lack(it)).flat_map(|it| it.words.clone()).collect();
        if takes(&all)? || !takes(&[])? {
            return Ok(false);
        }
        for flag in std::mem::take(&mut self.given) {
            match common_form(&flag) {
                _ if !may_lack(&flag) || takes(&flag.words)? => self.given.push(flag),
                Some(common) if takes(&common.words)? => self.given.push(common),
                _ => self.lacking.push(flag),
            }
        }
        Ok(true)
    }
}

/// The flags that a script adds before it runs the real compiler, as far as that one shows them.
pub fn hidden_flags(cache: &UnitCache, compiler: &Compiler) -> Result<Vec<Flag>> {
    if !compiler.is_script() {
        return Ok(Vec::new());
    }
    let shown = cache.ask(compiler, &["-###".into()])?;
    let words_of = |line: &str| flags::classified(&shlex::split(line).unwrap_or_default(), false);
    if let Some(line) = shown.messages.lines().find_map(|line| line.strip_prefix("COLLECT_GCC_OPTIONS=")) {
        return Ok(words_of(line));
    }
    // clang shows only the flags of its inner stage, of which most are its own business.
    let inner = shown.messages.lines().filter(|line| line.contains("\"-cc1\"")).flat_map(words_of);
    Ok(inner.filter(|flag| matches!(flag.class, FlagClass::Types | FlagClass::Floating)).collect())
}
