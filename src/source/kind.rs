//! The kinds of token. Which words are keywords depends on the dialect, so the scanner gives none.

#[rustfmt::skip]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Identifier, Number, Character, String,
    /// A byte that starts no token, or a literal that its line does not close.
    Stray,
    /// Only from a scanner that is asked for them.
    Comment,
    End,

    OpenParen, CloseParen, OpenBracket, CloseBracket, OpenBrace, CloseBrace,
    Dot, Arrow, Ellipsis, Comma, Colon, Semicolon, Question, Hash, HashHash,
    Plus, Minus, Star, Slash, Percent, Ampersand, Bar, Caret, Tilde, Bang, ShiftLeft, ShiftRight,
    Increment, Decrement, And, Or, Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual,
    Assign, PlusAssign, MinusAssign, StarAssign, SlashAssign, PercentAssign, AmpersandAssign, BarAssign, CaretAssign,
    ShiftLeftAssign, ShiftRightAssign,

    Typedef, Extern, Static, Auto, Register, ThreadLocal, Constexpr, Inline, Noreturn,
    Const, Volatile, Restrict, Atomic, Nullability,
    Void, Bool, Char, Short, Int, Long, Int128, Uint128, Signed, Unsigned, Float, Double, Complex,
    Float16, Float32, Float64, Float64x, Float128, VaList,
    Struct, Union, Enum, Typeof, TypeofUnqual, AutoType, Alignas, Attribute, Extension,
    If, Else, Switch, Case, Default, While, Do, For, Goto, Continue, Break, Return, Asm, LocalLabel, StaticAssert,
    Sizeof, Alignof, Generic, Real, Imaginary, True, False, Nullptr, VaArg, Offsetof, TypesCompatible, ConvertVector,
}

impl Kind {
    pub fn closer(self) -> Option<Kind> {
        match self {
            Kind::OpenParen => Some(Kind::CloseParen),
            Kind::OpenBracket => Some(Kind::CloseBracket),
            Kind::OpenBrace => Some(Kind::CloseBrace),
            _ => None,
        }
    }

    pub fn is_closer(self) -> bool {
        matches!(self, Kind::CloseParen | Kind::CloseBracket | Kind::CloseBrace)
    }
}
