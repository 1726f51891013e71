//! The kinds of token. Which words are keywords depends on the dialect, so the scanner gives none.

#[rustfmt::skip]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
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

impl TokenKind {
    pub fn closer(self) -> Option<TokenKind> {
        match self {
            TokenKind::OpenParen => Some(TokenKind::CloseParen),
            TokenKind::OpenBracket => Some(TokenKind::CloseBracket),
            TokenKind::OpenBrace => Some(TokenKind::CloseBrace),
            _ => None,
        }
    }

    pub fn is_keyword(self) -> bool {
        self.is_among(TokenKind::Typedef, TokenKind::ConvertVector)
    }

    /// Whether it is a keyword that can stand among the specifiers of a declaration.
    pub fn starts_declaration(self) -> bool {
        self.is_among(TokenKind::Typedef, TokenKind::Attribute)
    }

    pub fn is_basic_type(self) -> bool {
        self.is_among(TokenKind::Void, TokenKind::VaList) || self == TokenKind::AutoType
    }

    /// `++` and `--` included.
    pub fn is_assignment(self) -> bool {
        self.is_among(TokenKind::Assign, TokenKind::ShiftRightAssign)
            || matches!(self, TokenKind::Increment | TokenKind::Decrement)
    }

    /// Whether it is a parenthesis, or an operator that computes with values and changes nothing.
    pub fn is_pure_operator(self) -> bool {
        self.is_among(TokenKind::Plus, TokenKind::GreaterEqual) && !self.is_assignment()
            || matches!(self, TokenKind::OpenParen | TokenKind::CloseParen | TokenKind::Question | TokenKind::Colon)
    }

    fn is_among(self, first: TokenKind, last: TokenKind) -> bool {
        (first as u8..=last as u8).contains(&(self as u8))
    }

    pub fn is_closer(self) -> bool {
        matches!(self, TokenKind::CloseParen | TokenKind::CloseBracket | TokenKind::CloseBrace)
    }
}
