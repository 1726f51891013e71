//! Decides whether a preprocessed unit means what its text says. If not, all that it defines is unknown code.

use std::collections::BTreeSet;
use std::path::Path;

use super::compiler::family_of;
use super::fitting::hidden_flags;
use super::job::{MirrorReach, PreprocessorJob};
use super::{Unit, attributes, line_of, pragmas, user_texts};
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::front::flags::{self, CompilerFamily, CompilerOptions, Flag, FlagClass};
use crate::front::floating::{FloatingRequests, floating};
use crate::front::lex::{Scanner, TextOrigin, TokenKind, Tokens};
use crate::front::{CompileCommand, Input};

/// The macros that say which instructions there are, by their first letters.
const TARGET_MACROS: [&str; 16] = [
    "__AVX",
    "__AMX",
    "__SSE3",
    "__SSSE3",
    "__SSE4",
    "__FMA",
    "__FP_FAST_FMA",
    "__F16C",
    "__BMI",
    "__POPCNT",
    "__LZCNT",
    "__AES",
    "__PCLMUL",
    "__znver",
    "__ARM_FEATURE",
    "__tune_",
];

/// Those that say how code is optimised and guarded.
const TUNING_MACROS: [&str; 6] = ["__OPTIMIZE", "__FAST_MATH", "__SANITIZE", "__SSP", "__PIC", "__PIE"];

/// The macros that say which compiler it is, for a part of each compiler's name.
const COMPILER_MACROS: [(&str, &[&str]); 8] = [
    ("clang", &["__clang", "__llvm__"]),
    ("icx", &["__clang", "__llvm__", "__INTEL_LLVM", "__INTEL_CLANG"]),
    ("icc", &["__INTEL_COMPILER", "__ICC"]),
    ("nvc", &["__NVCOMPILER", "__PGI"]),
    ("pgcc", &["__PGI"]),
    ("craycc", &["__clang", "__cray", "_CRAY"]),
    ("xlc", &["__ibmxl", "__xlc", "__xlC", "__IBMC"]),
    ("fcc", &["__FUJITSU", "__FCC", "__CLANG_FUJITSU"]),
];

struct AuditDoubt {
    /// What `--harmless` would name.
    word: String,
    cause: String,
    position: Option<Position>,
}

impl AuditDoubt {
    fn of_flag(flag: &Flag, trouble: &str) -> AuditDoubt {
        AuditDoubt { word: flag.name.clone(), cause: format!("the flag {} {trouble}", flag.name), position: None }
    }
}

/// Fills in what the unit's compiler and flags make of it.
pub fn judge(input: &Input, command: &CompileCommand, job: &mut PreprocessorJob, unit: &mut Unit) -> Result<()> {
    let tokens = &unit.tokens;
    let hidden = hidden_flags(&input.cache, &job.compiler)?;
    let words: Vec<String> =
        hidden.iter().flat_map(|flag| flag.words.clone()).chain(flags::with_short_names(&command.flags)).collect();
    let (family, written) = (family(command, job, tokens), FloatingRequests::in_unit(tokens));
    let lacks_target = job.flags.lacking.iter().any(|flag| flag.class == FlagClass::Target);
    unit.options = CompilerOptions::new(&words, family);
    unit.floating = floating(family, &words, lacks_target, &written, &tokens.dialect);
    let lacks_directives =
        job.flags.lacking.iter().any(|flag| matches!(flag.class, FlagClass::OpenMp | FlagClass::OpenAcc));
    unit.directives = tokens.dialect.directives
        || lacks_directives
        || family == CompilerFamily::Other
        || words.iter().any(|word| word.ends_with("openmp-simd"));

    let unknown = job.flags.unknown.iter().chain(hidden.iter().filter(|flag| flag.class == FlagClass::Unknown));
    let mut doubts: Vec<AuditDoubt> = unknown.map(|flag| AuditDoubt::of_flag(flag, "is not understood")).collect();
    let needed = job.flags.lacking.iter().filter(|flag| matches!(flag.class, FlagClass::Text | FlagClass::Types));
    doubts.extend(needed.map(|flag| AuditDoubt::of_flag(flag, "is not known to the C compiler at hand")));
    let is_local = |flag: &Flag| matches!(flag.class, FlagClass::Tuning | FlagClass::Floating | FlagClass::Silent);
    let asked = flags::classified(&written.flags, false);
    doubts.extend(
        asked.iter().filter(|it| !is_local(it)).map(|it| AuditDoubt::of_flag(it, "is not understood in `optimize`")),
    );
    doubts.extend(pragmas::unknown(tokens, family, job)?.into_iter().map(|pragma| {
        let word = pragma.words().first().map(|&word| word.to_owned()).unwrap_or_default();
        AuditDoubt { word, cause: "this pragma is not understood".into(), position: Some(pragma.position.clone()) }
    }));
    doubts.extend(other_architecture(command, job));
    for request in attributes::requests(tokens, family, job)? {
        if request.runs_code && !input.is_harmless(&request.word) {
            unit.startup.get_or_insert((request.token, request.cause.clone()));
        }
        doubts.push(AuditDoubt {
            word: request.word,
            cause: request.cause,
            position: Some(line_of(tokens, request.token)),
        });
    }
    doubts.extend(stale_precompiled_header(tokens));
    doubts.extend(hidden_arm(input, command, job, tokens)?);

    if let Some(doubt) = doubts.into_iter().find(|doubt| !input.is_harmless(&doubt.word)) {
        let warning =
            Diagnostic::warning(format!("{}, so the files that it bears on count as unknown code", doubt.cause));
        let note = format!("if it changes nothing that the program computes, say --harmless={}", doubt.word);
        unit.warnings.push(Diagnostic { position: doubt.position.clone(), ..warning.with_note(note) });
        unit.doubt = Some(doubt.position.map(|at| format!("{at}: ")).unwrap_or_default() + &doubt.cause);
    }
    Ok(())
}

