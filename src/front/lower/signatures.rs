//! The types of the functions that gcc knows without a declaration.
//!
//! A signature is its result and then its parameters, a letter each: `v` void, `i` int, `u` unsigned, `h` unsigned
//! short, `l` long, `z` size_t, `q` long long, `Q` unsigned long long, `p` void *, `c` const void *, `s` char *,
//! and `.` for `...`. In mathematical functions, `r` is the real type of the name's suffix and `x` its complex type.

use super::CType;
use super::ctype::TypeKind;
use crate::front::syntax::ast::{FloatRank, IntRank, Qualifiers};
use crate::mpi::{LibcResult, libc_effects};

const LIBRARY: &[(&str, &str)] = &[
    ("v", "abort"),
    ("vi", "exit _exit _Exit"),
    ("vp", "free"),
    ("vpz", "bzero"),
    ("pz", "malloc alloca"),
    ("pzz", "calloc aligned_alloc"),
    ("ppz", "realloc"),
    ("ppcz", "memcpy memmove mempcpy"),
    ("ppiz", "memset"),
    ("pciz", "memchr"),
    ("zc", "strlen"),
    ("zcc", "strspn strcspn"),
    ("zcz", "strnlen"),
    ("zczzp", "fwrite"),
    ("sc", "strdup"),
    ("scz", "strndup"),
    ("spc", "strcpy strcat stpcpy"),
    ("spcz", "strncpy strncat stpncpy"),
    ("sci", "strchr strrchr index rindex"),
    ("scc", "strstr strpbrk"),
    ("ic", "puts"),
    ("icc", "strcmp strcasecmp"),
    ("iccz", "memcmp strncmp strncasecmp"),
    ("ic.", "printf scanf"),
    ("ipc.", "fprintf sprintf fscanf"),
    ("icc.", "sscanf"),
    ("ipzc.", "snprintf"),
    ("ipcp", "vfprintf vsprintf"),
    ("ipzcp", "vsnprintf"),
    ("ii", "abs ffs putchar tolower toupper"),
    ("il", "ffsl"),
    ("iq", "ffsll"),
    ("ll", "labs"),
    ("qq", "llabs"),
];

const MATHEMATICS: &[(&str, &str)] = &[
    ("rr", "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 fabs floor lgamma log"),
    ("rr", "log10 log1p log2 logb nearbyint rint round sin sinh sqrt tan tanh tgamma trunc"),
    ("rrr", "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder"),
    ("rrrr", "fma"),
    ("rri", "ldexp scalbn powi"),
    ("rrp", "frexp modf"),
    ("ir", "ilogb"),
    ("lr", "lrint lround"),
    ("qr", "llrint llround"),
    ("rx", "cabs carg cimag creal"),
    ("xx", "conj cexp clog csqrt"),
];

/// Those that exist only with the `__builtin_` prefix.
const INTRINSICS: &[(&str, &str)] = &[
    ("v", "trap unreachable"),
    ("iu", "clz ctz parity popcount"),
    ("iz", "clzl ctzl parityl popcountl"),
    ("iQ", "clzll ctzll parityll popcountll"),
    ("hh", "bswap16"),
    ("uu", "bswap32"),
    ("zz", "bswap64"),
    ("pu", "frame_address return_address"),
    ("pzz", "alloca_with_align"),
    ("Q", "ia32_rdtsc"),
    ("Qp", "ia32_rdtscp"),
];

pub struct BuiltinSignature {
    pub ty: CType,
    /// Whether the C library has it under the plain name.
    pub is_library: bool,
    pub noreturn: bool,
}

fn find(table: &[(&'static str, &str)], name: &str) -> Option<&'static str> {
    table.iter().find(|(_, names)| names.split(' ').any(|known| known == name)).map(|(letters, _)| *letters)
}

/// `name` has no `__builtin_` prefix.
pub fn builtin_signature(name: &str, char: CType) -> Option<BuiltinSignature> {
    let suffixes = [("", FloatRank::Double), ("f", FloatRank::Float), ("l", FloatRank::LongDouble)];
    let mathematical =
        suffixes.iter().find_map(|(suffix, real)| Some((find(MATHEMATICS, name.strip_suffix(suffix)?)?, *real)));
    let library = find(LIBRARY, name).map(|letters| (letters, FloatRank::Double)).or(mathematical);
    let (letters, real) = library.or(find(INTRINSICS, name).map(|letters| (letters, FloatRank::Double)))?;
    let mut types = letters.trim_end_matches('.').chars().map(|letter| match letter {
        'i' => CType::int(),
        'u' => CType::integer(IntRank::Int, false),
        'h' => CType::integer(IntRank::Short, false),
        'l' => CType::long(),
        'z' => CType::size_t(),
        'q' | 'Q' => CType::integer(IntRank::LongLong, letter == 'q'),
        'p' => CType::void().pointer(),
        'c' => CType::void().qualified(Qualifiers { constant: true, ..Qualifiers::default() }).pointer(),
        's' => char.clone().pointer(),
        'r' => CType::float(real),
        'x' => TypeKind::Complex(real).into(),
        _ => CType::void(),
    });
    let ty = CType::function(types.next()?, Some(types.collect()), letters.ends_with('.'));
    let noreturn = libc_effects(name).is_some_and(|known| known.result == LibcResult::Never);
    Some(BuiltinSignature { ty, is_library: library.is_some(), noreturn })
}
