//! Which words are keywords in which dialect.

use super::{Dialect, Standard, TokenKind};

pub fn kind_of_word(word: &str, dialect: &Dialect) -> TokenKind {
    let c99 = dialect.standard >= Standard::C99;
    match word {
        "inline" if c99 || dialect.gnu => TokenKind::Inline,
        "restrict" if c99 => TokenKind::Restrict,
        "asm" if dialect.gnu => TokenKind::Asm,
        "typeof" if dialect.gnu || dialect.c23_keywords => TokenKind::Typeof,
        _ if dialect.c23_keywords => c23_keyword(word).unwrap_or_else(|| keyword(word, dialect)),
        _ => keyword(word, dialect),
    }
}

fn c23_keyword(word: &str) -> Option<TokenKind> {
    Some(match word {
        "alignas" => TokenKind::Alignas,
        "alignof" => TokenKind::Alignof,
        "bool" => TokenKind::Bool,
        "constexpr" => TokenKind::Constexpr,
        "false" => TokenKind::False,
        "nullptr" => TokenKind::Nullptr,
        "static_assert" => TokenKind::StaticAssert,
        "thread_local" => TokenKind::ThreadLocal,
        "true" => TokenKind::True,
        "typeof_unqual" => TokenKind::TypeofUnqual,
        _ => return None,
    })
}

fn keyword(word: &str, dialect: &Dialect) -> TokenKind {
    match word {
        "typedef" => TokenKind::Typedef,
        "extern" => TokenKind::Extern,
        "static" => TokenKind::Static,
        "auto" => TokenKind::Auto,
        "register" => TokenKind::Register,
        "_Thread_local" | "__thread" => TokenKind::ThreadLocal,
        "__inline" | "__inline__" => TokenKind::Inline,
        "_Noreturn" => TokenKind::Noreturn,
        "const" | "__const" | "__const__" => TokenKind::Const,
        "volatile" | "__volatile" | "__volatile__" => TokenKind::Volatile,
        "__restrict" | "__restrict__" => TokenKind::Restrict,
        "_Atomic" => TokenKind::Atomic,
        "_Nonnull" | "_Nullable" | "_Null_unspecified" if dialect.clang => TokenKind::Nullability,
        "void" => TokenKind::Void,
        "_Bool" => TokenKind::Bool,
        "char" => TokenKind::Char,
        "short" => TokenKind::Short,
        "int" => TokenKind::Int,
        "long" => TokenKind::Long,
        "__int128" | "__int128__" | "__int128_t" => TokenKind::Int128,
        "__uint128_t" => TokenKind::Uint128,
        "signed" | "__signed" | "__signed__" => TokenKind::Signed,
        "unsigned" => TokenKind::Unsigned,
        "float" => TokenKind::Float,
        "double" => TokenKind::Double,
        "_Complex" | "__complex" | "__complex__" => TokenKind::Complex,
        "_Float16" | "__fp16" | "__bf16" => TokenKind::Float16,
        // For clang, the C library declares these as typedefs.
        "_Float32" if !dialect.clang => TokenKind::Float32,
        "_Float64" | "_Float32x" if !dialect.clang => TokenKind::Float64,
        "_Float64x" | "__float80" if !dialect.clang => TokenKind::Float64x,
        "_Float128" if !dialect.clang => TokenKind::Float128,
        "__float128" => TokenKind::Float128,
        "__builtin_va_list" | "__builtin_sysv_va_list" => TokenKind::VaList,
        "struct" => TokenKind::Struct,
        "union" => TokenKind::Union,
        "enum" => TokenKind::Enum,
        "__typeof" | "__typeof__" => TokenKind::Typeof,
        "__typeof_unqual" | "__typeof_unqual__" => TokenKind::TypeofUnqual,
        "__auto_type" => TokenKind::AutoType,
        "_Alignas" => TokenKind::Alignas,
        "__attribute" | "__attribute__" => TokenKind::Attribute,
        "__extension__" => TokenKind::Extension,
        "if" => TokenKind::If,
        "else" => TokenKind::Else,
        "switch" => TokenKind::Switch,
        "case" => TokenKind::Case,
        "default" => TokenKind::Default,
        "while" => TokenKind::While,
        "do" => TokenKind::Do,
        "for" => TokenKind::For,
        "goto" => TokenKind::Goto,
        "continue" => TokenKind::Continue,
        "break" => TokenKind::Break,
        "return" => TokenKind::Return,
        "__asm" | "__asm__" => TokenKind::Asm,
        "__label__" => TokenKind::LocalLabel,
        "_Static_assert" => TokenKind::StaticAssert,
        "sizeof" => TokenKind::Sizeof,
        "_Alignof" | "__alignof" | "__alignof__" => TokenKind::Alignof,
        "_Generic" => TokenKind::Generic,
        "__real" | "__real__" => TokenKind::Real,
        "__imag" | "__imag__" => TokenKind::Imaginary,
        "__builtin_va_arg" => TokenKind::VaArg,
        "__builtin_offsetof" => TokenKind::Offsetof,
        "__builtin_types_compatible_p" => TokenKind::TypesCompatible,
        "__builtin_convertvector" => TokenKind::ConvertVector,
        _ => TokenKind::Identifier,
    }
}
