//! The syntax tree of one external declaration. Names are not resolved yet, except for labels.

use std::rc::Rc;

use crate::front::lex::{Dialect, Symbol};
use crate::ir::{BinaryOp, Name, Span, UnaryOp};

pub enum External {
    Declaration(Declaration),
    Function(Box<FunctionDefinition>),
}

pub struct FunctionDefinition {
    pub specifiers: Specifiers,
    pub declarator: Declarator,
    pub body: Statement,
    pub labels: Vec<Label>,
}

pub struct Label {
    pub name: Symbol,
    /// The token at which it is defined.
    pub token: Option<u32>,
    pub address_taken: bool,
}

/// An index into [`FunctionDefinition::labels`].
pub type LabelIndex = usize;

pub enum Declaration {
    Names {
        specifiers: Rc<Specifiers>,
        declarators: Vec<(Declarator, Option<Initializer>)>,
    },
    StaticAssert(Expr),
    /// A stray `;`, attributes alone, or `asm` outside a function.
    Empty,
}

pub struct Specifiers {
    pub storage: Option<StorageClass>,
    pub thread_local: bool,
    pub inline: bool,
    /// The keyword `signed` is among them.
    pub says_signed: bool,
    pub qualifiers: Qualifiers,
    pub base: BaseType,
    pub attributes: Vec<Attribute>,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorageClass {
    Typedef,
    Extern,
    Static,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Qualifiers {
    pub constant: bool,
    pub volatile: bool,
    pub restrict: bool,
    pub atomic: bool,
}

impl std::ops::BitOr for Qualifiers {
    type Output = Qualifiers;

    fn bitor(self, other: Qualifiers) -> Qualifiers {
        Qualifiers {
            constant: self.constant || other.constant,
            volatile: self.volatile || other.volatile,
            restrict: self.restrict || other.restrict,
            atomic: self.atomic || other.atomic,
        }
    }
}

/// The integer types, in the order of their conversion rank. Plain `char` is neither of the other two chars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IntRank {
    Bool,
    PlainChar,
    Char,
    Short,
    Int,
    Long,
    LongLong,
    Int128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FloatRank {
    Half,
    Float,
    Double,
    /// `long double`, where it has the format of `double`.
    ShortLongDouble,
    LongDouble,
    Quad,
}

impl FloatRank {
    pub fn long_double(dialect: &Dialect) -> FloatRank {
        if dialect.long_double_bytes == 8 { FloatRank::ShortLongDouble } else { FloatRank::LongDouble }
    }
}

pub enum BaseType {
    Void,
    Int {
        rank: IntRank,
        signed: bool,
    },
    Float(FloatRank),
    Complex(FloatRank),
    VaList,
    Typedef(Symbol),
    Record(RecordSpecifier),
    Enum(EnumSpecifier),
    OfType {
        name: Box<TypeName>,
        keeps_qualifiers: bool,
    },
    OfExpr {
        operand: Box<Expr>,
        keeps_qualifiers: bool,
    },
    /// `__auto_type`, and `auto` in C23.
    Inferred,
}

pub struct RecordSpecifier {
    pub is_union: bool,
    pub tag: Option<Symbol>,
    pub members: Option<Vec<Member>>,
    pub attributes: Vec<Attribute>,
    /// `struct tag;` alone, which hides any outer tag of that name.
    pub stands_alone: bool,
}

pub struct Member {
    pub specifiers: Rc<Specifiers>,
    pub declarator: Declarator,
    pub width: Option<Expr>,
}

pub struct EnumSpecifier {
    pub tag: Option<Symbol>,
    pub underlying: Option<Box<Specifiers>>,
    pub enumerators: Option<Vec<Enumerator>>,
    pub attributes: Vec<Attribute>,
}

pub struct Enumerator {
    pub name: Symbol,
    pub value: Option<Expr>,
    pub span: Span,
}

/// Those that bear on meaning. The rest are dropped.
pub enum Attribute {
    /// Also `_Alignas`.
    Aligned(Option<Expr>),
    Packed,
    NoReturn,
    Cleanup(Expr),
    Constructor(Option<Expr>),
    Destructor(Option<Expr>),
    Mode(Name),
    VectorSize(Expr),
    Alias(Name),
    Weak,
    /// `ms_struct`, or with `false`, `gcc_struct`.
    MicrosoftLayout(bool),
    /// `asm("name")` after a declarator.
    LinkName(Name),
}

pub struct Declarator {
    pub name: Option<Symbol>,
    /// In the order in which they apply to the specifiers' type.
    pub derivations: Vec<Derivation>,
    pub attributes: Vec<Attribute>,
    pub span: Span,
}

impl Declarator {
    /// The parameters, if it declares a function without the help of a typedef.
    pub fn parameters(&self) -> Option<&Parameters> {
        match self.derivations.last() {
            Some(Derivation::Function(parameters)) => Some(parameters),
            _ => None,
        }
    }
}

pub enum Derivation {
    Pointer(Qualifiers),
    Array { length: Option<Expr>, qualifiers: Qualifiers },
    Function(Parameters),
}

#[derive(Default)]
pub struct Parameters {
    pub list: Vec<TypeName>,
    pub variadic: bool,
    /// False for `()` and for the identifier list of an old-style definition.
    pub prototype: bool,
}

/// Also a parameter, whose declarator may have a name.
pub struct TypeName {
    pub specifiers: Rc<Specifiers>,
    pub declarator: Declarator,
}

pub enum Initializer {
    Expr(Expr),
    List(InitializerList),
}

impl Initializer {
    pub fn span(&self) -> Span {
        match self {
            Initializer::Expr(Expr { span, .. }) | Initializer::List(InitializerList { span, .. }) => *span,
        }
    }
}

pub struct InitializerList {
    pub items: Vec<(Vec<Designator>, Initializer)>,
    pub span: Span,
}

pub enum Designator {
    Member(Symbol),
    Index { first: Expr, last: Option<Expr> },
}

pub struct Expr {
    pub kind: ExprKind,
    /// With any parentheses around it.
    pub span: Span,
    /// Levels of operators, this one included.
    pub depth: u32,
}

pub enum ExprKind {
    Name(Symbol),
    /// Literals are read from the tokens of the span.
    Number,
    Character,
    Strings,
    Bool(bool),
    Nullptr,
    Parenthesized(Box<Expr>),
    Unary(UnaryOp, Box<Expr>),
    Plus(Box<Expr>),
    AddressOf(Box<Expr>),
    Deref(Box<Expr>),
    /// `__real__` is part 0 and `__imag__` part 1.
    ComplexPart(u8, Box<Expr>),
    /// `++` with `Add`, `--` with `Subtract`.
    Step {
        op: BinaryOp,
        postfix: bool,
        operand: Box<Expr>,
    },
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    Assign(Option<BinaryOp>, Box<Expr>, Box<Expr>),
    Comma(Box<Expr>, Box<Expr>),
    Conditional {
        condition: Box<Expr>,
        then: Option<Box<Expr>>,
        otherwise: Box<Expr>,
    },
    Index(Box<Expr>, Box<Expr>),
    Member {
        base: Box<Expr>,
        name: Symbol,
        through_pointer: bool,
    },
    Call(Box<Expr>, Vec<Expr>),
    Cast(Box<TypeName>, Box<Expr>),
    CompoundLiteral(Box<TypeName>, InitializerList),
    SizeOf(Box<TypeOrExpr>),
    AlignOf(Box<TypeOrExpr>),
    /// An association without a type is the default.
    Generic(Box<TypeOrExpr>, Vec<(Option<TypeName>, Expr)>),
    Statements(Box<Statement>),
    LabelAddress(LabelIndex),
    VaArg(Box<Expr>, Box<TypeName>),
    OffsetOf(Box<TypeName>, Vec<Designator>),
    TypesCompatible(Box<TypeName>, Box<TypeName>),
}

pub enum TypeOrExpr {
    Type(TypeName),
    Expr(Expr),
}

impl Expr {
    pub fn without_parentheses(&self) -> &Expr {
        let mut expr = self;
        while let ExprKind::Parenthesized(inner) = &expr.kind {
            expr = inner;
        }
        expr
    }
}

pub struct Statement {
    pub kind: StatementKind,
    pub span: Span,
}

pub enum StatementKind {
    Compound(Vec<Statement>),
    Declaration(Declaration),
    Expression(Option<Expr>),
    If {
        condition: Expr,
        then: Box<Statement>,
        otherwise: Option<Box<Statement>>,
    },
    Switch {
        value: Expr,
        body: Box<Statement>,
    },
    While {
        condition: Expr,
        body: Box<Statement>,
    },
    DoWhile {
        body: Box<Statement>,
        condition: Expr,
    },
    For(Box<For>),
    /// The statement is absent where the label ends a block.
    Labelled(Box<Marker>, Option<Box<Statement>>),
    Goto(LabelIndex),
    ComputedGoto(Expr),
    Break,
    Continue,
    Return(Option<Expr>),
    Asm(Box<Asm>),
}

pub struct For {
    /// A declaration or an expression statement.
    pub first: Statement,
    pub condition: Option<Expr>,
    pub step: Option<Expr>,
    pub body: Statement,
}

pub enum Marker {
    Label(LabelIndex),
    Case { first: Expr, last: Option<Expr> },
    Default,
}

#[derive(Default)]
pub struct Asm {
    /// Each with whether it is also read.
    pub outputs: Vec<(Expr, bool)>,
    pub inputs: Vec<Expr>,
    pub clobbers_memory: bool,
    /// The words of its text that may name variables, which it can reach without an operand.
    pub words: Vec<Symbol>,
    pub labels: Vec<LabelIndex>,
}
