//! The dialect and target of a translation unit, as the compiler's predefined macros tell them.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standard {
    C89,
    C99,
    C11,
    C17,
    C23,
}

#[derive(Clone, Debug)]
pub struct Dialect {
    pub standard: Standard,
    /// `asm` and `typeof` are keywords.
    pub gnu: bool,
    /// `bool`, `nullptr` and the like are keywords, which the first compilers with `-std=c2x` did not have.
    pub c23_keywords: bool,
    pub clang: bool,
    pub unsigned_char: bool,
    pub x86_64: bool,
    /// Little-endian, with a `long` and pointers of 8 bytes: the only layout that the IR knows.
    pub lp64: bool,
    /// That of a bare `aligned` attribute, which wider vector registers do not raise.
    pub biggest_alignment: u64,
    /// In bytes, and whether it is signed.
    pub wchar: (u64, bool),
    pub long_double_bytes: u64,
    /// OpenMP or OpenACC is on.
    pub directives: bool,
    pub optimizes: bool,
    pub fused_multiply_add: bool,
    /// Floating-point operations are carried out in a wider type than their own, as on the x87.
    pub excess_precision: bool,
    pub fast_math: bool,
    /// The compiler is neither gcc nor clang, though it may define their macros.
    pub other_compiler: bool,
}

impl Dialect {
    /// `value` gives the replacement text of a predefined macro. Without any, the dialect is gnu17 on x86-64.
    pub fn new<'a>(value: impl Fn(&str) -> Option<&'a str>) -> Dialect {
        let defined = |name| value(name).is_some();
        let number = |name| value(name).and_then(|text| text.trim_end_matches('L').parse::<u64>().ok());
        let version = number("__STDC_VERSION__").unwrap_or(if defined("__STDC__") { 0 } else { 201_710 });
        let standard = match version {
            ..199_901 => Standard::C89,
            199_901..201_112 => Standard::C99,
            201_112..201_710 => Standard::C11,
            201_710 => Standard::C17,
            _ => Standard::C23,
        };
        let recent = version >= 202_311 || number("__GNUC__") >= Some(13) || number("__clang_major__") >= Some(15);
        Dialect {
            standard,
            gnu: !defined("__STRICT_ANSI__"),
            c23_keywords: standard == Standard::C23 && recent,
            clang: defined("__clang__"),
            unsigned_char: defined("__CHAR_UNSIGNED__"),
            x86_64: defined("__x86_64__") || !defined("__STDC__"),
            lp64: ["__SIZEOF_LONG__", "__SIZEOF_POINTER__"].iter().all(|name| number(name).unwrap_or(8) == 8)
                && value("__BYTE_ORDER__") != Some("__ORDER_BIG_ENDIAN__"),
            biggest_alignment: number("__BIGGEST_ALIGNMENT__").map_or(16, |bytes| bytes.min(16)),
            wchar: (
                number("__SIZEOF_WCHAR_T__").unwrap_or(4),
                value("__WCHAR_TYPE__").is_none_or(|ty| !ty.contains("unsigned")),
            ),
            long_double_bytes: number("__SIZEOF_LONG_DOUBLE__").unwrap_or(16),
            directives: defined("_OPENMP") || defined("_OPENACC"),
            optimizes: defined("__OPTIMIZE__"),
            fused_multiply_add: defined("__STDC__") && !defined("__x86_64__")
                || ["__FP_FAST_FMA", "__FMA__", "__FMA4__", "__AVX512F__"].into_iter().any(defined),
            excess_precision: value("__FLT_EVAL_METHOD__").is_some_and(|method| !matches!(method, "0" | "16")),
            fast_math: defined("__FAST_MATH__") || number("__FINITE_MATH_ONLY__") == Some(1),
            other_compiler: ["__INTEL_COMPILER", "__INTEL_LLVM_COMPILER", "__PGI", "_CRAYC", "__ibmxl__"]
                .into_iter()
                .any(defined),
        }
    }

    /// Whether a call evaluates its last argument first, as gcc does on x86-64.
    pub fn arguments_backwards(&self) -> bool {
        self.x86_64 && !self.clang
    }
}
