//! Which words are keywords in which dialect.

use super::{Dialect, Kind, Standard};

pub fn kind_of_word(word: &str, dialect: &Dialect) -> Kind {
    let c99 = dialect.standard >= Standard::C99;
    match word {
        "inline" if c99 || dialect.gnu => Kind::Inline,
        "restrict" if c99 => Kind::Restrict,
        "asm" if dialect.gnu => Kind::Asm,
        "typeof" if dialect.gnu || dialect.c23_keywords => Kind::Typeof,
        _ if dialect.c23_keywords => c23_keyword(word).unwrap_or_else(|| keyword(word, dialect)),
        _ => keyword(word, dialect),
    }
}

fn c23_keyword(word: &str) -> Option<Kind> {
    Some(match word {
        "alignas" => Kind::Alignas,
        "alignof" => Kind::Alignof,
        "bool" => Kind::Bool,
        "constexpr" => Kind::Constexpr,
        "false" => Kind::False,
        "nullptr" => Kind::Nullptr,
        "static_assert" => Kind::StaticAssert,
        "thread_local" => Kind::ThreadLocal,
        "true" => Kind::True,
        "typeof_unqual" => Kind::TypeofUnqual,
        _ => return None,
    })
}

fn keyword(word: &str, dialect: &Dialect) -> Kind {
    match word {
        "typedef" => Kind::Typedef,
        "extern" => Kind::Extern,
        "static" => Kind::Static,
        "auto" => Kind::Auto,
        "register" => Kind::Register,
        "_Thread_local" | "__thread" => Kind::ThreadLocal,
        "__inline" | "__inline__" => Kind::Inline,
        "_Noreturn" => Kind::Noreturn,
        "const" | "__const" | "__const__" => Kind::Const,
        "volatile" | "__volatile" | "__volatile__" => Kind::Volatile,
        "__restrict" | "__restrict__" => Kind::Restrict,
        "_Atomic" => Kind::Atomic,
        "_Nonnull" | "_Nullable" | "_Null_unspecified" if dialect.clang => Kind::Nullability,
        "void" => Kind::Void,
        "_Bool" => Kind::Bool,
        "char" => Kind::Char,
        "short" => Kind::Short,
        "int" => Kind::Int,
        "long" => Kind::Long,
        "__int128" | "__int128__" | "__int128_t" => Kind::Int128,
        "__uint128_t" => Kind::Uint128,
        "signed" | "__signed" | "__signed__" => Kind::Signed,
        "unsigned" => Kind::Unsigned,
        "float" => Kind::Float,
        "double" => Kind::Double,
        "_Complex" | "__complex" | "__complex__" => Kind::Complex,
        "_Float16" | "__fp16" | "__bf16" => Kind::Float16,
        // For clang, the C library declares these as typedefs.
        "_Float32" if !dialect.clang => Kind::Float32,
        "_Float64" | "_Float32x" if !dialect.clang => Kind::Float64,
        "_Float64x" | "__float80" if !dialect.clang => Kind::Float64x,
        "_Float128" if !dialect.clang => Kind::Float128,
        "__float128" => Kind::Float128,
        "__builtin_va_list" | "__builtin_sysv_va_list" => Kind::VaList,
        "struct" => Kind::Struct,
        "union" => Kind::Union,
        "enum" => Kind::Enum,
        "__typeof" | "__typeof__" => Kind::Typeof,
        "__typeof_unqual" | "__typeof_unqual__" => Kind::TypeofUnqual,
        "__auto_type" => Kind::AutoType,
        "_Alignas" => Kind::Alignas,
        "__attribute" | "__attribute__" => Kind::Attribute,
        "__extension__" => Kind::Extension,
        "if" => Kind::If,
        "else" => Kind::Else,
        "switch" => Kind::Switch,
        "case" => Kind::Case,
        "default" => Kind::Default,
        "while" => Kind::While,
        "do" => Kind::Do,
        "for" => Kind::For,
        "goto" => Kind::Goto,
        "continue" => Kind::Continue,
        "break" => Kind::Break,
        "return" => Kind::Return,
        "__asm" | "__asm__" => Kind::Asm,
        "__label__" => Kind::LocalLabel,
        "_Static_assert" => Kind::StaticAssert,
        "sizeof" => Kind::Sizeof,
        "_Alignof" | "__alignof" | "__alignof__" => Kind::Alignof,
        "_Generic" => Kind::Generic,
        "__real" | "__real__" => Kind::Real,
        "__imag" | "__imag__" => Kind::Imaginary,
        "__builtin_va_arg" => Kind::VaArg,
        "__builtin_offsetof" => Kind::Offsetof,
        "__builtin_types_compatible_p" => Kind::TypesCompatible,
        "__builtin_convertvector" => Kind::ConvertVector,
        _ => Kind::Identifier,
    }
}
