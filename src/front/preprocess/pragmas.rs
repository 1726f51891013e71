//! Which pragmas are modelled, or known not to bear on meaning.

use std::fmt::Write;

use super::job::PreprocessorJob;
use crate::diagnostic::Result;
use crate::front::flags::CompilerFamily;
use crate::front::lex::{PragmaDirective, Tokens};

/// By their first words.
const UNDERSTOOD: [&str; 6] = [
    // Modelled here, by the analyses, or by `decompose`.
    "pack, weak, redefine_extname, omp, acc, offload, xmp, mpiweave",
    // They set the floating-point mode.
    "GCC optimize, GCC target, GCC push_options, GCC pop_options, GCC reset_options, clang fp, clang loop, \
     float_control, fp_contract, fenv_access, STDC FP_CONTRACT, STDC FENV_ACCESS, STDC FENV_ROUND, \
     STDC CX_LIMITED_RANGE",
    // The preprocessor has obeyed them.
    "once, push_macro, pop_macro, GCC system_header, GCC poison, GCC dependency, clang system_header, clang poison",
    // Messages and symbols.
    "message, warning, region, endregion, mark, ident, unused, GCC diagnostic, GCC warning, GCC visibility, \
     clang diagnostic, clang deprecated, clang final, clang assume_nonnull, clang max_tokens_here, diag_suppress",
    // Hints, which a correct program computes the same with.
    "ivdep, vector, novector, unroll, nounroll, unroll_and_jam, nounroll_and_jam, loop_count, prefetch, noprefetch, \
     distribute_point, nofusion, inline, noinline, forceinline, GCC ivdep, GCC unroll, GCC nounroll, GCC novector",
    "clang optimize, GCC aarch64, _CRI ivdep, _CRI unroll, _CRI nounroll, _CRI inline, _CRI noinline",
];

fn is_understood(pragma: &PragmaDirective, tokens: &Tokens) -> bool {
    let words = pragma.words();
    let is_macro = |word: &&str| tokens.macros.iter().any(|directive| tokens.macro_name(directive) == *word);
    match words[..] {
        [] => true,
        // They make a call reach another function.
        ["omp", "declare", "variant", ..] | ["omp", "begin", "declare", "variant", ..] => pragma.system,
        ["acc", "routine", ref clauses @ ..] => !clauses.contains(&"bind"),
        // clang expands macros there, after its preprocessor.
        ["pack", ref arguments @ ..] if tokens.dialect.clang => !arguments.iter().any(is_macro),
        ["clang", "attribute", ref rest @ ..] => pragma.system || rest.contains(&"pop") || rest.contains(&"target"),
        _ => {
            let mut known = UNDERSTOOD.iter().flat_map(|list| list.split(", "));
            known.any(|start| words.starts_with(&start.split(' ').collect::<Vec<_>>()))
        }
    }
}

/// The pragmas that are not understood, and that the build's compiler may obey.
pub fn unknown<'a>(
    tokens: &'a Tokens,
    family: CompilerFamily,
    job: &mut PreprocessorJob,
) -> Result<Vec<&'a PragmaDirective>> {
    let mut unknown: Vec<_> = tokens.pragmas.iter().filter(|pragma| !is_understood(pragma, tokens)).collect();
    if unknown.is_empty() || family == CompilerFamily::Other {
        return Ok(unknown);
    }
    let mut text = String::from("void probe(void) {\n");
    unknown.iter().for_each(|pragma| _ = writeln!(text, "#pragma {}\n;", pragma.text));
    let said = job.probe(&["-fsyntax-only", "-Wunknown-pragmas"], &(text + "}\n"))?.messages;
    let mut lines = (2..).step_by(2);
    unknown.retain(|_| {
        let place = format!("probe.c:{}:", lines.next().unwrap_or_default());
        !said.lines().any(|line| line.contains(&place) && line.ends_with("[-Wunknown-pragmas]"))
    });
    Ok(unknown)
}