/// An error of the preprocessor may come of a flag that it did not get.
pub fn with_left_out_flag(error: Diagnostic, job: &PreprocessorJob) -> Diagnostic {
    match job.flags.unknown.first() {
        Some(flag) => error.with_note(format!("the flag {} is not understood, and was left out", flag.name)),
        None => error,
    }
}

/// The compiler that the build names, if another stands in for it.
fn missing_compiler<'a>(command: &'a CompileCommand, job: &PreprocessorJob) -> Option<&'a str> {
    let named = command.compiler.as_deref().filter(|_| job.compiler.is_substitute)?;
    named.rsplit('/').next()
}

fn family(command: &CompileCommand, job: &PreprocessorJob, tokens: &Tokens) -> CompilerFamily {
    let at_hand = if tokens.dialect.clang { CompilerFamily::Clang } else { CompilerFamily::Gcc };
    match missing_compiler(command, job).and_then(family_of) {
        _ if tokens.dialect.other_compiler => CompilerFamily::Other,
        Some(named) if named != at_hand => CompilerFamily::Other,
        _ => at_hand,
    }
}

/// A cross compiler that is not installed has types that the substitute does not show.
fn other_architecture(command: &CompileCommand, job: &PreprocessorJob) -> Option<AuditDoubt> {
    let name = missing_compiler(command, job)?;
    let architecture = name.split_once('-')?.0;
    let is_one =
        ["x86_64", "i686", "aarch64", "powerpc", "riscv", "s390"].iter().any(|it| architecture.starts_with(it));
    (is_one && !architecture.starts_with(std::env::consts::ARCH)).then(|| AuditDoubt {
        word: name.to_owned(),
        cause: format!("{name} is not installed, and compiles for another architecture"),
        position: None,
    })
}

/// The compiler takes a precompiled header for the text beside it, even if that has changed since.
fn stale_precompiled_header(tokens: &Tokens) -> Option<AuditDoubt> {
    let changed = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
    let near = tokens.inclusions.iter().enumerate().filter(|(_, read)| read.depth > 0 && !read.system);
    near.flat_map(|(index, read)| ["gch", "pch"].map(|kind| (index, format!("{}.{kind}", read.path.display()))))
        .find_map(|(index, compiled)| {
            let made = changed(Path::new(&compiled))?;
            let newer = tokens.inclusions[tokens.within(index)].iter().find(|read| changed(&read.path) > Some(made))?;
            let cause = format!("{compiled} is older than {}", newer.path.display());
            Some(AuditDoubt { word: compiled, cause, position: None })
        })
}

/// A missing compiler or flag would have defined macros. Those that the user's files name must make no difference.
fn hidden_arm(
    input: &Input,
    command: &CompileCommand,
    job: &mut PreprocessorJob,
    tokens: &Tokens,
) -> Result<Option<AuditDoubt>> {
    let of_flag = |flag: &Flag| {
        let starts: &[&str] = match flag.class {
            FlagClass::Target => &TARGET_MACROS,
            FlagClass::Tuning | FlagClass::Floating => &TUNING_MACROS,
            FlagClass::OpenMp => &["_OPENMP"],
            FlagClass::OpenAcc => &["_OPENACC"],
            _ => return None,
        };
        Some((flag.name.clone(), starts))
    };
    let mut missing: Vec<(String, &[&str])> = job.flags.lacking.iter().filter_map(of_flag).collect();
    if let Some(name) = missing_compiler(command, job).filter(|name| family_of(name).is_some()) {
        let own = COMPILER_MACROS.iter().filter(|(part, _)| name.contains(part));
        missing.extend(own.map(|&(_, starts)| (name.to_owned(), starts)));
    }
    missing.retain(|(word, _)| !input.is_harmless(word));
    for (word, starts) in missing {
        let named = undefined_names(input, tokens, starts);
        // Each alone, and all together.
        let together = (named.len() > 1).then_some(&named[..]);
        for names in named.chunks(1).chain(together) {
            let definitions: Vec<String> = names.iter().map(|name| format!("-D{name}=99999999")).collect();
            let stage: Vec<&str> = definitions.iter().map(String::as_str).chain(["-E"]).collect();
            let output = job.run(&stage, MirrorReach::Thorough(&[]))?;
            let origin = TextOrigin { directory: &command.directory, file: &command.path(), system: false };
            if !output.succeeded || !Tokens::new(output.text, &origin).user_spellings().eq(tokens.user_spellings()) {
                let cause = format!("{word} is not at hand, and the code depends on whether it defines {}", names[0]);
                return Ok(Some(AuditDoubt { word, cause, position: None }));
            }
        }
    }
    Ok(None)
}

/// The words of the user's files that start so, and that are not macros.
fn undefined_names(input: &Input, tokens: &Tokens, starts: &[&str]) -> Vec<String> {
    let mut names = BTreeSet::new();
    for text in user_texts(input, tokens) {
        let words = Scanner::new(&text).filter(|it| it.kind == TokenKind::Identifier).map(|it| &text[it.start..it.end]);
        let fitting = words.filter(|word| starts.iter().any(|start| word.starts_with(start.as_bytes())));
        names.extend(fitting.map(|word| String::from_utf8_lossy(word).into_owned()));
    }
    tokens.macros.iter().for_each(|directive| _ = names.remove(tokens.macro_name(directive)));
    names.into_iter().collect()
}
