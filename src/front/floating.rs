//! How far a unit's compiler may depart from floating-point arithmetic as it is written.
//!
//! The answer is for the whole unit, so a pragma or attribute that loosens one function loosens them all.

use super::flags::CompilerFamily;
use super::lex::literal::plain_string;
use super::lex::{Dialect, TokenKind, Tokens};
use super::syntax::attribute_names;
use crate::ir::Floating;

/// Flags that allow more than fusing, by their first letters.
const RELAXING: [&str; 24] = [
    "-Ofast",
    "-fast",
    "-Kfast",
    "-ffast-math",
    "-funsafe-math-optimizations",
    "-fassociative-math",
    "-freciprocal-math",
    "-ffinite-math-only",
    "-fno-signed-zeros",
    "-fno-honor-",
    "-fapprox-func",
    "-ffp-model=fast",
    "-ffp-model=aggressive",
    "-fdenormal-fp-math=p",
    "-fveclib=",
    "-mveclibabi=",
    "-mdaz-ftz",
    "-mlow-precision-",
    "-menable-unsafe-fp-math",
    "-mreassociate",
    "-Mfprelaxed",
    "-Mvect",
    "-qhot",
    "-no-prec-",
];

/// Compilers other than gcc and clang relax arithmetic unless they are told one of these.
const PRECISE: [&str; 7] = [
    "-fp-model precise",
    "-fp-model=precise",
    "-fp-model strict",
    "-fp-model=strict",
    "-fp-model consistent",
    "-Kieee",
    "-qstrict",
];

/// `lacks_target` says that the compiler at hand did not take a flag that chooses instructions.
pub fn floating(
    family: CompilerFamily,
    flags: &[String],
    lacks_target: bool,
    written: &FloatingRequests,
    dialect: &Dialect,
) -> Floating {
    let is_foreign = family == CompilerFamily::Other;
    let line = flags.join(" ");
    if dialect.fast_math
        || dialect.excess_precision
        || written.relaxes
        || relaxes(flags)
        || relaxes(&written.flags)
        || is_foreign && !PRECISE.iter().any(|flag| line.contains(flag))
    {
        return Floating::Relaxed;
    }
    // The machine that compiles may not be this one, and a target that is too new for the substitute can fuse.
    let has_instruction = dialect.fused_multiply_add
        || written.changes_target
        || lacks_target
        || flags.iter().any(|flag| flag == "-march=native");
    let setting = flags.iter().rev().find_map(|flag| match flag.as_str() {
        "-ffp-model=strict" => Some("off"),
        "-ffp-model=precise" => Some("on"),
        flag => flag.strip_prefix("-ffp-contract="),
    });
    let by_default = dialect.gnu || family != CompilerFamily::Gcc;
    let is_allowed = setting.map_or(by_default, |setting| setting != "off")
        || written.contracts
        || written.flags.iter().any(|flag| flag.starts_with("-ffp-contract"));
    // Where clang knows the operands, it fuses them as it optimises, whatever the target.
    let can_fuse = has_instruction || family != CompilerFamily::Gcc && dialect.optimizes;
    if is_allowed && can_fuse { Floating::Contracted } else { Floating::Exact }
}

fn relaxes(flags: &[String]) -> bool {
    // gcc lets `-fno-fast-math` undo `-Ofast`, though not every flag of the family.
    let undone = flags.iter().rposition(|flag| flag == "-fno-fast-math").unwrap_or(0);
    flags.iter().enumerate().any(|(index, flag)| {
        RELAXING.iter().any(|start| flag.starts_with(start)) && !(index < undone && flag == "-ffast-math")
    })
}

/// What the pragmas and attributes of a unit ask for.
#[derive(Default)]
pub struct FloatingRequests {
    /// The arguments of `optimize`, as flags.
    pub flags: Vec<String>,
    changes_target: bool,
    contracts: bool,
    relaxes: bool,
}

impl FloatingRequests {
    pub fn in_unit(tokens: &Tokens) -> FloatingRequests {
        let mut written = FloatingRequests::default();
        // The headers of intrinsics change the target for their own functions, and then restore it.
        let mut saved = 0usize;
        for pragma in &tokens.pragmas {
            let words = pragma.words();
            match words[..] {
                ["GCC", "push_options"] | ["clang", "attribute", "push", ..] if pragma.system => saved += 1,
                ["GCC", "pop_options"] | ["clang", "attribute", "pop"] if pragma.system => {
                    saved = saved.saturating_sub(1);
                }
                _ if pragma.system && saved > 0 => {}
                _ => written.pragma(&words),
            }
        }
        for (token, name) in attribute_names(tokens) {
            if tokens.kind(token + 1) == TokenKind::OpenParen {
                written.attribute(tokens, name, token + 1);
            }
        }
        written
    }

    fn pragma(&mut self, words: &[&str]) {
        let has = |word: &str| words.iter().any(|own| own.trim_matches('_').eq_ignore_ascii_case(word));
        match words {
            ["GCC", "optimize", options @ ..] => self.optimize(options.iter().copied()),
            ["GCC", "target", options @ ..] => self.target(options.iter().copied()),
            ["clang", "attribute", ..] => self.changes_target |= has("target"),
            ["STDC", "FP_CONTRACT", ..] | ["fp_contract", ..] => self.contracts |= !has("off"),
            ["STDC", "FENV_ROUND", ..] => self.relaxes = true,
            ["float_control", ..] => {
                self.relaxes |= has("precise") && has("off");
                self.contracts = true;
            }
            ["clang", "fp", settings @ ..] => settings.chunks(2).for_each(|setting| match setting {
                [_, "off"] | ["exceptions", _] => {}
                ["contract", _] => self.contracts = true,
                _ => self.relaxes = true,
            }),
            // Asking for vectors lets the compiler reorder a sum.
            ["clang", "loop", settings @ ..] => {
                let asks = |setting: &[&str]| setting[0].starts_with("vectorize") && setting[1] != "disable";
                self.relaxes |= settings.windows(2).any(asks);
            }
            _ => {}
        }
    }

    fn attribute(&mut self, tokens: &Tokens, name: &str, opener: u32) {
        let strings = (opener..tokens.partner(opener)).filter(|&token| tokens.kind(token) == TokenKind::String);
        let strings: Vec<String> =
            strings.map(|token| String::from_utf8_lossy(&plain_string(tokens.spelling(token))).into_owned()).collect();
        let options = strings.iter().flat_map(|text| text.split(',')).map(str::trim);
        match name {
            "optimize" => self.optimize(options),
            "target" | "target_clones" | "target_version" => self.target(options),
            _ => {}
        }
    }

    fn optimize<'a>(&mut self, options: impl Iterator<Item = &'a str>) {
        self.flags.extend(options.filter(|option| !option.is_empty()).map(|option| match option.as_bytes()[0] {
            b'-' => option.to_owned(),
            b'O' => format!("-{option}"),
            b'0'..=b'9' => format!("-O{option}"),
            _ => format!("-f{option}"),
        }));
    }

    fn target<'a>(&mut self, options: impl Iterator<Item = &'a str>) {
        let without_fusing = ["default", "sse", "ssse3", "popcnt", "bmi", "lzcnt", "aes", "pclmul", "no-", "tune="];
        for option in options {
            self.relaxes |= option.starts_with("fpmath=") && option != "fpmath=sse";
            self.changes_target |=
                !matches!(option, "avx" | "avx2") && !without_fusing.iter().any(|start| option.starts_with(start));
        }
    }
}
