//! The attributes and symbols with which a unit asks the compiler or the linker for what is not modelled.

use std::fmt::Write;

use super::job::PreprocessorJob;
use crate::diagnostic::Result;
use crate::front::flags::CompilerFamily;
use crate::front::lex::{TokenKind, Tokens};
use crate::front::syntax::{attribute_names, is_understood_attribute};

/// Pointers in these sections are called before or after `main`.
const STARTUP_SECTIONS: [&[u8]; 5] = [b".init_array", b".fini_array", b".preinit_array", b".ctors", b".dtors"];

pub struct AttributeUse {
    pub token: u32,
    /// What `--harmless` would name.
    pub word: String,
    pub cause: String,
    /// Whether code may run for it that no call of the unit's functions leads to.
    pub runs_code: bool,
}

pub fn requests(tokens: &Tokens, family: CompilerFamily, job: &mut PreprocessorJob) -> Result<Vec<AttributeUse>> {
    let attribute = |(token, name): (u32, &str)| AttributeUse {
        token,
        word: name.to_owned(),
        cause: format!("the attribute `{name}` is not understood"),
        runs_code: matches!(name, "ifunc" | "copy"),
    };
    let unknown = unknown_attributes(tokens, family, job)?.into_iter().map(attribute);
    Ok(unknown.chain(startup_section(tokens)).chain(linker_symbols(tokens)).collect())
}

/// Those that the build's compiler may obey.
fn unknown_attributes<'a>(
    tokens: &'a Tokens,
    family: CompilerFamily,
    job: &mut PreprocessorJob,
) -> Result<Vec<(u32, &'a str)>> {
    let mut unknown = attribute_names(tokens);
    unknown.retain(|(_, name)| !is_understood_attribute(name));
    if unknown.is_empty() || family == CompilerFamily::Other {
        return Ok(unknown);
    }
    let mut text = String::new();
    for (token, name) in &unknown {
        _ = writeln!(text, "#if !__has_attribute({name})\nignored_{token}\n#endif");
    }
    let answer = job.probe(&["-E", "-P", "-w"], &text)?;
    let said = String::from_utf8_lossy(&answer.text);
    // One with a prefix, as in `omp::directive`, is not among those that the question covers.
    let is_ignored = |token: u32| {
        tokens.kind(token - 1) != TokenKind::Colon
            && said.split_whitespace().any(|word| word == format!("ignored_{token}"))
    };
    unknown.retain(|&(token, _)| !(answer.succeeded && is_ignored(token)));
    Ok(unknown)
}

fn startup_section(tokens: &Tokens) -> Option<AttributeUse> {
    let strings = (0..tokens.end()).filter(|&token| tokens.kind(token) == TokenKind::String);
    let names_one = |token: &u32| {
        STARTUP_SECTIONS.iter().any(|section| memchr::memmem::find(tokens.spelling(*token), section).is_some())
    };
    let in_attribute_or_asm = |token: &u32| {
        let before = (0..*token).rev().take_while(|&earlier| tokens.kind(earlier) != TokenKind::Semicolon);
        before
            .map(|earlier| tokens.kind(earlier))
            .any(|kind| matches!(kind, TokenKind::Attribute | TokenKind::Asm | TokenKind::Colon))
    };
    strings.filter(names_one).find(in_attribute_or_asm).map(|token| AttributeUse {
        token,
        word: "section".into(),
        cause: "this section runs code that nothing calls".into(),
        runs_code: true,
    })
}

/// A compile command does not show the link, so the names that the linker gives a meaning must tell.
fn linker_symbols(tokens: &Tokens) -> impl Iterator<Item = AttributeUse> {
    let kinds = [
        ("__wrap_", "--wrap", "takes the calls of another function under the linker's --wrap", true),
        ("__start_", "section", "reaches variables through the section that holds them", false),
    ];
    kinds.into_iter().filter_map(|(start, word, effect, runs_code)| {
        let name = tokens.names.iter().find(|name| name.starts_with(start))?;
        let token = (0..tokens.end()).find(|&it| tokens.spelling(it) == name.as_bytes() && !tokens.line(it).system)?;
        Some(AttributeUse { token, word: word.into(), cause: format!("`{name}` {effect}"), runs_code })
    })
}
